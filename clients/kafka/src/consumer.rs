//! The blocking interface for reads.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use colstream_transport::{BlockingRuntime, Cancellation};
use uuid::Uuid;

use crate::{
    ClientConfig, Error, FetchRange, Fetcher, GroupOffset, OffsetSpec, OpenTransactions, Result,
    fetch::{EpochCache, Watcher},
    group, log_sizes,
    net::{Cluster, TopicCreation},
    offsets,
};

/// A pool of connections for reading, which its clones share. The [crate documentation](crate) has an example.
///
/// It joins no consumer group, so the READ permission on the topics is sufficient.
#[derive(Clone)]
pub struct Consumer {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) runtime: Arc<BlockingRuntime>,
    pub(crate) epochs: EpochCache,
    watcher: Arc<Watcher>,
}

/// The metadata of a topic.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TopicDescription {
    /// The name.
    pub name: String,
    /// The id, which changes if the topic is recreated. Brokers before 2.8 have none.
    pub id: Option<Uuid>,
    /// The number of partitions.
    pub partition_count: i32,
    /// Whether it is an internal topic, such as `__consumer_offsets`.
    pub is_internal: bool,
}

impl Consumer {
    /// Validates `config`. The first request connects.
    pub fn new(config: &ClientConfig) -> Result<Self> {
        let (cluster, runtime) = Cluster::start(config)?;
        Ok(Self { cluster, runtime: runtime.into(), epochs: EpochCache::default(), watcher: Arc::default() })
    }

    /// Returns the sorted names of all topics that the principal may describe.
    pub fn list_topics(&self, cancellation: &Cancellation) -> Result<Vec<String>> {
        let attempt = || self.cluster.refresh_metadata(None, TopicCreation::Disabled);
        let topics = self.runtime.block_on(cancellation, self.cluster.retry("listing the topics", attempt))?;
        let mut names: Vec<_> = topics.into_keys().collect();
        names.sort();
        Ok(names)
    }

    /// Describes topics without creating them. An inner error has the kind `NotFound` or `Denied`, and the topic's name.
    pub fn describe_topics(
        &self,
        names: &[&str],
        cancellation: &Cancellation,
    ) -> Result<Vec<Result<TopicDescription>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let attempt = || async {
            let topics = self.cluster.refresh_metadata(Some(names), TopicCreation::Disabled).await?;
            let describe = |&name: &&str| match &topics[name] {
                Ok(topic) => Ok(Ok(TopicDescription {
                    name: name.to_owned(),
                    id: topic.id,
                    partition_count: topic.leaders.len().try_into().unwrap_or(i32::MAX),
                    is_internal: topic.is_internal,
                })),
                Err(error) if error.is_transient() => Err(error.clone()),
                Err(error) => match error.code() {
                    // READ implies DESCRIBE, which alone would not let the consumer fetch.
                    Some(code) => Ok(Err(Error::from_topic_code(code, "READ", name))),
                    None => Ok(Err(error.clone())),
                },
            };
            names.iter().map(describe).collect()
        };
        self.runtime.block_on(cancellation, self.cluster.retry("describing the topics", attempt))
    }

    /// Returns one offset for each topic, partition and [`OffsetSpec`] in `requests`.
    ///
    /// It is `None` only for a timestamp with no later record.
    pub fn list_offsets(
        &self,
        requests: &[(&str, i32, OffsetSpec)],
        cancellation: &Cancellation,
    ) -> Result<Vec<Option<i64>>> {
        let isolation_level = self.cluster.config.fetch.isolation_level;
        self.runtime.block_on(cancellation, offsets::list_offsets(&self.cluster, requests, isolation_level))
    }

    /// Returns the end offset of a partition, including open transactions whatever the isolation level.
    pub fn fetch_high_watermark(
        &self,
        topic: &str,
        partition: i32,
        cancellation: &Cancellation,
    ) -> Result<Option<i64>> {
        let requests = [(topic, partition, OffsetSpec::Latest)];
        let offsets = offsets::list_offsets(&self.cluster, &requests, crate::IsolationLevel::ReadUncommitted);
        Ok(self.runtime.block_on(cancellation, offsets)?[0])
    }

    /// Starts to fetch `ranges`, which must be in distinct partitions.
    pub fn fetch(&self, ranges: Vec<FetchRange>) -> Fetcher {
        Fetcher::start(self, ranges.into())
    }

    /// Waits until a topic and partition in `end_offsets` has a record at its offset, and returns false on a timeout.
    ///
    /// The result is only a hint for when to list the offsets again: it may be spurious, and a failure is a timeout.
    pub fn wait_for_records(
        &self,
        end_offsets: &[(&str, i32, i64)],
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<bool> {
        self.runtime.block_on(cancellation, async { Ok(self.watcher.wait(&self.cluster, end_offsets, timeout).await) })
    }

    /// Commits the next offset of each topic and partition in `offsets` to `group`, which must have no members.
    pub fn commit_offsets(&self, group: &str, offsets: &[(&str, i32, i64)], cancellation: &Cancellation) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.runtime.block_on(cancellation, group::commit_offsets(&self.cluster, group, offsets))
    }

    /// Returns the offset that `group` has for each topic and partition. It waits for a transaction that commits one.
    pub fn fetch_committed_offsets(
        &self,
        group: &str,
        partitions: &[(&str, i32)],
        cancellation: &Cancellation,
    ) -> Result<Vec<Option<i64>>> {
        let offsets = self.fetch_group_offsets(group, Some(partitions), OpenTransactions::Wait, cancellation)?;
        let offsets: HashMap<_, _> =
            offsets.iter().map(|entry| ((entry.topic.as_str(), entry.partition), entry.offset)).collect();
        Ok(partitions.iter().map(|key| offsets.get(key).copied()).collect())
    }

    /// Returns the offsets that `group` has for `partitions`, or for all partitions, with their metadata.
    pub fn fetch_group_offsets(
        &self,
        group: &str,
        partitions: Option<&[(&str, i32)]>,
        open_transactions: OpenTransactions,
        cancellation: &Cancellation,
    ) -> Result<Vec<GroupOffset>> {
        self.runtime.block_on(cancellation, group::fetch_offsets(&self.cluster, group, partitions, open_transactions))
    }

    /// Like [`Self::list_offsets`] for lookups by time, but returns the timestamp of each record that is found.
    pub fn list_timestamps(
        &self,
        requests: &[(&str, i32, OffsetSpec)],
        cancellation: &Cancellation,
    ) -> Result<Vec<Option<i64>>> {
        let lookup = offsets::look_up_offsets(&self.cluster, requests, self.cluster.config.fetch.isolation_level);
        let listed = self.runtime.block_on(cancellation, lookup)?;
        Ok(listed.into_iter().map(|listed| Some(listed?.timestamp).filter(|&millis| millis >= 0)).collect())
    }

    /// Returns the size in bytes of each topic and partition on its leader, once their offsets have been listed.
    ///
    /// It is `None` without the DESCRIBE permission on the cluster.
    pub fn fetch_log_sizes(&self, partitions: &[(&str, i32)], cancellation: &Cancellation) -> Result<Vec<Option<u64>>> {
        self.runtime.block_on(cancellation, async { Ok(log_sizes::fetch_log_sizes(&self.cluster, partitions).await) })
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = &self.cluster.config.bootstrap_servers;
        f.debug_struct("Consumer").field("bootstrap_servers", servers).finish_non_exhaustive()
    }
}
