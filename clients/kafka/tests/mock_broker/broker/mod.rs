//! A scriptable Kafka cluster on loopback. All brokers share one [`State`], as if replication were instant.

mod coordinator;
mod log;
mod partitions;
mod server;
mod state;

use std::{
    any::Any,
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use colstream_kafka::{ClientConfig, transport::RetryPolicy};
use kafka_protocol::{ResponseError, protocol::Request};
pub(crate) use log::{BatchHeader, Log, Marker, decode_value, encode_value};
use parking_lot::{Mutex, MutexGuard};
pub(crate) use state::State;

/// The topic that every cluster starts with.
pub(crate) const TOPIC: &str = "events";
/// The time after which a test is considered to hang.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct MockCluster {
    state: Arc<Mutex<State>>,
    threads: Vec<JoinHandle<()>>,
}

/// A request that the mock serves.
pub(crate) trait Handler: Request + Clone + Send + 'static {
    /// Returns the response. With `context.error`, it has that error and `state` is unchanged.
    fn handle(&self, state: &mut State, context: Context) -> Self::Response;

    /// Returns how long the request may wait in the current state.
    fn get_max_wait(&self, _state: &mut State, _context: Context) -> Duration {
        Duration::ZERO
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Context {
    pub(crate) node_id: i32,
    pub(crate) connection_id: usize,
    pub(crate) version: i16,
    pub(crate) time: Instant,
    error: Option<ResponseError>,
}

/// The argument of an interceptor.
pub(crate) struct Call<'a, R> {
    pub(crate) state: &'a mut State,
    pub(crate) request: &'a R,
    pub(crate) context: Context,
    /// The number of earlier calls of this interceptor.
    pub(crate) index: usize,
}

pub(crate) enum Reply<T> {
    Send(T),
    /// This response and the later ones of its connection wait for [`State::release_responses`].
    Withhold(T),
    /// These bytes are sent in place of a frame.
    Raw(Vec<u8>),
    Disconnect,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    None,
    /// The request fails with no effect.
    Reject(ResponseError),
    /// The request takes effect, but its response has an error.
    FailAfterHandling(ResponseError),
    DisconnectBeforeHandling,
    DisconnectAfterHandling,
    /// The request takes effect, and its response is withheld.
    Withhold,
}

struct Interceptor<R: Handler> {
    callback: Box<Callback<R>>,
    call_count: usize,
}

type Callback<R> = dyn FnMut(&mut Call<'_, R>) -> Reply<<R as Request>::Response> + Send;

impl MockCluster {
    /// Starts brokers with the node ids from 0, which lead the partitions of [`TOPIC`] in turn.
    pub(crate) fn start(broker_count: usize, partition_count: i32) -> Self {
        let listeners: Vec<_> = (0..broker_count).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let mut state = State::default();
        state.addresses = listeners.iter().map(|listener| listener.local_addr().unwrap()).collect();
        state.create_topic(TOPIC, partition_count);
        let state = Arc::new(Mutex::new(state));
        let mut threads = Vec::new();
        for (listener, node_id) in listeners.into_iter().zip(0..) {
            let state = state.clone();
            threads.push(thread::spawn(move || server::run_broker(&listener, node_id, &state)));
        }
        Self { state, threads }
    }

    /// Returns a configuration with short backoffs, whose only bootstrap server is broker 0.
    pub(crate) fn create_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new(self.lock().addresses[0].to_string());
        config.backoff = RetryPolicy::new(Duration::from_millis(2), Duration::from_millis(20));
        config
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Replaces the handling of `R` on all brokers.
    pub(crate) fn intercept<R: Handler>(
        &self,
        callback: impl FnMut(&mut Call<'_, R>) -> Reply<R::Response> + Send + 'static,
    ) {
        self.lock().interceptors.insert(R::KEY, Box::new(Interceptor { callback: Box::new(callback), call_count: 0 }));
    }

    /// Applies one of `faults` to each of the next requests of type `R`.
    pub(crate) fn inject<R: Handler>(&self, faults: impl IntoIterator<Item = Fault, IntoIter: Send + 'static>) {
        let mut faults = faults.into_iter();
        self.intercept::<R>(move |call| call.apply_fault(faults.next().unwrap_or(Fault::None)));
    }

    /// Returns the received requests of type `R`, in order.
    pub(crate) fn get_requests<R: Handler>(&self) -> Vec<(Context, R)> {
        let downcast = |(context, request): &(Context, Box<dyn Any + Send>)| {
            Some((*context, request.downcast_ref::<R>()?.clone()))
        };
        self.lock().requests.iter().filter_map(downcast).collect()
    }

    pub(crate) fn count_requests<R: Handler>(&self) -> usize {
        self.get_requests::<R>().len()
    }

    /// Returns one field of the context of each received request of type `R`.
    pub(crate) fn map_contexts<R: Handler, T>(&self, get_field: impl Fn(Context) -> T) -> Vec<T> {
        self.get_requests::<R>().into_iter().map(|(context, _)| get_field(context)).collect()
    }
}

impl Drop for MockCluster {
    fn drop(&mut self) {
        let addresses = self.lock().shut_down();
        for (address, thread) in addresses.into_iter().zip(self.threads.drain(..)) {
            // This wakes the thread that accepts connections.
            _ = TcpStream::connect(address);
            assert!(thread.join().is_ok() || thread::panicking(), "the broker at {address} panicked");
        }
    }
}

impl Context {
    /// Returns the code of the injected error, or 0.
    fn get_error_code(self) -> i16 {
        self.error.map_or(0, |error| error.code())
    }

    fn check_injected_error(self) -> Result<(), ResponseError> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

impl<R: Handler> Call<'_, R> {
    pub(crate) fn handle(&mut self) -> R::Response {
        self.request.handle(self.state, self.context)
    }

    pub(crate) fn reject(&mut self, error: ResponseError) -> R::Response {
        self.request.handle(self.state, Context { error: Some(error), ..self.context })
    }

    pub(crate) fn apply_fault(&mut self, fault: Fault) -> Reply<R::Response> {
        if matches!(fault, Fault::FailAfterHandling(_) | Fault::DisconnectAfterHandling) {
            self.handle();
        }
        match fault {
            Fault::None => Reply::Send(self.handle()),
            Fault::Reject(error) | Fault::FailAfterHandling(error) => Reply::Send(self.reject(error)),
            Fault::DisconnectBeforeHandling | Fault::DisconnectAfterHandling => Reply::Disconnect,
            Fault::Withhold => Reply::Withhold(self.handle()),
        }
    }
}

fn get_error_code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
