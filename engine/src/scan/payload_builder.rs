//! Builds the keys or the values of a raw batch, without a copy while they are in one buffer.

use std::{mem, ops::Range};

use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer};
use colstream_codec::Messages;

/// Builds [`RawBatch::keys`](crate::RawBatch::keys) or [`RawBatch::values`](crate::RawBatch::values).
#[derive(Debug, Default)]
pub struct PayloadBuilder {
    /// The buffer that contains every payload so far. With `None`, they are copied to `copied`.
    shared: Option<Buffer>,
    copied: Vec<u8>,
    starts: Vec<i32>,
    ends: Vec<i32>,
    /// The end of the last payload, which is the position of a null too.
    last_end: usize,
    /// The runs of null rows.
    nulls: Vec<Range<usize>>,
    byte_count: usize,
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    reason = "the size limits of a raw batch and of a fetched buffer are below 2 GiB"
)]
impl PayloadBuilder {
    /// Appends a copy of `payload`, or a null.
    #[inline]
    pub fn push(&mut self, payload: Option<&[u8]>) {
        match payload {
            Some(payload) => self.push_with_prefix(&[], payload),
            None => self.push_nulls(1),
        }
    }

    /// Appends the concatenation of `prefix` and `payload`.
    #[inline]
    pub fn push_with_prefix(&mut self, prefix: &[u8], payload: &[u8]) {
        if self.shared.is_some() {
            self.copy_shared();
        }
        let start = self.copied.len();
        if !prefix.is_empty() {
            self.copied.extend_from_slice(prefix);
        }
        self.copied.extend_from_slice(payload);
        self.push_range(start..self.copied.len());
    }

    /// Appends `buffer[range]`, or a null. It is copied only if the batch has payloads in another buffer or after `range`.
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "a call costs more than the common case")]
    pub fn push_shared(&mut self, buffer: &Buffer, range: Option<Range<usize>>) {
        match (range, &self.shared) {
            (None, _) => self.push_nulls(1),
            (Some(range), Some(shared)) if shared.ptr_eq(buffer) && self.last_end <= range.start => {
                self.push_range(range)
            }
            (Some(range), _) => self.push_from_other_buffer(buffer, range),
        }
    }

    /// Calls [`Self::push_shared`] for each of `ranges`, which must be ascending.
    #[inline]
    pub fn extend_shared(
        &mut self,
        buffer: &Buffer,
        mut ranges: impl ExactSizeIterator<Item = Option<Range<usize>>> + Clone,
    ) {
        let Some(first) = ranges.next() else { return };
        self.push_shared(buffer, first.clone());
        let null_count = ranges.clone().filter(Option::is_none).count();
        let first_row = self.ends.len();
        if null_count == ranges.len() {
            self.push_nulls(null_count);
        } else if null_count == 0 && first.is_some() && self.shared.is_some() {
            self.starts.extend(ranges.clone().map(|range| range.unwrap_or_default().start as i32));
            self.ends.extend(ranges.map(|range| range.unwrap_or_default().end as i32));
            let sizes = self.starts[first_row..].iter().zip(&self.ends[first_row..]).map(|(start, end)| end - start);
            self.byte_count += sizes.sum::<i32>().unsigned_abs() as usize;
            self.last_end = self.ends[self.ends.len() - 1].unsigned_abs() as usize;
        } else {
            for range in ranges {
                self.push_shared(buffer, range);
            }
        }
    }

    #[inline(never)]
    fn push_from_other_buffer(&mut self, buffer: &Buffer, range: Range<usize>) {
        if self.shared.is_none() && self.copied.is_empty() {
            self.shared = Some(buffer.clone());
            self.push_range(range);
        } else {
            self.push_with_prefix(&[], &buffer[range]);
        }
    }

    #[inline]
    fn push_range(&mut self, range: Range<usize>) {
        self.starts.push(range.start as i32);
        self.ends.push(range.end as i32);
        self.last_end = range.end;
        self.byte_count += range.end - range.start;
    }

    #[inline]
    fn push_nulls(&mut self, count: usize) {
        let rows = self.ends.len()..self.ends.len() + count;
        self.starts.resize(rows.end, self.last_end as i32);
        self.ends.resize(rows.end, self.last_end as i32);
        match self.nulls.last_mut() {
            Some(run) if run.end == rows.start => run.end = rows.end,
            _ if rows.is_empty() => {}
            _ => self.nulls.push(rows),
        }
    }

    #[cold]
    fn copy_shared(&mut self) {
        let Some(shared) = self.shared.take() else { return };
        for (start, end) in self.starts.iter_mut().zip(&mut self.ends) {
            let payload = &shared[start.unsigned_abs() as usize..end.unsigned_abs() as usize];
            *start = self.copied.len() as i32;
            self.copied.extend_from_slice(payload);
            *end = self.copied.len() as i32;
        }
    }

    #[inline]
    pub(super) fn byte_count(&self) -> usize {
        self.byte_count
    }

    /// Returns the payloads, and reserves the same capacity again, because the next batch is likely to be similar.
    pub(super) fn finish(&mut self) -> Messages {
        let row_count = self.ends.len();
        let next = Self {
            copied: Vec::with_capacity(self.copied.len() + self.copied.len() / 8),
            starts: Vec::with_capacity(row_count + row_count / 8),
            ends: Vec::with_capacity(row_count + row_count / 8),
            ..Self::default()
        };
        let Self { shared, copied, starts, ends, nulls, .. } = mem::replace(self, next);
        let nulls = (!nulls.is_empty()).then(|| {
            let mut validity = BooleanBufferBuilder::new(row_count);
            for run in nulls {
                validity.append_n(run.start - validity.len(), true);
                validity.append_n(run.len(), false);
            }
            validity.append_n(row_count - validity.len(), true);
            NullBuffer::new(validity.finish())
        });
        let data = shared.unwrap_or_else(|| Buffer::from_vec(copied));
        Messages::new(data, starts, ends, nulls).expect("the ranges are ascending and within the buffer")
    }
}

#[cfg(test)]
mod tests {
    use arrow_buffer::Buffer;

    use super::PayloadBuilder;

    #[test]
    fn payloads_are_copied_only_if_they_are_not_in_one_buffer() {
        let (first, second) = (Buffer::from(b"..ab..c.g"), Buffer::from(b"de"));
        let mut builder = PayloadBuilder::default();
        let push_first = |builder: &mut PayloadBuilder| {
            builder.extend_shared(&first, [None, Some(2..4)].into_iter());
            builder.extend_shared(&first, [None, None].into_iter());
            builder.extend_shared(&first, [Some(6..7), Some(8..9)].into_iter());
        };
        let expected = [None, Some(&b"ab"[..]), None, None, Some(b"c"), Some(b"g"), Some(b"de"), Some(b"+f")];
        push_first(&mut builder);
        let shared = builder.finish();
        assert!(shared.to_array().iter().eq(expected[..6].iter().copied()));
        assert_eq!(shared.payload(1).unwrap().as_ptr(), first[2..].as_ptr());

        push_first(&mut builder);
        builder.push_shared(&second, Some(0..2));
        builder.push_with_prefix(b"+", b"f");
        let copied = builder.finish();
        assert!(copied.iter().eq(expected));
        assert!(copied.slice(3..6).to_array().iter().eq(expected[3..6].iter().copied()));
        assert_eq!(copied.count_bytes(), 8);
    }
}
