//! An appearance model that is cheap enough to search for in every frame. It has a colour histogram of the object against
//! its surroundings, and a small template that is compared by normalised cross-correlation (NCC).

use crate::{Frame, Rect};

/// Cells along a reduced frame's longer side.
const REDUCED_SIDE: usize = 160;
/// Samples along a side of a template.
const TEMPLATE_SIDE: usize = 10;
/// The histogram's levels for each of two opponent colours, and for brightness. Hue has more, since shade changes it less.
const HUE_LEVELS: usize = 13;
const BRIGHTNESS_LEVELS: usize = 3;
const BINS: usize = HUE_LEVELS * HUE_LEVELS * BRIGHTNESS_LEVELS;
/// A box's surroundings have this many times its size.
const SURROUNDINGS: f32 = 1.7;
/// The learning rates, for each frame, of the running template and of the colour model.
const TEMPLATE_RATE: f32 = 0.2;
const COLOUR_RATE: f32 = 0.04;
/// The weight of the template from the detection against the running template. It keeps the tracker from drifting.
const ANCHOR_WEIGHT: f32 = 0.35;

type Template = [f32; 3 * TEMPLATE_SIDE * TEMPLATE_SIDE];

/// A downsampled frame, with each pixel's histogram bin. It allocates only when it is first filled.
#[derive(Default)]
pub struct DownsampledFrame {
    width: usize,
    height: usize,
    pixels: Vec<[u8; 3]>,
    bins: Vec<u16>,
}

fn bin([r, g, b]: [u8; 3]) -> u16 {
    let [r, g, b] = [r, g, b].map(f32::from);
    // The constant keeps the noise in dark pixels from passing for colour.
    let sum = r + g + b + 40.0;
    let hue = |opponent: f32| (((opponent / sum + 0.3) / 0.6 * HUE_LEVELS as f32) as usize).min(HUE_LEVELS - 1);
    let brightness = usize::from(sum > 190.0) + usize::from(sum > 500.0);
    ((hue(r - g) * HUE_LEVELS + hue((r + g) / 2.0 - b)) * BRIGHTNESS_LEVELS + brightness) as u16
}

impl DownsampledFrame {
    pub fn fill(&mut self, frame: &Frame) {
        let aspect = frame.layout.aspect();
        [self.width, self.height] =
            [aspect.recip(), aspect].map(|share| ((REDUCED_SIDE as f32 * share) as usize).clamp(1, REDUCED_SIDE));
        self.pixels.clear();
        self.pixels.extend(frame.sampled([self.width, self.height]));
        self.bins.clear();
        self.bins.extend(self.pixels.iter().map(|pixel| bin(*pixel)));
    }

    /// The columns and the rows that a box covers, within the picture.
    fn cells(&self, rect: Rect) -> [usize; 4] {
        let Rect(rect) = rect.clipped();
        std::array::from_fn(|i| (rect[i] * [self.width, self.height][i % 2] as f32).round() as usize)
    }

    /// Samples a box into a template of zero mean and unit length. A blank box gives all zeros.
    fn template(&self, rect: Rect) -> Template {
        let mut template = [0.0; 3 * TEMPLATE_SIDE * TEMPLATE_SIDE];
        let along = |axis: usize, step: usize, cells: usize| {
            let at = rect.0[axis] + (step as f32 + 0.5) / (2 * TEMPLATE_SIDE) as f32 * rect.size()[axis];
            ((at * cells as f32) as usize).min(cells - 1)
        };
        let columns: [usize; 2 * TEMPLATE_SIDE] = std::array::from_fn(|step| along(0, step, self.width));
        for row in 0..2 * TEMPLATE_SIDE {
            let pixels = &self.pixels[along(1, row, self.height) * self.width..];
            for (column, &x) in columns.iter().enumerate() {
                let sample = &mut template[3 * (row / 2 * TEMPLATE_SIDE + column / 2)..];
                for colour in 0..3 {
                    sample[colour] += f32::from(pixels[x][colour]);
                }
            }
        }
        let mean = template.iter().sum::<f32>() / template.len() as f32;
        normalised(template.map(|value| value - mean))
    }

    /// For each colour, the probability that a pixel of it is the object's and not its surroundings'.
    fn colours(&self, rect: Rect) -> [f32; BINS] {
        let mut counts = [[0.0_f32; 2]; BINS];
        let [left, top, right, bottom] = self.cells(rect.scaled(SURROUNDINGS));
        let centre = rect.centre();
        let size = rect.size();
        for (x, y) in (top..bottom).flat_map(|y| (left..right).map(move |x| (x, y))) {
            let across = ((x as f32 + 0.5) / self.width as f32 - centre[0]).abs() / size[0];
            let down = ((y as f32 + 0.5) / self.height as f32 - centre[1]).abs() / size[1];
            // A box's corners are mostly background, and count for neither.
            let counts = &mut counts[usize::from(self.bins[y * self.width + x])];
            counts[0] += f32::from(across.hypot(down) <= 0.5);
            counts[1] += f32::from(across.max(down) > 0.5);
        }
        counts.map(|[inner, outer]| inner / (inner + 0.7 * outer + 1.0))
    }
}

