//! Removes duplicate keys from the rows of a map column.

use arrow_array::{Array, BooleanArray, StructArray, cast::AsArray};
use arrow_buffer::OffsetBuffer;
use foldhash::{HashSet, HashSetExt};

use crate::{
    Result,
    names::{PREFIX_MASKS, load_prefix},
};

const MAX_SLOT_COUNT: usize = 4096;
/// Up to this many entries, comparing all pairs is faster than allocating a hash table.
const MAX_PAIRWISE_ENTRIES: i32 = 16;

/// Returns the offsets and entries of a map column, keeping only the last entry for each key of a row.
pub fn deduplicate_map_keys(
    offsets: OffsetBuffer<i32>,
    entries: StructArray,
) -> Result<(OffsetBuffer<i32>, StructArray)> {
    let keys = entries.column(0);
    let dropped = match (keys.as_string_opt::<i32>(), keys.as_boolean_opt(), keys.data_type().primitive_width()) {
        _ if entries.len() < 2 => Vec::new(),
        (Some(text), ..) => {
            let ends = text.value_offsets();
            let bytes = text.value_data();
            find_duplicates(&offsets, |entry| {
                (&bytes[ends[entry] as usize..], (ends[entry + 1] - ends[entry]) as usize)
            })
        }
        (_, Some(flags), _) => find_duplicates(&offsets, |entry| (&[0], flags.value(entry).into())),
        (.., Some(width)) => {
            let data = keys.to_data();
            find_duplicates(&offsets, |entry| (&data.buffers()[0][entry * width..], width))
        }
        _ => Vec::new(),
    };
    if dropped.is_empty() {
        return Ok((offsets, entries));
    }
    let mut kept = vec![true; entries.len()];
    dropped.into_iter().for_each(|entry| kept[entry] = false);
    let lengths =
        offsets.windows(2).map(|row| kept[row[0] as usize..row[1] as usize].iter().filter(|&&is_kept| is_kept).count());
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok((offsets, arrow_select::filter::filter(&entries, &BooleanArray::from(kept))?.as_struct().clone()))
}

/// Returns the indexes of the entries to remove. `key` returns a slice that starts with the key, and the key length.
fn find_duplicates<'a>(offsets: &[i32], key: impl Fn(usize) -> (&'a [u8], usize)) -> Vec<usize> {
    if offsets[offsets.len() - 1] - offsets[0] <= MAX_PAIRWISE_ENTRIES {
        find_duplicates_pairwise(offsets, key)
    } else {
        find_duplicates_by_hash(offsets, key)
    }
}

fn find_duplicates_pairwise<'a>(offsets: &[i32], key: impl Fn(usize) -> (&'a [u8], usize)) -> Vec<usize> {
    let get_key = |entry| &key(entry).0[..key(entry).1];
    let mut dropped = Vec::new();
    for row in offsets.windows(2) {
        let end = row[1] as usize;
        let is_repeated = |&entry: &usize| (entry + 1..end).any(|later| get_key(later) == get_key(entry));
        dropped.extend((row[0] as usize..end).filter(is_repeated));
    }
    dropped
}

/// Compares keys only in rows that have a hash collision.
fn find_duplicates_by_hash<'a>(offsets: &[i32], key: impl Fn(usize) -> (&'a [u8], usize)) -> Vec<usize> {
    let mut dropped = Vec::new();
    let mut seen = HashSet::new();
    for start in find_colliding_rows(offsets, &key) {
        let end = offsets[offsets.partition_point(|&offset| offset <= start)];
        let entries = start as usize..end as usize;
        seen.clear();
        seen.shrink_to(4 * entries.len());
        dropped.extend(entries.rev().filter(|&entry| !seen.insert(&key(entry).0[..key(entry).1])));
    }
    dropped
}

/// Returns the start offset of each row in which two keys have the same hash.
///
/// It is one loop over all entries, because a loop for each row would mispredict its short, variable length.
fn find_colliding_rows<'a>(offsets: &[i32], key: impl Fn(usize) -> (&'a [u8], usize)) -> Vec<i32> {
    let first_entry = offsets[0];
    let entry_count = (offsets[offsets.len() - 1] - first_entry) as usize;
    // The first entry of each row has that row's start offset, and every other entry has zero.
    let mut row_starts = vec![0; entry_count + 1];
    for &offset in offsets {
        row_starts[(offset - first_entry) as usize] = offset;
    }
    let slot_count = (16 * entry_count).clamp(2, MAX_SLOT_COUNT).next_power_of_two();
    let mut last_in_slot = vec![-1; slot_count];
    let mut row_start = 0;
    let mut colliding_rows = Vec::new();
    for (entry, &start) in (first_entry..).zip(&row_starts[..entry_count]) {
        row_start = row_start.max(start);
        let (bytes, len) = key(entry as usize);
        let tail = load_prefix(&bytes[len.saturating_sub(16)..]) & PREFIX_MASKS[len.min(16)];
        let hash =
            (tail as u64 ^ ((tail >> 64) as u64).rotate_left(29) ^ len as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let previous = std::mem::replace(&mut last_in_slot[(hash >> (64 - slot_count.ilog2())) as usize], entry);
        if previous >= row_start && colliding_rows.last() != Some(&row_start) {
            colliding_rows.push(row_start);
        }
    }
    colliding_rows
}

#[cfg(test)]
mod tests {
    use super::{find_duplicates_by_hash, find_duplicates_pairwise};

    /// Every map of up to five entries with three keys, in every division into rows, with and without a leading slice.
    #[test]
    fn hashing_finds_the_same_duplicates_as_pairwise_comparison() {
        for first_entry in 0..2_usize {
            for key_digits in 0..3_u32.pow(5) {
                let keys: Vec<_> = (0..5).map(|index| [(key_digits / 3_u32.pow(index) % 3) as u8]).collect();
                for boundary_digits in 0..3_u32.pow(4) {
                    // A boundary that occurs twice is an empty row.
                    let mut offsets = vec![first_entry as i32];
                    for index in 0..4 {
                        let count = boundary_digits / 3_u32.pow(index) % 3;
                        offsets.extend(std::iter::repeat_n(index as i32 + 1, count as usize));
                    }
                    offsets.push(5);
                    let expected = find_duplicates_pairwise(&offsets, |entry| (&keys[entry], 1));
                    let mut actual = find_duplicates_by_hash(&offsets, |entry| (&keys[entry], 1));
                    actual.sort_unstable();
                    assert_eq!(actual, expected, "{offsets:?} {keys:?}");
                }
            }
        }
    }
}
