//! The threads that fetch and decode splits. Each partition is assigned to one thread, which preserves its order.

use std::{cmp::Reverse, thread::JoinHandle, time::Duration};

use arrow_array::RecordBatch;
use flume::{Receiver, RecvTimeoutError};

use super::worker::Worker;
use crate::{
    Error, Partition, Plan, Position, Result, Scanner, Split, Stop, asynchronous::catch_panic, decode::RowDecoder,
};

/// The assumed size of a split whose positions are in different ledgers.
const DEFAULT_SPLIT_SIZE: u64 = 1 << 20;

/// Decoded rows, and the positions after them.
pub(crate) struct WorkerOutput {
    pub(crate) batch: Option<RecordBatch>,
    pub(crate) next_positions: Vec<(Partition, Position)>,
    /// The size of the messages' keys and values.
    pub(crate) byte_count: u64,
    pub(crate) dropped_count: u64,
    pub(crate) conflict_count: u64,
}

pub(crate) enum WorkerPoll {
    Ready(WorkerOutput),
    Pending,
    Finished,
}

pub(crate) struct WorkerPool {
    /// Each thread has one output in progress and one queued here, which bounds the memory.
    outputs: Option<Receiver<Result<WorkerOutput>>>,
    threads: Vec<JoinHandle<()>>,
    stop: Stop,
}

impl WorkerPool {
    /// A plan with a limit runs on one thread, which stops exactly after that row.
    pub(crate) fn start(scanner: &Scanner, plan: &Plan) -> Result<Self> {
        let assignments =
            assign_splits(&plan.splits, if plan.limit.is_some() { 1 } else { scanner.config.thread_count });
        let (sender, outputs) = flume::bounded(assignments.len());
        let mut pool = Self { outputs: Some(outputs), threads: Vec::new(), stop: Stop::default() };
        for rounds in assignments {
            let scanner = scanner.with_stop(pool.stop.clone());
            let snapshot = plan.snapshot.clone();
            let sender = sender.clone();
            let remaining_rows = plan.limit;
            let run = move || {
                let result = catch_panic(|| {
                    let decoder = RowDecoder::new(&scanner, snapshot)?;
                    let mut worker = Worker { scanner: &scanner, decoder, sender: &sender, remaining_rows };
                    rounds.iter().try_for_each(|splits| worker.read_splits(splits))
                });
                if let Err(error) = result {
                    let _ = sender.send(Err(error));
                }
            };
            let thread = std::thread::Builder::new().name("colstream-read".to_owned()).spawn(run);
            pool.threads.push(thread.map_err(Error::from_spawn_failure)?);
        }
        Ok(pool)
    }

    pub(crate) fn poll(&self, timeout: Duration) -> Result<WorkerPoll> {
        match self.outputs.as_ref().map(|outputs| outputs.recv_timeout(timeout)) {
            Some(Ok(output)) => output.map(WorkerPoll::Ready),
            Some(Err(RecvTimeoutError::Timeout)) => Ok(WorkerPoll::Pending),
            _ => Ok(WorkerPoll::Finished),
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop.set();
        self.outputs = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// The splits that one thread fetches together. A partition occurs at most once in it.
type Round = Vec<Split>;

/// Returns the rounds of each thread, balanced by size.
fn assign_splits(splits: &[Split], thread_count: usize) -> Vec<Vec<Round>> {
    let splits = merge_adjacent(splits);
    let estimate_size = |splits: &[Split]| {
        let sizes = splits.iter().map(|split| split.start.distance_to(split.end).unwrap_or(DEFAULT_SPLIT_SIZE));
        sizes.fold(0, u64::saturating_add)
    };
    let mut partitions: Vec<_> = splits.chunk_by(|a, b| a.partition == b.partition).collect();
    partitions.sort_by_key(|splits| Reverse(estimate_size(splits)));
    let mut threads = vec![(0_u64, Vec::<Round>::new()); thread_count.max(1).min(partitions.len())];
    for splits in partitions {
        let Some((load, rounds)) = threads.iter_mut().min_by_key(|(load, _)| *load) else { break };
        *load = load.saturating_add(estimate_size(splits));
        rounds.resize(rounds.len().max(splits.len()), Vec::new());
        for (round, split) in rounds.iter_mut().zip(splits) {
            round.push(split.clone());
        }
    }
    threads.into_iter().map(|(_, rounds)| rounds).collect()
}

/// Sorts the non-empty splits, and merges those that are adjacent in one partition.
fn merge_adjacent(splits: &[Split]) -> Vec<Split> {
    let mut splits: Vec<_> = splits.iter().filter(|split| !split.is_empty()).cloned().collect();
    splits.sort_by(|a, b| (&a.partition, a.start).cmp(&(&b.partition, b.start)));
    splits.dedup_by(|next, previous| {
        let is_adjacent = next.partition == previous.partition
            && next.start == previous.end
            && next.time_range == previous.time_range
            && next.requires_timestamp == previous.requires_timestamp
            && next.acknowledged.is_empty();
        if is_adjacent {
            previous.end = next.end;
        }
        is_adjacent
    });
    splits
}
