//! Writer schema versions, JSON without a schema, and malformed messages.

use std::sync::Arc;

use colstream_codec::{Framing, Mode, UnknownFields};
use colstream_engine::{
    BrokerKind, ErrorKind, Position, ScanRequest,
    testing::{Fault, MemorySchemaStore, Message, Operation},
};

use crate::support::*;

const FRAMINGS: [Framing; 2] = [Framing::Confluent, Framing::Bare];

/// A topic of Avro records, whose schema id is in a Confluent prefix or in the metadata.
struct AvroTopic {
    fixture: Fixture,
    store: Arc<MemorySchemaStore>,
    framing: Framing,
}

impl AvroTopic {
    /// Version 1 has the int field `id`, and one message.
    fn new(framing: Framing) -> Self {
        let kind = if framing == Framing::Confluent { BrokerKind::Kafka } else { BrokerKind::Pulsar };
        let mut fixture = Fixture::new(kind, 1);
        let topic = Self { store: fixture.add_schema_store(framing), fixture, framing };
        topic.register(1, &[("id", "int")]);
        topic.append(1, &[1]);
        topic
    }

    fn register(&self, id: u8, fields: &[(&str, &str)]) {
        self.register_record(id, "R", fields);
    }

    fn register_record(&self, id: u8, name: &str, fields: &[(&str, &str)]) {
        let fields = Vec::from_iter(fields.iter().map(|(name, kind)| serde_json::json!({"name": name, "type": kind})));
        let schema = serde_json::json!({"type": "record", "name": name, "fields": fields});
        self.store.register(&self.fixture.topic, id.into(), &schema.to_string()).unwrap();
    }

    /// Appends a record of `integers`, each of which is below 64.
    fn append(&self, id: u8, integers: &[u8]) {
        let mut value = if self.framing == Framing::Confluent { vec![0, 0, 0, 0, id] } else { Vec::new() };
        value.extend(integers.iter().map(|integer| 2 * integer));
        let message = Message { schema_version: Some(id.into()), ..Message::new(value) };
        self.fixture.broker.append(&self.fixture.partition(0), [message]);
    }
}

#[test]
fn a_bounded_read_merges_all_versions() {
    for framing in FRAMINGS {
        let topic = AvroTopic::new(framing);
        topic.register(2, &[("id", "long"), ("extra", "int")]);
        topic.append(2, &[2, 7]);
        let batches = topic.fixture.read_batches().unwrap();
        assert_eq!(format_payload_fields(&batches[0].schema()), "id: Int64, extra: Int32");
        assert_eq!(format_column(&batches, "extra"), ["null", "7"]);
    }
}

#[test]
fn a_reader_version_fixes_the_output_schema() {
    for framing in FRAMINGS {
        let mut topic = AvroTopic::new(framing);
        topic.register(2, &[("id", "int"), ("extra", "int")]);
        topic.append(2, &[2, 7]);
        topic.fixture.reader_version = Some(1);
        let batches = topic.fixture.read_batches().unwrap();
        assert_eq!(format_payload_fields(&batches[0].schema()), "id: Int32");
        assert_eq!(format_column(&batches, "id"), ["1", "2"]);
        topic.fixture.reader_version = Some(9);
        assert_error(topic.fixture.plan(), ErrorKind::Schema, "names version 9");
    }
}

#[test]
fn a_stream_ends_its_micro_batch_before_a_version_with_new_columns() {
    for framing in FRAMINGS {
        let topic = AvroTopic::new(framing);
        let mut stream = topic.fixture.open_stream(&FOLLOW).unwrap();
        assert_eq!(stream.next().unwrap().unwrap().num_rows(), 1);
        topic.register(2, &[("id", "long"), ("extra", "int")]);
        topic.append(1, &[2]);
        topic.append(2, &[3, 7]);
        topic.append(1, &[4]);
        for (fields, ids) in [("id: Int32", &["2"][..]), ("id: Int64, extra: Int32", &["3", "4"])] {
            let batch = stream.next().unwrap().unwrap();
            assert_eq!(format_payload_fields(&batch.schema()), fields);
            assert_eq!(format_column(batch.batches(), "id"), ids);
        }
    }
}

#[test]
fn a_version_that_is_registered_after_planning_must_fit_the_output_schema() {
    let topic = AvroTopic::new(Framing::Confluent);
    topic.append(2, &[2]);
    topic.append(3, &[3, 7]);
    let mut reader = topic.fixture.create_scanner().read_plan(topic.fixture.plan().unwrap()).unwrap();
    topic.register(2, &[("id", "int")]);
    topic.register(3, &[("id", "int"), ("extra", "int")]);
    let batches = [(); 2].map(|()| reader.next_batch().unwrap().unwrap());
    assert_eq!(format_column(&batches, "id"), ["1", "2"]);
    let error = assert_error(reader.next_batch(), ErrorKind::SchemaChanged, "field `extra` is missing; restart");
    assert_eq!(error.position(), Some(Position::Offset(2)));
}

