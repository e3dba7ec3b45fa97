//! Several threads must give the rows, the counts and the errors of one.

use std::sync::Arc;

use arrow_select::concat::concat_batches;
use colstream_files::{
    ParallelDecoder,
    codec::{
        Decoder, Encoder, Messages, Mode,
        arrow_array::{ArrayRef, Int64Array, RecordBatch},
        schema::WireSchema,
    },
    encode_in_parallel,
};

const COUNT: usize = 60_000;

fn create_decoder(mode: Mode) -> Decoder {
    let schema = WireSchema::parse(r#"{"type":"object","properties":{"id":{"type":"integer"}}}"#, None).unwrap();
    Decoder::builder().with_schema(schema).with_mode(mode).build().unwrap()
}

/// Returns the rows, and how many of them were decoded in parallel.
fn decode(decoder: &mut Decoder, mut messages: Messages, thread_count: usize) -> Result<(RecordBatch, usize), String> {
    let mut parallel = ParallelDecoder::with_threads(thread_count);
    let (mut batches, mut parallel_count) = (Vec::new(), 0);
    while !messages.is_empty() {
        let parallel_batches = parallel.decode(decoder, &mut [&mut messages]);
        if parallel_batches.is_empty() {
            decoder.decode(&mut messages).map_err(|error| error.to_string())?;
            batches.extend(decoder.flush().unwrap());
        }
        parallel_count += parallel_batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        batches.extend(parallel_batches);
    }
    let batches: Vec<_> = batches.into_iter().map(|batch| decoder.conform(batch).unwrap()).collect();
    Ok((concat_batches(&decoder.schema(), &batches).unwrap(), parallel_count))
}

#[test]
fn parallel_decoding_matches_sequential_decoding() {
    for (mode, odd_message) in [(Mode::FailFast, "{"), (Mode::DropMalformed, "{"), (Mode::FailFast, r#"{"extra":1}"#)] {
        let to_message = |id| Some(if id == 41_234 { odd_message.to_owned() } else { format!(r#"{{"id":{id:30}}}"#) });
        let messages: Messages = (0..COUNT).map(to_message).collect();
        let (mut sequential, mut parallel) = (create_decoder(mode), create_decoder(mode));
        match (decode(&mut sequential, messages.clone(), 1), decode(&mut parallel, messages, 3)) {
            (Ok((expected, 0)), Ok((rows, 1..))) => assert_eq!(rows, expected),
            (Err(expected), Err(error)) => assert!(error == expected && error.contains("41234"), "{error}"),
            _ => panic!("unexpected outcomes for {odd_message} under {mode:?}"),
        }
        assert_eq!(parallel.dropped_count(), sequential.dropped_count());
    }
}

#[test]
fn buffered_rows_are_not_overtaken() {
    let mut decoder = create_decoder(Mode::FailFast);
    decoder.decode_message(Some(b"{}")).unwrap();
    let messages = (0..COUNT).map(|id| Some(format!(r#"{{"id":{id:30}}}"#))).collect();
    let (rows, parallel_count) = decode(&mut decoder, messages, 2).unwrap();
    assert!(parallel_count > 0 && rows.column(0).is_null(0));
}

#[test]
fn parallel_encoding_keeps_the_order_and_reports_the_first_invalid_row() {
    let schema =
        WireSchema::parse(r#"{"type":"record","name":"R","fields":[{"name":"id","type":"int"}]}"#, None).unwrap();
    let to_batch =
        |ids: Vec<i64>| RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids)) as ArrayRef)]).unwrap();
    let mut ids: Vec<_> = (0..200_000).collect();
    let batch = to_batch(ids.clone());
    let mut encoder = Encoder::new(&schema).unwrap();
    let parts = encode_in_parallel(&mut encoder, &[batch.slice(0, 7), batch.slice(7, 199_993)]).unwrap();
    let expected = Encoder::new(&schema).unwrap().encode(&batch).unwrap().payloads;
    assert!(parts.iter().flat_map(|part| &part.payloads).eq(&expected));

    (ids[150_000], ids[199_999]) = (i64::MAX, i64::MAX);
    let error = encode_in_parallel(&mut encoder, &[to_batch(ids)]).unwrap_err().to_string();
    assert!(error.contains("350000"), "{error}");
}
