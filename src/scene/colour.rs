//! The colours in a box, by their everyday names.

use image::RgbImage;

use crate::Rect;

/// Their order is part of the stored format.
pub const NAMES: [&str; 11] =
    ["black", "grey", "white", "brown", "red", "orange", "yellow", "green", "blue", "purple", "pink"];
/// Colours that lighting turns into one another.
const CONFUSABLE: [[&str; 2]; 9] = [
    ["black", "grey"],
    ["grey", "white"],
    ["brown", "orange"],
    ["brown", "red"],
    ["red", "orange"],
    ["orange", "yellow"],
    ["red", "pink"],
    ["purple", "pink"],
    ["blue", "purple"],
];
/// Points sampled along each side of a box.
const SAMPLES: usize = 16;

/// A histogram over [`NAMES`]: each colour's share of a box, out of 255.
pub type Palette = [u8; NAMES.len()];

fn name(pixel: [u8; 3]) -> &'static str {
    let [r, g, b] = pixel.map(|value| f32::from(value) / 255.0);
    let value = r.max(g).max(b);
    let chroma = value - r.min(g).min(b);
    let hue = (3.0_f32.sqrt() * (g - b)).atan2(2.0 * r - g - b).to_degrees().rem_euclid(360.0);
    match hue {
        _ if value < 0.15 => "black",
        _ if chroma < 0.08_f32.max(0.2 * value) => NAMES[usize::from(value > 0.27) + usize::from(value > 0.68)],
        ..12.0 | 340.0.. if chroma < 0.45 * value && value > 0.65 => "pink",
        ..12.0 | 340.0.. => "red",
        ..42.0 if value < 0.7 || chroma < 0.5 * value => "brown",
        ..42.0 => "orange",
        ..70.0 => "yellow",
        ..170.0 => "green",
        ..260.0 => "blue",
        ..300.0 => "purple",
        _ => "pink",
    }
}

fn index_of(name: &str) -> Option<usize> {
    NAMES.iter().position(|known| *known == name)
}

/// The histogram of the ellipse within a box, since the box's corners are mostly background.
pub(super) fn palette(picture: &RgbImage, Rect([x0, y0, x1, y1]): Rect) -> Palette {
    let points =
        (0..SAMPLES * SAMPLES).map(|at| [at % SAMPLES, at / SAMPLES].map(|n| (n as f32 + 0.5) / SAMPLES as f32));
    let mut counts = [0_usize; NAMES.len()];
    for [u, v] in points.filter(|[u, v]| (u - 0.5).hypot(v - 0.5) <= 0.45) {
        let [x, y] = [(x0 + u * (x1 - x0), picture.width()), (y0 + v * (y1 - y0), picture.height())]
            .map(|(at, side)| ((at * side as f32) as u32).min(side - 1));
        counts[index_of(name(picture[(x, y)].0)).unwrap_or(0)] += 1;
    }
    counts.map(|count| (255 * count / counts.iter().sum::<usize>()) as u8)
}

/// From 0 to 1: the share of two boxes' colours that differs. Colours that lighting confuses differ by half.
pub fn distance(a: &Palette, b: &Palette) -> f32 {
    let mut excess: [f32; NAMES.len()] = std::array::from_fn(|i| (f32::from(a[i]) - f32::from(b[i])) / 255.0);
    let mut confused = 0.0;
    for [i, j] in CONFUSABLE.map(|pair| pair.map(|name| index_of(name).unwrap_or(0))) {
        let moved = if excess[i] * excess[j] < 0.0 { excess[i].abs().min(excess[j].abs()) } else { 0.0 };
        for at in [i, j] {
            excess[at] -= moved.copysign(excess[at]);
        }
        confused += moved;
    }
    (excess.iter().map(|part| part.abs()).sum::<f32>() + confused) / 2.0
}

/// The name in [`NAMES`] that a word stands for, if it is a colour.
pub fn named(word: &str) -> Option<&'static str> {
    match word {
        "gray" | "silver" => Some("grey"),
        "beige" | "tan" => Some("brown"),
        "violet" => Some("purple"),
        _ => index_of(word).map(|index| NAMES[index]),
    }
}

/// The share of a box that has `colour`. One that is easily taken for it counts a little.
pub fn share(palette: &Palette, colour: &str) -> f32 {
    let weight = |other: &str| {
        let is_confusable = CONFUSABLE.iter().any(|pair| pair.contains(&colour) && pair.contains(&other));
        if other == colour { 1.0 } else { 0.15 * f32::from(is_confusable) }
    };
    NAMES.iter().zip(palette).map(|(other, &share)| weight(other) * f32::from(share) / 255.0).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn plain_colours_get_their_names() {
        let pixels = [
            [20, 20, 25],
            [128, 125, 130],
            [240, 235, 225],
            [120, 75, 35],
            [190, 25, 30],
            [250, 140, 20],
            [235, 215, 40],
            [40, 150, 60],
            [30, 70, 200],
            [120, 40, 160],
            [250, 170, 190],
        ];
        assert_eq!(pixels.map(super::name), super::NAMES);
    }
}
