//! Routes requests to brokers over pooled connections, and keeps their metadata current.

use std::{
    collections::HashMap,
    num::NonZero,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use colstream_transport::{BlockingRuntime, OutageLog};
use futures_util::{StreamExt, stream::FuturesUnordered};
use kafka_protocol::{
    ResponseError,
    messages::{MetadataRequest, metadata_request::MetadataRequestTopic},
};
use parking_lot::Mutex;

use super::{
    BufferPool, Connection, LATEST_VERSION, MetadataCache, Reply, TopicMetadata,
    address::{Address, Node},
    api::Api,
    connector::Connector,
};
use crate::{
    ClientConfig, Error, ErrorKind, Result,
    error::{check_code, fail},
    topic::to_wire_string,
};

const MAX_THREADS: usize = 4;
/// The retry timeout if no broker has ever accepted a request, and for a missing topic.
const SHORT_RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// The time after which a request that any broker can serve is sent to one more.
const HEDGE_DELAY: Duration = Duration::from_millis(500);
/// The interval at which a request that is stalled checks that its broker is still registered.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    pub(crate) config: ClientConfig,
    pub(crate) metadata: Mutex<MetadataCache>,
    connector: Connector,
    bootstrap_servers: Vec<Address>,
    /// Each has the time at which it was released, in ascending order.
    idle_connections: Mutex<Vec<(Connection, Instant)>>,
    /// The broker that last served a request for any broker, to which a connection is probably open.
    preferred_node: Mutex<Option<Node>>,
    has_connected: AtomicBool,
    outages: OutageLog,
}

/// Whether a metadata request asks the broker to create missing topics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TopicCreation {
    Allowed,
    Disabled,
}

impl Cluster {
    /// Validates `config`, and starts the threads for socket I/O and compression. It does not connect.
    pub(crate) fn start(config: &ClientConfig) -> Result<(Arc<Self>, BlockingRuntime)> {
        let cluster = Self {
            config: config.clone(),
            metadata: Mutex::default(),
            connector: Connector::new(config)?,
            bootstrap_servers: Address::parse_list(&config.bootstrap_servers)?,
            idle_connections: Mutex::default(),
            preferred_node: Mutex::default(),
            has_connected: false.into(),
            outages: OutageLog::default(),
        };
        let thread_count = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        Ok((Arc::new(cluster), BlockingRuntime::start("colstream-kafka", thread_count)?))
    }

    pub(crate) fn buffers(&self) -> &BufferPool {
        &self.connector.buffers
    }

