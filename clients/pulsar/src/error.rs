//! The crate's error type.

use std::{fmt, io, ops::Deref, sync::Arc};

use colstream_transport as transport;

use crate::{TopicName, wire::EntryId};

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A client error, with its topic and entry where they are known. It never contains a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, Clone, thiserror::Error)]
struct Inner {
    kind: ErrorKind,
    reason: String,
    topic: Option<TopicName>,
    entry: Option<EntryId>,
    migration_url: Option<String>,
    source: Option<SharedSource>,
}

/// Unlike a bare `Arc`, this is not an error itself, so `source()` returns the inner error and callers can downcast it.
#[derive(Debug, Clone)]
struct SharedSource(Arc<dyn std::error::Error + Send + Sync>);

/// The category of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The broker is unreachable or not ready. A retry may succeed.
    Unavailable,
    /// Another client is using the subscription or the producer name.
    Busy,
    /// Authentication, authorization or the TLS handshake failed.
    Denied,
    /// The topic or the schema does not exist.
    NotFound,
    /// The subscription does not exist, and the broker does not create it.
    SubscriptionNotFound,
    /// The broker rejected the schema.
    Schema,
    /// The broker does not allow the operation.
    NotAllowed,
    /// The broker rejected the request with another permanent error.
    Rejected,
    /// A setting, a name or an outgoing message is invalid.
    Invalid,
    /// A frame or an entry violates the protocol or exceeds a limit.
    Corrupt,
    /// A field of one received message cannot be decoded.
    MalformedMessage,
    /// An entry is encrypted.
    Encrypted,
    /// The topic has migrated to another cluster. A producer follows it, but positions do not apply there.
    Migrated,
    /// The caller's [`Cancellation`](transport::Cancellation) was triggered.
    Cancelled,
}

impl Error {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the message without the topic and the entry.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// Returns the topic or the partition that the error applies to.
    pub fn topic(&self) -> Option<&TopicName> {
        self.0.topic.as_ref()
    }

    /// Returns the entry that could not be read.
    pub fn entry(&self) -> Option<EntryId> {
        self.0.entry
    }

    /// Sets the topic or the partition, unless the error has one or is a cancellation.
    #[must_use]
    pub fn with_topic(mut self, topic: &TopicName) -> Self {
        if self.0.topic.is_none() && self.kind() != ErrorKind::Cancelled {
            self.0.topic = Some(topic.clone());
        }
        self
    }

    /// Sets the partition and the entry, unless the error is a cancellation.
    #[must_use]
    pub fn with_entry(mut self, partition: &TopicName, entry: EntryId) -> Self {
        if self.kind() != ErrorKind::Cancelled {
            self.0.entry = Some(entry);
        }
        self.with_topic(partition)
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, reason: impl fmt::Display) -> Self {
        Self(Box::new(Inner {
            kind,
            reason: reason.to_string(),
            topic: None,
            entry: None,
            migration_url: None,
            source: None,
        }))
    }

    #[cold]
    pub(crate) fn corrupt(reason: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, reason)
    }

    /// `url` is the new cluster's service URL for the scheme in use, if it has one.
    pub(crate) fn from_migration(url: Option<&str>) -> Self {
        let mut error = match url {
            Some(url) => Self::new(
                ErrorKind::Migrated,
                format_args!(
                    "the topic has migrated to the cluster at {url:.1000}, where message ids and schema versions differ; read it from that URL, with a new checkpoint"
                ),
            ),
            None => Self::new(
                ErrorKind::Migrated,
                "the topic has migrated to a cluster that has no service URL with the scheme in use",
            ),
        };
        error.0.migration_url = url.map(str::to_owned);
        error
    }

    /// For [`ErrorKind::Migrated`], returns the service URL of the new cluster.
    pub fn migration_url(&self) -> Option<&str> {
        self.0.migration_url.as_deref()
    }

    /// Converts a `ServerError` code of the protocol.
    pub(crate) fn from_server_error(code: i32, message: &str) -> Self {
        let (kind, prefix) = match code {
            3 => (ErrorKind::Denied, "authentication failed: "),
            4 => (ErrorKind::Denied, "authorization failed: "),
            5 | 16 => (ErrorKind::Busy, ""),
            11 => (ErrorKind::NotFound, ""),
            12 => (ErrorKind::SubscriptionNotFound, ""),
            17 => (ErrorKind::Invalid, ""),
            18 => (ErrorKind::Schema, "the broker rejected the schema: "),
            22 => (ErrorKind::NotAllowed, ""),
            8..=10 | 15 | 25 => (ErrorKind::Rejected, ""),
            _ => (ErrorKind::Unavailable, ""),
        };
        Self::new(kind, format_args!("{prefix}{message:.1000}"))
    }

    pub(crate) fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.0.reason = format!("{context}: {}", self.0.reason);
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(SharedSource(Arc::new(source)));
        self
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(topic) = &self.topic {
            write!(f, "topic `{}`", topic.base)?;
            if let Some(index) = topic.partition {
                write!(f, " partition {index}")?;
            }
            if let Some(id) = self.entry {
                write!(f, " entry {}:{}", id.ledger, id.entry)?;
            }
            f.write_str(": ")?;
        }
        f.write_str(&self.reason)
    }
}

impl Deref for SharedSource {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        transport::Error::from(error).into()
    }
}

impl From<transport::Error> for Error {
    fn from(error: transport::Error) -> Self {
        let kind = match error.kind() {
            transport::ErrorKind::Config => ErrorKind::Invalid,
            transport::ErrorKind::Denied => ErrorKind::Denied,
            transport::ErrorKind::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, &error).with_source(error)
    }
}
