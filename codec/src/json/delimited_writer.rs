//! Writes rows as lines of delimited text, with JSON's notation of numbers and times.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use colstream_schema::{
    JsonSchema,
    definition::{Definition, Type},
};

use super::encode::{EncoderFactory, Style, write_lines};
use crate::{
    Result,
    encode::{CoercedValues, ValidityPrefix, create_sequence_encoder},
};

/// Writes each row as a line of cells. A null is an empty cell, and a string is written as it is, so the caller must
/// quote strings and convert nested columns to strings.
#[derive(Debug, Clone)]
pub struct DelimitedRowWriter {
    definition: Arc<Definition>,
    separator: u8,
}

impl DelimitedRowWriter {
    /// Creates a writer for batches with `schema`.
    pub fn new(schema: &Schema, separator: u8) -> Result<Self> {
        Ok(Self { definition: JsonSchema::for_printing(schema)?.definition().clone(), separator })
    }

    /// Appends one line per row to `out`.
    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let definition = &*self.definition;
        write_lines(definition, batch, out, |rows| {
            let (Type::Record(record), CoercedValues::Record(columns, _)) = (&definition[definition.root()], rows.data)
            else {
                unreachable!("a row is a record")
            };
            let factory = EncoderFactory { definition, style: Style::Cell };
            let cells = record.fields.iter().zip(columns).enumerate().map(|(index, (field, column))| {
                factory.encode_with_prefix(&[self.separator][..index.min(1)], field.ty, column, false)
            });
            create_sequence_encoder(cells.collect(), ValidityPrefix::default())
        })
    }
}
