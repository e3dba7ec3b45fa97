//! Runs a pipeline, and opens it again from its checkpoint after an outage of its sink.

use std::path::PathBuf;

use colstream::{
    CheckpointStore, Error, ErrorKind, MicroBatch, PipelineError, Result, Source, Stream, StreamOptions, TopicCopy,
    TransactionalSink, run_pipeline,
};
use colstream_engine::{CheckpointAccess, Instance, Outage};
use colstream_files::open_checkpoint_store;

/// How a job keeps its position and when it ends. It starts at the earliest message by default, and the source's
/// [`Stop`](colstream::Stop) ends it after a last commit.
#[derive(Debug, Clone, Default)]
pub struct Job {
    /// A directory, or an `s3://`, `gs://` or `az://` URL.
    pub checkpoint: Option<PathBuf>,
    /// It waits for new messages and outlasts outages. Otherwise it ends once it has caught up.
    pub follows: bool,
}

impl Job {
    /// Copies messages between topics, and returns the number that it committed. `observe` is as in [`run_pipeline`].
    pub fn copy_topic(&self, copy: &TopicCopy, observe: impl FnMut(Option<&MicroBatch>)) -> Result<u64> {
        let open = |instance: &Instance| {
            copy.open(self.open_store(copy.checkpoint_access(), instance)?, instance, &self.get_stream_options())
        };
        self.run(copy.source(), open, observe)
    }

    /// Opens the job's stream, for a sink that cannot be opened again.
    pub fn open_stream(&self, source: &Source) -> Result<Stream> {
        Ok(self.apply_retries(self.open_instance_stream(source, &Instance::default())?))
    }

    pub(crate) fn open_instance_stream(&self, source: &Source, instance: &Instance) -> Result<Stream> {
        // Before the checkpoint's directory is created.
        source.scanner().check_stream_config()?;
        match self.open_store(CheckpointAccess::Exclusive, instance)? {
            Some(store) => source.scanner().open_stream_with_store(store, &self.get_stream_options()),
            None => source.stream(&self.get_stream_options()),
        }
    }

    /// An error before the first poll is returned even if it is transient, since it is usually a wrong address.
    pub(crate) fn run<S: TransactionalSink<Error: Into<Error>>>(
        &self,
        source: &Source,
        open: impl Fn(&Instance) -> Result<(Stream, S)>,
        mut observe: impl FnMut(Option<&MicroBatch>),
    ) -> Result<u64> {
        let scanner = source.scanner();
        // A new stream would count its `limit` from zero.
        let can_reopen = self.follows && self.checkpoint.is_some() && scanner.config().limit.is_none();
        let instance = Instance::default();
        let mut outage = Outage::default();
        let mut has_started = false;
        let mut row_count = 0;
        loop {
            let result = open(&instance).and_then(|(stream, mut sink)| {
                let mut stream = self.apply_retries(stream);
                let result = run_pipeline(&mut stream, &mut sink, |batch| {
                    has_started = true;
                    outage.record_success();
                    observe(batch);
                });
                row_count += stream.committed_row_count();
                result.map_err(|error| match error {
                    PipelineError::Stream(error) => error,
                    PipelineError::Sink(error) => error.into(),
                })
            });
            match result {
                Err(error) if error.is_transient() && can_reopen && has_started => {
                    if scanner.stop().sleep(outage.record_failure(&error)).is_err() {
                        return Ok(row_count);
                    }
                }
                // With a checkpoint, the rows of an interrupted transaction are read again by the next run.
                Err(error) if error.kind() == ErrorKind::Stopped && (self.checkpoint.is_some() || !has_started) => {
                    return Ok(row_count);
                }
                result => return result.map(|()| row_count),
            }
        }
    }

    fn apply_retries(&self, stream: Stream) -> Stream {
        if self.follows { stream.with_outage_retries() } else { stream }
    }

    fn open_store(&self, access: CheckpointAccess, instance: &Instance) -> Result<Option<Box<dyn CheckpointStore>>> {
        self.checkpoint.as_deref().map(|path| open_checkpoint_store(path, access, instance)).transpose()
    }

    fn get_stream_options(&self) -> StreamOptions {
        StreamOptions { checkpoint: None, starts_at_earliest: true, available_now: !self.follows }
    }
}
