//! Writes frames and messages to an MCAP file. docs/recording.md gives the format.

mod viewer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use mcap::records::{MessageHeader, Metadata};
use parking_lot::Mutex;
use viewer::Annotations;

use crate::capture::bag::{FORMAT_VERSION, METADATA};
use crate::capture::jpeg::Encoder;
use crate::frame::unix_ns;
use crate::message::ros::{self, CompressedImage, Header};
use crate::message::{Alert, Followed, Message, Object, Status, Tracks, Watch, schema};
use crate::{Answer, Error, Event, Frame, Motion, Result, Sink};

const QUALITY: u8 = 90;
/// A chunk is closed and flushed to the disk this often, so a power cut loses no more.
const FLUSH: Duration = Duration::from_secs(1);
/// Frames, and all records, that may wait for the disk. More are dropped, so that a slow one holds no lane back.
const MOST_FRAMES: usize = 16;
const MOST_RECORDS: usize = 4096;
/// The topics of the boxes of each frame, and of answers.
const BOXES: &str = "boxes";
const ANSWER_BOXES: &str = "answer_boxes";
/// An answer's boxes are on one frame, and are cleared this long after it.
const ANSWER_SHOWN_S: f64 = 0.2;
const PICTURE_SCHEMA: &str = "std_msgs/Header header\nstring format\nuint8[] data\n\
    ================================================================================\n\
    MSG: std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id\n\
    ================================================================================\n\
    MSG: builtin_interfaces/Time\nint32 sec\nuint32 nanosec\n";

