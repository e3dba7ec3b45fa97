//! Decompresses batches into buffers of bounded size, and splits a batch that does not fit between two records.

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use bytes::Bytes;

use super::{
    Compression, Malformed, RecordSet,
    decompressor::Decompressor,
    legacy,
    log::{Encoding, ResponseLogs},
    record::CompletePrefix,
    set::BatchCursor,
};
use crate::{
    FetchConfig,
    net::{BufferPool, PooledBuffer},
};

/// The size at which a set is full, unless its first record is larger.
const MAX_SET_BYTES: usize = 4 << 20;
/// A small response gets a small buffer, for this many times its size.
const EXPECTED_RATIO: usize = 32;

pub(super) struct BatchCopier {
    config: FetchConfig,
    buffers: BufferPool,
    decompressor: Decompressor,
    remainder: Option<Remainder>,
}

/// The rest of a batch that did not fit in the last set.
struct Remainder {
    cursor: BatchCursor,
    /// The start of the next record, after which the decompressor continues.
    prefix: Bytes,
    /// The size of that record, or 0 if `prefix` ends within its length.
    record_bytes: usize,
}

/// The set under construction.
struct Output {
    buffer: PooledBuffer,
    len: usize,
    batches: VecDeque<BatchCursor>,
}

impl BatchCopier {
    pub(super) fn new(config: FetchConfig, buffers: BufferPool) -> Self {
        let max_receive_bytes = config.max_receive_bytes.min(FetchConfig::MAX_RECEIVE_BYTES);
        Self {
            config: FetchConfig { max_receive_bytes, ..config },
            buffers,
            decompressor: Decompressor::new(max_receive_bytes),
            remainder: None,
        }
    }

    pub(super) fn has_remainder(&self) -> bool {
        self.remainder.is_some()
    }

    /// Replaces `set` by the batches that fit in one buffer, or by those that precede an error. There may be none.
    pub(super) fn copy_batches(&mut self, logs: &mut ResponseLogs, set: &mut RecordSet) -> Result<(), Malformed> {
        let min_len = match &self.remainder {
            Some(remainder) => MAX_SET_BYTES.max(remainder.record_bytes),
            None => logs.frame.len().saturating_mul(EXPECTED_RATIO).min(MAX_SET_BYTES),
        };
        let mut output = Output { buffer: self.buffers.acquire(min_len), len: 0, batches: VecDeque::new() };
        let result = self.fill_output(logs, &mut output);
        *set = RecordSet { data: output.buffer.freeze(output.len), batches: output.batches };
        match &mut self.remainder {
            Some(remainder) => remainder.prefix = set.data.slice(remainder.cursor.bytes.start..),
            None => self.decompressor.release_input(),
        }
        result
    }

    fn fill_output(&mut self, logs: &mut ResponseLogs, output: &mut Output) -> Result<(), Malformed> {
        if let Some(Remainder { mut cursor, prefix, .. }) = self.remainder.take() {
            output.buffer[..prefix.len()].copy_from_slice(&prefix);
            output.len = prefix.len();
            cursor.bytes.start = 0;
            self.copy_records(&mut cursor, output).map_err(|error| locate_error(&cursor, &error))?;
        }
        while output.len < output.buffer.len()
            && let Some((mut cursor, encoding)) = logs.next_batch(&self.config)?
        {
            self.copy_batch(&mut cursor, encoding, &logs.frame, output)
                .map_err(|error| locate_error(&cursor, &error))?;
        }
        Ok(())
    }

    fn copy_batch(
        &mut self,
        cursor: &mut BatchCursor,
        encoding: Encoding,
        frame: &Bytes,
        output: &mut Output,
    ) -> io::Result<()> {
        let input = frame.slice(cursor.bytes.clone());
        match encoding {
            Encoding::Empty => self.decompressor.start(Compression::None, input),
            Encoding::Records(compression) => self.decompressor.start(compression, input),
            Encoding::LegacyEntry => {
                let records = legacy::convert_entry(&input, cursor, &mut self.decompressor, &self.config)?;
                self.decompressor.start(Compression::None, records);
            }
        }
        cursor.bytes.start = output.len;
        self.copy_records(cursor, output)
    }

    /// Appends the decompressor's output until the batch ends or `output` is full. The batch starts at `cursor.bytes.start`.
    fn copy_records(&mut self, cursor: &mut BatchCursor, output: &mut Output) -> io::Result<()> {
        while output.len < output.buffer.len() {
            let count = self.decompressor.read(&mut output.buffer[output.len..])?;
            if count == 0 {
                output.batches.push_back(BatchCursor { bytes: cursor.bytes.start..output.len, ..cursor.clone() });
                return Ok(());
            }
            output.len += count;
        }
        let complete = CompletePrefix::find(&output.buffer[cursor.bytes.start..]).map_err(io::Error::other)?;
        if complete.record_count > 0 {
            output.batches.push_back(split_cursor(cursor, &complete)?);
            // The rest of the batch was not requested.
            if cursor.offsets.start >= cursor.requested_offsets.end {
                return Ok(());
            }
        }
        let record_bytes = complete.next_record_bytes;
        if record_bytes > self.config.max_receive_bytes {
            return Err(io::Error::other(format!(
                "a record of {record_bytes} bytes exceeds `kafka.receive.message.max.bytes` ({})",
                self.config.max_receive_bytes
            )));
        }
        self.remainder = Some(Remainder { cursor: cursor.clone(), prefix: Bytes::new(), record_bytes });
        Ok(())
    }
}

/// Returns a cursor for the `complete` records, and advances `cursor` past them.
fn split_cursor(cursor: &mut BatchCursor, complete: &CompletePrefix) -> io::Result<BatchCursor> {
    let last_offset = complete.last_offset_delta.map(|delta| delta.wrapping_add(cursor.base_offset));
    let last_offset = last_offset
        .filter(|offset| cursor.offsets.contains(offset) && complete.record_count <= cursor.record_count)
        .ok_or_else(|| io::Error::other("a record is malformed, or its batch has more than it declares"))?;
    let head = BatchCursor {
        offsets: cursor.offsets.start..last_offset + 1,
        record_count: complete.record_count,
        bytes: cursor.bytes.start..cursor.bytes.start + complete.len,
        ..cursor.clone()
    };
    cursor.skip_to(head.offsets.end);
    cursor.record_count -= head.record_count;
    cursor.bytes.start = head.bytes.end;
    Ok(head)
}

fn locate_error(cursor: &BatchCursor, error: &io::Error) -> Malformed {
    Malformed::new(cursor.range_index, cursor.requested_offsets.start, error)
}
