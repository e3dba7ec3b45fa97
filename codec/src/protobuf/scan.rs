//! The first pass: indexes the fields of each message.

use foldhash::HashMap;

use super::{plan::Message, wire};
use crate::{
    CodecError,
    limits::MAX_DEPTH,
    raw::{Cpu, Padded, Portable, dispatch_cpu},
    varint::{load_word, read_small, read_wide},
};

/// The byte range of one message. A message that occurs several times has consecutive fragments, which are merged.
#[derive(Clone, Copy)]
pub(super) struct Fragment {
    pub(super) row: u32,
    pub(super) start: u32,
    pub(super) end: u32,
}

/// An error and the row of the message that caused it.
pub(super) struct RowError {
    pub(super) row: usize,
    pub(super) error: CodecError,
}

/// Receives the row of a malformed message, and returns true if the scan must continue with that row empty.
pub(super) type ErrorFilter<'a> = &'a dyn Fn(usize) -> bool;

/// One value of a repeated field, or one fragment of a message field.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) row: u32,
    /// The bits of a number. For a length-delimited value, its start in the low 32 bits and its length in the high 32.
    pub(super) bits: u64,
}

/// The result of the first pass. Each field has either one slot per row, in which the last value wins, or a list.
pub(super) struct FieldIndex {
    /// In field-major order. One extra field receives the skipped values.
    pub(super) slots: Vec<u64>,
    pub(super) is_set: Vec<u8>,
    /// The number of slots of each field.
    pub(super) stride: usize,
    pub(super) lists: Vec<Vec<Entry>>,
    /// For each `oneof`, the row and the field that set it last.
    cases: Vec<(u32, u32)>,
    /// Scratch buffers for the second pass.
    pub(super) fragments: Vec<Fragment>,
    pub(super) row_indexes: Vec<u32>,
    pub(super) bits: Vec<u64>,
    pub(super) spans: Vec<crate::raw::Span>,
}

impl FieldIndex {
    pub(super) fn new(fields: usize, oneofs: usize) -> Self {
        let lists = vec![Vec::new(); fields + 1];
        let cases = vec![(0, 0); oneofs];
        Self {
            slots: Vec::new(),
            is_set: Vec::new(),
            stride: 0,
            lists,
            cases,
            fragments: Vec::new(),
            row_indexes: Vec::new(),
            bits: Vec::new(),
            spans: Vec::new(),
        }
    }

    pub(super) fn reset(&mut self, rows: usize) {
        self.stride = rows;
        self.slots.resize(self.slots.len().max(self.lists.len() * rows), 0);
        self.is_set.clear();
        self.is_set.resize(self.lists.len() * rows, 0);
        self.lists.iter_mut().for_each(Vec::clear);
        self.cases.fill((u32::MAX, 0));
    }

    /// Makes `row` an empty message.
    fn clear_row(&mut self, row: usize) {
        self.is_set.iter_mut().skip(row).step_by(self.stride).for_each(|is_set| *is_set = 0);
        self.lists.iter_mut().for_each(|list| list.retain(|entry| entry.row as usize != row));
    }

    /// Removes the list entries of the rows from `rows` on.
    pub(super) fn truncate(&mut self, rows: usize) {
        if rows < self.stride {
            for list in &mut self.lists {
                list.truncate(list.partition_point(|entry| (entry.row as usize) < rows));
            }
        }
    }
}

/// The destination of the values of one field number.
#[derive(Clone, Copy)]
pub(super) struct Route {
    field: u32,
    oneof: Option<u16>,
    wire_type: u8,
    is_listed: bool,
    may_be_packed: bool,
    /// The size of a value if the list stores spans of fixed-width values, and otherwise 0.
    run_size: u8,
    /// The low byte has one bit per wire type that is stored directly in a slot. The high byte does the same for the
    /// list.
    direct: u16,
}

