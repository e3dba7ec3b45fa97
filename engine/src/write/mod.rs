//! Validates rows, routes them to topics and tracks their acknowledgement.

mod key_column;
mod producer;

use std::{collections::HashMap, fmt, time::Duration};

use arrow_array::{Array, RecordBatch, RecordBatchReader, UInt32Array, cast::AsArray};
use arrow_schema::{DataType, SchemaRef};
use colstream_codec::UnknownFields;
use colstream_schema::{RowTypes, Scalar, pulsar};
pub use key_column::KeyColumn;
pub use producer::{PreparedMessages, Producer, check_event_times, encode_rows, to_row_error};

use crate::{Error, ErrorKind, Result, Stop, bail};

const DROP_FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// Writes rows through a [`Producer`]. Only [`flush`](Self::flush) confirms that they are stored.
///
/// Dropping it flushes for up to 30 seconds, and can only log a failure.
pub struct TopicWriter {
    producer: Box<dyn Producer>,
    topic: Option<String>,
    key_column: Option<KeyColumn>,
    unknown_fields: UnknownFields,
    row_count: u64,
    has_unflushed_rows: bool,
    /// After a message has failed, later messages would leave a gap, so every later call returns this.
    fatal_error: Option<Error>,
    stop: Stop,
}

/// The rows of a batch that go to one topic.
struct TopicRows {
    topic: String,
    rows: RecordBatch,
    /// The index of each row in the batch, or `None` if `rows` is the whole batch.
    row_indexes: Option<UInt32Array>,
}

impl TopicRows {
    /// Sets the topic of `error`, and converts its row index to one in the batch.
    fn locate_error(&self, error: Error) -> Error {
        let error = if error.topic().is_some() { error } else { error.with_topic(&self.topic) };
        match &self.row_indexes {
            Some(indexes) => error.map_row(|row| usize::try_from(row).map_or(row, |row| indexes.value(row).into())),
            None => error,
        }
    }
}

impl TopicWriter {
    /// Creates a writer to `topic`, or, if that is `None`, to the topic column of each row.
    pub fn new(producer: Box<dyn Producer>, topic: Option<String>, unknown_fields: UnknownFields, stop: Stop) -> Self {
        Self {
            producer,
            topic,
            key_column: None,
            unknown_fields,
            row_count: 0,
            has_unflushed_rows: false,
            fatal_error: None,
            stop,
        }
    }

    /// Takes the key of each message from a column.
    #[must_use]
    pub fn with_key_column(mut self, key_column: Option<KeyColumn>) -> Self {
        self.key_column = key_column;
        self
    }

    /// Replaces the flag that cancels its calls.
    pub fn set_stop(&mut self, stop: Stop) {
        self.stop = stop;
    }

    /// Makes dropping it discard the rows that are not flushed, as after an aborted transaction.
    pub fn discard_unflushed(&mut self) {
        self.has_unflushed_rows = false;
    }

    /// Returns the types by which text input is parsed: those of the topic's schema, if it has one.
    pub fn get_row_types(&mut self) -> Result<RowTypes> {
        self.producer.get_row_types(self.topic.as_deref())
    }

    /// Fails if rows of `schema` have no topic, or have columns that the broker's layout does not accept.
    pub fn check_columns(&self, schema: SchemaRef) -> Result<()> {
        let rows = self.producer.normalize_columns(&RecordBatch::new_empty(schema))?;
        if self.topic.is_none() {
            group_by_topic(&rows)?;
        }
        Ok(())
    }

