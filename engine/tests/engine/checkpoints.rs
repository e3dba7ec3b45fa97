//! What a checkpoint stores, when it is saved, and which streams may resume it.

use std::{fs, path::Path};

use colstream_engine::{
    BrokerKind, CheckpointState, CheckpointStore, ErrorKind, MicroBatch, OffsetSpec, Partition, Position,
    StreamOptions,
    testing::{Fault, Operation},
};

use crate::support::*;

fn create_directory_options(directory: &Path) -> StreamOptions {
    StreamOptions { checkpoint: Some(directory.to_owned()), ..AVAILABLE_NOW }
}

/// Returns three uncommitted micro-batches of one row each.
fn read_three_micro_batches() -> (Fixture, Vec<MicroBatch>) {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    fixture.config.max_trigger_offsets = Some(1);
    let batches = fixture.open_stream(&AVAILABLE_NOW).unwrap().map(Result::unwrap).collect();
    (fixture, batches)
}

#[test]
fn a_limit_checkpoints_exactly_even_inside_an_entry() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::new(kind, 1);
        fixture.broker.append_batch(&fixture.partition(0), (0..7).map(create_message));
        fixture.config.limit = Some(3);
        assert_eq!([(); 4].map(|()| fixture.run_stream().unwrap()), [&[0, 1, 2][..], &[3, 4, 5], &[6], &[]], "{kind}");
    }
}

#[test]
fn latest_is_resolved_once() {
    for kind in BROKER_KINDS {
        for old_numbers in [0..0, 0..2] {
            let mut fixture = Fixture::with_numbers(kind, old_numbers);
            fixture.set_start(OffsetSpec::Latest);
            drop(fixture.open_stream(&FOLLOW).unwrap());
            fixture.broker.roll_ledger(&fixture.partition(0));
            fixture.append(0, [2]);
            assert_eq!(fixture.run_stream().unwrap(), [2], "{kind}");
            fixture.set_start(OffsetSpec::Earliest);
            assert_eq!(fixture.run_stream().unwrap(), NO_NUMBERS, "{kind}");
        }
    }
}

#[test]
fn a_stream_starts_at_latest_by_default() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..2);
    let mut stream = fixture.open_stream(&StreamOptions::default()).unwrap();
    fixture.append(0, [2]);
    assert_eq!(poll_numbers(&mut stream).unwrap(), [2]);
}

#[test]
fn a_commit_covers_earlier_micro_batches_and_no_later_one() {
    let (fixture, batches) = read_three_micro_batches();
    batches[1].commit().unwrap();
    assert_eq!(fixture.run_stream().unwrap(), [2]);
}

#[test]
fn an_earlier_commit_does_not_undo_a_later_one() {
    let (fixture, mut batches) = read_three_micro_batches();
    batches.remove(2).into_commit().commit(Some("later")).unwrap();
    batches.remove(0).into_commit().commit(Some("earlier")).unwrap();
    assert_eq!(fixture.get_committed_positions(), [Position::Offset(3)]);
    assert_eq!(fixture.open_stream(&FOLLOW).unwrap().commit_token().as_deref(), Some("later"));
}

#[test]
fn a_commit_without_a_token_keeps_the_previous_token() {
    let (fixture, mut batches) = read_three_micro_batches();
    batches.remove(0).into_commit().commit(Some("first")).unwrap();
    batches[0].commit().unwrap();
    assert_eq!(fixture.open_stream(&FOLLOW).unwrap().commit_token().as_deref(), Some("first"));
}

#[test]
fn a_failed_commit_moves_no_subscription_and_can_be_retried() {
    let (fixture, batches) = read_three_micro_batches();
    fixture.broker.faults().reset();
    fixture.broker.faults().inject(Operation::SaveCheckpoint, Fault::Error(ErrorKind::Checkpoint));
    assert_error(batches[0].commit(), ErrorKind::Checkpoint, "injected");
    assert_eq!(fixture.broker.faults().list_calls(), [Operation::SaveCheckpoint]);
    batches[0].commit().unwrap();
    assert_eq!(fixture.get_committed_positions(), [Position::Offset(1)]);
}

#[test]
fn a_pending_commit_does_not_undo_the_skip_of_a_deleted_range() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 2);
    fixture.config.fails_on_data_loss = false;
    fixture.append(0, [0]);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    let pending = stream.next().unwrap().unwrap();
    fixture.append(1, 1..4);
    fixture.delete_messages(1);
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    pending.commit().unwrap();
    assert_eq!(fixture.get_committed_positions(), [1, 3].map(Position::Offset));
}

