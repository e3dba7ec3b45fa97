//! Generates the changes to the broker, the configuration and the faults of each run.

use std::sync::Arc;

use colstream_engine::{
    Broker, BrokerKind, ErrorKind, OffsetSpec, Partition, Position, Result,
    testing::{Fault, MemoryBroker, MemoryCheckpointStore, Message, Operation},
};
use fastrand::Rng;
use parking_lot::Mutex;

use super::history::History;
use crate::{
    support::{BROKER_KINDS, Fixture, create_message},
    warnings::take_warnings,
};

const MAX_PARTITIONS: usize = 6;

pub(super) struct Cluster {
    pub(super) fixture: Fixture,
    pub(super) rng: Rng,
    /// It is shared with the callbacks that change the broker in the middle of a plan or a fetch.
    workload: Arc<Mutex<Workload>>,
}

impl Cluster {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = Fixture::new(rng.choice(BROKER_KINDS).unwrap(), 2);
        fixture.set_start(OffsetSpec::Earliest);
        let workload = Workload {
            rng: rng.fork(),
            broker: fixture.broker.clone(),
            checkpoint: fixture.checkpoint.clone(),
            partitions: vec![fixture.partition(0), fixture.partition(1)],
            deletes_unread_messages: rng.u8(..4) > 0,
            history: History::default(),
        };
        Self { fixture, rng, workload: Arc::new(Mutex::new(workload)) }
    }

    pub(super) fn apply_random_changes(&mut self) {
        self.workload.lock().apply_random_changes();
    }

    pub(super) fn is_deleted(&self, number: i64) -> bool {
        self.workload.lock().history.deleted.contains(&number)
    }

    /// Chooses the configuration of the next run, and schedules faults for some of `operations`.
    pub(super) fn randomize_run(&mut self, operations: &[Operation]) {
        let Self { fixture, rng, workload } = self;
        fixture.config.fails_on_data_loss = rng.bool();
        fixture.config.limit = (rng.u8(..4) == 0).then(|| rng.u64(1..8));
        fixture.config.max_trigger_offsets = rng.bool().then(|| rng.u64(1..6));
        fixture.config.max_trigger_bytes = None;
        fixture.options.batch_rows = rng.usize(1..10);
        let faults = fixture.broker.faults();
        for _ in 0..rng.u8(..3) {
            let operation = *rng.choice(operations).unwrap();
            let is_called_once = matches!(operation, Operation::LoadCheckpoint | Operation::SinkRecover);
            let index = if is_called_once { 0 } else { rng.usize(..5) };
            let kind = ErrorKind::Connection;
            let fault =
                rng.choice([Fault::Error(kind), Fault::ErrorAfterEffect(kind), Fault::Crash, Fault::CrashAfterEffect]);
            faults.inject_range(operation, index..index + 1, fault.unwrap());
        }
        for operation in [Operation::ResolvePositions, Operation::Fetch, Operation::SaveCheckpoint] {
            let index = rng.usize(..6);
            let workload = workload.clone();
            let callback = Fault::Callback(Arc::new(move || workload.lock().apply_random_changes()));
            faults.inject_range(operation, index..index + 1, callback);
        }
    }

    pub(super) fn configure_final_run(&mut self) {
        let config = &mut self.fixture.config;
        config.fails_on_data_loss = false;
        config.limit = None;
        config.max_trigger_offsets = None;
        config.max_trigger_bytes = None;
    }

    /// Clears the faults, and records the run's reports. Any other error must be injected or name a deleted topic.
    pub(super) fn finish_run(&mut self, result: Result<()>) {
        self.fixture.broker.faults().reset();
        let workload = &mut *self.workload.lock();
        workload.history.reports.extend(self.fixture.take_warnings());
        if let Some(subscription) = self.fixture.checkpoint.get_state().unwrap().as_ref().and_then(|s| s.subscription())
        {
            // Failures to move the subscription are logged, and would accumulate over the seeds.
            take_warnings(subscription);
        }
        let Err(error) = result else { return };
        match error.kind() {
            ErrorKind::DataLoss => {
                assert!(self.fixture.config.fails_on_data_loss, "{error}");
                workload.history.reports.push(error.to_string());
            }
            ErrorKind::NotFound => {
                assert!(workload.partitions.iter().all(|p| Some(&*p.topic) != error.topic()), "{error}")
            }
            _ => assert!(error.to_string().contains("injected fault"), "{error}"),
        }
    }

    /// Checks `output` against the history, and returns the number of missing rows.
    pub(super) fn check_output(&self, output: &[i64]) -> usize {
        let workload = self.workload.lock();
        if !workload.deletes_unread_messages {
            workload.history.assert_no_loss_reported();
        }
        let missing_count = workload.history.check_output(output);
        assert!(workload.deletes_unread_messages || missing_count == 0, "a subscription did not retain its messages");
        missing_count
    }
}

