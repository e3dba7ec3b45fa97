//! Compares colstream's code paths with each other: tiled and single-message decoding, projection, and the round trip.

use arrow_array::{RecordBatch, cast::AsArray};
use arrow_schema::DataType;
use colstream_codec::{
    DecoderBuilder, Encoder, JsonRowWriter, Messages, Mode, UnknownFields,
    schema::{Table, TableOptions, WireSchema},
};
use fastrand::Rng;

use crate::{LogicalValue, layouts, rows};

/// The result of decoding a list of messages.
pub(crate) struct Decoded {
    /// The row or the error message for each message.
    pub(crate) rows: Vec<Result<LogicalValue, String>>,
    /// The rows of the valid messages.
    valid_rows: RecordBatch,
}

fn concatenate(batches: &[RecordBatch]) -> RecordBatch {
    arrow_select::concat::concat_batches(batches[0].schema_ref(), batches).unwrap()
}

fn decode_both_ways(builder: &dyn Fn() -> DecoderBuilder, messages: &[Vec<u8>]) -> RecordBatch {
    let decoder = || builder().with_mode(Mode::Permissive).with_unknown_fields(UnknownFields::Ignore).build().unwrap();
    let tiled = concatenate(&decoder().decode_all(&mut messages.iter().map(Some).collect()).unwrap());
    let mut single = decoder();
    messages.iter().for_each(|message| single.decode_message(Some(message)).unwrap());
    assert_eq!(
        rows(std::slice::from_ref(&tiled)),
        rows(&[single.flush().unwrap().unwrap()]),
        "tiled and single-message decoding differ"
    );
    tiled
}

/// Decodes in tiles and one message at a time, with and without a random projection. All results must match.
pub(crate) fn decode(builder: &dyn Fn() -> DecoderBuilder, messages: &[Vec<u8>], rng: &mut Rng) -> Decoded {
    let mut batch = decode_both_ways(builder, messages);
    let errors = batch.remove_column(batch.num_columns() - 1);
    let reasons = errors.as_struct().column(0).as_string::<i32>();
    let outcome = |(row, value)| if errors.is_valid(row) { Err(reasons.value(row).to_owned()) } else { Ok(value) };
    let outcomes: Vec<_> = rows(std::slice::from_ref(&batch)).into_iter().enumerate().map(outcome).collect();
    let paths: Vec<_> = batch.schema_ref().fields().iter().filter_map(|field| random_path(field, rng)).collect();
    if !paths.is_empty() {
        let select = || builder().with_columns(paths.clone());
        let mut projected = decode_both_ways(&select, messages);
        assert_eq!(&projected.remove_column(projected.num_columns() - 1), &errors, "the errors under {paths:?}");
        let skipping = decode_failing_fast(select(), messages);
        for ((projected, skipping), full) in rows(&[projected]).iter().zip(&skipping).zip(&outcomes) {
            if let Ok(full) = full {
                assert!(is_projection(projected, full), "{paths:?} give {projected:?} of {full:?}");
                assert_eq!(skipping.as_ref(), Some(projected), "skipping against projecting {paths:?}");
            }
        }
    }
    check_unknown_fields(builder, messages, &outcomes);
    let is_valid = outcomes.iter().map(|row| Some(row.is_ok())).collect();
    Decoded { rows: outcomes, valid_rows: arrow_select::filter::filter_record_batch(&batch, &is_valid).unwrap() }
}

/// Returns the row of each valid message under `FAILFAST`, the only mode that skips unprojected values.
fn decode_failing_fast(builder: DecoderBuilder, messages: &[Vec<u8>]) -> Vec<Option<LogicalValue>> {
    let mut decoder = builder.build().unwrap();
    let mut block: Messages = messages.iter().map(Some).collect();
    let mut outcomes = Vec::new();
    while !block.is_empty() {
        let has_failed = decoder.decode(&mut block).is_err();
        outcomes.extend(rows(decoder.flush().unwrap().as_slice()).into_iter().map(Some));
        if has_failed {
            outcomes.push(None);
            block.skip(1);
        }
    }
    outcomes
}

