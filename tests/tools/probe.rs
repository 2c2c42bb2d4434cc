//! Lets the Python tests see inside: it prints each network's outputs as JSON, and builds engines.

use std::path::PathBuf;

use clap::Parser;
use egosense::compute::graph::{Graph, Precision};
use egosense::compute::tensorrt::{Library, Limits, Shim};
use egosense::compute::{Compute, ComputeStream, Preprocessor, Priority, Transfer};
use egosense::frame::{Format, Layout};
use egosense::nets::decoder::{Decoder, PromptToken};
use egosense::nets::{self, Family, Manifest, Model};
use egosense::speech::Transcriber;
use egosense::{Frame, Settings, SpeechToText};
use half::f16;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Subcommand)]
enum Command {
    /// The encoder's tokens, the greedy reply, and the scores of some continuations.
    VideoLlm { picture: PathBuf, prompt: String, continuations: Vec<String> },
    /// Every box, and its logit for each text.
    Detector { picture: PathBuf, texts: Vec<String> },
    /// The verifier's embeddings of a picture and of some names: computed, and as the runtime takes them.
    Verifier { picture: PathBuf, texts: Vec<String> },
    /// The motion network's input and flow.
    Motion { before: PathBuf, after: PathBuf },
    /// Whisper's transcript, and its log-probabilities after some tokens.
    Speech { recording: PathBuf, tokens: Vec<u32> },
    /// The reader's logits for each word.
    Reader { text: String },
    /// Builds every graph with TensorRT, and gives each engine's size.
    Engines {
        folder: PathBuf,
        /// At the safer precision.
        #[arg(long)]
        mixed: bool,
    },
    /// What each of TensorRT's graphs costs. With a folder, each is also written there.
    Costs { folder: Option<PathBuf> },
}

fn frame(path: &PathBuf) -> Result<Frame> {
    let picture = image::open(path)?.into_rgb8();
    let layout = Layout::packed(Format::Rgb, picture.width() as usize, picture.height() as usize);
    Ok(Frame::new(layout, picture.into_raw(), 0.0))
}

fn pixels(stream: &mut dyn ComputeStream, model: &Model, frame: &Frame) -> Result<Vec<f32>> {
    let mut preprocessor = Preprocessor::new(stream, model.manifest.preprocess)?;
    let pixels = preprocessor.run(stream, frame)?;
    Ok(stream.download(pixels, 3 * model.manifest.preprocess.size.pow(2))?)
}

fn floats(halves: Vec<f16>) -> Vec<f32> {
    halves.into_iter().map(f32::from).collect()
}

