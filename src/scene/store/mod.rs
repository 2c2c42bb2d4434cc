//! Memory's folder: one SQLite file, and what is done when that is damaged or cannot be written.

mod pages;
mod tables;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use pages::Pages;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tables::{FORMAT_VERSION, Outcome};

use super::Memory;
use crate::{Error, Result};

const FILE: &str = "memory.sqlite";
const JOURNAL: &str = "memory.sqlite-journal";
/// A file that is being written whole, and then takes the place of [`FILE`].
const REPLACEMENT: &str = "memory.new.sqlite";
/// How the name of a file that was set aside begins.
const SET_ASIDE: &str = "memory.damaged-";
/// Deleted rows are overwritten, and their pages given back. The folder is flushed too when a journal goes.
const SETTINGS: &str = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA temp_store = MEMORY;";
/// The journal then takes no room on the disk, and a power cut during a transaction damages the file.
const JOURNAL_IN_RAM: &str = "PRAGMA journal_mode = MEMORY;";

/// What the folder holds.
#[derive(Clone, PartialEq)]
enum Contents {
    /// No memory. The next save writes one.
    Nothing,
    /// The memory, as it was last saved.
    Saved,
    /// A file with this damage. The next save sets it aside.
    Damaged(String),
    /// What could not be read, for this reason, and so is never written over.
    Unknown(String),
}

pub struct Store {
    folder: PathBuf,
    /// Held for as long as it is open. There is none until the folder can be made.
    lock: Option<File>,
    /// Dropped after a failure, since one that was opened on a read-only disk stays read-only.
    connection: Option<Connection>,
    contents: Contents,
    /// The file that has been set aside, and its damage.
    set_aside: Option<(PathBuf, String)>,
    /// Why the last save failed.
    failure: Option<String>,
}

fn sqlite_code(error: &(dyn std::error::Error + 'static)) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

fn connect(path: &Path, flags: OpenFlags) -> Outcome<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(SETTINGS)?;
    Ok(connection)
}

fn remove(path: &Path) -> std::io::Result<()> {
    // A read-only disk refuses even to remove what is not there.
    if path.try_exists()? { std::fs::remove_file(path) } else { Ok(()) }
}

/// On the disk that holds `file`, if that tells.
fn free_bytes(file: &File) -> Option<u64> {
    let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bfree.saturating_mul(disk.f_frsize))
}

/// The files that were set aside, and any that a kill left half written.
fn copies(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_copy = |name: &str| name.starts_with(SET_ASIDE) || name == REPLACEMENT;
    paths.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_copy));
    Ok(paths)
}

