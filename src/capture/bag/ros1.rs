//! A ROS 1 bag of version 2.0, and its messages' serialisation.
//!
//! The `rosbag` crate needs the index at a bag's end, and panics on one that was cut short or never closed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, ErrorKind, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use byteorder::{LittleEndian, ReadBytesExt};

use super::log_once::warn_once;
use super::storage::{BagError, Filter, Message, Storage, Topic, read_record};
use crate::message::ros;

const MAGIC: &[u8; 13] = b"#ROSBAG V2.0\n";
/// The values of a record's `op` field.
const MESSAGE: u8 = 2;
const CHUNK: u8 = 5;
const CONNECTION: u8 = 7;

/// Reads a block of bytes that is prefixed with its length.
fn block(reader: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let length = reader.read_u32::<LittleEndian>()?;
    let bytes = read_record(reader.take(length.into()))?;
    if bytes.len() == length as usize { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// The value in a list of `name=value` blocks. It is empty if there is none.
fn field(mut fields: &[u8], name: &str) -> Vec<u8> {
    let mut all = std::iter::from_fn(|| block(&mut fields).ok());
    all.find_map(|field| Some(field.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec())).unwrap_or_default()
}

/// Reads a record's header and its data. Returns `None` at the end.
fn record(reader: &mut impl BufRead) -> std::io::Result<Option<[Vec<u8>; 2]>> {
    Ok(if reader.fill_buf()?.is_empty() { None } else { Some([block(reader)?, block(reader)?]) })
}

struct Bag {
    file: BufReader<File>,
    /// Where its messages end. It is 0 until its writer closes it.
    index_position: u64,
    chunk: Cursor<Vec<u8>>,
    topics: HashMap<Vec<u8>, Arc<Topic>>,
}

pub fn open(path: &Path) -> Result<Box<dyn Storage>, BagError> {
    let mut file = BufReader::new(File::open(path)?);
    let mut magic = [0; MAGIC.len()];
    file.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(BagError::Invalid(
            "it is a ROS 1 bag from before version 2.0; convert it with `rosbag fix`".into(),
        ));
    }
    let [header, _] = record(&mut file)?.ok_or_else(|| BagError::Invalid("it has no header".into()))?;
    if !field(&header, "encryptor").is_empty() {
        return Err(BagError::Invalid("it is encrypted; open it with `rosbag decrypt`".into()));
    }
    let index_position = field(&header, "index_pos").as_slice().read_u64::<LittleEndian>()?;
    Ok(Box::new(Bag { file, index_position, chunk: Cursor::default(), topics: HashMap::new() }))
}

impl Bag {
    fn read(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
        loop {
            let [header, data] = match record(&mut self.chunk)? {
                Some(inner) => inner,
                None if self.file.stream_position()? == self.index_position => return Ok(None),
                None => record(&mut self.file)?.ok_or_else(|| BagError::Invalid("it is cut short".into()))?,
            };
            let text = |fields: &[u8], name| String::from_utf8_lossy(&field(fields, name)).into_owned();
            match field(&header, "op")[..] {
                [CHUNK] => {
                    self.chunk = Cursor::new(match &*text(&header, "compression") {
                        "none" => data,
                        "bz2" => read_record(bzip2::read::BzDecoder::new(&data[..]))?,
                        "lz4" => read_record(lz4::Decoder::new(&data[..])?)?,
                        other => {
                            return Err(BagError::Invalid(format!("its compression, {other:?}, is not bz2 or lz4")));
                        }
                    });
                }
                [CONNECTION] => {
                    let name = text(&header, "topic");
                    let type_name = text(&data, "type");
                    let topic = Topic { name, type_name, serialisation: "ros1".into(), is_own_recording: false };
                    self.topics.insert(field(&header, "conn"), topic.into());
                }
                [MESSAGE] => {
                    if let Some(topic) = self.topics.get(&field(&header, "conn")).filter(|topic| wants(topic)) {
                        let mut time = [0; 2];
                        field(&header, "time").as_slice().read_u32_into::<LittleEndian>(&mut time)?;
                        let log_ns = u64::from(time[0]) * 1_000_000_000 + u64::from(time[1]);
                        return Ok(Some(Message { topic: topic.clone(), log_ns, data }));
                    }
                }
                _ => {}
            }
        }
    }
}

impl Storage for Bag {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
        match self.read(wants) {
            Err(_) if self.index_position == 0 => {
                warn_once("the bag was never closed, so it is read up to its last whole record");
                Ok(None)
            }
            read => read,
        }
    }
}

