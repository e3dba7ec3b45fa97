//! Transactions, under both values of the feature `transaction.version`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use colstream_kafka::{ErrorKind, Producer, transport::Cancellation};
use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, OffsetFetchRequest,
        ProduceRequest, TxnOffsetCommitRequest,
    },
};

use crate::{
    broker::{BatchHeader, Fault, MockCluster, TOPIC},
    support::{
        append_values, assert_error, connect_producer, create_consumer, create_deadline, fetch_partition, send_values,
        wait_until,
    },
};

const TRANSACTION_VERSIONS: [i16; 2] = [1, 2];

fn start_cluster(transaction_version: i16) -> MockCluster {
    let cluster = MockCluster::start(2, 2);
    cluster.lock().transaction_version = transaction_version;
    cluster
}

fn connect_transactional(cluster: &MockCluster) -> Producer {
    connect_producer(&cluster.create_config().with_transactional_id("writer"))
}

fn commit_value(producer: &mut Producer, value: i64) -> colstream_kafka::Result<()> {
    append_values(producer, 0, value..value + 1)?;
    producer.commit_transaction(&create_deadline())
}

fn fetch_committed_values(cluster: &MockCluster) -> Vec<i64> {
    fetch_partition(&create_consumer(&cluster.create_config()), 0).values
}

/// Commits 0 and 2, and aborts 1. Returns the Produce version, the epoch and the sequence number of each.
fn run_three_transactions(cluster: &MockCluster) -> Vec<(i16, i16, i32)> {
    let mut producer = connect_transactional(cluster);
    commit_value(&mut producer, 0).unwrap();
    send_values(&mut producer, 1..2).unwrap();
    producer.abort_transaction(&create_deadline()).unwrap();
    commit_value(&mut producer, 2).unwrap();
    assert_eq!(fetch_committed_values(cluster), [0, 2]);
    assert_eq!(cluster.count_requests::<InitProducerIdRequest>(), 1);
    let requests = cluster.get_requests::<ProduceRequest>();
    let summaries = requests.iter().map(|(context, request)| {
        let header = BatchHeader::parse(request.topic_data[0].partition_data[0].records.as_ref().unwrap());
        (context.version, header.producer_epoch, header.base_sequence)
    });
    summaries.collect()
}

#[test]
fn first_protocol_adds_partitions_and_caps_produce_at_version_11() {
    let cluster = start_cluster(1);
    assert_eq!(run_three_transactions(&cluster), [(11, 1, 0), (11, 1, 1), (11, 1, 2)]);
    assert_eq!(cluster.map_contexts::<AddPartitionsToTxnRequest, _>(|context| context.version), [3; 3]);
    assert_eq!(cluster.map_contexts::<EndTxnRequest, _>(|context| context.version), [4; 3]);
}

#[test]
fn second_protocol_uses_a_new_epoch_for_each_transaction() {
    let cluster = start_cluster(2);
    assert_eq!(run_three_transactions(&cluster), [(13, 1, 0), (13, 2, 0), (13, 3, 0)]);
    assert_eq!(cluster.count_requests::<AddPartitionsToTxnRequest>(), 0);
    assert_eq!(cluster.map_contexts::<EndTxnRequest, _>(|context| context.version), [5; 3]);
}

#[test]
fn empty_transaction_sends_no_request() {
    for version in TRANSACTION_VERSIONS {
        let cluster = start_cluster(version);
        let mut producer = connect_transactional(&cluster);
        producer.commit_transaction(&create_deadline()).unwrap();
        producer.abort_transaction(&create_deadline()).unwrap();
        producer.commit_offsets("group", &[], &create_deadline()).unwrap();
        producer.commit_transaction(&create_deadline()).unwrap();
        assert_eq!(cluster.count_requests::<EndTxnRequest>(), 0);
    }
}

#[test]
fn concurrent_transactions_and_coordinator_moves_are_retried_with_the_same_producer_id() {
    for version in TRANSACTION_VERSIONS {
        let cluster = start_cluster(version);
        let concurrent = Fault::Reject(ResponseError::ConcurrentTransactions);
        cluster.inject::<InitProducerIdRequest>([concurrent]);
        cluster
            .inject::<AddPartitionsToTxnRequest>([concurrent, Fault::Reject(ResponseError::CoordinatorLoadInProgress)]);
        cluster.inject::<ProduceRequest>([concurrent]);
        cluster.inject::<EndTxnRequest>([concurrent, Fault::None, Fault::DisconnectAfterHandling]);
        let mut producer = connect_transactional(&cluster);
        for value in 0..3 {
            cluster.lock().coordinator.node_id ^= 1;
            commit_value(&mut producer, value).unwrap();
        }
        assert_eq!(fetch_committed_values(&cluster), [0, 1, 2]);
        assert_eq!(cluster.count_requests::<InitProducerIdRequest>(), 2);
    }
}

