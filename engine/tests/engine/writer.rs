//! `TopicWriter` validates rows, routes them and counts their acknowledgements.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch, RecordBatchIterator, StringArray, TimestampMillisecondArray};
use arrow_schema::ArrowError;
use colstream_codec::UnknownFields;
use colstream_engine::{
    BrokerKind, ErrorKind, Partition, Stop, TopicWriter,
    testing::{Fault, MemoryBroker, MemoryProducer, Operation},
};
use colstream_schema::{Format, WireSchema};

use crate::support::assert_error;

const SCHEMA: &str = r#"{"type": "record", "name": "R", "fields": [{"name": "id", "type": "int"}]}"#;

/// The broker has the topics `a` and `b`, and the writer encodes JSON.
fn create_writer(topic: Option<&str>, unknown_fields: UnknownFields) -> (Arc<MemoryBroker>, TopicWriter) {
    let broker = MemoryBroker::new(BrokerKind::Kafka);
    broker.create_topic("a", 1);
    broker.create_topic("b", 1);
    let producer = MemoryProducer::new(broker.clone(), WireSchema::parse(SCHEMA, Some(Format::Json)).unwrap());
    (broker, TopicWriter::new(Box::new(producer), topic.map(String::from), unknown_fields, Stop::default()))
}

/// A negative id becomes null, which the schema rejects.
fn create_rows(ids: &[i32], metadata_columns: &[(&str, ArrayRef)]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(ids.iter().map(|&id| (id >= 0).then_some(id)).collect::<Int32Array>());
    RecordBatch::try_from_iter([("id", ids)].into_iter().chain(metadata_columns.iter().cloned())).unwrap()
}

fn create_topic_column(topics: &[Option<&str>]) -> (&'static str, ArrayRef) {
    ("__topic", Arc::new(StringArray::from(topics.to_vec())))
}

fn read_values(broker: &MemoryBroker, topic: &str) -> Vec<String> {
    let messages = broker.list_messages(&Partition::new(topic, 0));
    messages.into_iter().map(|(_, message)| String::from_utf8(message.value.unwrap()).unwrap()).collect()
}

