//! Benchmarks colstream against other clients on a real broker, where it creates topics named `colstream-race-*`.

#![allow(clippy::cast_precision_loss, reason = "timings")]

mod command;
mod contender;
mod jvm;
mod kafka;
mod latency;
mod pulsar;
#[cfg(feature = "pulsar-crate")]
mod pulsar_crate;
#[cfg(feature = "rdkafka")]
mod rdkafka_crate;
mod scenario;
mod workload;

use std::{num::NonZero, path::PathBuf};

use anyhow::{Context, Result, bail};
use clap::Parser;
use colstream_bench::shapes::{self, Shape};

use crate::scenario::Scenario;

/// The topic of every timed write. It is deleted afterwards; the topics that are read stay for the next run.
const WRITE_TOPIC: &str = "colstream-race-written";

#[derive(Parser)]
struct Arguments {
    /// `kafka://HOST:PORT` or `pulsar://HOST:PORT`.
    url: String,
    /// The number of messages that each client reads or writes.
    #[arg(long, default_value = "5000000")]
    messages: NonZero<usize>,
    /// The number of timed runs of each client. The fastest is reported.
    #[arg(long, default_value = "3")]
    rounds: NonZero<usize>,
    /// The shapes of the messages: those of `race`, or `ad-auction`.
    #[arg(long, default_value = "flat,wide-nullable", value_delimiter = ',')]
    shapes: Vec<String>,
    /// Runs only the lines of the report that contain one of these strings. Ratios are to the first client that runs.
    #[arg(long, default_value = "", value_delimiter = ',')]
    only: Vec<String>,
    /// The jars of the broker's Java client, as `DIR/*`. Kafka requires it.
    #[arg(long)]
    class_path: Option<String>,
    /// An option for the library's reads, as `name=value`.
    #[arg(short = 'o', value_parser = parse_pair)]
    read_options: Vec<(String, String)>,

    /// The scenarios. Shapes other than `flat` run only `plain`.
    #[arg(long, help_heading = "Kafka", default_value = "plain", value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// The `HOST:PORT` of the broker's TLS listener.
    #[arg(long, help_heading = "Kafka", requires = "tls_ca")]
    tls_address: Option<String>,
    /// The PEM file of the authority that signed that listener's certificate.
    #[arg(long, help_heading = "Kafka", requires = "tls_address")]
    tls_ca: Option<String>,
    /// A `colstream` binary, which joins the scenario `plain`.
    #[arg(long, help_heading = "Kafka")]
    command: Option<PathBuf>,
    /// Overrides a property of Java's client, as `name=value`.
    #[arg(short = 'J', help_heading = "Kafka", value_parser = parse_pair)]
    java_properties: Vec<(String, String)>,
    /// Measures only a stream's latency, on this number of messages at one a second.
    #[arg(long, help_heading = "Kafka")]
    latency: Option<NonZero<usize>>,

    /// The URL of the admin API, which `curl` calls to delete the written topics.
    #[arg(long, help_heading = "Pulsar", default_value = "http://127.0.0.1:6651")]
    admin: String,
}

fn parse_pair(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected `name=value`")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn find_shape(name: &str) -> Result<(&'static str, Shape)> {
    let mut candidates = shapes::all().into_iter().chain([("ad-auction", shapes::ad_auction())]);
    candidates.find(|(candidate, _)| *candidate == name).with_context(|| format!("unknown shape `{name}`"))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let shapes = arguments.shapes.iter().map(|name| find_shape(name)).collect::<Result<Vec<_>>>()?;
    match arguments.url.split_once("://") {
        Some(("kafka", servers)) => kafka::run_benchmarks(&arguments, servers, &shapes),
        Some(("pulsar", _)) => pulsar::run_benchmarks(&arguments, &shapes),
        _ => bail!("the URL must start with `kafka://` or `pulsar://`"),
    }
}
