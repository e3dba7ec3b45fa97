//! Implements the engine's read interfaces on the Kafka client.

use std::{sync::Arc, time::Duration};

use colstream_engine::{
    Broker, BrokerKind, Capabilities, Extent, Fetcher, GroupPosition, Listing, Seek, SubscriptionState,
    measure_by_positions,
};
use colstream_kafka::{self as client, Consumer, FetchRange, OffsetSpec, OpenTransactions, Uuid};
use regex::Regex;

use super::{convert_error, fetcher::KafkaFetcher};
use crate::{Partition, Position, Result, Split, Stop, net::to_cancellation};

pub(super) struct KafkaBroker {
    pub(super) consumer: Consumer,
    pub(super) selection: Selection,
    /// The consumer group to which `commitProgress` commits.
    pub(super) group: Option<GroupName>,
}

pub(super) enum Selection {
    Topics(Vec<String>),
    Pattern(Regex),
    Assigned(Vec<Partition>),
}

pub(super) enum GroupName {
    Exact(String),
    /// The id of the stream is appended.
    Prefix(String),
}

impl Broker for KafkaBroker {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            kind: BrokerKind::Kafka,
            first_position: Position::Offset(0),
            has_exact_time_lookup: true,
            subscription_retains_messages: false,
        }
    }

    fn list_partitions(&self, stop: &Stop) -> Result<Listing> {
        let cancellation = to_cancellation(stop);
        let mut names = match &self.selection {
            Selection::Topics(names) => names.clone(),
            Selection::Assigned(partitions) => partitions.iter().map(|partition| partition.topic.to_string()).collect(),
            Selection::Pattern(pattern) => {
                let mut names = self.consumer.list_topics(&cancellation).map_err(convert_error)?;
                names.retain(|name| pattern.is_match(name));
                names
            }
        };
        names.sort();
        names.dedup();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let is_pattern = matches!(self.selection, Selection::Pattern(_));
        let mut listing = Listing::default();
        for description in self.consumer.describe_topics(&names, &cancellation).map_err(convert_error)? {
            match description {
                Ok(topic) if is_pattern && topic.is_internal => {}
                Ok(topic) => {
                    // Checkpoints store the id as 32 hexadecimal digits.
                    let id = topic.id.map(|id| id.simple().to_string());
                    let partitions = (0..topic.partition_count).map(|index| Partition::new(&topic.name, index));
                    listing.partitions.extend(partitions.map(|partition| (partition, id.clone())));
                }
                Err(_) if is_pattern => {}
                Err(error) if error.kind() == client::ErrorKind::NotFound => {
                    listing.missing.push(Partition::new(error.topic().unwrap_or_default(), -1))
                }
                Err(error) => return Err(convert_error(error)),
            }
        }
        listing.partitions.retain(|(partition, _)| self.is_selected(partition));
        listing.partitions.sort();
        if let Selection::Assigned(partitions) = &self.selection {
            for partition in partitions {
                if !listing.contains(partition) {
                    listing.missing.push(partition.clone());
                }
            }
        }
        Ok(listing)
    }

    fn is_selected(&self, partition: &Partition) -> bool {
        match &self.selection {
            Selection::Topics(names) => names.iter().any(|name| **name == *partition.topic),
            Selection::Pattern(pattern) => pattern.is_match(&partition.topic),
            Selection::Assigned(partitions) => partitions.contains(partition),
        }
    }

    fn resolve_positions(&self, requests: &[(Partition, Seek)], stop: &Stop) -> Result<Vec<Option<Position>>> {
        let to_spec = |seek| match seek {
            Seek::Earliest => OffsetSpec::Earliest,
            Seek::Latest => OffsetSpec::Latest,
            Seek::Time(millis) => OffsetSpec::Timestamp(millis),
        };
        let requests: Vec<_> =
            requests.iter().map(|(partition, seek)| (&*partition.topic, partition.index, to_spec(*seek))).collect();
        let offsets = self.consumer.list_offsets(&requests, &to_cancellation(stop)).map_err(convert_error)?;
        Ok(offsets.into_iter().map(|offset| offset.map(Position::Offset)).collect())
    }

    fn fetch_uncommitted_end(&self, partition: &Partition, stop: &Stop) -> Result<Option<Position>> {
        let offset = self.consumer.fetch_high_watermark(&partition.topic, partition.index, &to_cancellation(stop));
        Ok(offset.map_err(convert_error)?.map(Position::Offset))
    }

    fn fetch(self: Arc<Self>, splits: &[Split], _: &Stop) -> Result<Box<dyn Fetcher>> {
        let to_range = |split: &Split| FetchRange {
            topic: split.partition.topic.clone(),
            topic_id: split.topic_id.as_deref().and_then(|id| Uuid::try_parse(id).ok()),
            partition: split.partition.index,
            offsets: split.start.offset().unwrap_or(0)..split.end.offset().unwrap_or(0),
        };
        Ok(Box::new(KafkaFetcher::new(self.consumer.fetch(splits.iter().map(to_range).collect()))))
    }

    fn wait_for_messages(
        &self,
        end_positions: &[(&Partition, Position)],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<bool> {
        let offsets: Vec<_> =
            end_positions.iter().map(|&(partition, end)| to_partition_offset(partition, end)).collect();
        self.consumer.wait_for_records(&offsets, timeout, &to_cancellation(stop)).map_err(convert_error)
    }

    fn get_subscription_name(&self, stream_id: &str) -> Option<String> {
        Some(match self.group.as_ref()? {
            GroupName::Exact(name) => name.clone(),
            GroupName::Prefix(prefix) => format!("{prefix}-{stream_id}"),
        })
    }

    fn commit_offsets(
        &self,
        group: &str,
        positions: &[(Partition, Position)],
        _: SubscriptionState,
        stop: &Stop,
    ) -> Result<()> {
        let offsets: Vec<_> = positions.iter().map(|(partition, next)| to_partition_offset(partition, *next)).collect();
        self.consumer.commit_offsets(group, &offsets, &to_cancellation(stop)).map_err(convert_error)
    }

    fn measure_partitions(&self, requests: &[(Partition, Option<Position>)], stop: &Stop) -> Result<Vec<Extent>> {
        let mut extents = measure_by_positions(self, requests, stop)?;
        if requests.iter().any(|(_, start)| start.is_some()) {
            return Ok(extents);
        }
        let cancellation = to_cancellation(stop);
        let partitions: Vec<_> = requests.iter().map(|(partition, _)| (&*partition.topic, partition.index)).collect();
        let list_timestamps = |spec| {
            let lookups: Vec<_> = partitions.iter().map(|&(topic, index)| (topic, index, spec)).collect();
            self.consumer.list_timestamps(&lookups, &cancellation).map_err(convert_error)
        };
        let first_times = list_timestamps(OffsetSpec::Timestamp(0))?;
        let last_times = list_timestamps(OffsetSpec::MaxTimestamp)?;
        let sizes = self.consumer.fetch_log_sizes(&partitions, &cancellation).map_err(convert_error)?;
        for (index, extent) in extents.iter_mut().enumerate() {
            extent.byte_count = sizes[index];
            if extent.entry_count > 0 {
                extent.first_time = first_times[index];
                extent.last_time = last_times[index];
            }
        }
        Ok(extents)
    }

    fn fetch_group_positions(&self, name: &str, stop: &Stop) -> Result<Vec<GroupPosition>> {
        let offsets = self.consumer.fetch_group_offsets(name, None, OpenTransactions::Ignore, &to_cancellation(stop));
        let mut positions = Vec::new();
        for entry in offsets.map_err(convert_error)? {
            let partition = Partition::new(&entry.topic, entry.partition);
            if self.is_selected(&partition) {
                positions.push(GroupPosition {
                    partition,
                    position: Position::Offset(entry.offset),
                    backlog_size: None,
                });
            }
        }
        Ok(positions)
    }
}

fn to_partition_offset(partition: &Partition, position: Position) -> (&str, i32, i64) {
    (&partition.topic, partition.index, position.offset().unwrap_or(0))
}
