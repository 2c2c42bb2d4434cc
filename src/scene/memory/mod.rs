//! [`Memory`]: the keyframes that the detector has examined, and the backlog of those that it has not.
//!
//! This file has the state, its accessors, and the adding and evicting of keyframes. Each submodule adds one group of
//! methods.

mod files;
mod forget;
mod instance;
mod intake;
mod persistence;
#[cfg(test)]
mod persistence_tests;
mod pictures;
mod propagation;
mod zoom;

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use image::RgbImage;
pub use instance::{Instance, MAX_COLOUR_DISTANCE, SAME_PLACE_M};
pub use pictures::Pictures;
pub use propagation::{FULLY_IN_VIEW, IN_VIEW, MAX_UNWATCHED_S, propagate_box, steps_between};
pub use zoom::{IdleTask, Zoom};

use super::budget;
use super::keyframe::{self, BoxRef, Keyframe, KeyframeCandidate};
use super::movements::Movements;
use super::observation::{self, CaptureTime, MAX_WHOLE_BOXES, Observation};
use super::raw_frames::RawFrameCache;
use super::store::{Loaded, NetworkDigests, SourceFile, Store};
use crate::compute::ComputeStream;
use crate::nets::detector::Detection;
use crate::nets::encoder::{Encoder, Tokens};
use crate::{Frame, Result};

/// The most steps of the camera's path that are kept from one keyframe to the next.
const MAX_STEPS: usize = 256;
/// The most that are kept across a keyframe that was evicted.
const MAX_STEPS_AFTER_EVICTION: usize = 32;
/// A run on a stored memory starts at least this long after the last one ended, whatever the clock says.
const MIN_RESUME_GAP_S: f64 = 1.0;
/// Only this many of the newest keyframes keep their depth images while they wait, because those are large.
const MAX_DEPTHS: usize = 16;
/// A box's id is offset by this for each page of [`MAX_WHOLE_BOXES`] boxes before it. So the first page, which has the
/// boxes of the whole picture, has the same ids as in format 1.
const ID_PAGE_STRIDE: u64 = 1 << 48;

/// The keyframes and movements of one camera. Nothing is written to disk unless it was opened on a folder.
pub struct Memory {
    /// The oldest comes first.
    keyframes: Vec<Keyframe>,
    /// The serial number of the next keyframe.
    next_number: u64,
    /// In bytes.
    budget: usize,
    /// The numbers of the keyframes that have changed since the last save.
    unsaved: BTreeSet<u64>,
    /// Whether the newest keyframe is from before a restart or an erasure, so that its `until` must not be extended.
    is_sealed: bool,
    store: Option<Store>,
    /// The files that were read into it, oldest first.
    files: Vec<SourceFile>,
    networks: NetworkDigests,
    /// An LRU cache of the Video-LLM's tokens, by observation id. The most recently used comes last.
    tokens: VecDeque<(u64, Tokens)>,
    raw_frames: RawFrameCache,
    /// What moved, and when.
    pub movements: Movements,
}

impl Memory {
    /// An empty memory with a budget of `megabytes`, or the default budget.
    pub fn new(megabytes: Option<u32>) -> Self {
        Self::from_loaded(Loaded { budget: budget::in_bytes(megabytes), ..Loaded::default() }, None)
    }

    fn from_loaded(loaded: Loaded, store: Option<Store>) -> Self {
        Self {
            keyframes: loaded.keyframes,
            next_number: loaded.next_number,
            budget: loaded.budget,
            unsaved: BTreeSet::new(),
            is_sealed: true,
            store,
            files: loaded.files,
            networks: loaded.networks,
            tokens: VecDeque::new(),
            raw_frames: RawFrameCache::default(),
            movements: loaded.movements,
        }
    }

    /// Changes a keyframe's observation by copy-on-write, for all the keyframes that share it.
    fn update_observation(&mut self, keyframe: usize, change: impl FnOnce(&mut Observation)) {
        let mut observation = Observation::clone(&self.keyframes[keyframe].observation);
        change(&mut observation);
        observation.revision += 1;
        let observation = Arc::new(observation);
        for sharing in self.keyframes.iter_mut().filter(|other| other.id == observation.id) {
            sharing.observation = observation.clone();
            self.unsaved.insert(sharing.number);
        }
    }

    /// An empty memory for a query about the present alone. Its boxes get ids that this memory will never use.
    pub fn fresh(&mut self) -> Self {
        self.next_number += 1;
        Self { next_number: self.next_number - 1, movements: self.movements.present(), ..Self::new(None) }
    }

