//! Reads Parquet in bounded memory, and converts the types that it lacks.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray, BooleanArray, RecordBatch, RecordBatchReader};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::{
    arrow::ArrowWriter,
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    file::{metadata::ParquetMetaDataReader, reader::ChunkReader},
};

use super::nesting::read_embedded_schema;
use crate::{Input, error::Cause};

const BATCH_BYTES: i64 = 16 << 20;

pub(crate) fn open(input: Input) -> Result<Box<dyn RecordBatchReader + Send>, Cause> {
    let file = input.into_file()?;
    let metadata = read_metadata(&file)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let row_bytes = |group: &parquet::file::metadata::RowGroupMetaData| {
        let bytes: i64 = group
            .columns()
            .iter()
            .map(|column| column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size()))
            .sum();
        bytes / group.num_rows().max(1)
    };
    let max_row_bytes = builder.metadata().row_groups().iter().map(row_bytes).max().unwrap_or(0);
    let schema = builder.schema().clone();
    let batch_size = usize::try_from((BATCH_BYTES / max_row_bytes.max(1)).clamp(1, 8192))?;
    // The reader's schema omits the metadata, which contains the wire schema.
    Ok(Box::new(arrow_array::RecordBatchIterator::new(builder.with_batch_size(batch_size).build()?, schema)))
}

fn read_metadata(file: &impl ChunkReader) -> Result<ArrowReaderMetadata, Cause> {
    let footer = Arc::new(ParquetMetaDataReader::new().parse_and_finish(file)?);
    Ok(ArrowReaderMetadata::try_new(footer.clone(), ArrowReaderOptions::new()).or_else(|error| {
        let schema = read_embedded_schema(&footer).ok_or(error)?;
        ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(schema.into()))
    })?)
}

pub(crate) fn read_schema(file: Vec<u8>) -> Result<SchemaRef, Cause> {
    Ok(read_metadata(&bytes::Bytes::from(file))?.schema().clone())
}

/// Returns a file with no rows.
pub(crate) fn encode_schema(schema: Schema) -> Result<Vec<u8>, Cause> {
    Ok(ArrowWriter::try_new(Vec::new(), schema.into(), None)?.into_inner()?)
}

/// Returns the schema that a Parquet file of such batches has.
pub(crate) fn stored_schema(schema: &Schema) -> colstream_codec::Result<Schema> {
    Ok(Arc::unwrap_or_clone(to_parquet_types(&RecordBatch::new_empty(schema.clone().into()))?.schema()))
}

/// Parquet supports neither an empty struct nor `FixedSizeBinary(0)`. They become Boolean (true where not null) and Binary.
pub(super) fn to_parquet_types(batch: &RecordBatch) -> colstream_codec::Result<RecordBatch> {
    colstream_codec::rewrite_batch(batch, |_, _, array| {
        let nulls = array.nulls().cloned();
        Ok(match array.data_type() {
            DataType::Struct(fields) if fields.is_empty() => {
                Arc::new(BooleanArray::new(BooleanBuffer::new_set(array.len()), nulls))
            }
            DataType::FixedSizeBinary(0) => {
                Arc::new(BinaryArray::try_new(OffsetBuffer::new_zeroed(array.len()), Vec::<u8>::new().into(), nulls)?)
            }
            _ => array,
        })
    })
}
