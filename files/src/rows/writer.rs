//! Writes rows to a file of any format.

use std::io::Write;

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_schema::Schema;
use colstream_codec::JsonRowWriter;

use super::{
    Compression, CsvOptions, RowFormat, csv::CsvWriter, nesting::check_stream_schema, parquet_writer::ParquetWriter,
    table::TableWriter,
};
use crate::{Output, Result, error::Cause, output::ErrorContext, parallel::format_in_parallel};

/// Writes record batches to a file in a [`RowFormat`].
///
/// ```
/// use std::sync::Arc;
///
/// use colstream_files::{
///     CsvOptions, Output, RowFormat, RowWriter,
///     codec::arrow_array::{ArrayRef, Int64Array, RecordBatch},
/// };
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("rows.csv");
/// let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])?;
/// let mut writer = RowWriter::new(Output::create(&path)?, RowFormat::Csv, &batch.schema(), &CsvOptions::default())?;
/// writer.write(&batch)?;
/// writer.finish()?;
/// assert!(std::fs::read_to_string(&path)?.lines().eq(["id", "1", "2"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RowWriter {
    format: Box<dyn FormatWriter>,
    error_context: ErrorContext,
}

/// The writer of one row format.
pub(super) trait FormatWriter: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Cause>;
    fn output(&mut self) -> &mut Output;
    /// Returns the number of bytes that are buffered and not yet written to the output.
    fn buffered_size(&self) -> usize {
        0
    }
    fn finish(self: Box<Self>) -> Result<Output, Cause>;
}

impl RowWriter {
    /// Creates a writer of batches that have `schema`. Returns an error for a binary `format` on a terminal.
    pub fn new(output: Output, format: RowFormat, schema: &Schema, csv: &CsvOptions) -> Result<Self> {
        Self::with_compression(output, format, schema, csv, None)
    }

    /// Like [`Self::new`]. With `None`, Parquet has Snappy and Arrow no compression.
    pub fn with_compression(
        output: Output,
        format: RowFormat,
        schema: &Schema,
        csv: &CsvOptions,
        compression: Option<Compression>,
    ) -> Result<Self> {
        let create_ipc_options = || -> Result<_, Cause> {
            Ok(IpcWriteOptions::default().try_with_compression(compression.unwrap_or(Compression::None).to_ipc()?)?)
        };
        let error_context = output.error_context();
        if matches!(format, RowFormat::Arrow | RowFormat::Parquet) {
            output.reject_terminal()?;
        }
        let create_writer = || -> Result<Box<dyn FormatWriter>, Cause> {
            Ok(match format {
                RowFormat::Table => Box::new(TableWriter::new(output, schema)),
                RowFormat::JsonLines => {
                    Box::new(JsonLinesWriter { writer: JsonRowWriter::new(schema)?, buffers: Vec::new(), output })
                }
                RowFormat::Csv | RowFormat::Parquet if schema.fields().is_empty() => {
                    return Err(
                        "CSV and Parquet cannot store rows that have no columns; write Arrow or JSON lines".into()
                    );
                }
                RowFormat::Csv => Box::new(CsvWriter::new(output, schema, csv)?),
                RowFormat::Arrow if output.path() == "-" => {
                    check_stream_schema(schema)?;
                    Box::new(StreamWriter::try_new_with_options(output, schema, create_ipc_options()?)?)
                }
                RowFormat::Arrow => Box::new(FileWriter::try_new_with_options(output, schema, create_ipc_options()?)?),
                RowFormat::Parquet => {
                    Box::new(ParquetWriter::new(output, schema, compression.unwrap_or(Compression::Snappy))?)
                }
            })
        };
        Ok(Self { format: create_writer().map_err(|cause| error_context.create_error(cause))?, error_context })
    }

    /// Appends the rows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.format.write(batch).map_err(|cause| self.error_context.create_error(cause))
    }

    /// Flushes the buffered bytes. Only Parquet still buffers rows afterwards.
    pub fn flush(&mut self) -> Result<()> {
        self.format.output().flush().map_err(|cause| self.error_context.create_error(cause))
    }

    /// Estimates the size in bytes that the file would have if it were finished now.
    pub(crate) fn size(&mut self) -> u64 {
        self.format.output().bytes_written + self.format.buffered_size() as u64
    }

    /// Writes the footer and publishes the file. A writer that is dropped without this call leaves no file.
    pub fn finish(self) -> Result<()> {
        self.format.finish().map_err(|cause| self.error_context.create_error(cause))?.finish()
    }
}

struct JsonLinesWriter {
    writer: JsonRowWriter,
    buffers: Vec<Vec<u8>>,
    output: Output,
}

impl FormatWriter for JsonLinesWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Cause> {
        let texts = format_in_parallel(batch, &mut self.buffers, |rows, out| self.writer.write(rows, out))?;
        Ok(texts.iter().try_for_each(|text| self.output.write_all(text))?)
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    fn finish(self: Box<Self>) -> Result<Output, Cause> {
        Ok(self.output)
    }
}

/// Arrow's two IPC writers have the same methods but no common trait.
macro_rules! impl_format_writer {
    ($($writer:ident),*) => {$(
        impl FormatWriter for $writer<Output> {
            fn write(&mut self, batch: &RecordBatch) -> Result<(), Cause> {
                Ok(Self::write(self, batch)?)
            }

            fn output(&mut self) -> &mut Output {
                self.get_mut()
            }

            fn finish(self: Box<Self>) -> Result<Output, Cause> {
                Ok(self.into_inner()?)
            }
        }
    )*};
}
impl_format_writer!(StreamWriter, FileWriter);

impl std::fmt::Debug for RowWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowWriter").field("name", &self.error_context.name).finish_non_exhaustive()
    }
}
