//! Answers a task or a question from memory.
//!
//! ```text
//! text ─► parse ─► plan ─► execute ─► reply ─► answer
//!           ▲                 │
//!           └─────────────────┘  little support: try the next reading
//! ```
//!
//! | stage | where | gives |
//! |---|---|---|
//! | parse | `reading/`, `spelling.rs` | Readings: the query's intent and its labelled spans of words |
//! | plan | `plan/` | A typed plan, from a reading or from a client's JSON tree |
//! | execute | `execute/`, `motion/`, `score.rs` | An outcome (`outcome.rs`), with the objects that were found (`found.rs`) |
//! | reply | `reply/`, `freshness.rs` | The outcome in English, with warnings about its age |
//!
//! `answerer.rs` drives the stages, and is the place to start reading. `models.rs` holds the networks that they use,
//! which `lexicon.rs`, `needs.rs`, `video_llm.rs` and `reasoner.rs` wrap. `conversation.rs` and `alerts.rs` keep state
//! between queries. `standing.rs` and `catalogue.rs` search memory without a query's text.

mod alerts;
mod answerer;
mod catalogue;
mod conversation;
mod execute;
mod found;
mod freshness;
mod lexicon;
mod models;
mod motion;
mod needs;
mod nouns;
mod outcome;
mod plan;
mod reading;
mod reasoner;
mod reply;
pub mod score;
mod spelling;
mod standing;
mod video_llm;

pub use alerts::{Alerts, WatchTargets};
pub use answerer::{Answered, Answerer, QueryContext, Strategy};
pub use conversation::{Conversations, ObjectRef};
pub use execute::MotionAnswerer;
pub use found::Found;
pub use models::{Checkpoints, Models, NameList, Scene};
pub use nouns::same_name;
pub use outcome::Finding;
pub use plan::MotionQuestion;
pub use reading::Parser;
pub use reasoner::Reasoner;
pub use score::Grounding;
pub use standing::KeyframeMatches;
pub use video_llm::VideoLlm;
