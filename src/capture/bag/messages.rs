//! A bag's messages, whichever storage format holds them and however it is split or compressed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::storage::{BagError, Filter, Message, Storage, Topic, read_record};
use super::{mcap, protobuf, ros1, sqlite};

const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const METADATA: &str = "metadata.yaml";

type Opener = fn(&Path) -> Result<Box<dyn Storage>, BagError>;

/// Chooses the storage format by the file's magic bytes, whatever it is called.
fn opener(path: &Path) -> Option<Opener> {
    if !path.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(path).ok()?.take(16).read_to_end(&mut start).ok()?;
    let known: [(&[u8], Opener); 4] = [
        (::mcap::MAGIC, mcap::open),
        (sqlite::MAGIC, sqlite::open),
        (b"#ROSBAG V", ros1::open),
        (ZSTD, open_compressed),
    ];
    known.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, open)| open)
}

fn open_compressed(path: &Path) -> Result<Box<dyn Storage>, BagError> {
    let mut contents = BufReader::new(zstd::Decoder::new(File::open(path)?)?);
    match contents.fill_buf()? {
        start if start.starts_with(::mcap::MAGIC) => Ok(mcap::from_reader(contents, true)),
        start if start.starts_with(sqlite::MAGIC) => sqlite::open_copy(path, contents),
        _ => Err(BagError::Invalid("it is compressed with zstd, and holds no ROS 2 bag; unpack it".into())),
    }
}

/// The files that a `ros2 bag record` folder lists.
fn listed(folder: &Path) -> Option<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Metadata {
        rosbag2_bagfile_information: Information,
    }
    #[derive(Deserialize)]
    struct Information {
        relative_file_paths: Vec<PathBuf>,
    }
    let metadata: Metadata = yaml_serde::from_str(&std::fs::read_to_string(folder.join(METADATA)).ok()?).ok()?;
    // Early releases put the folder's own name before each.
    let paths = metadata.rosbag2_bagfile_information.relative_file_paths;
    paths.iter().map(|path| Some(folder.join(path.file_name()?))).collect()
}

/// The parts of the bag at `path`, in their order. Returns `None` if it is not a bag.
pub fn files(path: &Path) -> Option<Vec<PathBuf>> {
    if path.is_file() {
        return if path.ends_with(METADATA) { listed(path.parent()?) } else { opener(path).map(|_| vec![path.into()]) };
    }
    // A recorder that was killed leaves no metadata.yaml.
    let found = || {
        let all = crate::capture::photos::entries(path).ok()?;
        let is_of_photos = all.iter().any(|entry| crate::capture::photos::has_photo_name(entry));
        (!is_of_photos).then(|| all.into_iter().filter(|entry| opener(entry).is_some()).collect())
    };
    listed(path).or_else(found).filter(|files: &Vec<PathBuf>| !files.is_empty())
}

/// The messages of all of a bag's files, converted to ROS 2's CDR serialisation.
pub struct Messages {
    files: VecDeque<PathBuf>,
    open: Option<Box<dyn Storage>>,
}

impl Messages {
    pub fn new(files: Vec<PathBuf>) -> Self {
        Self { files: files.into(), open: None }
    }

    fn next_stored(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
        loop {
            if let Some(message) = self.open.as_mut().map_or(Ok(None), |storage| storage.next(wants))? {
                return Ok(Some(message));
            }
            let Some(path) = self.files.pop_front() else { return Ok(None) };
            let name = path.file_name().unwrap_or_default().display();
            let open =
                opener(&path).ok_or_else(|| BagError::Invalid(format!("its part {name} is missing, or is no bag")))?;
            self.open = Some(open(&path)?);
        }
    }

    pub fn next(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
        let Some(mut message) = self.next_stored(wants)? else { return Ok(None) };
        let Topic { type_name, serialisation, .. } = &*message.topic;
        let stored = message.data;
        // A truncated message is left empty, for its consumer to refuse.
        message.data = match &**serialisation {
            "ros1" => ros1::to_cdr(type_name, &stored).unwrap_or_default(),
            "protobuf" => protobuf::to_cdr(type_name, &stored).unwrap_or_default(),
            _ if stored.starts_with(ZSTD) => zstd::Decoder::new(&stored[..]).and_then(read_record)?,
            _ => stored,
        };
        Ok(Some(message))
    }
}
