//! A batch that no longer accepts records, from its first send until its acknowledgement.

use std::{
    sync::{Arc, LazyLock},
    time::Instant,
};

use bytes::Bytes;

use crate::{
    FetchConfig, ProduceConfig,
    records::{BatchBuilder, Malformed, RecordReader, Sequence},
};

/// The wire format of a batch. Its first use compresses it, which is therefore outside the producer's lock.
pub(super) type WireBatch = Arc<LazyLock<Bytes, Box<dyn FnOnce() -> Bytes + Send>>>;

/// Records that have no sequence number yet.
pub(super) struct UnsealedBatch {
    pub(super) builder: BatchBuilder,
    pub(super) creation_time: Instant,
}

pub(super) struct SealedBatch {
    /// It is unique within the partition.
    pub(super) id: u64,
    pub(super) wire: WireBatch,
    pub(super) sequence: Option<Sequence>,
    pub(super) record_count: i32,
    /// The uncompressed size, which is what counts against the buffer memory.
    pub(super) size: usize,
    pub(super) creation_time: Instant,
    pub(super) status: BatchStatus,
    pub(super) failure_count: u32,
    /// Whether an attempt had an unknown outcome, after which the batch must keep its sequence number.
    pub(super) may_be_stored: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BatchStatus {
    Unsent,
    InFlight,
    Acknowledged,
}

impl UnsealedBatch {
    pub(super) fn seal(self, id: u64, sequence: Option<Sequence>, config: &ProduceConfig) -> SealedBatch {
        let Self { builder, creation_time } = self;
        let ProduceConfig { compression, compression_level, .. } = *config;
        SealedBatch {
            id,
            sequence,
            record_count: builder.record_count(),
            size: builder.size(),
            creation_time,
            status: BatchStatus::Unsent,
            failure_count: 0,
            may_be_stored: false,
            wire: Arc::new(LazyLock::new(Box::new(move || builder.finish(compression, compression_level, sequence)))),
        }
    }
}

impl SealedBatch {
    /// Returns the records in batches of at most `max_bytes`, or of one record.
    pub(super) fn split(&self, max_bytes: usize) -> Result<Vec<UnsealedBatch>, Malformed> {
        let config = FetchConfig { max_receive_bytes: FetchConfig::MAX_RECEIVE_BYTES, ..FetchConfig::default() };
        let mut reader = RecordReader::from_bytes(Bytes::clone(&self.wire), config);
        let mut parts = Vec::<UnsealedBatch>::new();
        while let Some(mut set) = reader.next_set()? {
            let data = set.data().clone();
            while let Some(batch) = set.next_batch() {
                for record in batch {
                    let record = record?;
                    let key = record.key.map(|range| &data[range]);
                    let value = record.value.map(|range| &data[range]);
                    let headers: Result<Vec<_>, _> = record.headers.collect();
                    let headers = headers.map_err(|reason| Malformed::new(0, record.offset, reason))?;
                    let size = BatchBuilder::estimate_record_size(key, value, &headers);
                    let mut part = parts.pop_if(|part| part.builder.size() + size <= max_bytes).unwrap_or_else(|| {
                        UnsealedBatch { builder: BatchBuilder::with_capacity(0), creation_time: self.creation_time }
                    });
                    part.builder.append(record.timestamp, key, value, &headers);
                    parts.push(part);
                }
            }
        }
        Ok(parts)
    }
}

/// Returns the sequence number after a batch. It wraps from 2^31 - 1 to 0.
pub(super) fn advance_sequence(sequence: i32, record_count: i32) -> i32 {
    sequence.wrapping_add(record_count) & i32::MAX
}
