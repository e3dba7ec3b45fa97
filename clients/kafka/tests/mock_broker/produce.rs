//! Idempotence, retries, batch splitting and the limits of a producer.

use std::{iter, time::Duration};

use bytes::Bytes;
use colstream_kafka::{Acks, ClientConfig, Compression, ErrorKind, Producer, ProducerRecord};
use kafka_protocol::{
    ResponseError,
    messages::{MetadataRequest, ProduceRequest, produce_response::BatchIndexAndErrorMessage},
};

use crate::{
    broker::{BatchHeader, Fault, MockCluster, Reply, TOPIC, encode_value},
    support::{
        Fetched, SINGLE_RECORD_BATCH_BYTES, append_values, assert_error, connect_producer, create_consumer,
        create_deadline, fetch_partition, send_values, wait_until,
    },
};

fn create_single_record_config(cluster: &MockCluster) -> ClientConfig {
    let mut config = cluster.create_config();
    config.produce.batch_bytes = SINGLE_RECORD_BATCH_BYTES;
    config
}

/// Returns the first batch of each Produce request.
fn get_sent_batches(cluster: &MockCluster) -> Vec<Bytes> {
    let requests = cluster.get_requests::<ProduceRequest>();
    requests.iter().map(|(_, request)| request.topic_data[0].partition_data[0].records.clone().unwrap()).collect()
}

#[track_caller]
fn assert_stored(cluster: &MockCluster, values: impl IntoIterator<Item = i64>) {
    let actual = cluster.lock().get_log(0).read_values();
    assert_eq!(actual, Vec::from_iter(values));
}

fn append_large_value(producer: &mut Producer, number: i64, size: usize) -> colstream_kafka::Result<()> {
    let mut value = encode_value(number);
    value.resize(size, 0);
    let record = ProducerRecord { value: Some(&value), ..ProducerRecord::default() };
    producer.open_topic(TOPIC, &create_deadline())?.append(&record)
}

#[test]
fn idempotence_requires_all_acks_and_at_most_5_requests_in_flight() {
    let cluster = MockCluster::start(1, 1);
    let mut config = cluster.create_config();
    config.produce.acks = Acks::Leader;
    assert_error(Producer::connect(&config, &create_deadline()), ErrorKind::Config, "acks=all");
    config.produce.acks = Acks::All;
    config.produce.max_in_flight = 6;
    assert_error(Producer::connect(&config, &create_deadline()), ErrorKind::Config, "at most 5");
    send_values(&mut connect_producer(&cluster.create_config()), 0..1).unwrap();
    assert_eq!(cluster.get_requests::<ProduceRequest>()[0].1.acks, -1);
}

#[test]
fn one_batch_is_in_flight_until_the_first_acknowledgement_and_then_five() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<ProduceRequest>(iter::repeat_n(Fault::Withhold, 6));
    let mut producer = connect_producer(&create_single_record_config(&cluster));
    append_values(&mut producer, 0, 0..20).unwrap();
    for expected_count in [1, 6] {
        wait_until(|| cluster.count_requests::<ProduceRequest>() >= expected_count);
        // This flush gives the producer time to exceed the limit.
        let short_deadline = create_deadline().with_timeout(Duration::ZERO);
        assert_error(producer.flush(&short_deadline), ErrorKind::Cancelled, "");
        assert_eq!(cluster.count_requests::<ProduceRequest>(), expected_count);
        cluster.lock().release_responses();
    }
    producer.flush(&create_deadline()).unwrap();
    assert_stored(&cluster, 0..20);
}

#[test]
fn retry_of_the_first_batch_is_not_overtaken() {
    for is_idempotent in [true, false] {
        let cluster = MockCluster::start(1, 1);
        let rejection = Fault::Reject(ResponseError::NotEnoughReplicas);
        cluster.inject::<ProduceRequest>([rejection, Fault::None, Fault::None, rejection]);
        let mut config = create_single_record_config(&cluster);
        config.produce.is_idempotent = is_idempotent;
        send_values(&mut connect_producer(&config), 0..20).unwrap();
        assert_stored(&cluster, 0..20);
    }
}

