//! Arrays and maps: a skipping pass records the start of each item, and the items are then decoded as columns.

use super::{Cursor, TileDecoder, plan::Op, skip::Skip};
use crate::{
    avro::node::Leaf,
    column::{List, Values, extend_default},
    raw::{Cpu, Padded, Portable, dispatch_cpu},
    varint::{load_word, read_small, read_wide, unzigzag},
};

/// A list whose items are being skipped: the index of its cursor, and its range of remaining item indexes.
#[derive(Clone, Copy, Default)]
pub(super) struct ActiveList {
    row: u32,
    next: u32,
    end: u32,
}

/// With fewer active lists than this, the remaining ones are skipped one at a time.
const MIN_ACTIVE_LISTS: usize = 4;
/// The number of items decoded together, chosen so that their bytes stay in the CPU cache across fields.
const ITEM_CHUNK_LEN: usize = 512;

#[inline(always)]
fn read_varint(cpu: impl Cpu, data: Padded<'_>, position: &mut u32, error_bits: &mut u64) -> u64 {
    let (start, window) = data.window(*position);
    let (value, len) = read_wide(cpu, load_word(window, 0), &window[8..], error_bits);
    *position = start + len;
    value
}

#[inline(always)]
fn read_small_varint(cpu: impl Cpu, data: Padded<'_>, position: &mut u32, error_bits: &mut u64) -> u64 {
    let (start, window) = data.window(*position);
    let (value, len) = read_small(cpu, load_word(window, 0), &window[8..], error_bits);
    *position = start + len;
    value
}

/// Reads the item count of the next block.
#[inline(always)]
fn read_block_count(cpu: impl Cpu, data: Padded<'_>, position: &mut u32) -> Option<usize> {
    let mut error_bits = 0;
    let count = unzigzag(read_small_varint(cpu, data, position, &mut error_bits));
    if count < 0 {
        read_varint(cpu, data, position, &mut error_bits);
    }
    (error_bits == 0 && count.unsigned_abs() + u64::from(*position) <= data.len() as u64)
        .then_some(count.unsigned_abs() as usize)
}

impl TileDecoder<'_> {
    pub(super) fn read_lists(&mut self, item: &Op, skip: &Skip, cursors: &mut [Cursor], list: &mut List) -> Option<()> {
        let data = self.data;
        let offsets = &mut list.offsets;
        match (item, &mut list.items.values) {
            (Op::Leaf(Leaf::Long), Values::Bits64(out)) => {
                read_varint_lists(data, cursors, offsets, out, 0, |value| value)
            }
            (Op::Leaf(Leaf::Int), Values::Bits32(out)) => {
                read_varint_lists(data, cursors, offsets, out, u64::MAX << 32, |value| value as i32)
            }
            (Op::Leaf(Leaf::Double), Values::Bits64(out)) => {
                read_float_lists(data, cursors, offsets, out, i64::from_le_bytes)
            }
            (Op::Leaf(Leaf::Float), Values::Bits32(out)) => {
                read_float_lists(data, cursors, offsets, out, i32::from_le_bytes)
            }
            _ => {
                let mut items = self.scratch.cursors.take(0);
                let mut ends = self.scratch.indexes.take(cursors.len());
                self.find_items::<true>(skip, cursors, &mut ends, &mut items)?;
                let first = list.items.len() as i32;
                let count = ends[cursors.len() - 1] as usize;
                list.check_capacity(count).ok()?;
                items[..count]
                    .chunks_mut(ITEM_CHUNK_LEN)
                    .try_for_each(|items| self.read(item, items, &mut list.items))?;
                list.offsets.extend(ends[..cursors.len()].iter().map(|&end| first + end as i32));
                self.scratch.cursors.release(items);
                self.scratch.indexes.release(ends);
                Some(())
            }
        }?;
        list.check_capacity(0).ok()
    }

    pub(super) fn skip_lists(&mut self, item: &Skip, cursors: &mut [Cursor]) -> Option<()> {
        let mut ends = self.scratch.indexes.take(cursors.len());
        self.find_items::<false>(item, cursors, &mut ends, &mut Vec::new())?;
        self.scratch.indexes.release(ends);
        Some(())
    }

    /// Advances each cursor past its list and writes the cumulative item counts to `ends`. With `RECORD_STARTS`, also
    /// writes the start of each item to `items`.
    fn find_items<const RECORD_STARTS: bool>(
        &mut self,
        item: &Skip,
        cursors: &mut [Cursor],
        ends: &mut [u32],
        items: &mut Vec<Cursor>,
    ) -> Option<()> {
        let mut buffer = self.scratch.cursors.take(cursors.len());
        let speculative = &mut buffer[..cursors.len()];
        speculative.copy_from_slice(cursors);
        if self.find_in_single_blocks::<RECORD_STARTS>(item, speculative, ends, items).is_some() {
            cursors.copy_from_slice(speculative);
            self.scratch.cursors.release(buffer);
            return Some(());
        }
        let mut count = 0;
        items.clear();
        cursors.iter_mut().zip(ends).try_for_each(|(cursor, end)| {
            self.walk_blocks(item, cursor, |start| {
                if RECORD_STARTS {
                    items.push(start);
                }
                count += 1;
                (count <= self.data.len()).then_some(())
            })?;
            *end = count as u32;
            Some(())
        })
    }

    /// Fast path for lists that consist of one block. Iteration `k` skips item `k` of every list that has one.
    fn find_in_single_blocks<const RECORD_STARTS: bool>(
        &mut self,
        item: &Skip,
        cursors: &mut [Cursor],
        ends: &mut [u32],
        items: &mut Vec<Cursor>,
    ) -> Option<()> {
        let data = self.data;
        let rows = cursors.len();
        let mut cursor_buffer = self.scratch.cursors.take(rows);
        let mut list_buffer = self.scratch.active_lists.take(rows);
        let active = &mut cursor_buffer[..rows];
        let active_lists = &mut list_buffer[..rows];
        let (mut count, total) = dispatch_cpu!(|cpu| {
            let mut count = 0;
            let mut total = 0;
            let mut error_bits = 0;
            for ((row, cursor), end) in cursors.iter_mut().enumerate().zip(&mut *ends) {
                let len = read_small_varint(cpu, data, &mut cursor.position, &mut error_bits);
                error_bits |= len & !0xffff_fffe;
                let next = total as u32;
                total += u64::from(len as u32 >> 1);
                *end = total as u32;
                (active[count], active_lists[count]) = (*cursor, ActiveList { row: row as u32, next, end: *end });
                count += usize::from(len != 0);
            }
            (error_bits == 0 && total <= data.len() as u64).then_some((count, total as usize))
        })?;
        if RECORD_STARTS {
            items.resize(total.max(items.len()), Cursor::default());
        }
        while count >= MIN_ACTIVE_LISTS {
            if RECORD_STARTS {
                active[..count]
                    .iter()
                    .zip(&*active_lists)
                    .for_each(|(cursor, list)| items[list.next as usize] = *cursor);
            }
            self.skip(item, &mut active[..count])?;
            let mut active_count = 0;
            let mut max_position = 0;
            for index in 0..count {
                let cursor = active[index];
                let list = ActiveList { next: active_lists[index].next + 1, ..active_lists[index] };
                (cursors[list.row as usize].position, max_position) =
                    (cursor.position, cursor.position.max(max_position));
                (active[active_count], active_lists[active_count]) = (cursor, list);
                active_count += usize::from(list.next < list.end);
            }
            count = (max_position as usize <= data.len()).then_some(active_count)?;
        }
        for (cursor, list) in active[..count].iter_mut().zip(&*active_lists) {
            for index in list.next..list.end {
                if RECORD_STARTS {
                    items[index as usize] = *cursor;
                }
                self.skip_one(item, cursor).filter(|()| cursor.position as usize <= data.len())?;
            }
            cursors[list.row as usize].position = cursor.position;
        }
        let mut start = 0;
        let mut more_blocks = 0;
        for (cursor, &end) in cursors.iter_mut().zip(&*ends) {
            let (position, window) = data.window(cursor.position);
            let has_items = u8::from(end != start);
            more_blocks |= window[0] * has_items;
            (cursor.position, start) = (position + u32::from(has_items), end);
        }
        self.scratch.cursors.release(cursor_buffer);
        self.scratch.active_lists.release(list_buffer);
        (more_blocks == 0).then_some(())
    }

    /// Skips one list with any number of blocks, calling `visit_item` at the start of each item.
    pub(super) fn walk_blocks(
        &self,
        item: &Skip,
        cursor: &mut Cursor,
        mut visit_item: impl FnMut(Cursor) -> Option<()>,
    ) -> Option<()> {
        while let count @ 1.. = read_block_count(Portable, self.data, &mut cursor.position)? {
            (0..count).try_for_each(|_| visit_item(*cursor).and_then(|()| self.skip_one(item, cursor)))?;
        }
        Some(())
    }
}

