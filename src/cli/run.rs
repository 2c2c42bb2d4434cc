//! `egosense run`.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::output::{Output, status_line};
use super::printer::Printer;
use super::service::{Health, Service};
use super::validate::check_source;
use super::voice::{MicrophoneEvent, SpeechOutput, VoiceArgs};
use crate::bus::ros::{self, Ros};
use crate::bus::{Relay, Role};
use crate::message::Status;
use crate::record::{self, Recorder};
use crate::{Bus, Endpoints, Error, Result, Runtime, Settings, Sink, Source, web};

/// How long shutdown waits for the memory's last save. That follows the query lane's current job, which is usually one
/// pass of the detector.
const FINAL_SAVE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long ROS's zenoh router may take to start.
const ROUTER_TIMEOUT_MS: i32 = 20_000;

/// The flags that `run` and `stream` share.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct SharedArgs {
    /// A video, photo, folder of frames, recording or ROS bag, or /dev/videoN, csi://N, rtsp://…, http://… or
    /// gst:PIPELINE. `run` also takes zenoh:KEY and ros:TOPIC [default: a built-in demo scene]
    pub source: Option<OsString>,
    /// Restart a file when it ends.
    #[arg(long = "loop")]
    repeat: bool,
    /// Accept zenoh connections at this endpoint [default for `run` without --connect: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    listen: Vec<String>,
    /// Connect to a zenoh router or peer, such as tcp/10.0.0.2:7447.
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    connect: Vec<String>,
    /// Record frames and messages to this new MCAP file, or to a new file in this folder.
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    pub voice: VoiceArgs,
}

impl SharedArgs {
    pub fn source(&self) -> Result<Source> {
        self.source.as_ref().map_or(Ok(Source::Demo), Source::parse)
    }

    /// The demo scene loops when it plays because no source was given.
    pub fn repeats(&self, source: &Source) -> bool {
        self.repeat || (self.source.is_none() && *source == Source::Demo)
    }

    pub fn endpoints(&self, settings: &Settings) -> Endpoints {
        Endpoints { listen: self.listen.clone(), connect: self.connect.clone(), config: settings.zenoh_config.clone() }
    }

    pub fn recorder(&self, camera: Option<&str>) -> Result<Option<Recorder>> {
        self.record.as_deref().map(|path| Recorder::create(record::file_for(path, camera))).transpose()
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    shared: SharedArgs,
    /// The runtime's name, as in the zenoh key egosense/NAME/motion [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Use several cameras that share the models, instead of SOURCE. Repeat it for each, which is served as NAME-LABEL.
    #[arg(long, value_name = "LABEL=SOURCE", value_parser = parse_camera)]
    camera: Vec<CameraArg>,
    #[command(flatten)]
    web: web::Options,
    #[command(flatten)]
    ros: ros::Options,
}

/// The value of one `--camera`.
#[derive(Clone)]
struct CameraArg {
    label: String,
    source: String,
}

fn parse_camera(text: &str) -> Result<CameraArg, &'static str> {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match text.split_once('=') {
        Some((label, source)) if is_label(label) => Ok(CameraArg { label: label.into(), source: source.into() }),
        _ => Err("give LABEL=SOURCE, with a label of letters, digits and _"),
    }
}

/// The source and the settings of one runtime.
struct Camera {
    /// A source that is given without `--camera` has no label.
    label: Option<String>,
    source: Source,
    settings: Settings,
}

impl Camera {
    /// Whether systemd need wait no longer: this camera's runtime can answer, or the camera is known to be down.
    fn is_ready(&self, status: &Status) -> bool {
        // A keyframe has been through every model that a task needs. A remote sender may start much later than we do.
        let can_answer = self.source.is_subscription() || (status.frames > 0 && status.keyframes > 0);
        status.ready && (can_answer || status.fault.is_some())
    }
}

