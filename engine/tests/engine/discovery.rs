//! Topics and partitions that are missing, new, deleted or recreated.

use std::time::Duration;

use colstream_engine::{
    BrokerKind, Clock, ErrorKind, OffsetSpec, Partition, Position,
    testing::{Fault, Operation},
};

use crate::support::*;

#[test]
fn topics_are_listed_with_their_partition_counts() {
    let fixture = Fixture::new(BrokerKind::Kafka, 3);
    fixture.broker.create_topic("a", 1);
    let topics = fixture.create_scanner().list_topics().unwrap();
    assert_eq!(Vec::from_iter(topics.iter().map(|t| (&*t.name, t.partitions))), [("a", 1), (&*fixture.topic, 3)]);
}

#[test]
fn a_missing_topic_is_reported_after_the_configured_lookups() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 1);
    fixture.broker.select_topics(&["missing"]);
    fixture.config.max_lookup_attempts = 3;
    let start_time = fixture.broker.clock().now();
    let error = assert_error(fixture.plan(), ErrorKind::NotFound, "topic `missing` does not exist");
    assert_eq!((error.topic(), error.partition()), (Some("missing"), None));
    assert_eq!(fixture.broker.faults().list_calls(), [Operation::ListPartitions; 3]);
    assert_eq!(fixture.broker.clock().elapsed(start_time), 2 * fixture.config.retry_interval);
}

#[test]
fn a_read_can_wait_for_its_topic() {
    let mut fixture = Fixture::new(BrokerKind::Pulsar, 0);
    fixture.broker.select_topics(&[&fixture.topic]);
    fixture.config.waits_for_topics = true;
    fixture.schedule_change(Operation::ListPartitions, 5, |broker, partition| {
        broker.create_topic(&partition.topic, 1);
        broker.append(partition, [create_message(7)]);
    });
    assert_eq!(fixture.read_numbers().unwrap(), [7]);
}

#[test]
fn new_topics_and_partitions_are_read_from_their_start() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::with_numbers(kind, 0..1);
        fixture.set_start(OffsetSpec::Latest);
        let mut stream = fixture.open_stream(&FOLLOW).unwrap();
        fixture.broker.create_topic(&fixture.topic, 2);
        fixture.append(1, 1..3);
        assert_eq!(poll_numbers(&mut stream).unwrap(), [1, 2], "{kind}");
        drop(stream);
        fixture.broker.create_topic("new", 1);
        fixture.broker.append(&Partition::new("new", 0), [create_message(3)]);
        assert_eq!(fixture.run_stream().unwrap(), [3], "{kind}");
    }
}

#[test]
fn a_new_partition_inherits_the_stored_time_filter() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::new(kind, 1);
        fixture.set_start(OffsetSpec::TimeFilter(5000));
        fixture.run_stream().unwrap();
        fixture.config.start = None;
        fixture.broker.create_topic(&fixture.topic, 2);
        fixture.append(1, [4, 5, 3, 6]);
        assert_eq!(fixture.run_stream().unwrap(), [5, 6], "{kind}");
    }
}

#[test]
fn a_listing_is_reused_for_its_ttl() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 1);
    fixture.config.listing_ttl = Duration::from_secs(30);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    fixture.broker.create_topic(&fixture.topic, 2);
    fixture.append(1, [0]);
    assert!(stream.poll(Duration::from_secs(29)).unwrap().is_none());
    assert_eq!(stream.poll(Duration::from_secs(2)).unwrap().unwrap().num_rows(), 1);
}

