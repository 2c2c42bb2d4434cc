//! The backgrounds and sprites of generated clips. None of them is used in training.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use image::{Rgba, RgbaImage};

use crate::{Error, Result};

/// models/training/scenes.py holds out one photo in this many, and only those are used here.
const HELD_OUT_STRIDE: usize = 8;
/// The minimum length of a cut-out's shorter side, in pixels.
const MIN_SIDE: f32 = 48.0;
/// The same for a cut-out that a question refers to by name.
const MIN_RECOGNISABLE_SIDE: f32 = 90.0;
/// An outline that fills no more than this fraction of its bounding box is taken to be of only part of an object.
const MIN_FILL: f32 = 0.3;
/// An outline that comes within this many pixels of the photo's edge is taken to be cut off by it.
const EDGE_MARGIN: f32 = 2.0;

type Polygon = Vec<[f32; 2]>;

/// A picture of one object on a transparent background.
#[derive(Clone)]
pub struct Sprite {
    pub name: String,
    pub picture: RgbaImage,
    /// Whether it is large and whole enough for a question to refer to it by name.
    pub is_recognisable: bool,
}

pub struct Photo {
    pub picture: RgbaImage,
    /// The names of the objects that are outlined in it.
    pub object_names: Vec<String>,
}

pub struct Library {
    pub photos: Vec<Photo>,
    /// The outlined objects, cut out of the photos.
    pub cutouts: Vec<Sprite>,
}

/// The even-odd rule: a point is inside if a ray from it crosses an odd number of edges.
fn polygon_contains(polygon: &[[f32; 2]], [x, y]: [f32; 2]) -> bool {
    let edges = polygon.iter().zip(polygon.iter().cycle().skip(1));
    let crossings =
        edges.filter(|&(&[x0, y0], &[x1, y1])| (y0 > y) != (y1 > y) && x < x0 + (y - y0) / (y1 - y0) * (x1 - x0));
    crossings.count() % 2 == 1
}

/// Cuts an object out of a photo, unless it is too small or too sparse. `outline` is x, y pairs in fractions of the photo.
fn cut_out(photo: &RgbaImage, name: &str, outline: &[f32]) -> Option<Sprite> {
    let size = [photo.width(), photo.height()].map(|side| side as f32);
    let to_pixels = |&[x, y]: &[f32; 2]| [x.clamp(0.0, 1.0) * size[0], y.clamp(0.0, 1.0) * size[1]];
    let polygon: Polygon = outline.as_chunks().0.iter().map(to_pixels).collect();
    let min = [0, 1].map(|axis| polygon.iter().map(|point| point[axis]).fold(f32::MAX, f32::min));
    let max = [0, 1].map(|axis| polygon.iter().map(|point| point[axis]).fold(0.0, f32::max));
    let [width, height] = [0, 1].map(|axis| max[axis] - min[axis]);
    if polygon.is_empty() || width.min(height) < MIN_SIDE {
        return None;
    }
    let picture = RgbaImage::from_fn(width as u32, height as u32, |x, y| {
        let point = [min[0] + x as f32, min[1] + y as f32];
        let Rgba([red, green, blue, _]) = *photo.get_pixel(point[0] as u32, point[1] as u32);
        Rgba([red, green, blue, if polygon_contains(&polygon, point) { 255 } else { 0 }])
    });
    let fill = picture.pixels().filter(|pixel| pixel[3] > 0).count() as f32 / (width * height);
    let is_whole = (0..2).all(|axis| min[axis] > EDGE_MARGIN && max[axis] < size[axis] - EDGE_MARGIN);
    let is_recognisable = is_whole && width.min(height) >= MIN_RECOGNISABLE_SIDE;
    (fill > MIN_FILL).then(|| Sprite { name: name.into(), picture, is_recognisable })
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Source(format!("{} cannot be used: {cause}", path.display()))
}

