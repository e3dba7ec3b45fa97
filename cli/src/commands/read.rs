//! `colstream read`.

use colstream::{ScanRequest, Source, arrow_array::RecordBatchReader};

use super::{follow, report_dropped_messages, write_all};
use crate::{arguments::Read, failure::Result, progress::ProgressReporter, report::print_text};

pub(crate) fn run(arguments: &Read) -> Result {
    let mut options = arguments.common.load_options(Some(&arguments.url), Some(&arguments.decoding))?;
    arguments.range.apply_to_options(&mut options);
    if arguments.job.is_stream() {
        return follow::run(arguments, options);
    }
    let mut output = arguments.output.resolve(&mut options)?;
    output.shows_text = arguments.text;
    let source = arguments
        .common
        .create_source_builder(&arguments.url, &arguments.range.topic, &arguments.decoding, options)?
        .open()?;
    if arguments.count {
        return print_row_count(&source);
    }
    let mut rows = source.read()?;
    let schema = rows.schema();
    let progress = ProgressReporter::for_output(None, &arguments.output);
    write_all(std::iter::from_fn(|| rows.next_batch().transpose()), schema, &output, progress)?;
    report_dropped_messages(rows.dropped_count());
    Ok(())
}

fn print_row_count(source: &Source) -> Result {
    let mut rows = source.scan(&ScanRequest::default().with_projection::<String>([]))?;
    let mut progress = ProgressReporter::new(None);
    let mut row_count = 0;
    while let Some(batch) = rows.next_batch()? {
        row_count += batch.num_rows();
        progress.add(batch.num_rows());
    }
    drop(progress);
    report_dropped_messages(rows.dropped_count());
    print_text(&format!("{row_count}\n"))
}
