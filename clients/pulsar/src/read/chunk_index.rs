//! Tracks where chunked messages start, so that a subscription or a new reader never skips their first chunks.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::{Position, TopicName, wire::EntryId};

#[derive(Default)]
pub(super) struct ChunkIndex {
    /// Only partitions with a durable subscription are tracked.
    spans: Mutex<HashMap<TopicName, ChunkSpans>>,
    /// The lowest position from which each partition has been read.
    min_starts: Mutex<HashMap<TopicName, Position>>,
}

struct ChunkSpans {
    /// The first chunk of each message, with its last chunk once that has been received.
    messages: BTreeMap<EntryId, Option<EntryId>>,
    /// From a previous run's subscription position to its checkpoint. A chunked message may start anywhere in it.
    unscanned: Option<(EntryId, EntryId)>,
}

impl ChunkIndex {
    pub(super) fn is_tracked(&self, partition: &TopicName) -> bool {
        self.spans.lock().contains_key(partition)
    }

    pub(super) fn track(&self, partition: &TopicName, unscanned: Option<(EntryId, EntryId)>) {
        self.spans.lock().insert(partition.clone(), ChunkSpans { messages: BTreeMap::new(), unscanned });
    }

    /// Returns the earliest first chunk, at or before `next`, of a message that may end at or after `next`.
    pub(super) fn find_first_chunk(&self, partition: &TopicName, next: EntryId) -> Option<EntryId> {
        let spans = self.spans.lock();
        let ChunkSpans { messages, unscanned } = spans.get(partition)?;
        let observed = messages.iter().find(|(_, last)| last.is_none_or(|last| last >= next)).map(|(&first, _)| first);
        let unscanned = unscanned.filter(|&(_, last)| last >= next).map(|(first, _)| first);
        [observed, unscanned].into_iter().flatten().min().filter(|&first| first <= next)
    }

    /// Records that `partition` is read from `start`, and returns the lowest start so far.
    pub(super) fn update_min_start(&self, partition: &TopicName, start: Position) -> Position {
        let mut min_starts = self.min_starts.lock();
        let min_start = min_starts.entry(partition.clone()).or_insert(start);
        *min_start = start.min(*min_start);
        *min_start
    }

    pub(super) fn record_message(&self, partition: &TopicName, first: EntryId, last: Option<EntryId>) {
        if let Some(spans) = self.spans.lock().get_mut(partition) {
            let recorded_last = spans.messages.entry(first).or_insert(last);
            *recorded_last = last.max(*recorded_last);
        }
    }

    /// Removes the incomplete messages that start at `first_chunks`.
    pub(super) fn remove_incomplete(&self, partition: &TopicName, first_chunks: &[EntryId]) {
        if let Some(spans) = self.spans.lock().get_mut(partition) {
            spans.messages.retain(|first, last| last.is_some() || !first_chunks.contains(first));
        }
    }

    /// Removes the messages that end before `next`.
    pub(super) fn remove_before(&self, partition: &TopicName, next: EntryId) {
        if let Some(spans) = self.spans.lock().get_mut(partition) {
            spans.messages.retain(|_, last| last.is_none_or(|last| last >= next));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ChunkIndex, EntryId, TopicName};

    #[test]
    fn first_chunk_is_retained_until_its_message_is_consumed_or_discarded() {
        let partition = TopicName::parse("t").unwrap();
        let create_id = |entry| EntryId { ledger: 1, entry };
        let index = ChunkIndex::default();
        let find = |next| index.find_first_chunk(&partition, create_id(next)).map(|id| id.entry);
        index.track(&partition, Some((create_id(0), create_id(2))));
        index.record_message(&partition, create_id(4), Some(create_id(6)));
        index.record_message(&partition, create_id(5), None);
        assert_eq!([2, 3, 6, 7].map(find), [Some(0), None, Some(4), Some(5)]);
        index.remove_incomplete(&partition, &[create_id(4), create_id(5)]);
        assert_eq!([6, 7].map(find), [Some(4), None]);
    }
}
