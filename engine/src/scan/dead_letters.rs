//! Malformed messages, as their producers sent them.

use std::fmt::Debug;

use arrow_array::Array;

use crate::{KeyValuePair, Partition, Position, RawBatch, Result, Split, Stop};

/// Stores the messages that cannot be decoded.
pub trait DeadLetterQueue: Debug + Send + Sync {
    /// Returns once `letters` are durable. The read passes them only afterwards, so a restart may send one again.
    fn send(&self, letters: &[DeadLetter<'_>], stop: &Stop) -> Result<()>;
}

/// A message that cannot be decoded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// The partition that has it.
    pub partition: &'a Partition,
    /// Its position there.
    pub position: Position,
    /// The key and the value.
    pub payloads: KeyValuePair<Option<&'a [u8]>>,
    /// The schema ids that it has in headers, which `headers` omits.
    pub header_ids: KeyValuePair<Option<&'a [u8]>>,
    /// The names and values of its headers or properties.
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
    /// As in [`RawBatch::timestamps`].
    pub timestamp: i64,
    /// As in [`RawBatch::time_details`].
    pub time_detail: i64,
    /// The schema version in its metadata.
    pub schema_version: Option<i64>,
    /// Why it is malformed.
    pub reason: String,
}

impl RawBatch {
    pub(super) fn create_dead_letter<'a>(&'a self, row: usize, splits: &'a [Split], reason: String) -> DeadLetter<'a> {
        if let Some((original, first_row)) = &self.framed {
            let index = self.values.source_indexes().map_or(row, |indexes| indexes[row] as usize);
            return original.create_dead_letter(first_row + index, splits, reason);
        }
        let id_index = self.header_id_lengths.binary_search_by_key(&row, |&(row, _)| row);
        let id_lengths = id_index.map_or_default(|index| self.header_id_lengths[index].1);
        let split_payload = |payload: Option<&'a [u8]>, id_length: usize| match payload {
            Some(bytes) if id_length > 0 => (Some(&bytes[..id_length]), Some(&bytes[id_length..])),
            _ => (None, payload),
        };
        let (key_id, key) = split_payload(self.keys.payload(row), id_lengths.key);
        let (value_id, value) = split_payload(self.values.payload(row), id_lengths.value);
        let to_header = |index| {
            (
                self.header_names.value(index),
                self.header_values.is_valid(index).then(|| self.header_values.value(index)),
            )
        };
        DeadLetter {
            partition: &splits[self.split_indexes[row] as usize].partition,
            position: self.positions[row],
            payloads: KeyValuePair { key, value },
            header_ids: KeyValuePair { key: key_id, value: value_id },
            headers: self.get_header_range(row).map(to_header).collect(),
            timestamp: self.timestamps[row],
            time_detail: self.time_details[row],
            schema_version: self.schema_versions.get(row).copied().filter(|&version| version >= 0),
            reason,
        }
    }
}
