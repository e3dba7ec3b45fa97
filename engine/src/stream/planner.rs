//! The micro-batch planner, which both `Stream` and Spark use.

use std::time::{Duration, Instant};

use super::backlog::{Discovery, Observation, PositionMap};
use crate::{CheckpointState, ErrorKind, OffsetSpec, Partition, Position, Result, Scanner, Split, plan::limit_offsets};

/// The first backoff of an idle source, which then doubles.
const INITIAL_BACKOFF: Duration = Duration::from_millis(10);
/// The time for which an idle source counts as caught up.
const MAX_OBSERVATION_AGE: Duration = Duration::from_secs(1);

/// How the planned micro-batches are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Execution {
    /// The planning process reads the splits, and may end a micro-batch after any message.
    Local,
    /// Other processes read the range between two stored states, possibly more than once.
    Distributed,
}

impl Execution {
    fn max_backoff(self) -> Duration {
        match self {
            Self::Local => Duration::from_millis(250),
            // Spark polls an idle source every 10 ms, and each poll is a request for each partition.
            Self::Distributed => Duration::from_millis(50),
        }
    }

    fn min_listing_interval(self) -> Duration {
        match self {
            Self::Local => self.max_backoff(),
            Self::Distributed => Duration::ZERO,
        }
    }
}

/// Whether the configured limits of a trigger apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RateLimits {
    /// They apply.
    Apply,
    /// The micro-batch contains all available messages.
    Ignore,
}

/// Decides the ranges of each micro-batch: it discovers partitions, detects loss and applies the rate limits.
#[derive(Debug)]
pub struct MicroBatchPlanner {
    scanner: Scanner,
    execution: Execution,
    is_available_now: bool,
    /// The latest positions at the last lookup. Under `is_available_now` they are looked up once.
    end_positions: Option<PositionMap>,
    last_listing: Option<Instant>,
    last_trigger: Option<Instant>,
    idle: Option<Idle>,
}

/// The last plan was empty.
#[derive(Debug, Clone, Copy)]
struct Idle {
    planned_at: Instant,
    backoff: Duration,
    /// It is `Stale` if the plan was empty because a lookup failed, or if it skipped a deleted range.
    observation: Observation,
}

impl MicroBatchPlanner {
    /// Creates a planner. Fails if the configuration of `scanner` is not valid for a stream.
    pub fn new(scanner: Scanner, execution: Execution) -> Result<Self> {
        scanner.check_stream_config()?;
        Ok(Self {
            scanner,
            execution,
            is_available_now: false,
            end_positions: None,
            last_listing: None,
            last_trigger: None,
            idle: None,
        })
    }

    /// Ends the stream at the latest positions as of the next lookup.
    pub fn set_available_now(&mut self) {
        if !self.is_available_now {
            self.is_available_now = true;
            self.end_positions = None;
        }
    }

    /// Resolves the configured start of a new distributed stream, which defaults to the latest positions.
    pub fn resolve_initial_state(&self) -> Result<CheckpointState> {
        Ok(self.add_subscription(self.scanner.resolve_initial_state(OffsetSpec::Latest)?))
    }

    /// Returns the state of a new stream, with no partitions.
    pub fn create_empty_state(&self) -> CheckpointState {
        self.add_subscription(self.scanner.create_empty_state())
    }

    /// Returns the latest positions as of the last plan, or `None` before the first.
    pub fn get_end_positions(&self) -> Option<Vec<(Partition, Position)>> {
        Some(self.end_positions.clone()?.into_iter().collect())
    }

    /// Returns a state at the latest positions, with the identity of `initial` or else a new one.
    pub fn resolve_latest_state(&self, initial: Option<CheckpointState>) -> Result<CheckpointState> {
        let mut state = initial.unwrap_or_else(|| self.create_empty_state());
        self.scanner.discover_partitions(&mut state)?;
        for (partition, end) in self.scanner.fetch_end_positions(&state)? {
            state.set_position(&partition, end);
        }
        Ok(state)
    }

