//! The blocking interface for writes.

mod appender;
mod batch;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod partitioner;
mod pipeline;
mod queue;
mod request;
mod sender;
mod state;
mod transaction;

use std::{collections::HashMap, fmt, sync::Arc, time::Instant};

pub use appender::{Appender, ProducerRecord};
use colstream_transport::{BlockingRuntime, Cancellation};
use kafka_protocol::messages::ProduceResponse;
use parking_lot::{Condvar, Mutex, MutexGuard};
pub use partitioner::Partitioner;
use queue::{MAX_IDEMPOTENT_IN_FLIGHT, PartitionQueue};
use request::ProducePlan;
use state::{MISSING_TOPIC_TIMEOUT, ProduceState, TopicState};
use tokio::sync::Notify;
use transaction::{TransactionClient, TransactionProtocol, TransactionResult};

use crate::{
    Acks, ClientConfig, Error, ErrorKind, FetchConfig, ProduceConfig, Result,
    error::fail,
    net::{Cluster, TopicCreation},
    records::Sequence,
    validate_topic_name,
};

/// By default, an idempotent producer that waits for all in-sync replicas and partitions keys as Java's producer does.
///
/// After a record has failed, no more are sent and every call fails, unless its transaction is aborted. Dropping the
/// producer discards the records that are not flushed.
///
/// ```no_run
/// use colstream_kafka::{ClientConfig, Producer, ProducerRecord, transport::Cancellation};
///
/// let cancellation = Cancellation::default();
/// let mut producer = Producer::connect(&ClientConfig::new("localhost:9092"), &cancellation)?;
/// let record = ProducerRecord { value: Some(b"value"), ..ProducerRecord::default() };
/// producer.open_topic("orders", &cancellation)?.append(&record)?;
/// producer.flush(&cancellation)?;
/// # Ok::<(), colstream_kafka::Error>(())
/// ```
pub struct Producer {
    shared: Arc<Shared>,
    /// The index of each topic in the state.
    topic_indexes: HashMap<String, usize>,
    runtime: BlockingRuntime,
}

/// What the caller and the background tasks share. `state` is locked before the cluster's metadata.
struct Shared {
    cluster: Arc<Cluster>,
    transactions: Option<TransactionClient>,
    state: Mutex<ProduceState>,
    /// Wakes the caller.
    has_progressed: Condvar,
    /// Wakes the sender.
    has_work: Notify,
    needs_metadata: Notify,
}

impl Producer {
    /// Connects and authenticates. A transactional producer also aborts the open transaction of its id.
    pub fn connect(config: &ClientConfig, cancellation: &Cancellation) -> Result<Self> {
        let config = ClientConfig { produce: normalize_config(&config.produce)?, ..config.clone() };
        let (cluster, runtime) = Cluster::start(&config)?;
        let transactions = config.produce.transaction.as_ref().map(TransactionClient::new);
        let mut state = ProduceState::default();
        runtime.block_on(cancellation, async {
            cluster.retry("connecting", || cluster.refresh_metadata(Some(&[]), TopicCreation::Disabled)).await?;
            if let Some(client) = &transactions {
                state.protocol = Some(client.detect_protocol(&cluster).await?);
                state.identity = Some(client.initialize(&cluster, None).await?);
            } else if config.produce.is_idempotent {
                state.identity = Some(transaction::request_producer_id(&cluster).await?);
            }
            Ok::<_, Error>(())
        })?;
        let shared = Arc::new(Shared {
            cluster,
            transactions,
            state: state.into(),
            has_progressed: Condvar::new(),
            has_work: Notify::new(),
            needs_metadata: Notify::new(),
        });
        runtime.handle().spawn(sender::run_sender(shared.clone()));
        runtime.handle().spawn(sender::run_metadata_refresher(shared.clone()));
        Ok(Self { shared, topic_indexes: HashMap::new(), runtime })
    }

    /// Returns the size above which the client rejects a record.
    pub fn max_record_bytes(&self) -> usize {
        self.shared.cluster.config.produce.max_request_bytes
    }

    /// Returns the number of records that brokers have acknowledged, including those of aborted transactions.
    pub fn acknowledged_count(&self) -> u64 {
        self.shared.state.lock().acknowledged_count
    }

    /// Returns an appender for `topic`. The first call for a topic waits for its metadata.
    pub fn open_topic<'a>(&'a mut self, topic: &str, cancellation: &'a Cancellation) -> Result<Appender<'a>> {
        let index = match self.topic_indexes.get(topic) {
            Some(&index) => index,
            None => self.add_topic(topic, cancellation)?,
        };
        let max_age = self.shared.cluster.config.produce.metadata_max_age;
        let mut state = self.shared.state.lock();
        state.topics[index].is_stale |= state.topics[index].refresh_time.elapsed() > max_age;
        drop(state);
        Appender::new(self, index, cancellation)
    }

