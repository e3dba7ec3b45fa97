//! A queue of the entries of several consumers, bounded by their total size.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::{Error, wire::EntryId};

/// Connections stop reading at this size. Permits cannot bound memory use, since they count messages of any size.
const MAX_BYTES: usize = 4 << 20;
/// The estimated size of an event, excluding its entry.
const EVENT_OVERHEAD: usize = 128;

/// An event of one consumer. The first field is its [id](crate::Consumer::id).
#[derive(Debug)]
pub enum Event {
    /// An entry arrived. [`Entry::parse`](crate::wire::Entry::parse) parses the bytes.
    Entry(u64, EntryId, Bytes),
    /// A partly acknowledged batch arrived. The last field has a bit for each batch index, which is set if that message
    /// is unacknowledged.
    PartialEntry(u64, EntryId, Bytes, Vec<i64>),
    /// The broker closed the consumer, or its connection failed. This is its last event.
    Closed(u64, Error),
}

/// Receives the events of all connections of one [`Pool`](crate::Pool).
pub(crate) struct ReceiveQueue {
    sender: flume::Sender<Vec<Event>>,
    receiver: flume::Receiver<Vec<Event>>,
    byte_count: AtomicUsize,
    discards_events: bool,
    /// Wakes the connections that have suspended reading.
    pub(crate) changed: Notify,
}

impl Default for ReceiveQueue {
    fn default() -> Self {
        let (sender, receiver) = flume::unbounded();
        Self { sender, receiver, byte_count: 0.into(), discards_events: false, changed: Notify::new() }
    }
}

impl ReceiveQueue {
    /// Returns a queue that discards all events, for consumers that are granted no permits.
    pub(crate) fn new_discarding() -> Self {
        Self { discards_events: true, ..Self::default() }
    }

    /// Returns all queued events in order, waiting for up to `timeout` if there are none.
    pub(crate) async fn receive(&self, timeout: Duration) -> Vec<Event> {
        let first = tokio::time::timeout(timeout, self.receiver.recv_async()).await;
        self.drain(first.ok().and_then(Result::ok).unwrap_or_default())
    }

    /// The blocking form of [`receive`](Self::receive).
    pub(crate) fn receive_blocking(&self, timeout: Duration) -> Vec<Event> {
        self.drain(self.receiver.recv_timeout(timeout).unwrap_or_default())
    }

    pub(crate) fn push(&self, events: Vec<Event>) {
        if !self.discards_events && !events.is_empty() {
            self.byte_count.fetch_add(estimate_size(&events), Ordering::Relaxed);
            // The queue owns the receiver, so this cannot fail.
            let _ = self.sender.send(events);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.byte_count.load(Ordering::Relaxed) >= MAX_BYTES
    }

    /// Appends the queued events to `events`, and releases the capacity of all.
    fn drain(&self, mut events: Vec<Event>) -> Vec<Event> {
        events.extend(self.receiver.drain().flatten());
        if self.byte_count.fetch_sub(estimate_size(&events), Ordering::Relaxed) >= MAX_BYTES {
            self.changed.notify_waiters();
        }
        events
    }
}

fn estimate_size(events: &[Event]) -> usize {
    let get_entry_size = |event: &Event| match event {
        Event::Entry(_, _, bytes) | Event::PartialEntry(_, _, bytes, _) => bytes.len(),
        Event::Closed(..) => 0,
    };
    events.iter().map(|event| EVENT_OVERHEAD + get_entry_size(event)).sum()
}
