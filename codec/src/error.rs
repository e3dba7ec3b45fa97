//! The error type of the crate.

use std::{error::Error, fmt, sync::Arc};

use arrow_schema::ArrowError;
use colstream_schema::{Remedy, SchemaError};

use crate::{SchemaId, limits};

/// The result of decoding or encoding.
pub type Result<T, E = CodecError> = std::result::Result<T, E>;

/// A decoding or encoding error, with the message or row index, the field path and the byte offset where they apply.
///
/// The [`Display`](fmt::Display) text includes that of the [`source`](Error::source).
///
/// ```
/// use colstream_codec::{Decoder, schema::WireSchema};
///
/// let schema = WireSchema::parse(r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#, None)?;
/// let error = Decoder::builder().with_schema(schema).build()?.decode_message(Some(&[0x80])).unwrap_err();
/// assert_eq!((error.index(), error.path().as_str()), (Some(0), "id"));
/// assert_eq!(error.to_string(), "message 0: field `id` at byte 0: unexpected end of message");
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct CodecError(Box<Inner>);

#[derive(Debug, Clone)]
struct Inner {
    kind: ErrorKind,
    /// The unit, `message` or `row`, and the index.
    position: Option<(&'static str, u64)>,
    /// The path, innermost step first.
    steps: Vec<String>,
    byte: Option<usize>,
    cause: String,
    remedy: Option<Remedy>,
    /// The underlying error. `cause` already includes its text.
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// The kinds of [`CodecError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A message does not conform to its schema. [`Mode`](crate::Mode) applies to this kind and to [`Self::TooLarge`].
    MalformedMessage,
    /// A message or a row exceeds [`limits::MAX_BYTES`].
    TooLarge,
    /// A message references a schema that was not added. The message was not consumed: add the schema and retry.
    UnknownSchema(SchemaId),
    /// A message requires a change to the output schema that the decoder cannot make.
    SchemaChanged,
    /// A message has a null value, and the output schema has no nullable column for it.
    Tombstone,
    /// A row cannot be encoded with the schema.
    InvalidRow,
    /// A schema, an option or a column is invalid.
    Config,
}

/// The number of steps displayed at each end of a long path.
const MAX_DISPLAYED_STEPS: usize = 12;

impl CodecError {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self(Box::new(Inner {
            kind,
            position: None,
            steps: Vec::new(),
            byte: None,
            cause: cause.to_string(),
            remedy: None,
            source: None,
        }))
    }

    #[cold]
    pub(crate) fn with_remedy(mut self, remedy: Option<Remedy>) -> Self {
        self.0.remedy = remedy;
        self
    }

    /// Sets the error that [`Error::source`] returns.
    #[cold]
    pub(crate) fn with_source(mut self, source: impl Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    #[cold]
    pub(crate) fn malformed(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::MalformedMessage, cause)
    }

    /// Wraps the error of another parser.
    #[cold]
    pub(crate) fn from_malformed_input(source: impl Error + Send + Sync + 'static) -> Self {
        Self::malformed(&source).with_source(source)
    }

