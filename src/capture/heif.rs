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

/// Why libheif gave no picture.
#[derive(Debug, thiserror::Error)]
pub enum HeifError {
    #[error("HEIC and AVIF need libheif: apt install libheif1")]
    NotInstalled,
    #[error(transparent)]
    MissingSymbol(#[from] libloading::Error),
    #[error(transparent)]
    NegativeSize(#[from] std::num::TryFromIntError),
    #[error("{0}")]
    Decoding(String),
}

type Object = *mut c_void;
type Release = unsafe extern "C" fn(Object);

/// Decides by the major brand in the `ftyp` box. An image sequence has another brand, and is left to GStreamer.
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
    fn check(self) -> Result<(), HeifError> {
        match self.code {
            0 => Ok(()),
            // SAFETY: libheif promises a C string, which lives as long as the object that failed.
            _ => Err(HeifError::Decoding(unsafe { CStr::from_ptr(self.message) }.to_string_lossy().replace('\n', " "))),
        }
    }
}

/// A libheif object that is freed on drop.
struct Owned {
    /// It is null until libheif has made the object.
    object: Object,
    release: Release,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.object.is_null() {
            // SAFETY: libheif made the object, and this is the function that it names for it.
            unsafe { (self.release)(self.object) }
        }
    }
}

/// Calls a function of libheif, whose signature is given by the types after the arguments.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $kind:ty),*) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($($kind),*) -> $result>($name)?($($argument),*)
    };
}

/// The primary picture of a file, parsed but not yet decoded. The signatures here are those of heif.h since 1.4.
pub struct Photo<'a> {
    library: &'static Library,
    /// It comes before the context, and so is freed before it.
    handle: Owned,
    _context: Owned,
    /// libheif reads the file's bytes in place.
    _file: &'a [u8],
}

impl<'a> Photo<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self, HeifError> {
        // SAFETY: loading it only registers its own decoders.
        static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libheif.so.1") }.ok());
        let library = LIBRARY.as_ref().ok_or(HeifError::NotInstalled)?;
        // SAFETY: each object is used only after its maker has succeeded, and is freed before `file` is.
        unsafe {
            let release = *library.get("heif_context_free")?;
            let context = Owned { object: call!(library, "heif_context_alloc"() -> Object), release };
            let mut handle = Owned { object: null_mut(), release: *library.get("heif_image_handle_release")? };
            call!(library, "heif_context_read_from_memory_without_copy"(
                context.object => Object, file.as_ptr() => *const u8, file.len() => usize, null() => *const c_void
            ) -> Status)
            .check()?;
            call!(library, "heif_context_get_primary_image_handle"(
                context.object => Object, &raw mut handle.object => *mut Object
            ) -> Status)
            .check()?;
            Ok(Self { library, handle, _context: context, _file: file })
        }
    }

    /// The width and height that the file states.
    pub fn dimensions(&self) -> Result<(u32, u32), HeifError> {
        // SAFETY: the handle is alive.
        unsafe {
            let width = call!(self.library, "heif_image_handle_get_width"(self.handle.object => Object) -> c_int);
            let height = call!(self.library, "heif_image_handle_get_height"(self.handle.object => Object) -> c_int);
            Ok((width.try_into()?, height.try_into()?))
        }
    }

    /// Decodes the picture, upright.
    pub fn decode(&self) -> Result<RgbImage, HeifError> {
        let library = self.library;
        // SAFETY: the image is used only after decoding has succeeded, and is freed before the handle. A plane has
        // `height` rows, `stride` bytes apart.
        unsafe {
            let mut image = Owned { object: null_mut(), release: *library.get("heif_image_release")? };
            call!(library, "heif_decode_image"(
                self.handle.object => Object, &raw mut image.object => *mut Object, COLOURSPACE_RGB => c_int,
                CHROMA_INTERLEAVED_RGB => c_int, null() => *const c_void
            ) -> Status)
            .check()?;
            let channel = CHANNEL_INTERLEAVED;
            let width = call!(library, "heif_image_get_width"(image.object => Object, channel => c_int) -> c_int);
            let height = call!(library, "heif_image_get_height"(image.object => Object, channel => c_int) -> c_int);
            let width = u32::try_from(width)?;
            let height = u32::try_from(height)?;
            let mut stride = 0;
            let plane = call!(library, "heif_image_get_plane_readonly"(
                image.object => Object, channel => c_int, &raw mut stride => *mut c_int
            ) -> *const u8);
            let stride = usize::try_from(stride)?;
            let row_bytes = 3 * width as usize;
            if plane.is_null() || stride < row_bytes {
                return Err(HeifError::Decoding("libheif gave no pixels".into()));
            }
            let rows = (0..height as usize).map(|y| std::slice::from_raw_parts(plane.add(y * stride), row_bytes));
            let picture = RgbImage::from_raw(width, height, Vec::from_iter(rows).concat());
            picture.ok_or_else(|| HeifError::Decoding("libheif gave too few pixels".into()))
        }
    }
}
