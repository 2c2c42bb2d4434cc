//! MCAP: ROS 2's container from Iron on, and that of our own recordings.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use mcap::records::Record;
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};

use super::log_once::warn_once;
use super::storage::{BagError, Filter, MAX_RECORD_BYTES, Message, Storage, Topic};

/// The metadata record that holds the `version` of a recording's format.
pub const METADATA: &str = "egosense";
pub const FORMAT_VERSION: &str = "1";

struct Mcap {
    file: Box<dyn Read + Send>,
    reader: LinearReader,
    /// Whether its writer closed it. If so, a parse error means damage rather than a power cut.
    closed: bool,
    is_own_recording: bool,
    type_names: HashMap<u16, String>,
    topics: HashMap<u16, Arc<Topic>>,
}

pub fn open(path: &Path) -> Result<Box<dyn Storage>, BagError> {
    let file = File::open(path)?;
    let mut end = [0; 8];
    let closed =
        file.read_exact_at(&mut end, file.metadata()?.len().saturating_sub(8).max(1)).is_ok() && end == mcap::MAGIC;
    Ok(from_reader(file, closed))
}

pub fn from_reader(file: impl Read + Send + 'static, closed: bool) -> Box<dyn Storage> {
    let options = LinearReaderOptions::default().with_prevalidate_chunk_crcs(true);
    let reader = LinearReader::new_with_options(options.with_record_length_limit(MAX_RECORD_BYTES));
    Box::new(Mcap {
        file: Box::new(file),
        reader,
        closed,
        is_own_recording: false,
        type_names: HashMap::new(),
        topics: HashMap::new(),
    })
}

impl Mcap {
    fn read(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
        while let Some(event) = self.reader.next_event() {
            let record = match event? {
                LinearReadEvent::ReadRequest(wanted) => {
                    let count = self.file.read(self.reader.insert(wanted))?;
                    self.reader.notify_read(count);
                    continue;
                }
                // A power cut can leave zeros in place of the last blocks.
                LinearReadEvent::Record { opcode: 0, .. } => return Err(mcap::McapError::UnexpectedEof.into()),
                LinearReadEvent::Record { opcode, data } => mcap::parse_record(opcode, data)?,
            };
            match record {
                Record::Metadata(metadata) if metadata.name == METADATA => {
                    self.is_own_recording = true;
                    if let Some(version) = metadata.metadata.get("version").filter(|found| *found != FORMAT_VERSION) {
                        let why = format!("it is of version {version}, and this release reads {FORMAT_VERSION}");
                        return Err(BagError::Invalid(why));
                    }
                }
                Record::Schema { header, .. } => {
                    self.type_names.insert(header.id, header.name);
                }
                Record::Channel(channel) => {
                    let topic = Topic {
                        name: channel.topic,
                        type_name: self.type_names.get(&channel.schema_id).cloned().unwrap_or_default(),
                        serialisation: channel.message_encoding,
                        is_own_recording: self.is_own_recording,
                    };
                    self.topics.insert(channel.id, topic.into());
                }
                Record::Message { header, data } => {
                    if let Some(topic) = self.topics.get(&header.channel_id).filter(|topic| wants(topic)) {
                        return Ok(Some(Message { topic: topic.clone(), log_ns: header.log_time, data: data.into() }));
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Storage for Mcap {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
        match self.read(wants) {
            Err(BagError::Mcap(_)) if !self.closed => {
                warn_once("the recording was never closed, so it is read up to its last whole chunk");
                Ok(None)
            }
            read => read,
        }
    }
}