#[test]
fn batch_with_an_unknown_outcome_is_resent_unchanged_and_stored_once() {
    for fault in [
        Fault::DisconnectBeforeHandling,
        Fault::DisconnectAfterHandling,
        Fault::Withhold,
        Fault::FailAfterHandling(ResponseError::RequestTimedOut),
        Fault::FailAfterHandling(ResponseError::NotEnoughReplicasAfterAppend),
        Fault::FailAfterHandling(ResponseError::NotLeaderOrFollower),
    ] {
        let cluster = MockCluster::start(1, 1);
        cluster.inject::<ProduceRequest>([Fault::None, fault]);
        let mut config = create_single_record_config(&cluster);
        config.request_timeout = Duration::from_millis(200);
        let mut producer = connect_producer(&config);
        send_values(&mut producer, 0..10).unwrap();
        assert_stored(&cluster, 0..10);
        assert_eq!(producer.acknowledged_count(), 10);
        let batches = get_sent_batches(&cluster);
        assert!(batches[2..].contains(&batches[1]), "{fault:?}");
    }
}

#[test]
fn duplicate_sequence_error_is_a_success() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<ProduceRequest>([
        Fault::DisconnectAfterHandling,
        Fault::Reject(ResponseError::DuplicateSequenceNumber),
    ]);
    let mut producer = connect_producer(&create_single_record_config(&cluster));
    send_values(&mut producer, 0..3).unwrap();
    assert_stored(&cluster, 0..3);
    assert_eq!((producer.acknowledged_count(), cluster.count_requests::<ProduceRequest>()), (3, 4));
}

#[test]
fn producer_follows_a_leader_move() {
    // Only the later version names the new leader in its error.
    for (version, metadata_request_count) in [(9, 1), (13, 0)] {
        let cluster = MockCluster::start(2, 1);
        cluster.lock().limit_version::<ProduceRequest>(version);
        let mut producer = connect_producer(&cluster.create_config());
        send_values(&mut producer, 0..1).unwrap();
        let previous_count = cluster.count_requests::<MetadataRequest>();
        cluster.lock().get_log(0).move_leader(1);
        send_values(&mut producer, 1..2).unwrap();
        assert_stored(&cluster, 0..2);
        assert_eq!((cluster.count_requests::<MetadataRequest>() - previous_count).min(1), metadata_request_count);
    }
}

#[test]
fn out_of_order_sequence_after_a_truncation_is_reported_as_loss() {
    let cluster = MockCluster::start(1, 1);
    let mut producer = connect_producer(&create_single_record_config(&cluster));
    send_values(&mut producer, 0..3).unwrap();
    cluster.lock().get_log(0).truncate(1);
    let error = assert_error(send_values(&mut producer, 3..9), ErrorKind::Protocol, "may be lost");
    assert_eq!((error.topic(), error.partition()), (Some(TOPIC), Some(0)));
    assert_error(send_values(&mut producer, 9..10), ErrorKind::Protocol, "may be lost");
    assert_stored(&cluster, 0..1);
}

#[test]
fn leader_that_lost_all_batches_and_accepts_any_sequence_is_reported_as_loss() {
    let cluster = MockCluster::start(1, 1);
    let mut producer = connect_producer(&cluster.create_config());
    send_values(&mut producer, 0..3).unwrap();
    cluster.lock().get_log(0).truncate(0);
    assert_error(send_values(&mut producer, 3..4), ErrorKind::Protocol, "may be lost");
}

#[test]
fn retry_of_a_batch_whose_successors_were_acknowledged_is_a_duplicate() {
    let cluster = MockCluster::start(1, 1);
    cluster.intercept::<ProduceRequest>(|call| match call.index {
        1 => {
            call.handle();
            Reply::Withhold(call.reject(ResponseError::RequestTimedOut))
        }
        _ => Reply::Send(call.handle()),
    });
    let mut producer = connect_producer(&create_single_record_config(&cluster));
    append_values(&mut producer, 0, 0..20).unwrap();
    wait_until(|| cluster.count_requests::<ProduceRequest>() == 6);
    cluster.lock().release_responses();
    producer.flush(&create_deadline()).unwrap();
    assert_stored(&cluster, 0..20);
    assert_eq!(cluster.count_requests::<ProduceRequest>(), 21);
}

#[test]
fn producer_state_that_retention_removed_causes_an_epoch_bump() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().get_log(0).rejects_unknown_producers = true;
    let mut producer = connect_producer(&create_single_record_config(&cluster));
    send_values(&mut producer, 0..3).unwrap();
    cluster.lock().get_log(0).delete_records(3);
    send_values(&mut producer, 3..20).unwrap();
    assert_stored(&cluster, 3..20);
    let last = BatchHeader::parse(&get_sent_batches(&cluster).pop().unwrap());
    assert_eq!((last.producer_epoch, last.base_sequence, producer.acknowledged_count()), (1, 16, 20));
}

