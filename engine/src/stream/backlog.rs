//! Compares a stream's state with the broker: its start, new and deleted partitions, and the unread ranges.

use std::collections::BTreeMap;

use super::state::PartitionState;
use crate::{
    Bound, CheckpointState, Error, ErrorKind, Listing, OffsetSpec, Partition, Position, Result, Scanner, Seek, Split,
    TrimEvidence, bail,
};

pub(super) type PositionMap = BTreeMap<Partition, Position>;

/// How recently the stream has observed its partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Observation {
    /// Every partition was read to its end within the last second.
    CaughtUp,
    Stale,
}

/// Whether a state has every listed partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Discovery {
    Complete,
    /// It lacks those of a recreated topic.
    Partial,
}

impl Scanner {
    /// Fails if the configuration is not valid for a stream.
    pub fn check_stream_config(&self) -> Result<()> {
        self.decode_config.check_topic_selected()?;
        if let Some(end) = &self.config.end {
            bail!(InvalidOption, "`{}` cannot be used with a stream, which has no end", end.option_name());
        }
        Ok(())
    }

    /// Returns the state of a new stream with no partitions yet.
    pub(super) fn create_empty_state(&self) -> CheckpointState {
        let min_time = self.config.start.as_ref().and_then(Bound::default_filter_time);
        CheckpointState::new(self.broker.capabilities().kind, min_time)
    }

    /// Resolves the configured start, once in the life of a stream.
    pub(super) fn resolve_initial_state(&self, default: OffsetSpec) -> Result<CheckpointState> {
        let (partitions, topic_ids): (Vec<_>, Vec<_>) = self.list_existing()?.partitions.into_iter().unzip();
        let watermarks = self.fetch_watermarks(partitions)?;
        let mut state = self.create_empty_state();
        for (index, (start, topic_id)) in
            self.resolve_starts(&watermarks, default)?.into_iter().zip(topic_ids).enumerate()
        {
            let next = match start.position {
                Position::Earliest => get_first_position(watermarks.earliest[index], watermarks.latest[index]),
                position => position,
            };
            let partition_state =
                PartitionState { next, topic_id, min_time: start.min_time, acknowledged: start.acknowledged };
            state.partitions.insert(watermarks.partitions[index].clone(), partition_state);
        }
        Ok(state)
    }

    /// Fails if `state` belongs to another kind of broker or to other topics.
    pub(super) fn check_state(&self, state: &CheckpointState) -> Result<()> {
        let kind = self.broker.capabilities().kind;
        if state.broker != kind {
            bail!(Checkpoint, "it is for {}, not for {kind}; use a new checkpoint", state.broker);
        }
        if let Some(partition) = state.partitions.keys().find(|partition| !self.is_selected(partition)) {
            let message = format_args!("it is for {partition}, which the options do not select; use a new checkpoint");
            return Err(Error::new(ErrorKind::Checkpoint, message).with_partition(partition));
        }
        Ok(())
    }

    /// Returns true if `topic_id` differs from the id that `state` has for `partition`, and reports that as a loss.
    pub(crate) fn check_recreated(
        &self,
        state: &CheckpointState,
        partition: &Partition,
        topic_id: Option<&str>,
    ) -> Result<bool> {
        let stored_id = state.partitions.get(partition).and_then(|stored| stored.topic_id.as_deref());
        let (Some(stored_id), Some(topic_id)) = (stored_id, topic_id) else { return Ok(false) };
        if stored_id == topic_id {
            return Ok(false);
        }
        let topic = &partition.topic;
        let message = format!(
            "topic `{topic}` has id {topic_id}, but the checkpoint has id {stored_id}: the topic was recreated, or is on \
             another cluster"
        );
        if self.config.fails_on_data_loss {
            let error = Error::new(ErrorKind::Checkpoint, message).with_topic(topic);
            return Err(
                error.with_hint("use a new checkpoint, or set `failOnDataLoss=false` to read it from its start")
            );
        }
        tracing::warn!("{message}; partition {} is read from its start", partition.index);
        Ok(true)
    }

    /// Removes deleted partitions from `state`, and adds new ones at their start.
    ///
    /// The partitions of a recreated topic are only removed, and the next call adds them. So no range spans both topics.
    pub(super) fn discover_partitions(&self, state: &mut CheckpointState) -> Result<Discovery> {
        let is_incomplete = |listing: &Listing| !state.partitions.keys().all(|partition| listing.contains(partition));
        let mut listing = self.confirm_lookup(|| self.fetch_listing(), is_incomplete)?;
        let mut recreated = Vec::new();
        for (partition, topic_id) in &listing.partitions {
            if self.check_recreated(state, partition, topic_id.as_deref())? {
                recreated.push(partition.clone());
            }
        }
        for partition in state.partitions.keys().filter(|partition| !listing.contains(partition)) {
            self.report_deleted_partition(partition)?;
        }
        listing.partitions.retain(|(partition, _)| recreated.binary_search(partition).is_err());
        state.partitions.retain(|partition, _| listing.contains(partition));
        let first_positions = self.resolve_first_positions(state, &listing)?;
        let next = self.broker.capabilities().first_position;
        for (partition, topic_id) in listing.partitions {
            let new_state = PartitionState { min_time: state.min_time, ..PartitionState::new(next) };
            // Another connector's offsets have no topic ids.
            let stored = state.partitions.entry(partition).or_insert(new_state);
            stored.topic_id = stored.topic_id.take().or(topic_id);
        }
        for (partition, position) in first_positions {
            state.set_position(&partition, position);
        }
        Ok(if recreated.is_empty() { Discovery::Complete } else { Discovery::Partial })
    }

