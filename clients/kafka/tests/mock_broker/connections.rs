//! Versions, framing, bootstrapping, backoff, throttling and metadata.

use std::{
    iter, thread,
    time::{Duration, Instant},
};

use colstream_kafka::{ClientConfig, ErrorKind, FetchEvent, Producer, transport::Cancellation};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiVersionsRequest, FetchRequest, FindCoordinatorRequest, InitProducerIdRequest, ListOffsetsRequest,
        MetadataRequest, OffsetCommitRequest, OffsetFetchRequest, ProduceRequest,
    },
};

use crate::{
    broker::{Fault, MockCluster, Reply, TOPIC},
    support::{
        Fetched, append_values, assert_error, connect_producer, create_consumer, create_deadline, create_range,
        drain_fetcher, fetch_partition, fetch_range, list_end_offset, send_values, wait_until,
    },
};

fn list_topics(config: &ClientConfig) -> colstream_kafka::Result<Vec<String>> {
    create_consumer(config).list_topics(&create_deadline())
}

#[test]
fn rejected_api_versions_request_is_repeated_in_the_advertised_version() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().limit_version::<ApiVersionsRequest>(3);
    assert_eq!(list_topics(&cluster.create_config()).unwrap(), [TOPIC]);
    assert_eq!(cluster.map_contexts::<ApiVersionsRequest, _>(|context| context.version), [5, 3]);
}

#[test]
fn api_versions_falls_back_to_version_0_after_a_disconnect() {
    let cluster = MockCluster::start(1, 1);
    cluster.intercept::<ApiVersionsRequest>(|call| match call.context.version {
        4.. => Reply::Disconnect,
        _ => Reply::Send(call.handle()),
    });
    assert_eq!(list_topics(&cluster.create_config()).unwrap(), [TOPIC]);
    assert_eq!(cluster.map_contexts::<ApiVersionsRequest, _>(|context| context.version), [5, 0]);
}

#[test]
fn broker_that_rejects_every_api_versions_request_is_an_error() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().limit_version::<ApiVersionsRequest>(-1);
    assert_error(list_topics(&cluster.create_config()), ErrorKind::Protocol, "no version of ApiVersions");
}

#[test]
fn versions_are_negotiated_for_each_connection() {
    let cluster = MockCluster::start(1, 1);
    let mut producer = connect_producer(&cluster.create_config());
    send_values(&mut producer, 0..1).unwrap();
    cluster.lock().limit_version::<ProduceRequest>(7);
    cluster.lock().close_connections(0);
    send_values(&mut producer, 1..2).unwrap();
    assert_eq!(cluster.map_contexts::<ProduceRequest, _>(|context| context.version), [13, 7]);
}

#[test]
fn versions_of_kafka_0_11_are_sufficient() {
    let cluster = MockCluster::start(2, 1);
    let mut state = cluster.lock();
    state.limit_version::<ApiVersionsRequest>(1);
    state.limit_version::<MetadataRequest>(4);
    state.limit_version::<ProduceRequest>(3);
    state.limit_version::<FetchRequest>(4);
    state.limit_version::<ListOffsetsRequest>(1);
    state.limit_version::<InitProducerIdRequest>(0);
    state.limit_version::<FindCoordinatorRequest>(1);
    state.limit_version::<OffsetCommitRequest>(3);
    state.limit_version::<OffsetFetchRequest>(3);
    state.get_log(0).move_leader(1);
    drop(state);
    send_values(&mut connect_producer(&cluster.create_config()), 0..10).unwrap();
    let consumer = create_consumer(&cluster.create_config());
    assert_eq!(fetch_partition(&consumer, 0), Fetched::from_offsets(0..10));
    consumer.commit_offsets("group", &[(TOPIC, 0, 10)], &create_deadline()).unwrap();
    assert_eq!(consumer.fetch_committed_offsets("group", &[(TOPIC, 0)], &create_deadline()).unwrap(), [Some(10)]);
}

#[test]
fn versions_below_the_minimum_are_never_sent() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().limit_version::<ProduceRequest>(2);
    cluster.lock().limit_version::<FetchRequest>(3);
    cluster.lock().limit_version::<ListOffsetsRequest>(0);
    let config = cluster.create_config();
    assert_error(send_values(&mut connect_producer(&config), 0..1), ErrorKind::Protocol, "Produce from 3");
    assert_error(fetch_range(&create_consumer(&config), 0..1), ErrorKind::Protocol, "Fetch from 4");
    assert_error(list_end_offset(&create_consumer(&config), 0), ErrorKind::Protocol, "ListOffsets from 1");
}