/// The fields of the messages that are read. Their order is the same in both versions of ROS.
#[derive(Clone, Copy)]
enum Field {
    Header,
    Byte,
    U32,
    Text,
    Bytes,
    Floats(usize),
    /// Any number of these fields.
    List(&'static [Field]),
}

/// Converts ROS 1's serialisation to CDR, which aligns numbers and ends a string with a zero. ROS 2's header also has
/// no sequence number.
struct Transcoder<'a> {
    from: &'a [u8],
    to: Vec<u8>,
}

impl Transcoder<'_> {
    fn align(&mut self, size: usize) {
        self.to.resize(self.to.len().next_multiple_of(size), 0);
    }

    fn copy(&mut self, count: usize) -> Option<()> {
        self.to.extend(self.from.split_off(..count)?);
        Some(())
    }

    /// Reads and returns a `u32`, and writes it increased by `added`.
    fn copy_u32(&mut self, added: u32) -> Option<usize> {
        let number = self.from.read_u32::<LittleEndian>().ok()?;
        self.align(4);
        self.to.extend(number.checked_add(added)?.to_le_bytes());
        Some(number as usize)
    }

    fn fields(&mut self, fields: &[Field]) -> Option<()> {
        for field in fields {
            match *field {
                Field::Header => {
                    let _sequence_number = self.from.split_off(..4)?;
                    self.fields(&[Field::U32, Field::U32, Field::Text])?;
                }
                Field::Byte => self.copy(1)?,
                Field::U32 => {
                    self.copy_u32(0)?;
                }
                Field::Text => {
                    let length = self.copy_u32(1)?;
                    self.copy(length)?;
                    self.to.push(0);
                }
                Field::Bytes => {
                    let length = self.copy_u32(0)?;
                    self.copy(length)?;
                }
                Field::Floats(count) => {
                    self.align(8);
                    self.copy(8 * count)?;
                }
                Field::List(item) => {
                    for _ in 0..self.copy_u32(0)? {
                        self.fields(item)?;
                    }
                }
            }
        }
        Some(())
    }
}

/// Converts a message to CDR. Returns `None` if it is truncated, or of a type that is not read.
pub fn to_cdr(type_name: &str, message: &[u8]) -> Option<Vec<u8>> {
    use Field::*;
    let layouts: [(ros::Kind, &[Field]); 8] = [
        (ros::IMAGE, &[Header, U32, U32, Text, Byte, U32, Bytes]),
        (ros::COMPRESSED_IMAGE, &[Header, Text, Bytes]),
        (ros::COMPRESSED_VIDEO, &[U32, U32, Text, Bytes, Text]),
        (
            ros::CAMERA_INFO,
            &[Header, U32, U32, Text, List(&[Floats(1)]), Floats(9 + 9 + 12), U32, U32, U32, U32, U32, U32],
        ),
        (ros::POSE_STAMPED, &[Header, Floats(7)]),
        (ros::POSE_WITH_COVARIANCE, &[Header, Floats(7 + 36)]),
        (ros::ODOMETRY, &[Header, Text, Floats(7 + 36 + 6 + 36)]),
        (ros::TRANSFORMS, &[List(&[Header, Text, Floats(7)])]),
    ];
    let mut transcoder = Transcoder { from: message, to: Vec::new() };
    let (_, fields) = layouts.iter().find(|(kind, _)| kind.is(type_name))?;
    transcoder.fields(fields)?;
    Some([&ros::ENCAPSULATION[..], &transcoder.to].concat())
}
