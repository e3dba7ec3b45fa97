//! The error type of the engine and the connector.

use std::{error::Error as StdError, fmt, sync::Arc};

use arrow_schema::ArrowError;
use colstream_codec::CodecError;
use colstream_schema::{SchemaError, SchemaErrorKind};

use crate::{Partition, Position};

/// The result of a call to a source or a sink.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error with its kind, its cause, and the message or row at which it occurred. It never contains a secret.
///
/// ```
/// use colstream_engine::{Error, ErrorKind, Partition, Position};
///
/// let error = Error::new(ErrorKind::MalformedMessage, "invalid UTF-8")
///     .at_message(&Partition::new("orders", 3), Position::Offset(42));
/// assert_eq!(error.to_string(), "topic `orders` partition 3 offset 42: invalid UTF-8");
/// assert_eq!(error.topic(), Some("orders"));
/// assert_eq!(error.position(), Some(Position::Offset(42)));
/// ```
#[derive(Debug, Clone)]
pub struct Error(Box<Inner>);

#[derive(Debug, Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    position: Option<Position>,
    row: Option<u64>,
    acknowledged_count: Option<u64>,
    /// Shared, because a failed sink returns the same error from every later call.
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

/// The kinds of [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or the URL is invalid.
    InvalidOption,
    /// A broker or a registry is unreachable, timed out or returned an error.
    Connection,
    /// Authentication failed, or a permission is missing.
    PermissionDenied,
    /// A topic, a partition or a subscription does not exist.
    NotFound,
    /// Messages were, or may have been, deleted before they were read.
    DataLoss,
    /// A schema is invalid, or incompatible with another.
    Schema,
    /// A message needs columns or types that the output schema does not have.
    SchemaChanged,
    /// A message cannot be decoded.
    MalformedMessage,
    /// A row or a column cannot be encoded.
    InvalidRow,
    /// A checkpoint cannot be read or written, is locked, or belongs to another source.
    Checkpoint,
    /// An output file or directory cannot be written, or belongs to another stream.
    Storage,
    /// The caller's [`Stop`](crate::Stop) was set.
    Stopped,
    /// A thread could not be started, or panicked.
    Internal,
}

/// Returns an [`Error`] of the given [`ErrorKind`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}

impl Error {
    pub(crate) fn from_spawn_failure(error: std::io::Error) -> Self {
        Self::from_source(ErrorKind::Internal, error).with_context("cannot start a thread")
    }

    /// Creates an error with no source and no location.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Inner {
            kind,
            message: message.to_string(),
            topic: None,
            partition: None,
            position: None,
            row: None,
            acknowledged_count: None,
            source: None,
        }))
    }

    /// Creates an error with the message of `source`, which [`source()`](StdError::source) then returns.
    pub fn from_source(kind: ErrorKind, source: impl StdError + Send + Sync + 'static) -> Self {
        Self::new(kind, &source).with_source(source)
    }

    /// Returns its kind.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns true if the same call may succeed once a server is available again.
    pub fn is_transient(&self) -> bool {
        self.0.kind == ErrorKind::Connection
    }

    /// Returns the topic in which it occurred, if there is one.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// Returns the index of the partition in which it occurred, if there is one.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }

    /// Returns the position of the message that could not be read.
    pub fn position(&self) -> Option<Position> {
        self.0.position
    }

    /// Returns the index of the row that could not be written, counted over all batches given to the sink.
    pub fn row(&self) -> Option<u64> {
        self.0.row
    }

    /// Returns the number of rows that the broker had acknowledged when a write failed.
    pub fn acknowledged(&self) -> Option<u64> {
        self.0.acknowledged_count
    }

    /// Sets the cause, without changing the message.
    #[must_use]
    pub fn with_source(mut self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// Sets the topic, without changing the message.
    #[must_use]
    pub fn with_topic(mut self, topic: &str) -> Self {
        self.0.topic = Some(topic.into());
        self
    }

    /// Sets the topic and the partition, without changing the message.
    #[must_use]
    pub fn with_partition(mut self, partition: &Partition) -> Self {
        self.0.topic = Some(partition.topic.clone());
        self.0.partition = Some(partition.index);
        self
    }

    /// Sets the position, without changing the message.
    #[must_use]
    pub fn with_position(mut self, position: Position) -> Self {
        self.0.position = Some(position);
        self
    }

    /// Sets the topic and the partition, and prefixes the message with them.
    #[must_use]
    pub fn at_partition(self, partition: &Partition) -> Self {
        self.with_context(partition).with_partition(partition)
    }

    /// Sets the topic, the partition and the position, and prefixes the message with them.
    #[must_use]
    pub fn at_message(self, partition: &Partition, position: Position) -> Self {
        self.with_context(format_args!("{partition} {position}")).with_partition(partition).with_position(position)
    }

    /// Sets the index of the invalid row.
    #[must_use]
    pub fn at_row(mut self, row: usize) -> Self {
        self.0.row = Some(row as u64);
        self
    }

    /// Prefixes the message with `context`.
    #[must_use]
    pub fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Appends a remedy to the message.
    #[must_use]
    pub fn with_hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {hint}", self.0.message);
        self
    }

    /// Converts the row index, if there is one, to the caller's numbering.
    #[must_use]
    pub fn map_row(mut self, convert: impl FnOnce(u64) -> u64) -> Self {
        self.0.row = self.0.row.map(convert);
        self
    }

    pub(crate) fn with_acknowledged_count(mut self, row_count: u64) -> Self {
        self.0.acknowledged_count = Some(row_count);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(row) = self.0.row {
            write!(f, "row {row}: ")?;
        }
        f.write_str(&self.0.message)?;
        match self.0.acknowledged_count {
            Some(1) => f.write_str(" (1 row was acknowledged)"),
            Some(row_count) => write!(f, " ({row_count} rows were acknowledged)"),
            None => Ok(()),
        }
    }
}

// A derived `source()` would return the `Arc`, which callers could not downcast to the cause.
impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl From<SchemaError> for Error {
    fn from(error: SchemaError) -> Self {
        let kind = if error.kind() == SchemaErrorKind::Option { ErrorKind::InvalidOption } else { ErrorKind::Schema };
        Self::from_source(kind, error)
    }
}

/// The caller adds the position of the message, because the codec knows only its index in the batch.
impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        let kind = match error.kind() {
            colstream_codec::ErrorKind::Config => ErrorKind::Schema,
            colstream_codec::ErrorKind::SchemaChanged => ErrorKind::SchemaChanged,
            colstream_codec::ErrorKind::InvalidRow => ErrorKind::InvalidRow,
            _ => ErrorKind::MalformedMessage,
        };
        Self::new(kind, error.reason()).with_source(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        let ArrowError::ExternalError(cause) = error else { return Self::from_source(ErrorKind::InvalidRow, error) };
        match cause.downcast::<Self>() {
            Ok(error) => *error,
            Err(cause) => {
                let mut error = Self::new(ErrorKind::InvalidRow, &cause);
                error.0.source = Some(cause.into());
                error
            }
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
