//! Baselines and ablations: what the product is compared with.
//!
//! Public settings (`head`, `unmeasured` and `without`) select them, so the runtime plugs them in. This module must
//! therefore import neither `runtime` nor the rest of `eval`. `motion` and `query` know only the hooks that it fills:
//! [`Readout`](crate::motion::Readout), [`MotionAnswerer`](crate::query::MotionAnswerer) and
//! [`Strategy`](crate::query::Strategy).

mod ablation;
mod detector_only;
mod paper_head;
mod unmeasured;

pub use ablation::Ablation;
pub use detector_only::detector_only;
pub use paper_head::Head;
pub use unmeasured::UnmeasuredMotion;
