//! A start as after boot: in a new process, with the models' files dropped from the page cache.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::nets::Family;
use crate::{Error, Result, Settings, cache};

/// Set for the child, which runs the same command line but stops at its first answer.
pub const VARIABLE: &str = "EGOSENSE_BENCH_START_ONLY";

fn evict(path: &Path) {
    if let Ok(entries) = std::fs::read_dir(path) {
        entries.flatten().for_each(|entry| evict(&entry.path()));
    } else if let Ok(file) = std::fs::File::open(path) {
        // SAFETY: the descriptor is open, and the advice touches no memory of ours.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    }
}

/// The seconds to the first motion message and to the first answer.
pub fn measure(settings: &Settings) -> Result<[f64; 2]> {
    for family in [Family::Smolvlm, Family::Owlvit, Family::Bert, Family::Siglip] {
        settings.open(family)?.files().for_each(|(_, path)| evict(path));
    }
    evict(&cache::root()?);
    let child = std::env::current_exe().and_then(|program| {
        Command::new(program).args(std::env::args_os().skip(1)).env(VARIABLE, "1").stderr(Stdio::inherit()).output()
    });
    let times = serde_json::from_slice(&child.map_err(Error::at("a new process"))?.stdout);
    times.map_err(|_| Error::Backend("the cold start failed".into()))
}
