//! The detector on its own, as a baseline for tasks.

use crate::Result;
use crate::message::Object;
use crate::query::score::chance;
use crate::query::{Found, Models, Scene};

/// The box that the detector finds most like the raw text, under the name that it would give that box.
pub fn detector_only(models: &mut Models, scene: &mut Scene, text: &str) -> Result<Option<Object>> {
    let embedding = models.lexicon.embed(scene.stream, text.into())?;
    let memory = &*scene.memory;
    let logits = memory
        .places()
        .filter(|place| place.index < memory.keyframes()[place.keyframe].whole)
        .map(|place| (place, memory.detection(place).logit(&embedding)));
    Ok(logits.max_by(|a, b| a.1.total_cmp(&b.1)).and_then(|(place, logit)| {
        let name = models.lexicon.label(memory.detection(place))?.clone();
        Some(Found::new(name, place, chance(logit)).object(memory))
    }))
}
