//! Encoding rows as messages, with validation by value.

use std::sync::Arc;

use apache_avro::types::Value;
use arrow_array::{
    Array, ArrayRef, Float64Array, Int32Array, Int64Array, NullArray, RecordBatch, StringArray, StructArray,
    TimestampNanosecondArray, UInt64Array,
    builder::{MapBuilder, StringBuilder},
};
use arrow_schema::{DataType, Field};
use colstream_codec::{
    Encoder,
    schema::{AvroSchema, Primitive, WireSchema},
};

use crate::{assert_contains_all, create_builder, decode_batches, encode, format_rows, hex, record_schema};

fn create_batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn string_array<const N: usize>(values: [Option<&str>; N]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn int64_array<const N: usize>(values: [i64; N]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn struct_array(name: &str, column: ArrayRef) -> ArrayRef {
    Arc::new(StructArray::from(create_batch([(name, column)])))
}

#[test]
fn lossy_coercion_fails_with_the_row_index() {
    let symbols = "{'type':'enum','name':'E','symbols':['NEW','DONE']}";
    let millis = "{'type':'long','logicalType':'timestamp-millis'}";
    let nanos = TimestampNanosecondArray::from(vec![1_000_000, 1]);
    let cases: [(_, ArrayRef, _, _); 8] = [
        (symbols, string_array([Some("DONE"), None]), "02", "the value is null"),
        (symbols, string_array([Some("DONE"), Some("??")]), "02", "\"??\" is not a symbol"),
        ("'int'", int64_array([1, 1 << 31]), "02", "out of range for int"),
        ("'long'", Arc::new(UInt64Array::from(vec![1, u64::MAX])), "02", "out of range for long"),
        ("'long'", Arc::new(Float64Array::from(vec![1.0, 1.5])), "02", "would lose precision"),
        ("'double'", int64_array([0, (1 << 53) + 1]), "0000000000000000", "would lose precision"),
        (
            "{'type':'bytes','logicalType':'decimal','precision':4,'scale':2}",
            Arc::new(Float64Array::from(vec![19.99, 0.001])),
            "04 07 cf",
            "would lose precision",
        ),
        (millis, Arc::new(nanos.clone().with_timezone("+02:00")), "02", "would lose precision"),
    ];
    for (ty, column, first, reason) in cases {
        let schema = record_schema(&[("v", ty)]);
        let batch = create_batch([("v", column)]);
        assert_eq!(encode(&schema, &batch.slice(0, 1)).unwrap(), [hex(first)], "{ty}");
        assert_contains_all(encode(&schema, &batch).unwrap_err(), &["row 1: field `v`", reason]);
    }
    assert_contains_all(
        encode(&record_schema(&[("v", millis)]), &create_batch([("v", Arc::new(nanos))])).unwrap_err(),
        &["without a time zone"],
    );
}

#[test]
fn a_default_fills_a_missing_column_and_never_a_null() {
    let schema = record_schema(&[("id", "'int'"), ("tier", "['string','null'],'default':'b'")]);
    assert_eq!(encode(&schema, &create_batch([("id", int64_array([1]))])).unwrap(), [hex("02 00 02 62")]);
    for nulls in [string_array([None]), Arc::new(NullArray::new(1)), Arc::new(Float64Array::from(vec![None]))] {
        assert_eq!(
            encode(&schema, &create_batch([("tier", nulls), ("ID", int64_array([1]))])).unwrap(),
            [hex("02 02")]
        );
    }
    assert_contains_all(
        encode(&schema, &create_batch([("tier", string_array([None]))])).unwrap_err(),
        &["`id`", "no default"],
    );
    assert_contains_all(
        encode(&schema, &create_batch([("id", int64_array([1])), ("extra", int64_array([1]))])).unwrap_err(),
        &["`extra`", "does not declare this field"],
    );
}

#[test]
fn children_of_a_null_struct_are_not_validated() {
    let children: Vec<ArrayRef> = vec![
        Arc::new(Int32Array::from(vec![Some(1), None])),
        string_array([Some(&"a".repeat(200)), Some(&"b".repeat(200))]),
    ];
    let fields = vec![Field::new("x", DataType::Int32, false), Field::new("s", DataType::Utf8, false)];
    let batch =
        create_batch([("p", Arc::new(StructArray::new(fields.into(), children, Some(vec![true, false].into()))))]);
    let schema = WireSchema::from_arrow(batch.schema_ref()).unwrap();
    assert_eq!(encode(&schema, &batch).unwrap(), [[hex("02 02 90 03"), vec![b'a'; 200]].concat(), hex("00")]);
    assert_eq!(encode(&schema, &batch.slice(1, 1)).unwrap(), [hex("00")]);
}

#[test]
fn a_derived_schema_has_unique_names_that_apache_avro_accepts() {
    let batch = create_batch([
        ("bill", struct_array("addr", struct_array("zip", int64_array([1])))),
        ("ship", struct_array("addr", struct_array("city", string_array([Some("c")])))),
        ("unit price", int64_array([2])),
        ("unit_price", int64_array([3])),
        ("1é", struct_array("int", struct_array("x", int64_array([4])))),
    ]);
    let avro = AvroSchema::from_arrow(batch.schema_ref()).unwrap();
    apache_avro::Schema::parse_str(avro.text()).unwrap();
    let schema = WireSchema::Avro(avro);
    let expected = "{'bill':{'addr':{'zip':1}},'ship':{'addr':{'city':'c'}},'unit_price_2':2,'unit_price':3,'_1_':{'int':{'x':4}}}";
    assert_eq!(
        format_rows(&decode_batches(create_builder(&schema, &[]), encode(&schema, &batch).unwrap()).unwrap()),
        [expected]
    );
    let values = Encoder::new(&schema).unwrap().to_avro_values(&batch).unwrap();
    assert!(
        matches!(&values[..], [Some(Value::Record(fields))] if fields[2] == ("unit_price_2".into(), Value::Long(2)))
    );
}

#[test]
fn only_reserved_columns_are_extracted_as_metadata() {
    let mut properties = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for value in [Some("v"), None] {
        properties.keys().append_value("k");
        properties.values().append_option(value);
        properties.append(true).unwrap();
    }
    let batch = create_batch([
        ("__key", string_array([Some("a"), None])),
        ("__deleted", int64_array([1, 2])),
        ("__eventTime", Arc::new(TimestampNanosecondArray::from(vec![1_999_999, -1]).with_timezone("UTC"))),
        ("__messageProperties", Arc::new(properties.finish())),
        ("__topic", string_array([Some("t"), Some("u")])),
        ("__messageId", int64_array([0, 0])),
        ("__publishTime", int64_array([0, 0])),
        ("__offset", int64_array([0, 0])),
    ]);
    let schema = WireSchema::from_arrow(batch.schema_ref()).unwrap();
    assert_eq!(schema, WireSchema::Primitive(Primitive::Int64));
    let mut encoder = Encoder::new(&schema).unwrap();
    let metadata = encoder.encode(&batch).unwrap().metadata;
    assert!(metadata.keys.as_ref().unwrap().iter().eq([Some(&b"a"[..]), None]));
    assert_eq!(metadata.event_times.as_ref().unwrap().values(), &[1, -1]);
    assert_eq!(metadata.topics.as_ref().unwrap().value(1), "u");
    assert_contains_all(metadata.properties().unwrap_err(), &["row 1", "\"k\" is null"]);
    assert_eq!(encoder.encode(&batch.slice(0, 1)).unwrap().metadata.properties().unwrap().unwrap().len(), 1);
    assert_contains_all(
        encoder.encode(&create_batch([("v", int64_array([1])), ("__key", int64_array([1]))])).unwrap_err(),
        &["`__key`", "string or binary"],
    );
}

#[test]
fn rows_are_counted_across_batches_and_items_within_their_list() {
    let schema = record_schema(&[("l", "{'type':'array','items':'int'}")]);
    let lists = arrow_array::ListArray::from_iter_primitive::<arrow_array::types::Int64Type, _, _>([
        Some(vec![Some(1)]),
        Some(vec![Some(2), None]),
    ]);
    let batch = create_batch([("l", Arc::new(lists))]);
    let mut encoder = Encoder::new(&schema).unwrap();
    encoder.encode(&batch.slice(0, 1)).unwrap();
    assert_contains_all(encoder.encode(&batch).unwrap_err(), &["row 2: field `l[1]`"]);
}

#[test]
fn the_writer_schema_is_reused_only_if_the_columns_match() {
    let schema = record_schema(&[("e", "{'type':'enum','name':'E','symbols':['A']}"), ("n", "'int'"), ("m", "'int'")]);
    let batch = decode_batches(create_builder(&schema, &[("tombstones", "keep")]), [[0, 0, 0]]).unwrap().remove(0);
    assert_eq!(WireSchema::from_arrow(batch.schema_ref()).unwrap(), schema);
    assert_contains_all(
        AvroSchema::from_arrow(batch.project(&[0, 1]).unwrap().schema_ref()).unwrap().text(),
        &["topLevelRecord"],
    );
}