#[test]
fn batch_with_an_unknown_outcome_is_never_renumbered() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().get_log(0).rejects_unknown_producers = true;
    cluster.intercept::<ProduceRequest>(|call| {
        let response = call.handle();
        if call.index != 1 {
            return Reply::Send(response);
        }
        call.state.get_log(0).delete_records(2);
        Reply::Disconnect
    });
    let result = send_values(&mut connect_producer(&create_single_record_config(&cluster)), 0..2);
    assert_error(result, ErrorKind::Protocol, "UnknownProducerId");
    assert_stored(&cluster, []);
}

#[test]
fn batch_that_is_too_large_is_split_in_order() {
    for is_idempotent in [true, false] {
        let cluster = MockCluster::start(1, 1);
        cluster.lock().get_log(0).max_batch_bytes = 700;
        let mut config = cluster.create_config();
        config.produce.is_idempotent = is_idempotent;
        config.produce.batch_bytes = 4000;
        let mut producer = connect_producer(&config);
        // After this acknowledgement, later batches are in flight behind the one that is split.
        send_values(&mut producer, 0..1).unwrap();
        send_values(&mut producer, 1..200).unwrap();
        assert_stored(&cluster, 0..200);
        assert_eq!(producer.acknowledged_count(), 200);
    }
}

#[test]
fn batch_that_is_too_large_is_split_after_a_transient_failure() {
    for fault in [Fault::DisconnectBeforeHandling, Fault::Reject(ResponseError::NotLeaderOrFollower)] {
        let cluster = MockCluster::start(1, 1);
        cluster.lock().get_log(0).max_batch_bytes = 700;
        cluster.inject::<ProduceRequest>([fault]);
        send_values(&mut connect_producer(&cluster.create_config()), 0..20).unwrap();
        assert_stored(&cluster, 0..20);
    }
}

#[test]
fn stored_batch_is_not_duplicated_by_a_split() {
    let cluster = MockCluster::start(1, 1);
    cluster.intercept::<ProduceRequest>(|call| {
        let response = call.handle();
        call.state.get_log(0).max_batch_bytes = 700;
        if call.index == 0 { Reply::Disconnect } else { Reply::Send(response) }
    });
    let mut config = cluster.create_config();
    config.produce.linger = Duration::from_mins(1);
    assert!(send_values(&mut connect_producer(&config), 0..20).is_err());
    assert_stored(&cluster, 0..20);
}

#[test]
fn record_that_is_too_large_fails_and_no_later_record_is_stored() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().get_log(0).max_batch_bytes = 700;
    let mut config = cluster.create_config();
    config.produce.linger = Duration::from_mins(1);
    let mut producer = connect_producer(&config);
    append_values(&mut producer, 0, 0..3).unwrap();
    assert_error(append_large_value(&mut producer, -1, 2 << 20), ErrorKind::RejectedRecord, "max.request.size");
    append_large_value(&mut producer, 3, 1000).unwrap();
    assert_error(send_values(&mut producer, 4..9), ErrorKind::RejectedRecord, "max.message.bytes");
    assert_stored(&cluster, 0..3);
}

#[test]
fn size_limit_applies_to_the_compressed_batch() {
    for compression in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let cluster = MockCluster::start(1, 1);
        cluster.lock().get_log(0).max_batch_bytes = 1000;
        let mut config = cluster.create_config();
        config.produce.compression = compression;
        config.produce.linger = Duration::from_mins(1);
        let mut producer = connect_producer(&config);
        send_values(&mut producer, 0..50).unwrap();
        assert_eq!(cluster.count_requests::<ProduceRequest>(), 1);
        send_values(&mut producer, 50..400).unwrap();
        assert!(cluster.count_requests::<ProduceRequest>() > 2);
        assert_eq!(fetch_partition(&create_consumer(&config), 0), Fetched::from_offsets(0..400));
    }
}

#[test]
fn lz4_frames_have_independent_blocks() {
    const INDEPENDENT_BLOCKS_FLAG: u8 = 0x20;
    let cluster = MockCluster::start(1, 1);
    let mut config = cluster.create_config();
    config.produce.compression = Compression::Lz4;
    send_values(&mut connect_producer(&config), 0..1000).unwrap();
    let frame = get_sent_batches(&cluster)[0].slice(BatchHeader::SIZE..);
    assert_eq!(frame[..4], 0x184d_2204_u32.to_le_bytes());
    assert_ne!(frame[4] & INDEPENDENT_BLOCKS_FLAG, 0);
}

