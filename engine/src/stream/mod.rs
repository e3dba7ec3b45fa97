//! A stream is a series of plans, each of which starts where the previous one ended.

mod backlog;
mod checkpoint;
mod commit;
mod instance;
mod metrics;
mod micro_batch;
mod outage;
mod pipeline;
mod planner;
mod state;
mod subscription;

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use arrow_array::RecordBatch;
use arrow_schema::{Fields, SchemaRef};
pub use checkpoint::{
    CHECKPOINT_FILE, CheckpointAccess, CheckpointStore, DirectoryCheckpointStore, is_spark_checkpoint,
};
use commit::CommitCoordinator;
pub use instance::Instance;
pub use micro_batch::{Commit, MicroBatch};
pub use outage::Outage;
pub use pipeline::{PipelineError, TransactionalSink, run_pipeline};
pub use planner::{Execution, MicroBatchPlanner, RateLimits};
pub use state::{CheckpointState, generate_id};
pub use subscription::SubscriptionTracker;

use crate::{
    Error, ErrorKind, OffsetSpec, POLL_INTERVAL, Partition, Plan, Position, Result, Scanner, SchemaSnapshot, Split,
    SubscriptionState,
    decode::InferredTypes,
    scan::{WorkerOutput, WorkerPoll, WorkerPool},
};

/// The memory size at which a micro-batch ends, whatever the rate limits allow.
const MAX_MICRO_BATCH_MEMORY: usize = 32 << 20;
/// The maximum time for which the first rows of a micro-batch wait for the rest of their plan.
const MAX_LINGER: Duration = Duration::from_secs(1);
/// How often a stream finds out whether it is fenced. This also keeps a state in Kafka from expiring.
const OWNERSHIP_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// How a [`Stream`] starts and ends.
#[derive(Debug, Clone, Default)]
pub struct StreamOptions {
    /// The checkpoint directory. The configured start applies only while it contains no checkpoint.
    pub checkpoint: Option<PathBuf>,
    /// With no configured start, the stream starts at the earliest position instead of the latest.
    pub starts_at_earliest: bool,
    /// The stream ends at the positions that were the latest when it was opened.
    pub available_now: bool,
}

/// A series of micro-batches, which the caller commits. As an iterator it blocks, and ends when it is finished or stopped.
pub struct Stream {
    scanner: Scanner,
    planner: MicroBatchPlanner,
    coordinator: Arc<CommitCoordinator>,
    /// The state after the emitted micro-batches, committed or not.
    state: CheckpointState,
    /// Set if the stream outlasts outages.
    outage: Option<Outage>,
    emitted_row_count: u64,
    retry_time: Instant,
    ownership_check_time: Instant,
    output: Option<OutputSchema>,
    /// The error that ended the last plan. It is returned only if the next snapshot does not resolve it.
    schema_change: Option<Error>,
    workers: Option<WorkerPool>,
    /// A worker result that belongs to the next micro-batch.
    deferred: Option<Result<WorkerOutput>>,
    remaining_rows: Option<u64>,
    is_available_now: bool,
    is_exhausted: bool,
    has_logged_conflicts: bool,
}

struct OutputSchema {
    snapshot: SchemaSnapshot,
    schema: SchemaRef,
}

/// The rows and counts of a micro-batch in progress.
#[derive(Default)]
struct Accumulator {
    first_output_time: Option<Instant>,
    batches: Vec<RecordBatch>,
    byte_count: u64,
    memory_size: usize,
    dropped_count: u64,
    conflict_count: u64,
}

