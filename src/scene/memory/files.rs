//! Keeps track of the video and picture files that were read into a stored memory, so that none is stored twice.

use std::ops::RangeInclusive;

use super::Memory;
use crate::message::Forget;
use crate::scene::keyframe::count_in;
use crate::scene::store::SourceFile;

/// Two readings of a file that end at the same frame differ in length by less than this, from rounding.
const LENGTH_TOLERANCE_S: f64 = 1e-5;

impl Memory {
    /// The `t` at which a file begins, if it is the last thing in memory and none of its keyframes has been removed.
    pub fn ends_with_file(&self, digest: &str) -> Option<f64> {
        let file = self.files.last().filter(|file| file.digest == digest)?;
        let is_last = file.span.contains(&self.keyframes.last()?.t);
        (is_last && file.keyframes == Some(count_in(&self.keyframes, &file.span))).then_some(*file.span.start())
    }

    /// Notes how far a file has been read.
    pub fn note_file(&mut self, digest: &str, span: RangeInclusive<f64>) {
        self.files.pop_if(|file| file.span.start() == span.start());
        self.files.push(SourceFile { digest: digest.into(), span, keyframes: None });
    }

    /// Ends the file that began at `start`, if one was noted. Its earlier readings are removed, except any that got further.
    pub fn finish_file(&mut self, start: f64, is_whole: bool) {
        let Some(mut file) = self.files.pop_if(|file| *file.span.start() == start) else { return };
        let is_superseded = |other: &mut SourceFile| {
            other.digest == file.digest && other.seconds() < file.seconds() + LENGTH_TOLERANCE_S
        };
        let earlier: Vec<SourceFile> = self.files.extract_if(.., is_superseded).collect();
        for SourceFile { span, .. } in earlier {
            self.unsaved.extend(self.keyframes.iter().map(|keyframe| keyframe.number));
            let gone = self.keyframes.extract_if(.., |keyframe| span.contains(&keyframe.t));
            for keyframe in gone {
                self.raw_frames.remove(keyframe.number);
            }
            self.movements.forget(&Forget { from: Some(*span.start()), to: Some(*span.end()), ..Forget::default() });
            self.movements.unsaved = self.movements.ended.len();
        }
        file.keyframes = is_whole.then(|| count_in(&self.keyframes, &file.span));
        self.files.push(file);
    }
}
