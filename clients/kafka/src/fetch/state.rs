//! Decides what to fetch from which broker, and what each response means. It has no socket and no clock.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use colstream_transport::RetryPolicy;
use kafka_protocol::{
    ResponseError,
    messages::{FetchResponse, fetch_response::PartitionData},
};
use parking_lot::Mutex;
use uuid::Uuid;

use super::{
    DataLoss, FetchRange, LossCause,
    request::{Entry, FetchPlan},
};
use crate::{
    Error, ErrorKind, FetchConfig, IsolationLevel, Result,
    error::check_code,
    net::{Leader, MetadataCache, Reply, TopicMetadata},
    records::{AbortedTransactions, LogSlice, Malformed, scan_log},
};

/// How long a topic must be missing or have another id, since brokers receive new metadata one after another.
const DELETION_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// The assumed size of an offset until a response shows it.
const INITIAL_BYTES_PER_OFFSET: usize = 1 << 10;
const MIN_PARTITION_BYTES: usize = 16 << 10;
const MAX_EPOCH_ATTEMPTS: u32 = 4;

/// For each topic and partition, where the last finished range ended. A range that starts there detects a truncation.
pub(crate) type EpochCache = Arc<Mutex<HashMap<(Arc<str>, i32), EpochEnd>>>;

#[derive(Clone, Copy)]
pub(crate) struct EpochEnd {
    topic_id: Option<Uuid>,
    next_offset: i64,
    leader_epoch: i32,
}

pub(super) struct FetchState {
    pub(super) ranges: Arc<[FetchRange]>,
    partitions: Vec<PartitionState>,
    /// The unfinished ranges. Those that received records least recently are first.
    order: Vec<usize>,
    busy_nodes: HashSet<i32>,
    epochs: EpochCache,
    config: FetchConfig,
    backoff: RetryPolicy,
    /// The topics whose metadata is missing or stale.
    stale_topics: BTreeSet<Arc<str>>,
    /// The latest observed size of an offset, for partitions that have no estimate of their own.
    bytes_per_offset: usize,
    /// The driver takes these.
    pub(super) losses: Vec<DataLoss>,
    pub(super) ranges_to_check: Vec<usize>,
    pub(super) last_error: Option<Error>,
}

struct PartitionState {
    next_offset: i64,
    last_fetched_epoch: Option<i32>,
    topic_id: Option<Uuid>,
    /// Whether a fetch or an offset lookup is in flight.
    is_busy: bool,
    failure_count: u32,
    retry_time: Option<Instant>,
    missing_since: Option<Instant>,
    bytes_per_offset: Option<usize>,
    max_batch_bytes: usize,
}

impl FetchState {
    pub(super) fn new(
        ranges: Arc<[FetchRange]>,
        epochs: EpochCache,
        config: FetchConfig,
        backoff: RetryPolicy,
    ) -> Self {
        let create_state = |range: &FetchRange| {
            let previous = epochs.lock().get(&(range.topic.clone(), range.partition)).copied();
            let previous =
                previous.filter(|end| end.next_offset == range.offsets.start && end.topic_id == range.topic_id);
            PartitionState {
                next_offset: range.offsets.start,
                last_fetched_epoch: previous.map(|end| end.leader_epoch),
                topic_id: range.topic_id,
                is_busy: false,
                failure_count: 0,
                retry_time: None,
                missing_since: None,
                bytes_per_offset: None,
                max_batch_bytes: 0,
            }
        };
        Self {
            partitions: ranges.iter().map(create_state).collect(),
            order: (0..ranges.len()).collect(),
            ranges,
            busy_nodes: HashSet::new(),
            epochs,
            config,
            backoff,
            stale_topics: BTreeSet::new(),
            bytes_per_offset: INITIAL_BYTES_PER_OFFSET,
            losses: Vec::new(),
            ranges_to_check: Vec::new(),
            last_error: None,
        }
    }

    /// It is current after [`Self::plan_fetches`].
    pub(super) fn is_finished(&self) -> bool {
        self.order.is_empty()
    }

    /// Returns the earliest time after `now` at which a backoff ends.
    pub(super) fn get_next_retry_time(&self, now: Instant) -> Option<Instant> {
        self.order.iter().filter_map(|&index| self.partitions[index].retry_time).filter(|&time| time > now).min()
    }

