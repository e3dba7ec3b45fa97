//! The stored messages of one partition, with Kafka's offsets or Pulsar's ledgers.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{CommittedOffset, Position, Seek};

/// A message as a producer sends it.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Message {
    /// The key.
    pub key: Option<Vec<u8>>,
    /// The value, or `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// The timestamp in milliseconds, or -1.
    pub timestamp: i64,
    /// The headers or properties.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// The schema version in the message's metadata.
    pub schema_version: Option<i64>,
}

impl Message {
    /// Creates a message with `value` and no metadata.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { key: None, value: Some(value.into()), timestamp: -1, headers: Vec::new(), schema_version: None }
    }

    /// Sets the timestamp.
    #[must_use]
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }
}

#[derive(Debug)]
pub(super) struct Log {
    pub(super) records: Vec<(Position, Message)>,
    /// The end of each stored Pulsar entry, markers included.
    entry_ends: Vec<Position>,
    /// The log start offset, or the start of the first ledger.
    pub(super) start: Position,
    /// The position of the next message that is written.
    pub(super) next: Position,
    /// The end of the last Pulsar entry. The broker remembers a deleted one until it loads the topic again.
    pub(super) last_written: Option<Position>,
    /// The committed offset, or the mark-delete position, of each subscription.
    pub(super) subscriptions: BTreeMap<String, Position>,
    pub(super) committed_offset: Option<CommittedOffset>,
}

impl Log {
    pub(super) fn new(start: Position) -> Self {
        Self {
            records: Vec::new(),
            entry_ends: Vec::new(),
            start,
            next: start,
            last_written: None,
            subscriptions: BTreeMap::new(),
            committed_offset: None,
        }
    }

    pub(super) fn has_ledgers(&self) -> bool {
        self.start.ledger().is_some()
    }

    pub(super) fn append_batch(&mut self, messages: impl IntoIterator<Item = Message>) -> Vec<Position> {
        let mut positions = Vec::new();
        for message in messages {
            positions.push(self.next);
            self.records.push((self.next, message));
            self.next = self.next.successor();
        }
        if let Position::Message { ledger, entry, index: 1.. } = self.next {
            self.entry_ends.push(get_entry_end(self.next));
            self.last_written = self.entry_ends.last().copied();
            self.next = Position::Message { ledger, entry: entry + 1, index: 0 };
        }
        positions
    }

    pub(super) fn resolve_position(&self, seek: Seek) -> Option<Position> {
        match seek {
            Seek::Earliest => Some(self.start),
            Seek::Latest if self.has_ledgers() => Some(self.get_readable_end().unwrap_or(Position::Earliest)),
            Seek::Latest => Some(self.next),
            // A binary search, which is exact only if the timestamps are ordered.
            Seek::Time(time) if self.has_ledgers() => {
                let index = self.records.partition_point(|(_, message)| message.timestamp < time);
                Some(self.records.get(index).map_or(self.next, |(position, _)| *position))
            }
            Seek::Time(time) => Some(self.records.iter().find(|(_, message)| message.timestamp >= time)?.0),
        }
    }

    /// Closes the current ledger, and drops it if it is empty.
    pub(super) fn roll_ledger(&mut self, ledger_start: Position) {
        if self.start == self.next {
            self.start = ledger_start;
        }
        self.next = ledger_start;
        self.last_written = self.entry_ends.last().copied();
    }

    /// Deletes the offsets, or the closed ledgers, that lie entirely before `end`, and returns their messages.
    pub(super) fn delete_before(&mut self, end: Position) -> Vec<(Position, Message)> {
        let end = get_ledger_start(end.min(self.next)).max(self.start);
        let count = self.records.partition_point(|(position, _)| *position < end);
        let deleted: Vec<_> = self.records.drain(..count).collect();
        if self.has_ledgers() {
            let last_deleted = self.entry_ends.extract_if(.., |entry_end| *entry_end < end).last();
            self.start = get_ledger_start(self.entry_ends.first().copied().unwrap_or(self.next));
            if let Some(last_deleted) = last_deleted {
                for mark_delete in self.subscriptions.values_mut() {
                    *mark_delete = last_deleted.max(*mark_delete);
                }
            }
        } else {
            self.start = end;
        }
        deleted
    }

    /// Returns a position in the first ledger that a subscription retains.
    pub(super) fn get_retention_floor(&self) -> Position {
        let Some(&mark_delete) = self.subscriptions.values().min().filter(|_| self.has_ledgers()) else {
            return self.next;
        };
        self.entry_ends.iter().copied().find(|&entry_end| entry_end > mark_delete).unwrap_or(self.next)
    }

    /// A Pulsar subscription is acknowledged up to the entry before `next`, and never moves back.
    pub(super) fn commit_offset(&mut self, subscription: &str, next: Position) {
        let has_ledgers = self.has_ledgers();
        let stored = self.subscriptions.entry(subscription.to_owned()).or_insert(self.start.to_empty_ledger());
        if !has_ledgers {
            *stored = next;
        } else if let Position::Message { ledger, entry, .. } = next {
            *stored = Position::Message { ledger, entry: entry.max(0) - 1, index: i32::MAX }.max(*stored);
        }
    }

    fn get_readable_end(&self) -> Option<Position> {
        self.records.last().map(|(position, _)| get_entry_end(*position))
    }
}

/// Returns the position after all messages of the entry at `position`. An offset is returned unchanged.
pub(super) fn get_entry_end(position: Position) -> Position {
    match position {
        Position::Message { ledger, entry, .. } => Position::Message { ledger, entry, index: i32::MAX },
        _ => position,
    }
}

/// Returns the start of the ledger of `position`. An offset is returned unchanged.
fn get_ledger_start(position: Position) -> Position {
    position.ledger().map_or(position, |ledger| Position::Message { ledger, entry: 0, index: 0 })
}
