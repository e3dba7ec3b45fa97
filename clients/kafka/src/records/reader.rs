//! Turns the logs of one fetch response into record sets.

use std::{fmt, ops::Range};

use bytes::Bytes;

use super::{AbortedTransactions, LogSlice, Malformed, RecordSet, copier::BatchCopier, log::ResponseLogs, scan_log};
use crate::{FetchConfig, net::BufferPool};

/// Verifies, filters and decompresses fetched batches. Its memory does not depend on their compression ratio.
///
/// A record, a raw Snappy block and a compressed entry of message format 0 or 1 must each fit in
/// [`FetchConfig::max_receive_bytes`].
pub struct RecordReader {
    logs: ResponseLogs,
    config: FetchConfig,
    copier: BatchCopier,
    /// It is returned after the batches that precede it.
    error: Option<Malformed>,
}

impl RecordReader {
    pub(crate) fn new(config: FetchConfig, buffers: BufferPool) -> Self {
        Self { logs: ResponseLogs::default(), config, copier: BatchCopier::new(config, buffers), error: None }
    }

    /// Reads all batches in `log`, which is a part of a partition's log. It ignores a batch that is cut off.
    pub fn from_bytes(log: Bytes, config: FetchConfig) -> Self {
        Self::from_range(log, 0..i64::MAX, config)
    }

    /// Like [`Self::from_bytes`], but reads only the records within `offsets`.
    pub fn from_range(log: Bytes, offsets: Range<i64>, config: FetchConfig) -> Self {
        let scan = scan_log(&log, &offsets);
        let aborted = AbortedTransactions::default();
        let mut reader = Self::new(config, BufferPool::default());
        reader.start(log, vec![LogSlice { range_index: 0, bytes: 0..scan.len, offsets, aborted, scan }]);
        reader
    }

    /// Continues with the next response, whose `logs` are in ascending order. The previous one must have been read.
    pub(crate) fn start(&mut self, frame: Bytes, logs: Vec<LogSlice>) {
        self.logs = ResponseLogs { frame, slices: logs.into() };
    }

    /// Returns the next set, or `None` after the last. After an error, it returns that error again.
    pub fn next_set(&mut self) -> Result<Option<RecordSet>, Malformed> {
        let mut set = RecordSet::default();
        while set.batches.is_empty() && self.error.is_none() && !self.logs.slices.is_empty() {
            let needs_copy = self.copier.has_remainder() || self.logs.slices.iter().any(|log| log.scan.needs_copy);
            let result = if needs_copy {
                self.copier.copy_batches(&mut self.logs, &mut set)
            } else {
                self.read_in_place(&mut set)
            };
            self.error = result.err();
        }
        if self.logs.slices.is_empty() {
            self.logs.frame = Bytes::new();
        }
        match &self.error {
            _ if !set.batches.is_empty() => Ok(Some(set)),
            Some(error) => Err(error.clone()),
            None => Ok(None),
        }
    }

    /// Adds all remaining batches, which are uncompressed, without copying their records.
    fn read_in_place(&mut self, set: &mut RecordSet) -> Result<(), Malformed> {
        set.data = self.logs.frame.clone();
        while let Some((cursor, _)) = self.logs.next_batch(&self.config)? {
            set.batches.push_back(cursor);
        }
        Ok(())
    }
}

impl fmt::Debug for RecordReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordReader").field("logs", &self.logs.slices).finish_non_exhaustive()
    }
}
