//! Draws an answer on the frames that it is about.

use std::path::Path;

use base64::Engine;
use font8x8::UnicodeFonts;
use image::{ImageFormat, Rgb, RgbImage, imageops};

use crate::capture::{CaptureConfig, Source, Stream, jpeg, video_writer};
use crate::message::{Object, Picture, Sighting};
use crate::{Answer, Error, Frame, Rect, Result};

const COLOURS: [Rgb<u8>; 4] = [Rgb([0, 255, 0]), Rgb([255, 200, 0]), Rgb([0, 200, 255]), Rgb([255, 100, 255])];
const BLACK: Rgb<u8> = Rgb([0; 3]);
const WHITE: Rgb<u8> = Rgb([255; 3]);
const MAX_VIDEO_SIDE: usize = 1280;
const JPEG_QUALITY: u8 = 75;
/// How long each keyframe is shown, in a video that has only keyframes.
const SLIDE_S: f64 = 2.0;
/// The side of a glyph of the bitmap font, in pixels.
const GLYPH: u32 = 8;
/// Text and lines grow by one step of scale for each this many pixels of the picture's width.
const WIDTH_PER_SCALE: u32 = 400;

/// The kind of file to write, as chosen by its extension.
#[derive(Clone, Copy)]
pub enum Kind {
    Photo(ImageFormat),
    Video,
}

impl Kind {
    pub fn of(path: &Path) -> Result<Self> {
        let refuse = |why| Err(Error::Setting(format!("{} cannot be saved: {why}", path.display())));
        if path.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
            return refuse("its folder does not exist");
        }
        match path.extension().map(|end| end.to_string_lossy().to_lowercase()).as_deref() {
            Some("jpg" | "jpeg") => Ok(Self::Photo(ImageFormat::Jpeg)),
            Some("png") => Ok(Self::Photo(ImageFormat::Png)),
            Some("mp4") => Ok(Self::Video),
            _ => refuse("its name must end in .jpg, .png or .mp4"),
        }
    }
}

fn scale(picture: &RgbImage) -> u32 {
    (picture.width() / WIDTH_PER_SCALE).max(1)
}

fn fill(picture: &mut RgbImage, [x0, y0, x1, y1]: [u32; 4], colour: Rgb<u8>) {
    for y in y0..y1.min(picture.height()) {
        for x in x0..x1.min(picture.width()) {
            picture.put_pixel(x, y, colour);
        }
    }
}

fn draw_text(picture: &mut RgbImage, [x, y]: [u32; 2], text: &str, foreground: Rgb<u8>, background: Rgb<u8>) {
    let scale = scale(picture);
    fill(picture, [x, y, x + (text.chars().count() as u32 * GLYPH + 2) * scale, y + (GLYPH + 2) * scale], background);
    for (place, letter) in (0..).zip(text.chars()) {
        let rows = font8x8::BASIC_FONTS.get(letter).or(font8x8::LATIN_FONTS.get(letter)).unwrap_or_default();
        for dot in (0..GLYPH * GLYPH).filter(|dot| rows[(dot / GLYPH) as usize] >> (dot % GLYPH) & 1 == 1) {
            let left = x + (place * GLYPH + dot % GLYPH + 1) * scale;
            let top = y + (dot / GLYPH + 1) * scale;
            fill(picture, [left, top, left + scale, top + scale], foreground);
        }
    }
}

/// The object's box at `t`, if it was in view.
pub fn box_at(object: &Object, t: f64) -> Option<Rect> {
    let (_, track) = object.appearances().find(|([start, end], _)| (*start..=*end).contains(&t))?;
    let distance = |seen: &&Sighting| (seen.t - t).abs();
    track.iter().chain([&object.best]).min_by(|a, b| distance(a).total_cmp(&distance(b))).map(|seen| seen.rect)
}

