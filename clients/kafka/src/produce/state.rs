//! The unacknowledged records of a producer, and the requests that send them. It has no socket and no clock.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use kafka_protocol::messages::ProduceResponse;
use uuid::Uuid;

use super::{
    queue::{Outcome, PartitionQueue, Readiness},
    request::{Entry, ProducePlan, convert_response},
    transaction::TransactionProtocol,
};
use crate::{
    ClientConfig, Error, ErrorKind, Result,
    error::fail,
    net::{LATEST_VERSION, Leader, MetadataCache, TopicMetadata},
    records::Sequence,
};

/// How long a topic may be missing, since its creation is asynchronous and brokers learn of it one after another.
pub(super) const MISSING_TOPIC_TIMEOUT: Duration = Duration::from_secs(10);
/// It keeps the responses in flight within the socket buffers, so that a write never waits for a read.
const MAX_REQUEST_PARTITIONS: usize = 500;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub(super) struct ProduceState {
    pub(super) topics: Vec<TopicState>,
    /// The producer id and epoch, with sequence number 0. `None` without idempotence.
    pub(super) identity: Option<Sequence>,
    /// `None` without transactions.
    pub(super) protocol: Option<TransactionProtocol>,
    /// Whether the coordinator may know of the current transaction.
    pub(super) is_transaction_started: bool,
    /// Whether a commit has an unknown outcome, so that a new record might be in no transaction.
    pub(super) is_commit_pending: bool,
    /// The uncompressed size of all batches.
    pub(super) buffered_bytes: usize,
    pub(super) acknowledged_count: u64,
    /// Whether the caller waits, so that no batch will get more records.
    pub(super) is_draining: bool,
    /// The first permanent failure. No batch is sent after it, since later records would leave a gap.
    pub(super) error: Option<Error>,
    pub(super) last_retried_error: Option<Error>,
    /// The number of requests in flight to each broker.
    in_flight_counts: HashMap<i32, usize>,
    /// Whether partitions are being added to the transaction.
    pub(super) is_adding_partitions: bool,
}

pub(super) struct TopicState {
    pub(super) name: Arc<str>,
    pub(super) id: Option<Uuid>,
    pub(super) partitions: Vec<PartitionQueue>,
    pub(super) batch_bytes: usize,
    /// The partition that receives the records whose key is not hashed.
    pub(super) sticky_partition: usize,
    pub(super) refresh_time: Instant,
    /// Whether a batch needs newer metadata.
    pub(super) is_stale: bool,
    missing_since: Option<Instant>,
}

/// The creation time of the next batch, the topic index and the partition.
type ReadyQueue = (Instant, usize, i32);

/// The result of [`ProduceState::plan_requests`].
#[derive(Default)]
pub(super) struct Work {
    pub(super) requests: Vec<ProducePlan>,
    /// The topic index and the partition of the batches that wait to be added to the transaction.
    pub(super) partitions_to_add: Vec<(usize, i32)>,
    /// When a linger, a backoff or a delivery timeout ends.
    pub(super) wakeup_time: Option<Instant>,
}

impl TopicState {
    pub(super) fn new(name: &str, metadata: &TopicMetadata, batch_bytes: usize, now: Instant) -> Self {
        let mut topic = Self {
            name: name.into(),
            id: metadata.id,
            partitions: Vec::new(),
            batch_bytes,
            sticky_partition: fastrand::usize(..metadata.leaders.len()),
            refresh_time: now,
            is_stale: false,
            missing_since: None,
        };
        topic.partitions.resize_with(metadata.leaders.len(), PartitionQueue::default);
        topic
    }

