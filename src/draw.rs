//! Draws an answer on the frames that it is about.

use std::path::Path;

use base64::Engine;
use font8x8::UnicodeFonts;
use image::{ImageFormat, Rgb, RgbImage, imageops};

use crate::capture::{CaptureConfig, Source, Stream, jpeg, video_writer};
use crate::message::{Object, Picture, Sighting};
use crate::{Answer, Error, Frame, Rect, Result};

const COLOURS: [Rgb<u8>; 4] = [Rgb([0, 255, 0]), Rgb([255, 200, 0]), Rgb([0, 200, 255]), Rgb([255, 100, 255])];
const LONGEST_SIDE: usize = 1280;
const JPEG_QUALITY: u8 = 75;
/// How long each keyframe is shown, in a film that has only those.
const SLIDE_S: f64 = 2.0;
/// A glyph's side in pixels, which is multiplied for each so many pixels of the picture's width.
const GLYPH: u32 = 8;
const WIDTH_PER_SCALE: u32 = 400;

#[derive(Clone, Copy)]
pub enum Kind {
    Photo(ImageFormat),
    Film,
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
            Some("mp4") => Ok(Self::Film),
            _ => refuse("its name must end in .jpg, .png or .mp4"),
        }
    }
}

fn scale(picture: &RgbImage) -> u32 {
    (picture.width() / WIDTH_PER_SCALE).max(1)
}

fn fill(picture: &mut RgbImage, [x0, y0, x1, y1]: [u32; 4], colour: Rgb<u8>) {
    for y in y0..y1.min(picture.height()) {
        (x0..x1.min(picture.width())).for_each(|x| picture.put_pixel(x, y, colour));
    }
}

fn write(picture: &mut RgbImage, [x, y]: [u32; 2], text: &str, [ink, paper]: [Rgb<u8>; 2]) {
    let scale = scale(picture);
    fill(picture, [x, y, x + (text.chars().count() as u32 * GLYPH + 2) * scale, y + (GLYPH + 2) * scale], paper);
    for (place, letter) in (0..).zip(text.chars()) {
        let rows = font8x8::BASIC_FONTS.get(letter).or(font8x8::LATIN_FONTS.get(letter)).unwrap_or_default();
        for dot in (0..GLYPH * GLYPH).filter(|dot| rows[(dot / GLYPH) as usize] >> (dot % GLYPH) & 1 == 1) {
            let [left, top] = [x + (place * GLYPH + dot % GLYPH + 1) * scale, y + (dot / GLYPH + 1) * scale];
            fill(picture, [left, top, left + scale, top + scale], ink);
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
        write(
            &mut picture,
            [x0, y0.saturating_sub(line)],
            &format!("{} {:.2}", object.label, object.score),
            [Rgb([0; 3]), colour],
        );
    }
    let letters: Vec<char> = answer.text.chars().collect();
    for (up, row) in (1..).zip(letters.chunks((sides[0] / GLYPH / scale).max(2) as usize - 1).rev()) {
        write(
            &mut picture,
            [0, sides[1].saturating_sub(up * line)],
            &String::from_iter(row),
            [Rgb([255; 3]), Rgb([0; 3])],
        );
    }
    picture
}

fn keyframe(picture: &Picture, answer: &Answer) -> Result<RgbImage> {
    let jpeg = base64::prelude::BASE64_STANDARD.decode(&picture.jpeg).ok();
    let decoded = jpeg.and_then(|jpeg| image::load_from_memory_with_format(&jpeg, ImageFormat::Jpeg).ok());
    let decoded = decoded.ok_or_else(|| Error::Bus("the answer holds a picture that cannot be read".into()))?;
    Ok(annotate(decoded.into_rgb8(), picture.t, answer))
}

fn write_photo(path: &Path, picture: &RgbImage, format: ImageFormat) -> Result<()> {
    let written = match format {
        ImageFormat::Jpeg => std::fs::write(path, jpeg::encode_rgb(picture, JPEG_QUALITY)?).map_err(Into::into),
        _ => picture.save_with_format(path, format),
    };
    written.map_err(|error| Error::Source(error.to_string()))
}

/// `source` is the file that was watched, with the `t` of its first frame and how it was read. Without one,
/// a film holds only the answer's keyframes. `path` is replaced only once the new file is whole.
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
        (Kind::Photo(format), _) => {
            let height = keyframes.iter().map(RgbImage::height).max().unwrap_or(0);
            let mut sheet = RgbImage::new(keyframes.iter().map(RgbImage::width).sum(), height);
            let mut left = 0;
            for keyframe in &keyframes {
                imageops::replace(&mut sheet, keyframe, left, 0);
                left += i64::from(keyframe.width());
            }
            write_photo(partial.path(), &sheet, format)
        }
        (Kind::Film, None) => video_writer::write(
            partial.path(),
            (0..).zip(keyframes).map(|(at, one)| Ok((f64::from(at) * SLIDE_S, one))),
        ),
        (Kind::Film, Some((source, origin, setup))) => {
            let mut stream = Stream::open(source, setup)?;
            let mut frame = Frame::default();
            // A file that is cut short was reported when it was watched.
            let mut next =
                || stream.next(&mut frame).unwrap_or(false).then(|| (frame.t + origin, frame.to_rgb(LONGEST_SIDE)));
            video_writer::write(
                partial.path(),
                std::iter::from_fn(&mut next).map(|(t, picture)| Ok((t, annotate(picture, t, answer)))),
            )
        }
    };
    written.map_err(|error| Error::at(path)(std::io::Error::other(error)))?;
    partial.persist(path).map(drop).map_err(|failure| Error::at(path)(failure.error))
}
