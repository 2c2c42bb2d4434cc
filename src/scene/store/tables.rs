//! Reads and writes the SQLite tables, which change only by whole transactions. docs/memory.md describes the format.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use half::f16;
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::data::{Loaded, NetworkDigests, Snapshot, SourceFile};
use super::error::{StoreError, StoreResult};
use super::pages::{Pages, Record};
use crate::nets::detector::Detection;
use crate::scene::budget;
use crate::scene::camera_path::PathStep;
use crate::scene::keyframe::{self, Keyframe};
use crate::scene::observation::{CaptureTime, MAX_BOXES, Observation};
use crate::space::Located;
use crate::{Event, Rect};

pub const FORMAT_VERSION: u32 = 2;
/// The schema of format 1. A new file is created with it too, and then migrated.
///
/// The table `sights` holds the [`Observation`]s, and `keyframes.sight` is an observation's id.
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
/// A memory has this table once a file has been added to it.
const FILES: &str = "CREATE TABLE IF NOT EXISTS files (digest TEXT, start REAL, end REAL, keyframes INTEGER);";

/// One element of the `boxes` blob, which takes 28 bytes. The fields are those of [`Detection`].
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct StoredBox {
    corners: [f32; 4],
    shift: f32,
    scale: f32,
    best_logit: f32,
}

impl StoredBox {
    fn new(detection: &Detection) -> Self {
        let Detection { rect, shift, scale, best_logit, .. } = *detection;
        Self { corners: rect.0, shift, scale, best_logit }
    }

    fn with_embedding(self, embedding: &[f16]) -> Detection {
        let Self { corners, shift, scale, best_logit } = self;
        Detection { rect: Rect(corners), embedding: embedding.into(), best_logit, shift, scale }
    }
}

fn query_u32(connection: &Connection, query: &str) -> StoreResult<u32> {
    Ok(connection.query_row(query, [], |row| row.get(0))?)
}

/// The format version, or `None` for an empty database.
pub fn version(connection: &Connection) -> StoreResult<Option<u32>> {
    let version = query_u32(connection, "PRAGMA user_version")?;
    Ok((version > 0 || query_u32(connection, "SELECT count(*) FROM sqlite_schema")? > 0).then_some(version))
}

pub fn create(connection: &Connection) -> StoreResult<()> {
    Ok(connection.execute_batch(&format!("PRAGMA auto_vacuum = FULL; BEGIN; {SCHEMA} {MIGRATION} COMMIT;"))?)
}

pub fn migrate(connection: &Connection) -> StoreResult<()> {
    if query_u32(connection, "PRAGMA user_version")? == 1 {
        connection.execute_batch(&format!("BEGIN; {MIGRATION} COMMIT;"))?;
    }
    Ok(())
}

/// Finds damage that reading would not.
pub fn check(connection: &Connection, pages: &Pages) -> StoreResult<()> {
    // SQLite does not notice a zeroed overflow page at the end of a long row. Only a free page may be blank.
    let has_free_pages = query_u32(connection, "PRAGMA freelist_count")? > 0;
    if let Some(blank) = pages.first_blank().filter(|_| !has_free_pages) {
        return Err(StoreError::LostPage(blank));
    }
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(()),
        report => Err(StoreError::IntegrityCheck(report.lines().next_back().unwrap_or_default().into())),
    }
}

/// Reads a blob as an array of `T`.
fn values<T: bytemuck::Pod>(row: &Row, column: &'static str) -> StoreResult<Vec<T>> {
    let bytes = row.get_ref(column)?.as_blob()?;
    if bytes.len() % size_of::<T>() != 0 {
        return Err(StoreError::TruncatedBlob(column));
    }
    Ok(pod_collect_to_vec(bytes))
}

fn bytes<T: bytemuck::Pod>(values: &[T]) -> &[u8] {
    cast_slice(values)
}

