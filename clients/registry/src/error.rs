//! The crate's error type.

use std::fmt;

use colstream_schema::SchemaError;
use colstream_transport as transport;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A registry error. Its message includes that of its source, and never contains a secret.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Inner {
    kind: ErrorKind,
    message: String,
    rule_names: Vec<String>,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

/// The category of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration is invalid.
    Config,
    /// The registry is unreachable, timed out or returned a server error.
    Connection,
    /// The response is not that of a schema registry, so the URL is probably wrong.
    UnexpectedResponse,
    /// The credentials were rejected, or the TLS handshake failed.
    Denied,
    /// A schema is invalid, or the registry rejected it.
    Schema,
    /// The subject does not contain the schema, and automatic registration is disabled.
    NotRegistered,
    /// The operation requires a data contract rule. See [`Error::rule_names`].
    UnsupportedRule,
    /// The caller cancelled the operation.
    Cancelled,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Inner { kind, message: message.to_string(), rule_names: Vec::new(), source: None }))
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// For [`ErrorKind::UnsupportedRule`], returns the value of
    /// [`ignored_rules`](crate::RegistryConfig::ignored_rules) with which the operation would proceed.
    pub fn rule_names(&self) -> &[String] {
        &self.0.rule_names
    }

    pub(crate) fn with_rule_names(mut self, names: Vec<String>) -> Self {
        self.0.rule_names = names;
        self
    }

    pub(crate) fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Box::new(source));
        self
    }

    pub(crate) fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }
}

impl From<transport::Error> for Error {
    fn from(error: transport::Error) -> Self {
        let kind = match error.kind() {
            transport::ErrorKind::Config => ErrorKind::Config,
            transport::ErrorKind::Denied => ErrorKind::Denied,
            transport::ErrorKind::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Connection,
        };
        Self::new(kind, &error).with_source(error)
    }
}

impl From<SchemaError> for Error {
    fn from(error: SchemaError) -> Self {
        Self::new(ErrorKind::Schema, &error).with_source(error)
    }
}

/// Returns an error of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}
pub(crate) use fail;
