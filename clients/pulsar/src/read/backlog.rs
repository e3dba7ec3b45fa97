//! Finds the messages that a durable subscription has acknowledged individually.
//!
//! The binary protocol reports only the mark-delete position, so the backlog is received and its gaps are recorded.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crate::{
    Client, Error, ErrorKind, Position, Result, Subscription,
    consumer::ConsumerPositions,
    scan::EntryScan,
    wire::{Entry, EntryId},
};

/// What a durable subscription has acknowledged.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Acknowledged {
    /// The mark-delete position: this entry and all earlier ones are acknowledged.
    pub mark_delete: EntryId,
    /// Sorted ranges after `mark_delete` that contain no unacknowledged message.
    pub ranges: Vec<Range<Position>>,
}

impl Client {
    /// Receives the backlog of a durable subscription without acknowledging any of it.
    pub async fn find_acknowledged(&self, subscription: &Subscription) -> Result<Acknowledged> {
        self.retry_request(|timeout| async move {
            let mut scan = EntryScan::open(self, subscription, timeout).await?;
            let acknowledged = scan_backlog(&mut scan, timeout).await;
            scan.consumer.close().await;
            acknowledged
        })
        .await
    }
}

async fn scan_backlog(scan: &mut EntryScan, timeout: Duration) -> Result<Acknowledged> {
    let ConsumerPositions { last_entry: last, mark_delete } = scan.consumer.get_positions().await?;
    let mut ranges = Vec::new();
    let Some(last) = last.filter(|&last| last > mark_delete) else { return Ok(Acknowledged { mark_delete, ranges }) };
    scan.start();
    let mut previous = mark_delete;
    let mut entry_count = 0;
    let mut last_progress = Instant::now();
    while previous < last {
        if let Some(delivery) = scan.receive().await? {
            if delivery.id <= previous {
                return Err(Error::new(ErrorKind::Unavailable, "the broker rewound the subscription"));
            }
            if delivery.id != previous.offset_by(1) {
                ranges.push(Position::end_of(previous)..Position::start_of(delivery.id));
            }
            let batch_size = delivery.entry.as_ref().and_then(Entry::batch_size).unwrap_or(0);
            add_batch_ranges(&mut ranges, delivery.id, batch_size, &delivery.ack_set);
            previous = delivery.id;
            entry_count += 1;
            last_progress = Instant::now();
        } else if scan.consumer.get_backlog_size().await? <= entry_count {
            ranges.push(Position::end_of(previous)..Position::end_of(last));
            break;
        } else if last_progress.elapsed() > timeout {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format_args!(
                    "receiving the backlog timed out after {timeout:?}; an open transaction may be blocking delivery"
                ),
            ));
        }
    }
    Ok(Acknowledged { mark_delete, ranges })
}

fn add_batch_ranges(ranges: &mut Vec<Range<Position>>, id: EntryId, batch_size: i32, ack_set: &[i64]) {
    if ack_set.is_empty() {
        return;
    }
    // Java's `BitSet` omits trailing words of zeros.
    let word_count = i32::try_from(ack_set.len()).unwrap_or(i32::MAX);
    let bit_count = word_count.saturating_mul(64).min(batch_size);
    let mut add_range = |indexes: Range<i32>| match ranges.last_mut() {
        Some(last) if last.end == Position::new(id, indexes.start) => last.end = Position::new(id, indexes.end),
        _ => ranges.push(Position::new(id, indexes.start)..Position::new(id, indexes.end)),
    };
    for index in 0..bit_count {
        if ack_set[index.unsigned_abs() as usize / 64] >> (index % 64) & 1 == 0 {
            add_range(index..index + 1);
        }
    }
    if bit_count < batch_size {
        add_range(bit_count..batch_size);
    }
}