fn read_observation(row: &Row) -> StoreResult<Observation> {
    let stored_boxes = values::<StoredBox>(row, "boxes")?;
    let embeddings = values::<f16>(row, "embeddings")?;
    let palettes = values(row, "palettes")?;
    let width = embeddings.len() / stored_boxes.len().max(1);
    let whole = row.get::<_, Option<u8>>("whole")?.map(usize::from);
    let instances = values::<u64>(row, "instances")?;
    let cropped = values::<u8>(row, "cropped")?;
    let crops = values::<f16>(row, "crops")?;
    let crops = crops.chunks((crops.len() / cropped.len().max(1)).max(1)).map(Box::from);
    let is_linked =
        instances.len() == stored_boxes.len() || (instances.is_empty() && whole == Some(stored_boxes.len()));
    let is_indexed =
        whole.unwrap_or(0) <= stored_boxes.len() && cropped.iter().all(|&at| usize::from(at) < stored_boxes.len());
    let is_embedded = palettes.len() == stored_boxes.len() && (width == 0) == stored_boxes.is_empty();
    if stored_boxes.len() > MAX_BOXES || !is_embedded || !is_linked || !is_indexed {
        return Err(StoreError::InconsistentBoxes);
    }
    let boxes = stored_boxes.iter().zip(embeddings.chunks(width.max(1)));
    Ok(Observation {
        id: row.get::<_, i64>("id")? as u64,
        captured: CaptureTime { t: row.get("t")?, stamp_ns: row.get::<_, i64>("stamp_ns")? as u64 },
        aspect: row.get("aspect")?,
        boxes: boxes.map(|(stored, embedding)| stored.with_embedding(embedding)).collect(),
        palettes,
        sharpness: row.get("sharpness")?,
        is_examined: whole.is_some(),
        whole_picture_boxes: whole.unwrap_or(0),
        instances,
        missed: values(row, "missed")?,
        zooms: values(row, "zooms")?.into_iter().map(Rect).collect(),
        crops: cropped.into_iter().map(usize::from).zip(crops).collect(),
        revision: row.get("revision")?,
        jpeg: row.get("jpeg")?,
        thumbnail: row.get("thumbnail")?,
    })
}

fn read_about(row: &Row, memory: &mut Loaded) -> StoreResult<()> {
    memory.budget = row.get::<_, i64>("budget")? as usize;
    memory.next_number = row.get::<_, i64>("added")? as u64;
    memory.movements.watched_s = row.get("watched_s")?;
    memory.movements.measured_s = row.get("measured_s")?;
    let detector: Option<String> = row.get("detector")?;
    let verifier: Option<String> = row.get("verifier")?;
    memory.networks = NetworkDigests { detector: detector.unwrap_or_default(), verifier: verifier.unwrap_or_default() };
    Ok(())
}

fn read_keyframe(row: &Row, observations: &BTreeMap<u64, Arc<Observation>>) -> StoreResult<Keyframe> {
    let observation =
        observations.get(&(row.get::<_, i64>("sight")? as u64)).ok_or(StoreError::MissingObservation)?.clone();
    let mut located: Option<Box<Located>> = serde_json::from_str(row.get_ref("located")?.as_str()?)?;
    if let Some(located) = located.as_mut().filter(|located| located.boxes.is_empty()) {
        located.boxes = observation.boxes.iter().map(|detection| detection.rect).collect();
    }
    Ok(Keyframe {
        number: row.get::<_, i64>("number")? as u64,
        t: row.get("t")?,
        stamp_ns: row.get::<_, i64>("stamp_ns")? as u64,
        until: row.get("until")?,
        movers: serde_json::from_str(row.get_ref("movers")?.as_str()?)?,
        repeated: row.get("repeated")?,
        located,
        observation,
        spatial: None,
    })
}

/// Rebuilds the keyframe that first showed an observation, for when that keyframe's row is lost.
fn first_keyframe_of(observation: Arc<Observation>) -> Keyframe {
    let CaptureTime { t, stamp_ns } = observation.captured;
    let movers = Default::default();
    Keyframe {
        number: observation.id,
        t,
        stamp_ns,
        until: t,
        movers,
        repeated: 0.0,
        located: None,
        observation,
        spatial: None,
    }
}

