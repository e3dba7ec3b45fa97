//! Converts errors to the exceptions of `colstream.errors`.

use colstream::{Error, ErrorKind, Position};
use colstream_codec::CodecError;
use colstream_schema::{Remedy, SchemaError};
use pyo3::prelude::*;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// `message` is the text of `error`, with any hint in Python's terms.
    #[error("{message}")]
    Library {
        message: String,
        index: Option<u64>,
        #[source]
        error: Error,
    },
    #[error(transparent)]
    Python(#[from] PyErr),
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: impl std::fmt::Display) -> Self {
        Error::new(kind, message).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library { message: format_with_hint(&error), index: error.row(), error }
    }
}

impl From<CodecError> for Failure {
    fn from(error: CodecError) -> Self {
        Self::Library { message: format_with_hint(&error), index: error.index(), error: error.into() }
    }
}

impl From<SchemaError> for Failure {
    fn from(error: SchemaError) -> Self {
        Error::from(error).into()
    }
}

/// Python reads only schema files.
impl From<colstream_files::FileError> for Failure {
    fn from(error: colstream_files::FileError) -> Self {
        match error.io_kind() {
            Some(kind) => Self::Python(std::io::Error::new(kind, error).into()),
            None => Self::new(ErrorKind::Schema, format_with_hint(&error)),
        }
    }
}

impl From<arrow_schema::ArrowError> for Failure {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Error::from(error).into()
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (message, index, error) = match failure {
            Failure::Library { message, index, error } => (message, index, error),
            Failure::Python(error) => return error,
        };
        let class = match error.kind() {
            ErrorKind::InvalidOption => "OptionError",
            ErrorKind::Connection => "BrokerError",
            ErrorKind::PermissionDenied => "DeniedError",
            ErrorKind::NotFound => "NotFoundError",
            ErrorKind::DataLoss => "DataLossError",
            ErrorKind::Schema => "SchemaError",
            ErrorKind::SchemaChanged => "WiderSchemaError",
            ErrorKind::MalformedMessage => "BadMessageError",
            ErrorKind::InvalidRow => "BadRowError",
            ErrorKind::Checkpoint => "CheckpointError",
            ErrorKind::Storage => "StorageError",
            _ => "Error",
        };
        let create_exception = |py: Python<'_>| {
            let exception =
                py.import("colstream.errors")?.getattr(class)?.call1((message, index, error.acknowledged()))?;
            exception.setattr("topic", error.topic())?;
            exception.setattr("partition", error.partition())?;
            match error.position() {
                Some(Position::Offset(offset)) => exception.setattr("position", offset)?,
                Some(Position::Message { ledger, entry, index }) => {
                    exception.setattr("position", (ledger, entry, index))?
                }
                Some(Position::Earliest) | None => {}
            }
            Ok(Self::from_value(exception))
        };
        Python::attach(create_exception).unwrap_or_else(|error: Self| error)
    }
}

/// Formats `error`, and appends the Python argument that applies the remedy of a schema or codec error in its source chain.
fn format_with_hint(error: &(dyn std::error::Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    match chain.find_map(get_remedy) {
        Some(Remedy::SelectMessageType) => {
            format!("{error} (use `message=`, or `valueMessage=` or `keyMessage=` for a topic)")
        }
        Some(Remedy::AddImportPath) => format!("{error} (use `colstream.load_schema(path, include=[...])`)"),
        _ => error.to_string(),
    }
}

fn get_remedy(error: &(dyn std::error::Error + 'static)) -> Option<Remedy> {
    match error.downcast_ref::<CodecError>() {
        Some(error) => error.remedy(),
        None => error.downcast_ref::<SchemaError>()?.remedy(),
    }
}