struct Workload {
    rng: Rng,
    broker: Arc<MemoryBroker>,
    checkpoint: MemoryCheckpointStore,
    /// The existing partitions. The first belongs to the fixture's topic, which is never deleted.
    partitions: Vec<Partition>,
    /// Otherwise only retention that respects subscriptions deletes messages.
    deletes_unread_messages: bool,
    history: History,
}

impl Workload {
    fn apply_random_changes(&mut self) {
        for _ in 0..self.rng.u8(..4) {
            let partition = self.rng.choice(&self.partitions).unwrap().clone();
            match self.rng.u8(..24) {
                0..12 => self.append_messages(&partition),
                12 => self.broker.append_marker(&partition),
                13..16 => self.broker.roll_ledger(&partition),
                16 | 17 if self.partitions.len() < MAX_PARTITIONS => self.add_partition(&partition),
                18 | 19 if self.is_subscribed(&partition) => {
                    self.record_deletion(&self.broker.apply_retention(&partition))
                }
                20..23 if self.can_lose_messages(&partition) => self.delete_messages(&partition),
                23 if partition.topic != self.partitions[0].topic => self.delete_topic(&partition.topic),
                _ => {}
            }
        }
    }

    fn append_messages(&mut self, partition: &Partition) {
        let first_number = i64::try_from(self.history.written.len()).unwrap();
        let numbers = first_number..first_number + self.rng.i64(1..5);
        // The interval lets a distributed subscription leave a ledger, which it keeps for 10 minutes for chunks.
        let messages = numbers.clone().map(|number| create_message(number).with_timestamp(200_000 * number));
        for (number, position) in numbers.zip(self.broker.append_batch(partition, messages)) {
            self.history.written.insert(number, (partition.clone(), position));
        }
    }

    /// Adds a partition to the topic of `sibling`, or creates a topic.
    fn add_partition(&mut self, sibling: &Partition) {
        let topic = if self.rng.bool() {
            sibling.topic.to_string()
        } else {
            format!("{}-{}", self.partitions[0].topic, self.rng.u32(..))
        };
        let index = self.partitions.iter().filter(|partition| *partition.topic == topic).count().try_into().unwrap();
        self.broker.create_topic(&topic, index + 1);
        self.partitions.push(Partition::new(&topic, index));
    }

    fn is_subscribed(&self, partition: &Partition) -> bool {
        self.broker.capabilities().subscription_retains_messages
            && !self.broker.list_subscriptions(partition).is_empty()
    }

    fn is_checkpointed(&self, partition: &Partition) -> bool {
        self.checkpoint.get_state().unwrap().is_some_and(|state| state.partitions().contains(partition))
    }

    /// A loss is detectable once the stream has a position. That of a new Kafka partition is offset 0.
    fn can_lose_messages(&self, partition: &Partition) -> bool {
        let has_position = match self.broker.capabilities().kind {
            BrokerKind::Kafka => self.checkpoint.get_state().unwrap().is_some(),
            BrokerKind::Pulsar => self.is_checkpointed(partition),
        };
        self.deletes_unread_messages && has_position
    }

    fn delete_messages(&mut self, partition: &Partition) {
        if let Some((position, _)) = self.rng.choice(self.broker.list_messages(partition)) {
            self.broker.roll_ledger(partition);
            let end = match position.ledger() {
                Some(ledger) => Position::Message { ledger: ledger + 1, entry: 0, index: 0 },
                None => position.successor(),
            };
            self.record_deletion(&self.broker.delete_before(partition, end));
        }
    }

    fn delete_topic(&mut self, topic: &str) {
        let partitions: Vec<_> = self.partitions.iter().filter(|other| *other.topic == *topic).cloned().collect();
        if self.deletes_unread_messages && partitions.iter().all(|partition| self.is_checkpointed(partition)) {
            for partition in &partitions {
                self.record_deletion(&self.broker.list_messages(partition));
            }
            self.broker.delete_topic(topic);
            self.partitions.retain(|partition| !partitions.contains(partition));
        }
    }

    fn record_deletion(&mut self, messages: &[(Position, Message)]) {
        for (_, message) in messages {
            self.history.deleted.insert(str::from_utf8(message.value.as_ref().unwrap()).unwrap().parse().unwrap());
        }
    }
}
