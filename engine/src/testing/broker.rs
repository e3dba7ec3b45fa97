//! A broker in memory, which behaves like Kafka or like Pulsar.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{Fault, FaultInjector, ManualClock, Message, Operation, fetcher::MemoryFetcher, log::Log};
use crate::{
    Broker, BrokerKind, Capabilities, CommittedOffset, Error, ErrorKind, Fetcher, Listing, Partition, Position, Result,
    Seek, Split, Stop, SubscriptionState, TrimEvidence,
};

/// A [`Broker`] in memory. The methods that read or change a partition panic if it does not exist.
///
/// As Kafka it has offsets with gaps, topic ids and truncation. As Pulsar it has ledgers, batched entries, subscriptions
/// that retain messages, and trim evidence.
#[derive(Debug)]
pub struct MemoryBroker {
    kind: BrokerKind,
    clock: Arc<ManualClock>,
    faults: FaultInjector,
    pub(super) cluster: Mutex<Cluster>,
}

#[derive(Debug, Default)]
pub(super) struct Cluster {
    pub(super) logs: BTreeMap<Partition, Log>,
    pub(super) topic_ids: BTreeMap<Arc<str>, i64>,
    /// `None` selects every topic, as a pattern does.
    selected_topics: Option<Vec<String>>,
    /// The last ledger id or topic id.
    last_id: i64,
}

impl Cluster {
    fn allocate_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn allocate_ledger(&mut self) -> Position {
        Position::Message { ledger: self.allocate_id(), entry: 0, index: 0 }
    }

    fn is_selected(&self, topic: &str) -> bool {
        self.selected_topics.as_ref().is_none_or(|topics| topics.iter().any(|other| other == topic))
    }
}

impl MemoryBroker {
    /// Creates a broker with no topics, which selects every topic.
    pub fn new(kind: BrokerKind) -> Arc<Self> {
        Arc::new(Self { kind, clock: Arc::default(), faults: FaultInjector::default(), cluster: Mutex::default() })
    }

    /// Returns the clock that a stalled fetch advances. Pass it to [`Scanner::with_clock`](crate::Scanner::with_clock).
    pub fn clock(&self) -> &Arc<ManualClock> {
        &self.clock
    }

    /// Returns its fault injector.
    pub fn faults(&self) -> &FaultInjector {
        &self.faults
    }

    /// Selects only `topics`. Those that do not exist are listed as missing.
    pub fn select_topics(&self, topics: &[&str]) {
        self.cluster.lock().selected_topics = Some(topics.iter().map(ToString::to_string).collect());
    }

    /// Creates `topic`, or adds partitions to it until it has `partition_count`.
    pub fn create_topic(&self, topic: &str, partition_count: i32) {
        let mut cluster = self.cluster.lock();
        let topic_id = cluster.allocate_id();
        cluster.topic_ids.entry(topic.into()).or_insert(topic_id);
        for index in 0..partition_count {
            let start = if self.kind == BrokerKind::Kafka { Position::Offset(0) } else { cluster.allocate_ledger() };
            cluster.logs.entry(Partition::new(topic, index)).or_insert_with(|| Log::new(start));
        }
    }

    /// Deletes `topic` with its subscriptions.
    pub fn delete_topic(&self, topic: &str) {
        let mut cluster = self.cluster.lock();
        cluster.topic_ids.remove(topic);
        cluster.logs.retain(|partition, _| *partition.topic != *topic);
    }

    /// Appends each message as its own entry, and returns their positions.
    pub fn append(&self, partition: &Partition, messages: impl IntoIterator<Item = Message>) -> Vec<Position> {
        self.with_log(partition, |log| messages.into_iter().flat_map(|message| log.append_batch([message])).collect())
    }

    /// Appends the messages as one Pulsar entry or at consecutive offsets, and returns their positions.
    pub fn append_batch(&self, partition: &Partition, messages: impl IntoIterator<Item = Message>) -> Vec<Position> {
        self.with_log(partition, |log| log.append_batch(messages))
    }

    /// Appends a transaction marker: an offset or an entry that no consumer receives.
    pub fn append_marker(&self, partition: &Partition) {
        self.with_log(partition, |log| {
            log.append_batch([Message::new([])]);
            log.records.pop();
        });
    }

    /// Removes the messages at `positions` and leaves gaps, as compaction does.
    pub fn compact(&self, partition: &Partition, positions: &[Position]) {
        self.with_log(partition, |log| log.records.retain(|(position, _)| !positions.contains(position)));
    }

    /// Starts a new ledger, as Pulsar does when it loads a topic. On Kafka it has no effect.
    pub fn roll_ledger(&self, partition: &Partition) {
        if self.kind == BrokerKind::Pulsar {
            let ledger_start = self.cluster.lock().allocate_ledger();
            self.with_log(partition, |log| log.roll_ledger(ledger_start));
        }
    }

    /// Deletes the offsets or the closed ledgers before `end`, and returns their messages.
    ///
    /// Pulsar subscriptions move past them, as under a message TTL.
    pub fn delete_before(&self, partition: &Partition, end: Position) -> Vec<(Position, Message)> {
        self.with_log(partition, |log| log.delete_before(end))
    }

    /// Deletes all offsets, or the closed ledgers that no subscription retains, and returns their messages.
    pub fn apply_retention(&self, partition: &Partition) -> Vec<(Position, Message)> {
        self.with_log(partition, |log| log.delete_before(log.get_retention_floor()))
    }

