//! Writes Parquet in bounded memory, and encodes the columns in parallel.

use std::{cmp::Reverse, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::{
    arrow::{
        ArrowWriter,
        arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves},
    },
    file::{properties::WriterProperties, writer::SerializedFileWriter},
};

use super::{
    Compression,
    parquet::{stored_schema, to_parquet_types},
    writer::FormatWriter,
};
use crate::{Output, error::Cause, parallel};

/// The buffered size at which a row group is closed.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// A dictionary larger than the CPU cache doubles the cost of writing and saves little space.
const DICTIONARY_BYTES: usize = 128 << 10;
/// Each dictionary starts with a table of tens of kilobytes. With more columns, the tables alone would fill a row group.
const MAX_DICTIONARY_COLUMNS: usize = 1000;
const ROW_GROUP_ROWS: usize = 1 << 20;
/// Starting a thread takes longer than encoding fewer values.
const MIN_PARALLEL_VALUES: usize = 10_000;

pub(super) struct ParquetWriter {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    /// The leaf columns of the open row group.
    columns: Vec<ArrowColumnWriter>,
    row_count: usize,
}

impl ParquetWriter {
    pub(super) fn new(output: Output, schema: &Schema, compression: Compression) -> Result<Self, Cause> {
        let schema = Arc::new(stored_schema(schema)?);
        let properties = WriterProperties::builder()
            .set_compression(compression.to_parquet())
            .set_dictionary_enabled(schema.flattened_fields().len() <= MAX_DICTIONARY_COLUMNS)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .build();
        let (file, factory) =
            ArrowWriter::try_new(output, schema.clone(), Some(properties))?.into_serialized_writer()?;
        Ok(Self { file, factory, schema, columns: Vec::new(), row_count: 0 })
    }

    fn close_row_group(&mut self) -> Result<(), Cause> {
        if std::mem::take(&mut self.row_count) == 0 {
            return Ok(());
        }
        let mut row_group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            column.close()?.append_to_row_group(&mut row_group)?;
        }
        row_group.close()?;
        Ok(())
    }
}

impl FormatWriter for ParquetWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Cause> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.row_count == 0 {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let batch = RecordBatch::try_new(self.schema.clone(), to_parquet_types(batch)?.columns().to_vec())?;
        let mut leaves = Vec::with_capacity(self.columns.len());
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            leaves.extend(compute_leaves(field, column)?);
        }
        let thread_count =
            if batch.num_rows() * leaves.len() < MIN_PARALLEL_VALUES { 1 } else { *parallel::CPU_THREAD_COUNT };
        // The largest columns go first, so that the threads finish together.
        let mut tasks: Vec<_> = self.columns.iter_mut().zip(leaves).collect();
        tasks.sort_by_cached_key(|(column, _)| Reverse(column.get_estimated_total_bytes()));
        parallel::try_for_each(tasks.into_iter(), thread_count, |(column, leaf)| column.write(&leaf))?;
        self.row_count += batch.num_rows();
        if self.row_count >= ROW_GROUP_ROWS
            || self.columns.iter().map(ArrowColumnWriter::memory_size).sum::<usize>() >= ROW_GROUP_BYTES
        {
            self.close_row_group()?;
        }
        Ok(())
    }

    fn output(&mut self) -> &mut Output {
        self.file.inner_mut()
    }

    fn buffered_size(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    fn finish(mut self: Box<Self>) -> Result<Output, Cause> {
        self.close_row_group()?;
        Ok(self.file.into_inner()?)
    }
}
