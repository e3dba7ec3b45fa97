//! The interface between a `TopicWriter` and a broker adapter, and the checks that adapters share.

use arrow_array::{Array, Int32Array, RecordBatch};
use colstream_codec::{CodecError, Encoded, Encoder};
use colstream_schema::RowTypes;

use crate::{Error, ErrorKind, KeyValuePair, Result, Stop};

/// Encodes rows for a broker and sends them. The row index of an error is relative to the rows of the call.
pub trait Producer: Send {
    /// Returns the column types that `topic` expects. `topic` is `None` if each row names its topic.
    fn get_row_types(&mut self, topic: Option<&str>) -> Result<RowTypes>;

    /// Renames the metadata columns to their `__` names.
    fn normalize_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(batch.clone())
    }

    /// Resolves the topic's schema, and encodes and validates `rows`. Nothing is sent or registered.
    fn prepare(&mut self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<PreparedMessages>;

    /// Registers the schemas of `messages`, once the rows for every topic are known to be valid.
    fn register_schemas(
        &mut self,
        _topic: &str,
        _rows: &RecordBatch,
        _messages: &mut PreparedMessages,
        _stop: &Stop,
    ) -> Result<()> {
        Ok(())
    }

    /// Sends `messages`, and blocks while too many are in flight.
    fn send(&mut self, topic: &str, messages: &PreparedMessages, stop: &Stop) -> Result<()>;

    /// Waits until every message is acknowledged. After a failure, it waits for those that can still be acknowledged.
    fn flush(&mut self, stop: &Stop) -> Result<()>;

    /// Returns the number of acknowledged messages, as of the last flush.
    fn acknowledged_count(&self) -> u64;
}

/// The encoded messages for one topic.
#[derive(Debug)]
pub struct PreparedMessages {
    /// The values and the metadata columns.
    pub encoded: Encoded,
    /// The partition that each row requests.
    pub partitions: Option<Int32Array>,
    /// For a key and a value with a schema id: the prefix that moves to a header, which is empty if it stays in the payload.
    pub header_ids: KeyValuePair<Option<Vec<u8>>>,
}

/// Encodes `rows` with a clone of `encoder`, so that an error's row index is relative to `rows`.
pub fn encode_rows(encoder: &Encoder, rows: &RecordBatch) -> Result<Encoded> {
    encoder.clone().encode(rows).map_err(to_row_error)
}

/// Converts an encoder's error to [`ErrorKind::InvalidRow`], with its row index.
pub fn to_row_error(source: CodecError) -> Error {
    let row = source.index().and_then(|row| usize::try_from(row).ok());
    let error = Error::new(ErrorKind::InvalidRow, source.reason()).with_source(source);
    match row {
        Some(row) => error.at_row(row),
        None => error,
    }
}

/// Rejects the first event time that is not after 1970, which neither broker's clients can send.
pub fn check_event_times(encoded: &Encoded) -> Result<()> {
    let Some(times) = &encoded.metadata.event_times else { return Ok(()) };
    for (row, &millis) in times.values().iter().enumerate() {
        // Spark's columns have -1 for a record without a timestamp.
        if millis <= 0 && millis != -1 && times.is_valid(row) {
            let message = format_args!("the time {millis} ms is not after 1970, so it cannot be sent; set it to null");
            return Err(Error::new(ErrorKind::InvalidRow, message).at_row(row));
        }
    }
    Ok(())
}
