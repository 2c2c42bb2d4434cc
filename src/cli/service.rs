//! The life of a command that runs until it is stopped: signals, and what systemd is told.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sd_notify::NotifyState;

use crate::Result;

/// After Ctrl-C the process leaves after this, even if a disk or a peer hangs.
const LAST_RESORT: Duration = Duration::from_secs(10);
/// What a shell reports for a command that Ctrl-C killed.
const INTERRUPTED: u8 = 130;

/// Ends the process without waiting for a network that is loading or running. Nothing is lost by
/// that, and `exit` would run ONNX Runtime's destructors under its own threads. CSI cameras are closed first.
pub fn leave(code: u8) -> ! {
    crate::capture::close_cameras();
    // SAFETY: it takes a number and does not return.
    unsafe { libc::_exit(code.into()) }
}

/// For a command that a signal would otherwise kill with a CSI camera open.
pub fn leave_on_interrupt() -> Result<()> {
    super::on_interrupt(|| leave(INTERRUPTED))
}

/// Does nothing unless systemd started the process.
fn tell(states: &[NotifyState]) {
    sd_notify::notify(states).unwrap_or_else(|error| tracing::debug!("systemd was not told: {error}"));
}

pub struct Service {
    ends: Receiver<Result<()>>,
    end: Sender<Result<()>>,
    /// Set once there is something to close.
    begun: Arc<OnceLock<()>>,
}

impl Service {
    /// Until [`Self::wait`], Ctrl-C ends the process at once, even in the middle of loading a model.
    pub fn new() -> Result<Self> {
        let (end, ends) = channel();
        let begun = Arc::<OnceLock<()>>::default();
        let theirs = end.clone();
        let has_begun = begun.clone();
        super::on_interrupt(move || {
            if has_begun.get().is_some() && theirs.send(Ok(())).is_ok() {
                std::thread::sleep(LAST_RESORT);
                leave(1)
            }
            leave(0)
        })?;
        Ok(Self { ends, end, begun })
    }

    /// For ending it, with the first result that is given.
    pub fn ender(&self) -> impl Fn(Result<()>) + Send + 'static {
        let end = self.end.clone();
        move |result| drop(end.send(result))
    }

    /// Blocks until it is ended. `health` is asked every second: whether all is ready, and how it is in words.
    pub fn wait(&self, mut health: impl FnMut() -> (bool, String)) -> Result<()> {
        self.begun.get_or_init(|| ());
        let mut was_ready = false;
        loop {
            let (is_ready, words) = health();
            tell(&[NotifyState::Watchdog, NotifyState::Status(&words.replace('\n', " "))]);
            if is_ready && !std::mem::replace(&mut was_ready, true) {
                tell(&[NotifyState::Ready]);
            }
            if let Ok(result) = self.ends.recv_timeout(Duration::from_secs(1)) {
                tell(&[NotifyState::Stopping]);
                return result;
            }
        }
    }
}