fn annotate(mut picture: RgbImage, t: f64, answer: &Answer) -> RgbImage {
    let scale = scale(&picture);
    let sides = [picture.width(), picture.height()];
    let line = (GLYPH + 2) * scale;
    let thickness = scale + 1;
    for (object, colour) in answer.objects.iter().zip(COLOURS.into_iter().cycle()) {
        let Some(Rect(rect)) = box_at(object, t) else { continue };
        let [x0, y0, x1, y1]: [u32; 4] = std::array::from_fn(|i| (rect[i] * sides[i % 2] as f32) as u32);
        let [right, bottom] = [x1, y1].map(|edge| edge.saturating_sub(thickness));
        for edge in
            [[x0, y0, x1, y0 + thickness], [x0, bottom, x1, y1], [x0, y0, x0 + thickness, y1], [right, y0, x1, y1]]
        {
            fill(&mut picture, edge, colour);
        }
        let label = format!("{} {:.2}", object.label, object.score);
        draw_text(&mut picture, [x0, y0.saturating_sub(line)], &label, BLACK, colour);
    }
    let letters: Vec<char> = answer.text.chars().collect();
    for (up, row) in (1..).zip(letters.chunks((sides[0] / GLYPH / scale).max(2) as usize - 1).rev()) {
        draw_text(&mut picture, [0, sides[1].saturating_sub(up * line)], &String::from_iter(row), WHITE, BLACK);
    }
    picture
}

fn keyframe(picture: &Picture, answer: &Answer) -> Result<RgbImage> {
    let unreadable = |cause: String| Error::Bus(format!("the answer holds a picture that cannot be read: {cause}"));
    let jpeg = base64::prelude::BASE64_STANDARD.decode(&picture.jpeg).map_err(|error| unreadable(error.to_string()))?;
    let decoded =
        image::load_from_memory_with_format(&jpeg, ImageFormat::Jpeg).map_err(|error| unreadable(error.to_string()))?;
    Ok(annotate(decoded.into_rgb8(), picture.t, answer))
}

fn write_photo(path: &Path, picture: &RgbImage, format: ImageFormat) -> Result<()> {
    let written = match format {
        ImageFormat::Jpeg => std::fs::write(path, jpeg::encode_rgb(picture, JPEG_QUALITY)?).map_err(Into::into),
        _ => picture.save_with_format(path, format),
    };
    written.map_err(|error| Error::Source(error.to_string()))
}

fn side_by_side(pictures: &[RgbImage]) -> RgbImage {
    let height = pictures.iter().map(RgbImage::height).max().unwrap_or(0);
    let mut sheet = RgbImage::new(pictures.iter().map(RgbImage::width).sum(), height);
    let mut left = 0;
    for picture in pictures {
        imageops::replace(&mut sheet, picture, left, 0);
        left += i64::from(picture.width());
    }
    sheet
}

/// Saves an annotated answer as a photo or a video. `path` is replaced atomically, once the new file is complete.
///
/// `source` is the file that was watched, the `t` of its first frame, and how it was read. Without it, a video holds
/// only the answer's keyframes.
pub fn save(path: &Path, answer: &Answer, source: Option<(&Source, f64, CaptureConfig)>) -> Result<()> {
    let keyframes = answer.pictures.iter().map(|picture| keyframe(picture, answer)).collect::<Result<Vec<_>>>()?;
    if keyframes.is_empty() {
        tracing::warn!("nothing has been seen, so {} was not written", path.display());
        return Ok(());
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let partial = tempfile::Builder::new().permissions(readable).tempfile_in(folder).map_err(Error::at(path))?;
    let written = match (Kind::of(path)?, source) {
        (Kind::Photo(format), _) => write_photo(partial.path(), &side_by_side(&keyframes), format),
        (Kind::Video, None) => {
            let slides = (0..).zip(keyframes).map(|(index, keyframe)| Ok((f64::from(index) * SLIDE_S, keyframe)));
            video_writer::write(partial.path(), slides)
        }
        (Kind::Video, Some((source, origin, config))) => {
            let mut stream = Stream::open(source, config)?;
            let mut frame = Frame::default();
            // A file that is cut short was reported when it was watched.
            let annotated = std::iter::from_fn(|| {
                if !stream.next(&mut frame).unwrap_or(false) {
                    return None;
                }
                let t = frame.t + origin;
                Some(Ok((t, annotate(frame.to_rgb(MAX_VIDEO_SIDE), t, answer))))
            });
            video_writer::write(partial.path(), annotated)
        }
    };
    written.map_err(|error| Error::at(path)(std::io::Error::other(error)))?;
    partial.persist(path).map_err(|failure| Error::at(path)(failure.error))?;
    Ok(())
}
