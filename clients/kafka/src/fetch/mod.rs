//! Fetches ranges of offsets from the leaders of their partitions.

mod driver;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod request;
mod state;
mod watcher;

use std::{fmt, ops::Range, sync::Arc, time::Duration};

use colstream_transport::BlockingRuntime;
use driver::{Driver, Output};
use flume::Receiver;
use parking_lot::Mutex;
pub(crate) use state::EpochCache;
use tokio::task::AbortHandle;
use uuid::Uuid;
pub(crate) use watcher::Watcher;

use crate::{
    Consumer, Error, ErrorKind, Result,
    error::fail,
    records::{Malformed, RecordReader, RecordSet},
};

/// Offsets of one partition, which must have existed when the range was planned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchRange {
    /// The topic.
    pub topic: Arc<str>,
    /// The id that the topic had when the range was planned. With `None`, it is the id at the first fetch.
    pub topic_id: Option<Uuid>,
    /// The partition.
    pub partition: i32,
    /// The offsets.
    pub offsets: Range<i64>,
}

/// Fetches in the background, across brokers and ahead of the caller. Each partition's events are in offset order.
///
/// The [crate documentation](crate) has an example.
pub struct Fetcher {
    ranges: Arc<[FetchRange]>,
    reader: RecordReader,
    outputs: Receiver<Output>,
    last_error: Arc<Mutex<Option<Error>>>,
    is_finished: bool,
    task: AbortHandle,
    _runtime: Arc<BlockingRuntime>,
}

/// The result of [`Fetcher::poll`].
#[derive(Debug)]
pub enum FetchEvent {
    /// The next batches.
    Records(RecordSet),
    /// Records in a range no longer exist. The next poll continues after them.
    Loss(DataLoss),
    /// Nothing arrived within the timeout.
    Pending,
    /// Every range has reached its end.
    Finished,
}

/// Reports that a partition no longer has the records that a range expects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataLoss {
    /// The index of the range.
    pub range_index: usize,
    /// The offset at which the range continues. It is the range's end if nothing more is fetched.
    pub resume_offset: i64,
    /// What happened.
    pub cause: LossCause,
}

/// Why records were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossCause {
    /// Retention or a deletion of records moved the start of the log.
    Retention {
        /// The offset at which the log now starts.
        start_offset: i64,
    },
    /// A new leader lacks the end of the log, and may since have reused its offsets.
    Truncation {
        /// The offset from which the records were removed, or a later one if the brokers do not report it.
        end_offset: i64,
    },
    /// The topic was deleted, and may have been recreated.
    TopicDeleted,
}

impl Fetcher {
    pub(crate) fn start(consumer: &Consumer, ranges: Arc<[FetchRange]>) -> Self {
        let Consumer { cluster, runtime, epochs, .. } = consumer;
        let (sender, outputs) = flume::unbounded();
        let last_error = Arc::<Mutex<_>>::default();
        let driver = Driver::new(cluster.clone(), ranges.clone(), epochs.clone(), sender, last_error.clone());
        Self {
            ranges,
            reader: RecordReader::new(cluster.config.fetch, cluster.buffers().clone()),
            outputs,
            last_error,
            is_finished: false,
            task: runtime.handle().spawn(driver.run()).abort_handle(),
            _runtime: runtime.clone(),
        }
    }

    /// Returns the next event. Transient failures are retried indefinitely, so the caller limits the time without progress.
    pub fn poll(&mut self, timeout: Duration) -> Result<FetchEvent> {
        while !self.is_finished {
            if let Some(set) = self.reader.next_set().map_err(|error| self.locate_error(error))? {
                return Ok(FetchEvent::Records(set));
            }
            match self.outputs.recv_timeout(timeout) {
                Ok(Output::Records { frame, logs, .. }) => self.reader.start(frame, logs),
                Ok(Output::Loss(loss)) => return Ok(FetchEvent::Loss(loss)),
                Ok(Output::End(result)) => {
                    result?;
                    self.is_finished = true;
                }
                Err(flume::RecvTimeoutError::Timeout) => return Ok(FetchEvent::Pending),
                Err(flume::RecvTimeoutError::Disconnected) => fail!(Protocol, "the fetch has failed"),
            }
        }
        Ok(FetchEvent::Finished)
    }

    /// Adds the topic and the partition to an error of one of this fetcher's record sets.
    pub fn locate_error(&self, error: Malformed) -> Error {
        self.ranges[error.range_index].locate_error(error)
    }

    /// Returns the last error that was retried, which may explain why no records arrive.
    pub fn get_last_error(&self) -> Option<Error> {
        self.last_error.lock().clone()
    }
}

impl FetchRange {
    fn locate_error(&self, error: Malformed) -> Error {
        let Self { topic, partition, .. } = self;
        Error::new(ErrorKind::MalformedRecord, format_args!("topic `{topic}` partition {partition}: {error}"))
            .with_partition(topic, *partition)
            .with_offset(error.offset)
            .with_source(error)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").field("ranges", &self.ranges).finish_non_exhaustive()
    }
}
