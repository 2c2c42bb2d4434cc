//! MCAP: ROS 2's container from Iron on, and that of our own recordings.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use mcap::records::Record;
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};

use super::storage::{Fault, Filter, MOST_RECORD, Message, Storage, Topic};

/// The metadata record that holds the `version` of a recording's format.
pub const METADATA: &str = "egosense";
pub const FORMAT_VERSION: &str = "1";

struct Mcap {
    file: Box<dyn Read + Send>,
    reader: LinearReader,
    /// Its writer closed it, so a fault in it is damage and no power cut.
    closed: bool,
    is_ours: bool,
    type_names: HashMap<u16, String>,
    topics: HashMap<u16, Arc<Topic>>,
}

pub fn open(path: &Path) -> Result<Box<dyn Storage>, Fault> {
    let file = File::open(path)?;
    let mut end = [0; 8];
    let closed =
        file.read_exact_at(&mut end, file.metadata()?.len().saturating_sub(8).max(1)).is_ok() && end == mcap::MAGIC;
    Ok(from_reader(file, closed))
}

pub fn from_reader(file: impl Read + Send + 'static, closed: bool) -> Box<dyn Storage> {
    let options = LinearReaderOptions::default().with_prevalidate_chunk_crcs(true);
    let reader = LinearReader::new_with_options(options.with_record_length_limit(MOST_RECORD));
    Box::new(Mcap {
        file: Box::new(file),
        reader,
        closed,
        is_ours: false,
        type_names: HashMap::new(),
        topics: HashMap::new(),
    })
}

impl Mcap {
    fn read(&mut self, wants: Filter) -> Result<Option<Message>, Fault> {
        while let Some(event) = self.reader.next_event() {
            let record = match event? {
                LinearReadEvent::ReadRequest(wanted) => {
                    let count = self.file.read(self.reader.insert(wanted))?;
                    self.reader.notify_read(count);
                    continue;
                }
                // A power cut can leave zeros in place of the last blocks.
                LinearReadEvent::Record { opcode: 0, .. } => Err(mcap::McapError::UnexpectedEof)?,
                LinearReadEvent::Record { opcode, data } => mcap::parse_record(opcode, data)?,
            };
            match record {
                Record::Metadata(about) if about.name == METADATA => {
                    self.is_ours = true;
                    if let Some(version) = about.metadata.get("version").filter(|found| *found != FORMAT_VERSION) {
                        Err(format!("it is of version {version}, and this release reads {FORMAT_VERSION}"))?;
                    }
                }
                Record::Schema { header, .. } => drop(self.type_names.insert(header.id, header.name)),
                Record::Channel(channel) => {
                    let topic = Topic {
                        name: channel.topic,
                        type_name: self.type_names.get(&channel.schema_id).cloned().unwrap_or_default(),
                        serialisation: channel.message_encoding,
                        is_ours: self.is_ours,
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
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, Fault> {
        match self.read(wants) {
            Err(fault) if !self.closed && fault.is::<mcap::McapError>() => {
                super::warn_once("the recording was never closed, so it is read up to its last whole chunk");
                Ok(None)
            }
            read => read,
        }
    }
}