#[test]
fn a_replaced_schema_fails_a_plan_and_changes_a_stream() {
    for framing in FRAMINGS {
        let topic = AvroTopic::new(framing);
        let plan = topic.fixture.plan().unwrap();
        let mut stream = topic.fixture.open_stream(&FOLLOW).unwrap();
        assert_eq!(stream.next().unwrap().unwrap().num_rows(), 1);
        topic.register(1, &[("other", "long")]);
        topic.append(1, &[2]);
        assert_error(topic.fixture.read_plan(plan), ErrorKind::SchemaChanged, "deleted or replaced");
        assert_eq!(format_column(stream.next().unwrap().unwrap().batches(), "other"), ["2"]);
    }
}

#[test]
fn an_unknown_schema_id_is_a_malformed_message() {
    for framing in FRAMINGS {
        let mut topic = AvroTopic::new(framing);
        topic.append(9, &[2]);
        topic.append(1, &[3]);
        assert_eq!(topic.fixture.read_until_error().1.kind(), ErrorKind::MalformedMessage);
        topic.fixture.options.mode = Mode::DropMalformed;
        assert_eq!(format_column(&topic.fixture.read_batches().unwrap(), "id"), ["1", "3"]);
    }
}

#[test]
fn an_unreachable_schema_store_drops_no_message() {
    let mut topic = AvroTopic::new(Framing::Confluent);
    topic.fixture.options.mode = Mode::DropMalformed;
    let mut stream = topic.fixture.open_stream(&FOLLOW).unwrap();
    assert_eq!(stream.next().unwrap().unwrap().num_rows(), 1);
    topic.register(2, &[("id", "int")]);
    topic.append(2, &[2]);
    topic.fixture.schedule_change(Operation::Fetch, 0, |broker, _| {
        broker.faults().inject(Operation::GetSchema, Fault::Error(ErrorKind::Connection));
    });
    assert_error(stream.next().unwrap(), ErrorKind::Connection, "injected");
    assert_eq!(format_column(stream.next().unwrap().unwrap().batches(), "id"), ["2"]);
}

