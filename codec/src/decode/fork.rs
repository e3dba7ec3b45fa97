//! Copies of a decoder, which decode consecutive parts of one input on other threads.

use super::Decoder;
use crate::Result;

impl Decoder {
    /// Returns a decoder with the same schemas and options, and no rows.
    pub fn fork(&self) -> Result<Self> {
        let mut fork = Self::new(self.catalog.clone(), self.batch.metadata_fields().clone())?;
        if self.has_unknown_column() {
            fork.add_unknown_column()?;
        }
        Ok(fork)
    }

    /// Takes over the counters of a flushed `fork`, as if this decoder had consumed its messages.
    ///
    /// Returns false if those messages changed the schemas of `fork`. The caller must then discard it and its batches.
    pub fn join(&mut self, fork: &mut Self) -> bool {
        if fork.has_new_schemas || fork.batch.schema != self.batch.schema {
            return false;
        }
        self.consumed_count += std::mem::take(&mut fork.consumed_count);
        self.dropped_count += std::mem::take(&mut fork.dropped_count);
        self.batch.unknown.conflict_count += std::mem::take(&mut fork.batch.unknown.conflict_count);
        true
    }

    /// Returns true if a flush would return rows.
    pub fn has_buffered_rows(&self) -> bool {
        self.pending_batch.is_some() || self.batch.payload.len() > 0
    }

    /// Returns the option `batchRows`.
    pub fn max_batch_rows(&self) -> usize {
        self.catalog.options.batch_rows
    }
}