impl Route {
    pub(super) fn new(field: usize, wire_type: u8, is_listed: bool, may_be_packed: bool, oneof: Option<u16>) -> Self {
        let direct = if oneof.is_some() || wire_type == wire::START_GROUP {
            0
        } else {
            1 << (wire_type + 8 * u8::from(is_listed))
        };
        Self { field: field as u32, oneof, wire_type, is_listed, may_be_packed, run_size: 0, direct }
    }

    pub(super) fn with_runs(self, run_size: u8) -> Self {
        Self { run_size, direct: 0, ..self }
    }
}

pub(super) struct Routes {
    /// Indexed by field number, up to a size that stays in the CPU cache.
    small: Vec<Route>,
    large: HashMap<u64, Route>,
    unknown: Route,
}

const ANY_WIRE_TYPE: u8 = 8;

impl Routes {
    pub(super) fn new(routes: &[(u32, Route)], fields: usize) -> Self {
        let direct = 1 << wire::VARINT | 1 << wire::FIXED64 | 1 << wire::LENGTH_DELIMITED | 1 << wire::FIXED32;
        let unknown = Route { wire_type: ANY_WIRE_TYPE, direct, ..Route::new(fields, 0, false, false, None) };
        let mut small =
            vec![
                unknown;
                routes.iter().map(|(number, _)| *number as usize + 1).filter(|&len| len <= 2048).max().unwrap_or(1)
            ];
        small[0].direct = 0;
        let mut large = HashMap::default();
        for &(number, route) in routes {
            *small.get_mut(number as usize).unwrap_or_else(|| large.entry(number.into()).or_insert(route)) = route;
        }
        Self { small, large, unknown }
    }

    #[inline(always)]
    fn get(&self, number: u64) -> &Route {
        self.small.get(number as usize).unwrap_or_else(|| self.large.get(&number).unwrap_or(&self.unknown))
    }
}

/// A tag and its value.
pub(super) struct Item {
    pub(super) tag: u64,
    bits: u64,
    end: u64,
}

/// Reads one field, or only the tag of a group. For invalid input, `end` is beyond the end of every message.
#[inline(always)]
pub(super) fn read_item(cpu: impl Cpu, data: Padded<'_>, position: u32) -> Item {
    let (position, window) = data.window(position);
    let mut error_bits = 0;
    let (tag, tag_len) = match *window {
        [first @ 0..0x80, ..] => (first.into(), 1),
        [first, second @ 0..0x80, ..] => (u64::from(first & 0x7f) | u64::from(second) << 7, 2),
        _ => read_wide(cpu, load_word(window, 0), &window[8..], &mut error_bits),
    };
    let rest = &window[tag_len.min(10) as usize..];
    let start = position + tag_len;
    let wire_type = tag as u8 & 7;
    let low = load_word(rest, 0);
    let (bits, len) = match wire_type {
        wire::VARINT => {
            let (value, len) = read_wide(cpu, low, &rest[8..], &mut error_bits);
            (value, u64::from(len))
        }
        wire::LENGTH_DELIMITED => {
            let (len, prefix) = read_small(cpu, low, &rest[8..], &mut error_bits);
            let len = len.min(u32::MAX.into());
            (u64::from(start + prefix) | len << 32, u64::from(prefix) + len)
        }
        // Eight or four bytes, or none for a group.
        _ => (low, (0x0040_0080 >> (4 * wire_type)) & 15),
    };
    Item { tag, bits, end: if error_bits | tag >> 32 == 0 { u64::from(start) + len } else { u64::MAX } }
}

/// Unpacks the start and length of a length-delimited value.
#[inline(always)]
pub(super) fn to_span(bits: u64) -> crate::raw::Span {
    crate::raw::Span { start: bits as u32, len: (bits >> 32) as u32 }
}

