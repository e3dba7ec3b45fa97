//! Saves the messages of a built-in shape for the Python benchmarks, and times the equivalent Rust call.

#![allow(clippy::cast_precision_loss, reason = "a count of messages")]

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use arrow_array::{Array, LargeBinaryArray};
use clap::Parser;
use colstream_bench::{Case, shapes};
use colstream_codec::{Decoder, Messages};
use colstream_files::{MessageWriter, Output};
use colstream_schema::{Format, WireSchema};

/// Writes the files `schema` and `messages`, and prints the best time of `decode_all` in nanoseconds for each message.
#[derive(Parser)]
struct Arguments {
    shape: String,
    /// avro, json or protobuf, whose schema is then a descriptor set.
    format: String,
    megabytes: usize,
    directory: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { shape, format, megabytes, directory } = Arguments::parse();
    let (name, shape) = [shapes::all(), shapes::extreme()]
        .concat()
        .into_iter()
        .find(|(name, _)| *name == shape)
        .context("unknown shape")?;
    let format = Format::ALL
        .into_iter()
        .find(|candidate| candidate.name() == format)
        .context("unknown format; expected avro, json or protobuf")?;
    let case = Case::generate(name, &shape, format, None, megabytes << 20);
    let schema = match &case.schema {
        WireSchema::Protobuf(schema) => schema.message().parent_pool().encode_to_vec(),
        // The Avro schema of the same shape serves as a Pulsar JSON definition.
        WireSchema::Json(_) => {
            Case::generate(name, &shape, Format::Avro, None, 0).schema.to_text().context("no text")?.1.into_bytes()
        }
        other => other.to_text().context("the schema has no text")?.1.into_bytes(),
    };
    std::fs::write(directory.join("schema"), schema)?;
    let mut writer = MessageWriter::open(Output::create(&directory.join("messages"))?)?;
    writer.write(&case.messages.iter().collect::<LargeBinaryArray>())?;
    writer.finish()?;

    let mut best = f64::MAX;
    for _ in 0..10 {
        let start = Instant::now();
        let mut decoder = Decoder::builder().with_schema(case.schema.clone()).build()?;
        let batches = decoder.decode_all(&mut Messages::from(&case.messages))?;
        best = best.min(start.elapsed().as_secs_f64());
        drop(batches);
    }
    println!("{}", best * 1e9 / case.messages.len() as f64);
    Ok(())
}
