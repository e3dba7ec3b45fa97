//! Opens a socket to a broker and performs the handshake.

use std::sync::Arc;

use bytes::BytesMut;
use colstream_transport::{Socket, SocketConnector};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Config, Error, ErrorKind, Result,
    authentication::Authenticator,
    config::Address,
    wire::{
        Frame,
        commands::{AuthData, AuthResponse, Command, Connect, Connected, FeatureFlags},
        encode,
    },
};

/// The protocol version of Pulsar 3.0.
const PROTOCOL_VERSION: i32 = 20;
/// The first protocol version that replies to acknowledgements.
const MIN_PROTOCOL_VERSION: i32 = 17;
const MAX_HANDSHAKE_BYTES: usize = 1 << 20;

/// The address to connect to and, if that is a proxy, the broker that it forwards to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) address: Address,
    pub(crate) proxied_broker: Option<Address>,
}

/// A socket after a successful handshake.
pub(crate) struct Handshake {
    pub(crate) socket: Box<dyn Socket>,
    /// The bytes that were received after `reply`.
    pub(crate) buffer: BytesMut,
    pub(crate) reply: Connected,
}

/// A validated [`Config`], which opens sockets.
pub(crate) struct Connector {
    pub(crate) config: Config,
    sockets: SocketConnector,
    authenticator: Arc<Authenticator>,
}

impl Connector {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let authenticator = Authenticator::new(&config.authentication, &config.tls.clone().unwrap_or_default())?;
        let sockets = SocketConnector::new(config.tls.as_ref(), config.connect_timeout)?;
        Ok(Self { config, sockets, authenticator: authenticator.into() })
    }

    pub(crate) async fn open_socket(&self, route: &Route) -> Result<Handshake> {
        let auth_data = self.get_auth_data().await?;
        let timeout = self.config.connect_timeout;
        let result = match tokio::time::timeout(timeout, self.perform_handshake(route, auth_data)).await {
            Ok(result) => result,
            Err(_) => Err(Error::new(ErrorKind::Unavailable, format_args!("connecting timed out after {timeout:?}"))),
        };
        result.map_err(|error| error.with_context(&route.address))
    }

    /// Returns the reply to an authentication challenge, which the broker sends when the credentials have expired.
    pub(crate) async fn create_auth_response(&self) -> Result<Command> {
        let response = self.get_auth_data().await?;
        Ok(Command::AuthResponse(AuthResponse { response, protocol_version: Some(PROTOCOL_VERSION) }))
    }

    async fn perform_handshake(&self, route: &Route, auth_data: Option<AuthData>) -> Result<Handshake> {
        let mut socket = self.sockets.connect(&route.address.host, route.address.port).await?;
        let AuthData { method, data } = auth_data.unwrap_or_default();
        let request = Connect {
            client_version: concat!("colstream-", env!("CARGO_PKG_VERSION")).to_owned(),
            auth_data: data,
            auth_method_name: method,
            protocol_version: Some(PROTOCOL_VERSION),
            proxy_to_broker_url: route.proxied_broker.as_ref().map(Address::to_string),
            feature_flags: Some(FeatureFlags {
                auth_refresh: Some(true),
                partitions_without_auto_creation: Some(true),
            }),
        };
        socket.write_all(&encode(&Command::Connect(request), 0)).await?;
        socket.flush().await?;
        let mut buffer = BytesMut::new();
        loop {
            match Frame::take(&mut buffer, MAX_HANDSHAKE_BYTES)?.map(|frame| frame.command) {
                Err(_) if socket.read_buf(&mut buffer).await? == 0 => {
                    return Err(Error::new(
                        ErrorKind::Unavailable,
                        "the server closed the connection during the handshake; check the port, and whether it requires TLS",
                    ));
                }
                Ok(Some(Command::Connected(reply))) if reply.protocol_version < Some(MIN_PROTOCOL_VERSION) => {
                    return Err(Error::new(ErrorKind::Rejected, "the broker is older than Pulsar 2.8; upgrade it"));
                }
                Ok(Some(Command::Connected(reply))) => return Ok(Handshake { socket, buffer, reply }),
                Ok(Some(Command::Failure(failure))) => {
                    return Err(Error::from_server_error(failure.error, &failure.message));
                }
                _ => {}
            }
        }
    }

    async fn get_auth_data(&self) -> Result<Option<AuthData>> {
        if matches!(*self.authenticator, Authenticator::None) {
            return Ok(None);
        }
        let authenticator = self.authenticator.clone();
        tokio::task::spawn_blocking(move || authenticator.get_auth_data())
            .await
            .map_err(|error| Error::new(ErrorKind::Denied, &error).with_source(error))?
    }
}
