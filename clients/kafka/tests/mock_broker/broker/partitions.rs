//! The requests that the leader of a partition serves.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, ProduceRequest, ProduceResponse,
        fetch_request::FetchPartition,
        fetch_response::{self, AbortedTransaction, FetchableTopicResponse, PartitionData},
        list_offsets_request::ListOffsetsPartition,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
        produce_request::PartitionProduceData,
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
    },
};

use super::{BatchHeader, Context, Handler, Log, State, get_error_code};

const MIN_FETCH_VERSION_WITH_LEADER: i16 = 16;
const MIN_PRODUCE_VERSION_WITH_LEADER: i16 = 10;
const MIN_PRODUCE_VERSION_WITH_IMPLICIT_ADD: i16 = 12;

impl Handler for FetchRequest {
    fn handle(&self, state: &mut State, context: Context) -> FetchResponse {
        let mut response = FetchResponse::default();
        let mut response_bytes = 0;
        for topic in &self.topics {
            let name = state.resolve_topic(&topic.topic, topic.topic_id);
            let mut entry =
                FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_topic_id(topic.topic_id);
            for partition in &topic.partitions {
                let mut data =
                    PartitionData::default().with_partition_index(partition.partition).with_high_watermark(-1);
                let result = name.clone().and_then(|name| {
                    context.check_injected_error()?;
                    let log = state.find_log(&name, partition.partition)?;
                    if let Err(error) = log.check_leader(context.node_id, partition.current_leader_epoch) {
                        if context.version >= MIN_FETCH_VERSION_WITH_LEADER {
                            data.current_leader.leader_id = log.leader_id.into();
                            data.current_leader.leader_epoch = log.leader_epoch;
                        }
                        return Err(error);
                    }
                    read_log(log, self, partition, &mut response_bytes, &mut data)
                });
                if let node_id @ 0.. = data.current_leader.leader_id.0 {
                    let (host, port) = state.get_endpoint(node_id);
                    let endpoint = fetch_response::NodeEndpoint::default().with_node_id(node_id.into());
                    response.node_endpoints.push(endpoint.with_host(host).with_port(port));
                }
                entry.partitions.push(data.with_error_code(get_error_code(&result)));
            }
            response.responses.push(entry);
        }
        response
    }

    fn get_max_wait(&self, state: &mut State, context: Context) -> Duration {
        let is_empty = |data: &PartitionData| {
            let has_records = data.records.as_ref().is_some_and(|records| !records.is_empty());
            !has_records && data.error_code == 0 && data.diverging_epoch.end_offset < 0
        };
        if self.handle(state, context).responses.iter().flat_map(|topic| &topic.partitions).all(is_empty) {
            Duration::from_millis(self.max_wait_ms.try_into().unwrap())
        } else {
            Duration::ZERO
        }
    }
}

/// Fills `data`, and adds the size of its records to `response_bytes`.
fn read_log(
    log: &Log,
    request: &FetchRequest,
    partition: &FetchPartition,
    response_bytes: &mut usize,
    data: &mut PartitionData,
) -> Result<(), ResponseError> {
    let offset = partition.fetch_offset;
    if partition.last_fetched_epoch >= 0 && offset >= log.start_offset {
        let next_epoch = log.batches.iter().find(|(header, _)| header.leader_epoch > partition.last_fetched_epoch);
        let epoch_end_offset = next_epoch.map_or(log.end_offset, |(header, _)| header.base_offset);
        if epoch_end_offset < offset {
            data.diverging_epoch.epoch = partition.last_fetched_epoch;
            data.diverging_epoch.end_offset = epoch_end_offset;
            return Ok(());
        }
    }
    if !(log.start_offset..=log.end_offset).contains(&offset) {
        return Err(ResponseError::OffsetOutOfRange);
    }
    let remaining_bytes = usize::try_from(request.max_bytes).unwrap().saturating_sub(*response_bytes);
    let mut max_bytes = remaining_bytes.min(partition.partition_max_bytes.try_into().unwrap());
    let end_offset = log.get_visible_end(request.isolation_level);
    let is_visible = |header: &BatchHeader| header.get_next_offset() > offset && header.base_offset < end_offset;
    let mut records = Vec::new();
    for (_, batch) in log.batches.iter().filter(|(header, _)| is_visible(header)) {
        // The first batch of a response is complete whatever its size, and the last may be cut off.
        if *response_bytes == 0 && records.is_empty() {
            max_bytes = max_bytes.max(batch.len());
        }
        records.extend_from_slice(&batch[..batch.len().min(max_bytes - records.len())]);
        if records.len() == max_bytes {
            break;
        }
    }
    *response_bytes += records.len();
    data.records = Some(records.into());
    data.high_watermark = log.end_offset;
    data.last_stable_offset = log.get_visible_end(1);
    let to_entry = |&(producer_id, first_offset, _): &(i64, i64, i64)| {
        AbortedTransaction::default().with_producer_id(producer_id.into()).with_first_offset(first_offset)
    };
    let aborted = log.aborted_transactions.iter().filter(|(.., marker_offset)| *marker_offset >= offset);
    data.aborted_transactions = (request.isolation_level == 1).then(|| aborted.map(to_entry).collect());
    Ok(())
}

