//! The crate's error type.

use std::{fmt, io, sync::Arc};

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A configuration or network error. Its message includes that of its source, and never contains a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Inner {
    kind: ErrorKind,
    message: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

/// The category of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a key store or another setting is invalid.
    Config,
    /// The server is unreachable, timed out or returned a server error.
    Connection,
    /// The credentials were rejected, or the TLS handshake failed.
    Denied,
    /// The caller's [`Cancellation`](crate::Cancellation) was triggered.
    Cancelled,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Inner { kind, message: message.to_string(), source: None }))
    }

    /// Returns an error with the message `{context}: {source}`.
    #[cold]
    pub(crate) fn from_source(
        kind: ErrorKind,
        context: impl fmt::Display,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Inner { kind, message: format!("{context}: {source}"), source: Some(Box::new(source)) }))
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

/// A TLS failure, which a retry would repeat, is [`ErrorKind::Denied`].
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let (kind, message) = match error.get_ref().and_then(|source| source.downcast_ref::<rustls::Error>()) {
            Some(source) => (ErrorKind::Denied, format!("TLS failed: {source}")),
            None => (ErrorKind::Connection, error.to_string()),
        };
        Self(Arc::new(Inner { kind, message, source: Some(Box::new(error)) }))
    }
}

/// Returns an error of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}
pub(crate) use fail;
