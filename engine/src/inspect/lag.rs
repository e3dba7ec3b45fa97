//! How many messages a job has not read.

use serde::Serialize;

use super::{PartitionReport, Totals};
use crate::{CheckpointState, Partition, Position, Result, Scanner, bail};

/// The progress of a consumer group or a subscription in one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupPosition {
    /// The partition.
    pub partition: Partition,
    /// Every message before it is committed.
    pub position: Position,
    /// The number of entries that are not acknowledged, if some after `position` may be.
    pub backlog_size: Option<u64>,
}

/// The unread messages of a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LagReport {
    /// The total number of unread messages.
    pub lag: u64,
    /// `lag` is estimated, as in [`Totals`].
    pub is_estimate: bool,
    /// The unread range of each partition in which the job has a position.
    pub partitions: Vec<PartitionReport>,
    /// The other partitions of its topics, which it has not discovered or does not select.
    pub untracked_partitions: Vec<Partition>,
}

impl Scanner {
    /// Measures the lag of the consumer group or the subscription `name`.
    pub fn measure_group_lag(&self, name: &str) -> Result<LagReport> {
        let positions = self.broker.fetch_group_positions(name, &self.stop)?;
        if positions.is_empty() {
            bail!(NotFound, "the group or subscription `{name}` has no position in the selected topics");
        }
        self.measure_lag(positions, None)
    }

    /// Measures the lag of a checkpoint.
    pub fn measure_checkpoint_lag(&self, state: &CheckpointState) -> Result<LagReport> {
        let kind = self.broker.capabilities().kind;
        if state.broker != kind {
            bail!(Checkpoint, "the checkpoint is for {}, not for {kind}", state.broker);
        }
        let to_position = |(partition, position)| GroupPosition { partition, position, backlog_size: None };
        self.measure_lag(state.positions().into_iter().map(to_position).collect(), Some(state))
    }

    fn measure_lag(&self, mut positions: Vec<GroupPosition>, state: Option<&CheckpointState>) -> Result<LagReport> {
        let listing = self.list_existing()?;
        if let Some(state) = state {
            for (partition, topic_id) in &listing.partitions {
                self.check_recreated(state, partition, topic_id.as_deref())?;
            }
        }
        positions.retain(|entry| listing.contains(&entry.partition));
        positions.sort_by(|a, b| a.partition.cmp(&b.partition));
        let requests: Vec<_> = positions.iter().map(|entry| (entry.partition.clone(), Some(entry.position))).collect();
        let mut partitions = Vec::new();
        for (entry, mut extent) in positions.iter().zip(self.measure_extents(&requests)?) {
            if entry.position.offset().is_some() && entry.position < extent.start {
                tracing::warn!(
                    "{} starts at {}, so the unread messages from {} are lost",
                    entry.partition,
                    extent.start,
                    entry.position
                );
            }
            if let Some(backlog_size) = entry.backlog_size.filter(|&size| size < extent.entry_count) {
                let scaled =
                    u128::from(extent.message_count) * u128::from(backlog_size) / u128::from(extent.entry_count);
                extent.message_count = scaled.try_into().unwrap_or(u64::MAX);
                extent.entry_count = backlog_size;
                extent.is_estimate = true;
            }
            partitions.push(PartitionReport::new(entry.partition.clone(), &extent));
        }
        let mut untracked_partitions = listing.get_partitions();
        untracked_partitions.retain(|partition| {
            positions.binary_search_by(|entry| entry.partition.topic.cmp(&partition.topic)).is_ok()
                && positions.binary_search_by(|entry| entry.partition.cmp(partition)).is_err()
        });
        let Totals { message_count: lag, is_estimate, .. } = Totals::from_partitions(&partitions);
        Ok(LagReport { lag, is_estimate, partitions, untracked_partitions })
    }
}
