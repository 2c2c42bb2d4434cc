//! `egosense run`.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::config::Layers;
use super::output::Output;
use super::printer::Printer;
use super::service::Service;
use super::voice::{Heard, Mouth, Options as Voice};
use crate::bus::ros::{self, Ros};
use crate::bus::{Relay, Role};
use crate::message::Status;
use crate::record::{self, Recorder};
use crate::{Bus, Endpoints, Error, Result, Runtime, Settings, Sink, Source, web};

/// How long a stop waits for memory's last save. That follows the query lane's job, which is mostly a pass of the detector.
const GRACE: Duration = Duration::from_secs(3);
/// How long ROS's router may take to come up.
const ROUTER_PATIENCE_MS: i32 = 20_000;

/// What `run` and `stream` both take.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Common {
    /// A video, a photo, a folder of frames, a recording, a ROS bag, /dev/videoN, csi://N, rtsp://…, http://… or gst:PIPELINE; for
    /// `run` also zenoh:KEY or ros:TOPIC [default: a built-in scene]
    pub source: Option<OsString>,
    /// Play a file again and again.
    #[arg(long = "loop")]
    repeat: bool,
    /// Accept zenoh connections here [run's default: tcp/127.0.0.1:7447, unless it connects]
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    listen: Vec<String>,
    /// Connect to a zenoh router or peer.
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',')]
    connect: Vec<String>,
    /// Keep frames and messages in this new MCAP file, or in a new one in this folder.
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    pub voice: Voice,
}

impl Common {
    pub fn source(&self) -> Result<Source> {
        self.source.as_ref().map_or(Ok(Source::Demo), Source::parse)
    }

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
    common: Common,
    /// The NAME in egosense/NAME/motion [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// One of several cameras that share the models, in place of SOURCE. It is served as NAME-LABEL.
    #[arg(long, value_name = "LABEL=SOURCE", value_parser = labelled)]
    camera: Vec<(String, String)>,
    #[command(flatten)]
    web: web::Options,
    #[command(flatten)]
    ros: ros::Options,
}

fn labelled(text: &str) -> Result<(String, String), &'static str> {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (text.split_once('=').filter(|(label, _)| is_label(label)).map(|(label, source)| (label.into(), source.into())))
        .ok_or("give LABEL=SOURCE, with a label of letters, digits and _")
}

struct Camera {
    label: Option<String>,
    source: Source,
    settings: Settings,
}

impl Args {
    /// A source and cameras exclude each other. `source` says how its layer lies to theirs, and the upper one holds.
    pub fn prefer(&mut self, source: Ordering) {
        match source {
            Ordering::Greater => self.camera.clear(),
            Ordering::Less => self.common.source = None,
            Ordering::Equal => {}
        }
    }

    fn cameras(&self, settings: &Settings, layers: &Layers) -> Result<Vec<Camera>> {
        if self.camera.is_empty() {
            return Ok(vec![Camera { label: None, source: self.common.source()?, settings: settings.clone() }]);
        }
        if self.common.source.is_some() {
            return Err(Error::Setting("give either one source, or cameras".into()));
        }
        let camera = |(index, (label, source)): (usize, &(String, String))| {
            if self.camera[..index].iter().any(|(earlier, _)| earlier == label) {
                return Err(Error::Setting(format!("two cameras are labelled {label}")));
            }
            let mut settings = layers.cli(Some(label))?.settings;
            // One camera that is down must not take the others with it.
            settings.wait_for_source |= self.camera.len() > 1;
            Ok(Camera { label: Some(label.clone()), source: Source::parse(source)?, settings })
        };
        self.camera.iter().enumerate().map(camera).collect()
    }
}

/// All that one camera's runtime talks to.
struct Outlets {
    bus: Bus,
    ros: Option<Ros>,
    relay: Option<Relay>,
    view: Option<web::LivePage>,
    recorder: Option<Recorder>,
}

impl Outlets {
    fn sinks(&self) -> Vec<Box<dyn Sink>> {
        fn boxed(sink: Option<&(impl Sink + Clone)>) -> Option<Box<dyn Sink>> {
            Some(Box::new(sink?.clone()))
        }
        let Self { bus, ros, relay, view, recorder } = self;
        [boxed(Some(bus)), boxed(relay.as_ref()), boxed(ros.as_ref()), boxed(view.as_ref()), boxed(recorder.as_ref())]
            .into_iter()
            .flatten()
            .collect()
    }

