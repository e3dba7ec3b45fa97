//! Appends short byte ranges with fixed-width copies, which need no branch on the length.

use std::ptr::copy_nonoverlapping;

use super::{dispatch_cpu, find_special_bytes, is_special};

/// A byte range in a buffer.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) len: u32,
}

impl Span {
    pub(crate) fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

const MAX_COPY_WIDTH: usize = 128;

/// Appends `source[..len]`, with one copy of `WIDTH` bytes if possible. Panics if `len > source.len()`.
#[inline(always)]
pub(crate) fn append_prefix<const WIDTH: usize>(out: &mut Vec<u8>, source: &[u8], len: usize) {
    let Some(chunk) = source.first_chunk::<WIDTH>().filter(|_| len <= WIDTH) else {
        return out.extend_from_slice(&source[..len]);
    };
    let start = out.len();
    out.reserve(WIDTH);
    // SAFETY: `reserve` guarantees capacity for `WIDTH` bytes after `start`, and the array has alignment 1.
    unsafe { out.as_mut_ptr().wrapping_add(start).cast::<[u8; WIDTH]>().write(*chunk) };
    // SAFETY: `len <= WIDTH`, so the write above initialised every byte that this exposes.
    unsafe { out.set_len(start + len) };
}

/// Stores each word at its offset in `out`, in order and little-endian. Panics if one would be out of bounds.
#[inline(always)]
pub(crate) fn scatter_words(out: &mut [u8], offsets: &[u32], words: &[u64]) {
    let max_offset = offsets.iter().fold(0, |max, &offset| offset.max(max));
    assert!(out.len().checked_sub(8).is_some_and(|limit| max_offset as usize <= limit));
    for (&offset, word) in offsets.iter().zip(words) {
        // SAFETY: the assertion covers eight bytes at the largest offset, and the array has alignment 1.
        unsafe { out.as_mut_ptr().wrapping_add(offset as usize).cast::<[u8; 8]>().write(word.to_le_bytes()) };
    }
}

/// Append-only access to a vector.
pub(crate) struct Appender<'a>(&'a mut Vec<u8>);

impl<'a> Appender<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        Self(out)
    }

    #[inline(always)]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Appends the bytes before the first that [`is_special`], in a single pass, and returns their count.
    #[inline(always)]
    pub(crate) fn extend_until_special(&mut self, source: &[u8]) -> usize {
        let start = self.0.len();
        let (chunks, tail) = source.as_chunks::<32>();
        for chunk in chunks {
            self.0.extend_from_slice(chunk);
            if let found @ 1.. = find_special_bytes(chunk) {
                self.0.truncate(self.0.len() - 32 + found.trailing_zeros() as usize);
                return self.0.len() - start;
            }
        }
        self.0.extend(tail.iter().take_while(|&&byte| !is_special(byte)));
        self.0.len() - start
    }
}

/// Appends each span of `source`. Returns false if a span is out of bounds or their total length exceeds `max_total`.
#[must_use]
pub(crate) fn append_spans(out: &mut Vec<u8>, source: &[u8], spans: &[Span], max_total: usize) -> bool {
    dispatch_cpu!(|_| {
        let mut total = 0_u64;
        let mut max_len = 0;
        let mut max_end = 0;
        for span in spans {
            total += u64::from(span.len);
            max_len = span.len.max(max_len);
            max_end = span.start.saturating_add(span.len).max(max_end);
        }
        let is_in_bounds = max_end < u32::MAX
            && max_end as usize <= source.len()
            && total <= max_total as u64
            && u32::try_from(spans.len()).is_ok();
        if is_in_bounds && source.len() - max_end as usize >= MAX_COPY_WIDTH {
            out.reserve(total as usize + MAX_COPY_WIDTH);
            let copy = Copier { source: source.as_ptr(), target: out.spare_capacity_mut().as_mut_ptr().cast(), spans };
            // SAFETY: every span ends at least `MAX_COPY_WIDTH` bytes before the end of `source`, and `out` has
            // capacity for all spans plus `MAX_COPY_WIDTH`. `out` is borrowed mutably, so it does not overlap `source`.
            unsafe { copy.run(max_len) };
            // SAFETY: `run` initialised `total` bytes of the spare capacity.
            unsafe { out.set_len(out.len() + total as usize) };
        } else if is_in_bounds {
            spans.iter().for_each(|span| out.extend_from_slice(&source[span.range()]));
        }
        is_in_bounds
    })
}

struct Copier<'a> {
    source: *const u8,
    target: *mut u8,
    spans: &'a [Span],
}

impl Copier<'_> {
    /// # Safety
    /// No span may be longer than `max_len`. `MAX_COPY_WIDTH` bytes after each span of `source` must be readable. The
    /// total length of the spans plus `MAX_COPY_WIDTH` must be writable at `target`, which must not overlap `source`.
    #[inline(always)]
    unsafe fn run(self, max_len: u32) {
        match max_len {
            // SAFETY: guaranteed by the caller, and each copy is at most `MAX_COPY_WIDTH` longer than its span.
            ..=16 => unsafe { self.copy_each(|_| 16) },
            // SAFETY: as above.
            17..=32 => unsafe { self.copy_each(|_| 32) },
            // SAFETY: as above.
            33..=64 => unsafe { self.copy_each(|_| 64) },
            // SAFETY: as above.
            65..=128 => unsafe { self.copy_each(|_| 128) },
            // SAFETY: as above.
            _ => unsafe { self.copy_each(|len| len) },
        }
    }

    /// # Safety
    /// As for [`Self::run`], and `width(len)` must be between `len` and `len + MAX_COPY_WIDTH`.
    #[inline(always)]
    unsafe fn copy_each(mut self, width: impl Fn(usize) -> usize) {
        for span in self.spans {
            // SAFETY: the caller guarantees that both ranges are valid, as `target` has advanced only by the earlier
            // spans.
            unsafe {
                copy_nonoverlapping(
                    self.source.wrapping_add(span.start as usize),
                    self.target,
                    width(span.len as usize),
                )
            };
            self.target = self.target.wrapping_add(span.len as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    #[should_panic = "max_offset"]
    fn a_word_beyond_the_end_is_not_stored() {
        scatter_words(&mut [0; 10], &[2, 3, 0], &[1, 2, 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn fixed_width_copies_match_exact_copies(source in vec(any::<u8>(), 0..600), ranges in vec((0..300_usize, 0..200_usize), 0..6), cap in 1..200_usize) {
            let spans: Vec<_> = ranges.iter().map(|&(start, len)| Span::new(start, len % cap)).collect();
            let expected: Option<Vec<&[u8]>> = spans.iter().map(|span| source.get(span.range())).collect();
            let mut batched = vec![7];
            let mut individual = vec![7];
            prop_assert_eq!(append_spans(&mut batched, &source, &spans, usize::MAX), expected.is_some());
            if let Some(expected) = expected {
                spans.iter().for_each(|span| append_prefix::<32>(&mut individual, &source[span.start as usize..], span.len as usize));
                prop_assert_eq!(&batched[1..], expected.concat());
                prop_assert_eq!(individual, batched);
            }
        }
    }
}
