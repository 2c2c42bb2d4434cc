//! Pixels that are kept outside a frame's `data`, where the GPU reads them in place.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// Memory that the CPU and the GPU both read. It does not change while a frame holds it.
pub(crate) trait Storage: Send + Sync {
    /// The length of [`Self::bytes`], without the cache synchronisation that calling it may need.
    fn size(&self) -> usize;

    /// The pixels, as the CPU reads them.
    fn bytes(&self) -> &[u8];

    /// CUDA's address for the same bytes.
    fn device_address(&self) -> u64;

    /// Whether its owner needs it back within a few frames.
    fn is_borrowed(&self) -> bool {
        false
    }

    /// Copies borrowed storage into the frame pool, where the GPU can read it too. Returns `None` if the pool is full.
    fn pooled_copy(&self) -> Option<Arc<dyn Storage>> {
        None
    }
}

/// A shared handle that keeps a `Frame` unwind-safe. The assertion holds because storage is only ever read.
pub(crate) struct Shared(pub(super) AssertUnwindSafe<Arc<dyn Storage>>);

impl Shared {
    pub(super) fn new(storage: Arc<dyn Storage>) -> Self {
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

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::frame::{Format, Frame, Layout};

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
