//! `colstream write`.

use colstream::{Sink, Stop, arrow_array::RecordBatchIterator, arrow_schema::ArrowError};
use colstream_codec::JsonBytes;
use colstream_files::{CsvOptions, Input, LiveBatches, RowReader};

use crate::{
    arguments::Write,
    failure::{Failure, Result},
    log::print_notice,
    progress::ProgressReporter,
    signals,
};

pub(crate) fn run(arguments: &Write) -> Result {
    let mut options = arguments.common.load_options(Some(&arguments.url), None)?;
    let csv = CsvOptions::from_options(&mut options).map_err(Failure::usage)?;
    let bytes = JsonBytes::from_options(&mut options).map_err(Failure::usage)?;
    if let Some(topic) = &arguments.topic {
        options.set("topic", topic);
    }
    if options.has("topic") == arguments.topic_column {
        return Err(Failure::usage("specify either `--topic` or `--topic-column`"));
    }
    let (builder, versions) =
        arguments.common.apply_schema_flags(Sink::builder(&arguments.url).with_options(options))?;
    if !versions.is_empty() {
        return Err(Failure::usage(
            "`write` accepts one `--schema FILE` without an id; the id comes from `schema.registry.url`",
        ));
    }
    let input = Input::open_live(&arguments.file, signals::received_flag())?;
    let mut progress = ProgressReporter::new(Some(input.progress()));
    // A pipe cannot be read again, so a signal ends it and the rows already read are still sent.
    if input.is_live() {
        signals::defer_termination();
    }
    let mut sink = builder.with_stop(Stop::when(signals::is_grace_period_over)).open()?;
    let types = sink.row_types()?;
    let rows = LiveBatches::open(input, |input| RowReader::open(input, arguments.from, &types, &csv, bytes))?;
    let schema = rows.reader().schema();
    let batches = rows.map(|batch| {
        batch
            .inspect(|batch| progress.add(batch.num_rows()))
            .map_err(|error| ArrowError::ExternalError(Failure::from(error).into()))
    });
    let count = sink.write_all(RecordBatchIterator::new(batches, schema))?;
    drop(progress);
    print_notice(&format!("wrote {count} row{}", if count == 1 { "" } else { "s" }));
    Ok(())
}
