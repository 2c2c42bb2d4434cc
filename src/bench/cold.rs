//! Measures a cold start, as after boot: in a new process, with the models' files evicted from the page cache.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::nets::Family;
use crate::{Error, Result, Settings, cache};

/// The environment variable that marks the child process, which runs the same command line but stops at its first answer.
pub const CHILD_ENV_VAR: &str = "EGOSENSE_BENCH_START_ONLY";

/// Evicts a file, or all the files under a folder, from the page cache.
fn evict(path: &Path) {
    if let Ok(entries) = std::fs::read_dir(path) {
        for entry in entries.flatten() {
            evict(&entry.path());
        }
    } else if let Ok(file) = std::fs::File::open(path) {
        // SAFETY: the descriptor is open, and the advice touches no memory of ours.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    }
}

/// Returns the seconds to the first motion message and to the first answer.
pub fn measure(settings: &Settings) -> Result<[f64; 2]> {
    for family in [Family::Smolvlm, Family::Owlvit, Family::Bert, Family::Siglip] {
        for (_, path) in settings.open(family)?.files() {
            evict(path);
        }
    }
    evict(&cache::root()?);
    let child = std::env::current_exe().and_then(|program| {
        Command::new(program)
            .args(std::env::args_os().skip(1))
            .env(CHILD_ENV_VAR, "1")
            .stderr(Stdio::inherit())
            .output()
    });
    let output = child.map_err(Error::at("a new process"))?;
    // A child that fails prints no times. It has written its own error to stderr, unless a signal killed it.
    serde_json::from_slice(&output.stdout)
        .map_err(|_| Error::Backend(format!("the cold start failed ({})", output.status)))
}
