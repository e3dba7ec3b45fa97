//! Subject names. A subject may be qualified with a context, as in `:.eu:orders-value`; each context has its own ids.

use colstream_schema::WireSchema;
use colstream_transport::{Cancellation, percent_encode};

use crate::{RegistryClient, Result, error::fail};

/// How the subject of a topic's keys or values is named.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubjectNameStrategy {
    /// `{topic}-key`: Confluent's `TopicNameStrategy` for keys.
    TopicKey,
    /// `{topic}-value`: Confluent's `TopicNameStrategy` for values.
    TopicValue,
    /// The full name of the record.
    RecordName,
    /// `{topic}-{record name}`.
    TopicRecordName,
    /// One subject for all topics.
    Fixed(String),
    /// Confluent's `AssociatedNameStrategy`: the subject that the registry associates with the topic.
    ///
    /// [`Self::resolve`] turns it into one of the others.
    Associated {
        /// The association type, `key` or `value`.
        association_type: &'static str,
        /// The id of the Kafka cluster, or `None` for any cluster.
        cluster_id: Option<String>,
        /// The strategy for a topic with no association, which is otherwise an error.
        fallback: Option<Box<Self>>,
    },
}

impl SubjectNameStrategy {
    /// Returns the subject, or `None` if the strategy needs a record name and `schema` has none.
    pub fn get_subject(&self, topic: &str, schema: Option<&WireSchema>) -> Option<String> {
        match self {
            Self::TopicKey => Some(format!("{topic}-key")),
            Self::TopicValue => Some(format!("{topic}-value")),
            Self::RecordName => schema?.record_name(),
            Self::TopicRecordName => Some(format!("{topic}-{}", schema?.record_name()?)),
            Self::Fixed(subject) => Some(subject.clone()),
            Self::Associated { fallback, .. } => fallback.as_ref()?.get_subject(topic, schema),
        }
    }

    /// Returns the strategy that applies to `topic`. Only [`Self::Associated`] sends a request.
    pub fn resolve(&self, client: &RegistryClient, topic: &str, cancellation: &Cancellation) -> Result<Self> {
        let Self::Associated { association_type, cluster_id, fallback } = self else { return Ok(self.clone()) };
        let path = format!(
            "/associations/resources/{}/{}?resourceType=topic&associationType={association_type}",
            percent_encode(cluster_id.as_deref().unwrap_or("-")),
            percent_encode(topic)
        );
        match (&client.fetch_associated_subjects(&path, cancellation)?[..], fallback) {
            ([subject], _) => Ok(Self::Fixed(subject.clone())),
            ([], Some(fallback)) => Ok(Self::clone(fallback)),
            ([], None) => fail!(Schema, "no subject is associated with the {association_type}s of topic `{topic}`"),
            (subjects, _) => fail!(
                Schema,
                "the subjects `{}` are all associated with topic `{topic}`; specify the cluster id or the subject",
                subjects.join("`, `")
            ),
        }
    }
}

/// Returns the context that `subject` names, such as `.eu`. The default context, `:.:`, is empty.
pub(crate) fn parse_context(subject: &str) -> Option<&str> {
    let (context, _) = subject.strip_prefix(':').filter(|rest| rest.starts_with('.'))?.split_once(':')?;
    Some(if context == "." { "" } else { context })
}

/// Returns `subject` in `context`, unless it names a context itself.
pub(crate) fn qualify_subject(subject: &str, context: &str) -> String {
    if context.is_empty() || parse_context(subject).is_some() {
        subject.to_owned()
    } else {
        format!(":{context}:{subject}")
    }
}
