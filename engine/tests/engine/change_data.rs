//! Flattened change events in scans and streams.

use colstream_codec::Cdc;
use colstream_engine::{ScanRequest, testing::Message};

use crate::support::{Fixture, count_rows, format_column, format_payload_fields};

const INSERT: &str = r#"{"before":null,"after":{"id":1,"price":2},"source":{"lsn":1},"op":"c"}"#;
const DELETE: &str = r#"{"before":{"id":1,"price":2.5},"after":null,"source":{"lsn":2},"op":"d"}"#;

fn create_fixture(values: &[&str]) -> Fixture {
    let mut fixture = Fixture::with_json(values);
    fixture.options.set_cdc(Cdc::Debezium);
    fixture
}

#[test]
fn the_snapshot_has_the_flat_schema_and_a_projection_keeps_the_rows() {
    let tombstone = r#"{"schema":null,"payload":null}"#;
    let [insert, delete] = [INSERT, DELETE].map(|payload| format!(r#"{{"schema":null,"payload":{payload}}}"#));
    let fixture = create_fixture(&[&insert, &delete, tombstone]);
    fixture.broker.append(&fixture.partition(0), [Message { value: None, ..Message::new([]) }]);

    let scanner = fixture.create_scanner();
    let schema = scanner.get_output_schema(&scanner.resolve_snapshot().unwrap()).unwrap();
    assert_eq!(format_payload_fields(&schema), "id: Int64, price: Float64");
    let batches = fixture.read_batches().unwrap();
    assert_eq!(batches[0].schema(), schema);
    assert_eq!(format_column(&batches, "price"), ["2.0", "2.5"]);

    for projection in [&[][..], &["__offset"], &["__op", "price"], &["__source.lsn", "__key", "id"]] {
        let batches = fixture.scan(&ScanRequest::default().with_projection(projection.iter().copied())).unwrap();
        assert_eq!(count_rows(&batches), 2);
        let names: Vec<_> = batches[0].schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        assert_eq!(names, projection.iter().map(|path| path.trim_end_matches(".lsn")).collect::<Vec<_>>());
    }
}

#[test]
fn a_stream_starts_on_an_empty_topic_and_widens_both_row_images() {
    let fixture = create_fixture(&[]);
    assert_eq!(count_rows(&fixture.run_micro_batches().unwrap().concat()), 0);
    fixture.append_strings(&[INSERT]);
    assert_eq!(format_column(&fixture.run_micro_batches().unwrap().concat(), "price"), ["2"]);
    fixture.append_strings(&[DELETE]);
    let batches = fixture.run_micro_batches().unwrap().concat();
    assert_eq!(format_column(&batches, "price"), ["2.5"]);
    assert_eq!(format_column(&batches, "__op"), ["d"]);
}