    /// Retries `attempt` while it fails for a transient reason. `operation` is the context of the last error.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        operation: &str,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut last_error = None;
        let mut missing_since = None;
        let is_retryable = |error: &Error, elapsed: Duration| {
            last_error = Some(error.clone());
            // The preferred broker may be the cause, if it has stale metadata.
            self.forget_preferred_node();
            let is_timeout = error.code() == Some(ResponseError::RequestTimedOut);
            // A broker that returns from an outage does not know its partitions at first.
            let missing_time = elapsed.saturating_sub(missing_since.unwrap_or(elapsed));
            missing_since = missing_since.or(Some(elapsed)).filter(|_| error.kind() == ErrorKind::NotFound);
            match error.kind() {
                ErrorKind::Connection if is_timeout || self.has_connected.load(Ordering::Relaxed) => true,
                ErrorKind::Connection => elapsed < SHORT_RETRY_TIMEOUT,
                ErrorKind::NotFound => missing_time < SHORT_RETRY_TIMEOUT,
                _ => false,
            }
        };
        let timeout = self.config.retry_timeout;
        let result = tokio::time::timeout(timeout, self.config.backoff.retry_async(attempt, is_retryable)).await;
        result
            .unwrap_or_else(|_| Err(build_timeout_error(timeout, last_error)))
            .map_err(|error| error.with_context(operation))
    }

    /// Makes the next request for any broker select one at random.
    pub(crate) fn forget_preferred_node(&self) {
        *self.preferred_node.lock() = None;
    }

    /// Requests the metadata of `topics`, or of all topics, once. Returns the result for each topic.
    pub(crate) async fn refresh_metadata(
        &self,
        topics: Option<&[&str]>,
        creation: TopicCreation,
    ) -> Result<HashMap<String, Result<Arc<TopicMetadata>>>> {
        let to_entry = |name: &&str| MetadataRequestTopic::default().with_name(Some(to_wire_string(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(to_entry).collect()))
            .with_allow_auto_topic_creation(creation == TopicCreation::Allowed);
        let Reply { version, body, .. } = self.send_to_any(LATEST_VERSION, &request).await?;
        if body.error_code == ResponseError::RebootstrapRequired.code() {
            self.return_to_bootstrap_servers();
        }
        check_code(body.error_code)?;
        if body.brokers.is_empty() {
            fail!(Connection, "the broker has no metadata yet");
        }
        let results = self.metadata.lock().update(body, version);
        if let Some(name) = topics.unwrap_or_default().iter().find(|name| !results.contains_key(**name)) {
            fail!(Connection, "the metadata response omits topic `{name}`");
        }
        Ok(results)
    }

    /// Sends a request to the broker `node_id`, once.
    pub(crate) async fn send_to<R: Api>(
        &self,
        node_id: i32,
        max_version: i16,
        build: impl FnOnce(i16) -> R,
    ) -> Result<Reply<R::Response>> {
        let mut connection = self.acquire_connection(node_id).await?;
        let reply = self.supervise(node_id, connection.exchange(max_version, build)).await?;
        self.release_connection(connection);
        Ok(reply)
    }

    /// Sends `request` to the known brokers and then to the bootstrap servers, until one responds.
    pub(crate) async fn send_to_any<R: Api + Clone + Sync>(
        &self,
        max_version: i16,
        request: &R,
    ) -> Result<Reply<R::Response>> {
        let attempt = async |node: Node| {
            let mut connection = self.open_connection(&node).await?;
            let reply = connection.exchange(max_version, |_| request.clone()).await?;
            self.release_connection(connection);
            self.has_connected.store(true, Ordering::Relaxed);
            *self.preferred_node.lock() = Some(node);
            Ok(reply)
        };
        let mut candidates = self.list_candidates().into_iter();
        let mut attempts = FuturesUnordered::new();
        loop {
            if let Some(node) = candidates.next() {
                attempts.push(async move {
                    let address = node.address.clone();
                    attempt(node).await.map_err(|error: Error| error.with_context(address))
                });
            }
            match tokio::time::timeout(HEDGE_DELAY, attempts.next()).await {
                Ok(Some(Ok(reply))) => return Ok(reply),
                Ok(Some(Err(error))) if !error.is_transient() => return Err(error),
                Ok(Some(Err(error))) if attempts.is_empty() && candidates.len() == 0 => {
                    let is_unverified = !self.has_connected.load(Ordering::Relaxed);
                    return Err(error.with_context(if is_unverified {
                        "no broker responded; check the address and `kafka.security.protocol`"
                    } else {
                        "no broker responded"
                    }));
                }
                _ => {}
            }
        }
    }

    /// Returns an authenticated connection with no pending request.
    pub(crate) async fn acquire_connection(&self, node_id: i32) -> Result<Connection> {
        let node = self.metadata.lock().get_node(node_id)?;
        self.supervise(node_id, self.open_connection(&node)).await
    }

    /// `connection` must have no pending request.
    pub(crate) fn release_connection(&self, connection: Connection) {
        self.idle_connections.lock().push((connection, Instant::now()));
    }

    /// Runs `operation` on the broker `node_id`, and fails before the request timeout if the cluster fences that broker.
    pub(crate) async fn supervise<T>(&self, node_id: i32, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let wait_until_fenced = pin!(async {
            loop {
                tokio::time::sleep(STALL_CHECK_INTERVAL).await;
                // Boxing keeps the futures of all requests small.
                if Box::pin(self.refresh_metadata(Some(&[]), TopicCreation::Disabled)).await.is_ok()
                    && let Err(error) = self.metadata.lock().get_node(node_id)
                {
                    return error;
                }
            }
        });
        tokio::select! {
            biased;
            result = operation => result.map_err(|error| match self.metadata.lock().get_node(node_id) {
                Ok(node) => error.with_context(format_args!("broker {node_id} at {}", node.address)),
                Err(_) => error.with_context(format_args!("broker {node_id}")),
            }),
            error = wait_until_fenced => Err(error),
        }
    }

    async fn open_connection(&self, node: &Node) -> Result<Connection> {
        if let Some(mut connection) = self.take_idle_connection(&node.address) {
            if connection.needs_reauthentication() {
                Box::pin(self.connector.authenticate(&mut connection)).await?;
            }
            return Ok(connection);
        }
        let cluster_id = self.metadata.lock().cluster_id.clone();
        let result = Box::pin(self.connector.connect(&self.config, node, cluster_id)).await;
        if result.as_ref().is_err_and(|error| error.code() == Some(ResponseError::RebootstrapRequired)) {
            self.return_to_bootstrap_servers();
        }
        let server = format!("the broker at {}", node.address);
        match &result {
            Ok(_) => self.outages.record_success(server),
            Err(error) if error.is_transient() => self.outages.record_failure(server, error),
            Err(_) => {}
        }
        result
    }

    fn take_idle_connection(&self, address: &Address) -> Option<Connection> {
        let mut connections = self.idle_connections.lock();
        connections.retain(|(_, release_time)| release_time.elapsed() < self.config.max_idle_time);
        while let Some(index) = connections.iter().rposition(|(connection, _)| connection.address == *address) {
            let (mut connection, _) = connections.remove(index);
            if connection.is_open() {
                return Some(connection);
            }
        }
        None
    }

    fn return_to_bootstrap_servers(&self) {
        self.metadata.lock().brokers.clear();
        self.idle_connections.lock().clear();
        self.forget_preferred_node();
    }

    fn list_candidates(&self) -> Vec<Node> {
        let to_node = |(&id, address): (&i32, &Address)| Node { id: Some(id), address: address.clone() };
        let mut brokers: Vec<_> = self.metadata.lock().brokers.iter().map(to_node).collect();
        let mut bootstrap_servers = self.bootstrap_servers.clone();
        fastrand::shuffle(&mut brokers);
        fastrand::shuffle(&mut bootstrap_servers);
        let mut candidates = Vec::from_iter(self.preferred_node.lock().clone());
        for node in brokers.into_iter().chain(bootstrap_servers.into_iter().map(|address| Node { id: None, address })) {
            if candidates.iter().all(|candidate| candidate.address != node.address) {
                candidates.push(node);
            }
        }
        candidates
    }
}

fn build_timeout_error(timeout: Duration, last_error: Option<Error>) -> Error {
    let context = format!("timed out after {} ms (`kafka.default.api.timeout.ms`)", timeout.as_millis());
    last_error.unwrap_or_else(|| Error::new(ErrorKind::Connection, "no broker responded")).with_context(context)
}
