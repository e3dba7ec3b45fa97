//! `colstream lag`.

use crate::{
    arguments::{Lag, ReportFormat},
    failure::Result,
    log::print_notice,
    report::{print_json, print_table, print_text},
};

const COLUMNS: [(&str, &str); 5] =
    [("topic", "topic"), ("partition", "partition"), ("position", "start"), ("end", "end"), ("lag", "messageCount")];

pub(crate) fn run(arguments: &Lag) -> Result {
    let builder = arguments.settings.create_source_builder(&arguments.url, &arguments.topic)?;
    let report = match (&arguments.checkpoint, &arguments.group) {
        (Some(checkpoint), _) => colstream_jobs::measure_checkpoint_lag(builder, checkpoint)?,
        (None, group) => builder.open()?.scanner().measure_group_lag(group.as_deref().unwrap_or_default())?,
    };
    if let [first, others @ ..] = &report.untracked_partitions[..] {
        print_notice(&format!("the lag omits {first} and {} more, in which the job has no position", others.len()));
    }
    if let ReportFormat::Json = arguments.to {
        return print_json(&report);
    }
    print_table(&report.partitions, &COLUMNS)?;
    let lag = report.lag;
    print_text(&if report.is_estimate {
        format!("Total lag in messages: ~{lag} (an estimate)\n")
    } else {
        format!("Total lag in messages: {lag}\n")
    })
}
