//! The memory's folder on disk, which holds one SQLite file, and recovery when that is damaged or cannot be written.

mod data;
mod error;
mod pages;
mod tables;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub use data::{Loaded, NetworkDigests, Snapshot, SourceFile};
use error::{StoreError, StoreResult};
use pages::Pages;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tables::FORMAT_VERSION;

use super::budget;
use crate::{Error, Result};

pub const FILE: &str = "memory.sqlite";
const JOURNAL: &str = "memory.sqlite-journal";
/// A new file is written under this name, and then renamed to [`FILE`], so that the replacement is atomic.
const REPLACEMENT: &str = "memory.new.sqlite";
/// A damaged file is renamed to this, followed by a number.
const SET_ASIDE_PREFIX: &str = "memory.damaged-";
/// Deleted rows are overwritten with zeros. `EXTRA` also syncs the folder when a rollback journal is deleted.
const PRAGMAS: &str = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA temp_store = MEMORY;";
/// With this the journal needs no disk space, but a power cut during a transaction damages the file.
const JOURNAL_IN_RAM: &str = "PRAGMA journal_mode = MEMORY;";

/// The state of [`FILE`].
#[derive(Clone, PartialEq)]
enum FileState {
    /// There is no file. The next save writes one.
    Absent,
    /// The file holds the memory as it was last saved.
    Saved,
    /// The file has the damage that is described. The next save sets it aside.
    Damaged(String),
    /// The file could not be read, for the reason given, so it is never overwritten.
    Unreadable(String),
}

/// A memory's folder, which one process has open at a time.
pub struct Store {
    folder: PathBuf,
    /// The folder itself, with an exclusive `flock`. It is `None` until the folder can be created.
    lock: Option<File>,
    /// It is closed after a failure, because a connection that was opened on a read-only disk stays read-only.
    connection: Option<Connection>,
    state: FileState,
    /// The path of the file that was set aside, and a description of its damage.
    set_aside: Option<(PathBuf, String)>,
    /// Why the last save failed.
    failure: Option<String>,
}

fn connect(path: &Path, flags: OpenFlags) -> StoreResult<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(PRAGMAS)?;
    Ok(connection)
}

fn remove_if_exists(path: &Path) -> std::io::Result<()> {
    // A read-only disk refuses even to remove what is not there.
    if path.try_exists()? { std::fs::remove_file(path) } else { Ok(()) }
}

/// The free space on the file system that holds `file`, if it reports its size.
fn free_bytes(file: &File) -> Option<u64> {
    let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bfree.saturating_mul(disk.f_frsize))
}

/// The files that were set aside, and any that a kill left half written.
fn leftover_copies(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_copy = |name: &str| name.starts_with(SET_ASIDE_PREFIX) || name == REPLACEMENT;
    paths.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_copy));
    Ok(paths)
}

