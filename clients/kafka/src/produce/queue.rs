//! The batches of one partition: their order, sequence numbers and retries. It has no socket and no clock.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use kafka_protocol::ResponseError;

use super::batch::{BatchStatus, SealedBatch, UnsealedBatch, WireBatch, advance_sequence};
use crate::{
    ClientConfig, Error, ErrorKind, ProduceConfig, Result,
    error::fail,
    records::{BatchBuilder, Sequence},
};

/// A broker detects duplicates of only this many of a producer's last batches.
pub(super) const MAX_IDEMPOTENT_IN_FLIGHT: usize = 5;
/// After this time without an acknowledgement, the leader may have expired the producer's state.
const CONFIRMATION_LIFETIME: Duration = Duration::from_mins(1);
const LOST_MESSAGES: &str =
    "the leader lacks messages that were acknowledged, as after an unclean leader election, so they may be lost";

#[derive(Default)]
pub(super) struct PartitionQueue {
    /// These follow `sealed`, and the last accepts records.
    pub(super) unsealed: VecDeque<UnsealedBatch>,
    /// The first is never acknowledged.
    sealed: VecDeque<SealedBatch>,
    /// The size of the last batch, which the next is likely to have.
    expected_batch_bytes: usize,
    /// Whether the coordinator knows that the partition is in the current transaction.
    pub(super) is_in_transaction: bool,
    next_batch_id: u64,
    /// The producer id, the epoch and the number for the next batch. `None` until the first batch, and without idempotence.
    next_sequence: Option<Sequence>,
    /// The broker to which the batches in flight were sent.
    node_id: i32,
    /// When that broker acknowledged the oldest batch. Without the producer's state it would accept batches in any order.
    confirmation_time: Option<Instant>,
    /// The offset of the last acknowledged batch.
    last_offset: Option<i64>,
    retry_time: Option<Instant>,
}

/// When a partition can send its next batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Now,
    At(Instant),
    /// It has no batch, or waits for a response.
    Blocked,
}

/// What a response says about one batch.
pub(super) enum Outcome {
    Stored { base_offset: i64 },
    Failed { error: Error, log_start_offset: i64 },
}

impl PartitionQueue {
    /// Returns the uncompressed size of all batches.
    pub(super) fn count_bytes(&self) -> usize {
        let unsealed_bytes: usize = self.unsealed.iter().map(|batch| batch.builder.size()).sum();
        unsealed_bytes + self.sealed.iter().map(|batch| batch.size).sum::<usize>()
    }

    pub(super) fn get_oldest_creation_time(&self) -> Option<Instant> {
        let sealed_time = self.sealed.front().map(|batch| batch.creation_time);
        sealed_time.or_else(|| self.unsealed.front().map(|batch| batch.creation_time))
    }

    /// Starts a batch, which ends the previous one.
    pub(super) fn start_batch(&mut self, min_capacity: usize, now: Instant) {
        let builder = BatchBuilder::with_capacity(self.expected_batch_bytes.max(min_capacity));
        self.unsealed.push_back(UnsealedBatch { builder, creation_time: now });
    }

    /// `linger` is how long a batch waits for more records.
    pub(super) fn get_readiness(&self, node_id: i32, linger: Duration, now: Instant) -> Readiness {
        let unsent_index = self.find_unsent();
        if self.sealed.iter().any(|batch| batch.status == BatchStatus::InFlight) {
            let is_confirmed = self.confirmation_time.is_some_and(|time| now - time < CONFIRMATION_LIFETIME);
            let index = unsent_index.unwrap_or(self.sealed.len());
            if !is_confirmed || node_id != self.node_id || index >= MAX_IDEMPOTENT_IN_FLIGHT {
                return Readiness::Blocked;
            }
        }
        let ready_time = match self.unsealed.front() {
            _ if unsent_index.is_some() || self.unsealed.len() > 1 => self.retry_time,
            Some(batch) => batch.creation_time.checked_add(linger).max(self.retry_time),
            None => return Readiness::Blocked,
        };
        ready_time.filter(|&time| time > now).map_or(Readiness::Now, Readiness::At)
    }

    /// Returns the uncompressed size of the batch that [`Self::send_next`] would return.
    pub(super) fn get_next_size(&self) -> usize {
        match self.find_unsent() {
            Some(index) => self.sealed[index].size,
            None => self.unsealed.front().map_or(0, |batch| batch.builder.size()),
        }
    }

    /// Returns the creation time of that batch.
    pub(super) fn get_next_creation_time(&self) -> Option<Instant> {
        match self.find_unsent() {
            Some(index) => Some(self.sealed[index].creation_time),
            None => self.unsealed.front().map(|batch| batch.creation_time),
        }
    }

