//! Reads a lens from a calibration file or from a `CameraInfo`. docs/motion.md gives the formats.

use std::path::Path;
use std::sync::Once;

use serde::Deserialize;
use yaml_serde::Value;

use super::lens::{Lens, Projection};
use crate::message::ros::CameraInfo;
use crate::{Error, Result, text};

const VERSION: u32 = 1;

/// The names that ROS, Kalibr and OpenCV's samples give each entry, in lower case and without underscores.
const MATRIX: [&str; 4] = ["cameramatrix", "k", "mtx", "intrinsicmatrix"];
const DISTORTION: [&str; 6] = ["distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "dist", "d"];
const SIZE: [&str; 2] = ["resolution", "imagesize"];
const SIDES: [[&str; 2]; 2] = [["imagewidth", "width"], ["imageheight", "height"]];

/// Why a calibration file cannot be used.
#[derive(Debug, thiserror::Error)]
enum CalibrationError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Yaml(#[from] yaml_serde::Error),
    #[error("{0}")]
    Invalid(String),
}

/// The project's own format.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Toml {
    version: u32,
    model: Projection,
    width: f64,
    height: f64,
    fx: f64,
    fy: f64,
    cx: f64,
    cy: f64,
    #[serde(default)]
    distortion: Vec<f64>,
}

fn from_toml(text: &str) -> Result<Lens, String> {
    let Toml { version, model, width, height, fx, fy, cx, cy, distortion } = text::toml(text)?;
    if version != VERSION {
        return Err(format!("it is version {version}, and this release reads {VERSION}"));
    }
    Lens::new(model, [width, height], [fx, fy, cx, cy], &distortion)
}

fn projection(distortion_model: &str) -> Result<Projection, String> {
    match &*distortion_model.to_lowercase() {
        "" | "none" | "plumb_bob" | "rational_polynomial" | "radtan" | "radial-tangential" => Ok(Projection::Pinhole),
        "equidistant" | "equi" | "fisheye" | "kannala_brandt" => Ok(Projection::Fisheye),
        other => Err(format!(
            "its distortion model is {other:?}; calibrate with plumb_bob, rational_polynomial, radtan or equidistant"
        )),
    }
}

fn entry<'a>(camera: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let is_named = |key: &Value| key.as_str().is_some_and(|key| names.contains(&&*key.to_lowercase().replace('_', "")));
    camera.as_mapping()?.iter().find(|(key, _)| is_named(key)).map(|(_, value)| value)
}

/// Flattens a number, a list, a list of rows, or an OpenCV matrix with a `data` entry.
fn numbers(value: &Value) -> Result<Vec<f64>, String> {
    match value.get("data").unwrap_or(value).as_sequence() {
        Some(items) => Ok(items.iter().map(numbers).collect::<Result<Vec<_>, _>>()?.concat()),
        None => {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            number.map(|number| vec![number]).ok_or(format!("{value:?} stands where a number should"))
        }
    }
}

fn camera_of_yaml(camera: &Value) -> Result<Lens, String> {
    let list = |names: &[&str]| entry(camera, names).map_or(Ok(Vec::new()), numbers);
    let word = |name: &str| entry(camera, &[name]).and_then(Value::as_str);
    if let Some(other) = word("cameramodel").filter(|model| !model.eq_ignore_ascii_case("pinhole")) {
        return Err(format!("its camera model is {other:?}; calibrate with pinhole-radtan or pinhole-equi"));
    }
    let intrinsics = match [list(&MATRIX)?, list(&["intrinsics"])?].concat()[..] {
        [fx, _, cx, _, fy, cy, _, _, _] | [fx, fy, cx, cy] => [fx, fy, cx, cy],
        _ => return Err("it has neither a camera_matrix of 9 numbers nor intrinsics of 4".into()),
    };
    let [width, height, ..] = [list(&SIZE)?, list(&SIDES[0])?, list(&SIDES[1])?].concat()[..] else {
        return Err("it does not say the picture's size; add image_width and image_height".into());
    };
    let model = match list(&["fisheyemodel"])?[..] {
        [1.0] => Projection::Fisheye,
        _ => projection(word("distortionmodel").unwrap_or_default())?,
    };
    Lens::new(model, [width, height], intrinsics, &list(&DISTORTION)?)
}

/// From a Kalibr camera chain, this takes the camera on `topic`, or else the first.
fn from_yaml(text: &str, topic: Option<&str>) -> Result<Lens, CalibrationError> {
    // OpenCV's first line is not YAML. `ros2 topic echo` writes several documents.
    let text = text.trim_start_matches('\u{feff}').replacen("%YAML:", "#YAML:", 1);
    let first = yaml_serde::Deserializer::from_str(&text).next();
    let file = Value::deserialize(first.ok_or_else(|| CalibrationError::Invalid("it is empty".into()))?)?;
    let chain: Vec<&Value> = (0..).map_while(|index| file.get(format!("cam{index}"))).collect();
    let is_chosen = |camera: &&&Value| {
        let topics = camera["rostopic"].as_str().zip(topic);
        topics.is_some_and(|(own, topic)| {
            Path::new(topic.trim_start_matches('/')).starts_with(own.trim_start_matches('/'))
        })
    };
    let chosen = chain.iter().find(is_chosen);
    if chosen.is_none() && chain.len() > 1 {
        tracing::warn!("the calibration has {} cameras; cam0 is used, unless --topic names another's", chain.len());
    }
    camera_of_yaml(chosen.or(chain.first()).unwrap_or(&&file)).map_err(CalibrationError::Invalid)
}

fn from_file(path: &Path, topic: Option<&str>) -> Result<Lens, CalibrationError> {
    let text = std::fs::read_to_string(path)?;
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        // JSON is YAML too.
        Some("yaml" | "yml" | "json") => from_yaml(&text, topic),
        Some("xml") => Err(CalibrationError::Invalid("it is XML; have OpenCV write it to a .yaml file".into())),
        _ => from_toml(&text).map_err(CalibrationError::Invalid),
    }
}

impl Lens {
    pub fn load(path: &Path, topic: Option<&str>) -> Result<Self> {
        from_file(path, topic)
            .map_err(|why| Error::Setting(format!("the calibration {} cannot be used: {why}", path.display())))
    }

    /// A rectified picture takes its intrinsics from the projection matrix `p`, and has no distortion. Distortion that
    /// cannot be used is left out, with a warning.
    pub fn from_camera_info(info: &CameraInfo, is_rectified: bool) -> Result<Self, String> {
        let CameraInfo { width, height, distortion_model, d, k, p, roi, .. } = info;
        if k[0] == 0.0 {
            return Err("the camera is not calibrated".into());
        }
        let [left, top, roi_height, roi_width] = roi.map(f64::from);
        let size =
            if roi_height * roi_width > 0.0 { [roi_width, roi_height] } else { [*width, *height].map(f64::from) };
        if is_rectified && p[0] > 0.0 {
            return Self::new(Projection::Pinhole, size, [p[0], p[5], p[2] - left, p[6] - top], &[]);
        }
        let intrinsics = [k[0], k[4], k[2] - left, k[5] - top];
        let undistorted = Self::new(Projection::Pinhole, size, intrinsics, &[])?;
        Ok(projection(distortion_model).and_then(|model| Self::new(model, size, intrinsics, d)).unwrap_or_else(|why| {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!("the CameraInfo is used without its distortion: {why}"));
            undistorted
        }))
    }
}
