//! The sizes of partitions and the positions of subscriptions, for `describe` and `lag`.

use colstream_engine::{Broker, Extent, GroupPosition, Partition, Position, Result, Stop};
use colstream_pulsar::{self as client, PartitionSummary};

use super::{
    PulsarBroker, convert_error, from_client_position, to_cancellation, to_client_position, to_position, to_topic_name,
};

pub(super) fn measure_partitions(
    broker: &PulsarBroker,
    requests: &[(Partition, Option<Position>)],
    stop: &Stop,
) -> Result<Vec<Extent>> {
    let requests: Vec<_> =
        requests.iter().map(|(partition, start)| (to_topic_name(partition), start.map(to_client_position))).collect();
    let summaries = broker.session.summarize_partitions(&requests, &to_cancellation(stop)).map_err(convert_error)?;
    let to_extent = |summary: PartitionSummary| Extent {
        start: from_client_position(summary.start),
        end: from_client_position(summary.end),
        entry_count: summary.entry_count,
        message_count: summary.message_count,
        is_estimate: summary.is_estimate,
        byte_count: Some(summary.byte_count),
        first_time: summary.first_time,
        last_time: summary.last_time,
    };
    Ok(summaries.into_iter().map(to_extent).collect())
}

/// The binary protocol reports a position only to the subscription's own consumer, so the admin API is preferred.
pub(super) fn fetch_subscription_positions(
    broker: &PulsarBroker,
    name: &str,
    stop: &Stop,
) -> Result<Vec<GroupPosition>> {
    let partitions = broker.list_partitions(stop)?.get_partitions();
    let names: Vec<_> = partitions.iter().map(to_topic_name).collect();
    let cancellation = to_cancellation(stop);
    let mut cursors = Vec::new();
    if let Some(admin) = &broker.admin {
        for topic_partitions in names.chunk_by(|a, b| a.base == b.base) {
            cursors.extend(admin.find_cursors(name, topic_partitions, &cancellation).map_err(convert_error)?);
        }
    } else {
        cursors = broker.session.find_cursors(name, &names, &cancellation).map_err(|error| {
            let is_busy = error.kind() == client::ErrorKind::Busy;
            let error = convert_error(error);
            if is_busy {
                error.with_hint("set `admin.url` to measure a subscription that has consumers")
            } else {
                error
            }
        })?;
    }
    let mut positions = Vec::new();
    for (partition, cursor) in partitions.into_iter().zip(cursors) {
        if let Some(cursor) = cursor {
            let position = to_position(cursor.mark_delete.offset_by(1), 0);
            positions.push(GroupPosition { partition, position, backlog_size: cursor.backlog_size });
        }
    }
    Ok(positions)
}