impl Args {
    /// SOURCE and `--camera` exclude each other, so this keeps the one from the higher layer of configuration.
    /// `source_precedence` compares the layer of SOURCE with that of the cameras.
    pub fn choose_source_or_cameras(&mut self, source_precedence: Ordering) {
        match source_precedence {
            Ordering::Greater => self.camera.clear(),
            Ordering::Less => self.shared.source = None,
            Ordering::Equal => {}
        }
    }

    fn cameras(&self, settings: &Settings, camera_settings: impl Fn(&str) -> Result<Settings>) -> Result<Vec<Camera>> {
        if self.camera.is_empty() {
            return Ok(vec![Camera { label: None, source: self.shared.source()?, settings: settings.clone() }]);
        }
        if self.shared.source.is_some() {
            return Err(Error::Setting("give either one source, or cameras".into()));
        }
        let mut cameras = Vec::<Camera>::new();
        for CameraArg { label, source } in &self.camera {
            if cameras.iter().any(|earlier| earlier.label.as_ref() == Some(label)) {
                return Err(Error::Setting(format!("two cameras are labelled {label}")));
            }
            let mut settings = camera_settings(label)?;
            // One camera that is down must not stop the others.
            settings.wait_for_source |= self.camera.len() > 1;
            cameras.push(Camera { label: Some(label.clone()), source: Source::parse(source)?, settings });
        }
        Ok(cameras)
    }
}

/// The interfaces on which one runtime publishes its messages and takes queries.
struct Interfaces {
    bus: Bus,
    ros: Option<Ros>,
    relay: Option<Relay>,
    live_page: Option<web::LivePage>,
    recorder: Option<Recorder>,
}

impl Interfaces {
    fn sinks(&self) -> Vec<Box<dyn Sink>> {
        fn boxed(sink: Option<&(impl Sink + Clone)>) -> Option<Box<dyn Sink>> {
            Some(Box::new(sink?.clone()))
        }
        let mut sinks: Vec<Box<dyn Sink>> = vec![Box::new(self.bus.clone())];
        sinks.extend(boxed(self.relay.as_ref()));
        sinks.extend(boxed(self.ros.as_ref()));
        sinks.extend(boxed(self.live_page.as_ref()));
        sinks.extend(boxed(self.recorder.as_ref()));
        sinks
    }

    /// Starts passing queries to `runtime`.
    fn serve(&self, runtime: &Runtime) -> Result<()> {
        if let Some(live_page) = &self.live_page {
            live_page.serve(runtime.handle());
        }
        if let Some(relay) = &self.relay {
            relay.serve(&runtime.handle())?;
        }
        if let Some(ros) = &self.ros {
            ros.serve(runtime.handle())?;
        }
        self.bus.serve(runtime.handle())
    }
}

struct RunningCamera {
    /// It is leaked, since dropping it would wait for the query lane. The process exits as soon as [`run`] returns.
    runtime: &'static Runtime,
    interfaces: Interfaces,
}

fn health(cameras: &[Camera], running: &[RunningCamera]) -> Health {
    let statuses: Vec<Status> = running.iter().map(|camera| camera.runtime.handle().status()).collect();
    Health {
        is_ready: cameras.iter().zip(&statuses).all(|(camera, status)| camera.is_ready(status)),
        status: statuses.iter().map(status_line).collect::<Vec<_>>().join("; "),
    }
}

/// Stops the runtimes, and closes the recordings and the bus. Every step is taken, and the first error is returned.
fn shut_down(running: &[RunningCamera], bus: &Bus, settings: &Settings) -> Result<()> {
    for camera in running {
        camera.runtime.handle().stop();
    }
    let mut result = Ok(());
    for recorder in running.iter().filter_map(|camera| camera.interfaces.recorder.as_ref()) {
        result = result.and(recorder.close());
    }
    result = result.and(bus.close());
    if settings.memory.is_some() {
        for camera in running {
            camera.runtime.handle().wait_for_final_save(FINAL_SAVE_TIMEOUT);
        }
    }
    result
}

