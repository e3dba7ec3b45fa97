//! The size and the timing of micro-batches.

use std::time::Duration;

use colstream_engine::{
    BrokerKind, Clock,
    testing::{Message, Operation},
};

use crate::support::*;

/// The partitions have 1, 30 and 69 messages of 10 bytes.
fn create_uneven_backlog(kind: BrokerKind) -> Fixture {
    let fixture = Fixture::new(kind, 3);
    for (index, count) in [(0, 1), (1, 30), (2, 69)] {
        fixture.broker.append_batch(&fixture.partition(index), vec![Message::new("0123456789"); count]);
    }
    fixture
}

fn run_row_counts(fixture: &Fixture) -> Vec<usize> {
    fixture.run_micro_batches().unwrap().iter().map(|batches| count_rows(batches)).collect()
}

#[test]
fn max_offsets_is_shared_in_proportion_to_the_backlog() {
    let mut fixture = create_uneven_backlog(BrokerKind::Kafka);
    fixture.config.max_trigger_offsets = Some(10);
    let micro_batches = fixture.run_micro_batches().unwrap();
    let partitions = format_column(&micro_batches[0], "__partition");
    assert_eq!(["0", "1", "2"].map(|index| partitions.iter().filter(|other| *other == index).count()), [1, 3, 6]);
    assert!(micro_batches.iter().all(|batches| count_rows(batches) <= 10));
    assert_eq!(count_rows(&micro_batches.concat()), 100);
}

#[test]
fn max_bytes_bounds_each_micro_batch() {
    for kind in BROKER_KINDS {
        let mut fixture = create_uneven_backlog(kind);
        fixture.config.max_trigger_bytes = Some(75);
        let row_counts = run_row_counts(&fixture);
        assert_eq!((row_counts.iter().max(), row_counts.iter().sum()), (Some(&7), 100), "{kind}");
    }
}

#[test]
fn a_message_above_max_bytes_is_its_own_micro_batch() {
    for max_bytes in [1, 0] {
        let mut fixture = create_uneven_backlog(BrokerKind::Pulsar);
        fixture.config.max_trigger_bytes = Some(max_bytes);
        assert_eq!(run_row_counts(&fixture), [1; 100]);
    }
}

#[test]
fn min_offsets_waits_for_more_messages_or_the_max_delay() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..1);
    fixture.config.min_trigger_offsets = Some(3);
    fixture.config.max_trigger_delay = Duration::from_secs(4);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    assert_eq!(poll_numbers(&mut stream).unwrap(), [0]);
    fixture.append(0, 1..3);
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    fixture.append(0, [3]);
    assert_eq!(poll_numbers(&mut stream).unwrap(), [1, 2, 3]);

    fixture.append(0, [4]);
    let start_time = fixture.broker.clock().now();
    assert_eq!(get_numbers(stream.next().unwrap().unwrap().batches()), [4]);
    assert!((4000..=4250).contains(&fixture.broker.clock().elapsed(start_time).as_millis()));
}

#[test]
fn available_now_ignores_min_offsets_and_later_messages() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..5);
    fixture.config.min_trigger_offsets = Some(100);
    fixture.config.max_trigger_offsets = Some(2);
    let stream = fixture.open_stream(&AVAILABLE_NOW).unwrap();
    fixture.append(0, 5..9);
    let numbers: Vec<_> = stream.map(|batch| get_numbers(batch.unwrap().batches())).collect();
    assert_eq!(numbers, [&[0, 1][..], &[2, 3], &[4]]);
}

#[test]
fn a_micro_batch_reports_its_size_and_lag() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 10..15);
    fixture.config.max_trigger_offsets = Some(2);
    let batch = fixture.open_stream(&FOLLOW).unwrap().next().unwrap().unwrap();
    assert_eq!((batch.num_rows(), batch.num_bytes()), (2, 4));
    assert_eq!(batch.lag(), [(fixture.partition(0), Some(3))]);
}

#[test]
fn a_micro_batch_ends_at_its_memory_limit() {
    let fixture = Fixture::new(BrokerKind::Kafka, 1);
    fixture.broker.append(&fixture.partition(0), vec![Message::new(vec![1; 4 << 20]); 10]);
    let row_counts = run_row_counts(&fixture);
    assert!(row_counts.iter().all(|&count| count <= 8), "{row_counts:?}");
    assert_eq!(row_counts.iter().sum::<usize>(), 10);
}

#[test]
fn an_idle_stream_backs_off_to_four_lookups_a_second() {
    let fixture = Fixture::new(BrokerKind::Kafka, 1);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    assert_eq!(poll_numbers(&mut stream).unwrap(), NO_NUMBERS);
    fixture.broker.faults().reset();
    assert!(stream.poll(Duration::from_secs(10)).unwrap().is_none());
    let calls = fixture.broker.faults().list_calls();
    assert_eq!(calls.iter().filter(|call| **call == Operation::ResolvePositions).count(), 40);
    assert!(!calls.contains(&Operation::SaveCheckpoint));
}
