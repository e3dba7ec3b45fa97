//! The Pulsar adapter: implements the engine's traits on `colstream-pulsar`, and parses pulsar-spark's options.

mod bounds;
mod config;
mod convert;
mod deduplication;
mod event_encoding;
mod fetcher;
mod inspect;
mod options;
mod producer;
mod schema_store;
mod security;
mod subscriptions;

use std::sync::Arc;

use colstream_engine::{
    Broker, BrokerKind, Capabilities, CommittedOffset, Extent, Fetcher, GroupPosition, Listing, Partition, Position,
    Result, Seek, Split, Stop, SubscriptionState, TrimEvidence,
};
use colstream_pulsar::{self as client, AdminClient, PositionQuery, ReadSession, TopicSelection, wire::EntryId};
pub(crate) use config::PulsarConfig;
pub(crate) use convert::parse_partition;
use convert::{convert_error, from_client_position, to_client_position, to_partition, to_position, to_topic_name};
pub(crate) use options::{open_broker, open_producer};

use crate::net::to_cancellation;

/// The public items of the Pulsar adapter.
pub(crate) mod exports {
    pub use colstream_pulsar::{self as pulsar_client, Authentication as PulsarAuthentication};

    pub use super::{
        bounds::{format_message_id, parse_pulsar_offsets, pulsar_offsets, pulsar_offsets_after},
        subscriptions::Subscriptions,
    };
}

#[derive(Debug)]
struct PulsarBroker {
    session: Arc<ReadSession>,
    admin: Option<AdminClient>,
    selection: TopicSelection,
    /// False if no option names a topic, in which case `selection` is the default namespace.
    has_topics: bool,
    subscription_prefix: String,
    predefined_subscription: Option<String>,
}

impl Broker for PulsarBroker {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            kind: BrokerKind::Pulsar,
            first_position: Position::Earliest,
            has_exact_time_lookup: false,
            subscription_retains_messages: true,
        }
    }

    fn list_partitions(&self, stop: &Stop) -> Result<Listing> {
        let listing = self.session.client().list_partitions(&self.selection, &to_cancellation(stop));
        let listing = listing.map_err(convert_error)?;
        Ok(Listing {
            partitions: listing.partitions.iter().map(|name| (to_partition(name), None)).collect(),
            missing: listing.missing.iter().map(to_partition).collect(),
        })
    }

    fn is_selected(&self, partition: &Partition) -> bool {
        self.selection.contains(&to_topic_name(partition))
    }

    fn resolve_positions(&self, requests: &[(Partition, Seek)], stop: &Stop) -> Result<Vec<Option<Position>>> {
        let to_query = |seek: &Seek| match seek {
            Seek::Earliest => PositionQuery::Earliest,
            Seek::Latest => PositionQuery::Latest,
            Seek::Time(millis) => PositionQuery::PublishTime(millis.unsigned_abs()),
        };
        let queries: Vec<_> =
            requests.iter().map(|(partition, seek)| (to_topic_name(partition), to_query(seek))).collect();
        let positions = self.session.find_positions(&queries, &to_cancellation(stop)).map_err(convert_error)?;
        Ok(positions.into_iter().map(|position| Some(from_client_position(position))).collect())
    }

    fn fetch(self: Arc<Self>, splits: &[Split], _: &Stop) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(fetcher::PulsarFetcher::new(self.session.clone(), splits)))
    }

    fn get_subscription_name(&self, stream_id: &str) -> Option<String> {
        Some(
            self.predefined_subscription.clone().unwrap_or_else(|| format!("{}-{stream_id}", self.subscription_prefix)),
        )
    }

    fn commit_offsets(
        &self,
        subscription: &str,
        positions: &[(Partition, Position)],
        state: SubscriptionState,
        stop: &Stop,
    ) -> Result<()> {
        let state = match state {
            SubscriptionState::New if self.predefined_subscription.is_some() => client::SubscriptionState::Adopted,
            SubscriptionState::New => client::SubscriptionState::New,
            SubscriptionState::Existing => client::SubscriptionState::Resumed,
        };
        let positions: Vec<_> =
            positions.iter().map(|(partition, next)| (to_topic_name(partition), to_client_position(*next))).collect();
        self.session.commit_positions(subscription, &positions, state, &to_cancellation(stop)).map_err(convert_error)
    }

    fn delete_subscription(&self, subscription: &str, partitions: &[Partition], stop: &Stop) -> Result<bool> {
        let names: Vec<_> = partitions.iter().map(to_topic_name).collect();
        self.session.delete_subscription(subscription, &names, &to_cancellation(stop)).map_err(convert_error)
    }

    fn fetch_committed_offset(&self, partition: &Partition, stop: &Stop) -> Result<Option<CommittedOffset>> {
        let Some(name) = &self.predefined_subscription else { return Ok(None) };
        let result = self.session.find_acknowledged(name, &to_topic_name(partition), &to_cancellation(stop));
        let Some(acknowledged) = result.map_err(convert_error)? else { return Ok(None) };
        let ranges = acknowledged.ranges.into_iter();
        Ok(Some(CommittedOffset {
            position: to_position(acknowledged.mark_delete.offset_by(1), 0),
            acknowledged: ranges
                .map(|range| from_client_position(range.start)..from_client_position(range.end))
                .collect(),
        }))
    }

    fn get_trim_evidence(
        &self,
        partition: &Partition,
        subscription: Option<&str>,
        stop: &Stop,
    ) -> Result<TrimEvidence> {
        let topic = to_topic_name(partition);
        let cancellation = to_cancellation(stop);
        let last_written = self.session.get_last_written(&topic, &cancellation).map_err(convert_error)?;
        let mark_delete = match subscription {
            Some(name) => self.session.get_mark_delete(name, &topic, &cancellation).map_err(convert_error)?,
            None => None,
        };
        let to_end = |entry: EntryId| (entry.entry >= 0).then(|| to_position(entry, i32::MAX));
        Ok(TrimEvidence { last_written: to_end(last_written), mark_delete: mark_delete.and_then(to_end) })
    }

    fn measure_distance(&self, partition: &Partition, start: Position, end: Position, stop: &Stop) -> Option<u64> {
        start.distance_to(end).or_else(|| {
            let [start, end] = [start, end].map(|position| to_client_position(position).entry());
            self.admin.as_ref()?.count_entries(&to_topic_name(partition), start, end, &to_cancellation(stop))
        })
    }

    fn measure_partitions(&self, requests: &[(Partition, Option<Position>)], stop: &Stop) -> Result<Vec<Extent>> {
        inspect::measure_partitions(self, requests, stop)
    }

    fn fetch_group_positions(&self, name: &str, stop: &Stop) -> Result<Vec<GroupPosition>> {
        inspect::fetch_subscription_positions(self, name, stop)
    }
}
