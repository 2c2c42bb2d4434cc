//! A photo, or a folder of them. The `image` crate reads these, since it applies EXIF orientation
//! and takes a folder whose pictures differ in format and size.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::{FrameReader, Read, heif, unreadable};
use crate::frame::MAX_SIDE;
use crate::{Error, Frame, Result};

/// The limit on a streamed picture, which admits 8K video. Keyframes are queued uncompressed, so it bounds the memory
/// that a peer can take.
pub const MAX_LIVE_PIXELS: usize = 40_000_000;

/// Why a picture cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is cut short")]
    Truncated,
    #[error("{width}x{height} is past the limit of {MAX_SIDE} a side and {megapixels} megapixels")]
    TooLarge { width: u32, height: u32, megapixels: usize },
    #[error("{}", .0.to_string().trim())]
    Image(#[from] image::ImageError),
    #[error("{}", .0.to_string().trim())]
    Heif(#[from] heif::HeifError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub struct Photos {
    paths: Vec<PathBuf>,
    fps: f64,
    next: usize,
}

/// Raw MJPEG starts with the same bytes as a JPEG photo, so only the extension tells them apart.
pub fn is_raw_mjpeg(path: &Path) -> bool {
    has_extension(path, &["mjpeg", "mjpg"])
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

pub fn has_photo_name(path: &Path) -> bool {
    ImageFormat::from_path(path).is_ok_and(|format| format.reading_enabled())
        || has_extension(path, &["heic", "heif", "avif"])
}

/// Decides by the file's magic bytes, whatever it is called.
pub fn is_photo(path: &Path) -> std::io::Result<bool> {
    let mut start = Vec::new();
    std::fs::File::open(path)?.take(16).read_to_end(&mut start)?;
    let is_known = image::guess_format(&start).is_ok_and(|format| format.reading_enabled()) || heif::is_heif(&start);
    Ok(is_known && !is_raw_mjpeg(path))
}

/// A folder's entries, without hidden ones, in natural order: 2 comes before 10.
pub fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths.sort_by(|a, b| natord::compare_ignore_case(&a.to_string_lossy(), &b.to_string_lossy()).then(a.cmp(b)));
    Ok(paths)
}

/// Decodes a picture and applies its orientation. Its size is checked before any pixels are allocated.
pub fn decode_within(bytes: &[u8], max_pixels: usize) -> Result<DynamicImage, DecodeError> {
    if is_truncated_jpeg(bytes) {
        return Err(DecodeError::Truncated);
    }
    let check_size = |width: u32, height: u32, pixel_bytes: u8| {
        let pixels = width as usize * height as usize;
        if width.max(height) as usize > MAX_SIDE || pixels * usize::from(pixel_bytes.max(4)) > 4 * max_pixels {
            return Err(DecodeError::TooLarge { width, height, megapixels: max_pixels / 1_000_000 });
        }
        Ok(())
    };
    if heif::is_heif(bytes) {
        let photo = heif::Photo::open(bytes)?;
        let (width, height) = photo.dimensions()?;
        check_size(width, height, 3)?;
        return Ok(photo.decode()?.into());
    }
    let mut reader = ImageReader::new(std::io::Cursor::new(bytes)).with_guessed_format()?;
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(4 * max_pixels as u64);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width, height, decoder.color_type().bytes_per_pixel())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Decodes one frame of a stream into `frame`, upright.
pub fn decode(bytes: &[u8], t: f64, frame: &mut Frame) -> Result<(), String> {
    let picture = decode_within(bytes, MAX_LIVE_PIXELS).map_err(|error| error.to_string())?;
    *frame = Frame::from_rgb(picture.into_rgb8(), t);
    Ok(())
}

/// The decoder paints the missing part of a JPEG grey and says nothing, so look for its end marker.
/// APPn segments are skipped, since a thumbnail in one has an end marker of its own.
fn is_truncated_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(&[0xff, 0xd8]) else { return false };
    while let [0xff, 0xe0..=0xef, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

impl Photos {
    pub fn new(paths: Vec<PathBuf>, fps: f64) -> Self {
        Self { paths, fps, next: 0 }
    }

    pub fn folder(folder: &Path, fps: f64) -> Result<Self> {
        let mut paths = entries(folder).map_err(unreadable)?;
        // Reading a pipe would never end. A dangling link is kept, to be reported.
        paths.retain(|path| has_photo_name(path) && (path.is_file() || !path.exists()));
        if paths.is_empty() {
            return Err(Error::Source("is a folder with no pictures in it".into()));
        }
        Ok(Self::new(paths, fps))
    }
}

impl FrameReader for Photos {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let Some(path) = self.paths.get(self.next) else { return Ok(Read::End) };
        let damaged = |cause: &dyn std::fmt::Display| {
            let name = path.file_name().unwrap_or_default().display();
            Error::Source(match self.paths.len() {
                1 => format!("is a picture that cannot be decoded ({cause})"),
                _ => format!("holds a picture, {name}, that cannot be decoded ({cause})"),
            })
        };
        let bytes = std::fs::read(path).map_err(|error| damaged(&error))?;
        let picture = decode_within(&bytes, MAX_SIDE * MAX_SIDE).map_err(|why| damaged(&why))?;
        *frame = Frame::from_rgb(picture.into_rgb8(), self.next as f64 / self.fps);
        self.next += 1;
        Ok(Read::Frame)
    }

    fn is_live(&self) -> bool {
        false
    }
}
