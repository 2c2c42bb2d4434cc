//! Executes a typed plan against memory.
//!
//! [`Executor`] holds the state of one execution, and each file adds the methods for one job. A search for a thing goes
//! through these files, in order:
//!
//! | file | job |
//! |---|---|
//! | `find.rs`, `time.rs` | Turn the thing's landmarks, attributes, exclusions and times into a `SearchScope` (`scope.rs`) |
//! | `locate.rs`, `purpose.rs`, `reasoning.rs` | Search by name, or propose names for a purpose |
//! | `candidates.rs`, `evidence.rs` | Rank the stored boxes, and take a second look within the `budget.rs` |
//! | `instances.rs` | Tell instances apart, for "all the cups" or "the left one" |
//! | `surroundings.rs`, `handling.rs` | Add where the object is, and whether it was picked up |
//!
//! The other kinds of plan build on that search: `inventory.rs` counts and lists, `state.rs` and `question.rs` ask the
//! Video-LLM, and `motion.rs`, `movers.rs` and `mover_check.rs` answer from measured movements.
//!
//! A *second look* shows a crop of a box to the verifier, and may have the detector zoom in on a region.

mod budget;
mod candidates;
mod evidence;
mod executor;
mod find;
mod handling;
mod instances;
mod inventory;
mod locate;
mod motion;
mod mover_check;
mod movers;
mod purpose;
mod question;
mod reasoning;
mod scope;
mod state;
mod surroundings;
mod time;

pub use budget::CropBudget;
pub use executor::{Executor, ExecutorOptions, MotionAnswerer, StepError};