impl Stream {
    pub(crate) fn open(
        scanner: Scanner,
        store: Option<Box<dyn CheckpointStore>>,
        options: &StreamOptions,
    ) -> Result<Self> {
        let mut planner = MicroBatchPlanner::new(scanner.clone(), Execution::Local)?;
        if options.available_now {
            planner.set_available_now();
        }
        let mut state = if let Some(store) = &store
            && let Some(mut state) = store.load()?
        {
            scanner
                .check_state(&state)
                .map_err(|error| error.with_context(format_args!("checkpoint {}", store.location())))?;
            while scanner.discover_partitions(&mut state)? == backlog::Discovery::Partial {}
            state
        } else {
            scanner.resolve_initial_state(if options.starts_at_earliest {
                OffsetSpec::Earliest
            } else {
                OffsetSpec::Latest
            })?
        };
        let subscription_state =
            if state.subscription.is_none() { SubscriptionState::New } else { SubscriptionState::Existing };
        // A retaining subscription stays with its checkpoint, and without a checkpoint nothing would release it.
        if !scanner.broker.capabilities().subscription_retains_messages
            || (store.is_some() && state.subscription.is_none())
        {
            state.subscription = scanner.broker.get_subscription_name(&state.id);
        }
        let coordinator = CommitCoordinator::new(&scanner, store, state.clone(), subscription_state)?.into();
        planner.start_at(&state)?;
        Ok(Self {
            remaining_rows: scanner.config.limit,
            retry_time: scanner.clock.now(),
            ownership_check_time: scanner.clock.now(),
            scanner,
            planner,
            coordinator,
            state,
            outage: None,
            emitted_row_count: 0,
            output: None,
            schema_change: None,
            workers: None,
            deferred: None,
            is_available_now: options.available_now,
            is_exhausted: false,
            has_logged_conflicts: false,
        })
    }

    /// Makes [`Self::poll`] log a transient error of the broker or the registry and retry with a backoff, however long it lasts.
    #[must_use]
    pub fn with_outage_retries(mut self) -> Self {
        self.outage = Some(Outage::default());
        self
    }

    /// Fails if a newer stream has taken the checkpoint over.
    pub fn check_ownership(&self) -> Result<()> {
        self.coordinator.check_ownership()
    }

    /// Returns the stream's unique id, which lasts as long as its checkpoint.
    pub fn id(&self) -> &str {
        &self.state.id
    }

    /// Returns the position of the next message of each partition, after the micro-batches returned so far.
    pub fn positions(&self) -> Vec<(Partition, Position)> {
        self.state.positions()
    }

    /// Returns the number of rows that have been committed since it was opened.
    pub fn committed_row_count(&self) -> u64 {
        self.coordinator.committed_row_count.load(Ordering::Relaxed)
    }

    /// Returns the token of the last [`Commit::commit`] that had one.
    pub fn commit_token(&self) -> Option<String> {
        self.coordinator.commit_token()
    }

    /// Returns true if it reads JSON without a schema, and its checkpoint has no inferred types yet.
    pub fn needs_inferred_types(&self) -> bool {
        let config = &self.scanner.decode_config;
        self.state.inferred_types.is_empty() && (config.key.may_infer_types() || config.value.may_infer_types())
    }

    /// Takes the types of JSON without a schema from the `columns` of rows that were written earlier.
    ///
    /// A checkpoint of format version 1 has no types. `has_only_safe_integers` returns true if a double represents every
    /// value that was written to the Int64 column at a path of field names; only such a column may widen to doubles.
    pub fn resume_types(&mut self, columns: &Fields, has_only_safe_integers: &dyn Fn(&[&str]) -> bool) {
        if self.needs_inferred_types() {
            let layout = &self.scanner.decode_config.layout;
            self.state.inferred_types = InferredTypes::from_columns(columns, layout, has_only_safe_integers);
        }
    }

    /// Returns true if it has reached its `limit`, or the end of what was available.
    pub fn is_finished(&self) -> bool {
        self.is_exhausted || self.remaining_rows == Some(0)
    }