    /// The `t` at which a new source should start, so that time keeps rising.
    pub fn resumes_at(&self) -> f64 {
        self.keyframes.last().map_or(0.0, |newest| {
            let since = crate::frame::unix_ns().saturating_sub(newest.stamp_ns) as f64 / 1e9;
            // A file's span stays its own, even once its end has been forgotten.
            let end = self.files.iter().map(|file| *file.span.end()).fold(newest.until.max(self.movements.t), f64::max);
            (newest.t + since).max(end + MIN_RESUME_GAP_S).ceil()
        })
    }

    /// The size of its keyframes and the camera's path, as counted against the budget.
    pub fn bytes(&self) -> usize {
        budget::used_bytes(&self.keyframes, &self.movements.path)
    }

    /// Evicts keyframes until it is within its budget. The newest always stays.
    pub fn evict_to_budget(&mut self) {
        while let Some(index) = budget::next_to_evict(&self.keyframes, &self.movements.path, self.budget) {
            let evicted = self.keyframes.remove(index);
            self.raw_frames.remove(evicted.number);
            self.unsaved.remove(&evicted.number);
            // The next keyframe takes over the evicted one's part of the path.
            let next = &self.keyframes[index];
            self.unsaved.insert(next.number);
            let from = keyframe::time_before(&self.keyframes, index);
            self.movements.path.downsample(from, next.t, MAX_STEPS_AFTER_EVICTION);
        }
    }

    /// The keyframes, oldest first.
    pub fn keyframes(&self) -> &[Keyframe] {
        &self.keyframes
    }