#[test]
fn a_deleted_topic_is_a_loss_and_can_be_dropped_from_the_checkpoint() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::with_numbers(kind, 0..1);
        fixture.broker.create_topic("other", 1);
        let mut stream = fixture.open_stream(&FOLLOW).unwrap();
        assert_eq!(poll_numbers(&mut stream).unwrap(), [0]);
        fixture.broker.delete_topic(&fixture.topic);
        assert_error(poll_numbers(&mut stream), ErrorKind::DataLoss, "no longer exists");
        fixture.config.fails_on_data_loss = false;
        fixture.broker.append(&Partition::new("other", 0), [create_message(1)]);
        assert_eq!(fixture.run_stream().unwrap(), [1], "{kind}");
        fixture.assert_one_warning("no longer exists");
        assert_eq!(fixture.get_checkpoint().partitions(), [Partition::new("other", 0)]);
    }
}

#[test]
fn a_recreated_topic_is_not_resumed() {
    for (kind, error_kind, text) in [
        (BrokerKind::Kafka, ErrorKind::Checkpoint, "the topic was recreated"),
        (BrokerKind::Pulsar, ErrorKind::DataLoss, "may be lost"),
    ] {
        let fixture = Fixture::with_numbers(kind, 0..1);
        fixture.run_stream().unwrap();
        fixture.broker.delete_topic(&fixture.topic);
        fixture.broker.create_topic(&fixture.topic, 1);
        fixture.append(0, 1..4);
        assert_error(fixture.run_stream(), error_kind, text);
    }
}

#[test]
fn a_recreated_topic_is_read_from_its_start_if_loss_is_accepted() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::with_numbers(kind, 0..2);
        fixture.config.fails_on_data_loss = false;
        let recreate_topic = |numbers| {
            fixture.broker.delete_topic(&fixture.topic);
            fixture.broker.create_topic(&fixture.topic, 1);
            fixture.append(0, numbers);
        };
        fixture.run_stream().unwrap();
        recreate_topic(2..5);
        assert_eq!(fixture.run_stream().unwrap(), [2, 3, 4], "{kind}");
        assert_eq!(fixture.take_warnings().len(), 1, "{kind}");

        let mut stream = fixture.open_stream(&FOLLOW).unwrap();
        recreate_topic(5..9);
        // A range that was planned before the next listing ends as an empty micro-batch.
        let numbers: Vec<_> = (0..3).flat_map(|_| poll_numbers(&mut stream).unwrap()).collect();
        assert_eq!(numbers, [5, 6, 7, 8], "{kind}");
    }
}

#[test]
fn a_pending_commit_does_not_apply_to_a_recreated_topic() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::with_numbers(kind, 0..3);
        fixture.config.fails_on_data_loss = false;
        let mut stream = fixture.open_stream(&FOLLOW).unwrap();
        let pending = stream.next().unwrap().unwrap();
        fixture.broker.delete_topic(&fixture.topic);
        assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
        fixture.broker.create_topic(&fixture.topic, 1);
        assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
        pending.commit().unwrap();
        fixture.config.fails_on_data_loss = true;
        fixture.append(0, 3..7);
        assert_eq!(fixture.run_stream().unwrap(), [3, 4, 5, 6], "{kind}");
    }
}

#[test]
fn stale_metadata_is_looked_up_again_before_it_is_reported() {
    for (operation, text) in [(Operation::ListPartitions, "no longer exists"), (Operation::ResolvePositions, "ends at")]
    {
        let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..2);
        fixture.config.max_lookup_attempts = 3;
        fixture.run_stream().unwrap();
        fixture.append(0, [2]);
        fixture.broker.faults().inject_range(operation, 0..3, Fault::StaleMetadata);
        assert_error(fixture.run_stream(), ErrorKind::DataLoss, text);
        fixture.broker.faults().inject_range(operation, 0..2, Fault::StaleMetadata);
        assert_eq!(fixture.run_stream().unwrap(), [2]);
        assert_eq!(fixture.get_committed_positions(), [Position::Offset(3)]);
    }
}

#[test]
fn a_listed_partition_that_is_not_found_is_retried_with_backoff() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..1);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    fixture.broker.faults().inject_range(Operation::ResolvePositions, 0..10, Fault::Error(ErrorKind::NotFound));
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    assert_eq!(poll_numbers(&mut stream).unwrap(), [0]);
}
