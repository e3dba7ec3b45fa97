//! Reads ranges of partitions through non-durable subscriptions, which retain no messages.
//!
//! A closed consumer is reopened at the first unread message. Trimming, expiry and clearing the backlog all advance a
//! consumer without notification. Markers and compaction also leave gaps, so each gap is verified with the broker.

use std::{
    collections::{HashMap, VecDeque},
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use colstream_transport::Cancellation;

use super::{DataLoss, DeliveredEntry, LossKind, PositionQuery, ReadEvent, ReadRange, ReadSession};
use crate::{
    Consumer, Error, ErrorKind, Event, Pool, Position, Result,
    wire::{ChunkAssembler, ChunkStatus, Entry, EntryId, OrphanChunk},
};

/// After this long without an event, the broker is asked whether any deliverable message remains.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);
/// A consumer that attaches while its topic is being unloaded may stay open and receive nothing, so consumers are
/// reopened after this long without an event. The timeout doubles each time, so that a slow broker can still deliver.
const INITIAL_STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A broker queues about 5 MB for each consumer that has permits, and replies to requests are queued after that.
const MAX_ACTIVE_CONSUMERS: usize = 8;

/// Reads ranges of distinct partitions as whole entries, with reconnects, flow control and loss detection.
///
/// ```no_run
/// use colstream_pulsar::{transport::Cancellation, *};
///
/// let client = BlockingClient::try_new(Config::new("pulsar://localhost:6650")?, 1)?;
/// let session = std::sync::Arc::new(ReadSession::new(client, ReaderOptions::default()));
/// let cancellation = Cancellation::default();
/// let topic = TopicName::parse("orders")?;
/// let end = session.find_positions(&[(topic.clone(), PositionQuery::Latest)], &cancellation)?[0];
/// let mut reader = RangeReader::new(session, vec![ReadRange::new(topic, Position::EARLIEST..end)]);
/// while !reader.is_finished() {
///     reader.poll(&cancellation)?;
///     while let Some(event) = reader.next_event(&cancellation)? {
///         println!("{event:?}");
///     }
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct RangeReader {
    cursors: Vec<Cursor>,
    /// The range index of each consumer id.
    range_indexes: HashMap<u64, usize>,
    input: VecDeque<Event>,
    output: VecDeque<ReadEvent>,
    /// How many times the receive queue has been drained.
    poll_count: u64,
    idle_since: Instant,
    stalled_since: Instant,
    stall_timeout: Duration,
    last_error: Option<Error>,
    pool: Pool,
    session: Arc<ReadSession>,
}

/// The state of one range.
struct Cursor {
    range: ReadRange,
    /// The position of the first unread message.
    next: Position,
    consumer: Option<Consumer>,
    /// The permits that the consumer has used since the last grant, or `None` before the first grant.
    used_permits: Option<u32>,
    /// The last entry that the consumer received.
    last_entry: Option<EntryId>,
    /// The entry at which the consumer was opened.
    start_entry: EntryId,
    /// The `poll_count` at which the consumer was opened.
    opened_in_poll: u64,
    /// Whether the consumer waited for its first permits, during which the broker may have advanced it.
    has_waited: bool,
    /// The last `poll_count` for which a gap was verified with the broker.
    verified_poll: u64,
    /// The end of the compacted view.
    compacted_end: Option<Position>,
    assembler: ChunkAssembler,
    /// The position of the last rewind for earlier chunks, or else the lowest start of the partition.
    min_position: Position,
    /// The position at which to reopen the consumer, if that is before `next`.
    rewind_position: Option<Position>,
    rewind_count: u32,
}

impl Cursor {
    fn new(range: ReadRange, session: &ReadSession) -> Self {
        Self {
            next: range.positions.start,
            consumer: None,
            used_permits: None,
            last_entry: None,
            start_entry: EntryId::EARLIEST,
            opened_in_poll: 0,
            has_waited: false,
            verified_poll: 0,
            compacted_end: None,
            assembler: ChunkAssembler::default(),
            min_position: session.chunk_index.update_min_start(&range.partition, range.positions.start),
            rewind_position: None,
            rewind_count: 0,
            range,
        }
    }

    fn is_finished(&self) -> bool {
        self.next >= self.range.positions.end
    }

    fn advance(&mut self, position: Position) {
        self.next = self.next.max(position.min(self.range.positions.end));
    }

    /// The consumer never acknowledges, so only the broker can have moved `mark_delete` past its last entry.
    fn has_skipped(&self, mark_delete: EntryId) -> bool {
        self.last_entry.is_some_and(|last_entry| mark_delete > last_entry)
    }

    /// Counts `permits` as used, and grants the used ones again once they exceed half of `permit_count`.
    fn replenish_permits(&mut self, permits: u32, permit_count: u32) {
        let mut used_permits = self.used_permits.unwrap_or(0).saturating_add(permits);
        if used_permits > permit_count / 2 {
            if let Some(consumer) = &self.consumer {
                consumer.grant_permits(used_permits);
            }
            used_permits = 0;
        }
        self.used_permits = Some(used_permits);
    }
}

impl RangeReader {
    /// Returns a reader of `ranges`, which attaches its consumers in the first [`poll`](Self::poll).
    pub fn new(session: Arc<ReadSession>, ranges: Vec<ReadRange>) -> Self {
        let pool = session.idle_pools.lock().pop().unwrap_or_default();
        Self {
            cursors: ranges.into_iter().map(|range| Cursor::new(range, &session)).collect(),
            range_indexes: HashMap::new(),
            input: VecDeque::new(),
            output: VecDeque::new(),
            poll_count: 0,
            idle_since: Instant::now(),
            stalled_since: Instant::now(),
            stall_timeout: INITIAL_STALL_TIMEOUT,
            last_error: None,
            pool,
            session,
        }
    }

    /// Returns true once all events of all ranges have been returned.
    pub fn is_finished(&self) -> bool {
        self.output.is_empty() && self.cursors.iter().all(Cursor::is_finished)
    }

    /// Returns the last transient error, which may explain a lack of progress.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Opens missing consumers and waits for up to 50 ms for entries. Returns immediately if events are buffered.
    pub fn poll(&mut self, cancellation: &Cancellation) -> Result<()> {
        if !self.input.is_empty() || !self.output.is_empty() {
            return Ok(());
        }
        for index in 0..self.cursors.len() {
            let cursor = &self.cursors[index];
            if cursor.compacted_end.is_some_and(|end| end <= cursor.next) {
                self.finish_range(index);
            }
        }
        self.update_consumers(cancellation)?;
        if self.has_pending_loss() || self.cursors.iter().all(Cursor::is_finished) {
            return Ok(());
        }
        self.grant_initial_permits();
        self.input = self.pool.receive(Cancellation::POLL_INTERVAL).into();
        self.poll_count += 1;
        if !self.input.is_empty() {
            self.idle_since = Instant::now();
            self.stalled_since = self.idle_since;
            return Ok(());
        }
        if self.stalled_since.elapsed() > self.stall_timeout {
            for cursor in self.cursors.iter_mut().filter(|cursor| cursor.used_permits.is_some()) {
                cursor.consumer = None;
            }
            self.stalled_since = Instant::now();
            self.stall_timeout *= 2;
        }
        if self.idle_since.elapsed() > IDLE_TIMEOUT {
            self.check_ends(cancellation)?;
        }
        Ok(())
    }

    /// Returns the next buffered event, or `None` if [`poll`](Self::poll) must be called. Blocks only to verify a gap.
    pub fn next_event(&mut self, cancellation: &Cancellation) -> Result<Option<ReadEvent>> {
        while self.output.is_empty()
            && let Some(event) = self.input.pop_front()
        {
            self.handle_event(event, cancellation)?;
        }
        Ok(self.output.pop_front())
    }

    /// Closes the consumers of finished ranges, and opens one for each other range that has none.
    fn update_consumers(&mut self, cancellation: &Cancellation) -> Result<()> {
        let mut requests = Vec::new();
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            if cursor.is_finished() {
                cursor.consumer = None;
            } else if cursor.consumer.is_none() {
                let partition = &cursor.range.partition;
                let first_chunk = self.session.chunk_index.find_first_chunk(partition, cursor.next.entry());
                let start = match cursor.rewind_position {
                    Some(position) => position.entry(),
                    None => first_chunk.unwrap_or(cursor.next.get_next_entry()),
                };
                let mut reader = self.session.create_reader(partition, start);
                reader.reads_compacted = self.session.options.reads_compacted;
                requests.push((index, reader));
            }
        }
        if requests.is_empty() {
            return Ok(());
        }
        let client = &self.session.client;
        let results = client.run_each(&requests, cancellation, async |(_, reader)| {
            Ok(client.inner.subscribe(reader, Some(&self.pool)).await)
        })?;
        let mut deleted_index = None;
        for ((index, reader), result) in requests.into_iter().zip(results) {
            let cursor = &mut self.cursors[index];
            match result {
                Ok(consumer) => {
                    self.range_indexes.insert(consumer.id(), index);
                    cursor.consumer = Some(consumer);
                    cursor.used_permits = None;
                    cursor.last_entry = None;
                    cursor.start_entry = reader.start.unwrap_or(EntryId::EARLIEST);
                    cursor.opened_in_poll = self.poll_count;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => deleted_index = Some(index),
                Err(error) => return Err(error.with_topic(&cursor.range.partition)),
            }
        }
        self.idle_since = Instant::now();
        if let Some(index) = deleted_index {
            self.emit_loss(index, self.cursors[index].range.positions.end, LossKind::PartitionDeleted);
        } else if self.session.options.reads_compacted {
            self.check_ends(cancellation)?;
        }
        Ok(())
    }

    /// Grants permits to those of the first `MAX_ACTIVE_CONSUMERS` open consumers that have had none.
    fn grant_initial_permits(&mut self) {
        let open_cursors = self.cursors.iter_mut().filter(|cursor| cursor.consumer.is_some() && !cursor.is_finished());
        for cursor in open_cursors.take(MAX_ACTIVE_CONSUMERS) {
            if let (Some(consumer), None) = (&cursor.consumer, cursor.used_permits) {
                consumer.grant_permits(self.session.options.permit_count);
                cursor.used_permits = Some(0);
                cursor.has_waited = cursor.opened_in_poll < self.poll_count;
            }
        }
    }

    /// Finishes the ranges for which the broker reports no further deliverable message. A timeout never finishes one.
    fn check_ends(&mut self, cancellation: &Cancellation) -> Result<()> {
        let consumers: Vec<_> = self
            .cursors
            .iter()
            .enumerate()
            .filter_map(|(index, cursor)| Some((index, cursor.consumer.as_ref()?)))
            .collect();
        let results = self.session.client.run_each(&consumers, cancellation, async |(index, consumer)| {
            Ok((*index, consumer.get_positions().await))
        })?;
        for (index, result) in results {
            let cursor = &mut self.cursors[index];
            let end = match result {
                Ok(positions) if cursor.has_skipped(positions.mark_delete) => {
                    cursor.consumer = None;
                    continue;
                }
                Ok(positions) => positions.last_entry.map_or(Position::EARLIEST, Position::end_of),
                Err(error) => {
                    self.close_failed_consumer(index, error);
                    continue;
                }
            };
            cursor.compacted_end = self.session.options.reads_compacted.then_some(end);
            if end <= cursor.next {
                if self.detect_trim(index, cancellation)? {
                    return Ok(());
                }
                self.finish_range(index);
            }
        }
        self.idle_since = Instant::now();
        Ok(())
    }

    fn handle_event(&mut self, event: Event, cancellation: &Cancellation) -> Result<()> {
        let (Event::Entry(consumer_id, ..) | Event::PartialEntry(consumer_id, ..) | Event::Closed(consumer_id, _)) =
            event;
        let Some(&index) = self.range_indexes.get(&consumer_id) else { return Ok(()) };
        let cursor = &self.cursors[index];
        if cursor.is_finished() || cursor.consumer.as_ref().is_none_or(|consumer| consumer.id() != consumer_id) {
            return Ok(());
        }
        let (id, bytes) = match event {
            Event::Entry(_, id, bytes) | Event::PartialEntry(_, id, bytes, _) => (id, bytes),
            Event::Closed(_, error) => {
                self.close_failed_consumer(index, error);
                return Ok(());
            }
        };
        let Cursor { next, last_entry, has_waited, start_entry, .. } = *cursor;
        let may_have_skipped = match last_entry {
            Some(last_entry) => id != last_entry.offset_by(1) && !self.verify_gap(index, cancellation)?,
            None => has_waited && id > start_entry,
        };
        let is_new_ledger = last_entry.is_none_or(|last| last.ledger != id.ledger) && id.ledger > next.entry().ledger;
        if may_have_skipped || (is_new_ledger && self.detect_trim(index, cancellation)?) {
            self.cursors[index].consumer = None;
            return Ok(());
        }
        self.cursors[index].last_entry = Some(id);
        self.handle_entry(index, id, bytes, cancellation)
            .map_err(|error| error.with_entry(&self.cursors[index].range.partition, id))
    }

    /// Returns true if a gap is in the partition itself, and the consumer skipped nothing. One reply covers a whole poll.
    fn verify_gap(&mut self, index: usize, cancellation: &Cancellation) -> Result<bool> {
        let cursor = &mut self.cursors[index];
        let Some(consumer) = cursor.consumer.as_ref().filter(|_| cursor.verified_poll < self.poll_count) else {
            return Ok(true);
        };
        let result = self.session.client.block_on(cancellation, async { Ok(consumer.get_positions().await) })?;
        cursor.verified_poll = self.poll_count;
        Ok(result.is_ok_and(|positions| !cursor.has_skipped(positions.mark_delete)))
    }

    /// Emits the entry, unless it is outside the range or does not complete a chunked message.
    fn handle_entry(&mut self, index: usize, id: EntryId, bytes: Bytes, cancellation: &Cancellation) -> Result<()> {
        let cursor = &mut self.cursors[index];
        if Position::start_of(id) >= cursor.range.positions.end {
            self.finish_range(index);
            return Ok(());
        }
        let mut entry = Entry::parse(bytes)?;
        cursor.replenish_permits(entry.permits(), self.session.options.permit_count);
        let is_reread = Position::end_of(id) <= cursor.next;
        let is_requested = !is_reread && (cursor.range.time_filter)(entry.publish_time());
        if !is_reread {
            cursor.rewind_position = None;
        }
        cursor.assembler.expire(entry.publish_time());
        let chunk_status = if entry.is_chunk() { Some(cursor.assembler.push(id, entry.clone())?) } else { None };
        let chunk_index = &self.session.chunk_index;
        if !cursor.assembler.discarded.is_empty() {
            chunk_index.remove_incomplete(&cursor.range.partition, &std::mem::take(&mut cursor.assembler.discarded));
        }
        let mut first_chunk = None;
        let is_complete = match chunk_status {
            None => true,
            Some(ChunkStatus::Complete(reassembled, first)) => {
                chunk_index.record_message(&cursor.range.partition, first, Some(id));
                entry = reassembled;
                first_chunk = Some(first);
                if !is_reread {
                    cursor.rewind_count = 0;
                }
                true
            }
            Some(ChunkStatus::Started) => {
                chunk_index.record_message(&cursor.range.partition, id, None);
                false
            }
            Some(ChunkStatus::Orphan(chunk)) if is_requested && Position::start_of(id) >= cursor.next => {
                return self.rewind_for_chunks(index, id, chunk, cancellation);
            }
            Some(_) => false,
        };
        if is_complete && is_requested {
            let messages = entry.into_messages()?;
            cursor.advance(Position::end_of(id));
            self.output.push_back(ReadEvent::Entry(DeliveredEntry { range_index: index, id, first_chunk, messages }));
        } else {
            self.emit_progress(index, Position::end_of(id));
        }
        Ok(())
    }

    /// Reopens the consumer further back for the earlier chunks of `chunk`, until it has read from the partition's start.
    fn rewind_for_chunks(
        &mut self,
        index: usize,
        id: EntryId,
        chunk: OrphanChunk,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let earliest = self.find_earliest(index, cancellation)?;
        let cursor = &mut self.cursors[index];
        let range = &cursor.range;
        let is_from_earliest = range.is_from_earliest
            || self.session.chunk_index.update_min_start(&range.partition, range.positions.start) == earliest;
        if cursor.rewind_count > 0 && cursor.min_position <= earliest {
            if chunk.is_last {
                cursor.rewind_count = 0;
            }
            // Retention may have truncated the partition's first message, which is no loss to a read from the start.
            if chunk.is_last && !is_from_earliest {
                self.emit_loss(index, Position::end_of(id), LossKind::FirstChunksDeleted);
            } else {
                self.emit_progress(index, Position::end_of(id));
            }
            return Ok(());
        }
        let entry_count = u64::from(chunk.chunk_index).saturating_mul(4_u64.saturating_pow(cursor.rewind_count + 1));
        let mut target = Position::start_of(id).rewind(entry_count);
        // The start of the current ledger is tried once before the start of the partition.
        let ledger_start = Position::start_of(EntryId { entry: 0, ..id });
        if cursor.rewind_count == 0 || ledger_start < cursor.min_position {
            target = target.max(ledger_start);
        }
        cursor.min_position = target;
        cursor.rewind_position = Some(target);
        cursor.rewind_count += 1;
        cursor.assembler = chunk.assembler;
        cursor.consumer = None;
        let position = cursor.next;
        self.emit_progress(index, position);
        Ok(())
    }

    /// Emits a loss and returns true if retention has deleted the next position of the range.
    fn detect_trim(&mut self, index: usize, cancellation: &Cancellation) -> Result<bool> {
        let earliest = self.find_earliest(index, cancellation)?;
        let is_trimmed = self.cursors[index].next.is_trimmed(earliest);
        if is_trimmed {
            self.emit_loss(index, earliest, LossKind::Trimmed);
        }
        Ok(is_trimmed)
    }

    fn find_earliest(&self, index: usize, cancellation: &Cancellation) -> Result<Position> {
        let lookup = self.session.find_position(&self.cursors[index].range.partition, PositionQuery::Earliest);
        self.session.client.block_on(cancellation, lookup)
    }

    /// The next poll reopens the consumer.
    fn close_failed_consumer(&mut self, index: usize, error: Error) {
        self.cursors[index].consumer = None;
        self.last_error = Some(error);
    }

    fn finish_range(&mut self, index: usize) {
        if !self.cursors[index].is_finished() {
            self.emit_progress(index, self.cursors[index].range.positions.end);
        }
    }

    fn emit_progress(&mut self, range_index: usize, position: Position) {
        self.cursors[range_index].advance(position);
        self.output.push_back(ReadEvent::Progress { range_index, position: self.cursors[range_index].next });
    }

    fn emit_loss(&mut self, range_index: usize, resume_position: Position, kind: LossKind) {
        self.cursors[range_index].advance(resume_position);
        self.output.push_back(ReadEvent::DataLoss(DataLoss { range_index, resume_position, kind }));
    }

    fn has_pending_loss(&self) -> bool {
        matches!(self.output.back(), Some(ReadEvent::DataLoss(_)))
    }
}

impl fmt::Debug for RangeReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self.cursors.iter().map(|cursor| &cursor.range).collect();
        f.debug_struct("RangeReader").field("ranges", &ranges).finish_non_exhaustive()
    }
}

impl Drop for RangeReader {
    /// Closes the consumers and returns the connections to the session.
    fn drop(&mut self) {
        self.cursors.clear();
        self.pool.receive(Duration::ZERO);
        self.session.idle_pools.lock().push(std::mem::take(&mut self.pool));
    }
}
