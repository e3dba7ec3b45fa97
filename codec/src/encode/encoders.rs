//! Column encoders for values of bounded length, and encoders that combine other encoders.

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, NullBuffer, ScalarBuffer};

use super::{
    CoercedColumn,
    slots::{ColumnEncoder, MAX_INLINE_PREFIX_LEN, Slots, ValidityPrefix, WINDOW},
    words::{WORD_LEN, get_max_value_len, write_words},
};
use crate::{
    Result,
    raw::{Cpu, Span, dispatch_cpu},
    varint,
};

/// Writes `prefix` at each cursor with a store of `PREFIX_WIDTH` bytes. For a non-null row it then calls `write` with the
/// row's index in the tile, its value and the output, which returns the encoded length.
#[inline(always)]
pub(super) fn write_rows<const PREFIX_WIDTH: usize, T>(
    prefix: &ValidityPrefix,
    first: usize,
    values: &[T],
    slots: &mut Slots<'_>,
    mut write: impl FnMut(usize, &T, &mut [u8]) -> usize,
) {
    let [null_prefix, value_prefix] = prefix.padded_prefixes;
    let bytes = &mut *slots.bytes;
    if prefix.validity.is_none() {
        let is_packed = slots.is_packed;
        let mut end = 0;
        for (index, (cursor, value)) in slots.cursors.iter_mut().zip(values).enumerate() {
            let start = if is_packed { end } else { *cursor };
            let (len, out) = write_prefix::<PREFIX_WIDTH>(&value_prefix, &mut bytes[start as usize..]);
            end = start + (len + write(index, value, out)) as u32;
            *cursor = end;
        }
        return;
    }
    // Nulls and values have separate loops, so that the branches within `write` do not depend on the validity.
    for (chunk, (cursors, values)) in slots.cursors.chunks_mut(64).zip(values.chunks(64)).enumerate() {
        // Equal lengths let one bounds check cover both.
        let values = &values[..cursors.len()];
        let mut valid_bits = prefix.get_validity_word(first + chunk * 64, cursors.len());
        let mut null_bits = if null_prefix.1 == 0 { 0 } else { !valid_bits & (u64::MAX >> (64 - cursors.len())) };
        while null_bits != 0 {
            let cursor = &mut cursors[null_bits.trailing_zeros() as usize];
            *cursor += write_prefix::<PREFIX_WIDTH>(&null_prefix, &mut bytes[*cursor as usize..]).0 as u32;
            null_bits &= null_bits - 1;
        }
        while valid_bits != 0 {
            let index = valid_bits.trailing_zeros() as usize;
            let cursor = &mut cursors[index];
            let (len, out) = write_prefix::<PREFIX_WIDTH>(&value_prefix, &mut bytes[*cursor as usize..]);
            *cursor += (len + write(chunk * 64 + index, &values[index], out)) as u32;
            valid_bits &= valid_bits - 1;
        }
    }
}

/// Returns the length of the prefix and the bytes after it.
#[inline(always)]
fn write_prefix<'a, const WIDTH: usize>(
    (padded, len): &([u8; MAX_INLINE_PREFIX_LEN], u8),
    out: &'a mut [u8],
) -> (usize, &'a mut [u8]) {
    assert!(out.len() >= WINDOW);
    out[..WIDTH].copy_from_slice(&padded[..WIDTH]);
    let len = if WIDTH == 0 { 0 } else { usize::from(*len) % (2 * MAX_INLINE_PREFIX_LEN) };
    (len, &mut out[len..])
}

/// Evaluates `$body` with the constant `$width` set to the narrowest store width that covers the prefix.
macro_rules! with_prefix_width {
    ($prefix:expr, $width:ident => $body:expr) => {
        match $prefix.max_len() {
            0 if $prefix.validity.is_none() => {
                const $width: usize = 0;
                $body
            }
            ..=8 => {
                const $width: usize = 8;
                $body
            }
            _ => {
                const $width: usize = $crate::encode::slots::MAX_INLINE_PREFIX_LEN;
                $body
            }
        }
    };
}
pub(super) use with_prefix_width;

