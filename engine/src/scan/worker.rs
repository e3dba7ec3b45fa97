//! Decodes the raw batches of one thread, and applies the limit and the dead letter queue.

use std::ops::Range;

use flume::Sender;

use super::{RangeScan, WorkerOutput};
use crate::{
    DeadLetter, ErrorKind, RawBatch, Result, Scanner, Split, bail,
    decode::{DecodedRows, RowDecoder},
};

/// The number of rows that are decoded after a dead letter. It doubles again, so a run of them takes linear time.
const ROWS_AFTER_DEAD_LETTER: usize = 64;

pub(super) struct Worker<'a> {
    pub(super) scanner: &'a Scanner,
    pub(super) decoder: RowDecoder<'a>,
    pub(super) sender: &'a Sender<Result<WorkerOutput>>,
    pub(super) remaining_rows: Option<u64>,
}

impl Worker<'_> {
    pub(super) fn read_splits(&mut self, splits: &[Split]) -> Result<()> {
        let mut options = self.decoder.get_fetch_options();
        options.max_rows = apply_limit(options.max_rows, self.get_message_limit()).max(1);
        options.max_bytes = apply_limit(options.max_bytes, self.scanner.config.max_trigger_bytes).max(1);
        let scanner = self.scanner.with_stop(self.scanner.stop.create_child());
        let mut scan = RangeScan::new(&scanner, splits.to_vec(), options)?.with_fixed_starts();
        while self.remaining_rows != Some(0)
            && let Some(raw_batch) = scan.next_batch()?
        {
            // A scan with a limit must not report a loss after its last row, so it does not run ahead.
            if self.remaining_rows.is_none() && !scan.is_finished() {
                return scan.run_ahead(raw_batch, |raw_batch| self.emit_batch(raw_batch, splits, options.max_rows));
            }
            self.emit_batch(&raw_batch, splits, options.max_rows)?;
        }
        Ok(())
    }

    /// Under a key filter few messages become rows, so the row limit does not limit how many are decoded at a time.
    fn get_message_limit(&self) -> Option<u64> {
        self.remaining_rows.filter(|_| self.scanner.config.key.is_none())
    }

    /// An empty raw batch is emitted too, because it advances the positions.
    fn emit_batch(&mut self, raw_batch: &RawBatch, splits: &[Split], max_rows: usize) -> Result<()> {
        let mut dead_letters = Vec::new();
        // The outputs from the first dead letter on, whose positions must not be committed before it is stored.
        let mut deferred = Vec::new();
        let mut first_row = 0;
        let mut row_count = max_rows;
        let result = loop {
            let rows = self.select_rows(raw_batch, first_row, row_count);
            row_count = row_count.saturating_mul(2).min(max_rows);
            let decoded = match self.decode_within_limit(raw_batch, splits, rows) {
                Ok(decoded) => decoded,
                Err(error)
                    if error.kind() == ErrorKind::MalformedMessage
                        && self.scanner.config.dead_letter_queue.is_some() =>
                {
                    dead_letters.push(raw_batch.create_dead_letter(first_row, splits, error.to_string()));
                    row_count = ROWS_AFTER_DEAD_LETTER.min(max_rows);
                    let message_count = raw_batch.find_message_rows(first_row).end - first_row;
                    DecodedRows { message_count, dropped_count: 1, ..DecodedRows::default() }
                }
                Err(error) => break Err(error),
            };
            let rows = first_row..first_row + decoded.message_count;
            first_row = rows.end;
            let output = create_output(raw_batch, splits, &rows, decoded);
            if dead_letters.is_empty() {
                self.send_output(output)?;
            } else {
                deferred.push(output);
            }
            if first_row == raw_batch.len() || self.remaining_rows == Some(0) {
                break Ok(());
            }
        };
        self.send_dead_letters(&dead_letters)?;
        deferred.into_iter().try_for_each(|output| self.send_output(output))?;
        result
    }

    /// Returns the rows of the next record batch. The remaining rows are divided evenly.
    fn select_rows(&self, raw_batch: &RawBatch, first_row: usize, max_rows: usize) -> Range<usize> {
        let row_count = raw_batch.len() - first_row;
        let batch_count = row_count.div_ceil(max_rows).max(1);
        let mut rows = first_row..first_row + apply_limit(row_count.div_ceil(batch_count), self.get_message_limit());
        if let Some(max_bytes) = self.scanner.config.max_trigger_bytes {
            let mut byte_count = 0;
            let fits = |row: &usize| {
                byte_count += raw_batch.count_row_bytes(*row);
                byte_count <= max_bytes
            };
            rows.end = rows.start + rows.clone().take_while(fits).count().max(1).min(rows.len());
        }
        rows
    }

    /// Decodes a prefix of `rows` that gives at most the remaining rows.
    fn decode_within_limit(
        &mut self,
        raw_batch: &RawBatch,
        splits: &[Split],
        mut rows: Range<usize>,
    ) -> Result<DecodedRows> {
        loop {
            let decoded = self.decoder.decode(raw_batch, splits, rows.clone())?;
            let (Some(remaining_rows), Some(batch)) = (&mut self.remaining_rows, &decoded.batch) else {
                return Ok(decoded);
            };
            if let Some(row_count) = remaining_rows.checked_sub(batch.num_rows() as u64) {
                *remaining_rows = row_count;
                return Ok(decoded);
            }
            rows.end = rows.start + decoded.message_count / 2;
        }
    }

    fn send_dead_letters(&self, letters: &[DeadLetter<'_>]) -> Result<()> {
        match &self.scanner.config.dead_letter_queue {
            Some(queue) if !letters.is_empty() => queue.send(letters, &self.scanner.stop),
            _ => Ok(()),
        }
    }

    fn send_output(&self, output: WorkerOutput) -> Result<()> {
        if self.sender.send(Ok(output)).is_err() {
            bail!(Stopped, "the reader was dropped");
        }
        Ok(())
    }
}

fn create_output(raw_batch: &RawBatch, splits: &[Split], rows: &Range<usize>, decoded: DecodedRows) -> WorkerOutput {
    let next_positions = raw_batch.get_positions_after(rows).into_iter();
    WorkerOutput {
        batch: decoded.batch,
        next_positions: next_positions.map(|(split, next)| (splits[split].partition.clone(), next)).collect(),
        byte_count: raw_batch.count_bytes(rows),
        dropped_count: decoded.dropped_count,
        conflict_count: decoded.conflict_count,
    }
}

fn apply_limit(count: usize, limit: Option<u64>) -> usize {
    match limit.and_then(|limit| usize::try_from(limit).ok()) {
        Some(limit) => count.min(limit),
        None => count,
    }
}
