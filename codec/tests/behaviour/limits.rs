//! Batch size limits and message size limits.

use arrow_array::{RecordBatch, cast::AsArray};
use colstream_codec::{
    Decoder, Messages,
    schema::{JsonSchema, WireSchema},
};

use crate::{assert_contains_all, create_builder, decode_batches, decode_one, encode, hex, record_schema};

#[test]
fn excessive_counts_and_depths_are_rejected_when_decoding_and_skipping() {
    let deep = [vec![2; 100_000], vec![0]].concat();
    let cases = [
        ("{'type':'array','items':'null'}", hex("fe ff ff ff ff ff ff ff 7f 00"), "zero-sized items"),
        (
            "{'type':'array','items':{'type':'array','items':'null'}}",
            hex("06 808040 00 808040 00 808040 00 00"),
            "zero-sized items",
        ),
        ("{'type':'array','items':'null'}", hex("80 89 7a 00"), "1024 for each byte"),
        ("{'type':'array','items':'long'}", hex("fe ff ff ff 0f 00"), "invalid item count"),
        ("'bytes'", hex("fe ff ff ff ff ff ff ff 7f"), "invalid length"),
        ("'bytes'", hex("01"), "invalid length"),
        ("'long'", vec![0xff; 11], "64 bits"),
        (
            "{'type':'record','name':'N','fields':[{'name':'next','type':['null','N']}]}",
            deep,
            "nesting depth exceeds the limit",
        ),
    ];
    for (ty, message, expected) in cases {
        for columns in ["v", "id"] {
            assert_contains_all(
                decode_one(&record_schema(&[("id", "'null'"), ("v", ty)]), &[("columns", columns)], &message),
                &[expected],
            );
        }
    }
    let json = WireSchema::Json(JsonSchema::parse(r#"{"properties":{"v":{},"id":{}}}"#).unwrap());
    for columns in ["v", "id"] {
        assert_contains_all(
            decode_one(&json, &[("columns", columns)], format!("{{\"v\":{}", "[".repeat(100_000)).as_bytes()),
            &["nesting depth exceeds the limit"],
        );
    }
}

#[test]
fn the_deepest_schema_does_not_overflow_the_stack() {
    let nest = |inner, level| format!("{{'type':'record','name':'N{level}','fields':[{{'name':'n','type':{inner}}}]}}");
    let fields = [("n", &*(0..198).fold("'int'".to_owned(), nest))];
    let rows = decode_batches(create_builder(&record_schema(&fields), &[]), [[2], [4]]).unwrap().remove(0);
    assert_eq!(encode(&record_schema(&fields), &rows).unwrap(), [[2], [4]]);
    let json = WireSchema::Json(JsonSchema::parse(&crate::record_text(&fields)).unwrap());
    let round_tripped = decode_batches(create_builder(&json, &[]), encode(&json, &rows).unwrap()).unwrap().remove(0);
    assert_eq!(encode(&record_schema(&fields), &round_tripped).unwrap(), [[2], [4]]);
}

#[test]
fn an_oversized_message_is_rejected_even_if_its_bytes_are_skipped() {
    // The pages after the first are never touched.
    let mut message = vec![0; 5 + (1 << 31)];
    message[..5].copy_from_slice(&hex("80 80 80 80 10"));
    let mut decoder =
        create_builder(&record_schema(&[("v", "'bytes'"), ("id", "'null'")]), &[("columns", "id")]).build().unwrap();
    assert_contains_all(decoder.decode_message(Some(&message)).unwrap_err(), &["size exceeds the limit"]);
}

#[test]
fn nulls_that_exceed_the_column_size_limit_are_rejected() {
    let schema =
        record_schema(&[("v", "{'type':'array','items':['null',{'type':'fixed','name':'F','size':16000000}]}")]);
    assert_contains_all(decode_one(&schema, &[], &[hex("d0 0f"), vec![0; 1001]].concat()), &["size exceeds the limit"]);
}

#[test]
fn batches_are_limited_by_rows_and_by_bytes() {
    let rows = |option| {
        decode_batches(create_builder(&WireSchema::Bytes, &[option]), vec![[0; 1000]; 10])
            .unwrap()
            .iter()
            .map(RecordBatch::num_rows)
            .collect::<Vec<_>>()
    };
    assert_eq!(rows(("batchRows", "4")), [4, 4, 2]);
    assert_eq!(rows(("batchBytes", "5000")), [5, 5]);
}

#[test]
fn buffer_reuse_does_not_modify_a_retained_batch() {
    let mut decoder = create_builder(&WireSchema::Bytes, &[]).build().unwrap();
    let mut decode =
        |byte| decoder.decode_all(&mut vec![Some([byte; 100]); 2000].into_iter().collect()).unwrap().remove(0);
    let kept: Vec<_> = (0..9).map(|byte| (byte, decode(byte))).filter(|(byte, _)| byte % 3 == 0).collect();
    for (byte, batch) in kept {
        assert_eq!(batch.column(0).as_binary::<i32>().value_data(), vec![byte; 200_000]);
    }
}

#[test]
fn more_than_2_gib_of_strings_are_split_into_batches() {
    let message = [hex("c0 cf 24"), vec![b'x'; 300_000]].concat();
    let block: Messages = vec![Some(&message); 64].into_iter().collect();
    let schema = record_schema(&[("s", "'bytes'")]);
    let mut decoder: Decoder = create_builder(&schema, &[]).build().unwrap();
    let mut batch_count = 0;
    let mut row_count = 0;
    let mut take = |batch: Option<RecordBatch>| {
        let Some(batch) = batch else { return };
        assert_eq!(batch.column(0).as_binary::<i32>().value_data().len(), 300_000 * batch.num_rows());
        assert_eq!(encode(&schema, &batch.slice(0, 1)).unwrap()[0], message);
        (batch_count, row_count) = (batch_count + 1, row_count + batch.num_rows());
    };
    for mut messages in vec![block; 128] {
        while !messages.is_empty() {
            decoder.decode(&mut messages).unwrap();
            take(decoder.is_full().then(|| decoder.flush().unwrap()).flatten());
        }
    }
    take(decoder.flush().unwrap());
    assert!(batch_count > 1 && row_count == 8192, "{batch_count} batches, {row_count} rows");
}
