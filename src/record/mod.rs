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

const JPEG_QUALITY: u8 = 90;
/// A chunk is closed and flushed to the disk this often, which bounds what a power cut loses.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// Limits on queued frames, and on all queued records. More are dropped, so that a slow disk blocks neither lane.
const MAX_QUEUED_FRAMES: usize = 16;
const MAX_QUEUED_RECORDS: usize = 4096;
/// The topics for each frame's boxes, and for each answer's.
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
    /// A message. `t` is that of its frame, if it has one.
    Json {
        topic: &'static str,
        t: Option<f64>,
        json: String,
    },
    /// Boxes to be drawn on the frame at `t`.
    Boxes {
        topic: &'static str,
        t: f64,
        boxes: Annotations,
    },
    /// Finishes the file, and sends back the result.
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

/// Why a record could not be written.
#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Mcap(#[from] mcap::McapError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Jpeg(#[from] Error),
}

impl WriteError {
    /// The public error, which names the file and the root cause.
    fn at(&self, path: &Path) -> Error {
        let mut cause: &dyn std::error::Error = self;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Error::at(path)(std::io::Error::other(cause.to_string()))
    }
}

struct Writer {
    mcap: mcap::Writer<BufWriter<File>>,
    file: File,
    encoder: Encoder,
    /// Each topic's channel id, and the number of its messages so far.
    channels: BTreeMap<&'static str, (u16, u32)>,
    /// The Unix time of `t` = 0. Log times follow `t`, so that a replay keeps its pace when the clock is set.
    origin_ns: Option<u64>,
    /// The log time of the latest record that had a `t`, and when it was written.
    newest: Option<(u64, Instant)>,
}

