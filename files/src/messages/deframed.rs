//! Removes the outer framing from the messages of a file.

use colstream_codec::{DeframeOptions, Deframer, Messages, SchemaId};
use colstream_schema::WireSchema;

use super::BLOCK_BYTES;
use crate::error::Cause;

pub(super) struct Deframed {
    pub(super) deframer: Deframer,
    schemas: Vec<(Option<SchemaId>, WireSchema)>,
    /// A block whose values exceed one block.
    pending: Option<Messages>,
}

impl Deframed {
    pub(super) fn new(options: DeframeOptions, schemas: Vec<(Option<SchemaId>, WireSchema)>) -> Self {
        Self { deframer: Deframer::new(options).with_target_bytes(BLOCK_BYTES), schemas, pending: None }
    }

    /// Returns the next values. It calls `read_block` if no messages remain.
    pub(super) fn next_block(
        &mut self,
        read_block: impl FnOnce() -> Result<Option<Messages>, Cause>,
    ) -> Result<Option<Messages>, Cause> {
        if self.pending.as_ref().is_none_or(Messages::is_empty) {
            self.pending = read_block()?;
        }
        let Some(messages) = &mut self.pending else { return Ok(None) };
        Ok(Some(self.deframer.deframe_with_schemas(messages, &self.schemas)?))
    }
}
