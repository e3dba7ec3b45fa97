//! Feeds lines of delimited text to a decoder of rows.

use super::{Decoder, Program, tile::MAX_TILE_ROWS};
use crate::DelimitedLines;

impl Decoder {
    /// Consumes `lines` up to the first that is incomplete or not in plain notation, or until the batch is full.
    ///
    /// The decoder must be built with [`for_rows`](crate::DecoderBuilder::for_rows). The caller converts any other line
    /// to a JSON object and passes it to [`decode`](Self::decode), which also reports the errors.
    pub fn decode_lines(&mut self, lines: &mut DelimitedLines<'_>) {
        while !self.is_full()
            && let [Some(Program::Json(program))] = &mut self.versions.programs[..]
        {
            let (first_row, before) = (self.batch.payload.len(), lines.clone());
            let max_rows = self.batch.remaining_capacity().min(MAX_TILE_ROWS);
            program.decode_lines(lines, max_rows, &mut self.batch.payload);
            if !self.batch.payload.validate_utf8() {
                *lines = before;
                return self.batch.truncate(first_row);
            }
            let count = self.batch.payload.len() - first_row;
            self.consumed_count += count as u64;
            self.batch.check_size();
            if count < max_rows {
                return;
            }
        }
    }
}
