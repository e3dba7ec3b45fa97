//! One broker connection: a task that writes queued frames and dispatches incoming commands.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use colstream_transport::Socket;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufWriter, ReadHalf, WriteHalf},
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    Error, ErrorKind, Event, Result,
    connect::{Connector, Handshake, Route},
    receive_queue::ReceiveQueue,
    wire::{
        EntryId, FRAME_PADDING, Frame,
        commands::{Command, Empty, TopicMigrated},
        encode,
    },
};

/// The capacity reserved for each read. Entries share the buffer, which is reused after all of them are dropped.
const READ_BYTES: usize = 256 << 10;
/// A list of topics may be far larger than a message.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The interval between keep-alive commands while reading is suspended.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// The broker's reply to one entry of a producer.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    pub(crate) sequence_id: u64,
    /// Where the entry is stored. Its `entry` is negative if the broker dropped it.
    pub(crate) id: Option<EntryId>,
}

/// The socket is closed when the connection is dropped.
pub(crate) struct Connection {
    send_queue: mpsc::UnboundedSender<[Bytes; 3]>,
    shared: Arc<Shared>,
    pub(crate) max_message_bytes: usize,
    pub(crate) supports_lookup_without_creation: bool,
}

struct Shared {
    state: Mutex<State>,
    receive_queue: Arc<ReceiveQueue>,
    connector: Arc<Connector>,
}

#[derive(Default)]
struct State {
    requests: HashMap<u64, PendingRequest>,
    consumers: HashSet<u64>,
    producers: HashMap<u64, mpsc::UnboundedSender<Result<Receipt>>>,
    failure: Option<Error>,
}

struct PendingRequest {
    reply: oneshot::Sender<Result<Command>>,
    /// The consumer or the producer that it attaches.
    resource_id: Option<u64>,
}

/// Returns a unique id for a request, a consumer or a producer.
pub(crate) fn generate_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Connection {
    pub(crate) async fn open(
        connector: &Arc<Connector>,
        route: &Route,
        receive_queue: &Arc<ReceiveQueue>,
    ) -> Result<Arc<Self>> {
        let Handshake { socket, buffer, reply: handshake } = connector.open_socket(route).await?;
        let (reader, writer) = tokio::io::split(socket);
        let (send_queue, frames) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            receive_queue: receive_queue.clone(),
            connector: connector.clone(),
        });
        let max_message_bytes = handshake.max_message_size.and_then(|size| size.try_into().ok()).unwrap_or(5 << 20);
        let supports_lookup_without_creation =
            handshake.feature_flags.is_some_and(|flags| flags.partitions_without_auto_creation == Some(true));
        let connection =
            Arc::new(Self { send_queue, shared: shared.clone(), max_message_bytes, supports_lookup_without_creation });
        let weak = Arc::downgrade(&connection);
        let address = route.address.clone();
        tokio::spawn(async move {
            let result = tokio::select! {
                result = write_frames(writer, frames) => result,
                result = shared.read_frames(reader, buffer, &weak, (max_message_bytes + FRAME_PADDING).max(MAX_REPLY_BYTES)) => result,
            };
            let error = result.err().unwrap_or_else(|| Error::new(ErrorKind::Unavailable, "the connection was closed"));
            shared.fail(&error.with_context(address));
        });
        Ok(connection)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.shared.state.lock().failure.is_none()
    }

    pub(crate) fn send(&self, command: &Command) {
        self.send_frame([encode(command, 0).into(), Bytes::new(), Bytes::new()]);
    }

    /// A send failure is ignored here: requests, consumers and producers are notified when the connection closes.
    pub(crate) fn send_frame(&self, parts: [Bytes; 3]) {
        let _ = self.send_queue.send(parts);
    }

    /// Sends the command that `create_command` returns for a new request id, and waits for the reply.
    pub(crate) async fn request(
        &self,
        request_timeout: Duration,
        create_command: impl FnOnce(u64) -> Command,
    ) -> Result<Command> {
        struct RequestGuard<'a>(&'a Shared, u64);
        impl Drop for RequestGuard<'_> {
            fn drop(&mut self) {
                self.0.state.lock().requests.remove(&self.1);
            }
        }
        let request = RequestGuard(&self.shared, generate_id());
        let (sender, reply) = oneshot::channel();
        let command = create_command(request.1);
        let pending = PendingRequest { reply: sender, resource_id: command.get_resource_id() };
        self.update_state(|state| state.requests.insert(request.1, pending))?;
        self.shared.receive_queue.changed.notify_waiters();
        self.send(&command);
        match timeout(request_timeout, reply).await {
            Ok(Ok(result)) => result,
            _ => {
                Err(Error::new(ErrorKind::Unavailable, format_args!("the request timed out after {request_timeout:?}")))
            }
        }
    }

    pub(crate) fn add_consumer(&self, id: u64) -> Result<()> {
        self.update_state(|state| state.consumers.insert(id)).map(drop)
    }

    pub(crate) fn has_consumer(&self, id: u64) -> bool {
        self.shared.state.lock().consumers.contains(&id)
    }

    pub(crate) fn add_producer(&self, id: u64) -> Result<mpsc::UnboundedReceiver<Result<Receipt>>> {
        let (sender, receipts) = mpsc::unbounded_channel();
        self.update_state(|state| state.producers.insert(id, sender)).map(|_| receipts)
    }

    /// Unregisters a consumer or a producer, and returns true if it was still open.
    pub(crate) fn remove(&self, id: u64) -> bool {
        self.update_state(|state| state.consumers.remove(&id) || state.producers.remove(&id).is_some()).unwrap_or(false)
    }

    fn update_state<T>(&self, update: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = self.shared.state.lock();
        match &state.failure {
            Some(error) => Err(error.clone()),
            None => Ok(update(&mut state)),
        }
    }
}

