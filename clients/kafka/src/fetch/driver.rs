//! The task that performs the requests of a [`FetchState`].

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use flume::Sender;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kafka_protocol::messages::FetchResponse;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    DataLoss, EpochCache, FetchRange,
    request::{FetchPlan, MIN_VERSION_WITH_TOPIC_IDS},
    state::FetchState,
};
use crate::{
    Error, IsolationLevel, OffsetSpec, Result,
    error::fail,
    net::{Cluster, Reply, TopicCreation, TopicMetadata},
    offsets::list_offsets,
    records::LogSlice,
};

/// The limit on responses that are read from their sockets before the caller takes them, however many brokers there are.
const MAX_PREFETCH_BYTES: u32 = 8 << 20;
/// Only existing offsets are fetched, so a broker waits only while a high watermark lags.
const MAX_WAIT: Duration = Duration::from_millis(100);

pub(super) enum Output {
    Records { frame: Bytes, logs: Vec<LogSlice>, _permit: Option<OwnedSemaphorePermit> },
    Loss(DataLoss),
    End(Result<()>),
}

pub(super) struct Driver {
    cluster: Arc<Cluster>,
    state: FetchState,
    outputs: Sender<Output>,
    last_error: Arc<Mutex<Option<Error>>>,
    prefetch_budget: Arc<Semaphore>,
    requests: FuturesUnordered<BoxFuture<'static, Completion>>,
    is_refreshing: bool,
}

enum Completion {
    Fetch(FetchPlan, Result<(Reply<FetchResponse>, Option<OwnedSemaphorePermit>)>),
    Metadata(Result<HashMap<String, Result<Arc<TopicMetadata>>>>),
    LogBounds(Vec<usize>, Result<Vec<Option<i64>>>),
}

impl Driver {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        ranges: Arc<[FetchRange]>,
        epochs: EpochCache,
        outputs: Sender<Output>,
        last_error: Arc<Mutex<Option<Error>>>,
    ) -> Self {
        Self {
            state: FetchState::new(ranges, epochs, cluster.config.fetch, cluster.config.backoff),
            cluster,
            outputs,
            last_error,
            prefetch_budget: Semaphore::new(MAX_PREFETCH_BYTES as usize).into(),
            requests: FuturesUnordered::new(),
            is_refreshing: false,
        }
    }

    pub(super) async fn run(mut self) {
        let result = self.fetch_all().await;
        _ = self.outputs.send(Output::End(result));
    }

    async fn fetch_all(&mut self) -> Result<()> {
        loop {
            let now = Instant::now();
            self.start_requests(now);
            if self.state.is_finished() {
                return Ok(());
            }
            let retry_time = self.state.get_next_retry_time(now);
            tokio::select! {
                Some(completion) = self.requests.next() => self.apply(completion)?,
                () = tokio::time::sleep_until(retry_time.unwrap_or(now).into()), if retry_time.is_some() => {}
                else => fail!(Protocol, "a fetch has no request in flight and none to retry, which is a bug"),
            }
        }
    }

    fn start_requests(&mut self, now: Instant) {
        let plans = self.state.plan_fetches(&self.cluster.metadata.lock(), now);
        for plan in plans {
            let (cluster, budget) = (self.cluster.clone(), self.prefetch_budget.clone());
            let request = async move {
                let result = fetch(&cluster, &plan, budget).await;
                Completion::Fetch(plan, result)
            };
            self.requests.push(request.boxed());
        }
        if !self.is_refreshing
            && let topics = self.state.take_stale_topics()
            && !topics.is_empty()
        {
            self.is_refreshing = true;
            let cluster = self.cluster.clone();
            let request = async move {
                let topics: Vec<_> = topics.iter().map(|topic| &**topic).collect();
                Completion::Metadata(cluster.refresh_metadata(Some(&topics), TopicCreation::Disabled).await)
            };
            self.requests.push(request.boxed());
        }
        if !self.state.ranges_to_check.is_empty() {
            let indexes = std::mem::take(&mut self.state.ranges_to_check);
            let (cluster, ranges) = (self.cluster.clone(), self.state.ranges.clone());
            let request = async move {
                let mut requests = Vec::new();
                for &index in &indexes {
                    let FetchRange { topic, partition, .. } = &ranges[index];
                    requests
                        .extend([OffsetSpec::Earliest, OffsetSpec::Latest].map(|spec| (&**topic, *partition, spec)));
                }
                let result = list_offsets(&cluster, &requests, IsolationLevel::ReadUncommitted).await;
                Completion::LogBounds(indexes, result)
            };
            self.requests.push(request.boxed());
        }
    }

    fn apply(&mut self, completion: Completion) -> Result<()> {
        let now = Instant::now();
        let result = match completion {
            Completion::Fetch(plan, result) => self.apply_fetch(&plan, result, now),
            Completion::Metadata(result) => {
                self.is_refreshing = false;
                self.state.apply_metadata(result, now)
            }
            Completion::LogBounds(indexes, result) => indexes.iter().enumerate().try_for_each(|(position, &index)| {
                let get_bounds = |offsets: &[Option<i64>]| {
                    (offsets[2 * position].unwrap_or(0), offsets[2 * position + 1].unwrap_or(0))
                };
                self.state.apply_log_bounds(index, result.as_deref().map(get_bounds).map_err(Error::clone), now)
            }),
        };
        for loss in self.state.losses.drain(..) {
            _ = self.outputs.send(Output::Loss(loss));
        }
        if let Some(error) = self.state.last_error.take() {
            tracing::debug!("a fetch is retried: {error}");
            self.cluster.forget_preferred_node();
            *self.last_error.lock() = Some(error);
        }
        result
    }

    fn apply_fetch(
        &mut self,
        plan: &FetchPlan,
        result: Result<(Reply<FetchResponse>, Option<OwnedSemaphorePermit>)>,
        now: Instant,
    ) -> Result<()> {
        let mut logs = Vec::new();
        let reply = result.as_ref().map(|(reply, _)| reply).map_err(Error::clone);
        let outcome = self.state.apply_response(plan, reply, &mut self.cluster.metadata.lock(), &mut logs, now);
        if let Ok((reply, permit)) = result
            && !logs.is_empty()
        {
            _ = self.outputs.send(Output::Records { frame: reply.frame, logs, _permit: permit });
        }
        outcome
    }
}

