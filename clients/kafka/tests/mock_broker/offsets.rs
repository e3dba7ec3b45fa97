//! Offset lookups and committed offsets.

use std::{iter, time::Duration};

use colstream_kafka::{ErrorKind, OffsetSpec};
use kafka_protocol::{
    ResponseError,
    messages::{FindCoordinatorRequest, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest},
};

use crate::{
    broker::{Fault, MockCluster, Reply, TOPIC},
    support::{assert_error, create_consumer, create_deadline, list_end_offset},
};

#[test]
fn offsets_are_listed_in_request_order_across_leaders() {
    let cluster = MockCluster::start(2, 2);
    cluster.lock().get_log(0).append_batches(3, 10);
    cluster.lock().get_log(0).delete_records(10);
    cluster.lock().get_log(1).append_batches(1, 4);
    let (requests, expected): (Vec<_>, Vec<_>) = [
        (1, OffsetSpec::Latest, Some(4)),
        (0, OffsetSpec::Latest, Some(30)),
        (0, OffsetSpec::Earliest, Some(10)),
        (0, OffsetSpec::Timestamp(20), Some(20)),
        (0, OffsetSpec::Timestamp(30), None),
        // On the wire, -1 would request the end offset.
        (1, OffsetSpec::Timestamp(-1), Some(0)),
    ]
    .into_iter()
    .map(|(partition, spec, offset)| ((TOPIC, partition, spec), offset))
    .unzip();
    let config = cluster.create_config();
    assert_eq!(create_consumer(&config).list_offsets(&requests, &create_deadline()).unwrap(), expected);
    // A lookup in tiered storage is limited by this field.
    let (_, request) = cluster.get_requests::<ListOffsetsRequest>().remove(0);
    assert_eq!(Duration::from_millis(request.timeout_ms.try_into().unwrap()), config.request_timeout);
}

#[test]
fn offset_lookup_retries_transient_errors_and_follows_the_leader() {
    let cluster = MockCluster::start(2, 1);
    cluster.lock().get_log(0).append_batches(1, 4);
    cluster.intercept::<ListOffsetsRequest>(|call| match call.index {
        0 => Reply::Send(call.reject(ResponseError::OffsetNotAvailable)),
        1 => Reply::Send(call.reject(ResponseError::RequestTimedOut)),
        2 => Reply::Send(call.handle().with_topics(Vec::new())),
        3 => {
            call.state.get_log(0).move_leader(1);
            Reply::Send(call.handle())
        }
        _ => Reply::Send(call.handle()),
    });
    assert_eq!(list_end_offset(&create_consumer(&cluster.create_config()), 0).unwrap(), 4);
    assert_eq!(cluster.map_contexts::<ListOffsetsRequest, _>(|context| context.node_id), [0, 0, 0, 0, 1]);
}

#[test]
fn broker_that_has_not_loaded_the_partition_after_a_long_outage_is_retried() {
    let cluster = MockCluster::start(1, 1);
    let mut outage_end = None;
    let mut faults = [Fault::Reject(ResponseError::UnknownTopicOrPartition)].into_iter();
    cluster.intercept::<ListOffsetsRequest>(move |call| {
        // The outage is longer than the time for which a missing topic is retried.
        if call.context.time < *outage_end.get_or_insert(call.context.time + Duration::from_secs(3)) {
            return Reply::Disconnect;
        }
        call.apply_fault(faults.next().unwrap_or(Fault::None))
    });
    assert_eq!(list_end_offset(&create_consumer(&cluster.create_config()), 0).unwrap(), 0);
}

#[test]
fn offset_lookup_that_times_out_reports_the_last_error() {
    let cluster = MockCluster::start(1, 1);
    cluster.lock().get_log(0).move_leader(-1);
    let mut config = cluster.create_config();
    config.retry_timeout = Duration::from_millis(300);
    let error = assert_error(list_end_offset(&create_consumer(&config), 0), ErrorKind::Connection, "has no leader");
    assert!(error.to_string().contains("timed out after 300 ms"), "{error}");
}

#[test]
fn denied_offset_lookup_is_not_retried() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<ListOffsetsRequest>([Fault::Reject(ResponseError::TopicAuthorizationFailed)]);
    assert_error(list_end_offset(&create_consumer(&cluster.create_config()), 0), ErrorKind::Denied, "DESCRIBE");
}

#[test]
fn offsets_are_committed_without_membership_across_a_coordinator_move() {
    let cluster = MockCluster::start(2, 2);
    cluster.inject::<FindCoordinatorRequest>([Fault::Reject(ResponseError::CoordinatorNotAvailable)]);
    cluster.inject::<OffsetFetchRequest>([Fault::Reject(ResponseError::CoordinatorLoadInProgress)]);
    cluster.intercept::<OffsetCommitRequest>(|call| {
        call.state.coordinator.node_id = 1;
        Reply::Send(call.handle())
    });
    let consumer = create_consumer(&cluster.create_config());
    consumer.commit_offsets("group", &[(TOPIC, 1, 7)], &create_deadline()).unwrap();
    let offsets = consumer.fetch_committed_offsets("group", &[(TOPIC, 0), (TOPIC, 1)], &create_deadline());
    assert_eq!(offsets.unwrap(), [None, Some(7)]);
    let (context, request) = cluster.get_requests::<OffsetCommitRequest>().pop().unwrap();
    assert_eq!((context.version, request.generation_id_or_member_epoch, &*request.member_id), (9, -1, ""));
}

#[test]
fn commit_to_a_group_with_members_is_denied() {
    let cluster = MockCluster::start(1, 1);
    cluster.inject::<OffsetCommitRequest>(iter::repeat(Fault::Reject(ResponseError::UnknownMemberId)));
    let result =
        create_consumer(&cluster.create_config()).commit_offsets("group", &[(TOPIC, 0, 7)], &create_deadline());
    assert_error(result, ErrorKind::Denied, "active members");
}