#[test]
fn abortable_error_prevents_the_commit_and_is_cleared_by_an_abort() {
    for version in TRANSACTION_VERSIONS {
        let cluster = start_cluster(version);
        cluster.inject::<ProduceRequest>([Fault::None, Fault::Reject(ResponseError::TransactionAbortable)]);
        let mut producer = connect_transactional(&cluster);
        send_values(&mut producer, 0..1).unwrap();
        assert_error(commit_value(&mut producer, 1), ErrorKind::Protocol, "TransactionAbortable");
        assert_error(producer.commit_transaction(&create_deadline()), ErrorKind::Protocol, "TransactionAbortable");
        assert_eq!(cluster.count_requests::<EndTxnRequest>(), 0);
        producer.abort_transaction(&create_deadline()).unwrap();
        commit_value(&mut producer, 2).unwrap();
        assert_eq!(fetch_committed_values(&cluster), [2]);
    }
}

#[test]
fn fenced_producer_can_neither_commit_nor_abort() {
    for version in TRANSACTION_VERSIONS {
        let cluster = start_cluster(version);
        let mut old_producer = connect_transactional(&cluster);
        send_values(&mut old_producer, 0..1).unwrap();
        let mut new_producer = connect_transactional(&cluster);
        assert_error(old_producer.commit_transaction(&create_deadline()), ErrorKind::Fenced, "newer producer");
        assert!(send_values(&mut old_producer, 1..2).is_err());
        assert_error(old_producer.abort_transaction(&create_deadline()), ErrorKind::Fenced, "newer producer");
        commit_value(&mut new_producer, 2).unwrap();
        assert_eq!(fetch_committed_values(&cluster), [2]);
    }
}

#[test]
fn failed_abort_is_the_error_of_later_calls() {
    let cluster = start_cluster(2);
    let mut producer = connect_transactional(&cluster);
    send_values(&mut producer, 0..1).unwrap();
    connect_transactional(&cluster);
    assert_error(producer.abort_transaction(&create_deadline()), ErrorKind::Fenced, "newer producer");
    assert_error(send_values(&mut producer, 1..2), ErrorKind::Fenced, "newer producer");
}

#[test]
fn fenced_producer_does_not_fence_its_successor_on_a_broker_without_epoch_bumps() {
    let cluster = start_cluster(0);
    cluster.lock().limit_version::<InitProducerIdRequest>(2);
    let mut old_producer = connect_transactional(&cluster);
    send_values(&mut old_producer, 0..1).unwrap();
    let mut new_producer = connect_transactional(&cluster);
    assert!(send_values(&mut old_producer, 1..2).is_err());
    assert_error(old_producer.abort_transaction(&create_deadline()), ErrorKind::Fenced, "newer producer");
    commit_value(&mut new_producer, 2).unwrap();
    assert_eq!(fetch_committed_values(&cluster), [2]);
}

#[test]
fn commit_with_an_unknown_outcome_must_be_repeated_before_the_next_record() {
    for version in TRANSACTION_VERSIONS {
        let cluster = start_cluster(version);
        let has_committed = Arc::new(AtomicBool::new(false));
        let flag = has_committed.clone();
        cluster.intercept::<EndTxnRequest>(move |call| {
            call.apply_fault(if flag.swap(true, Ordering::Relaxed) { Fault::None } else { Fault::Withhold })
        });
        let mut producer = connect_transactional(&cluster);
        send_values(&mut producer, 0..1).unwrap();
        let cancellation = Cancellation::from_fn(move || has_committed.load(Ordering::Relaxed));
        assert_error(producer.commit_transaction(&cancellation), ErrorKind::Cancelled, "");
        assert_error(append_values(&mut producer, 0, 1..2), ErrorKind::Config, "commit_transaction");
        assert_error(producer.abort_transaction(&create_deadline()), ErrorKind::Config, "commit_transaction");
        producer.commit_transaction(&create_deadline()).unwrap();
        commit_value(&mut producer, 2).unwrap();
        assert_eq!(fetch_committed_values(&cluster), [0, 2]);
    }
}

#[test]
fn offsets_of_a_transaction_are_read_only_after_its_commit() {
    for (version, add_offsets_count, commit_version) in [(1, 2, 4), (2, 0, 5)] {
        let cluster = start_cluster(version);
        let consumer = create_consumer(&cluster.create_config());
        let fetch_offset = || consumer.fetch_committed_offsets("group", &[(TOPIC, 0)], &create_deadline()).unwrap()[0];
        let mut producer = connect_transactional(&cluster);
        producer.commit_offsets("group", &[(TOPIC, 0, 5)], &create_deadline()).unwrap();
        producer.abort_transaction(&create_deadline()).unwrap();
        assert_eq!(fetch_offset(), None);
        producer.commit_offsets("group", &[(TOPIC, 0, 7)], &create_deadline()).unwrap();
        thread::scope(|scope| {
            let reader = scope.spawn(fetch_offset);
            wait_until(|| cluster.count_requests::<OffsetFetchRequest>() >= 3);
            producer.commit_transaction(&create_deadline()).unwrap();
            assert_eq!(reader.join().unwrap(), Some(7));
        });
        assert_eq!(cluster.count_requests::<AddOffsetsToTxnRequest>(), add_offsets_count);
        assert_eq!(cluster.map_contexts::<TxnOffsetCommitRequest, _>(|context| context.version), [commit_version; 2]);
    }
}
