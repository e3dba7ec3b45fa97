//! Waits for new records with long-polling fetches, so that an idle stream need not poll.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, select_all},
};
use parking_lot::Mutex;

use super::request::{Entry, FetchPlan};
use crate::net::Cluster;

/// The node id, and the topic and the index of each partition.
type PollKey = (i32, Vec<(Arc<str>, i32)>);
/// It returns whether there are records.
type Poll = Shared<BoxFuture<'static, bool>>;

/// A long poll is never cancelled, which would close its connection. A later wait for the same partitions shares it.
#[derive(Default)]
pub(crate) struct Watcher {
    polls: Mutex<HashMap<PollKey, Poll>>,
}

impl Watcher {
    /// Returns true once a partition may have a record at its end offset, or false after `timeout`.
    pub(crate) async fn wait(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        end_offsets: &[(&str, i32, i64)],
        timeout: Duration,
    ) -> bool {
        let wait_for_records = async {
            loop {
                let polls: Vec<_> =
                    plan_polls(cluster, end_offsets).map(|plan| self.join_poll(cluster, plan)).collect();
                if polls.is_empty() {
                    return std::future::pending().await;
                }
                if let (true, ..) = select_all(polls).await {
                    return;
                }
            }
        };
        tokio::time::timeout(timeout, wait_for_records).await.is_ok()
    }

    /// Returns the poll that is in flight for the partitions of `plan`, or starts one.
    fn join_poll(self: &Arc<Self>, cluster: &Arc<Cluster>, plan: FetchPlan) -> Poll {
        let key: PollKey =
            (plan.node_id, plan.entries.iter().map(|entry| (entry.topic.clone(), entry.partition)).collect());
        let start_poll = |key: &PollKey| {
            let (watcher, cluster, key) = (self.clone(), cluster.clone(), key.clone());
            let task = tokio::spawn(async move {
                let has_records = run_poll(&cluster, &plan).await;
                watcher.polls.lock().remove(&key);
                has_records
            });
            // If the task has panicked, the caller lists the offsets instead.
            task.map(|result| result.unwrap_or(true)).boxed().shared()
        };
        self.polls.lock().entry(key).or_insert_with_key(start_poll).clone()
    }
}

async fn run_poll(cluster: &Cluster, plan: &FetchPlan) -> bool {
    const MAX_WAIT: Duration = Duration::from_millis(500);
    let max_wait = MAX_WAIT.min(cluster.config.request_timeout / 2);
    let expiry_time = tokio::time::Instant::now() + max_wait;
    let build = |version| plan.build_request(version, cluster.config.fetch.isolation_level, max_wait);
    let reply = cluster.send_to(plan.node_id, plan.get_max_version(), build).await;
    let has_records = reply.is_ok_and(|reply| {
        let mut partitions = reply.body.responses.iter().flat_map(|topic| &topic.partitions);
        partitions.any(|data| data.records.as_ref().is_some_and(|records| !records.is_empty()))
    });
    // An error returns early, and must not be repeated in a busy loop.
    if !has_records {
        tokio::time::sleep_until(expiry_time).await;
    }
    has_records
}

/// Each response has at most one batch, which the broker sends even though it exceeds the limit.
fn plan_polls(cluster: &Cluster, end_offsets: &[(&str, i32, i64)]) -> impl Iterator<Item = FetchPlan> + use<> {
    let metadata = cluster.metadata.lock();
    let mut entries = BTreeMap::<i32, Vec<Entry>>::new();
    for (range_index, &(name, partition, offset)) in end_offsets.iter().enumerate() {
        let Some(topic) = metadata.get_topic(name) else { continue };
        let Some(leader) = metadata.get_leader(topic, partition) else { continue };
        entries.entry(leader.node_id).or_default().push(Entry {
            range_index,
            topic: name.into(),
            topic_id: topic.id,
            partition,
            offset,
            leader_epoch: leader.epoch,
            last_fetched_epoch: None,
            max_bytes: 1,
        });
    }
    entries.into_iter().map(|(node_id, entries)| FetchPlan { node_id, entries, max_bytes: 1 })
}