/// Creates a leaf encoder. A prefix that is too long for the leaf's loop moves to an enclosing sequence encoder.
pub(super) fn create_prefixed_leaf(
    prefix: ValidityPrefix,
    create_leaf: impl FnOnce(ValidityPrefix) -> Box<dyn ColumnEncoder>,
) -> Box<dyn ColumnEncoder> {
    if prefix.max_len() <= MAX_INLINE_PREFIX_LEN {
        create_leaf(prefix)
    } else {
        create_sequence_encoder(vec![create_leaf(prefix.without_bytes())], prefix)
    }
}

/// Writes one value of at most `MAX_LEN` bytes.
trait ValueWriter<T> {
    const MAX_LEN: usize;
    fn write(&self, cpu: impl Cpu, value: T, out: &mut [u8]) -> usize;
    /// Writes all `values` with [`write_words`] and returns true, if they fit and that is faster.
    fn try_write_words(&self, prefix: &ValidityPrefix, first: usize, values: &[T], slots: &mut Slots<'_>) -> bool;
}

struct Varint<F>(F);

impl<T: Copy, F: Fn(T) -> u64> ValueWriter<T> for Varint<F> {
    const MAX_LEN: usize = 10;

    #[inline(always)]
    fn write(&self, cpu: impl Cpu, value: T, out: &mut [u8]) -> usize {
        varint::write_wide(cpu, self.0(value), out)
    }

    #[inline(always)]
    fn try_write_words(&self, prefix: &ValidityPrefix, first: usize, values: &[T], slots: &mut Slots<'_>) -> bool {
        let all_bits = values.iter().fold(1, |all, &value| all | self.0(value));
        match all_bits.ilog2() as usize / 7 + 1 {
            max_len if max_len > get_max_value_len(prefix) => return false,
            ..=4 => write_words(
                prefix,
                first,
                values,
                slots,
                #[inline(always)]
                |value| varint::encode_in_narrow_lane(self.0(value) as u32),
            ),
            _ => write_words(
                prefix,
                first,
                values,
                slots,
                #[inline(always)]
                |value| varint::encode_in_lane(self.0(value)),
            ),
        }
        true
    }
}

struct Bounded<const MAX_LEN: usize, F>(F);

impl<T: Copy, const MAX_LEN: usize, F: Fn(T, &mut [u8; MAX_LEN]) -> usize> ValueWriter<T> for Bounded<MAX_LEN, F> {
    const MAX_LEN: usize = MAX_LEN;

    #[inline(always)]
    fn write(&self, _: impl Cpu, value: T, out: &mut [u8]) -> usize {
        const { assert!(MAX_LEN + 2 * MAX_INLINE_PREFIX_LEN <= WINDOW) };
        let Some(out) = out.first_chunk_mut() else { return 0 };
        self.0(value, out)
    }

    #[inline(always)]
    fn try_write_words(&self, prefix: &ValidityPrefix, first: usize, values: &[T], slots: &mut Slots<'_>) -> bool {
        if MAX_LEN >= WORD_LEN || prefix.validity.is_none() || MAX_LEN > get_max_value_len(prefix) {
            return false;
        }
        write_words(
            prefix,
            first,
            values,
            slots,
            #[inline(always)]
            |value| {
                let mut bytes = [0; MAX_LEN];
                let len = self.0(value, &mut bytes);
                (bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), len as u32)
            },
        );
        true
    }
}

struct LeafEncoder<T: ArrowNativeType, S> {
    values: ScalarBuffer<T>,
    prefix: ValidityPrefix,
    writer: S,
}

impl<T: ArrowNativeType, S: ValueWriter<T>> ColumnEncoder for LeafEncoder<T, S> {
    fn measure(&mut self, _: Range<usize>, _: &mut [usize]) -> Result<usize> {
        Ok(self.prefix.max_len() + S::MAX_LEN)
    }

    fn is_single_pass(&self) -> bool {
        self.prefix.validity.is_none()
    }