/// Decodes lists of numbers without recording item positions. `read` appends the given number of items from a position
/// and returns the position after them.
#[inline(always)]
fn read_number_lists<T>(
    cpu: impl Cpu,
    data: Padded<'_>,
    cursors: &mut [Cursor],
    offsets: &mut Vec<i32>,
    out: &mut Vec<T>,
    read: impl Fn(u32, usize, &mut Vec<T>) -> Option<u32>,
) -> Option<()> {
    let max_len = out.len() + data.len();
    for (end, cursor) in extend_default(offsets, cursors.len()).iter_mut().zip(cursors) {
        let mut position = cursor.position;
        while let count @ 1.. = read_block_count(cpu, data, &mut position)? {
            position = read(position, count, out).filter(|_| out.len() <= max_len)?;
        }
        (cursor.position, *end) = (position, out.len() as i32);
    }
    Some(())
}

fn read_varint_lists<T>(
    data: Padded<'_>,
    cursors: &mut [Cursor],
    offsets: &mut Vec<i32>,
    out: &mut Vec<T>,
    overflow_mask: u64,
    narrow: impl Fn(i64) -> T + Copy,
) -> Option<()> {
    dispatch_cpu!(|cpu| read_number_lists(
        cpu,
        data,
        cursors,
        offsets,
        out,
        #[inline(always)]
        |mut position, count, out| {
            let mut error_bits = 0;
            for _ in 0..count {
                let value = read_varint(cpu, data, &mut position, &mut error_bits);
                error_bits |= value & overflow_mask;
                out.push(narrow(unzigzag(value)));
            }
            (error_bits == 0).then_some(position)
        }
    ))
}

fn read_float_lists<T, const N: usize>(
    data: Padded<'_>,
    cursors: &mut [Cursor],
    offsets: &mut Vec<i32>,
    out: &mut Vec<T>,
    from_bytes: impl Fn([u8; N]) -> T + Copy,
) -> Option<()> {
    dispatch_cpu!(|cpu| read_number_lists(
        cpu,
        data,
        cursors,
        offsets,
        out,
        #[inline(always)]
        |position, count, out| {
            let bytes = data.bytes().get(position as usize..position as usize + count * N)?;
            out.extend(bytes.as_chunks().0.iter().map(|chunk| from_bytes(*chunk)));
            Some(position + bytes.len() as u32)
        }
    ))
}
