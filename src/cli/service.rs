//! The life cycle of a command that runs until it is stopped: signal handling, and notifications to systemd.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use sd_notify::NotifyState;

use crate::{Error, Result};

/// The process exits this long after Ctrl-C at the latest, even if a disk or a peer hangs.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
/// The exit code that a shell reports for a command that Ctrl-C killed.
const EXIT_INTERRUPTED: u8 = 130;

/// Ends the process without waiting for a model that is loading or running. Nothing is lost by that, whereas `exit`
/// would run ONNX Runtime's destructors while its threads are still at work. CSI cameras are closed first.
pub fn exit_immediately(code: u8) -> ! {
    crate::capture::close_cameras();
    // SAFETY: it takes a number and does not return.
    unsafe { libc::_exit(code.into()) }
}

/// Installs the process's one handler of Ctrl-C and SIGTERM.
pub fn on_interrupt(handler: impl FnMut() + Send + 'static) -> Result<()> {
    ctrlc::set_handler(handler).map_err(|error| Error::Backend(format!("cannot watch for Ctrl-C: {error}")))
}

/// Makes a signal close the CSI cameras before it ends the process.
pub fn exit_on_interrupt() -> Result<()> {
    on_interrupt(|| exit_immediately(EXIT_INTERRUPTED))
}

/// Does nothing unless systemd started the process.
fn notify_systemd(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("systemd was not told: {error}");
    }
}

/// What a service reports to systemd.
pub struct Health {
    pub is_ready: bool,
    /// The text that `systemctl status` shows.
    pub status: String,
}

/// Ends a service from another thread.
pub struct ShutdownHandle(Sender<Result<()>>);

impl ShutdownHandle {
    /// Makes [`Service::wait`] return `result`, unless an earlier call has ended it.
    pub fn shut_down(&self, result: Result<()>) {
        let _ = self.0.send(result);
    }
}

/// A command that runs until a signal or a [`ShutdownHandle`] ends it.
pub struct Service {
    receiver: Receiver<Result<()>>,
    sender: Sender<Result<()>>,
    /// Set once there is something to shut down cleanly.
    has_started: Arc<AtomicBool>,
}

impl Service {
    /// Until [`Self::wait`] is called, Ctrl-C ends the process at once, even in the middle of loading a model.
    pub fn new() -> Result<Self> {
        let (sender, receiver) = channel();
        let service = Self { receiver, sender: sender.clone(), has_started: Arc::default() };
        let has_started = service.has_started.clone();
        on_interrupt(move || {
            if has_started.load(Ordering::Acquire) && sender.send(Ok(())).is_ok() {
                std::thread::sleep(SHUTDOWN_TIMEOUT);
                exit_immediately(1)
            }
            exit_immediately(0)
        })?;
        Ok(service)
    }

    pub fn shutdown_handle(&self) -> ShutdownHandle {
        ShutdownHandle(self.sender.clone())
    }

    /// Blocks until the service is ended. Every second it calls `health`, and feeds systemd's watchdog.
    pub fn wait(&self, mut health: impl FnMut() -> Health) -> Result<()> {
        self.has_started.store(true, Ordering::Release);
        let mut was_ready = false;
        loop {
            let Health { is_ready, status } = health();
            notify_systemd(&[NotifyState::Watchdog, NotifyState::Status(&status.replace('\n', " "))]);
            if is_ready && !was_ready {
                was_ready = true;
                notify_systemd(&[NotifyState::Ready]);
            }
            if let Ok(result) = self.receiver.recv_timeout(HEALTH_INTERVAL) {
                notify_systemd(&[NotifyState::Stopping]);
                return result;
            }
        }
    }
}