/// Fills an empty `memory`. It skips rows that cannot be used, and returns the error of the first such row.
pub fn read(connection: &Connection, memory: &mut Loaded) -> StoreResult<Option<StoreError>> {
    let mut fault = None;
    let mut for_each_row = |query: &str, read_row: &mut dyn FnMut(&Row) -> StoreResult<()>| -> StoreResult<()> {
        let mut statement = connection.prepare(query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if let Err(cause) = read_row(row) {
                fault.get_or_insert(cause);
            }
        }
        Ok(())
    };
    for_each_row("SELECT * FROM about", &mut |row| read_about(row, memory))?;
    let mut observations = BTreeMap::new();
    for_each_row("SELECT * FROM sights", &mut |row| {
        let observation = read_observation(row)?;
        observations.insert(observation.id, Arc::new(observation));
        Ok(())
    })?;
    for_each_row("SELECT * FROM keyframes ORDER BY number", &mut |row| {
        memory.movements.path.steps.extend(values::<PathStep>(row, "path")?);
        memory.keyframes.push(read_keyframe(row, &observations)?);
        Ok(())
    })?;
    for_each_row("SELECT json FROM events ORDER BY rowid", &mut |row| {
        memory.movements.ended.push_back(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
        Ok(())
    })?;
    if connection.table_exists(None, "files")? {
        for_each_row("SELECT * FROM files ORDER BY start", &mut |row| {
            let span = row.get("start")?..=row.get("end")?;
            memory.files.push(SourceFile { digest: row.get("digest")?, span, keyframes: row.get("keyframes")? });
            Ok(())
        })?;
    }

    // An observation has its own time, so it can be kept even if its keyframe's row is lost.
    let shown: HashSet<u64> = memory.keyframes.iter().map(|keyframe| keyframe.id).collect();
    memory.keyframes.extend(
        observations.into_values().filter(|observation| !shown.contains(&observation.id)).map(first_keyframe_of),
    );
    memory.keyframes.sort_by_key(|keyframe| keyframe.number);

    let movements = &mut memory.movements;
    let ends = movements.ended.iter().map(|event| event.end).chain(movements.path.steps.last().map(|step| step.t));
    movements.t = ends.chain(memory.keyframes.last().map(|newest| newest.until)).fold(0.0, f64::max);
    if let Some(newest) = memory.keyframes.last() {
        movements.arrived_ns = newest.stamp_ns.saturating_add(((movements.t - newest.t) * 1e9) as u64);
        memory.next_number = memory.next_number.max(newest.number.saturating_add(1));
    }
    Ok(fault)
}

/// Inserts a salvaged row of either format. Its table is inferred from the number and the types of its columns.
fn restore_record(connection: &Connection, Record { rowid, mut values }: Record) -> StoreResult<()> {
    let (table, has_key) = match &values[..] {
        [Value::Text(_)] => ("events", false),
        [_, _, _, _] => ("files", false),
        [_, Value::Integer(_), _, _, _] | [_, Value::Integer(_), _, _, _, _] => ("about", false),
        [Value::Null, _, Value::Blob(_), ..] => ("sights", true),
        [Value::Null, _, Value::Integer(_), ..] => ("keyframes", true),
        _ => return Ok(()),
    };
    let is_format_1 = table == "sights" && values.len() == 9;
    let everything = connection.prepare_cached(&format!("SELECT * FROM {table}"))?;
    let mut columns: Vec<&str> = everything.column_names().collect();
    if has_key {
        values[0] = rowid.into();
    } else {
        values.insert(0, rowid.into());
        columns.insert(0, "rowid");
    }
    let Some(columns) = columns.get(..values.len()) else { return Ok(()) };
    let placeholders = vec!["?"; values.len()].join(", ");
    let insert = format!("INSERT OR IGNORE INTO {table} ({}) VALUES ({placeholders})", columns.join(", "));
    connection.execute(&insert, params_from_iter(values))?;
    if is_format_1 {
        connection.execute("UPDATE sights SET whole = length(boxes) / 28 WHERE id = ?", [rowid])?;
    }
    Ok(())
}

/// Fills an empty `memory` with every intact row, without opening the file as a database.
pub fn salvage(pages: &Pages, memory: &mut Loaded) -> StoreResult<()> {
    let connection = Connection::open_in_memory()?;
    create(&connection)?;
    connection.execute_batch(FILES)?;
    pages.records().try_for_each(|record| restore_record(&connection, record))?;
    read(&connection, memory)?;
    if query_u32(&connection, "SELECT count(*) FROM about")? == 0 {
        // The stored budget is lost, and the default must not evict what was salvaged.
        let used = budget::used_bytes(&memory.keyframes, &memory.movements.path);
        memory.budget = memory.budget.max(budget::to_hold(used));
    }
    Ok(())
}

fn write_observation(connection: &Connection, observation: &Observation) -> StoreResult<()> {
    let mut stored = connection.prepare_cached("SELECT 1 FROM sights WHERE id = ? AND revision = ?")?;
    if stored.exists([observation.id as i64, observation.revision.into()])? {
        return Ok(());
    }
    let boxes: Vec<StoredBox> = observation.boxes.iter().map(StoredBox::new).collect();
    let embeddings: Vec<f16> = observation.boxes.iter().flat_map(|detection| &detection.embedding).copied().collect();
    let t = observation.captured.t;
    let stamp_ns = observation.captured.stamp_ns as i64;
    let zooms: Vec<[f32; 4]> = observation.zooms.iter().map(|region| region.0).collect();
    let cropped: Vec<u8> = observation.crops.keys().map(|&index| index as u8).collect();
    let crops: Vec<f16> = observation.crops.values().flatten().copied().collect();
    connection.execute(
        "INSERT OR REPLACE INTO sights VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            observation.id as i64,
            observation.aspect,
            bytes(&boxes),
            bytes(&embeddings),
            bytes(&observation.palettes),
            observation.thumbnail,
            observation.jpeg,
            t,
            stamp_ns,
            observation.revision,
            observation.sharpness,
            observation.is_examined.then_some(observation.whole_picture_boxes as i64),
            bytes(&observation.instances),
            bytes(&observation.missed),
            bytes(&zooms),
            cropped,
            bytes(&crops)
        ],
    )?;
    Ok(())
}

