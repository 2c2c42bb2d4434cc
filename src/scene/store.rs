//! Memory on disk: one SQLite file, changed only by whole transactions. docs/memory.md gives the format.

use std::collections::HashMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use half::f16;
use rusqlite::{Connection, Row, params};

use super::memory::{Keyframe, Memory, Networks};
use super::sight::{MOST_BOXES, Sight};
use crate::nets::detector::Detection;
use crate::space::Located;
use crate::{Error, Rect, Result};

const FORMAT_VERSION: u32 = 2;
pub const FILE: &str = "memory.sqlite";
/// Format 1. A new file is made in it too, and then migrated.
const SCHEMA: &str = "
    CREATE TABLE about (detector TEXT, budget INTEGER, added INTEGER, watched_s REAL, measured_s REAL);
    CREATE TABLE sights (id INTEGER PRIMARY KEY, aspect REAL, boxes BLOB, embeddings BLOB, palettes BLOB,
        thumbnail BLOB, jpeg BLOB, t REAL, stamp_ns INTEGER);
    CREATE TABLE keyframes (number INTEGER PRIMARY KEY, t REAL, stamp_ns INTEGER, until REAL, repeated REAL,
        sight INTEGER, movers TEXT, path BLOB, located TEXT);
    CREATE INDEX by_sight ON keyframes (sight);
    CREATE TABLE events (json TEXT);";
/// From format 1 to 2. A null `whole` means that the detector has yet to look at the picture.
const MIGRATION: &str = "
    ALTER TABLE about ADD verifier TEXT;
    ALTER TABLE sights ADD revision INTEGER DEFAULT 0;
    ALTER TABLE sights ADD sharpness REAL;
    ALTER TABLE sights ADD whole INTEGER;
    ALTER TABLE sights ADD instances BLOB DEFAULT x'';
    ALTER TABLE sights ADD missed BLOB DEFAULT x'';
    ALTER TABLE sights ADD zooms BLOB DEFAULT x'';
    ALTER TABLE sights ADD cropped BLOB DEFAULT x'';
    ALTER TABLE sights ADD crops BLOB DEFAULT x'';
    UPDATE sights SET whole = length(boxes) / 28;
    PRAGMA user_version = 2;";
/// Deleted rows are overwritten, and their pages given back. The folder is flushed too when a journal goes.
const SETTINGS: &str = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA temp_store = MEMORY;";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub struct Store {
    connection: Connection,
    path: PathBuf,
    /// Held for as long as it is open.
    _folder: File,
}

fn connect(path: &Path, budget: usize) -> Outcome<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(SETTINGS)?;
    let number = |query| connection.query_row(query, [], |row| row.get::<_, u32>(0));
    match (number("PRAGMA user_version")?, number("SELECT count(*) FROM sqlite_schema")?) {
        (0, 0) => {
            connection.execute_batch(&format!("PRAGMA auto_vacuum = FULL; BEGIN; {SCHEMA} {MIGRATION}"))?;
            connection.execute("INSERT INTO about VALUES (NULL, ?, 0, 0, 0, NULL)", [budget as i64])?;
            connection.execute_batch("COMMIT")?;
        }
        (1, _) => connection.execute_batch(&format!("BEGIN; {MIGRATION} COMMIT;"))?,
        (FORMAT_VERSION, _) => {}
        (version, _) => Err(format!("its format is version {version}, and this release reads up to {FORMAT_VERSION}"))?,
    }
    Ok(connection)
}

fn values<T: bytemuck::Pod>(row: &Row, column: &str) -> Outcome<Vec<T>> {
    let bytes = row.get_ref(column)?.as_blob()?;
    if bytes.len() % size_of::<T>() != 0 {
        Err(format!("a row's {column} is cut short"))?;
    }
    Ok(pod_collect_to_vec(bytes))
}

fn bytes<T: bytemuck::Pod>(values: &[T]) -> &[u8] {
    cast_slice(values)
}

