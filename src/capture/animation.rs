//! An animated GIF, PNG or WebP, with its own frame delays.

use std::io::BufReader;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use image::codecs::{gif::GifDecoder, png::PngDecoder, webp::WebPDecoder};
use image::{AnimationDecoder, DynamicImage, Frames, ImageDecoder, ImageFormat, ImageReader, ImageResult};

use super::{FrameReader, Read};
use crate::{Error, Frame, Result};

/// Browsers and FFmpeg replace a delay of this or less with [`DEFAULT_DELAY`], and animations rely on that.
const NEGLIGIBLE_DELAY: Duration = Duration::from_millis(10);
const DEFAULT_DELAY: Duration = Duration::from_millis(100);

/// Returns `None` for a picture that is not animated.
fn frames(path: &Path) -> ImageResult<Option<Frames<'static>>> {
    let reader = ImageReader::new(BufReader::new(std::fs::File::open(path)?)).with_guessed_format()?;
    let limits = image::Limits::default();
    Ok(match reader.format() {
        Some(ImageFormat::Gif) => {
            let mut decoder = GifDecoder::new(reader.into_inner())?;
            decoder.set_limits(limits)?;
            Some(decoder.into_frames())
        }
        Some(ImageFormat::Png) => {
            let decoder = PngDecoder::with_limits(reader.into_inner(), limits)?;
            if decoder.is_apng()? { Some(decoder.apng()?.into_frames()) } else { None }
        }
        Some(ImageFormat::WebP) => {
            let decoder = WebPDecoder::new(reader.into_inner())?;
            limits.clone().reserve(decoder.total_bytes())?;
            decoder.has_animation().then(|| decoder.into_frames())
        }
        _ => None,
    })
}

pub fn is_animated(path: &Path) -> bool {
    matches!(frames(path), Ok(Some(_)))
}

pub struct Animation {
    pictures: Receiver<ImageResult<image::Frame>>,
    t: Duration,
    count: usize,
}

impl Animation {
    /// The decoder cannot be sent between threads, so it has one of its own.
    pub fn open(path: &Path) -> Result<Self> {
        let (sender, pictures) = sync_channel(1);
        let path = path.to_owned();
        let decode = move || frames(&path).into_iter().flatten().flatten().try_for_each(|picture| sender.send(picture));
        std::thread::Builder::new().name("animation".into()).spawn(decode).map_err(Error::at("a new thread"))?;
        Ok(Self { pictures, t: Duration::ZERO, count: 0 })
    }
}

impl FrameReader for Animation {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let Ok(picture) = self.pictures.recv() else { return Ok(Read::End) };
        let picture = picture
            .map_err(|error| Error::Source(format!("is damaged or cut short after {} frames ({error})", self.count)))?;
        let delay = Duration::from(picture.delay());
        *frame = Frame::from_rgb(DynamicImage::from(picture.into_buffer()).into_rgb8(), self.t.as_secs_f64());
        self.t += if delay <= NEGLIGIBLE_DELAY { DEFAULT_DELAY } else { delay };
        self.count += 1;
        Ok(Read::Frame)
    }

    fn is_live(&self) -> bool {
        false
    }
}
