//! The entry point for reads: a broker with its configuration.

use std::{collections::BTreeMap, fmt, sync::Arc};

use arrow_schema::SchemaRef;

use crate::{
    Broker, CheckpointStore, Clock, DecodeConfig, DirectoryCheckpointStore, Error, ErrorKind, Layout, Listing,
    Partition, Plan, Position, Reader, Result, ScanConfig, ScanRequest, SchemaSnapshot, Seek, Split, Stop, Stream,
    StreamOptions, SystemClock, decode::RowDecoder,
};

/// Plans and runs bounded reads and streams on a [`Broker`]. Clones share the broker.
#[derive(Clone)]
pub struct Scanner {
    pub(crate) broker: Arc<dyn Broker>,
    pub(crate) config: Arc<ScanConfig>,
    pub(crate) decode_config: Arc<DecodeConfig>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) stop: Stop,
}

/// A selected topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// The full name.
    pub name: String,
    /// The number of partitions, which is 0 for a non-partitioned Pulsar topic.
    pub partitions: usize,
}

impl Scanner {
    /// Creates a scanner on the system clock. It does not contact the broker.
    pub fn new(broker: Arc<dyn Broker>, config: ScanConfig, decode_config: DecodeConfig) -> Self {
        Self {
            broker,
            config: config.into(),
            decode_config: decode_config.into(),
            clock: Arc::new(SystemClock),
            stop: Stop::default(),
        }
    }

    /// Returns a clone that `stop` cancels.
    #[must_use]
    pub fn with_stop(&self, stop: Stop) -> Self {
        Self { stop, ..self.clone() }
    }