async fn write_frames(
    socket: WriteHalf<Box<dyn Socket>>,
    mut frames: mpsc::UnboundedReceiver<[Bytes; 3]>,
) -> Result<()> {
    let mut socket = BufWriter::with_capacity(32 << 10, socket);
    while let Some(parts) = frames.recv().await {
        for part in parts {
            socket.write_all(&part).await?;
        }
        if frames.is_empty() {
            socket.flush().await?;
        }
    }
    Ok(socket.shutdown().await?)
}

impl Shared {
    async fn read_frames(
        &self,
        mut socket: ReadHalf<Box<dyn Socket>>,
        mut buffer: BytesMut,
        connection: &Weak<Connection>,
        max_bytes: usize,
    ) -> Result<()> {
        let send = |command: &Command| {
            if let Some(connection) = connection.upgrade() {
                connection.send(command);
            }
        };
        loop {
            let mut events = Vec::new();
            let missing = loop {
                match Frame::take(&mut buffer, max_bytes)
                    .inspect_err(|_| self.receive_queue.push(std::mem::take(&mut events)))?
                {
                    Ok(Frame { command: Some(Command::Ping(_)), .. }) => send(&Command::Pong(Empty {})),
                    Ok(Frame { command: Some(Command::AuthChallenge(_)), .. }) => {
                        send(&self.connector.create_auth_response().await?)
                    }
                    Ok(Frame { command: Some(command), entry }) => events.extend(self.dispatch(command, entry)?),
                    Ok(Frame { command: None, .. }) => {}
                    Err(missing) => break missing,
                }
            };
            self.receive_queue.push(events);
            self.wait_for_capacity(send).await;
            if buffer.capacity() - buffer.len() < missing.max(READ_BYTES / 8) {
                buffer.reserve(missing.max(READ_BYTES));
            }
            let mut read = timeout(self.connector.config.keep_alive, socket.read_buf(&mut buffer)).await;
            if read.is_err() {
                send(&Command::Ping(Empty {}));
                read = timeout(self.connector.config.keep_alive, socket.read_buf(&mut buffer)).await;
            }
            if read
                .map_err(|_| Error::new(ErrorKind::Unavailable, "the broker did not respond to a keep-alive ping"))??
                == 0
            {
                return Ok(());
            }
        }
    }

