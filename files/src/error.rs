//! The crate's error type.

use std::io;

/// The result of reading or writing a file.
pub type Result<T, E = FileError> = std::result::Result<T, E>;

/// An error in reading or writing a file. The message starts with the file name.
///
/// [`source`](std::error::Error::source) returns the underlying I/O, schema, codec or format error.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct FileError(Box<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{file_name}: {source}")]
struct Inner {
    file_name: String,
    kind: FileErrorKind,
    io_kind: Option<io::ErrorKind>,
    source: Cause,
}

/// The kinds of [`FileError`] that the caller can resolve by changing an argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileErrorKind {
    /// The messages cannot be decoded without a writer schema.
    MissingSchema,
    /// A message refers to a schema id for which no writer schema was specified.
    UnknownSchemaId(i64),
    /// A writer schema was specified for an Avro container, which embeds its own.
    RedundantSchema,
    /// A later row contradicts the schema that was inferred from the first rows.
    InferredSchemaMismatch,
    /// The row format cannot be detected, or the file is not in the detected format.
    UnknownRowFormat,
    /// A binary format would be written to a terminal.
    BinaryToTerminal,
    /// Any other error.
    Other,
}

impl FileError {
    pub(crate) fn new(file_name: &str, cause: impl Into<Cause>) -> Self {
        let source: Cause = cause.into();
        let kind = source.downcast_ref::<ClassifiedError>().map_or(FileErrorKind::Other, |error| error.kind);
        let io_kind = source.downcast_ref::<io::Error>().map(io::Error::kind);
        Self(Box::new(Inner { file_name: file_name.to_owned(), kind, io_kind, source }))
    }

    pub(crate) fn with_io_kind(mut self, kind: Option<io::ErrorKind>) -> Self {
        self.0.io_kind = kind.or(self.0.io_kind);
        self
    }

    /// Returns the kind of the error.
    pub fn kind(&self) -> FileErrorKind {
        self.0.kind
    }

    /// Returns the path of the file, or a description such as `standard input`.
    pub fn file_name(&self) -> &str {
        &self.0.file_name
    }

    /// Returns the kind of the I/O error, if one is known to be the cause.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.io_kind
    }
}

impl From<FileError> for colstream_engine::Error {
    fn from(error: FileError) -> Self {
        use colstream_engine::ErrorKind;
        let kind = match (error.0.source.downcast_ref::<Self>(), error.io_kind()) {
            (Some(cause), _) => cause.kind(),
            (_, Some(io::ErrorKind::NotConnected)) => ErrorKind::Connection,
            (_, Some(io::ErrorKind::PermissionDenied)) => ErrorKind::PermissionDenied,
            _ => ErrorKind::Storage,
        };
        Self::from_source(kind, error)
    }
}

/// An error that does not have a file name yet.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A [`Cause`] that determines the [`FileErrorKind`].
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ClassifiedError {
    kind: FileErrorKind,
    message: String,
    source: Option<Cause>,
}

impl ClassifiedError {
    pub(crate) fn new(kind: FileErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    pub(crate) fn with_source(self, source: impl Into<Cause>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    pub(crate) fn with_line_number(self, line_number: u64) -> Self {
        Self { message: format!("line {line_number}: {}", self.message), ..self }
    }
}

impl From<String> for ClassifiedError {
    fn from(message: String) -> Self {
        Self::new(FileErrorKind::Other, message)
    }
}

pub(crate) trait InFile<T> {
    /// Converts the error to a [`FileError`] about `file_name`.
    fn in_file(self, file_name: &str) -> Result<T>;
}

impl<T, E: Into<Cause>> InFile<T> for Result<T, E> {
    fn in_file(self, file_name: &str) -> Result<T> {
        self.map_err(|cause| FileError::new(file_name, cause))
    }
}