    /// Applies a refresh of the metadata. An error is permanent.
    pub(super) fn apply_metadata(&mut self, result: &Result<Arc<TopicMetadata>>, now: Instant) -> Result<()> {
        match result {
            Ok(metadata) if metadata.has_id(self.id) => {
                let partition_count = metadata.leaders.len().max(self.partitions.len());
                self.partitions.resize_with(partition_count, PartitionQueue::default);
                self.refresh_time = now;
                self.missing_since = None;
            }
            Err(error) if error.is_transient() => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.clone()),
            _ if now - *self.missing_since.get_or_insert(now) < MISSING_TOPIC_TIMEOUT => {}
            _ => {
                let message =
                    format!("topic `{}` was deleted while it was written, with the messages so far", self.name);
                return Err(Error::new(ErrorKind::NotFound, message).with_topic(&self.name));
            }
        }
        Ok(())
    }

    /// Returns true if the last batch of `partition` accepts `size` more bytes.
    #[inline]
    pub(super) fn has_space(&self, partition: usize, size: usize) -> bool {
        let open_batch = self.partitions[partition].unsealed.back();
        open_batch.is_some_and(|batch| batch.builder.size() + size <= self.batch_bytes)
    }

    /// Moves to the next partition that has a leader, or to the next one if none has, and returns it.
    pub(super) fn advance_sticky_partition(&mut self, metadata: &MetadataCache) -> usize {
        let count = self.partitions.len();
        let topic = metadata.get_topic(&self.name);
        let has_leader =
            |index: usize| topic.and_then(|topic| metadata.get_leader(topic, index.try_into().ok()?)).is_some();
        let mut candidates = (1..=count).map(|step| (self.sticky_partition + step) % count);
        self.sticky_partition =
            candidates.find(|&index| has_leader(index)).unwrap_or((self.sticky_partition + 1) % count);
        self.sticky_partition
    }
}

impl ProduceState {
    pub(super) fn has_requests_in_flight(&self) -> bool {
        self.is_adding_partitions || self.in_flight_counts.values().any(|&count| count > 0)
    }

