//! JSON. The decoder builds no tape: it predicts the next key and parses each value directly into its column.

mod avro_union;
mod decimals;
mod delimited_reader;
mod delimited_writer;
mod encode;
pub(crate) mod envelope;
mod infer;
mod inferred;
mod leaves;
mod node;
mod number;
mod prediction;
mod program;
mod read;
mod row_encoder;
mod scan;
mod short_scalar;
mod skip;
pub(crate) mod text;
mod unions;
pub(crate) mod unknown;
mod unseen;

pub use delimited_reader::{CellColumn, CellNotation, DelimitedLines};
pub use delimited_writer::DelimitedRowWriter;
pub use encode::JsonRowWriter;
pub(crate) use encode::{Style, create_encoder, encode_json_text};
pub use infer::JsonLayout;
pub(crate) use infer::{MessageType, Observer};
pub(crate) use inferred::InferredSchema;
pub use inferred::SchemaEvolution;
pub(crate) use node::Dialect;
pub(crate) use program::Program;
pub(crate) use row_encoder::create_record_writer;

use crate::Result;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The encoding of bytes in a JSON string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonBytes {
    /// Base64, which the Java and Go clients write.
    Base64,
    /// The bytes interpreted as UTF-8, which Pulsar's Python client writes.
    Text,
}

impl JsonBytes {
    /// Removes the option `jsonBytes` from `options` and parses it.
    pub fn from_options(options: &mut colstream_schema::Options) -> Result<Option<Self>> {
        Ok(options.take_choice("jsonBytes", &[("base64", Self::Base64), ("text", Self::Text)])?)
    }
}
