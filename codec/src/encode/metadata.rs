//! Extracts message metadata from the reserved columns of a batch.

use std::{collections::HashSet, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BinaryArray, Int64Array, MapArray, RecordBatch, StringArray, StructArray,
    TimestampMillisecondArray, cast::AsArray, types::Int64Type,
};
use arrow_buffer::NullBuffer;
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::{DataType, Field};
use chrono::DateTime;
use colstream_schema::{Scalar, pulsar, ticks_per_second};

use super::ValuePath;
use crate::{CodecError, Result};

/// The metadata of each message. A field is `None` if its column is absent or entirely null.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Metadata {
    /// `__key`.
    pub keys: Option<BinaryArray>,
    /// `__eventTime`, truncated to the millisecond precision of the brokers.
    pub event_times: Option<TimestampMillisecondArray>,
    /// `__topic`.
    pub topics: Option<StringArray>,
    /// `__messageProperties` or `__headers`, as string keys with binary values. Keys may repeat, and values may be
    /// null.
    pub headers: Option<MapArray>,
}

impl Metadata {
    fn from_rows(batch: &RecordBatch) -> Result<Self> {
        if let Some(errors) = batch.column_by_name(pulsar::ERROR) {
            let nulls = errors.logical_nulls();
            let failed = (0..errors.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            ValuePath::root().field(pulsar::ERROR).reject_first(failed, |_| {
                CodecError::malformed(
                    "the row represents a malformed message; filter out rows where `__error` is not null",
                )
            })?;
        }
        let [properties, headers] = [pulsar::PROPERTIES, pulsar::HEADERS]
            .map(|name| get_non_null_column(batch, name).map(|column| to_header_map(column, name)).transpose());
        let headers = match (properties?, headers?) {
            (Some(_), Some(_)) => {
                return Err(CodecError::config(
                    "the input has both `__messageProperties` and `__headers`; drop one of them",
                ));
            }
            (properties, headers) => properties.or(headers),
        };
        let is_bytes = |scalar: &Scalar| matches!(scalar, Scalar::Text | Scalar::Binary | Scalar::Fixed(_));
        Ok(Self {
            keys: cast_column(batch, pulsar::KEY, &DataType::Binary, "a string or binary", is_bytes)?
                .map(|keys| keys.as_binary().clone()),
            event_times: get_event_times(batch)?,
            topics: cast_column(batch, pulsar::TOPIC, &DataType::Utf8, "a string", |scalar| *scalar == Scalar::Text)?
                .map(|topics| topics.as_string().clone()),
            headers,
        })
    }

    /// Returns true if there are no keys, event times, topics or headers.
    pub fn is_empty(&self) -> bool {
        self.keys.is_none() && self.event_times.is_none() && self.topics.is_none() && self.headers.is_none()
    }

    /// Converts [`Self::headers`] to Pulsar properties, which require unique keys and non-null UTF-8 values.
    pub fn properties(&self) -> Result<Option<MapArray>> {
        let Some(headers) = &self.headers else { return Ok(None) };
        let (keys, values) = (headers.keys().as_string::<i32>(), headers.values().as_binary::<i32>());
        for (row, ends) in headers.offsets().windows(2).enumerate().filter(|(row, _)| headers.is_valid(*row)) {
            let mut seen = HashSet::new();
            for entry in ends[0] as usize..ends[1] as usize {
                let reason = match str::from_utf8(values.value(entry)) {
                    _ if !seen.insert(keys.value(entry)) => "is duplicated",
                    _ if values.is_null(entry) => "is null",
                    Err(_) => "is not valid UTF-8",
                    Ok(_) => continue,
                };
                return Err(CodecError::malformed(format_args!("the property {:?} {reason}", keys.value(entry)))
                    .at_row(row as u64));
            }
        }
        Ok(Some(cast(headers, &create_map_type(DataType::Utf8))?.as_map().clone()))
    }
}

/// Splits `batch` into its payload columns, its metadata, and a mask of the rows that are not tombstones.
pub(super) fn split(batch: &RecordBatch) -> Result<(StructArray, Metadata, Option<NullBuffer>)> {
    let is_payload = |&index: &usize| !pulsar::is_reserved(batch.schema_ref().field(index).name());
    if (0..batch.num_columns()).all(|index| is_payload(&index)) {
        return Ok((batch.clone().into(), Metadata::default(), None));
    }
    let payload: Vec<_> = (0..batch.num_columns()).filter(is_payload).collect();
    Ok((batch.project(&payload)?.into(), Metadata::from_rows(batch)?, get_non_tombstones(batch)?))
}

/// Returns `__unknown`, unless it is absent or entirely null.
pub(super) fn get_unknown_column(batch: &RecordBatch) -> Result<Option<StringArray>> {
    let column = cast_column(batch, pulsar::UNKNOWN, &DataType::Utf8, "JSON text", |scalar| *scalar == Scalar::Text)?;
    Ok(column.map(|column| column.as_string().clone()))
}

fn get_non_tombstones(batch: &RecordBatch) -> Result<Option<NullBuffer>> {
    let flags =
        cast_column(batch, pulsar::TOMBSTONE, &DataType::Boolean, "Boolean", |scalar| *scalar == Scalar::Boolean)?;
    Ok(flags.map(|flags| flags.as_boolean().iter().map(|flag| flag != Some(true)).collect()))
}

fn create_type_error(name: &str, column: &ArrayRef, expected: &str) -> CodecError {
    CodecError::config(format_args!("the column `{name}` has type {}, but must be {expected}", column.data_type()))
}

/// Returns the column `name`, unless it is absent or entirely null.
fn get_non_null_column<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    batch.column_by_name(name).filter(|column| column.logical_null_count() < column.len())
}

