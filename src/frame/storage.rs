//! Pixels that are kept outside a frame's `data`, where the GPU reads them in place.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::Frame;

/// Memory that the CPU and the GPU both read. It does not change while a frame holds it.
pub(crate) trait Storage: Send + Sync {
    /// The length of [`Self::bytes`], which may cost more to ask.
    fn size(&self) -> usize;

    /// For the CPU.
    fn bytes(&self) -> &[u8];

    /// CUDA's address for the same bytes.
    fn device_address(&self) -> u64;

    /// Whether its owner needs it back within a few frames.
    fn is_borrowed(&self) -> bool {
        false
    }

    /// For one that is borrowed: a copy that the GPU can read too, if there is room for one.
    fn pooled_copy(&self) -> Option<Arc<dyn Storage>> {
        None
    }
}

/// [`Frame`] is unwind-safe, and storage is only read.
pub(crate) struct Shared(AssertUnwindSafe<Arc<dyn Storage>>);

impl Shared {
    fn new(storage: Arc<dyn Storage>) -> Self {
        Self(AssertUnwindSafe(storage))
    }
}

impl Clone for Shared {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0))
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {:#x}", self.0.size(), self.0.device_address())
    }
}

impl Frame {
    /// The pixels that `layout` describes, for the CPU, wherever they are kept.
    pub(crate) fn bytes(&self) -> &[u8] {
        self.storage.as_ref().map_or(&self.data, |storage| storage.0.bytes())
    }

    /// The length of [`Self::bytes`].
    pub(super) fn size(&self) -> usize {
        self.storage.as_ref().map_or(self.data.len(), |storage| storage.0.size())
    }

    /// Where CUDA reads the same bytes with no copy, if it can. It holds for as long as this frame does.
    pub(crate) fn device_address(&self) -> Option<u64> {
        self.storage.as_ref().map(|storage| storage.0.device_address())
    }

    /// The same frame, to be kept for long. Unlike a clone, it never holds one of a camera's own buffers.
    pub(crate) fn retained(&self) -> Self {
        let Some(borrowed) = self.storage.as_ref().filter(|storage| storage.0.is_borrowed()) else {
            return self.clone();
        };
        match borrowed.0.pooled_copy() {
            Some(copy) => self.with_pixels(Vec::new(), Some(Shared::new(copy))),
            None => self.with_pixels(self.bytes().to_vec(), None),
        }
    }

    /// Makes `plain` this frame with its pixels in `data`, in the allocation that it already has.
    pub(crate) fn copy_to(&self, plain: &mut Self) {
        let mut data = std::mem::take(&mut plain.data);
        data.clear();
        data.extend_from_slice(self.bytes());
        *plain = self.with_pixels(data, None);
    }

    /// The pixels, for one who will change them.
    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.storage.map_or(self.data, |storage| storage.0.bytes().to_vec())
    }

    /// From now on its pixels are those of `storage`.
    pub(crate) fn store(&mut self, storage: Arc<dyn Storage>) {
        self.data.clear();
        self.storage = Some(Shared::new(storage));
    }

    /// Gives its storage back. From now on its pixels are those of `data`.
    pub(crate) fn release(&mut self) {
        self.storage = None;
    }

    fn with_pixels(&self, data: Vec<u8>, storage: Option<Shared>) -> Self {
        Self { data, storage, spatial: self.spatial.clone(), ..*self }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::frame::{Format, Layout};

    /// Three bytes at address 1. A borrowed one is copied to address 2 if there is room.
    struct Fake {
        address: u64,
        is_borrowed: bool,
        has_room: bool,
    }

    impl Storage for Fake {
        fn size(&self) -> usize {
            3
        }

        fn bytes(&self) -> &[u8] {
            &[10, 20, 30]
        }

        fn device_address(&self) -> u64 {
            self.address
        }

        fn is_borrowed(&self) -> bool {
            self.is_borrowed
        }

        fn pooled_copy(&self) -> Option<Arc<dyn Storage>> {
            self.has_room.then(|| Arc::new(Fake { address: 2, is_borrowed: false, has_room: false }) as _)
        }
    }

    /// One stored pixel of 10, 20 and 30.
    pub fn stored(is_borrowed: bool, has_room: bool) -> Frame {
        let mut frame = Frame::new(Layout::packed(Format::Rgb, 1, 1), Vec::new(), 4.0);
        frame.store(Arc::new(Fake { address: 1, is_borrowed, has_room }));
        frame
    }

    #[test]
    fn only_a_borrowed_frame_is_copied_to_be_kept() {
        for (is_borrowed, has_room, address) in [(false, true, Some(1)), (true, true, Some(2)), (true, false, None)] {
            let kept = stored(is_borrowed, has_room).retained();
            assert_eq!((kept.device_address(), kept.bytes(), kept.t), (address, &[10, 20, 30][..], 4.0));
            assert!(kept.check().is_ok());
        }
    }

    #[test]
    fn a_frame_that_is_filled_again_lets_its_storage_go() {
        let mut frame = stored(true, true);
        frame.fill(frame.layout, &[1, 2, 3], 0.0);
        assert_eq!((frame.device_address(), frame.bytes()), (None, &[1, 2, 3][..]));
    }
}