fn read_sight(row: &Row) -> Outcome<Sight> {
    let (fields, embeddings) = (values::<[f32; 7]>(row, "boxes")?, values::<f16>(row, "embeddings")?);
    let (palettes, width) = (values(row, "palettes")?, embeddings.len() / fields.len().max(1));
    let (whole, instances) = (row.get::<_, Option<u8>>("whole")?.map(usize::from), values::<u64>(row, "instances")?);
    let (cropped, crops) = (values::<u8>(row, "cropped")?, values::<f16>(row, "crops")?);
    let crops = crops.chunks((crops.len() / cropped.len().max(1)).max(1)).map(Box::from);
    let is_linked = instances.len() == fields.len() || (instances.is_empty() && whole == Some(fields.len()));
    let is_indexed = whole.unwrap_or(0) <= fields.len() && cropped.iter().all(|&at| usize::from(at) < fields.len());
    let is_embedded = palettes.len() == fields.len() && (width == 0) == fields.is_empty();
    if fields.len() > MOST_BOXES || !is_embedded || !is_linked || !is_indexed {
        Err("a picture's boxes do not add up")?;
    }
    let detection = |([x0, y0, x1, y1, shift, scale, best_logit], embedding): ([f32; 7], &[f16])| Detection {
        rect: Rect([x0, y0, x1, y1]),
        embedding: embedding.into(),
        best_logit,
        shift,
        scale,
    };
    Ok(Sight {
        id: row.get::<_, i64>("id")? as u64,
        taken: (row.get("t")?, row.get::<_, i64>("stamp_ns")? as u64),
        aspect: row.get("aspect")?,
        boxes: fields.into_iter().zip(embeddings.chunks(width.max(1))).map(detection).collect(),
        palettes,
        sharpness: row.get("sharpness")?,
        is_examined: whole.is_some(),
        whole: whole.unwrap_or(0),
        instances,
        missed: values(row, "missed")?,
        zooms: values(row, "zooms")?.into_iter().map(Rect).collect(),
        crops: cropped.into_iter().map(usize::from).zip(crops).collect(),
        revision: row.get("revision")?,
        jpeg: row.get("jpeg")?,
        thumbnail: row.get("thumbnail")?,
    })
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let lock = made.and_then(|()| File::open(folder)).map_err(Error::at(folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Memory(format!(
                "the memory in {} is in use; ask the runtime that has it, or stop that first",
                folder.display()
            )),
            TryLockError::Error(error) => Error::at(folder)(error),
        })?;
        // SQLite would take a relative path that starts with `file:` for a URI.
        let path = std::path::absolute(folder.join(FILE)).map_err(Error::at(folder))?;
        let connection = connect(&path, super::budget::bytes(None)).map_err(|why| fault(&path, "opened", &*why))?;
        Ok(Self { connection, path, _folder: lock })
    }

    fn each(&self, query: &str, mut take: impl FnMut(&Row) -> Outcome<()>) -> Outcome<()> {
        let mut statement = self.connection.prepare(query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    fn read(&self, memory: &mut Memory) -> Outcome<()> {
        let (mut sights, movements) = (HashMap::new(), &mut memory.movements);
        self.each("SELECT * FROM about", |row| {
            (memory.budget, memory.added) = (row.get::<_, i64>("budget")? as usize, row.get::<_, i64>("added")? as u64);
            (movements.watched_s, movements.measured_s) = (row.get("watched_s")?, row.get("measured_s")?);
            let [detector, verifier] = ["detector", "verifier"].map(|column| row.get::<_, Option<String>>(column));
            memory.networks =
                Networks { detector: detector?.unwrap_or_default(), verifier: verifier?.unwrap_or_default() };
            Ok(())
        })?;
        self.each("SELECT * FROM sights", |row| {
            sights.insert(row.get::<_, i64>("id")?, Arc::new(read_sight(row)?));
            Ok(())
        })?;
        self.each("SELECT * FROM keyframes ORDER BY number", |row| {
            movements.path.0.extend(values::<super::Step>(row, "path")?);
            movements.t = movements.path.0.last().map_or(0.0, |step| step.t).max(row.get("until")?);
            let sight = sights.get(&row.get("sight")?).ok_or("a keyframe's picture is missing")?.clone();
            let mut located: Option<Box<Located>> = serde_json::from_str(row.get_ref("located")?.as_str()?)?;
            if let Some(located) = located.as_mut().filter(|located| located.boxes.is_empty()) {
                located.boxes = sight.boxes.iter().map(|seen| seen.rect).collect();
            }
            memory.keyframes.push(Keyframe {
                number: row.get::<_, i64>("number")? as u64,
                t: row.get("t")?,
                stamp_ns: row.get::<_, i64>("stamp_ns")? as u64,
                until: row.get("until")?,
                movers: serde_json::from_str(row.get_ref("movers")?.as_str()?)?,
                repeated: row.get("repeated")?,
                located,
                sight,
                surround: None,
            });
            Ok(())
        })?;
        self.each("SELECT json FROM events ORDER BY rowid", |row| {
            let event: crate::Event = serde_json::from_str(row.get_ref(0)?.as_str()?)?;
            movements.t = movements.t.max(event.end);
            movements.ended.push_back(event);
            Ok(())
        })?;
        let arrival = |newest: &Keyframe| newest.stamp_ns.saturating_add(((movements.t - newest.t) * 1e9) as u64);
        movements.arrived_ns = memory.keyframes.last().map_or(0, arrival);
        Ok(())
    }

    fn write_sight(&self, sight: &Sight) -> Outcome<()> {
        let mut stored = self.connection.prepare_cached("SELECT 1 FROM sights WHERE id = ? AND revision = ?")?;
        if stored.exists([sight.id as i64, sight.revision.into()])? {
            return Ok(());
        }
        let fields = |seen: &Detection| seen.rect.0.into_iter().chain([seen.shift, seen.scale, seen.best_logit]);
        let boxes: Vec<f32> = sight.boxes.iter().flat_map(fields).collect();
        let embeddings: Vec<f16> = sight.boxes.iter().flat_map(|seen| &seen.embedding).copied().collect();
        let (t, stamp_ns) = (sight.taken.0, sight.taken.1 as i64);
        let zooms: Vec<[f32; 4]> = sight.zooms.iter().map(|region| region.0).collect();
        let cropped: Vec<u8> = sight.crops.keys().map(|&index| index as u8).collect();
        let crops: Vec<f16> = sight.crops.values().flatten().copied().collect();
        self.connection.execute(
            "INSERT OR REPLACE INTO sights VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                sight.id as i64,
                sight.aspect,
                bytes(&boxes),
                bytes(&embeddings),
                bytes(&sight.palettes),
                sight.thumbnail,
                sight.jpeg,
                t,
                stamp_ns,
                sight.revision,
                sight.sharpness,
                sight.is_examined.then_some(sight.whole as i64),
                bytes(&sight.instances),
                bytes(&sight.missed),
                bytes(&zooms),
                cropped,
                bytes(&crops)
            ],
        )?;
        Ok(())
    }

    fn write(&self, memory: &Memory) -> Outcome<()> {
        let (change, movements) = (self.connection.unchecked_transaction()?, &memory.movements);
        for &number in &memory.unsaved {
            let Some(index) = memory.numbered(number) else {
                change.execute("DELETE FROM keyframes WHERE number = ?", [number as i64])?;
                continue;
            };
            let Keyframe { t, stamp_ns, until, movers, repeated, sight, located, .. } = &memory.keyframes[index];
            self.write_sight(sight)?;
            let end = if index + 1 == memory.keyframes.len() { f64::MAX } else { *t };
            let (path, movers) =
                (movements.path.between(memory.time_before(index), end), serde_json::to_string(movers)?);
            change.execute(
                "INSERT OR REPLACE INTO keyframes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    number as i64,
                    t,
                    *stamp_ns as i64,
                    until,
                    repeated,
                    sight.id as i64,
                    movers,
                    bytes(path),
                    serde_json::to_string(located)?
                ],
            )?;
        }
        change.execute("DELETE FROM sights WHERE id NOT IN (SELECT sight FROM keyframes)", [])?;
        let saved = movements.ended.len() - movements.unsaved;
        let older = "DELETE FROM events WHERE rowid NOT IN (SELECT rowid FROM events ORDER BY rowid DESC LIMIT ?)";
        change.execute(older, [saved as i64])?;
        for event in movements.ended.range(saved..) {
            change.execute("INSERT INTO events VALUES (?)", [serde_json::to_string(event)?])?;
        }
        change.execute(
            "UPDATE about SET budget = ?, added = ?, watched_s = ?, measured_s = ?",
            params![memory.budget as i64, memory.added as i64, movements.watched_s, movements.measured_s],
        )?;
        let Networks { detector, verifier } = &memory.networks;
        change.execute("UPDATE about SET detector = ?, verifier = ?", [detector, verifier])?;
        Ok(change.commit()?)
    }

    /// Fills an empty memory.
    pub fn load(&self, memory: &mut Memory) -> Result<()> {
        self.read(memory).map_err(|why| fault(&self.path, "read", &*why))
    }

    /// Writes what has changed.
    #[tracing::instrument(name = "save", level = "debug", skip_all)]
    pub fn save(&self, memory: &Memory) -> Result<()> {
        self.write(memory).map_err(|why| fault(&self.path, "written", &*why))
    }
}

fn fault(path: &Path, done: &str, why: &dyn std::error::Error) -> Error {
    Error::Memory(format!("the memory {} cannot be {done}: {why}", path.display()))
}
