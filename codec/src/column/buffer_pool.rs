//! Reuses the buffers of the previous batch after the caller has dropped it.
//!
//! Allocators return large freed buffers to the operating system, so every page of the next batch would cause a page
//! fault.

use arrow_buffer::{ArrowNativeType, Buffer};

/// Smaller buffers are cheaper to allocate than to retain.
const MIN_POOLED_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) struct BufferPool(Option<Buffer>);

/// A clone is empty, since a second owner would prevent the reuse.
impl Clone for BufferPool {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl std::fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("BufferPool").finish_non_exhaustive()
    }
}

impl BufferPool {
    /// Moves `items` into a buffer, and replaces them with an empty vector of similar capacity for the next batch.
    pub(crate) fn take<T: ArrowNativeType>(&mut self, items: &mut Vec<T>) -> Buffer {
        let capacity = if items.is_empty() { 0 } else { items.len() + items.len() / 16 + 32 / size_of::<T>() };
        let next = self
            .reclaim()
            .filter(|previous| (items.len()..=4 * capacity).contains(&previous.capacity()))
            .unwrap_or_else(|| Vec::with_capacity(capacity));
        self.share(std::mem::replace(items, next))
    }

    /// Returns the last shared vector, emptied, if its buffer has no other owner.
    pub(crate) fn reclaim<T: ArrowNativeType>(&mut self) -> Option<Vec<T>> {
        let mut items = self.0.take()?.into_vec().ok()?;
        items.clear();
        Some(items)
    }

    /// Moves `items` into a buffer, and retains it.
    pub(crate) fn share<T: ArrowNativeType>(&mut self, items: Vec<T>) -> Buffer {
        let buffer = Buffer::from_vec(items);
        self.0 = (buffer.len() >= MIN_POOLED_BYTES).then(|| buffer.clone());
        buffer
    }
}
