//! The keyframes: those that the detector has examined, and the backlog of those that it has yet to.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use image::RgbImage;

use super::files::StoredFile;
use super::observation::{self, Observation, WHOLE_BOXES};
use super::originals::Originals;
use super::store::Store;
use super::{KeyframeCandidate, Movements, budget};
use crate::compute::ComputeStream;
use crate::frame::Mount;
use crate::message::Movers;
use crate::nets::detector::Detection;
use crate::nets::encoder::{Encoder, Tokens};
use crate::space::{Located, SpatialContext};
use crate::{Frame, Result};

const CAMERA: &str = "camera-";
/// Steps kept from one keyframe to the next.
const MOST_STEPS: usize = 256;
/// A run on a stored memory starts at least this long after the last one ended, whatever the clock says.
const LEAST_GAP_S: f64 = 1.0;

/// The newest keyframes of the backlog keep their depth pictures, which are too large to keep for all.
const MOST_DEPTHS: usize = 16;
/// The ids of the boxes of closer looks start here, so that those of a whole picture are as format 1 gave them.
const ZOOMED_IDS: u64 = 1 << 48;

/// Identifies the weights that boxes, and their crops' embeddings, are from.
#[derive(Clone, Default)]
pub struct Networks {
    pub detector: String,
    pub verifier: String,
}

/// One view, and when it was had.
#[derive(Clone)]
pub struct Keyframe {
    /// Counts keyframes, and never repeats.
    pub number: u64,
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// The last moment at which the view was still this.
    pub until: f64,
    /// What was moving in it.
    pub movers: Movers,
    /// The share of its boxes that a later keyframe has too.
    pub(super) repeated: f32,
    pub(super) observation: Arc<Observation>,
    /// Where its boxes were, if it came with depth.
    pub(super) located: Option<Box<Located>>,
    /// Its depth and its pose, until it is examined.
    pub(super) spatial: Option<(Arc<SpatialContext>, Mount)>,
}

impl std::ops::Deref for Keyframe {
    type Target = Observation;

    fn deref(&self) -> &Observation {
        &self.observation
    }
}

/// One box of one keyframe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BoxRef {
    /// Its index in [`Memory::keyframes`].
    pub keyframe: usize,
    /// Its index in that keyframe's boxes.
    pub index: usize,
}

/// Keyframes, oldest first. Nothing is written to disk unless it was opened on a folder.
pub struct Memory {
    pub(super) keyframes: Vec<Keyframe>,
    pub(super) added: u64,
    /// In bytes.
    pub(super) budget: usize,
    /// The numbers of the keyframes that have changed since the last save.
    pub(super) unsaved: BTreeSet<u64>,
    /// The newest keyframe is from before a restart or a forgetting, so its view lasts no longer.
    pub(super) sealed: bool,
    store: Option<Store>,
    /// Oldest first.
    pub(super) files: Vec<StoredFile>,
    pub(super) networks: Networks,
    /// The Video-LLM's tokens for some sights, the most recently used last.
    pub(super) tokens: VecDeque<(u64, Tokens)>,
    pub(super) originals: Originals,
    /// What moved, and when.
    pub movements: Movements,
}

impl Memory {
    /// An empty one, within `megabytes` or the default.
    pub fn new(megabytes: Option<u32>) -> Self {
        Self {
            keyframes: Vec::new(),
            added: 0,
            budget: budget::bytes(megabytes),
            unsaved: BTreeSet::new(),
            sealed: true,
            store: None,
            files: Vec::new(),
            networks: Networks::default(),
            tokens: VecDeque::new(),
            originals: Originals::default(),
            movements: Movements::default(),
        }
    }

