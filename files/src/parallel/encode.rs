//! Encodes or formats consecutive rows on several threads.

use arrow_array::RecordBatch;
use colstream_codec::{Encoded, Encoder};

use super::{CORE_COUNT, MIN_PART_BYTES};

/// Returns the number of threads that `batches` can use.
fn count_parts(batches: &[RecordBatch]) -> usize {
    let max_count = batches.iter().map(RecordBatch::num_rows).sum::<usize>().min(*CORE_COUNT);
    // The first size is quick to compute, but includes the bytes outside of a slice.
    if max_count < 2 || batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() < 2 * MIN_PART_BYTES {
        return 1;
    }
    let mut size = 0;
    for column in batches.iter().flat_map(RecordBatch::columns) {
        size += column.to_data().get_slice_memory_size().unwrap_or(0);
        if size >= max_count * MIN_PART_BYTES {
            break;
        }
    }
    (size / MIN_PART_BYTES).clamp(1, max_count)
}

/// Splits `batches` into `part_count` runs of about the same number of rows.
fn split_rows(batches: &[RecordBatch], part_count: usize) -> Vec<Vec<RecordBatch>> {
    let part_len = batches.iter().map(RecordBatch::num_rows).sum::<usize>().div_ceil(part_count);
    let blocks = batches.iter().map(|batch| (batch, batch.num_rows()));
    super::split(blocks, part_count, part_len, |batch, offset, len| batch.slice(offset, len))
}

/// Encodes the rows of `batches` in order, with a thread for each core if they are large enough.
pub fn encode_in_parallel(encoder: &mut Encoder, batches: &[RecordBatch]) -> colstream_codec::Result<Vec<Encoded>> {
    let encode_all =
        |encoder: &mut Encoder, batches: &[RecordBatch]| batches.iter().map(|batch| encoder.encode(batch)).collect();
    let part_count = count_parts(batches);
    if part_count == 1 {
        return encode_all(encoder, batches);
    }
    let parts = split_rows(batches, part_count).into_iter().map(|part| {
        let part_encoder = encoder.clone();
        encoder.skip_rows(part.iter().map(RecordBatch::num_rows).sum());
        (part_encoder, part)
    });
    let results = super::map(parts, |(mut encoder, part)| encode_all(&mut encoder, &part));
    Ok(results.into_iter().collect::<colstream_codec::Result<Vec<_>>>()?.concat())
}

/// Calls `format` for consecutive slices of `batch`, each with an empty buffer of `buffers`, and returns those buffers.
pub(crate) fn format_in_parallel<'a, E: Send>(
    batch: &RecordBatch,
    buffers: &'a mut Vec<Vec<u8>>,
    format: impl Fn(&RecordBatch, &mut Vec<u8>) -> Result<(), E> + Sync,
) -> Result<&'a [Vec<u8>], E> {
    let batches = std::slice::from_ref(batch);
    let slices = split_rows(batches, count_parts(batches)).concat();
    buffers.resize(slices.len(), Vec::new());
    let results = super::map(slices.iter().zip(&mut *buffers), |(slice, buffer)| {
        buffer.clear();
        format(slice, buffer)
    });
    results.into_iter().collect::<Result<(), E>>().map(|()| &buffers[..])
}