    /// Waits until the receive queue has capacity or a request is pending, whose reply may follow queued entries.
    async fn wait_for_capacity(&self, send: impl Fn(&Command)) {
        let mut last_heartbeat = Instant::now();
        loop {
            let changed = self.receive_queue.changed.notified();
            if !self.receive_queue.is_full() || !self.state.lock().requests.is_empty() {
                return;
            }
            let _ = timeout(HEARTBEAT_INTERVAL, changed).await;
            // The broker's pings are not being read, but it accepts any command as a keep-alive.
            if last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                send(&Command::Pong(Empty {}));
                last_heartbeat = Instant::now();
            }
        }
    }

    fn dispatch(&self, command: Command, entry: Bytes) -> Result<Option<Event>> {
        let mut state = self.state.lock();
        let closed = || Error::new(ErrorKind::Unavailable, "the broker unloaded the topic");
        let notify = |producer: Option<&mpsc::UnboundedSender<Result<Receipt>>>, result| {
            if let Some(producer) = producer {
                let _ = producer.send(result);
            }
        };
        match &command {
            Command::Message(message) if state.consumers.contains(&message.consumer_id) => {
                let id = (&message.message_id).into();
                return Ok(Some(if message.ack_set.is_empty() {
                    Event::Entry(message.consumer_id, id, entry)
                } else {
                    Event::PartialEntry(message.consumer_id, id, entry, message.ack_set.clone())
                }));
            }
            Command::CloseConsumer(consumer) if state.consumers.remove(&consumer.id) => {
                return Ok(Some(Event::Closed(consumer.id, closed())));
            }
            Command::CloseProducer(producer) => notify(state.producers.remove(&producer.id).as_ref(), Err(closed())),
            // The broker sends this instead of a reply to a request that attaches. Ids are unique across resource types.
            Command::TopicMigrated(TopicMigrated { resource_id: id, url, tls_url }) => {
                let error =
                    Error::from_migration(if self.connector.config.tls.is_some() { tls_url } else { url }.as_deref());
                for (_, request) in state.requests.extract_if(|_, request| request.resource_id == Some(*id)) {
                    let _ = request.reply.send(Err(error.clone()));
                }
                notify(state.producers.remove(id).as_ref(), Err(error.clone()));
                return Ok(state.consumers.remove(id).then(|| Event::Closed(*id, error)));
            }
            Command::SendReceipt(receipt) => notify(
                state.producers.get(&receipt.producer_id),
                Ok(Receipt { sequence_id: receipt.sequence_id, id: receipt.message_id.as_ref().map(Into::into) }),
            ),
            Command::SendError(rejection) => notify(
                state.producers.get(&rejection.producer_id),
                Err(Error::from_server_error(rejection.error, &rejection.message)),
            ),
            // A failure without a request id means that the refreshed credentials were rejected.
            Command::Failure(failure) if failure.request_id == u64::MAX => {
                return Err(Error::from_server_error(failure.error, &failure.message));
            }
            _ => {}
        }
        if let Some((id, error)) = command.reply()
            && let Some(request) = state.requests.remove(&id)
        {
            let _ = request.reply.send(error.map_or(Ok(command), Err));
        }
        Ok(None)
    }

    fn fail(&self, error: &Error) {
        tracing::debug!("{error}");
        let State { requests, consumers, producers, .. } =
            std::mem::replace(&mut *self.state.lock(), State { failure: Some(error.clone()), ..State::default() });
        for request in requests.into_values() {
            let _ = request.reply.send(Err(error.clone()));
        }
        for producer in producers.into_values() {
            let _ = producer.send(Err(error.clone()));
        }
        self.receive_queue.push(consumers.into_iter().map(|id| Event::Closed(id, error.clone())).collect());
    }
}
