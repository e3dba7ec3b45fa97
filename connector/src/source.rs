//! The public entry point for reads.

use std::sync::Arc;

use colstream_codec::{arrow_array::RecordBatch, arrow_schema::SchemaRef};
use colstream_engine::{
    AsyncStream, BrokerKind, Description, MicroBatch, Plan, Reader, Result, ScanRequest, Scanner, Stop, Stream,
    StreamOptions, Topic,
};

use crate::{Builder, dead_letters::DeadLetterTopic, options::apply_scan_options, setup::Setup};

/// Topics to read, as a bounded [`read`](Self::read) or as a [`stream`](Self::stream). Clones share their connections.
///
/// ```no_run
/// use colstream::{Predicate, ScanRequest, Source, StreamOptions};
///
/// let source = Source::builder("kafka://localhost:9092").with_topic("orders").open()?;
///
/// let request = ScanRequest::from_predicates([Predicate::PartitionIn(vec![0])]).with_projection(["offset", "value"]);
/// for batch in source.scan(&request)? {
///     println!("{} rows", batch?.num_rows());
/// }
///
/// let options = StreamOptions { checkpoint: Some("checkpoint".into()), ..StreamOptions::default() };
/// for batch in source.stream(&options)? {
///     let batch = batch?;
///     println!("{} rows", batch.num_rows());
///     batch.commit()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Source {
    scanner: Scanner,
}

impl Source {
    /// Returns a builder. The URL is `kafka://`, `pulsar://` or `pulsar+ssl://`, with one `host:port` or several.
    pub fn builder(url: &str) -> Builder<Self> {
        Builder::new(url)
    }

    pub(crate) fn new(mut setup: Setup) -> Result<Self> {
        let dead_letter_topic = DeadLetterTopic::from_setup(&mut setup)?;
        let (kind, address) = setup.take_url()?;
        apply_scan_options(&mut setup.scan, &mut setup.options)?;
        let (broker, decode_config) = match kind {
            #[cfg(feature = "kafka")]
            BrokerKind::Kafka => crate::kafka::open_broker(&address, &mut setup)?,
            #[cfg(feature = "pulsar")]
            BrokerKind::Pulsar => crate::pulsar::open_broker(&address, &mut setup)?,
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => colstream_engine::bail!(InvalidOption, "this build of colstream does not have the feature for {kind}"),
        };
        setup.options.finish()?;
        if let Some(topic) = dead_letter_topic {
            topic.check_not_selected(&*broker)?;
            setup.scan.dead_letter_queue = Some(Arc::new(topic));
        }
        Ok(Self { scanner: Scanner::new(broker, setup.scan, decode_config).with_stop(setup.stop) })
    }

    /// Returns a clone that `stop` cancels.
    #[must_use]
    pub fn with_stop(&self, stop: Stop) -> Self {
        Self { scanner: self.scanner.with_stop(stop) }
    }

    /// Returns the engine's interface to the source, for a query engine or a custom [`CheckpointStore`](crate::CheckpointStore).
    pub fn scanner(&self) -> &Scanner {
        &self.scanner
    }

    /// Lists the selected topics. With no topic option those are all Kafka topics, or those of a Pulsar namespace.
    pub fn topics(&self) -> Result<Vec<Topic>> {
        self.scanner.list_topics()
    }

    /// Describes the selected topics: their partitions, sizes, times and schema versions.
    pub fn describe(&self) -> Result<Description> {
        self.scanner.describe()
    }

    /// Returns the output schema with which a read or a stream would start now.
    pub fn schema(&self) -> Result<SchemaRef> {
        self.scanner.get_output_schema(&self.scanner.resolve_snapshot()?)
    }

    /// Fixes the output schema and the splits of a bounded read. It starts at the earliest message by default.
    pub fn plan(&self) -> Result<Plan> {
        self.scanner.plan(&ScanRequest::default())
    }

    /// Returns the output schema of `plan`.
    pub fn get_plan_schema(&self, plan: &Plan) -> Result<SchemaRef> {
        self.scanner.get_output_schema(&plan.snapshot)
    }

    /// Reads the splits of `plan`, which another process may have created with the same configuration.
    pub fn read_plan(&self, plan: Plan) -> Result<Reader> {
        self.scanner.read_plan(plan)
    }

    /// Plans and starts a bounded read.
    pub fn read(&self) -> Result<Reader> {
        self.read_plan(self.plan()?)
    }

    /// Plans and starts the part of a bounded read that `request` selects.
    pub fn scan(&self, request: &ScanRequest) -> Result<Reader> {
        self.read_plan(self.scanner.plan(request)?)
    }

    /// Returns the batches of [`Self::read`]. Planning runs on the stream's thread too, so this call never blocks.
    pub fn read_async(&self) -> AsyncStream<RecordBatch> {
        self.scanner.scan_async(ScanRequest::default())
    }

    /// Starts or resumes a stream of micro-batches.
    pub fn stream(&self, options: &StreamOptions) -> Result<Stream> {
        self.scanner.open_stream(options)
    }

    /// Returns the micro-batches of [`Self::stream`]. Their `commit` blocks on disk I/O.
    pub fn stream_async(&self, options: StreamOptions) -> AsyncStream<MicroBatch> {
        self.scanner.open_stream_async(options)
    }
}
