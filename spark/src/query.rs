//! The driver's side of a streaming query, whose positions Spark stores.
//!
//! Spark requests the end offset of a micro-batch, stores it, runs the tasks, and later commits it. No subscription is
//! created until an offset that names it has been stored.

use std::collections::BTreeMap;

use colstream::{CheckpointState, OffsetSpec, Position, Result};
use colstream_engine::{BrokerKind, Execution, MicroBatchPlanner, RateLimits, Scanner, SubscriptionTracker, bail};

use crate::{
    Table,
    json::to_json,
    offset::{Offset, StateOffset, format_kafka_offset, parse_connector_offset},
    source_files::SourceFiles,
    task::Task,
};

/// Adapts the engine's micro-batch planner to Spark's offsets, which are JSON objects. The first start offset is `None`.
///
/// It resumes from its own offsets, and from those of Spark's Kafka connector and of pulsar-spark.
///
/// ```no_run
/// use colstream::{Source, engine::RateLimits};
/// use colstream_spark::{Query, Table};
///
/// let table = Table::new(&Source::builder("pulsar://localhost:6650").with_topic("orders").open()?)?;
/// let mut query = Query::new(&table)?;
/// if let Some(end) = query.plan_end_offset(None, RateLimits::Apply)? {
///     for task in query.plan_tasks(None, &end)? {
///         println!("{} batches", table.read_task(&task)?.count());
///     }
///     query.commit(&end)?;
/// }
/// # Ok::<(), colstream::Error>(())
/// ```
#[derive(Debug)]
pub struct Query {
    scanner: Scanner,
    broker_kind: BrokerKind,
    planner: MicroBatchPlanner,
    subscription: SubscriptionTracker,
    /// `None` for a Python source.
    files: Option<SourceFiles>,
    /// Completes an offset that has only positions.
    metadata: CheckpointState,
    /// New offsets are in the format of Spark's Kafka connector, so that it and progress listeners can read them.
    writes_kafka_format: bool,
    /// The last end offset of this run. Spark 4.1 does not pass a Python source the start of a micro-batch.
    last_end: Option<CheckpointState>,
}

impl Query {
    /// Creates a query. Fails if the configuration of `table` is not valid for a stream.
    pub fn new(table: &Table) -> Result<Self> {
        let scanner = table.scanner.clone();
        let planner = MicroBatchPlanner::new(scanner.clone(), Execution::Distributed)?;
        let mut metadata = planner.create_empty_state();
        // A subscription that no stored offset names could never be released.
        metadata.clear_subscription();
        Ok(Self {
            broker_kind: metadata.broker_kind(),
            subscription: SubscriptionTracker::new(scanner.clone()),
            planner,
            scanner,
            files: None,
            metadata,
            writes_kafka_format: false,
            last_end: None,
        })
    }

    /// Passes the text of each file in the source's checkpoint directory, by name. See [`Self::take_file_updates`].
    pub fn with_files(mut self, contents: BTreeMap<String, String>) -> Result<Self> {
        let files = SourceFiles::new(contents);
        if let Some(metadata) = files.get_metadata()? {
            self.metadata = metadata;
        }
        Ok(Self { files: Some(files), ..self })
    }

    /// Returns the files that must be written to that directory before Spark stores the last planned offset.
    pub fn take_file_updates(&mut self) -> BTreeMap<String, String> {
        self.files.as_mut().map_or_default(SourceFiles::take_updates)
    }

