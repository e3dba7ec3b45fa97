//! Topic lookups, metadata requests, connection pooling and retries.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use colstream_transport::{OutageLog, RetryPolicy};
use parking_lot::Mutex;

use crate::{
    Config, Error, ErrorKind, Event, Result, TopicName,
    config::Address,
    connect::{Connector, Route},
    connection::Connection,
    receive_queue::ReceiveQueue,
    wire::{
        Schema,
        commands::{Command, GetSchema, Lookup, Partitions, Topics},
    },
};

const RETRY_POLICY: RetryPolicy = RetryPolicy::new(Duration::from_millis(20), Duration::from_millis(500));
/// The retry timeout before the first successful connection, and while another client is using a name.
const SHORT_RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// The timeout of a request's first attempt.
const INITIAL_REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 20;
/// `LookupType.Redirect`.
const LOOKUP_REDIRECT: i32 = 0;

/// An async client of a Pulsar cluster. Clones share their connections.
///
/// ```no_run
/// # async fn run() -> colstream_pulsar::Result<()> {
/// use colstream_pulsar::{Client, Config};
///
/// let client = Client::try_new(Config::new("pulsar://localhost:6650")?)?;
/// let topics = client.list_topics("public/default").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    connector: Arc<Connector>,
    pool: Pool,
    /// The index of the service URL's address that is in use.
    address_index: AtomicUsize,
    has_connected: AtomicBool,
    outages: OutageLog,
}

/// Connections that share one receive queue. Each reader has its own pool, so a slow reader blocks no other.
#[derive(Default)]
pub struct Pool {
    connections: Mutex<HashMap<Route, Arc<ConnectionSlot>>>,
    pub(crate) receive_queue: Arc<ReceiveQueue>,
}

/// Locked while connecting, so that concurrent requests for one route share one connection.
type ConnectionSlot = tokio::sync::Mutex<Option<Arc<Connection>>>;

impl Pool {
    /// Returns all queued events in order, blocking the thread for up to `timeout` if there are none.
    pub fn receive(&self, timeout: Duration) -> Vec<Event> {
        self.receive_queue.receive_blocking(timeout)
    }
}

