//! Memory as SQLite's tables, which change only by whole transactions. docs/memory.md gives the format.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytemuck::{cast_slice, pod_collect_to_vec};
use half::f16;
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::pages::{Pages, Record};
use crate::nets::detector::Detection;
use crate::scene::files::StoredFile;
use crate::scene::memory::{Keyframe, Memory, Networks};
use crate::scene::observation::{MOST_BOXES, Observation};
use crate::scene::{Step, budget};
use crate::space::Located;
use crate::{Event, Rect, Result};

pub const FORMAT_VERSION: u32 = 2;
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
/// A memory has this table once a file has been added to it.
const FILES: &str = "CREATE TABLE IF NOT EXISTS files (digest TEXT, start REAL, end REAL, keyframes INTEGER);";

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn number(connection: &Connection, query: &str) -> Outcome<u32> {
    Ok(connection.query_row(query, [], |row| row.get(0))?)
}

/// An empty database has none.
pub fn version(connection: &Connection) -> Outcome<Option<u32>> {
    let version = number(connection, "PRAGMA user_version")?;
    Ok((version > 0 || number(connection, "SELECT count(*) FROM sqlite_schema")? > 0).then_some(version))
}

pub fn create(connection: &Connection) -> Outcome<()> {
    Ok(connection.execute_batch(&format!("PRAGMA auto_vacuum = FULL; BEGIN; {SCHEMA} {MIGRATION} COMMIT;"))?)
}

pub fn migrate(connection: &Connection) -> Outcome<()> {
    if number(connection, "PRAGMA user_version")? == 1 {
        connection.execute_batch(&format!("BEGIN; {MIGRATION} COMMIT;"))?;
    }
    Ok(())
}

/// Finds damage that reading would not.
pub fn check(connection: &Connection, pages: &Pages) -> Outcome<()> {
    // SQLite takes zeros for the end of a long row. Only a free page is rightly blank.
    let has_free_pages = number(connection, "PRAGMA freelist_count")? > 0;
    if let Some(blank) = pages.first_blank().filter(|_| !has_free_pages) {
        Err(format!("its page {blank} is lost"))?;
    }
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(()),
        report => Err(report.lines().next_back().unwrap_or_default())?,
    }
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

