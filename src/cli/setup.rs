//! `egosense doctor`, `models`, `cameras` and `deploy`: the commands that check and set up a device.

use std::path::Path;

use serde::Serialize;

use super::output::{HumanReadable, Output, progress};
use super::remote::client_endpoints;
use crate::bus::ros;
use crate::capture::cameras::{CameraDevice, list_cameras};
use crate::compute::cpu::onnxruntime;
use crate::compute::tensorrt::Engines;
use crate::compute::{Backend, Compute};
use crate::deploy::{self, Deployment};
use crate::message::Message;
use crate::nets::Family;
use crate::{Client, Error, Observer, Result, Settings, SpeechToText};

/// A GStreamer element that `doctor` looks for.
struct Element {
    name: &'static str,
    needed_for: &'static str,
    /// The Debian package that provides it.
    package: &'static str,
}

const ELEMENTS: [Element; 7] = [
    Element { name: "uridecodebin", needed_for: "all video", package: "gstreamer1.0-plugins-base" },
    Element { name: "videoflip", needed_for: "all video", package: "gstreamer1.0-plugins-good" },
    Element {
        name: "jpegenc",
        needed_for: "keyframes, --web, --record and stream",
        package: "gstreamer1.0-plugins-good",
    },
    Element { name: "qtdemux", needed_for: "MP4", package: "gstreamer1.0-plugins-good" },
    Element { name: "rtspsrc", needed_for: "RTSP", package: "gstreamer1.0-plugins-good" },
    Element { name: "h264parse", needed_for: "H.264 and H.265", package: "gstreamer1.0-plugins-bad" },
    Element { name: "avdec_h264", needed_for: "H.264 and H.265", package: "gstreamer1.0-libav" },
];

/// The result of one of `doctor`'s checks.
#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// Whether egosense runs without it.
    optional: bool,
    detail: String,
}

impl Message for Check {
    const TYPE: &str = "check";
}

impl HumanReadable for Check {
    fn to_text(&self) -> String {
        let mark = if self.ok {
            "ok"
        } else if self.optional {
            "absent"
        } else {
            "MISSING"
        };
        format!("{mark:<8} {}: {}", self.name, self.detail)
    }
}

fn check_gstreamer() -> Result<String> {
    crate::capture::start_gstreamer()?;
    let missing: Vec<String> = ELEMENTS
        .iter()
        .filter(|element| gstreamer::ElementFactory::find(element.name).is_none())
        .map(|Element { name, needed_for, package }| format!("{needed_for} needs {name}: apt install {package}"))
        .collect();
    if missing.is_empty() { Ok(gstreamer::version_string().into()) } else { Err(Error::Backend(missing.join("; "))) }
}

/// Checks that the cache folder can be written.
fn check_cache() -> Result<String> {
    let root = crate::cache::root()?;
    std::fs::create_dir_all(&root).map_err(Error::at(&root))?;
    tempfile::tempfile_in(&root).map_err(Error::at(&root))?;
    Ok(root.display().to_string())
}

fn check_onnx_runtime() -> Result<String> {
    onnxruntime::load()?;
    Ok(onnxruntime::library()?.display().to_string())
}

fn check_engines(Engines { working, demotions, faults }: &Engines) -> Result<String> {
    if faults.is_empty() {
        let mut notes = vec![format!("{working} built")];
        notes.extend_from_slice(demotions);
        return Ok(notes.join("; "));
    }
    let fault = format!("{}. EACH SUCH NETWORK RUNS ON THE CPU, until `egosense models` builds it", faults.join("; "));
    tracing::warn!("{fault}");
    Err(Error::Backend(fault))
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Skip the check of the TensorRT engines, for when `egosense models` is about to rebuild them.
    #[arg(long)]
    before_models: bool,
    /// The zenoh router at which to look for ROS peers [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    connect: Vec<String>,
    #[command(flatten)]
    ros: ros::Options,
}

fn check_ros_peers(connect: Vec<String>, options: &ros::Options, settings: &Settings) -> Result<String> {
    const NO_ROUTER: &str =
        "no ROS peer is seen, since no router answers; start rmw_zenohd or the bridge, or name it with --connect";
    match Client::connect(&client_endpoints(connect, settings)) {
        Ok(client) => options.check(&client),
        // The client's own message is about a missing runtime, which is not what is sought here.
        Err(Error::Bus(_)) => Err(Error::Bus(NO_ROUTER.into())),
        Err(error) => Err(error),
    }
}

