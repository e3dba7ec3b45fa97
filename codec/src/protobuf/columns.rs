//! The second pass: builds each column from the field index of the first pass.

use arrow_buffer::i256;
use colstream_schema::big_decimal::BigDecimal;

use super::{
    plan::{Absent, Bits, Field, Message, Symbols, Value},
    scan::{Entry, FieldIndex, Fragment, RowError, to_span},
    text, wire,
};
use crate::{
    CodecError,
    column::{Builder, Converter, Number, Values, extend_default, fill_empty_list_offsets, pack_word},
    raw::{Padded, Span, dispatch_cpu},
    time::{NANOS_PER_SECOND, Timestamp},
    varint::unzigzag,
};

type RowResult = Result<(), RowError>;

/// The number of nested messages decoded together, chosen so that their field index stays in the CPU cache.
const ROW_CHUNK_LEN: usize = 512;

fn try_each_row<T>(values: &[T], mut push: impl FnMut(&T) -> crate::Result<()>) -> RowResult {
    values.iter().enumerate().try_for_each(|(row, value)| push(value).map_err(|error| RowError { row, error }))
}

impl Message {
    /// Appends `rows` rows to a struct. A row without a fragment is an empty message.
    pub(super) fn decode(
        &mut self,
        data: Padded<'_>,
        fragments: &[Fragment],
        rows: usize,
        builder: &mut Builder,
    ) -> RowResult {
        self.decode_into(data, fragments, rows, builder.push_structs(rows))
    }

    fn decode_into(
        &mut self,
        data: Padded<'_>,
        fragments: &[Fragment],
        rows: usize,
        columns: &mut [Builder],
    ) -> RowResult {
        self.scan(data, fragments, rows, &|_| false)?;
        self.build_columns(data, rows, columns)
    }

    /// Appends the first `rows` rows of the last scan.
    pub(super) fn build_columns(&mut self, data: Padded<'_>, rows: usize, columns: &mut [Builder]) -> RowResult {
        for (index, field) in self.fields.iter_mut().enumerate() {
            match field.value {
                Value::Text(_) => self.has_skipped |= !self.field_index.lists[index].is_empty(),
                Value::Number(Bits::Signed32 | Bits::Unsigned32 | Bits::ZigZag32, _)
                    if field.wire_type == wire::VARINT =>
                {
                    check_32_bits(&self.field_index, index, rows)
                        .map_err(|row_error| RowError { error: row_error.error.in_field(&field.name), ..row_error })?
                }
                _ => {}
            }
            let result = FieldDecoder { data, field_index: &mut self.field_index, index, rows }
                .decode_field(field, &mut columns[field.column]);
            result.map_err(|row_error| RowError { error: row_error.error.in_field(&field.name), ..row_error })?;
        }
        let mut fill =
            |(): &()| self.missing.iter().try_for_each(|(column, literal)| columns[*column].push_literal(literal));
        if self.missing.is_empty() { Ok(()) } else { try_each_row(&vec![(); rows], &mut fill) }
    }
}

/// Decodes one field of a set of messages.
struct FieldDecoder<'a> {
    data: Padded<'a>,
    field_index: &'a mut FieldIndex,
    index: usize,
    rows: usize,
}

