//! The public entry point for writes.

use colstream_codec::{
    UnknownFields,
    arrow_array::{RecordBatch, RecordBatchReader},
    arrow_schema::SchemaRef,
};
use colstream_engine::{BrokerKind, KeyColumn, Producer, Result, Stop, TopicWriter};
use colstream_schema::RowTypes;

use crate::{Builder, setup::Setup};

/// Writes rows to topics. Only [`flush`](Self::flush) confirms that they are stored.
///
/// Dropping it flushes for up to 30 seconds, and can only log a failure.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use colstream::{
///     Sink,
///     arrow_array::{ArrayRef, Int64Array, RecordBatch},
/// };
///
/// let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])?;
/// let mut sink = Sink::builder("pulsar://localhost:6650").with_topic("orders").open()?;
/// sink.write(&rows)?;
/// assert_eq!(sink.flush()?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Sink {
    pub(crate) writer: TopicWriter,
}

/// The options of a write that do not depend on the broker.
#[derive(Clone)]
pub(crate) struct WriterConfig {
    pub(crate) topic: Option<String>,
    key_column: Option<KeyColumn>,
    unknown_fields: UnknownFields,
    pub(crate) stop: Stop,
}

impl WriterConfig {
    pub(crate) fn from_setup(setup: &mut Setup) -> Result<Self> {
        let has_key_format = setup.has_registry()
            || setup.schemas.key.is_some()
            || setup.options.has("keyFormat")
            || setup.options.has("keySchema");
        Ok(Self {
            topic: setup.options.take("topic").or(setup.topic.take()).map(|topic| topic.trim().to_owned()),
            key_column: setup
                .options
                .take("keyColumn")
                .map(|name| KeyColumn { name, converts_to_text: !has_key_format }),
            unknown_fields: setup.take_unknown_fields()?,
            stop: setup.stop.clone(),
        })
    }

    pub(crate) fn create_writer(self, producer: Box<dyn Producer>) -> TopicWriter {
        TopicWriter::new(producer, self.topic, self.unknown_fields, self.stop).with_key_column(self.key_column)
    }
}

impl Sink {
    /// Returns a builder. The URL is `kafka://`, `pulsar://` or `pulsar+ssl://`, with one `host:port` or several.
    pub fn builder(url: &str) -> Builder<Self> {
        Builder::new(url)
    }

    pub(crate) fn new(mut setup: Setup) -> Result<Self> {
        let (kind, address) = setup.take_url()?;
        let config = WriterConfig::from_setup(&mut setup)?;
        let producer = match kind {
            #[cfg(feature = "kafka")]
            BrokerKind::Kafka => crate::kafka::open_producer(&address, setup)?,
            #[cfg(feature = "pulsar")]
            BrokerKind::Pulsar => crate::pulsar::open_producer(&address, setup)?,
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => colstream_engine::bail!(InvalidOption, "this build of colstream does not have the feature for {kind}"),
        };
        Ok(Self { writer: config.create_writer(producer) })
    }

    /// Returns the types by which text input is parsed: those of the topic's schema, if it has one.
    pub fn row_types(&mut self) -> Result<RowTypes> {
        self.writer.get_row_types()
    }

    /// Fails if rows of `schema` have no topic, or have columns that the broker's layout does not accept.
    pub fn check_columns(&self, schema: SchemaRef) -> Result<()> {
        self.writer.check_columns(schema)
    }

    /// Sends the rows, and blocks only while too many are in flight. If a row is invalid, none of `batch` is sent.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch)
    }

    /// Waits until the broker has acknowledged every row so far, and returns their count.
    pub fn flush(&mut self) -> Result<u64> {
        self.writer.flush()
    }

    /// Writes every batch, and flushes.
    pub fn write_all(&mut self, batches: impl RecordBatchReader) -> Result<u64> {
        self.writer.write_all(batches)
    }
}
