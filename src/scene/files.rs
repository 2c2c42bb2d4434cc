//! The files that a stored memory holds, so that none is stored twice.

use std::ops::RangeInclusive;

use super::Memory;
use crate::message::Forget;

/// Two readings that end at the same frame differ in length only by rounding.
const SAME_S: f64 = 1e-5;

/// One reading of a file.
pub(super) struct StoredFile {
    /// Of its bytes, and of the settings that bear on its frames.
    pub digest: String,
    /// The `t` of its first frame, and of its last.
    pub span: RangeInclusive<f64>,
    /// How many keyframes it had at its end. There is no count for one that was not read to the end.
    pub keyframes: Option<u32>,
}

impl StoredFile {
    fn seconds(&self) -> f64 {
        self.span.end() - self.span.start()
    }
}

impl Memory {
    fn keyframes_in(&self, span: &RangeInclusive<f64>) -> u32 {
        self.keyframes.iter().filter(|keyframe| span.contains(&keyframe.t)).count() as u32
    }

    /// Those that still have a keyframe.
    pub(super) fn stored_files(&self) -> impl Iterator<Item = &StoredFile> {
        self.files.iter().filter(|file| self.keyframes_in(&file.span) > 0)
    }

    /// The `t` at which a file begins, if it is the last thing that was seen and none of it has gone.
    pub fn ends_with_file(&self, digest: &str) -> Option<f64> {
        let file = self.files.last().filter(|file| file.digest == digest)?;
        let is_last = file.span.contains(&self.keyframes.last()?.t);
        (is_last && file.keyframes == Some(self.keyframes_in(&file.span))).then_some(*file.span.start())
    }

    /// Notes how far a file has been read.
    pub fn note_file(&mut self, digest: &str, span: RangeInclusive<f64>) {
        self.files.pop_if(|file| file.span.start() == span.start());
        self.files.push(StoredFile { digest: digest.into(), span, keyframes: None });
    }

    /// Ends the file that began at `start`, if one was noted. What is left of its earlier readings goes, unless one got further.
    pub fn finish_file(&mut self, start: f64, is_whole: bool) {
        let Some(mut file) = self.files.pop_if(|file| *file.span.start() == start) else { return };
        let is_outdone =
            |other: &mut StoredFile| other.digest == file.digest && other.seconds() < file.seconds() + SAME_S;
        let earlier: Vec<StoredFile> = self.files.extract_if(.., is_outdone).collect();
        for StoredFile { span, .. } in earlier {
            self.unsaved.extend(self.keyframes.iter().map(|keyframe| keyframe.number));
            let gone = self.keyframes.extract_if(.., |keyframe| span.contains(&keyframe.t));
            gone.for_each(|keyframe| self.originals.remove(keyframe.number));
            self.movements.forget(&Forget { from: Some(*span.start()), to: Some(*span.end()), ..Forget::default() });
            self.movements.unsaved = self.movements.ended.len();
        }
        file.keyframes = is_whole.then(|| self.keyframes_in(&file.span));
        self.files.push(file);
    }
}
