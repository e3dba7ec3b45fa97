//! Inserts nulls between rows that were decoded contiguously.

use std::cell::OnceCell;

use arrow_buffer::NullBuffer;

use super::{Builder, NO_MEMBER, Values, with_numbers};

impl Builder {
    /// Expands the last `indexes.len()` rows to `rows` rows. They move to `indexes`, which must be ascending, and the
    /// other rows are null.
    pub(crate) fn scatter_last(&mut self, indexes: &[u32], rows: usize) {
        if indexes.len() == rows {
            return;
        }
        let first = self.len() - indexes.len();
        let mut rest = indexes;
        let masks = (0..rows).step_by(64).map(|start| {
            let in_word;
            (in_word, rest) = rest.split_at(rest.partition_point(|&index| (index as usize) < start + 64));
            in_word.iter().fold(0, |mask: u64, index| mask | 1 << (index % 64))
        });
        self.nulls.scatter(first, masks, rows);
        self.scatter_values(first, indexes, rows);
    }

    /// Moves all values to the valid rows of `parent`.
    pub(super) fn expand_values(&mut self, parent: &ParentValidity) {
        with_numbers!(&mut self.values, numbers => parent.expand_numbers(numbers),
            Values::Bytes(bytes) => bytes.expand(parent.get_ranks()),
            Values::List(list) => expand_offsets(&mut list.offsets, parent.get_ranks()),
            Values::Struct { rows, .. } => *rows = parent.mask.len(),
            _ => self.scatter_values(0, parent.get_indexes(), parent.mask.len()),
        );
    }

    fn scatter_values(&mut self, first: usize, indexes: &[u32], rows: usize) {
        with_numbers!(&mut self.values, numbers => scatter(numbers, first, indexes, rows, Default::default()),
            Values::Bytes(bytes) => bytes.scatter(first, indexes, rows),
            Values::List(list) => scatter_offsets(&mut list.offsets, first, indexes, rows),
            Values::Union(union) => scatter(&mut union.tags, first, indexes, rows, NO_MEMBER),
            Values::Struct { rows: len, .. } => *len = first + rows,
            Values::Fixed { size, data, rows: len } => {
                *len = first + rows;
                let dense = data.split_off(first * *size);
                data.resize(*len * *size, 0);
                for (value, &index) in dense.chunks((*size).max(1)).zip(indexes) {
                    data[(first + index as usize) * *size..][..*size].copy_from_slice(value);
                }
            }
        );
    }
}

/// The rows of a struct or a union for which a child has values. All children share its derived forms.
pub(super) struct ParentValidity {
    pub(super) mask: NullBuffer,
    indexes: OnceCell<Vec<u32>>,
    ranks: OnceCell<Vec<u32>>,
    runs: OnceCell<Vec<(usize, usize)>>,
}

/// With at most one null in this many rows, moving runs of values is faster than moving each value.
const MIN_ROWS_PER_NULL: usize = 16;

impl ParentValidity {
    pub(super) fn new(mask: NullBuffer) -> Self {
        Self { mask, indexes: OnceCell::new(), ranks: OnceCell::new(), runs: OnceCell::new() }
    }

    fn get_indexes(&self) -> &[u32] {
        self.indexes.get_or_init(|| {
            let mut indexes = Vec::with_capacity(self.mask.len() - self.mask.null_count());
            indexes.extend(self.mask.inner().set_indices_u32());
            indexes
        })
    }

    /// Returns, for each row, the number of valid rows up to and including it.
    fn get_ranks(&self) -> &[u32] {
        self.ranks.get_or_init(|| {
            let mut ranks = vec![0; self.mask.len()];
            let mut rank = 0;
            for (ranks, word) in ranks.chunks_mut(64).zip(self.mask.inner().bit_chunks().iter_padded()) {
                for (bit, target) in ranks.iter_mut().enumerate() {
                    rank += (word >> bit) as u32 & 1;
                    *target = rank;
                }
            }
            ranks
        })
    }

    fn expand_numbers<T: Copy + Default>(&self, numbers: &mut Vec<T>) {
        let (mut dense_end, mut end) = (numbers.len(), self.mask.len());
        if self.mask.null_count() * MIN_ROWS_PER_NULL > end {
            return scatter(numbers, 0, self.get_indexes(), end, T::default());
        }
        numbers.resize(end, T::default());
        for &(run_start, run_end) in self.runs.get_or_init(|| self.mask.valid_slices().collect()).iter().rev() {
            let dense_start = dense_end - (run_end - run_start);
            numbers[run_end..end].fill(T::default());
            numbers.copy_within(dense_start..dense_end, run_start);
            (dense_end, end) = (dense_start, run_start);
        }
        numbers[..end].fill(T::default());
    }
}

/// Replaces the end offset of each row with the old offset at its rank, so that the inserted rows are empty.
pub(crate) fn expand_offsets(offsets: &mut Vec<i32>, ranks: &[u32]) {
    let dense = offsets.clone();
    offsets.truncate(1);
    offsets.extend(ranks.iter().map(|&rank| dense[rank as usize]));
}

fn scatter<T: Copy>(values: &mut Vec<T>, first: usize, indexes: &[u32], rows: usize, filler: T) {
    values.resize(first + rows, filler);
    let values = &mut values[first..];
    for (from, &to) in indexes.iter().enumerate().rev() {
        values[to as usize] = std::mem::replace(&mut values[from], filler);
    }
}

/// Scatters the rows of an offset buffer. The inserted rows are empty.
pub(crate) fn scatter_offsets(offsets: &mut Vec<i32>, first: usize, indexes: &[u32], rows: usize) {
    assert_eq!(offsets.len(), first + indexes.len() + 1);
    scatter(offsets, first + 1, indexes, rows, 0);
    fill_empty_list_offsets(&mut offsets[first..], 0);
}

/// Sets each unset end offset to that of the previous row. `end` is the start offset of the first row.
pub(crate) fn fill_empty_list_offsets(ends: &mut [i32], mut end: i32) {
    for row_end in ends {
        end = end.max(*row_end);
        *row_end = end;
    }
}