    fn serve(&self, runtime: &Runtime) -> Result<()> {
        self.view.iter().for_each(|view| view.serve(runtime.handle()));
        self.relay.iter().try_for_each(|relay| relay.serve(&runtime.handle()))?;
        self.ros.iter().try_for_each(|ros| ros.serve(runtime.handle()))?;
        self.bus.serve(runtime.handle())
    }
}

/// Whether a camera serves, or is known to be down.
fn is_ready((status, camera): (&Status, &Camera)) -> bool {
    // A keyframe has been through every network that a task needs. A sender may start much later than we do.
    let serves = camera.source.is_sent() || (status.frames > 0 && status.keyframes > 0);
    status.ready && (serves || status.fault.is_some())
}

pub fn run(args: Args, settings: &Settings, layers: &Layers, output: Output) -> Result<()> {
    let service = Service::new()?;
    let cameras = args.cameras(settings, layers)?;
    let common = &args.common;
    cameras.iter().try_for_each(|camera| super::check_source(&camera.source, &camera.settings))?;
    let dialect = args
        .ros
        .dialect(&cameras.iter().map(|camera| &camera.source).collect::<Vec<_>>(), &settings.capture().topics)?;
    let microphone = common.voice.microphone()?;
    let page = web::Server::bind(&args.web)?;
    let mouth =
        common.voice.speak.as_ref().map(|device| Mouth::open(device, settings)).transpose()?.unwrap_or_default();
    let name = args.name.clone().unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into());
    let root = Bus::open_as(
        &name,
        &common.endpoints(settings),
        if dialect.is_some() { Role::Guest { patience_ms: Some(ROUTER_PATIENCE_MS) } } else { Role::Server },
    )?;

    // Runtimes are never dropped, since that would wait for the query lane; the caller leaves at once.
    let mut running: Vec<(&'static Runtime, Outlets)> = Vec::new();
    for Camera { label, source, settings } in &cameras {
        let own_name = label.as_ref().map(|label| format!("{name}-{label}"));
        let bus = own_name.as_ref().map_or(Ok(root.clone()), |name| root.beside(name))?;
        bus.receive(source)?;
        let outlets = Outlets {
            ros: dialect
                .map(|dialect| Ros::open(&bus, dialect, &args.ros, source, &settings.capture().topics))
                .transpose()?,
            relay: if let Source::Zenoh(subscription) = source { Some(Relay::open(&bus, subscription)?) } else { None },
            view: page.as_ref().map(|_| web::LivePage::new(own_name.as_ref().unwrap_or(&name))).transpose()?,
            recorder: common.recorder(label.as_deref())?,
            bus,
        };
        let mut sinks = outlets.sinks();
        sinks.push(Box::new((Printer::start(own_name, output, service.ender()), mouth.clone())));
        sinks.extend(outlets.relay.clone().map(|relay| Box::new(Mouth::remote(relay, settings)) as _));
        let started = match running.first() {
            Some((first, _)) => first.beside(source, common.repeats(source), settings, sinks),
            None => Runtime::start(source, common.repeats(source), settings, sinks),
        };
        let runtime =
            &*Box::leak(Box::new(started.inspect_err(|_| outlets.recorder.iter().for_each(Recorder::discard))?));
        outlets.serve(runtime)?;
        let end = service.ender();
        std::thread::spawn(move || end(runtime.wait()));
        running.push((runtime, outlets));
    }
    page.map_or(Ok(()), |page| page.start(running.iter().filter_map(|(_, outlets)| outlets.view.clone()).collect()))?;
    if let Some(microphone) = microphone {
        let mut voice_input = running[0].0.handle().voice_input();
        mouth.listen(microphone, move |heard| match heard {
            Heard::Sound(samples) => voice_input.push(samples),
            Heard::OverSpeech(samples) => voice_input.push_during_playback(samples),
            Heard::End => voice_input.finish(),
        });
    }

    let ended = service.wait(|| {
        let all: Vec<_> = running.iter().map(|(runtime, _)| runtime.handle().status()).collect();
        (all.iter().zip(&cameras).all(is_ready), all.iter().map(super::output::health).collect::<Vec<_>>().join("; "))
    });
    running.iter().for_each(|(runtime, _)| runtime.handle().stop());
    let recorders = running.iter().filter_map(|(_, outlets)| outlets.recorder.as_ref());
    let closed =
        recorders.map(Recorder::close).collect::<Vec<_>>().into_iter().collect::<Result<()>>().and(root.close());
    if settings.memory.is_some() {
        running.iter().for_each(|(runtime, _)| runtime.handle().settle(GRACE));
    }
    ended.and(closed)
}