    pub(super) fn check_not_failed(&self) -> Result<()> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn check_no_pending_commit(&self) -> Result<()> {
        if self.is_commit_pending {
            fail!(Config, "the outcome of the last commit is unknown; call `commit_transaction` again");
        }
        Ok(())
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        self.check_not_failed()?;
        self.check_no_pending_commit()
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    pub(super) fn iterate_queues(&mut self) -> impl Iterator<Item = &mut PartitionQueue> {
        self.topics.iter_mut().flat_map(|topic| &mut topic.partitions)
    }

    /// Returns the requests that can be sent now, at most one for each broker, and marks their batches as in flight.
    pub(super) fn plan_requests(&mut self, metadata: &MetadataCache, config: &ClientConfig, now: Instant) -> Work {
        let mut work = Work::default();
        let ready = match self.find_ready_partitions(metadata, config, now, &mut work) {
            Ok(ready) => ready,
            Err(error) => {
                self.fail(error);
                return Work::default();
            }
        };
        for (node_id, mut partitions) in ready {
            let in_flight_count = self.in_flight_counts.entry(node_id).or_default();
            if *in_flight_count >= config.produce.max_in_flight {
                continue;
            }
            *in_flight_count += 1;
            // The oldest batches are first, so that no partition starves.
            partitions.sort_unstable();
            let mut entries = Vec::new();
            let mut request_bytes = 0;
            for (_, topic_index, partition) in partitions.into_iter().take(MAX_REQUEST_PARTITIONS) {
                let topic = &mut self.topics[topic_index];
                let queue = &mut topic.partitions[partition.unsigned_abs() as usize];
                request_bytes += queue.get_next_size();
                if request_bytes > config.produce.max_request_bytes && !entries.is_empty() {
                    break;
                }
                if let Some((batch_id, batch)) = queue.send_next(node_id, self.identity, &config.produce) {
                    entries.push(Entry {
                        topic_index,
                        topic: topic.name.clone(),
                        topic_id: topic.id,
                        partition,
                        batch_id,
                        batch,
                    });
                }
            }
            entries.sort_by_key(|entry| entry.topic_index);
            self.is_transaction_started = true;
            let max_version = self.protocol.map_or(LATEST_VERSION, TransactionProtocol::get_max_produce_version);
            work.requests.push(ProducePlan { node_id, entries, max_version });
        }
        work
    }

    /// Returns for each broker the queues that can send.
    fn find_ready_partitions(
        &mut self,
        metadata: &MetadataCache,
        config: &ClientConfig,
        now: Instant,
        work: &mut Work,
    ) -> Result<BTreeMap<i32, Vec<ReadyQueue>>> {
        let mut ready = BTreeMap::<_, Vec<_>>::new();
        if self.error.is_some() {
            return Ok(ready);
        }
        let linger = if self.is_draining { Duration::ZERO } else { config.produce.linger };
        let mut wake_at =
            |time: Instant| work.wakeup_time = Some(work.wakeup_time.map_or(time, |other| other.min(time)));
        for (topic_index, topic) in self.topics.iter_mut().enumerate() {
            let topic_metadata = metadata.get_topic(&topic.name).filter(|metadata| metadata.has_id(topic.id));
            for (queue, partition) in topic.partitions.iter().zip(0..) {
                let Some(creation_time) = queue.get_oldest_creation_time() else { continue };
                match creation_time.checked_add(config.produce.delivery_timeout) {
                    Some(deadline) if deadline <= now => {
                        return Err(build_timeout_error(
                            &topic.name,
                            partition,
                            config,
                            self.last_retried_error.as_ref(),
                        ));
                    }
                    Some(deadline) => wake_at(deadline),
                    None => {}
                }
                if self.protocol == Some(TransactionProtocol::V1) && !queue.is_in_transaction {
                    work.partitions_to_add.push((topic_index, partition));
                    continue;
                }
                let Some(leader) = topic_metadata.and_then(|topic| metadata.get_leader(topic, partition)) else {
                    topic.is_stale = true;
                    continue;
                };
                match queue.get_readiness(leader.node_id, linger, now) {
                    Readiness::Now => {
                        let age = queue.get_next_creation_time().unwrap_or(creation_time);
                        ready.entry(leader.node_id).or_default().push((age, topic_index, partition));
                    }
                    Readiness::At(time) => wake_at(time),
                    Readiness::Blocked => {}
                }
            }
        }
        Ok(ready)
    }

    /// Applies the result of `plan`.
    pub(super) fn apply_response(
        &mut self,
        plan: &ProducePlan,
        result: &Result<ProduceResponse>,
        metadata: &mut MetadataCache,
        config: &ClientConfig,
        now: Instant,
    ) {
        self.in_flight_counts.entry(plan.node_id).and_modify(|count| *count -= 1);
        for endpoint in result.iter().flat_map(|response| &response.node_endpoints) {
            metadata.add_broker(endpoint.node_id.0, &endpoint.host, endpoint.port);
        }
        for entry in &plan.entries {
            let omitted = || Error::new(ErrorKind::Connection, "the response omits the partition");
            let response = result
                .as_ref()
                .map_err(Error::clone)
                .and_then(|response| entry.find_response(response).ok_or_else(omitted));
            let mut has_new_leader = false;
            let outcome = match response {
                Ok(response) => {
                    let hint = &response.current_leader;
                    let leader = Leader { node_id: hint.leader_id.0, epoch: hint.leader_epoch };
                    has_new_leader = metadata.update_leader(&entry.topic, entry.partition, leader);
                    convert_response(&entry.topic, response)
                }
                Err(error) => Outcome::Failed {
                    error: error.with_context(format_args!("topic `{}`", entry.topic)),
                    log_start_offset: -1,
                },
            };
            let topic = &mut self.topics[entry.topic_index];
            if let Outcome::Failed { error, .. } = &outcome
                && (error.is_transient() || error.kind() == ErrorKind::NotFound)
            {
                tracing::debug!("a batch is retried: {error}");
                topic.is_stale |= !has_new_leader;
                self.last_retried_error = Some(error.clone());
            }
            let queue = &mut topic.partitions[entry.partition.unsigned_abs() as usize];
            let previous_bytes = queue.count_bytes();
            let result = queue.apply_outcome(entry.batch_id, outcome, &mut topic.batch_bytes, config, now);
            if has_new_leader {
                queue.retry_now();
            }
            self.buffered_bytes = self.buffered_bytes + queue.count_bytes() - previous_bytes;
            match result {
                Ok(record_count) => self.acknowledged_count += record_count,
                Err(error) if error.code().is_none() && error.kind() == ErrorKind::RejectedRecord => {
                    let error = error.with_context(format_args!("topic `{}`", entry.topic));
                    self.fail(error.with_partition(&entry.topic, entry.partition));
                }
                Err(error) => self.fail(error.with_partition(&entry.topic, entry.partition)),
            }
        }
    }
}

fn build_timeout_error(topic: &str, partition: i32, config: &ClientConfig, last_error: Option<&Error>) -> Error {
    let millis = config.produce.delivery_timeout.as_millis();
    let cause = last_error.map_or_default(|error| format!("; last error: {error}"));
    let message = format!(
        "topic `{topic}` partition {partition}: delivery timed out after {millis} ms (`kafka.delivery.timeout.ms`), \
         and unacknowledged messages may still have been stored{cause}"
    );
    Error::new(ErrorKind::Connection, message).with_partition(topic, partition)
}
