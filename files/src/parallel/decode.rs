//! Decodes consecutive parts of the input on several threads.

use arrow_array::RecordBatch;
use colstream_codec::{Decoder, Messages};

use super::{CORE_COUNT, MIN_PART_BYTES};

/// Bounds the duration of one call, between which the caller can be interrupted.
const MAX_PART_BYTES: usize = 32 << 20;
/// Creating a fork takes as long as decoding this much for each column.
const FORK_BYTES_PER_COLUMN: usize = 8 << 10;
/// The size of a part for a caller that reads its input as needed.
pub(super) const STREAMED_PART_BYTES: usize = 2 << 20;

/// Decodes in parallel as far as that gives the rows that the decoder itself would give.
///
/// The caller decodes what is left, which includes every error and every change of a schema.
#[derive(Debug)]
pub struct ParallelDecoder {
    pub(super) thread_count: usize,
    pub(super) forks: Vec<Decoder>,
    /// The number of rows that the caller must decode before the next attempt, because one of them failed in a fork.
    pub(super) sequential_count: usize,
    /// The batches in `sequential_count` after the last attempt at lines, or 0 if it succeeded.
    pub(super) backoff_batches: usize,
}

impl Default for ParallelDecoder {
    fn default() -> Self {
        Self::with_threads(*CORE_COUNT)
    }
}

impl ParallelDecoder {
    /// Creates one that uses up to `thread_count` threads, instead of one for each core.
    pub fn with_threads(thread_count: usize) -> Self {
        Self { thread_count, forks: Vec::new(), sequential_count: 0, backoff_batches: 0 }
    }

    /// Returns the number of bytes to read before the next call, which is 0 if that would decode nothing.
    pub(crate) fn get_preferred_bytes(&self) -> usize {
        if self.thread_count > 1 && self.sequential_count == 0 { self.thread_count * STREAMED_PART_BYTES } else { 0 }
    }

    /// Consumes leading messages of `blocks`, possibly none, and returns their batches.
    ///
    /// After an empty result, the caller is expected to decode a batch itself.
    pub fn decode(&mut self, decoder: &mut Decoder, blocks: &mut [&mut Messages]) -> Vec<RecordBatch> {
        if self.should_back_off(decoder) || self.thread_count < 2 || decoder.has_buffered_rows() {
            return Vec::new();
        }
        let Some((parts, part_len)) = self.split(blocks, decoder) else { return Vec::new() };
        self.add_forks(decoder, parts.len());
        let results = super::map(self.forks.iter_mut().zip(parts), |(fork, part)| decode_part(fork, part));
        let (mut batches, mut consumed_count) = (Vec::new(), 0);
        for (result, fork) in results.into_iter().zip(&mut self.forks) {
            match result {
                Ok(part_batches) if decoder.join(fork) => batches.extend(part_batches),
                _ => {
                    self.sequential_count = part_len;
                    self.forks.clear();
                    break;
                }
            }
            consumed_count += part_len;
        }
        for block in blocks {
            let count = consumed_count.min(block.len());
            block.skip(count);
            consumed_count -= count;
        }
        batches
    }

    /// Returns true if the caller must decode the next batch itself, and counts that batch.
    pub(super) fn should_back_off(&mut self, decoder: &Decoder) -> bool {
        let count = self.sequential_count;
        self.sequential_count = count.saturating_sub(decoder.max_batch_rows());
        count > 0
    }

    pub(super) fn add_forks(&mut self, decoder: &Decoder, min_count: usize) {
        self.forks.extend((self.forks.len()..min_count).map_while(|_| decoder.fork().ok()));
    }

    /// Returns at least two parts, and the number of messages in each, which is whole batches if possible.
    fn split(&self, blocks: &[&mut Messages], decoder: &Decoder) -> Option<(Vec<Vec<Messages>>, usize)> {
        let (mut count, mut size) = (0, 0);
        for block in blocks.iter().filter(|block| !block.is_empty()) {
            (count, size) = (count + block.len(), size + block.estimate_bytes());
            if size >= self.thread_count * MAX_PART_BYTES {
                break;
            }
        }
        let count_columns = || decoder.schema().flattened_fields().len();
        let fork_bytes =
            if self.forks.is_empty() && size > MIN_PART_BYTES { count_columns() * FORK_BYTES_PER_COLUMN } else { 0 };
        let part_count = self.thread_count.min(size / (MIN_PART_BYTES + fork_bytes)).min(count);
        let batch_rows = decoder.max_batch_rows();
        if part_count < 2 {
            return None;
        }
        let part_len = (count / part_count).min(MAX_PART_BYTES / size.div_ceil(count)).max(1);
        let part_len = if part_len > batch_rows { part_len - part_len % batch_rows } else { part_len };
        let slice = |block: &&&mut Messages, offset, len| {
            let start = block.position() + offset;
            block.slice(start..start + len)
        };
        Some((super::split(blocks.iter().map(|block| (block, block.len())), part_count, part_len, slice), part_len))
    }
}

fn decode_part(decoder: &mut Decoder, blocks: Vec<Messages>) -> colstream_codec::Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for mut block in blocks {
        while !block.is_empty() {
            decoder.decode_cached(&mut block)?;
            if decoder.is_full() {
                batches.extend(decoder.flush()?);
            }
        }
    }
    batches.extend(decoder.flush()?);
    Ok(batches)
}
