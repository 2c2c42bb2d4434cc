//! A `.db3` file: ROS 2's container up to Humble.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::storage::{BagError, Filter, Message, Storage, Topic};

pub const MAGIC: &[u8] = b"SQLite format 3\0";

#[derive(Clone)]
struct Database {
    connection: Arc<Mutex<Connection>>,
    topics: HashMap<i64, Arc<Topic>>,
    last_id: i64,
}

pub fn open(path: &Path) -> Result<Box<dyn Storage>, BagError> {
    Ok(Box::new(database(path)?))
}

/// A decompressed copy of the file at `original`, as it was at `modified`.
struct CachedCopy {
    original: PathBuf,
    modified: SystemTime,
    database: Database,
}

/// Opens a compressed file through a temporary copy, since SQLite needs random access. The copy is unlinked once it is
/// open, so nothing is left behind. The last one is cached, because a command opens its source several times.
pub fn open_copy(original: &Path, mut contents: impl Read) -> Result<Box<dyn Storage>, BagError> {
    static LAST: Mutex<Option<CachedCopy>> = Mutex::new(None);
    let modified = original.metadata()?.modified()?;
    let mut last = LAST.lock();
    let cached = match last.take().filter(|copy| copy.original == original && copy.modified == modified) {
        Some(cached) => cached,
        None => {
            let folder = std::env::temp_dir();
            tracing::info!("decompressing {} into {}", original.display(), folder.display());
            let mut copy = tempfile::NamedTempFile::new()?;
            std::io::copy(&mut contents, &mut copy).map_err(|source| BagError::Decompression { folder, source })?;
            CachedCopy { original: original.into(), modified, database: database(copy.path())? }
        }
    };
    Ok(Box::new(last.insert(cached).database.clone()))
}

fn database(path: &Path) -> Result<Database, BagError> {
    // Opening it as immutable keeps SQLite from writing beside it, but would ignore the write-ahead log (WAL) that a
    // killed recorder left.
    let has_log = Path::new(&std::ffi::OsString::from_iter([path.as_os_str(), "-wal".as_ref()])).exists();
    let file_uri = crate::capture::pipeline::file_uri(path).map_err(BagError::Path)?;
    let uri = format!("{file_uri}?immutable={}", u8::from(!has_log));
    let connection = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    // A recorder that was cut off leaves fewer pages than the header counts. With this, those that are there are read.
    connection.pragma_update(None, "writable_schema", true)?;
    let topic = |row: &rusqlite::Row| {
        let topic =
            Topic { name: row.get(1)?, type_name: row.get(2)?, serialisation: row.get(3)?, is_own_recording: false };
        Ok((row.get(0)?, topic.into()))
    };
    let topics =
        (connection.prepare("SELECT id, name, type, serialization_format FROM topics")?.query_map([], topic)?)
            .collect::<Result<_, _>>()?;
    Ok(Database { connection: Arc::new(connection.into()), topics, last_id: i64::MIN })
}

impl Storage for Database {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, BagError> {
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
