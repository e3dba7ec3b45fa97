//! The sockets of a mock broker, and the negotiation of versions.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        self, ApiVersionsRequest, ApiVersionsResponse, ResponseHeader,
        api_versions_response::{ApiVersion, FinalizedFeatureKey},
    },
    protocol::{Encodable, HeaderVersion, Request, decode_request_header_from_buffer},
};
use parking_lot::{Mutex, MutexGuard};

use super::{Call, Context, Handler, Interceptor, Reply, State, state::CLUSTER_ID};

/// Decodes and handles the body of a request with a correlation id.
type Serve = fn(&mut MutexGuard<'_, State>, Context, i32, Bytes) -> Reply<Vec<u8>>;

macro_rules! list_apis {
    ($($request:ident)+) => {
        &[$((messages::$request::KEY, get_latest_version::<messages::$request>(), serve::<messages::$request>)),+]
    };
}

/// The key, the latest version and the handler of each API.
const APIS: &[(i16, i16, Serve)] = list_apis!(
    AddOffsetsToTxnRequest AddPartitionsToTxnRequest ApiVersionsRequest EndTxnRequest FetchRequest
    FindCoordinatorRequest InitProducerIdRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest
    OffsetFetchRequest ProduceRequest TxnOffsetCommitRequest
);

const fn get_latest_version<R: Request>() -> i16 {
    R::VERSIONS.max
}

pub(super) fn run_broker(listener: &TcpListener, node_id: i32, shared: &Mutex<State>) {
    thread::scope(|scope| {
        for socket in listener.incoming() {
            let socket = socket.unwrap();
            let mut state = shared.lock();
            if state.is_shut_down {
                return;
            }
            let connection_id = state.connections.len();
            state.connections.push((node_id, socket.try_clone().unwrap()));
            scope.spawn(move || {
                // An error is a disconnect of the client.
                _ = serve_connection(&socket, node_id, connection_id, shared);
                _ = socket.shutdown(Shutdown::Both);
            });
        }
    });
}

fn serve_connection(
    mut socket: &TcpStream,
    node_id: i32,
    connection_id: usize,
    shared: &Mutex<State>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    while !shared.lock().stopped_nodes.contains(&node_id) {
        let mut prefix = [0; 4];
        socket.read_exact(&mut prefix)?;
        let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
        socket.read_exact(&mut frame)?;
        let mut body = Bytes::from(frame);
        let header = decode_request_header_from_buffer(&mut body).unwrap();
        let version = header.request_api_version;
        let context = Context { node_id, connection_id, version, time: Instant::now(), error: None };
        let (.., serve) = APIS.iter().find(|(key, ..)| *key == header.request_api_key).unwrap();
        let mut state = shared.lock();
        let is_withholding = state.withheld_responses.iter().any(|(id, _)| *id == connection_id);
        match serve(&mut state, context, header.correlation_id, body) {
            Reply::Disconnect => break,
            Reply::Send(frame) | Reply::Raw(frame) if !is_withholding => {
                drop(state);
                socket.write_all(&frame)?;
            }
            Reply::Send(frame) | Reply::Raw(frame) | Reply::Withhold(frame) => {
                state.withheld_responses.push((connection_id, frame));
            }
        }
    }
    Ok(())
}

fn serve<R: Handler>(
    state: &mut MutexGuard<'_, State>,
    mut context: Context,
    correlation_id: i32,
    mut body: Bytes,
) -> Reply<Vec<u8>> {
    let request = R::decode(&mut body, context.version).unwrap();
    assert!(body.is_empty(), "the request with key {} has trailing bytes", R::KEY);
    state.requests.push((context, Box::new(request.clone())));
    if state.max_versions.get(&R::KEY).is_some_and(|&max_version| context.version > max_version) {
        assert_eq!(R::KEY, ApiVersionsRequest::KEY, "version {} was not advertised", context.version);
        context = Context { version: 0, error: Some(ResponseError::UnsupportedVersion), ..context };
    }
    while !state.is_shut_down && context.time.elapsed() < request.get_max_wait(state, context) {
        MutexGuard::unlocked(state, || thread::sleep(Duration::from_millis(2)));
    }
    let reply = match state.interceptors.remove(&R::KEY) {
        Some(mut entry) => {
            let Interceptor::<R> { callback, call_count } = entry.downcast_mut().unwrap();
            let reply = callback(&mut Call { state, request: &request, context, index: *call_count });
            *call_count += 1;
            state.interceptors.insert(R::KEY, entry);
            reply
        }
        None => Reply::Send(request.handle(state, context)),
    };
    let encode = |response: R::Response| {
        let mut payload = Vec::new();
        let header = ResponseHeader::default().with_correlation_id(correlation_id);
        header.encode(&mut payload, R::Response::header_version(context.version)).unwrap();
        response.encode(&mut payload, context.version).unwrap();
        [&u32::try_from(payload.len()).unwrap().to_be_bytes()[..], &payload].concat()
    };
    match reply {
        Reply::Send(response) => Reply::Send(encode(response)),
        Reply::Withhold(response) => Reply::Withhold(encode(response)),
        Reply::Raw(bytes) => Reply::Raw(bytes),
        Reply::Disconnect => Reply::Disconnect,
    }
}

impl Handler for ApiVersionsRequest {
    fn handle(&self, state: &mut State, context: Context) -> ApiVersionsResponse {
        let is_misrouted =
            self.cluster_id.as_ref().is_some_and(|id| *id != *CLUSTER_ID || self.node_id != context.node_id);
        if is_misrouted {
            return ApiVersionsResponse::default().with_error_code(ResponseError::RebootstrapRequired.code());
        }
        // Every minimum version is 0, as Kafka 4 advertises for Produce.
        let to_entry = |&(key, latest_version, _): &(i16, i16, Serve)| {
            let max_version = state.max_versions.get(&key).copied().unwrap_or(latest_version);
            ApiVersion::default().with_api_key(key).with_max_version(max_version)
        };
        let feature = FinalizedFeatureKey::default()
            .with_name("transaction.version".into())
            .with_max_version_level(state.transaction_version);
        ApiVersionsResponse::default()
            .with_error_code(context.get_error_code())
            .with_api_keys(APIS.iter().map(to_entry).collect())
            .with_finalized_features(vec![feature])
    }
}
