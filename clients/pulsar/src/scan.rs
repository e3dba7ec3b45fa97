//! Receives the entries of one consumer on a dedicated connection, for the client's own inspections of a partition.

use std::{collections::VecDeque, time::Duration};

use crate::{
    Client, Consumer, Event, Pool, Result, Subscription,
    wire::{Entry, EntryId},
};

/// The receive queue bounds memory use, so this only needs to keep the broker reading ahead.
const INITIAL_PERMITS: u32 = 200_000;
/// How long [`EntryScan::receive`] waits before it reports that the broker is idle.
const IDLE_TIMEOUT: Duration = Duration::from_millis(50);

pub(crate) struct EntryScan {
    pub(crate) consumer: Consumer,
    pool: Pool,
    events: VecDeque<Event>,
}

pub(crate) struct Delivery {
    pub(crate) id: EntryId,
    /// `None` if the entry is corrupt.
    pub(crate) entry: Option<Entry>,
    /// As in [`Event::PartialEntry`], or empty if no message of the entry is acknowledged.
    pub(crate) ack_set: Vec<i64>,
}

impl EntryScan {
    /// Attaches the consumer in one attempt. Nothing is delivered before [`start`](Self::start).
    pub(crate) async fn open(client: &Client, subscription: &Subscription, timeout: Duration) -> Result<Self> {
        let pool = Pool::default();
        let consumer = client.attach(subscription, Some(&pool), timeout).await?;
        Ok(Self { consumer, pool, events: VecDeque::new() })
    }

    pub(crate) fn start(&self) {
        self.consumer.grant_permits(INITIAL_PERMITS);
    }

    /// Returns the next entry, or `None` after `IDLE_TIMEOUT`.
    pub(crate) async fn receive(&mut self) -> Result<Option<Delivery>> {
        if self.events.is_empty() {
            self.events = self.pool.receive_queue.receive(IDLE_TIMEOUT).await.into();
        }
        let (id, bytes, ack_set) = match self.events.pop_front() {
            None => return Ok(None),
            Some(Event::Closed(_, error)) => return Err(error),
            Some(Event::Entry(_, id, bytes)) => (id, bytes, Vec::new()),
            Some(Event::PartialEntry(_, id, bytes, ack_set)) => (id, bytes, ack_set),
        };
        let entry = Entry::parse(bytes).ok();
        self.consumer.grant_permits(entry.as_ref().map_or(1, Entry::permits));
        Ok(Some(Delivery { id, entry, ack_set }))
    }
}
