//! Avro's binary encoding.
//!
//! A [`Program`] decodes one message at a time and reports detailed errors. A [`TilePlan`] decodes many messages column
//! by column and reports only how many it decoded.

mod encode;
mod from_json;
mod node;
mod reader;
mod row_decoder;
mod row_encoder;
mod tile;
mod to_json;

use std::sync::Arc;

use colstream_schema::{AvroSchema, Column, Table};
pub(crate) use encode::{create_encoder, encode_json_text, is_top_level_bytes};
use node::Node;
use reader::{Reader, Types};
pub(crate) use row_encoder::create_record_writer;
pub(crate) use tile::TilePlan;

use crate::{CodecError, Framing, Result, column::Builder};

/// A compiled decoder from one writer schema to one output schema.
pub(crate) struct Program {
    types: Arc<Types>,
    root: Node,
    read_offset: usize,
    /// Confluent serializes a top-level `bytes` schema without Avro's length prefix.
    is_raw: bool,
}

impl Program {
    pub(crate) fn new(schema: &AvroSchema, table: &Table, column: &Column, framing: Framing) -> Result<Self> {
        let definition = schema.definition();
        let root = Node::new(&table.resolve(definition, column)?, definition, definition.root());
        let is_raw = framing == Framing::Confluent && is_top_level_bytes(definition) && matches!(root, Node::Leaf(_));
        Ok(Self { types: Types::new(definition.clone()).into(), root, read_offset: schema.read_offset(), is_raw })
    }

    #[inline(always)]
    pub(crate) fn decode(&self, message: &[u8], builder: &mut Builder) -> Result<()> {
        if self.is_raw {
            return builder.push_bytes(message);
        }
        let mut reader = Reader::new(message, &self.types);
        reader.take(self.read_offset)?;
        match &self.root {
            Node::Record(record) => row_decoder::read_record(record, &mut reader, builder)?,
            other => row_decoder::read_any(other, &mut reader, builder)?,
        }
        match reader.remaining_len() {
            0 => Ok(()),
            remaining => Err(CodecError::malformed(format_args!(
                "{remaining} trailing bytes after the value; check that the schema is the writer schema"
            ))
            .at_byte(reader.position)),
        }
    }

    pub(crate) fn supports_tiles(&self) -> bool {
        !self.is_raw && self.read_offset == 0
    }
}

/// Finds the boundaries of concatenated Avro values, such as those in a block of an Avro container file.
#[derive(Debug)]
pub struct DatumSplitter(Types);

impl DatumSplitter {
    /// Creates a splitter for values of `schema`.
    pub fn new(schema: &AvroSchema) -> Self {
        Self(Types::new(schema.definition().clone()))
    }

    /// Returns the length in bytes of the first value in `bytes`.
    pub fn measure_first(&self, bytes: &[u8]) -> Result<usize> {
        let mut reader = Reader::new(bytes, &self.0);
        reader.skip(self.0.definition.root(), 0)?;
        Ok(reader.position)
    }
}