    fn write(&mut self, rows: Range<usize>, slots: &mut Slots<'_>) {
        let first = rows.start;
        let values = &self.values[rows];
        let writer = &self.writer;
        if values.len() >= varint::MIN_VECTORIZED_ROWS
            && dispatch_cpu!(|_| writer.try_write_words(&self.prefix, first, values, slots))
        {
            return;
        }
        with_prefix_width!(self.prefix, PREFIX_WIDTH => dispatch_cpu!(|cpu| {
            write_rows::<PREFIX_WIDTH, _>(&self.prefix, first, values, slots, #[inline(always)] |_, value, out| writer.write(cpu, *value, out));
        }));
    }
}

/// Encodes values of at most `MAX_LEN` bytes. `write` returns the number of bytes written.
pub(crate) fn create_bounded_encoder<T: ArrowNativeType, const MAX_LEN: usize>(
    values: ScalarBuffer<T>,
    prefix: ValidityPrefix,
    write: impl Fn(T, &mut [u8; MAX_LEN]) -> usize + 'static,
) -> Box<dyn ColumnEncoder> {
    create_prefixed_leaf(prefix, |prefix| Box::new(LeafEncoder { values, prefix, writer: Bounded(write) }))
}

/// Encodes each value as the bytes that `to_bytes` returns.
pub(crate) fn create_fixed_width_encoder<T: ArrowNativeType, const N: usize>(
    values: ScalarBuffer<T>,
    prefix: ValidityPrefix,
    to_bytes: impl Fn(T) -> [u8; N] + 'static,
) -> Box<dyn ColumnEncoder> {
    create_bounded_encoder(values, prefix, move |value, out: &mut [u8; N]| {
        *out = to_bytes(value);
        N
    })
}

pub(crate) fn create_varint_encoder<T: ArrowNativeType>(
    values: ScalarBuffer<T>,
    prefix: ValidityPrefix,
    to_bits: impl Fn(T) -> u64 + 'static,
) -> Box<dyn ColumnEncoder> {
    create_prefixed_leaf(prefix, |prefix| Box::new(LeafEncoder { values, prefix, writer: Varint(to_bits) }))
}

/// Concatenates the output of `children`. Without children, it writes only the prefix.
pub(crate) fn create_sequence_encoder(
    mut children: Vec<Box<dyn ColumnEncoder>>,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    if children.len() == 1 && prefix.is_noop() {
        return children.remove(0);
    }
    Box::new(SequenceEncoder { children, prefix, brackets: None, starts: Vec::new(), is_all_null: false })
}

/// Writes `prefix` before the output of `child`.
pub(crate) fn add_prefix(prefix: ValidityPrefix, child: Box<dyn ColumnEncoder>) -> Box<dyn ColumnEncoder> {
    if prefix.is_noop() { child } else { create_sequence_encoder(vec![child], prefix) }
}

/// Encodes a union. Each row is either `null_bytes`, or the `branch_prefix` and the value of its branch.
pub(crate) fn create_union_encoder(
    nulls: Option<&NullBuffer>,
    null_bytes: Vec<u8>,
    mut branches: Vec<(usize, CoercedColumn)>,
    branch_prefix: impl Fn(usize) -> Vec<u8>,
    write: impl Fn(usize, CoercedColumn, ValidityPrefix) -> Box<dyn ColumnEncoder>,
) -> Box<dyn ColumnEncoder> {
    // With a single branch, its encoder also writes the nulls.
    if let [(index, _)] = branches[..] {
        let (_, branch) = branches.remove(0);
        let prefix = ValidityPrefix::new(branch.nulls.as_ref(), branch_prefix(index), null_bytes);
        return write(index, branch, prefix);
    }
    let mut children = vec![create_sequence_encoder(Vec::new(), ValidityPrefix::new(nulls, [], null_bytes))];
    for (index, branch) in branches {
        let prefix = ValidityPrefix::new(branch.nulls.as_ref(), branch_prefix(index), []);
        children.push(write(index, branch, prefix));
    }
    create_sequence_encoder(children, ValidityPrefix::default())
}

/// Encloses `children` in JSON brackets. Each child must start with a comma; the opening bracket overwrites the first.
pub(crate) fn create_bracketed_encoder(
    children: Vec<Box<dyn ColumnEncoder>>,
    prefix: ValidityPrefix,
    brackets: [u8; 2],
) -> Box<dyn ColumnEncoder> {
    Box::new(SequenceEncoder { children, prefix, brackets: Some(brackets), starts: Vec::new(), is_all_null: false })
}

/// The children write every row, and the cursors of null rows are then reset.
struct SequenceEncoder {
    children: Vec<Box<dyn ColumnEncoder>>,
    prefix: ValidityPrefix,
    brackets: Option<[u8; 2]>,
    starts: Vec<u32>,
    /// Whether every row of this tile is null.
    is_all_null: bool,
}

impl ColumnEncoder for SequenceEncoder {
    fn measure(&mut self, rows: Range<usize>, sizes: &mut [usize]) -> Result<usize> {
        self.is_all_null =
            rows.clone().step_by(64).all(|first| self.prefix.get_validity_word(first, (rows.end - first).min(64)) == 0);
        let children = if self.is_all_null { &mut [] } else { &mut self.children[..] };
        children
            .iter_mut()
            .try_fold(self.prefix.max_len() + 2, |sum, child| Ok(sum + child.measure(rows.clone(), sizes)?))
    }