    /// Returns the name of a configured option that limits micro-batches.
    pub fn find_rate_limit_option(&self) -> Option<&'static str> {
        let config = self.scanner.config();
        let limits = [
            ("maxOffsetsPerTrigger", config.max_trigger_offsets),
            ("minOffsetsPerTrigger", config.min_trigger_offsets),
            ("maxBytesPerTrigger", config.max_trigger_bytes),
        ];
        limits.into_iter().find(|(_, limit)| limit.is_some()).map(|(name, _)| name)
    }

    /// Ends the query at the latest positions as of the next planned offset.
    pub fn set_available_now(&mut self) {
        self.planner.set_available_now();
    }

    /// Returns the end offset of the micro-batch after `start`, or `None` if there is nothing to read.
    pub fn plan_end_offset(&mut self, start: Option<&str>, limits: RateLimits) -> Result<Option<String>> {
        let offset = start.map(|text| Offset::parse(text, self.broker_kind)).transpose()?;
        let is_first = offset.is_none();
        let is_own_format = matches!(offset, Some(Offset::State(_)));
        let start = match offset {
            Some(offset) => self.to_state(offset),
            None => self.resolve_initial_state(None)?,
        };
        let end = self.planner.plan_end(&start, limits)?;
        self.last_end = Some(end.clone());
        self.writes_kafka_format = self.files.is_some() && self.broker_kind == BrokerKind::Kafka && !is_own_format;
        if !self.writes_kafka_format {
            let has_changed = !is_own_format || end != start;
            return Ok(has_changed.then(|| to_json(&StateOffset { end, initial: is_first.then_some(start) })));
        }
        // Until `end` is stored, a restart needs the topic ids of `start` too.
        self.metadata.clone_from(&end);
        self.metadata.add_partitions(&start);
        if let Some(files) = &mut self.files {
            files.set_metadata(&self.metadata);
            if is_first {
                files.set_initial_offset(&start);
            }
        }
        Ok((is_first || end.positions() != start.positions()).then(|| format_kafka_offset(&end.positions())))
    }

    /// Returns the offset of the latest positions as of the last planned offset, for a progress report.
    pub fn get_available_offset(&self) -> Option<String> {
        let positions = self.planner.get_end_positions()?;
        if self.writes_kafka_format {
            return Some(format_kafka_offset(&positions));
        }
        Some(to_json(&StateOffset { end: self.last_end.as_ref()?.with_positions(positions), initial: None }))
    }

    /// Returns the offsets or Pulsar entries after `consumed` in each partition, or `None` if a count is unknown.
    pub fn measure_lag(&self, consumed: &str) -> Result<Option<Vec<u64>>> {
        let positions: BTreeMap<_, _> = self.parse_state(consumed)?.positions().into_iter().collect();
        let Some(ends) = self.planner.get_end_positions() else { return Ok(None) };
        let measure = |(partition, end): &(_, Position)| {
            Some(self.scanner.measure_distance(partition, *positions.get(partition)?, *end))
        };
        Ok(ends.iter().filter_map(measure).collect())
    }

    /// Returns the offset of the latest positions, for Spark 4.1, which passes no start offset.
    ///
    /// A restarted query cannot be distinguished from a new one there, so its first offset is valid for both.
    pub fn plan_latest_offset(&mut self) -> Result<String> {
        if let Some(name) = self.find_rate_limit_option() {
            bail!(
                InvalidOption,
                "`{name}` needs Spark 4.2 or later, which lets a Python source limit its micro-batches"
            );
        }
        let offset = if let Some(last_end) = &self.last_end {
            StateOffset { end: self.planner.plan_end(last_end, RateLimits::Ignore)?, initial: None }
        } else {
            // The configured start may have become invalid since the query began. If the query is new, its tasks report that.
            let initial = self.planner.resolve_initial_state().ok();
            StateOffset { end: self.planner.resolve_latest_state(initial.clone())?, initial }
        };
        self.last_end = Some(offset.end.clone());
        Ok(to_json(&offset))
    }

    /// Returns the tasks of a micro-batch, which are the same whenever it is replayed.
    pub fn plan_tasks(&mut self, start: Option<&str>, end: &str) -> Result<Vec<String>> {
        let (end, stored_initial) = match Offset::parse(end, self.broker_kind)? {
            Offset::State(offset) => (offset.end, offset.initial),
            Offset::Positions(positions) => {
                if start.is_none() && self.get_initial_offset().is_none() {
                    bail!(
                        Checkpoint,
                        "the first micro-batch of a JVM connector was not committed, and its start in `sources/N/0` cannot \
                         be read; resume with the jar, or use a new checkpoint with the options that `start_options` returns"
                    );
                }
                (self.metadata.with_positions(positions), None)
            }
        };
        let start_state = match (start, stored_initial) {
            (Some(start), _) => self.parse_state(start)?,
            (None, Some(initial)) => initial,
            (None, None) => self.resolve_initial_state(Some(&end))?,
        };
        // A JVM connector stores an offset before it checks for deleted partitions.
        if self.last_end.is_none() && end.has_same_id(&self.metadata) {
            self.planner.report_deleted_partitions(&start_state, &end)?;
        }
        let ranges = self.planner.get_ranges_between(&start_state, &end)?;
        match start {
            Some(_) => self.subscription.subscribe_next(&start_state, &end)?,
            None => self.subscription.subscribe_initial(&start_state, &end)?,
        }
        self.last_end = Some(end);
        Ok(self.scanner.split_ranges(ranges).into_iter().map(|split| to_json(&Task::from(split))).collect())
    }

    /// Advances the subscription to `end`. A failure is only logged, because it just retains data for longer.
    pub fn commit(&mut self, end: &str) -> Result<()> {
        if let Err(error) = self.subscription.commit(&self.parse_state(end)?) {
            tracing::warn!("the checkpoint's positions could not be committed to the broker: {error}");
        }
        Ok(())
    }

    fn parse_state(&self, offset: &str) -> Result<CheckpointState> {
        Ok(self.to_state(Offset::parse(offset, self.broker_kind)?))
    }

    fn to_state(&self, offset: Offset) -> CheckpointState {
        match offset {
            Offset::State(offset) => offset.end,
            Offset::Positions(positions) => self.metadata.with_positions(positions),
        }
    }

    fn get_initial_offset(&self) -> Option<&str> {
        self.files.as_ref()?.get_initial_offset()
    }

    /// Returns the start that the checkpoint has, or else the configured one. `first_end` is the first stored offset.
    fn resolve_initial_state(&self, first_end: Option<&CheckpointState>) -> Result<CheckpointState> {
        let Some(offset) = self.get_initial_offset() else { return self.planner.resolve_initial_state() };
        let ranges = parse_connector_offset(offset, self.broker_kind)?;
        // After the id `latest`, pulsar-spark's first micro-batch is empty.
        let mut positions = BTreeMap::new();
        if ranges.values().any(Option::is_none) {
            positions.extend(match first_end {
                Some(end) => end.positions(),
                None => self.planner.resolve_latest_state(None)?.positions(),
            });
            positions.retain(|partition, _| ranges.contains_key(partition));
        }
        for (partition, range) in ranges {
            let Some(range) = range else { continue };
            // pulsar-spark stores the first message to read, unless the query starts at the end.
            let spec = self.scanner.config().start.as_ref().and_then(|start| start.get_spec(&partition));
            let is_exclusive = spec.is_none_or(|spec| spec == OffsetSpec::Latest);
            positions.insert(partition, if is_exclusive { range.end } else { range.start });
        }
        Ok(self.metadata.with_positions(positions))
    }
}