/// Reads a text file, without any byte order mark.
fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| unusable(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl Library {
    /// Reads `images/*.jpg`, `outlines/*.txt` and `classes.json`. Each line of an outline file is a class's key and a polygon.
    pub fn load(folder: &Path) -> Result<Self> {
        let classes_path = folder.join("classes.json");
        let classes: BTreeMap<String, String> =
            serde_json::from_str(&read_text(&classes_path)?).map_err(|error| unusable(&classes_path, error))?;
        let images = folder.join("images");
        let entries = std::fs::read_dir(&images).map_err(|error| unusable(&images, error))?;
        let mut paths: Vec<_> = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "jpg"))
            .collect();
        paths.sort();

        let mut library = Self { photos: Vec::new(), cutouts: Vec::new() };
        for path in paths.iter().step_by(HELD_OUT_STRIDE) {
            let picture = image::open(path).map_err(|error| unusable(path, error))?.into_rgba8();
            let outlines = folder.join("outlines").join(path.file_name().unwrap_or_default()).with_extension("txt");
            let text = if outlines.exists() { read_text(&outlines)? } else { String::new() };
            let mut object_names = Vec::new();
            for line in text.lines() {
                let mut fields = line.split_whitespace();
                let Some(key) = fields.next() else { continue };
                let name = classes.get(key).ok_or_else(|| unusable(&outlines, format!("classes.json has no {key}")))?;
                let outline: Vec<f32> =
                    fields.map(str::parse).collect::<Result<_, _>>().map_err(|error| unusable(&outlines, error))?;
                library.cutouts.extend(cut_out(&picture, name, &outline));
                object_names.push(name.clone());
            }
            library.photos.push(Photo { picture, object_names });
        }
        if !library.cutouts.iter().any(|cutout| cutout.is_recognisable) {
            let cause = format!("every {HELD_OUT_STRIDE}th photo is used, and none has a large outlined thing");
            return Err(unusable(folder, cause));
        }
        Ok(library)
    }
}

/// A five-pointed star, whose vertices alternate between an outer and an inner radius.
fn star() -> Polygon {
    let vertex = |index: usize| {
        let angle = index as f32 * std::f32::consts::PI / 5.0;
        let radius = if index.is_multiple_of(2) { 1.0 } else { 0.5 };
        [radius * angle.sin(), -radius * angle.cos()]
    };
    (0..10).map(vertex).collect()
}

/// A cross, made of one corner and its three quarter turns.
fn cross() -> Polygon {
    let mut corner = [[0.35, -1.0], [0.35, -0.35], [1.0, -0.35]];
    let mut polygon = Vec::new();
    for _ in 0..4 {
        polygon.extend(corner);
        corner = corner.map(|[x, y]: [f32; 2]| [-y, x]);
    }
    polygon
}

fn arrow() -> Polygon {
    vec![[0.0, -1.0], [0.9, 0.0], [0.4, 0.0], [0.4, 1.0], [-0.4, 1.0], [-0.4, 0.0], [-0.9, 0.0]]
}

/// Draws a star, a cross or an arrow, at a random angle and in one bright colour. Training has only convex shapes.
pub fn random_shape(random: &mut Rng) -> Sprite {
    let (name, polygon) = match random.usize(..3) {
        0 => ("star", star()),
        1 => ("cross", cross()),
        _ => ("arrow", arrow()),
    };
    let angle = random.f32() * std::f32::consts::TAU;
    let mut colour = [random.u8(200..), random.u8(..), random.u8(..50)];
    random.shuffle(&mut colour);
    let [red, green, blue] = colour;
    let picture = RgbaImage::from_fn(200, 200, |x, y| {
        // The picture spans -1.11 to 1.11, so that a shape fits at any angle.
        let [x, y] = [x, y].map(|pixel| pixel as f32 / 90.0 - 1.11);
        let rotated = [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()];
        Rgba([red, green, blue, if polygon_contains(&polygon, rotated) { 255 } else { 0 }])
    });
    Sprite { name: name.into(), picture, is_recognisable: false }
}
