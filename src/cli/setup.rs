//! `egosense doctor`, `models`, `cameras` and `deploy`: what a device has and lacks, and getting it there.

use std::path::Path;

use serde::Serialize;

use super::output::{Output, Words, progress};
use crate::bus::ros;
use crate::capture::cameras::{Attached, attached};
use crate::compute::cpu::onnxruntime;
use crate::compute::tensorrt::Engines;
use crate::compute::{Backend, Compute};
use crate::deploy::{self, Deployment};
use crate::message::Message;
use crate::nets::{Family, Manifest};
use crate::{Error, Observer, Result, Settings, SpeechToText};

/// GStreamer elements, what each is for, and Debian's package that has it.
const ELEMENTS: [(&str, &str, &str); 7] = [
    ("uridecodebin", "all video", "gstreamer1.0-plugins-base"),
    ("videoflip", "all video", "gstreamer1.0-plugins-good"),
    ("jpegenc", "--web, --record and stream", "gstreamer1.0-plugins-good"),
    ("qtdemux", "MP4", "gstreamer1.0-plugins-good"),
    ("rtspsrc", "RTSP", "gstreamer1.0-plugins-good"),
    ("h264parse", "H.264 and H.265", "gstreamer1.0-plugins-bad"),
    ("avdec_h264", "H.264 and H.265", "gstreamer1.0-libav"),
];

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

impl Words for Check {
    fn words(&self) -> String {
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

fn gstreamer() -> Result<String> {
    crate::capture::start_gstreamer()?;
    let missing = ELEMENTS.iter().filter(|(element, ..)| gstreamer::ElementFactory::find(element).is_none());
    let missing: Vec<String> =
        missing.map(|(element, needed, package)| format!("{needed} needs {element}: apt install {package}")).collect();
    if missing.is_empty() { Ok(gstreamer::version_string().into()) } else { Err(Error::Backend(missing.join("; "))) }
}

fn cache() -> Result<String> {
    let root = crate::cache::root()?;
    std::fs::create_dir_all(&root).and_then(|()| tempfile::tempfile_in(&root)).map_err(Error::at(&root))?;
    Ok(root.display().to_string())
}

fn describe(Engines { working, demotions, faults }: &Engines) -> Result<String> {
    if faults.is_empty() {
        return Ok([&[format!("{working} built")], &demotions[..]].concat().join("; "));
    }
    let fault = format!("{}. EACH SUCH NETWORK RUNS ON THE CPU, until `egosense models` builds it", faults.join("; "));
    tracing::warn!("{fault}");
    Err(Error::Backend(fault))
}

#[derive(clap::Args)]
pub struct Doctor {
    /// Pass over engines that failed earlier, as `models` is about to build them again.
    #[arg(long)]
    before_models: bool,
    /// The zenoh router at which to look for ROS peers [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    connect: Vec<String>,
    #[command(flatten)]
    ros: ros::Options,
}

fn ros_peers(connect: Vec<String>, options: &ros::Options, settings: &Settings) -> Result<String> {
    options.check(&super::connect(connect, settings).map_err(|error| match error {
        Error::Bus(_) => Error::Bus(
            "no ROS peer is seen, since no router answers; start rmw_zenohd or the bridge, or name it with --connect".into(),
        ),
        other => other,
    })?)
}

pub fn doctor(
    Doctor { before_models, connect, ros }: Doctor,
    settings: &Settings,
    profile: &str,
    output: Output,
) -> Result<()> {
    let mut missing = Vec::new();
    let mut check = |name: &str, optional: bool, found: Result<String>| {
        let name = name.to_owned();
        let ok = found.is_ok();
        if !ok && !optional {
            missing.push(name.clone());
        }
        output.print(&Check { name, ok, optional, detail: found.unwrap_or_else(|error| error.to_string()) })
    };
    check("device", false, Ok(crate::bench::device()))?;
    check("profile", false, Ok(profile.into()))?;
    check("cache", false, cache())?;
    check("GStreamer", false, gstreamer())?;
    check("ONNX Runtime", false, onnxruntime::load().and_then(|()| Ok(onnxruntime::library()?.display().to_string())))?;
    for (name, family) in
        ["Video-LLM", "detector", "speech model", "voice", "reader", "verifier"].into_iter().zip(Family::ALL)
    {
        check(
            name,
            matches!(family, Family::Whisper | Family::Piper),
            settings.open(family).map(|model| format!("{} ({})", model.manifest.repository, model.manifest.licence)),
        )?;
    }
    check("eSpeak NG", true, crate::speech::piper::phonemes("ready", "en").map(|_| "for --speak".into()))?;
    check("ROS 2", true, ros_peers(connect, &ros, settings))?;
    // A Jetson that has fallen back to its CPU is not healthy, unless the user chose that.
    let needs_gpu = settings.backend == Backend::Tensorrt || (settings.backend == Backend::Auto && profile != "cpu");
    let advice = if needs_gpu { "; to run on the CPU, set backend = \"cpu\"" } else { "" };
    match Compute::select(Backend::Tensorrt, false) {
        Err(error) => check("GPU", !needs_gpu, Err(Error::Backend(format!("{error}{advice}"))))?,
        Ok(compute) => {
            check("GPU", !needs_gpu, Ok(compute.reason().into()))?;
            if !before_models {
                let engines = compute.engines()?;
                // Under `auto`, the other networks still put the GPU to use.
                let can_do_without = !needs_gpu || (settings.backend == Backend::Auto && engines.working > 0);
                check("engines", can_do_without, describe(&engines))?;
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
                done => done?,
            }
        }
        settings.motion_lender()?.iter().try_for_each(Manifest::download)?;
    }
    Compute::select(settings.backend, settings.exact)?.forget_faults()?;
    // Loading compiles whatever the cache lacks.
    Observer::new(settings)?.warm_up()?;
    SpeechToText::new(settings)?;
    tracing::info!("the models are ready");
    Ok(())
}

impl Message for Attached {
    const TYPE: &str = "camera";
}

impl Words for Attached {
    fn words(&self) -> String {
        let formats = self.formats.iter().map(|offer| format!("\n  {:<5}{}", offer.format, offer.sizes.join(", ")));
        let about = self.fault.clone().unwrap_or_else(|| format!("{} ({}, {})", self.name, self.driver, self.device));
        format!("{}: {about}{}", self.source, formats.collect::<String>())
    }
}

pub fn cameras(output: Output) -> Result<()> {
    let cameras = attached();
    if cameras.is_empty() {
        tracing::info!("no camera is attached");
    }
    cameras.iter().try_for_each(|camera| output.print(camera))
}

impl Message for Deployment {
    const TYPE: &str = "deployment";
}

impl Words for Deployment {
    fn words(&self) -> String {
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
    output.print(&deploy::deploy(
        options,
        settings,
        config.as_deref(),
        &progress("{wide_bar} {bytes} of {total_bytes}"),
    )?)
}
