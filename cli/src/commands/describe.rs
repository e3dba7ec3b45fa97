//! `colstream describe`.

use std::fmt::Write;

use colstream::engine::VersionReport;
use colstream_files::escape_control_characters;

use crate::{
    arguments::{Describe, ReportFormat},
    failure::Result,
    report::{print_estimate_legend, print_json, print_table, print_text},
};

const TOTAL_COLUMNS: [(&str, &str); 4] =
    [("messages", "messageCount"), ("size", "byteCount"), ("first time", "firstTime"), ("last time", "lastTime")];

pub(crate) fn run(arguments: &Describe) -> Result {
    let description = arguments.settings.create_source_builder(&arguments.url, &arguments.topic)?.open()?.describe()?;
    if let ReportFormat::Json = arguments.to {
        return print_json(&description);
    }
    let topic_columns = [("topic", "topics"), ("partitions", "partitionCount"), ("format", "format")];
    print_table(&[&description], &[&topic_columns[..], &TOTAL_COLUMNS].concat())?;
    let partition_columns = [("topic", "topic"), ("partition", "partition"), ("start", "start"), ("end", "end")];
    let first_column = usize::from(description.topics.len() == 1);
    print_table(&description.partitions, &[&partition_columns[first_column..], &TOTAL_COLUMNS].concat())?;
    if description.totals.is_estimate {
        print_estimate_legend()?;
    }
    if description.format.as_deref() == Some("confluent") {
        print_text("The values have Confluent's prefix; set `schema.registry.url` to list their schemas\n")?;
    }
    print_versions("Key", &description.key_schema_versions)?;
    print_versions("Value", &description.schema_versions)
}

fn print_versions(side: &str, versions: &[VersionReport]) -> Result {
    let mut text = String::new();
    for VersionReport { label, record_name, added, removed, changed, .. } in versions {
        let heading = format!("{side}, {label}{}", record_name.as_ref().map_or_default(|name| format!(": {name}")));
        let _ = writeln!(text, "\n{}", escape_control_characters(&heading));
        for (sign, fields) in [('+', added), ('-', removed), ('*', changed)] {
            for field in fields {
                let _ = writeln!(text, "  {sign} {}", escape_control_characters(field));
            }
        }
    }
    print_text(&text)
}
