//! One Produce request, and the matching of its response.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        ProduceRequest, ProduceResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
        produce_response::PartitionProduceResponse,
    },
};
use uuid::Uuid;

use super::{batch::WireBatch, queue::Outcome};
use crate::{Acks, ClientConfig, Error, ErrorKind, net::to_millis, topic::to_wire_string};

const MIN_VERSION_WITH_TOPIC_IDS: i16 = 13;

/// At most one batch of each partition, for one broker.
pub(super) struct ProducePlan {
    pub(super) node_id: i32,
    /// The entries of a topic are adjacent.
    pub(super) entries: Vec<Entry>,
    /// The limit of the transaction protocol.
    pub(super) max_version: i16,
}

pub(super) struct Entry {
    pub(super) topic_index: usize,
    pub(super) topic: Arc<str>,
    pub(super) topic_id: Option<Uuid>,
    pub(super) partition: i32,
    pub(super) batch_id: u64,
    pub(super) batch: WireBatch,
}

impl ProducePlan {
    pub(super) fn get_max_version(&self) -> i16 {
        let has_ids = self.entries.iter().all(|entry| entry.topic_id.is_some());
        if has_ids { self.max_version } else { self.max_version.min(MIN_VERSION_WITH_TOPIC_IDS - 1) }
    }

    pub(super) fn build_request(&self, config: &ClientConfig) -> ProduceRequest {
        let to_partition = |entry: &Entry| {
            PartitionProduceData::default().with_index(entry.partition).with_records(Some(Bytes::clone(&entry.batch)))
        };
        let to_topic = |entries: &[Entry]| {
            TopicProduceData::default()
                .with_name(to_wire_string(&entries[0].topic))
                .with_topic_id(entries[0].topic_id.unwrap_or_default())
                .with_partition_data(entries.iter().map(to_partition).collect())
        };
        let topics = self.entries.chunk_by(|left, right| left.topic_index == right.topic_index);
        ProduceRequest::default()
            .with_transactional_id(
                config.produce.transaction.as_ref().map(|transaction| to_wire_string(&transaction.id)),
            )
            .with_acks(if config.produce.acks == Acks::All { -1 } else { 1 })
            .with_timeout_ms(to_millis(config.request_timeout))
            .with_topic_data(topics.map(to_topic).collect())
    }
}

impl Entry {
    pub(super) fn find_response<'a>(&self, response: &'a ProduceResponse) -> Option<&'a PartitionProduceResponse> {
        // A response has either names or ids.
        let topics = response
            .responses
            .iter()
            .filter(|topic| *topic.name == *self.topic || Some(topic.topic_id) == self.topic_id);
        topics.flat_map(|topic| &topic.partition_responses).find(|partition| partition.index == self.partition)
    }
}

pub(super) fn convert_response(topic: &str, response: &PartitionProduceResponse) -> Outcome {
    let Some(code) = ResponseError::try_from_code(response.error_code) else {
        return Outcome::Stored { base_offset: response.base_offset };
    };
    let error = match code {
        // A broker reports a record without a key in a compacted topic as corrupt, in versions before 8.
        ResponseError::InvalidRecord | ResponseError::InvalidTimestamp | ResponseError::CorruptMessage => {
            let record_error = response.record_errors.first();
            let reason = record_error.and_then(|error| error.batch_index_error_message.as_ref());
            let reason = reason
                .or(response.error_message.as_ref())
                .map_or_default(|reason| format!(": {}", reason.escape_debug()));
            let subject = record_error
                .map_or_else(|| "a message".to_owned(), |error| format!("message {} of a batch", error.batch_index));
            let message = format!("topic `{topic}`: the broker rejected {subject} ({code}){reason}");
            Error::new(ErrorKind::RejectedRecord, message).with_code(code)
        }
        // The transaction can still be aborted, which shows whether the producer is fenced (KIP-588).
        ResponseError::InvalidProducerEpoch => {
            let message =
                format!("topic `{topic}`: the transaction timed out, or a newer producer has its id ({code})");
            Error::new(ErrorKind::Protocol, message).with_code(code)
        }
        _ => Error::from_topic_code(code, "WRITE", topic),
    };
    Outcome::Failed { error, log_start_offset: response.log_start_offset }
}