fn role_of(family: Family) -> &'static str {
    match family {
        Family::Smolvlm => "Video-LLM",
        Family::Owlvit => "detector",
        Family::Whisper => "speech model",
        Family::Piper => "voice",
        Family::Bert => "reader",
        Family::Siglip => "verifier",
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

pub fn doctor(
    DoctorArgs { before_models, connect, ros }: DoctorArgs,
    settings: &Settings,
    profile: &str,
    output: Output,
) -> Result<()> {
    let mut missing = Vec::new();
    let mut report = |name: &str, need: Need, result: Result<String>| {
        let ok = result.is_ok();
        let optional = need == Need::Optional;
        if !ok && !optional {
            missing.push(name.to_owned());
        }
        let detail = result.unwrap_or_else(|error| error.to_string());
        output.print(&Check { name: name.into(), ok, optional, detail })
    };
    report("device", Need::Required, Ok(crate::bench::device()))?;
    report("profile", Need::Required, Ok(profile.into()))?;
    report("cache", Need::Required, check_cache())?;
    report("GStreamer", Need::Required, check_gstreamer())?;
    report("ONNX Runtime", Need::Required, check_onnx_runtime())?;
    for family in Family::ALL {
        let need = if matches!(family, Family::Whisper | Family::Piper) { Need::Optional } else { Need::Required };
        let found =
            settings.open(family).map(|model| format!("{} ({})", model.manifest.repository, model.manifest.licence));
        report(role_of(family), need, found)?;
    }
    report("eSpeak NG", Need::Optional, crate::speech::piper::phonemes("ready", "en").map(|_| "for --speak".into()))?;
    report("ROS 2", Need::Optional, check_ros_peers(connect, &ros, settings))?;
    // A Jetson that has fallen back to its CPU is not healthy, unless the user chose that.
    let needs_gpu = settings.backend == Backend::Tensorrt || (settings.backend == Backend::Auto && profile != "cpu");
    let gpu_need = if needs_gpu { Need::Required } else { Need::Optional };
    let advice = if needs_gpu { "; to run on the CPU, set backend = \"cpu\"" } else { "" };
    match Compute::select(Backend::Tensorrt, false) {
        Err(error) => report("GPU", gpu_need, Err(Error::Backend(format!("{error}{advice}"))))?,
        Ok(compute) => {
            report("GPU", gpu_need, Ok(compute.reason().into()))?;
            if !before_models {
                let engines = compute.engines()?;
                // Under `auto`, a failed engine is tolerated as long as another network runs on the GPU.
                let is_tolerated = settings.backend == Backend::Auto && engines.working > 0;
                let need = if is_tolerated { Need::Optional } else { gpu_need };
                report("engines", need, check_engines(&engines))?;
            }
        }
    }
    if missing.is_empty() {
        Ok(())
    } else {
        Err(Error::Backend(format!("egosense cannot run without: {}", missing.join(", "))))
    }
}

pub fn models(settings: &Settings) -> Result<()> {
    let manifests = Family::ALL.map(|family| settings.manifest(family)).into_iter().collect::<Result<Vec<_>>>()?;
    onnxruntime::install()?;
    if settings.model_dir.is_none() {
        for manifest in &manifests {
            match manifest.download() {
                Err(error) if manifest.family == Family::Piper => tracing::warn!("{error}; --speak will not work"),
                result => result?,
            }
        }
        if let Some(manifest) = settings.motion_fallback_model()? {
            manifest.download()?;
        }
    }
    Compute::select(settings.backend, settings.exact)?.clear_failed_engines()?;
    // Loading compiles whatever the cache lacks.
    Observer::new(settings)?.warm_up()?;
    SpeechToText::new(settings)?;
    tracing::info!("the models are ready");
    Ok(())
}

impl Message for CameraDevice {
    const TYPE: &str = "camera";
}

impl HumanReadable for CameraDevice {
    fn to_text(&self) -> String {
        let formats = self.formats.iter().map(|offer| format!("\n  {:<5}{}", offer.format, offer.sizes.join(", ")));
        let about = self.fault.clone().unwrap_or_else(|| format!("{} ({}, {})", self.name, self.driver, self.device));
        format!("{}: {about}{}", self.source, formats.collect::<String>())
    }
}

pub fn cameras(output: Output) -> Result<()> {
    let cameras = list_cameras();
    if cameras.is_empty() {
        tracing::info!("no camera is attached");
    }
    cameras.iter().try_for_each(|camera| output.print(camera))
}

impl Message for Deployment {
    const TYPE: &str = "deployment";
}

impl HumanReadable for Deployment {
    fn to_text(&self) -> String {
        let Self { destination, dry_run, release, replaces, replaces_config, sent } = self;
        if !dry_run {
            return format!("{release} runs on {destination}, and starts at boot.");
        }
        let copies = sent.iter().map(|(name, bytes)| format!("\n  copy {name} ({:.1} MB)", *bytes as f64 / 1e6));
        format!(
            "On {destination}, which has {}, this would:{}\n  {} /etc/egosense/egosense.toml\n  run doctor, and build engines\n  \
             start {release} as egosense.service, and roll back if it is not healthy",
            replaces.as_deref().unwrap_or("no release"),
            copies.collect::<String>(),
            if *replaces_config { "replace" } else { "keep or create" },
        )
    }
}

pub fn deploy(options: &deploy::Options, settings: &Settings, config: Option<&Path>, output: Output) -> Result<()> {
    let config = config.map(|path| std::fs::read(path).map_err(Error::at(path))).transpose()?;
    let bar = progress("{wide_bar} {bytes} of {total_bytes}");
    output.print(&deploy::deploy(options, settings, config.as_deref(), &bar)?)
}
