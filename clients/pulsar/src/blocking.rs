//! The blocking interface of the async client.

use colstream_transport::{BlockingRuntime, Cancellation};
use futures_util::{StreamExt, TryStreamExt};

use crate::{Client, Config, Result, TopicName, wire::Schema};

/// Brokers limit the lookups that one client has in flight.
const MAX_CONCURRENT_REQUESTS: usize = 64;

/// A [`Client`] with its own runtime. Dropping it closes all of its connections.
///
/// ```no_run
/// use colstream_pulsar::{BlockingClient, Config, TopicSelection, transport::Cancellation};
///
/// let client = BlockingClient::try_new(Config::new("pulsar://localhost:6650")?, 1)?;
/// let listing = client.list_partitions(&TopicSelection::from_pattern("orders-.*")?, &Cancellation::default())?;
/// # Ok::<(), colstream_pulsar::Error>(())
/// ```
#[derive(Debug)]
pub struct BlockingClient {
    pub(crate) inner: Client,
    runtime: BlockingRuntime,
}

impl BlockingClient {
    /// Validates `config` and starts `thread_count` threads, which only perform socket I/O.
    pub fn try_new(config: Config, thread_count: usize) -> Result<Self> {
        let inner = Client::try_new(config)?;
        Ok(Self { inner, runtime: BlockingRuntime::start("colstream-pulsar", thread_count)? })
    }

    /// Calls [`Client::get_schema`] concurrently for each topic and version in `requests`, and keeps their order.
    pub fn get_schemas(
        &self,
        requests: &[(&str, Option<i64>)],
        cancellation: &Cancellation,
    ) -> Result<Vec<Option<(i64, Schema)>>> {
        self.run_each(requests, cancellation, async |&(topic, version)| {
            self.inner.get_schema(topic, version).await.map_err(|error| {
                let topic = TopicName { base: topic.to_owned(), partition: None };
                error.with_context("cannot fetch the schema").with_topic(&topic)
            })
        })
    }

    /// Returns the size of the largest entry that the broker at the service URL accepts.
    pub fn get_max_message_size(&self, cancellation: &Cancellation) -> Result<usize> {
        self.block_on(cancellation, self.inner.get_max_message_size())
    }

    /// Polls `future` on the calling thread until it completes or `cancellation` is triggered.
    pub(crate) fn block_on<T>(
        &self,
        cancellation: &Cancellation,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.runtime.block_on(cancellation, future)
    }

    /// Runs `operation` concurrently for all `items`, and returns the results in their order or the first error.
    pub(crate) fn run_each<T, R>(
        &self,
        items: &[T],
        cancellation: &Cancellation,
        operation: impl AsyncFn(&T) -> Result<R>,
    ) -> Result<Vec<R>> {
        self.block_on(cancellation, async move {
            let results = futures_util::stream::iter(items).map(|item| operation(item));
            results.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
        })
    }
}