    pub(super) fn take_stale_topics(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.stale_topics).into_iter().collect()
    }

    /// Returns a request for each broker that has none in flight and leads a partition that is ready.
    pub(super) fn plan_fetches(&mut self, metadata: &MetadataCache, now: Instant) -> Vec<FetchPlan> {
        self.order.retain(|&index| self.partitions[index].next_offset < self.ranges[index].offsets.end);
        let mut plans = BTreeMap::<i32, FetchPlan>::new();
        for index in self.order.clone() {
            let state = &self.partitions[index];
            if state.is_busy || state.retry_time.is_some_and(|time| time > now) {
                continue;
            }
            let Some(leader) = self.find_leader(index, metadata) else {
                self.schedule_retry(index, now);
                self.stale_topics.insert(self.ranges[index].topic.clone());
                continue;
            };
            if self.busy_nodes.contains(&leader.node_id) {
                continue;
            }
            let plan = plans.entry(leader.node_id).or_default();
            // The broker looks up every requested partition, even once the response is full.
            if plan.max_bytes / 2 < self.config.max_bytes || plan.entries.is_empty() {
                let entry = self.create_entry(index, leader);
                plan.max_bytes = plan.max_bytes.saturating_add(entry.max_bytes);
                plan.entries.push(entry);
                self.partitions[index].is_busy = true;
            }
        }
        self.busy_nodes.extend(plans.keys());
        let finish =
            |(node_id, plan): (i32, FetchPlan)| FetchPlan { node_id, max_bytes: self.config.max_bytes, ..plan };
        plans.into_iter().map(finish).collect()
    }

    fn find_leader(&mut self, index: usize, metadata: &MetadataCache) -> Option<Leader> {
        let (range, state) = (&self.ranges[index], &mut self.partitions[index]);
        let topic = metadata.get_topic(&range.topic).filter(|topic| topic.has_id(state.topic_id))?;
        state.topic_id = state.topic_id.or(topic.id);
        metadata.get_leader(topic, range.partition)
    }

    /// Requests little more than the range needs, in whole batches, since a batch that is cut off is fetched again.
    fn create_entry(&self, index: usize, leader: Leader) -> Entry {
        let (range, state) = (&self.ranges[index], &self.partitions[index]);
        let offset_count = usize::try_from(range.offsets.end.abs_diff(state.next_offset)).unwrap_or(usize::MAX);
        let estimate = offset_count.saturating_mul(state.bytes_per_offset.unwrap_or(self.bytes_per_offset));
        let limit = self.config.max_partition_bytes.min(self.config.max_bytes);
        let batch_bytes = state.max_batch_bytes.max(1);
        let max_bytes = estimate.saturating_add(estimate / 8 + batch_bytes).max(MIN_PARTITION_BYTES).min(limit);
        Entry {
            range_index: index,
            topic: range.topic.clone(),
            topic_id: state.topic_id,
            partition: range.partition,
            offset: state.next_offset,
            leader_epoch: leader.epoch,
            last_fetched_epoch: state.last_fetched_epoch,
            max_bytes: (max_bytes / batch_bytes).max(1) * batch_bytes,
        }
    }

    /// Applies the result of `plan`. The records that precede an error are appended to `logs` too.
    pub(super) fn apply_response(
        &mut self,
        plan: &FetchPlan,
        result: Result<&Reply<FetchResponse>>,
        metadata: &mut MetadataCache,
        logs: &mut Vec<LogSlice>,
        now: Instant,
    ) -> Result<()> {
        self.busy_nodes.remove(&plan.node_id);
        for entry in &plan.entries {
            self.partitions[entry.range_index].is_busy = false;
        }
        let reply = match result.and_then(|reply| check_code(reply.body.error_code).map(|()| reply)) {
            Ok(reply) => reply,
            Err(error) => {
                let first = &plan.entries[0];
                let error =
                    error.with_context(format_args!("fetching topic `{}`", first.topic)).with_topic(&first.topic);
                return plan
                    .entries
                    .iter()
                    .try_for_each(|entry| self.retry_or_fail(entry.range_index, error.clone(), now));
            }
        };
        for endpoint in &reply.body.node_endpoints {
            metadata.add_broker(endpoint.node_id.0, &endpoint.host, endpoint.port);
        }
        let mut advanced = HashSet::new();
        for (index, data) in plan.match_response(&reply.body, reply.version) {
            let previous_offset = self.partitions[index].next_offset;
            match ResponseError::try_from_code(data.error_code) {
                Some(code) => self.apply_error(index, code, data, metadata, now)?,
                None if data.diverging_epoch.end_offset >= 0 => self.apply_divergence(index, data, now),
                None => logs.extend(self.apply_records(index, data, &reply.frame)),
            }
            if self.partitions[index].next_offset > previous_offset {
                advanced.insert(index);
            }
        }
        self.order.sort_by_key(|index| advanced.contains(index));
        // Without a backoff, a response that moves nothing would be requested again in a busy loop.
        if advanced.is_empty() {
            for entry in &plan.entries {
                if self.partitions[entry.range_index].retry_time.is_none_or(|time| time < now) {
                    self.schedule_retry(entry.range_index, now);
                }
            }
        }
        Ok(())
    }

    fn apply_records(&mut self, index: usize, data: &PartitionData, frame: &Bytes) -> Option<LogSlice> {
        let (range, state) = (&self.ranges[index], &mut self.partitions[index]);
        let offsets = state.next_offset..range.offsets.end;
        let Some(log) = data.records.as_deref().filter(|log| !log.is_empty()) else {
            // A new leader's high watermark may lag, so only an offset lookup shows whether the log was truncated.
            if (0..=state.next_offset).contains(&data.high_watermark) {
                self.start_check(index);
            }
            return None;
        };
        let scan = scan_log(log, &offsets);
        state.max_batch_bytes = scan.max_batch_bytes;
        if scan.next_offset > offsets.start {
            let offset_count = usize::try_from(scan.offset_count).unwrap_or(usize::MAX).max(1);
            self.bytes_per_offset = scan.len.div_ceil(offset_count);
            state.bytes_per_offset = Some(self.bytes_per_offset);
            state.next_offset = scan.next_offset;
            state.last_fetched_epoch = scan.leader_epoch;
            state.failure_count = 0;
            state.missing_since = None;
            if let Some(leader_epoch) = scan.leader_epoch.filter(|_| scan.next_offset == offsets.end) {
                let end = EpochEnd { topic_id: range.topic_id, next_offset: offsets.end, leader_epoch };
                self.epochs.lock().insert((range.topic.clone(), range.partition), end);
            }
        } else if scan.error.is_none() {
            return None;
        }
        let mut aborted = Vec::new();
        if self.config.isolation_level == IsolationLevel::ReadCommitted {
            let transactions = data.aborted_transactions.iter().flatten();
            aborted.extend(transactions.map(|transaction| (transaction.first_offset, transaction.producer_id.0)));
        }
        // `log` is a slice of `frame`.
        let start = log.as_ptr().addr() - frame.as_ptr().addr();
        let aborted = AbortedTransactions::new(aborted);
        Some(LogSlice { range_index: index, bytes: start..start + scan.len, offsets, aborted, scan })
    }

    fn apply_divergence(&mut self, index: usize, data: &PartitionData, now: Instant) {
        let state = &mut self.partitions[index];
        let next_offset = state.next_offset;
        if state.last_fetched_epoch.take().is_none() {
            return self.schedule_retry(index, now);
        }
        let cause = LossCause::Truncation { end_offset: data.diverging_epoch.end_offset.min(next_offset) };
        self.report_loss(index, next_offset, cause);
    }

    fn apply_error(
        &mut self,
        index: usize,
        code: ResponseError,
        data: &PartitionData,
        metadata: &mut MetadataCache,
        now: Instant,
    ) -> Result<()> {
        let range = &self.ranges[index];
        let offset = self.partitions[index].next_offset;
        let leader = Leader { node_id: data.current_leader.leader_id.0, epoch: data.current_leader.leader_epoch };
        match code {
            ResponseError::OffsetOutOfRange => self.start_check(index),
            ResponseError::CorruptMessage | ResponseError::UnsupportedCompressionType => {
                return Err(range.locate_error(Malformed::new(
                    index,
                    offset,
                    format_args!("the broker reported {code}"),
                )));
            }
            // The partition is fetched from its new leader with no backoff.
            _ if code.is_retriable() && metadata.update_leader(&range.topic, range.partition, leader) => {
                self.partitions[index].retry_time = Some(now);
            }
            _ => {
                let error = Error::from_topic_code(code, "READ", &range.topic);
                self.retry_or_fail(
                    index,
                    error.with_partition(&range.topic, range.partition).with_offset(offset),
                    now,
                )?;
            }
        }
        Ok(())
    }

    /// Applies the start and the end of a partition's log, which were looked up because a fetch returned no records.
    pub(super) fn apply_log_bounds(&mut self, index: usize, bounds: Result<(i64, i64)>, now: Instant) -> Result<()> {
        let state = &mut self.partitions[index];
        state.is_busy = false;
        let range_end = self.ranges[index].offsets.end;
        match bounds {
            Ok((start_offset, _)) if state.next_offset < start_offset => {
                self.report_loss(index, start_offset.min(range_end), LossCause::Retention { start_offset })
            }
            Ok((_, end_offset)) if end_offset <= state.next_offset => {
                self.report_loss(index, range_end, LossCause::Truncation { end_offset })
            }
            Ok(_) => {
                // A broker also reports an epoch that it has no record of as an offset out of range.
                if state.failure_count >= MAX_EPOCH_ATTEMPTS {
                    state.last_fetched_epoch = None;
                }
                self.schedule_retry(index, now);
            }
            Err(error) => self.retry_or_fail(index, error, now)?,
        }
        Ok(())
    }

    /// Applies a refresh of the metadata, which may show that a topic was deleted.
    pub(super) fn apply_metadata(
        &mut self,
        result: Result<HashMap<String, Result<Arc<TopicMetadata>>>>,
        now: Instant,
    ) -> Result<()> {
        let topics = match result {
            Ok(topics) => topics,
            Err(error) => return self.record_error(error),
        };
        for index in self.order.clone() {
            let (range, state) = (&self.ranges[index], &mut self.partitions[index]);
            let exists = match topics.get(&*range.topic) {
                None => continue,
                Some(Ok(topic)) => topic.has_id(state.topic_id) && topic.has_partition(range.partition),
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => false,
                Some(Err(error)) => {
                    self.record_error(error.clone())?;
                    continue;
                }
            };
            if exists {
                state.missing_since = None;
                // The first backoff was only the wait for this metadata.
                if state.failure_count == 1 {
                    state.retry_time = None;
                }
            } else if now - *state.missing_since.get_or_insert(now) >= DELETION_GRACE_PERIOD
                && !state.is_busy
                && state.next_offset < range.offsets.end
            {
                self.report_loss(index, range.offsets.end, LossCause::TopicDeleted);
            }
        }
        Ok(())
    }

    fn start_check(&mut self, index: usize) {
        self.partitions[index].is_busy = true;
        self.ranges_to_check.push(index);
    }

    fn report_loss(&mut self, range_index: usize, resume_offset: i64, cause: LossCause) {
        let state = &mut self.partitions[range_index];
        state.next_offset = resume_offset;
        state.last_fetched_epoch = None;
        self.losses.push(DataLoss { range_index, resume_offset, cause });
    }

    fn retry_or_fail(&mut self, index: usize, error: Error, now: Instant) -> Result<()> {
        self.record_error(error)?;
        self.stale_topics.insert(self.ranges[index].topic.clone());
        self.schedule_retry(index, now);
        Ok(())
    }

    /// Returns `error` unless a retry may succeed. Only metadata shows whether a topic is missing for good.
    fn record_error(&mut self, error: Error) -> Result<()> {
        let is_retryable = error.is_transient()
            || error.kind() == ErrorKind::NotFound
            || error.code() == Some(ResponseError::UnknownServerError);
        if !is_retryable {
            return Err(error);
        }
        self.last_error = Some(error);
        Ok(())
    }

    fn schedule_retry(&mut self, index: usize, now: Instant) {
        let state = &mut self.partitions[index];
        state.failure_count = state.failure_count.saturating_add(1);
        state.retry_time = Some(now + self.backoff.get_backoff(state.failure_count));
    }
}