impl Message {
    /// After an error, the index is complete for the rows before the failed one.
    pub(super) fn scan(
        &mut self,
        data: Padded<'_>,
        fragments: &[Fragment],
        rows: usize,
        tolerate: ErrorFilter<'_>,
    ) -> Result<(), RowError> {
        self.field_index.reset(rows);
        let result = self.scan_in_order(data, fragments, tolerate);
        let result = result.unwrap_or_else(|| self.scan_fragments(data, fragments, tolerate));
        let skipped = &self.field_index.is_set[self.fields.len() * rows..];
        self.has_skipped |= skipped.iter().fold(0, |any, is_set| any | is_set) != 0;
        result
    }

    /// Scans one message at a time.
    pub(super) fn scan_fragments(
        &mut self,
        data: Padded<'_>,
        mut fragments: &[Fragment],
        tolerate: ErrorFilter<'_>,
    ) -> Result<(), RowError> {
        loop {
            match self.scan_until_error(data, fragments) {
                Err(RowError { row, .. }) if tolerate(row) => {
                    self.field_index.clear_row(row);
                    fragments = &fragments[fragments.partition_point(|fragment| fragment.row as usize <= row)..];
                }
                result => return result,
            }
        }
    }

    fn scan_until_error(&mut self, data: Padded<'_>, fragments: &[Fragment]) -> Result<(), RowError> {
        let rows = self.field_index.stride;
        dispatch_cpu!(|cpu| {
            // A local copy whose address is not taken stays in registers.
            let data = { data };
            for &fragment in fragments {
                let mut position = fragment.start;
                while position < fragment.end {
                    let item = read_item(cpu, data, position);
                    position = self.index_item(cpu, data, &item, fragment, rows).map_err(|error| {
                        let field = self.routes.get(item.tag >> 3).field as usize;
                        self.create_row_error(error, field, fragment.row, position)
                    })?;
                }
            }
            Ok(())
        })
    }

    /// Adds a field of `fragment` to the index, and returns the position after it.
    #[inline(always)]
    pub(super) fn index_item(
        &mut self,
        cpu: impl Cpu,
        data: Padded<'_>,
        item: &Item,
        fragment: Fragment,
        rows: usize,
    ) -> crate::Result<u32> {
        let route = self.routes.get(item.tag >> 3);
        let direct = if item.end <= fragment.end.into() { route.direct >> (item.tag & 7) } else { 0 };
        let field = route.field as usize;
        if direct & 1 != 0 {
            let slot = field * rows + fragment.row as usize;
            (self.field_index.slots[slot], self.field_index.is_set[slot]) = (item.bits, 1);
        } else if direct & 0x100 != 0 {
            self.field_index.lists[field].push(Entry { row: fragment.row, bits: item.bits });
        } else {
            return self.scan_uncommon_field(cpu, data, *route, item, fragment, rows);
        }
        Ok(item.end as u32)
    }

    #[cold]
    fn create_row_error(&self, error: CodecError, field: usize, row: u32, position: u32) -> RowError {
        let error = error.at_byte(position as usize);
        RowError {
            row: row as usize,
            error: if let Some(field) = self.fields.get(field) { error.in_field(&field.name) } else { error },
        }
    }

