//! Opens connections: the socket, the negotiation of versions, and authentication.

use colstream_transport::SocketConnector;
use kafka_protocol::{
    ResponseError,
    messages::ApiVersionsRequest,
    protocol::{Message, StrBytes},
};

use super::{
    BufferPool, Connection,
    address::Node,
    api::{self, Versions},
    connection::run_with_timeout,
};
use crate::{
    ClientConfig, Error, Result,
    error::{check_code, fail},
    sasl::Authenticator,
};

const MAX_API_VERSIONS_BYTES: usize = 1 << 20;

pub(super) struct Connector {
    sockets: SocketConnector,
    authenticator: Option<Authenticator>,
    pub(super) buffers: BufferPool,
}

impl Connector {
    pub(super) fn new(config: &ClientConfig) -> Result<Self> {
        let mut sockets = SocketConnector::new(config.tls.as_ref(), config.connect_timeout)?;
        sockets.send_buffer_bytes = config.send_buffer_bytes;
        sockets.receive_buffer_bytes = config.receive_buffer_bytes;
        Ok(Self { sockets, authenticator: Authenticator::new(config)?, buffers: BufferPool::default() })
    }

    /// With `cluster_id` and the id of `node`, a broker from Kafka 4.4 on verifies that it is the intended one.
    pub(super) async fn connect(
        &self,
        config: &ClientConfig,
        node: &Node,
        cluster_id: Option<StrBytes>,
    ) -> Result<Connection> {
        let mut request = ApiVersionsRequest::default()
            .with_client_software_name("colstream".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        if let (Some(node_id), Some(_)) = (node.id, &cluster_id) {
            request = request.with_cluster_id(cluster_id).with_node_id(node_id);
        }
        let open = async || {
            let socket = self.sockets.connect(&node.address.host, node.address.port).await?;
            Ok::<_, Error>(Connection::new(socket, node.address.clone(), config, self.buffers.clone()))
        };
        let handshake = async {
            let mut connection: Connection = open().await?;
            match negotiate_versions(&mut connection, &request, ApiVersionsRequest::VERSIONS.max).await {
                // Azure Event Hubs resets the connection on a version that it does not know.
                Err(error) if error.is_transient() && error.code().is_none() => {
                    connection = open().await?;
                    negotiate_versions(&mut connection, &request, 0).await?;
                }
                result => result?,
            }
            Ok::<_, Error>(connection)
        };
        let mut connection = run_with_timeout(config.connect_timeout, handshake).await?;
        self.authenticate(&mut connection).await?;
        Ok(connection)
    }

    /// Starts or renews the SASL session, if there is one. No request may be pending.
    pub(super) async fn authenticate(&self, connection: &mut Connection) -> Result<()> {
        if let Some(authenticator) = &self.authenticator {
            connection.reauthentication_time = authenticator.authenticate(connection).await?;
        }
        Ok(())
    }
}

async fn negotiate_versions(connection: &mut Connection, request: &ApiVersionsRequest, mut version: i16) -> Result<()> {
    const UNSUPPORTED_VERSION: [u8; 2] = ResponseError::UnsupportedVersion.code().to_be_bytes();
    let max_response_bytes = std::mem::replace(&mut connection.max_response_bytes, MAX_API_VERSIONS_BYTES);
    loop {
        let pending = connection.send_version(request.clone(), version).await?;
        let (_, body) = connection.receive_undecoded(pending).await?;
        if !body.starts_with(&UNSUPPORTED_VERSION) {
            let response = api::decode_body::<ApiVersionsRequest>(body, version)?;
            check_code(response.error_code)?;
            connection.versions = Versions(response);
            connection.max_response_bytes = max_response_bytes;
            return Ok(());
        }
        if version == 0 {
            fail!(Protocol, "the broker supports no version of ApiVersions");
        }
        // This response is always in version 0. From Kafka 2.4 on, it has the supported versions.
        let supported = Versions(api::decode_body::<ApiVersionsRequest>(body, 0).unwrap_or_default());
        version = supported.select::<ApiVersionsRequest>(version - 1).unwrap_or(0);
    }
}
