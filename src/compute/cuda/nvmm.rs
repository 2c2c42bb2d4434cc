//! Maps a Jetson's NVMM video buffers (`NvBufSurface`) for the CPU, and for CUDA through an EGL image.
//!
//! This is written from NVIDIA's `nvbufsurface.h` and `cudaEGL.h`, and has not run on a Jetson. Each surface is
//! therefore validated. One that is not as expected is an error, after which the caller copies its frames.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use libloading::Library;
use memmap2::{Mmap, MmapOptions};

use super::driver::Gpu;
use crate::frame::{Colour, Format, Layout, MAX_SIDE, Plane};
use crate::{Error, Result};

const LIBRARY: &str = "libnvbufsurface.so.1.0.0";
const NVBUF_MAX_PLANES: usize = 4;
const NVBUF_MEM_SURFACE_ARRAY: u32 = 4;
const NVBUF_LAYOUT_PITCH: u32 = 0;
const NVBUF_MAP_READ: c_int = 0;
const NVBUF_COLOR_FORMAT_NV12: u32 = 6;
const NVBUF_COLOR_FORMAT_NV12_ER: u32 = 7;
const NVBUF_COLOR_FORMAT_NV12_709: u32 = 33;
const NVBUF_COLOR_FORMAT_NV12_709_ER: u32 = 34;
const ALL_PLANES: c_int = -1;
const CU_EGL_FRAME_TYPE_PITCH: c_uint = 1;
/// An `NvBufSurface` has 64 or 72 bytes, by release. A buffer that is much larger holds something else.
const MAX_HEADER_BYTES: usize = 256;

/// The fields of `NvBufSurface` that every release begins with.
#[repr(C)]
struct NvBufSurface {
    gpu_id: u32,
    batch_size: u32,
    num_filled: u32,
    is_contiguous: u8,
    mem_type: u32,
    surface_list: *const NvBufSurfaceParams,
}

/// The leading fields of `NvBufSurfaceParams`, with its nested `planeParams` and `mappedAddr` flattened.
#[derive(Clone, Copy)]
#[repr(C)]
struct NvBufSurfaceParams {
    width: u32,
    height: u32,
    pitch: u32,
    color_format: u32,
    layout: u32,
    /// The DMA-BUF file descriptor.
    buffer_desc: u64,
    data_size: u32,
    data_ptr: *mut c_void,
    num_planes: u32,
    plane_width: [u32; NVBUF_MAX_PLANES],
    plane_height: [u32; NVBUF_MAX_PLANES],
    plane_pitch: [u32; NVBUF_MAX_PLANES],
    plane_offset: [u32; NVBUF_MAX_PLANES],
    plane_size: [u32; NVBUF_MAX_PLANES],
    bytes_per_pixel: [u32; NVBUF_MAX_PLANES],
    reserved: [*mut c_void; 4 * NVBUF_MAX_PLANES],
    mapped_planes: [*const u8; NVBUF_MAX_PLANES],
    egl_image: *mut c_void,
}

#[derive(Default)]
#[repr(C)]
struct CUeglFrame {
    planes: [sys::CUdeviceptr; 3],
    width: c_uint,
    height: c_uint,
    depth: c_uint,
    pitch: c_uint,
    plane_count: c_uint,
    num_channels: c_uint,
    frame_type: c_uint,
    egl_color_format: c_uint,
    cu_format: c_uint,
}

/// Functions of `libnvbufsurface` and of the driver's EGL interoperability, for which cudarc has no bindings. Each
/// returns 0 for success.
#[derive(Clone, Copy)]
pub(crate) struct Api {
    map: unsafe extern "C" fn(*mut NvBufSurface, c_int, c_int, c_int) -> c_int,
    unmap: unsafe extern "C" fn(*mut NvBufSurface, c_int, c_int) -> c_int,
    sync_for_cpu: unsafe extern "C" fn(*mut NvBufSurface, c_int, c_int) -> c_int,
    map_egl_image: unsafe extern "C" fn(*mut NvBufSurface, c_int) -> c_int,
    unmap_egl_image: unsafe extern "C" fn(*mut NvBufSurface, c_int) -> c_int,
    register: unsafe extern "C" fn(*mut sys::CUgraphicsResource, *mut c_void, c_uint) -> c_int,
    mapped_frame: unsafe extern "C" fn(*mut CUeglFrame, sys::CUgraphicsResource, c_uint, c_uint) -> c_int,
    unregister: unsafe extern "C" fn(sys::CUgraphicsResource) -> c_int,
}

