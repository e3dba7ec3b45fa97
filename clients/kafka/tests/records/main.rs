//! Record batches, through `RecordReader` and `BatchBuilder`.

mod codecs;
mod java;
mod malformed;
mod ranges;
mod round_trip;
mod splitting;

use std::ops::Range;

use colstream_kafka::{
    Compression, FetchConfig,
    records::{BatchBuilder, Malformed, RecordReader, TimestampType},
};

const HEADER_BYTES: usize = 61;
const LENGTH_INDEX: usize = 8;
const MAGIC_INDEX: usize = 16;
const ATTRIBUTES_INDEX: usize = 21;
const LAST_OFFSET_DELTA_INDEX: usize = 23;
const RECORD_COUNT_INDEX: usize = 57;
const ALL_OFFSETS: Range<i64> = 0..i64::MAX;
/// The size of the buffers into which the reader decompresses a large log.
const SET_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq)]
struct OwnedRecord {
    offset: i64,
    timestamp: i64,
    timestamp_type: TimestampType,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// What a reader returns up to its first error.
#[derive(Debug, Default)]
struct ReadResult {
    records: Vec<OwnedRecord>,
    /// The `next_offset` of the last batch.
    position: i64,
    set_sizes: Vec<usize>,
    error: Option<Malformed>,
}

impl ReadResult {
    #[track_caller]
    fn expect_success(self) -> Self {
        assert_eq!(self.error, None);
        self
    }

    fn collect_offsets(&self) -> Vec<i64> {
        self.records.iter().map(|record| record.offset).collect()
    }

    fn collect_values(&self) -> Vec<&[u8]> {
        self.records.iter().map(|record| record.value.as_deref().unwrap()).collect()
    }

    /// Asserts that the error is at `offset`, and that every earlier offset had a record.
    #[track_caller]
    fn assert_error(&self, offset: i64, reason: &str) {
        let error = self.error.as_ref().expect("the log is malformed");
        assert!(error.offset == offset && error.reason.contains(reason), "expected `{reason}` at {offset}: {error}");
        assert_eq!(self.collect_offsets(), Vec::from_iter(0..offset));
    }

    /// Also asserts that the position never decreases.
    fn append_records(&mut self, reader: &mut RecordReader) -> Result<(), Malformed> {
        while let Some(mut set) = reader.next_set()? {
            let data = set.data().clone();
            self.set_sizes.push(data.len());
            while let Some(mut batch) = set.next_batch() {
                let timestamp_type = batch.timestamp_type();
                for record in &mut batch {
                    let record = record?;
                    let headers: Result<Vec<_>, _> = record.headers.collect();
                    let headers = headers.map_err(|reason| Malformed::new(0, record.offset, reason))?;
                    self.records.push(OwnedRecord {
                        offset: record.offset,
                        timestamp: record.timestamp,
                        timestamp_type,
                        key: record.key.map(|range| data[range].to_vec()),
                        value: record.value.map(|range| data[range].to_vec()),
                        headers: headers.iter().map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect(),
                    });
                }
                assert!(batch.next_offset() >= self.position, "{} precedes {}", batch.next_offset(), self.position);
                self.position = batch.next_offset();
            }
        }
        Ok(())
    }
}

fn read_range(log: &[u8], offsets: Range<i64>, config: FetchConfig) -> ReadResult {
    let mut result = ReadResult { position: offsets.start, ..ReadResult::default() };
    result.error = result.append_records(&mut RecordReader::from_range(log.to_vec().into(), offsets, config)).err();
    result
}

fn read_log(log: &[u8]) -> ReadResult {
    read_range(log, ALL_OFFSETS, FetchConfig::default())
}

fn read_with_limit(log: &[u8], max_receive_bytes: usize) -> ReadResult {
    let mut config = FetchConfig::default();
    config.max_receive_bytes = max_receive_bytes;
    read_range(log, ALL_OFFSETS, config)
}

fn list_compressions() -> [Compression; 5] {
    Compression::NAMES.map(|(_, compression)| compression)
}

fn build_batch(base_offset: i64, compression: Compression, values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut builder = BatchBuilder::with_capacity(0);
    for value in values {
        builder.append(0, None, Some(value.as_ref()), &[]);
    }
    overwrite_field(&builder.finish(compression, Some(1), None), 0, &base_offset.to_be_bytes())
}

/// Returns `batch` with `field` at `index`, and with a correct checksum.
fn overwrite_field(batch: &[u8], index: usize, field: &[u8]) -> Vec<u8> {
    let mut batch = batch.to_vec();
    batch[index..][..field.len()].copy_from_slice(field);
    let checksum = crc_fast::crc32_iscsi(&batch[ATTRIBUTES_INDEX..]);
    batch[MAGIC_INDEX + 1..ATTRIBUTES_INDEX].copy_from_slice(&checksum.to_be_bytes());
    batch
}

/// Returns the header of `batch` with `payload`, which is labelled as `compression`.
fn replace_payload(batch: &[u8], compression: Compression, payload: &[u8]) -> Vec<u8> {
    let mut batch = [&batch[..HEADER_BYTES], payload].concat();
    batch[ATTRIBUTES_INDEX + 1] = compression as u8;
    overwrite_field(&batch, LENGTH_INDEX, &encode_length(batch.len() - LENGTH_INDEX - 4))
}

/// Returns a message of format 1 with no key.
fn build_legacy_message(offset: i64, compression: Compression, value: &[u8]) -> Vec<u8> {
    let body = [&[1, compression as u8][..], &[0; 8], &[0xff; 4], &encode_length(value.len()), value].concat();
    let checksum = crc_fast::crc32_iso_hdlc(&body).to_be_bytes();
    [&offset.to_be_bytes()[..], &encode_length(body.len() + 4), &checksum, &body].concat()
}

fn build_legacy_wrapper(last_offset: i64, messages: &[u8]) -> Vec<u8> {
    build_legacy_message(last_offset, Compression::Snappy, &compress_raw_snappy(messages))
}

fn compress_raw_snappy(input: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(input).unwrap()
}

fn encode_length(len: usize) -> [u8; 4] {
    i32::try_from(len).unwrap().to_be_bytes()
}