    /// The one in `folder`, which is made if need be. With no `megabytes` it keeps the budget that it had;
    /// a smaller one drops nothing until a keyframe is added.
    /// What other `networks` made of its pictures is dropped, and those join the backlog.
    ///
    /// A folder that is damaged, or cannot be read or written, is no error but a [`fault`](Self::fault).
    pub fn open(folder: &Path, megabytes: Option<u32>, networks: Option<Networks>) -> Result<Self> {
        let mut memory = Self::new(None);
        memory.store = Some(Store::open(folder, &mut memory)?);
        if megabytes.is_some() {
            memory.budget = budget::bytes(megabytes);
        }
        networks.into_iter().for_each(|networks| memory.adopt(networks));
        // Format 1 had no instances.
        for keyframe in 0..memory.keyframes.len() {
            if memory.keyframes[keyframe].instances.len() != memory.keyframes[keyframe].boxes.len() {
                memory.link(keyframe);
            }
        }
        // This makes a new file, or sets a damaged one aside. A failure becomes its fault.
        let _ = memory.save();
        Ok(memory)
    }

    fn adopt(&mut self, networks: Networks) {
        let before = std::mem::replace(&mut self.networks, networks);
        let is_other_detector = before.detector != self.networks.detector;
        if is_other_detector && !self.keyframes.is_empty() {
            tracing::info!("the memory's boxes are from another detector, so its pictures will be detected again");
        }
        for keyframe in 0..self.keyframes.len() {
            if is_other_detector && self.keyframes[keyframe].is_examined {
                self.revise(keyframe, |observation| *observation = observation.unexamined());
            } else if before.verifier != self.networks.verifier && !self.keyframes[keyframe].crops.is_empty() {
                self.revise(keyframe, |observation| observation.crops.clear());
            }
        }
    }

    /// Changes a keyframe's sight, for all the keyframes that share it.
    pub(super) fn revise(&mut self, keyframe: usize, change: impl FnOnce(&mut Observation)) {
        let mut observation = Observation::clone(&self.keyframes[keyframe].observation);
        change(&mut observation);
        observation.revision += 1;
        let observation = Arc::new(observation);
        for sharing in self.keyframes.iter_mut().filter(|other| other.id == observation.id) {
            sharing.observation = observation.clone();
            self.unsaved.insert(sharing.number);
        }
    }

    /// Whether one has been stored in `folder`.
    pub fn exists(folder: &Path) -> bool {
        Store::exists(folder)
    }

    /// Where one of several cameras keeps its memory. The name tells it from other memories that lie there.
    pub fn folder_for(folder: &Path, camera: &str) -> PathBuf {
        folder.join(format!("{CAMERA}{camera}"))
    }

