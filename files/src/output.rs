//! Atomically written files, and standard output.

use std::{
    fs::{self, File},
    io::{self, BufWriter, IsTerminal, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use crate::{
    FileError, FileErrorKind, Result,
    error::{Cause, ClassifiedError, InFile},
    storage::{Location, Object},
    temporary::TemporaryFile,
    write_behind::WriteBehind,
};

/// A write of at least this size bypasses the buffer.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// A file that is written atomically, or standard output if the path is `-`.
///
/// The bytes go to a temporary file, which [`Self::finish`] renames and which is deleted on drop otherwise.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("notes.txt");
/// let output = colstream_files::Output::create(&path)?;
/// assert!(!path.exists());
/// output.write_text("complete")?;
/// assert_eq!(std::fs::read_to_string(&path)?, "complete");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    pending: Option<Pending>,
    error_context: ErrorContext,
    pub(crate) bytes_written: u64,
    path: PathBuf,
}

/// A temporary file, and where it goes when it is finished.
enum Pending {
    Rename(TemporaryFile, PathBuf),
    Upload(File, Object),
}

/// Adds the output's name to errors. It records the I/O error kind, which the format libraries convert to a string.
#[derive(Clone)]
pub(crate) struct ErrorContext {
    pub(crate) name: String,
    io_kind: Arc<OnceLock<io::ErrorKind>>,
}

impl ErrorContext {
    pub(crate) fn create_error(&self, cause: impl Into<Cause>) -> FileError {
        FileError::new(&self.name, cause).with_io_kind(self.io_kind.get().copied())
    }

    fn record_error<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| _ = self.io_kind.set(error.kind()))
    }
}

impl Output {
    /// Opens `path` for writing. An existing file is unchanged until [`Self::finish`].
    pub fn create(path: &Path) -> Result<Self> {
        match Location::parse(path, "output file")? {
            Location::Local(_) => Self::create_local(path, ".colstream-"),
            Location::Object(object) => Self::create_object(object),
        }
    }

    pub(crate) fn create_object(object: Object) -> Result<Self> {
        let url = object.to_url();
        let file = tempfile::tempfile().in_file(&url)?;
        let writer = Box::new(file.try_clone().in_file(&url)?);
        Ok(Self::new(writer, Some(Pending::Upload(file, object)), url.clone(), url.into()))
    }

    /// The name of its temporary file starts with `prefix`.
    pub(crate) fn create_local(path: &Path, prefix: &str) -> Result<Self> {
        let name = if path == "-" { "standard output".to_owned() } else { path.display().to_string() };
        let existing = fs::metadata(path).ok();
        let (writer, pending): (Box<dyn Write + Send>, _) = if path == "-" {
            // `Stdout` would search all bytes for line ends.
            (Box::new(File::from(io::stdout().as_fd().try_clone_to_owned().in_file(&name)?)), None)
        } else if existing.as_ref().is_some_and(|existing| !existing.is_file())
            || ["/dev/fd", "/dev/stdout", "/dev/stderr"].iter().any(|open| path.starts_with(open))
        {
            (Box::new(File::options().append(true).open(path).in_file(&name)?), None)
        } else {
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            let directory = target.parent().unwrap_or(Path::new(""));
            let temporary = TemporaryFile::create(directory, prefix).in_file(&name)?;
            if let Some(existing) = existing {
                temporary.file.set_permissions(existing.permissions()).in_file(&name)?;
            }
            let writer = WriteBehind::new(temporary.file.try_clone().in_file(&name)?);
            (Box::new(writer), Some(Pending::Rename(temporary, target)))
        };
        Ok(Self::new(writer, pending, name, path.to_owned()))
    }

    fn new(writer: Box<dyn Write + Send>, pending: Option<Pending>, name: String, path: PathBuf) -> Self {
        let error_context = ErrorContext { name, io_kind: Arc::default() };
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, writer), pending, error_context, bytes_written: 0, path }
    }

    /// Writes `text` and calls [`Self::finish`].
    pub fn write_text(self, text: &str) -> Result<()> {
        self.write_bytes(text.as_bytes())
    }

    pub(crate) fn write_bytes(mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(|error| self.error_context.create_error(error))?;
        self.finish()
    }

    /// Flushes the buffer, and renames or uploads the temporary file.
    pub fn finish(mut self) -> Result<()> {
        self.writer.flush().map_err(|error| self.error_context.create_error(error))?;
        let result = match self.pending {
            Some(Pending::Rename(temporary, target)) => temporary.persist(&target),
            Some(Pending::Upload(file, object)) => object.upload(&file),
            None => Ok(()),
        };
        result.map_err(|error| self.error_context.create_error(error))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn error_context(&self) -> ErrorContext {
        self.error_context.clone()
    }

    pub(crate) fn reject_terminal(&self) -> Result<()> {
        if self.path == Path::new("-") && io::stdout().is_terminal() {
            return Err(self.error_context.create_error(ClassifiedError::new(
                FileErrorKind::BinaryToTerminal,
                "cannot write a binary format to a terminal",
            )));
        }
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.error_context.record_error(self.writer.write(bytes)).inspect(|&count| self.bytes_written += count as u64)
    }

    /// Nobody reads a temporary file, so only [`Self::finish`] flushes it.
    fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_some() {
            return Ok(());
        }
        self.error_context.record_error(self.writer.flush())
    }
}

impl std::fmt::Debug for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Output")
            .field("path", &self.path)
            .field("bytes_written", &self.bytes_written)
            .finish_non_exhaustive()
    }
}