    /// Returns the state at the end of the micro-batch after `start`. It equals `start` if there is nothing to read.
    pub fn plan_end(&mut self, start: &CheckpointState, limits: RateLimits) -> Result<CheckpointState> {
        self.scanner.check_state(start)?;
        self.wait_for_backoff(Duration::MAX)?;
        let mut end = start.clone();
        // A retaining subscription stays with its checkpoint. Otherwise it follows the options of this run.
        if end.subscription.is_none() || !self.scanner.broker.capabilities().subscription_retains_messages {
            end = self.add_subscription(end);
        }
        // After a partial discovery the micro-batch is empty, so that `is_available_now` includes the recreated topics.
        if self.discover_partitions(&mut end)? && self.last_listing.is_none() {
            return Ok(end);
        }
        for range in self.plan_ranges(&mut end, limits)? {
            end.set_position(&range.partition, range.end);
        }
        Ok(end)
    }

    /// Returns the ranges from `start` to `end`, which are the same whenever the micro-batch is replayed.
    pub fn get_ranges_between(&self, start: &CheckpointState, end: &CheckpointState) -> Result<Vec<Split>> {
        let scanner = &self.scanner;
        scanner.check_state(start)?;
        // Within one run, `plan_end` has already reported the deleted partitions.
        if !start.has_same_id(end) {
            self.report_deleted_partitions(start, end)?;
        }
        let mut ranges = Vec::new();
        for (partition, partition_end) in &end.partitions {
            let is_recreated = scanner.check_recreated(start, partition, partition_end.topic_id.as_deref())?;
            let stored = start.partitions.get(partition).filter(|_| !is_recreated);
            let next = stored.map_or(scanner.broker.capabilities().first_position, |stored| stored.next);
            if partition_end.next < next && partition_end.next != Position::Earliest {
                scanner.report_gap(partition, next, partition_end.next)?;
            }
            let min_time = stored.map_or(start.min_time, |stored| stored.min_time);
            let range = Split::for_stream(partition.clone(), next, partition_end.next, min_time)
                .with_topic_id(partition_end.topic_id.as_deref());
            if !range.is_empty() {
                ranges.push(range.with_acknowledged(stored.map_or(&[], |stored| &stored.acknowledged)));
            }
        }
        Ok(ranges)
    }

    /// Reports each partition that `start` has and `end` lacks as a loss.
    pub fn report_deleted_partitions(&self, start: &CheckpointState, end: &CheckpointState) -> Result<()> {
        for partition in start.partitions.keys().filter(|partition| !end.partitions.contains_key(partition)) {
            self.scanner.report_deleted_partition(partition)?;
        }
        Ok(())
    }

    /// Records that the partitions of `state` were just listed. Under `is_available_now` it fixes their end positions.
    pub(super) fn start_at(&mut self, state: &CheckpointState) -> Result<()> {
        self.last_listing = Some(self.scanner.clock.now());
        if self.is_available_now {
            self.end_positions = Some(self.scanner.fetch_end_positions(state)?);
        }
        Ok(())
    }

    /// Waits until the next plan is due or a message arrives. Returns false if `timeout` elapses first.
    pub(super) fn wait_for_backoff(&self, timeout: Duration) -> Result<bool> {
        let Scanner { broker, clock, stop, .. } = &self.scanner;
        let backoff = self.get_remaining_backoff();
        let duration = backoff.min(timeout);
        let start_time = clock.now();
        if !duration.is_zero() {
            let ends: Vec<_> = self.end_positions.iter().flatten().map(|(partition, end)| (partition, *end)).collect();
            if broker.wait_for_messages(&ends, duration, stop)? {
                return Ok(true);
            }
        }
        clock.sleep(duration.saturating_sub(clock.elapsed(start_time)), stop)?;
        Ok(backoff <= timeout)
    }

    fn get_remaining_backoff(&self) -> Duration {
        match self.idle {
            Some(idle) if !self.has_fixed_ends() => {
                idle.backoff.saturating_sub(self.scanner.clock.elapsed(idle.planned_at))
            }
            _ => Duration::ZERO,
        }
    }

    pub(super) fn get_end_position(&self, partition: &Partition) -> Option<Position> {
        self.end_positions.as_ref()?.get(partition).copied()
    }

