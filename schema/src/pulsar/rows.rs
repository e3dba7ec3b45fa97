//! The names and types of the metadata columns.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};

use crate::{Result, SchemaError};

/// The message's key.
pub const KEY: &str = "__key";
/// The source or destination topic or partition.
pub const TOPIC: &str = "__topic";
/// The Pulsar message id.
pub const MESSAGE_ID: &str = "__messageId";
/// The time at which the producer sent the message.
pub const PUBLISH_TIME: &str = "__publishTime";
/// The event time.
pub const EVENT_TIME: &str = "__eventTime";
/// The Pulsar message properties.
pub const PROPERTIES: &str = "__messageProperties";
/// The Kafka partition.
pub const PARTITION: &str = "__partition";
/// The Kafka offset.
pub const OFFSET: &str = "__offset";
/// The Kafka headers.
pub const HEADERS: &str = "__headers";
/// The decoding error and the bytes of a malformed message.
pub const ERROR: &str = "__error";
/// Whether the message has a null value.
pub const TOMBSTONE: &str = "__tombstone";
/// The fields of a JSON or Protobuf message that have no column, as a JSON object keyed by path.
pub const UNKNOWN: &str = "__unknown";

/// The names of all metadata columns.
pub const RESERVED: [&str; 12] = [
    KEY,
    TOPIC,
    MESSAGE_ID,
    PUBLISH_TIME,
    EVENT_TIME,
    PROPERTIES,
    PARTITION,
    OFFSET,
    HEADERS,
    ERROR,
    TOMBSTONE,
    UNKNOWN,
];

/// Returns true if `name` is the name of a metadata column.
pub fn is_reserved(name: &str) -> bool {
    RESERVED.contains(&name)
}

/// Returns the six metadata columns that follow the payload in a Pulsar row.
pub fn metadata_fields() -> Fields {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let pair = vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Utf8, true)];
    let properties = DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false);
    let columns = [
        (KEY, DataType::Binary),
        (TOPIC, DataType::Utf8),
        (MESSAGE_ID, DataType::Binary),
        (PUBLISH_TIME, time.clone()),
        (EVENT_TIME, time),
        (PROPERTIES, properties),
    ];
    columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// Returns the six metadata columns that follow the payload in a flat Kafka row.
pub fn kafka_metadata_fields() -> Fields {
    let pair = vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)];
    let columns = [
        (KEY, DataType::Binary),
        (TOPIC, DataType::Utf8),
        (PARTITION, DataType::Int32),
        (OFFSET, DataType::Int64),
        (EVENT_TIME, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        (HEADERS, DataType::new_list(DataType::Struct(pair.into()), true)),
    ];
    columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// Returns the schema of a Pulsar row: the payload columns, then the [metadata columns](metadata_fields).
pub fn row_schema(payload: &Schema) -> Result<Schema> {
    with_columns(payload, &metadata_fields())
}

/// Appends the metadata columns `metadata_columns` to `payload`. A name collision is an error.
pub fn with_columns(payload: &Schema, metadata_columns: &Fields) -> Result<Schema> {
    if let Some(collision) = metadata_columns.iter().find(|field| payload.column_with_name(field.name()).is_some()) {
        return Err(SchemaError::incompatible(format!(
            "the payload has a field `{}`, which is also a metadata column; exclude it with `columns`, or rename it with an alias in a `readerSchema`",
            collision.name()
        )));
    }
    let fields: Fields = payload.fields().iter().chain(metadata_columns).cloned().collect();
    Ok(Schema::new(fields).with_metadata(payload.metadata().clone()))
}

/// Returns the columns of `rows` that are not metadata. It is an error if there are none.
pub fn payload_schema(rows: &Schema) -> Result<Schema> {
    let fields: Fields = rows.fields().iter().filter(|field| !is_reserved(field.name())).cloned().collect();
    if fields.is_empty() {
        return Err(SchemaError::invalid("the rows have only metadata columns; add at least one payload column"));
    }
    Ok(Schema::new(fields))
}