/// The steps of the camera's path that lead to the keyframe at `index`. The newest keyframe also has the steps since.
fn path_to<'a>(memory: &Snapshot<'a>, index: usize) -> &'a [u8] {
    let start = keyframe::time_before(memory.keyframes, index);
    let end = if index + 1 == memory.keyframes.len() { f64::MAX } else { memory.keyframes[index].t };
    bytes(memory.movements.path.between(start, end))
}

fn write_keyframe(connection: &Connection, memory: &Snapshot, keyframe: usize) -> StoreResult<()> {
    let Keyframe { number, t, stamp_ns, until, movers, repeated, observation, located, .. } =
        &memory.keyframes[keyframe];
    write_observation(connection, observation)?;
    connection.execute(
        "INSERT OR REPLACE INTO keyframes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            *number as i64,
            t,
            *stamp_ns as i64,
            until,
            repeated,
            observation.id as i64,
            serde_json::to_string(movers)?,
            path_to(memory, keyframe),
            serde_json::to_string(located)?
        ],
    )?;
    Ok(())
}

/// Deletes the keyframes that memory no longer has, and the pictures that only they showed.
fn delete_removed(connection: &Connection, memory: &Snapshot) -> StoreResult<()> {
    let mut numbers = connection.prepare_cached("SELECT number FROM keyframes")?;
    let stored = numbers.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
    for number in stored.into_iter().filter(|&number| keyframe::index_of(memory.keyframes, number as u64).is_none()) {
        connection.execute("DELETE FROM keyframes WHERE number = ?", [number])?;
    }
    connection.execute("DELETE FROM sights WHERE id NOT IN (SELECT sight FROM keyframes)", [])?;
    Ok(())
}

