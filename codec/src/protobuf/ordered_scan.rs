//! A faster first pass for messages whose fields are in the order of their numbers, as serializers write them.
//!
//! Each message has a cursor, and each declared field is one loop over all cursors, in which an absent field needs no
//! branch. Whatever is left of a message afterwards is scanned field by field.

use super::{
    plan::Message,
    scan::{Entry, ErrorFilter, Fragment, RowError, read_item},
    singular_scan::scan_singular,
    wire,
};
use crate::raw::{Padded, dispatch_cpu};

/// Fewer messages do not amortize the setup of a loop.
const MIN_ROWS: usize = 8;
/// Looking for every declared field is slower than following the tags if less than one in this many is present.
const MAX_FIELDS_PER_VALUE: usize = 4;
/// The number of scans that are not attempted in order, after one that did not pay.
const BACKOFF_COUNT: u8 = 64;

/// A declared field.
#[derive(Clone, Copy)]
pub(super) struct OrderedField {
    pub(super) number: u32,
    pub(super) wire_type: u8,
    /// Its index in the field index, which is that of the extra field if it is skipped.
    pub(super) index: usize,
    pub(super) is_repeated: bool,
    /// Whether the field index keeps its values in a list.
    pub(super) is_listed: bool,
}

#[derive(Default)]
pub(super) struct OrderedScan {
    fields: Vec<OrderedField>,
    /// The indexes of the members of each `oneof`.
    oneofs: Vec<Vec<usize>>,
    /// The cursor and the end of each message.
    positions: Vec<u32>,
    ends: Vec<u32>,
    /// The parts of messages that the loops did not scan.
    remainders: Vec<Fragment>,
    backoff_count: u8,
}

impl OrderedScan {
    pub(super) fn new(mut fields: Vec<OrderedField>, oneofs: Vec<Vec<usize>>) -> Self {
        fields.retain(|field| field.wire_type != wire::START_GROUP);
        fields.sort_by_key(|field| field.number);
        Self { fields, oneofs, ..Self::default() }
    }
}

impl Message {
    /// Returns `None`, and leaves the index empty, if the messages must be scanned one at a time.
    pub(super) fn scan_in_order(
        &mut self,
        data: Padded<'_>,
        fragments: &[Fragment],
        tolerate: ErrorFilter<'_>,
    ) -> Option<Result<(), RowError>> {
        let rows = self.field_index.stride;
        if rows < MIN_ROWS || fragments.len() != rows || self.ordered_scan.fields.is_empty() {
            return None;
        }
        self.ordered_scan.backoff_count = self.ordered_scan.backoff_count.saturating_sub(1);
        let has_one_fragment_per_row = || fragments.iter().zip(0..).fold(true, |all, (it, row)| all & (it.row == row));
        if self.ordered_scan.backoff_count > 0 || !has_one_fragment_per_row() {
            return None;
        }
        let mut scan = std::mem::take(&mut self.ordered_scan);
        scan.positions.clear();
        scan.positions.extend(fragments.iter().map(|fragment| fragment.start));
        scan.ends.clear();
        scan.ends.extend(fragments.iter().map(|fragment| fragment.end));
        let value_count = self.scan_columns(data, &scan.fields, &mut scan.positions, &scan.ends);
        scan.remainders.clear();
        if scan.positions != scan.ends {
            let remainders =
                fragments.iter().zip(&scan.positions).map(|(fragment, &start)| Fragment { start, ..*fragment });
            scan.remainders.extend(remainders.filter(|remainder| remainder.start != remainder.end));
        }
        // The last member of a `oneof` wins, which only a scan of whole messages implements.
        let is_valid = value_count.is_some()
            && scan.oneofs.iter().all(|members| scan.remainders.is_empty() && !self.has_several_set(members));
        if !is_valid || value_count.unwrap_or(0) * MAX_FIELDS_PER_VALUE < scan.fields.len() * rows {
            scan.backoff_count = BACKOFF_COUNT;
        }
        let result = is_valid.then(|| self.scan_remainders(data, fragments, &mut scan.remainders, tolerate));
        if !is_valid {
            self.field_index.reset(rows);
        }
        self.ordered_scan = scan;
        result
    }

    /// Returns the number of values found, or `None` after an invalid varint.
    fn scan_columns(
        &mut self,
        data: Padded<'_>,
        fields: &[OrderedField],
        positions: &mut [u32],
        ends: &[u32],
    ) -> Option<usize> {
        let rows = positions.len();
        let mut value_count = 0;
        for field in fields {
            if field.is_repeated {
                value_count += self.scan_repeated(data, field.number, positions, ends);
                continue;
            }
            let slots = &mut self.field_index.slots[field.index * rows..][..rows];
            let is_set = &mut self.field_index.is_set[field.index * rows..][..rows];
            let is_skipped = field.index == self.fields.len();
            let count = scan_singular(data, field, is_skipped, positions, ends, slots, is_set)?;
            value_count += count;
            self.has_skipped |= is_skipped && count > 0;
            if field.is_listed {
                let list = &mut self.field_index.lists[field.index];
                list.resize(count + 1, Entry { row: 0, bits: 0 });
                let mut len = 0;
                for ((&bits, &is_set), row) in slots.iter().zip(&*is_set).zip(0..) {
                    list[len] = Entry { row, bits };
                    len += usize::from(is_set);
                }
                list.truncate(count);
            }
        }
        Some(value_count)
    }

    fn scan_repeated(&mut self, data: Padded<'_>, number: u32, positions: &mut [u32], ends: &[u32]) -> usize {
        let rows = positions.len();
        let mut value_count = 0;
        dispatch_cpu!(|cpu| {
            for ((cursor, &end), row) in positions.iter_mut().zip(ends).zip(0..) {
                let mut position = *cursor;
                let fragment = Fragment { row, start: position, end };
                while position < end
                    && let item = read_item(cpu, data, position)
                    && item.tag >> 3 == u64::from(number)
                {
                    position = self.index_item(cpu, data, &item, fragment, rows).unwrap_or(u32::MAX);
                    value_count += 1;
                }
                *cursor = position;
            }
        });
        self.has_skipped |= self.field_index.is_set[self.fields.len() * rows..].contains(&1);
        value_count
    }

    fn has_several_set(&self, members: &[usize]) -> bool {
        let rows = self.field_index.stride;
        let mut counts = vec![0_u8; rows];
        for member in members {
            let is_set = &self.field_index.is_set[member * rows..];
            counts.iter_mut().zip(is_set).for_each(|(count, &is_set)| *count = count.saturating_add(is_set));
        }
        counts.iter().fold(0, |all, count| all | count) > 1
    }

    fn scan_remainders(
        &mut self,
        data: Padded<'_>,
        fragments: &[Fragment],
        remainders: &mut [Fragment],
        tolerate: ErrorFilter<'_>,
    ) -> Result<(), RowError> {
        if remainders.is_empty() {
            return Ok(());
        }
        // A cursor beyond its end has passed an error, which a scan from the start reports.
        for remainder in remainders.iter_mut().filter(|remainder| remainder.start > remainder.end) {
            *remainder = fragments[remainder.row as usize];
        }
        let result = self.scan_fragments(data, remainders, tolerate);
        for list in self.field_index.lists.iter_mut().filter(|list| !list.is_sorted_by_key(|entry| entry.row)) {
            list.sort_by_key(|entry| entry.row);
        }
        result
    }
}