enum Record {
    Frame(Box<Frame>),
    /// Its type, and the `t` of its frame if it has one.
    Json(&'static str, Option<f64>, String),
    /// Its topic, and the `t` of the frame that it is drawn on.
    Boxes(&'static str, f64, Annotations),
    Close(SyncSender<Result<()>>),
}

#[derive(Default)]
struct Health {
    waiting_frames: AtomicUsize,
    dropped: AtomicU64,
    /// Why nothing more is written.
    fault: OnceLock<String>,
}

impl Health {
    fn fail(&self, error: &Error) {
        tracing::error!("{}", self.fault.get_or_init(|| format!("{error}; recording has stopped")));
    }
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

struct Writer {
    mcap: mcap::Writer<BufWriter<File>>,
    file: File,
    encoder: Encoder,
    /// Each type's channel, and its messages so far.
    channels: BTreeMap<&'static str, (u16, u32)>,
    /// The Unix time of `t` = 0. Log times follow `t`, so that a replay keeps its pace when the clock is set.
    origin_ns: Option<u64>,
    newest: Option<(u64, Instant)>,
}

impl Writer {
    fn new(file: File, encoder: Encoder) -> Outcome<Self> {
        // Without seeking, a chunk reaches the file whole.
        let options =
            mcap::WriteOptions::new().library(concat!("egosense ", env!("CARGO_PKG_VERSION"))).disable_seeking(true);
        let options = options.compression_level(1).compression_threads(0).chunk_size(Some(8 << 20));
        let mut mcap = options.create(BufWriter::new(file.try_clone()?))?;
        mcap.write_metadata(&Metadata {
            name: METADATA.into(),
            metadata: [("version".into(), FORMAT_VERSION.into())].into(),
        })?;
        Ok(Self { mcap, file, encoder, channels: BTreeMap::new(), origin_ns: None, newest: None })
    }

    /// The log time of a frame's record, or of one that comes now.
    fn time(&mut self, t: Option<f64>) -> u64 {
        match t.map(|t| (t * 1e9).round() as u64) {
            Some(t) => {
                let time = self.origin_ns.get_or_insert(unix_ns().wrapping_sub(t)).wrapping_add(t);
                self.newest.insert((time, Instant::now())).0
            }
            None => self.newest.map_or_else(unix_ns, |(time, at)| time.saturating_add(at.elapsed().as_nanos() as u64)),
        }
    }

    fn add_channel(&mut self, kind: &'static str) -> Outcome<u16> {
        let json = match schema::ALL.iter().find(|(name, _)| *name == kind) {
            Some((_, make)) => Some((format!("egosense.{kind}"), make())),
            None => {
                [BOXES, ANSWER_BOXES].contains(&kind).then(|| (Annotations::SCHEMA_NAME.into(), Annotations::schema()))
            }
        };
        let (schema, encoding) = match json {
            Some((name, schema)) => {
                let schema = viewer::parsable(&schema).unwrap_or(schema);
                (self.mcap.add_schema(&name, "jsonschema", schema.to_string().as_bytes())?, "json")
            }
            None => {
                (self.mcap.add_schema("sensor_msgs/msg/CompressedImage", "ros2msg", PICTURE_SCHEMA.as_bytes())?, "cdr")
            }
        };
        Ok(self.mcap.add_channel(schema, &format!("/egosense/{kind}"), encoding, &BTreeMap::new())?)
    }

    fn write(&mut self, kind: &'static str, log_time: u64, bytes: &[u8]) -> Outcome<()> {
        if !self.channels.contains_key(kind) {
            let channel = self.add_channel(kind)?;
            self.channels.insert(kind, (channel, 0));
        }
        let (channel_id, count) = self.channels.entry(kind).or_default();
        *count = count.wrapping_add(1);
        let header = MessageHeader { channel_id: *channel_id, sequence: *count, log_time, publish_time: log_time };
        Ok(self.mcap.write_to_known_channel(&header, bytes)?)
    }

    fn take(&mut self, record: Record) -> Outcome<()> {
        match record {
            Record::Frame(frame) => {
                let t = frame.t;
                let header = Header::new(frame.stamp_ns, "camera");
                let data = &self.encoder.encode(*frame)?;
                let time = self.time(Some(t));
                self.write("frames", time, &ros::encode(&CompressedImage { header, format: "jpeg".into(), data }))
            }
            Record::Json(kind, t, json) => {
                let time = self.time(t);
                self.write(kind, time, json.as_bytes())
            }
            Record::Boxes(topic, t, boxes) => match self.origin_ns {
                Some(origin_ns) => {
                    self.write(topic, origin_ns.wrapping_add((t * 1e9).round() as u64), &serde_json::to_vec(&boxes)?)
                }
                None => Ok(()),
            },
            Record::Close(_) => Ok(()),
        }
    }

    fn flush(&mut self) -> Outcome<()> {
        self.mcap.flush()?;
        Ok(self.file.sync_data()?)
    }

    fn close(mut self) -> Outcome<()> {
        self.mcap.finish()?;
        std::io::Write::flush(&mut self.mcap.into_inner())?;
        Ok(self.file.sync_all()?)
    }
}

fn fault(path: &Path, error: &dyn std::error::Error) -> Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Error::at(path)(std::io::Error::other(cause.to_string()))
}

/// After a failure it takes records and writes none, and the failure is what closing gives.
fn run(mut writer: Result<Writer>, path: &Path, records: &Receiver<Record>, health: &Health) {
    let mut flush_at = Instant::now() + FLUSH;
    loop {
        let record = match records.recv_timeout(flush_at.saturating_duration_since(Instant::now())) {
            Ok(Record::Close(reply)) => {
                return drop(
                    reply.send(writer.and_then(|writer: Writer| writer.close().map_err(|error| fault(path, &*error)))),
                );
            }
            Err(RecvTimeoutError::Disconnected) => return,
            record => record.ok(),
        };
        health.waiting_frames.fetch_sub(usize::from(matches!(record, Some(Record::Frame(_)))), Ordering::Relaxed);
        let is_due = Instant::now() >= flush_at;
        if let Ok(open) = &mut writer {
            let written = record.map_or(Ok(()), |record| open.take(record));
            if let Err(error) = written.and_then(|()| if is_due { open.flush() } else { Ok(()) }) {
                let error = fault(path, &*error);
                health.fail(&error);
                writer = Err(error);
            }
        }
        if is_due {
            flush_at = Instant::now() + FLUSH;
        }
    }
}

/// What the boxes are drawn from.
#[derive(Default)]
struct Overlay {
    followed: Followed,
    /// The first frame's `t`, and the newest one's pixels.
    first_t: Option<f64>,
    size: [usize; 2],
}

/// A sink with a thread of its own.
#[derive(Clone)]
pub struct Recorder {
    records: SyncSender<Record>,
    health: Arc<Health>,
    overlay: Arc<Mutex<Overlay>>,
    path: PathBuf,
}

/// The file for one camera. In a folder it is named after the time, so that a service can start again and again.
pub fn file_for(path: &Path, camera: Option<&str>) -> PathBuf {
    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace([':', '.'], "-");
    let file = if path.is_dir() { path.join(format!("{now}.mcap")) } else { path.into() };
    let stem = file.file_stem().unwrap_or_default().display();
    camera.map_or(file.clone(), |camera| file.with_file_name(format!("{stem}-{camera}.mcap")))
}

impl Recorder {
    /// It never writes over a file. A path that cannot be right is refused, and a disk that fails is a [`fault`](Self::fault).
    pub fn create(path: PathBuf) -> Result<Self> {
        use ErrorKind::{AlreadyExists, InvalidFilename, IsADirectory, NotADirectory, NotFound};
        let encoder = Encoder::new(QUALITY)?;
        let writer = match File::create_new(&path) {
            Ok(file) => Writer::new(file, encoder).map_err(|error| {
                let _ = std::fs::remove_file(&path);
                fault(&path, &*error)
            }),
            Err(error)
                if matches!(
                    error.kind(),
                    AlreadyExists | InvalidFilename | IsADirectory | NotADirectory | NotFound
                ) =>
            {
                return Err(Error::Setting(format!("cannot record to {}: {error}", path.display())));
            }
            Err(error) => Err(Error::at(&path)(error)),
        };
        // The file's name must outlast a power cut too.
        let _ = std::path::absolute(&path).and_then(|whole| File::open(whole.parent().unwrap_or(&whole))?.sync_all());
        let (records, receiver) = sync_channel(MOST_RECORDS);
        let health = Arc::<Health>::default();
        match &writer {
            Ok(_) => tracing::info!("recording to {}", path.display()),
            Err(error) => health.fail(error),
        }
        let theirs = (path.clone(), health.clone());
        let thread = std::thread::Builder::new()
            .name("record".into())
            .spawn(move || run(writer, &theirs.0, &receiver, &theirs.1));
        thread.map_err(Error::at("a new thread")).map(|_| Self { records, health, overlay: Arc::default(), path })
    }

    /// Why recording has stopped.
    pub fn fault(&self) -> Option<String> {
        self.health.fault.get().cloned()
    }

    /// For a run that did not start, so that its file is not in the way of the next.
    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Writes what waits, and the index.
    pub fn close(&self) -> Result<()> {
        let (reply, closed) = sync_channel(1);
        let dropped = self.health.dropped.load(Ordering::Relaxed);
        if dropped > 0 {
            tracing::warn!(
                "the recording lacks {dropped} frames or messages, which came faster than they were written"
            );
        }
        let _ = self.records.send(Record::Close(reply));
        closed.recv().map_err(|_| Error::Backend("the recorder has stopped".into()))?
    }

    fn send(&self, record: Option<Record>) -> bool {
        let sent = record.is_some_and(|record| self.records.try_send(record).is_ok());
        self.health.dropped.fetch_add(u64::from(!sent), Ordering::Relaxed);
        sent
    }

    fn json<T: Message>(&self, message: &T, t: Option<f64>) {
        self.send(Some(Record::Json(T::TYPE, t, message.to_json())));
    }
}

impl Sink for Recorder {
    fn reads_data(&self) -> bool {
        false
    }

    fn frame(&self, frame: &Frame) {
        let mut overlay = self.overlay.lock();
        overlay.first_t.get_or_insert(frame.t);
        overlay.size = [frame.layout.width, frame.layout.height];
        let has_room = self.health.waiting_frames.fetch_add(1, Ordering::Relaxed) < MOST_FRAMES;
        if !self.send(has_room.then(|| Record::Frame(frame.retained().into()))) {
            self.health.waiting_frames.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn motion(&self, motion: &Motion) {
        self.json(motion, Some(motion.t));
    }

    fn event(&self, event: &Event) {
        self.json(event, None);
    }

    fn answer(&self, answer: &Answer) {
        self.json(answer, None);
        let mut overlay = self.overlay.lock();
        overlay.followed.answer(answer);
        // Memory may hold what was seen before the recording began.
        let mut objects =
            Vec::from_iter(answer.objects.iter().filter(|one| overlay.first_t.is_some_and(|t| t <= one.best.t)));
        objects.sort_by(|a, b| a.best.t.total_cmp(&b.best.t));
        for together in objects.chunk_by(|a, b| a.best.t == b.best.t) {
            let mut boxes = Annotations::default();
            for Object { best, label, .. } in together {
                boxes.add(best.stamp_ns, overlay.size, best.rect, label.clone(), viewer::OBJECT);
            }
            let t = together[0].best.t;
            self.send(Some(Record::Boxes(ANSWER_BOXES, t, boxes)));
            self.send(Some(Record::Boxes(ANSWER_BOXES, t + ANSWER_SHOWN_S, Annotations::default())));
        }
    }

    fn watch(&self, watch: &Watch) {
        self.json(watch, Some(watch.t));
        self.overlay.lock().followed.watch(watch);
    }

    fn tracks(&self, tracks: &Tracks) {
        self.json(tracks, Some(tracks.t));
        self.overlay.lock().followed.tracks(tracks);
    }

    fn end_frame(&self, motion: &Motion) {
        let mut overlay = self.overlay.lock();
        let mut boxes = Annotations::default();
        for (mover, rect) in motion.movers.iter().filter_map(|mover| Some((mover, mover.rect?))) {
            boxes.add(motion.stamp_ns, overlay.size, rect, mover.direction.to_string(), viewer::MOVER);
        }
        for one in overlay.followed.end_frame().unwrap_or_default() {
            boxes.add(motion.stamp_ns, overlay.size, one.rect, one.label, viewer::OBJECT);
        }
        self.send(Some(Record::Boxes(BOXES, motion.t, boxes)));
    }

    fn alert(&self, alert: &Alert) {
        self.json(alert, None);
    }

    fn status(&self, status: &Status) {
        self.json(status, None);
    }

    fn add_faults(&self, status: &mut Status) {
        status.recording_fault = self.fault();
    }
}
