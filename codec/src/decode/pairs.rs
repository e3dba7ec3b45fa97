//! Decodes a tile of key-value pairs as one tile of keys and one of values.

use std::ops::Range;

use arrow_array::{Array, BinaryArray};
use colstream_schema::KeyValueEncoding;

use super::{Body, Tile, program::Program, split_inline};
use crate::{column::Builder, raw::Padded, unknown::UnknownColumn};

/// The non-null keys or values of a tile.
#[derive(Default)]
struct Side {
    bodies: Vec<Body>,
    rows: Vec<u32>,
}

impl Side {
    /// Adds `bytes`, which is a part of `source`.
    fn push(&mut self, row: usize, source: &[u8], bytes: Option<&[u8]>, version: u32) {
        if let Some(bytes) = bytes {
            let start = (bytes.as_ptr().addr() - source.as_ptr().addr()) as u32;
            self.bodies.push(Body { start, end: start + bytes.len() as u32, version });
            self.rows.push(row as u32);
        }
    }
}

/// Like [`Program::decode_tile`]. `programs` has the column index and the program of the key and of the value.
pub(super) fn decode_tile(
    encoding: KeyValueEncoding,
    programs: &mut [Option<(usize, Program)>; 2],
    version: usize,
    tile: &Tile<'_>,
    builder: &mut Builder,
) -> Option<usize> {
    let mut padding = Vec::new();
    let key_data = match tile.keys.filter(|_| encoding == KeyValueEncoding::Separated) {
        Some(keys) => keys.pad(tile.bodies.len(), &mut padding),
        None => tile.data,
    };
    let [mut keys, mut values] = [Side::default(), Side::default()];
    let mut count = 0;
    for body in tile.bodies {
        let message = &tile.data.bytes()[body.range()];
        let [key, value] = match encoding {
            // A null value may be a tombstone.
            KeyValueEncoding::Inline => match split_inline(message) {
                Ok(pair @ [_, Some(_)]) => pair,
                _ => break,
            },
            KeyValueEncoding::Separated => {
                [tile.keys.and_then(|keys| keys.get_range(count)).map(|range| &key_data.bytes()[range]), Some(message)]
            }
        };
        keys.push(count, key_data.bytes(), key, body.version);
        values.push(count, tile.data.bytes(), value, body.version);
        count += 1;
    }
    let (first_row, row_count) = (builder.len(), count);
    let columns = builder.push_structs(row_count);
    for ((program, side), data) in programs.iter_mut().zip([keys, values]).zip([key_data, tile.data]) {
        let Some((index, program)) = program else { continue };
        let (column, mut unknown) = (&mut columns[*index], UnknownColumn::default());
        let first_value = column.len();
        let decoded_count = program.decode_tile(version, &Tile::new(data, &side.bodies), column, &mut unknown)?;
        column.scatter_last(&side.rows[..decoded_count], row_count);
        // The unknown fields of a key and its value share one object, which the row decoder builds.
        let valid_count = unknown.iter_objects().next().map_or(decoded_count, |(row, _)| row - first_value);
        count = side.rows.get(valid_count).map_or(count, |&row| count.min(row as usize));
    }
    builder.truncate(first_row + count);
    Some(count)
}

/// The keys of the messages of a tile, in the order of its bodies.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub(super) array: &'a BinaryArray,
    pub(super) first_index: usize,
}

impl<'a> Keys<'a> {
    fn get_offset(self, index: usize) -> usize {
        self.array.value_offsets()[self.first_index + index] as usize
    }

    /// Returns the bytes of the first `count` keys.
    fn pad(self, count: usize, padding: &'a mut Vec<u8>) -> Padded<'a> {
        let start = self.get_offset(0);
        Padded::new(&self.array.value_data()[start..], self.get_offset(count) - start, padding)
    }

    /// Returns the range of a non-null key within the result of [`Self::pad`].
    fn get_range(self, index: usize) -> Option<Range<usize>> {
        let start = self.get_offset(0);
        self.array
            .is_valid(self.first_index + index)
            .then(|| self.get_offset(index) - start..self.get_offset(index + 1) - start)
    }
}
