//! A `.db3` file: ROS 2's container up to Humble.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::storage::{Fault, Filter, Message, Storage, Topic};

pub const MAGIC: &[u8] = b"SQLite format 3\0";

#[derive(Clone)]
struct Database {
    connection: Arc<Mutex<Connection>>,
    topics: HashMap<i64, Arc<Topic>>,
    last_id: i64,
}

pub fn open(path: &Path) -> Result<Box<dyn Storage>, Fault> {
    Ok(Box::new(database(path)?))
}

/// For a compressed file, since SQLite needs a whole one. The copy loses its name once it is open, so nothing is left
/// behind. The last one is kept open, because a command opens its source several times.
pub fn open_copy(original: &Path, mut contents: impl Read) -> Result<Box<dyn Storage>, Fault> {
    static LAST: Mutex<Option<((PathBuf, SystemTime), Database)>> = Mutex::new(None);
    let key = (original.into(), original.metadata()?.modified()?);
    let mut last = LAST.lock();
    let kept = match last.take().filter(|(known, _)| *known == key) {
        Some(kept) => kept,
        None => {
            let folder = std::env::temp_dir();
            tracing::info!("decompressing {} into {}", original.display(), folder.display());
            let mut copy = tempfile::NamedTempFile::new()?;
            std::io::copy(&mut contents, &mut copy)
                .map_err(|error| format!("it cannot be decompressed into {}: {error}", folder.display()))?;
            (key, database(copy.path())?)
        }
    };
    Ok(Box::new(last.insert(kept).1.clone()))
}

fn database(path: &Path) -> Result<Database, Fault> {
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
    Ok(Database { connection: Arc::new(connection.into()), topics, last_id: i64::MIN })
}

impl Storage for Database {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, Fault> {
        let connection = self.connection.lock();
        let mut next =
            connection.prepare_cached("SELECT id, topic_id FROM messages WHERE id > ? ORDER BY id LIMIT 1")?;
        while let Some((id, topic)) = next.query_row([self.last_id], |row| <(i64, i64)>::try_from(row)).optional()? {
            self.last_id = id;
            if let Some(topic) = self.topics.get(&topic).filter(|topic| wants(topic)) {
                let mut whole = connection.prepare_cached("SELECT timestamp, data FROM messages WHERE id = ?")?;
                let (log_ns, data) = whole.query_row([id], |row| <(i64, Vec<u8>)>::try_from(row))?;
                return Ok(Some(Message { topic: topic.clone(), log_ns: log_ns as u64, data }));
            }
        }
        Ok(None)
    }
}
