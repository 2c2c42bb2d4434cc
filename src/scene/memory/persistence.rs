//! Opening a memory on a folder, and saving it there.

use std::path::{Path, PathBuf};

use super::Memory;
use crate::Result;
use crate::scene::budget;
use crate::scene::store::{NetworkDigests, Snapshot, Store};

const CAMERA_FOLDER_PREFIX: &str = "camera-";

impl Memory {
    /// Opens the memory in `folder`, which is created if need be. With no `megabytes` it keeps the budget that it had.
    /// A smaller budget evicts nothing until a keyframe is added.
    /// Detections that came from other `networks` are dropped, and their keyframes join the backlog.
    ///
    /// A folder that is damaged, or cannot be read or written, is not an error but a [`fault`](Self::fault).
    pub fn open(folder: &Path, megabytes: Option<u32>, networks: Option<NetworkDigests>) -> Result<Self> {
        let (store, loaded) = Store::open(folder)?;
        let mut memory = Self::from_loaded(loaded, Some(store));
        if megabytes.is_some() {
            memory.budget = budget::in_bytes(megabytes);
        }
        if let Some(networks) = networks {
            memory.switch_networks(networks);
        }
        // Format 1 had no instances.
        for keyframe in 0..memory.keyframes.len() {
            if memory.keyframes[keyframe].instances.len() != memory.keyframes[keyframe].boxes.len() {
                memory.assign_instances(keyframe);
            }
        }
        // This creates a new file, or sets a damaged one aside. A failure is reported by `fault`.
        let _ = memory.save();
        Ok(memory)
    }

    /// Drops the results of any network whose weights differ from those in `networks`.
    fn switch_networks(&mut self, networks: NetworkDigests) {
        let before = std::mem::replace(&mut self.networks, networks);
        let is_other_detector = before.detector != self.networks.detector;
        if is_other_detector && !self.keyframes.is_empty() {
            tracing::info!("the memory's boxes are from another detector, so its pictures will be detected again");
        }
        for keyframe in 0..self.keyframes.len() {
            if is_other_detector && self.keyframes[keyframe].is_examined {
                self.update_observation(keyframe, |observation| *observation = observation.unexamined());
            } else if before.verifier != self.networks.verifier && !self.keyframes[keyframe].crops.is_empty() {
                self.update_observation(keyframe, |observation| observation.crops.clear());
            }
        }
    }

    /// Whether a memory has been stored in `folder`.
    pub fn exists(folder: &Path) -> bool {
        Store::exists(folder)
    }

    /// The subfolder in which one of several cameras keeps its memory. Its prefix tells it from other memories there.
    pub fn folder_for(folder: &Path, camera: &str) -> PathBuf {
        folder.join(format!("{CAMERA_FOLDER_PREFIX}{camera}"))
    }

    /// Whether `folder` is named as by [`Self::folder_for`], and holds a memory.
    pub fn is_camera_folder(folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(CAMERA_FOLDER_PREFIX.as_bytes()))
            && Self::exists(folder)
    }

    /// Writes and syncs its changes, if it has a folder, so that they survive a power cut. A failed save can be retried.
    pub fn save(&mut self) -> Result<()> {
        // The newest keyframe's row also holds the path since it, which moves on when another keyframe is added.
        self.unsaved.extend(self.keyframes.iter().rev().take(2).map(|keyframe| keyframe.number));
        if let Some((store, snapshot)) = self.store_and_snapshot() {
            store.save(&snapshot)?;
        }
        self.unsaved.clear();
        self.movements.unsaved = 0;
        Ok(())
    }

    /// The store, if there is one, and the data to write to it.
    pub(super) fn store_and_snapshot(&mut self) -> Option<(&mut Store, Snapshot<'_>)> {
        let snapshot = Snapshot {
            keyframes: &self.keyframes,
            files: &self.files,
            movements: &self.movements,
            networks: &self.networks,
            budget: self.budget,
            next_number: self.next_number,
            unsaved: &self.unsaved,
        };
        Some((self.store.as_mut()?, snapshot))
    }

    /// What is wrong with its folder: any [`damage`](Self::damage), and why the last save failed.
    pub fn fault(&self) -> Option<String> {
        self.store.as_ref()?.fault()
    }

    /// Describes any damage that was found in its file, through which some of it may have been lost.
    pub fn damage(&self) -> Option<String> {
        self.store.as_ref()?.damage()
    }

    /// Fails if it is empty only because its folder cannot be read.
    pub fn check_read(&self) -> Result<()> {
        self.store.as_ref().map_or(Ok(()), Store::check_read)
    }

    /// Whether it was opened on a folder.
    pub fn is_stored(&self) -> bool {
        self.store.is_some()
    }
}
