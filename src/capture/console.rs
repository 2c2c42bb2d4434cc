//! Redirects and captures what C libraries print. NVIDIA's GStreamer elements write to stdout, and report most of their
//! failures only there or on stderr.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// The bytes that a [`OutputCapture`] keeps. Argus's list of a sensor's modes takes about 1 kB.
const MAX_CAPTURED_BYTES: usize = 16 << 10;

static IS_RESERVED: AtomicBool = AtomicBool::new(false);
static RELAY: Mutex<Option<Relay>> = Mutex::new(None);

unsafe extern "C" {
    #[link_name = "stdout"]
    static C_STDOUT: *mut libc::FILE;
}

fn checked(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn redirect(standard: RawFd, to: impl AsFd) -> io::Result<()> {
    // SAFETY: a standard descriptor has no owner, and `dup2` replaces it in one step, so it is never closed.
    checked(unsafe { libc::dup2(to.as_fd().as_raw_fd(), standard) })
}

/// Gives stdout to the caller alone: whatever else prints there goes to stderr. Only a command, which owns its process,
/// may call this, and it must do so before any library has printed.
pub fn reserve_stdout() -> io::Result<File> {
    let reserved = io::stdout().as_fd().try_clone_to_owned()?;
    redirect(libc::STDOUT_FILENO, io::stderr())?;
    // Ask for line buffering. C's stdio buffers whole blocks, except to a terminal, and `_exit` would lose them.
    // SAFETY: the stream is the C library's own, and is given no buffer of ours.
    unsafe { libc::setvbuf(C_STDOUT, std::ptr::null_mut(), libc::_IOLBF, 0) };
    IS_RESERVED.store(true, Ordering::Relaxed);
    Ok(reserved.into())
}

/// A pipe whose contents are copied to the real stderr, and captured.
struct Relay {
    reader: PipeReader,
    writer: PipeWriter,
    stderr: File,
    captured_output: Vec<u8>,
    captures: usize,
}

impl Relay {
    /// Its thread never ends, since a child process may have inherited the pipe.
    fn start() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let stderr = io::stderr().as_fd().try_clone_to_owned()?.into();
        let watched = reader.try_clone()?;
        // SAFETY: it sets a flag of a descriptor that is open.
        checked(unsafe { libc::fcntl(reader.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
        std::thread::Builder::new().name("console".into()).spawn(move || {
            let mut readable = libc::pollfd { fd: watched.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            loop {
                // SAFETY: it is given the one entry that there is.
                unsafe { libc::poll(&mut readable, 1, -1) };
                flush();
            }
        })?;
        Ok(Self { reader, writer, stderr, captured_output: Vec::new(), captures: 0 })
    }

    fn drain(&mut self) {
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = self.reader.read(&mut chunk) {
            let _ = self.stderr.write_all(&chunk[..count]);
            self.captured_output.extend_from_slice(&chunk[..count]);
            self.captured_output.drain(..self.captured_output.len().saturating_sub(MAX_CAPTURED_BYTES));
        }
    }
}

/// Forwards to stderr all that has been printed while a [`OutputCapture`] was active.
pub fn flush() {
    if let Some(relay) = RELAY.lock().as_mut() {
        relay.drain();
    }
}

/// A guard that captures stdout and stderr while it lives, and still shows them. It is held only briefly, since a crash
/// would lose the last lines.
pub struct OutputCapture(());

impl OutputCapture {
    /// Returns `None` unless [`reserve_stdout`] was called, since a library must leave its program's descriptors alone.
    pub fn start() -> Option<Self> {
        if !IS_RESERVED.load(Ordering::Relaxed) {
            return None;
        }
        let mut slot = RELAY.lock();
        let relay = slot.take().or_else(|| Relay::start().ok())?;
        let relay = slot.insert(relay);
        if relay.captures == 0 {
            relay.captured_output.clear();
            let _ = redirect(libc::STDOUT_FILENO, &relay.writer);
            let _ = redirect(libc::STDERR_FILENO, &relay.writer);
        }
        relay.captures += 1;
        Some(Self(()))
    }

    /// What has been printed so far, by any thread.
    pub fn captured_output(&self) -> String {
        flush();
        RELAY.lock().as_ref().map(|relay| String::from_utf8_lossy(&relay.captured_output).into()).unwrap_or_default()
    }
}

impl Drop for OutputCapture {
    fn drop(&mut self) {
        let mut slot = RELAY.lock();
        let Some(relay) = slot.as_mut() else { return };
        relay.captures -= 1;
        if relay.captures == 0 {
            let _ = redirect(libc::STDOUT_FILENO, &relay.stderr);
            let _ = redirect(libc::STDERR_FILENO, &relay.stderr);
        }
        relay.drain();
    }
}
