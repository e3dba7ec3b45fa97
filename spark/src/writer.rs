//! Writes the rows of one Spark task.

use arrow_array::{RecordBatch, cast::AsArray, types::TimestampMicrosecondType};
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use colstream::{Builder, Error, ErrorKind, Result, Sink};
use colstream_engine::BrokerKind;
use colstream_schema::pulsar;

use crate::{spark_schema::parse_spark_schema, unsafe_row::transpose_rows};

/// Whose defaults a write has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteDefaults {
    /// Those of every other interface.
    Colstream,
    /// Keys are sent in base64, which keeps their partitions, and a single timestamp column is a TIMESTAMP if it can be.
    PulsarSpark,
}

impl WriteDefaults {
    /// Sets the default options. The user's must be set afterwards.
    pub fn apply(self, builder: Builder<Sink>) -> Builder<Sink> {
        match self {
            Self::Colstream => builder,
            Self::PulsarSpark => builder.with_option("keyEncoding", "base64"),
        }
    }
}

/// Writes rows in Spark's `UnsafeRow` format to a sink.
#[derive(Debug)]
pub struct RowWriter {
    sink: Sink,
    broker_kind: BrokerKind,
    defaults: WriteDefaults,
    fields: Fields,
}

impl RowWriter {
    /// Creates a writer for rows of `spark_schema`, the JSON of a `StructType`. Fails if `sink` cannot accept its columns.
    pub fn new(sink: Sink, broker_kind: BrokerKind, defaults: WriteDefaults, spark_schema: &str) -> Result<Self> {
        let fields = parse_spark_schema(spark_schema)?;
        sink.check_columns(Schema::new(fields.clone()).into())
            .map_err(|error| Error::from_source(ErrorKind::Schema, error))?;
        Ok(Self { sink, broker_kind, defaults, fields })
    }

    /// Sends the rows in `buffer`. Each follows its size as a 64-bit integer, and a size of zero ends them.
    pub fn write(&mut self, buffer: &[u8]) -> Result<()> {
        // Pulsar derives a topic's schema from the type of `value`, which must therefore not depend on the data.
        let is_kafka = self.broker_kind == BrokerKind::Kafka;
        let accepts_bytes = |name: &str| name == pulsar::KEY || (is_kafka && matches!(name, "key" | "value"));
        let mut rows = transpose_rows(buffer, &self.fields, &accepts_bytes)?.into();
        if self.defaults == WriteDefaults::PulsarSpark {
            rows = narrow_single_timestamp(rows)?;
        }
        self.sink.write(&rows)
    }

    /// Waits until the broker has acknowledged every row, and returns their count.
    pub fn flush(&mut self) -> Result<u64> {
        self.sink.flush()
    }
}

/// Casts a timestamp that is the only payload column to milliseconds, unless that would truncate a value.
///
/// A new topic's schema follows the unit, and Spark's is always microseconds.
fn narrow_single_timestamp(rows: RecordBatch) -> Result<RecordBatch> {
    let mut fields = rows.schema_ref().fields().to_vec();
    let payload_indexes: Vec<_> =
        (0..fields.len()).filter(|&index| !pulsar::is_reserved(fields[index].name())).collect();
    let [index] = payload_indexes[..] else { return Ok(rows) };
    let Some(times) = rows.column(index).as_primitive_opt::<TimestampMicrosecondType>() else { return Ok(rows) };
    if times.timezone().is_none() || times.iter().flatten().any(|micros| micros % 1000 != 0) {
        return Ok(rows);
    }
    let data_type = DataType::Timestamp(TimeUnit::Millisecond, times.timezone().map(Into::into));
    let mut columns = rows.columns().to_vec();
    columns[index] = arrow_cast::cast(times, &data_type)?;
    fields[index] = Field::clone(&fields[index]).with_data_type(data_type).into();
    Ok(RecordBatch::try_new(Schema::new(fields).into(), columns)?)
}