    /// Returns the next micro-batch, or `None` if the stream is finished or `timeout` elapses. It may be retried after an error.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<MicroBatch>> {
        let clock = self.scanner.clock.clone();
        let start_time = clock.now();
        let get_remaining_time = || timeout.saturating_sub(clock.elapsed(start_time));
        loop {
            let backoff = self.retry_time.saturating_duration_since(clock.now());
            if !backoff.is_zero() {
                let remaining_time = get_remaining_time();
                clock.sleep(backoff.min(remaining_time), &self.scanner.stop)?;
                if backoff > remaining_time {
                    return Ok(None);
                }
            }
            match (self.poll_once(&get_remaining_time), &mut self.outage) {
                // After a failed save the store's state is unknown, so only a new stream can continue.
                (Err(error), Some(outage)) if error.is_transient() && !self.coordinator.has_failed_save() => {
                    self.retry_time = clock.now() + outage.record_failure(&error);
                }
                (result, _) => return result,
            }
        }
    }

    fn poll_once(&mut self, get_remaining_time: &dyn Fn() -> Duration) -> Result<Option<MicroBatch>> {
        while !self.is_finished() {
            self.scanner.stop.check()?;
            if self.scanner.clock.elapsed(self.ownership_check_time) >= OWNERSHIP_CHECK_INTERVAL {
                self.ownership_check_time = self.scanner.clock.now();
                self.check_ownership()?;
            }
            if self.workers.is_none() && self.deferred.is_none() {
                if !self.planner.wait_for_backoff(get_remaining_time())? {
                    break;
                }
                self.start_next_plan()?;
            }
            if let Some(batch) = self.collect_micro_batch(|| get_remaining_time().is_zero())? {
                self.end_outage();
                return Ok(Some(batch));
            }
            if get_remaining_time().is_zero() {
                break;
            }
        }
        Ok(None)
    }

    fn end_outage(&mut self) {
        if let Some(outage) = &mut self.outage {
            outage.record_success();
        }
    }

    /// Returns the distance from the position of each partition to its end as of the last plan.
    fn measure_lag(&self) -> Vec<(Partition, Option<u64>)> {
        let measure = |(partition, next)| {
            let end = self.planner.get_end_position(&partition);
            let distance = end.and_then(|end| self.scanner.measure_distance(&partition, next, end));
            (partition, distance)
        };
        self.state.positions().into_iter().map(measure).collect()
    }

    fn has_uncommitted_micro_batches(&self) -> bool {
        self.coordinator.get_emitted_count() > self.coordinator.get_sequence_number()
    }

    fn start_next_plan(&mut self) -> Result<()> {
        let mut state = self.state.clone();
        if self.planner.discover_partitions(&mut state)? {
            self.coordinator.commit_metadata(&state)?;
            self.state.clone_from(&state);
        }
        let splits = self.planner.plan_ranges(&mut state, RateLimits::Apply)?;
        self.coordinator.commit_skips(&self.state, &state)?;
        self.state = state;
        if splits.is_empty() {
            self.is_exhausted = self.is_available_now;
            self.end_outage();
        } else {
            let plan = Plan { snapshot: self.resolve_snapshot(&splits)?, splits, limit: self.remaining_rows };
            self.workers = Some(WorkerPool::start(&self.scanner, &plan)?);
        }
        Ok(())
    }

    /// Returns the current snapshot, unless a message needs another, there are new topics, or a schema was replaced.
    fn resolve_snapshot(&mut self, ranges: &[Split]) -> Result<SchemaSnapshot> {
        let partitions = self.state.partitions();
        let config = &self.scanner.decode_config;
        if let Some(OutputSchema { snapshot, .. }) = &self.output
            && self.schema_change.is_none()
            && snapshot.covers(&partitions)
            && config.is_current(snapshot, ranges, &self.scanner.stop)?
        {
            return Ok(snapshot.clone());
        }
        let snapshot = config.resolve_snapshot(&self.scanner, &partitions, ranges, Some(&self.state.inferred_types))?;
        let schema = self.scanner.get_output_schema(&snapshot)?;
        if let Some(error) = self.schema_change.take()
            && self.output.as_ref().is_some_and(|output| output.snapshot == snapshot)
        {
            return Err(error);
        }
        // The types are stored before any row has them, so that a crash cannot change one.
        self.state.inferred_types.update(&snapshot, config);
        self.coordinator.commit_metadata(&self.state)?;
        self.output = Some(OutputSchema { snapshot: snapshot.clone(), schema });
        Ok(snapshot)
    }

    /// Receives the worker outputs that fit in one micro-batch. The rows before an error precede it.
    fn collect_micro_batch(&mut self, is_timed_out: impl Fn() -> bool) -> Result<Option<MicroBatch>> {
        let mut accumulator = Accumulator::default();
        while accumulator.memory_size < MAX_MICRO_BATCH_MEMORY
            && accumulator.first_output_time.is_none_or(|time| self.scanner.clock.elapsed(time) < MAX_LINGER)
            && !self.scanner.stop.is_set()
        {
            let is_empty = accumulator.first_output_time.is_none();
            match self.poll_workers() {
                Ok(WorkerPoll::Ready(output)) => {
                    let max_bytes = self.scanner.config.max_trigger_bytes.unwrap_or(u64::MAX);
                    if !is_empty && accumulator.byte_count + output.byte_count > max_bytes {
                        self.deferred = Some(Ok(output));
                        break;
                    }
                    self.accumulate_output(&mut accumulator, output);
                }
                Ok(WorkerPoll::Pending) if is_empty && is_timed_out() => break,
                Ok(WorkerPoll::Pending) => {}
                Ok(WorkerPoll::Finished) => {
                    self.workers = None;
                    break;
                }
                Err(error) => {
                    self.workers = None;
                    if error.kind() == ErrorKind::SchemaChanged {
                        self.schema_change = Some(error);
                    } else if is_empty {
                        return Err(error);
                    } else {
                        self.deferred = Some(Err(error));
                    }
                    break;
                }
            }
        }
        Ok(self.finish_micro_batch(accumulator))
    }

    fn poll_workers(&mut self) -> Result<WorkerPoll> {
        match (self.deferred.take(), &self.workers) {
            (Some(deferred), _) => deferred.map(WorkerPoll::Ready),
            (None, Some(workers)) => workers.poll(POLL_INTERVAL),
            (None, None) => Ok(WorkerPoll::Finished),
        }
    }

    fn accumulate_output(&mut self, accumulator: &mut Accumulator, output: WorkerOutput) {
        accumulator.first_output_time.get_or_insert_with(|| self.scanner.clock.now());
        accumulator.byte_count += output.byte_count;
        accumulator.dropped_count += output.dropped_count;
        accumulator.conflict_count += output.conflict_count;
        for (partition, next) in output.next_positions {
            self.state.set_position(&partition, next);
        }
        if let Some(batch) = output.batch {
            if let Some(remaining_rows) = &mut self.remaining_rows {
                *remaining_rows -= batch.num_rows() as u64;
            }
            accumulator.memory_size += batch.get_array_memory_size();
            accumulator.batches.push(batch);
        }
    }

    fn finish_micro_batch(&mut self, accumulator: Accumulator) -> Option<MicroBatch> {
        accumulator.first_output_time?;
        let Accumulator { batches, byte_count, dropped_count, conflict_count, .. } = accumulator;
        let schema = self.output.as_ref()?.schema.clone();
        if conflict_count > 0 && !self.has_logged_conflicts {
            tracing::warn!("some JSON values have another type than their column, and are in `__unknown`");
            self.has_logged_conflicts = true;
        }
        let lag = self.measure_lag();
        self.emitted_row_count += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        let commit = Commit {
            row_count: self.emitted_row_count,
            coordinator: self.coordinator.clone(),
            sequence_number: self.coordinator.add_micro_batch(),
            state: self.state.clone(),
        };
        Some(MicroBatch { schema, batches, byte_count, dropped_count, conflict_count, lag, commit })
    }
}

impl Iterator for Stream {
    type Item = Result<MicroBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.poll(Duration::MAX) {
            Err(error) if error.kind() == ErrorKind::Stopped => None,
            result => result.transpose(),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("id", &self.id())
            .field("positions", &self.positions())
            .field("is_finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
