//! Reads rows from the pages of an SQLite file, by <https://www.sqlite.org/fileformat2.html>.
//!
//! SQLite itself reads nothing of a table whose root is lost, or of a file that has lost its first page or its end.
//! Its recovery extension is not in the library that `rusqlite` bundles.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::types::Value;

const MAGIC: &[u8] = b"SQLite format 3\0";
/// Byte offsets in the database header.
const PAGE_SIZE_AT: usize = 16;
const USER_VERSION_AT: usize = 60;
/// SQLite's default, which every release has used.
const DEFAULT_PAGE_SIZE: usize = 4096;
/// The page type of a table B-tree's leaf, which holds rows. It is the page's first byte.
const TABLE_LEAF: u8 = 13;
/// SQLite leaves the page at this offset empty, for its locks.
const LOCK_BYTE: u64 = 1 << 30;

/// Raw access to the pages of a database file.
pub struct Pages {
    file: File,
    /// The database header, or `None` if the file does not start with [`MAGIC`].
    header: Option<[u8; 100]>,
    /// The page size, in bytes.
    size: usize,
}

/// A row of any table. The column that is its primary key is null.
pub struct Record {
    pub rowid: i64,
    pub values: Vec<Value>,
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Consumes one of SQLite's variable-length integers.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}

/// Consumes one column's value from a record's body.
fn value(serial_type: u64, body: &mut &[u8]) -> Option<Value> {
    Some(match serial_type {
        0 => Value::Null,
        1..=6 => {
            let length = [1, 2, 3, 4, 6, 8][serial_type as usize - 1];
            let unused = 64 - 8 * length;
            Value::Integer((big_endian(body.split_off(..length)?) << unused) as i64 >> unused)
        }
        7 => Value::Real(f64::from_bits(big_endian(body.split_off(..8)?))),
        8 | 9 => Value::Integer(serial_type as i64 - 8),
        _ => {
            let bytes = body.split_off(..serial_type.checked_sub(12)? as usize / 2)?.to_vec();
            if serial_type.is_multiple_of(2) { Value::Blob(bytes) } else { Value::Text(String::from_utf8(bytes).ok()?) }
        }
    })
}

/// Decodes a record: a header of serial types, and then the values.
fn values(payload: &[u8]) -> Option<Vec<Value>> {
    let (mut header, mut body) = payload.split_at_checked(varint(&mut { payload })? as usize)?;
    varint(&mut header)?;
    let mut values = Vec::new();
    while !header.is_empty() {
        values.push(value(varint(&mut header)?, &mut body)?);
    }
    body.is_empty().then_some(values)
}

impl Pages {
    pub fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let mut bytes = [0; 100];
        let has_header = file.read_exact_at(&mut bytes, 0).is_ok() && bytes.starts_with(MAGIC);
        let header = has_header.then_some(bytes);
        let stated = header.map(|header| big_endian(&header[PAGE_SIZE_AT..][..2]) as usize);
        let size = stated.filter(|size| size.is_power_of_two() && *size >= 512).unwrap_or(DEFAULT_PAGE_SIZE);
        Ok(Self { file, header, size })
    }

    pub fn user_version(&self) -> Option<u32> {
        self.header.map(|header| big_endian(&header[USER_VERSION_AT..][..4]) as u32)
    }

    fn count(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len().div_ceil(self.size as u64))
    }

    /// Reads a page. Pages are numbered from 1. Returns `None` for one that is truncated, unreadable or all zeros.
    fn page(&self, number: u64) -> Option<Vec<u8>> {
        let mut page = vec![0; self.size];
        self.file.read_exact_at(&mut page, number.checked_sub(1)? * self.size as u64).ok()?;
        page.iter().any(|&byte| byte != 0).then_some(page)
    }

    /// The number of the first page that holds nothing.
    pub fn first_blank(&self) -> Option<u64> {
        let lock_page = LOCK_BYTE / self.size as u64 + 1;
        (1..=self.count()).find(|&number| number != lock_page && self.page(number).is_none())
    }

    /// How much of a payload lies in its leaf. The rest is in a chain of overflow pages.
    fn local_length(&self, length: usize) -> usize {
        let max_local = self.size - 35;
        if length <= max_local {
            return length;
        }
        let min_local = (self.size - 12) * 32 / 255 - 23;
        let local = min_local + (length - min_local) % (self.size - 4);
        if local <= max_local { local } else { min_local }
    }

    fn record(&self, mut cell: &[u8]) -> Option<Record> {
        let length = varint(&mut cell).filter(|length| length / self.size as u64 <= self.count())? as usize;
        let rowid = varint(&mut cell)? as i64;
        let mut payload = cell.split_off(..self.local_length(length))?.to_vec();
        let mut next = cell.get(..4).map_or(0, big_endian);
        while payload.len() < length {
            let page = self.page(next)?;
            next = big_endian(&page[..4]);
            payload.extend(page[4..].iter().take(length - payload.len()));
        }
        Some(Record { rowid, values: values(&payload)? })
    }

    fn records_in(&self, leaf: &[u8]) -> Vec<Record> {
        let offsets = leaf[8..].chunks(2).take(big_endian(&leaf[3..5]) as usize);
        offsets.filter_map(|offset| self.record(leaf.get(big_endian(offset) as usize..)?)).collect()
    }

    /// Every intact row, in no particular order. The first page is skipped, since it holds only the schema.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let leaves = (2..=self.count()).filter_map(|number| self.page(number)).filter(|page| page[0] == TABLE_LEAF);
        leaves.flat_map(|leaf| self.records_in(&leaf))
    }
}