impl FieldDecoder<'_> {
    fn decode_field(self, field: &mut Field, builder: &mut Builder) -> RowResult {
        if let Some(size) = field.run_size() {
            return self.decode_fixed_runs(size.into(), builder);
        }
        match (&field.default_value, &field.value) {
            (Absent::NoItems, _) => self.decode_repeated(&mut field.value, builder),
            (_, value) if value.is_scalar() => self.decode_singular(field, builder),
            _ => self.decode_nested(field, builder),
        }
    }

    fn decode_singular(self, field: &Field, builder: &mut Builder) -> RowResult {
        let FieldIndex { slots, is_set, spans, stride, .. } = self.field_index;
        let slots = &mut slots[self.index * *stride..][..self.rows];
        let is_set = &is_set[self.index * *stride..][..self.rows];
        slots.iter_mut().zip(is_set).for_each(|(bits, &is_set)| *bits &= u64::from(is_set).wrapping_neg());
        let first_row = builder.len();
        match &field.default_value {
            Absent::Required => {
                try_each_row(is_set, |&is_set| if is_set == 1 { Ok(()) } else { Err(create_missing_error()) })?
            }
            Absent::Default(literal) if is_set.contains(&0) => {
                for (row, (bits, &is_set)) in slots.chunks(1).zip(is_set).enumerate() {
                    let pushed = if is_set == 1 {
                        append_leaves(self.data, &field.value, bits, None, spans, builder)
                            .map_err(|row_error| row_error.error)
                    } else {
                        builder.push_literal(literal)
                    };
                    pushed.map_err(|error| RowError { row, error })?;
                }
                return Ok(());
            }
            Absent::Null => {
                for (flags, row) in is_set.chunks(64).zip((first_row..).step_by(64)) {
                    builder.nulls.set_mask(row, pack_word(flags, |&is_set| is_set == 0));
                }
                return append_leaves(self.data, &field.value, slots, Some(is_set), spans, builder);
            }
            _ => {}
        }
        append_leaves(self.data, &field.value, slots, None, spans, builder)
    }

    fn decode_repeated(self, value: &mut Value, builder: &mut Builder) -> RowResult {
        let FieldIndex { lists, fragments, bits, spans, .. } = self.field_index;
        let entries = &lists[self.index];
        let list = builder.list();
        list.check_capacity(entries.len()).map_err(|error| RowError { row: 0, error })?;
        let first_item = list.items.len() as i32;
        let ends = extend_default(&mut list.offsets, self.rows);
        entries.iter().zip(first_item + 1..).for_each(|(entry, end)| ends[entry.row as usize] = end);
        fill_empty_list_offsets(ends, first_item);
        for (chunk, first) in entries.chunks(ROW_CHUNK_LEN).zip((0..).step_by(ROW_CHUNK_LEN)) {
            let result = if value.is_scalar() {
                bits.clear();
                bits.extend(chunk.iter().map(|entry| entry.bits));
                append_leaves(self.data, value, bits, None, spans, &mut list.items)
            } else {
                fragments.clear();
                fragments.extend(chunk.iter().zip(0..).map(|(entry, row)| to_fragment(entry, row)));
                append_messages(self.data, value, fragments, chunk.len(), &mut list.items)
            };
            result.map_err(|RowError { row: item, error }| {
                let row = chunk[item].row;
                RowError {
                    row: row as usize,
                    error: error.in_item(first + item - entries.partition_point(|entry| entry.row < row)),
                }
            })?;
        }
        Ok(())
    }

    /// Decodes a repeated fixed-width field. Each entry is a contiguous run of values of `size` bytes.
    fn decode_fixed_runs(self, size: usize, builder: &mut Builder) -> RowResult {
        let entries = &self.field_index.lists[self.index];
        let list = builder.list();
        let bytes: usize = entries.iter().map(|entry| to_span(entry.bits).len as usize).sum();
        list.check_capacity(bytes / size).map_err(|error| RowError { row: 0, error })?;
        let first_item = list.items.len() as i32;
        let ends = extend_default(&mut list.offsets, self.rows);
        for entry in entries {
            list.items.extend_from_le_bytes(&self.data.bytes()[to_span(entry.bits).range()]);
            ends[entry.row as usize] = list.items.len() as i32;
        }
        fill_empty_list_offsets(ends, first_item);
        Ok(())
    }

    fn decode_nested(self, field: &mut Field, builder: &mut Builder) -> RowResult {
        let FieldIndex { lists, fragments, row_indexes, .. } = self.field_index;
        let entries = &lists[self.index];
        fragments.clear();
        if field.default_value == Absent::Zero {
            fragments.extend(entries.iter().map(|entry| to_fragment(entry, entry.row)));
            return append_messages(self.data, &mut field.value, fragments, self.rows, builder);
        }
        row_indexes.clear();
        fragments.extend(entries.iter().map(|entry| {
            if row_indexes.last() != Some(&entry.row) {
                row_indexes.push(entry.row);
            }
            to_fragment(entry, row_indexes.len() as u32 - 1)
        }));
        if row_indexes.len() < self.rows && field.default_value != Absent::Null {
            return Err(RowError {
                row: row_indexes.iter().zip(0..).take_while(|&(&index, row)| index == row).count(),
                error: create_missing_error(),
            });
        }
        if !row_indexes.is_empty() {
            append_messages(self.data, &mut field.value, fragments, row_indexes.len(), builder)
                .map_err(|row_error| RowError { row: row_indexes[row_error.row] as usize, ..row_error })?;
        }
        builder.scatter_last(row_indexes, self.rows);
        Ok(())
    }
}