/// Runs one runtime per camera until stopped. `camera_settings` gives the settings of the camera with a label.
pub fn run(
    args: Args,
    settings: &Settings,
    camera_settings: impl Fn(&str) -> Result<Settings>,
    output: Output,
) -> Result<()> {
    let service = Service::new()?;
    let cameras = args.cameras(settings, camera_settings)?;
    let shared = &args.shared;
    for camera in &cameras {
        check_source(&camera.source, &camera.settings)?;
    }
    let sources: Vec<&Source> = cameras.iter().map(|camera| &camera.source).collect();
    let dialect = args.ros.dialect(&sources, &settings.capture().topics)?;
    let microphone = shared.voice.open_microphone()?;
    let web_server = web::Server::bind(&args.web)?;
    let speech_output = match &shared.voice.speak {
        Some(device) => SpeechOutput::local(device, settings)?,
        None => SpeechOutput::default(),
    };
    let name = args.name.clone().unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into());
    let role = if dialect.is_some() { Role::Guest { timeout_ms: Some(ROUTER_TIMEOUT_MS) } } else { Role::Server };
    let root_bus = Bus::open_as(&name, &shared.endpoints(settings), role)?;

    let mut running = Vec::<RunningCamera>::new();
    for Camera { label, source, settings } in &cameras {
        let camera_name = label.as_ref().map(|label| format!("{name}-{label}"));
        let bus = match &camera_name {
            Some(camera_name) => root_bus.beside(camera_name)?,
            None => root_bus.clone(),
        };
        bus.receive(source)?;
        let topics = settings.capture().topics;
        let page_name = camera_name.as_ref().unwrap_or(&name);
        let interfaces = Interfaces {
            ros: dialect.map(|dialect| Ros::open(&bus, dialect, &args.ros, source, &topics)).transpose()?,
            relay: if let Source::Zenoh(subscription) = source { Some(Relay::open(&bus, subscription)?) } else { None },
            live_page: if web_server.is_some() { Some(web::LivePage::new(page_name)?) } else { None },
            recorder: shared.recorder(label.as_deref())?,
            bus,
        };
        let mut sinks = interfaces.sinks();
        sinks.push(Box::new(Printer::start(camera_name, output, service.shutdown_handle())));
        sinks.push(Box::new(speech_output.clone()));
        if let Some(relay) = &interfaces.relay {
            sinks.push(Box::new(SpeechOutput::to_relay(relay.clone(), settings)));
        }
        // Later cameras share the first one's models.
        let started = match running.first() {
            Some(first) => first.runtime.beside(source, shared.repeats(source), settings, sinks),
            None => Runtime::start(source, shared.repeats(source), settings, sinks),
        };
        if started.is_err()
            && let Some(recorder) = &interfaces.recorder
        {
            recorder.discard();
        }
        let runtime: &'static Runtime = Box::leak(Box::new(started?));
        interfaces.serve(runtime)?;
        let shutdown = service.shutdown_handle();
        std::thread::spawn(move || shutdown.shut_down(runtime.wait()));
        running.push(RunningCamera { runtime, interfaces });
    }
    if let Some(web_server) = web_server {
        web_server.start(running.iter().filter_map(|camera| camera.interfaces.live_page.clone()).collect())?;
    }
    if let Some(microphone) = microphone {
        let mut voice_input = running[0].runtime.handle().voice_input();
        microphone.start(&speech_output, move |event| match event {
            MicrophoneEvent::Samples(samples) => voice_input.push(samples),
            MicrophoneEvent::SamplesDuringPlayback(samples) => voice_input.push_during_playback(samples),
            MicrophoneEvent::End => voice_input.finish(),
        });
    }

    let result = service.wait(|| health(&cameras, &running));
    let closed = shut_down(&running, &root_bus, settings);
    result.and(closed)
}
