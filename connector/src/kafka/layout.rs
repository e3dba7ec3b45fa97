//! The columns of a Kafka row.

use colstream_codec::arrow_schema::{DataType, Field};
use colstream_engine::{Layout, MetadataColumn, ValueLayout};
use colstream_schema::pulsar::kafka_metadata_fields;

/// Returns the value's fields followed by the `__` columns.
pub(super) fn create_flat_layout() -> Layout {
    use MetadataColumn::{Headers, NullableTimestamp, Offset, Partition, Topic};
    let fields = kafka_metadata_fields();
    let columns = fields[1..].iter().cloned().zip([Topic, Partition, Offset, NullableTimestamp, Headers]);
    Layout::new(ValueLayout::Flat, fields[0].clone(), columns)
}

/// Returns the columns of Spark's Kafka connector.
pub(super) fn create_spark_layout(includes_headers: bool) -> Layout {
    let fields = kafka_metadata_fields();
    let rename = |index: usize, name: &str| Field::clone(&fields[index]).with_name(name).into();
    let mut columns = vec![
        (rename(1, "topic"), MetadataColumn::Topic),
        (rename(2, "partition"), MetadataColumn::Partition),
        (rename(3, "offset"), MetadataColumn::Offset),
        (rename(4, "timestamp"), MetadataColumn::Timestamp),
        (Field::new("timestampType", DataType::Int32, true).into(), MetadataColumn::TimestampType),
    ];
    if includes_headers {
        columns.push((rename(5, "headers"), MetadataColumn::Headers));
    }
    Layout::new(ValueLayout::Nested, rename(0, "key"), columns)
}
