//! The coordinator of one group and one transactional id, which also assigns producer ids.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
        EndTxnRequest, EndTxnResponse, FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest,
        InitProducerIdResponse, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
        TxnOffsetCommitRequest, TxnOffsetCommitResponse,
        add_partitions_to_txn_response::{AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult},
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic},
        txn_offset_commit_response::{TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic},
    },
};

use super::{Context, Handler, Marker, State, get_error_code};

const TRANSACTIONAL_PRODUCER_ID: i64 = 1000;
/// The version of `EndTxn` and of `TxnOffsetCommit` that selects the second protocol of transactions.
const V2_REQUEST_VERSION: i16 = 5;

#[derive(Default)]
pub(crate) struct Coordinator {
    pub(crate) node_id: i32,
    committed_offsets: HashMap<(String, i32), i64>,
    next_producer_id: i64,
    producer_epoch: i16,
    /// The epoch before the producer's own last bump, with which it may repeat that request.
    previous_epoch: Option<i16>,
    transaction: Transaction,
    last_marker: Option<Marker>,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) partitions: BTreeSet<(String, i32)>,
    has_group: bool,
    offsets: HashMap<(String, i32), i64>,
}

impl Transaction {
    fn is_empty(&self) -> bool {
        self.partitions.is_empty() && !self.has_group
    }
}

impl Coordinator {
    pub(super) fn find_transaction(&mut self, producer_id: i64, epoch: i16) -> Result<&mut Transaction, ResponseError> {
        assert_eq!(producer_id, TRANSACTIONAL_PRODUCER_ID);
        if epoch == self.producer_epoch { Ok(&mut self.transaction) } else { Err(ResponseError::ProducerFenced) }
    }

    fn check_request(&self, context: Context) -> Result<(), ResponseError> {
        context.check_injected_error()?;
        if context.node_id == self.node_id { Ok(()) } else { Err(ResponseError::NotCoordinator) }
    }

    fn bump_epoch(&mut self, previous_epoch: Option<i16>) {
        self.previous_epoch = previous_epoch;
        self.producer_epoch += 1;
    }
}

fn write_markers(state: &mut State, marker: Marker) {
    let Transaction { partitions, offsets, .. } = mem::take(&mut state.coordinator.transaction);
    let epoch = state.coordinator.producer_epoch;
    for (topic, partition) in partitions {
        state.find_log(&topic, partition).unwrap().append_marker(TRANSACTIONAL_PRODUCER_ID, epoch, marker);
    }
    if marker == Marker::Commit {
        state.coordinator.committed_offsets.extend(offsets);
    }
    state.coordinator.last_marker = Some(marker);
}

impl Handler for FindCoordinatorRequest {
    fn handle(&self, state: &mut State, context: Context) -> FindCoordinatorResponse {
        let node_id = state.coordinator.node_id;
        let (host, port) = state.get_endpoint(node_id);
        let response = FindCoordinatorResponse::default().with_error_code(context.get_error_code());
        response.with_node_id(node_id.into()).with_host(host).with_port(port)
    }
}

impl Handler for InitProducerIdRequest {
    fn handle(&self, state: &mut State, context: Context) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        if self.transactional_id.is_none() {
            state.coordinator.next_producer_id += 1;
            let producer_id = state.coordinator.next_producer_id;
            return response.with_error_code(context.get_error_code()).with_producer_id(producer_id.into());
        }
        let result = state.coordinator.check_request(context).and_then(|()| {
            let epoch = (self.producer_id.0 >= 0).then_some(self.producer_epoch);
            if let Some(epoch) = epoch {
                if state.coordinator.previous_epoch == Some(epoch) {
                    return Ok(());
                }
                state.coordinator.find_transaction(self.producer_id.0, epoch)?;
            }
            if state.coordinator.transaction.is_empty() {
                state.coordinator.bump_epoch(epoch);
                return Ok(());
            }
            // This fences the owner of the open transaction, even if that is the sender.
            state.coordinator.bump_epoch(None);
            write_markers(state, Marker::Abort);
            Err(ResponseError::ConcurrentTransactions)
        });
        response
            .with_error_code(get_error_code(&result))
            .with_producer_id(TRANSACTIONAL_PRODUCER_ID.into())
            .with_producer_epoch(state.coordinator.producer_epoch)
    }
}

impl Handler for AddPartitionsToTxnRequest {
    fn handle(&self, state: &mut State, context: Context) -> AddPartitionsToTxnResponse {
        let (producer_id, epoch) = (self.v3_and_below_producer_id.0, self.v3_and_below_producer_epoch);
        let coordinator = &mut state.coordinator;
        let mut result =
            coordinator.check_request(context).and_then(|()| coordinator.find_transaction(producer_id, epoch));
        let mut response = AddPartitionsToTxnResponse::default();
        for topic in &self.v3_and_below_topics {
            let mut entry = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
            for &index in &topic.partitions {
                if let Ok(transaction) = &mut result {
                    transaction.partitions.insert((topic.name.to_string(), index));
                }
                let partition = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
                entry.results_by_partition.push(partition.with_partition_error_code(get_error_code(&result)));
            }
            response.results_by_topic_v3_and_below.push(entry);
        }
        response
    }
}

