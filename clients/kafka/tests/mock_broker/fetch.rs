//! Size limits, gaps, transactions, leader changes and data loss during fetches.

use std::time::{Duration, Instant};

use colstream_kafka::{ClientConfig, ErrorKind, FetchEvent, FetchRange, IsolationLevel, LossCause, Uuid};
use kafka_protocol::{
    ResponseError,
    messages::{FetchRequest, ListOffsetsRequest, MetadataRequest},
};

use crate::{
    broker::{Fault, Marker, MockCluster, Reply, State, TEST_TIMEOUT, TOPIC},
    support::{
        Fetched, assert_error, create_consumer, create_deadline, create_range, drain_fetcher, fetch_partition,
        fetch_range, fetch_ranges, wait_until,
    },
};

/// Starts two brokers. Broker 0 leads partition 0, which has the offsets `0..30` in three batches.
fn start_cluster() -> MockCluster {
    let cluster = MockCluster::start(2, 1);
    cluster.lock().get_log(0).append_batches(3, 10);
    cluster
}

/// Returns a configuration with which each response has one batch.
fn create_single_batch_config(cluster: &MockCluster) -> ClientConfig {
    let mut config = cluster.create_config();
    config.fetch.max_bytes = 1;
    config
}

/// Fetches `0..30` in single batches, and applies `change` after the second.
fn fetch_across_change(cluster: &MockCluster, change: fn(&mut State)) -> Fetched {
    cluster.intercept::<FetchRequest>(move |call| {
        if call.index == 2 {
            change(call.state);
        }
        Reply::Send(call.handle())
    });
    fetch_range(&create_consumer(&create_single_batch_config(cluster)), 0..30).unwrap()
}

#[test]
fn oversized_first_batch_and_partial_last_batch_are_read() {
    for max_bytes in [1, 1000, 1180, 1200, 1300, 2500] {
        let cluster = MockCluster::start(1, 2);
        for partition in 0..2 {
            for record_count in [10, 1, 40, 2, 10] {
                cluster.lock().get_log(partition).append_batches(1, record_count);
            }
        }
        let mut config = cluster.create_config();
        config.fetch.max_bytes = max_bytes;
        let fetched = fetch_ranges(&create_consumer(&config), vec![create_range(0, 0..63), create_range(1, 0..63)]);
        assert_eq!(fetched.unwrap(), vec![Fetched::from_offsets(0..63); 2], "max_bytes {max_bytes}");
    }
}

