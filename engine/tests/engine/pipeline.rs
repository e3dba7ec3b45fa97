//! The two-phase commit of `run_pipeline`.

use colstream_engine::{
    BrokerKind, Error, ErrorKind, PipelineError, Position, Stop, run_pipeline,
    testing::{
        Fault, MemorySink,
        Operation::{
            self, CommitOffsets, Fetch, SaveCheckpoint, SinkAbort, SinkCommit, SinkPrepare, SinkRecover, SinkWrite,
        },
    },
};

use crate::support::*;

/// Has three micro-batches of two rows.
fn create_fixture() -> Fixture {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..6);
    fixture.config.max_trigger_offsets = Some(2);
    fixture
}

/// Opens the stream, and then injects `faults`, each into the call with that index.
fn run_with_faults(
    fixture: &Fixture,
    sink: &mut MemorySink,
    faults: &[(Operation, usize, Fault)],
) -> Result<(), PipelineError<Error>> {
    fixture.broker.faults().reset();
    let mut stream = fixture.open_stream(&AVAILABLE_NOW).unwrap();
    for (operation, index, fault) in faults {
        fixture.broker.faults().inject_range(*operation, *index..index + 1, fault.clone());
    }
    run_pipeline(&mut stream, sink, |_| {})
}

fn get_transactions(sink: &MemorySink) -> Vec<Vec<i64>> {
    sink.transactions().iter().map(|batches| get_numbers(batches)).collect()
}

#[test]
fn the_checkpoint_is_saved_between_prepare_and_commit() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..2);
    run_with_faults(&fixture, &mut MemorySink::new(fixture.broker.faults(), 1), &[]).unwrap();
    let calls = fixture.broker.faults().list_calls();
    assert!(calls.ends_with(&[Fetch, SinkWrite, SinkPrepare, SaveCheckpoint, CommitOffsets, SinkCommit]), "{calls:?}");
}

#[test]
fn a_transaction_spans_micro_batches_and_the_last_is_committed_at_the_end() {
    let fixture = create_fixture();
    let mut sink = MemorySink::new(fixture.broker.faults(), 2);
    let mut row_counts = Vec::new();
    let mut stream = fixture.open_stream(&AVAILABLE_NOW).unwrap();
    run_pipeline(&mut stream, &mut sink, |batch| row_counts.push(batch.map(colstream_engine::MicroBatch::num_rows)))
        .unwrap();
    assert_eq!(get_transactions(&sink), [&[0, 1, 2, 3][..], &[4, 5]]);
    assert_eq!(row_counts, [Some(2), Some(2), Some(2), None]);
}

#[test]
fn a_schema_change_starts_a_new_transaction() {
    let mut fixture = Fixture::with_json(&[r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":3,"b":4}"#]);
    fixture.config.max_trigger_offsets = Some(1);
    let mut sink = MemorySink::new(fixture.broker.faults(), usize::MAX);
    run_with_faults(&fixture, &mut sink, &[]).unwrap();
    let columns: Vec<_> = sink.transactions().iter().map(|batches| format_column(batches, "a")).collect();
    assert_eq!(columns, [&["1", "2"][..], &["3"]]);
}

#[test]
fn a_fault_at_any_step_delivers_each_row_once_after_a_restart() {
    let kind = ErrorKind::Connection;
    for operation in [Fetch, SinkWrite, SinkPrepare, SaveCheckpoint, SinkCommit] {
        for fault in [Fault::Error(kind), Fault::ErrorAfterEffect(kind), Fault::Crash, Fault::CrashAfterEffect] {
            for index in 0..2 {
                let fixture = create_fixture();
                let mut sink = MemorySink::new(fixture.broker.faults(), 2);
                run_with_faults(&fixture, &mut sink, &[(operation, index, fault.clone())]).unwrap_err();
                run_with_faults(&fixture, &mut sink, &[(SinkRecover, 0, fault.clone())]).unwrap_err();
                run_with_faults(&fixture, &mut sink, &[]).unwrap();
                assert_eq!(get_transactions(&sink).concat(), [0, 1, 2, 3, 4, 5], "{fault:?} in {operation:?} {index}");
            }
        }
    }
}

#[test]
fn a_sink_failure_aborts_and_a_checkpoint_failure_does_not() {
    for operation in [SinkWrite, SinkPrepare, SaveCheckpoint] {
        let fixture = create_fixture();
        let mut sink = MemorySink::new(fixture.broker.faults(), 1);
        let result = run_with_faults(&fixture, &mut sink, &[(operation, 0, Fault::Error(ErrorKind::Connection))]);
        let is_sink_failure = operation != SaveCheckpoint;
        assert_eq!(matches!(result.unwrap_err(), PipelineError::Sink(_)), is_sink_failure);
        assert_eq!(fixture.broker.faults().list_calls().contains(&SinkAbort), is_sink_failure);
        assert_eq!(fixture.get_committed_positions(), [Position::Offset(0)]);
    }
}

#[test]
fn the_rows_before_a_stream_error_are_committed() {
    let fixture = create_fixture();
    let mut sink = MemorySink::new(fixture.broker.faults(), usize::MAX);
    let result = run_with_faults(&fixture, &mut sink, &[(Fetch, 2, Fault::Error(ErrorKind::Connection))]);
    assert!(matches!(result, Err(PipelineError::Stream(error)) if error.kind() == ErrorKind::Connection));
    assert_eq!(get_transactions(&sink), [[0, 1, 2, 3]]);
}

#[test]
fn stop_commits_the_open_transaction_and_succeeds() {
    let fixture = create_fixture();
    let stop = Stop::default();
    let scanner = fixture.create_scanner().with_stop(stop.clone());
    let mut stream = scanner.open_stream_with_store(Box::new(fixture.checkpoint.clone()), &FOLLOW).unwrap();
    let mut sink = MemorySink::new(fixture.broker.faults(), usize::MAX);
    run_pipeline(&mut stream, &mut sink, |_| stop.set()).unwrap();
    assert_eq!(get_transactions(&sink), [[0, 1]]);
    assert_eq!(fixture.get_committed_positions(), [Position::Offset(2)]);
}

#[test]
fn a_stream_is_reusable_only_if_all_its_micro_batches_were_committed() {
    for operation in [Fetch, SinkWrite, SinkPrepare, SaveCheckpoint] {
        let fixture = create_fixture();
        let mut sink = MemorySink::new(fixture.broker.faults(), 1);
        let mut stream = fixture.open_stream(&AVAILABLE_NOW).unwrap();
        fixture.broker.faults().inject_range(operation, 1..2, Fault::Error(ErrorKind::Connection));
        run_pipeline(&mut stream, &mut sink, |_| {}).unwrap_err();
        let result = run_pipeline(&mut stream, &mut sink, |_| {});
        if operation == Fetch {
            result.unwrap();
        } else {
            assert!(matches!(result, Err(PipelineError::Stream(error)) if error.to_string().contains("reopen")));
            run_with_faults(&fixture, &mut sink, &[]).unwrap();
        }
        assert_eq!(get_transactions(&sink).concat(), [0, 1, 2, 3, 4, 5], "{operation:?}");
    }
}