fn read_sight(row: &Row) -> Outcome<Observation> {
    let fields = values::<[f32; 7]>(row, "boxes")?;
    let embeddings = values::<f16>(row, "embeddings")?;
    let palettes = values(row, "palettes")?;
    let width = embeddings.len() / fields.len().max(1);
    let whole = row.get::<_, Option<u8>>("whole")?.map(usize::from);
    let instances = values::<u64>(row, "instances")?;
    let cropped = values::<u8>(row, "cropped")?;
    let crops = values::<f16>(row, "crops")?;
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
    Ok(Observation {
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

fn read_about(row: &Row, memory: &mut Memory) -> Outcome<()> {
    memory.budget = row.get::<_, i64>("budget")? as usize;
    memory.added = row.get::<_, i64>("added")? as u64;
    memory.movements.watched_s = row.get("watched_s")?;
    memory.movements.measured_s = row.get("measured_s")?;
    let [detector, verifier] = ["detector", "verifier"].map(|column| row.get::<_, Option<String>>(column));
    memory.networks = Networks { detector: detector?.unwrap_or_default(), verifier: verifier?.unwrap_or_default() };
    Ok(())
}

fn read_keyframe(row: &Row, observations: &BTreeMap<u64, Arc<Observation>>) -> Outcome<Keyframe> {
    let observation =
        observations.get(&(row.get::<_, i64>("sight")? as u64)).ok_or("a keyframe's picture is missing")?.clone();
    let mut located: Option<Box<Located>> = serde_json::from_str(row.get_ref("located")?.as_str()?)?;
    if let Some(located) = located.as_mut().filter(|located| located.boxes.is_empty()) {
        located.boxes = observation.boxes.iter().map(|seen| seen.rect).collect();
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

fn first_keyframe_of(observation: Arc<Observation>) -> Keyframe {
    let (t, stamp_ns) = observation.taken;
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

/// Fills an empty memory. It passes over rows that cannot be used, and gives what was wrong with the first.
pub fn read(connection: &Connection, memory: &mut Memory) -> Outcome<Option<String>> {
    let mut fault = None;
    let mut each = |query: &str, take: &mut dyn FnMut(&Row) -> Outcome<()>| -> Outcome<()> {
        let mut statement = connection.prepare(query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if let Err(why) = take(row) {
                fault.get_or_insert(why.to_string());
            }
        }
        Ok(())
    };
    each("SELECT * FROM about", &mut |row| read_about(row, memory))?;
    let mut observations = BTreeMap::new();
    each("SELECT * FROM sights", &mut |row| {
        read_sight(row).map(|observation| drop(observations.insert(observation.id, observation.into())))
    })?;
    each("SELECT * FROM keyframes ORDER BY number", &mut |row| {
        memory.movements.path.0.extend(values::<Step>(row, "path")?);
        read_keyframe(row, &observations).map(|keyframe| memory.keyframes.push(keyframe))
    })?;
    each("SELECT json FROM events ORDER BY rowid", &mut |row| {
        memory.movements.ended.push_back(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
        Ok(())
    })?;
    if connection.table_exists(None, "files")? {
        each("SELECT * FROM files ORDER BY start", &mut |row| {
            let span = row.get("start")?..=row.get("end")?;
            memory.files.push(StoredFile { digest: row.get("digest")?, span, keyframes: row.get("keyframes")? });
            Ok(())
        })?;
    }

    // A picture has its own time, so it outlasts its keyframe's row.
    let shown: HashSet<u64> = memory.keyframes.iter().map(|keyframe| keyframe.id).collect();
    memory.keyframes.extend(
        observations.into_values().filter(|observation| !shown.contains(&observation.id)).map(first_keyframe_of),
    );
    memory.keyframes.sort_by_key(|keyframe| keyframe.number);

    let movements = &mut memory.movements;
    let ends = movements.ended.iter().map(|event| event.end).chain(movements.path.0.last().map(|step| step.t));
    movements.t = ends.chain(memory.keyframes.last().map(|newest| newest.until)).fold(0.0, f64::max);
    if let Some(newest) = memory.keyframes.last() {
        movements.arrived_ns = newest.stamp_ns.saturating_add(((movements.t - newest.t) * 1e9) as u64);
        memory.added = memory.added.max(newest.number.saturating_add(1));
    }
    Ok(fault)
}

/// Puts a row into the table that has such rows, in either format.
fn restore(connection: &Connection, Record { rowid, mut values }: Record) -> Outcome<()> {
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
    let places = vec!["?"; values.len()].join(", ");
    let insert = format!("INSERT OR IGNORE INTO {table} ({}) VALUES ({places})", columns.join(", "));
    connection.execute(&insert, params_from_iter(values))?;
    if is_format_1 {
        connection.execute("UPDATE sights SET whole = length(boxes) / 28 WHERE id = ?", [rowid])?;
    }
    Ok(())
}

/// Fills an empty memory with every row that is whole, without opening the file as a database.
pub fn salvage(pages: &Pages, memory: &mut Memory) -> Outcome<()> {
    let connection = Connection::open_in_memory()?;
    create(&connection)?;
    connection.execute_batch(FILES)?;
    pages.records().try_for_each(|record| restore(&connection, record))?;
    read(&connection, memory)?;
    if number(&connection, "SELECT count(*) FROM about")? == 0 {
        memory.budget = memory.budget.max(budget::to_hold(memory.bytes()));
    }
    Ok(())
}

fn write_sight(connection: &Connection, observation: &Observation) -> Outcome<()> {
    let mut stored = connection.prepare_cached("SELECT 1 FROM sights WHERE id = ? AND revision = ?")?;
    if stored.exists([observation.id as i64, observation.revision.into()])? {
        return Ok(());
    }
    let fields = |seen: &Detection| seen.rect.0.into_iter().chain([seen.shift, seen.scale, seen.best_logit]);
    let boxes: Vec<f32> = observation.boxes.iter().flat_map(fields).collect();
    let embeddings: Vec<f16> = observation.boxes.iter().flat_map(|seen| &seen.embedding).copied().collect();
    let t = observation.taken.0;
    let stamp_ns = observation.taken.1 as i64;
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
            observation.is_examined.then_some(observation.whole as i64),
            bytes(&observation.instances),
            bytes(&observation.missed),
            bytes(&zooms),
            cropped,
            bytes(&crops)
        ],
    )?;
    Ok(())
}

/// The steps that lead to a keyframe. The newest also has those since.
fn path_to(memory: &Memory, keyframe: usize) -> &[u8] {
    let end = if keyframe + 1 == memory.keyframes.len() { f64::MAX } else { memory.keyframes[keyframe].t };
    bytes(memory.movements.path.between(memory.time_before(keyframe), end))
}

fn write_keyframe(connection: &Connection, memory: &Memory, keyframe: usize) -> Outcome<()> {
    let Keyframe { number, t, stamp_ns, until, movers, repeated, observation, located, .. } =
        &memory.keyframes[keyframe];
    write_sight(connection, observation)?;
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
fn delete_gone(connection: &Connection, memory: &Memory) -> Outcome<()> {
    let mut numbers = connection.prepare_cached("SELECT number FROM keyframes")?;
    let stored = numbers.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
    for number in stored.into_iter().filter(|&number| memory.numbered(number as u64).is_none()) {
        connection.execute("DELETE FROM keyframes WHERE number = ?", [number])?;
    }
    connection.execute("DELETE FROM sights WHERE id NOT IN (SELECT sight FROM keyframes)", [])?;
    Ok(())
}

/// Keeps the newest `kept` rows of events, and adds `new` ones.
fn write_events<'a>(connection: &Connection, kept: usize, new: impl Iterator<Item = &'a Event>) -> Outcome<()> {
    let older = "DELETE FROM events WHERE rowid NOT IN (SELECT rowid FROM events ORDER BY rowid DESC LIMIT ?)";
    connection.execute(older, [kept as i64])?;
    for event in new {
        connection.execute("INSERT INTO events VALUES (?)", [serde_json::to_string(event)?])?;
    }
    Ok(())
}

fn write_files(connection: &Connection, memory: &Memory) -> Outcome<()> {
    if !memory.files.is_empty() {
        connection.execute_batch(&format!("{FILES} DELETE FROM files;"))?;
    }
    for StoredFile { digest, span, keyframes } in memory.stored_files() {
        let row = params![digest, span.start(), span.end(), keyframes];
        connection.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}

fn write_about(connection: &Connection, memory: &Memory) -> Outcome<()> {
    let movements = &memory.movements;
    let Networks { detector, verifier } = &memory.networks;
    connection.execute("DELETE FROM about", [])?;
    connection.execute(
        "INSERT INTO about VALUES (?, ?, ?, ?, ?, ?)",
        params![
            detector,
            memory.budget as i64,
            memory.added as i64,
            movements.watched_s,
            movements.measured_s,
            verifier
        ],
    )?;
    Ok(())
}

/// Fills empty tables.
pub fn write_all(connection: &Connection, memory: &Memory) -> Outcome<()> {
    let change = connection.unchecked_transaction()?;
    (0..memory.keyframes.len()).try_for_each(|keyframe| write_keyframe(&change, memory, keyframe))?;
    write_events(&change, 0, memory.movements.ended.iter())?;
    write_files(&change, memory)?;
    write_about(&change, memory)?;
    Ok(change.commit()?)
}

pub fn write_changes(connection: &Connection, memory: &Memory) -> Outcome<()> {
    migrate(connection)?;
    let change = connection.unchecked_transaction()?;
    for keyframe in memory.unsaved.iter().filter_map(|&number| memory.numbered(number)) {
        write_keyframe(&change, memory, keyframe)?;
    }
    delete_gone(&change, memory)?;
    let saved = memory.movements.saved();
    write_events(&change, saved, memory.movements.ended.range(saved..))?;
    write_files(&change, memory)?;
    write_about(&change, memory)?;
    Ok(change.commit()?)
}

/// Takes out all that `kept` lacks. It neither adds rows nor migrates, since the disk may be full.
pub fn erase(connection: &Connection, kept: &Memory) -> Outcome<()> {
    let change = connection.unchecked_transaction()?;
    delete_gone(&change, kept)?;
    for (index, keyframe) in kept.keyframes.iter().enumerate() {
        change.execute(
            "UPDATE keyframes SET until = ?1, path = ?2 WHERE number = ?3 AND (until != ?1 OR path != ?2)",
            params![keyframe.until, path_to(kept, index), keyframe.number as i64],
        )?;
    }
    write_events(&change, 0, kept.movements.ended.range(..kept.movements.saved()))?;
    write_files(&change, kept)?;
    Ok(change.commit()?)
}