/// Rejects a varint that is out of range for a 32-bit field. Other parsers truncate it, which changes its value.
fn check_32_bits(field_index: &FieldIndex, field: usize, rows: usize) -> RowResult {
    // A negative number is sign-extended to 64 bits, or written as 32 bits by some clients.
    let overflows = |bits: u64| bits.wrapping_add(1 << 31) >= (1 << 32) + (1 << 31);
    let slots = &field_index.slots[field * field_index.stride..][..rows];
    let items = field_index.lists[field].iter().map(|entry| (entry.row as usize, entry.bits));
    // Vectorized fast path, which accepts all values except large and negative ones. An unset slot may have stale bits.
    let slot_bits = dispatch_cpu!(|_| slots.iter().fold(0, |all, bits| all | bits));
    if items.clone().fold(slot_bits, |all, (_, bits)| all | bits) >> 32 == 0 {
        return Ok(());
    }
    let is_set = &field_index.is_set[field * field_index.stride..][..rows];
    let values = slots.iter().zip(is_set).map(|(&bits, &is_set)| bits & u64::from(is_set).wrapping_neg());
    match values.enumerate().chain(items).find(|&(_, bits)| overflows(bits)) {
        Some((row, bits)) => {
            let reason = format_args!("the varint {bits} exceeds 32 bits; the writer schema may declare a 64-bit type");
            Err(RowError { row, error: CodecError::malformed(reason) })
        }
        None => Ok(()),
    }
}

fn create_missing_error() -> CodecError {
    CodecError::malformed("the required field is missing")
}

fn to_fragment(entry: &Entry, row: u32) -> Fragment {
    let Span { start, len } = to_span(entry.bits);
    Fragment { row, start, end: start + len }
}

fn append_messages(
    data: Padded<'_>,
    value: &mut Value,
    fragments: &[Fragment],
    rows: usize,
    builder: &mut Builder,
) -> RowResult {
    match value {
        Value::Message(message) => message.decode(data, fragments, rows, builder),
        Value::Wrapper(message) => message.decode_into(data, fragments, rows, std::slice::from_mut(builder)),
        Value::Time(message, scalar) => {
            message.scan(data, fragments, rows, &|_| false)?;
            let read_slot =
                |slot: usize| (message.field_index.slots[slot] * u64::from(message.field_index.is_set[slot])) as i64;
            (0..rows).try_for_each(|row| {
                to_timestamp(read_slot(row), (read_slot(rows + row) as i32).into())
                    .and_then(|timestamp| builder.push_time(timestamp, scalar))
                    .map_err(|error| RowError { row, error })
            })
        }
        Value::Decimal(message, convert) => {
            message.scan(data, fragments, rows, &|_| false)?;
            let read_slot = |slot: usize| message.field_index.slots[slot] * u64::from(message.field_index.is_set[slot]);
            let is_zigzag = matches!(message.fields[0].value, Value::Number(Bits::ZigZag64, _));
            check_32_bits(&message.field_index, 0, rows)?;
            (0..rows).try_for_each(|row| {
                let scale = if is_zigzag { unzigzag(read_slot(row)) as i32 } else { read_slot(row) as i32 };
                let unscaled = &data.bytes()[to_span(read_slot(rows + row)).range()];
                convert
                    .push_big_decimal(BigDecimal { unscaled, scale }, builder)
                    .map_err(|error| RowError { row, error })
            })
        }
        Value::Text(descriptor) => {
            let mut rest = fragments;
            let mut bytes = Vec::new();
            (0..rows).try_for_each(|row| {
                let row_fragments;
                (row_fragments, rest) =
                    rest.split_at(rest.iter().take_while(|fragment| fragment.row as usize == row).count());
                bytes.clear();
                row_fragments.iter().for_each(|fragment| {
                    bytes.extend_from_slice(&data.bytes()[fragment.start as usize..fragment.end as usize])
                });
                text::to_json(descriptor, &bytes)
                    .and_then(|json| builder.push_bytes(&json))
                    .map_err(|error| RowError { row, error })
            })
        }
        _ => unreachable!("`append_leaves` handles scalar values"),
    }
}

