//! JSON Schemas of the messages, made from the types that write and read them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::query::Fields;
use super::{
    Alert, Alerts, Answer, Event, Forget, Forgotten, Message, Motion, Plan, Reading, Status, Summary, Tracks, VERSION,
    Watch,
};

type SchemaFn = fn() -> Value;

/// Each name, and what makes its schema.
pub const ALL: [(&str, SchemaFn); 14] = [
    (Motion::TYPE, sent::<Motion>),
    (Event::TYPE, sent::<Event>),
    (Summary::TYPE, sent::<Summary>),
    (Answer::TYPE, sent::<Answer>),
    (Reading::TYPE, sent::<Reading>),
    (Watch::TYPE, sent::<Watch>),
    (Tracks::TYPE, sent::<Tracks>),
    (Alert::TYPE, sent::<Alert>),
    (Alerts::TYPE, sent::<Alerts>),
    (Status::TYPE, sent::<Status>),
    (Forgotten::TYPE, sent::<Forgotten>),
    ("query", received::<Fields>),
    ("plan", received::<Plan>),
    ("forget", received::<Forget>),
];

/// With no references, which Foxglove does not follow.
pub fn sent<T: Message + JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    schema["properties"]["v"] = json!({"type": "integer", "const": VERSION});
    schema["properties"]["type"] = json!({"type": "string", "const": T::TYPE});
    if let Some(required) = schema["required"].as_array_mut() {
        required.extend([json!("v"), json!("type")]);
    }
    schema
}

fn received<T: JsonSchema>() -> Value {
    schemars::schema_for!(T).to_value()
}
