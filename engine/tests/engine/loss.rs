//! Messages that are deleted before they are read are an error, or a warning under `failOnDataLoss=false`.

use colstream_engine::{BrokerKind, ErrorKind, OffsetSpec, Position, testing::Operation};

use crate::support::*;

#[test]
fn a_deleted_start_offset_names_the_range() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..9);
    fixture.broker.delete_before(&fixture.partition(0), Position::Offset(7));
    assert_eq!(fixture.read_numbers().unwrap(), [7, 8]);
    fixture.set_start(at_offset(4));
    assert_error(fixture.plan(), ErrorKind::DataLoss, "offsets 4 to 6 were deleted");
    fixture.config.fails_on_data_loss = false;
    assert_eq!(fixture.read_numbers().unwrap(), [7, 8]);
    fixture.assert_one_warning("offsets 4 to 6 were deleted");
}

#[test]
fn an_empty_range_of_deleted_offsets_is_no_loss() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..9);
    fixture.broker.delete_before(&fixture.partition(0), Position::Offset(7));
    fixture.set_start(at_offset(4));
    fixture.set_end(at_offset(4));
    assert_eq!(fixture.read_numbers().unwrap(), NO_NUMBERS);
}

#[test]
fn a_start_in_a_deleted_ledger_may_be_lost() {
    let mut fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let positions = fixture.append(0, 0..2);
    fixture.delete_messages(0);
    fixture.append(0, [2]);
    fixture.set_start(OffsetSpec::At(positions[0]));
    assert_error(fixture.plan(), ErrorKind::DataLoss, "may be lost");
    fixture.config.fails_on_data_loss = false;
    assert_eq!(fixture.read_numbers().unwrap(), [2]);
    fixture.assert_one_warning("may be lost");
}

#[test]
fn an_end_offset_beyond_the_partition_is_a_loss() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    fixture.set_end(at_offset(99));
    assert_error(fixture.plan(), ErrorKind::DataLoss, "ends at offset 3, before offset 99");
    fixture.config.fails_on_data_loss = false;
    assert_eq!(fixture.read_numbers().unwrap(), [0, 1, 2]);
}

#[test]
fn a_deletion_after_planning_is_a_loss_even_from_earliest() {
    for kind in BROKER_KINDS {
        let fixture = Fixture::with_numbers(kind, 0..3);
        let plan = fixture.plan().unwrap();
        fixture.delete_messages(0);
        assert_error(fixture.read_plan(plan), ErrorKind::DataLoss, "failOnDataLoss=false");
    }
}

#[test]
fn a_topic_that_is_recreated_after_planning_is_not_read() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    let plan = serde_json::to_string(&fixture.plan().unwrap()).unwrap();
    let topic = fixture.partition(0).topic;
    fixture.broker.delete_topic(&topic);
    fixture.broker.create_topic(&topic, 1);
    fixture.append(0, 10..20);
    assert_error(fixture.read_plan(serde_json::from_str(&plan).unwrap()), ErrorKind::DataLoss, "was deleted");
}

#[test]
fn a_deletion_during_a_read_follows_the_rows_before_it() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..12);
    fixture.schedule_change(Operation::Fetch, 1, |broker, partition| {
        broker.delete_before(partition, Position::Offset(6));
    });
    let (batches, error) = fixture.read_until_error();
    assert_eq!(get_numbers(&batches), [0, 1, 2, 3]);
    assert_error::<()>(Err(error), ErrorKind::DataLoss, "offsets 4 to 5 were deleted");

    fixture.config.fails_on_data_loss = false;
    fixture.schedule_change(Operation::Fetch, 1, |broker, partition| {
        broker.delete_before(partition, Position::Offset(11));
    });
    assert_eq!(fixture.read_numbers().unwrap(), [6, 7, 8, 9, 11]);
    fixture.assert_one_warning("offsets 10 to 10 were deleted");
}

#[test]
fn a_truncation_during_a_read_ends_the_partition() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..9);
    fixture.config.fails_on_data_loss = false;
    fixture.schedule_change(Operation::Fetch, 1, |broker, partition| broker.truncate(partition, 2));
    assert_eq!(fixture.read_numbers().unwrap(), [0, 1, 2, 3]);
    fixture.assert_one_warning("ends at offset 2, before offset 4");
}

#[test]
fn a_topic_that_is_deleted_during_a_read_is_a_loss() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..9);
    fixture.schedule_change(Operation::Fetch, 1, |broker, partition| broker.delete_topic(&partition.topic));
    assert_error(fixture.read_numbers(), ErrorKind::DataLoss, "was deleted before all its messages were read");
}

#[test]
fn a_deletion_while_last_is_resolved_is_no_loss() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..9);
    fixture.set_start(OffsetSpec::Last(5));
    fixture.schedule_change(Operation::Fetch, 0, |broker, partition| {
        broker.delete_before(partition, Position::Offset(7));
    });
    assert_eq!(fixture.read_numbers().unwrap(), [7, 8]);
}