impl Writer {
    fn new(file: File, encoder: Encoder) -> Result<Self, WriteError> {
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

    /// The log time for a frame's `t`. Without one, it is the present time on the same clock.
    fn time(&mut self, t: Option<f64>) -> u64 {
        match t.map(|t| (t * 1e9).round() as u64) {
            Some(t) => {
                let time = self.origin_ns.get_or_insert(unix_ns().wrapping_sub(t)).wrapping_add(t);
                self.newest = Some((time, Instant::now()));
                time
            }
            None => self.newest.map_or_else(unix_ns, |(time, at)| time.saturating_add(at.elapsed().as_nanos() as u64)),
        }
    }

    fn add_channel(&mut self, kind: &'static str) -> Result<u16, WriteError> {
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

    fn write(&mut self, kind: &'static str, log_time: u64, bytes: &[u8]) -> Result<(), WriteError> {
        if !self.channels.contains_key(kind) {
            let channel = self.add_channel(kind)?;
            self.channels.insert(kind, (channel, 0));
        }
        let (channel_id, count) = self.channels.entry(kind).or_default();
        *count = count.wrapping_add(1);
        let header = MessageHeader { channel_id: *channel_id, sequence: *count, log_time, publish_time: log_time };
        Ok(self.mcap.write_to_known_channel(&header, bytes)?)
    }

    fn write_record(&mut self, record: Record) -> Result<(), WriteError> {
        match record {
            Record::Frame(frame) => {
                let t = frame.t;
                let header = Header::new(frame.stamp_ns, "camera");
                let data = &self.encoder.encode(*frame)?;
                let time = self.time(Some(t));
                self.write("frames", time, &ros::encode(&CompressedImage { header, format: "jpeg".into(), data }))
            }
            Record::Json { topic, t, json } => {
                let time = self.time(t);
                self.write(topic, time, json.as_bytes())
            }
            Record::Boxes { topic, t, boxes } => match self.origin_ns {
                Some(origin_ns) => {
                    self.write(topic, origin_ns.wrapping_add((t * 1e9).round() as u64), &serde_json::to_vec(&boxes)?)
                }
                None => Ok(()),
            },
            Record::Close(_) => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<(), WriteError> {
        self.mcap.flush()?;
        Ok(self.file.sync_data()?)
    }

    fn close(mut self) -> Result<(), WriteError> {
        self.mcap.finish()?;
        std::io::Write::flush(&mut self.mcap.into_inner())?;
        Ok(self.file.sync_all()?)
    }
}

/// The writer thread. After a failure it discards records, and returns that failure when it is closed.
fn run(mut writer: Result<Writer>, path: &Path, records: &Receiver<Record>, health: &Health) {
    let mut flush_at = Instant::now() + FLUSH_INTERVAL;
    loop {
        let record = match records.recv_timeout(flush_at.saturating_duration_since(Instant::now())) {
            Ok(Record::Close(reply)) => {
                let closed = writer.and_then(|writer| writer.close().map_err(|error| error.at(path)));
                let _ = reply.send(closed);
                return;
            }
            Ok(record) => Some(record),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if matches!(record, Some(Record::Frame(_))) {
            health.waiting_frames.fetch_sub(1, Ordering::Relaxed);
        }
        let is_due = Instant::now() >= flush_at;
        if let Ok(open) = &mut writer {
            let written = record.map_or(Ok(()), |record| open.write_record(record));
            if let Err(error) = written.and_then(|()| if is_due { open.flush() } else { Ok(()) }) {
                let error = error.at(path);
                health.fail(&error);
                writer = Err(error);
            }
        }
        if is_due {
            flush_at = Instant::now() + FLUSH_INTERVAL;
        }
    }
}

/// The state from which box annotations are made.
#[derive(Default)]
struct Overlay {
    followed: Followed,
    /// The `t` of the first recorded frame.
    first_t: Option<f64>,
    /// The newest frame's width and height, in pixels.
    size: [usize; 2],
}

/// A [`Sink`] that writes an MCAP file on a thread of its own.
#[derive(Clone)]
pub struct Recorder {
    records: SyncSender<Record>,
    health: Arc<Health>,
    overlay: Arc<Mutex<Overlay>>,
    path: PathBuf,
}

/// The path of one camera's recording. In a folder it is named after the time, so that each restart gets a new file.
pub fn file_for(path: &Path, camera: Option<&str>) -> PathBuf {
    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace([':', '.'], "-");
    let file = if path.is_dir() { path.join(format!("{now}.mcap")) } else { path.into() };
    let stem = file.file_stem().unwrap_or_default().display();
    camera.map_or(file.clone(), |camera| file.with_file_name(format!("{stem}-{camera}.mcap")))
}

impl Recorder {
    /// Starts a new file, and never overwrites one. An invalid path is an error, whereas a failing disk is reported
    /// by [`Self::fault`].
    pub fn create(path: PathBuf) -> Result<Self> {
        use ErrorKind::{AlreadyExists, InvalidFilename, IsADirectory, NotADirectory, NotFound};
        let encoder = Encoder::new(JPEG_QUALITY)?;
        let writer = match File::create_new(&path) {
            Ok(file) => Writer::new(file, encoder).map_err(|error| {
                let _ = std::fs::remove_file(&path);
                error.at(&path)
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
        // Sync the folder, so that the file's directory entry survives a power cut too.
        let _ = std::path::absolute(&path).and_then(|whole| File::open(whole.parent().unwrap_or(&whole))?.sync_all());
        let (records, receiver) = sync_channel(MAX_QUEUED_RECORDS);
        let health = Arc::<Health>::default();
        match &writer {
            Ok(_) => tracing::info!("recording to {}", path.display()),
            Err(error) => health.fail(error),
        }
        let recorder = Self { records, health: health.clone(), overlay: Arc::default(), path: path.clone() };
        std::thread::Builder::new()
            .name("record".into())
            .spawn(move || run(writer, &path, &receiver, &health))
            .map_err(Error::at("a new thread"))?;
        Ok(recorder)
    }

    /// Why recording has stopped.
    pub fn fault(&self) -> Option<String> {
        self.health.fault.get().cloned()
    }

    /// Deletes the file of a run that did not start, so that the next run can use its path.
    pub fn discard(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Writes the queued records and the index.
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

    /// Queues a record. If the queue is full, it counts a drop and returns `false`.
    fn send(&self, record: Record) -> bool {
        let is_sent = self.records.try_send(record).is_ok();
        if !is_sent {
            self.count_drop();
        }
        is_sent
    }

    fn count_drop(&self) {
        self.health.dropped.fetch_add(1, Ordering::Relaxed);
    }

    fn json<T: Message>(&self, message: &T, t: Option<f64>) {
        self.send(Record::Json { topic: T::TYPE, t, json: message.to_json() });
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
        let has_room = self.health.waiting_frames.fetch_add(1, Ordering::Relaxed) < MAX_QUEUED_FRAMES;
        if !has_room {
            self.count_drop();
        }
        let is_queued = has_room && self.send(Record::Frame(frame.retained().into()));
        if !is_queued {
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
            self.send(Record::Boxes { topic: ANSWER_BOXES, t, boxes });
            self.send(Record::Boxes { topic: ANSWER_BOXES, t: t + ANSWER_SHOWN_S, boxes: Annotations::default() });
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
        self.send(Record::Boxes { topic: BOXES, t: motion.t, boxes });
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
