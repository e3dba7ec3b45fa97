//! Reads the messages from which a schema is inferred.

use std::ops::ControlFlow;

use crate::{
    FetchOptions, KeyOrValue, KeyValuePair, Partition, Position, RawBatch, Result, Scanner, Seek, Split,
    scan::RangeScan,
};

/// The size of the sample that determines the framing of messages with a schema.
const FRAMING_MESSAGES: usize = 1000;
const FRAMING_BYTES: u64 = 1 << 20;
/// Beyond `maxInferenceBytes`, each partition is sampled in `WINDOW_COUNT` windows of `WINDOW_LENGTH` offsets or entries.
const WINDOW_COUNT: u64 = 16;
const WINDOW_LENGTH: u64 = 256;
/// The newest messages are the likeliest to have stopped a query, so more of those are read.
const TAIL_LENGTH: u64 = 16 << 10;
const MAX_TAIL_BYTES: u64 = 256 << 20;
/// The size of the sample that confirms the message type of a Protobuf topic.
const HEAD_BYTES: u64 = 4 << 20;

/// Receives a batch, and the splits that its indexes refer to.
type BatchObserver<'a> = &'a mut dyn FnMut(&RawBatch, &[Split]);

pub(super) struct Sampler<'a> {
    pub(super) scanner: &'a Scanner,
    pub(super) partitions: &'a [Partition],
    /// The ranges that will be read. Without any, whole partitions are sampled.
    pub(super) ranges: &'a [Split],
    pub(super) side: KeyOrValue,
}

/// Where the sample of a range ended, and the time of the last message in it.
#[derive(Clone, Copy)]
struct Cursor {
    next: Position,
    time: Option<i64>,
}