#[test]
fn rejected_record_is_reported_with_its_index_and_reason() {
    let cluster = MockCluster::start(1, 1);
    cluster.intercept::<ProduceRequest>(|call| {
        let mut response = call.reject(ResponseError::InvalidRecord);
        let error = BatchIndexAndErrorMessage::default().with_batch_index_error_message(Some("no key".into()));
        response.responses[0].partition_responses[0].record_errors.push(error.with_batch_index(2));
        Reply::Send(response)
    });
    let result = send_values(&mut connect_producer(&cluster.create_config()), 0..3);
    let error = assert_error(result, ErrorKind::RejectedRecord, "message 2 of a batch");
    assert!(error.to_string().ends_with("no key"), "{error}");
}

#[test]
fn denied_write_is_not_retried() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<ProduceRequest>([Fault::Reject(ResponseError::TopicAuthorizationFailed)]);
    let result = send_values(&mut connect_producer(&create_single_record_config(&cluster)), 0..3);
    assert_error(result, ErrorKind::Denied, "WRITE permission");
    assert_stored(&cluster, []);
}

#[test]
fn record_larger_than_the_buffer_is_sent_in_order() {
    let cluster = MockCluster::start(1, 1);
    let mut config = cluster.create_config();
    config.produce.buffer_bytes = 1000;
    config.produce.linger = Duration::from_mins(1);
    let mut producer = connect_producer(&config);
    append_values(&mut producer, 0, 0..2).unwrap();
    append_large_value(&mut producer, 2, 50_000).unwrap();
    send_values(&mut producer, 3..30).unwrap();
    assert_stored(&cluster, 0..30);
}

#[test]
fn append_to_a_full_buffer_fails_after_the_max_block_time() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<ProduceRequest>([Fault::Withhold]);
    let mut config = cluster.create_config();
    config.produce.buffer_bytes = 1000;
    config.produce.max_block_time = Some(Duration::from_millis(50));
    assert_error(append_values(&mut connect_producer(&config), 0, 0..10), ErrorKind::Connection, "max.block.ms");
}

#[test]
fn delivery_timeout_ends_retries_and_the_wait_for_a_response() {
    let rejection = Fault::Reject(ResponseError::NotEnoughReplicas);
    for (fault, expected_text) in [(rejection, "NotEnoughReplicas"), (Fault::Withhold, "may still have been stored")] {
        let cluster = MockCluster::start(1, 1);
        cluster.inject::<ProduceRequest>(iter::repeat(fault));
        let mut config = cluster.create_config();
        config.produce.delivery_timeout = Duration::from_millis(300);
        let error =
            assert_error(send_values(&mut connect_producer(&config), 0..1), ErrorKind::Connection, expected_text);
        assert!(error.to_string().contains("delivery timed out after 300 ms"), "{error}");
    }
}

#[test]
fn max_retries_limits_the_attempts() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<ProduceRequest>(iter::repeat(Fault::Reject(ResponseError::NotEnoughReplicas)));
    let mut config = cluster.create_config();
    config.produce.max_retries = 2;
    assert_error(send_values(&mut connect_producer(&config), 0..1), ErrorKind::Connection, "`kafka.retries`");
    assert_eq!(cluster.count_requests::<ProduceRequest>(), 3);
}

#[test]
fn batch_is_sent_after_the_linger_without_a_flush() {
    let cluster = MockCluster::start(1, 1);
    let mut producer = connect_producer(&cluster.create_config());
    for value in 0..3 {
        append_values(&mut producer, 0, value..value + 1).unwrap();
        wait_until(|| producer.acknowledged_count() == value.unsigned_abs() + 1);
    }
    assert_stored(&cluster, 0..3);
}

#[test]
fn new_topic_that_the_leader_does_not_know_yet_is_retried() {
    let cluster = MockCluster::start(1, 1);
    let mut producer = connect_producer(&cluster.create_config());
    let errors = [ResponseError::UnknownTopicOrPartition, ResponseError::LeaderNotAvailable];
    cluster.inject::<MetadataRequest>(errors.map(Fault::Reject));
    cluster.inject::<ProduceRequest>([Fault::Reject(ResponseError::UnknownTopicId); 2]);
    send_values(&mut producer, 0..3).unwrap();
    assert_stored(&cluster, 0..3);
}

#[test]
fn records_are_not_written_to_a_recreated_topic() {
    let cluster = MockCluster::start(1, 1);
    let mut config = cluster.create_config();
    config.produce.delivery_timeout = Duration::from_millis(300);
    let mut producer = connect_producer(&config);
    producer.open_topic(TOPIC, &create_deadline()).unwrap();
    cluster.lock().create_topic(TOPIC, 1);
    assert_error(send_values(&mut producer, 0..1), ErrorKind::Connection, "UnknownTopicId");
    assert_stored(&cluster, []);
}
