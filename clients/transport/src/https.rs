//! Connects ureq to rustls. ureq's own TLS support cannot disable hostname verification alone.

use std::{
    fmt,
    io::{self, Read, Write},
    sync::{Arc, OnceLock},
};

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use crate::{Result, TlsConfig};

#[derive(Debug)]
pub(crate) struct TlsConnector {
    tls: TlsConfig,
    /// Built on the first `https` request, since loading the system's root certificates is slow.
    client_config: OnceLock<Result<Arc<ClientConfig>>>,
}

pub(crate) struct TlsTransport {
    buffers: LazyBuffers,
    stream: StreamOwned<ClientConnection, TransportAdapter>,
}

impl TlsConnector {
    pub(crate) fn new(tls: TlsConfig) -> Self {
        Self { tls, client_config: OnceLock::new() }
    }
}

impl<T: Transport> Connector<T> for TlsConnector {
    type Out = Either<T, TlsTransport>;

    fn connect(&self, details: &ConnectionDetails<'_>, socket: Option<T>) -> Result<Option<Self::Out>, ureq::Error> {
        let socket = match socket {
            Some(socket) if details.needs_tls() => socket,
            other => return Ok(other.map(Either::A)),
        };
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let config = self.client_config.get_or_init(|| self.tls.build_client_config());
        let config = config.clone().map_err(io::Error::other)?;
        let server_name = host.try_into().map_err(io::Error::other)?;
        let connection = ClientConnection::new(config, server_name).map_err(io::Error::other)?;
        Ok(Some(Either::B(TlsTransport {
            buffers: LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size()),
            stream: StreamOwned::new(connection, TransportAdapter::new(socket.boxed(), details.current_time.clone())),
        })))
    }
}

impl fmt::Debug for TlsTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsTransport").finish_non_exhaustive()
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        Ok(self.stream.write_all(&self.buffers.output()[..amount]).and_then(|()| self.stream.flush())?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let byte_count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(byte_count);
        Ok(byte_count > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
