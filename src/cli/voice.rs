//! The commands' microphone and speaker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use crate::bus::{Relay, Uplink};
use crate::capture::audio::{self, AudioInput};
use crate::speech::activity::VoiceActivityDetector;
use crate::speech::wake::WakePhrase;
use crate::{Answer, Result, Settings, Sink, SpeechToText, TextToSpeech};

/// Answers that may wait to be said.
const BACKLOG: usize = 2;
const RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "sound")]
pub struct Options {
    /// Take spoken queries, from the default microphone or --microphone=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    microphone: Option<String>,
    /// Say each answer aloud, on the default speaker or --speak=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    pub speak: Option<String>,
}

impl Options {
    /// The microphone's name, and its sound.
    pub fn microphone(&self) -> Result<Option<(String, AudioInput)>> {
        self.microphone.as_ref().map(|device| Ok((device.clone(), AudioInput::microphone(device)?))).transpose()
    }
}

/// An answer as it is said aloud.
pub fn wording(answer: &Answer) -> String {
    let mut words: Vec<String> = answer.text.split(' ').map(String::from).collect();
    for index in 1..words.len() {
        if words[index - 1].parse::<f32>().is_ok() && words[index].trim_end_matches(['.', ';']) == "s" {
            words[index].replace_range(..1, "seconds");
        }
    }
    words.join(" ")
}

/// The first words that are meant for us. There are none if the microphone ends, or `patience` does.
pub fn listen_once(device: &str, settings: &Settings, patience: Duration) -> Result<Option<String>> {
    let microphone = AudioInput::microphone(device)?;
    let mut listener = SpeechToText::new(settings)?;
    let mut activity = VoiceActivityDetector::default();
    let mut wake = WakePhrase::new(settings.wake.as_deref());
    let start = Instant::now();
    tracing::info!("listening");
    loop {
        let more = microphone.next()?.filter(|_| start.elapsed() < patience);
        let utterances = match &more {
            Some(samples) => activity.push(samples),
            None => Vec::from_iter(activity.finish()),
        };
        for samples in utterances {
            if let Some(words) = listener.transcribe(&samples)?.and_then(|words| wake.admit(&words, Instant::now())) {
                return Ok(Some(words));
            }
        }
        if more.is_none() {
            return Ok(None);
        }
    }
}

/// What a microphone gives next.
pub enum Heard<'a> {
    Sound(&'a [f32]),
    /// While an answer is being said.
    OverSpeech(&'a [f32]),
    End,
}

/// Things to say, each with the count of stops when it was queued.
type Queue<T> = SyncSender<(u64, T)>;

/// Says each answer, on a thread of its own.
#[derive(Clone, Default)]
pub struct Mouth {
    texts: Option<Queue<String>>,
    speaking: Arc<AtomicBool>,
    /// How often "Stop" has been said. It ends all that was queued before it.
    stops: Arc<AtomicU64>,
}

impl Mouth {
    fn start<T: Send + 'static>(
        &self,
        mut say: impl FnMut(T, &dyn Fn() -> bool) -> Result<()> + Send + 'static,
    ) -> Queue<T> {
        let (sender, waiting) = sync_channel(BACKLOG);
        let Self { speaking, stops, .. } = self.clone();
        std::thread::spawn(move || {
            for (queued_at, next) in waiting {
                let interrupted = || stops.load(Ordering::Relaxed) != queued_at;
                if !interrupted() {
                    speaking.store(true, Ordering::Relaxed);
                    say(next, &interrupted).unwrap_or_else(|error| tracing::warn!("{error}"));
                    speaking.store(false, Ordering::Relaxed);
                }
            }
        });
        sender
    }

    fn saying(say: impl FnMut(String, &dyn Fn() -> bool) -> Result<()> + Send + 'static) -> Self {
        let mouth = Self::default();
        Self { texts: Some(mouth.start(say)), ..mouth }
    }

    pub fn open(device: &str, settings: &Settings) -> Result<Self> {
        let mut speaker = TextToSpeech::new(settings, device)?;
        Ok(Self::saying(move |text, interrupted| speaker.say_until(&text, interrupted)))
    }

    /// Speaks to glasses. The voice is loaded when they first want it.
    pub fn remote(relay: Relay, settings: &Settings) -> Self {
        let settings = settings.clone();
        let mut loaded = None;
        Self::saying(move |text, interrupted| {
            if !relay.wants_speech() {
                return Ok(());
            }
            let speaker = loaded.take().map_or_else(|| TextToSpeech::new(&settings, ""), Ok)?;
            let (samples, rate) = loaded.insert(speaker).synthesise(&text)?;
            if interrupted() { Ok(()) } else { relay.say(&samples, rate) }
        })
    }

    /// Plays what a runtime says to these glasses.
    pub fn playing(device: &str, uplink: &Uplink) -> Result<Self> {
        let mouth = Self::default();
        let device = device.to_owned();
        let sounds = mouth.start(move |(samples, rate): (Vec<f32>, u32), interrupted| {
            audio::play(&device, &samples, rate, interrupted)
        });
        let for_speech = mouth.clone();
        uplink.on_speech(move |samples, rate| for_speech.queue(&sounds, (samples, rate)))?;
        let for_stops = mouth.clone();
        uplink.on("answer", move |answer: Answer| for_stops.answer(&answer))?;
        Ok(mouth)
    }

    fn queue<T>(&self, queue: &Queue<T>, next: T) {
        drop(queue.try_send((self.stops.load(Ordering::Relaxed), next)));
    }

    /// Passes a microphone's sound to `push`. One that fails is opened again.
    pub fn listen(&self, (device, mut microphone): (String, AudioInput), mut push: impl FnMut(Heard) + Send + 'static) {
        let speaking = self.speaking.clone();
        std::thread::spawn(move || {
            loop {
                match microphone.next() {
                    Ok(Some(samples)) if samples.is_empty() => {}
                    Ok(Some(samples)) if speaking.load(Ordering::Relaxed) => push(Heard::OverSpeech(&samples)),
                    Ok(Some(samples)) => push(Heard::Sound(&samples)),
                    Ok(None) => return push(Heard::End),
                    Err(error) => {
                        tracing::warn!("the microphone {error}; reconnecting");
                        drop(microphone);
                        microphone = loop {
                            std::thread::sleep(RETRY);
                            if let Ok(again) = AudioInput::microphone(&device) {
                                break again;
                            }
                        };
                    }
                }
            }
        });
    }
}

impl Sink for Mouth {
    fn reads_data(&self) -> bool {
        false
    }

    fn answer(&self, answer: &Answer) {
        match &self.texts {
            _ if answer.is_stop() => drop(self.stops.fetch_add(1, Ordering::Relaxed)),
            Some(texts) => self.queue(texts, wording(answer)),
            None => {}
        }
    }

    fn alert(&self, alert: &crate::message::Alert) {
        self.texts.iter().for_each(|texts| self.queue(texts, alert.text.clone()));
    }
}
