//! Reuses large buffers, whose page faults would otherwise cost more than parsing their records.

use std::{
    mem,
    ops::{Deref, DerefMut, RangeInclusive},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;

const POOLED_SIZES: RangeInclusive<usize> = 64 << 10..=16 << 20;
const MAX_POOLED_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub(crate) struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

/// Initialized bytes with unspecified values, which return to their pool when dropped.
pub(crate) struct PooledBuffer {
    bytes: Vec<u8>,
    pool: BufferPool,
}

impl BufferPool {
    /// Returns a buffer of at least `min_len` bytes.
    pub(crate) fn acquire(&self, min_len: usize) -> PooledBuffer {
        if !POOLED_SIZES.contains(&min_len) {
            return PooledBuffer { bytes: vec![0; min_len], pool: self.clone() };
        }
        let mut buffers = self.0.lock();
        let bytes = match buffers.iter().rposition(|buffer| buffer.len() >= min_len) {
            Some(index) => buffers.remove(index),
            // Sizes are rounded up, so that similar responses can share a buffer.
            None => vec![0; min_len.next_power_of_two()],
        };
        PooledBuffer { bytes, pool: self.clone() }
    }
}

impl PooledBuffer {
    /// Returns the first `len` bytes, without a copy.
    pub(crate) fn freeze(self, len: usize) -> Bytes {
        Bytes::from_owner(self).slice(..len)
    }
}

impl Deref for PooledBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for PooledBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if POOLED_SIZES.contains(&self.bytes.len()) {
            let mut buffers = self.pool.0.lock();
            buffers.push(mem::take(&mut self.bytes));
            while buffers.iter().map(Vec::len).sum::<usize>() > MAX_POOLED_BYTES {
                buffers.remove(0);
            }
        }
    }
}
