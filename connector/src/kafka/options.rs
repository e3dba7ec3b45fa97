//! Parses the options of Spark's Kafka connector.

use std::{collections::BTreeMap, num::NonZero, time::Duration};

use colstream_engine::{Bound, OffsetSpec, ScanConfig, bail};
use colstream_kafka::validate_topic_name;
use colstream_schema::Options;
use regex::Regex;

use super::{
    broker::{GroupName, Selection},
    convert_error,
};
use crate::{
    Error, ErrorKind, Partition, Position, Result,
    options::{BoundOptions, apply_bound_options, take_duration},
    setup::{Setup, TopicOption},
};

const BOUND_OPTIONS: BoundOptions = BoundOptions {
    start_names: &["startingOffsets", "startingTimestamp", "startingOffsetsByTimestamp"],
    end_names: &["endingOffsets", "endingTimestamp", "endingOffsetsByTimestamp"],
    parse: parse_bound,
};

pub(super) fn take_selection(setup: &mut Setup) -> Result<Option<Selection>> {
    let topics = match setup.take_topics(&["subscribe", "subscribePattern", "assign", "topic", "topics"])? {
        None => return Ok(None),
        Some(TopicOption::Names(topics)) => topics,
        Some(TopicOption::Unparsed("assign", json)) => return parse_assignment(&json).map(Some),
        Some(TopicOption::Unparsed("subscribePattern", pattern)) if !pattern.trim().is_empty() => {
            return parse_pattern(pattern.trim()).map(Some);
        }
        Some(TopicOption::Unparsed(name, list)) => {
            let topics: Vec<_> =
                list.split(',').map(str::trim).filter(|topic| !topic.is_empty()).map(str::to_owned).collect();
            if topics.is_empty() {
                bail!(InvalidOption, "`{name}` names no topic");
            }
            topics
        }
    };
    for topic in &topics {
        validate_topic_name(topic).map_err(convert_error)?;
    }
    Ok(Some(Selection::Topics(topics)))
}

fn parse_assignment(json: &str) -> Result<Selection> {
    let Ok(topics) = serde_json::from_str::<BTreeMap<String, Vec<i32>>>(json) else {
        bail!(InvalidOption, r#"option `assign` is `{json:.200}`; expected JSON such as {{"a":[0,1],"b":[0]}}"#);
    };
    let mut partitions = Vec::new();
    for (topic, indexes) in topics {
        validate_topic_name(&topic).map_err(convert_error)?;
        partitions.extend(indexes.into_iter().map(|index| Partition::new(&topic, index)));
    }
    if partitions.is_empty() {
        bail!(InvalidOption, "`assign` names no topic");
    }
    Ok(Selection::Assigned(partitions))
}

/// As in Spark, the pattern may match a substring of a name.
pub(super) fn parse_pattern(pattern: &str) -> Result<Selection> {
    Regex::new(pattern)
        .map(Selection::Pattern)
        .map_err(|error| Error::from_source(ErrorKind::InvalidOption, error).with_context("`subscribePattern`"))
}

pub(super) fn take_group(options: &mut Options, properties: &mut Options) -> Result<Option<GroupName>> {
    let commits_progress = options.take_flag("commitProgress")?;
    let prefix = options.take("groupIdPrefix");
    let Some(name) = properties.take_non_blank("group.id") else {
        return Ok(commits_progress.then(|| GroupName::Prefix(prefix.unwrap_or_else(|| "colstream".to_owned()))));
    };
    if commits_progress {
        tracing::warn!("the stream overwrites the offsets of the group `{name}`, so no other consumer may use it");
    } else {
        tracing::warn!(
            "the group `{name}` is not joined, and its offsets are neither read nor committed; `commitProgress=true` commits them"
        );
    }
    if prefix.is_some() {
        tracing::warn!("`groupIdPrefix` is ignored because `kafka.group.id` is set");
    }
    Ok(commits_progress.then_some(GroupName::Exact(name)))
}

pub(super) fn apply_scan_options(config: &mut ScanConfig, options: &mut Options) -> Result<()> {
    apply_bound_options(config, options, &BOUND_OPTIONS)?;
    let strategies = [("error", false), ("latest", true)];
    config.falls_back_to_latest =
        options.take_choice("startingOffsetsByTimestampStrategy", &strategies)?.unwrap_or(config.falls_back_to_latest);
    for (name, limit) in [
        ("maxOffsetsPerTrigger", &mut config.max_trigger_offsets),
        ("minOffsetsPerTrigger", &mut config.min_trigger_offsets),
        ("minPartitions", &mut config.min_splits),
        ("maxRecordsPerPartition", &mut config.max_split_offsets),
    ] {
        *limit = options.take_number(name)?.map(NonZero::get).or(*limit);
    }
    if let (Some(min), Some(max)) = (config.min_trigger_offsets, config.max_trigger_offsets)
        && min > max
    {
        bail!(InvalidOption, "`minOffsetsPerTrigger` ({min}) is greater than `maxOffsetsPerTrigger` ({max})");
    }
    if let Some(millis) = options.take_number::<NonZero<u64>>("kafkaConsumer.pollTimeoutMs")? {
        config.poll_timeout = Duration::from_millis(millis.get());
    }
    config.max_trigger_delay = take_duration(options, "maxTriggerDelay")?.unwrap_or(config.max_trigger_delay);
    config.max_lookup_attempts = options.take_number("fetchOffset.numRetries")?.unwrap_or(3);
    config.retry_interval = take_duration(options, "fetchOffset.retryIntervalMs")?.unwrap_or(config.retry_interval);
    if let Some(millis) = options.take_number::<i64>("partition.metadata.cache.ttl.ms")? {
        config.listing_ttl = Duration::from_millis(millis.try_into().unwrap_or(0));
    }
    Ok(())
}

/// As in Spark, -2 is the earliest and -1 the latest, both as an offset and as a timestamp.
fn parse_bound(name: &'static str, value: &str) -> Result<Bound> {
    let is_timestamp = name.ends_with("Timestamp");
    let to_spec = |number: i64| match number {
        -2 => Some(OffsetSpec::Earliest),
        -1 => Some(OffsetSpec::Latest),
        0.. if is_timestamp => Some(OffsetSpec::TimeLookup(number)),
        0.. => Some(OffsetSpec::At(Position::Offset(number))),
        _ => None,
    };
    let parse_json = || {
        let mut specs = Vec::new();
        for (topic, numbers) in serde_json::from_str::<BTreeMap<String, BTreeMap<i32, i64>>>(value).ok()? {
            for (index, number) in numbers {
                specs.push((Partition::new(&topic, index), to_spec(number)?));
            }
        }
        Some(Bound::per_partition(name, specs).require_all_partitions())
    };
    let (bound, expected) = if name.ends_with("ByTimestamp") {
        (parse_json(), r#"JSON of milliseconds such as {"a":{"0":1773480413589}}"#)
    } else if is_timestamp {
        (value.parse().ok().and_then(to_spec).map(|spec| Bound::uniform(name, spec)), "milliseconds since 1970")
    } else {
        let bound = match value.to_ascii_lowercase().as_str() {
            "earliest" => Some(Bound::uniform(name, OffsetSpec::Earliest)),
            "latest" => Some(Bound::uniform(name, OffsetSpec::Latest)),
            _ => parse_json(),
        };
        (bound, r#"`earliest`, `latest` or JSON such as {"a":{"0":23,"1":-2}}"#)
    };
    let Some(bound) = bound else { bail!(InvalidOption, "option `{name}` is `{value:.200}`; expected {expected}") };
    Ok(bound)
}
