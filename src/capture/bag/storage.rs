//! A bag's messages, whichever container holds them and however it is split or compressed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::{mcap, protobuf, ros1, sqlite};
use crate::message::ros::{self, Kind};

/// The most bytes in a chunk or a message, once it is decompressed.
pub const MOST_RECORD: usize = 256 << 20;
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const METADATA: &str = "metadata.yaml";

pub struct Topic {
    pub name: String,
    pub type_name: String,
    /// `cdr`, `ros1` or `protobuf`, if it can be read.
    pub serialisation: String,
    /// It is of a recording that `run --record` wrote.
    pub is_ours: bool,
}

impl Topic {
    pub fn is_any(&self, kinds: &[Kind]) -> bool {
        match &*self.serialisation {
            "cdr" | "ros1" => kinds.iter().any(|kind| kind.is(&self.type_name)),
            "protobuf" => protobuf::is_picture(&self.type_name) && kinds.contains(&ros::COMPRESSED_IMAGE),
            _ => false,
        }
    }

    /// With or without the first slash.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.trim_start_matches('/') == name.trim_start_matches('/')
    }
}

pub struct Message {
    pub topic: Arc<Topic>,
    pub log_ns: u64,
    pub data: Vec<u8>,
}

/// Says whether a topic's next message is wanted.
pub type Filter<'a> = &'a mut dyn FnMut(&Topic) -> bool;
pub type Fault = Box<dyn std::error::Error>;

/// One file, read in the order in which it was written.
pub trait Storage: Send {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, Fault>;
}

type Opener = fn(&Path) -> Result<Box<dyn Storage>, Fault>;

/// By the file's first bytes, whatever it is called.
fn opener(path: &Path) -> Option<Opener> {
    let mut start = Vec::new();
    File::open(path.is_file().then_some(path)?).ok()?.take(16).read_to_end(&mut start).ok()?;
    let known: [(&[u8], Opener); 4] = [
        (::mcap::MAGIC, mcap::open),
        (sqlite::MAGIC, sqlite::open),
        (b"#ROSBAG V", ros1::open),
        (ZSTD, open_compressed),
    ];
    known.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, open)| open)
}

fn open_compressed(path: &Path) -> Result<Box<dyn Storage>, Fault> {
    let mut contents = BufReader::new(zstd::Decoder::new(File::open(path)?)?);
    match contents.fill_buf()? {
        start if start.starts_with(::mcap::MAGIC) => Ok(mcap::from_reader(contents, true)),
        start if start.starts_with(sqlite::MAGIC) => sqlite::open_copy(path, contents),
        _ => Err("it is compressed with zstd, and holds no ROS 2 bag; unpack it".into()),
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

/// The parts of the bag at `path`, in their order. There are none if it is no bag.
pub fn files(path: &Path) -> Option<Vec<PathBuf>> {
    if path.is_file() {
        return if path.ends_with(METADATA) { listed(path.parent()?) } else { opener(path).map(|_| vec![path.into()]) };
    }
    // A recorder that was killed leaves no list.
    let found = || {
        let all = crate::capture::photos::entries(path).ok()?;
        let is_of_photos = all.iter().any(|entry| crate::capture::photos::has_photo_name(entry));
        (!is_of_photos).then(|| all.into_iter().filter(|entry| opener(entry).is_some()).collect())
    };
    listed(path).or_else(found).filter(|files: &Vec<PathBuf>| !files.is_empty())
}

/// The messages of all the parts, in CDR.
pub struct Messages {
    files: VecDeque<PathBuf>,
    open: Option<Box<dyn Storage>>,
}

impl Messages {
    pub fn new(files: Vec<PathBuf>) -> Self {
        Self { files: files.into(), open: None }
    }

    fn next_stored(&mut self, wants: Filter) -> Result<Option<Message>, Fault> {
        loop {
            if let Some(message) = self.open.as_mut().map_or(Ok(None), |storage| storage.next(wants))? {
                return Ok(Some(message));
            }
            let Some(path) = self.files.pop_front() else { return Ok(None) };
            let name = path.file_name().unwrap_or_default().display();
            self.open = Some(opener(&path).ok_or(format!("its part {name} is missing, or is no bag"))?(&path)?);
        }
    }

    pub fn next(&mut self, wants: Filter) -> Result<Option<Message>, String> {
        let Some(mut message) = self.next_stored(wants).map_err(|fault| fault.to_string())? else { return Ok(None) };
        let Topic { type_name, serialisation, .. } = &*message.topic;
        let stored = message.data;
        // One that is cut short is left empty, for its reader to refuse.
        message.data = match &**serialisation {
            "ros1" => ros1::to_cdr(type_name, &stored).unwrap_or_default(),
            "protobuf" => protobuf::to_cdr(type_name, &stored).unwrap_or_default(),
            _ if stored.starts_with(ZSTD) => {
                zstd::Decoder::new(&stored[..]).and_then(read_record).map_err(|error| error.to_string())?
            }
            _ => stored,
        };
        Ok(Some(message))
    }
}

/// All that a decompressor gives, up to the limit.
pub fn read_record(reader: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MOST_RECORD as u64).read_to_end(&mut bytes).map(|_| bytes)
}