    /// The indices of the keyframes that the detector has examined, oldest first.
    pub fn examined(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.keyframes.len()).filter(|&keyframe| self.keyframes[keyframe].is_examined)
    }

    /// The number of keyframes that wait for the detector.
    pub fn backlog(&self) -> usize {
        self.keyframes.iter().filter(|keyframe| !keyframe.is_examined).count()
    }

    /// The index of the keyframe that the detector should examine next.
    pub fn newest_waiting(&self) -> Option<usize> {
        self.keyframes.iter().rposition(|keyframe| !keyframe.is_examined)
    }

    /// The index of the keyframe with this number, if it is still here.
    pub fn index_of(&self, number: u64) -> Option<usize> {
        keyframe::index_of(&self.keyframes, number)
    }

    /// The box at `place`.
    pub fn detection(&self, place: BoxRef) -> &Detection {
        &self.keyframes[place.keyframe].boxes[place.index]
    }

    /// A stable id for a box, which no other box has or will have.
    pub fn id(&self, place: BoxRef) -> u64 {
        let page = place.index / MAX_WHOLE_BOXES;
        let index = place.index % MAX_WHOLE_BOXES;
        page as u64 * ID_PAGE_STRIDE + self.keyframes[place.keyframe].number * MAX_WHOLE_BOXES as u64 + index as u64
    }

    /// The box with that [`id`](Self::id), if it is still here.
    pub fn box_with_id(&self, id: u64) -> Option<BoxRef> {
        let keyframe = self.index_of(id % ID_PAGE_STRIDE / MAX_WHOLE_BOXES as u64)?;
        let index = (id / ID_PAGE_STRIDE) as usize * MAX_WHOLE_BOXES + id as usize % MAX_WHOLE_BOXES;
        (index < self.keyframes[keyframe].boxes.len()).then_some(BoxRef { keyframe, index })
    }

    /// Notes that the newest keyframe's view had not changed by `t`.
    pub fn extend(&mut self, t: f64) {
        if let Some(newest) = self.keyframes.last_mut().filter(|newest| t > newest.until && !self.is_sealed) {
            newest.until = t;
            self.unsaved.insert(newest.number);
        }
        self.movements.path.bound(self.keyframes.last().map_or(f64::MIN, |newest| newest.t));
    }

    /// The boxes of one keyframe.
    pub fn box_refs_in(&self, keyframe: usize) -> impl Iterator<Item = BoxRef> + use<> {
        (0..self.keyframes[keyframe].boxes.len()).map(move |index| BoxRef { keyframe, index })
    }

    /// Every box.
    pub fn box_refs(&self) -> impl Iterator<Item = BoxRef> {
        (0..self.keyframes.len()).flat_map(|keyframe| self.box_refs_in(keyframe))
    }

    /// Adds a keyframe, compressed, and returns its number. It joins the backlog, unless its picture was examined already.
    pub fn add(&mut self, view: &KeyframeCandidate) -> Result<u64> {
        self.add_picture(view, &view.frame.to_rgb(observation::MAX_SIDE))
    }

    /// As [`Self::add`], with `picture` being the frame already converted for storage.
    fn add_picture(&mut self, view: &KeyframeCandidate, picture: &RgbImage) -> Result<u64> {
        self.extend(view.unchanged_until);
        let frame = &view.frame;
        let number = self.next_number;
        let thumbnail = observation::thumbnail(picture);
        let same_shape = |stored: &Keyframe| (stored.aspect / frame.layout.aspect() - 1.0).abs() < 0.01;
        let observation: Arc<Observation> =
            match self.keyframes.iter().rfind(|stored| same_shape(stored) && stored.looks_like(&thumbnail)) {
                Some(same) => same.observation.clone(),
                None => {
                    Observation::new(number, CaptureTime { t: frame.t, stamp_ns: frame.stamp_ns }, picture, thumbnail)?
                        .into()
                }
            };
        let previous_t = keyframe::time_before(&self.keyframes, self.keyframes.len());
        self.movements.path.downsample(previous_t, frame.t, MAX_STEPS);
        let is_examined = observation.is_examined;
        self.keyframes.push(Keyframe {
            number,
            t: frame.t,
            stamp_ns: frame.stamp_ns,
            until: frame.t,
            movers: view.movers,
            repeated: 0.0,
            observation,
            located: None,
            spatial: frame.spatial.clone().map(|spatial| (spatial, frame.mount)),
        });
        for older in self.keyframes.iter_mut().rev().skip(MAX_DEPTHS) {
            older.spatial = None;
        }
        self.raw_frames.push(number, frame);
        self.unsaved.insert(number);
        self.next_number = number + 1;
        self.is_sealed = false;
        if is_examined {
            let newest = self.keyframes.len() - 1;
            self.locate(newest);
            budget::mark_repeats(&mut self.keyframes, newest, &mut self.unsaved);
        }
        self.evict_to_budget();
        Ok(number)
    }

    /// Measures the 3D positions of a keyframe's boxes, if it came with depth.
    fn locate(&mut self, keyframe: usize) {
        let stored = &mut self.keyframes[keyframe];
        if let Some((spatial, mount)) = stored.spatial.take() {
            let boxes = stored.boxes[..stored.whole_picture_boxes].iter().map(|one| one.rect).collect();
            stored.located = spatial.locate(boxes, mount, stored.aspect).map(Box::new);
        }
    }

    /// A keyframe's frame as it was captured, if it is one of the newest.
    fn raw_frame(&self, keyframe: usize) -> Option<&Frame> {
        self.raw_frames.get(self.keyframes[keyframe].number)
    }

    /// A keyframe's raw frame, or else its decoded JPEG.
    pub fn frame(&self, keyframe: usize) -> Result<Cow<'_, Frame>> {
        Ok(match self.raw_frame(keyframe) {
            Some(raw_frame) => Cow::Borrowed(raw_frame),
            None => Cow::Owned(Frame::from_rgb(self.keyframes[keyframe].picture()?, 0.0)),
        })
    }

    /// The newest keyframe that is worth encoding before it is asked for.
    pub fn unencoded(&self) -> Option<usize> {
        (0..self.keyframes.len())
            .rev()
            .take(budget::max_encoded(self.budget) / 2)
            .find(|&index| self.tokens(index).is_none())
    }

    /// A keyframe's Video-LLM tokens, if they are cached.
    pub fn tokens(&self, keyframe: usize) -> Option<&Tokens> {
        self.tokens.iter().find(|(id, _)| *id == self.keyframes[keyframe].id).map(|(_, tokens)| tokens)
    }

    /// Puts a keyframe's tokens into the cache, running the encoder unless they are there already.
    pub fn encode(&mut self, keyframe: usize, encoder: &mut Encoder, stream: &mut dyn ComputeStream) -> Result<()> {
        let observation = &self.keyframes[keyframe].observation;
        let cached = self.tokens.iter().position(|(id, _)| *id == observation.id).and_then(|at| self.tokens.remove(at));
        let entry = match cached {
            Some(entry) => entry,
            None => (observation.id, encoder.encode(stream, &*self.frame(keyframe)?)?),
        };
        self.tokens.push_back(entry);
        if self.tokens.len() > budget::max_encoded(self.budget) {
            self.tokens.pop_front();
        }
        Ok(())
    }
}
