//! Column encoders for variable-length values: strings, bytes, and nested values that were encoded into a separate
//! buffer.

use std::{ops::Range, rc::Rc};

use arrow_buffer::{Buffer, ScalarBuffer};

use super::{
    encoders::{create_prefixed_leaf, with_prefix_width, write_rows},
    slots::{ColumnEncoder, LongValues, MAX_OVERRUN, SharedBytes, Slots, TileWriter, ValidityPrefix},
};
use crate::{
    CodecError, Result,
    raw::{Cpu, Span, dispatch_cpu},
    varint::write_wide,
};

/// A column of byte strings.
#[derive(Clone)]
pub(crate) struct BinaryValues {
    pub(crate) offsets: ScalarBuffer<i32>,
    pub(crate) data: Buffer,
}

impl BinaryValues {
    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub(crate) fn value(&self, row: usize) -> &[u8] {
        &self.data[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// Builds `rows` values from the bytes that `write` appends for each row.
    pub(crate) fn collect(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>) -> Result<Self> {
        let mut data = Vec::new();
        let mut offsets = vec![0];
        for row in 0..rows {
            write(row, &mut data)?;
            offsets.push(i32::try_from(data.len()).map_err(|_| CodecError::too_large())?);
        }
        Ok(Self { offsets: offsets.into(), data: data.into() })
    }
}

/// Provides the bytes of each row of a tile.
pub(crate) trait BinaryProvider {
    /// Appends to `spans` the range of each row within [`Self::data`].
    fn prepare(&mut self, rows: Range<usize>, spans: &mut Vec<Span>) -> Result<()>;
    fn data(&self) -> &[u8];
    /// Returns a shared handle to [`Self::data`], if the provider supports that.
    fn shared(&self) -> Option<SharedBytes> {
        None
    }
}

impl BinaryProvider for BinaryValues {
    fn prepare(&mut self, rows: Range<usize>, spans: &mut Vec<Span>) -> Result<()> {
        let (starts, ends) = (&self.offsets[rows.clone()], &self.offsets[rows.start + 1..=rows.end]);
        spans.extend(
            starts.iter().zip(ends).map(|(&start, &end)| Span { start: start as u32, len: (end - start) as u32 }),
        );
        Ok(())
    }

    fn data(&self) -> &[u8] {
        &self.data
    }

    fn shared(&self) -> Option<SharedBytes> {
        Some(Rc::new(self.data.clone()))
    }
}

/// Appends padding, so that a fixed-width copy of the last value stays in bounds.
pub(crate) fn append_padding(data: &mut Vec<u8>) -> Result<()> {
    data.resize(data.len() + MAX_COPY_WIDTH, 0);
    i32::try_from(data.len()).map(drop).map_err(|_| CodecError::too_large())
}

struct RenderedValues<F> {
    write: F,
    data: Vec<u8>,
}

impl<F: FnMut(usize, &mut Vec<u8>)> BinaryProvider for RenderedValues<F> {
    fn prepare(&mut self, rows: Range<usize>, spans: &mut Vec<Span>) -> Result<()> {
        self.data.clear();
        spans.extend(rows.map(|row| {
            let start = self.data.len();
            (self.write)(row, &mut self.data);
            Span::new(start, self.data.len() - start)
        }));
        append_padding(&mut self.data)
    }

    fn data(&self) -> &[u8] {
        &self.data
    }
}

/// Provides the bytes that `write` appends for each row.
pub(crate) fn create_rendered_values(write: impl FnMut(usize, &mut Vec<u8>) + 'static) -> Box<dyn BinaryProvider> {
    Box::new(RenderedValues { write, data: Vec::new() })
}

struct NestedValues {
    writer: TileWriter,
    item_offsets: Option<ScalarBuffer<i32>>,
    data: Rc<Vec<u8>>,
    ends: Vec<i64>,
}

impl BinaryProvider for NestedValues {
    fn prepare(&mut self, rows: Range<usize>, spans: &mut Vec<Span>) -> Result<()> {
        let offsets = self.item_offsets.as_ref().map(|offsets| &offsets[rows.start..=rows.end]);
        let items = offsets.map_or(rows, |offsets| offsets[0] as usize..offsets[offsets.len() - 1] as usize);
        let data = Rc::make_mut(&mut self.data);
        data.clear();
        self.ends.clear();
        self.ends.push(0);
        self.writer.write(items.clone(), data, &mut self.ends)?;
        let span =
            |from: usize, to: usize| Span::new(self.ends[from] as usize, (self.ends[to] - self.ends[from]) as usize);
        match offsets {
            Some(offsets) => spans.extend(
                offsets.windows(2).map(|row| span(row[0] as usize - items.start, row[1] as usize - items.start)),
            ),
            None => {
                spans.extend(self.ends.windows(2).map(|row| Span::new(row[0] as usize, (row[1] - row[0]) as usize)))
            }
        }
        append_padding(data)
    }

    fn data(&self) -> &[u8] {
        &self.data
    }

    fn shared(&self) -> Option<SharedBytes> {
        Some(self.data.clone())
    }
}

/// Provides the output of `encoder` for each row or, with `item_offsets`, for all items of each row.
pub(crate) fn create_nested_values(
    encoder: Box<dyn ColumnEncoder>,
    item_offsets: Option<ScalarBuffer<i32>>,
) -> Box<dyn BinaryProvider> {
    Box::new(NestedValues { writer: TileWriter::new(encoder), item_offsets, data: Rc::default(), ends: Vec::new() })
}

/// The header and trailer around the bytes of a value.
pub(crate) enum Frame {
    /// No header, and an optional trailing byte.
    Unprefixed(Option<u8>),
    /// A varint of the length times this factor: 2 for Avro's zigzag encoding, and 1 for Protobuf.
    LengthPrefixed(u64),
    /// A 32-bit big-endian length.
    BigEndianLength,
    /// An Avro block with the item count from these offsets, followed by the terminating empty block.
    Block(ScalarBuffer<i32>),
}

const MAX_COPY_WIDTH: usize = 128;
const NO_COPY: usize = 0;
const EXACT_COPY: usize = 1;

struct BinaryEncoder {
    provider: Box<dyn BinaryProvider>,
    frame: Frame,
    prefix: ValidityPrefix,
    spans: Vec<Span>,
    max_value_len: u32,
    /// Whether the values of this tile are long enough to bypass the slots.
    are_long: bool,
}

/// The mean value length from which copying through the slots costs more than copying each value directly.
const MIN_LONG_VALUE_LEN: usize = 128;

pub(crate) fn create_binary_encoder(
    provider: Box<dyn BinaryProvider>,
    frame: Frame,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    create_prefixed_leaf(prefix, |prefix| {
        Box::new(BinaryEncoder { provider, frame, prefix, spans: Vec::new(), max_value_len: 0, are_long: false })
    })
}

pub(crate) fn create_raw_encoder(values: BinaryValues, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
    create_binary_encoder(Box::new(values), Frame::Unprefixed(None), prefix)
}

impl ColumnEncoder for BinaryEncoder {
    fn measure(&mut self, rows: Range<usize>, sizes: &mut [usize]) -> Result<usize> {
        self.spans.clear();
        self.provider.prepare(rows, &mut self.spans)?;
        let bytes =
            self.spans.first().zip(self.spans.last()).map_or(0, |(first, last)| last.range().end - first.range().start);
        self.are_long = bytes >= MIN_LONG_VALUE_LEN * self.spans.len()
            && self.provider.shared().is_some()
            && !matches!(self.frame, Frame::Unprefixed(None));
        if self.are_long {
            return Ok(self.prefix.max_len() + 6);
        }
        self.max_value_len = dispatch_cpu!(|_| {
            let mut max_value_len = 0;
            for (size, span) in sizes.iter_mut().zip(&self.spans) {
                (*size, max_value_len) = (*size + span.len as usize, span.len.max(max_value_len));
            }
            max_value_len
        });
        Ok(self.prefix.max_len() + 6 + if self.max_value_len < 64 { 0 } else { MAX_COPY_WIDTH - MAX_OVERRUN })
    }

    fn is_single_pass(&self) -> bool {
        !self.are_long && self.prefix.validity.is_none()
    }

    fn write(&mut self, rows: Range<usize>, slots: &mut Slots<'_>) {
        if self.are_long {
            return self.write_frames_only(rows.start, slots);
        }
        let (mut data, mut padded) = (self.provider.data(), Vec::new());
        let start = self.spans.first().map_or(0, |span| span.start);
        let end = self.spans.last().map_or(0, |span| span.range().end);
        // The last values of a column are copied, so that they too can be read with a fixed width.
        if self.max_value_len as usize <= MAX_COPY_WIDTH && end + MAX_COPY_WIDTH > data.len() {
            padded.reserve(end - start as usize + MAX_COPY_WIDTH);
            padded.extend_from_slice(&data[start as usize..end]);
            padded.extend_from_slice(&[0; MAX_COPY_WIDTH]);
            self.spans.iter_mut().for_each(|span| span.start -= start);
            data = &padded;
        }
        match self.max_value_len {
            ..=16 => self.write_with_width::<16>(data, rows.start, slots),
            17..=32 => self.write_with_width::<32>(data, rows.start, slots),
            33..=63 => self.write_with_width::<64>(data, rows.start, slots),
            64..=128 => self.write_with_width::<MAX_COPY_WIDTH>(data, rows.start, slots),
            _ => self.write_with_width::<EXACT_COPY>(data, rows.start, slots),
        }
    }
}

impl BinaryEncoder {
    /// Writes only the headers and trailers, and records where each value must be inserted.
    fn write_frames_only(&self, first: usize, slots: &mut Slots<'_>) {
        self.write_with_width::<NO_COPY>(self.provider.data(), first, slots);
        let trailer = |span: Span| match self.frame {
            Frame::Unprefixed(byte) => byte.is_some(),
            // Zero-sized items never form long values, so a non-empty span implies a non-empty block.
            Frame::Block(_) => span.len > 0,
            _ => false,
        };
        let locate_value = |(row, (&cursor, &span))| {
            if self.prefix.is_valid(row) {
                (cursor - u32::from(trailer(span)), span)
            } else {
                (cursor, Span::default())
            }
        };
        let locations = (first..).zip(slots.cursors.iter().zip(&self.spans)).map(locate_value).collect();
        slots.long_values.extend(self.provider.shared().map(|data| LongValues { data, locations }));
    }

    /// Copies `WIDTH` bytes for each value, unless `WIDTH` is `NO_COPY` or `EXACT_COPY`.
    fn write_with_width<const WIDTH: usize>(&self, data: &[u8], first: usize, slots: &mut Slots<'_>) {
        macro_rules! for_each_value {
            (|$cpu:pat_param, $row:pat_param, $len:pat_param, $out:pat_param| $header:expr, $trailer:expr) => {
                with_prefix_width!(self.prefix, PREFIX_WIDTH => dispatch_cpu!(|$cpu| write_rows::<PREFIX_WIDTH, _>(&self.prefix, first, &self.spans, slots, #[inline(always)] |row, span, out| {
                    let $row = first + row;
                    let $len = span.len as usize;
                    let $out = &mut *out;
                    let len = if WIDTH == NO_COPY { 0 } else { span.len as usize };
                    let copied = if WIDTH <= EXACT_COPY { len } else { WIDTH };
                    let start: usize = $header;
                    out[start..start + copied].copy_from_slice(&data[span.start as usize..][..copied]);
                    let trailer: Option<(u8, bool)> = $trailer;
                    start + len + trailer.map_or(0, |(byte, is_written)| {
                        out[start + len] = byte;
                        usize::from(is_written)
                    })
                })))
            };
        }
        match &self.frame {
            &Frame::Unprefixed(byte) => for_each_value!(|_, _, _, _| 0, Some((byte.unwrap_or(0), byte.is_some()))),
            &Frame::LengthPrefixed(factor) => {
                for_each_value!(|cpu, _, len, out| write_count::<WIDTH>(cpu, len as u64 * factor, out), None)
            }
            Frame::BigEndianLength => for_each_value!(
                |_, _, len, out| out.first_chunk_mut().map_or(0, |out| {
                    *out = (len as u32).to_be_bytes();
                    out.len()
                }),
                None
            ),
            Frame::Block(offsets) => {
                let count = |row: usize| (offsets[row + 1] - offsets[row]) as u64;
                for_each_value!(
                    |cpu, row, _, out| write_count::<EXACT_COPY>(cpu, 2 * count(row), out),
                    Some((0, count(row) != 0))
                );
            }
        }
    }
}

/// Writes a varint. The length of a value shorter than 64 bytes is always a single byte.
#[inline(always)]
fn write_count<const WIDTH: usize>(cpu: impl Cpu, count: u64, out: &mut [u8]) -> usize {
    if WIDTH <= EXACT_COPY || WIDTH == MAX_COPY_WIDTH {
        return write_wide(cpu, count, out);
    }
    out[0] = count as u8;
    1
}
