//! Verifies that colstream and its peers produce the same values, then times them alternately on one thread.

mod avro;
pub mod event_types;
pub mod extras;
mod json;
mod protobuf;
mod report;

pub use avro::create_peer_decoder;
pub use report::Report;
use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use arrow_array::{Array, BinaryArray, RecordBatch};
use colstream_codec::{Encoder, Messages};
use colstream_oracles::{LogicalValue, rows};
use colstream_schema::WireSchema;

use crate::Case;

/// The result of comparing one peer with colstream.
#[derive(Debug)]
pub struct Outcome {
    /// `decode` or `encode`.
    pub op: &'static str,
    /// The peer.
    pub peer: &'static str,
    /// The peer's time divided by colstream's.
    pub ratio: f64,
    /// colstream's time for one message, in nanoseconds.
    pub ns_per_message: f64,
}

/// One timed run of an implementation over an entire input.
type Work<'a> = Box<dyn FnMut() -> Result<()> + 'a>;
/// Decodes an entire input, and calls the callback with each batch.
type Decode<'a> = Box<dyn FnMut(&mut dyn FnMut(RecordBatch)) -> Result<()> + 'a>;
/// Encodes one batch. If a vector is passed, it also appends each message to it.
type Encode<'a> = Box<dyn FnMut(&RecordBatch, Option<&mut Vec<Vec<u8>>>) -> Result<()> + 'a>;

/// The peers of one input.
#[derive(Default)]
struct Peers<'a> {
    decode: Vec<(&'static str, Work<'a>)>,
    encode: Vec<(&'static str, Work<'a>)>,
}

/// colstream's rows for an input, which every peer is compared with.
struct Baseline<'a> {
    case: &'a Case,
    rows: Vec<LogicalValue>,
}

/// Benchmarks one input. Each implementation runs for at least `min_duration`, and its fastest round is reported.
pub fn run(case: &Case, min_duration: Duration) -> Result<Vec<Outcome>> {
    let mut decoder = case.decoder()?;
    let mut batches = Vec::new();
    case.decode(&mut decoder, &mut |batch| batches.push(batch))?;
    let baseline = Baseline { case, rows: rows(&batches) };
    let mut peers = Peers::default();
    let mut encode = create_encoder(case)?;
    baseline.check_encoder("colstream", &mut encode, &batches)?;
    let added = match &case.schema {
        WireSchema::Avro(schema) => avro::add_peers(schema, &baseline, &mut peers),
        WireSchema::Json(_) => json::add_peers(&decoder.schema(), &baseline, &mut peers),
        WireSchema::Protobuf(schema) => protobuf::add_peers(schema, &baseline, &mut peers),
        _ => bail!("only Avro, JSON and Protobuf have peers"),
    };
    added?;
    let copy = || -> Work<'_> {
        Box::new(|| {
            case.chunks().for_each(|chunk| drop(black_box(get_value_bytes(&chunk).to_vec())));
            Ok(())
        })
    };
    peers.decode.push(("copy", copy()));
    peers.encode.push(("copy", copy()));
    drop(baseline);
    let count = case.messages.len();
    let mut outcomes = measure(
        "decode",
        count,
        min_duration,
        Box::new(|| Ok(case.decode(&mut decoder, &mut |batch| drop(black_box(batch)))?)),
        peers.decode,
    )?;
    if case.variant.is_none() {
        outcomes.extend(measure(
            "encode",
            count,
            min_duration,
            Box::new(|| batches.iter().try_for_each(|batch| encode(batch, None))),
            peers.encode,
        )?);
    }
    Ok(outcomes)
}

fn get_value_bytes(chunk: &BinaryArray) -> &[u8] {
    let offsets = chunk.offsets();
    &chunk.value_data()[offsets[0].unsigned_abs() as usize..offsets[chunk.len()].unsigned_abs() as usize]
}

fn create_encoder<'a>(case: &Case) -> Result<Encode<'a>> {
    let mut encoder = Encoder::new(&case.schema)?;
    Ok(Box::new(move |batch, output| {
        let payloads = black_box(encoder.encode(batch)?.payloads);
        if let Some(output) = output {
            output.extend(payloads.iter().flatten().map(<[u8]>::to_vec));
        }
        Ok(())
    }))
}

fn measure<'a>(
    op: &'static str,
    count: usize,
    min_duration: Duration,
    ours: Work<'a>,
    peers: Vec<(&'static str, Work<'a>)>,
) -> Result<Vec<Outcome>> {
    const ROUNDS: u32 = 5;
    let mut contenders: Vec<_> =
        [("", ours)].into_iter().chain(peers).map(|(name, work)| (name, work, Duration::MAX, Duration::ZERO)).collect();
    for round in 1..=ROUNDS {
        // colstream and the main peer run in every round. A very slow peer skips some rounds.
        for (index, (_, work, best, elapsed_total)) in contenders.iter_mut().enumerate() {
            let mut must_run = index < 2;
            while std::mem::take(&mut must_run) || *elapsed_total < min_duration * round / ROUNDS {
                let start = Instant::now();
                work()?;
                (*best, *elapsed_total) = (start.elapsed().min(*best), *elapsed_total + start.elapsed());
            }
        }
    }
    let ours = contenders[0].2.as_secs_f64();
    Ok(contenders[1..]
        .iter()
        .map(|(peer, _, best, _)| Outcome {
            op,
            peer,
            ratio: best.as_secs_f64() / ours,
            ns_per_message: ours * 1e9 / count as f64,
        })
        .collect())
}

