//! Replaces the placeholder rows of a tile, which let the lenient modes decode past malformed messages.

use super::{Decoder, Mode, message::Message};
use crate::Messages;

impl Decoder {
    /// The rows from `first_row` on belong to the next `count` messages. Returns how many of those are kept: the row
    /// decoder determines each error, and the tile ends before a placeholder whose message is not malformed.
    #[inline]
    pub(super) fn replace_placeholders(&mut self, messages: &Messages, first_row: usize, count: usize) -> usize {
        if self.tiler.placeholders.get_mut().is_empty() {
            return count;
        }
        let mut removed_count = 0;
        for index in self.tiler.placeholders.take().into_iter().take_while(|&index| index < count) {
            let row = first_row + index - removed_count;
            let message = Message::from_block(messages, messages.position + index);
            match (self.find_malformation(message), self.catalog.options.mode) {
                (Some(_), Mode::DropMalformed) => {
                    self.batch.remove_row(row);
                    self.skipped_indexes.push(messages.position + index);
                    self.dropped_count += 1;
                    removed_count += 1;
                }
                (Some(error), _) if self.batch.replace_with_error(row, &error, message.get_raw_payload()).is_ok() => {}
                _ => {
                    self.batch.truncate(row);
                    return index;
                }
            }
        }
        count
    }
}
