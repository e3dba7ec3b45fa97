//! Writes and reads under random faults. A seed fixes the workload and the faults, but not the order of the threads.

use std::{
    env,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use colstream_kafka::{ClientConfig, Producer, transport::RetryPolicy};
use fastrand::Rng;
use kafka_protocol::{
    ResponseError,
    messages::{
        AddPartitionsToTxnRequest, ApiVersionsRequest, EndTxnRequest, FetchRequest, FindCoordinatorRequest,
        InitProducerIdRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest,
    },
};

use crate::{
    broker::{Fault, Handler, MockCluster},
    support::{
        append_values, connect_producer, create_consumer, create_deadline, create_range, fetch_ranges, list_end_offset,
        wait_until,
    },
};

const BROKER_COUNT: u8 = 3;
const PARTITION_COUNT: u8 = 4;

/// Returns the seeds to run. The variable `SIMULATION_SEED_COUNT` makes a longer run.
fn list_seeds() -> Range<u64> {
    0..env::var("SIMULATION_SEED_COUNT").map_or(3, |count| count.parse().unwrap())
}

struct Simulation {
    cluster: MockCluster,
    config: ClientConfig,
    rng: Rng,
    seed: u64,
    fault_count: Arc<AtomicUsize>,
    /// The values that each partition must have.
    expected: Vec<Vec<i64>>,
    next_value: i64,
}

impl Simulation {
    fn start(seed: u64) -> Self {
        use ResponseError as Code;
        let mut rng = Rng::with_seed(seed);
        let cluster = MockCluster::start(BROKER_COUNT.into(), PARTITION_COUNT.into());
        let mut config = cluster.create_config();
        config.backoff = RetryPolicy::new(Duration::from_micros(100), Duration::from_millis(2));
        config.fetch.max_bytes = rng.usize(500..5000);
        config.produce.batch_bytes = rng.usize(200..1500);
        config.produce.buffer_bytes = rng.usize(5000..50_000);
        // This partition rejects the larger batches.
        cluster.lock().get_log(0).max_batch_bytes = 600;
        if seed % 3 == 2 {
            // These versions identify topics by name, and have no new leader in their errors.
            cluster.lock().limit_version::<FetchRequest>(12);
            cluster.lock().limit_version::<ProduceRequest>(9);
        }
        let expected = vec![Vec::new(); PARTITION_COUNT.into()];
        let mut this = Self { cluster, config, rng, seed, fault_count: Arc::default(), expected, next_value: 0 };
        this.inject_random_faults::<ProduceRequest>(&[
            Fault::Reject(Code::NotEnoughReplicas),
            Fault::Reject(Code::KafkaStorageError),
            Fault::Reject(Code::UnknownTopicOrPartition),
            Fault::FailAfterHandling(Code::NotEnoughReplicasAfterAppend),
            Fault::FailAfterHandling(Code::RequestTimedOut),
            Fault::FailAfterHandling(Code::NotLeaderOrFollower),
        ]);
        this.inject_random_faults::<FetchRequest>(&[
            Fault::Reject(Code::UnknownLeaderEpoch),
            Fault::Reject(Code::OffsetOutOfRange),
            Fault::Reject(Code::UnknownTopicOrPartition),
        ]);
        this.inject_random_faults::<ListOffsetsRequest>(&[Fault::Reject(Code::OffsetNotAvailable)]);
        this.inject_random_faults::<MetadataRequest>(&[
            Fault::Reject(Code::LeaderNotAvailable),
            Fault::Reject(Code::UnknownTopicOrPartition),
        ]);
        this.inject_random_faults::<ApiVersionsRequest>(&[]);
        this.inject_random_faults::<FindCoordinatorRequest>(&[Fault::Reject(Code::CoordinatorNotAvailable)]);
        this.inject_random_faults::<InitProducerIdRequest>(&[Fault::Reject(Code::CoordinatorLoadInProgress)]);
        this.inject_random_faults::<AddPartitionsToTxnRequest>(&[Fault::Reject(Code::ConcurrentTransactions)]);
        this.inject_random_faults::<EndTxnRequest>(&[Fault::FailAfterHandling(Code::CoordinatorNotAvailable)]);
        this
    }

    /// Makes some requests of type `R` fail with a disconnect or one of `errors`, or follow a move of a leader.
    fn inject_random_faults<R: Handler>(&mut self, errors: &[Fault]) {
        let faults = [errors, &[Fault::DisconnectBeforeHandling, Fault::DisconnectAfterHandling]].concat();
        let mut rng = self.rng.fork();
        let fault_count = self.fault_count.clone();
        self.cluster.intercept::<R>(move |call| {
            let node_id = rng.u8(..BROKER_COUNT).into();
            match rng.u8(..100) {
                0..5 => call.state.get_log(rng.u8(..PARTITION_COUNT).into()).move_leader(node_id),
                5..7 => call.state.coordinator.node_id = node_id,
                7..8 => call.state.close_connections(node_id),
                8..20 => {
                    fault_count.fetch_add(1, Ordering::Relaxed);
                    return call.apply_fault(faults[rng.usize(..faults.len())]);
                }
                _ => {}
            }
            call.apply_fault(Fault::None)
        });
    }

    /// Appends runs of records to random partitions, and adds them to the expected values.
    fn append_runs(&mut self, producer: &mut Producer, run_count: usize) {
        for _ in 0..run_count {
            let partition = self.rng.u8(..PARTITION_COUNT);
            let values = self.next_value..self.next_value + self.rng.i64(1..30);
            self.next_value = values.end;
            self.expected[usize::from(partition)].extend(values.clone());
            append_values(producer, partition.into(), values)
                .unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        }
    }

    fn check_fetched_values(&self) {
        let consumer = create_consumer(&self.config);
        let to_range = |partition| create_range(partition, 0..list_end_offset(&consumer, partition).unwrap());
        let results = fetch_ranges(&consumer, (0..PARTITION_COUNT.into()).map(to_range).collect()).unwrap();
        for (result, expected) in results.iter().zip(&self.expected) {
            assert_eq!((&result.values, &result.losses[..]), (expected, &[][..]), "seed {}", self.seed);
        }
        assert!(self.fault_count.load(Ordering::Relaxed) >= 5, "seed {} injected too few faults", self.seed);
    }
}

#[test]
fn random_faults_lose_repeat_and_reorder_nothing() {
    for seed in list_seeds() {
        let mut simulation = Simulation::start(seed);
        let mut producer = connect_producer(&simulation.config);
        simulation.append_runs(&mut producer, 50);
        producer.flush(&create_deadline()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(producer.acknowledged_count(), simulation.next_value.unsigned_abs(), "seed {seed}");
        for (expected, partition) in simulation.expected.iter().zip(0..) {
            assert_eq!(simulation.cluster.lock().get_log(partition).read_values(), *expected, "seed {seed}");
        }
        simulation.check_fetched_values();
    }
}

#[test]
fn random_faults_expose_exactly_the_committed_transactions() {
    for seed in list_seeds() {
        let mut simulation = Simulation::start(seed);
        simulation.cluster.lock().transaction_version = if seed % 3 == 0 { 2 } else { 1 };
        let mut producer = connect_producer(&simulation.config.clone().with_transactional_id("writer"));
        for _ in 0..10 {
            let committed = simulation.expected.clone();
            simulation.append_runs(&mut producer, 4);
            let result = if simulation.rng.bool() {
                producer.commit_transaction(&create_deadline())
            } else {
                simulation.expected = committed;
                // The abort finds batches that are queued, in flight and acknowledged.
                let count = producer.acknowledged_count();
                let deadline = create_deadline().with_timeout(Duration::from_millis(3));
                wait_until(|| producer.acknowledged_count() > count || deadline.is_cancelled());
                producer.abort_transaction(&create_deadline())
            };
            result.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
        simulation.check_fetched_values();
    }
}
