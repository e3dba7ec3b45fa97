//! A broker that stops responding is an error, and never the end of the data.

use std::time::Duration;

use colstream_engine::{
    BrokerKind, Clock, ErrorKind, Position,
    testing::{Fault, Operation},
};

use crate::support::*;

const STALL: Fault = Fault::Stall(Duration::from_secs(1));

fn create_fixture() -> Fixture {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..12);
    fixture.config.poll_timeout = Duration::from_secs(5);
    fixture
}

#[test]
fn a_stalled_fetch_times_out_after_the_rows_before_it() {
    let mut fixture = create_fixture();
    fixture.config.fails_on_data_loss = false;
    fixture.broker.faults().inject_range(Operation::Fetch, 1..usize::MAX, STALL);
    let (batches, error) = fixture.read_until_error();
    assert_eq!(get_numbers(&batches), [0, 1, 2, 3]);
    assert_eq!((error.partition(), error.position()), (Some(0), Some(Position::Offset(4))));
    let text = "timed out after 5000 ms at offset 4, before the end at offset 12; last error: injected stall";
    assert_error::<()>(Err(error), ErrorKind::Connection, text);
}

#[test]
fn progress_resets_the_fetch_timeout() {
    let fixture = create_fixture();
    for calls in [0..4, 5..9, 10..14] {
        fixture.broker.faults().inject_range(Operation::Fetch, calls, STALL);
    }
    let start_time = fixture.broker.clock().now();
    assert_eq!(fixture.read_numbers().unwrap(), Vec::from_iter(0..12));
    assert_eq!(fixture.broker.clock().elapsed(start_time), Duration::from_secs(12));
}

#[test]
fn a_partial_batch_does_not_wait_for_a_stalled_fetch() {
    let fixture = create_fixture();
    fixture.broker.faults().inject_range(Operation::Fetch, 1..2, STALL);
    let row_counts: Vec<_> = fixture.read_batches().unwrap().iter().map(arrow_array::RecordBatch::num_rows).collect();
    assert_eq!(row_counts, [4, 8]);
}

#[test]
fn a_stream_resumes_after_a_timeout_with_no_gap() {
    let fixture = create_fixture();
    fixture.broker.faults().inject_range(Operation::Fetch, 1..usize::MAX, STALL);
    let mut stream = fixture.open_stream(&AVAILABLE_NOW).unwrap();
    assert_eq!(get_numbers(stream.next().unwrap().unwrap().batches()), [0, 1, 2, 3]);
    assert_error(stream.next().unwrap(), ErrorKind::Connection, "timed out");
    fixture.broker.faults().reset();
    assert_eq!(get_numbers(stream.next().unwrap().unwrap().batches()), Vec::from_iter(4..12));
}

#[test]
fn polling_an_idle_stream_returns_at_the_timeout() {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    for timeout in [Duration::ZERO, Duration::from_millis(7), Duration::from_secs(3)] {
        let start_time = fixture.broker.clock().now();
        assert!(stream.poll(timeout).unwrap().is_none());
        assert_eq!(fixture.broker.clock().elapsed(start_time), timeout);
    }
    assert!(!stream.is_finished());
}