fn run(Cli { command, settings }: Cli) -> Result<Value> {
    let open = |family| -> Result<Model> {
        let name = [
            &settings.model,
            &settings.detector,
            &settings.speech_model,
            &settings.voice,
            &settings.reader,
            &settings.verifier,
        ][family as usize];
        let mut model = Manifest::find(name, family)?.open(None)?;
        model.adapter = settings.adapter.clone();
        Ok(model)
    };
    let graphs = |precision| -> Result<Vec<Graph>> {
        let families = [Family::Smolvlm, Family::Owlvit, Family::Whisper, Family::Bert, Family::Siglip];
        let all = families.into_iter().flat_map(|family| nets::graphs(family).iter().map(move |graph| (family, graph)));
        all.map(|(family, graph)| Ok(graph(&open(family)?, precision)?)).collect()
    };
    let compute = Compute::select(settings.backend, settings.exact)?;
    let stream = &mut *compute.stream(Priority::Query)?;
    Ok(match command {
        Command::VideoLlm { picture, prompt, continuations } => {
            let model = open(Family::Smolvlm)?;
            let frame = frame(&picture)?;
            let pixels = pixels(stream, &model, &frame)?;
            let tokens = nets::encoder::Encoder::load(stream, &model)?.encode(stream, &frame)?;
            let mut decoder = Decoder::load(stream, &model)?;
            let mut state = decoder.new_state(stream, 512)?;
            let prompt = decoder.vocabulary.chat(&[&tokens], &prompt)?;
            decoder.prefill(stream, &mut state, &prompt)?;
            let next = decoder.log_probs(stream, &state, &Vec::from_iter(0..decoder.vocab_size() as u32))?;
            let continuations = continuations
                .iter()
                .map(|text| decoder.vocabulary.encode(text))
                .collect::<egosense::Result<Vec<_>>>()?;
            let scores =
                decoder.score(stream, &mut state, &continuations.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            let text_tokens: Vec<_> = prompt
                .iter()
                .map(|piece| if let PromptToken::Token(token) = piece { Some(token) } else { None })
                .collect();
            json!({
                "pixels": pixels,
                "tokens": floats(stream.download(&tokens.buffer, tokens.shape[0] * tokens.shape[1])?),
                "prompt": text_tokens,
                "next": next,
                "scores": scores,
                "reply": decoder.generate(stream, &mut state, 20)?.iter().map(|(token, _)| token).collect::<Vec<_>>(),
            })
        }
        Command::Detector { picture, texts } => {
            let model = open(Family::Owlvit)?;
            let mut names = nets::names::NameEncoder::load(stream, &model)?;
            let built_in = names.embed_built_in(stream)?;
            let texts = names.embed(stream, &texts)?;
            let found = nets::detector::Detector::load(stream, &model, &built_in)?.detect(stream, &frame(&picture)?)?;
            let logits: Vec<Vec<f32>> =
                found.iter().map(|one| texts.chunks(names.width()).map(|text| one.logit(text)).collect()).collect();
            json!({
                "pixels": pixels(stream, &model, &frame(&picture)?)?,
                "texts": floats(texts),
                "embeddings": found.iter().map(|one| floats(one.embedding.to_vec())).collect::<Vec<_>>(),
                "boxes": found.iter().map(|one| one.rect).collect::<Vec<_>>(),
                "logits": logits,
            })
        }
        Command::Verifier { picture, texts } => {
            let mut verifier = nets::verifier::Verifier::load(stream, &open(Family::Siglip)?)?;
            let picture = verifier.embed_picture(stream, &frame(&picture)?)?;
            let mut embedded = Vec::new();
            let mut names = Vec::new();
            for text in &texts {
                embedded.push(floats(verifier.embed_text(stream, &nets::names::caption(text))?.into()));
                names.push(floats(verifier.embed_name(stream, text)?.into()));
            }
            json!({"picture": floats(picture.into()), "texts": embedded, "names": names, "line": [verifier.scale, verifier.bias]})
        }
        Command::Motion { before, after } => {
            let mut net = nets::motion::MotionNet::load(stream, &open(Family::Smolvlm)?)?;
            let mut first = net.tokens(stream)?;
            let mut second = net.tokens(stream)?;
            let [before, after] = [frame(&before)?, frame(&after)?];
            net.upload(stream, &before)?;
            net.queue(stream, &before, None, &mut first)?;
            net.upload(stream, &after)?;
            net.queue(stream, &after, Some(&first), &mut second)?;
            let mut flow = vec![0.0; nets::motion::FIELDS * net.grid.cells().pow(2)];
            net.read_flow(stream, &mut flow)?;
            json!({"flow": flow})
        }
        Command::Speech { recording, tokens } => {
            let mut whisper = Transcriber::load(compute.stream(Priority::Query)?, &open(Family::Whisper)?)?;
            let samples = SpeechToText::read(&recording)?;
            let next = (!tokens.is_empty()).then(|| whisper.log_probs_after(&samples, &tokens)).transpose()?;
            json!({"text": whisper.transcribe(&samples)?, "next": next})
        }
        Command::Reader { text } => {
            let logits = nets::reader::Reader::load(stream, &open(Family::Bert)?)?.read(stream, &text)?;
            json!({"query": logits.query, "words": Vec::from_iter(logits.words.iter().map(|word| &word.logits))})
        }
        Command::Costs { folder } => {
            let mut costs = serde_json::Map::new();
            for graph in graphs(Precision::F16)? {
                if let Some(folder) = folder.as_ref().map(|folder| folder.join(graph.name())) {
                    std::fs::create_dir_all(&folder)?;
                    graph.save(&folder)?;
                }
                costs.insert(graph.name().into(), json!(graph.cost()));
            }
            costs.into()
        }
        Command::Engines { folder, mixed } => {
            let shim = Shim::get()?;
            let engine = folder.join("model.engine");
            let mut sizes = serde_json::Map::new();
            for graph in graphs(if mixed { Precision::Mixed } else { Precision::F16 })? {
                shim.build(&graph, &engine, &Limits::for_device(None, None))?;
                sizes.insert(graph.name().into(), engine.metadata()?.len().into());
                std::fs::remove_file(&engine)?;
            }
            json!({"version": Library::load(&shim)?.version, "engines": sizes})
        }
    })
}

fn main() -> Result<()> {
    println!("{}", run(Cli::parse())?);
    Ok(())
}
