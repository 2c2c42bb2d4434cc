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
//! With `default-features = false` and the `client` feature, only [`Client`] and the [messages](message) are built.
//!
//! Run `egosense models` once first: the library downloads nothing.
//!
//! ```no_run
//! use egosense::{Observer, Query, Settings, Source, Tracker};
//!
//! let settings = Settings::default();
//! let source = Source::parse("kitchen.mp4")?;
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

// The messages have crate-private helpers that only the runtime calls.
#![cfg_attr(not(feature = "runtime"), allow(dead_code))]

#[cfg(not(feature = "client"))]
compile_error!("egosense needs its `runtime` feature, which is the default, or `client` for a program that only asks");

mod client;
mod error;
pub mod message;
mod rect;

pub use client::{Client, Endpoints};
pub use error::{Error, Result};
pub use message::{Answer, Direction, Event, Motion, Plan, Query, Summary};
pub use rect::Rect;

#[cfg(feature = "runtime")]
mod bus;
#[cfg(feature = "runtime")]
mod cache;
#[cfg(feature = "runtime")]
mod capture;
#[cfg(feature = "runtime")]
mod deploy;
#[cfg(feature = "runtime")]
mod deprecated;
#[cfg(feature = "runtime")]
mod draw;
#[cfg(feature = "runtime")]
mod eval;
#[cfg(feature = "runtime")]
pub mod frame;
#[cfg(feature = "runtime")]
mod http;
#[cfg(feature = "runtime")]
mod motion;
#[cfg(feature = "runtime")]
mod query;
#[cfg(feature = "runtime")]
mod record;
#[cfg(feature = "runtime")]
mod runtime;
#[cfg(feature = "runtime")]
mod scene;
#[cfg(feature = "runtime")]
mod space;
#[cfg(feature = "runtime")]
mod text;
#[cfg(feature = "runtime")]
mod web;

// Public for the binary, the GPU check, the peers' driver and the tests. They are not part of the library's interface.
#[cfg(feature = "runtime")]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod bench;
#[cfg(feature = "runtime")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "runtime")]
#[doc(hidden)]
pub mod compute;
#[cfg(feature = "runtime")]
#[doc(hidden)]
pub mod nets;
#[cfg(feature = "runtime")]
#[doc(hidden)]
pub mod speech;

#[cfg(feature = "runtime")]
#[allow(deprecated)]
pub use deprecated::*;
#[cfg(feature = "runtime")]
pub use {
    bus::Bus,
    capture::{CameraFormat, FrameSubscription, Resolution, Source},
    compute::Backend,
    eval::baselines::{Ablation, Head},
    frame::Frame,
    runtime::{Handle, Observer, Runtime, Settings, Sink, SpeechToText, TextToSpeech, Tracker, VoiceInput},
};