#[test]
fn oversized_response_is_rejected_by_its_length_prefix() {
    let cluster = MockCluster::start(1, 1);
    for size in [(256 << 20) + 1, u32::MAX] {
        cluster.intercept::<MetadataRequest>(move |_| Reply::Raw(size.to_be_bytes().into()));
        assert_error(list_topics(&cluster.create_config()), ErrorKind::Protocol, "receive.message.max.bytes");
    }
}

#[test]
fn malformed_response_is_retried_on_a_new_connection() {
    // These have no header, a wrong correlation id, and no body.
    for frame in [&[0, 0, 0, 0][..], &[0, 0, 0, 5, 0, 0, 0, 9, 0], &[0, 0, 0, 5, 0, 0, 0, 1, 0]] {
        let cluster = MockCluster::start(1, 1);
        cluster.intercept::<MetadataRequest>(move |call| match call.index {
            0 => Reply::Raw(frame.into()),
            _ => Reply::Send(call.handle()),
        });
        assert_eq!(list_topics(&cluster.create_config()).unwrap(), [TOPIC]);
        assert_eq!(cluster.map_contexts::<MetadataRequest, _>(|context| context.connection_id), [0, 1]);
    }
}

#[test]
fn server_of_another_protocol_is_named_in_the_error() {
    let cluster = MockCluster::start(1, 1);
    let mut config = cluster.create_config();
    config.retry_timeout = Duration::from_millis(300);
    cluster.intercept::<ApiVersionsRequest>(|_| Reply::Raw(b"HTTP/1.1 400 Bad Request\r\n\r\n".into()));
    assert_error(list_topics(&config), ErrorKind::Connection, "not a Kafka broker");
    cluster.intercept::<ApiVersionsRequest>(|_| Reply::Raw(vec![0x15, 3, 3, 0, 2, 2, 80]));
    assert_error(list_topics(&cluster.create_config()), ErrorKind::Denied, "requires TLS");
}

#[test]
fn every_bootstrap_server_is_tried() {
    let cluster = MockCluster::start(4, 1);
    let mut config = cluster.create_config();
    config.bootstrap_servers = Vec::from_iter(cluster.lock().addresses.iter().map(ToString::to_string)).join(",");
    (0..3).for_each(|node_id| cluster.lock().stop_broker(node_id));
    config.backoff = config.backoff.with_max_retries(0);
    assert_eq!(list_topics(&config).unwrap(), [TOPIC]);
}

#[test]
fn unresponsive_broker_does_not_delay_metadata_until_the_request_timeout() {
    let cluster = MockCluster::start(2, 1);
    let mut config = cluster.create_config();
    config.request_timeout = Duration::from_hours(1);
    let consumer = create_consumer(&config);
    consumer.list_topics(&create_deadline()).unwrap();
    cluster.inject::<MetadataRequest>([Fault::Withhold]);
    assert_eq!(consumer.list_topics(&create_deadline()).unwrap(), [TOPIC]);
    assert_eq!(cluster.map_contexts::<MetadataRequest, _>(|context| context.node_id), [0, 0, 1]);
}

#[test]
fn client_returns_to_the_bootstrap_servers_when_no_known_broker_responds() {
    let cluster = MockCluster::start(2, 1);
    cluster.lock().fenced_nodes.insert(0);
    cluster.lock().get_log(0).move_leader(1);
    let consumer = create_consumer(&cluster.create_config());
    assert_eq!(list_end_offset(&consumer, 0).unwrap(), 0);
    let mut state = cluster.lock();
    state.stop_broker(1);
    state.fenced_nodes = [1].into();
    state.get_log(0).move_leader(0);
    state.get_log(0).append_batches(1, 3);
    drop(state);
    assert_eq!(list_end_offset(&consumer, 0).unwrap(), 3);
}

#[test]
fn client_returns_to_the_bootstrap_servers_when_a_broker_requires_it() {
    let cluster = MockCluster::start(3, 1);
    let consumer = create_consumer(&cluster.create_config());
    consumer.list_topics(&create_deadline()).unwrap();
    cluster.intercept::<MetadataRequest>(|call| {
        let error_code = if call.index == 0 { ResponseError::RebootstrapRequired.code() } else { 0 };
        Reply::Send(call.handle().with_error_code(error_code))
    });
    consumer.list_topics(&create_deadline()).unwrap();
    // Only a connection to a bootstrap server names no node.
    let (context, request) = cluster.get_requests::<ApiVersionsRequest>().remove(1);
    assert_eq!((context.node_id, request.node_id), (0, -1));
}

