//! Groups a producer's messages into batches.
//!
//! A Key_Shared subscription routes a whole entry by the key in the entry's metadata. As in Java, that is the key of
//! the batch's first message.

use std::collections::HashMap;

use crate::wire::{Key, Message};

/// Java's `batcherBuilder`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Batching {
    /// Consecutive messages share a batch, regardless of their keys.
    #[default]
    Sequential,
    /// Each key has its own batch.
    KeyBased,
}

pub(crate) struct Batch {
    /// The encoded key fields of the entry's metadata.
    pub(crate) key_fields: Vec<u8>,
    pub(crate) payload: Vec<u8>,
    pub(crate) message_count: i32,
}

/// The open batches of one producer. The limits apply to their total.
pub(crate) struct Batcher {
    batching: Batching,
    max_bytes: usize,
    /// In the order of their first messages.
    batches: Vec<Batch>,
    /// Under `KeyBased`, the index in `batches` for each value of `key_fields`.
    indexes: HashMap<Vec<u8>, usize>,
    key_buffer: Vec<u8>,
    byte_count: usize,
    message_count: i32,
    /// The capacity to reserve for the next `Sequential` batch.
    capacity: usize,
}

impl Batcher {
    pub(crate) fn new(batching: Batching, max_bytes: usize) -> Self {
        Self {
            batching,
            max_bytes,
            batches: Vec::new(),
            indexes: HashMap::new(),
            key_buffer: Vec::new(),
            byte_count: 0,
            message_count: 0,
            capacity: 0,
        }
    }

    pub(crate) fn message_count(&self) -> i32 {
        self.message_count
    }

    /// Adds `message` unless it would exceed `max_bytes`. After false, call [`take_batches`](Self::take_batches).
    #[inline]
    pub(crate) fn try_add<'p>(&mut self, message: Message<'_, impl Iterator<Item = (&'p [u8], &'p [u8])>>) -> bool {
        let is_open = self.batching == Batching::Sequential && !self.batches.is_empty();
        let index = if is_open { 0 } else { self.open_batch(message.key) };
        let batch = &mut self.batches[index];
        let start = batch.payload.len();
        message.write_to_batch(&mut batch.payload);
        let byte_count = self.byte_count + batch.payload.len() - start;
        if byte_count > self.max_bytes {
            batch.payload.truncate(start);
            return false;
        }
        batch.message_count += 1;
        self.message_count += 1;
        self.byte_count = byte_count;
        true
    }

    /// Closes all batches.
    pub(crate) fn take_batches(&mut self) -> Vec<Batch> {
        if self.batching == Batching::Sequential && self.byte_count > 0 {
            self.capacity = self.byte_count + self.byte_count / 16;
        }
        self.indexes.clear();
        self.byte_count = 0;
        self.message_count = 0;
        self.batches.retain(|batch| batch.message_count > 0);
        std::mem::take(&mut self.batches)
    }

    /// Returns the index of the batch for `key`, which is created if there is none.
    fn open_batch(&mut self, key: Option<Key<'_>>) -> usize {
        self.key_buffer.clear();
        if let Some(key) = key {
            key.write_entry_fields(&mut self.key_buffer);
        }
        if self.batching == Batching::KeyBased {
            if let Some(&index) = self.indexes.get(&self.key_buffer) {
                return index;
            }
            self.indexes.insert(self.key_buffer.clone(), self.batches.len());
        }
        let payload = Vec::with_capacity(self.capacity);
        self.batches.push(Batch { key_fields: self.key_buffer.clone(), payload, message_count: 0 });
        self.batches.len() - 1
    }
}
