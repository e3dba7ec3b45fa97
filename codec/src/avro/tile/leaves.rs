//! Column loops that decode one leaf value at every cursor.

use super::{
    Cursor, TileDecoder,
    leaf_reader::{LeafReader, Loop},
};
use crate::{
    avro::node::Leaf,
    column::{Builder, Converter, Values},
    raw::{ByteColumn, Span, dispatch_cpu},
    varint::unzigzag,
};

impl<const NULLABLE: bool> LeafReader<'_, NULLABLE> {
    /// The loop for values that take little arithmetic, for which vectors pay only if there are nulls to mask.
    const SIMPLE_LOOP: Loop = if NULLABLE { Loop::Vectorized } else { Loop::Scalar };

    /// `read` receives the first eight bytes of a value of `len` bytes.
    fn read_fixed<T: Default + Clone>(
        self,
        out: &mut Vec<T>,
        len: u32,
        read: impl Fn(u64, &mut u64) -> T,
    ) -> Option<()> {
        dispatch_cpu!(|_| self.append(
            out,
            Self::SIMPLE_LOOP,
            #[inline(always)]
            |input, error_bits| (read(input.bytes.word, error_bits), len)
        ))
    }

    fn read_integers<T: Default + Clone>(
        self,
        out: &mut Vec<T>,
        is_long: bool,
        convert: &Converter,
        narrow: impl Fn(i64) -> T + Copy,
    ) -> Option<()> {
        let overflow_mask = if is_long { 0 } else { u64::MAX << 32 };
        dispatch_cpu!(|cpu| self.append(
            out,
            Loop::Scalar,
            #[inline(always)]
            |input, error_bits| {
                let (value, len) = input.bytes.read_varint(cpu, error_bits);
                let converted = convert.convert_i64(unzigzag(value));
                *error_bits |= (value & overflow_mask) | u64::from(converted.is_none());
                (narrow(converted.unwrap_or(0)), len)
            }
        ))
    }

    fn read_decimals(self, out: &mut Vec<i128>, size: Option<usize>, max_magnitude: i128) -> Option<()> {
        dispatch_cpu!(|_| self.append(
            out,
            Loop::Scalar,
            #[inline(always)]
            |input, error_bits| {
                // Decimals longer than 16 bytes are valid, but fall back to the row decoder.
                let (start, len) =
                    size.map_or((1, u32::from((input.bytes.word as u8).rotate_right(1))), |size| (0, size as u32));
                let wide = i128::from_be_bytes(
                    input.bytes.window.and_then(|window| window[start..].first_chunk().copied()).unwrap_or_default(),
                );
                let value = wide.wrapping_shr(128_u32.wrapping_sub(8 * len))
                    & i128::from(input.valid_mask as i64 & -i64::from(len != 0));
                *error_bits |= u64::from(len > 16)
                    | u64::from(value.wrapping_add(max_magnitude) as u128 > 2 * max_magnitude as u128);
                (value, start as u32 + len)
            }
        ))
    }

    fn read_spans(self, spans: &mut [Span]) -> Option<()> {
        dispatch_cpu!(|cpu| self.fill(
            spans,
            Self::SIMPLE_LOOP,
            #[inline(always)]
            |input, error_bits| {
                let (len, prefix) = input.bytes.read_small_varint(cpu, error_bits);
                *error_bits |= len & !0xffff_fffe;
                let len = len as u32 >> 1;
                (Span { start: input.position + prefix, len }, prefix + len)
            }
        ))
    }
}

impl TileDecoder<'_> {
    pub(super) fn read_leaves<const NULLABLE: bool>(
        &mut self,
        leaf: &Leaf,
        null_tag: u8,
        cursors: &mut [Cursor],
        builder: &mut Builder,
    ) -> Option<()> {
        let data = self.data;
        let rows = cursors.len();
        let first_row = builder.len();
        if let &Leaf::Fixed(size) = leaf {
            return cursors.iter_mut().try_for_each(|cursor| {
                builder.push_bytes(data.bytes().get(cursor.position as usize..)?.get(..size)?).ok()?;
                cursor.position += size as u32;
                Some(())
            });
        }
        let reader = LeafReader::<NULLABLE> { data, cursors, null_tag, nulls: &mut builder.nulls, first_row };
        match (leaf, &mut builder.values) {
            (Leaf::Long, Values::Bits64(out)) => dispatch_cpu!(|cpu| reader.append(
                out,
                Loop::Vectorized,
                #[inline(always)]
                |input, error_bits| {
                    let (value, len) = input.bytes.read_varint(cpu, error_bits);
                    (unzigzag(value), len)
                }
            )),
            (Leaf::Int, Values::Bits32(out)) => dispatch_cpu!(|cpu| reader.append(
                out,
                Loop::Vectorized,
                #[inline(always)]
                |input, error_bits| {
                    let (value, len) = input.bytes.read_varint(cpu, error_bits);
                    *error_bits |= value >> 32;
                    (unzigzag(value) as i32, len)
                }
            )),
            (Leaf::Boolean, Values::Bits8(out)) => reader.read_fixed(out, 1, |word, error_bits| {
                *error_bits |= word & 0xfe;
                word as i8
            }),
            (Leaf::Float, Values::Bits32(out)) => reader.read_fixed(out, 4, |word, _| word as i32),
            (Leaf::Double, Values::Bits64(out)) => reader.read_fixed(out, 8, |word, _| word as i64),
            (Leaf::FloatAsDouble, Values::Bits64(out)) => {
                reader.read_fixed(out, 4, |word, _| f64::from(f32::from_bits(word as u32)).to_bits() as i64)
            }
            (Leaf::Integer { is_long, convert }, Values::Bits32(out)) => {
                reader.read_integers(out, *is_long, convert, |value| value as i32)
            }
            (Leaf::Integer { is_long, convert }, Values::Bits64(out)) => {
                reader.read_integers(out, *is_long, convert, |value| value)
            }
            (Leaf::Decimal { size, convert }, Values::Bits128(out)) => {
                reader.read_decimals(out, *size, convert.max_i128()?)
            }
            (Leaf::LengthPrefixed, Values::Bytes(out)) => {
                self.copy_spans(rows, data.bytes(), out, |spans| reader.read_spans(spans))
            }
            (Leaf::Enum(symbols), Values::Bytes(out)) => self.copy_spans(rows, &symbols.text, out, |spans| {
                dispatch_cpu!(|cpu| reader.fill(
                    spans,
                    Loop::Scalar,
                    #[inline(always)]
                    |input, error_bits| {
                        let (index, len) = input.bytes.read_small_varint(cpu, error_bits);
                        let span = symbols.span(index.rotate_right(1));
                        let valid_mask = input.valid_mask as u32;
                        (Span { start: span.start & valid_mask, len: span.len & valid_mask }, len)
                    }
                ))
            }),
            _ => unreachable!("the plan contains only leaves that have a column loop"),
        }
    }

    fn copy_spans(
        &mut self,
        rows: usize,
        source: &[u8],
        out: &mut ByteColumn,
        read_spans: impl FnOnce(&mut [Span]) -> Option<()>,
    ) -> Option<()> {
        let mut buffer = self.scratch.spans.take(rows);
        let spans = &mut buffer[..rows];
        read_spans(spans)?;
        // Corrupt lengths could otherwise copy the whole tile for every row.
        let max_total = if std::ptr::eq(source, self.data.bytes()) { self.data.len() } else { usize::MAX };
        let is_copied = out.extend_up_to(source, spans, max_total);
        self.scratch.spans.release(buffer);
        is_copied.then_some(())
    }
}
