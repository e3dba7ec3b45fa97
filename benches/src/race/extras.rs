//! Additional benchmarks: single-message decoding, and projection, interleaved versions and malformed messages.

use std::{hint::black_box, time::Duration};

use anyhow::{Result, ensure};
use arrow_array::{Array, BinaryArray};
use colstream_codec::{DecoderBuilder, Framing, Mode, SchemaId};
use colstream_schema::{Format, KeyValueEncoding, KeyValueSchema, WireSchema};

use super::{Outcome, Work, avro::create_peer_decoder, measure};
use crate::{
    Case,
    shapes::{self, Shape},
};

/// Decodes one Avro message for each call, with batches of 1,024 rows and of one row.
pub fn run_single_messages(case: &Case, min_duration: Duration) -> Result<Vec<(&'static str, Outcome)>> {
    let WireSchema::Avro(schema) = &case.schema else { return Ok(Vec::new()) };
    let mut outcomes = Vec::new();
    for (variant, batch_rows) in [("one-by-one", 1024), ("batch-of-one", 1)] {
        let messages = case.messages.slice(0, case.messages.len().min(4096));
        let mut ours = case.decoder()?;
        let mut theirs = create_peer_decoder(schema, batch_rows)?;
        let messages = &messages;
        let for_each_message = |decode: &mut dyn FnMut(&[u8], bool) -> Result<()>| {
            (1..)
                .zip(messages.iter().flatten())
                .try_for_each(|(count, message)| decode(message, count % batch_rows == 0 || count == messages.len()))
        };
        let ours: Work<'_> = Box::new(|| {
            for_each_message(&mut |message, is_last| {
                ours.decode_message(Some(message))?;
                if is_last {
                    black_box(ours.flush()?);
                }
                Ok(())
            })
        });
        let theirs: Work<'_> = Box::new(|| {
            for_each_message(&mut |message, is_last| {
                theirs.decode(message)?;
                if is_last {
                    black_box(theirs.flush()?);
                }
                Ok(())
            })
        });
        outcomes.extend(
            measure("decode", messages.len(), min_duration, ours, vec![("arrow-avro", theirs)])?
                .into_iter()
                .map(|outcome| (variant, outcome)),
        );
    }
    Ok(outcomes)
}

/// Decodes the wide shape with 3 of 60 columns projected, with 20 interleaved versions, with 1% malformed messages,
/// and as the value of `KEY_VALUE` pairs.
/// The baseline is colstream's read of all columns in one version.
pub fn run_decoder_features(
    format: Format,
    bytes: usize,
    min_duration: Duration,
) -> Result<Vec<(&'static str, Outcome)>> {
    let Shape::Record(fields) = shapes::wide() else { unreachable!("the wide shape is a record") };
    let version = |len| {
        Case::generate(
            "",
            &Shape::Record(fields[..len].to_vec()),
            format,
            None,
            if len < 60 { bytes / 10 } else { bytes },
        )
    };
    let versions: Vec<_> = (41..=60).map(version).collect();
    let baseline = &versions[19];
    let count = baseline.messages.len();
    let mut rng = fastrand::Rng::with_seed(3);
    let interleaved = (0..count).map(|row| {
        let version = rng.u8(..20);
        let messages = &versions[usize::from(version)].messages;
        Some(
            [
                &[0, 0, 0, 0, version, 0][..5 + usize::from(format == Format::Protobuf)],
                messages.value(row % messages.len()),
            ]
            .concat(),
        )
    });
    let interleaved = interleaved.collect();
    let corrupted = baseline
        .messages
        .iter()
        .flatten()
        .map(|message| Some(if rng.u8(..100) == 0 { &b"ping"[..] } else { message }))
        .collect();
    let mut truncate =
        |message: &[u8]| Some(message[..if rng.u8(..100) == 0 { message.len() / 2 } else { message.len() }].to_vec());
    let truncated = baseline.messages.iter().flatten().map(&mut truncate).collect();
    let to_pair = |value: &[u8]| {
        Some([&[0, 0, 0, 3, b'k', b'e', b'y'], &u32::try_from(value.len()).ok()?.to_be_bytes()[..], value].concat())
    };
    let pairs = baseline.messages.iter().flatten().map(to_pair).collect();
    let pair =
        KeyValueSchema { key: WireSchema::Bytes, value: baseline.schema.clone(), encoding: KeyValueEncoding::Inline };
    let versioned_builder = versions
        .iter()
        .zip(0..)
        .fold(Case::builder(), |builder, (case, id)| builder.with_version(SchemaId::Number(id), case.schema.clone()));
    let latest_builder = || Case::builder().with_schema(baseline.schema.clone());
    let paths: [(_, DecoderBuilder, BinaryArray); 5] = [
        (
            "3-of-60-columns",
            latest_builder().with_columns(["column_6", "column_31", "column_56"]),
            baseline.messages.clone(),
        ),
        ("20-versions", versioned_builder.with_framing(Framing::Confluent), interleaved),
        ("1%-bad", latest_builder().with_mode(Mode::Permissive), corrupted),
        ("1%-truncated", latest_builder().with_mode(Mode::Permissive), truncated),
        ("key-value", Case::builder().with_schema(WireSchema::KeyValue(pair.into())), pairs),
    ];
    let work = |builder: DecoderBuilder, messages| -> Result<Work<'_>> {
        let mut decoder = builder.build()?;
        let case = Case { name: String::new(), variant: None, schema: baseline.schema.clone(), messages };
        Ok(Box::new(move || {
            let mut rows = 0;
            case.decode(&mut decoder, &mut |batch| rows += black_box(batch).num_rows())?;
            ensure!(rows == count, "decoded {rows} rows from {count} messages");
            Ok(())
        }))
    };
    let mut outcomes = Vec::new();
    for (variant, builder, messages) in paths {
        let peers = vec![("plain-read", work(latest_builder(), baseline.messages.clone())?)];
        outcomes.extend(
            measure("decode", count, min_duration, work(builder, messages)?, peers)?
                .into_iter()
                .map(|outcome| (variant, outcome)),
        );
    }
    Ok(outcomes)
}
