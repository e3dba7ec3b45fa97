//! Replaces the driver of a [`FetchState`] in the fuzz target.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Instant,
};

use kafka_protocol::messages::{FetchResponse, ListOffsetsResponse};

use super::{EpochCache, FetchRange, request::FetchPlan, state::FetchState};
use crate::{
    ClientConfig, Error, Result,
    fuzzing::{PARTITION_COUNT, TOPIC},
    net::{BufferPool, MetadataCache, Reply, TopicMetadata},
    records::RecordReader,
};

const OFFSETS: Range<i64> = 2..200;

pub(crate) struct FetchSession {
    state: FetchState,
    plans: VecDeque<FetchPlan>,
    reader: RecordReader,
    /// For each range, the offsets that its next record may have.
    unread_offsets: Vec<Range<i64>>,
    has_failed: bool,
}

impl FetchSession {
    pub(crate) fn new(config: &ClientConfig) -> Self {
        let create_range = |partition| FetchRange { topic: TOPIC.into(), topic_id: None, partition, offsets: OFFSETS };
        let ranges: Arc<[_]> = (0..PARTITION_COUNT).map(create_range).collect();
        Self {
            unread_offsets: vec![OFFSETS; ranges.len()],
            state: FetchState::new(ranges, EpochCache::default(), config.fetch, config.backoff),
            plans: VecDeque::new(),
            reader: RecordReader::new(config.fetch, BufferPool::default()),
            has_failed: false,
        }
    }

    pub(crate) fn apply_fetch(
        &mut self,
        result: &Result<Reply<FetchResponse>>,
        metadata: &mut MetadataCache,
        now: Instant,
    ) {
        self.plans.extend(self.state.plan_fetches(metadata, now));
        let Some(plan) = self.plans.pop_front_if(|_| !self.has_failed) else { return };
        let mut logs = Vec::new();
        let reply = result.as_ref().map_err(Error::clone);
        self.has_failed = self.state.apply_response(&plan, reply, metadata, &mut logs, now).is_err();
        if let Ok(reply) = result {
            self.reader.start(reply.frame.clone(), logs);
            self.has_failed |= self.read_records().is_none();
        }
    }

    /// The offsets of the first two partitions in the response are used as the bounds of a log.
    pub(crate) fn apply_offsets(&mut self, result: &Result<Reply<ListOffsetsResponse>>, now: Instant) {
        let bounds = result.as_ref().map_err(Error::clone).map(|reply| {
            let mut offsets = reply.body.topics.iter().flat_map(|topic| &topic.partitions).map(|entry| entry.offset);
            (offsets.next().unwrap_or(0), offsets.next().unwrap_or(0))
        });
        if let Some(index) = self.state.ranges_to_check.pop() {
            self.has_failed |= self.state.apply_log_bounds(index, bounds, now).is_err();
        }
    }

    pub(crate) fn apply_metadata(&mut self, result: Result<HashMap<String, Result<Arc<TopicMetadata>>>>, now: Instant) {
        self.has_failed |= self.state.apply_metadata(result, now).is_err();
    }

    /// Returns `None` at a malformed record.
    fn read_records(&mut self) -> Option<()> {
        while let Some(mut set) = self.reader.next_set().ok()? {
            while let Some(mut batch) = set.next_batch() {
                let unread = &mut self.unread_offsets[batch.range_index()];
                for record in &mut batch {
                    let offset = record.ok()?.offset;
                    assert!(unread.contains(&offset), "offset {offset} is outside {unread:?}");
                    unread.start = offset + 1;
                }
                let next_offset = batch.next_offset();
                assert!(
                    (unread.start..=unread.end).contains(&next_offset),
                    "position {next_offset} is outside {unread:?}"
                );
                unread.start = next_offset;
            }
        }
        Some(())
    }
}
