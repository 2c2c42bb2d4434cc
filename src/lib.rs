//! Motion and task answers from an egocentric camera.
//!
//! | to | use |
//! |---|---|
//! | read motion from frames | [`Tracker`] |
//! | look through a video, then ask about it | [`Observer`] |
//! | do both on a live source | [`Runtime`], with [`Bus`] to put it on zenoh |
//! | turn a recording into a query, or say an answer aloud | [`SpeechToText`], [`TextToSpeech`] |
//! | ask a runtime in another process | [`Client`] |
//!
//! Run `egosense models` once first: the library downloads nothing.
//!
//! ```no_run
//! use egosense::{Observer, Query, Settings, Source, Tracker};
//!
//! let (settings, source) = (Settings::default(), Source::parse("kitchen.mp4")?);
//! let summary = Tracker::new(&settings)?.summarise(&source, |motion| {
//!     println!("{:.2} s: the camera goes {}", motion.t, motion.camera.direction);
//! })?;
//! println!("on balance it went {}", summary.camera.direction);
//!
//! let mut observer = Observer::new(&settings)?;
//! observer.watch(&source, |_| {})?;
//! for object in observer.ask(&Query::new("Get what I need to cut the bread")?)?.objects {
//!     println!("{} at {:.1} s, in {:?}", object.label, object.best.t, object.best.rect);
//! }
//! # Ok::<(), egosense::Error>(())
//! ```

mod bus;
mod cache;
mod capture;
mod deploy;
mod deprecated;
mod draw;
mod error;
mod eval;
pub mod frame;
mod http;
pub mod message;
mod motion;
mod query;
mod record;
mod rect;
mod runtime;
mod scene;
mod space;
mod text;
mod web;

// Public for the binary, the GPU check, the peers' driver and the tests. They are not part of the library's interface.
#[doc(hidden)]
#[allow(missing_docs)]
pub mod bench;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod compute;
#[doc(hidden)]
pub mod nets;
#[doc(hidden)]
pub mod speech;

pub use bus::{Bus, Client, Endpoints};
pub use capture::{CameraFormat, FrameSubscription, Resolution, Source};
pub use compute::Backend;
#[allow(deprecated)]
pub use deprecated::*;
pub use error::{Error, Result};
pub use eval::baselines::{Ablation, Head};
pub use frame::Frame;
pub use message::{Answer, Direction, Event, Motion, Plan, Query, Summary};
pub use rect::Rect;
pub use runtime::{Handle, Observer, Runtime, Settings, Sink, SpeechToText, TextToSpeech, Tracker, VoiceInput};