#[test]
fn connection_to_the_wrong_broker_is_not_used() {
    let cluster = MockCluster::start(3, 2);
    cluster.intercept::<MetadataRequest>(|call| {
        let mut response = call.handle();
        if call.index == 0 {
            response.brokers[1].port = response.brokers[2].port;
        }
        Reply::Send(response)
    });
    assert_eq!(list_end_offset(&create_consumer(&cluster.create_config()), 1).unwrap(), 0);
    assert_eq!(cluster.map_contexts::<ListOffsetsRequest, _>(|context| context.node_id), [1]);
}

#[test]
fn stalled_fetch_moves_to_the_new_leader_once_its_broker_is_fenced() {
    let cluster = MockCluster::start(2, 1);
    cluster.lock().get_log(0).append_batches(1, 3);
    cluster.intercept::<FetchRequest>(|call| {
        if call.context.node_id == 1 {
            return Reply::Send(call.handle());
        }
        call.state.fenced_nodes.insert(0);
        call.state.get_log(0).move_leader(1);
        Reply::Withhold(call.handle())
    });
    let mut config = cluster.create_config();
    config.request_timeout = Duration::from_hours(1);
    assert_eq!(fetch_range(&create_consumer(&config), 0..3).unwrap(), Fetched::from_offsets(0..3));
}

#[test]
fn clients_back_off_during_an_outage_and_then_resume() {
    let cluster = MockCluster::start(1, 2);
    cluster.lock().get_log(1).append_batches(1, 3);
    let config = ClientConfig::new(cluster.create_config().bootstrap_servers);
    let consumer = create_consumer(&config);
    let mut producer = connect_producer(&config);
    list_end_offset(&consumer, 1).unwrap();
    send_values(&mut producer, 0..1).unwrap();

    cluster.lock().stop_broker(0);
    let start_time = Instant::now();
    append_values(&mut producer, 0, 1..2).unwrap();
    let mut fetcher = consumer.fetch(vec![create_range(1, 0..3)]);
    thread::scope(|scope| {
        let lookup = scope.spawn(|| list_end_offset(&consumer, 1));
        assert!(!consumer.wait_for_records(&[(TOPIC, 1, 3)], Duration::from_millis(300), &create_deadline()).unwrap());
        assert!(matches!(fetcher.poll(Duration::ZERO), Ok(FetchEvent::Pending)));
        wait_until(|| fetcher.get_last_error().is_some_and(|error| error.kind() == ErrorKind::Connection));
        let connection_count = cluster.lock().connections.len();
        cluster.lock().stopped_nodes.clear();
        // Six loops retry with two connections each, at 0, 20, 60, 140 and 300 ms and then less often.
        let max_attempt_count = 5 + start_time.elapsed().as_millis() / 300;
        assert!(connection_count as u128 <= 12 * max_attempt_count, "{connection_count} connections");
        assert_eq!(lookup.join().unwrap().unwrap(), 3);
    });
    assert_eq!(drain_fetcher(&mut fetcher, 1).unwrap(), [Fetched::from_offsets(0..3)]);
    producer.flush(&create_deadline()).unwrap();
    assert_eq!(cluster.lock().get_log(0).read_values(), [0, 1]);
}

#[test]
fn clients_back_off_while_a_partition_has_no_leader() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().get_log(0).append_batches(1, 1);
    cluster.lock().get_log(0).move_leader(-1);
    let config = ClientConfig::new(cluster.create_config().bootstrap_servers);
    let start_time = Instant::now();
    let mut producer = connect_producer(&config);
    append_values(&mut producer, 0, 1..2).unwrap();
    let mut fetcher = create_consumer(&config).fetch(vec![create_range(0, 0..1)]);
    wait_until(|| cluster.count_requests::<MetadataRequest>() >= 11);
    // Two requests open the topic, and one loop has made 5 of the other 9.
    assert!(start_time.elapsed() >= Duration::from_millis(40 + 80 + 160));
    cluster.lock().get_log(0).move_leader(0);
    producer.flush(&create_deadline()).unwrap();
    assert_eq!(drain_fetcher(&mut fetcher, 1).unwrap(), [Fetched::from_offsets(0..1)]);
}

#[test]
fn throttle_time_delays_the_next_request() {
    let cluster = MockCluster::start(1, 1);
    cluster.intercept::<ProduceRequest>(|call| Reply::Send(call.handle().with_throttle_time_ms(100)));
    cluster.intercept::<FetchRequest>(|call| Reply::Send(call.handle().with_throttle_time_ms(100)));
    let mut config = cluster.create_config();
    config.fetch.max_bytes = 1;
    let mut producer = connect_producer(&config);
    send_values(&mut producer, 0..1).unwrap();
    send_values(&mut producer, 1..2).unwrap();
    assert_eq!(fetch_range(&create_consumer(&config), 0..2).unwrap(), Fetched::from_offsets(0..2));
    let produce_times = cluster.map_contexts::<ProduceRequest, _>(|context| context.time);
    let fetch_times = cluster.map_contexts::<FetchRequest, _>(|context| context.time);
    for times in [produce_times, fetch_times] {
        assert!(times[1] - times[0] >= Duration::from_millis(100), "{times:?}");
    }
}

