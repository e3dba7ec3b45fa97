//! Runs streams under random crashes, errors, deletions and new partitions, and checks the history of each seed.
//!
//! `SIMULATION_SEEDS` sets the number of seeds, and `SIMULATION_FIRST_SEED` the first, which reproduces a failure.

mod cluster;
mod distributed;
mod history;
mod local;

use std::{
    collections::HashSet,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use cluster::Cluster;
use colstream_engine::{
    Result,
    testing::Operation::{
        self, CommitOffsets, Fetch, ListPartitions, LoadCheckpoint, ResolvePositions, SaveCheckpoint, SinkCommit,
        SinkPrepare, SinkRecover, SinkWrite,
    },
};

const DEFAULT_SEED_COUNT: u64 = 300;
/// The number of runs with faults for each seed.
const RUN_COUNT: usize = 6;

/// A process that can be restarted, with the state that survives its crashes.
trait Driver {
    /// The operations into which faults are injected.
    const OPERATIONS: &[Operation];

    fn new(cluster: &mut Cluster) -> Self;

    /// Runs for a random time, while the cluster changes.
    fn run(&mut self, cluster: &mut Cluster) -> Result<()>;

    /// Runs until every available message is delivered.
    fn drain(&mut self, cluster: &mut Cluster) -> Result<()>;

    /// Returns the numbers that are visible in the sink, in order.
    fn get_output(&self) -> Vec<i64>;
}

fn get_seeds() -> Range<u64> {
    let get_variable = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect(name));
    let first_seed = get_variable("SIMULATION_FIRST_SEED", 0);
    first_seed..first_seed + get_variable("SIMULATION_SEEDS", DEFAULT_SEED_COUNT)
}

/// What the seeds have exercised.
#[derive(Default)]
struct Coverage {
    crashed_operations: HashSet<Operation>,
    delivered_count: usize,
    lost_count: usize,
}

fn simulate_seed<D: Driver>(seed: u64, coverage: &mut Coverage) {
    let mut cluster = Cluster::new(seed);
    let mut driver = D::new(&mut cluster);
    for _ in 0..RUN_COUNT {
        cluster.apply_random_changes();
        cluster.randomize_run(D::OPERATIONS);
        let result = driver.run(&mut cluster);
        coverage.crashed_operations.extend(cluster.fixture.broker.faults().get_crashed_operation());
        cluster.finish_run(result);
    }
    cluster.configure_final_run();
    driver.drain(&mut cluster).unwrap();
    cluster.finish_run(Ok(()));
    let output = driver.get_output();
    coverage.delivered_count += output.len();
    coverage.lost_count += cluster.check_output(&output);
}

fn simulate_seeds<D: Driver>() {
    let mut coverage = Coverage::default();
    for seed in get_seeds() {
        let result = catch_unwind(AssertUnwindSafe(|| simulate_seed::<D>(seed, &mut coverage)));
        assert!(result.is_ok(), "reproduce with SIMULATION_FIRST_SEED={seed} SIMULATION_SEEDS=1");
    }
    let Coverage { crashed_operations, delivered_count, lost_count } = coverage;
    println!("{delivered_count} rows were delivered, and {lost_count} were deleted and reported");
    if get_seeds().end - get_seeds().start >= DEFAULT_SEED_COUNT {
        assert_eq!(crashed_operations, D::OPERATIONS.iter().copied().collect());
        assert!(0 < lost_count && lost_count < delivered_count);
    }
}

const LOCAL_OPERATIONS: &[Operation] = &[
    ListPartitions,
    ResolvePositions,
    Fetch,
    CommitOffsets,
    LoadCheckpoint,
    SaveCheckpoint,
    SinkRecover,
    SinkWrite,
    SinkPrepare,
    SinkCommit,
];
const DISTRIBUTED_OPERATIONS: &[Operation] = &[ListPartitions, ResolvePositions, Fetch, CommitOffsets, SaveCheckpoint];

#[test]
fn a_pipeline_delivers_each_row_once_or_reports_its_loss() {
    simulate_seeds::<local::PipelineDriver>();
}

#[test]
fn a_distributed_query_delivers_each_row_once_or_reports_its_loss() {
    simulate_seeds::<distributed::QueryDriver>();
}