    /// Returns a position for each partition that would be at `Position::Earliest`, from which no loss can be detected.
    fn resolve_first_positions(&self, state: &CheckpointState, listing: &Listing) -> Result<PositionMap> {
        let default = self.broker.capabilities().first_position;
        let mut unresolved: Vec<_> = listing.partitions.iter().map(|(partition, _)| partition.clone()).collect();
        unresolved.retain(|partition| state.get_position(partition).unwrap_or(default) == Position::Earliest);
        let watermarks = self.fetch_watermarks(unresolved)?;
        let mut positions = PositionMap::new();
        for (index, partition) in watermarks.partitions.iter().enumerate() {
            let earliest = watermarks.earliest[index];
            let latest = watermarks.latest[index];
            if !state.partitions.contains_key(partition) && latest == Position::Earliest && earliest != latest {
                let evidence = self.broker.get_trim_evidence(partition, None, &self.stop)?;
                if evidence.last_written.is_some_and(|last_written| last_written < earliest) {
                    self.report_gap(partition, Position::Earliest, earliest)?;
                }
            }
            positions.insert(partition.clone(), get_first_position(earliest, latest));
        }
        Ok(positions)
    }

    /// Returns the latest position of each partition of `state`.
    pub(super) fn fetch_end_positions(&self, state: &CheckpointState) -> Result<PositionMap> {
        let partitions = state.partitions();
        let has_decreased =
            |ends: &Vec<Position>| state.partitions.values().zip(ends).any(|(stored, &end)| end < stored.next);
        let ends = self.confirm_lookup(|| self.resolve_all(&partitions, Seek::Latest), has_decreased)?;
        Ok(partitions.into_iter().zip(ends).collect())
    }

    /// Returns the ranges from `state` to `ends`. A position that no longer exists is reported, and moved in `state`.
    pub(super) fn find_backlog(
        &self,
        state: &mut CheckpointState,
        ends: &PositionMap,
        observation: Observation,
    ) -> Result<Vec<Split>> {
        let is_caught_up = observation == Observation::CaughtUp;
        let mut lagging = Vec::new();
        for (partition, stored) in &state.partitions {
            let Some(&end) = ends.get(partition) else { continue };
            let is_still_empty = is_caught_up && end == Position::Earliest && stored.next.is_empty_ledger();
            if end != stored.next && !is_still_empty {
                lagging.push(partition.clone());
            }
        }
        let mut ranges = Vec::new();
        for (earliest, partition) in self.resolve_all(&lagging, Seek::Earliest)?.into_iter().zip(lagging) {
            let Some(stored) = state.partitions.get_mut(&partition) else { continue };
            let end = ends[&partition];
            match stored.next {
                Position::Earliest => {}
                next if next < earliest => {
                    // Without a subscription, the broker deletes the last ledger of an idle topic too.
                    let is_idle = end == Position::Earliest && is_caught_up && state.subscription.is_none();
                    if next.is_trimmed(earliest) && !is_idle {
                        self.check_trimmed(&partition, stored, earliest, state.subscription.as_deref(), observation)?;
                    }
                    stored.next = get_first_position(earliest, end);
                }
                // The end is `Earliest` while all messages are in open or aborted transactions, and an end before
                // `earliest` was looked up before retention passed it.
                next if next > end && end != Position::Earliest && end >= earliest => {
                    // A position that was reached under `read_uncommitted` may be inside an open transaction.
                    if self.broker.fetch_uncommitted_end(&partition, &self.stop)? < Some(next) {
                        self.report_gap(&partition, next, end)?;
                        stored.next = end;
                    }
                }
                _ => {}
            }
            stored.acknowledged.retain(|range| range.end > stored.next);
            let range = Split::for_stream(partition, stored.next, end, stored.min_time)
                .with_topic_id(stored.topic_id.as_deref());
            if !range.is_empty() {
                ranges.push(range.with_acknowledged(&stored.acknowledged));
            }
        }
        Ok(ranges)
    }

    /// Reports the deleted range from `stored.next` to `earliest` as a loss, unless it contained no unread message.
    fn check_trimmed(
        &self,
        partition: &Partition,
        stored: &PartitionState,
        earliest: Position,
        subscription: Option<&str>,
        observation: Observation,
    ) -> Result<()> {
        let next = stored.next;
        if stored.acknowledged.iter().any(|range| range.start <= next && earliest <= range.end) {
            return Ok(());
        }
        let TrimEvidence { last_written, mark_delete } =
            self.broker.get_trim_evidence(partition, subscription, &self.stop)?;
        let is_lost = if next.is_empty_ledger() {
            // Every load of the topic replaces an empty ledger, so only a trace of a later entry indicates a loss.
            last_written.is_some_and(|last| next < last && last < earliest) || mark_delete > Some(next)
        } else {
            // The broker deletes no entry after a subscription's mark-delete position.
            last_written != Some(next) && mark_delete != Some(next)
        };
        if is_lost {
            return self.report_gap(partition, next, earliest);
        }
        if next.is_empty_ledger() && observation == Observation::Stale {
            tracing::warn!(
                "{partition} was empty, and the broker has since replaced its ledger; \
                 if a message TTL deleted messages in between, the broker has no record of them"
            );
        }
        Ok(())
    }
}

/// Returns the position that a stream stores for the start of a partition.
fn get_first_position(earliest: Position, latest: Position) -> Position {
    if latest == Position::Earliest { earliest.to_empty_ledger() } else { earliest }
}