#[test]
fn pending_fetch_does_not_block_other_requests() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().get_log(0).append_batches(1, 3);
    cluster.inject::<FetchRequest>([Fault::Withhold]);
    let mut config = cluster.create_config();
    config.request_timeout = Duration::from_hours(1);
    let consumer = create_consumer(&config);
    let mut fetcher = consumer.fetch(vec![create_range(0, 0..3)]);
    wait_until(|| cluster.count_requests::<FetchRequest>() == 1);
    assert_eq!(list_end_offset(&consumer, 0).unwrap(), 3);
    cluster.lock().release_responses();
    assert_eq!(drain_fetcher(&mut fetcher, 1).unwrap(), [Fetched::from_offsets(0..3)]);
}

#[test]
fn idle_connection_is_reused_until_it_expires() {
    for (max_idle_time, expected_count) in [(Duration::from_hours(1), 1), (Duration::ZERO, 2)] {
        let cluster = MockCluster::start(1, 1);
        let mut config = cluster.create_config();
        config.max_idle_time = max_idle_time;
        list_end_offset(&create_consumer(&config), 0).unwrap();
        assert_eq!(cluster.lock().connections.len(), expected_count);
    }
}

#[test]
fn only_a_producer_creates_topics() {
    let cluster = MockCluster::start(1, 1);
    let config = cluster.create_config();
    let mut topics = create_consumer(&config).describe_topics(&[TOPIC, "new"], &create_deadline()).unwrap();
    assert_eq!(assert_error(topics.remove(1), ErrorKind::NotFound, "does not exist").topic(), Some("new"));
    assert_eq!(topics.remove(0).unwrap().id, Some(cluster.lock().topics[TOPIC].id));
    assert_eq!(list_topics(&config).unwrap(), [TOPIC]);
    connect_producer(&config).open_topic("new", &create_deadline()).unwrap();
    assert_eq!(list_topics(&config).unwrap(), [TOPIC, "new"]);
}

#[test]
fn metadata_with_an_older_leader_epoch_is_ignored() {
    let cluster = MockCluster::start(2, 1);
    cluster.lock().get_log(0).move_leader(1);
    let consumer = create_consumer(&cluster.create_config());
    consumer.list_topics(&create_deadline()).unwrap();
    cluster.intercept::<MetadataRequest>(|call| {
        let mut response = call.handle();
        response.topics[0].partitions[0].leader_id = 0.into();
        response.topics[0].partitions[0].leader_epoch = 0;
        Reply::Send(response)
    });
    consumer.list_topics(&create_deadline()).unwrap();
    list_end_offset(&consumer, 0).unwrap();
    assert_eq!(cluster.map_contexts::<ListOffsetsRequest, _>(|context| context.node_id), [1]);
}

#[test]
fn cancellation_interrupts_calls_that_wait_for_a_broker() {
    let cluster = MockCluster::start(1, 1);
    let config = cluster.create_config();
    let cancelled = Cancellation::from_fn(|| true);
    let mut producer = connect_producer(&config);
    cluster.inject::<ProduceRequest>(iter::repeat(Fault::Withhold));
    append_values(&mut producer, 0, 0..1).unwrap();
    assert_error(producer.flush(&cancelled), ErrorKind::Cancelled, "");
    cluster.inject::<MetadataRequest>(iter::repeat(Fault::Withhold));
    assert_error(create_consumer(&config).list_topics(&cancelled), ErrorKind::Cancelled, "");
    assert_error(Producer::connect(&config, &cancelled), ErrorKind::Cancelled, "");
}

#[test]
fn blocking_calls_work_inside_a_tokio_runtime() {
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        let cluster = MockCluster::start(1, 1);
        let config = cluster.create_config();
        let runtime = builder.worker_threads(1).build().unwrap();
        let task = runtime.spawn(async move {
            send_values(&mut connect_producer(&config), 0..3).unwrap();
            let consumer = create_consumer(&config);
            // This exceeds the cooperative budget of the calling task.
            for _ in 0..100 {
                assert_eq!(list_end_offset(&consumer, 0).unwrap(), 3);
            }
            fetch_partition(&consumer, 0)
        });
        assert_eq!(runtime.block_on(task).unwrap(), Fetched::from_offsets(0..3));
    }
}