#[test]
fn a_loss_after_the_checkpoint_fails_every_run_until_it_is_accepted() {
    for (kind, text) in [(BrokerKind::Kafka, "offsets 4 to 6 were deleted"), (BrokerKind::Pulsar, "may be lost")] {
        let mut fixture = Fixture::with_numbers(kind, 0..4);
        assert_eq!(fixture.run_stream().unwrap(), [0, 1, 2, 3]);
        fixture.append(0, 4..7);
        fixture.delete_messages(0);
        fixture.append(0, 7..9);
        for _ in 0..2 {
            assert_error(fixture.run_stream(), ErrorKind::DataLoss, text);
        }
        fixture.config.fails_on_data_loss = false;
        assert_eq!(fixture.run_stream().unwrap(), [7, 8]);
        fixture.assert_one_warning(text);
    }
}

#[test]
fn a_loss_in_a_partition_with_no_commit_is_reported() {
    for kind in BROKER_KINDS {
        for initial_partition_count in [1, 2] {
            let mut fixture = Fixture::new(kind, initial_partition_count);
            assert_eq!(fixture.run_stream().unwrap(), NO_NUMBERS);
            fixture.broker.create_topic(&fixture.topic, 2);
            fixture.append(1, 0..5);
            fixture.delete_messages(1);
            assert_error(fixture.run_stream(), ErrorKind::DataLoss, "partition 1: ");
            fixture.config.fails_on_data_loss = false;
            assert_eq!(fixture.run_stream().unwrap(), NO_NUMBERS);
            fixture.config.fails_on_data_loss = true;
            fixture.append(1, [5]);
            assert_eq!(fixture.run_stream().unwrap(), [5], "{kind}");
        }
    }
}

#[test]
fn a_truncation_below_the_checkpoint_resumes_at_the_new_end() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..5);
    fixture.run_stream().unwrap();
    fixture.broker.truncate(&fixture.partition(0), 2);
    assert_error(fixture.run_stream(), ErrorKind::DataLoss, "ends at offset 2, before offset 5");
    fixture.config.fails_on_data_loss = false;
    assert_eq!(fixture.run_stream().unwrap(), NO_NUMBERS);
    fixture.append(0, 10..14);
    assert_eq!(fixture.run_stream().unwrap(), [10, 11, 12, 13]);
}

#[test]
fn retention_beyond_the_end_of_an_available_now_run_is_reported_once() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 2);
    fixture.config.fails_on_data_loss = false;
    fixture.append(0, 0..2);
    fixture.append(1, [9]);
    let stream = fixture.open_stream(&AVAILABLE_NOW).unwrap();
    fixture.append(0, 2..4);
    fixture.delete_messages(0);
    stream.for_each(|batch| batch.unwrap().commit().unwrap());
    fixture.assert_one_warning("offsets 0 to 3 were deleted");
    assert_eq!(fixture.get_committed_positions(), [4, 1].map(Position::Offset));
}

#[test]
fn expiry_of_a_caught_up_checkpoint_is_no_loss() {
    for later_numbers in [2..2, 2..3] {
        let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
        fixture.run_stream().unwrap();
        fixture.delete_messages(0);
        fixture.append(0, later_numbers.clone());
        assert_eq!(fixture.run_stream().unwrap(), Vec::from_iter(later_numbers));
        fixture.broker.roll_ledger(&fixture.partition(0));
        fixture.append(0, [3]);
        assert_eq!(fixture.run_stream().unwrap(), [3]);
    }
}

#[test]
fn a_replaced_empty_ledger_is_only_a_warning() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    fixture.run_stream().unwrap();
    fixture.broker.roll_ledger(&fixture.partition(0));
    fixture.append(0, [0]);
    assert_eq!(fixture.run_stream().unwrap(), [0]);
    fixture.assert_one_warning("was empty, and the broker has since replaced its ledger");
}

#[test]
fn an_empty_ledger_that_is_replaced_while_the_start_is_resolved_is_no_loss() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    fixture.schedule_change(Operation::ResolvePositions, 1, |broker, partition| {
        broker.roll_ledger(partition);
        broker.append(partition, [create_message(0)]);
    });
    assert_eq!(fixture.run_stream().unwrap(), [0]);
}

#[test]
fn an_idle_stream_without_a_subscription_outlives_its_last_ledger() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
    let mut stream = fixture.create_scanner().open_stream(&FOLLOW).unwrap();
    assert_eq!(poll_numbers(&mut stream).unwrap(), [0, 1]);
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    fixture.delete_messages(0);
    fixture.broker.roll_ledger(&fixture.partition(0));
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    fixture.append(0, [2]);
    assert_eq!(poll_numbers(&mut stream).unwrap(), [2]);
}