#[test]
fn a_skip_does_not_commit_the_uncommitted_rows_before_it() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..2);
    fixture.config.fails_on_data_loss = false;
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    assert_eq!(stream.next().unwrap().unwrap().num_rows(), 2);
    fixture.append(0, 2..4);
    fixture.delete_messages(0);
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    assert_eq!(fixture.get_committed_positions(), [Position::Offset(0)]);
}

#[test]
fn a_checkpoint_of_another_source_is_rejected() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..1);
    fixture.run_stream().unwrap();
    let mut pulsar = Fixture::new(BrokerKind::Pulsar, 1);
    pulsar.checkpoint = fixture.checkpoint.clone();
    assert_error(pulsar.run_stream(), ErrorKind::Checkpoint, "checkpoint in memory: it is for Kafka, not for Pulsar");
    fixture.broker.select_topics(&["other"]);
    let error = assert_error(fixture.run_stream(), ErrorKind::Checkpoint, "which the options do not select");
    assert_eq!(error.topic(), Some(&*fixture.topic));
}

#[test]
fn a_version_1_directory_resumes_and_is_upgraded() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("checkpoint.json");
    let text = include_str!("../checkpoints/1-kafka.json").replace("0123456789abcdef0123456789abcdef", "2");
    fs::write(&path, text).unwrap();
    let fixture = Fixture::new(BrokerKind::Kafka, 0);
    fixture.broker.create_topic("orders", 1);
    fixture.broker.append(&Partition::new("orders", 0), (0..1044).map(create_message));
    let mut stream = fixture.create_scanner().open_stream(&create_directory_options(directory.path())).unwrap();
    assert_eq!(stream.id(), "00c0ffee00c0ffee");
    assert!(stream.commit_token().unwrap().ends_with("00c0ffee00c0ffee.parquet"));
    assert_eq!(poll_numbers(&mut stream).unwrap(), [1042, 1043]);
    let stored: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_eq!(stored["version"], 2);
    assert_eq!(stored["partitions"][0]["next"]["offset"], 1044);
}

#[test]
fn a_version_1_pulsar_checkpoint_resumes_with_its_time_filter() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let json = serde_json::json!({
        "version": 1, "id": "00c0ffee", "broker": "pulsar", "holder": "old", "since": null, "receipt": null,
        "partitions": [{"topic": fixture.topic, "partition": 0, "next": "earliest", "topicId": null, "since": 2000}],
    });
    fixture.checkpoint.save(&CheckpointState::from_json(json).unwrap()).unwrap();
    fixture.append(0, [3, 1, 2]);
    assert_eq!(fixture.run_stream().unwrap(), [3, 2]);
    assert_eq!(Vec::from_iter(fixture.broker.list_subscriptions(&fixture.partition(0)).into_keys()), ["old"]);
}

#[test]
fn a_directory_is_locked_until_the_stream_and_its_commits_are_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let options = create_directory_options(&directory.path().join("new"));
    let scanner = Fixture::with_numbers(BrokerKind::Kafka, 0..1).create_scanner();
    let mut stream = scanner.open_stream(&options).unwrap();
    let batch = stream.next().unwrap().unwrap();
    let stream_id = stream.id().to_owned();
    drop(stream);
    assert_error(scanner.open_stream(&options), ErrorKind::Checkpoint, "another stream is using it");
    drop(batch);
    assert_eq!(scanner.open_stream(&options).unwrap().id(), stream_id);
}

#[test]
fn a_spark_or_corrupt_directory_is_rejected_and_not_overwritten() {
    let directory = tempfile::tempdir().unwrap();
    let options = create_directory_options(directory.path());
    let path = directory.path().join("checkpoint.json");
    let scanner = Fixture::new(BrokerKind::Kafka, 1).create_scanner();
    fs::create_dir(directory.path().join("offsets")).unwrap();
    assert_error(scanner.open_stream(&options), ErrorKind::Checkpoint, "contains a Spark checkpoint");
    assert!(!path.exists());
    fs::write(&path, "{").unwrap();
    assert_error(scanner.open_stream(&options), ErrorKind::Checkpoint, "invalid checkpoint");
    assert_eq!(fs::read_to_string(path).unwrap(), "{");
}
