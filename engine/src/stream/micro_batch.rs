//! The unit of a stream's output, and the handle that commits it.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::commit::CommitCoordinator;
use crate::{CheckpointState, Partition, Position, Result};

/// Rows of a stream that share one schema. It is empty if the stream passed only markers or dropped messages.
#[must_use = "a stream resumes after the last micro-batch that was committed"]
#[derive(Debug)]
pub struct MicroBatch {
    pub(super) schema: SchemaRef,
    pub(super) batches: Vec<RecordBatch>,
    pub(super) byte_count: u64,
    pub(super) dropped_count: u64,
    pub(super) conflict_count: u64,
    pub(super) lag: Vec<(Partition, Option<u64>)>,
    pub(super) commit: Commit,
}

impl MicroBatch {
    /// Returns its schema, which may have more columns or wider types than that of the previous micro-batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Returns its rows.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// Returns the number of rows.
    pub fn num_rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Returns the total size of its messages' keys and values.
    pub fn num_bytes(&self) -> u64 {
        self.byte_count
    }

    /// Returns the number of malformed messages that `DROPMALFORMED` dropped from it.
    pub fn dropped_count(&self) -> u64 {
        self.dropped_count
    }

    /// Returns the number of JSON values that went to `__unknown` because their inferred column has another type.
    pub fn conflict_count(&self) -> u64 {
        self.conflict_count
    }

    /// Returns the number of offsets or Pulsar entries after it in each partition. Across ledgers it needs `admin.url`.
    pub fn lag(&self) -> &[(Partition, Option<u64>)] {
        &self.lag
    }

    /// Returns the position of the next message of each partition.
    pub fn positions(&self) -> Vec<(Partition, Position)> {
        self.commit.state.positions()
    }

    /// Advances the checkpoint past this and all earlier micro-batches. Call it once the rows are durable.
    pub fn commit(&self) -> Result<()> {
        self.commit.commit(None)
    }

    /// Drops the rows and returns the commit handle.
    pub fn into_commit(self) -> Commit {
        self.commit
    }
}

/// The commit handle of a [`MicroBatch`], which can outlive the rows.
#[derive(Clone)]
pub struct Commit {
    pub(super) coordinator: Arc<CommitCoordinator>,
    pub(super) sequence_number: u64,
    /// The number of rows in this micro-batch and the earlier ones.
    pub(super) row_count: u64,
    pub(super) state: CheckpointState,
}

impl Commit {
    /// Advances the checkpoint past the micro-batch, unless a later one is committed.
    ///
    /// `token` is stored in the same atomic step, and [`Stream::commit_token`](crate::Stream::commit_token) returns it after
    /// a restart, so a sink can tell which of its transactions was committed.
    pub fn commit(&self, token: Option<&str>) -> Result<()> {
        self.coordinator.commit(self.sequence_number, &self.state, token)?;
        self.coordinator.committed_row_count.fetch_max(self.row_count, Ordering::Relaxed);
        Ok(())
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commit")
            .field("sequence_number", &self.sequence_number)
            .field("positions", &self.state.positions())
            .finish_non_exhaustive()
    }
}
