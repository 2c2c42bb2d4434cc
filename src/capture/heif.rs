//! HEIC and AVIF photos, through the system's libheif.
//!
//! It is loaded on first use, so that a robot can do without it. The `libheif-rs` crate needs a later libheif than
//! JetPack 6 has.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use image::RgbImage;
use libloading::Library;

const COLOURSPACE_RGB: c_int = 1;
const CHROMA_INTERLEAVED_RGB: c_int = 10;
const CHANNEL_INTERLEAVED: c_int = 10;

type Fault = Box<dyn std::error::Error>;
type Object = *mut c_void;
type Release = unsafe extern "C" fn(Object);

/// By its major brand. An image sequence has another, and is left to GStreamer.
pub fn is_heif(start: &[u8]) -> bool {
    let brands: [&[u8]; 5] = [b"heic", b"heix", b"heim", b"mif1", b"avif"];
    start.get(4..12).and_then(|name| name.strip_prefix(b"ftyp")).is_some_and(|brand| brands.contains(&brand))
}

/// `heif_error`.
#[repr(C)]
struct Status {
    code: c_int,
    subcode: c_int,
    message: *const c_char,
}

impl Status {
    fn check(self) -> Result<(), Fault> {
        match self.code {
            0 => Ok(()),
            // SAFETY: libheif promises a C string, which lives as long as the object that failed.
            _ => Err(unsafe { CStr::from_ptr(self.message) }.to_string_lossy().replace('\n', " ").into()),
        }
    }
}

/// An object, which may be null, and the function that frees it.
struct Owned(Object, Release);

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: libheif made the object, and this is the function that it names for it.
            unsafe { self.1(self.0) }
        }
    }
}

/// The primary picture, upright. `check_size` is given its width and height before it is decoded.
pub fn decode(file: &[u8], check_size: impl Fn(u32, u32) -> Result<(), String>) -> Result<RgbImage, Fault> {
    // SAFETY: loading it only registers its own decoders.
    static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libheif.so.1") }.ok());
    let library = LIBRARY.as_ref().ok_or("HEIC and AVIF need libheif: apt install libheif1")?;
    macro_rules! call {
        ($name:literal($($argument:expr => $kind:ty),*) -> $result:ty) => {
            library.get::<unsafe extern "C" fn($($kind),*) -> $result>($name)?($($argument),*)
        };
    }
    // SAFETY: the signatures are those of heif.h since 1.4. Each object is used only after its maker has succeeded, and
    // is freed before `file` and before the object that it came from. A plane has `height` rows, `stride` bytes apart.
    unsafe {
        let context = Owned(call!("heif_context_alloc"() -> Object), *library.get("heif_context_free")?);
        let mut handle = Owned(null_mut(), *library.get("heif_image_handle_release")?);
        let mut image = Owned(null_mut(), *library.get("heif_image_release")?);
        call!("heif_context_read_from_memory_without_copy"(
            context.0 => Object, file.as_ptr() => *const u8, file.len() => usize, null() => *const c_void
        ) -> Status)
        .check()?;
        call!("heif_context_get_primary_image_handle"(context.0 => Object, &raw mut handle.0 => *mut Object) -> Status)
            .check()?;
        check_size(
            call!("heif_image_handle_get_width"(handle.0 => Object) -> c_int).try_into()?,
            call!("heif_image_handle_get_height"(handle.0 => Object) -> c_int).try_into()?,
        )?;
        call!("heif_decode_image"(
            handle.0 => Object, &raw mut image.0 => *mut Object, COLOURSPACE_RGB => c_int, CHROMA_INTERLEAVED_RGB => c_int,
            null() => *const c_void
        ) -> Status).check()?;
        let width: u32 =
            call!("heif_image_get_width"(image.0 => Object, CHANNEL_INTERLEAVED => c_int) -> c_int).try_into()?;
        let height: u32 =
            call!("heif_image_get_height"(image.0 => Object, CHANNEL_INTERLEAVED => c_int) -> c_int).try_into()?;
        let mut stride = 0;
        let plane = call!("heif_image_get_plane_readonly"(
            image.0 => Object, CHANNEL_INTERLEAVED => c_int, &raw mut stride => *mut c_int
        ) -> *const u8);
        let stride = usize::try_from(stride)?;
        if plane.is_null() || stride < 3 * width as usize {
            Err("libheif gave no pixels")?;
        }
        let rows = (0..height as usize).map(|y| std::slice::from_raw_parts(plane.add(y * stride), 3 * width as usize));
        Ok(RgbImage::from_raw(width, height, Vec::from_iter(rows).concat()).ok_or("libheif gave too few pixels")?)
    }
}
