//! Keeps the rows of a message with several values in one record batch, since a position cannot point between them.

use std::ops::Range;

use super::row_decoder::DecodedRows;
use crate::{RawBatch, Result};

/// Calls `decode_prefix` until it has decoded whole messages: a prefix of `rows`, or all of the first message.
pub(super) fn decode_whole_messages(
    batch: &RawBatch,
    rows: Range<usize>,
    mut decode_prefix: impl FnMut(Range<usize>) -> Result<DecodedRows>,
) -> Result<DecodedRows> {
    let first_end = batch.find_message_rows(rows.start).end;
    let mut end = batch.find_message_rows(rows.end).start.max(first_end);
    let mut decoded = decode_prefix(rows.start..end)?;
    while rows.start + decoded.message_count >= first_end {
        end = batch.find_message_rows(rows.start + decoded.message_count).start;
        if end == rows.start + decoded.message_count {
            return Ok(decoded);
        }
        decoded = decode_prefix(rows.start..end)?;
    }
    let mut batches = Vec::from_iter(decoded.batch.take());
    while rows.start + decoded.message_count < first_end {
        let next = decode_prefix(rows.start + decoded.message_count..first_end)?;
        decoded.message_count += next.message_count;
        decoded.dropped_count += next.dropped_count;
        decoded.conflict_count += next.conflict_count;
        batches.extend(next.batch);
    }
    if let Some(first) = batches.first() {
        decoded.batch = Some(arrow_select::concat::concat_batches(first.schema_ref(), &batches)?);
    }
    Ok(decoded)
}