impl Store {
    /// Whether a folder holds a memory, or a copy of one.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists() || leftover_copies(folder).is_ok_and(|leftover_copies| !leftover_copies.is_empty())
    }

    /// Opens the folder, and returns whatever can be read. Only a memory that is in use or of another version is an error.
    pub fn open(folder: &Path) -> Result<(Self, Loaded)> {
        let mut memory = Loaded::default();
        let mut store = Self {
            // SQLite would take a relative path that starts with `file:` for a URI.
            folder: std::path::absolute(folder).map_err(Error::at(folder))?,
            lock: None,
            connection: None,
            state: FileState::Absent,
            set_aside: None,
            failure: None,
        };
        match store.lock().map(|()| Pages::open(&store.path())) {
            Ok(Ok(pages)) => store.load(&pages, &mut memory)?,
            Err(TryLockError::WouldBlock) => return Err(store.in_use()),
            Ok(Err(error)) | Err(TryLockError::Error(error)) => {
                if !matches!(store.path().try_exists(), Ok(false)) {
                    store.state = FileState::Unreadable(error.to_string());
                }
            }
        }
        Ok((store, memory))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(FILE)
    }

    fn lock(&mut self) -> Result<(), TryLockError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        let folder = made.and_then(|()| File::open(&self.folder)).map_err(TryLockError::Error)?;
        folder.try_lock()?;
        self.lock = Some(folder);
        Ok(())
    }

    fn error(&self, action: &str, cause: impl std::fmt::Display) -> Error {
        Error::Memory(format!("the memory {} cannot be {action}: {cause}", self.path().display()))
    }

    fn in_use(&self) -> Error {
        let folder = self.folder.display();
        Error::Memory(format!("the memory in {folder} is in use; ask the runtime that has it, or stop that first"))
    }

    fn other_version(&self, version: u32) -> Error {
        self.error("opened", format!("its format is version {version}, and this release reads up to {FORMAT_VERSION}"))
    }

    /// Returns the file's format version, or `None` if it is empty. It fills `memory` if the version is supported.
    fn read(&mut self, pages: &Pages, memory: &mut Loaded) -> StoreResult<Option<u32>> {
        let connection = connect(&self.path(), OpenFlags::empty())?;
        let version = tables::version(&connection)?;
        if matches!(version, Some(1..=FORMAT_VERSION)) {
            tables::check(&connection, pages)?;
            tables::migrate(&connection)?;
            if let Some(fault) = tables::read(&connection, memory)? {
                return Err(fault);
            }
            self.connection = Some(connection);
        }
        Ok(version)
    }

    /// Reads the file into `memory`, and sets `state`. If SQLite cannot read all of it, the intact rows are salvaged.
    fn load(&mut self, pages: &Pages, memory: &mut Loaded) -> Result<()> {
        // SQLite does not tell the version of a file that is cut short.
        if let Some(version) = pages.user_version().filter(|version| *version > FORMAT_VERSION) {
            return Err(self.other_version(version));
        }
        let cause = match self.read(pages, memory) {
            Ok(None) => StoreError::Empty,
            Ok(Some(1..=FORMAT_VERSION)) => {
                self.state = FileState::Saved;
                return Ok(());
            }
            Ok(Some(version)) => return Err(self.other_version(version)),
            Err(cause) => cause,
        };
        self.state =
            match cause.sqlite_code() {
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => return Err(self.in_use()),
                // The file is sound, and only its migration from format 1 could not be written.
                Some(
                    ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::DiskFull | ErrorCode::SystemIoFailure,
                ) if pages.user_version() == Some(1) && !self.folder.join(JOURNAL).exists() => FileState::Saved,
                _ => FileState::Damaged(cause.to_string()),
            };
        *memory = Loaded::default();
        if let Err(cause) = tables::salvage(pages, memory) {
            self.state = FileState::Unreadable(cause.to_string());
        }
        Ok(())
    }

    /// Fails if the folder may hold a memory that was not read.
    pub fn check_read(&self) -> Result<()> {
        if let FileState::Unreadable(cause) = &self.state { Err(self.error("read", cause)) } else { Ok(()) }
    }

    /// Describes any damage that was found, until the damaged file is erased.
    pub fn damage(&self) -> Option<String> {
        let (cause, outcome) = match (&self.state, &self.set_aside) {
            (FileState::Damaged(cause), _) => (cause, String::new()),
            (_, Some((file, cause))) => (cause, format!(", and the file is set aside as {}", file.display())),
            _ => return None,
        };
        Some(format!("the memory {} was damaged ({cause}); what could be read is kept{outcome}", self.path().display()))
    }

    /// Describes any damage, and why the last save failed.
    pub fn fault(&self) -> Option<String> {
        match (self.damage(), &self.failure) {
            (Some(damage), Some(failure)) => Some(format!("{damage}; {failure}")),
            (damage, failure) => damage.or_else(|| failure.clone()),
        }
    }

    /// Runs a transaction on the file in place, and notes any corruption that it finds.
    fn modify(&mut self, transaction: impl FnOnce(&Connection) -> StoreResult<()>) -> StoreResult<()> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&self.path(), OpenFlags::empty())?,
        };
        let result = transaction(&connection);
        match &result {
            Ok(()) => self.connection = Some(connection),
            Err(cause) if matches!(cause.sqlite_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
                self.state = FileState::Damaged(cause.to_string());
            }
            Err(_) => {}
        }
        result
    }

    /// Takes the lock of a folder that was not there at the start.
    fn lock_late(&mut self) -> Result<(), TryLockError> {
        if self.lock.is_none() {
            let locked = self.lock();
            if self.state == FileState::Absent && self.path().exists() {
                self.state = FileState::Unreadable("it was not there at the start; start again to open it".into());
            }
            return locked;
        }
        Ok(())
    }

    /// Writes all of `memory` to a new file, which then takes the place of any old one.
    fn replace(&mut self, memory: &Snapshot) -> StoreResult<()> {
        self.lock_late()?;
        if let FileState::Unreadable(cause) = &self.state {
            return Err(StoreError::Unreadable(cause.clone()));
        }
        // Without this check every retry would fill the disk for a moment, which could end a recording on it.
        let needed = budget::used_bytes(memory.keyframes, &memory.movements.path) as u64;
        if self.lock.as_ref().and_then(free_bytes).is_some_and(|free| free < needed) {
            return Err(StoreError::DiskTooFull);
        }
        let replacement = self.folder.join(REPLACEMENT);
        remove_if_exists(&replacement)?;
        let write = || -> StoreResult<()> {
            let connection = connect(&replacement, OpenFlags::SQLITE_OPEN_CREATE)?;
            connection.execute_batch(JOURNAL_IN_RAM)?;
            tables::create(&connection)?;
            tables::write_all(&connection, memory)
        };
        if let Err(cause) = write() {
            let _ = remove_if_exists(&replacement);
            return Err(cause);
        }
        if let Ok(old) = self.path().metadata() {
            // A service must still be able to write a file that root has repaired. For other users `chown` may fail.
            let _ = std::os::unix::fs::chown(&replacement, Some(old.uid()), Some(old.gid()));
            let _ = std::fs::set_permissions(&replacement, old.permissions());
        }

        self.connection = None;
        if let FileState::Damaged(cause) = &self.state {
            let mut names = (1..).map(|number: u32| self.folder.join(format!("{SET_ASIDE_PREFIX}{number}.sqlite")));
            let aside = names.find(|name| !name.exists()).unwrap_or_default();
            std::fs::rename(self.path(), &aside)?;
            // SQLite may still be able to repair it with its rollback journal, although there seldom is one.
            let _ = std::fs::rename(self.folder.join(JOURNAL), aside.with_extension("sqlite-journal"));
            self.set_aside = Some((aside, cause.clone()));
            self.state = FileState::Absent;
        }
        remove_if_exists(&self.folder.join(JOURNAL))?;
        std::fs::rename(replacement, self.path())?;
        self.state = FileState::Saved;
        Ok(self.sync_folder()?)
    }

    fn sync_folder(&self) -> std::io::Result<()> {
        self.lock.as_ref().map_or(Ok(()), File::sync_all)
    }

    /// Writes what has changed.
    #[tracing::instrument(name = "save", level = "debug", skip_all)]
    pub fn save(&mut self, memory: &Snapshot) -> Result<()> {
        let saved = self.check_read().and_then(|()| {
            let written = match self.state {
                FileState::Saved => self.modify(|connection| tables::write_changes(connection, memory)),
                _ => self.replace(memory),
            };
            written.map_err(|cause| self.error("written", cause))
        });
        self.failure = saved.as_ref().err().map(Error::to_string);
        saved
    }

    fn remove_copies(&mut self) -> StoreResult<()> {
        leftover_copies(&self.folder)?.into_iter().try_for_each(std::fs::remove_file)?;
        self.set_aside = None;
        Ok(self.sync_folder()?)
    }

    /// Erases without a rollback journal on disk, for when there is no space for one.
    fn erase_in_place(&mut self, kept: &Snapshot) -> StoreResult<()> {
        // On a full copy-on-write disk even overwriting fails, and so would the rollback. One byte is rewritten as a test.
        let file = File::options().read(true).write(true).open(self.path())?;
        let last = file.metadata()?.len().saturating_sub(1);
        let mut byte = [0];
        file.read_exact_at(&mut byte, last)?;
        file.write_all_at(&byte, last)?;
        file.sync_data()?;
        drop(file);
        let erased = self.modify(|connection| {
            connection.execute_batch(JOURNAL_IN_RAM)?;
            tables::erase(connection, kept)
        });
        self.connection = None;
        erased
    }

    fn remove_file(&mut self) -> StoreResult<()> {
        self.connection = None;
        remove_if_exists(&self.path())?;
        self.state = FileState::Absent;
        remove_if_exists(&self.folder.join(JOURNAL))?;
        Ok(self.sync_folder()?)
    }

    /// Tries a normal transaction, then a replacement of the file, and last the ways that need no free space.
    /// Returns whether the file was replaced, which also saves all of `kept`.
    fn erase_from_file(&mut self, kept: &Snapshot, is_all: bool) -> StoreResult<bool> {
        let is_done = match &self.state {
            FileState::Absent => true,
            FileState::Saved => self.modify(|connection| tables::erase(connection, kept)).is_ok(),
            FileState::Damaged(_) | FileState::Unreadable(_) => false,
        };
        if is_done {
            return Ok(false);
        }
        let Err(cause) = self.replace(kept) else { return Ok(true) };
        match self.state {
            _ if is_all => self.remove_file()?,
            FileState::Saved => self.erase_in_place(kept)?,
            _ => return Err(cause),
        }
        Ok(false)
    }

    /// Erases from the disk everything that is not in `kept`, or else nothing. With `is_all`, the file itself may be removed.
    /// Returns whether all of `kept` was saved too.
    pub fn erase(&mut self, kept: &Snapshot, is_all: bool) -> Result<bool> {
        if self.lock_late().is_err() {
            return self.check_read().map(|()| false);
        }
        // A damaged copy may hold any times, so every erasure removes it. Replacing the file may set another aside.
        let mut erase = || {
            self.remove_copies()?;
            let is_saved = self.erase_from_file(kept, is_all)?;
            self.remove_copies().map(|()| is_saved)
        };
        erase().map_err(|cause| self.error("erased", cause))
    }
}
