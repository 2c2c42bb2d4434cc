//! Runs the detector on keyframes. It reads the raw frame, while another thread converts, compresses and saves the picture.

use image::RgbImage;

use super::Memory;
use crate::nets::detector::Detection;
use crate::scene::budget;
use crate::scene::keyframe::KeyframeCandidate;
use crate::scene::observation::{self, MAX_WHOLE_BOXES};
use crate::{Error, Frame, Result};

/// Runs `background` on another thread, and `foreground` on this one.
fn run_in_parallel<A: Send, B>(
    background: impl FnOnce() -> A + Send,
    foreground: impl FnOnce() -> B,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("picture".into());
        let thread = builder.spawn_scoped(scope, background).map_err(Error::at("a new thread"))?;
        let result = foreground();
        Ok((thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), result))
    })
}

impl Memory {
    /// Adds a keyframe, runs the detector on it, and returns its number.
    pub fn add_and_detect(
        &mut self,
        view: &KeyframeCandidate,
        detect: impl FnOnce(&Frame) -> Result<Vec<Detection>>,
    ) -> Result<u64> {
        let waiting = |memory: &Self, number| memory.index_of(number).filter(|&at| !memory.keyframes[at].is_examined);
        let rough = observation::rough_thumbnail(&view.frame);
        // A picture that is here already is not detected again, and only its exact thumbnail can tell.
        if self.keyframes.iter().any(|keyframe| keyframe.may_look_like(&rough)) {
            let number = self.add(view)?;
            if let Some(keyframe) = waiting(self, number) {
                self.examine(keyframe, Some(&view.frame), detect)?;
            }
            return Ok(number);
        }
        let store_picture = || -> Result<(u64, RgbImage)> {
            let picture = view.frame.to_rgb(observation::MAX_SIDE);
            let number = self.add_picture(view, &picture)?;
            // The save that follows the detection tries again, and reports it.
            if let Err(error) = self.save() {
                tracing::debug!("{error}");
            }
            Ok((number, picture))
        };
        let (stored, detections) = run_in_parallel(store_picture, || detect(&view.frame))?;
        let detections = detections?;
        let (number, picture) = stored?;
        if let Some(keyframe) = waiting(self, number) {
            self.store_detections(keyframe, &picture, detections);
        }
        Ok(number)
    }

    /// Runs the detector on a keyframe in the backlog. It reads `frame` (the picture before compression) if that is given,
    /// or else the cached raw frame, or else the JPEG. A keyframe whose JPEG is damaged leaves the backlog with no boxes.
    pub fn examine(
        &mut self,
        keyframe: usize,
        frame: Option<&Frame>,
        detect: impl FnOnce(&Frame) -> Result<Vec<Detection>>,
    ) -> Result<()> {
        let observation = &self.keyframes[keyframe].observation;
        let examined = match frame.or(self.raw_frame(keyframe)) {
            Some(frame) => {
                let (picture, detections) = run_in_parallel(|| observation.picture(), || detect(frame))?;
                picture.map(|picture| (picture, detections))
            }
            None => observation.picture().map(|picture| (picture.clone(), detect(&Frame::from_rgb(picture, 0.0)))),
        };
        let (picture, detections) = examined
            .inspect_err(|_| self.update_observation(keyframe, |observation| observation.is_examined = true))?;
        self.store_detections(keyframe, &picture, detections?);
        Ok(())
    }

    /// Stores the detections of a whole picture, and links them into instances. Their colours are taken from `picture`.
    fn store_detections(&mut self, keyframe: usize, picture: &RgbImage, mut detections: Vec<Detection>) {
        detections.sort_by(|a, b| b.best_logit.total_cmp(&a.best_logit));
        self.update_observation(keyframe, |observation| {
            observation.add_detections(picture, detections, MAX_WHOLE_BOXES);
            observation.whole_picture_boxes = observation.boxes.len();
            observation.is_examined = true;
        });
        let id = self.keyframes[keyframe].id;
        for sharing in 0..self.keyframes.len() {
            if self.keyframes[sharing].id == id {
                self.locate(sharing);
            }
        }
        self.assign_instances(keyframe);
        budget::mark_repeats(&mut self.keyframes, keyframe, &mut self.unsaved);
        self.evict_to_budget();
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::frame::{Format, Layout};
    use crate::message::Forget;

    /// Blocks of random grey, in a format that no decoded JPEG has.
    pub fn view(seed: u64, t: f64) -> KeyframeCandidate {
        let layout = Layout::packed(Format::Nv12, 192, 144);
        let grey = |at: u64| fastrand::Rng::with_seed(seed << 32 | (at / 192 / 7) << 16 | (at % 192 / 7)).u8(..);
        let mut data = Vec::from_iter((0..192 * 144).map(grey));
        data.resize(layout.bytes(), 128);
        KeyframeCandidate { frame: Frame::new(layout, data, t), movers: Default::default(), unchanged_until: f64::MIN }
    }

    fn memory(keyframes: u32) -> Memory {
        let mut memory = Memory::new(None);
        for number in 0..keyframes {
            memory.add(&view(number.into(), number.into())).unwrap();
        }
        memory
    }

    #[test]
    fn the_networks_read_the_newest_keyframes_as_captured_and_older_ones_from_jpeg() {
        let mut memory = memory(6);
        let expected = [[Format::Rgb; 2].as_slice(), &[Format::Nv12; 4]].concat();
        assert_eq!(Vec::from_iter((0..6).map(|at| memory.frame(at).unwrap().layout.format)), expected);
        let mut detected = Vec::new();
        for keyframe in 0..6 {
            let detect = |frame: &Frame| {
                detected.push(frame.layout.format);
                Ok(Vec::new())
            };
            memory.examine(keyframe, None, detect).unwrap();
        }
        assert_eq!((detected, memory.backlog()), (expected, 0));
    }

    #[test]
    fn an_original_goes_when_its_keyframe_is_forgotten_or_evicted() {
        let mut memory = memory(4);
        let held = |memory: &Memory| [0, 1, 2, 3].map(|number| memory.raw_frames.get(number).is_some());
        memory.forget(&Forget { from: Some(0.5), to: Some(1.5), ..Forget::default() }).unwrap();
        assert_eq!(held(&memory), [true, false, true, true]);
        memory.budget = 0;
        memory.evict_to_budget();
        assert_eq!(held(&memory), [false, false, false, true]);
    }

    #[test]
    fn a_repeat_is_not_detected_again() {
        let mut memory = Memory::new(None);
        let mut detected = Vec::new();
        for (seed, t) in [(1, 0.0), (2, 1.0), (1, 2.0)] {
            let detect = |frame: &Frame| {
                detected.push(frame.t);
                Ok(Vec::new())
            };
            memory.add_and_detect(&view(seed, t), detect).unwrap();
        }
        assert_eq!((detected, memory.keyframes.len(), memory.backlog()), (vec![0.0, 1.0], 3, 0));
    }

    #[test]
    fn a_keyframe_is_saved_even_if_its_detection_fails() {
        let folder = tempfile::tempdir().unwrap();
        let mut memory = Memory::open(folder.path(), None, None).unwrap();
        assert!(memory.add_and_detect(&view(1, 0.0), |_| Err(Error::Stopped)).is_err());
        drop(memory);
        assert_eq!(Memory::open(folder.path(), None, None).unwrap().backlog(), 1);
    }
}
