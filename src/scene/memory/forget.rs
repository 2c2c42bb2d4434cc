//! Erasing a time span, from memory and from its folder alike.

use std::mem::replace;

use super::Memory;
use crate::Result;
use crate::message::{Forget, Forgotten};
use crate::scene::keyframe::Keyframe;

impl Memory {
    /// Erases keyframes, movements and the camera's path, from the folder too. If that fails, they stay in both.
    pub fn forget(&mut self, forget: &Forget) -> Result<Forgotten> {
        // A later keyframe is erased too if it shares a picture that was captured in the span.
        let is_erased = |keyframe: &Keyframe| {
            forget.covers(keyframe.t, keyframe.stamp_ns)
                || forget.covers(keyframe.captured.t, keyframe.captured.stamp_ns)
        };
        let mut kept: Vec<Keyframe> = self.keyframes.iter().filter(|keyframe| !is_erased(keyframe)).cloned().collect();
        for keyframe in &mut kept {
            keyframe.cut_short(forget);
        }

        let old_keyframes = replace(&mut self.keyframes, kept);
        let old_movements = self.movements.clone();
        self.movements.forget(forget);
        let is_saved = match self.store_and_snapshot() {
            Some((store, kept)) => store.erase(&kept, forget.all),
            None => Ok(false),
        };
        match is_saved {
            Ok(true) => self.movements.unsaved = 0,
            Ok(false) => {}
            Err(error) => {
                self.keyframes = old_keyframes;
                self.movements = old_movements;
                return Err(error);
            }
        }
        for keyframe in &old_keyframes {
            if self.index_of(keyframe.number).is_none() {
                self.raw_frames.remove(keyframe.number);
            }
        }
        self.tokens.clear();
        self.is_sealed = true;
        // The erasure may have made room for what was unsaved. A failure is reported by `fault`.
        let _ = self.save();
        Ok(Forgotten { keyframes: old_keyframes.len() - self.keyframes.len(), kept: self.keyframes.len() })
    }
}