    /// Returns a clone that uses `clock` for its timeouts and delays.
    #[must_use]
    pub fn with_clock(&self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self.clone() }
    }

    /// Returns the flag that cancels its calls.
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// Returns its broker.
    pub fn broker(&self) -> &Arc<dyn Broker> {
        &self.broker
    }

    /// Returns its configuration.
    pub fn config(&self) -> &ScanConfig {
        &self.config
    }

    /// Returns the metadata columns of its rows.
    pub fn layout(&self) -> &Layout {
        &self.decode_config.layout
    }

    /// Lists the selected topics.
    pub fn list_topics(&self) -> Result<Vec<Topic>> {
        let mut partition_counts = BTreeMap::<_, usize>::new();
        for (partition, _) in self.list_existing()?.partitions {
            *partition_counts.entry(partition.topic).or_default() += usize::from(partition.index >= 0);
        }
        Ok(partition_counts
            .into_iter()
            .map(|(name, partitions)| Topic { name: name.to_string(), partitions })
            .collect())
    }

    /// Lists the selected partitions in sorted order.
    pub fn list_partitions(&self) -> Result<Vec<Partition>> {
        Ok(self.list_selected()?.get_partitions())
    }

    /// Lists the selected partitions with their topic ids.
    pub fn list_selected(&self) -> Result<Listing> {
        self.decode_config.check_topic_selected()?;
        self.list_existing()
    }

    /// Resolves the writer schemas alone, for a query engine that needs the columns before it knows the range.
    pub fn resolve_snapshot(&self) -> Result<SchemaSnapshot> {
        self.decode_config.resolve_snapshot(self, &self.list_partitions()?, &[], None)
    }

    /// Returns the output schema of `snapshot`.
    pub fn get_output_schema(&self, snapshot: &SchemaSnapshot) -> Result<SchemaRef> {
        Ok(RowDecoder::new(self, snapshot.clone())?.schema())
    }

    /// Revalidates the cached schemas of the topics in `splits`, which the schema store may have replaced.
    pub fn refresh_schema_caches(&self, splits: &[Split]) -> Result<()> {
        self.decode_config.refresh_caches(splits, &self.stop)?;
        Ok(())
    }

    /// Fixes the output schema and the splits of a bounded read: the configured range, narrowed by `request`.
    pub fn plan(&self, request: &ScanRequest) -> Result<Plan> {
        self.decode_config.check_topic_selected()?;
        self.check_bounded_config()?;
        let listing = self.list_selected()?;
        let ranges = self.resolve_listed_ranges(&listing)?;
        // The schemas are resolved after the ranges, so they include every version that those messages can use, and
        // before the request is applied, so a predicate cannot change an inferred type.
        let snapshot = self.decode_config.resolve_snapshot(self, &listing.get_partitions(), &ranges, None)?;
        self.apply_request(snapshot, ranges, request)
    }

    /// Reads the splits of `plan`, which another process may have created with the same configuration.
    pub fn read_plan(&self, plan: Plan) -> Result<Reader> {
        Reader::new(self.clone(), plan)
    }

    /// Starts or resumes a stream, with its checkpoint in the directory that `options` names.
    pub fn open_stream(&self, options: &StreamOptions) -> Result<Stream> {
        // Before the directory is created.
        self.check_stream_config()?;
        let store: Option<Box<dyn CheckpointStore>> = match &options.checkpoint {
            Some(directory) => Some(Box::new(DirectoryCheckpointStore::open(directory)?)),
            None => None,
        };
        Stream::open(self.clone(), store, options)
    }

    /// Starts or resumes a stream with its checkpoint in `store`. `options.checkpoint` is not used.
    pub fn open_stream_with_store(&self, store: Box<dyn CheckpointStore>, options: &StreamOptions) -> Result<Stream> {
        Stream::open(self.clone(), Some(store), options)
    }

    /// Returns the number of offsets or Pulsar entries from `start` to `end`. Across ledgers it needs `admin.url`.
    pub fn measure_distance(&self, partition: &Partition, start: Position, end: Position) -> Option<u64> {
        self.broker.measure_distance(partition, start, end, &self.stop)
    }

    /// Resolves the same `seek`, which is not a time, in each of `partitions`.
    pub(crate) fn resolve_all(&self, partitions: &[Partition], seek: Seek) -> Result<Vec<Position>> {
        let requests: Vec<_> = partitions.iter().map(|partition| (partition.clone(), seek)).collect();
        let positions = self.broker.resolve_positions(&requests, &self.stop)?;
        Ok(positions.into_iter().map(|position| position.unwrap_or(Position::Earliest)).collect())
    }

    /// Returns true if the options select `partition`.
    pub(crate) fn is_selected(&self, partition: &Partition) -> bool {
        self.broker.is_selected(partition)
            && self.config.partitions.as_ref().is_none_or(|indexes| indexes.contains(&partition.index.max(0)))
    }

    /// Returns the broker's listing, narrowed by the option `partitions`.
    pub(crate) fn fetch_listing(&self) -> Result<Listing> {
        let mut listing = self.broker.list_partitions(&self.stop)?;
        let Some(indexes) = &self.config.partitions else { return Ok(listing) };
        if let Some((first, _)) = listing.partitions.first() {
            let exists = |index: i32| listing.partitions.iter().any(|(partition, _)| partition.index.max(0) == index);
            let missing = indexes.iter().filter(|&&index| !exists(index));
            listing.missing.extend(missing.map(|&index| Partition::new(&first.topic, index)));
        }
        listing.partitions.retain(|(partition, _)| self.is_selected(partition));
        Ok(listing)
    }

    /// Lists the selected partitions. A missing topic is an error, unless the configuration waits for it.
    pub(crate) fn list_existing(&self) -> Result<Listing> {
        let mut has_logged = false;
        loop {
            let listing = self.confirm_lookup(|| self.fetch_listing(), |listing| !listing.missing.is_empty())?;
            let Some(missing) = listing.missing.first() else { return Ok(listing) };
            if !self.config.waits_for_topics {
                let error = Error::new(ErrorKind::NotFound, format_args!("{missing} does not exist"));
                return Err(if missing.index < 0 {
                    error.with_topic(&missing.topic)
                } else {
                    error.with_partition(missing)
                });
            }
            if !has_logged {
                tracing::info!("waiting for {missing}");
                has_logged = true;
            }
            self.clock.sleep(self.config.retry_interval, &self.stop)?;
        }
    }

    /// Repeats `lookup` while its result `may_be_stale`, because brokers receive new metadata one after another.
    pub(crate) fn confirm_lookup<T>(
        &self,
        lookup: impl Fn() -> Result<T>,
        may_be_stale: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let mut result = lookup()?;
        for _ in 1..self.config.max_lookup_attempts {
            if !may_be_stale(&result) {
                break;
            }
            self.clock.sleep(self.config.retry_interval, &self.stop)?;
            result = lookup()?;
        }
        Ok(result)
    }
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanner")
            .field("broker", &self.broker.capabilities().kind)
            .field("config", &self.config)
            .field("decode_config", &self.decode_config)
            .finish_non_exhaustive()
    }
}
