//! The entry point of the fuzz target `kafka_responses`. Test builds compile it too, so that it stays current.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::{self, ApiKey, MetadataResponse, metadata_response};
use uuid::Uuid;

use crate::{
    ClientConfig, Result,
    fetch::fuzzing::FetchSession,
    net::{Api, MetadataCache, Reply, decode_body},
    produce::fuzzing::ProduceSession,
    topic::to_wire_string,
};

pub(crate) const TOPIC: &str = "t";
pub(crate) const PARTITION_COUNT: i32 = 2;

/// The state machines of a consumer and of a producer of one topic, with no socket.
pub struct Session {
    metadata: MetadataCache,
    fetch: FetchSession,
    produce: ProduceSession,
    now: Instant,
}

impl Default for Session {
    /// Broker 0 leads all partitions, and the topic's id is 1.
    fn default() -> Self {
        let partitions = (0..PARTITION_COUNT)
            .map(|index| metadata_response::MetadataResponsePartition::default().with_partition_index(index));
        let topic = metadata_response::MetadataResponseTopic::default()
            .with_name(Some(to_wire_string(TOPIC)))
            .with_topic_id(Uuid::from_u128(1))
            .with_partitions(partitions.collect());
        let mut metadata = MetadataCache::default();
        let topics = metadata.update(MetadataResponse::default().with_topics(vec![topic]), i16::MAX);
        metadata.add_broker(0, "localhost", 1);
        let config = ClientConfig::new("");
        let now = Instant::now();
        let fetch = FetchSession::new(&config);
        let produce = ProduceSession::new(topics[TOPIC].as_ref().expect("the metadata is valid"), config, now);
        Self { metadata, fetch, produce, now }
    }
}

impl Session {
    /// Decodes `body` and applies it as the response to the oldest request. Panics if an invariant is violated.
    pub fn apply_response(&mut self, api_key: i16, version: i16, body: Bytes, elapsed: Duration) {
        let Self { metadata, fetch, produce, now } = self;
        *now += elapsed;
        match ApiKey::try_from(api_key) {
            Ok(ApiKey::Fetch) => fetch.apply_fetch(&decode::<messages::FetchRequest>(body, version), metadata, *now),
            Ok(ApiKey::ListOffsets) => {
                fetch.apply_offsets(&decode::<messages::ListOffsetsRequest>(body, version), *now)
            }
            Ok(ApiKey::Produce) => {
                let result = decode::<messages::ProduceRequest>(body, version).map(|reply| reply.body);
                produce.apply_produce(&result, metadata, *now)
            }
            Ok(ApiKey::Metadata) => {
                let result = decode::<messages::MetadataRequest>(body, version);
                let result = result.map(|reply| metadata.update(reply.body, version));
                if let Some(topic) = result.as_ref().ok().and_then(|topics| topics.get(TOPIC)) {
                    produce.apply_metadata(topic, *now);
                }
                fetch.apply_metadata(result, *now)
            }
            Ok(ApiKey::AddOffsetsToTxn) => _ = decode::<messages::AddOffsetsToTxnRequest>(body, version),
            Ok(ApiKey::AddPartitionsToTxn) => _ = decode::<messages::AddPartitionsToTxnRequest>(body, version),
            Ok(ApiKey::ApiVersions) => _ = decode::<messages::ApiVersionsRequest>(body, version),
            Ok(ApiKey::EndTxn) => _ = decode::<messages::EndTxnRequest>(body, version),
            Ok(ApiKey::FindCoordinator) => _ = decode::<messages::FindCoordinatorRequest>(body, version),
            Ok(ApiKey::InitProducerId) => _ = decode::<messages::InitProducerIdRequest>(body, version),
            Ok(ApiKey::OffsetCommit) => _ = decode::<messages::OffsetCommitRequest>(body, version),
            Ok(ApiKey::OffsetFetch) => _ = decode::<messages::OffsetFetchRequest>(body, version),
            Ok(ApiKey::SaslAuthenticate) => _ = decode::<messages::SaslAuthenticateRequest>(body, version),
            Ok(ApiKey::SaslHandshake) => _ = decode::<messages::SaslHandshakeRequest>(body, version),
            Ok(ApiKey::TxnOffsetCommit) => _ = decode::<messages::TxnOffsetCommitRequest>(body, version),
            _ => {}
        }
    }
}

fn decode<R: Api>(frame: Bytes, version: i16) -> Result<Reply<R::Response>> {
    Ok(Reply { version, body: decode_body::<R>(frame.clone(), version)?, frame })
}
