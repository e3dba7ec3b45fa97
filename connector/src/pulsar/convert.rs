//! Conversions between the engine's types and the Pulsar client's.

use colstream_engine::{Error, ErrorKind, Partition, Position};
use colstream_pulsar::{self as client, TopicName, wire::EntryId};

pub(super) fn to_partition(name: &TopicName) -> Partition {
    Partition::new(&name.base, name.partition.unwrap_or(-1))
}

pub(crate) fn parse_partition(name: &str) -> Result<Partition, Error> {
    Ok(to_partition(&TopicName::parse(name).map_err(convert_error)?))
}

pub(super) fn to_topic_name(partition: &Partition) -> TopicName {
    TopicName { base: partition.topic.to_string(), partition: (partition.index >= 0).then_some(partition.index) }
}

/// Returns the position of the message at `index` in an entry. The index `i32::MAX` is the end of the entry.
#[inline]
pub(super) fn to_position(EntryId { ledger, entry }: EntryId, index: i32) -> Position {
    if ledger < 0 { Position::Earliest } else { Position::Message { ledger, entry, index } }
}

pub(super) fn from_client_position(position: client::Position) -> Position {
    to_position(position.entry(), position.batch_index())
}

pub(super) fn to_client_position(position: Position) -> client::Position {
    match position {
        Position::Message { ledger, entry, index } => client::Position::new(EntryId { ledger, entry }, index),
        _ => client::Position::EARLIEST,
    }
}

pub(super) fn convert_error(source: client::Error) -> Error {
    use client::ErrorKind as Client;
    let kind = match source.kind() {
        Client::Denied => ErrorKind::PermissionDenied,
        Client::NotFound | Client::SubscriptionNotFound => ErrorKind::NotFound,
        Client::Schema => ErrorKind::Schema,
        Client::Invalid => ErrorKind::InvalidOption,
        Client::Encrypted | Client::MalformedMessage => ErrorKind::MalformedMessage,
        Client::Corrupt if source.entry().is_some() => ErrorKind::MalformedMessage,
        Client::Cancelled => ErrorKind::Stopped,
        _ => ErrorKind::Connection,
    };
    let mut error = Error::new(kind, &source);
    match source.topic() {
        Some(name) if name.partition.is_some() || source.entry().is_some() => {
            error = error.with_partition(&to_partition(name));
        }
        Some(name) => error = error.with_topic(&name.base),
        None => {}
    }
    if let Some(entry) = source.entry() {
        error = error.with_position(to_position(entry, 0));
    }
    if source.kind() == Client::SubscriptionNotFound {
        error = error.with_hint("or set `predefinedSubscription` to an existing subscription");
    }
    error.with_source(source)
}
