//! For evaluation: tasks proposed from what was seen, and the detector alone as a baseline.

use super::candidates::Effort;
use super::outcome::Found;
use super::run::{Options, Run};
use super::score::chance;
use super::{Models, Scene};
use crate::Result;
use crate::message::Object;

impl Models {
    /// The box that the detector finds most like the raw text, under the name that it would give that box.
    pub fn detect_only(&mut self, scene: &mut Scene, text: &str) -> Result<Option<Object>> {
        let embedding = self.lexicon.embed(scene.stream, text.into())?;
        let memory = &*scene.memory;
        let logits = memory
            .places()
            .filter(|place| place.index < memory.keyframes()[place.keyframe].whole)
            .map(|place| (place, memory.detection(place).logit(&embedding)));
        Ok(logits.max_by(|a, b| a.1.total_cmp(&b.1)).and_then(|(place, logit)| {
            let name = self.lexicon.label(memory.detection(place))?.clone();
            Some(Found::new(name, place, chance(logit)).object(memory))
        }))
    }

    /// Up to `most` things that were plainly seen, each with the Video-LLM's words for what it is used for.
    pub fn draft(&mut self, scene: &mut Scene, most: usize) -> Result<Vec<(Object, String)>> {
        let mut effort = Effort::of_a_query();
        let mut run = Run::new(self, scene, &mut effort, Options { checks: true, ..Options::default() });
        let things = run.things_seen(&run.scope(), most)?;
        things
            .iter()
            .map(|thing| Ok((thing.object(scene.memory), self.video_llm.use_of(scene.stream, &thing.name.text)?)))
            .collect()
    }
}
