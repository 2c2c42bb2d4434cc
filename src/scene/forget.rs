//! Erasing a time span, from memory and from its folder alike.

use std::mem::replace;

use super::Memory;
use super::memory::Keyframe;
use crate::Result;
use crate::message::{Forget, Forgotten};

impl Keyframe {
    /// Ends its view where the span begins, if it lasted into that.
    fn cut_short(&mut self, forget: &Forget) {
        let lasted = self.until - self.t;
        if forget.reaches(self.until, self.stamp_ns.saturating_add((lasted * 1e9) as u64), lasted) {
            let by_clock = forget.from_ns.map(|from| self.t + from.saturating_sub(self.stamp_ns) as f64 / 1e9);
            self.until = forget.from.into_iter().chain(by_clock).fold(self.t, f64::max).min(self.until);
        }
    }
}

impl Memory {
    /// Erases keyframes, movements and the camera's path, from the folder too. If that fails, they stay in both.
    pub fn forget(&mut self, forget: &Forget) -> Result<Forgotten> {
        // A later keyframe that shares a picture from the span goes with it.
        let covered = |(t, stamp_ns)| forget.covers(t, stamp_ns);
        let stays = |keyframe: &&Keyframe| !covered((keyframe.t, keyframe.stamp_ns)) && !covered(keyframe.taken);
        let mut kept: Vec<Keyframe> = self.keyframes.iter().filter(stays).cloned().collect();
        kept.iter_mut().for_each(|keyframe| keyframe.cut_short(forget));

        let old_keyframes = replace(&mut self.keyframes, kept);
        let old_movements = self.movements.clone();
        self.movements.forget(forget);
        match self.with_store(|store, memory| store.erase(memory, forget.all)) {
            Ok(true) => self.movements.unsaved = 0,
            Ok(false) => {}
            Err(error) => {
                self.keyframes = old_keyframes;
                self.movements = old_movements;
                return Err(error);
            }
        }
        for keyframe in &old_keyframes {
            if self.numbered(keyframe.number).is_none() {
                self.originals.remove(keyframe.number);
            }
        }
        self.tokens.clear();
        self.sealed = true;
        // There may be room now for what was unsaved. If not, that is a fault of its own.
        let _ = self.save();
        Ok(Forgotten { keyframes: old_keyframes.len() - self.keyframes.len(), kept: self.keyframes.len() })
    }
}
