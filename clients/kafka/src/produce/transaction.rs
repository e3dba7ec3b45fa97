//! The requests for a producer id and to the transaction coordinator, under both versions of the protocol (KIP-890).

use std::sync::Arc;

use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
        EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse, TxnOffsetCommitRequest,
        TxnOffsetCommitResponse,
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
    },
};

use super::Shared;
use crate::{
    Result, TransactionConfig,
    error::{check_code, check_partition_code, fail},
    net::{Cluster, Coordinator, LATEST_VERSION, to_millis},
    records::Sequence,
    topic::{group_by_topic, to_wire_string},
};

/// Later versions are only for brokers.
const MAX_ADD_PARTITIONS_VERSION: i16 = 3;
const MIN_VERSION_WITH_EPOCH_BUMP: i16 = 3;
/// The version of `EndTxn` and of `TxnOffsetCommit` that selects [`TransactionProtocol::V2`].
const V2_REQUEST_VERSION: i16 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionProtocol {
    /// The client adds each partition and group to the transaction.
    V1,
    /// The brokers add them, and each transaction has its own epoch.
    V2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionResult {
    Commit,
    Abort,
}

/// The connection of a transactional producer to its coordinator.
pub(super) struct TransactionClient {
    config: TransactionConfig,
    coordinator: Coordinator,
}

impl TransactionProtocol {
    /// A broker infers the protocol from the version of each request.
    pub(super) fn get_max_produce_version(self) -> i16 {
        match self {
            Self::V1 => 11,
            Self::V2 => LATEST_VERSION,
        }
    }

    fn get_max_request_version(self) -> i16 {
        match self {
            Self::V1 => V2_REQUEST_VERSION - 1,
            Self::V2 => V2_REQUEST_VERSION,
        }
    }
}

/// Requests the id of an idempotent producer without transactions.
pub(super) async fn request_producer_id(cluster: &Cluster) -> Result<Sequence> {
    let request = InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
    let attempt = || async { parse_identity(&cluster.send_to_any(LATEST_VERSION, &request).await?.body) };
    cluster.retry("requesting a producer id", attempt).await
}

fn parse_identity(response: &InitProducerIdResponse) -> Result<Sequence> {
    check_code(response.error_code)?;
    let (producer_id, producer_epoch) = (response.producer_id.0, response.producer_epoch);
    Ok(Sequence { producer_id, producer_epoch, base_sequence: 0, is_transactional: false })
}

impl TransactionClient {
    pub(super) fn new(config: &TransactionConfig) -> Self {
        Self { config: config.clone(), coordinator: Coordinator::for_transaction(&config.id) }
    }

    pub(super) async fn detect_protocol(&self, cluster: &Cluster) -> Result<TransactionProtocol> {
        let attempt = || async {
            let connection = cluster.acquire_connection(self.coordinator.find_node(cluster).await?).await?;
            let level = connection.versions().get_feature_level("transaction.version");
            cluster.release_connection(connection);
            Ok(if level >= 2 { TransactionProtocol::V2 } else { TransactionProtocol::V1 })
        };
        cluster.retry("finding the transaction coordinator", attempt).await
    }

    /// Aborts the transaction of `identity` under [`TransactionProtocol::V1`], and returns the next epoch.
    pub(super) async fn abort_with_new_epoch(&self, cluster: &Cluster, identity: Sequence) -> Result<Sequence> {
        // `InitProducerId` alone would fence the owner of the open transaction, which is this producer. Before
        // Kafka 2.5 it has no epoch either, so only `EndTxn` keeps a fenced producer from fencing its successor.
        match self.end(cluster, TransactionProtocol::V1, identity, TransactionResult::Abort).await {
            // With `InvalidTxnState`, the coordinator has no open transaction.
            Err(error) if error.code() != Some(ResponseError::InvalidTxnState) => Err(error),
            _ => self.initialize(cluster, Some(identity)).await,
        }
    }

    /// Aborts the open transaction of this id and fences its producer. With `current`, it only bumps that epoch.
    pub(super) async fn initialize(&self, cluster: &Cluster, current: Option<Sequence>) -> Result<Sequence> {
        let build = |version| {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(to_wire_string(&self.config.id)))
                .with_transaction_timeout_ms(to_millis(self.config.timeout));
            match current.filter(|_| version >= MIN_VERSION_WITH_EPOCH_BUMP) {
                Some(current) => {
                    request.with_producer_id(current.producer_id.into()).with_producer_epoch(current.producer_epoch)
                }
                None => request,
            }
        };
        let parse = |response| Ok(Sequence { is_transactional: true, ..parse_identity(&response)? });
        self.coordinator.call(cluster, "initializing transactions", LATEST_VERSION, build, parse).await
    }

    /// Returns the identity for the next transaction.
    pub(super) async fn end(
        &self,
        cluster: &Cluster,
        protocol: TransactionProtocol,
        identity: Sequence,
        result: TransactionResult,
    ) -> Result<Sequence> {
        let request = EndTxnRequest::default()
            .with_transactional_id(to_wire_string(&self.config.id))
            .with_producer_id(identity.producer_id.into())
            .with_producer_epoch(identity.producer_epoch)
            .with_committed(result == TransactionResult::Commit);
        let parse = |response: EndTxnResponse| {
            check_code(response.error_code)?;
            Ok(match response.producer_id.0 {
                ..0 => identity,
                producer_id => Sequence { producer_id, producer_epoch: response.producer_epoch, ..identity },
            })
        };
        let operation = match result {
            TransactionResult::Commit => "committing the transaction",
            TransactionResult::Abort => "aborting the transaction",
        };
        self.coordinator.call(cluster, operation, protocol.get_max_request_version(), |_| request.clone(), parse).await
    }

    pub(super) async fn commit_offsets(
        &self,
        cluster: &Cluster,
        protocol: TransactionProtocol,
        identity: Sequence,
        group: &str,
        offsets: &[(&str, i32, i64)],
        metadata: &str,
    ) -> Result<()> {
        let operation = format!("adding offsets of group `{group}` to the transaction");
        if protocol == TransactionProtocol::V1 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(to_wire_string(&self.config.id))
                .with_producer_id(identity.producer_id.into())
                .with_producer_epoch(identity.producer_epoch)
                .with_group_id(to_wire_string(group));
            let parse = |response: AddOffsetsToTxnResponse| check_code(response.error_code);
            self.coordinator.call(cluster, &operation, LATEST_VERSION, |_| request.clone(), parse).await?;
        }
        let topics = group_by_topic(offsets.iter().map(|&(topic, partition, offset)| {
            (
                topic,
                TxnOffsetCommitRequestPartition::default()
                    .with_partition_index(partition)
                    .with_committed_offset(offset)
                    .with_committed_metadata(Some(to_wire_string(metadata))),
            )
        }));
        let to_entry =
            |(name, partitions)| TxnOffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(to_wire_string(&self.config.id))
            .with_producer_id(identity.producer_id.into())
            .with_producer_epoch(identity.producer_epoch)
            .with_group_id(to_wire_string(group))
            .with_topics(topics.into_iter().map(to_entry).collect());
        let parse = |response: TxnOffsetCommitResponse| {
            for topic in &response.topics {
                for partition in &topic.partitions {
                    check_partition_code(partition.error_code, "READ", &topic.name, partition.partition_index)?;
                }
            }
            Ok(())
        };
        let max_version = protocol.get_max_request_version();
        Coordinator::for_group(group).call(cluster, &operation, max_version, |_| request.clone(), parse).await
    }

    async fn add_partitions(
        &self,
        cluster: &Cluster,
        identity: Sequence,
        partitions: &[(Arc<str>, i32)],
    ) -> Result<()> {
        let topics = group_by_topic(partitions.iter().map(|(topic, partition)| (&**topic, *partition)));
        let to_entry =
            |(name, partitions)| AddPartitionsToTxnTopic::default().with_name(name).with_partitions(partitions);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(to_wire_string(&self.config.id))
            .with_v3_and_below_producer_id(identity.producer_id.into())
            .with_v3_and_below_producer_epoch(identity.producer_epoch)
            .with_v3_and_below_topics(topics.into_iter().map(to_entry).collect());
        let parse = |response: AddPartitionsToTxnResponse| {
            let mut added_count = 0;
            for topic in &response.results_by_topic_v3_and_below {
                // The error of another partition explains why this one was not attempted.
                for result in &topic.results_by_partition {
                    if result.partition_error_code != ResponseError::OperationNotAttempted.code() {
                        check_partition_code(
                            result.partition_error_code,
                            "WRITE",
                            &topic.name,
                            result.partition_index,
                        )?;
                        added_count += 1;
                    }
                }
            }
            if added_count < partitions.len() {
                fail!(Connection, "the coordinator added {added_count} of {} partitions", partitions.len());
            }
            Ok(())
        };
        let operation = "adding partitions to the transaction";
        self.coordinator.call(cluster, operation, MAX_ADD_PARTITIONS_VERSION, |_| request.clone(), parse).await
    }
}

/// Adds each topic index and partition to the transaction under [`TransactionProtocol::V1`], so that its batches can be sent.
pub(super) async fn add_partitions(shared: Arc<Shared>, partitions: Vec<(usize, i32)>) {
    let (identity, names) = {
        let state = shared.state.lock();
        let names = partitions.iter().map(|&(index, partition)| (state.topics[index].name.clone(), partition));
        (state.identity, names.collect::<Vec<_>>())
    };
    let (Some(client), Some(identity)) = (&shared.transactions, identity) else { return };
    let result = client.add_partitions(&shared.cluster, identity, &names).await;
    shared.update(|state| {
        state.is_adding_partitions = false;
        state.is_transaction_started = true;
        match result {
            Ok(()) => {
                for (index, partition) in partitions {
                    state.topics[index].partitions[partition.unsigned_abs() as usize].is_in_transaction = true;
                }
            }
            Err(error) => state.fail(error),
        }
    });
}