    /// Updates the partitions of `state` if a listing is due, and returns true if it was.
    pub(super) fn discover_partitions(&mut self, state: &mut CheckpointState) -> Result<bool> {
        let interval = self.scanner.config.listing_ttl.max(self.execution.min_listing_interval());
        if self.has_fixed_ends() || self.last_listing.is_some_and(|time| self.scanner.clock.elapsed(time) < interval) {
            return Ok(false);
        }
        self.last_listing = match self.scanner.discover_partitions(state)? {
            Discovery::Complete => Some(self.scanner.clock.now()),
            Discovery::Partial => None,
        };
        Ok(true)
    }

    /// Returns the ranges of the next micro-batch. `state` moves only past deleted messages.
    pub(super) fn plan_ranges(&mut self, state: &mut CheckpointState, limits: RateLimits) -> Result<Vec<Split>> {
        if !self.has_fixed_ends() {
            match self.scanner.fetch_end_positions(state) {
                Ok(ends) => self.end_positions = Some(ends),
                // A partition was deleted since the last listing, and the next listing reports it.
                Err(error) if error.kind() == ErrorKind::NotFound && !self.is_available_now => {
                    self.last_listing = None;
                    self.increase_backoff(Observation::Stale);
                    return Ok(Vec::new());
                }
                Err(error) => return Err(error),
            }
        }
        let Scanner { clock, config, .. } = &self.scanner.clone();
        let observation = match self.idle {
            Some(idle) if clock.elapsed(idle.planned_at) < MAX_OBSERVATION_AGE => idle.observation,
            _ => Observation::Stale,
        };
        let start = state.clone();
        let mut ranges = self.scanner.find_backlog(state, self.end_positions.get_or_insert_default(), observation)?;
        if ranges.is_empty() || (limits == RateLimits::Apply && self.is_below_minimum(&ranges)) {
            self.last_trigger.get_or_insert_with(|| clock.now());
            // After a skip, the subscription may not yet be at the new position to record a further deletion.
            let has_skipped = state.partitions != start.partitions;
            self.increase_backoff(if has_skipped { Observation::Stale } else { Observation::CaughtUp });
            return Ok(Vec::new());
        }
        self.last_trigger = Some(clock.now());
        self.idle = None;
        if self.execution == Execution::Distributed {
            // A task starts at the previous state and would report deleted ledgers, so skipping them is a separate micro-batch.
            ranges.retain(|range| {
                let previous_ledger = start.get_position(&range.partition).and_then(Position::ledger);
                previous_ledger.is_none() || previous_ledger == range.start.ledger()
            });
        }
        if limits == RateLimits::Apply {
            if let Some(max_offsets) = config.max_trigger_offsets {
                limit_offsets(&mut ranges, max_offsets);
            }
            // A local stream applies this limit as it reads, so it fetches each message once.
            if let (Some(max_bytes), Execution::Distributed) = (config.max_trigger_bytes, self.execution) {
                self.scanner.limit_bytes(&mut ranges, max_bytes)?;
            }
        }
        Ok(ranges)
    }

    fn increase_backoff(&mut self, observation: Observation) {
        let backoff = self.idle.map_or(INITIAL_BACKOFF, |idle| (2 * idle.backoff).min(self.execution.max_backoff()));
        self.idle = Some(Idle { planned_at: self.scanner.clock.now(), backoff, observation });
    }

    fn has_fixed_ends(&self) -> bool {
        self.is_available_now && self.end_positions.is_some()
    }

    /// Returns true if `backlog` is below `minOffsetsPerTrigger`, and `maxTriggerDelay` has not elapsed.
    fn is_below_minimum(&self, backlog: &[Split]) -> bool {
        let Scanner { clock, config, .. } = &self.scanner;
        let offset_count: u64 = backlog.iter().filter_map(|range| range.start.distance_to(range.end)).sum();
        !self.is_available_now
            && config.min_trigger_offsets.is_some_and(|min_offsets| offset_count < min_offsets)
            && self.last_trigger.is_some_and(|time| clock.elapsed(time) < config.max_trigger_delay)
    }

    fn add_subscription(&self, mut state: CheckpointState) -> CheckpointState {
        state.subscription = self.scanner.broker.get_subscription_name(&state.id);
        state
    }
}
