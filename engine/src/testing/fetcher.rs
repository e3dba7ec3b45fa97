//! Fetches from a `MemoryBroker` a few messages at a time, so that partitions interleave and faults occur mid-range.

use std::sync::Arc;

use super::{
    Fault, MemoryBroker, Message, Operation,
    log::{Log, get_entry_end},
};
use crate::{Fetcher, Loss, Position, RawBatchBuilder, Result, Stop};

/// The maximum number of messages of each split in one call to `fill`.
const FETCH_SIZE: usize = 4;

pub(super) struct MemoryFetcher {
    broker: Arc<MemoryBroker>,
    last_error: Option<String>,
}

impl MemoryFetcher {
    pub(super) fn new(broker: Arc<MemoryBroker>) -> Self {
        Self { broker, last_error: None }
    }
}

impl Fetcher for MemoryFetcher {
    fn fill(&mut self, builder: &mut RawBatchBuilder, _stop: &Stop) -> Result<Option<Loss>> {
        self.broker.faults().run(Operation::Fetch, |fault| {
            if let Some(Fault::Stall(duration)) = fault {
                self.broker.clock().advance(*duration);
                self.last_error = Some("injected stall".to_owned());
                std::thread::yield_now();
                return Ok(None);
            }
            let cluster = self.broker.cluster.lock();
            for split in 0..builder.splits().len() {
                if builder.is_split_finished(split) {
                    continue;
                }
                let range = &builder.splits()[split];
                let topic_id = cluster.topic_ids.get(&range.partition.topic).map(i64::to_string);
                let is_same_topic = range.topic_id.is_none() || range.topic_id == topic_id;
                let Some(log) = cluster.logs.get(&range.partition).filter(|_| is_same_topic) else {
                    let reason = Some("was deleted before all its messages were read".to_owned());
                    return Ok(Some(Loss { split, resume: range.end, reason }));
                };
                let next = builder.next_position(split);
                if next.is_trimmed(log.start) {
                    return Ok(Some(Loss { split, resume: log.start, reason: None }));
                }
                if next > log.next && !log.has_ledgers() {
                    return Ok(Some(Loss { split, resume: log.next, reason: None }));
                }
                fill_split(log, split, builder);
            }
            Ok(None)
        })
    }

    fn last_error(&self) -> Option<String> {
        self.last_error.clone()
    }
}

fn fill_split(log: &Log, split: usize, builder: &mut RawBatchBuilder) {
    let first_index = log.records.partition_point(|(position, _)| *position < builder.next_position(split));
    for index in first_index..first_index + FETCH_SIZE {
        if builder.is_full() {
            return;
        }
        let Some((position, message)) = log.records.get(index) else {
            builder.advance_split(split, if log.has_ledgers() { builder.splits()[split].end } else { log.next });
            return;
        };
        append_row(builder, split, *position, message);
        let entry_end = get_entry_end(*position);
        if log.records.get(index + 1).is_none_or(|(following, _)| *following > entry_end) {
            builder.advance_split(split, entry_end);
        }
    }
}

fn append_row(builder: &mut RawBatchBuilder, split: usize, position: Position, message: &Message) {
    if !builder.start_row(split, position, message.timestamp, 0) {
        return;
    }
    if builder.options().includes_headers {
        for (name, value) in &message.headers {
            builder.push_header(name, value.as_deref());
        }
    }
    if builder.options().includes_message_ids {
        builder.message_ids.push(Some(position.to_string().as_bytes()));
    }
    builder.keys.push(message.key.as_deref());
    builder.values.push(message.value.as_deref());
    builder.schema_versions.push(message.schema_version.unwrap_or(-1));
}