    fn write(&mut self, rows: Range<usize>, slots: &mut Slots<'_>) {
        let prefix = &self.prefix;
        match prefix.max_len() {
            0 => {}
            1..=MAX_INLINE_PREFIX_LEN => {
                with_prefix_width!(prefix, PREFIX_WIDTH => write_rows::<PREFIX_WIDTH, _>(prefix, rows.start, &vec![(); rows.len()], slots, |_, (), _| 0))
            }
            _ => {
                for (row, cursor) in rows.clone().zip(&mut *slots.cursors) {
                    let prefix_bytes = if prefix.is_valid(row) { &prefix.value_prefix } else { &prefix.null_bytes };
                    slots.bytes[*cursor as usize..][..prefix_bytes.len()].copy_from_slice(prefix_bytes);
                    *cursor += prefix_bytes.len() as u32;
                }
            }
        }
        if self.is_all_null || (self.children.is_empty() && self.brackets.is_none()) {
            return;
        }
        self.starts.clear();
        if prefix.validity.is_some() || self.brackets.is_some() {
            self.starts.extend_from_slice(slots.cursors);
        }
        let first_long_value = slots.long_values.len();
        self.children.iter_mut().for_each(|child| child.write(rows.clone(), slots));
        for values in slots.long_values[first_long_value..].iter_mut().filter(|_| prefix.validity.is_some()) {
            let null_rows = values
                .locations
                .iter_mut()
                .zip(&self.starts)
                .zip(rows.clone())
                .filter(|(_, row)| !prefix.is_valid(*row));
            null_rows.for_each(|((location, &start), _)| *location = (start, Span::default()));
        }
        if let Some([open, close]) = self.brackets {
            let bytes = &mut *slots.bytes;
            for (cursor, &start) in slots.cursors.iter_mut().zip(&self.starts) {
                let end = (*cursor).max(start + 1);
                (bytes[start as usize], bytes[end as usize], *cursor) = (open, close, end + 1);
            }
        }
        if prefix.validity.is_some() {
            reset_null_cursors(prefix, rows.start, &self.starts, slots.cursors);
        }
    }
}

/// Resets the cursor of each null row to its start.
fn reset_null_cursors(prefix: &ValidityPrefix, first: usize, starts: &[u32], cursors: &mut [u32]) {
    dispatch_cpu!(|_| {
        for (chunk, (cursors, starts)) in cursors.chunks_mut(32).zip(starts.chunks(32)).enumerate() {
            let bits = prefix.get_validity_word(first + 32 * chunk, cursors.len()) as u32;
            for (index, (cursor, start)) in cursors.iter_mut().zip(starts).enumerate() {
                *cursor = start + ((*cursor - start) & (bits >> (index as u32 % 32) & 1).wrapping_neg());
            }
        }
    });
}
