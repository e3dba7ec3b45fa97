//! `colstream topics`.

use std::io::{self, IsTerminal};

use colstream::engine::{PartitionReport, Totals};
use colstream_files::escape_control_characters;
use serde::Serialize;

use crate::{
    arguments::{ReportFormat, Topics},
    failure::Result,
    report::{print_estimate_legend, print_json, print_table, print_text},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TopicReport<'a> {
    topic: &'a str,
    partition_count: usize,
    #[serde(flatten)]
    totals: Totals,
}

pub(crate) fn run(arguments: &Topics) -> Result {
    let source = arguments.settings.create_source_builder(&arguments.url, &[])?.open()?;
    let Some(format) = arguments.to.or(io::stdout().is_terminal().then_some(ReportFormat::Table)) else {
        return print_text(
            &source.topics()?.iter().map(|topic| escape_control_characters(&topic.name) + "\n").collect::<String>(),
        );
    };
    let partitions = source.scanner().measure_partitions()?;
    let topics: Vec<_> =
        partitions.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(summarize_topic).collect();
    if let ReportFormat::Json = format {
        return print_json(&topics);
    }
    let columns = [
        ("topic", "topic"),
        ("partitions", "partitionCount"),
        ("messages", "messageCount"),
        ("size", "byteCount"),
        ("last time", "lastTime"),
    ];
    print_table(&topics, &columns)?;
    if topics.iter().any(|topic| topic.totals.is_estimate) { print_estimate_legend() } else { Ok(()) }
}

fn summarize_topic(partitions: &[PartitionReport]) -> TopicReport<'_> {
    TopicReport {
        topic: &partitions[0].partition.topic,
        partition_count: partitions.len(),
        totals: Totals::from_partitions(partitions),
    }
}