async fn fetch(
    cluster: &Cluster,
    plan: &FetchPlan,
    budget: Arc<Semaphore>,
) -> Result<(Reply<FetchResponse>, Option<OwnedSemaphorePermit>)> {
    let node_id = plan.node_id;
    let mut connection = cluster.acquire_connection(node_id).await?;
    let build = |version| plan.build_request(version, cluster.config.fetch.isolation_level, MAX_WAIT);
    let pending = cluster.supervise(node_id, connection.send(plan.get_max_version(), build)).await?;
    let size = cluster.supervise(node_id, connection.wait_for_response()).await?;
    // Until there is budget, the response stays in the buffers of the socket.
    let permit = budget.acquire_many_owned(size.try_into().unwrap_or(u32::MAX).min(MAX_PREFETCH_BYTES)).await.ok();
    let reply = cluster.supervise(node_id, connection.receive(pending)).await?;
    cluster.release_connection(connection);
    if reply.version < MIN_VERSION_WITH_TOPIC_IDS {
        verify_topic_ids(cluster, plan).await?;
    }
    Ok((reply, permit))
}

/// Kafka 2.8 and 3.0 have topic ids but fetch by name, so only metadata shows that records are of a recreated topic.
async fn verify_topic_ids(cluster: &Cluster, plan: &FetchPlan) -> Result<()> {
    let expected: BTreeSet<_> =
        plan.entries.iter().filter_map(|entry| Some((&*entry.topic, entry.topic_id?))).collect();
    if expected.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = expected.iter().map(|&(name, _)| name).collect();
    let topics = cluster.refresh_metadata(Some(&names), TopicCreation::Disabled).await?;
    for (name, id) in expected {
        if !topics[name].clone()?.has_id(Some(id)) {
            fail!(NotFound, "topic `{name}` was recreated");
        }
    }
    Ok(())
}
