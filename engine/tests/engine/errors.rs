//! An error has its kind, its source and its location.

use std::{error::Error as _, io};

use arrow_schema::ArrowError;
use colstream_codec::{CodecError, Mode};
use colstream_engine::{
    BrokerKind, Error, ErrorKind, Position, ScanRequest, StreamOptions, ValueLayout,
    testing::{Fault, Message, Operation},
};

use crate::support::*;

#[test]
fn a_malformed_message_has_its_location_and_the_codec_error() {
    let fixture = Fixture::with_json(&[r#"{"a":1}"#]);
    fixture.broker.create_topic(&fixture.topic, 2);
    fixture.broker.append(&fixture.partition(1), [Message::new("{}"), Message::new("{}"), Message::new("{")]);
    let (_, error) = fixture.read_until_error();
    assert_eq!(error.kind(), ErrorKind::MalformedMessage);
    assert_eq!((error.topic(), error.partition()), (Some(&*fixture.topic), Some(1)));
    assert_eq!(error.position(), Some(Position::Offset(2)));
    assert!(error.to_string().starts_with(&format!("topic `{}` partition 1 offset 2: ", fixture.topic)));
    assert!(error.source().unwrap().is::<CodecError>());
}

#[test]
fn a_loss_has_the_position_of_the_first_lost_message() {
    for kind in BROKER_KINDS {
        let fixture = Fixture::new(kind, 2);
        let positions = fixture.append(1, 0..3);
        let plan = fixture.plan().unwrap();
        fixture.delete_messages(1);
        let error = assert_error(fixture.read_plan(plan), ErrorKind::DataLoss, "failOnDataLoss");
        assert_eq!((error.topic(), error.partition()), (Some(&*fixture.topic), Some(1)));
        assert_eq!(error.position(), Some(positions[0]));
    }
}

#[test]
fn a_broker_error_keeps_its_kind_and_source() {
    for operation in [Operation::ListPartitions, Operation::ResolvePositions, Operation::Fetch] {
        let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..1);
        fixture.broker.faults().inject(operation, Fault::Error(ErrorKind::PermissionDenied));
        let error = assert_error(fixture.read_numbers(), ErrorKind::PermissionDenied, &format!("{operation:?}"));
        assert!(error.source().unwrap().is::<io::Error>());
    }
}

#[test]
fn a_reader_wraps_its_error_for_arrow_and_then_ends() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..1);
    fixture.broker.faults().inject(Operation::Fetch, Fault::Error(ErrorKind::Connection));
    let mut reader = fixture.create_scanner().read_plan(fixture.plan().unwrap()).unwrap();
    let Some(Err(ArrowError::ExternalError(cause))) = reader.next() else { panic!("expected an external error") };
    assert_eq!(cause.downcast::<Error>().unwrap().kind(), ErrorKind::Connection);
    assert!(reader.next().is_none());
}

#[test]
fn a_checkpoint_io_error_has_its_path_and_source() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = StreamOptions { checkpoint: Some(file.path().to_owned()), ..FOLLOW };
    let result = Fixture::new(BrokerKind::Kafka, 1).create_scanner().open_stream(&options);
    let error = assert_error(result, ErrorKind::Checkpoint, file.path().to_str().unwrap());
    assert!(error.source().unwrap().is::<io::Error>());
}

#[test]
fn the_remedies_for_an_overflowing_timestamp_work() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..1);
    fixture.broker.append(&fixture.partition(0), [create_message(1).with_timestamp(i64::MAX)]);
    let error = assert_error(fixture.read_numbers(), ErrorKind::MalformedMessage, "beyond the range of a timestamp");
    assert_eq!(error.position(), Some(Position::Offset(1)));
    assert_eq!(get_numbers(&fixture.scan(&ScanRequest::default().with_projection(["value"])).unwrap()), [0, 1]);
    fixture.options.mode = Mode::Permissive;
    assert_eq!(format_column(&fixture.read_batches().unwrap(), "__eventTime")[1], "null");
}

#[test]
fn an_unknown_column_names_the_nested_path() {
    let mut fixture = Fixture::with_json(&[r#"{"a":1}"#]);
    fixture.value_layout = ValueLayout::Nested;
    let result = fixture.scan(&ScanRequest::default().with_projection(["a"]));
    assert_error(result, ErrorKind::InvalidOption, "a field of the value is `value.a`");
}