fn cast_column(
    batch: &RecordBatch,
    name: &str,
    data_type: &DataType,
    expected: &str,
    accepts: impl Fn(&Scalar) -> bool,
) -> Result<Option<ArrayRef>> {
    match get_non_null_column(batch, name) {
        Some(column) if !Scalar::from_data_type(column.data_type()).is_some_and(|scalar| accepts(&scalar)) => {
            Err(create_type_error(name, column, expected))
        }
        column => Ok(column
            .map(|column| cast_with_options(column, data_type, &CastOptions { safe: false, ..CastOptions::default() }))
            .transpose()?),
    }
}

fn get_event_times(batch: &RecordBatch) -> Result<Option<TimestampMillisecondArray>> {
    if let Some(texts) = get_non_null_column(batch, pulsar::EVENT_TIME).and_then(|column| column.as_string_opt::<i32>())
    {
        let parse = |text: &str| {
            text.parse().ok().or_else(|| Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis()))
        };
        let invalid_time = |text: &str, row| {
            CodecError::malformed(format_args!(
                "{} is neither an RFC 3339 timestamp nor epoch milliseconds",
                crate::error::excerpt(text.as_bytes())
            ))
            .in_field(pulsar::EVENT_TIME)
            .at_row(row)
        };
        let times = texts
            .iter()
            .zip(0..)
            .map(|(text, row)| text.map(|text| parse(text.trim()).ok_or_else(|| invalid_time(text, row))).transpose());
        return Ok(Some(times.collect::<Result<TimestampMillisecondArray>>()?.with_timezone("UTC")));
    }
    let accepts = |scalar: &Scalar| matches!(scalar, Scalar::Int(_) | Scalar::Timestamp { utc: true, .. });
    let Some(ticks) = cast_column(
        batch,
        pulsar::EVENT_TIME,
        &DataType::Int64,
        "a timestamp with a time zone, or epoch milliseconds",
        accepts,
    )?
    else {
        return Ok(None);
    };
    let unit =
        batch.column_by_name(pulsar::EVENT_TIME).and_then(|column| Scalar::from_data_type(column.data_type())?.unit());
    let per_second = unit.map_or(1000, ticks_per_second);
    let millis: Int64Array = ticks.as_primitive::<Int64Type>().try_unary(|ticks| {
        let millis =
            if per_second < 1000 { ticks.checked_mul(1000) } else { Some(ticks.div_euclid(per_second / 1000)) };
        millis.ok_or_else(|| {
            CodecError::config(format_args!("`__eventTime` of {ticks} seconds overflows 64-bit milliseconds"))
        })
    })?;
    Ok(Some(millis.reinterpret_cast().with_timezone("UTC")))
}

fn create_map_type(values: DataType) -> DataType {
    let pair = vec![Field::new("key", DataType::Utf8, false), Field::new("value", values, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

/// Converts a map, or Kafka's list of key-value structs, to a map of strings to binary values.
fn to_header_map(column: &ArrayRef, name: &str) -> Result<MapArray> {
    let type_error =
        || create_type_error(name, column, "a map or a list of structs, with string keys and string or binary values");
    let (offsets, entries) = super::coerce::get_list_parts(column)?.ok_or_else(type_error)?;
    let is_bytes = |child: &ArrayRef| {
        matches!(Scalar::from_data_type(child.data_type()), Some(Scalar::Text | Scalar::Binary | Scalar::Null))
    };
    let entries = entries
        .as_struct_opt()
        .filter(|entries| entries.num_columns() == 2 && entries.columns().iter().all(is_bytes))
        .ok_or_else(type_error)?;
    let DataType::Map(field, _) = create_map_type(DataType::Binary) else { return Err(type_error()) };
    let DataType::Struct(fields) = field.data_type() else { return Err(type_error()) };
    let children = vec![cast(entries.column(0), &DataType::Utf8)?, cast(entries.column(1), &DataType::Binary)?];
    let entries = StructArray::try_new(fields.clone(), children, entries.nulls().cloned()).map_err(|_| type_error())?;
    Ok(MapArray::try_new(field, arrow_buffer::OffsetBuffer::new(offsets), entries, column.nulls().cloned(), false)?)
}
