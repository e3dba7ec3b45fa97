//! Offset lookups.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::future::join_all;
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};

use crate::{
    Error, ErrorKind, IsolationLevel, Result,
    error::{check_partition_code, fail},
    net::{Cluster, LATEST_VERSION, TopicCreation, to_millis},
    topic::group_by_topic,
};

const MAX_TIMESTAMP: i64 = -3;
const MIN_VERSION_WITH_MAX_TIMESTAMP: i16 = 7;

/// The offset to look up in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetSpec {
    /// The log start offset.
    Earliest,
    /// The end offset, which is the last stable offset under `read_committed`.
    Latest,
    /// The first offset whose timestamp is at least this number of milliseconds since the Unix epoch.
    Timestamp(i64),
    /// The offset with the highest timestamp. Brokers before 3.0 find none.
    MaxTimestamp,
}

/// The result of a lookup.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListedOffset {
    pub(crate) offset: i64,
    /// It is -1 unless the lookup was by time.
    pub(crate) timestamp: i64,
}

/// The part of a lookup that is sent in one request: the index in the lookup, and the entry, of each partition.
type Round<'a> = BTreeMap<(&'a str, i32), (usize, ListOffsetsPartition)>;

/// The state of [`list_offsets`] across attempts.
struct Lookup<'a> {
    cluster: &'a Cluster,
    requests: &'a [(&'a str, i32, OffsetSpec)],
    isolation_level: IsolationLevel,
    /// The resolved offset for an index in `requests`.
    offsets: HashMap<usize, Option<ListedOffset>>,
    is_retry: bool,
}

pub(crate) async fn list_offsets(
    cluster: &Cluster,
    requests: &[(&str, i32, OffsetSpec)],
    isolation_level: IsolationLevel,
) -> Result<Vec<Option<i64>>> {
    let listed = look_up_offsets(cluster, requests, isolation_level).await?;
    Ok(listed.into_iter().map(|listed| Some(listed?.offset)).collect())
}

pub(crate) async fn look_up_offsets(
    cluster: &Cluster,
    requests: &[(&str, i32, OffsetSpec)],
    isolation_level: IsolationLevel,
) -> Result<Vec<Option<ListedOffset>>> {
    let lookup = Lookup { cluster, requests, isolation_level, offsets: HashMap::new(), is_retry: false };
    let lookup = tokio::sync::Mutex::new(lookup);
    cluster.retry("listing offsets", || async { lookup.lock().await.resolve_remaining().await }).await?;
    let offsets = lookup.into_inner().offsets;
    Ok((0..requests.len()).map(|index| offsets[&index]).collect())
}

impl<'a> Lookup<'a> {
    async fn resolve_remaining(&mut self) -> Result<()> {
        self.refresh_metadata().await?;
        while self.offsets.len() < self.requests.len() {
            let rounds = self.plan_rounds()?;
            let (cluster, isolation_level) = (self.cluster, self.isolation_level);
            let mut pending = Vec::new();
            for (&node_id, round) in &rounds {
                let timeout_millis = to_millis(cluster.config.request_timeout);
                let build =
                    move |version| build_request(round, isolation_level, version).with_timeout_ms(timeout_millis);
                pending.push(cluster.send_to(node_id, LATEST_VERSION, build));
            }
            let replies = join_all(pending).await;
            let results: Vec<_> =
                rounds.values().zip(replies).map(|(round, reply)| self.apply_response(round, &reply?.body)).collect();
            results.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn refresh_metadata(&mut self) -> Result<()> {
        let mut topics = BTreeSet::new();
        for &(topic, ..) in self.requests {
            if self.is_retry || self.cluster.metadata.lock().get_topic(topic).is_none() {
                topics.insert(topic);
            }
        }
        self.is_retry = true;
        if !topics.is_empty() {
            for result in self
                .cluster
                .refresh_metadata(Some(&Vec::from_iter(topics)), TopicCreation::Disabled)
                .await?
                .into_values()
            {
                result?;
            }
        }
        Ok(())
    }

    /// Returns the next request for each leader. A request can name a partition only once.
    fn plan_rounds(&self) -> Result<BTreeMap<i32, Round<'a>>> {
        let metadata = self.cluster.metadata.lock();
        let mut rounds = BTreeMap::<_, Round<'_>>::new();
        for (index, &(name, partition, spec)) in self.requests.iter().enumerate() {
            if self.offsets.contains_key(&index) {
                continue;
            }
            let build_error = |kind, reason| {
                Error::new(kind, format_args!("topic `{name}` partition {partition} {reason}"))
                    .with_partition(name, partition)
            };
            let topic = metadata
                .get_topic(name)
                .filter(|topic| topic.has_partition(partition))
                .ok_or_else(|| build_error(ErrorKind::NotFound, "does not exist"))?;
            let leader = metadata
                .get_leader(topic, partition)
                .ok_or_else(|| build_error(ErrorKind::Connection, "has no leader"))?;
            let timestamp = match spec {
                OffsetSpec::Earliest => -2,
                OffsetSpec::Latest => -1,
                OffsetSpec::Timestamp(millis) => millis.max(0),
                OffsetSpec::MaxTimestamp => MAX_TIMESTAMP,
            };
            let entry = ListOffsetsPartition::default()
                .with_partition_index(partition)
                .with_current_leader_epoch(leader.epoch)
                .with_timestamp(timestamp);
            rounds.entry(leader.node_id).or_default().entry((name, partition)).or_insert((index, entry));
        }
        Ok(rounds)
    }

    fn apply_response(&mut self, round: &Round<'_>, response: &ListOffsetsResponse) -> Result<()> {
        let mut result = Ok(());
        for topic in &response.topics {
            for partition in &topic.partitions {
                let Some(&(index, _)) = round.get(&(topic.name.as_str(), partition.partition_index)) else { continue };
                let offset = Some(ListedOffset { offset: partition.offset, timestamp: partition.timestamp })
                    .filter(|listed| listed.offset >= 0);
                match check_partition_code(partition.error_code, "DESCRIBE", &topic.name, partition.partition_index) {
                    Err(error) => result = Err(error),
                    Ok(())
                        if offset.is_some()
                            || matches!(
                                self.requests[index].2,
                                OffsetSpec::Timestamp(_) | OffsetSpec::MaxTimestamp
                            ) =>
                    {
                        self.offsets.insert(index, offset);
                    }
                    Ok(()) => {}
                }
            }
        }
        result?;
        match round.iter().find(|(_, (index, _))| !self.offsets.contains_key(index)) {
            Some(((topic, partition), _)) => {
                fail!(Connection, "no offset was returned for topic `{topic}` partition {partition}")
            }
            None => Ok(()),
        }
    }
}

fn build_request(round: &Round<'_>, isolation_level: IsolationLevel, version: i16) -> ListOffsetsRequest {
    let topics = group_by_topic(round.iter().map(|(&(topic, _), (_, entry))| {
        // An older broker would return the first record.
        let is_unsupported = entry.timestamp == MAX_TIMESTAMP && version < MIN_VERSION_WITH_MAX_TIMESTAMP;
        (topic, entry.clone().with_timestamp(if is_unsupported { i64::MAX } else { entry.timestamp }))
    }));
    let to_entry = |(name, partitions)| ListOffsetsTopic::default().with_name(name).with_partitions(partitions);
    ListOffsetsRequest::default()
        // Any other replica id bypasses the high watermark.
        .with_replica_id((-1).into())
        .with_isolation_level(if version >= 2 { isolation_level as i8 } else { 0 })
        .with_topics(topics.into_iter().map(to_entry).collect())
}
