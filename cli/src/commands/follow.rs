//! `colstream read` with `--follow` or `--checkpoint`: a stream to a directory, or to one output.

use colstream::{
    ErrorKind, MicroBatch, PipelineError, Source, Stream, TransactionalSink, arrow_schema::SchemaRef, run_pipeline,
};
use colstream_files::{RowFormat, RowWriter};
use colstream_jobs::take_directory_options;
use colstream_schema::Options;

use super::job::run_observed;
use crate::{
    arguments::Read,
    failure::{Failure, Result},
    output::RowOutput,
    progress::ProgressReporter,
    signals,
};

pub(super) fn run(arguments: &Read, options: Options) -> Result {
    if arguments.job.checkpoint.is_some() && !arguments.output.is_stdout() {
        write_directory(arguments, options)
    } else {
        write_output(arguments, options)
    }
}

fn open_source(arguments: &Read, options: Options) -> Result<Source> {
    let builder =
        arguments.common.create_source_builder(&arguments.url, &arguments.range.topic, &arguments.decoding, options)?;
    Ok(builder.with_stop(signals::defer_termination().into()).open()?)
}

fn write_directory(arguments: &Read, mut options: Options) -> Result {
    let out = &arguments.output.out;
    if !out.is_dir() && (out.exists() || RowFormat::from_path(out).is_some()) {
        return Err(Failure::usage("with `--checkpoint`, `--out` must be a directory"));
    }
    let sink_options = take_directory_options(&mut options, arguments.output.to.unwrap_or(RowFormat::Parquet))?;
    let source = open_source(arguments, options)?;
    run_observed(&arguments.job, Some(sink_options.format), ProgressReporter::new(None), |observe| {
        arguments.job.to_job().write_directory(&source, out, &sink_options, observe)?;
        Ok(())
    })
}

fn write_output(arguments: &Read, mut options: Options) -> Result {
    if arguments.output.out.is_dir() {
        return Err(Failure::usage("`--out` is a directory, which requires `--checkpoint`"));
    }
    let mut output = arguments.output.resolve(&mut options)?;
    output.shows_text = arguments.text;
    let source = open_source(arguments, options)?;
    let mut stream = match arguments.job.to_job().open_stream(&source) {
        Err(error) if error.kind() == ErrorKind::Stopped => return Ok(()),
        stream => stream?,
    };
    let progress = ProgressReporter::for_output(None, &arguments.output);
    run_observed(&arguments.job, Some(output.format), progress, |observe| {
        let mut sink = OutputSink { output, writer: None, has_rows: false };
        match run_pipeline(&mut stream, &mut sink, observe) {
            Ok(()) => sink.finish(&source),
            // The rows before the error are kept.
            Err(PipelineError::Stream(error)) => {
                let _ = sink.close_writer();
                Err(error.into())
            }
            Err(PipelineError::Sink(error)) => Err(error),
        }
    })
}

/// One file or standard output. It cannot withhold written rows, so its delivery is at least once.
struct OutputSink<'a> {
    output: RowOutput<'a>,
    writer: Option<(SchemaRef, RowWriter)>,
    has_rows: bool,
}

impl OutputSink<'_> {
    fn close_writer(&mut self) -> Result {
        if let Some((_, writer)) = self.writer.take() {
            writer.finish()?;
        }
        Ok(())
    }

    fn finish(mut self, source: &Source) -> Result {
        // A format with a fixed schema needs its header even if there is no row.
        if !self.has_rows && !self.output.can_change_columns() {
            self.output.create_writer(&source.with_stop(colstream::Stop::default()).schema()?)?.finish()?;
        }
        self.close_writer()
    }
}

impl TransactionalSink for OutputSink<'_> {
    type Error = Failure;

    fn recover(&mut self, _: &mut Stream) -> Result {
        Ok(())
    }

    fn needs_new_transaction(&self, batch: &MicroBatch) -> bool {
        batch.num_rows() > 0
            && self.writer.as_ref().is_some_and(|(schema, _)| schema.fields() != batch.schema().fields())
    }

    fn write(&mut self, batch: &MicroBatch) -> Result {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.needs_new_transaction(batch) {
            self.close_writer()?;
        }
        let (schema, mut writer) = match self.writer.take() {
            Some(open) => open,
            None if self.has_rows && !self.output.can_change_columns() => {
                let message = "the messages have gained columns, and this output has a fixed schema; \
                    restart the read, or write to a directory with `--checkpoint`";
                return Err(Failure::Failed(message.to_owned()));
            }
            None => (batch.schema(), self.output.create_writer(&batch.schema())?),
        };
        for rows in batch.batches() {
            writer.write(&self.output.present_rows(rows)?)?;
        }
        writer.flush()?;
        self.writer = Some((schema, writer));
        self.has_rows = true;
        Ok(())
    }

    /// A Parquet file is unreadable until it is finished, so it is one transaction.
    fn is_commit_due(&mut self) -> bool {
        self.output.format != RowFormat::Parquet
    }

    fn prepare(&mut self) -> Result<Option<String>> {
        if self.output.format == RowFormat::Parquet {
            self.close_writer()?;
        }
        Ok(None)
    }

    fn commit(&mut self) -> Result {
        Ok(())
    }

    fn abort(&mut self) {
        self.writer = None;
    }
}
