//! Builds the metadata columns from a raw batch.

use std::{ops::Range, sync::Arc};

use arrow_array::{
    Array, ArrayRef, Int32Array, Int64Array, ListArray, MapArray, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef};

use crate::{RawBatch, Result, Split};

/// The columns of a row: the value, and the metadata columns that the broker has.
#[derive(Debug, Clone)]
pub struct Layout {
    value_layout: ValueLayout,
    /// The key is the first.
    pub(super) metadata_columns: Vec<(FieldRef, MetadataColumn)>,
}

/// How the value of a message becomes columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueLayout {
    /// Each field of the value is a column, and the metadata columns follow.
    Flat,
    /// The value is the column `value`, between the key and the other metadata columns.
    Nested,
}

/// The content of a metadata column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetadataColumn {
    /// The key, as binary unless it has a schema.
    Key,
    /// The topic.
    Topic,
    /// [`Partition::qualified_name`](crate::Partition::qualified_name).
    PartitionName,
    /// The partition index.
    Partition,
    /// The offset.
    Offset,
    /// [`RawBatch::message_ids`].
    MessageId,
    /// [`RawBatch::timestamps`], with -1 for a missing one, as in Spark.
    Timestamp,
    /// [`RawBatch::timestamps`], with null for a missing one.
    NullableTimestamp,
    /// [`RawBatch::time_details`], as an integer.
    TimestampType,
    /// [`RawBatch::time_details`], as a timestamp that is null unless it is positive.
    EventTime,
    /// The headers, as a list of structs or as a map.
    Headers,
}

impl Layout {
    /// Creates a layout whose metadata columns are `key` and then `other_columns`.
    pub fn new(
        value_layout: ValueLayout,
        key: FieldRef,
        other_columns: impl IntoIterator<Item = (FieldRef, MetadataColumn)>,
    ) -> Self {
        Self { value_layout, metadata_columns: [(key, MetadataColumn::Key)].into_iter().chain(other_columns).collect() }
    }

    /// Returns the metadata columns, of which the key is the first.
    pub fn metadata_columns(&self) -> &[(FieldRef, MetadataColumn)] {
        &self.metadata_columns
    }

    pub(super) fn is_flat(&self) -> bool {
        self.value_layout == ValueLayout::Flat
    }
}

#[expect(clippy::cast_possible_truncation, reason = "a timestamp type is -1, 0 or 1")]
pub(super) fn build_column(
    kind: MetadataColumn,
    field: &Field,
    batch: &RawBatch,
    splits: &[Split],
    rows: Range<usize>,
) -> Result<ArrayRef> {
    let runs = batch.split_indexes[rows.clone()].chunk_by(|a, b| a == b);
    let runs = runs.map(|run| (&splits[run[0] as usize].partition, run.len()));
    Ok(match kind {
        MetadataColumn::Key => Arc::new(batch.keys.slice(rows).to_array()),
        MetadataColumn::MessageId => Arc::new(batch.message_ids.slice(rows.start, rows.len())),
        MetadataColumn::Topic => expand_runs(runs.map(|(partition, count)| (partition.topic.to_string(), count)))?,
        MetadataColumn::PartitionName => {
            expand_runs(runs.map(|(partition, count)| (partition.qualified_name(), count)))?
        }
        MetadataColumn::Partition => {
            let mut indexes = Vec::with_capacity(rows.len());
            for (partition, count) in runs {
                indexes.resize(indexes.len() + count, partition.index);
            }
            Arc::new(Int32Array::from(indexes))
        }
        MetadataColumn::Offset => {
            let offsets = batch.positions[rows].iter().map(|position| position.offset().unwrap_or(-1));
            Arc::new(Int64Array::from(offsets.collect::<Vec<_>>()))
        }
        MetadataColumn::Timestamp => build_timestamps(&batch.timestamps[rows], |_| true),
        MetadataColumn::NullableTimestamp => build_timestamps(&batch.timestamps[rows], |millis| millis != -1),
        MetadataColumn::EventTime => build_timestamps(&batch.time_details[rows], |millis| millis > 0),
        MetadataColumn::TimestampType => {
            Arc::new(Int32Array::from(batch.time_details[rows].iter().map(|&kind| kind as i32).collect::<Vec<_>>()))
        }
        MetadataColumn::Headers => build_headers(field, batch, &rows)?,
    })
}

fn expand_runs(runs: impl Iterator<Item = (String, usize)>) -> Result<ArrayRef> {
    let arrays: Vec<_> = runs.map(|(string, count)| StringArray::new_repeated(string, count)).collect();
    Ok(arrow_select::concat::concat(&arrays.iter().map(|array| array as &dyn Array).collect::<Vec<_>>())?)
}

/// A time after the year 294,000, which a producer causes by sending nanoseconds, overflows a column of microseconds.
fn is_representable(millis: i64) -> bool {
    millis.unsigned_abs() <= i64::MAX.unsigned_abs() / 1000
}

/// Returns the first of `rows` whose time overflows the column `kind`, and that time.
pub(super) fn find_time_overflow(kind: MetadataColumn, batch: &RawBatch, rows: Range<usize>) -> Option<(usize, i64)> {
    let times = match kind {
        MetadataColumn::Timestamp | MetadataColumn::NullableTimestamp => &batch.timestamps[rows.clone()],
        MetadataColumn::EventTime => &batch.time_details[rows.clone()],
        _ => return None,
    };
    // This loop has no branch, so it is faster for the usual batch.
    if times.iter().fold(true, |is_valid, &millis| is_valid & is_representable(millis)) {
        return None;
    }
    rows.zip(times.iter().copied()).find(|&(_, millis)| !is_representable(millis))
}

fn build_timestamps(millis: &[i64], is_set: impl Fn(i64) -> bool) -> ArrayRef {
    let is_valid = |row: usize| is_set(millis[row]) && is_representable(millis[row]);
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(millis.len(), is_valid));
    let micros: Vec<_> = millis.iter().map(|millis| millis.wrapping_mul(1000)).collect();
    Arc::new(
        TimestampMicrosecondArray::new(micros.into(), Some(nulls).filter(|nulls| nulls.null_count() > 0))
            .with_timezone("UTC"),
    )
}

/// For a message without headers, a list is null and a map is empty.
fn build_headers(field: &Field, batch: &RawBatch, rows: &Range<usize>) -> Result<ArrayRef> {
    let (DataType::List(entry) | DataType::Map(entry, _)) = field.data_type() else {
        unreachable!("headers are a list or a map")
    };
    let DataType::Struct(entry_fields) = entry.data_type() else { unreachable!("a header is a name and a value") };
    let offsets: OffsetBuffer<i32> = batch.header_offsets.slice(rows.start, rows.len());
    let mut children = Vec::new();
    for (array, field) in [&batch.header_names, &batch.header_values].into_iter().zip(entry_fields) {
        children.push(arrow_cast::cast(array, field.data_type())?);
    }
    let entries = StructArray::try_new(entry_fields.clone(), children, None)?;
    if matches!(field.data_type(), DataType::Map(..)) {
        // Java's producer sends a property that was set twice as two, and its consumer takes the last.
        let (offsets, entries) = colstream_codec::deduplicate_map_keys(offsets, entries)?;
        return Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, None, false)?));
    }
    let nulls = if entries.is_empty() {
        NullBuffer::new_null(rows.len())
    } else {
        offsets.lengths().map(|len| len > 0).collect()
    };
    Ok(Arc::new(ListArray::try_new(entry.clone(), offsets, Arc::new(entries), Some(nulls))?))
}
