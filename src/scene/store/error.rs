//! Why the store could not be read or written.

use rusqlite::ErrorCode;

pub type StoreResult<T> = Result<T, StoreError>;

/// Each message completes a sentence about the memory's file, such as "the memory cannot be written: ...".
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    ColumnType(#[from] rusqlite::types::FromSqlError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Lock(#[from] std::fs::TryLockError),
    #[error("it is empty")]
    Empty,
    #[error("its page {0} is lost")]
    LostPage(u64),
    /// The last line of the report of `PRAGMA quick_check`.
    #[error("{0}")]
    IntegrityCheck(String),
    #[error("a row's {0} is cut short")]
    TruncatedBlob(&'static str),
    #[error("a picture's boxes do not add up")]
    InconsistentBoxes,
    #[error("a keyframe's picture is missing")]
    MissingObservation,
    /// The file could not be read earlier, for this reason, so it must not be overwritten.
    #[error("{0}")]
    Unreadable(String),
    #[error("the disk is too full")]
    DiskTooFull,
}

impl StoreError {
    /// SQLite's result code, if SQLite reported the error.
    pub fn sqlite_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            _ => None,
        }
    }
}
