//! `Stop`, dropped readers, and panics on worker threads.

use std::{future::poll_fn, pin::Pin, sync::Arc, time::Duration};

use colstream_engine::{
    AsyncStream, BrokerKind, ErrorKind, Position, Result, ScanRequest, Stop,
    testing::{Fault, Operation},
};
use futures_core::Stream;

use crate::support::*;

/// The clock does not advance, so the fetch never times out.
const ENDLESS_STALL: Fault = Fault::Stall(Duration::ZERO);

fn receive_item<T>(stream: &mut AsyncStream<T>) -> Option<Result<T>> {
    pollster::block_on(poll_fn(|context| Pin::new(&mut *stream).poll_next(context)))
}

/// Returns a flag that is set in the `call_index`th next call of `operation`.
fn schedule_stop(fixture: &Fixture, operation: Operation, call_index: usize) -> Stop {
    let stop = Stop::default();
    let scheduled = stop.clone();
    fixture.schedule_change(operation, call_index, move |_, _| scheduled.set());
    stop
}

#[test]
fn stop_interrupts_a_stalled_read() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..20);
    let scanner = fixture.create_scanner().with_stop(schedule_stop(&fixture, Operation::Fetch, 2));
    fixture.broker.faults().inject_range(Operation::Fetch, ALL_CALLS, ENDLESS_STALL);
    let mut reader = scanner.read_plan(fixture.plan().unwrap()).unwrap();
    assert_error(reader.next_batch(), ErrorKind::Stopped, "stopped");
}

#[test]
fn stop_interrupts_the_wait_for_a_topic() {
    let mut fixture = Fixture::new(BrokerKind::Pulsar, 1);
    fixture.broker.select_topics(&["missing"]);
    fixture.config.waits_for_topics = true;
    let scanner = fixture.create_scanner().with_stop(schedule_stop(&fixture, Operation::ListPartitions, 3));
    assert_error(scanner.plan(&ScanRequest::default()), ErrorKind::Stopped, "stopped");
}

#[test]
fn a_stopped_stream_ends_and_can_still_commit() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..2);
    let stop = Stop::default();
    let scanner = fixture.create_scanner().with_stop(stop.clone());
    let mut stream = scanner.open_stream_with_store(Box::new(fixture.checkpoint.clone()), &FOLLOW).unwrap();
    let batch = stream.next().unwrap().unwrap();
    stop.set();
    assert_error(stream.poll(Duration::MAX), ErrorKind::Stopped, "stopped");
    assert!(stream.next().is_none());
    batch.commit().unwrap();
    let subscriptions = fixture.broker.list_subscriptions(&fixture.partition(0));
    assert_eq!(Vec::from_iter(subscriptions.into_values()), [Position::Offset(2)]);
}

#[test]
fn a_reader_fetches_on_demand_and_joins_its_workers_when_dropped() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..100);
    fixture.options.batch_rows = 1;
    let count_fetches =
        || fixture.broker.faults().list_calls().iter().filter(|call| **call == Operation::Fetch).count();
    let mut reader = fixture.create_scanner().read_plan(fixture.plan().unwrap()).unwrap();
    assert_eq!(count_fetches(), 0);
    reader.next_batch().unwrap();
    drop(reader);
    // One batch is returned, one is queued, one is decoded, and one is fetched ahead.
    assert!((1..=4).contains(&count_fetches()));
    assert_eq!(Arc::strong_count(&fixture.broker), 1);
}

#[test]
fn a_worker_panic_is_an_error_and_not_the_end_of_the_data() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..9);
    fixture.broker.faults().inject_range(Operation::Fetch, 1..2, Fault::Panic);
    assert_error(fixture.read_numbers(), ErrorKind::Internal, "injected panic in Fetch");
}

#[test]
fn a_stream_repeats_the_fetch_that_panicked() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..9);
    fixture.broker.faults().inject_range(Operation::Fetch, 1..2, Fault::Panic);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    assert_error(poll_numbers(&mut stream), ErrorKind::Internal, "panicked");
    assert_eq!(poll_numbers(&mut stream).unwrap(), Vec::from_iter(0..9));
}

#[test]
fn an_async_scan_returns_its_rows_and_ends() {
    let mut batches =
        Fixture::with_numbers(BrokerKind::Kafka, 0..3).create_scanner().scan_async(ScanRequest::default());
    assert_eq!(get_numbers(&[receive_item(&mut batches).unwrap().unwrap()]), [0, 1, 2]);
    assert!(receive_item(&mut batches).is_none());
}

#[test]
fn a_panic_while_an_async_stream_opens_is_its_last_item() {
    let fixture = Fixture::new(BrokerKind::Kafka, 1);
    fixture.broker.faults().inject(Operation::ListPartitions, Fault::Panic);
    let mut batches = fixture.create_scanner().open_stream_async(FOLLOW);
    assert_error(receive_item(&mut batches).unwrap(), ErrorKind::Internal, "injected panic in ListPartitions");
    assert!(receive_item(&mut batches).is_none());
}

#[test]
fn dropping_an_async_stream_ends_its_thread_and_not_the_scanner() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    let stop = Stop::default();
    let mut batches = fixture.create_scanner().with_stop(stop.clone()).open_stream_async(FOLLOW);
    assert_eq!(receive_item(&mut batches).unwrap().unwrap().num_rows(), 3);
    // The fault schedule owns the sender, so the channel disconnects when the thread drops the last broker reference.
    let (sender, receiver) = flume::unbounded::<()>();
    fixture.schedule_change(Operation::Send, 0, move |_, _| sender.send(()).unwrap());
    drop((batches, fixture));
    assert_eq!(receiver.recv_timeout(Duration::from_secs(20)), Err(flume::RecvTimeoutError::Disconnected));
    assert!(!stop.is_set());
}
