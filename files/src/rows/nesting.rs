//! Deeply nested schemas in Arrow's IPC encoding, which Parquet files embed too.
//!
//! By default, arrow-ipc reads only about 60 levels.

use arrow_ipc::{
    convert::{try_fb_to_schema, try_schema_from_ipc_buffer},
    root_as_message_with_opts,
};
use arrow_schema::Schema;
use base64::{Engine, prelude::BASE64_STANDARD};
use colstream_schema::limits::MAX_NESTING;
use flatbuffers::VerifierOptions;
use parquet::{
    arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema},
    file::metadata::ParquetMetaData,
};

use crate::error::Cause;

/// A map takes two levels, and the message that encloses the schema takes a few.
pub(super) const MAX_IPC_DEPTH: usize = 2 * MAX_NESTING + 16;
/// The continuation marker and the length that precede a message.
const PREFIX_BYTES: usize = 8;

/// Returns the Arrow schema in the metadata of a Parquet file, if it has a valid one.
pub(super) fn read_embedded_schema(metadata: &ParquetMetaData) -> Option<Schema> {
    let pairs = metadata.file_metadata().key_value_metadata()?;
    let encoded = pairs.iter().find(|pair| pair.key == ARROW_SCHEMA_META_KEY)?.value.as_ref()?;
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    let options = VerifierOptions { max_depth: MAX_IPC_DEPTH, ..VerifierOptions::default() };
    let message = root_as_message_with_opts(&options, bytes.get(PREFIX_BYTES..)?).ok()?;
    try_fb_to_schema(message.header_as_schema()?).ok()
}

/// Returns an error if a stream with `schema` could not be read. The stream reader has no option for the depth.
pub(super) fn check_stream_schema(schema: &Schema) -> Result<(), Cause> {
    let bytes = BASE64_STANDARD.decode(encode_arrow_schema(schema))?;
    if try_schema_from_ipc_buffer(&bytes).is_err() {
        return Err("the columns nest deeper than the limit of about 60 levels that readers of an Arrow stream have; \
            write an Arrow file, Parquet or JSON lines"
            .into());
    }
    Ok(())
}
