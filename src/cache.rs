//! The cache folder, which holds compiled graphs, TensorRT engines and other things that can be rebuilt.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{Error, Result};

const CHECKSUMS_FILE: &str = "SHA256SUMS";

/// Reads an environment variable. An empty one counts as unset.
pub fn env_var(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// `$EGOSENSE_CACHE`, or `egosense` in the user's cache folder.
pub fn root() -> Result<PathBuf> {
    let root = (env_var("EGOSENSE_CACHE").map(PathBuf::from))
        .or_else(|| Some(dirs::cache_dir()?.join("egosense")))
        .ok_or_else(|| Error::Setting("there is no home folder; set EGOSENSE_CACHE".into()))?;
    std::path::absolute(&root).map_err(Error::at(&root))
}

/// A cache key: a short hash of `parts`.
pub fn key(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.len().to_le_bytes());
        hash.update(part);
    }
    format!("{:x}", hash.finalize())[..16].into()
}

/// A file's SHA-256. It is memoised on disk by the file's inode, size and timestamps, so a warm start does not hash the
/// weights again.
pub fn sha256(path: &Path) -> Result<String> {
    let mut file = File::open(path).map_err(Error::at(path))?;
    let metadata = file.metadata().map_err(Error::at(path))?;
    let identity = (
        metadata.ino(),
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    );
    let folder = root()?.join("hashes");
    let memo = folder.join(key(&[format!("{identity:?}").as_bytes()]));
    if let Some(known) = fs::read_to_string(&memo).ok().filter(|known| known.len() == 64) {
        return Ok(known);
    }
    let mut hash = Sha256::new();
    std::io::copy(&mut file, &mut hash).map_err(Error::at(path))?;
    let hash = format!("{:x}", hash.finalize());
    // The memo only saves time, so a read-only cache is not an error.
    let _ = fs::create_dir_all(folder).and_then(|()| fs::write(memo, &hash));
    Ok(hash)
}

/// Returns the folder `name` in the cache, first calling `make` to fill it if it is missing or damaged.
///
/// The folder appears atomically, by a rename. A file lock ensures that only one process builds it.
pub fn entry(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = root()?.join(name);
    if is_intact(&folder) {
        return Ok(folder);
    }
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent).map_err(Error::at(parent))?;
    let lock_path = folder.with_added_extension("lock");
    let lock = File::create(&lock_path).map_err(Error::at(&lock_path))?;
    lock.lock().map_err(Error::at(&lock_path))?;
    if is_intact(&folder) {
        return Ok(folder);
    }
    let partial = folder.with_added_extension("partial");
    for stale in [&folder, &partial].into_iter().filter(|path| path.exists()) {
        fs::remove_dir_all(stale).map_err(Error::at(stale))?;
    }
    fs::create_dir(&partial).map_err(Error::at(&partial))?;
    if let Err(error) = make(&partial).and_then(|()| write_checksums(&partial)) {
        let _ = fs::remove_dir_all(&partial);
        return Err(error);
    }
    fs::rename(&partial, &folder).map_err(Error::at(&folder))?;
    Ok(folder)
}

fn write_checksums(folder: &Path) -> Result<()> {
    let mut sums = String::new();
    for file in fs::read_dir(folder).map_err(Error::at(folder))? {
        let file = file.map_err(Error::at(folder))?;
        // Synced first, so that a memoised hash never vouches for bytes that a power cut lost.
        File::open(file.path()).and_then(|open| open.sync_all()).map_err(Error::at(file.path()))?;
        sums += &format!("{}  {}\n", sha256(&file.path())?, file.file_name().display());
    }
    fs::write(folder.join(CHECKSUMS_FILE), sums).map_err(Error::at(folder))
}

/// Whether the folder has a list of checksums, and every file on it matches.
fn is_intact(folder: &Path) -> bool {
    let matches = |line: &str| {
        line.split_once("  ").is_some_and(|(sum, name)| sha256(&folder.join(name)).is_ok_and(|found| found == sum))
    };
    fs::read_to_string(folder.join(CHECKSUMS_FILE)).is_ok_and(|sums| !sums.is_empty() && sums.lines().all(matches))
}
