//! The errors of a command, and the hints that name its flags.

use std::{any::Any, error::Error, fmt::Display, io, iter};

use colstream_codec::{CodecError, arrow_schema::ArrowError};
use colstream_files::{FileError, FileErrorKind};
use colstream_schema::{Remedy, SchemaError};

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// An invalid flag or option. The exit status is 2.
    #[error("{0}")]
    Usage(String),
    /// Any other error. The exit status is 1.
    #[error("{0}")]
    Failed(String),
    /// The consumer closed the output, as `head` does. The exit status is 0.
    #[error("the output was closed")]
    BrokenPipe,
}

impl Failure {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn from_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::Failed(format!("corrupt input or internal error: {}", text.unwrap_or("panic without a message")))
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        if error.io_kind() == Some(io::ErrorKind::BrokenPipe) {
            return Self::BrokenPipe;
        }
        let hint = match error.kind() {
            FileErrorKind::MissingSchema => "specify `--schema FILE` or `--format json`",
            FileErrorKind::UnknownSchemaId(id) => &format!("add it with `--schema {id}=FILE`"),
            FileErrorKind::RedundantSchema => {
                "remove `--schema` and `--format`, or pass the schema as `--reader-schema`"
            }
            FileErrorKind::InferredSchemaMismatch => "specify `--schema`",
            FileErrorKind::UnknownRowFormat => "specify `--from` with jsonl, csv, arrow or parquet",
            FileErrorKind::BinaryToTerminal => "specify `--out FILE`, or redirect the output",
            _ => return Self::Failed(format_with_hint(&error)),
        };
        Self::Failed(format!("{error}; {hint}"))
    }
}

impl From<colstream::Error> for Failure {
    fn from(error: colstream::Error) -> Self {
        if error.kind() == colstream::ErrorKind::InvalidOption {
            Self::Usage(format_with_hint(&error))
        } else {
            Self::Failed(format_with_hint(&error))
        }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<CodecError> for Failure {
    fn from(error: CodecError) -> Self {
        Self::Failed(format_with_hint(&error))
    }
}

impl From<SchemaError> for Failure {
    fn from(error: SchemaError) -> Self {
        Self::Failed(format_with_hint(&error))
    }
}

/// Formats `error`, and appends the flag that applies the remedy of a schema or codec error in its source chain.
fn format_with_hint(error: &(dyn Error + 'static)) -> String {
    let mut chain = iter::successors(Some(error), |&error| error.source());
    match chain.find_map(get_remedy) {
        Some(Remedy::SelectMessageType) => format!("{error} (use `--message NAME`)"),
        Some(Remedy::AddImportPath) => format!("{error} (use `-I DIR`)"),
        _ => error.to_string(),
    }
}

fn get_remedy(error: &(dyn Error + 'static)) -> Option<Remedy> {
    match error.downcast_ref::<CodecError>() {
        Some(error) => error.remedy(),
        None => error.downcast_ref::<SchemaError>()?.remedy(),
    }
}
