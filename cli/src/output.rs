//! Where rows are written, in which format, and how their bytes are shown.

use std::{
    fmt::Write,
    io::{self, IsTerminal},
    path::Path,
    sync::Arc,
};

use colstream::{
    arrow_array::{ArrayRef, RecordBatch, StringArray, cast::AsArray},
    arrow_schema::{Schema, SchemaRef},
    format_message_id,
};
use colstream_codec::rewrite_batch;
use colstream_files::{Compression, CsvOptions, Output, RowFormat, RowWriter, check_location};
use colstream_schema::{Options, pulsar};

use crate::{
    arguments::OutputArguments,
    failure::{Failure, Result},
};

/// Returns true if `out` is standard output or a pipe, whose consumer sees rows before the output is finished.
pub(crate) fn is_streamed(out: &Path) -> bool {
    out == "-" || out.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// One output file, or standard output.
pub(crate) struct RowOutput<'a> {
    pub(crate) arguments: &'a OutputArguments,
    pub(crate) format: RowFormat,
    csv: CsvOptions,
    compression: Option<Compression>,
    /// `--text`.
    pub(crate) shows_text: bool,
}

impl OutputArguments {
    pub(crate) fn is_stdout(&self) -> bool {
        self.out == Path::new("-")
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.is_stdout() && io::stdout().is_terminal()
    }

    /// Takes the options of the output's format.
    pub(crate) fn resolve(&self, options: &mut Options) -> Result<RowOutput<'_>> {
        check_location(&self.out, "`--out`")?;
        let Some(format) = self.to.or(self.is_stdout().then_some(RowFormat::Table)).or(RowFormat::from_path(&self.out))
        else {
            return Err(Failure::usage("cannot detect the row format from the extension of `--out`; specify `--to`"));
        };
        let csv = if format == RowFormat::Csv { CsvOptions::from_options(options) } else { Ok(CsvOptions::default()) };
        let compression = Compression::from_options(options, format).map_err(Failure::usage)?;
        Ok(RowOutput { arguments: self, format, csv: csv.map_err(Failure::usage)?, compression, shows_text: false })
    }
}

impl RowOutput<'_> {
    /// Returns true if the schema may change between batches of this output.
    pub(crate) fn can_change_columns(&self) -> bool {
        self.arguments.is_stdout() && matches!(self.format, RowFormat::Table | RowFormat::JsonLines)
    }

    pub(crate) fn create_writer(&self, schema: &SchemaRef) -> Result<RowWriter> {
        let schema = self.present_rows(&RecordBatch::new_empty(schema.clone()))?.schema();
        Ok(RowWriter::with_compression(
            Output::create(&self.arguments.out)?,
            self.format,
            &schema,
            &self.csv,
            self.compression,
        )?)
    }

    /// Converts the binary columns that this output shows as text.
    pub(crate) fn present_rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if (self.format != RowFormat::Table && !self.shows_text) || batch.num_columns() == 0 {
            return Ok(batch.clone());
        }
        let mut fields = batch.schema_ref().fields().to_vec();
        let mut columns = batch.columns().to_vec();
        for (field, column) in fields.iter_mut().zip(&mut columns) {
            match field.name().as_str() {
                pulsar::MESSAGE_ID => {
                    *column = convert_bytes(column, |id| format_message_id(id).unwrap_or_else(|| format_text(id)))
                }
                pulsar::KEY | "key" | "value" if self.shows_text => *column = convert_bytes(column, format_text),
                pulsar::HEADERS | "headers" if self.shows_text => {
                    let headers = RecordBatch::try_new(Schema::new([field.clone()]).into(), vec![column.clone()])?;
                    *column = rewrite_batch(&headers, |_, _, array| Ok(convert_bytes(&array, format_text)))?
                        .column(0)
                        .clone();
                }
                _ => continue,
            }
            Arc::make_mut(field).set_data_type(column.data_type().clone());
        }
        Ok(RecordBatch::try_new(
            Schema::new(fields).with_metadata(batch.schema_ref().metadata().clone()).into(),
            columns,
        )?)
    }
}

/// Returns a column of any other type unchanged.
fn convert_bytes(column: &ArrayRef, format: impl Fn(&[u8]) -> String) -> ArrayRef {
    match column.as_binary_opt::<i32>() {
        Some(values) => Arc::new(values.iter().map(|bytes| bytes.map(&format)).collect::<StringArray>()),
        None => column.clone(),
    }
}

fn format_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}
