//! Counts the messages of partitions. The broker counts only entries, so the first ones are received as a sample.

use std::time::{Duration, Instant};

use colstream_transport::Cancellation;

use super::ReadSession;
use crate::{
    Consumer, Error, ErrorKind, Event, Pool, Position, Result, TopicName,
    wire::{Entry, EntryId},
};

/// The size of the sample, which is divided among the partitions.
const SAMPLE_ENTRIES: u64 = 20_000;
const SAMPLE_BYTES: u64 = 32 << 20;
/// Each connection summarizes one partition at a time.
const MAX_CONNECTIONS: usize = 32;

/// The size of a partition from some position to its end.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionSummary {
    /// The position of the first message.
    pub start: Position,
    /// The end of the last deliverable entry.
    pub end: Position,
    /// The number of entries.
    pub entry_count: u64,
    /// The number of messages.
    pub message_count: u64,
    /// The stored size of the entries.
    pub byte_count: u64,
    /// The message count and the size are extrapolated from the first entries.
    pub is_estimate: bool,
    /// The publish time of the first entry, in milliseconds.
    pub first_time: Option<i64>,
    /// The publish time of the last entry. It is looked up only for a whole partition.
    pub last_time: Option<i64>,
}

/// The entries that have been received from one partition.
#[derive(Default)]
struct Sample {
    entry_count: u64,
    message_count: u64,
    byte_count: u64,
    first_time: Option<i64>,
    last_time: Option<i64>,
    is_complete: bool,
}

#[derive(Clone, Copy)]
struct SampleLimit {
    entry_count: u64,
    byte_count: u64,
}

impl ReadSession {
    /// Returns a summary of each partition, from its position or else from its start.
    pub fn summarize_partitions(
        &self,
        requests: &[(TopicName, Option<Position>)],
        cancellation: &Cancellation,
    ) -> Result<Vec<PartitionSummary>> {
        let partition_count = requests.len().max(1);
        let limit = SampleLimit {
            entry_count: SAMPLE_ENTRIES / partition_count as u64,
            byte_count: SAMPLE_BYTES / partition_count as u64,
        };
        let groups: Vec<_> = requests.chunks(partition_count.div_ceil(MAX_CONNECTIONS)).collect();
        let summaries = self.client.run_each(&groups, cancellation, async |group| {
            let pool = Pool::default();
            let mut summaries = Vec::new();
            for (partition, start) in *group {
                let attempt = |timeout| self.summarize_partition(partition, *start, &pool, limit, timeout);
                summaries.push(match self.client.inner.retry_request(attempt).await {
                    // The broker creates a partition on first use.
                    Err(error) if error.kind() == ErrorKind::NotFound => PartitionSummary::empty(Position::EARLIEST),
                    result => result.map_err(|error| error.with_topic(partition))?,
                });
            }
            Ok(summaries)
        })?;
        Ok(summaries.concat())
    }

    async fn summarize_partition(
        &self,
        partition: &TopicName,
        requested_start: Option<Position>,
        pool: &Pool,
        limit: SampleLimit,
        timeout: Duration,
    ) -> Result<PartitionSummary> {
        let attach =
            async |start| self.client.inner.attach(&self.create_reader(partition, start), Some(pool), timeout).await;
        let min_start = requested_start.unwrap_or(Position::EARLIEST);
        let consumer = attach(min_start.get_next_entry()).await?;
        let positions = consumer.get_positions().await?;
        let start = Position::start_of(positions.mark_delete.offset_by(1)).max(min_start);
        let Some(last) = positions.last_entry.filter(|&last| Position::end_of(last) > start) else {
            return Ok(PartitionSummary::empty(positions.last_entry.map_or(Position::EARLIEST, Position::end_of)));
        };
        let first = start.get_next_entry();
        let entry_count = if first.ledger == last.ledger {
            last.entry.abs_diff(first.entry) + 1
        } else {
            consumer.get_backlog_size().await?
        };
        let sample = receive_sample(&consumer, pool, start, last, limit, timeout).await?;
        drop(consumer);
        let mut last_time = sample.last_time.filter(|_| sample.is_complete);
        if !sample.is_complete && requested_start.is_none() {
            last_time = receive_sample(&attach(last).await?, pool, start, last, limit, timeout).await?.last_time;
        }
        let extrapolate = |count: u64| {
            let total = u128::from(count) * u128::from(entry_count) / u128::from(sample.entry_count.max(1));
            if sample.is_complete { count } else { u64::try_from(total).unwrap_or(u64::MAX).max(count) }
        };
        Ok(PartitionSummary {
            start,
            end: Position::end_of(last),
            entry_count,
            message_count: extrapolate(sample.message_count),
            byte_count: extrapolate(sample.byte_count),
            is_estimate: !sample.is_complete,
            first_time: sample.first_time,
            last_time,
        })
    }
}

impl PartitionSummary {
    fn empty(end: Position) -> Self {
        Self {
            start: end,
            end,
            entry_count: 0,
            message_count: 0,
            byte_count: 0,
            is_estimate: false,
            first_time: None,
            last_time: None,
        }
    }
}

/// Receives at least one entry, and more until it reaches `last` or `limit`.
async fn receive_sample(
    consumer: &Consumer,
    pool: &Pool,
    start: Position,
    last: EntryId,
    limit: SampleLimit,
    timeout: Duration,
) -> Result<Sample> {
    let mut sample = Sample::default();
    let mut last_progress = Instant::now();
    // The broker reads one entry for each available permit, and then deducts one for each message.
    let mut available_permits = 0;
    loop {
        let remaining_entries = match sample.byte_count.checked_div(sample.entry_count) {
            Some(entry_size) => {
                (limit.byte_count / entry_size.max(1)).min(limit.entry_count).saturating_sub(sample.entry_count)
            }
            None => 1,
        };
        if remaining_entries == 0 {
            return Ok(sample);
        }
        if let Ok(permits @ 1..) = u32::try_from(remaining_entries.cast_signed() - available_permits) {
            consumer.grant_permits(permits);
            available_permits += i64::from(permits);
        }
        for event in pool.receive_queue.receive(Cancellation::POLL_INTERVAL).await {
            let (id, bytes) = match event {
                Event::Entry(owner, id, bytes) | Event::PartialEntry(owner, id, bytes, _) if owner == consumer.id() => {
                    (id, bytes)
                }
                Event::Closed(owner, error) if owner == consumer.id() => return Err(error),
                _ => continue,
            };
            last_progress = Instant::now();
            let size = bytes.len() as u64;
            let entry = Entry::parse(bytes)?;
            available_permits -= i64::from(entry.permits());
            if id >= start.entry() && id <= last {
                let skipped_count = if id == start.entry() { start.batch_index().unsigned_abs() } else { 0 };
                sample.entry_count += 1;
                sample.message_count += u64::from(entry.count_messages().saturating_sub(skipped_count));
                sample.byte_count += size;
                sample.first_time.get_or_insert(entry.publish_time());
                sample.last_time = Some(entry.publish_time());
            }
            if id >= last {
                return Ok(Sample { is_complete: true, ..sample });
            }
        }
        if last_progress.elapsed() > timeout {
            return Err(Error::new(ErrorKind::Unavailable, format_args!("no entry arrived within {timeout:?}")));
        }
    }
}
