//! Decodes the fields of the root record. A message for which a field fails becomes a placeholder, which reads the
//! remaining fields of the message before it, or else ends the tile.

use super::{Cursor, TileDecoder, plan::FieldOp};
use crate::{column::Builder, decode::Tile};

/// The column loops report no row, so a failed field is repeated in chunks of these lengths.
const SEARCH_CHUNK_LENS: [usize; 3] = [32, 6, 1];

impl TileDecoder<'_> {
    /// Returns the number of leading messages whose fields were all read. The caller must truncate `builder` to them.
    pub(super) fn read_root_fields(
        &mut self,
        fields: &[FieldOp],
        mut cursors: &mut [Cursor],
        tile: &Tile<'_>,
        builder: &mut Builder,
    ) -> usize {
        let columns = builder.push_structs(cursors.len());
        let mut saved = self.scratch.cursors.take(cursors.len());
        let mut ends = Vec::new();
        for field in fields {
            saved[..cursors.len()].copy_from_slice(cursors);
            let first_row = field.get_column().map_or(0, |column| columns[column].len());
            if !cursors.is_empty() && self.read_field(field, cursors, columns).is_none() {
                ends.extend(tile.bodies[ends.len()..].iter().map(|body| body.end));
                let mut search = Search { field, saved: &mut saved, ends: &mut ends, columns, first_row };
                let count = search.read_again(self, cursors, tile);
                cursors = &mut cursors[..count];
            }
        }
        self.scratch.cursors.release(saved);
        cursors.len()
    }
}

/// The search for the messages for which `field` fails.
struct Search<'a> {
    field: &'a FieldOp,
    /// The cursors before the field.
    saved: &'a mut [Cursor],
    /// The end of the message that each cursor reads.
    ends: &'a mut [u32],
    columns: &'a mut [Builder],
    first_row: usize,
}

impl Search<'_> {
    /// Returns the number of leading rows that have the field.
    #[cold]
    fn read_again(&mut self, decoder: &mut TileDecoder<'_>, cursors: &mut [Cursor], tile: &Tile<'_>) -> usize {
        let mut count = self.read_until_failure(decoder, cursors, 0);
        while count > 0 && count < cursors.len() && tile.try_add_placeholder(count) {
            (self.saved[count], self.ends[count]) = (self.saved[count - 1], self.ends[count - 1]);
            let placeholder_index = count;
            count = self.read_until_failure(decoder, cursors, count);
            if count == placeholder_index {
                break;
            }
        }
        count
    }

    /// Reads the field from the row `count` on, and returns the index of the first row that fails.
    fn read_until_failure(&mut self, decoder: &mut TileDecoder<'_>, cursors: &mut [Cursor], mut count: usize) -> usize {
        for chunk_len in SEARCH_CHUNK_LENS {
            self.roll_back(count);
            for chunk in cursors[count..].chunks_mut(chunk_len) {
                chunk.copy_from_slice(&self.saved[count..][..chunk.len()]);
                if decoder.read_field(self.field, chunk, self.columns).is_none()
                    || chunk.iter().zip(&self.ends[count..]).any(|(cursor, &end)| cursor.position > end)
                {
                    break;
                }
                count += chunk.len();
            }
        }
        self.roll_back(count);
        count
    }

    fn roll_back(&mut self, count: usize) {
        if let Some(column) = self.field.get_column() {
            self.columns[column].truncate(self.first_row + count);
        }
    }
}