impl Api {
    /// Loads the functions, and never unloads the library. `_gpu` proves that the driver is present.
    pub fn load(_gpu: &Gpu) -> Result<Self> {
        let missing = |error: libloading::Error| {
            Error::Backend(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
        };
        // SAFETY: both libraries are NVIDIA's and are never unloaded, and the types are those of their headers.
        unsafe {
            let buffers = ManuallyDrop::new(Library::new(LIBRARY).map_err(missing)?);
            let driver = sys::culib();
            Ok(Self {
                map: *buffers.get("NvBufSurfaceMap").map_err(missing)?,
                unmap: *buffers.get("NvBufSurfaceUnMap").map_err(missing)?,
                sync_for_cpu: *buffers.get("NvBufSurfaceSyncForCpu").map_err(missing)?,
                map_egl_image: *buffers.get("NvBufSurfaceMapEglImage").map_err(missing)?,
                unmap_egl_image: *buffers.get("NvBufSurfaceUnMapEglImage").map_err(missing)?,
                register: *driver.get("cuGraphicsEGLRegisterImage").map_err(missing)?,
                mapped_frame: *driver.get("cuGraphicsResourceGetMappedEglFrame").map_err(missing)?,
                unregister: *driver.get("cuGraphicsUnregisterResource").map_err(missing)?,
            })
        }
    }
}

fn check_status(call: &str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Backend(format!("{call} failed with {status}"))) }
}

fn require(condition: bool, what: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Backend(format!("a buffer is not {what}"))) }
}

impl NvBufSurfaceParams {
    /// The picture's layout, with offsets from the start of the DMA-BUF.
    fn picture_layout(&self) -> Result<Layout> {
        require(self.layout == NVBUF_LAYOUT_PITCH, "pitch-linear")?;
        let bt601 = Colour::default();
        let bt709 = Colour { kr: 0.2126, kb: 0.0722, ..bt601 };
        let colour = match self.color_format {
            NVBUF_COLOR_FORMAT_NV12 => bt601,
            NVBUF_COLOR_FORMAT_NV12_ER => Colour { full_range: true, ..bt601 },
            NVBUF_COLOR_FORMAT_NV12_709 => bt709,
            NVBUF_COLOR_FORMAT_NV12_709_ER => Colour { full_range: true, ..bt709 },
            other => return Err(Error::Backend(format!("a buffer is not NV12, but in colour format {other}"))),
        };
        let width = self.width as usize;
        let height = self.height as usize;
        require([width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)), "of a picture's size")?;
        let mut layout = Layout { colour, ..Layout::packed(Format::Nv12, width, height) };
        for (index, plane) in layout.planes[..2].iter_mut().enumerate() {
            require(self.plane_pitch[index] as usize >= plane.stride, "as wide as its picture")?;
            *plane = Plane { offset: self.plane_offset[index] as usize, stride: self.plane_pitch[index] as usize };
        }
        require(self.num_planes == 2 && layout.bytes() <= self.data_size as usize, "as large as its picture")?;
        Ok(layout)
    }
}

/// One buffer of a pool, mapped once for all the frames that will pass through it.
pub(crate) struct Surface {
    gpu: Arc<Gpu>,
    api: Api,
    header: NonNull<NvBufSurface>,
    /// A mapping of the whole DMA-BUF. NVIDIA's library maps each plane separately, but a frame's bytes must be one
    /// slice.
    mapping: Mmap,
    is_mapped: bool,
    has_egl_image: bool,
    resource: sys::CUgraphicsResource,
    pub layout: Layout,
    pub device_address: u64,
}

// SAFETY: the handles are not tied to a thread, and nothing is changed once the surface is imported.
unsafe impl Send for Surface {}
// SAFETY: as above.
unsafe impl Sync for Surface {}

