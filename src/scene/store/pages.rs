//! Reads rows from the pages of an SQLite file, by <https://www.sqlite.org/fileformat2.html>.
//!
//! SQLite itself reads nothing of a table whose root is lost, or of a file that has lost its first page or its end.
//! Its recovery extension is not in the library that `rusqlite` bundles.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::types::Value;

const MAGIC: &[u8] = b"SQLite format 3\0";
/// Where the header has these.
const PAGE_SIZE_AT: usize = 16;
const USER_VERSION_AT: usize = 60;
/// SQLite's default, which every release has used.
const USUAL_PAGE_SIZE: usize = 4096;
/// The first byte of a page that holds a table's rows.
const TABLE_LEAF: u8 = 13;
/// SQLite leaves the page at this offset empty, for its locks.
const LOCK_BYTE: u64 = 1 << 30;

pub struct Pages {
    file: File,
    /// There is none unless it begins as it should.
    header: Option<[u8; 100]>,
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
        let mut header = [0; 100];
        let header = file.read_exact_at(&mut header, 0).ok().map(|()| header).filter(|read| read.starts_with(MAGIC));
        let stated = header.map(|header| big_endian(&header[PAGE_SIZE_AT..][..2]) as usize);
        let size = stated.filter(|size| size.is_power_of_two() && *size >= 512).unwrap_or(USUAL_PAGE_SIZE);
        Ok(Self { file, header, size })
    }

    pub fn user_version(&self) -> Option<u32> {
        self.header.map(|header| big_endian(&header[USER_VERSION_AT..][..4]) as u32)
    }

    fn count(&self) -> u64 {
        self.file.metadata().map_or(0, |about| about.len().div_ceil(self.size as u64))
    }

    /// They count from 1. There is none if it is cut short, unreadable or all zeros.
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
        let most = self.size - 35;
        if length <= most {
            return length;
        }
        let least = (self.size - 12) * 32 / 255 - 23;
        Some(least + (length - least) % (self.size - 4)).filter(|local| *local <= most).unwrap_or(least)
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

    /// Every row that is whole, in no order. The first page has only the schema's.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let leaves = (2..=self.count()).filter_map(|number| self.page(number)).filter(|page| page[0] == TABLE_LEAF);
        leaves.flat_map(|leaf| self.records_in(&leaf))
    }
}