    /// Marks the next batch as in flight, and returns its id and content. `identity` has the first sequence number.
    pub(super) fn send_next(
        &mut self,
        node_id: i32,
        identity: Option<Sequence>,
        config: &ProduceConfig,
    ) -> Option<(u64, WireBatch)> {
        let index = self.find_unsent().unwrap_or(self.sealed.len());
        if index == self.sealed.len() {
            let batch = self.unsealed.pop_front()?;
            self.expected_batch_bytes = (batch.builder.size() * 9 / 8).min(config.batch_bytes);
            let mut sequence = self.next_sequence.or(identity);
            let sealed = self.seal(batch, &mut sequence, config);
            self.sealed.push_back(sealed);
            self.next_sequence = sequence;
        }
        if self.node_id != node_id {
            self.confirmation_time = None;
            self.node_id = node_id;
        }
        let batch = &mut self.sealed[index];
        batch.status = BatchStatus::InFlight;
        Some((batch.id, batch.wire.clone()))
    }

    /// Applies the outcome of a batch in flight, and returns the number of acknowledged records. An error is permanent.
    ///
    /// It lowers `batch_bytes` if the batch was too large.
    pub(super) fn apply_outcome(
        &mut self,
        batch_id: u64,
        outcome: Outcome,
        batch_bytes: &mut usize,
        config: &ClientConfig,
        now: Instant,
    ) -> Result<u64> {
        let Some(index) = self.sealed.iter().position(|batch| batch.id == batch_id) else { return Ok(0) };
        match outcome {
            Outcome::Stored { base_offset } if self.is_offset_reused(index, base_offset) => {
                fail!(Protocol, "{LOST_MESSAGES}: it assigned offset {base_offset}, which is not after theirs")
            }
            Outcome::Stored { base_offset } => Ok(self.acknowledge(index, base_offset, now)),
            Outcome::Failed { error, .. } if error.code() == Some(ResponseError::DuplicateSequenceNumber) => {
                Ok(self.acknowledge(index, -1, now))
            }
            Outcome::Failed { error, log_start_offset } => {
                self.sealed[index].status = BatchStatus::Unsent;
                self.confirmation_time = None;
                match error.code() {
                    Some(ResponseError::OutOfOrderSequenceNumber | ResponseError::UnknownProducerId) => {
                        self.recover_sequence(index, &error, log_start_offset, &config.produce)?
                    }
                    Some(ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge) => {
                        self.split(index, batch_bytes, &config.produce)?
                    }
                    _ => self.schedule_retry(index, error, config, now)?,
                }
                Ok(0)
            }
        }
    }

    /// Ends the backoff, since the partition has a new leader.
    pub(super) fn retry_now(&mut self) {
        self.retry_time = None;
    }

    /// A leader that lost all of a producer's batches accepts any sequence number, so only the offset shows the loss.
    fn is_offset_reused(&self, index: usize, base_offset: i64) -> bool {
        // `last_offset` may be that of a later batch, if this one was retried.
        let is_overtaken = self.sealed.range(index..).any(|batch| batch.status == BatchStatus::Acknowledged);
        !is_overtaken && self.last_offset.is_some_and(|last_offset| (0..=last_offset).contains(&base_offset))
    }

    fn acknowledge(&mut self, index: usize, base_offset: i64, now: Instant) -> u64 {
        let batch = &mut self.sealed[index];
        batch.status = BatchStatus::Acknowledged;
        let record_count = batch.record_count.unsigned_abs().into();
        // Without sequence numbers, only one batch in flight keeps the order across a retry.
        if index == 0 && batch.sequence.is_some() {
            self.confirmation_time = Some(now);
        }
        if base_offset >= 0 {
            self.last_offset =
                self.last_offset.max(Some(base_offset.saturating_add(i64::from(batch.record_count) - 1)));
        }
        while self.sealed.pop_front_if(|batch| batch.status == BatchStatus::Acknowledged).is_some() {}
        record_count
    }

    fn schedule_retry(&mut self, index: usize, error: Error, config: &ClientConfig, now: Instant) -> Result<()> {
        let batch = &mut self.sealed[index];
        if !error.is_transient() && error.kind() != ErrorKind::NotFound {
            return Err(error);
        }
        // A leader that steps down may already have appended the batch, so few errors prove that it is not stored.
        batch.may_be_stored |=
            error.kind() != ErrorKind::NotFound && error.code() != Some(ResponseError::NotEnoughReplicas);
        batch.failure_count = batch.failure_count.saturating_add(1);
        if batch.failure_count > config.produce.max_retries {
            return Err(
                error.with_context("`kafka.retries` is exhausted, and the last batches may still have been stored")
            );
        }
        self.retry_time = self.retry_time.max(Some(now + config.backoff.get_backoff(batch.failure_count)));
        Ok(())
    }

