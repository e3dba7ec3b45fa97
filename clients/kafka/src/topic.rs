//! Topic names, and the grouping of partitions by topic that every request needs.

use kafka_protocol::{messages::TopicName, protocol::StrBytes};

use crate::{Result, error::fail};

/// Returns an error if Kafka does not accept `name` as the name of a topic.
pub fn validate_topic_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if !(1..=249).contains(&name.len()) || !name.bytes().all(is_allowed) || matches!(name, "." | "..") {
        fail!(
            Config,
            "{name:?} is not the name of a Kafka topic; expected 1 to 249 ASCII letters, digits, dots, dashes and underscores"
        );
    }
    Ok(())
}

pub(crate) fn to_wire_string<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from_string(string.to_owned()).into()
}

/// Groups `partitions` by topic, in the order of each topic's first partition.
pub(crate) fn group_by_topic<'a, T>(partitions: impl IntoIterator<Item = (&'a str, T)>) -> Vec<(TopicName, Vec<T>)> {
    let mut groups = kafka_protocol::indexmap::IndexMap::<_, Vec<_>>::new();
    for (topic, partition) in partitions {
        groups.entry(topic).or_default().push(partition);
    }
    groups.into_iter().map(|(topic, partitions)| (to_wire_string(topic), partitions)).collect()
}
