//! Moves the subscription of a distributed stream from its driver, which receives no messages.

use super::backlog::PositionMap;
use crate::{
    CheckpointState, FetchOptions, Position, Result, Scanner, Seek, Split, SubscriptionState, scan::RangeScan,
};

/// In milliseconds of publish time. Readers discard a chunked message whose first chunk is older.
const MAX_CHUNKING_MILLIS: i64 = 600_000;

/// Tracks the positions that this process has committed to the broker.
#[derive(Debug)]
pub struct SubscriptionTracker {
    scanner: Scanner,
    subscription: Option<String>,
    positions: PositionMap,
}

impl SubscriptionTracker {
    /// Creates a tracker that has committed nothing.
    pub fn new(scanner: Scanner) -> Self {
        Self { scanner, subscription: None, positions: PositionMap::new() }
    }

    /// Subscribes to the partitions of the first micro-batch, which starts at `initial`.
    pub fn subscribe_initial(&mut self, initial: &CheckpointState, end: &CheckpointState) -> Result<()> {
        let Some(name) = self.select_subscription(end) else { return Ok(()) };
        self.subscribe(name, self.get_untracked_starts(initial, end))
    }

    /// Subscribes to the untracked partitions of a later micro-batch, which starts at `start`.
    pub fn subscribe_next(&mut self, start: &CheckpointState, end: &CheckpointState) -> Result<()> {
        let Some(name) = self.select_subscription(end) else { return Ok(()) };
        self.subscribe(name, self.rewind_for_chunks(self.get_untracked_starts(start, end))?)?;
        // Under Spark 4.1 each run of a query has its own subscription.
        if let Some(previous_name) = start.subscription()
            && previous_name != name
        {
            self.scanner.broker.delete_subscription(previous_name, &start.partitions(), &self.scanner.stop)?;
        }
        Ok(())
    }

    /// Advances the subscription to `committed`.
    pub fn commit(&mut self, committed: &CheckpointState) -> Result<()> {
        let Some(name) = self.select_subscription(committed) else { return Ok(()) };
        let mut moved: PositionMap = committed.positions().into_iter().collect();
        moved.retain(|partition, next| self.positions.get(partition) != Some(next));
        self.commit_offsets(name, self.rewind_for_chunks(moved)?)
    }

    /// Returns the subscription of `state`, and resets the tracked positions if it has changed.
    fn select_subscription<'a>(&mut self, state: &'a CheckpointState) -> Option<&'a str> {
        if self.subscription != state.subscription {
            self.subscription.clone_from(&state.subscription);
            self.positions.clear();
        }
        state.subscription()
    }

    fn get_untracked_starts(&self, start: &CheckpointState, end: &CheckpointState) -> PositionMap {
        let default = self.scanner.broker.capabilities().first_position;
        let untracked = end.partitions.keys().filter(|partition| !self.positions.contains_key(partition));
        untracked.map(|partition| (partition.clone(), start.get_position(partition).unwrap_or(default))).collect()
    }

    fn subscribe(&mut self, name: &str, starts: PositionMap) -> Result<()> {
        let is_first_call = self.positions.is_empty();
        self.commit_offsets(name, starts)?;
        if is_first_call && self.scanner.broker.capabilities().subscription_retains_messages {
            tracing::info!("the subscription `{name}` keeps unread messages for this query, until it is released");
        }
        Ok(())
    }

    fn commit_offsets(&mut self, name: &str, positions: PositionMap) -> Result<()> {
        let positions: Vec<_> = positions.into_iter().collect();
        self.scanner.broker.commit_offsets(name, &positions, SubscriptionState::New, &self.scanner.stop)?;
        self.positions.extend(positions);
        Ok(())
    }

    /// Whole ledgers are deleted, so a subscription stays in one while an unread message may have a chunk in it.
    fn rewind_for_chunks(&self, mut positions: PositionMap) -> Result<PositionMap> {
        let mut last_entries = Vec::new();
        for (partition, &next) in &positions {
            let tracked_ledger = self.positions.get(partition).copied().and_then(Position::ledger);
            if next.ledger().is_some() && !next.is_empty_ledger() && tracked_ledger != next.ledger() {
                let entry_start = next.rewind(0);
                let entry = Split::new(partition.clone(), entry_start, next.max(entry_start.successor()));
                last_entries.push(Split { is_from_earliest: true, ..entry });
            }
        }
        if last_entries.is_empty() {
            return Ok(positions);
        }
        // An entry that completes no message has no timestamp, so its partition stays at the earliest position.
        let mut requests: Vec<_> = last_entries.iter().map(|entry| (entry.partition.clone(), Seek::Earliest)).collect();
        let mut scan = RangeScan::new(&self.scanner, last_entries, FetchOptions::default())?;
        while let Some(batch) = scan.next_batch()? {
            for (&split, timestamp) in batch.split_indexes.iter().zip(&batch.timestamps) {
                requests[split as usize].1 = Seek::Time(timestamp.saturating_sub(MAX_CHUNKING_MILLIS).max(0));
            }
        }
        let safe_positions = self.scanner.broker.resolve_positions(&requests, &self.scanner.stop)?;
        for ((partition, _), safe_position) in requests.iter().zip(safe_positions) {
            let safe_position = safe_position.unwrap_or(Position::Earliest);
            if let Some(next) = positions.get_mut(partition)
                && safe_position.ledger() < next.ledger()
            {
                *next = safe_position;
            }
        }
        Ok(positions)
    }
}