    /// Waits until every record is acknowledged. After a failure, it waits for the requests that are in flight.
    pub fn flush(&mut self, cancellation: &Cancellation) -> Result<()> {
        let mut state = self.shared.state.lock();
        self.shared.drain_until(&mut state, cancellation, |state| {
            Ok(match &state.error {
                // A delivery timeout has already waited for the responses.
                Some(error) => error.is_transient() || !state.has_requests_in_flight(),
                None => state.buffered_bytes == 0,
            })
        })?;
        state.check_not_failed()
    }

    /// Commits the next offset of each topic and partition in `offsets` to `group`, as a part of the transaction.
    pub fn commit_offsets(
        &mut self,
        group: &str,
        offsets: &[(&str, i32, i64)],
        cancellation: &Cancellation,
    ) -> Result<()> {
        self.commit_offsets_with_metadata(group, offsets, "", cancellation)
    }

    /// Like [`Self::commit_offsets`], and stores `metadata` with each offset. Brokers accept 4096 bytes by default.
    pub fn commit_offsets_with_metadata(
        &mut self,
        group: &str,
        offsets: &[(&str, i32, i64)],
        metadata: &str,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let (client, protocol, identity) = self.shared.get_transaction()?;
        self.shared.state.lock().check_writable()?;
        // A broker starts no transaction for a request without offsets.
        if offsets.is_empty() {
            return Ok(());
        }
        self.shared.state.lock().is_transaction_started = true;
        let commit = client.commit_offsets(&self.shared.cluster, protocol, identity, group, offsets, metadata);
        self.runtime
            .block_on(cancellation, commit)
            .inspect_err(|error| self.shared.update(|state| state.fail(error.clone())))
    }

    /// Flushes, and commits the records and offsets since the last commit or abort.
    ///
    /// After a `Connection` or `Cancelled` error of the commit itself, its outcome is unknown. Appends and aborts
    /// then fail until it is repeated.
    pub fn commit_transaction(&mut self, cancellation: &Cancellation) -> Result<()> {
        self.flush(cancellation)?;
        let (client, protocol, mut identity) = self.shared.get_transaction()?;
        if self.shared.state.lock().is_transaction_started {
            let end = client.end(&self.shared.cluster, protocol, identity, TransactionResult::Commit);
            identity = self.runtime.block_on(cancellation, end).inspect_err(|error| {
                let mut state = self.shared.state.lock();
                state.is_commit_pending = matches!(error.kind(), ErrorKind::Connection | ErrorKind::Cancelled);
                if !state.is_commit_pending {
                    state.fail(error.clone());
                }
            })?;
        }
        self.shared.start_next_transaction(identity);
        Ok(())
    }

    /// Discards the records and offsets since the last commit or abort. It clears every error but `Fenced`.
    pub fn abort_transaction(&mut self, cancellation: &Cancellation) -> Result<()> {
        let (client, protocol, mut identity) = self.shared.get_transaction()?;
        let cluster = &self.shared.cluster;
        let mut state = self.shared.state.lock();
        state.check_no_pending_commit()?;
        let has_failed = state.error.is_some();
        state.fail(Error::new(ErrorKind::Cancelled, "the transaction is being aborted"));
        self.shared.drain_until(&mut state, cancellation, |state| Ok(!state.has_requests_in_flight()))?;
        let has_gap = state.iterate_queues().any(|queue| queue.has_sealed_batches());
        let is_started = state.is_transaction_started;
        drop(state);
        if is_started {
            let abort = async {
                match protocol {
                    // A new epoch restarts the sequence numbers, and fences late batches.
                    TransactionProtocol::V1 if has_failed || has_gap => {
                        client.abort_with_new_epoch(cluster, identity).await
                    }
                    _ => client.end(cluster, protocol, identity, TransactionResult::Abort).await,
                }
            };
            identity = self.runtime.block_on(cancellation, abort).inspect_err(|error| {
                self.shared.state.lock().error = Some(error.clone());
            })?;
        }
        self.shared.start_next_transaction(identity);
        Ok(())
    }

    fn add_topic(&mut self, name: &str, cancellation: &Cancellation) -> Result<usize> {
        validate_topic_name(name)?;
        let cluster = &self.shared.cluster;
        let config = &cluster.config.produce;
        let creation = if config.creates_topics { TopicCreation::Allowed } else { TopicCreation::Disabled };
        let start_time = Instant::now();
        let attempt = || async {
            match cluster.refresh_metadata(Some(&[name]), creation).await?[name].clone() {
                Err(error) if error.kind() == ErrorKind::NotFound && start_time.elapsed() < MISSING_TOPIC_TIMEOUT => {
                    fail!(Connection, "{error}")
                }
                Err(error) if error.is_transient() => Err(error),
                result => Ok(result),
            }
        };
        let result = self.runtime.block_on(cancellation, cluster.retry(&format!("describing topic `{name}`"), attempt));
        let metadata = result.map_err(|error| error.with_topic(name))?.map_err(|error| {
            if let Some(code) = error.code() {
                return Error::from_topic_code(code, "WRITE", name);
            }
            let message =
                format!("topic `{name}`: it does not exist, and the broker does not create topics; create it first");
            Error::new(ErrorKind::NotFound, message).with_topic(name)
        })?;
        let mut state = self.shared.state.lock();
        let index = state.topics.len();
        state.topics.push(TopicState::new(name, &metadata, config.batch_bytes, Instant::now()));
        self.topic_indexes.insert(name.to_owned(), index);
        Ok(index)
    }

