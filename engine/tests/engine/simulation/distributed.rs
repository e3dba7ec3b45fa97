//! Drives the distributed planner as Spark does: it logs the end of a micro-batch, reads it, and commits it.

use colstream_engine::{
    CheckpointStore, Execution, MicroBatchPlanner, Plan, RateLimits, Result, SubscriptionTracker,
    testing::{MemoryCheckpointStore, Operation},
};

use super::{Cluster, DISTRIBUTED_OPERATIONS, Driver};
use crate::support::get_numbers;

/// The fixture's checkpoint store is the commit log.
pub(super) struct QueryDriver {
    /// The end of the last planned micro-batch, which is replayed until it is committed.
    offset_log: MemoryCheckpointStore,
    /// The rows of each micro-batch. The sink is idempotent: a replay replaces the last entry.
    output: Vec<Vec<i64>>,
}

impl QueryDriver {
    /// Runs up to `count` micro-batches, or until the query is idle.
    fn run_micro_batches(&mut self, cluster: &mut Cluster, count: usize, after_batch: fn(&mut Cluster)) -> Result<()> {
        let scanner = cluster.fixture.create_scanner();
        let commit_log = cluster.fixture.checkpoint.clone();
        let mut planner = MicroBatchPlanner::new(scanner.clone(), Execution::Distributed)?;
        let mut tracker = SubscriptionTracker::new(scanner.clone());
        if commit_log.load()?.is_none() {
            commit_log.save(&planner.resolve_initial_state()?)?;
        }
        for _ in 0..count {
            let start = commit_log.load()?.unwrap();
            if self.offset_log.load()?.is_none_or(|end| end == start) {
                let end = planner.plan_end(&start, RateLimits::Apply)?;
                if end == start {
                    break;
                }
                self.output.push(Vec::new());
                self.offset_log.save(&end)?;
            }
            let end = self.offset_log.load()?.unwrap();
            tracker.subscribe_next(&start, &end)?;
            let plan = Plan::new(scanner.resolve_snapshot()?, planner.get_ranges_between(&start, &end)?);
            let numbers = get_numbers(&cluster.fixture.read_plan(plan)?);
            let previous = self.output.last_mut().unwrap();
            if !previous.is_empty() {
                assert!(numbers.iter().all(|number| previous.contains(number)), "a replay has additional rows");
                let is_replayed = |number: &i64| numbers.contains(number) || cluster.is_deleted(*number);
                assert!(previous.iter().all(is_replayed), "a replay omits rows");
            }
            *previous = numbers;
            commit_log.save(&end)?;
            tracker.commit(&end)?;
            after_batch(cluster);
        }
        Ok(())
    }
}

impl Driver for QueryDriver {
    const OPERATIONS: &[Operation] = DISTRIBUTED_OPERATIONS;

    fn new(cluster: &mut Cluster) -> Self {
        Self { offset_log: MemoryCheckpointStore::new(cluster.fixture.broker.faults()), output: Vec::new() }
    }

    fn run(&mut self, cluster: &mut Cluster) -> Result<()> {
        cluster.fixture.config.max_trigger_bytes = cluster.rng.bool().then(|| cluster.rng.u64(1..12));
        let count = cluster.rng.usize(1..5);
        self.run_micro_batches(cluster, count, Cluster::apply_random_changes)
    }

    fn drain(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.run_micro_batches(cluster, 10, |_| {})
    }

    fn get_output(&self) -> Vec<i64> {
        self.output.concat()
    }
}
