//! Schema inference for schemaless JSON.

use colstream_codec::{Decoder, ErrorKind, JsonLayout, Messages, Mode, SchemaEvolution, SchemaInference};

use crate::{assert_contains_all, decode_batches, format_rows, to_double_quotes};

/// The type of each column, as Arrow prints it.
fn infer_types<T: AsRef<str>>(messages: impl IntoIterator<Item = T>) -> String {
    let all =
        decode_batches(Decoder::builder(), messages.into_iter().map(|message| to_double_quotes(message.as_ref())))
            .unwrap();
    let describe = |field: &arrow_schema::FieldRef| {
        let marker = if field.metadata().get("colstream.json").is_some() { " (JSON)" } else { "" };
        format!("{}: {}{marker}", field.name(), field.data_type())
    };
    all[0].schema_ref().fields().iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_quoted_number_is_a_string_without_a_schema() {
    assert_eq!(infer_types(["{'v':1}", "{'v':'2'}"]), "v: Utf8 (JSON)");
    for (sample, expected) in [(r#"{"v":1}"#, "1"), (r#"{"v":1.5}"#, "1.5")] {
        let builder = Decoder::builder().with_sample(&[Some(sample)].into_iter().collect());
        let mut messages: Messages = [Some(sample), Some(r#"{"v":"2"}"#)].into_iter().collect();
        let rows = format_rows(&builder.build().unwrap().decode_all(&mut messages).unwrap());
        assert_contains_all(&rows[0], &[&format!("{{'v':{expected},")]);
        assert_contains_all(&rows[1], &["{'v':null,'__unknown':", "2"]);
    }
}

#[test]
fn inferred_numeric_types_are_lossless() {
    for (numbers, expected) in [
        (&["1", "-9223372036854775808"][..], "Int64"),
        (&["18446744073709551615", "1"], "UInt64"),
        (&["18446744073709551615", "-1"], "Decimal128(38, 0)"),
        (&["10", "10.5", "0.30000000000000004", "1e-300", "NaN"], "Float64"),
        (&["98765432109876543.21"], "Decimal128(38, 2)"),
        (&["9007199254740993", "0.5"], "Decimal128(38, 1)"),
        (&["1e-400"], "Utf8 (JSON)"),
    ] {
        assert_eq!(infer_types(numbers.iter().map(|number| format!("{{'n':{number}}}"))), format!("n: {expected}"));
    }
}

#[test]
fn every_valid_message_produces_a_row() {
    let decode = |messages: &[&str]| {
        format_rows(&decode_batches(Decoder::builder(), messages.iter().map(|text| to_double_quotes(text))).unwrap())
    };
    assert_eq!(decode(&["{'l':[{'a':1},null]}"]), ["{'l':[{'a':1},null]}"]);
    assert_eq!(decode(&["{'v':{'a':1}}", "{'v':'x'}"]), [r"{'v':'{\'a\':1}'}", r"{'v':'\'x\''}"]);
    assert_eq!(decode(&["[1,2]", "null"]), ["{'value':[1,2]}", "{'value':null}"]);
    assert_eq!(decode(&["{'a':1}", "[2]"]), ["{'a':1,'value':null}", "{'a':null,'value':[2]}"]);
    assert_eq!(decode(&[r"{'s':'\ud800'}"]), [r"{'s':'\'\\ud800\''}"]);
    assert_eq!(decode(&["{'a':1,'__offset':2}"]), [r"{'a':1,'__unknown':'{\'__offset\':2}'}"]);
    assert_eq!(decode(&["{'schema':{'type':'object'},'payload':1}"]), ["{'schema':{'type':'object'},'payload':1}"]);
    assert_eq!(decode(&["{'a':1}", "{'schema':null,'payload':1}"])[1], "{'a':null,'schema':null,'payload':1}");
    let deep = format!("{}{}", "[".repeat(400), "]".repeat(400));
    assert_contains_all(infer_types([deep]), &["value: List(List("]);
}

#[test]
fn a_malformed_message_changes_no_type() {
    let messages = [r#"{"a":1}"#, r#"{"a":"x","b":"#, "123abc"];
    let rows = decode_batches(Decoder::builder().with_mode(Mode::DropMalformed), messages).unwrap();
    assert_eq!(format_rows(&rows), ["{'a':1}"]);
}

#[test]
fn an_object_whose_keys_are_ids_is_a_map() {
    let is_map = |types: String| types.starts_with("m: Map(") && types.contains("Int64");
    assert!(is_map(infer_types((0..9000).map(|id| format!("{{'m':{{'u{id}':{id}}}}}")))));
    assert!(is_map(infer_types(["{'m':{'200':5,'404':1}}"])));
    assert!(is_map(infer_types(["{'m':{'5f0c6d4e-1b2a-4c3d-8e9f-0a1b2c3d4e5f':5}}"])));
    assert!(infer_types(["{'m':{'line1':1,'line2':2}}"]).starts_with("m: Struct("));
    assert!(infer_types((0..9000).map(|id| format!("{{'u{id}':1}}"))).starts_with("value: Map("));
    let wide: Vec<_> = (0..2000).map(|index| format!("'c{index}':1")).collect();
    assert_contains_all(infer_types(vec![format!("{{{}}}", wide.join(",")); 30]), &["c1999: Int64"]);
}

#[test]
fn a_key_in_the_last_message_is_a_column() {
    let messages = std::iter::repeat_n("{'a':1}", 20_000).chain(["{'a':1.5,'b':true}"]);
    assert_eq!(infer_types(messages), "a: Float64, b: Boolean");
}

fn decode_after(sample: &str, evolution: SchemaEvolution, message: &str) -> Result<(String, u64), ErrorKind> {
    let mut inference = SchemaInference::default();
    inference.observe([to_double_quotes(sample).as_bytes()], JsonLayout::Flat);
    let mut decoder =
        Decoder::builder().with_inference(inference, evolution).with_mode(Mode::DropMalformed).build().unwrap();
    let mut messages: Messages = [Some(to_double_quotes(message))].into_iter().collect();
    let rows = decoder.decode_all(&mut messages).map_err(|error| error.kind())?;
    Ok((format_rows(&rows).remove(0).replace(r"\'", "'"), decoder.conflict_count()))
}

#[test]
fn a_fixed_schema_stores_new_keys_as_unknown_and_fails_on_type_widening() {
    let decode = |sample, message| decode_after(sample, SchemaEvolution::Fixed, message);
    assert_eq!(decode("{'a':1}", "{'a':2,'b':3}"), Ok(("{'a':2,'__unknown':'{'b':3}'}".to_owned(), 0)));
    assert_eq!(decode("{'a':null}", "{'a':'x'}"), Ok(("{'a':'x'}".to_owned(), 0)));
    for (sample, message) in
        [("{'a':1}", "{'a':1.5}"), ("{'a':null}", "{'a':1}"), ("{'a':0.5}", "{'a':9007199254740993}")]
    {
        assert_eq!(decode(sample, message), Err(ErrorKind::SchemaChanged));
    }
}

#[test]
fn a_stream_widens_or_moves_the_value_to_unknown() {
    let decode = |sample, message| decode_after(sample, SchemaEvolution::Evolving, message);
    for (sample, message) in [("{'a':1}", "{'a':1.5}"), ("{'a':1}", "{'b':1}"), ("{'a':[]}", "{'a':['x']}")] {
        assert_eq!(decode(sample, message), Err(ErrorKind::SchemaChanged));
    }
    for (sample, value) in [("{'a':{'b':1}}", "'x'"), ("{'a':'x'}", "5"), ("{'a':9007199254740993}", "0.5")] {
        let expected = format!("{{'a':null,'__unknown':'{{'a':{value}}}'}}");
        assert_eq!(decode_after(sample, SchemaEvolution::Evolving, &format!("{{'a':{value}}}")), Ok((expected, 1)));
    }
}