impl Baseline<'_> {
    fn check(&self, implementation: &str, theirs: &[LogicalValue]) -> Result<()> {
        ensure!(
            theirs.len() == self.rows.len(),
            "{implementation} produced {} rows for `{}`; expected {}",
            theirs.len(),
            self.case.name,
            self.rows.len()
        );
        match self
            .rows
            .iter()
            .zip(theirs)
            .enumerate()
            .find_map(|(row, (ours, theirs))| Some((row, find_difference(ours, theirs, &self.case.schema)?)))
        {
            Some((row, difference)) => {
                bail!("{implementation} differs from colstream in row {row} of `{}`: {difference:.300}", self.case.name)
            }
            None => Ok(()),
        }
    }

    fn check_encoder(&self, implementation: &str, encode: &mut Encode<'_>, batches: &[RecordBatch]) -> Result<()> {
        let mut messages = Vec::new();
        batches.iter().try_for_each(|batch| encode(batch, Some(&mut messages)))?;
        let decoded = self.case.decoder()?.decode_all(&mut messages.iter().map(Some).collect::<Messages>())?;
        self.check(&format!("the encoder of {implementation}"), &rows(&decoded))
    }
}

/// Describes the first difference between two values. A UUID may be a string or bytes, and ptars has no extensions or defaults.
fn find_difference(ours: &LogicalValue, theirs: &LogicalValue, schema: &WireSchema) -> Option<String> {
    let is_protobuf = matches!(schema, WireSchema::Protobuf(_));
    let has_defaults = matches!(schema, WireSchema::Protobuf(schema) if schema.message().parent_file().syntax() == prost_reflect::Syntax::Proto2);
    match (ours, theirs) {
        _ if ours == theirs => None,
        (
            LogicalValue::Bool(_) | LogicalValue::Int(_) | LogicalValue::Float(_) | LogicalValue::Bytes(_),
            LogicalValue::Null,
        ) if has_defaults => None,
        (LogicalValue::Map(ours), LogicalValue::Map(theirs)) if is_protobuf || ours.len() == theirs.len() => {
            theirs.iter().find_map(|(key, theirs)| {
                let name = if let LogicalValue::Bytes(name) = key {
                    String::from_utf8_lossy(name).into_owned()
                } else {
                    format!("{key:?}")
                };
                Some(format!(
                    "{name}: {}",
                    ours.get(key).map_or(Some("missing from colstream's row".to_owned()), |ours| find_difference(
                        ours, theirs, schema
                    ))?
                ))
            })
        }
        (LogicalValue::List(ours), LogicalValue::List(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).find_map(|(ours, theirs)| find_difference(ours, theirs, schema))
        }
        (LogicalValue::Bytes(text), LogicalValue::Bytes(bytes))
            if apache_avro::Uuid::try_parse_ascii(text).is_ok_and(|uuid| uuid.as_bytes()[..] == bytes[..]) =>
        {
            None
        }
        _ => Some(format!("expected {ours:?}, found {theirs:?}")),
    }
}

impl<'a> Peers<'a> {
    /// Adds a peer that produces Arrow. A peer that rejects the input is skipped with a notice; different values are an error.
    fn add_arrow(
        &mut self,
        name: &'static str,
        baseline: &Baseline<'_>,
        decode: Result<Decode<'a>>,
        encoder: impl FnOnce(&RecordBatch) -> Result<Encode<'a>>,
    ) -> Result<()> {
        let mut batches = Vec::new();
        let mut decode = match decode.and_then(|mut decode| decode(&mut |batch| batches.push(batch)).map(|()| decode)) {
            Ok(decode) => decode,
            Err(error) => return report_skipped(name, "decode", &error),
        };
        baseline.check(name, &rows(&batches))?;
        self.decode.push((name, Box::new(move || decode(&mut |batch| drop(black_box(batch))))));
        let mut encode = match encoder(&batches[0]).and_then(|mut encode| encode(&batches[0], None).map(|()| encode)) {
            Ok(encode) => encode,
            Err(error) => return report_skipped(name, "encode", &error),
        };
        if let Err(difference) = baseline.check_encoder(name, &mut encode, &batches) {
            return report_skipped(name, "encode", &difference);
        }
        self.encode.push((name, Box::new(move || batches.iter().try_for_each(|batch| encode(batch, None)))));
        Ok(())
    }
}

#[expect(clippy::unnecessary_wraps, reason = "callers return its result")]
fn report_skipped(peer: &str, op: &str, error: &anyhow::Error) -> Result<()> {
    eprintln!("{peer} cannot {op} this input, and is skipped: {error}");
    Ok(())
}