#[test]
fn partitions_rotate_between_requests() {
    let cluster = MockCluster::start(1, 3);
    (0..3).for_each(|partition| cluster.lock().get_log(partition).append_batches(2, 10));
    let ranges = (0..3).map(|partition| create_range(partition, 0..20)).collect();
    let fetched = fetch_ranges(&create_consumer(&create_single_batch_config(&cluster)), ranges).unwrap();
    assert_eq!(fetched, vec![Fetched::from_offsets(0..20); 3]);
    let requests = cluster.get_requests::<FetchRequest>();
    let first_partitions =
        Vec::from_iter(requests.iter().map(|(_, request)| request.topics[0].partitions[0].partition));
    assert_eq!(first_partitions, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn records_outside_the_range_are_skipped() {
    let cluster = start_cluster();
    let consumer = create_consumer(&cluster.create_config());
    for offsets in [3..27, 12..13, 9..10, 10..20, 5..5] {
        assert_eq!(fetch_range(&consumer, offsets.clone()).unwrap(), Fetched::from_offsets(offsets));
    }
}

#[test]
fn fetch_advances_over_gaps_and_empty_batches_of_compaction() {
    let cluster = MockCluster::start(1, 1);
    let mut state = cluster.lock();
    let log = state.get_log(0);
    log.append_compacted(10, &[0, 4]);
    log.append_compacted(10, &[]);
    log.end_offset = 50;
    log.append_compacted(10, &[0]);
    drop(state);
    let consumer = create_consumer(&create_single_batch_config(&cluster));
    assert_eq!(fetch_range(&consumer, 0..60).unwrap(), Fetched::from_offsets([0, 4, 50]));
    assert_eq!(cluster.count_requests::<FetchRequest>(), 3);
    assert_eq!(fetch_range(&consumer, 5..40).unwrap(), Fetched::default());
}

#[test]
fn control_batches_have_no_records_in_either_isolation_level() {
    let cluster = MockCluster::start(1, 1);
    for marker in [Marker::Commit, Marker::Abort] {
        cluster.lock().get_log(0).append_transactional(1, 2);
        cluster.lock().get_log(0).append_marker(1, 0, marker);
    }
    let mut config = create_single_batch_config(&cluster);
    assert_eq!(fetch_range(&create_consumer(&config), 0..6).unwrap(), Fetched::from_offsets([0, 1]));
    config.fetch.isolation_level = IsolationLevel::ReadUncommitted;
    assert_eq!(fetch_range(&create_consumer(&config), 0..6).unwrap(), Fetched::from_offsets([0, 1, 3, 4]));
}

#[test]
fn interleaved_aborted_transactions_are_filtered_with_an_unsorted_list() {
    let cluster = MockCluster::start(1, 1);
    let mut state = cluster.lock();
    let log = state.get_log(0);
    // The list is in the order of the markers, so its first offsets are 2, 0 and 8.
    (1..=3).for_each(|producer_id| log.append_transactional(producer_id, 1));
    log.append_marker(3, 0, Marker::Abort);
    log.append_transactional(1, 1);
    log.append_batches(1, 1);
    log.append_marker(1, 0, Marker::Abort);
    log.append_transactional(1, 1);
    log.append_transactional(3, 1);
    log.append_marker(1, 0, Marker::Commit);
    log.append_marker(2, 0, Marker::Commit);
    log.append_marker(3, 0, Marker::Abort);
    drop(state);
    for config in [cluster.create_config(), create_single_batch_config(&cluster)] {
        let consumer = create_consumer(&config);
        for start_offset in 0..12 {
            let expected = Fetched::from_offsets([1, 5, 7].into_iter().filter(|&offset| offset >= start_offset));
            assert_eq!(fetch_range(&consumer, start_offset..12).unwrap(), expected);
        }
    }
}

#[test]
fn read_committed_ends_at_the_last_stable_offset() {
    let cluster = start_cluster();
    cluster.lock().get_log(0).append_transactional(1, 5);
    let mut config = cluster.create_config();
    assert_eq!(fetch_partition(&create_consumer(&config), 0), Fetched::from_offsets(0..30));
    config.fetch.isolation_level = IsolationLevel::ReadUncommitted;
    assert_eq!(fetch_partition(&create_consumer(&config), 0), Fetched::from_offsets(0..35));
}

#[test]
fn fetch_waits_for_an_open_transaction_in_its_range() {
    let cluster = start_cluster();
    cluster.lock().get_log(0).append_transactional(1, 5);
    let mut fetcher = create_consumer(&cluster.create_config()).fetch(vec![create_range(0, 0..35)]);
    wait_until(|| cluster.count_requests::<FetchRequest>() >= 3);
    cluster.lock().get_log(0).append_marker(1, 0, Marker::Commit);
    assert_eq!(drain_fetcher(&mut fetcher, 1).unwrap(), [Fetched::from_offsets(0..35)]);
}

#[test]
fn fetch_follows_the_leader_in_the_error_without_new_metadata() {
    let cluster = start_cluster();
    let mut first_response = None;
    cluster.intercept::<MetadataRequest>(move |call| {
        Reply::Send(first_response.get_or_insert_with(|| call.handle()).clone())
    });
    assert_eq!(fetch_across_change(&cluster, |state| state.get_log(0).move_leader(1)), Fetched::from_offsets(0..30));
    let requests = cluster.get_requests::<FetchRequest>();
    let routes = requests
        .iter()
        .map(|(context, request)| (context.node_id, request.topics[0].partitions[0].current_leader_epoch));
    assert_eq!(Vec::from_iter(routes), [(0, 0), (0, 0), (0, 0), (1, 1)]);
}

#[test]
fn fenced_leader_epoch_without_a_new_leader_refreshes_the_metadata() {
    let cluster = start_cluster();
    cluster.lock().limit_version::<FetchRequest>(11);
    assert_eq!(fetch_across_change(&cluster, |state| state.get_log(0).move_leader(1)), Fetched::from_offsets(0..30));
}

#[test]
fn transient_fetch_errors_are_retried() {
    let cluster = start_cluster();
    let errors = [
        ResponseError::UnknownLeaderEpoch,
        ResponseError::UnknownTopicId,
        ResponseError::UnknownTopicOrPartition,
        ResponseError::InconsistentTopicId,
        ResponseError::NotLeaderOrFollower,
        ResponseError::ReplicaNotAvailable,
        ResponseError::KafkaStorageError,
        ResponseError::OffsetNotAvailable,
        ResponseError::OffsetOutOfRange,
        ResponseError::UnknownServerError,
    ];
    cluster.inject::<FetchRequest>(errors.map(Fault::Reject));
    assert_eq!(fetch_range(&create_consumer(&cluster.create_config()), 0..30).unwrap(), Fetched::from_offsets(0..30));
    assert_eq!(cluster.count_requests::<FetchRequest>(), errors.len() + 1);
}

#[test]
fn permanent_fetch_error_follows_the_earlier_records_and_names_its_position() {
    for (code, kind, text) in [
        (ResponseError::TopicAuthorizationFailed, ErrorKind::Denied, "READ permission"),
        (ResponseError::CorruptMessage, ErrorKind::MalformedRecord, "from offset 10"),
    ] {
        let cluster = start_cluster();
        cluster.inject::<FetchRequest>([Fault::None, Fault::Reject(code)]);
        let mut fetcher = create_consumer(&create_single_batch_config(&cluster)).fetch(vec![create_range(0, 0..30)]);
        assert!(matches!(fetcher.poll(TEST_TIMEOUT), Ok(FetchEvent::Records(_))));
        let error = assert_error(drain_fetcher(&mut fetcher, 1), kind, text);
        assert_eq!((error.topic(), error.partition(), error.offset()), (Some(TOPIC), Some(0), Some(10)));
        assert!(drain_fetcher(&mut fetcher, 1).is_err());
    }
}

/// Elects a leader that lacks the offsets from 10 on, and reuses them.
fn elect_unclean_leader(state: &mut State) {
    let log = state.get_log(0);
    log.move_leader(1);
    log.truncate(10);
    log.append_batches(2, 10);
}

#[test]
fn truncation_is_reported_although_the_offsets_were_reused() {
    let expected = Fetched::from_offsets(0..30).with_loss(LossCause::Truncation { end_offset: 10 }, 20);
    assert_eq!(fetch_across_change(&start_cluster(), elect_unclean_leader), expected);
}

#[test]
fn truncation_between_consecutive_ranges_is_reported() {
    let cluster = start_cluster();
    let consumer = create_consumer(&cluster.create_config());
    fetch_range(&consumer, 0..15).unwrap();
    elect_unclean_leader(&mut cluster.lock());
    let expected = Fetched::from_offsets(15..30).with_loss(LossCause::Truncation { end_offset: 10 }, 15);
    assert_eq!(fetch_range(&consumer, 15..30).unwrap(), expected);
}

#[test]
fn log_that_ends_before_the_range_does_is_a_truncation() {
    let cluster = start_cluster();
    let consumer = create_consumer(&cluster.create_config());
    let cause = LossCause::Truncation { end_offset: 30 };
    assert_eq!(fetch_range(&consumer, 20..40).unwrap(), Fetched::from_offsets(20..30).with_loss(cause, 40));
    assert_eq!(fetch_range(&consumer, 35..40).unwrap(), Fetched::default().with_loss(cause, 40));
}

#[test]
fn lagging_high_watermark_is_not_a_truncation() {
    let cluster = start_cluster();
    cluster.intercept::<FetchRequest>(|call| {
        let mut response = call.handle();
        if call.index == 0 {
            response.responses[0].partitions[0].records = None;
            response.responses[0].partitions[0].high_watermark = 10;
        }
        Reply::Send(response)
    });
    cluster.inject::<ListOffsetsRequest>([Fault::Reject(ResponseError::OffsetNotAvailable); 2]);
    assert_eq!(fetch_range(&create_consumer(&cluster.create_config()), 20..30).unwrap(), Fetched::from_offsets(20..30));
}

#[test]
fn retention_is_reported_and_the_fetch_resumes_at_the_log_start() {
    let cluster = start_cluster();
    let cause = LossCause::Retention { start_offset: 25 };
    let expected = Fetched::from_offsets((0..20).chain(25..30)).with_loss(cause, 25);
    assert_eq!(fetch_across_change(&cluster, |state| state.get_log(0).delete_records(25)), expected);
    let fetched = fetch_range(&create_consumer(&cluster.create_config()), 0..20).unwrap();
    assert_eq!(fetched, Fetched::default().with_loss(cause, 20));
}

/// Deletes one topic and recreates another during a fetch that has a third topic too.
fn check_topic_deletion(fetch_version: i16) {
    const NAMES: [&str; 3] = ["deleted", "recreated", "unchanged"];
    let fill_topic = |state: &mut State, name: &str| {
        state.create_topic(name, 1);
        state.topics.get_mut(name).unwrap().logs[0].append_batches(3, 10);
    };
    let cluster = MockCluster::start(1, 1);
    cluster.lock().limit_version::<FetchRequest>(fetch_version);
    NAMES.iter().for_each(|name| fill_topic(&mut cluster.lock(), name));
    cluster.intercept::<FetchRequest>(move |call| {
        if call.index == 1 {
            call.state.topics.remove("deleted");
            fill_topic(call.state, "recreated");
        }
        Reply::Send(call.handle())
    });
    let mut config = cluster.create_config();
    // This is the size of one batch, and less than that of two.
    config.fetch.max_partition_bytes = 1500;
    let ranges = NAMES.map(|name| FetchRange { topic: name.into(), ..create_range(0, 0..30) });
    let lost = Fetched::from_offsets(0..10).with_loss(LossCause::TopicDeleted, 30);
    let fetched = fetch_ranges(&create_consumer(&config), ranges.into()).unwrap();
    assert_eq!(fetched, [lost.clone(), lost, Fetched::from_offsets(0..30)]);
}

#[test]
fn deleted_and_recreated_topics_are_reported_when_fetched_by_id() {
    check_topic_deletion(18);
}

#[test]
fn deleted_and_recreated_topics_are_reported_when_fetched_by_name() {
    check_topic_deletion(12);
}

#[test]
fn topic_that_is_briefly_missing_from_the_metadata_is_not_deleted() {
    let cluster = start_cluster();
    cluster.inject::<MetadataRequest>([Fault::Reject(ResponseError::UnknownTopicOrPartition); 3]);
    assert_eq!(fetch_range(&create_consumer(&cluster.create_config()), 0..30).unwrap(), Fetched::from_offsets(0..30));
}

#[test]
fn range_of_a_recreated_topic_replaces_the_cached_topic_id() {
    let cluster = start_cluster();
    let consumer = create_consumer(&cluster.create_config());
    consumer.list_topics(&create_deadline()).unwrap();
    cluster.lock().create_topic(TOPIC, 1);
    cluster.lock().get_log(0).append_batches(1, 5);
    let range = FetchRange { topic_id: Some(cluster.lock().topics[TOPIC].id), ..create_range(0, 0..5) };
    assert_eq!(fetch_ranges(&consumer, vec![range]).unwrap(), [Fetched::from_offsets(0..5)]);
}

#[test]
fn response_that_does_not_advance_causes_a_backoff() {
    let cluster = start_cluster();
    cluster.intercept::<FetchRequest>(|call| {
        let mut response = call.handle();
        let records = response.responses[0].partitions[0].records.as_mut().unwrap();
        match call.index {
            0 | 1 => records.truncate(100),
            2 | 3 => response.responses.clear(),
            _ => {}
        }
        Reply::Send(response)
    });
    let consumer = create_consumer(&ClientConfig::new(cluster.create_config().bootstrap_servers));
    let start_time = Instant::now();
    assert_eq!(fetch_range(&consumer, 0..30).unwrap(), Fetched::from_offsets(0..30));
    assert!(start_time.elapsed() >= Duration::from_millis(20 + 40 + 80 + 160));
}

#[test]
fn repeated_and_unrequested_partitions_are_ignored() {
    let cluster = start_cluster();
    cluster.intercept::<FetchRequest>(|call| {
        let mut response = call.handle();
        let topic = response.responses[0].clone();
        let data = topic.partitions[0].clone();
        response.responses[0].partitions.insert(0, data.clone().with_partition_index(7));
        response.responses[0].partitions.push(data.with_error_code(ResponseError::CorruptMessage.code()));
        response.responses.extend([topic.clone().with_topic_id(Uuid::max()), topic]);
        Reply::Send(response)
    });
    let fetched = fetch_range(&create_consumer(&create_single_batch_config(&cluster)), 0..30).unwrap();
    assert_eq!(fetched, Fetched::from_offsets(0..30));
}

#[test]
fn fetch_that_times_out_is_repeated() {
    let cluster = start_cluster();
    cluster.inject::<FetchRequest>([Fault::Withhold]);
    let mut config = cluster.create_config();
    config.request_timeout = Duration::from_millis(100);
    assert_eq!(fetch_range(&create_consumer(&config), 0..30).unwrap(), Fetched::from_offsets(0..30));
}
