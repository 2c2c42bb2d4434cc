//! A content hash that identifies a source, whatever it is named.

use std::fs::File;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::{CaptureConfig, Source, bag, photos};

fn parts(path: &Path) -> Option<Vec<PathBuf>> {
    if let Some(files) = bag::files(path) {
        return Some(files);
    }
    if !path.is_dir() {
        return Some(vec![path.into()]);
    }
    let mut photos = photos::entries(path).ok()?;
    photos.retain(|photo| photos::has_photo_name(photo) && photo.is_file());
    Some(photos)
}

impl Source {
    /// Hashes its bytes, and the settings that affect its frames. Returns `None` for a camera, a stream or a pipeline,
    /// and for a file that cannot be read.
    pub(crate) fn digest(&self, config: &CaptureConfig) -> Option<String> {
        let parts = match self {
            Self::Demo => Vec::new(),
            Self::Path(path) => parts(path)?,
            _ => return None,
        };
        let mut hash = Xxh3::new();
        let CaptureConfig { fps, mount, topics, .. } = config;
        hash.update(serde_json::json!([fps, mount.quarters, mount.mirror, topics.frames]).to_string().as_bytes());
        for part in parts {
            std::io::copy(&mut File::open(part).ok()?, &mut hash).ok()?;
        }
        Some(format!("{:032x}", hash.digest128()))
    }
}
