//! Counts the messages of partitions: exactly if they are few, and otherwise as an estimate.

use crate::{Broker, FetchOptions, Partition, Position, Result, Scanner, Seek, Split, Stop, scan::RangeScan};

/// Offsets have gaps, so ranges are fetched and counted if they are within either of these limits.
const MAX_COUNTED_OFFSETS: u64 = 250_000;
const MAX_COUNTED_BYTES: u64 = 32 << 20;

/// The size of a partition, from some position to its end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    /// The position of the first retained message.
    pub start: Position,
    /// The position after the last readable message.
    pub end: Position,
    /// The number of Kafka offsets or Pulsar entries, which is what the brokers' own tools count.
    pub entry_count: u64,
    /// The number of messages.
    pub message_count: u64,
    /// The messages were not all counted.
    pub is_estimate: bool,
    /// The stored size, without replicas.
    pub byte_count: Option<u64>,
    /// The timestamp of the first message, in milliseconds.
    pub first_time: Option<i64>,
    /// The timestamp of the newest message.
    pub last_time: Option<i64>,
}

/// Implements [`Broker::measure_partitions`] by the distance between positions, with no sizes or times.
pub fn measure_by_positions<B: Broker + ?Sized>(
    broker: &B,
    requests: &[(Partition, Option<Position>)],
    stop: &Stop,
) -> Result<Vec<Extent>> {
    let resolve = |seek| {
        let seeks: Vec<_> = requests.iter().map(|(partition, _)| (partition.clone(), seek)).collect();
        broker.resolve_positions(&seeks, stop)
    };
    let ends = resolve(Seek::Latest)?;
    let mut extents = Vec::new();
    for (((partition, requested), earliest), end) in requests.iter().zip(resolve(Seek::Earliest)?).zip(ends) {
        let start = earliest.max(*requested).unwrap_or(Position::Earliest);
        let end = end.unwrap_or(Position::Earliest);
        let entry_count = broker.measure_distance(partition, start, end, stop).unwrap_or(0);
        extents.push(Extent {
            start,
            end,
            entry_count,
            message_count: entry_count,
            is_estimate: start < end,
            byte_count: None,
            first_time: None,
            last_time: None,
        });
    }
    Ok(extents)
}

impl Scanner {
    pub(super) fn measure_extents(&self, requests: &[(Partition, Option<Position>)]) -> Result<Vec<Extent>> {
        let mut extents = self.broker.measure_partitions(requests, &self.stop)?;
        let is_uncounted = |index: &usize| extents[*index].is_estimate && extents[*index].end.offset().is_some();
        let indexes: Vec<_> = (0..extents.len()).filter(is_uncounted).collect();
        let offset_count: u64 = indexes.iter().map(|&index| extents[index].entry_count).sum();
        let byte_count: Option<u64> = indexes.iter().map(|&index| extents[index].byte_count).sum();
        if indexes.is_empty()
            || byte_count.map_or(offset_count > MAX_COUNTED_OFFSETS, |bytes| bytes > MAX_COUNTED_BYTES)
        {
            return Ok(extents);
        }
        let to_split = |&index: &usize| Split {
            is_from_earliest: true,
            ..Split::new(requests[index].0.clone(), extents[index].start, extents[index].end)
        };
        match self.count_messages(indexes.iter().map(to_split).collect()) {
            Ok(counts) => {
                for (index, count) in indexes.into_iter().zip(counts) {
                    extents[index].is_estimate = count.is_none();
                    extents[index].message_count = count.unwrap_or(extents[index].message_count);
                }
            }
            // A principal may be allowed to describe a topic and not to read it.
            Err(error) => {
                self.stop.check()?;
                tracing::debug!("the messages cannot be counted: {error}");
            }
        }
        Ok(extents)
    }

    /// Returns the message count of each split that ends within `MAX_COUNTED_BYTES`.
    fn count_messages(&self, splits: Vec<Split>) -> Result<Vec<Option<u64>>> {
        let ends: Vec<_> = splits.iter().map(|split| split.end).collect();
        let mut partial_counts = vec![0; splits.len()];
        let mut counts = vec![None; splits.len()];
        let options = FetchOptions { max_rows: 8192, ..FetchOptions::default() };
        let mut scan = RangeScan::without_deframing(self, splits, options)?;
        let mut byte_count = 0;
        while byte_count <= MAX_COUNTED_BYTES
            && let Some(batch) = scan.next_batch()?
        {
            byte_count += batch.count_bytes(&(0..batch.len()));
            for &split in &batch.split_indexes {
                partial_counts[split as usize] += 1;
            }
            for (split, next) in batch.next_positions {
                counts[split] = (next >= ends[split]).then_some(partial_counts[split]);
            }
        }
        Ok(counts)
    }
}