fn correlation(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    correlation(a, b) / (correlation(a, a) * correlation(b, b)).sqrt().max(1e-6)
}

fn normalised(template: Template) -> Template {
    let length = correlation(&template, &template).sqrt().max(1e-3);
    template.map(|value| value / length)
}

/// An integral image (summed-area table) of one model's colour probabilities over one frame.
#[derive(Default)]
pub struct IntegralImage(Vec<f32>);

impl IntegralImage {
    pub fn fill(&mut self, frame: &DownsampledFrame, model: &AppearanceModel) {
        let stride = frame.width + 1;
        self.0.clear();
        self.0.resize(stride * (frame.height + 1), 0.0);
        for (y, row) in frame.bins.chunks(frame.width).enumerate() {
            let mut sum = 0.0;
            for (x, &bin) in row.iter().enumerate() {
                sum += model.colours[usize::from(bin)];
                self.0[(y + 1) * stride + x + 1] = self.0[y * stride + x + 1] + sum;
            }
        }
    }

    /// The mean probability within a box, less that around it.
    pub fn contrast(&self, frame: &DownsampledFrame, rect: Rect) -> f32 {
        let total = |rect: Rect| {
            let [left, top, right, bottom] = frame.cells(rect);
            let at = |x: usize, y: usize| self.0[y * (frame.width + 1) + x];
            let cells = right.saturating_sub(left) * bottom.saturating_sub(top);
            (at(right, bottom) - at(left, bottom) - at(right, top) + at(left, top), cells as f32)
        };
        let (inner, inner_cells) = total(rect);
        let (all, all_cells) = total(rect.scaled(SURROUNDINGS));
        inner / inner_cells.max(1.0) - (all - inner) / (all_cells - inner_cells).max(1.0)
    }
}

/// One object's appearance.
#[derive(Clone, Copy)]
pub struct AppearanceModel {
    /// The template from the last detection, and the moving average of the templates since.
    anchor: Template,
    running: Template,
    detected_colours: [f32; BINS],
    colours: [f32; BINS],
    /// How far its colours stood out when it was detected.
    contrast: f32,
    /// The width and the height that it had then.
    pub size: [f32; 2],
}

impl AppearanceModel {
    pub fn of(frame: &DownsampledFrame, rect: Rect) -> Self {
        let anchor = frame.template(rect);
        let colours = frame.colours(rect);
        let model =
            Self { anchor, running: anchor, detected_colours: colours, colours, contrast: 0.0, size: rect.size() };
        let mut integral = IntegralImage::default();
        integral.fill(frame, &model);
        Self { contrast: integral.contrast(frame, rect).max(0.05), ..model }
    }

    /// From 0 to about 1: how much a box looks like it. `integral` is of this model and this frame.
    pub fn score(&self, frame: &DownsampledFrame, integral: &IntegralImage, rect: Rect) -> f32 {
        let template = frame.template(rect);
        let [anchor, running] = [&self.anchor, &self.running].map(|known| correlation(&known[..], &template).max(0.0));
        let colours = (integral.contrast(frame, rect) / self.contrast).clamp(0.0, 1.1);
        // Colours that stand out say more than a template does, since they outlast a turn.
        let weight = (1.5 * self.contrast).clamp(0.3, 0.6);
        weight * colours + (1.0 - weight) * (ANCHOR_WEIGHT * anchor + (1.0 - ANCHOR_WEIGHT) * running)
    }

    /// The cosine similarity, from 0 to 1, of the two models' colours as they were when detected.
    pub fn resemblance(&self, other: &Self) -> f32 {
        cosine(&self.detected_colours, &other.detected_colours)
    }

    /// The same similarity for a box in a frame. Unlike [`Self::score`], it is low for a box with only some of the colours.
    pub fn resemblance_at(&self, frame: &DownsampledFrame, rect: Rect) -> f32 {
        cosine(&self.detected_colours, &frame.colours(rect))
    }

    /// Updates the model with a frame in which the object was found at `rect`.
    pub fn adapt(&mut self, frame: &DownsampledFrame, rect: Rect) {
        let template = frame.template(rect);
        self.running =
            normalised(std::array::from_fn(|i| self.running[i] + TEMPLATE_RATE * (template[i] - self.running[i])));
        let colours = frame.colours(rect);
        for (known, now) in self.colours.iter_mut().zip(colours) {
            *known += COLOUR_RATE * (now - *known);
        }
    }
}
