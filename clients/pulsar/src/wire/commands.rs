//! The commands of Pulsar's protocol, with only the fields that this client uses.

#![expect(clippy::struct_field_names, reason = "the names are the protocol's")]

use prost::Message as _;

use crate::{Error, Result};

/// Declares Protobuf messages with one field on each line: tag, label, Protobuf type, name and Rust type.
macro_rules! messages {
    ($($name:ident { $($tag:tt $label:ident $kind:ident $field:ident: ($($rust:tt)+),)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct $name {
            $(#[prost($kind, $label, tag = $tag)] pub(crate) $field: $($rust)+,)*
        }
    )*};
}
pub(super) use messages;

messages! {
    Connect {
        1 required string client_version: (String),
        3 optional bytes auth_data: (Option<Vec<u8>>),
        4 optional int32 protocol_version: (Option<i32>),
        5 optional string auth_method_name: (Option<String>),
        6 optional string proxy_to_broker_url: (Option<String>),
        10 optional message feature_flags: (Option<FeatureFlags>),
    }
    Connected {
        2 optional int32 protocol_version: (Option<i32>),
        3 optional int32 max_message_size: (Option<i32>),
        4 optional message feature_flags: (Option<FeatureFlags>),
    }
    Subscribe {
        1 required string topic: (String),
        2 required string subscription: (String),
        3 required int32 sub_type: (i32),
        4 required uint64 consumer_id: (u64),
        5 required uint64 request_id: (u64),
        6 optional string consumer_name: (Option<String>),
        8 optional bool durable: (Option<bool>),
        9 optional message start_message_id: (Option<IdData>),
        11 optional bool read_compacted: (Option<bool>),
        13 optional int32 initial_position: (Option<i32>),
        15 optional bool force_topic_creation: (Option<bool>),
    }
    Producer {
        1 required string topic: (String),
        2 required uint64 producer_id: (u64),
        3 required uint64 request_id: (u64),
        4 optional string producer_name: (Option<String>),
        7 optional message schema: (Option<Schema>),
        8 optional uint64 epoch: (Option<u64>),
        9 optional bool user_provided_producer_name: (Option<bool>),
        10 optional int32 access_mode: (Option<i32>),
        11 optional uint64 topic_epoch: (Option<u64>),
        13 optional string initial_subscription_name: (Option<String>),
    }
    SendEntry {
        1 required uint64 producer_id: (u64),
        2 required uint64 sequence_id: (u64),
        3 optional int32 num_messages: (Option<i32>),
        6 optional uint64 highest_sequence_id: (Option<u64>),
        7 optional bool is_chunk: (Option<bool>),
        8 optional bool is_marker: (Option<bool>),
    }
    SendReceipt {
        1 required uint64 producer_id: (u64),
        2 required uint64 sequence_id: (u64),
        3 optional message message_id: (Option<IdData>),
    }
    SendError {
        1 required uint64 producer_id: (u64),
        3 required int32 error: (i32),
        4 required string message: (String),
    }
    Message {
        1 required uint64 consumer_id: (u64),
        2 required message message_id: (IdData),
        4 repeated int64 ack_set: (Vec<i64>),
    }
    Ack {
        1 required uint64 consumer_id: (u64),
        2 required int32 ack_type: (i32),
        3 optional message message_id: (Option<IdData>),
        8 optional uint64 request_id: (Option<u64>),
    }
    Flow {
        1 required uint64 consumer_id: (u64),
        2 required uint32 permits: (u32),
    }
    Success {
        1 required uint64 request_id: (u64),
    }
    Failure {
        1 required uint64 request_id: (u64),
        2 required int32 error: (i32),
        3 required string message: (String),
    }
    ProducerSuccess {
        1 required uint64 request_id: (u64),
        2 required string producer_name: (String),
        3 optional int64 last_sequence_id: (Option<i64>),
        4 optional bytes schema_version: (Option<Vec<u8>>),
        5 optional uint64 topic_epoch: (Option<u64>),
    }
    Partitions {
        1 required string topic: (String),
        2 required uint64 request_id: (u64),
        6 optional bool auto_creation: (Option<bool>),
    }
    PartitionsReply {
        1 optional uint32 partitions: (Option<u32>),
        2 required uint64 request_id: (u64),
        4 optional int32 error: (Option<i32>),
        5 optional string message: (Option<String>),
    }
    Lookup {
        1 required string topic: (String),
        2 required uint64 request_id: (u64),
        3 optional bool authoritative: (Option<bool>),
        7 optional string listener_name: (Option<String>),
    }
    LookupReply {
        1 optional string url: (Option<String>),
        2 optional string tls_url: (Option<String>),
        3 optional int32 response: (Option<i32>),
        4 required uint64 request_id: (u64),
        5 optional bool authoritative: (Option<bool>),
        6 optional int32 error: (Option<i32>),
        7 optional string message: (Option<String>),
        8 optional bool through_service_url: (Option<bool>),
    }
    ConsumerStats {
        1 required uint64 request_id: (u64),
        4 required uint64 consumer_id: (u64),
    }
    ConsumerStatsReply {
        1 required uint64 request_id: (u64),
        2 optional int32 error: (Option<i32>),
        3 optional string message: (Option<String>),
        15 optional uint64 backlog_size: (Option<u64>),
    }
    Seek {
        1 required uint64 consumer_id: (u64),
        2 required uint64 request_id: (u64),
        3 optional message message_id: (Option<IdData>),
        4 optional uint64 publish_time: (Option<u64>),
    }
    LastIdReply {
        1 required message last: (IdData),
        2 required uint64 request_id: (u64),
        3 optional message mark_delete: (Option<IdData>),
    }
    Topics {
        1 required uint64 request_id: (u64),
        2 required string namespace: (String),
    }
    TopicsReply {
        1 required uint64 request_id: (u64),
        2 repeated string topics: (Vec<String>),
    }
    GetSchema {
        1 required uint64 request_id: (u64),
        2 required string topic: (String),
        3 optional bytes version: (Option<Vec<u8>>),
    }
    SchemaReply {
        1 required uint64 request_id: (u64),
        2 optional int32 error: (Option<i32>),
        3 optional string message: (Option<String>),
        4 optional message schema: (Option<Schema>),
        5 optional bytes version: (Option<Vec<u8>>),
    }
    AuthResponse {
        2 optional message response: (Option<AuthData>),
        3 optional int32 protocol_version: (Option<i32>),
    }
    AckReply {
        4 optional int32 error: (Option<i32>),
        5 optional string message: (Option<String>),
        6 optional uint64 request_id: (Option<u64>),
    }
    FeatureFlags {
        1 optional bool auth_refresh: (Option<bool>),
        5 optional bool partitions_without_auto_creation: (Option<bool>),
    }
    AuthData {
        1 optional string method: (Option<String>),
        2 optional bytes data: (Option<Vec<u8>>),
    }
    IdData {
        1 required int64 ledger: (i64),
        2 required int64 entry: (i64),
        3 optional int32 partition: (Option<i32>),
        4 optional int32 batch_index: (Option<i32>),
        6 optional int32 batch_size: (Option<i32>),
    }
    TopicMigrated {
        1 required uint64 resource_id: (u64),
        3 optional string url: (Option<String>),
        4 optional string tls_url: (Option<String>),
    }
    Handle {
        1 required uint64 id: (u64),
        2 required uint64 request_id: (u64),
    }
    Empty {}
}

/// A schema as the broker stores it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Schema {
    /// The name, which does not affect decoding.
    #[prost(string, required, tag = 1)]
    pub name: String,
    /// The schema definition.
    #[prost(bytes, required, tag = 3)]
    pub data: Vec<u8>,
    /// The protocol's `Schema.Type` code.
    #[prost(int32, required, tag = 4)]
    pub kind: i32,
    /// The schema's properties.
    #[prost(message, repeated, tag = 5)]
    pub properties: Vec<KeyValue>,
}

/// A property of a schema.
#[derive(Clone, PartialEq, prost::Message)]
pub struct KeyValue {
    /// The property's name.
    #[prost(string, required, tag = 1)]
    pub key: String,
    /// The property's value.
    #[prost(string, required, tag = 2)]
    pub value: String,
}

/// Declares the commands. A command's type code equals the tag of its field in `BaseCommand`.
macro_rules! commands {
    ($($tag:tt $name:ident($body:ty),)*) => {
        #[derive(Clone, PartialEq, prost::Oneof)]
        pub(crate) enum Command {
            $(#[prost(message, tag = $tag)] $name($body),)*
        }

        impl Command {
            pub(super) fn to_bytes(&self) -> Vec<u8> {
                let kind = match self { $(Self::$name(_) => $tag,)* };
                let mut bytes = Vec::with_capacity(self.encoded_len() + 2);
                prost::encoding::int32::encode(1, &kind, &mut bytes);
                self.encode(&mut bytes);
                bytes
            }

            /// Returns `None` for a command that this client does not use.
            pub(super) fn parse(bytes: &[u8]) -> Result<Option<Self>> {
                let to_error = |error: prost::DecodeError| Error::corrupt(format_args!("malformed command: {error}")).with_source(error);
                let mut kind = 0;
                let mut body = &[][..];
                for field in super::message::Fields(bytes) {
                    match field? {
                        (1, number, _) => kind = number,
                        (_, _, inner) => body = inner,
                    }
                }
                Ok(Some(match kind {
                    $($tag => Self::$name(<$body>::decode(body).map_err(to_error)?),)*
                    _ => return Ok(None),
                }))
            }
        }
    };
}

commands! {
    2 Connect(Connect),
    3 Connected(Connected),
    4 Subscribe(Subscribe),
    5 Producer(Producer),
    6 SendEntry(SendEntry),
    7 SendReceipt(SendReceipt),
    8 SendError(SendError),
    9 Message(Message),
    10 Ack(Ack),
    11 Flow(Flow),
    12 Unsubscribe(Handle),
    13 Success(Success),
    14 Failure(Failure),
    15 CloseProducer(Handle),
    16 CloseConsumer(Handle),
    17 ProducerSuccess(ProducerSuccess),
    18 Ping(Empty),
    19 Pong(Empty),
    21 Partitions(Partitions),
    22 PartitionsReply(PartitionsReply),
    23 Lookup(Lookup),
    24 LookupReply(LookupReply),
    25 ConsumerStats(ConsumerStats),
    26 ConsumerStatsReply(ConsumerStatsReply),
    28 Seek(Seek),
    29 LastId(Handle),
    30 LastIdReply(LastIdReply),
    32 Topics(Topics),
    33 TopicsReply(TopicsReply),
    34 GetSchema(GetSchema),
    35 SchemaReply(SchemaReply),
    36 AuthChallenge(Empty),
    37 AuthResponse(AuthResponse),
    38 AckReply(AckReply),
    68 TopicMigrated(TopicMigrated),
}

impl Command {
    /// For a request that attaches a consumer or a producer, returns its id.
    pub(crate) fn get_resource_id(&self) -> Option<u64> {
        match self {
            Self::Subscribe(request) => Some(request.consumer_id),
            Self::Producer(request) => Some(request.producer_id),
            _ => None,
        }
    }

    /// For a reply, returns the request id and the broker's error, if any.
    pub(crate) fn reply(&self) -> Option<(u64, Option<Error>)> {
        let error = |code: Option<i32>, message: &Option<String>| {
            code.map(|code| Error::from_server_error(code, message.as_deref().unwrap_or_default()))
        };
        Some(match self {
            Self::Success(Success { request_id })
            | Self::ProducerSuccess(ProducerSuccess { request_id, .. })
            | Self::LastIdReply(LastIdReply { request_id, .. })
            | Self::TopicsReply(TopicsReply { request_id, .. }) => (*request_id, None),
            Self::Failure(failure) => {
                (failure.request_id, Some(Error::from_server_error(failure.error, &failure.message)))
            }
            Self::PartitionsReply(reply) => (reply.request_id, error(reply.error, &reply.message)),
            Self::LookupReply(reply) => (reply.request_id, error(reply.error, &reply.message)),
            Self::ConsumerStatsReply(reply) => (reply.request_id, error(reply.error, &reply.message)),
            Self::SchemaReply(reply) => (reply.request_id, error(reply.error, &reply.message)),
            Self::AckReply(reply) => (reply.request_id?, error(reply.error, &reply.message)),
            _ => return None,
        })
    }
}
