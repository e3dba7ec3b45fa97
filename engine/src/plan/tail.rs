//! Resolves the option `last`. Messages must be counted, because offsets have gaps and an entry holds many messages.

use std::collections::{BinaryHeap, VecDeque};

use super::range::{End, PartitionWatermarks};
use crate::{FetchOptions, Partition, Position, Result, Scanner, Seek, Split, scan::RangeScan};

/// The timestamps and positions of the last messages of one partition, oldest first.
type Tail = VecDeque<(i64, Position)>;

/// The first step back in time from the start of a ledger, in milliseconds. It grows until it reaches an earlier ledger.
const INITIAL_TIME_STEP: u64 = 10;

impl Scanner {
    /// Returns the start positions that together select the `message_count` newest messages before `ends`.
    pub(super) fn find_tail_starts(
        &self,
        watermarks: &PartitionWatermarks,
        message_count: u64,
        ends: &[End],
    ) -> Result<Vec<Position>> {
        let end_positions: Vec<_> =
            ends.iter().zip(&watermarks.latest).map(|(end, &latest)| end.position.min(latest)).collect();
        let mut tails = vec![Tail::new(); end_positions.len()];
        let mut scan_starts = end_positions.clone();
        // An entry may contain thousands of messages, and an offset has at most one.
        let mut distance = if end_positions.iter().any(|end| end.ledger().is_some()) { 1 } else { message_count };
        loop {
            let mut indexes = Vec::new();
            let mut splits = Vec::new();
            for (index, scan_start) in scan_starts.iter_mut().enumerate() {
                let earliest = watermarks.earliest[index];
                if (tails[index].len() as u64) < message_count && *scan_start > earliest {
                    let start = self
                        .step_back(&watermarks.partitions[index], *scan_start, &tails[index], distance)?
                        .max(earliest);
                    splits.push(Split {
                        is_from_earliest: true,
                        time_range: i64::MIN..ends[index].end_time.unwrap_or(i64::MAX),
                        ..Split::new(watermarks.partitions[index].clone(), start, *scan_start)
                    });
                    indexes.push(index);
                    *scan_start = start;
                }
            }
            if splits.is_empty() {
                return Ok(select_newest(tails, message_count, end_positions));
            }
            for (mut tail, index) in self.read_tails(splits, message_count)?.into_iter().zip(indexes) {
                tail.append(&mut tails[index]);
                tails[index] = tail;
            }
            distance = distance.saturating_mul(4);
        }
    }

    /// Returns a position before `position`, at which `tail` starts. The ids of earlier ledgers can be found only by time.
    fn step_back(&self, partition: &Partition, position: Position, tail: &Tail, distance: u64) -> Result<Position> {
        let (Position::Earliest, Position::Message { ledger, .. }) = (position.rewind(distance), position) else {
            return Ok(position.rewind(distance));
        };
        if !position.is_ledger_start() {
            return Ok(Position::Message { ledger, entry: 0, index: 0 });
        }
        let Some(&(first_time, _)) = tail.front() else { return Ok(Position::Earliest) };
        let mut time_step = INITIAL_TIME_STEP;
        while let time @ 1.. = first_time.saturating_sub_unsigned(time_step) {
            let found = self.broker.resolve_positions(&[(partition.clone(), Seek::Time(time))], &self.stop)?[0];
            if let Some(start) = found.filter(|start| start.ledger() < Some(ledger)) {
                return Ok(start);
            }
            time_step = time_step.saturating_mul(4);
        }
        Ok(Position::Earliest)
    }

    /// Returns the last `message_count` messages of each split.
    fn read_tails(&self, splits: Vec<Split>, message_count: u64) -> Result<Vec<Tail>> {
        let mut tails = vec![Tail::new(); splits.len()];
        let mut scan = RangeScan::new(self, splits, FetchOptions::default())?;
        while let Some(batch) = scan.next_batch()? {
            for row in 0..batch.len() {
                let tail = &mut tails[batch.split_indexes[row] as usize];
                tail.push_back((batch.timestamps[row], batch.positions[row]));
                if tail.len() as u64 > message_count {
                    tail.pop_front();
                }
            }
        }
        Ok(tails)
    }
}

/// Moves `starts` back by `message_count` messages, each time in the partition with the newest remaining message.
fn select_newest(mut tails: Vec<Tail>, message_count: u64, mut starts: Vec<Position>) -> Vec<Position> {
    let mut candidates: BinaryHeap<_> =
        tails.iter_mut().enumerate().filter_map(|(index, tail)| Some((tail.pop_back()?, index))).collect();
    for _ in 0..message_count {
        let Some(((_, position), index)) = candidates.pop() else { break };
        starts[index] = position;
        if let Some(previous) = tails[index].pop_back() {
            candidates.push((previous, index));
        }
    }
    starts
}
