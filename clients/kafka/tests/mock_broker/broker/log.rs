//! The log of one partition. Its records are encoded and decoded by `kafka-protocol`, and not by the client.

use std::collections::HashMap;

use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError,
    records::{Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType},
};

/// A broker detects duplicates of this many of a producer's last batches.
const RETAINED_BATCH_COUNT: usize = 5;
const VALUE_BYTES: usize = 100;

const LEADER_EPOCH_INDEX: usize = 12;
const CHECKSUM_INDEX: usize = 17;
const ATTRIBUTES_INDEX: usize = 21;
const LAST_OFFSET_DELTA_INDEX: usize = 23;
const MAX_TIMESTAMP_INDEX: usize = 35;
const RECORD_COUNT_INDEX: usize = 57;

pub(crate) struct Log {
    pub(crate) leader_id: i32,
    pub(crate) leader_epoch: i32,
    pub(crate) start_offset: i64,
    pub(crate) end_offset: i64,
    /// `max.message.bytes`.
    pub(crate) max_batch_bytes: usize,
    /// Whether the first sequence number of an unknown producer must be 0, as before Kafka 2.5.
    pub(crate) rejects_unknown_producers: bool,
    pub(super) batches: Vec<(BatchHeader, Bytes)>,
    /// The producer id, the first offset and the marker's offset of each aborted transaction.
    pub(super) aborted_transactions: Vec<(i64, i64, i64)>,
    /// The first offset of each producer's open transaction.
    open_transactions: HashMap<i64, i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchHeader {
    pub(crate) base_offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) is_transactional: bool,
    pub(crate) is_control: bool,
    pub(crate) offset_count: i32,
    pub(crate) max_timestamp: i64,
    pub(crate) producer_id: i64,
    pub(crate) producer_epoch: i16,
    pub(crate) base_sequence: i32,
}

/// The values are the types of the control records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marker {
    Abort = 0,
    Commit = 1,
}

impl BatchHeader {
    pub(crate) const SIZE: usize = 61;

    pub(crate) fn parse(batch: &[u8]) -> Self {
        let attributes = (&batch[ATTRIBUTES_INDEX..]).get_u16();
        let mut tail = &batch[MAX_TIMESTAMP_INDEX..];
        Self {
            base_offset: (&batch[..]).get_i64(),
            leader_epoch: (&batch[LEADER_EPOCH_INDEX..]).get_i32(),
            is_transactional: attributes & 0x10 != 0,
            is_control: attributes & 0x20 != 0,
            offset_count: (&batch[LAST_OFFSET_DELTA_INDEX..]).get_i32() + 1,
            max_timestamp: tail.get_i64(),
            producer_id: tail.get_i64(),
            producer_epoch: tail.get_i16(),
            base_sequence: tail.get_i32(),
        }
    }

    pub(super) fn get_next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.offset_count)
    }
}

impl Log {
    pub(super) fn new(leader_id: i32) -> Self {
        Self {
            leader_id,
            leader_epoch: 0,
            start_offset: 0,
            end_offset: 0,
            max_batch_bytes: usize::MAX,
            rejects_unknown_producers: false,
            batches: Vec::new(),
            aborted_transactions: Vec::new(),
            open_transactions: HashMap::new(),
        }
    }

    pub(crate) fn move_leader(&mut self, node_id: i32) {
        self.leader_id = node_id;
        self.leader_epoch += 1;
    }

    /// Removes the batches from `end_offset` on, and the producer state that they carry.
    pub(crate) fn truncate(&mut self, end_offset: i64) {
        self.batches.retain(|(header, _)| header.base_offset < end_offset);
        self.end_offset = end_offset;
    }

    /// Removes the batches before `start_offset`, and the producer state that they carry.
    pub(crate) fn delete_records(&mut self, start_offset: i64) {
        self.batches.retain(|(header, _)| header.get_next_offset() > start_offset);
        self.start_offset = start_offset;
    }

    /// Appends batches in which each record has its offset as its value and as its timestamp.
    pub(crate) fn append_batches(&mut self, batch_count: usize, records_per_batch: i32) {
        for _ in 0..batch_count {
            self.append(encode_batch(&self.create_records(records_per_batch)));
        }
    }

    /// Appends a batch of `offset_count` offsets, of which compaction has kept those at `retained_indexes`.
    pub(crate) fn append_compacted(&mut self, offset_count: i32, retained_indexes: &[i32]) {
        let mut records = self.create_records(offset_count);
        // The first record determines the base offset of the encoded batch.
        records.retain(|record| record.sequence == 0 || retained_indexes.contains(&record.sequence));
        let mut batch = encode_batch(&records);
        if retained_indexes.is_empty() {
            batch.truncate(BatchHeader::SIZE);
            write_field(&mut batch, RECORD_COUNT_INDEX, 0_i32.to_be_bytes());
        }
        let length = i32::try_from(batch.len() - LEADER_EPOCH_INDEX).unwrap();
        write_field(&mut batch, size_of::<i64>(), length.to_be_bytes());
        write_field(&mut batch, LAST_OFFSET_DELTA_INDEX, (offset_count - 1).to_be_bytes());
        let checksum = crc_fast::crc32_iscsi(&batch[ATTRIBUTES_INDEX..]);
        write_field(&mut batch, CHECKSUM_INDEX, checksum.to_be_bytes());
        self.append(batch);
    }

