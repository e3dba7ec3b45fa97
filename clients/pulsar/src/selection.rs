//! Selects topics by name or by pattern, and lists their partitions.

use std::collections::BTreeSet;

use colstream_transport::Cancellation;
use regex::Regex;

use crate::{BlockingClient, Error, ErrorKind, Result, TopicName};

/// A list of persistent topics and partitions, or a pattern for the topics of one namespace.
///
/// ```
/// use colstream_pulsar::{TopicName, TopicSelection};
///
/// let selection = TopicSelection::from_pattern("public/default/orders-.*")?;
/// assert!(selection.contains(&TopicName::parse("orders-eu-partition-3")?));
/// # Ok::<(), colstream_pulsar::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct TopicSelection(Selector);

#[derive(Debug, Clone)]
enum Selector {
    Names(Vec<TopicName>),
    /// `regex` matches all of `tenant/namespace/name`.
    Pattern {
        namespace: String,
        regex: Regex,
    },
}

/// The result of [`BlockingClient::list_partitions`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionListing {
    /// The selected partitions and non-partitioned topics, sorted.
    pub partitions: Vec<TopicName>,
    /// The topics and partitions that were selected by name and do not exist.
    pub missing: Vec<TopicName>,
}

impl TopicSelection {
    /// Selects the topics and partitions in `names`. Fails if one is non-persistent.
    pub fn from_names(names: Vec<TopicName>) -> Result<Self> {
        if let Some(name) = names.iter().find(|name| !name.is_persistent()) {
            let reason = "a non-persistent topic stores no messages, so it cannot be read by range";
            return Err(Error::new(ErrorKind::Invalid, reason).with_topic(name));
        }
        Ok(Self(Selector::Names(names)))
    }

    /// Selects the non-system topics that match `pattern`: a topic name whose last segment is a regular expression.
    pub fn from_pattern(pattern: &str) -> Result<Self> {
        let segments: Vec<_> = pattern.strip_prefix("persistent://").unwrap_or(pattern).splitn(3, '/').collect();
        let (namespace, expression) = match segments[..] {
            [expression] => ("public/default".to_owned(), expression),
            [tenant, namespace, expression] if !tenant.ends_with(':') => (format!("{tenant}/{namespace}"), expression),
            _ => {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format_args!(
                        "invalid topic pattern `{pattern}`; expected `regex`, `tenant/namespace/regex` or `persistent://tenant/namespace/regex`"
                    ),
                ));
            }
        };
        // The expression is first compiled alone, so that an unbalanced parenthesis cannot close the group around it.
        let regex = Regex::new(expression)
            .and_then(|_| Regex::new(&format!("^{}/(?:{expression})$", regex::escape(&namespace))))
            .map_err(|error| Error::new(ErrorKind::Invalid, &error).with_source(error))?;
        Ok(Self(Selector::Pattern { namespace, regex }))
    }

    /// Returns true if `partition` is selected, whether or not it exists.
    pub fn contains(&self, partition: &TopicName) -> bool {
        match &self.0 {
            Selector::Names(names) => {
                names.iter().any(|name| name == partition || (name.partition.is_none() && name.base == partition.base))
            }
            Selector::Pattern { regex, .. } => regex.is_match(partition.path()),
        }
    }
}

impl BlockingClient {
    /// Returns the partitions of the topics in `selection`. It creates no topic.
    pub fn list_partitions(&self, selection: &TopicSelection, cancellation: &Cancellation) -> Result<PartitionListing> {
        let names = match &selection.0 {
            Selector::Names(names) => names.clone(),
            Selector::Pattern { namespace, regex } => {
                self.block_on(cancellation, self.list_matching_topics(namespace, regex))?
            }
        };
        let counts = self.run_each(&names, cancellation, async |name| {
            self.inner.get_partition_count(name).await.map_err(|error| error.with_topic(&name.with_partition(None)))
        })?;
        let mut partitions = BTreeSet::new();
        let mut missing = Vec::new();
        for (name, count) in names.into_iter().zip(counts) {
            match (count.map(|count| count.try_into().unwrap_or(i32::MAX)), name.partition) {
                (Some(count), Some(index)) if index < count => _ = partitions.insert(name),
                (Some(0), None) => _ = partitions.insert(name),
                (Some(count), None) => partitions.extend((0..count).map(|index| name.with_partition(Some(index)))),
                _ if matches!(selection.0, Selector::Names(_)) => missing.push(name),
                _ => {}
            }
        }
        Ok(PartitionListing { partitions: partitions.into_iter().collect(), missing })
    }

    async fn list_matching_topics(&self, namespace: &str, regex: &Regex) -> Result<Vec<TopicName>> {
        let result = self.inner.list_topics(namespace).await;
        let mut names = result.map_err(|error| error.with_context(format_args!("namespace `{namespace}`")))?;
        names.retain(|name| !name.is_system() && regex.is_match(name.path()));
        for name in &mut names {
            name.partition = None;
        }
        names.sort();
        names.dedup();
        Ok(names)
    }
}