#[test]
fn rows_are_routed_by_their_topic_column_unless_a_topic_is_configured() {
    let rows = create_rows(&[1, 2, 3], &[create_topic_column(&[Some("a"), Some("b"), Some("a")])]);
    for (topic, expected) in [(None, &[r#"{"id":1}"#, r#"{"id":3}"#][..]), (Some("b"), &[])] {
        let (broker, mut writer) = create_writer(topic, UnknownFields::Keep);
        writer.write(&rows).unwrap();
        assert_eq!(writer.flush().unwrap(), 3);
        assert_eq!(read_values(&broker, "a"), expected);
    }
}

#[test]
fn a_missing_null_or_non_string_topic_is_rejected() {
    let (_, mut writer) = create_writer(None, UnknownFields::Keep);
    let null_topic = create_rows(&[1, 2], &[create_topic_column(&[Some("a"), None])]);
    assert_error(writer.write(&null_topic), ErrorKind::InvalidRow, "row 1: the topic column is null");
    assert_error(writer.write(&create_rows(&[1], &[])), ErrorKind::InvalidOption, "no topic is specified");
    let integer_topic = create_rows(&[1], &[("__topic", Arc::new(Int32Array::from(vec![1])))]);
    assert_error(writer.write(&integer_topic), ErrorKind::InvalidRow, "it must be a string");
}

#[test]
fn an_invalid_row_rejects_its_batch_for_every_topic_and_the_writer_continues() {
    let (broker, mut writer) = create_writer(None, UnknownFields::Keep);
    let valid_rows = create_rows(&[1, 2], &[create_topic_column(&[Some("a"); 2])]);
    writer.write(&valid_rows).unwrap();
    broker.faults().reset();
    let invalid_rows = create_rows(&[3, 4, -1], &[create_topic_column(&[Some("a"), Some("b"), Some("b")])]);
    let error = assert_error(writer.write(&invalid_rows), ErrorKind::InvalidRow, "(2 rows were acknowledged)");
    assert_eq!((error.topic(), error.row(), error.acknowledged()), (Some("b"), Some(4), Some(2)));
    assert_eq!(broker.faults().list_calls(), [Operation::Flush]);
    writer.write(&valid_rows).unwrap();
    assert_eq!(writer.flush().unwrap(), 4);
}

#[test]
fn a_send_failure_is_returned_by_every_later_call() {
    let (broker, mut writer) = create_writer(Some("a"), UnknownFields::Keep);
    let rows = create_rows(&[1], &[]);
    broker.faults().inject_range(Operation::Send, 1..2, Fault::Error(ErrorKind::Connection));
    writer.write(&rows).unwrap();
    for result in [writer.write(&rows), writer.write(&rows), writer.flush().map(drop)] {
        assert_error(result, ErrorKind::Connection, "injected fault in Send (1 row was acknowledged)");
    }
    drop(writer);
    assert_eq!(read_values(&broker, "a").len(), 1);
}

#[test]
fn the_failure_of_an_earlier_row_replaces_a_validation_error() {
    let (broker, mut writer) = create_writer(Some("a"), UnknownFields::Keep);
    writer.write(&create_rows(&[1], &[])).unwrap();
    broker.faults().inject(Operation::Flush, Fault::Error(ErrorKind::Connection));
    assert_error(writer.write(&create_rows(&[-1], &[])), ErrorKind::Connection, "(0 rows were acknowledged)");
}

#[test]
fn a_failed_schema_registration_sends_nothing() {
    let (broker, mut writer) = create_writer(None, UnknownFields::Keep);
    broker.faults().inject_range(Operation::RegisterSchemas, 1..2, Fault::Error(ErrorKind::Schema));
    let rows = create_rows(&[1, 2], &[create_topic_column(&[Some("a"), Some("b")])]);
    assert_eq!(assert_error(writer.write(&rows), ErrorKind::Schema, "injected").topic(), Some("b"));
    assert_eq!(writer.flush().unwrap(), 0);
}

#[test]
fn dropping_a_writer_flushes_it() {
    let (broker, mut writer) = create_writer(Some("a"), UnknownFields::Keep);
    writer.write(&create_rows(&[1], &[])).unwrap();
    assert_eq!(read_values(&broker, "a").len(), 0);
    drop(writer);
    assert_eq!(read_values(&broker, "a"), [r#"{"id":1}"#]);
}

#[test]
fn an_input_error_has_the_acknowledged_count() {
    let (_, mut writer) = create_writer(Some("a"), UnknownFields::Keep);
    let rows = create_rows(&[1, 2], &[]);
    let batches = [Ok(rows.clone()), Err(ArrowError::ParseError("invalid input".to_owned()))];
    let result = writer.write_all(RecordBatchIterator::new(batches, rows.schema()));
    assert_error(result, ErrorKind::InvalidRow, "invalid input (2 rows were acknowledged)");
}

#[test]
fn unknown_fields_are_dropped_or_rejected_by_policy() {
    let rows = create_rows(&[1, 2], &[("__unknown", Arc::new(StringArray::from(vec![None, Some(r#"{"/x":1}"#)])))]);
    let (broker, mut writer) = create_writer(Some("a"), UnknownFields::Ignore);
    writer.write(&rows).unwrap();
    writer.flush().unwrap();
    assert_eq!(read_values(&broker, "a"), [r#"{"id":1}"#, r#"{"id":2}"#]);
    let (_, mut writer) = create_writer(Some("a"), UnknownFields::Fail);
    assert_error(writer.write(&rows), ErrorKind::InvalidRow, "row 1: the row has fields in `__unknown`");
}

#[test]
fn an_event_time_before_1970_is_rejected_unless_it_means_missing() {
    let (_, mut writer) = create_writer(Some("a"), UnknownFields::Keep);
    let times = TimestampMillisecondArray::from(vec![None, Some(-1), Some(1), Some(0)]).with_timezone("UTC");
    let rows = create_rows(&[1, 2, 3, 4], &[("__eventTime", Arc::new(times))]);
    assert_error(writer.write(&rows), ErrorKind::InvalidRow, "row 3: the time 0 ms is not after 1970");
}