/// `unknownFields=keep` must give the same `__unknown` on both paths, and reject exactly the messages that `ignore` rejects.
fn check_unknown_fields(
    builder: &dyn Fn() -> DecoderBuilder,
    messages: &[Vec<u8>],
    outcomes: &[Result<LogicalValue, String>],
) {
    let tiled_rows = decode_failing_fast(builder().with_unknown_column(), messages);
    let mut single = builder().with_unknown_column().build().unwrap();
    for ((message, tiled), ignoring) in messages.iter().zip(tiled_rows).zip(outcomes) {
        let result = single.decode_message(Some(message));
        assert_eq!(
            rows(single.flush().unwrap().as_slice()).pop(),
            tiled,
            "`__unknown` in tiles against single messages"
        );
        assert_eq!(
            result.is_ok(),
            ignoring.is_ok(),
            "{message:02x?}: `keep` gives {result:?}, `ignore` gives {ignoring:?}"
        );
    }
}

fn random_path(field: &arrow_schema::Field, rng: &mut Rng) -> Option<String> {
    let mut inner = field.data_type();
    while let DataType::List(item) = inner {
        inner = item.data_type();
    }
    match inner {
        DataType::Struct(fields)
            if fields.first().is_some_and(|first| first.name() != "months" && !first.name().starts_with("member"))
                && rng.bool() =>
        {
            Some(format!("{}.{}", field.name(), random_path(&fields[rng.usize(..fields.len())], rng)?))
        }
        _ => rng.bool().then(|| field.name().clone()),
    }
}

fn is_projection(projected: &LogicalValue, full: &LogicalValue) -> bool {
    match (projected, full) {
        (LogicalValue::Map(projected), LogicalValue::Map(full)) => {
            projected.iter().all(|(key, projected)| full.get(key).is_some_and(|full| is_projection(projected, full)))
        }
        (LogicalValue::List(projected), LogicalValue::List(full)) => {
            projected.len() == full.len()
                && projected.iter().zip(full).all(|(projected, full)| is_projection(projected, full))
        }
        _ => projected == full,
    }
}

impl Decoded {
    /// Encodes the valid rows. The result must not depend on the Arrow layout, and must survive a round trip through JSON lines.
    pub(crate) fn encode(&self, schema: &WireSchema, rng: &mut Rng) -> Vec<Vec<u8>> {
        let encode = |batch: &RecordBatch| -> Vec<_> {
            Encoder::new(schema)
                .unwrap()
                .encode(batch)
                .unwrap()
                .payloads
                .iter()
                .map(|payload| payload.unwrap().to_vec())
                .collect()
        };
        let decode = |messages: &[Vec<u8>]| {
            let mut decoder = colstream_codec::Decoder::builder().with_schema(schema.clone()).build().unwrap();
            rows(&decoder.decode_all(&mut messages.iter().map(Some).collect()).unwrap())
        };
        let messages = encode(&self.valid_rows);
        // A few rows take another path than many.
        let many_rows = concatenate(&vec![self.valid_rows.clone(); 70 / messages.len().max(1) + 1]);
        assert_eq!(encode(&many_rows)[..messages.len()], messages, "many rows against few");
        for (row, message) in messages.iter().enumerate().take(8) {
            assert_eq!(&encode(&self.valid_rows.slice(row, 1))[0], message, "one row against several");
        }
        let expected = decode(&messages);
        assert!(expected.iter().eq(self.rows.iter().flatten()), "the round trip: {expected:?} from {:?}", self.rows);
        assert_eq!(decode(&encode(&layouts::randomize_layout(&self.valid_rows, rng))), expected, "other layouts");

        let mut text = Vec::new();
        JsonRowWriter::new(self.valid_rows.schema_ref()).unwrap().write(&self.valid_rows, &mut text).unwrap();
        let mut lines: Messages = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(Some).collect();
        let table = Table::new(schema, &TableOptions::default()).unwrap();
        let mut reader = colstream_codec::Decoder::builder().for_rows(&table).unwrap().build().unwrap();
        assert_eq!(
            decode(&reader.decode_all(&mut lines).unwrap().iter().flat_map(encode).collect::<Vec<_>>()),
            expected,
            "JSON lines"
        );
        messages
    }
}
