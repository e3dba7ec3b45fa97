//! The filter of `read_committed`, which the client applies.

use std::{cmp::Reverse, collections::HashSet};

use super::{
    Record,
    batch::{BatchHeader, CONTROL_FLAG, TRANSACTIONAL_FLAG},
};

/// The aborted transactions of one partition in one response.
#[derive(Debug, Default)]
pub(crate) struct AbortedTransactions {
    /// The first offset and the producer id of those that have not started, with the earliest last.
    upcoming: Vec<(i64, i64)>,
    /// The producers whose abort marker has not been reached.
    producer_ids: HashSet<i64>,
}

impl AbortedTransactions {
    /// Takes the first offset and the producer id of each transaction. Redpanda does not sort them.
    pub(crate) fn new(mut transactions: Vec<(i64, i64)>) -> Self {
        transactions.sort_unstable_by_key(|&transaction| Reverse(transaction));
        Self { upcoming: transactions, producer_ids: HashSet::new() }
    }

    /// Returns true if a batch is in an aborted transaction. It must be called for every batch, in order.
    #[inline]
    pub(super) fn is_aborted(&mut self, header: &BatchHeader, records: &[u8]) -> bool {
        if header.attributes & TRANSACTIONAL_FLAG == 0 {
            return false;
        }
        while let Some((_, producer_id)) = self.upcoming.pop_if(|(first_offset, _)| *first_offset < header.next_offset)
        {
            self.producer_ids.insert(producer_id);
        }
        if header.attributes & CONTROL_FLAG != 0 && is_abort_marker(records) {
            self.producer_ids.remove(&header.producer_id);
        }
        self.producer_ids.contains(&header.producer_id)
    }
}

/// The key of a control record is a version and a type, which is 0 for an abort. Compaction may have removed the record.
fn is_abort_marker(records: &[u8]) -> bool {
    let key = Record::parse(records, &mut 0).and_then(|record| record.key);
    key.is_some_and(|key| matches!(records[key], [_, _, 0, 0, ..]))
}
