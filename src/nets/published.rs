//! Reads a model's own `transformers` configuration, so that a model on the hub or in a folder needs no manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::family::Family;
use crate::compute::{Filter, Preprocess};
use crate::{Error, Result};

pub const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
const CONFIG: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";

/// What `transformers` assumes for the keys that a `config.json` leaves out.
fn defaults(model_type: &str) -> Value {
    let clip = |width: usize, heads: usize| {
        json!({
            "hidden_size": width,
            "num_attention_heads": heads,
            "hidden_act": "quick_gelu",
            "layer_norm_eps": 1e-5,
        })
    };
    let siglip = |width: usize, heads: usize, patch: usize| {
        json!({
            "hidden_size": width,
            "num_attention_heads": heads,
            "patch_size": patch,
            "image_size": 224,
        })
    };
    match model_type {
        "owlvit" | "owlv2" => {
            let mut vision = clip(768, 12);
            vision["patch_size"] = json!(if model_type == "owlvit" { 32 } else { 16 });
            vision["image_size"] = json!(768);
            json!({"text_config": clip(512, 8), "vision_config": vision})
        }
        "siglip" => json!({"text_config": siglip(768, 12, 16), "vision_config": siglip(768, 12, 16)}),
        "smolvlm" | "idefics3" => json!({
            "text_config": {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 32, "rope_theta": 1e4},
            "vision_config": siglip(1152, 16, 32),
            "scale_factor": 2,
        }),
        _ => json!({}),
    }
}

/// Recursively sets the keys that `given` lacks.
fn fill_missing(given: &mut Value, defaults: Value) {
    match (given, defaults) {
        (Value::Object(given), Value::Object(defaults)) => {
            for (key, value) in defaults {
                fill_missing(given.entry(key).or_insert(Value::Null), value);
            }
        }
        (given @ Value::Null, default) => *given = default,
        _ => {}
    }
}

/// Completes a `config.json` with the defaults for the keys that it leaves out.
pub fn with_defaults(mut config: Value) -> Value {
    // Since version 5, `transformers` nests `rope_theta` under `rope_parameters`.
    if let Some(theta) = config.pointer("/text_config/rope_parameters/rope_theta").cloned() {
        fill_missing(&mut config, json!({"text_config": {"rope_theta": theta}}));
    }
    let defaults = defaults(config["model_type"].as_str().unwrap_or_default());
    fill_missing(&mut config, defaults);
    config
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(Error::at(path))?;
    serde_json::from_slice(&bytes).map_err(|error| Error::Model(format!("{} cannot be read: {error}", path.display())))
}

#[derive(Deserialize)]
struct PreprocessorConfig {
    image_mean: [f32; 3],
    image_std: [f32; 3],
    /// Pillow's code for the resampling filter.
    #[serde(default)]
    resample: u8,
    #[serde(default)]
    size: Value,
}

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

/// A model's files by name, and its image preprocessing.
pub struct Published {
    pub paths: BTreeMap<String, PathBuf>,
    pub preprocess: Preprocess,
}

/// Lists a model's files and reads its preprocessing. `locate` returns the path of the file with a given name.
pub fn describe(family: Family, locate: &dyn Fn(&str) -> Result<PathBuf>) -> Result<Published> {
    let path = locate(CONFIG)?;
    let config = with_defaults(read_json(&path)?);
    let model_type = config["model_type"].as_str().unwrap_or("unnamed");
    let (types, tokenizer_files): (&[&str], &[&str]) = match family {
        Family::Owlvit => (&["owlvit", "owlv2"], &["vocab.json", "merges.txt"]),
        Family::Siglip => (&["siglip"], &["tokenizer.json"]),
        _ => (&["smolvlm", "idefics3"], &["tokenizer.json"]),
    };
    if !types.contains(&model_type) {
        let needed = types.join(" or ");
        return Err(Error::Setting(format!(
            "{} is of the type {model_type}, where {needed} is needed",
            path.display()
        )));
    }
    let weights = match locate(WEIGHTS) {
        Ok(_) => BTreeSet::from([WEIGHTS.to_owned()]),
        Err(missing_weights) => {
            // With no shard index either, it is the single weights file that the user needs to hear about.
            let index: ShardIndex = read_json(&locate(SHARD_INDEX).map_err(|_| missing_weights)?)?;
            index.weight_map.into_values().chain([SHARD_INDEX.to_owned()]).collect()
        }
    };
    if let Some(stray) = weights.iter().find(|file| file.contains('/')) {
        return Err(Error::Model(format!("{SHARD_INDEX} names {stray}, which is outside the model's folder")));
    }
    let files = tokenizer_files.iter().copied().chain([CONFIG, PREPROCESSOR]).map(String::from).chain(weights);
    let paths: BTreeMap<_, _> = files.map(|file| Ok((file.clone(), locate(&file)?))).collect::<Result<_>>()?;

    let processor: PreprocessorConfig = read_json(&paths[PREPROCESSOR])?;
    let number = |value: &Value| value.as_u64().map(|number| number as usize);
    let preprocess = Preprocess {
        size: number(&config["vision_config"]["image_size"]).unwrap_or_default(),
        filter: match processor.resample {
            1 => Filter::Lanczos,
            3 => Filter::Bicubic,
            _ => Filter::Triangle,
        },
        via_longest_side: number(&processor.size["longest_edge"]),
        // OWLv2's processor resizes in floating point, without rounding to bytes.
        round: model_type != "owlv2",
        mean: processor.image_mean,
        std: processor.image_std,
    };
    Ok(Published { paths, preprocess })
}
