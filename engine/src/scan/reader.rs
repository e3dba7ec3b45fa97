//! The record batches of a bounded read.

use std::fmt;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::{WorkerPoll, WorkerPool};
use crate::{ErrorKind, POLL_INTERVAL, Plan, Result, Scanner};

const SCHEMA_CHANGED_HINT: &str = "restart the read or the query to get the new output schema (for JSON without a schema, \
    with a `maxInferenceBytes` that covers the range), or fix the output schema with `readerSchema`";

/// The record batches of a bounded read. Each partition's rows are in order, and the rows before an error precede it.
///
/// Nothing is fetched until the first batch is requested. As an iterator it returns [`ArrowError::ExternalError`], which
/// converts back to [`Error`](crate::Error).
pub struct Reader {
    scanner: Scanner,
    schema: SchemaRef,
    /// Taken when the workers start.
    plan: Option<Plan>,
    workers: Option<WorkerPool>,
    dropped_count: u64,
    byte_count: u64,
}

impl Reader {
    pub(crate) fn new(scanner: Scanner, plan: Plan) -> Result<Self> {
        let schema = scanner.get_output_schema(&plan.snapshot)?;
        Ok(Self { scanner, schema, plan: Some(plan), workers: None, dropped_count: 0, byte_count: 0 })
    }

    /// Returns the next batch, or `None` at the end and after an error.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.receive_batch().map_err(|error| {
            self.workers = None;
            if error.kind() == ErrorKind::SchemaChanged { error.with_hint(SCHEMA_CHANGED_HINT) } else { error }
        })
    }

    /// Returns the number of malformed messages that `DROPMALFORMED` has dropped.
    pub fn dropped_count(&self) -> u64 {
        self.dropped_count
    }

    /// Returns the total size of the keys and values of the messages that have been read.
    pub fn byte_count(&self) -> u64 {
        self.byte_count
    }

    fn receive_batch(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(plan) = self.plan.take() {
            self.workers = Some(WorkerPool::start(&self.scanner, &plan)?);
        }
        while let Some(workers) = &self.workers {
            self.scanner.stop.check()?;
            match workers.poll(POLL_INTERVAL)? {
                WorkerPoll::Ready(output) => {
                    self.dropped_count += output.dropped_count;
                    self.byte_count += output.byte_count;
                    if output.batch.is_some() {
                        return Ok(output.batch);
                    }
                }
                WorkerPoll::Pending => {}
                WorkerPoll::Finished => self.workers = None,
            }
        }
        Ok(None)
    }
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(Into::into).transpose()
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("schema", &self.schema)
            .field("dropped_count", &self.dropped_count)
            .finish_non_exhaustive()
    }
}
