//! The crate's error type.

use std::{fmt, io, sync::Arc};

use colstream_transport as transport;
use kafka_protocol::ResponseError;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A Kafka error. Its message includes its location and its source, and never contains a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<ResponseError>,
    topic: Option<String>,
    partition: Option<i32>,
    offset: Option<i64>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The category of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration or a topic name is invalid.
    Config,
    /// No broker is reachable, or a request timed out or failed for a transient reason.
    Connection,
    /// Authentication, authorization or the TLS handshake failed.
    Denied,
    /// A topic or a partition does not exist.
    NotFound,
    /// A broker rejected a request, or sent a response that cannot be used.
    Protocol,
    /// Fetched records cannot be read.
    MalformedRecord,
    /// The client or the broker rejected a produced record.
    RejectedRecord,
    /// A newer producer has the same transactional id, or the transaction timed out under `transaction.version` below 2.
    Fenced,
    /// The caller cancelled the operation.
    Cancelled,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Inner { kind, message, code: None, topic: None, partition: None, offset: None, source: None }))
    }

    /// Converts an error code of the protocol.
    pub(crate) fn from_code(code: ResponseError) -> Self {
        use ResponseError as Code;
        let (kind, reason) = match code {
            Code::TopicAuthorizationFailed => (ErrorKind::Denied, "the principal has no permission on the topic"),
            Code::GroupAuthorizationFailed => (ErrorKind::Denied, "the principal has no READ permission on the group"),
            Code::TransactionalIdAuthorizationFailed => {
                (ErrorKind::Denied, "the principal has no WRITE permission on the transactional id")
            }
            Code::ClusterAuthorizationFailed => (
                ErrorKind::Denied,
                "the principal has no WRITE permission on the topic or IDEMPOTENT_WRITE permission on the cluster",
            ),
            Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress | Code::StaleMemberEpoch => {
                (ErrorKind::Denied, "the group has active members; use a group that no consumer joins")
            }
            Code::ProducerFenced | Code::InvalidProducerEpoch => (
                ErrorKind::Fenced,
                "the producer is fenced: a newer producer has the same transactional id, or the transaction timed out",
            ),
            Code::InvalidTxnState => {
                (ErrorKind::Protocol, "the transaction is not open, probably because it timed out; abort it")
            }
            Code::UnsupportedForMessageFormat => (
                ErrorKind::Protocol,
                "the topic's `message.format.version` is too old: timestamps require 0.10, and a write requires 0.11 \
                 or `kafka.enable.idempotence=false`",
            ),
            Code::UnknownTopicOrPartition | Code::UnknownTopicId => {
                (ErrorKind::NotFound, "the topic or the partition does not exist")
            }
            Code::ConcurrentTransactions | Code::BrokerNotAvailable | Code::RebootstrapRequired => {
                (ErrorKind::Connection, "the broker reported a transient error")
            }
            _ if code.is_retriable() => (ErrorKind::Connection, "the broker reported a transient error"),
            _ => (ErrorKind::Protocol, "the broker rejected the request"),
        };
        Self::new(kind, format_args!("{reason} ({code})")).with_code(code)
    }

    /// Converts an error code for a topic. `operation` is the name of the ACL that the request needs, such as `READ`.
    pub(crate) fn from_topic_code(code: ResponseError, operation: &str, topic: &str) -> Self {
        let error = match code {
            ResponseError::TopicAuthorizationFailed => Self::new(
                ErrorKind::Denied,
                format_args!("the principal has no {operation} permission on topic `{topic}`; grant it with an ACL"),
            ),
            _ => Self::from_code(code).with_context(format_args!("topic `{topic}`")),
        };
        error.with_code(code).with_topic(topic)
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the topic that the error concerns.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// Returns the partition that the error concerns.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }

    /// Returns the offset at which a fetch failed.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset
    }

    pub(crate) fn code(&self) -> Option<ResponseError> {
        self.0.code
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.0.kind == ErrorKind::Connection
    }

    pub(crate) fn with_code(mut self, code: ResponseError) -> Self {
        self.0.code = Some(code);
        self.with_source(code)
    }

    pub(crate) fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub(crate) fn with_topic(mut self, topic: &str) -> Self {
        self.0.topic = Some(topic.to_owned());
        self
    }

    pub(crate) fn with_partition(mut self, topic: &str, partition: i32) -> Self {
        self.0.partition = Some(partition);
        self.with_topic(topic)
    }

    pub(crate) fn with_offset(mut self, offset: i64) -> Self {
        self.0.offset = Some(offset);
        self
    }

    pub(crate) fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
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

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        transport::Error::from(error).into()
    }
}

/// Converts the error code of a response, which is 0 for success.
pub(crate) fn check_code(code: i16) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(code) => Err(Error::from_code(code)),
        None => Ok(()),
    }
}

/// Converts the error code for one partition, as in [`Error::from_topic_code`].
pub(crate) fn check_partition_code(code: i16, operation: &str, topic: &str, partition: i32) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(code) => Err(Error::from_topic_code(code, operation, topic).with_partition(topic, partition)),
        None => Ok(()),
    }
}

/// Returns an error of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}
pub(crate) use fail;
