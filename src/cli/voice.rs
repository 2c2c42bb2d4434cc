//! Audio for the commands: spoken queries from a microphone, and spoken answers through a loudspeaker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use crate::bus::{Relay, Uplink};
use crate::capture::audio::{self, AudioInput};
use crate::message::Alert;
use crate::speech::activity::VoiceActivityDetector;
use crate::speech::wake::WakePhrase;
use crate::{Answer, Result, Settings, Sink, SpeechToText, TextToSpeech};

/// How many answers may wait to be spoken. Further ones are dropped.
const QUEUE_CAPACITY: usize = 2;
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);

/// The audio flags of `run` and `stream`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct VoiceArgs {
    /// Take spoken queries from the default microphone, or from --microphone=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    microphone: Option<String>,
    /// Speak each answer on the default speaker, or on --speak=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    pub speak: Option<String>,
}

impl VoiceArgs {
    /// Opens the microphone, if one was asked for.
    pub fn open_microphone(&self) -> Result<Option<Microphone>> {
        let Some(device) = &self.microphone else { return Ok(None) };
        Ok(Some(Microphone { device: device.clone(), input: AudioInput::microphone(device)? }))
    }
}

/// An answer's text as it is spoken, with the unit "s" after a number expanded to "seconds".
pub fn spoken_text(answer: &Answer) -> String {
    let mut words: Vec<String> = answer.text.split(' ').map(String::from).collect();
    for index in 1..words.len() {
        if words[index - 1].parse::<f32>().is_ok() && words[index].trim_end_matches(['.', ';']) == "s" {
            words[index].replace_range(..1, "seconds");
        }
    }
    words.join(" ")
}

/// Transcribes the first utterance that passes the wake phrase. There is none if the audio or `timeout` ends first.
pub fn listen_once(device: &str, settings: &Settings, timeout: Duration) -> Result<Option<String>> {
    let microphone = AudioInput::microphone(device)?;
    let mut speech_to_text = SpeechToText::new(settings)?;
    let mut activity = VoiceActivityDetector::default();
    let mut wake = WakePhrase::new(settings.wake.as_deref());
    let start = Instant::now();
    tracing::info!("listening");
    loop {
        let chunk = microphone.next()?.filter(|_| start.elapsed() < timeout);
        let utterances = match &chunk {
            Some(samples) => activity.push(samples),
            None => Vec::from_iter(activity.finish()),
        };
        for samples in utterances {
            if let Some(transcript) = speech_to_text.transcribe(&samples)?
                && let Some(query) = wake.admit(&transcript, Instant::now())
            {
                return Ok(Some(query));
            }
        }
        if chunk.is_none() {
            return Ok(None);
        }
    }
}

