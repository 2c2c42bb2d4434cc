//! Frames that the GPU reads in NVMM, a Jetson's hardware buffers. The CPU samples each, and copies those that are kept.
//! This has not run on a Jetson.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, Once};

use gst::glib::Quark;
use gst::glib::translate::IntoGlib;
use gstreamer as gst;

use crate::compute::cuda::frames::FramePool;
use crate::compute::cuda::nvmm::{Api, Surface};
use crate::frame::{Layout, Storage};
use crate::{Error, Result};

/// The end of a pipeline that leaves its frames in NVMM. Argus and the decoder give block-linear pictures, which a
/// kernel cannot address, so the video engine (VIC) converts them to pitch-linear. Of its eight buffers the feed holds
/// three, the sink holds three, and the VIC writes to one.
pub const TAIL: &str = "nvvidconv bl-output=false output-buffers=8 ! video/x-raw(memory:NVMM),format=NV12 \
    ! appsink name=frames sync=false max-buffers=2 enable-last-sample=false";

/// An NVMM buffer that is withheld from GStreamer's pool while a frame refers to it.
struct Lease {
    /// It comes before the buffer, and so is dropped before it.
    surface: Arc<Surface>,
    _buffer: gst::Buffer,
    /// The CPU's cache is synchronised at the first CPU read, which comes after the frame's motion has been published.
    synced: Once,
    pool: Arc<FramePool>,
}

impl Storage for Lease {
    fn size(&self) -> usize {
        self.surface.bytes().len()
    }

    fn bytes(&self) -> &[u8] {
        self.synced.call_once(|| self.surface.sync_for_cpu().unwrap_or_else(|error| tracing::debug!("{error}")));
        self.surface.bytes()
    }

    fn device_address(&self) -> u64 {
        self.surface.device_address
    }

    fn is_borrowed(&self) -> bool {
        true
    }

    fn pooled_copy(&self) -> Option<Arc<dyn Storage>> {
        self.pool.copy(self.bytes(), |_| {})
    }
}

/// Wraps NVMM buffers as frame storage.
pub struct Importer {
    api: Api,
    pool: Arc<FramePool>,
    /// The qdata key under which a buffer's memory caches its [`Surface`].
    key: Quark,
}

/// GStreamer calls it just before it frees the memory, so the surface is unregistered while it still exists.
unsafe extern "C" fn drop_surface(surface: *mut c_void) {
    // SAFETY: `Importer::surface` made it from a box, and it is destroyed once.
    drop(unsafe { Box::from_raw(surface.cast::<Arc<Surface>>()) });
}

impl Importer {
    /// Frames that are kept for long are copied into `pool`.
    pub fn new(pool: Arc<FramePool>) -> Result<Self> {
        Ok(Self { api: Api::load(pool.gpu())?, pool, key: Quark::from_str("egosense-surface") })
    }

    /// `buffer` must have come through [`TAIL`].
    pub fn import(&self, buffer: gst::Buffer) -> Result<(Layout, Arc<dyn Storage>)> {
        if buffer.n_memory() != 1 {
            return Err(Error::Backend("a buffer is not in one piece".into()));
        }
        let surface = self.surface(buffer.peek_memory(0))?;
        let layout = surface.layout;
        Ok((layout, Arc::new(Lease { surface, _buffer: buffer, synced: Once::new(), pool: self.pool.clone() })))
    }

    /// Registering a surface with CUDA takes longer than a copy would, so it is done once for each buffer.
    fn surface(&self, memory: &gst::MemoryRef) -> Result<Arc<Surface>> {
        let object = memory.as_mut_ptr().cast::<gst::ffi::GstMiniObject>();
        // SAFETY: the memory is alive, and only this function stores anything under the key.
        let known = unsafe {
            gst::ffi::gst_mini_object_get_qdata(object, self.key.into_glib()).cast::<Arc<Surface>>().as_ref()
        };
        if let Some(known) = known {
            return Ok(known.clone());
        }
        let header =
            memory.map_readable().map_err(|error| Error::Backend(format!("a buffer cannot be read: {error}")))?;
        // SAFETY: mapping NVMM memory gives its own `NvBufSurface`, which lasts as long as it does. The result is
        // held only by that memory, and by leases that hold the memory too.
        let surface =
            Arc::new(unsafe { Surface::import(self.pool.gpu(), self.api, NonNull::from(header.as_slice())) }?);
        let carried = Box::into_raw(Box::new(surface.clone()));
        // SAFETY: the memory is alive, and `drop_surface` takes the box back.
        unsafe {
            gst::ffi::gst_mini_object_set_qdata(object, self.key.into_glib(), carried.cast(), Some(drop_surface))
        };
        Ok(surface)
    }
}
