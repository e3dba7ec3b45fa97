//! Durable storage for a stream's state.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{CheckpointState, Error, ErrorKind, Result};

/// The name of the file that has the state, in a checkpoint directory.
pub const CHECKPOINT_FILE: &str = "checkpoint.json";
const TEMPORARY_PREFIX: &str = ".next";

/// Stores the state of one stream. At most one stream may use a store at a time.
pub trait CheckpointStore: Send + Sync {
    /// Returns the last saved state, or `None` if there is none.
    fn load(&self) -> Result<Option<CheckpointState>>;

    /// Replaces the state atomically and durably. After an error, either state may be stored.
    fn save(&self, state: &CheckpointState) -> Result<()>;

    /// Like [`Self::save`], for a state that passes no row. A store that [commits writes](Self::commits_writes) defers it to
    /// the next `save` if rows have been written.
    fn save_metadata(&self, state: &CheckpointState) -> Result<()> {
        self.save(state)
    }

    /// Returns true if a newer stream may take the store over. Saves then fail, so an idle stream repeats its last one.
    fn allows_takeover(&self) -> bool {
        false
    }

    /// Returns true if [`Self::save`] also commits every row that has been written to the sink.
    fn commits_writes(&self) -> bool {
        false
    }

    /// Returns the store's location, for error messages.
    fn location(&self) -> String;
}

/// Which other processes may use a checkpoint at the same time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckpointAccess {
    /// None may write it.
    Exclusive,
    /// Others with shared access may, because the sink fences them and has the authoritative state.
    Shared,
    /// Any may, because it is only loaded.
    ReadOnly,
}

/// A checkpoint in a local directory, which it locks until it is dropped.
#[derive(Debug)]
pub struct DirectoryCheckpointStore {
    directory: PathBuf,
    /// The operating system releases the lock when the process exits, however it exits.
    lock_file: Option<File>,
    owner_process_id: u32,
    /// [`CheckpointStore::load`] found no state, so the next save must not replace that of another process.
    is_new: AtomicBool,
}

impl DirectoryCheckpointStore {
    /// Creates `directory` if necessary, and locks it.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_with_access(directory, CheckpointAccess::Exclusive)
    }

    /// Like [`Self::open`], with a shared lock or none.
    pub fn open_with_access(directory: &Path, access: CheckpointAccess) -> Result<Self> {
        colstream_schema::check_local_path(directory).map_err(|error| Error::from(error).with_context("checkpoint"))?;
        let mut lock_file = None;
        if access != CheckpointAccess::ReadOnly {
            let result = lock_directory(directory, access).map_err(|error| match error {
                TryLockError::WouldBlock => Error::new(ErrorKind::Checkpoint, "another stream is using it"),
                TryLockError::Error(error) => Error::from_source(ErrorKind::Checkpoint, error),
            });
            lock_file = Some(result.map_err(|error| add_location(error, directory))?);
        }
        Ok(Self {
            directory: directory.to_owned(),
            lock_file,
            owner_process_id: std::process::id(),
            is_new: false.into(),
        })
    }

    fn replace_file(&self, state: &CheckpointState) -> io::Result<()> {
        let mut file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .make_in(&self.directory, |path| File::create_new(path))?;
        file.write_all(state.to_json().as_bytes())?;
        file.as_file().sync_data()?;
        let path = self.directory.join(CHECKPOINT_FILE);
        if self.is_new.load(Ordering::Relaxed) { file.persist_noclobber(path) } else { file.persist(path) }?;
        self.is_new.store(false, Ordering::Relaxed);
        File::open(&self.directory)?.sync_all()
    }
}

/// Takes the lock, and deletes the temporary files that a crash has left unless they may be another process's.
fn lock_directory(directory: &Path, access: CheckpointAccess) -> Result<File, TryLockError> {
    let open = || {
        fs::create_dir_all(directory)?;
        File::options().create(true).read(true).append(true).open(directory.join(".lock"))
    };
    let file = open().map_err(TryLockError::Error)?;
    match file.try_lock() {
        Ok(()) => {
            for entry in fs::read_dir(directory).map_err(TryLockError::Error)?.flatten() {
                if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
                    let _ = fs::remove_file(entry.path());
                }
            }
        }
        Err(TryLockError::WouldBlock) if access == CheckpointAccess::Shared => {}
        Err(error) => return Err(error),
    }
    if access == CheckpointAccess::Shared {
        file.try_lock_shared()?;
    }
    Ok(file)
}

impl CheckpointStore for DirectoryCheckpointStore {
    fn load(&self) -> Result<Option<CheckpointState>> {
        let result = match fs::read_to_string(self.directory.join(CHECKPOINT_FILE)) {
            Ok(text) => CheckpointState::parse(&text).map(Some),
            // A new stream there would skip or repeat everything that Spark has read.
            Err(_) if is_spark_checkpoint(&self.directory) => Err(Error::new(
                ErrorKind::Checkpoint,
                "the directory contains a Spark checkpoint; specify a different directory",
            )),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.is_new.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Err(error) => Err(Error::from_source(ErrorKind::Checkpoint, error)),
        };
        result.map_err(|error| add_location(error, &self.directory))
    }

    fn save(&self, state: &CheckpointState) -> Result<()> {
        self.replace_file(state)
            .map_err(|error| add_location(Error::from_source(ErrorKind::Checkpoint, error), &self.directory))
    }

    fn location(&self) -> String {
        self.directory.display().to_string()
    }
}

/// A forked child shares the lock, so closing the file would not release it. The child itself must not unlock it.
impl Drop for DirectoryCheckpointStore {
    fn drop(&mut self) {
        if let Some(file) = self.lock_file.as_ref().filter(|_| self.owner_process_id == std::process::id()) {
            let _ = file.unlock();
        }
    }
}

/// Returns true if `directory` is the `checkpointLocation` of a Spark query.
pub fn is_spark_checkpoint(directory: &Path) -> bool {
    directory.join("offsets").is_dir()
}

fn add_location(error: Error, directory: &Path) -> Error {
    error.with_context(format_args!("checkpoint {}", directory.display()))
}