    pub(crate) fn append_transactional(&mut self, producer_id: i64, record_count: i32) {
        let to_transactional = |record| Record { transactional: true, producer_id, producer_epoch: 0, ..record };
        self.append(encode_batch(&Vec::from_iter(self.create_records(record_count).into_iter().map(to_transactional))));
    }

    pub(crate) fn append_marker(&mut self, producer_id: i64, producer_epoch: i16, marker: Marker) {
        if let (Some(first_offset), Marker::Abort) = (self.open_transactions.remove(&producer_id), marker) {
            self.aborted_transactions.push((producer_id, first_offset, self.end_offset));
        }
        self.append(encode_batch(&[Record {
            transactional: true,
            control: true,
            producer_id,
            producer_epoch,
            key: Some(vec![0, 0, 0, marker as u8].into()),
            value: Some(vec![0; 6].into()),
            ..self.create_records(1).remove(0)
        }]));
    }

    /// Returns the values of all records, which must be uncompressed, including those of aborted transactions.
    pub(crate) fn read_values(&self) -> Vec<i64> {
        let data_batches = self.batches.iter().filter(|(header, _)| !header.is_control);
        let records =
            data_batches.flat_map(|(_, batch)| RecordBatchDecoder::decode(&mut batch.clone()).unwrap().records);
        records.map(|record| decode_value(&record.value.unwrap())).collect()
    }

    /// Returns the last stable offset for the isolation level 1, and the high watermark for 0.
    pub(super) fn get_visible_end(&self, isolation_level: i8) -> i64 {
        let first_open_offset = self.open_transactions.values().min().filter(|_| isolation_level == 1);
        first_open_offset.copied().unwrap_or(self.end_offset)
    }

    /// Checks that `node_id` is the leader, in `leader_epoch` unless that is -1.
    pub(super) fn check_leader(&self, node_id: i32, leader_epoch: i32) -> Result<(), ResponseError> {
        match leader_epoch {
            0.. if leader_epoch < self.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            0.. if leader_epoch > self.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ if node_id != self.leader_id => Err(ResponseError::NotLeaderOrFollower),
            _ => Ok(()),
        }
    }

    /// Validates and appends a batch of a producer. Returns its base offset, which is the original one for a duplicate.
    pub(super) fn append_produced(&mut self, batch: &[u8]) -> Result<i64, ResponseError> {
        if batch.len() > self.max_batch_bytes {
            return Err(ResponseError::MessageTooLarge);
        }
        match self.check_sequence(&BatchHeader::parse(batch))? {
            Some(original_offset) => Ok(original_offset),
            None => Ok(self.append(batch.to_vec())),
        }
    }

    /// Returns the base offset of the batch that `new` duplicates.
    fn check_sequence(&self, new: &BatchHeader) -> Result<Option<i64>, ResponseError> {
        if new.producer_id < 0 {
            return Ok(None);
        }
        let headers = self.batches.iter().rev().map(|(header, _)| header);
        let mut history = headers.filter(|header| header.producer_id == new.producer_id).peekable();
        match history.peek() {
            None if self.rejects_unknown_producers && new.base_sequence != 0 => {
                return Err(ResponseError::UnknownProducerId);
            }
            None => return Ok(None),
            Some(last) if new.producer_epoch < last.producer_epoch => return Err(ResponseError::InvalidProducerEpoch),
            Some(_) => {}
        }
        let same_epoch = history.filter(|old| !old.is_control && old.producer_epoch == new.producer_epoch);
        let retained: Vec<_> = same_epoch.take(RETAINED_BATCH_COUNT).collect();
        let is_original =
            |old: &&&BatchHeader| old.base_sequence == new.base_sequence && old.offset_count == new.offset_count;
        if let Some(original) = retained.iter().find(is_original) {
            return Ok(Some(original.base_offset));
        }
        if new.base_sequence != retained.first().map_or(0, |last| last.base_sequence + last.offset_count) {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        Ok(None)
    }

    fn append(&mut self, mut batch: Vec<u8>) -> i64 {
        write_field(&mut batch, 0, self.end_offset.to_be_bytes());
        write_field(&mut batch, LEADER_EPOCH_INDEX, self.leader_epoch.to_be_bytes());
        let header = BatchHeader::parse(&batch);
        if header.is_transactional && !header.is_control {
            self.open_transactions.entry(header.producer_id).or_insert(header.base_offset);
        }
        self.end_offset = header.get_next_offset();
        self.batches.push((header, batch.into()));
        header.base_offset
    }

    fn create_records(&self, record_count: i32) -> Vec<Record> {
        let create_record = |(sequence, offset)| Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset,
            sequence,
            timestamp: offset,
            key: None,
            value: Some(encode_value(offset).into()),
            headers: kafka_protocol::indexmap::IndexMap::new(),
        };
        (0..record_count).zip(self.end_offset..).map(create_record).collect()
    }
}

/// Returns `number`, padded to 100 bytes.
pub(crate) fn encode_value(number: i64) -> Vec<u8> {
    let mut value = number.to_be_bytes().to_vec();
    value.resize(VALUE_BYTES, 0);
    value
}

pub(crate) fn decode_value(mut value: &[u8]) -> i64 {
    value.get_i64()
}

fn encode_batch(records: &[Record]) -> Vec<u8> {
    let mut batch = bytes::BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, records, &options).unwrap();
    batch.into()
}

fn write_field<const N: usize>(batch: &mut [u8], index: usize, field: [u8; N]) {
    batch[index..][..N].copy_from_slice(&field);
}