impl Handler for ProduceRequest {
    fn handle(&self, state: &mut State, context: Context) -> ProduceResponse {
        let mut response = ProduceResponse::default();
        for topic in &self.topic_data {
            let name = state.resolve_topic(&topic.name, topic.topic_id);
            let mut entry = TopicProduceResponse::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
            for data in &topic.partition_data {
                let result = name.clone().and_then(|name| write_log(state, context, self, &name, data));
                let mut partition = PartitionProduceResponse::default()
                    .with_index(data.index)
                    .with_error_code(get_error_code(&result))
                    .with_base_offset(result.unwrap_or(-1));
                if let Ok(log) = name.clone().and_then(|name| state.find_log(&name, data.index)) {
                    partition.log_start_offset = log.start_offset;
                    if log.leader_id != context.node_id && context.version >= MIN_PRODUCE_VERSION_WITH_LEADER {
                        partition.current_leader.leader_id = log.leader_id.into();
                        partition.current_leader.leader_epoch = log.leader_epoch;
                    }
                }
                entry.partition_responses.push(partition);
            }
            response.responses.push(entry);
        }
        response
    }
}

/// Returns the base offset of the batch.
fn write_log(
    state: &mut State,
    context: Context,
    request: &ProduceRequest,
    topic: &str,
    data: &PartitionProduceData,
) -> Result<i64, ResponseError> {
    context.check_injected_error()?;
    state.find_log(topic, data.index)?.check_leader(context.node_id, -1)?;
    let batch = data.records.as_ref().unwrap();
    let header = BatchHeader::parse(batch);
    assert_eq!(header.is_transactional, request.transactional_id.is_some());
    if header.is_transactional {
        let transaction = state.coordinator.find_transaction(header.producer_id, header.producer_epoch);
        let transaction = transaction.map_err(|_| ResponseError::InvalidProducerEpoch)?;
        let partition = (topic.to_owned(), data.index);
        if context.version >= MIN_PRODUCE_VERSION_WITH_IMPLICIT_ADD {
            transaction.partitions.insert(partition);
        } else if !transaction.partitions.contains(&partition) {
            return Err(ResponseError::InvalidTxnState);
        }
    }
    state.find_log(topic, data.index)?.append_produced(batch)
}

impl Handler for ListOffsetsRequest {
    fn handle(&self, state: &mut State, context: Context) -> ListOffsetsResponse {
        assert_eq!(self.replica_id.0, -1);
        let mut find_offset = |topic: &str, partition: &ListOffsetsPartition| {
            context.check_injected_error()?;
            let log = state.find_log(topic, partition.partition_index)?;
            log.check_leader(context.node_id, partition.current_leader_epoch)?;
            Ok(match partition.timestamp {
                -2 => log.start_offset,
                -1 => log.get_visible_end(self.isolation_level),
                // The result has the granularity of a batch.
                timestamp => {
                    let batch = log.batches.iter().find(|(header, _)| header.max_timestamp >= timestamp);
                    batch.map_or(-1, |(header, _)| header.base_offset)
                }
            })
        };
        let mut response = ListOffsetsResponse::default();
        for topic in &self.topics {
            let mut entry = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
            for partition in &topic.partitions {
                let index = partition.partition_index;
                let is_repeated = topic.partitions.iter().filter(|other| other.partition_index == index).count() > 1;
                let result =
                    if is_repeated { Err(ResponseError::InvalidRequest) } else { find_offset(&topic.name, partition) };
                let partition = ListOffsetsPartitionResponse::default().with_partition_index(index);
                entry
                    .partitions
                    .push(partition.with_error_code(get_error_code(&result)).with_offset(result.unwrap_or(-1)));
            }
            response.topics.push(entry);
        }
        response
    }
}