    /// Handles packed values, `oneof` members, groups and errors. Returns the position after the field.
    #[inline(always)]
    fn scan_uncommon_field(
        &mut self,
        cpu: impl Cpu,
        data: Padded<'_>,
        route: Route,
        item: &Item,
        fragment: Fragment,
        rows: usize,
    ) -> crate::Result<u32> {
        let wire_type = item.tag as u8 & 7;
        let field = route.field as usize;
        let field_index = &mut self.field_index;
        check_item(item, fragment.end)?;
        if route.run_size > 0 && (wire_type == wire::LENGTH_DELIMITED || wire_type == route.wire_type) {
            let size = u64::from(route.run_size);
            let bits = if wire_type == wire::LENGTH_DELIMITED { item.bits } else { (item.end - size) | size << 32 };
            field_index.lists[field].push(Entry { row: fragment.row, bits });
            return if (bits >> 32) & (size - 1) == 0 {
                Ok(item.end as u32)
            } else {
                Err(create_packed_length_error())
            };
        }
        if wire_type == wire::LENGTH_DELIMITED && route.may_be_packed {
            return read_packed(cpu, data, route.wire_type, item.bits, fragment.row, &mut field_index.lists[field])
                .map(|()| item.end as u32);
        }
        if wire_type == wire::END_GROUP || (wire_type != route.wire_type && route.wire_type != ANY_WIRE_TYPE) {
            return Err(CodecError::malformed(format_args!(
                "field number {} has the unexpected wire type {wire_type}; check that the schema is the writer schema",
                item.tag >> 3
            )));
        }
        let (bits, end) = if wire_type == wire::START_GROUP {
            read_group(data, item, fragment.end, 0)?
        } else {
            (item.bits, item.end as u32)
        };
        if let Some(oneof) = route.oneof {
            let (row, previous_field) =
                std::mem::replace(&mut field_index.cases[usize::from(oneof)], (fragment.row, route.field));
            if row == fragment.row && previous_field != route.field {
                field_index.is_set[previous_field as usize * rows + row as usize] = 0;
                while field_index.lists[previous_field as usize].pop_if(|entry| entry.row == row).is_some() {}
            }
        }
        if route.is_listed {
            field_index.lists[field].push(Entry { row: fragment.row, bits });
        } else {
            (
                field_index.slots[field * rows + fragment.row as usize],
                field_index.is_set[field * rows + fragment.row as usize],
            ) = (bits, 1);
        }
        Ok(end)
    }
}

#[inline(always)]
fn check_item(item: &Item, end: u32) -> crate::Result<()> {
    match item.tag & 7 {
        _ if item.tag < 8 || item.tag >> 32 != 0 => {
            Err(CodecError::malformed(format_args!("invalid field number {}", item.tag >> 3)))
        }
        wire_type @ 6.. => Err(CodecError::malformed(format_args!("invalid wire type {wire_type}"))),
        _ if item.end >> 40 != 0 => Err(CodecError::malformed("varint exceeds 64 bits")),
        _ if item.end > end.into() => Err(CodecError::malformed(format_args!(
            "field number {} extends past the end of its message",
            item.tag >> 3
        ))),
        _ => Ok(()),
    }
}

/// Returns the packed span of the group that `start` opens, and the position after its end tag.
fn read_group(data: Padded<'_>, start: &Item, end: u32, depth: usize) -> crate::Result<(u64, u32)> {
    let mut position = start.end as u32;
    while position < end {
        let inner = read_item(Portable, data, position);
        check_item(&inner, end)?;
        position = match inner.tag as u8 & 7 {
            _ if depth >= MAX_DEPTH => return Err(CodecError::too_deep()),
            wire::START_GROUP => read_group(data, &inner, end, depth + 1)?.1,
            wire::END_GROUP if inner.tag >> 3 == start.tag >> 3 => {
                return Ok((start.end | (u64::from(position) - start.end) << 32, inner.end as u32));
            }
            wire::END_GROUP => break,
            _ => inner.end as u32,
        };
    }
    Err(CodecError::malformed(format_args!("the group of field number {} has no matching end tag", start.tag >> 3)))
}

#[inline(always)]
fn read_packed(
    cpu: impl Cpu,
    data: Padded<'_>,
    wire_type: u8,
    packed: u64,
    row: u32,
    list: &mut Vec<Entry>,
) -> crate::Result<()> {
    let mut position = to_span(packed).start;
    let mut error_bits = 0;
    let end = position + to_span(packed).len;
    while position < end {
        let window = data.window(position).1;
        let (bits, len) = match wire_type {
            wire::VARINT => read_wide(cpu, load_word(window, 0), &window[8..], &mut error_bits),
            _ => (load_word(window, 0), if wire_type == wire::FIXED64 { 8 } else { 4 }),
        };
        list.push(Entry { row, bits });
        position += len;
    }
    if position == end && error_bits == 0 { Ok(()) } else { Err(create_packed_length_error()) }
}

#[cold]
fn create_packed_length_error() -> CodecError {
    CodecError::malformed("the length of a packed field does not match its values")
}