#[inline]
fn to_timestamp(seconds: i64, nanos: i64) -> crate::Result<Timestamp> {
    let seconds = seconds.checked_add(nanos.div_euclid(NANOS_PER_SECOND)).filter(|_| nanos.abs() < NANOS_PER_SECOND);
    let seconds = seconds.ok_or_else(|| {
        CodecError::malformed(format_args!("nanos value {nanos} is out of range for a Timestamp or Duration"))
    })?;
    Ok(Timestamp { seconds, nanos: nanos.rem_euclid(NANOS_PER_SECOND) })
}

/// Appends one value per entry of `bits`. Entries that are not flagged in `is_set` are zero and belong to null rows.
fn append_leaves(
    data: Padded<'_>,
    value: &Value,
    bits: &[u64],
    is_set: Option<&[u8]>,
    spans: &mut Vec<Span>,
    builder: &mut Builder,
) -> RowResult {
    match (value, &mut builder.values) {
        (Value::Number(Bits::ZigZag32, None), Values::Bits32(out)) => {
            out.extend(bits.iter().map(|&bits| unzigzag((bits as u32).into()) as i32))
        }
        (Value::Number(Bits::ZigZag64, None), Values::Bits64(out)) => {
            out.extend(bits.iter().map(|&bits| unzigzag(bits)))
        }
        (Value::Number(_, None), Values::Bits8(out)) => out.extend(bits.iter().map(|&bits| i8::from(bits != 0))),
        (Value::Number(_, None), Values::Bits32(out)) => out.extend(bits.iter().map(|&bits| bits as i32)),
        (Value::Number(_, None), Values::Bits64(out)) => out.extend(bits.iter().map(|&bits| bits as i64)),
        (Value::Number(kind, Some(convert)), _) => {
            return try_each_row(bits, |&bits| append_converted(*kind, bits, convert, builder));
        }
        (Value::LengthPrefixed, Values::Bytes(out)) => {
            spans.clear();
            spans.extend(bits.iter().map(|&bits| to_span(bits)));
            if !out.extend(data.bytes(), spans) {
                return try_each_row(spans, |span| {
                    builder.push_bytes(&data.bytes()[span.range()]).map_err(|error| error.at_byte(span.start as usize))
                });
            }
        }
        (Value::Enum(symbols), Values::Bytes(out)) => {
            spans.clear();
            spans.extend(bits.iter().map(|&bits| {
                symbols.texts.span(symbols.by_small_number.get(bits as usize).map_or(u64::MAX, |&index| index.into()))
            }));
            for (span, &is_set) in spans.iter_mut().zip(is_set.unwrap_or_default()) {
                *span = Span { start: span.start * u32::from(is_set), len: span.len * u32::from(is_set) };
            }
            if !out.extend(&symbols.texts.text, spans) {
                let mut is_set = is_set.unwrap_or_default().iter();
                return try_each_row(bits, |&bits| {
                    if is_set.next() == Some(&0) {
                        builder.push_bytes(b"")
                    } else {
                        append_symbol(symbols, bits as i32, builder)
                    }
                });
            }
        }
        _ => unreachable!("the plan matches each leaf to its column type"),
    }
    Ok(())
}

fn append_symbol(symbols: &Symbols, number: i32, builder: &mut Builder) -> crate::Result<()> {
    match symbols.by_number.get(&number) {
        Some(&index) => builder.push_bytes(&symbols.texts.text[symbols.texts.span(index.into()).range()]),
        None => builder.push_bytes(itoa::Buffer::new().format(number).as_bytes()),
    }
}

fn append_converted(kind: Bits, bits: u64, convert: &Converter, builder: &mut Builder) -> crate::Result<()> {
    match kind {
        Bits::Float => convert.push(Number::Float(f32::from_bits(bits as u32).into()), builder),
        Bits::Double => convert.push(Number::Float(f64::from_bits(bits)), builder),
        Bits::Unsigned64 => convert.push(Number::Exact(i256::from_i128(bits.into())), builder),
        Bits::Signed32 => convert.push_integer((bits as i32).into(), builder),
        Bits::Unsigned32 => convert.push_integer((bits as u32).into(), builder),
        Bits::ZigZag32 => convert.push_integer(unzigzag((bits as u32).into()), builder),
        Bits::ZigZag64 => convert.push_integer(unzigzag(bits), builder),
        Bits::Signed64 | Bits::Boolean => convert.push_integer(bits as i64, builder),
    }
}
