//! The subscription or consumer group of a local stream follows its checkpoint.

use colstream_engine::{
    BrokerKind, ErrorKind, Position,
    testing::{Fault, Operation},
};

use crate::{support::*, warnings::take_warnings};

#[test]
fn a_consumer_group_is_committed_to_the_checkpoint() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..5);
    fixture.config.limit = Some(3);
    fixture.run_stream().unwrap();
    let name = fixture.get_checkpoint().subscription().unwrap().to_owned();
    assert_eq!(fixture.broker.list_subscriptions(&fixture.partition(0)), [(name, Position::Offset(3))].into());
}

#[test]
fn a_subscription_retains_unread_ledgers_and_releases_committed_ones() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let partition = fixture.partition(0);
    fixture.run_stream().unwrap();
    for first in [0, 2, 4] {
        fixture.append(0, first..first + 2);
        fixture.broker.roll_ledger(&partition);
        fixture.broker.apply_retention(&partition);
        assert_eq!(fixture.run_stream().unwrap(), [first, first + 1]);
    }
    fixture.broker.apply_retention(&partition);
    assert_eq!(fixture.read_numbers().unwrap(), [4, 5]);
}

#[test]
fn a_stream_without_a_checkpoint_creates_no_retaining_subscription() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
    assert_eq!(poll_numbers(&mut fixture.create_scanner().open_stream(&FOLLOW).unwrap()).unwrap(), [0, 1]);
    assert_eq!(fixture.broker.list_subscriptions(&fixture.partition(0)), [].into());
}

#[test]
fn the_checkpoint_names_a_subscription_before_it_exists() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    fixture.broker.faults().inject(Operation::CommitOffsets, Fault::CrashAfterEffect);
    fixture.open_stream(&FOLLOW).unwrap_err();
    let names = Vec::from_iter(fixture.broker.list_subscriptions(&fixture.partition(0)).into_keys());
    assert_eq!(names, [fixture.get_checkpoint().subscription().unwrap()]);
}

#[test]
fn a_subscription_that_cannot_be_created_is_removed_from_the_checkpoint() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..1);
    fixture.broker.faults().inject(Operation::CommitOffsets, Fault::Error(ErrorKind::NotFound));
    assert_error(fixture.run_stream(), ErrorKind::NotFound, "injected");
    assert_eq!(fixture.get_checkpoint().subscription(), None);
    assert_eq!(fixture.run_stream().unwrap(), [0]);
    assert!(fixture.get_checkpoint().subscription().is_some());
}

#[test]
fn a_failure_to_move_the_subscription_does_not_fail_the_commit() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    fixture.broker.faults().inject_range(Operation::CommitOffsets, ALL_CALLS, Fault::Error(ErrorKind::Connection));
    assert_eq!(poll_numbers(&mut stream).unwrap(), [0, 1]);
    assert_eq!(fixture.get_checkpoint().positions(), stream.positions());
    assert_eq!(take_warnings(&format!("{}` could not be moved", stream.id())).len(), 1);
}

#[test]
fn a_new_partition_is_subscribed_to_before_it_is_read() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    fixture.broker.create_topic(&fixture.topic, 2);
    fixture.append(1, [0]);
    fixture.broker.faults().inject(Operation::CommitOffsets, Fault::Error(ErrorKind::PermissionDenied));
    assert_error(poll_numbers(&mut stream), ErrorKind::PermissionDenied, "injected");
    assert_eq!(get_numbers(stream.next().unwrap().unwrap().batches()), [0]);
    assert_eq!(fixture.broker.list_subscriptions(&fixture.partition(1)).len(), 1);
}