    /// Handles a leader that expects another sequence number than the one of the batch at `index`.
    fn recover_sequence(
        &mut self,
        index: usize,
        error: &Error,
        log_start_offset: i64,
        config: &ProduceConfig,
    ) -> Result<()> {
        // An earlier batch has failed, and this one is sent again after it.
        if index > 0 {
            return Ok(());
        }
        let was_expired = match self.last_offset {
            Some(last_offset) => last_offset < log_start_offset,
            None => error.code() == Some(ResponseError::UnknownProducerId),
        };
        let first = self.sealed[0].sequence.filter(|sequence| !sequence.is_transactional && sequence.base_sequence > 0);
        let next_epoch = first.and_then(|sequence| sequence.producer_epoch.checked_add(1));
        let is_unstored =
            self.sealed.iter().all(|batch| !batch.may_be_stored && batch.status != BatchStatus::Acknowledged);
        let (Some(first), Some(producer_epoch), true) = (first, next_epoch, was_expired && is_unstored) else {
            return Err(error.clone().with_context(LOST_MESSAGES));
        };
        // Retention removed the producer's state. The batches in flight get new ids, so that their rejections are ignored.
        let mut sequence = Some(Sequence { producer_epoch, base_sequence: 0, ..first });
        for batch in std::mem::take(&mut self.sealed) {
            for part in split_batch(&batch, usize::MAX)? {
                let sealed = self.seal(part, &mut sequence, config);
                self.sealed.push_back(sealed);
            }
        }
        self.next_sequence = sequence;
        Ok(())
    }

    /// Replaces a batch that the broker rejected as too large by smaller ones with the same sequence numbers.
    fn split(&mut self, index: usize, batch_bytes: &mut usize, config: &ProduceConfig) -> Result<()> {
        let batch = &self.sealed[index];
        if batch.record_count == 1 {
            fail!(RejectedRecord, "a message of {} bytes is larger than the topic's `max.message.bytes`", batch.size);
        }
        *batch_bytes = (*batch_bytes).min(batch.size / 2);
        let mut sequence = batch.sequence;
        // If an earlier attempt was stored, the leader rejects the parts by their sequence numbers.
        let may_be_stored = batch.may_be_stored;
        let parts = split_batch(batch, *batch_bytes)?;
        let later_batches = self.sealed.split_off(index + 1);
        self.sealed.pop_back();
        for part in parts {
            let sealed = self.seal(part, &mut sequence, config);
            self.sealed.push_back(SealedBatch { may_be_stored, ..sealed });
        }
        self.sealed.extend(later_batches);
        Ok(())
    }

    /// Gives `batch` the number in `sequence`, and advances `sequence`.
    fn seal(&mut self, batch: UnsealedBatch, sequence: &mut Option<Sequence>, config: &ProduceConfig) -> SealedBatch {
        self.next_batch_id += 1;
        let sealed = batch.seal(self.next_batch_id, *sequence, config);
        if let Some(sequence) = sequence {
            sequence.base_sequence = advance_sequence(sequence.base_sequence, sealed.record_count);
        }
        sealed
    }

    /// Returns true if discarding the batches would leave a gap in the sequence numbers.
    pub(super) fn has_sealed_batches(&self) -> bool {
        !self.sealed.is_empty()
    }

    /// Discards the batches that an abort leaves.
    pub(super) fn end_transaction(&mut self) {
        self.unsealed.clear();
        self.sealed.clear();
        self.retry_time = None;
        self.is_in_transaction = false;
    }

    /// Restarts the sequence numbers, for a new producer epoch. The queue must be empty.
    pub(super) fn reset_sequence(&mut self) {
        self.next_sequence = None;
        self.confirmation_time = None;
    }

    fn find_unsent(&self) -> Option<usize> {
        self.sealed.iter().position(|batch| batch.status == BatchStatus::Unsent)
    }
}

fn split_batch(batch: &SealedBatch, max_bytes: usize) -> Result<Vec<UnsealedBatch>> {
    batch.split(max_bytes).map_err(|error| Error::new(ErrorKind::RejectedRecord, &error).with_source(error))
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use bytes::Buf;

    use super::{PartitionQueue, ProduceConfig, Sequence};

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        const BASE_SEQUENCE_INDEX: usize = 53;
        for (first, expected) in [(i32::MAX - 2, [i32::MAX - 2, 0, 3]), (i32::MAX - 3, [i32::MAX - 3, i32::MAX, 2])] {
            let identity =
                Sequence { producer_id: 1, producer_epoch: 0, base_sequence: first, is_transactional: false };
            let mut queue = PartitionQueue::default();
            let send_batch = |_| {
                queue.start_batch(0, Instant::now());
                (0..3).for_each(|_| queue.unsealed[0].builder.append(0, None, None, &[]));
                let (_, batch) = queue.send_next(0, Some(identity), &ProduceConfig::default()).unwrap();
                (&batch[BASE_SEQUENCE_INDEX..]).get_i32()
            };
            assert_eq!(std::array::from_fn(send_batch), expected);
        }
    }
}