    /// Deletes the messages from `end_offset` on, as an unclean leader election in Kafka does.
    pub fn truncate(&self, partition: &Partition, end_offset: i64) {
        self.with_log(partition, |log| {
            log.next = Position::Offset(end_offset);
            log.records.retain(|(position, _)| *position < log.next);
        });
    }

    /// Sets the result of [`Broker::fetch_committed_offset`].
    pub fn set_committed_offset(&self, partition: &Partition, offset: CommittedOffset) {
        self.with_log(partition, |log| log.committed_offset = Some(offset));
    }

    /// Returns the stored messages.
    pub fn list_messages(&self, partition: &Partition) -> Vec<(Position, Message)> {
        self.with_log(partition, |log| log.records.clone())
    }

    /// Returns each subscription with its committed offset or its mark-delete position.
    pub fn list_subscriptions(&self, partition: &Partition) -> BTreeMap<String, Position> {
        self.with_log(partition, |log| log.subscriptions.clone())
    }

    fn with_log<T>(&self, partition: &Partition, access: impl FnOnce(&mut Log) -> T) -> T {
        access(self.cluster.lock().logs.get_mut(partition).unwrap_or_else(|| panic!("{partition} does not exist")))
    }
}

impl Broker for MemoryBroker {
    fn capabilities(&self) -> Capabilities {
        let is_kafka = self.kind == BrokerKind::Kafka;
        Capabilities {
            kind: self.kind,
            first_position: if is_kafka { Position::Offset(0) } else { Position::Earliest },
            has_exact_time_lookup: is_kafka,
            subscription_retains_messages: !is_kafka,
        }
    }

    fn list_partitions(&self, stop: &Stop) -> Result<Listing> {
        stop.check()?;
        self.faults.run(Operation::ListPartitions, |fault| {
            let cluster = self.cluster.lock();
            let mut listing = Listing::default();
            if !matches!(fault, Some(Fault::StaleMetadata)) {
                for partition in cluster.logs.keys().filter(|partition| cluster.is_selected(&partition.topic)) {
                    let topic_id = (self.kind == BrokerKind::Kafka).then(|| cluster.topic_ids[&partition.topic]);
                    listing.partitions.push((partition.clone(), topic_id.map(|id| id.to_string())));
                }
            }
            for topic in cluster.selected_topics.iter().flatten() {
                if !listing.contains(&Partition::new(topic, 0)) {
                    listing.missing.push(Partition::new(topic, -1));
                }
            }
            Ok(listing)
        })
    }

    fn is_selected(&self, partition: &Partition) -> bool {
        self.cluster.lock().is_selected(&partition.topic)
    }

    fn resolve_positions(&self, requests: &[(Partition, Seek)], stop: &Stop) -> Result<Vec<Option<Position>>> {
        stop.check()?;
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        self.faults.run(Operation::ResolvePositions, |fault| {
            let is_stale = matches!(fault, Some(Fault::StaleMetadata));
            let cluster = self.cluster.lock();
            let resolve = |(partition, seek): &(Partition, Seek)| match cluster.logs.get(partition) {
                Some(log) if is_stale && *seek == Seek::Latest => Ok(Some(log.start)),
                Some(log) => Ok(log.resolve_position(*seek)),
                // Pulsar creates a partition on first use, so its adapter treats a missing one as empty.
                None if self.kind == BrokerKind::Pulsar => Ok(Some(Position::Earliest)),
                None => Err(Error::new(ErrorKind::NotFound, "it does not exist").at_partition(partition)),
            };
            requests.iter().map(resolve).collect()
        })
    }

    fn fetch(self: Arc<Self>, _splits: &[Split], _stop: &Stop) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(MemoryFetcher::new(self)))
    }

    fn get_subscription_name(&self, stream_id: &str) -> Option<String> {
        Some(format!("colstream-{stream_id}"))
    }

    fn commit_offsets(
        &self,
        subscription: &str,
        positions: &[(Partition, Position)],
        _state: SubscriptionState,
        stop: &Stop,
    ) -> Result<()> {
        stop.check()?;
        if positions.is_empty() {
            return Ok(());
        }
        self.faults.run(Operation::CommitOffsets, |_| {
            let mut cluster = self.cluster.lock();
            for (partition, next) in positions {
                if let Some(log) = cluster.logs.get_mut(partition) {
                    log.commit_offset(subscription, *next);
                }
            }
            Ok(())
        })
    }

    fn delete_subscription(&self, subscription: &str, partitions: &[Partition], _stop: &Stop) -> Result<bool> {
        let mut cluster = self.cluster.lock();
        let mut has_deleted = false;
        for partition in partitions {
            if let Some(log) = cluster.logs.get_mut(partition).filter(|log| log.has_ledgers()) {
                has_deleted |= log.subscriptions.remove(subscription).is_some();
            }
        }
        Ok(has_deleted)
    }

    fn fetch_committed_offset(&self, partition: &Partition, _stop: &Stop) -> Result<Option<CommittedOffset>> {
        Ok(self.cluster.lock().logs.get(partition).and_then(|log| log.committed_offset.clone()))
    }

    fn get_trim_evidence(&self, partition: &Partition, subscription: Option<&str>, _: &Stop) -> Result<TrimEvidence> {
        let cluster = self.cluster.lock();
        let Some(log) = cluster.logs.get(partition).filter(|log| log.has_ledgers()) else {
            return Ok(TrimEvidence::default());
        };
        let mark_delete = subscription.and_then(|name| log.subscriptions.get(name)).copied();
        Ok(TrimEvidence {
            last_written: log.last_written,
            mark_delete: mark_delete.filter(|position| !position.is_empty_ledger()),
        })
    }
}
