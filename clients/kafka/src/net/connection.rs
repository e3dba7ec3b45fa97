//! One socket to a broker, which responds to requests in order.

use std::{io, marker::PhantomData, time::Duration};

use bytes::{Bytes, BytesMut};
use colstream_transport::Socket;
use futures_util::FutureExt;
use kafka_protocol::{ResponseError, protocol::StrBytes};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};

use super::{
    BufferPool, Reply,
    address::Address,
    api::{self, Api, Versions},
};
use crate::{ClientConfig, Error, ErrorKind, FetchConfig, Result, error::fail, topic::to_wire_string};

/// The largest write buffer that is kept between requests.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// It has one owner at a time. After an error, or if a call other than `wait_for_response` is cancelled, it must be dropped.
pub(crate) struct Connection {
    pub(super) address: Address,
    pub(super) versions: Versions,
    /// The time from which the SASL session must be renewed before the next request.
    pub(super) reauthentication_time: Option<Instant>,
    /// The limit on a response, which is low until the peer is known to be a broker.
    pub(super) max_response_bytes: usize,
    socket: Box<dyn Socket>,
    client_id: StrBytes,
    request_timeout: Duration,
    buffers: BufferPool,
    write_buffer: BytesMut,
    next_correlation_id: i32,
    /// The received part of the next response's length prefix.
    length_prefix: Vec<u8>,
    /// The broker reads no request before this time.
    throttle_end: Instant,
}

/// A request that was sent, and whose response has not been read.
pub(crate) struct PendingRequest<R> {
    version: i16,
    correlation_id: i32,
    api: PhantomData<fn() -> R>,
}

impl Connection {
    pub(super) fn new(socket: Box<dyn Socket>, address: Address, config: &ClientConfig, buffers: BufferPool) -> Self {
        Self {
            address,
            versions: Versions::default(),
            reauthentication_time: None,
            max_response_bytes: config.fetch.max_receive_bytes.min(FetchConfig::MAX_RECEIVE_BYTES),
            socket,
            client_id: to_wire_string(&config.client_id),
            request_timeout: config.request_timeout,
            buffers,
            write_buffer: BytesMut::new(),
            next_correlation_id: 0,
            length_prefix: Vec::new(),
            throttle_end: Instant::now(),
        }
    }

    /// Returns the hostname by which the broker was addressed.
    pub(crate) fn host(&self) -> &str {
        &self.address.host
    }

    pub(crate) fn versions(&self) -> &Versions {
        &self.versions
    }

    pub(crate) fn needs_reauthentication(&self) -> bool {
        self.reauthentication_time.is_some_and(|time| time <= Instant::now().max(self.throttle_end))
    }

    /// Returns false if the broker has closed this connection, which must have no pending request.
    pub(super) fn is_open(&mut self) -> bool {
        self.socket.read(&mut [0]).now_or_never().is_none()
    }

    /// Sends the request that `build` returns for the negotiated version, and reads its response.
    pub(crate) async fn exchange<R: Api>(
        &mut self,
        max_version: i16,
        build: impl FnOnce(i16) -> R,
    ) -> Result<Reply<R::Response>> {
        let pending = self.send(max_version, build).await?;
        self.receive(pending).await
    }

    pub(crate) async fn send<R: Api>(
        &mut self,
        max_version: i16,
        build: impl FnOnce(i16) -> R,
    ) -> Result<PendingRequest<R>> {
        let version = self.versions.select::<R>(max_version)?;
        self.send_version(build(version), version).await
    }

    pub(super) async fn send_version<R: Api>(&mut self, request: R, version: i16) -> Result<PendingRequest<R>> {
        if self.throttle_end > Instant::now() {
            tokio::time::sleep_until(self.throttle_end).await;
        }
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id = correlation_id.wrapping_add(1) & i32::MAX;
        self.write_buffer.clear();
        api::encode_request(&mut self.write_buffer, &request, version, correlation_id, &self.client_id)?;
        let mut remaining = &self.write_buffer[..];
        while !remaining.is_empty() {
            remaining = &remaining[transfer(self.request_timeout, self.socket.write(remaining)).await?..];
        }
        run_with_timeout(self.request_timeout, self.socket.flush()).await?;
        if self.write_buffer.capacity() > MAX_RETAINED_BYTES {
            self.write_buffer = BytesMut::new();
        }
        Ok(PendingRequest { version, correlation_id, api: PhantomData })
    }

    /// Waits until the next response starts, and returns its size. It may be cancelled and called again.
    pub(crate) async fn wait_for_response(&mut self) -> Result<usize> {
        let timeout = self.request_timeout.saturating_add(self.throttle_end.duration_since(Instant::now()));
        let mut prefix = [0; size_of::<u32>()];
        while self.length_prefix.len() < prefix.len() {
            let count = transfer(timeout, self.socket.read(&mut prefix[self.length_prefix.len()..])).await?;
            self.length_prefix.extend_from_slice(&prefix[self.length_prefix.len()..][..count]);
        }
        prefix.copy_from_slice(&self.length_prefix);
        let size = u32::from_be_bytes(prefix) as usize;
        match prefix {
            _ if size <= self.max_response_bytes => Ok(size),
            _ if !self.versions.0.api_keys.is_empty() => fail!(
                Protocol,
                "a response of {size} bytes exceeds `kafka.receive.message.max.bytes` ({})",
                self.max_response_bytes
            ),
            // These are the type and the major version of a TLS alert.
            [0x15, 0x03, ..] => {
                fail!(Denied, "the port requires TLS; set `kafka.security.protocol` to SSL or SASL_SSL")
            }
            _ => fail!(Connection, "the server is not a Kafka broker; check the port"),
        }
    }

    /// Reads the response to `pending`, which must be the oldest pending request.
    pub(crate) async fn receive<R: Api>(&mut self, pending: PendingRequest<R>) -> Result<Reply<R::Response>> {
        let version = pending.version;
        let (frame, body) = self.receive_undecoded(pending).await?;
        let body = api::decode_body::<R>(body, version)?;
        if let Ok(millis @ 1..) = u64::try_from(R::get_throttle_millis(&body)) {
            tracing::debug!("broker {} throttles this client for {millis} ms", self.address);
            self.throttle_end = Instant::now() + Duration::from_millis(millis);
        }
        Ok(Reply { version, body, frame })
    }

    /// Returns the frame and the body of the response to `pending`.
    pub(super) async fn receive_undecoded<R: Api>(&mut self, pending: PendingRequest<R>) -> Result<(Bytes, Bytes)> {
        let size = self.wait_for_response().await?;
        self.length_prefix.clear();
        let mut buffer = self.buffers.acquire(size);
        let mut received = 0;
        while received < size {
            received += transfer(self.request_timeout, self.socket.read(&mut buffer[received..size])).await?;
        }
        let frame = buffer.freeze(size);
        let body = api::strip_header::<R>(&frame, pending.version, pending.correlation_id)?;
        Ok((frame, body))
    }
}

/// Runs one read or write, which must transfer at least one byte.
async fn transfer(timeout: Duration, operation: impl Future<Output = io::Result<usize>>) -> Result<usize> {
    match run_with_timeout(timeout, operation).await? {
        0 => fail!(Connection, "the broker closed the connection"),
        count => Ok(count),
    }
}

pub(super) async fn run_with_timeout<T, E: Into<Error>>(
    timeout: Duration,
    operation: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, operation).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::new(ErrorKind::Connection, format_args!("timed out after {} ms", timeout.as_millis()))
            .with_code(ResponseError::RequestTimedOut)),
    }
}
