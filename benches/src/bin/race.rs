//! Benchmarks colstream against peer libraries.

use std::{num::NonZero, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use arrow_array::{Array, builder::BinaryBuilder};
use clap::Parser;
use colstream_bench::{
    Case,
    race::{self, Report, extras},
    shapes,
};
use colstream_files::{Input, MessageReader, SchemaLoader};
use colstream_schema::Format;

/// Verifies that colstream and its peers produce the same values, and times them. A ratio is the peer's time divided by colstream's.
#[derive(Parser)]
struct Arguments {
    /// The schema of your own messages.
    #[arg(long, requires = "messages")]
    schema: Option<PathBuf>,
    /// Your own message file or JSON lines, instead of the built-in shapes.
    #[arg(long, requires = "schema")]
    messages: Option<PathBuf>,
    /// Only this format: avro, json or protobuf.
    #[arg(long, value_parser = format)]
    format: Option<Format>,
    /// The Protobuf message type.
    #[arg(long)]
    message: Option<String>,
    /// A directory to search for the imports of a .proto file.
    #[arg(short = 'I', long)]
    include: Vec<PathBuf>,
    /// Only the shapes whose name contains this string. With `--extras`, `3-event-types` selects that benchmark.
    #[arg(long, default_value = "")]
    case: String,
    /// Benchmarks single messages, projection, interleaved versions, event types and malformed messages instead.
    #[arg(long)]
    extras: bool,
    /// Benchmarks 1,000 columns, 25 nesting levels and 1 MB messages instead of the typical shapes.
    #[arg(long)]
    extreme: bool,
    /// The maximum number of messages in each input.
    #[arg(long)]
    count: Option<NonZero<usize>>,
    /// Writes a chart of the geometric means to this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// The size of each input. Your own messages are repeated up to it.
    #[arg(long, default_value_t = 4096)]
    kilobytes: usize,
    /// The minimum run time of each implementation, in milliseconds.
    #[arg(long, default_value_t = 200)]
    millis: u64,
    /// Prints a line of JSON for each result.
    #[arg(long)]
    json: bool,
}

const EVENT_TYPES: &str = "3-event-types";

fn format(name: &str) -> Result<Format> {
    Format::ALL.into_iter().find(|format| format.name() == name).context("expected avro, json or protobuf")
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let bytes = arguments.kilobytes << 10;
    let min_duration = Duration::from_millis(arguments.millis);
    let mut report = Report::new(arguments.json);
    let mut run = |case: Case| -> Result<()> {
        let count = arguments.count.map_or(usize::MAX, NonZero::get).min(case.messages.len());
        let case = &Case { messages: case.messages.slice(0, count), ..case };
        let format = case.schema.format().context("only Avro, JSON and Protobuf have peers")?;
        if arguments.extras {
            extras::run_single_messages(case, min_duration)?
                .iter()
                .for_each(|(variant, outcome)| report.add(format, &case.name, Some(variant), outcome));
        } else {
            race::run(case, min_duration)?
                .iter()
                .for_each(|outcome| report.add(format, &case.name, case.variant, outcome));
        }
        Ok(())
    };
    if let Some(case) = load_user_case(&arguments, bytes)? {
        return run(case);
    }
    let shapes = if arguments.extreme { shapes::extreme() } else { shapes::all() };
    let formats =
        || Format::ALL.into_iter().filter(|&format| arguments.format.is_none_or(|requested| requested == format));
    for format in formats().filter(|&format| !arguments.extras || format == Format::Avro) {
        for &variant in if format == Format::Json { &[None, Some("shuffled"), Some("pretty")][..] } else { &[None] } {
            for (name, shape) in shapes.iter().filter(|(name, _)| name.contains(&arguments.case)) {
                run(Case::generate(name, shape, format, variant, bytes))?;
            }
        }
    }
    for format in formats().filter(|_| arguments.extras) {
        let is_selected = |name: &str| name.contains(&arguments.case) || arguments.case == EVENT_TYPES;
        for (name, shape) in shapes.iter().filter(|(name, _)| is_selected(name)) {
            // The JSON sample writes a union as an object, for arrow-json, and a Pulsar JSON definition has no such form.
            if format == Format::Json && name.starts_with("unions") {
                continue;
            }
            race::event_types::run(shape, format, bytes, min_duration)?
                .iter()
                .for_each(|outcome| report.add(format, name, Some(EVENT_TYPES), outcome));
        }
        if arguments.case == EVENT_TYPES {
            continue;
        }
        extras::run_decoder_features(format, bytes, min_duration)?
            .iter()
            .for_each(|(variant, outcome)| report.add(format, "wide-nullable", Some(variant), outcome));
    }
    report.print_means();
    if let Some(path) = &arguments.chart {
        std::fs::write(path, report.chart())?;
    }
    Ok(())
}

fn load_user_case(arguments: &Arguments, bytes: usize) -> Result<Option<Case>> {
    let Some((schema, path)) = arguments.schema.as_ref().zip(arguments.messages.as_ref()) else { return Ok(None) };
    let input = Input::open(path)?;
    let format = arguments.format.or(input.is_json_lines().then_some(Format::Json));
    let mut loader = SchemaLoader::default();
    loader.format = format;
    loader.message.clone_from(&arguments.message);
    loader.include.clone_from(&arguments.include);
    let schema = loader.load(schema)?.schema;
    let mut reader = MessageReader::open(input, schema.format())?;
    let mut blocks = Vec::new();
    while let Some(block) = reader.next_block()? {
        blocks.push(block);
    }
    let all: Vec<_> = blocks.iter().flat_map(|block| block.iter().flatten()).collect();
    let mut messages = BinaryBuilder::new();
    let size: usize = all.iter().map(|message| message.len()).sum();
    ensure!((1..1 << 30).contains(&size), "the messages total {size} bytes; expected 1 byte to 1 GiB");
    (0..bytes.div_ceil(size)).flat_map(|_| &all).for_each(|message| messages.append_value(message));
    let case = Case {
        name: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        variant: None,
        schema,
        messages: messages.finish(),
    };
    ensure!(!case.messages.is_empty(), "`--kilobytes` must be positive");
    Ok(Some(case))
}