impl Handler for AddOffsetsToTxnRequest {
    fn handle(&self, state: &mut State, context: Context) -> AddOffsetsToTxnResponse {
        let result = state.coordinator.check_request(context).and_then(|()| {
            state.coordinator.find_transaction(self.producer_id.0, self.producer_epoch)?.has_group = true;
            Ok(())
        });
        AddOffsetsToTxnResponse::default().with_error_code(get_error_code(&result))
    }
}

impl Handler for TxnOffsetCommitRequest {
    fn handle(&self, state: &mut State, context: Context) -> TxnOffsetCommitResponse {
        let coordinator = &mut state.coordinator;
        let mut result = coordinator.check_request(context).and_then(|()| {
            let transaction = coordinator.find_transaction(self.producer_id.0, self.producer_epoch)?;
            transaction.has_group |= context.version >= V2_REQUEST_VERSION;
            if transaction.has_group { Ok(transaction) } else { Err(ResponseError::InvalidTxnState) }
        });
        let mut response = TxnOffsetCommitResponse::default();
        for topic in &self.topics {
            let mut entry = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
            for partition in &topic.partitions {
                let index = partition.partition_index;
                if let Ok(transaction) = &mut result {
                    transaction.offsets.insert((topic.name.to_string(), index), partition.committed_offset);
                }
                let partition = TxnOffsetCommitResponsePartition::default().with_partition_index(index);
                entry.partitions.push(partition.with_error_code(get_error_code(&result)));
            }
            response.topics.push(entry);
        }
        response
    }
}

impl Handler for EndTxnRequest {
    fn handle(&self, state: &mut State, context: Context) -> EndTxnResponse {
        let marker = if self.committed { Marker::Commit } else { Marker::Abort };
        let is_v2 = context.version >= V2_REQUEST_VERSION;
        let result = state.coordinator.check_request(context).and_then(|()| {
            let coordinator = &mut state.coordinator;
            let has_same_marker = coordinator.last_marker == Some(marker);
            if is_v2 && has_same_marker && coordinator.previous_epoch == Some(self.producer_epoch) {
                return Ok(());
            }
            let transaction = coordinator.find_transaction(self.producer_id.0, self.producer_epoch)?;
            let is_empty = transaction.is_empty();
            // Under the first protocol, an empty transaction is a repeated request. The second can abort one.
            let may_be_empty = if is_v2 { marker == Marker::Abort } else { has_same_marker };
            if is_empty && !may_be_empty {
                return Err(ResponseError::InvalidTxnState);
            }
            if is_v2 {
                coordinator.bump_epoch(Some(self.producer_epoch));
            }
            write_markers(state, marker);
            Ok(())
        });
        EndTxnResponse::default()
            .with_error_code(get_error_code(&result))
            .with_producer_id(TRANSACTIONAL_PRODUCER_ID.into())
            .with_producer_epoch(state.coordinator.producer_epoch)
    }
}

impl Handler for OffsetCommitRequest {
    fn handle(&self, state: &mut State, context: Context) -> OffsetCommitResponse {
        let result = state.coordinator.check_request(context);
        let mut response = OffsetCommitResponse::default();
        for topic in &self.topics {
            let mut entry = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
            for partition in &topic.partitions {
                let index = partition.partition_index;
                if result.is_ok() {
                    state
                        .coordinator
                        .committed_offsets
                        .insert((topic.name.to_string(), index), partition.committed_offset);
                }
                let partition = OffsetCommitResponsePartition::default().with_partition_index(index);
                entry.partitions.push(partition.with_error_code(get_error_code(&result)));
            }
            response.topics.push(entry);
        }
        response
    }
}

impl Handler for OffsetFetchRequest {
    fn handle(&self, state: &mut State, context: Context) -> OffsetFetchResponse {
        let coordinator = &state.coordinator;
        let mut response = OffsetFetchResponse::default();
        if let Err(error) = coordinator.check_request(context) {
            return response.with_error_code(error.code());
        }
        for topic in self.topics.as_ref().unwrap() {
            let mut entry = OffsetFetchResponseTopic::default().with_name(topic.name.clone());
            for &index in &topic.partition_indexes {
                let key = (topic.name.to_string(), index);
                let partition = OffsetFetchResponsePartition::default().with_partition_index(index);
                entry.partitions.push(if self.require_stable && coordinator.transaction.offsets.contains_key(&key) {
                    partition.with_committed_offset(-1).with_error_code(ResponseError::UnstableOffsetCommit.code())
                } else {
                    partition.with_committed_offset(coordinator.committed_offsets.get(&key).copied().unwrap_or(-1))
                });
            }
            response.topics.push(entry);
        }
        response
    }
}