impl Client {
    /// Validates `config` and returns a client, which connects on first use.
    pub fn try_new(config: Config) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            connector: Connector::new(config)?.into(),
            pool: Pool { receive_queue: ReceiveQueue::new_discarding().into(), ..Pool::default() },
            address_index: 0.into(),
            has_connected: false.into(),
            outages: OutageLog::default(),
        })))
    }

    /// Returns the partition count of `topic`: 0 if it is not partitioned, and `None` if it does not exist.
    pub async fn get_partition_count(&self, topic: &TopicName) -> Result<Option<u32>> {
        let attempt = |timeout| async move {
            let connection = self.connect_to_service().await?;
            // An older broker would create a missing topic, or report 0 partitions for it.
            if !connection.supports_lookup_without_creation
                && !self.list_topics(topic.split().0).await?.iter().any(|name| name.base == topic.base)
            {
                return Ok(None);
            }
            let request = Partitions { topic: topic.base.clone(), request_id: 0, auto_creation: Some(false) };
            request_partition_count(&connection, request, timeout).await.map(Some)
        };
        ignore_not_found(self.retry_request(attempt).await)
    }

    /// Like [`get_partition_count`](Self::get_partition_count), but lets the broker create a missing topic.
    pub async fn get_or_create_partitions(&self, topic: &TopicName) -> Result<u32> {
        let attempt = |timeout| async move {
            let request = Partitions { topic: topic.base.clone(), request_id: 0, auto_creation: Some(true) };
            request_partition_count(&*self.connect_to_service().await?, request, timeout).await
        };
        self.retry_request(attempt).await
    }

    /// Returns the persistent topics and partitions of `namespace`, which is `tenant/namespace`.
    pub async fn list_topics(&self, namespace: &str) -> Result<Vec<TopicName>> {
        let attempt = |timeout| async move {
            let request = |request_id| Command::Topics(Topics { request_id, namespace: namespace.to_owned() });
            let Command::TopicsReply(reply) = self.connect_to_service().await?.request(timeout, request).await? else {
                return Err(create_reply_error());
            };
            Ok(reply.topics.iter().filter_map(|name| TopicName::parse(name).ok()).collect())
        };
        self.retry_request(attempt).await
    }

    /// Returns one `version` of the schema of `topic`, or the latest for `None`, with its version number.
    pub async fn get_schema(&self, topic: &str, version: Option<i64>) -> Result<Option<(i64, Schema)>> {
        let attempt = |timeout| async move {
            let version = version.map(|version| version.to_be_bytes().to_vec());
            let request = |request_id| Command::GetSchema(GetSchema { request_id, topic: topic.to_owned(), version });
            let Command::SchemaReply(reply) = self.connect_to_service().await?.request(timeout, request).await? else {
                return Err(create_reply_error());
            };
            let version = reply.version.and_then(|bytes| bytes.try_into().ok()).map(i64::from_be_bytes);
            Ok(version.zip(reply.schema))
        };
        ignore_not_found(self.retry_request(attempt).await)
    }

    /// Returns the size of the largest entry that the broker at the service URL accepts.
    pub async fn get_max_message_size(&self) -> Result<usize> {
        self.retry_request(|_| async { Ok(self.connect_to_service().await?.max_message_bytes) }).await
    }

    /// Returns a client with the same settings for the cluster that `error` names, or `error` if it is no migration.
    pub(crate) fn follow_migration(&self, error: Error) -> Result<Self> {
        let Some(url) = error.migration_url() else { return Err(error) };
        let addresses = Config::new(url).map_err(|error| error.with_context("the topic has migrated"))?.addresses;
        tracing::info!("a topic has migrated, so its producer continues at {url}");
        Self::try_new(Config { addresses, ..self.config().clone() })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.connector.config
    }

    /// Retries `call`, which receives the request timeout, until it succeeds, fails permanently or the retries time out.
    pub(crate) async fn retry_request<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn(Duration) -> F,
    ) -> Result<T> {
        self.retry(SHORT_RETRY_TIMEOUT, call).await
    }

    /// Like [`retry_request`](Self::retry_request), for a name that this client was using on a failed connection.
    pub(crate) async fn retry_reconnect<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn(Duration) -> F,
    ) -> Result<T> {
        self.retry(self.get_outage_timeout(), call).await
    }

    fn get_outage_timeout(&self) -> Duration {
        self.config().operation_timeout.saturating_mul(2)
    }

    /// `busy_timeout` applies while the broker reports that the subscription or the producer name is in use.
    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        mut busy_timeout: Duration,
        call: impl Fn(Duration) -> F,
    ) -> Result<T> {
        // A broker that has just unloaded the topic may never reply, so the timeout starts short and doubles on expiry.
        let request_timeout = Mutex::new(INITIAL_REQUEST_TIMEOUT);
        let attempt = || async {
            let timeout = *request_timeout.lock();
            let start_time = Instant::now();
            let result = call(timeout.min(self.config().operation_timeout)).await;
            if start_time.elapsed() >= timeout {
                *request_timeout.lock() = timeout.saturating_mul(2);
            }
            result
        };
        let is_retryable = |error: &Error, elapsed| {
            let retry_timeout = match error.kind() {
                ErrorKind::Busy => busy_timeout,
                ErrorKind::Unavailable if self.0.has_connected.load(Ordering::Relaxed) => {
                    // The broker may still complete the failed attempt, which then occupies the name until it is closed.
                    busy_timeout = self.get_outage_timeout();
                    busy_timeout
                }
                ErrorKind::Unavailable => SHORT_RETRY_TIMEOUT,
                _ => return false,
            };
            tracing::debug!("transient error after {elapsed:.0?} of the retry timeout of {retry_timeout:?}: {error}");
            elapsed <= retry_timeout
        };
        RETRY_POLICY.retry_async(attempt, is_retryable).await
    }

    /// Returns a connection to the broker that owns `topic`, from `pool` or else from the client's pool.
    pub(crate) async fn connect_to_owner(
        &self,
        topic: &str,
        pool: Option<&Pool>,
        timeout: Duration,
    ) -> Result<Arc<Connection>> {
        let mut connection = self.connect_to_service().await?;
        let mut lookup_address = self.config().addresses[self.0.address_index.load(Ordering::Relaxed)].clone();
        let mut authoritative = None;
        for _ in 0..MAX_REDIRECTS {
            let listener_name = self.config().listener_name.clone();
            let request = |request_id| {
                Command::Lookup(Lookup { topic: topic.to_owned(), request_id, authoritative, listener_name })
            };
            let Command::LookupReply(reply) = connection.request(timeout, request).await? else {
                return Err(create_reply_error());
            };
            let (url, scheme) =
                if self.config().tls.is_some() { (reply.tls_url, "pulsar+ssl") } else { (reply.url, "pulsar") };
            let route = match url.as_deref().and_then(Address::parse) {
                // A standalone broker always requests proxying through the service URL, even if it is that address.
                Some(address) if self.config().addresses.contains(&address) => Route { address, proxied_broker: None },
                proxied_broker if reply.through_service_url == Some(true) => {
                    Route { address: lookup_address, proxied_broker }
                }
                Some(address) => Route { address, proxied_broker: None },
                None => {
                    return Err(Error::new(
                        ErrorKind::Rejected,
                        format_args!("the topic's broker advertises no `{scheme}://` address; check the URL's scheme"),
                    ));
                }
            };
            if reply.response.unwrap_or(LOOKUP_REDIRECT) != LOOKUP_REDIRECT {
                return self.connect(pool.unwrap_or(&self.0.pool), route).await;
            }
            lookup_address = route.address.clone();
            connection = self.connect(&self.0.pool, route).await?;
            authoritative = reply.authoritative;
        }
        Err(Error::new(ErrorKind::Unavailable, format_args!("the topic lookup exceeded {MAX_REDIRECTS} redirects")))
    }

    /// Returns a connection to the first available address of the service URL, starting at the one in use.
    async fn connect_to_service(&self) -> Result<Arc<Connection>> {
        let addresses = &self.config().addresses;
        let first_index = self.0.address_index.load(Ordering::Relaxed);
        let mut last_error = None;
        for index in (first_index..addresses.len()).chain(0..first_index) {
            match self.connect(&self.0.pool, Route { address: addresses[index].clone(), proxied_broker: None }).await {
                Ok(connection) => {
                    self.0.address_index.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => last_error = Some(error),
                Err(error) => return Err(error),
            }
        }
        Err(last_error.unwrap_or_else(|| Error::new(ErrorKind::Invalid, "the service URL has no address")))
    }

    async fn connect(&self, pool: &Pool, route: Route) -> Result<Arc<Connection>> {
        let slot = pool.connections.lock().entry(route.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_open()) {
            return Ok(connection.clone());
        }
        let result = Connection::open(&self.0.connector, &route, &pool.receive_queue).await;
        let server = format!("the broker at {}", route.address);
        match &result {
            Ok(_) => self.0.outages.record_success(server),
            Err(error) if error.kind() == ErrorKind::Unavailable => self.0.outages.record_failure(server, error),
            Err(_) => {}
        }
        let connection = result?;
        self.0.has_connected.store(true, Ordering::Relaxed);
        Ok(slot.insert(connection).clone())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("config", self.config()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("connection_count", &self.connections.lock().len()).finish_non_exhaustive()
    }
}

async fn request_partition_count(connection: &Connection, request: Partitions, timeout: Duration) -> Result<u32> {
    match connection.request(timeout, |request_id| Command::Partitions(Partitions { request_id, ..request })).await? {
        Command::PartitionsReply(reply) => Ok(reply.partitions.unwrap_or(0)),
        _ => Err(create_reply_error()),
    }
}

fn ignore_not_found<T>(result: Result<Option<T>>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result,
    }
}

pub(crate) fn create_reply_error() -> Error {
    Error::corrupt("the broker replied with an unexpected command")
}
