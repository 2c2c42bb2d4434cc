//! Text to speech: eSpeak NG converts the text to phonemes, and a Piper voice synthesises them.

use std::collections::HashMap;
use std::io::Write;
use std::process::{Command, Stdio};

use ort::value::Tensor;
use serde::Deserialize;

use crate::compute::cpu::onnxruntime::Session;
use crate::nets::Model;
use crate::{Error, Result};

/// The parts of a voice's `.onnx.json` that are used.
#[derive(Deserialize)]
struct Config {
    audio: Audio,
    espeak: Espeak,
    inference: Inference,
    phoneme_id_map: HashMap<String, Vec<i64>>,
}

#[derive(Deserialize)]
struct Audio {
    sample_rate: u32,
}

#[derive(Deserialize)]
struct Espeak {
    voice: String,
}

#[derive(Deserialize)]
struct Inference {
    length_scale: f32,
}

pub struct Piper {
    session: Session,
    config: Config,
}

/// The IPA phonemes of `text`, with a line for each clause. The text goes to eSpeak NG on stdin, so it is never taken
/// for an option.
pub fn phonemes(text: &str, voice: &str) -> Result<String> {
    let run = || {
        let mut command = Command::new("espeak-ng");
        let mut child = command
            .args(["-q", "--ipa", "--stdin", "-v", voice])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        // Double brackets would be read as phonemes, and a control character as a command.
        let sanitised = text.replace(|letter: char| letter.is_control() || letter == '[' || letter == ']', " ");
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(sanitised.as_bytes())?;
        }
        let output = child.wait_with_output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(std::io::Error::other(output.status.to_string())) }
    };
    let out = run().map_err(|error: std::io::Error| {
        Error::Backend(format!("speaking needs espeak-ng ({error}); apt install espeak-ng"))
    })?;
    Ok(String::from_utf8_lossy(&out).into())
}

impl Piper {
    pub fn load(model: &Model) -> Result<Self> {
        let config: Config = model.json(model.file(".onnx.json")?)?;
        // This fails early if eSpeak NG is missing.
        phonemes("ready", &config.espeak.voice)?;
        Ok(Self { session: Session::open(model.path(model.file(".onnx")?)?, 1)?, config })
    }

    /// The sample rate, in hertz.
    pub fn rate(&self) -> u32 {
        self.config.audio.sample_rate
    }

    #[tracing::instrument(name = "speak", level = "debug", skip_all)]
    pub fn synthesise(&mut self, text: &str) -> Result<Vec<f32>> {
        let Config { espeak, inference, phoneme_id_map, .. } = &self.config;
        let clauses = phonemes(text, &espeak.voice)?.lines().map(str::trim).collect::<Vec<_>>().join(", ");
        // Piper's input starts with `^` and ends with `$`, and each symbol is followed by the padding symbol `_`.
        let ids = |symbol: char| phoneme_id_map.get(&symbol.to_string()).into_iter().flatten().copied();
        let symbols = format!("^{clauses}.");
        let known = symbols.chars().filter(|&symbol| ids(symbol).next().is_some());
        let input: Vec<i64> = known.flat_map(|symbol| ids(symbol).chain(ids('_'))).chain(ids('$')).collect();
        // The scales are the noise, the length and the duration noise. Both noises are zero, because random sampling
        // sometimes garbles a word.
        let scales = vec![0.0, inference.length_scale, 0.0];
        let run = || -> ort::Result<Vec<f32>> {
            let outputs = self.session.inner().run(ort::inputs![
                "input_lengths" => Tensor::from_array(([1], vec![input.len() as i64]))?,
                "input" => Tensor::from_array(([1, input.len()], input))?,
                "scales" => Tensor::from_array(([3], scales))?,
            ])?;
            Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
        };
        run().map_err(|error| Error::Backend(format!("the voice failed: {error}")))
    }
}
