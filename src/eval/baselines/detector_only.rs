//! The detector on its own, as a baseline for tasks.

use crate::Result;
use crate::message::Object;
use crate::query::score::sigmoid;
use crate::query::{Found, Models, Scene};

/// Returns the box with the highest detector logit for the query's raw text, labelled with the detector's best name for it.
pub fn detector_only(models: &mut Models, scene: &mut Scene, text: &str) -> Result<Option<Object>> {
    let embedding = models.lexicon.embed(scene.stream, text.into())?;
    let memory = &*scene.memory;
    // Only boxes from whole frames count, and not those from zooming in.
    let logits = memory
        .box_refs()
        .filter(|box_ref| box_ref.index < memory.keyframes()[box_ref.keyframe].whole_picture_boxes)
        .map(|box_ref| (box_ref, memory.detection(box_ref).logit(&embedding)));
    let Some((best, logit)) = logits.max_by(|a, b| a.1.total_cmp(&b.1)) else { return Ok(None) };
    let name = models.lexicon.label(memory.detection(best));
    Ok(name.map(|name| Found::new(name.clone(), best, sigmoid(logit)).object(memory)))
}