    pub fn is_a_cameras(folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(CAMERA.as_bytes()))
            && Self::exists(folder)
    }

    /// One with no past, for a look at the present. Its boxes get numbers that this one's never will.
    pub fn fresh(&mut self) -> Self {
        self.added += 1;
        Self { added: self.added - 1, movements: self.movements.present(), ..Self::new(None) }
    }

    /// The `t` at which a new source should start, so that time keeps rising.
    pub fn resumes_at(&self) -> f64 {
        self.keyframes.last().map_or(0.0, |newest| {
            let since = crate::frame::unix_ns().saturating_sub(newest.stamp_ns) as f64 / 1e9;
            // A file's span stays its own, even once its end has been forgotten.
            let end = self.files.iter().map(|file| *file.span.end()).fold(newest.until.max(self.movements.t), f64::max);
            (newest.t + since).max(end + LEAST_GAP_S).ceil()
        })
    }

    /// Makes all that it holds survive a power cut, if it has a folder. After a failure it can be called again.
    pub fn save(&mut self) -> Result<()> {
        // The newest keyframe's row holds the path since, too.
        self.unsaved.extend(self.keyframes.iter().rev().take(2).map(|keyframe| keyframe.number));
        self.with_store(Store::save)?;
        self.unsaved.clear();
        self.movements.unsaved = 0;
        Ok(())
    }

    /// Does nothing if it has no folder.
    pub(super) fn with_store<T: Default>(&mut self, work: impl FnOnce(&mut Store, &Self) -> Result<T>) -> Result<T> {
        let Some(mut store) = self.store.take() else { return Ok(T::default()) };
        let done = work(&mut store, self);
        self.store = Some(store);
        done
    }

    /// What is wrong with its folder: any [`damage`](Self::damage), and why the last save failed.
    pub fn fault(&self) -> Option<String> {
        self.store.as_ref()?.fault()
    }

    /// Says so if its file was found damaged, and a part of it may be lost.
    pub fn damage(&self) -> Option<String> {
        self.store.as_ref()?.damage()
    }

    /// Fails if it is empty only because its folder cannot be read.
    pub fn check_read(&self) -> Result<()> {
        self.store.iter().try_for_each(Store::check_read)
    }

    pub fn is_stored(&self) -> bool {
        self.store.is_some()
    }

    /// Oldest first.
    pub fn keyframes(&self) -> &[Keyframe] {
        &self.keyframes
    }

    /// The indices of those that the detector has looked at, oldest first.
    pub fn examined(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.keyframes.len()).filter(|&keyframe| self.keyframes[keyframe].is_examined)
    }

    /// How many wait for it.
    pub fn backlog(&self) -> usize {
        self.keyframes.iter().filter(|keyframe| !keyframe.is_examined).count()
    }

    /// The one whose turn is next.
    pub fn newest_waiting(&self) -> Option<usize> {
        self.keyframes.iter().rposition(|keyframe| !keyframe.is_examined)
    }

    /// The index of the keyframe with this number, if it is still here.
    pub fn numbered(&self, number: u64) -> Option<usize> {
        self.keyframes.binary_search_by_key(&number, |keyframe| keyframe.number).ok()
    }

    /// The box at `place`.
    pub fn detection(&self, place: BoxRef) -> &Detection {
        &self.keyframes[place.keyframe].boxes[place.index]
    }

    /// A number that no other box has, or will have.
    pub fn id(&self, place: BoxRef) -> u64 {
        let page = place.index / WHOLE_BOXES;
        let index = place.index % WHOLE_BOXES;
        page as u64 * ZOOMED_IDS + self.keyframes[place.keyframe].number * WHOLE_BOXES as u64 + index as u64
    }

    /// The box with that [`id`](Self::id), if it is still here.
    pub fn place(&self, id: u64) -> Option<BoxRef> {
        let keyframe = self.numbered(id % ZOOMED_IDS / WHOLE_BOXES as u64)?;
        let index = (id / ZOOMED_IDS) as usize * WHOLE_BOXES + id as usize % WHOLE_BOXES;
        (index < self.keyframes[keyframe].boxes.len()).then_some(BoxRef { keyframe, index })
    }

    /// Notes that the newest keyframe's view had not changed by `t`.
    pub fn extend(&mut self, t: f64) {
        if let Some(newest) = self.keyframes.last_mut().filter(|newest| t > newest.until && !self.sealed) {
            newest.until = t;
            self.unsaved.insert(newest.number);
        }
        self.movements.path.bound(self.keyframes.last().map_or(f64::MIN, |newest| newest.t));
    }

    /// The boxes of one keyframe.
    pub fn places_in(&self, keyframe: usize) -> impl Iterator<Item = BoxRef> + use<> {
        (0..self.keyframes[keyframe].boxes.len()).map(move |index| BoxRef { keyframe, index })
    }

    /// Every box.
    pub fn places(&self) -> impl Iterator<Item = BoxRef> {
        (0..self.keyframes.len()).flat_map(|keyframe| self.places_in(keyframe))
    }

    /// The time of the keyframe before this one.
    pub(super) fn time_before(&self, keyframe: usize) -> f64 {
        keyframe.checked_sub(1).map_or(f64::MIN, |before| self.keyframes[before].t)
    }

    /// Keeps a view, compressed, and gives its keyframe's number. It joins the backlog, unless its picture is here already.
    pub fn add(&mut self, view: &KeyframeCandidate) -> Result<u64> {
        self.add_picture(view, &view.frame.to_rgb(observation::LONGEST_SIDE))
    }

    /// The same, with its frame converted for storage.
    pub(super) fn add_picture(&mut self, view: &KeyframeCandidate, picture: &RgbImage) -> Result<u64> {
        self.extend(view.unchanged_until);
        let frame = &view.frame;
        let number = self.added;
        let thumbnail = observation::thumbnail(picture);
        let same_shape = |seen: &Keyframe| (seen.aspect / frame.layout.aspect() - 1.0).abs() < 0.01;
        let observation: Arc<Observation> =
            match self.keyframes.iter().rfind(|seen| same_shape(seen) && seen.looks_like(&thumbnail)) {
                Some(same) => same.observation.clone(),
                None => Observation::new(number, (frame.t, frame.stamp_ns), picture, thumbnail)?.into(),
            };
        self.movements.path.thin(self.time_before(self.keyframes.len()), frame.t, MOST_STEPS);
        let t = frame.t;
        let stamp_ns = frame.stamp_ns;
        let movers = view.movers;
        let spatial = frame.spatial.clone().map(|around| (around, frame.mount));
        let is_examined = observation.is_examined;
        self.keyframes.push(Keyframe {
            number,
            t,
            stamp_ns,
            until: t,
            movers,
            repeated: 0.0,
            observation,
            located: None,
            spatial,
        });
        self.keyframes.iter_mut().rev().skip(MOST_DEPTHS).for_each(|older| older.spatial = None);
        self.originals.push(number, frame);
        self.unsaved.insert(number);
        self.added = number + 1;
        self.sealed = false;
        if is_examined {
            self.locate(self.keyframes.len() - 1);
            self.note_repeats(self.keyframes.len() - 1);
        }
        self.fit();
        Ok(number)
    }

    /// Measures where a keyframe's boxes are, if it came with depth.
    pub(super) fn locate(&mut self, keyframe: usize) {
        let seen = &mut self.keyframes[keyframe];
        if let Some((around, mount)) = seen.spatial.take() {
            let boxes = seen.boxes[..seen.whole].iter().map(|one| one.rect).collect();
            seen.located = around.locate(boxes, mount, seen.aspect).map(Box::new);
        }
    }

    /// A keyframe's frame as it was captured, if it is one of the newest.
    pub(super) fn original(&self, keyframe: usize) -> Option<&Frame> {
        self.originals.get(self.keyframes[keyframe].number)
    }

    /// A keyframe's original, or else its JPEG decoded.
    pub fn frame(&self, keyframe: usize) -> Result<Cow<'_, Frame>> {
        Ok(match self.original(keyframe) {
            Some(original) => Cow::Borrowed(original),
            None => Cow::Owned(Frame::from_rgb(self.keyframes[keyframe].picture()?, 0.0)),
        })
    }

    /// The newest keyframe that is worth encoding before it is asked for.
    pub fn unencoded(&self) -> Option<usize> {
        (0..self.keyframes.len()).rev().take(self.most_encoded() / 2).find(|&index| self.tokens(index).is_none())
    }

    /// A keyframe's tokens, if it has been encoded lately.
    pub fn tokens(&self, keyframe: usize) -> Option<&Tokens> {
        self.tokens.iter().find(|(id, _)| *id == self.keyframes[keyframe].id).map(|(_, tokens)| tokens)
    }

    /// Gives a keyframe its tokens, unless it has them.
    pub fn encode(&mut self, keyframe: usize, encoder: &mut Encoder, stream: &mut dyn ComputeStream) -> Result<()> {
        let observation = &self.keyframes[keyframe].observation;
        let known = self.tokens.iter().position(|(id, _)| *id == observation.id).and_then(|at| self.tokens.remove(at));
        let entry = match known {
            Some(entry) => entry,
            None => (observation.id, encoder.encode(stream, &*self.frame(keyframe)?)?),
        };
        self.tokens.push_back(entry);
        if self.tokens.len() > self.most_encoded() {
            self.tokens.pop_front();
        }
        Ok(())
    }
}
