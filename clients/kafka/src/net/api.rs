//! The framing of requests and responses, and the versions that a broker supports.

use std::{fmt, time::Duration};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::{
    messages::{self, ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Message, StrBytes},
};

use super::response_body::ResponseBody;
use crate::{Error, ErrorKind, Result, error::fail};

/// The `max_version` of a request that supports every version of `kafka-protocol`.
pub(crate) const LATEST_VERSION: i16 = i16::MAX;

/// A request that this client sends. The `Request` trait of `kafka-protocol` would compile the broker's side too.
pub(crate) trait Api: Message + Encodable + HeaderVersion + Send {
    const KEY: ApiKey;
    type Response: Decodable + HeaderVersion + Send;

    fn get_throttle_millis(response: &Self::Response) -> i32;
}

macro_rules! implement_api {
    ($body:pat => $millis:expr, $($key:ident $request:ident $response:ident,)+) => {
        $(impl Api for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            type Response = messages::$response;

            fn get_throttle_millis($body: &Self::Response) -> i32 {
                $millis
            }
        })+
    };
}

implement_api! {
    _ => 0,
    SaslAuthenticate SaslAuthenticateRequest SaslAuthenticateResponse,
    SaslHandshake SaslHandshakeRequest SaslHandshakeResponse,
}
implement_api! {
    response => response.throttle_time_ms,
    AddOffsetsToTxn AddOffsetsToTxnRequest AddOffsetsToTxnResponse,
    AddPartitionsToTxn AddPartitionsToTxnRequest AddPartitionsToTxnResponse,
    ApiVersions ApiVersionsRequest ApiVersionsResponse,
    DescribeLogDirs DescribeLogDirsRequest DescribeLogDirsResponse,
    EndTxn EndTxnRequest EndTxnResponse,
    Fetch FetchRequest FetchResponse,
    FindCoordinator FindCoordinatorRequest FindCoordinatorResponse,
    InitProducerId InitProducerIdRequest InitProducerIdResponse,
    ListOffsets ListOffsetsRequest ListOffsetsResponse,
    Metadata MetadataRequest MetadataResponse,
    OffsetCommit OffsetCommitRequest OffsetCommitResponse,
    OffsetFetch OffsetFetchRequest OffsetFetchResponse,
    Produce ProduceRequest ProduceResponse,
    TxnOffsetCommit TxnOffsetCommitRequest TxnOffsetCommitResponse,
}

/// A decoded response.
pub(crate) struct Reply<T> {
    pub(crate) version: i16,
    pub(crate) body: T,
    /// The buffer of which the byte fields of `body` are slices.
    pub(crate) frame: Bytes,
}

/// What a broker supports.
#[derive(Debug, Default)]
pub(crate) struct Versions(pub(super) ApiVersionsResponse);

impl Versions {
    /// Returns the highest version of `R` up to `max_version` that both sides support.
    pub(crate) fn select<R: Api>(&self, max_version: i16) -> Result<i16> {
        if let Some(api) = self.0.api_keys.iter().find(|api| api.api_key == R::KEY as i16) {
            let version = api.max_version.min(R::VERSIONS.max).min(max_version);
            if version >= api.min_version.max(R::VERSIONS.min) {
                return Ok(version);
            }
        }
        let min_version = R::VERSIONS.min;
        let max_version = max_version.min(R::VERSIONS.max);
        fail!(Protocol, "the broker supports no version of {:?} from {min_version} to {max_version}", R::KEY);
    }

    /// Returns the level of a finalized feature, or 0.
    pub(crate) fn get_feature_level(&self, name: &str) -> i16 {
        let feature = self.0.finalized_features.iter().find(|feature| feature.name == *name);
        feature.map_or(0, |feature| feature.max_version_level)
    }
}

/// Appends the length prefix, the header and `request` to `output`.
pub(super) fn encode_request<R: Api>(
    output: &mut BytesMut,
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<()> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY as i16)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    let header_version = R::header_version(version);
    let mut encode = || {
        let size = header.compute_size(header_version)? + request.compute_size(version)?;
        output.reserve(size_of::<i32>() + size);
        output.put_i32(size.try_into()?);
        header.encode(output, header_version)?;
        request.encode(output, version)
    };
    encode().map_err(|error| {
        Error::new(ErrorKind::Protocol, format_args!("cannot encode {:?} version {version}: {error}", R::KEY))
    })
}

/// Checks the header of `frame`, which has no length prefix, and returns the body.
pub(super) fn strip_header<R: Api>(frame: &Bytes, version: i16, correlation_id: i32) -> Result<Bytes> {
    let mut body = frame.clone();
    let header = ResponseHeader::decode(&mut body, R::Response::header_version(version));
    let actual_id = header.map_err(build_decode_error::<R>)?.correlation_id;
    if actual_id != correlation_id {
        return Err(build_decode_error::<R>(format_args!("correlation id {actual_id}, expected {correlation_id}")));
    }
    Ok(body)
}

pub(crate) fn decode_body<R: Api>(body: Bytes, version: i16) -> Result<R::Response> {
    R::Response::decode(&mut ResponseBody(body), version).map_err(build_decode_error::<R>)
}

/// The error is transient, since a new connection may work.
fn build_decode_error<R: Api>(reason: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Connection, format_args!("malformed {:?} response: {reason}", R::KEY))
}

/// Converts a duration to a field of a request.
pub(crate) fn to_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
