//! The temporary files of unfinished outputs, which a signal must not leave behind.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use tempfile::{NamedTempFile, TempPath};

static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn lock_unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Deletes the temporary file of every unfinished [`Output`](crate::Output), and calls `exit` before another can be created.
///
/// It is for a program that ends on a signal, since no destructor runs then.
pub fn discard_unfinished_outputs(exit: impl FnOnce()) {
    let unfinished = lock_unfinished();
    for path in unfinished.iter() {
        let _ = fs::remove_file(path);
    }
    exit();
}

/// A file that is deleted when dropped, unless it was persisted.
pub(crate) struct TemporaryFile {
    pub(crate) file: File,
    path: TempPath,
    /// Declared after `path`, so that the file is deleted before it is unregistered.
    _registration: Registration,
}

struct Registration(PathBuf);

impl TemporaryFile {
    pub(crate) fn create(directory: &Path, prefix: &str) -> io::Result<Self> {
        Self::register(|| tempfile::Builder::new().prefix(prefix).make_in(directory, |path| File::create_new(path)))
    }

    /// Creates a file in the system's temporary directory that other users cannot read.
    pub(crate) fn create_private() -> io::Result<Self> {
        Self::register(|| NamedTempFile::with_prefix("colstream-"))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn register(create: impl FnOnce() -> io::Result<NamedTempFile>) -> io::Result<Self> {
        let mut unfinished = lock_unfinished();
        let (file, path) = create()?.into_parts();
        unfinished.push(path.to_path_buf());
        Ok(Self { file, _registration: Registration(path.to_path_buf()), path })
    }

    /// Syncs the file and renames it to `target`.
    pub(crate) fn persist(self, target: &Path) -> io::Result<()> {
        self.file.sync_data()?;
        Ok(self.path.persist(target)?)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock_unfinished().retain(|path| *path != self.0);
    }
}