#[test]
fn json_is_inferred_from_the_whole_range() {
    let fixture = Fixture::with_json(&vec![r#"{"a":1}"#; 1500]);
    fixture.append_strings(&[r#"{"a":0.5,"b":"x"}"#]);
    let batches = fixture.read_batches().unwrap();
    assert_eq!(format_payload_fields(&batches[0].schema()), "a: Float64, b: Utf8");
    assert_eq!(count_rows(&batches), 1501);
}

#[test]
fn json_beyond_max_inference_bytes_is_sampled_to_its_end() {
    let mut fixture = Fixture::with_json(&vec![r#"{"a":1}"#; 1500]);
    fixture.append_strings(&[r#"{"b":true}"#]);
    fixture.max_inference_bytes = 100;
    let schema = fixture.create_scanner().get_output_schema(&fixture.plan().unwrap().snapshot).unwrap();
    assert_eq!(format_payload_fields(&schema), "a: Int64, b: Boolean");
}

#[test]
fn a_json_stream_adds_columns_and_widens_types() {
    let fixture = Fixture::with_json(&[]);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    for (json, fields) in [
        (r#"{"a":1}"#, "a: Int64"),
        (r#"{"a":2,"b":"x"}"#, "a: Int64, b: Utf8"),
        (r#"{"a":0.5}"#, "a: Float64, b: Utf8"),
    ] {
        fixture.append_strings(&[json]);
        let batch = stream.next().unwrap().unwrap();
        assert_eq!(format_payload_fields(&batch.schema()), fields);
        assert_eq!(format_column(batch.batches(), "__unknown"), ["null"]);
    }
}

#[test]
fn inferred_types_are_stored_before_any_commit_and_survive_a_restart() {
    let mut fixture = Fixture::with_json(&[r#"{"a":{"b":1}}"#]);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    assert!(stream.needs_inferred_types());
    let schema = stream.next().unwrap().unwrap().schema();
    drop(stream);
    fixture.delete_messages(0);
    fixture.config.fails_on_data_loss = false;
    fixture.append_strings(&[r#"{"a":"text"}"#]);
    let mut stream = fixture.open_stream(&FOLLOW).unwrap();
    assert!(!stream.needs_inferred_types());
    let batch = stream.next().unwrap().unwrap();
    assert_eq!(format_payload_fields(&batch.schema()), format_payload_fields(&schema));
    assert_eq!(batch.conflict_count(), 1);
    assert!(format_column(batch.batches(), "__unknown")[0].contains("text"));
}

#[test]
fn a_stream_without_stored_types_resumes_those_of_its_output() {
    let schema = Fixture::with_json(&[r#"{"a":0.5,"b":"x"}"#]).read_batches().unwrap()[0].schema();
    let mut stream = Fixture::with_json(&[r#"{"a":1}"#]).open_stream(&FOLLOW).unwrap();
    stream.resume_types(schema.fields(), &|_| true);
    assert_eq!(format_payload_fields(&stream.next().unwrap().unwrap().schema()), "a: Float64, b: Utf8");
}

#[test]
fn a_new_key_under_a_fixed_schema_follows_unknown_fields() {
    let mut fixture = Fixture::with_json(&[r#"{"a":1}"#]);
    let snapshot = fixture.create_scanner().resolve_snapshot().unwrap();
    fixture.append_strings(&[r#"{"a":2,"b":true}"#]);
    let mut plan = fixture.plan().unwrap();
    plan.snapshot = snapshot;
    let unknown = format_column(&fixture.read_plan(plan.clone()).unwrap(), "__unknown");
    assert!(unknown[0] == "null" && unknown[1].ends_with("b\":true}"), "{unknown:?}");
    fixture.options.unknown_fields = UnknownFields::Fail;
    assert_eq!(fixture.read_plan(plan).unwrap_err().position(), Some(Position::Offset(1)));
}

#[test]
fn the_mode_decides_what_a_malformed_message_becomes() {
    let mut fixture = Fixture::with_json(&[r#"{"a":1}"#, "{", r#"{"a":3}"#]);
    let (batches, error) = fixture.read_until_error();
    assert_eq!(format_column(&batches, "a"), ["1"]);
    assert_eq!(error.kind(), ErrorKind::MalformedMessage);

    fixture.options.mode = Mode::Permissive;
    let batches = fixture.read_batches().unwrap();
    assert_eq!(format_column(&batches, "a"), ["1", "null", "3"]);
    assert_eq!(Vec::from_iter(format_column(&batches, "__error").iter().map(|e| e == "null")), [true, false, true]);

    fixture.options.mode = Mode::DropMalformed;
    fixture.config.limit = Some(2);
    let mut reader = fixture.create_scanner().read_plan(fixture.plan().unwrap()).unwrap();
    let batches: Vec<_> = reader.by_ref().map(Result::unwrap).collect();
    assert_eq!(format_column(&batches, "__offset"), ["0", "2"]);
    assert_eq!(reader.dropped_count(), 1);
}

#[test]
fn a_micro_batch_of_dropped_messages_advances_the_checkpoint() {
    let mut fixture = Fixture::with_json(&[r#"{"a":1}"#]);
    fixture.options.mode = Mode::DropMalformed;
    fixture.run_micro_batches().unwrap();
    fixture.append_strings(&["{", "}"]);
    let batch = fixture.open_stream(&FOLLOW).unwrap().next().unwrap().unwrap();
    assert_eq!((batch.num_rows(), batch.dropped_count()), (0, 2));
    batch.commit().unwrap();
    assert_eq!(fixture.get_committed_positions(), [Position::Offset(3)]);
}

#[test]
fn an_incompatible_version_blocks_only_a_range_that_uses_it() {
    for framing in FRAMINGS {
        let topic = AvroTopic::new(framing);
        topic.register(2, &[("id", "boolean")]);
        topic.register(3, &[("id", "long")]);
        topic.append(3, &[3]);
        assert_eq!(format_column(&topic.fixture.read_batches().unwrap(), "id"), ["1", "3"]);
        topic.append(2, &[0]);
        assert_error(topic.fixture.read_batches(), ErrorKind::Schema, "schema 2 and schema 3 are incompatible");
    }
}

#[test]
fn an_unrelated_record_adds_a_type_only_if_a_message_uses_it() {
    for framing in FRAMINGS {
        let topic = AvroTopic::new(framing);
        topic.register_record(2, "Other", &[("n", "int")]);
        assert_eq!(format_payload_fields(&topic.fixture.read_batches().unwrap()[0].schema()), "id: Int32");
        topic.append(2, &[2]);
        assert_eq!(format_column(&topic.fixture.read_batches().unwrap(), "__type"), ["R", "Other"]);

        let scanner = topic.fixture.create_scanner();
        let mut plan = topic.fixture.plan().unwrap();
        plan.snapshot = scanner.resolve_snapshot().unwrap();
        assert_eq!(format_column(&topic.fixture.read_plan(plan).unwrap(), "R"), ["{id: 1}", "null"]);
        let mut request = ScanRequest::default();
        request.projection = Some(vec!["Other.n".to_owned()]);
        let batches = topic.fixture.read_plan(scanner.plan(&request).unwrap()).unwrap();
        assert_eq!(format_column(&batches, "Other"), ["null", "{n: 2}"]);
    }
}

#[test]
fn a_stream_keeps_its_types_after_a_restart() {
    for framing in FRAMINGS {
        let topic = AvroTopic::new(framing);
        topic.fixture.run_micro_batches().unwrap();
        topic.register_record(2, "Other", &[("n", "int")]);
        topic.append(2, &[2]);
        let batch = topic.fixture.open_stream(&FOLLOW).unwrap().next().unwrap().unwrap();
        assert_eq!(format_column(batch.batches(), "__type"), ["Other"]);
        assert_eq!(format_column(batch.batches(), "R"), ["null"]);
    }
}

#[test]
fn a_record_that_was_renamed_on_pulsar_is_one_type() {
    let topic = AvroTopic::new(Framing::Bare);
    topic.register_record(2, "Renamed", &[("id", "int")]);
    topic.append(2, &[2]);
    assert_eq!(format_column(&topic.fixture.read_batches().unwrap(), "id"), ["1", "2"]);
}
