//! The backgrounds and things of generated scenes. None of them is trained on.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use image::{Rgba, RgbaImage};

use crate::{Error, Result};

/// models/training/scenes.py leaves out every so-manyth photo. Those are the ones used here.
const HELD_OUT: usize = 8;
/// In pixels: the shortest side of a cut-out. The second is for one that is asked about by name.
const SMALLEST: [f32; 2] = [48.0, 90.0];

type Polygon = Vec<[f32; 2]>;

/// A picture that is clear around the thing.
#[derive(Clone)]
pub struct Thing {
    pub name: String,
    pub picture: RgbaImage,
    /// Whether it is large and whole enough to be known by its name.
    pub is_clear: bool,
}

pub struct Library {
    pub photos: Vec<(RgbaImage, Vec<String>)>,
    pub cutouts: Vec<Thing>,
}

fn contains(polygon: &[[f32; 2]], [x, y]: [f32; 2]) -> bool {
    let edges = polygon.iter().zip(polygon.iter().cycle().skip(1));
    edges.filter(|(a, b)| (a[1] > y) != (b[1] > y) && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0])).count() % 2
        == 1
}

fn cut_out(photo: &RgbaImage, name: &str, outline: &[f32]) -> Option<Thing> {
    let size = [photo.width(), photo.height()].map(|side| side as f32);
    let polygon: Polygon = outline
        .as_chunks()
        .0
        .iter()
        .map(|&[x, y]: &[f32; 2]| [x.clamp(0.0, 1.0) * size[0], y.clamp(0.0, 1.0) * size[1]])
        .collect();
    let [low, high] = [(f32::MAX, f32::min as fn(f32, f32) -> f32), (0.0, f32::max)]
        .map(|(start, pick)| [0, 1].map(|axis| polygon.iter().map(|point| point[axis]).fold(start, pick)));
    let [width, height] = [0, 1].map(|axis| high[axis] - low[axis]);
    if polygon.is_empty() || width.min(height) < SMALLEST[0] {
        return None;
    }
    let picture = RgbaImage::from_fn(width as u32, height as u32, |x, y| {
        let at = [low[0] + x as f32, low[1] + y as f32];
        let Rgba([red, green, blue, _]) = *photo.get_pixel(at[0] as u32, at[1] as u32);
        Rgba([red, green, blue, if contains(&polygon, at) { 255 } else { 0 }])
    });
    // An outline that fills little of its box, or that the photo's edge cuts, is of part of a thing.
    let filled = picture.pixels().filter(|pixel| pixel[3] > 0).count() as f32 / (width * height);
    let uncut = (0..2).all(|axis| low[axis] > 2.0 && high[axis] < size[axis] - 2.0);
    (filled > 0.3).then(|| Thing { name: name.into(), picture, is_clear: uncut && width.min(height) >= SMALLEST[1] })
}

impl Library {
    /// Reads `images/*.jpg`, `outlines/*.txt` and `classes.json`.
    pub fn load(folder: &Path) -> Result<Self> {
        let refuse = |path: &Path, why: &dyn std::fmt::Display| {
            Error::Source(format!("{} cannot be used: {why}", path.display()))
        };
        let images = folder.join("images");
        let classes = folder.join("classes.json");
        let text = std::fs::read_to_string(&classes).map_err(|error| refuse(&classes, &error))?;
        let classes: BTreeMap<String, String> =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| refuse(&classes, &error))?;
        let entries = std::fs::read_dir(&images).map_err(|error| refuse(&images, &error))?;
        let mut paths: Vec<_> = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|end| end == "jpg"))
            .collect();
        paths.sort();
        let mut library = Self { photos: Vec::new(), cutouts: Vec::new() };
        for path in paths.iter().step_by(HELD_OUT) {
            let photo = image::open(path).map_err(|error| refuse(path, &error))?.into_rgba8();
            let outlines = folder.join("outlines").join(path.file_name().unwrap_or_default()).with_extension("txt");
            let text = if outlines.exists() { std::fs::read_to_string(&outlines) } else { Ok(String::new()) };
            let mut names = Vec::new();
            for line in text.map_err(|error| refuse(&outlines, &error))?.trim_start_matches('\u{feff}').lines() {
                let mut parts = line.split_whitespace();
                let Some(key) = parts.next() else { continue };
                let name = classes.get(key).ok_or_else(|| refuse(&outlines, &format!("classes.json has no {key}")))?;
                let outline: Vec<f32> =
                    parts.map(str::parse).collect::<Result<_, _>>().map_err(|error| refuse(&outlines, &error))?;
                library.cutouts.extend(cut_out(&photo, name, &outline));
                names.push(name.clone());
            }
            library.photos.push((photo, names));
        }
        if !library.cutouts.iter().any(|thing| thing.is_clear) {
            return Err(refuse(
                folder,
                &format!("every {HELD_OUT}th photo is used, and none has a large outlined thing"),
            ));
        }
        Ok(library)
    }
}

/// A star, a cross or an arrow, of one bright colour. Training has only convex shapes.
pub fn shape(random: &mut Rng) -> Thing {
    let star = |corner: usize| {
        let angle = corner as f32 * std::f32::consts::PI / 5.0;
        let radius = [1.0, 0.5][corner % 2];
        [radius * angle.sin(), -radius * angle.cos()]
    };
    let cross = |corner: usize| {
        (0..corner / 3).fold([[0.35, -1.0], [0.35, -0.35], [1.0, -0.35]][corner % 3], |[x, y], _| [-y, x])
    };
    let arrow = [[0.0, -1.0], [0.9, 0.0], [0.4, 0.0], [0.4, 1.0], [-0.4, 1.0], [-0.4, 0.0], [-0.9, 0.0]];
    let (name, polygon): (_, Polygon) = match random.usize(..3) {
        0 => ("star", (0..10).map(star).collect()),
        1 => ("cross", (0..12).map(cross).collect()),
        _ => ("arrow", arrow.into()),
    };
    let angle = random.f32() * std::f32::consts::TAU;
    let mut colour = [random.u8(200..), random.u8(..), random.u8(..50)];
    random.shuffle(&mut colour);
    let picture = RgbaImage::from_fn(200, 200, |x, y| {
        let [x, y] = [x, y].map(|at| at as f32 / 90.0 - 1.11);
        let inside = contains(&polygon, [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()]);
        Rgba([colour[0], colour[1], colour[2], if inside { 255 } else { 0 }])
    });
    Thing { name: name.into(), picture, is_clear: false }
}
