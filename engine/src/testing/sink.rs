//! A transactional sink in memory.

use std::mem;

use arrow_array::RecordBatch;

use super::{FaultInjector, Operation};
use crate::{Error, MicroBatch, Result, Stream, TransactionalSink, generate_id};

/// A [`TransactionalSink`] in memory. Use the same sink after a simulated crash: its prepared transaction is durable.
#[derive(Debug)]
pub struct MemorySink {
    faults: FaultInjector,
    micro_batches_per_transaction: usize,
    open_batches: Vec<RecordBatch>,
    open_micro_batch_count: usize,
    prepared: Option<(String, Vec<RecordBatch>)>,
    committed: Vec<Vec<RecordBatch>>,
}

impl MemorySink {
    /// Creates a sink that commits after `micro_batches_per_transaction` micro-batches, and when the schema changes.
    pub fn new(faults: &FaultInjector, micro_batches_per_transaction: usize) -> Self {
        Self {
            faults: faults.clone(),
            micro_batches_per_transaction,
            open_batches: Vec::new(),
            open_micro_batch_count: 0,
            prepared: None,
            committed: Vec::new(),
        }
    }

    /// Returns the rows of each committed transaction that has any.
    pub fn transactions(&self) -> &[Vec<RecordBatch>] {
        &self.committed
    }

    /// Runs `effect` under the fault that is scheduled for `operation`.
    fn run<T>(&mut self, operation: Operation, effect: impl FnOnce(&mut Self) -> T) -> Result<T> {
        self.faults.clone().run(operation, |_| Ok(effect(self)))
    }

    fn take_open_batches(&mut self) -> Vec<RecordBatch> {
        self.open_micro_batch_count = 0;
        mem::take(&mut self.open_batches)
    }
}

impl TransactionalSink for MemorySink {
    type Error = Error;

    fn recover(&mut self, stream: &mut Stream) -> Result<()> {
        self.run(Operation::SinkRecover, |sink| {
            sink.take_open_batches();
            if let Some((token, batches)) = sink.prepared.take()
                && stream.commit_token() == Some(token)
            {
                sink.committed.push(batches);
            }
        })
    }

    fn needs_new_transaction(&self, batch: &MicroBatch) -> bool {
        self.open_batches.first().is_some_and(|open| open.schema() != batch.schema())
    }

    fn write(&mut self, batch: &MicroBatch) -> Result<()> {
        self.run(Operation::SinkWrite, |sink| {
            sink.open_batches.extend_from_slice(batch.batches());
            sink.open_micro_batch_count += 1;
        })
    }

    fn is_commit_due(&mut self) -> bool {
        self.open_micro_batch_count >= self.micro_batches_per_transaction
    }

    fn prepare(&mut self) -> Result<Option<String>> {
        self.run(Operation::SinkPrepare, |sink| {
            let batches = sink.take_open_batches();
            if batches.is_empty() {
                return None;
            }
            let token = generate_id();
            sink.prepared = Some((token.clone(), batches));
            Some(token)
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.run(Operation::SinkCommit, |sink| {
            if let Some((_, batches)) = sink.prepared.take() {
                sink.committed.push(batches);
            }
        })
    }

    fn abort(&mut self) {
        // After a crash, `recover` discards the transaction.
        let _ = self.run(Operation::SinkAbort, |sink| {
            sink.take_open_batches();
            sink.prepared = None;
        });
    }
}