    /// Refreshes the metadata of a topic until it has `partition`.
    fn wait_for_partition(&self, topic_index: usize, partition: i32, cancellation: &Cancellation) -> Result<()> {
        let cluster = &self.shared.cluster;
        let name = self.shared.state.lock().topics[topic_index].name.clone();
        let attempt = || async {
            let topics = cluster.refresh_metadata(Some(&[&name]), TopicCreation::Disabled).await?;
            let topic = &mut self.shared.state.lock().topics[topic_index];
            topic.apply_metadata(&topics[&*name], Instant::now())?;
            if !usize::try_from(partition).is_ok_and(|index| index < topic.partitions.len()) {
                fail!(NotFound, "partition {partition} does not exist");
            }
            Ok(())
        };
        let result = self.runtime.block_on(cancellation, cluster.retry(&format!("topic `{name}`"), attempt));
        result.map_err(|error| error.with_partition(&name, partition))
    }
}

impl Shared {
    /// Changes the state, and wakes the caller and the sender.
    fn update<T>(&self, change: impl FnOnce(&mut ProduceState) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.has_progressed.notify_all();
        self.has_work.notify_one();
        result
    }

    fn apply_response(&self, plan: &ProducePlan, result: &Result<ProduceResponse>) {
        let Cluster { metadata, config, .. } = &*self.cluster;
        self.update(|state| state.apply_response(plan, result, &mut metadata.lock(), config, Instant::now()));
    }

    /// Waits until `condition` is true. Meanwhile batches are sent without lingering.
    fn drain_until(
        &self,
        state: &mut MutexGuard<'_, ProduceState>,
        cancellation: &Cancellation,
        condition: impl Fn(&ProduceState) -> Result<bool>,
    ) -> Result<()> {
        let mut wait = || {
            while !condition(state)? {
                if !std::mem::replace(&mut state.is_draining, true) {
                    self.has_work.notify_one();
                }
                self.has_progressed.wait_for(state, Cancellation::POLL_INTERVAL);
                // The check may block, as when it needs Python's lock.
                MutexGuard::unlocked(state, || cancellation.check())?;
            }
            Ok(())
        };
        let result = wait();
        state.is_draining = false;
        result
    }

    fn get_transaction(&self) -> Result<(&TransactionClient, TransactionProtocol, Sequence)> {
        let state = self.state.lock();
        match (&self.transactions, state.protocol, state.identity) {
            (Some(client), Some(protocol), Some(identity)) => Ok((client, protocol, identity)),
            _ => fail!(Config, "the producer has no transactional id"),
        }
    }

    /// Clears the state of a transaction that has ended. No request may be in flight.
    fn start_next_transaction(&self, identity: Sequence) {
        let mut state = self.state.lock();
        let has_new_epoch = state.identity.replace(identity) != Some(identity);
        for queue in state.iterate_queues() {
            queue.end_transaction();
        }
        if has_new_epoch {
            state.iterate_queues().for_each(PartitionQueue::reset_sequence);
        }
        state.buffered_bytes = 0;
        state.is_transaction_started = false;
        state.is_commit_pending = false;
        state.error = None;
    }
}

impl ProduceConfig {
    /// Returns true if no other setting conflicts with `is_idempotent`.
    pub(crate) fn allows_idempotence(&self) -> bool {
        self.acks == Acks::All && self.max_retries > 0 && self.max_in_flight <= MAX_IDEMPOTENT_IN_FLIGHT
    }
}

/// Rejects conflicting settings, and clamps the sizes so that a batch is within every limit.
fn normalize_config(config: &ProduceConfig) -> Result<ProduceConfig> {
    if config.is_idempotent && !config.allows_idempotence() {
        fail!(
            Config,
            "the `kafka.` options do not work together: `enable.idempotence` requires `acks=all`, `retries` above 0 and `max.in.flight.requests.per.connection` of at most {MAX_IDEMPOTENT_IN_FLIGHT}"
        );
    }
    if config.transaction.is_some() && !config.is_idempotent {
        fail!(Config, "the `kafka.` options do not work together: transactions require `enable.idempotence`");
    }
    let max_request_bytes = config.max_request_bytes.min(FetchConfig::MAX_RECEIVE_BYTES / 2);
    Ok(ProduceConfig {
        max_request_bytes,
        batch_bytes: config.batch_bytes.min(max_request_bytes),
        max_in_flight: config.max_in_flight.max(1),
        linger: config.linger.min(config.delivery_timeout / 2),
        ..config.clone()
    })
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("topics", &self.topic_indexes.keys()).finish_non_exhaustive()
    }
}