impl Store {
    /// Whether a folder holds a memory, or a copy of one.
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists() || copies(folder).is_ok_and(|copies| !copies.is_empty())
    }

    /// Fills an empty `memory` with what can be read. Only a memory that is in use or of another version is an error.
    pub fn open(folder: &Path, memory: &mut Memory) -> Result<Self> {
        let mut store = Self {
            // SQLite would take a relative path that starts with `file:` for a URI.
            folder: std::path::absolute(folder).map_err(Error::at(folder))?,
            lock: None,
            connection: None,
            contents: Contents::Nothing,
            set_aside: None,
            failure: None,
        };
        match store.lock().map(|()| Pages::open(&store.path())) {
            Ok(Ok(pages)) => store.load(&pages, memory)?,
            Err(TryLockError::WouldBlock) => return Err(store.in_use()),
            Ok(Err(error)) | Err(TryLockError::Error(error)) => {
                if !matches!(store.path().try_exists(), Ok(false)) {
                    store.contents = Contents::Unknown(error.to_string());
                }
            }
        }
        Ok(store)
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

    fn error(&self, done: &str, why: impl std::fmt::Display) -> Error {
        Error::Memory(format!("the memory {} cannot be {done}: {why}", self.path().display()))
    }

    fn in_use(&self) -> Error {
        let folder = self.folder.display();
        Error::Memory(format!("the memory in {folder} is in use; ask the runtime that has it, or stop that first"))
    }

    fn other_version(&self, version: u32) -> Error {
        self.error("opened", format!("its format is version {version}, and this release reads up to {FORMAT_VERSION}"))
    }

    /// Gives the file's version, and reads it if that is one of ours. An empty file has none.
    fn read(&mut self, pages: &Pages, memory: &mut Memory) -> Outcome<Option<u32>> {
        let connection = connect(&self.path(), OpenFlags::empty())?;
        let version = tables::version(&connection)?;
        if matches!(version, Some(1..=FORMAT_VERSION)) {
            tables::check(&connection, pages)?;
            tables::migrate(&connection)?;
            if let Some(fault) = tables::read(&connection, memory)? {
                Err(fault)?;
            }
            self.connection = Some(connection);
        }
        Ok(version)
    }

    fn load(&mut self, pages: &Pages, memory: &mut Memory) -> Result<()> {
        // SQLite does not tell the version of a file that is cut short.
        if let Some(version) = pages.user_version().filter(|version| *version > FORMAT_VERSION) {
            return Err(self.other_version(version));
        }
        let why = match self.read(pages, memory) {
            Ok(None) => "it is empty".into(),
            Ok(Some(1..=FORMAT_VERSION)) => {
                self.contents = Contents::Saved;
                return Ok(());
            }
            Ok(Some(version)) => return Err(self.other_version(version)),
            Err(why) => why,
        };
        self.contents =
            match sqlite_code(&*why) {
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => return Err(self.in_use()),
                // It passed its check, and only could not be migrated.
                Some(
                    ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::DiskFull | ErrorCode::SystemIoFailure,
                ) if pages.user_version() == Some(1) && !self.folder.join(JOURNAL).exists() => Contents::Saved,
                _ => Contents::Damaged(why.to_string()),
            };
        *memory = Memory::new(None);
        if let Err(why) = tables::salvage(pages, memory) {
            self.contents = Contents::Unknown(why.to_string());
        }
        Ok(())
    }

    /// Fails if the folder may hold a memory that was not read.
    pub fn check_read(&self) -> Result<()> {
        if let Contents::Unknown(why) = &self.contents { Err(self.error("read", why)) } else { Ok(()) }
    }

    /// What damage was found, until the damaged file is erased.
    pub fn damage(&self) -> Option<String> {
        let (why, fate) = match (&self.contents, &self.set_aside) {
            (Contents::Damaged(why), _) => (why, String::new()),
            (_, Some((file, why))) => (why, format!(", and the file is set aside as {}", file.display())),
            _ => return None,
        };
        Some(format!("the memory {} was damaged ({why}); what could be read is kept{fate}", self.path().display()))
    }

    /// Any damage, and why the last save failed.
    pub fn fault(&self) -> Option<String> {
        self.damage().into_iter().chain(self.failure.clone()).reduce(|damage, failure| format!("{damage}; {failure}"))
    }

    /// Changes the file in place.
    fn change(&mut self, change: impl FnOnce(&Connection) -> Outcome<()>) -> Outcome<()> {
        let connection = self.connection.take().map_or_else(|| connect(&self.path(), OpenFlags::empty()), Ok)?;
        let changed = change(&connection);
        match &changed {
            Ok(()) => self.connection = Some(connection),
            Err(why) if matches!(sqlite_code(&**why), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
                self.contents = Contents::Damaged(why.to_string());
            }
            Err(_) => {}
        }
        changed
    }

    /// Takes the lock of a folder that was not there at the start.
    fn lock_late(&mut self) -> Result<(), TryLockError> {
        if self.lock.is_none() {
            let locked = self.lock();
            if self.contents == Contents::Nothing && self.path().exists() {
                self.contents = Contents::Unknown("it was not there at the start; start again to open it".into());
            }
            return locked;
        }
        Ok(())
    }

    /// Writes all of `memory` to a new file, which then takes the place of any old one.
    fn replace(&mut self, memory: &Memory) -> Outcome<()> {
        self.lock_late()?;
        if let Contents::Unknown(why) = &self.contents {
            Err(why.clone())?;
        }
        // Each try would otherwise fill the disk for a moment, and may end a recording there.
        if self.lock.as_ref().and_then(free_bytes).is_some_and(|free| free < memory.bytes() as u64) {
            Err("the disk is too full")?;
        }
        let replacement = self.folder.join(REPLACEMENT);
        remove(&replacement)?;
        let write = || -> Outcome<()> {
            let connection = connect(&replacement, OpenFlags::SQLITE_OPEN_CREATE)?;
            connection.execute_batch(JOURNAL_IN_RAM)?;
            tables::create(&connection)?;
            tables::write_all(&connection, memory)
        };
        write().inspect_err(|_| drop(remove(&replacement)))?;
        if let Ok(old) = self.path().metadata() {
            // A service must still be able to write what root has mended. No one else can give a file away.
            let _ = std::os::unix::fs::chown(&replacement, Some(old.uid()), Some(old.gid()));
            let _ = std::fs::set_permissions(&replacement, old.permissions());
        }

        self.connection = None;
        if let Contents::Damaged(why) = &self.contents {
            let mut names = (1..).map(|number: u32| self.folder.join(format!("{SET_ASIDE}{number}.sqlite")));
            let aside = names.find(|name| !name.exists()).unwrap_or_default();
            std::fs::rename(self.path(), &aside)?;
            // With its journal, SQLite may yet mend it. There is seldom one.
            let _ = std::fs::rename(self.folder.join(JOURNAL), aside.with_extension("sqlite-journal"));
            self.set_aside = Some((aside, why.clone()));
            self.contents = Contents::Nothing;
        }
        remove(&self.folder.join(JOURNAL))?;
        std::fs::rename(replacement, self.path())?;
        self.contents = Contents::Saved;
        Ok(self.flush_folder()?)
    }

    fn flush_folder(&self) -> std::io::Result<()> {
        self.lock.iter().try_for_each(File::sync_all)
    }

    /// Writes what has changed.
    #[tracing::instrument(name = "save", level = "debug", skip_all)]
    pub fn save(&mut self, memory: &Memory) -> Result<()> {
        let saved = self.check_read().and_then(|()| {
            let written = match self.contents {
                Contents::Saved => self.change(|connection| tables::write_changes(connection, memory)),
                _ => self.replace(memory),
            };
            written.map_err(|why| self.error("written", why))
        });
        self.failure = saved.as_ref().err().map(Error::to_string);
        saved
    }

    fn remove_copies(&mut self) -> Outcome<()> {
        copies(&self.folder)?.into_iter().try_for_each(std::fs::remove_file)?;
        self.set_aside = None;
        Ok(self.flush_folder()?)
    }

    /// For a disk that has no room for a journal.
    fn erase_in_place(&mut self, kept: &Memory) -> Outcome<()> {
        // Where even overwriting fails, so would the rollback, half-way.
        let file = File::options().read(true).write(true).open(self.path())?;
        let last = file.metadata()?.len().saturating_sub(1);
        let mut byte = [0];
        file.read_exact_at(&mut byte, last)?;
        file.write_all_at(&byte, last)?;
        file.sync_data()?;
        drop(file);
        let erased = self.change(|connection| {
            connection.execute_batch(JOURNAL_IN_RAM)?;
            tables::erase(connection, kept)
        });
        self.connection = None;
        erased
    }

    fn remove_file(&mut self) -> Outcome<()> {
        self.connection = None;
        remove(&self.path())?;
        self.contents = Contents::Nothing;
        remove(&self.folder.join(JOURNAL))?;
        Ok(self.flush_folder()?)
    }

    /// Each way needs less room on the disk than the one before, or is the only one for a damaged file.
    fn erase_from_file(&mut self, kept: &Memory, is_all: bool) -> Outcome<bool> {
        let is_done = match &self.contents {
            Contents::Nothing => true,
            Contents::Saved => self.change(|connection| tables::erase(connection, kept)).is_ok(),
            Contents::Damaged(_) | Contents::Unknown(_) => false,
        };
        if is_done {
            return Ok(false);
        }
        let Err(why) = self.replace(kept) else { return Ok(true) };
        match self.contents {
            _ if is_all => self.remove_file()?,
            Contents::Saved => self.erase_in_place(kept)?,
            _ => return Err(why),
        }
        Ok(false)
    }

    /// Takes all that `kept` lacks off the disk, or else none of it. With `is_all`, the file itself may go.
    /// It says whether that saved all of `kept` too.
    pub fn erase(&mut self, kept: &Memory, is_all: bool) -> Result<bool> {
        if self.lock_late().is_err() {
            return self.check_read().map(|()| false);
        }
        // No one can tell which times a damaged file holds, so it goes with any span. Erasing may set another aside.
        let mut erase = || {
            self.remove_copies()?;
            let is_saved = self.erase_from_file(kept, is_all)?;
            self.remove_copies().map(|()| is_saved)
        };
        erase().map_err(|why| self.error("erased", why))
    }
}

#[cfg(test)]
mod tests;
