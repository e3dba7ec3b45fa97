//! Looks up the start and the end of a partition, and the position of a time. Each needs an attached consumer.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use colstream_transport::{Cancellation, RetryPolicy};
use parking_lot::Mutex;

use super::ReadSession;
use crate::{Consumer, Error, ErrorKind, Position, Result, Subscription, TopicName, wire::EntryId};

/// A reader that attaches while its topic is being unloaded may stay open and report a stale last message indefinitely.
const PROBE_LIFETIME: Duration = Duration::from_secs(10);
const PROBE_RETRY_POLICY: RetryPolicy =
    RetryPolicy::new(Duration::from_millis(50), Duration::from_millis(400)).with_max_retries(9);

/// A position to look up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PositionQuery {
    /// The first retained message.
    Earliest,
    /// The end of the last deliverable entry.
    Latest,
    /// The first message published at or after this time, in milliseconds since the Unix epoch.
    PublishTime(u64),
}

/// Readers without permits, which are cached so that looking up the end of a partition takes one request.
pub(super) type ProbeCache = Mutex<HashMap<(TopicName, TopicView), Probe>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TopicView {
    Full,
    Compacted,
}

pub(super) struct Probe {
    consumer: Consumer,
    creation_time: Instant,
}

impl ReadSession {
    /// Returns one position for each of `queries`.
    ///
    /// It is [`Position::EARLIEST`] for a partition that the broker has not created, and for the end of one that has no
    /// deliverable message.
    pub fn find_positions(
        &self,
        queries: &[(TopicName, PositionQuery)],
        cancellation: &Cancellation,
    ) -> Result<Vec<Position>> {
        self.client
            .run_each(queries, cancellation, async |(partition, query)| self.find_position(partition, *query).await)
    }

    /// Returns the last entry that was written. The broker reports a deleted one until it reloads the topic.
    pub fn get_last_written(&self, partition: &TopicName, cancellation: &Cancellation) -> Result<EntryId> {
        let reader = self.create_reader(partition, EntryId::LATEST);
        let positions =
            self.client.block_on(cancellation, self.client.inner.with_consumer(&reader, Consumer::get_positions));
        Ok(positions.map_err(|error| error.with_topic(partition))?.mark_delete)
    }

    pub(super) async fn find_position(&self, partition: &TopicName, query: PositionQuery) -> Result<Position> {
        let result = match query {
            // The compacted view may contain messages from deleted ledgers.
            PositionQuery::Earliest if self.options.reads_compacted => Ok(Position::EARLIEST),
            PositionQuery::Earliest => self.get_read_position(&self.create_reader(partition, EntryId::EARLIEST)).await,
            PositionQuery::Latest if self.options.reads_compacted => self.find_compacted_end(partition).await,
            PositionQuery::Latest => self.find_end(partition, TopicView::Full).await,
            PositionQuery::PublishTime(millis) => self.find_publish_time(partition, millis).await,
        };
        match result {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Position::EARLIEST),
            result => result.map_err(|error| error.with_topic(partition)),
        }
    }

    async fn get_read_position(&self, reader: &Subscription) -> Result<Position> {
        let positions = self.client.inner.with_consumer(reader, Consumer::get_positions).await?;
        Ok(Position::start_of(positions.mark_delete.offset_by(1)))
    }

    /// Compaction can move the end of the compacted view backward, but the end of the full view is monotonic.
    async fn find_compacted_end(&self, partition: &TopicName) -> Result<Position> {
        let compacted_end = self.find_end(partition, TopicView::Compacted).await?;
        Ok(compacted_end.max(self.find_end(partition, TopicView::Full).await?))
    }

    async fn find_end(&self, partition: &TopicName, view: TopicView) -> Result<Position> {
        let key = (partition.clone(), view);
        // A failure to subscribe is the inner error: `subscribe` has already retried it.
        let attempt = || async {
            let cached = self.probes.lock().remove(&key);
            let probe = match cached.filter(Probe::is_usable) {
                Some(probe) => probe,
                None => match self.open_probe(partition, view).await {
                    Ok(probe) => probe,
                    Err(error) => return Ok(Err(error)),
                },
            };
            let last_entry = probe.consumer.get_positions().await?.last_entry;
            self.probes.lock().insert(key.clone(), probe);
            Ok(Ok(last_entry.map_or(Position::EARLIEST, Position::end_of)))
        };
        PROBE_RETRY_POLICY.retry_async(attempt, |error: &Error, _| error.kind() == ErrorKind::Unavailable).await?
    }

    async fn open_probe(&self, partition: &TopicName, view: TopicView) -> Result<Probe> {
        let mut reader = self.create_reader(partition, EntryId::LATEST);
        reader.reads_compacted = view == TopicView::Compacted;
        Ok(Probe { creation_time: Instant::now(), consumer: self.client.inner.subscribe(&reader, None).await? })
    }

    /// A seek closes its consumer, so a second one with the same name reads the position. Closing that deletes the cursor.
    async fn find_publish_time(&self, partition: &TopicName, millis: u64) -> Result<Position> {
        let reader = self.create_reader(partition, EntryId::EARLIEST);
        self.client.inner.with_consumer(&reader, async |consumer| consumer.seek_time(millis).await).await?;
        self.get_read_position(&reader).await
    }
}

impl Probe {
    fn is_usable(&self) -> bool {
        self.consumer.is_open() && self.creation_time.elapsed() < PROBE_LIFETIME
    }
}
