//! Delivers a stream to a sink exactly once, by a two-phase commit whose commit point is the checkpoint.

use std::time::{Duration, Instant};

use super::metrics::{self, TransactionCounts};
use crate::{Commit, Error, ErrorKind, MicroBatch, Stream};

/// How often an idle pipeline checks whether a commit is due.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const LAG_METRIC_INTERVAL: Duration = Duration::from_secs(1);

/// A sink whose writes become visible in transactions. A transaction starts with the first write after a commit.
pub trait TransactionalSink {
    /// The sink's error type.
    type Error;

    /// Completes the prepared transaction that [`Stream::commit_token`] identifies, and discards every other unfinished
    /// transaction of the stream. It is called once, before any write, and must be idempotent.
    fn recover(&mut self, stream: &mut Stream) -> Result<(), Self::Error>;

    /// Returns true if `batch` cannot join the open transaction, for example because its schema differs.
    fn needs_new_transaction(&self, _batch: &MicroBatch) -> bool {
        false
    }

    /// Adds the rows of `batch` to the open transaction.
    fn write(&mut self, batch: &MicroBatch) -> Result<(), Self::Error>;

    /// Returns true if the open transaction should be committed now. By default each micro-batch is one transaction.
    fn is_commit_due(&mut self) -> bool {
        true
    }

    /// Makes the open transaction durable but not visible, and returns the token by which [`Self::recover`] can complete
    /// it. The token is `None` if there is nothing to complete.
    fn prepare(&mut self) -> Result<Option<String>, Self::Error>;

    /// Makes the prepared transaction visible. The checkpoint already contains its token.
    fn commit(&mut self) -> Result<(), Self::Error>;

    /// Discards the open transaction after a write or a prepare has failed.
    fn abort(&mut self);
}

/// The reason why [`run_pipeline`] failed.
#[derive(Debug, thiserror::Error)]
pub enum PipelineError<E> {
    /// The stream or its checkpoint failed.
    #[error(transparent)]
    Stream(Error),
    /// The sink failed.
    #[error(transparent)]
    Sink(E),
}

/// Writes `stream` to `sink` until the stream finishes, is stopped or fails. Each row is committed exactly once, across any
/// number of crashes and restarts. The rows that precede a stream error are committed.
///
/// `observe` is called after each poll of the stream, with its micro-batch if there was one.
///
/// It rejects a stream with uncommitted micro-batches, such as one whose sink has failed, because its next commit would skip
/// their rows. Reopen that stream.
pub fn run_pipeline<S: TransactionalSink>(
    stream: &mut Stream,
    sink: &mut S,
    mut observe: impl FnMut(Option<&MicroBatch>),
) -> Result<(), PipelineError<S::Error>> {
    if stream.has_uncommitted_micro_batches() {
        let message = "the stream has uncommitted micro-batches, whose rows would be skipped; reopen it to resume from its checkpoint";
        return Err(PipelineError::Stream(Error::new(ErrorKind::Checkpoint, message)));
    }
    sink.recover(stream).map_err(PipelineError::Sink)?;
    metrics::register_metrics();
    let mut transaction = Transaction { sink, pending_commit: None, counts: TransactionCounts::default() };
    let mut lag_time = Instant::now();
    while !stream.is_finished() {
        match stream.poll(POLL_TIMEOUT) {
            Ok(batch) => {
                observe(batch.as_ref());
                if let Some(batch) = &batch {
                    metrics::record_lag(batch.lag());
                } else if lag_time.elapsed() >= LAG_METRIC_INTERVAL {
                    lag_time = Instant::now();
                    metrics::record_lag(&stream.measure_lag());
                }
                if let Some(batch) = batch {
                    transaction.write(batch)?;
                }
                if transaction.sink.is_commit_due() {
                    transaction.commit()?;
                }
            }
            Err(error) if error.kind() == ErrorKind::Stopped => break,
            Err(error) => {
                if transaction.commit().is_err() {
                    tracing::warn!("the rows before the error could not be committed, and will be read again");
                }
                return Err(PipelineError::Stream(error));
            }
        }
    }
    transaction.commit()
}

struct Transaction<'a, S> {
    sink: &'a mut S,
    /// The commit handle of the last micro-batch in the open transaction.
    pending_commit: Option<Commit>,
    counts: TransactionCounts,
}

impl<S: TransactionalSink> Transaction<'_, S> {
    fn write(&mut self, batch: MicroBatch) -> Result<(), PipelineError<S::Error>> {
        if self.sink.needs_new_transaction(&batch) {
            self.commit()?;
        }
        self.sink.write(&batch).map_err(|error| self.abort(error))?;
        self.counts.add_batch(&batch);
        self.pending_commit = Some(batch.into_commit());
        Ok(())
    }

    fn commit(&mut self) -> Result<(), PipelineError<S::Error>> {
        let Some(commit) = self.pending_commit.take() else { return Ok(()) };
        let token = self.sink.prepare().map_err(|error| self.abort(error))?;
        // A failed save may have stored the token, so the transaction is left for `recover` and not aborted.
        commit.commit(token.as_deref()).map_err(PipelineError::Stream)?;
        std::mem::take(&mut self.counts).record_commit();
        self.sink.commit().map_err(PipelineError::Sink)
    }

    fn abort(&mut self, error: S::Error) -> PipelineError<S::Error> {
        self.sink.abort();
        PipelineError::Sink(error)
    }
}