    #[cold]
    pub(crate) fn config(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, cause)
    }

    #[cold]
    pub(crate) fn too_large() -> Self {
        Self::new(ErrorKind::TooLarge, format_args!("size exceeds the limit of {} bytes", limits::MAX_BYTES))
    }

    #[cold]
    pub(crate) fn too_deep() -> Self {
        Self::malformed(format_args!("nesting depth exceeds the limit of {} levels", limits::MAX_DEPTH))
    }

    /// Sets the byte offset, unless an inner value has already set it.
    #[cold]
    pub(crate) fn at_byte(mut self, byte: usize) -> Self {
        self.0.byte.get_or_insert(byte);
        self
    }

    /// Adds `bytes` to the byte offset, for an error from a slice of the message.
    #[cold]
    pub(crate) fn with_byte_offset(mut self, bytes: usize) -> Self {
        self.0.byte = self.0.byte.map(|byte| byte + bytes);
        self
    }

    #[cold]
    pub(crate) fn in_field(mut self, name: &str) -> Self {
        self.0.steps.push(format!(".{name}"));
        self
    }

    #[cold]
    pub(crate) fn in_item(mut self, index: impl fmt::Debug) -> Self {
        self.0.steps.push(format!("[{index:?}]"));
        self
    }

    #[cold]
    pub(crate) fn at_message(mut self, index: u64) -> Self {
        self.0.position = Some(("message", index));
        self
    }

    #[cold]
    pub(crate) fn at_row(mut self, index: u64) -> Self {
        self.0.position = Some(("row", index));
        if self.0.kind == ErrorKind::MalformedMessage {
            self.0.kind = ErrorKind::InvalidRow;
        }
        self
    }

    /// Adds `rows` to the row index, for an error from a slice of the input.
    #[cold]
    pub(crate) fn with_row_offset(mut self, rows: u64) -> Self {
        self.0.position = self.0.position.map(|(unit, index)| (unit, index + rows));
        self
    }

    #[cold]
    pub(crate) fn with_hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.cause = format!("{}; {hint}", self.0.cause);
        self
    }

    #[cold]
    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn is_malformed_message(&self) -> bool {
        matches!(self.0.kind, ErrorKind::MalformedMessage | ErrorKind::TooLarge)
    }

    /// Returns the kind of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the remedy, if its syntax depends on the interface, so that a front end can name its own flag or argument.
    pub fn remedy(&self) -> Option<Remedy> {
        self.0.remedy
    }

    /// Returns the zero-based index of the message or row, cumulative over all input of the decoder or encoder.
    pub fn index(&self) -> Option<u64> {
        self.0.position.map(|(_, index)| index)
    }

    /// Returns the field path, such as `items[2].sku`, or an empty string.
    pub fn path(&self) -> String {
        self.0.format_path()
    }

    /// Returns the error text without the message or row index, for callers that identify the message themselves.
    pub fn reason(&self) -> String {
        self.0.format_reason()
    }
}

impl Inner {
    fn format_path(&self) -> String {
        let mut steps: Vec<_> = self.steps.iter().rev().map(String::as_str).collect();
        if steps.len() > 2 * MAX_DISPLAYED_STEPS {
            steps.splice(MAX_DISPLAYED_STEPS..steps.len() - MAX_DISPLAYED_STEPS, [".."]);
        }
        let path = steps.concat();
        path.strip_prefix('.').unwrap_or(&path).to_owned()
    }

    fn format_reason(&self) -> String {
        let cause = &self.cause;
        match (self.steps.is_empty(), self.byte) {
            (true, None) => cause.clone(),
            (true, Some(byte)) => format!("at byte {byte}: {cause}"),
            (false, None) => format!("field `{}`: {cause}", self.format_path()),
            (false, Some(byte)) => format!("field `{}` at byte {byte}: {cause}", self.format_path()),
        }
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((unit, index)) = self.position {
            write!(f, "{unit} {index}: ")?;
        }
        f.write_str(&self.format_reason())
    }
}

// A derived `source` would return the `Arc`, which callers could not downcast to the underlying error.
impl Error for Inner {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl From<SchemaError> for CodecError {
    fn from(error: SchemaError) -> Self {
        Self::config(&error).with_remedy(error.remedy()).with_source(error)
    }
}

impl From<ArrowError> for CodecError {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::OffsetOverflowError(_) => Self::too_large().with_source(error),
            _ => Self::config(&error).with_source(error),
        }
    }
}

/// Returns the first 60 bytes of a value for an error message, quoted and with control characters escaped.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let ellipsis = if bytes.len() > 60 { "..." } else { "" };
    format!("{:?}{ellipsis}", String::from_utf8_lossy(&bytes[..bytes.len().min(60)]))
}