impl Surface {
    /// Validates an NVMM buffer and maps it.
    ///
    /// # Safety
    /// `header` must be the contents of an NVMM buffer. The buffer must outlive the result, and must hold a frame
    /// during this call.
    pub unsafe fn import(gpu: &Arc<Gpu>, api: Api, header: NonNull<[u8]>) -> Result<Self> {
        let fits = (size_of::<NvBufSurface>()..=MAX_HEADER_BYTES).contains(&header.len());
        let header = header.cast::<NvBufSurface>();
        require(fits && header.is_aligned(), "an NvBufSurface")?;
        // SAFETY: the size and alignment are checked, and any bytes are valid for these fields.
        let NvBufSurface { batch_size, mem_type, surface_list, .. } = unsafe { header.read() };
        require(
            batch_size == 1 && mem_type == NVBUF_MEM_SURFACE_ARRAY && !surface_list.is_null(),
            "one surface array",
        )?;
        // SAFETY: a batch of one has one entry.
        let params = unsafe { surface_list.read() };
        let layout = params.picture_layout()?;
        // SAFETY: the descriptor is the buffer's. Its contents change only while no frame holds the buffer.
        let mapping = unsafe { MmapOptions::new().len(layout.bytes()).map(params.buffer_desc as c_int) };
        let mut surface = Self {
            gpu: gpu.clone(),
            api,
            header,
            mapping: mapping.map_err(|error| Error::Backend(format!("a buffer cannot be mapped: {error}")))?,
            is_mapped: false,
            has_egl_image: false,
            resource: null_mut(),
            layout,
            device_address: 0,
        };
        surface.map_for_cpu()?;
        surface.map_for_gpu()?;
        Ok(surface)
    }

    fn params(&self) -> NvBufSurfaceParams {
        // SAFETY: `import` checked the list, and the buffer outlives `self`.
        unsafe { self.header.as_ref().surface_list.read() }
    }

    /// Creates the library's own mapping, which it needs for CPU cache maintenance, and checks that ours shows the same
    /// rows.
    fn map_for_cpu(&mut self) -> Result<()> {
        // SAFETY: the surface is alive, and is unmapped when `self` is dropped.
        check_status("NvBufSurfaceMap", unsafe {
            (self.api.map)(self.header.as_ptr(), 0, ALL_PLANES, NVBUF_MAP_READ)
        })?;
        self.is_mapped = true;
        self.sync_for_cpu()?;
        let planes = self.layout.planes.iter().zip(self.layout.plane_sizes()).take(2);
        for ((plane, (row_bytes, rows)), library_plane) in planes.zip(self.params().mapped_planes) {
            require(!library_plane.is_null(), "mapped for the CPU")?;
            let last_row = (rows - 1) * plane.stride;
            // SAFETY: the library has mapped all the rows of this plane.
            let expected = unsafe { std::slice::from_raw_parts(library_plane.add(last_row), row_bytes) };
            require(&self.mapping[plane.offset + last_row..][..row_bytes] == expected, "laid out as it says")?;
        }
        Ok(())
    }

    fn map_for_gpu(&mut self) -> Result<()> {
        self.gpu.bind()?;
        let mut frame = CUeglFrame::default();
        let mut resource = null_mut();
        // SAFETY: the surface is alive, each call gets what the one before made, and dropping `self` undoes them.
        unsafe {
            check_status("NvBufSurfaceMapEglImage", (self.api.map_egl_image)(self.header.as_ptr(), 0))?;
            self.has_egl_image = true;
            check_status("cuGraphicsEGLRegisterImage", (self.api.register)(&mut resource, self.params().egl_image, 0))?;
            self.resource = resource;
            check_status("cuGraphicsResourceGetMappedEglFrame", (self.api.mapped_frame)(&mut frame, resource, 0, 0))?;
        }
        let [luma, chroma, _] = self.layout.planes;
        self.device_address = frame.planes[0].wrapping_sub(luma.offset as u64);
        let is_pitched = frame.frame_type == CU_EGL_FRAME_TYPE_PITCH && frame.pitch as usize == luma.stride;
        let is_one_range = frame.planes[1] == self.device_address.wrapping_add(chroma.offset as u64);
        require(is_pitched && is_one_range, "laid out for CUDA as it is for the CPU")
    }

    /// Invalidates what the CPU has cached of an earlier frame.
    pub fn sync_for_cpu(&self) -> Result<()> {
        // SAFETY: the surface is alive and mapped.
        check_status("NvBufSurfaceSyncForCpu", unsafe { (self.api.sync_for_cpu)(self.header.as_ptr(), 0, ALL_PLANES) })
    }

    /// The buffer's bytes. They show the current frame from [`Self::sync_for_cpu`] until the buffer returns to its
    /// pool.
    pub fn bytes(&self) -> &[u8] {
        &self.mapping
    }
}

impl Drop for Surface {
    fn drop(&mut self) {
        // SAFETY: the buffer is still alive, and each step that was taken is undone once, the last first.
        unsafe {
            if !self.resource.is_null() && self.gpu.bind().is_ok() {
                (self.api.unregister)(self.resource);
            }
            if self.has_egl_image {
                (self.api.unmap_egl_image)(self.header.as_ptr(), 0);
            }
            if self.is_mapped {
                (self.api.unmap)(self.header.as_ptr(), 0, ALL_PLANES);
            }
        }
    }
}
