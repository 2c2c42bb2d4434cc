//! What Lichtblick and Foxglove need of a recording: schemas that they can parse, and boxes that they can draw.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Rect;

/// `foxglove.PointsAnnotationType`.
const LINE_LOOP: u8 = 2;
const THICKNESS: f32 = 2.0;
const FONT_SIZE: f32 = 14.0;

/// Rewrites a schema in the subset of JSON Schema that the viewers parse. Returns `None` if that cannot express it.
///
/// Their parser supports no nullable fields, nested arrays or free-form objects. Such fields go under
/// `patternProperties`, which it ignores, so the schema still accepts the same messages.
pub fn parsable(schema: &Value) -> Option<Value> {
    let mut schema = schema.as_object()?.clone();
    if let Some(choices) = schema.remove("oneOf") {
        let words = choices.as_array()?.iter().map(|choice| choice.get("const").filter(|word| word.is_string()));
        schema.extend([("enum".into(), json!(words.collect::<Option<Vec<_>>>()?)), ("type".into(), json!("string"))]);
    }
    match schema.get("type")?.as_str()? {
        "array" => {
            let items = parsable(schema.get("items")?).filter(|items| items["type"] != "array")?;
            schema.insert("items".into(), items);
        }
        "object" => {
            let mut plain = Map::new();
            let mut others = Map::new();
            for (name, field) in schema.get("properties")?.as_object()? {
                match parsable(field) {
                    Some(field) => plain.insert(name.clone(), field),
                    None => others.insert(format!("^{name}$"), field.clone()),
                };
            }
            schema.extend([("properties".into(), plain.into()), ("patternProperties".into(), others.into())]);
        }
        _ => {}
    }
    Some(schema.into())
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Colour {
    r: f32,
    g: f32,
    b: f32,
    a: f32,
}

pub const MOVER: Colour = Colour { r: 1.0, g: 0.7, b: 0.0, a: 1.0 };
pub const OBJECT: Colour = Colour { r: 0.2, g: 1.0, b: 0.4, a: 1.0 };
const CLEAR: Colour = Colour { r: 0.0, g: 0.0, b: 0.0, a: 0.0 };

#[derive(Clone, Copy, Serialize, JsonSchema)]
struct Time {
    sec: u64,
    nsec: u64,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
struct Point {
    x: f32,
    y: f32,
}

#[derive(Serialize, JsonSchema)]
struct Outline {
    timestamp: Time,
    r#type: u8,
    points: [Point; 4],
    outline_color: Colour,
    outline_colors: Vec<Colour>,
    fill_color: Colour,
    thickness: f32,
}

#[derive(Serialize, JsonSchema)]
struct Text {
    timestamp: Time,
    position: Point,
    text: String,
    font_size: f32,
    text_color: Colour,
    background_color: Colour,
}

/// A `foxglove.ImageAnnotations`. It is shown until the next on its topic.
#[derive(Default, Serialize, JsonSchema)]
pub struct Annotations {
    /// There are never any.
    circles: Vec<Point>,
    points: Vec<Outline>,
    texts: Vec<Text>,
}

impl Annotations {
    pub const SCHEMA_NAME: &str = "foxglove.ImageAnnotations";

    pub fn schema() -> Value {
        let settings = schemars::generate::SchemaSettings::draft2020_12().with(|own| own.inline_subschemas = true);
        settings.into_generator().into_root_schema_for::<Self>().to_value()
    }

    /// Adds a labelled box on the frame with this stamp. `size` is the frame's width and height in pixels.
    pub fn add(&mut self, stamp_ns: u64, size: [usize; 2], Rect(rect): Rect, text: String, colour: Colour) {
        let timestamp = Time { sec: stamp_ns / 1_000_000_000, nsec: stamp_ns % 1_000_000_000 };
        let corner = |[x, y]: [usize; 2]| Point { x: rect[x] * size[0] as f32, y: rect[y] * size[1] as f32 };
        let points = [[0, 1], [2, 1], [2, 3], [0, 3]].map(corner);
        self.points.push(Outline {
            timestamp,
            r#type: LINE_LOOP,
            points,
            outline_color: colour,
            outline_colors: Vec::new(),
            fill_color: CLEAR,
            thickness: THICKNESS,
        });
        self.texts.push(Text {
            timestamp,
            // It is the text's lower left corner.
            position: Point { y: points[0].y.max(FONT_SIZE), ..points[0] },
            text,
            font_size: FONT_SIZE,
            text_color: colour,
            background_color: Colour { a: 0.6, ..CLEAR },
        });
    }
}
