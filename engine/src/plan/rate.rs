//! Distributes the rate limits of a micro-batch among its partitions.

use crate::{FetchOptions, Position, Result, Scanner, Split, scan::RangeScan};

/// Shortens each range to its proportional share of `max_offsets`, as Spark does, but to no less than one offset.
pub(crate) fn limit_offsets(ranges: &mut [Split], max_offsets: u64) {
    let count_offsets = |range: &Split| u128::from(range.start.distance_to(range.end).unwrap_or(0));
    let total_offsets: u128 = ranges.iter().map(count_offsets).sum();
    for range in ranges {
        if let Position::Offset(start) = range.start {
            let share = u128::from(max_offsets) * count_offsets(range) / total_offsets.max(1);
            let share = share.try_into().unwrap_or(max_offsets).max(1);
            range.end = range.end.min(Position::Offset(start.saturating_add_unsigned(share)));
        }
    }
}

impl Scanner {
    /// Shortens each range to an equal share of the remaining bytes, but to no less than one message.
    pub(crate) fn limit_bytes(&self, ranges: &mut [Split], max_bytes: u64) -> Result<()> {
        let mut remaining_bytes = max_bytes;
        for (remaining_ranges, range) in (1..=ranges.len() as u64).rev().zip(ranges) {
            let byte_count = self.truncate_range(range, remaining_bytes / remaining_ranges)?;
            remaining_bytes = remaining_bytes.saturating_sub(byte_count);
        }
        Ok(())
    }

    /// Shortens `range` to `max_bytes` and returns its size. Brokers report no message sizes, so this fetches the range.
    fn truncate_range(&self, range: &mut Split, max_bytes: u64) -> Result<u64> {
        let mut scan = RangeScan::new(self, vec![range.clone()], FetchOptions::default())?;
        let mut byte_count = 0;
        let mut end = None;
        while let Some(batch) = scan.next_batch()? {
            for row in 0..batch.len() {
                let message_bytes = batch.count_bytes(&(row..row + 1));
                if let Some(end) = end
                    && byte_count + message_bytes > max_bytes
                {
                    range.end = end;
                    return Ok(byte_count);
                }
                byte_count += message_bytes;
                end = Some(batch.positions[row].successor());
            }
        }
        Ok(byte_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Partition;

    #[test]
    fn shares_are_proportional_to_the_backlog_and_within_the_range() {
        for (max_offsets, expected_ends) in [(10, [1, 3, 6]), (1, [1, 1, 1]), (u64::MAX, [1, 30, 69])] {
            let mut ranges =
                [1, 30, 69].map(|end| Split::new(Partition::new("t", 0), Position::Offset(0), Position::Offset(end)));
            limit_offsets(&mut ranges, max_offsets);
            assert_eq!(ranges.map(|range| range.end), expected_ends.map(Position::Offset));
        }
    }
}