impl Sampler<'_> {
    /// Returns the first messages.
    pub(super) fn read_first_messages(&self) -> Result<Vec<Vec<u8>>> {
        let mut messages = Vec::new();
        let mut byte_count = 0;
        let mut batch_count = 0;
        self.scan_ranges(self.get_ranges()?, |batch| {
            for message in self.get_messages(batch) {
                byte_count += message.len() as u64;
                messages.push(message.to_vec());
                if messages.len() >= FRAMING_MESSAGES || byte_count >= FRAMING_BYTES {
                    return ControlFlow::Break(());
                }
            }
            batch_count += 1;
            if batch_count < FRAMING_MESSAGES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(messages)
    }

    /// Passes every message to `observe`, up to `maxInferenceBytes`, and beyond that samples that are spread over the rest.
    pub(super) fn observe_messages(&self, observe: &mut dyn FnMut(&mut dyn Iterator<Item = &[u8]>)) -> Result<()> {
        let limit = self.scanner.config.limit;
        let observe: BatchObserver<'_> = &mut |batch, _| observe(&mut self.get_messages(batch));
        if !self.read_ranges(&self.get_ranges()?, limit, observe)?
            && let Some(ranges) = self.find_configured_ranges()
        {
            self.read_ranges(&ranges, limit, observe)?;
        }
        Ok(())
    }

    /// Spark asks for the columns before it says whether the read is bounded.
    fn find_configured_ranges(&self) -> Option<Vec<Split>> {
        let has_bound = self.scanner.config.start.is_some() || self.scanner.config.end.is_some();
        if !has_bound || !self.ranges.is_empty() {
            return None;
        }
        self.scanner.resolve_bounded_ranges(self.partitions.to_vec()).ok()
    }

    /// Returns the ranges that will be read, as far as they are known, or else whole partitions.
    pub(super) fn get_read_ranges(&self) -> Result<Vec<Split>> {
        match self.find_configured_ranges() {
            Some(ranges) if ranges.iter().any(|range| range.start < range.end) => Ok(ranges),
            _ => self.get_ranges(),
        }
    }

    /// Passes the first messages of `ranges` to `observe`. Returns whether every message was read.
    pub(super) fn read_head(&self, ranges: &[Split], observe: BatchObserver<'_>) -> Result<bool> {
        let mut byte_count = 0;
        self.scan_ranges(ranges.to_vec(), |batch| {
            observe(batch, ranges);
            // A tombstone without a key counts too.
            byte_count += batch.count_bytes(&(0..batch.len())) + batch.len() as u64;
            if byte_count < HEAD_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(byte_count < HEAD_BYTES)
    }

    /// Returns whether every message was read.
    pub(super) fn read_ranges(&self, ranges: &[Split], limit: Option<u64>, observe: BatchObserver<'_>) -> Result<bool> {
        let max_bytes = self.scanner.decode_config.max_inference_bytes;
        let mut cursors: Vec<_> = ranges.iter().map(|range| Cursor { next: range.start, time: None }).collect();
        let mut byte_count = 0;
        // A limit may take its rows from any partition, so each is read that far.
        let group_size = if limit.is_some() { 1 } else { ranges.len().max(1) };
        for (group, cursors) in ranges.chunks(group_size).zip(cursors.chunks_mut(group_size)) {
            let mut message_count = 0;
            self.scan_ranges(group.to_vec(), |batch| {
                observe(batch, group);
                byte_count += batch.count_bytes(&(0..batch.len()));
                message_count += batch.len() as u64;
                for (&split, &time) in batch.split_indexes.iter().zip(&batch.timestamps) {
                    cursors[split as usize].time = Some(time);
                }
                for &(split, next) in &batch.next_positions {
                    cursors[split].next = next;
                }
                let is_done = byte_count >= max_bytes || limit.is_some_and(|limit| message_count >= limit);
                if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        if byte_count < max_bytes {
            return Ok(true);
        }
        let unread: Vec<_> = ranges.iter().zip(cursors).filter(|(range, cursor)| cursor.next < range.end).collect();
        let mut last_times = vec![None; unread.len()];
        // The last window comes first, because its timestamps locate the others.
        let short_windows = (1..=WINDOW_COUNT).rev().map(|window| (window, WINDOW_LENGTH));
        for (window, length) in short_windows.chain([(WINDOW_COUNT, TAIL_LENGTH)]) {
            let (indexes, windows): (Vec<_>, Vec<_>) =
                self.locate_windows(&unread, &last_times, window, length)?.into_iter().unzip();
            let mut window_bytes = 0;
            self.scan_ranges(windows.clone(), |batch| {
                observe(batch, &windows);
                for (&split, &time) in batch.split_indexes.iter().zip(&batch.timestamps) {
                    let last_time = &mut last_times[indexes[split as usize]];
                    *last_time = Some(time).max(*last_time);
                }
                window_bytes += batch.count_bytes(&(0..batch.len()));
                let window_limit = if window == WINDOW_COUNT { MAX_TAIL_BYTES } else { max_bytes / WINDOW_COUNT };
                if window_bytes < window_limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
        }
        Ok(unread.is_empty())
    }

    /// Returns the `window`th of `WINDOW_COUNT` ranges in the unread part of each range, with the index of that range.
    fn locate_windows(
        &self,
        unread: &[(&Split, Cursor)],
        last_times: &[Option<i64>],
        window: u64,
        length: u64,
    ) -> Result<Vec<(usize, Split)>> {
        let mut ends = Vec::new();
        let mut seeks = Vec::new();
        for (index, ((range, cursor), last_time)) in unread.iter().zip(last_times).enumerate() {
            match (cursor.next.distance_to(range.end), cursor.time.zip(*last_time)) {
                _ if window == WINDOW_COUNT => ends.push((index, range.end)),
                (Some(distance), _) => {
                    ends.push((index, range.end.rewind(distance / WINDOW_COUNT * (WINDOW_COUNT - window))))
                }
                // Message ids cannot be counted across ledgers, so the windows are spread over time.
                (None, Some((first, last))) => {
                    let time = first.saturating_add_unsigned(last.abs_diff(first) / WINDOW_COUNT * window);
                    seeks.push((index, (range.partition.clone(), Seek::Time(time))));
                }
                (None, None) => {}
            }
        }
        let (indexes, seeks): (Vec<_>, Vec<_>) = seeks.into_iter().unzip();
        if !seeks.is_empty() {
            let positions = self.scanner.broker.resolve_positions(&seeks, &self.scanner.stop)?;
            ends.extend(indexes.into_iter().zip(positions).filter_map(|(index, end)| Some((index, end?.successor()))));
        }
        let create_window = |(index, end): (usize, Position)| {
            let (range, cursor) = unread[index];
            let start = match (end.rewind(length), end) {
                (Position::Earliest, Position::Message { ledger, .. }) => {
                    Position::Message { ledger, entry: 0, index: 0 }
                }
                (start, _) => start,
            };
            let mut split = range.clone();
            split.start = start.max(cursor.next);
            split.end = end.min(range.end);
            (split.start < split.end).then_some((index, split))
        };
        Ok(ends.into_iter().filter_map(create_window).collect())
    }

    pub(super) fn get_ranges(&self) -> Result<Vec<Split>> {
        if !self.ranges.is_empty() {
            return Ok(self.ranges.to_vec());
        }
        self.get_whole_partitions()
    }

    pub(super) fn get_whole_partitions(&self) -> Result<Vec<Split>> {
        let watermarks = self.scanner.fetch_watermarks(self.partitions.to_vec())?;
        let create_range =
            |((partition, start), end)| Split { is_from_earliest: true, ..Split::new(partition, start, end) };
        let ranges =
            watermarks.partitions.into_iter().zip(watermarks.earliest).zip(watermarks.latest).map(create_range);
        Ok(ranges.filter(|range| range.start < range.end).collect())
    }

    fn get_messages<'b>(&self, batch: &'b RawBatch) -> impl Iterator<Item = &'b [u8]> + use<'b> {
        self.side.select(&batch.keys, &batch.values).iter().flatten()
    }

    fn scan_ranges(&self, ranges: Vec<Split>, mut visit: impl FnMut(&RawBatch) -> ControlFlow<()>) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let config = &self.scanner.decode_config;
        let uses_schema_ids = KeyValuePair { key: config.key.has_registry(), value: config.value.has_registry() };
        let mut scan =
            RangeScan::new(self.scanner, ranges, FetchOptions { uses_schema_ids, ..FetchOptions::default() })?;
        while let Some(batch) = scan.next_batch()? {
            if visit(&batch).is_break() {
                break;
            }
        }
        Ok(())
    }
}
