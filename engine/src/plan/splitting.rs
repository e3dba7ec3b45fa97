//! Divides ranges into splits, by Spark's rules for `maxRecordsPerPartition` and `minPartitions`.

use crate::{Position, Scanner, Split};

/// More than any cluster runs, and few enough to list at once.
const MAX_SPLITS_PER_RANGE: u64 = 100_000;

impl Scanner {
    /// Divides `ranges` into the configured number and size of splits.
    pub fn split_ranges(&self, ranges: Vec<Split>) -> Vec<Split> {
        split_ranges(ranges, self.config.max_split_offsets, self.config.min_splits)
    }
}

fn split_ranges(ranges: Vec<Split>, max_offsets: Option<u64>, min_splits: Option<u64>) -> Vec<Split> {
    let mut splits = ranges;
    if let Some(max_offsets) = max_offsets {
        splits =
            splits.iter().flat_map(|range| divide_range(range, count_offsets(range).div_ceil(max_offsets))).collect();
    }
    let Some(min_splits) = min_splits.filter(|&count| count > splits.len() as u64) else { return splits };
    let total_offsets = splits.iter().map(count_offsets).sum();
    let is_small = |range: &Split| compute_split_count(range, total_offsets, min_splits) == 1;
    let small_range_count = splits.iter().filter(|range| is_small(range)).count() as u64;
    let remaining_splits = min_splits.saturating_sub(small_range_count).max(1);
    let remaining_offsets = splits.iter().filter(|range| !is_small(range)).map(count_offsets).sum();
    let divide = |range| {
        let count = if is_small(range) { 1 } else { compute_split_count(range, remaining_offsets, remaining_splits) };
        divide_range(range, count)
    };
    splits.iter().flat_map(divide).collect()
}

fn count_offsets(range: &Split) -> u64 {
    range.start.distance_to(range.end).unwrap_or(0)
}

/// Returns the proportional share of `total_splits` for `range`, rounded to the nearest positive integer.
fn compute_split_count(range: &Split, total_offsets: u64, total_splits: u64) -> u64 {
    let numerator = 2 * u128::from(count_offsets(range)) * u128::from(total_splits) + u128::from(total_offsets);
    (numerator / (2 * u128::from(total_offsets.max(1)))).try_into().unwrap_or(total_splits).max(1)
}

fn divide_range(range: &Split, split_count: u64) -> Vec<Split> {
    let Position::Offset(mut start) = range.start else { return vec![range.clone()] };
    let mut remaining_offsets = count_offsets(range);
    let mut splits = Vec::new();
    for remaining_splits in (1..=split_count.min(remaining_offsets).min(MAX_SPLITS_PER_RANGE)).rev() {
        let offset_count = remaining_offsets / remaining_splits;
        let end = start.saturating_add_unsigned(offset_count);
        splits.push(Split {
            start: Position::Offset(start),
            end: Position::Offset(end),
            is_from_earliest: range.is_from_earliest && splits.is_empty(),
            ..range.clone()
        });
        start = end;
        remaining_offsets -= offset_count;
    }
    splits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Partition;

    fn get_split_sizes(range_sizes: &[i64], max_offsets: Option<u64>, min_splits: Option<u64>) -> Vec<u64> {
        let create_range =
            |(&size, index)| Split::new(Partition::new("t", index), Position::Offset(5), Position::Offset(5 + size));
        let splits = split_ranges(range_sizes.iter().zip(0..).map(create_range).collect(), max_offsets, min_splits);
        assert!(splits.windows(2).all(|pair| pair[0].partition != pair[1].partition || pair[0].end == pair[1].start));
        splits.iter().map(count_offsets).collect()
    }

    #[test]
    fn ranges_are_divided_as_in_spark() {
        assert_eq!(get_split_sizes(&[1, 30, 69], Some(40), Some(6)), [1, 15, 15, 17, 17, 17, 18]);
        assert_eq!(get_split_sizes(&[1, 30, 69], Some(40), None), [1, 30, 34, 35]);
        assert_eq!(get_split_sizes(&[2], None, Some(u64::MAX)), [1, 1]);
        assert_eq!(get_split_sizes(&[7, 8], None, Some(2)), [7, 8]);
    }
}
