//! The life of a session with Argus, a Jetson's camera daemon. A session that is cut off, or stopped as it starts, can
//! leave the camera busy until the daemon is restarted.
//!
//! This is written from the source of `nvarguscamerasrc`, and has not run on a Jetson.

use std::time::Duration;

use gst::glib::WeakRef;
use gst::prelude::*;
use gstreamer as gst;
use parking_lot::Mutex;

use super::console::{self, OutputCapture};

pub const ELEMENT: &str = "nvarguscamerasrc";
/// How long closing may take. Argus first waits for the captures that are under way.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The advice for a failure that Argus does not explain.
pub const ADVICE: &str = "check that the camera is connected, is not in use, and has this --resolution and --fps, \
    or restart nvargus-daemon";

/// What the element prints before it ends its stream with no error, and what that means.
const KNOWN_FAILURES: [(&str, &str); 5] = [
    (
        "Failed to create CameraProvider",
        "cannot reach nvargus-daemon; restart that, and give a container /tmp/argus_socket",
    ),
    (
        "No cameras available",
        "is missing: Argus finds no camera at all; check the cable, and choose the sensor with jetson-io.py",
    ),
    ("Invalid camera device specified", "is missing: Argus has no camera of that number; see `egosense cameras`"),
    (
        "Failed to create CaptureSession",
        "is busy: another program has it open; if none does, run `sudo systemctl restart nvargus-daemon`",
    ),
    ("Frame Rate specified is greater than supported", "has no mode that is this fast; lower --fps or --resolution"),
];

/// The pipelines that have been started. It is `None` once the process is exiting.
static STARTED: Mutex<Option<Vec<WeakRef<gst::Pipeline>>>> = Mutex::new(Some(Vec::new()));

/// Whether `why` came from [`Session::diagnosis`], and so has advice of its own.
pub fn is_diagnosis(why: &str) -> bool {
    KNOWN_FAILURES.iter().any(|(_, meaning)| *meaning == why)
}

/// A pipeline's use of Argus. It begins at the first read, so a source that is only opened never starts the camera.
pub struct Session {
    has_begun: bool,
    /// Captures what the element prints, until the first frame.
    output_capture: Option<OutputCapture>,
}

impl Session {
    /// Returns `None` unless the pipeline has an `nvarguscamerasrc`.
    pub fn of(pipeline: &gst::Pipeline) -> Option<Self> {
        let element = pipeline.iterate_all_by_element_factory_name(ELEMENT).into_iter().flatten().next();
        element.map(|_| Self { has_begun: false, output_capture: None })
    }

    /// Plays the pipeline, the first time that it is called.
    pub fn begin(&mut self, pipeline: &gst::Pipeline) -> Result<(), gst::StateChangeError> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        // The lock is held throughout, so that `close_cameras` cannot come between.
        let mut started = STARTED.lock();
        let Some(started) = started.as_mut() else { return Ok(()) };
        started.retain(|pipeline| pipeline.upgrade().is_some());
        started.push(pipeline.downgrade());
        self.output_capture = OutputCapture::start();
        pipeline.set_state(gst::State::Playing).map(drop)
    }

    /// Notes that frames have come.
    pub fn mark_running(&mut self) {
        self.output_capture = None;
    }

    /// Why no first frame came, if Argus said.
    pub fn diagnosis(&self) -> Option<&'static str> {
        let output = self.output_capture.as_ref()?.captured_output();
        let found = KNOWN_FAILURES.iter().filter_map(|(message, meaning)| Some((output.rfind(message)?, *meaning)));
        // The one that was printed last wins.
        found.max().map(|(_, meaning)| meaning)
    }
}

/// Ends every session and lets no other begin, for a process that exits without dropping its sources.
pub fn close_cameras() {
    let (closed, wait) = std::sync::mpsc::channel::<()>();
    // A daemon that hangs must not keep the process alive.
    let _ = std::thread::Builder::new().spawn(move || {
        let mut started = STARTED.lock();
        let pipelines: Vec<_> = started.take().iter().flatten().filter_map(WeakRef::upgrade).collect();
        std::thread::scope(|scope| {
            for pipeline in &pipelines {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || pipeline.set_state(gst::State::Null));
            }
        });
        console::flush();
        drop(closed);
    });
    let _ = wait.recv_timeout(CLOSE_TIMEOUT);
}
