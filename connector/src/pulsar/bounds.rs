//! pulsar-spark's start and end options. A message id is inclusive at both ends, and a time only at the start.

use std::{collections::BTreeMap, ops::Range};

use colstream_engine::{Bound, Error, ErrorKind, OffsetSpec, Partition, Position, Result, bail};
use colstream_pulsar::wire::{EntryId, MessageId};
use serde_json::Value;

use super::{parse_partition, to_position};

/// Formats the `__topic` and `__messageId` values of rows as a Pulsar `startingOffsets` or `endingOffsets`.
pub fn pulsar_offsets<T: AsRef<str>, I: AsRef<[u8]>>(ids: impl IntoIterator<Item = (T, I)>) -> String {
    let to_member =
        |(topic, id): (T, I)| (topic.as_ref().to_owned(), id.as_ref().iter().map(|byte| byte.cast_signed()).collect());
    Value::Object(ids.into_iter().map(to_member).collect()).to_string()
}

/// Formats a `__messageId` as `ledger:entry:index`, which the option `offset` accepts. Returns `None` if it is malformed.
pub fn format_message_id(id: &[u8]) -> Option<String> {
    let MessageId { entry: EntryId { ledger, entry }, batch_index, .. } = MessageId::parse(id).ok()?;
    Some(format!("{ledger}:{entry}:{}", batch_index.max(0)))
}

/// Returns the `startingOffsets` that start after the message ids in `json`, which is from a pulsar-spark checkpoint.
///
/// An id without a batch index refers to its whole entry. Returns `None` if `json` is malformed.
pub fn pulsar_offsets_after(json: &str) -> Option<String> {
    let mut ids = Vec::new();
    for (topic, value) in serde_json::from_str::<BTreeMap<String, Value>>(json).ok()? {
        let mut id = parse_message_id(value)?;
        // The entry index -1 is the end of an empty ledger.
        if id.entry.entry >= 0 {
            id.batch_index = get_end_index(id.batch_index);
        }
        let mut bytes = Vec::new();
        id.write(&mut bytes);
        ids.push((topic, bytes));
    }
    Some(pulsar_offsets(ids))
}

/// Returns the positions before and after each message id in `json`, or `None` for the id `latest`.
///
/// The result is `None` if `json` is malformed.
pub fn parse_pulsar_offsets(json: &str) -> Option<BTreeMap<Partition, Option<Range<Position>>>> {
    let mut ranges = BTreeMap::new();
    for (topic, value) in serde_json::from_str::<BTreeMap<String, Value>>(json).ok()? {
        let id = parse_message_id(value)?;
        let range = (id.entry != EntryId::LATEST).then(|| get_id_range(&id));
        ranges.insert(parse_partition(&topic).ok()?, range);
    }
    Some(ranges)
}

pub(super) fn parse_bound(name: &'static str, input: &str) -> Result<Bound> {
    let is_time = name.ends_with("Time");
    let create_error = || {
        let expected = if is_time {
            r#"milliseconds since 1970, or JSON such as {"t-partition-0":1773480413589}"#
        } else {
            r#"`earliest`, `latest`, or JSON with the bytes of message ids such as {"t-partition-0":[8,11,16,101]}"#
        };
        Error::new(ErrorKind::InvalidOption, format_args!("option `{name}` is `{input:.200}`; expected {expected}"))
    };
    if !input.starts_with('{') {
        let spec = match input.to_ascii_lowercase().as_str() {
            _ if is_time => input.parse().ok().and_then(parse_time),
            "earliest" => Some(OffsetSpec::Earliest),
            "latest" => Some(OffsetSpec::Latest),
            _ => None,
        };
        return Ok(Bound::uniform(name, spec.ok_or_else(create_error)?));
    }
    let mut specs = BTreeMap::new();
    let members = serde_json::from_str::<BTreeMap<String, Value>>(input);
    for (topic, value) in members.map_err(|source| create_error().with_source(source))? {
        let partition = parse_partition(&topic)?;
        let spec = if is_time { value.as_i64().and_then(parse_time) } else { parse_id_bound(name, value) };
        if specs.insert(partition, spec.ok_or_else(create_error)?).is_some() {
            bail!(InvalidOption, "`{name}` names topic `{topic}` twice");
        }
    }
    Ok(Bound::per_partition(name, specs))
}

/// The meanings of -1 and -2 are the reverse of Kafka's.
fn parse_time(millis: i64) -> Option<OffsetSpec> {
    match millis {
        -1 => Some(OffsetSpec::Earliest),
        -2 => Some(OffsetSpec::Latest),
        _ => (millis >= 0).then_some(OffsetSpec::TimeFilter(millis)),
    }
}

/// Accepts Java's signed bytes and Python's unsigned ones.
fn parse_message_id(value: Value) -> Option<MessageId> {
    let to_byte = |number: i16| (-128..256).contains(&number).then_some(number.to_le_bytes()[0]);
    let bytes: Option<Vec<_>> = serde_json::from_value::<Vec<i16>>(value).ok()?.into_iter().map(to_byte).collect();
    MessageId::parse(&bytes?).ok()
}

fn parse_id_bound(option_name: &str, value: Value) -> Option<OffsetSpec> {
    let id = parse_message_id(value)?;
    Some(match id.entry {
        EntryId::LATEST => OffsetSpec::Latest,
        entry if entry.ledger < 0 => OffsetSpec::Earliest,
        _ if option_name.starts_with("start") => OffsetSpec::At(get_id_range(&id).start),
        _ => OffsetSpec::At(get_id_range(&id).end),
    })
}

/// An id without a batch index refers to its whole entry.
fn get_id_range(&MessageId { entry, batch_index, .. }: &MessageId) -> Range<Position> {
    let start = to_position(EntryId { entry: entry.entry.max(0), ..entry }, batch_index.max(0));
    start..to_position(entry, get_end_index(batch_index))
}

fn get_end_index(batch_index: i32) -> i32 {
    if batch_index < 0 { i32::MAX } else { batch_index.saturating_add(1) }
}