    /// Sends the rows, and blocks only while too many are in flight. If a row is invalid, none of `batch` is sent.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_not_failed()?;
        let first_row = self.row_count;
        self.row_count += batch.num_rows() as u64;
        let prepared =
            self.prepare_batch(batch).map_err(|error| self.flush_after_error(error.map_row(|row| first_row + row)))?;
        for (topic_rows, messages) in prepared {
            self.has_unflushed_rows = true;
            if let Err(error) = self.producer.send(&topic_rows.topic, &messages, &self.stop) {
                return Err(self.set_fatal_error(topic_rows.locate_error(error).map_row(|row| first_row + row)));
            }
        }
        Ok(())
    }

    /// Waits until the broker has acknowledged every row so far, and returns their count.
    pub fn flush(&mut self) -> Result<u64> {
        self.check_not_failed()?;
        self.producer.flush(&self.stop).map_err(|error| self.set_fatal_error(error))?;
        self.has_unflushed_rows = false;
        Ok(self.producer.acknowledged_count())
    }

    /// Writes every batch, and flushes.
    pub fn write_all(&mut self, batches: impl RecordBatchReader) -> Result<u64> {
        for batch in batches {
            let batch = batch.map_err(|error| self.flush_after_error(error.into()))?;
            self.write(&batch)?;
        }
        self.flush()
    }

    fn check_not_failed(&self) -> Result<()> {
        match &self.fatal_error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Waits for the rows in flight, so that `error` has the acknowledged count. A failure of an earlier row replaces it.
    fn flush_after_error(&mut self, error: Error) -> Error {
        match self.flush() {
            Ok(row_count) => error.with_acknowledged_count(row_count),
            Err(earlier_error) => earlier_error,
        }
    }

    fn set_fatal_error(&mut self, error: Error) -> Error {
        let _ = self.producer.flush(&self.stop);
        self.fatal_error.insert(error.with_acknowledged_count(self.producer.acknowledged_count())).clone()
    }

    /// Encodes the rows for every topic, and registers schemas only if all of them are valid.
    fn prepare_batch(&mut self, batch: &RecordBatch) -> Result<Vec<(TopicRows, PreparedMessages)>> {
        if batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let mut rows = apply_unknown_fields(self.producer.normalize_columns(batch)?, self.unknown_fields)?;
        if let Some(key_column) = &self.key_column {
            rows = key_column.add_keys(batch, &rows)?;
        }
        let groups = match &self.topic {
            Some(topic) => vec![TopicRows { topic: topic.clone(), rows, row_indexes: None }],
            None => group_by_topic(&rows)?,
        };
        let mut prepared = Vec::new();
        for group in groups {
            let messages = self.producer.prepare(&group.topic, &group.rows, &self.stop);
            let messages = messages.map_err(|error| group.locate_error(error))?;
            prepared.push((group, messages));
        }
        for (group, messages) in &mut prepared {
            let result = self.producer.register_schemas(&group.topic, &group.rows, messages, &self.stop);
            result.map_err(|error| group.locate_error(error))?;
        }
        Ok(prepared)
    }
}

impl Drop for TopicWriter {
    /// The rows that are in flight would be discarded with the producer.
    fn drop(&mut self) {
        if self.has_unflushed_rows && self.fatal_error.is_none() && !std::thread::panicking() {
            self.stop = self.stop.with_timeout(DROP_FLUSH_TIMEOUT);
            if let Err(error) = self.flush() {
                tracing::warn!("a sink was dropped without `flush`, and not all of its rows are stored: {error}");
            }
        }
    }
}

impl fmt::Debug for TopicWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicWriter")
            .field("topic", &self.topic)
            .field("row_count", &self.row_count)
            .finish_non_exhaustive()
    }
}

/// Drops or rejects the contents of `__unknown`, unless `policy` has the encoders restore them.
fn apply_unknown_fields(mut rows: RecordBatch, policy: UnknownFields) -> Result<RecordBatch> {
    let Ok(index) = rows.schema_ref().index_of(pulsar::UNKNOWN) else { return Ok(rows) };
    if policy == UnknownFields::Ignore {
        rows.remove_column(index);
    } else if policy == UnknownFields::Fail {
        let nulls = rows.column(index).logical_nulls();
        if let Some(row) = (0..rows.num_rows()).find(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            let message = "the row has fields in `__unknown`, and `unknownFields` is `fail`";
            return Err(Error::new(ErrorKind::InvalidRow, message).at_row(row));
        }
    }
    Ok(rows)
}

/// Groups `rows` by their topic column, in the order of each topic's first row.
fn group_by_topic(rows: &RecordBatch) -> Result<Vec<TopicRows>> {
    let Some(column) = rows.column_by_name(pulsar::TOPIC) else {
        bail!(InvalidOption, "no topic is specified; set the option `topic`, or add a topic column");
    };
    if !matches!(Scalar::from_data_type(column.data_type()), Some(Scalar::Text | Scalar::Null)) {
        bail!(InvalidRow, "the topic column has type {}; it must be a string", column.data_type());
    }
    let topics = arrow_cast::cast(column, &DataType::Utf8)?;
    let mut group_indexes = HashMap::new();
    let mut groups = Vec::new();
    for (topic, row) in topics.as_string::<i32>().iter().zip(0_u32..) {
        let Some(topic) = topic else {
            let message = "the topic column is null, and the option `topic` is not set";
            return Err(Error::new(ErrorKind::InvalidRow, message).at_row(row as usize));
        };
        let group_index = *group_indexes.entry(topic).or_insert(groups.len());
        if group_index == groups.len() {
            groups.push((topic.to_owned(), Vec::new()));
        }
        groups[group_index].1.push(row);
    }
    let take_rows = |(topic, row_indexes): (String, Vec<u32>)| {
        if row_indexes.len() == rows.num_rows() {
            return Ok(TopicRows { topic, rows: rows.clone(), row_indexes: None });
        }
        let row_indexes = UInt32Array::from(row_indexes);
        let rows = arrow_select::take::take_record_batch(rows, &row_indexes)?;
        Ok(TopicRows { topic, rows, row_indexes: Some(row_indexes) })
    };
    groups.into_iter().map(take_rows).collect()
}
