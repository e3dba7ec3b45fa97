//! Opens TCP and TLS sockets on tokio.

use std::{fmt, io, net::SocketAddr, time::Duration};

use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::{TcpSocket, TcpStream},
};
use tokio_rustls::TlsConnector;

use crate::{Error, ErrorKind, Result, TlsConfig};

/// rustls alone would make a system call for each few kilobytes.
const TLS_READ_BUFFER_BYTES: usize = 128 << 10;

/// A connected socket, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Opens sockets with one configuration.
pub struct SocketConnector {
    tls: Option<TlsConnector>,
    timeout: Duration,
    /// `SO_SNDBUF`. With `None`, the system tunes it.
    pub send_buffer_bytes: Option<u32>,
    /// `SO_RCVBUF`. With `None`, the system tunes it.
    pub receive_buffer_bytes: Option<u32>,
}

impl SocketConnector {
    /// Validates `tls`. The addresses of a host share `timeout`, so that one that drops packets does not hide the others.
    pub fn new(tls: Option<&TlsConfig>, timeout: Duration) -> Result<Self> {
        let tls = tls.map(TlsConfig::build_client_config).transpose()?.map(TlsConnector::from);
        Ok(Self { tls, timeout, send_buffer_bytes: None, receive_buffer_bytes: None })
    }

    /// Connects to the first address of `host` that accepts. The caller limits the time of the TLS handshake.
    pub async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Socket>> {
        let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
        let timeout = self.timeout / addresses.len().try_into().unwrap_or(u32::MAX).max(1);
        let mut result = Err(io::Error::other("the host has no address"));
        for address in addresses {
            let attempt = tokio::time::timeout(timeout, self.open_stream(address)).await;
            result = attempt.unwrap_or_else(|elapsed| Err(elapsed.into()));
            if result.is_ok() {
                break;
            }
        }
        let stream = result?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let server_name = ServerName::try_from(host.to_owned())
            .map_err(|error| Error::from_source(ErrorKind::Config, "invalid hostname for TLS", error))?;
        Ok(Box::new(tls.connect(server_name, BufReader::with_capacity(TLS_READ_BUFFER_BYTES, stream)).await?))
    }

    async fn open_stream(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_nodelay(true)?;
        if let Some(bytes) = self.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        socket.connect(address).await
    }
}

impl fmt::Debug for SocketConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocketConnector").field("has_tls", &self.tls.is_some()).finish_non_exhaustive()
    }
}