/// What a microphone delivers.
pub enum MicrophoneEvent<'a> {
    Samples(&'a [f32]),
    /// Samples that were captured while an answer was being spoken, and so may hold its echo.
    SamplesDuringPlayback(&'a [f32]),
    End,
}

/// An open microphone, with the device name by which it can be reopened.
pub struct Microphone {
    device: String,
    input: AudioInput,
}

impl Microphone {
    /// Passes the audio to `on_event` from a new thread, and reopens a microphone that fails. `speech_output` says
    /// when an answer is being spoken.
    pub fn start(self, speech_output: &SpeechOutput, mut on_event: impl FnMut(MicrophoneEvent) + Send + 'static) {
        let Self { device, mut input } = self;
        let is_playing = speech_output.is_playing.clone();
        std::thread::spawn(move || {
            loop {
                match input.next() {
                    Ok(Some(samples)) if samples.is_empty() => {}
                    Ok(Some(samples)) if is_playing.load(Ordering::Relaxed) => {
                        on_event(MicrophoneEvent::SamplesDuringPlayback(&samples))
                    }
                    Ok(Some(samples)) => on_event(MicrophoneEvent::Samples(&samples)),
                    Ok(None) => return on_event(MicrophoneEvent::End),
                    Err(error) => {
                        tracing::warn!("the microphone {error}; reconnecting");
                        drop(input);
                        input = loop {
                            std::thread::sleep(RECONNECT_INTERVAL);
                            if let Ok(reopened) = AudioInput::microphone(&device) {
                                break reopened;
                            }
                        };
                    }
                }
            }
        });
    }
}

/// A text or an audio clip that waits to be played.
struct Queued<T> {
    item: T,
    /// The value of [`SpeechOutput::stop_count`] when it was queued.
    stop_count: u64,
}

type PlaybackQueue<T> = SyncSender<Queued<T>>;

/// A sink that speaks answers and alerts, on a thread of its own. The default one is silent.
#[derive(Clone, Default)]
pub struct SpeechOutput {
    texts: Option<PlaybackQueue<String>>,
    is_playing: Arc<AtomicBool>,
    /// How often the user has said "Stop". Each time cancels everything that was queued before it.
    stop_count: Arc<AtomicU64>,
}

impl SpeechOutput {
    /// Synthesises speech, and plays it on a device of this machine.
    pub fn local(device: &str, settings: &Settings) -> Result<Self> {
        let mut text_to_speech = TextToSpeech::new(settings, device)?;
        Ok(Self::for_texts(move |text, is_cancelled| text_to_speech.say_until(&text, is_cancelled)))
    }

    /// Synthesises speech, and sends it to an `egosense stream`. The voice is loaded when that first asks for speech.
    pub fn to_relay(relay: Relay, settings: &Settings) -> Self {
        let settings = settings.clone();
        let mut loaded = None;
        Self::for_texts(move |text, is_cancelled| {
            if !relay.wants_speech() {
                return Ok(());
            }
            let text_to_speech = match &mut loaded {
                Some(text_to_speech) => text_to_speech,
                None => loaded.insert(TextToSpeech::new(&settings, "")?),
            };
            let (samples, rate) = text_to_speech.synthesise(&text)?;
            if is_cancelled() { Ok(()) } else { relay.say(&samples, rate) }
        })
    }

    /// Plays the speech that a runtime has synthesised and sent to this `egosense stream`.
    pub fn from_uplink(device: &str, uplink: &Uplink) -> Result<Self> {
        let output = Self::default();
        let device = device.to_owned();
        let clips = output.spawn_player(move |(samples, rate): (Vec<f32>, u32), is_cancelled| {
            audio::play(&device, &samples, rate, is_cancelled)
        });
        let for_speech = output.clone();
        uplink.on_speech(move |samples, rate| for_speech.enqueue(&clips, (samples, rate)))?;
        let for_stops = output.clone();
        uplink.on("answer", move |answer: Answer| for_stops.answer(&answer))?;
        Ok(output)
    }

    fn for_texts(speak: impl FnMut(String, &dyn Fn() -> bool) -> Result<()> + Send + 'static) -> Self {
        let output = Self::default();
        Self { texts: Some(output.spawn_player(speak)), ..output }
    }

    /// Starts a thread that calls `play` on each queued item. `play` can poll whether the item has been cancelled.
    fn spawn_player<T: Send + 'static>(
        &self,
        mut play: impl FnMut(T, &dyn Fn() -> bool) -> Result<()> + Send + 'static,
    ) -> PlaybackQueue<T> {
        let (sender, receiver) = sync_channel::<Queued<T>>(QUEUE_CAPACITY);
        let is_playing = self.is_playing.clone();
        let stop_count = self.stop_count.clone();
        std::thread::spawn(move || {
            for queued in receiver {
                let is_cancelled = || stop_count.load(Ordering::Relaxed) != queued.stop_count;
                if is_cancelled() {
                    continue;
                }
                is_playing.store(true, Ordering::Relaxed);
                if let Err(error) = play(queued.item, &is_cancelled) {
                    tracing::warn!("{error}");
                }
                is_playing.store(false, Ordering::Relaxed);
            }
        });
        sender
    }

    fn enqueue<T>(&self, queue: &PlaybackQueue<T>, item: T) {
        let _ = queue.try_send(Queued { item, stop_count: self.stop_count.load(Ordering::Relaxed) });
    }
}

impl Sink for SpeechOutput {
    fn reads_data(&self) -> bool {
        false
    }

    fn answer(&self, answer: &Answer) {
        if answer.is_stop() {
            self.stop_count.fetch_add(1, Ordering::Relaxed);
        } else if let Some(texts) = &self.texts {
            self.enqueue(texts, spoken_text(answer));
        }
    }

    fn alert(&self, alert: &Alert) {
        if let Some(texts) = &self.texts {
            self.enqueue(texts, alert.text.clone());
        }
    }
}
