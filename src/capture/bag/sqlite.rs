//! A `.db3` file: ROS 2's container up to Humble.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::storage::{Fault, Filter, Message, Storage, Topic};

struct Database {
    connection: Connection,
    topics: HashMap<i64, Arc<Topic>>,
    last_id: i64,
}

pub fn open(path: &Path) -> Result<Box<dyn Storage>, Fault> {
    // Unless it is immutable, SQLite writes beside it. But then the log that a killed recorder left would be ignored.
    let has_log = Path::new(&std::ffi::OsString::from_iter([path.as_os_str(), "-wal".as_ref()])).exists();
    let uri = format!("{}?immutable={}", crate::capture::pipeline::file_uri(path)?, u8::from(!has_log));
    let connection = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    // A recorder that was cut off leaves fewer pages than the header counts. With this, those that are there are read.
    connection.pragma_update(None, "writable_schema", true)?;
    let topic = |row: &rusqlite::Row| {
        let topic = Topic { name: row.get(1)?, type_name: row.get(2)?, serialisation: row.get(3)?, is_ours: false };
        Ok((row.get(0)?, topic.into()))
    };
    let topics =
        (connection.prepare("SELECT id, name, type, serialization_format FROM topics")?.query_map([], topic)?)
            .collect::<Result<_, _>>()?;
    Ok(Box::new(Database { connection, topics, last_id: i64::MIN }))
}

impl Storage for Database {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, Fault> {
        let mut next =
            self.connection.prepare_cached("SELECT id, topic_id FROM messages WHERE id > ? ORDER BY id LIMIT 1")?;
        while let Some((id, topic)) = next.query_row([self.last_id], |row| <(i64, i64)>::try_from(row)).optional()? {
            self.last_id = id;
            if let Some(topic) = self.topics.get(&topic).filter(|topic| wants(topic)) {
                let mut whole = self.connection.prepare_cached("SELECT timestamp, data FROM messages WHERE id = ?")?;
                let (log_ns, data) = whole.query_row([id], |row| <(i64, Vec<u8>)>::try_from(row))?;
                return Ok(Some(Message { topic: topic.clone(), log_ns: log_ns as u64, data }));
            }
        }
        Ok(None)
    }
}
