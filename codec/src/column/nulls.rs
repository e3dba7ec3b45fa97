//! The null bitmap of a column builder. Appending a non-null row does not touch it.

use std::ops::Range;

use crate::raw::{Cpu, dispatch_cpu};

#[derive(Default)]
pub(crate) struct Nulls {
    /// A set bit is a null. Rows past the end are not null.
    words: Vec<u64>,
    count: usize,
}

impl Nulls {
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(crate) fn set(&mut self, row: usize) {
        self.count += 1;
        match self.words.get_mut(row / 64) {
            Some(word) => *word |= 1 << (row % 64),
            None => self.set_in_new_word(row),
        }
    }

    #[cold]
    fn set_in_new_word(&mut self, row: usize) {
        self.words.resize(row / 64, 0);
        self.words.push(1 << (row % 64));
    }

    /// Makes `row + i` null for each set bit `i` of `mask`.
    #[inline(always)]
    pub(crate) fn set_mask(&mut self, row: usize, mask: u64) {
        if mask == 0 {
            return;
        }
        while self.words.len() <= row / 64 + 1 {
            self.words.push(0);
        }
        let wide = u128::from(mask) << (row % 64);
        self.words[row / 64] |= wide as u64;
        self.words[row / 64 + 1] |= (wide >> 64) as u64;
        self.count += mask.count_ones() as usize;
    }

    pub(crate) fn truncate(&mut self, rows: usize) {
        let mut keep_mask = (1 << (rows % 64)) - 1;
        for word in self.words.iter_mut().skip(rows / 64) {
            self.count -= (*word & !keep_mask).count_ones() as usize;
            *word &= keep_mask;
            keep_mask = 0;
        }
        self.words.truncate(rows / 64 + 1);
    }

    pub(super) fn is_null(&self, row: usize) -> bool {
        self.words.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    /// Returns the number of non-null rows before `row`.
    pub(super) fn count_valid_before(&self, row: usize) -> usize {
        let later_count: u32 = self.iter_words_from(row).map(u64::count_ones).sum();
        row - (self.count - later_count as usize)
    }

    pub(super) fn remove(&mut self, rows: Range<usize>) {
        let later_words: Vec<_> = self.iter_words_from(rows.end).collect();
        self.truncate(rows.start);
        for (word, row) in later_words.into_iter().zip((rows.start..).step_by(64)) {
            self.set_mask(row, word);
        }
    }

    fn iter_words_from(&self, row: usize) -> impl Iterator<Item = u64> {
        (row..64 * self.words.len()).step_by(64).map(|row| self.get_word(row))
    }

    /// Returns the null flags of the 64 rows from `row` on.
    #[inline(always)]
    fn get_word(&self, row: usize) -> u64 {
        let word = |index: usize| u128::from(self.words.get(index).copied().unwrap_or(0));
        ((word(row / 64) | word(row / 64 + 1) << 64) >> (row % 64)) as u64
    }

    /// Moves the rows from `first` on to the set bits of `masks`, which describe `row_count` rows. The others are null.
    pub(crate) fn scatter(&mut self, first: usize, masks: impl Iterator<Item = u64>, row_count: usize) {
        let words = self.words.get(first / 64..).filter(|words| words.iter().any(|&word| word != 0));
        let dense = Self { words: words.unwrap_or_default().to_vec(), count: 0 };
        self.truncate(first);
        let mut dense_row = first % 64;
        dispatch_cpu!(|cpu| {
            for (mask, start) in masks.zip((0..row_count).step_by(64)) {
                let nulls = !mask | cpu.deposit_bits(dense.get_word(dense_row), mask);
                self.set_mask(first + start, nulls & (u64::MAX >> (64 - (row_count - start).min(64))));
                dense_row += mask.count_ones() as usize;
            }
        });
    }

    /// Returns the bitmap, inverted to Arrow's validity convention, and resets it.
    pub(crate) fn take_validity(&mut self, rows: usize) -> Vec<u64> {
        let mut words = Vec::with_capacity(rows.div_ceil(64));
        words.append(&mut self.words);
        words.resize(rows.div_ceil(64), 0);
        words.iter_mut().for_each(|word| *word = (!*word).to_le());
        self.count = 0;
        words
    }
}