/// Keeps the newest `kept` rows of events, and adds `new` ones.
fn write_events<'a>(connection: &Connection, kept: usize, new: impl Iterator<Item = &'a Event>) -> StoreResult<()> {
    let older = "DELETE FROM events WHERE rowid NOT IN (SELECT rowid FROM events ORDER BY rowid DESC LIMIT ?)";
    connection.execute(older, [kept as i64])?;
    for event in new {
        connection.execute("INSERT INTO events VALUES (?)", [serde_json::to_string(event)?])?;
    }
    Ok(())
}

fn write_files(connection: &Connection, memory: &Snapshot) -> StoreResult<()> {
    if !memory.files.is_empty() {
        connection.execute_batch(&format!("{FILES} DELETE FROM files;"))?;
    }
    // A file is dropped once none of its keyframes is left.
    let remaining = memory.files.iter().filter(|file| keyframe::count_in(memory.keyframes, &file.span) > 0);
    for SourceFile { digest, span, keyframes } in remaining {
        let row = params![digest, span.start(), span.end(), keyframes];
        connection.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}

fn write_about(connection: &Connection, memory: &Snapshot) -> StoreResult<()> {
    let movements = memory.movements;
    let NetworkDigests { detector, verifier } = memory.networks;
    connection.execute("DELETE FROM about", [])?;
    connection.execute(
        "INSERT INTO about VALUES (?, ?, ?, ?, ?, ?)",
        params![
            detector,
            memory.budget as i64,
            memory.next_number as i64,
            movements.watched_s,
            movements.measured_s,
            verifier
        ],
    )?;
    Ok(())
}

/// Fills empty tables.
pub fn write_all(connection: &Connection, memory: &Snapshot) -> StoreResult<()> {
    let transaction = connection.unchecked_transaction()?;
    (0..memory.keyframes.len()).try_for_each(|keyframe| write_keyframe(&transaction, memory, keyframe))?;
    write_events(&transaction, 0, memory.movements.ended.iter())?;
    write_files(&transaction, memory)?;
    write_about(&transaction, memory)?;
    Ok(transaction.commit()?)
}

/// Writes what has changed since the last save.
pub fn write_changes(connection: &Connection, memory: &Snapshot) -> StoreResult<()> {
    migrate(connection)?;
    let transaction = connection.unchecked_transaction()?;
    for keyframe in memory.unsaved.iter().filter_map(|&number| keyframe::index_of(memory.keyframes, number)) {
        write_keyframe(&transaction, memory, keyframe)?;
    }
    delete_removed(&transaction, memory)?;
    let saved = memory.movements.saved();
    write_events(&transaction, saved, memory.movements.ended.range(saved..))?;
    write_files(&transaction, memory)?;
    write_about(&transaction, memory)?;
    Ok(transaction.commit()?)
}

/// Deletes everything that is not in `kept`. It neither adds rows nor migrates, since the disk may be full.
pub fn erase(connection: &Connection, kept: &Snapshot) -> StoreResult<()> {
    let transaction = connection.unchecked_transaction()?;
    delete_removed(&transaction, kept)?;
    for (index, keyframe) in kept.keyframes.iter().enumerate() {
        transaction.execute(
            "UPDATE keyframes SET until = ?1, path = ?2 WHERE number = ?3 AND (until != ?1 OR path != ?2)",
            params![keyframe.until, path_to(kept, index), keyframe.number as i64],
        )?;
    }
    write_events(&transaction, 0, kept.movements.ended.range(..kept.movements.saved()))?;
    write_files(&transaction, kept)?;
    Ok(transaction.commit()?)
}
