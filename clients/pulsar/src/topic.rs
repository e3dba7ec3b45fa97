//! Topic names.

use crate::{Error, ErrorKind, Result};

/// The full name of a topic, or of one of its partitions.
///
/// ```
/// let name = colstream_pulsar::TopicName::parse("orders-partition-2")?;
/// assert_eq!((name.base.as_str(), name.partition), ("persistent://public/default/orders", Some(2)));
/// # Ok::<(), colstream_pulsar::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName {
    /// `persistent://tenant/namespace/name`, without `-partition-N`.
    pub base: String,
    /// The `N` of `-partition-N`.
    pub partition: Option<i32>,
}

impl TopicName {
    /// Parses `name`, `tenant/namespace/name`, or a full name.
    pub fn parse(input: &str) -> Result<Self> {
        let full_name = match (input.split_once("://"), input.split('/').count()) {
            (Some(("persistent" | "non-persistent", rest)), _) if rest.split('/').count() >= 3 => input.to_owned(),
            (None, 1) => format!("persistent://public/default/{input}"),
            (None, 3) => format!("persistent://{input}"),
            _ => String::new(),
        };
        if full_name.split('/').skip(2).any(|segment| segment.trim().is_empty())
            || full_name.is_empty()
            || full_name.contains(char::is_control)
        {
            return Err(Error::new(
                ErrorKind::Invalid,
                format_args!(
                    "{input:?} is not a Pulsar topic name; expected `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`"
                ),
            ));
        }
        if let Some((base, suffix)) = full_name.rsplit_once("-partition-")
            && let Ok(index @ 0..) = suffix.parse::<i32>()
            && index.to_string() == suffix
            && !base.ends_with('/')
        {
            return Ok(Self { base: base.to_owned(), partition: Some(index) });
        }
        Ok(Self { base: full_name, partition: None })
    }

    /// Returns the name that the broker uses, with `-partition-N` for a partition.
    pub fn to_full_name(&self) -> String {
        match self.partition {
            Some(index) => format!("{}-partition-{index}", self.base),
            None => self.base.clone(),
        }
    }

    pub(crate) fn with_partition(&self, partition: Option<i32>) -> Self {
        Self { base: self.base.clone(), partition }
    }

    /// Returns `tenant/namespace/name`.
    pub fn path(&self) -> &str {
        self.base.split_once("://").map_or(&self.base, |(_, path)| path)
    }

    /// Returns `tenant/namespace` and the local name.
    pub fn split(&self) -> (&str, &str) {
        self.path().rsplit_once('/').unwrap_or_default()
    }

    /// Returns true for a system topic, as defined by Java's `SystemTopicNames`.
    pub fn is_system(&self) -> bool {
        const EVENT_TOPICS: [&str; 4] = [
            "__change_events",
            "__transaction_buffer_snapshot",
            "__transaction_buffer_snapshot_indexes",
            "__transaction_buffer_snapshot_segments",
        ];
        let (namespace, name) = self.split();
        let is_coordinator =
            name.starts_with("transaction_coordinator_assign") || name.starts_with("__transaction_log_");
        EVENT_TOPICS.contains(&name)
            || name.ends_with("__transaction_pending_ack")
            || (namespace == "pulsar/system" && is_coordinator)
    }

    /// Returns true if the broker stores the topic's messages.
    pub fn is_persistent(&self) -> bool {
        self.base.starts_with("persistent:")
    }
}

#[cfg(test)]
mod tests {
    use super::TopicName;

    #[test]
    fn parse_expands_short_names_and_detects_partition_suffixes() {
        for (input, base, partition) in [
            ("t", "persistent://public/default/t", None),
            ("a/b/t-partition-12", "persistent://a/b/t", Some(12)),
            ("non-persistent://a/b/my-partition-key", "non-persistent://a/b/my-partition-key", None),
            ("t-partition-01", "persistent://public/default/t-partition-01", None),
        ] {
            assert_eq!(TopicName::parse(input).unwrap(), TopicName { base: base.to_owned(), partition });
        }
        for input in ["", "a/t", "a//t", "a/b/c/t", "kafka://a/b/t", "persistent://t", "a\nb"] {
            assert!(TopicName::parse(input).is_err(), "{input}");
        }
    }
}
