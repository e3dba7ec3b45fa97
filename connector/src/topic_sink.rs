//! A topic as the sink of a stream.

use std::{
    fmt,
    time::{Duration, Instant},
};

use arrow_array::RecordBatch;
use colstream_engine::{BrokerKind, CheckpointAccess, DirectoryCheckpointStore, Instance, bail};
use colstream_schema::RowTypes;

use crate::{
    Builder, CheckpointStore, Error, MicroBatch, Result, Sink, Source, Stream, StreamOptions, TransactionalSink,
};

/// A commit costs several round trips, so [`run_pipeline`](crate::run_pipeline) commits at most this often.
const COMMIT_INTERVAL: Duration = Duration::from_millis(250);

/// Writes the rows of a stream, or rows that are computed from them. [`Source::stream_to`] has an example.
pub struct TopicSink {
    target: Target,
    /// What a pipeline applies to the rows of each micro-batch.
    pub(crate) convert_rows: fn(&RecordBatch) -> Result<RecordBatch>,
    first_write_time: Option<Instant>,
}

enum Target {
    /// Rows are visible at once, and are flushed before each commit.
    Plain(Box<Sink>),
    #[cfg(feature = "kafka")]
    Transactional(crate::kafka::TransactionalStore),
}

impl Source {
    /// Starts or resumes a stream whose commits are Kafka transactions: each commits the rows that were written since the last.
    ///
    /// `options.checkpoint` is required. A second instance on the same checkpoint, or on a copy of it, fences this one.
    ///
    /// ```no_run
    /// use colstream::{Sink, Source, StreamOptions};
    ///
    /// let source = Source::builder("pulsar://localhost:6650").with_topic("orders").open()?;
    /// let target = Sink::builder("kafka://localhost:9092").with_topic("ids").with_flat_layout().with_option("valueFormat", "json");
    /// let options = StreamOptions { checkpoint: Some("checkpoint".into()), ..StreamOptions::default() };
    /// let (stream, mut sink) = source.stream_to(target, &options)?;
    /// for batch in stream {
    ///     let batch = batch?;
    ///     for rows in batch.batches() {
    ///         sink.write_rows(&rows.project(&[0])?)?;
    ///     }
    ///     batch.commit()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stream_to(&self, target: Builder<Sink>, options: &StreamOptions) -> Result<(Stream, TopicSink)> {
        let Some(directory) = &options.checkpoint else {
            bail!(InvalidOption, "a transactional write takes its id from a checkpoint; specify one")
        };
        let store = DirectoryCheckpointStore::open_with_access(directory, CheckpointAccess::Shared)?;
        self.stream_to_with_store(target, Box::new(store), &Instance::default(), options)
    }

    /// Like [`Self::stream_to`], with the job's id in `store`. Pass the same `instance` to open it again after a failure.
    pub fn stream_to_with_store(
        &self,
        target: Builder<Sink>,
        store: Box<dyn CheckpointStore>,
        instance: &Instance,
        options: &StreamOptions,
    ) -> Result<(Stream, TopicSink)> {
        #[cfg(feature = "kafka")]
        if target.setup.get_broker_kind()? == BrokerKind::Kafka {
            let accepts_stale_copy = !self.scanner().config().fails_on_data_loss;
            let store =
                crate::kafka::TransactionalStore::new(target.setup, store, instance.clone(), accepts_stale_copy)?;
            let stream = self.scanner().open_stream_with_store(Box::new(store.clone()), options)?;
            return Ok((stream, TopicSink::new(Target::Transactional(store))));
        }
        #[cfg(not(feature = "kafka"))]
        let _ = (target, store, instance, options, BrokerKind::Kafka);
        bail!(
            InvalidOption,
            "only Kafka commits writes together with a checkpoint; use a `kafka://` target, or write before each commit"
        )
    }
}

impl TopicSink {
    fn new(target: Target) -> Self {
        Self { target, convert_rows: |rows| Ok(rows.clone()), first_write_time: None }
    }

    pub(crate) fn from_sink(sink: Sink) -> Self {
        Self::new(Target::Plain(sink.into()))
    }

    /// Adds `rows` to the open transaction, which the next [`MicroBatch::commit`] commits.
    pub fn write_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        match &mut self.target {
            Target::Plain(sink) => sink.write(rows),
            #[cfg(feature = "kafka")]
            Target::Transactional(store) => store.write(rows),
        }
    }

    /// As [`Sink::row_types`].
    pub fn row_types(&mut self) -> Result<RowTypes> {
        match &mut self.target {
            Target::Plain(sink) => sink.row_types(),
            #[cfg(feature = "kafka")]
            Target::Transactional(store) => store.get_row_types(),
        }
    }
}

/// The checkpoint's save is the Kafka transaction, so there is nothing to recover or to publish.
impl TransactionalSink for TopicSink {
    type Error = Error;

    fn recover(&mut self, _: &mut Stream) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, batch: &MicroBatch) -> Result<()> {
        self.first_write_time.get_or_insert_with(Instant::now);
        batch.batches().iter().try_for_each(|rows| self.write_rows(&(self.convert_rows)(rows)?))
    }

    fn is_commit_due(&mut self) -> bool {
        self.first_write_time.is_some_and(|time| time.elapsed() >= COMMIT_INTERVAL)
    }

    fn prepare(&mut self) -> Result<Option<String>> {
        self.first_write_time = None;
        match &mut self.target {
            Target::Plain(sink) => sink.flush().map(|_| None),
            #[cfg(feature = "kafka")]
            Target::Transactional(_) => Ok(None),
        }
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self) {
        match &mut self.target {
            Target::Plain(sink) => sink.writer.discard_unflushed(),
            #[cfg(feature = "kafka")]
            Target::Transactional(store) => store.close(),
        }
    }
}

impl fmt::Debug for TopicSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicSink").finish_non_exhaustive()
    }
}
