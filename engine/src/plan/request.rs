//! What a query engine pushes down into one scan.

use std::{
    collections::BTreeSet,
    ops::{Range, RangeInclusive},
};

use serde::{Deserialize, Serialize};

use crate::{
    MetadataColumn, Partition, Plan, Position, Result, Scanner, SchemaSnapshot, Split, bail, decode::strip_column,
};

/// Narrows one scan of a source. The default reads everything that the source's configuration selects.
///
/// ```
/// use colstream_engine::{Predicate, ScanRequest};
///
/// // SELECT id FROM orders WHERE partition = 3 AND offset BETWEEN 100 AND 199 LIMIT 10
/// let request = ScanRequest::from_predicates([Predicate::PartitionIn(vec![3]), Predicate::OffsetIn(100..=199)])
///     .with_projection(["id"])
///     .with_limit(10);
/// assert_eq!(request.limit, Some(10));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScanRequest {
    /// The column paths to return, in order. The row count does not depend on it.
    pub projection: Option<Vec<String>>,
    /// The topics to read.
    pub topics: Option<BTreeSet<String>>,
    /// The partition indexes to read, in each topic.
    pub partitions: Option<BTreeSet<i32>>,
    /// The range of partition indexes to read, in each topic.
    pub partition_range: Option<Range<i64>>,
    /// The positions to read, in each partition.
    pub position_range: Option<Range<Position>>,
    /// The timestamps to read, in milliseconds since 1970. Timestamps are not ordered in a partition, so the upper bound
    /// ends a scan early only if `maxClockSkew` is set.
    pub time_range: Option<Range<i64>>,
    /// The maximum number of rows.
    pub limit: Option<u64>,
}

/// A condition on a metadata column. A comparison is a range with `i64::MIN` or `i64::MAX` at its open end.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Predicate {
    /// The topic is one of these.
    TopicIn(Vec<String>),
    /// The partition index is one of these.
    PartitionIn(Vec<i32>),
    /// The partition index is in this range.
    PartitionBetween(RangeInclusive<i64>),
    /// The Kafka offset is in this range.
    OffsetIn(RangeInclusive<i64>),
    /// The timestamp is in this range, in microseconds like the column.
    TimestampIn(RangeInclusive<i64>),
}

impl ScanRequest {
    /// Creates the request for the messages that satisfy all of `predicates`.
    pub fn from_predicates(predicates: impl IntoIterator<Item = Predicate>) -> Self {
        let mut request = Self::default();
        for predicate in predicates {
            match predicate {
                Predicate::TopicIn(topics) => intersect_sets(&mut request.topics, topics),
                Predicate::PartitionIn(indexes) => intersect_sets(&mut request.partitions, indexes),
                Predicate::PartitionBetween(indexes) => {
                    let range = *indexes.start()..indexes.end().saturating_add(1);
                    request.partition_range = Some(intersect_ranges(range, request.partition_range.as_ref()));
                }
                Predicate::OffsetIn(offsets) => {
                    let range = Position::Offset(*offsets.start())..Position::Offset(*offsets.end()).successor();
                    request.position_range = Some(intersect_ranges(range, request.position_range.as_ref()));
                }
                Predicate::TimestampIn(micros) => {
                    let first_millis = micros.start().div_euclid(1000) + i64::from(micros.start().rem_euclid(1000) > 0);
                    let range = first_millis..micros.end().div_euclid(1000) + 1;
                    request.time_range = Some(intersect_ranges(range, request.time_range.as_ref()));
                }
            }
        }
        request
    }

    /// Sets [`Self::projection`].
    #[must_use]
    pub fn with_projection<S: Into<String>>(self, paths: impl IntoIterator<Item = S>) -> Self {
        Self { projection: Some(paths.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets [`Self::limit`].
    #[must_use]
    pub fn with_limit(self, row_count: u64) -> Self {
        Self { limit: Some(row_count), ..self }
    }

    fn has_filter(&self) -> bool {
        self.topics.is_some()
            || self.partitions.is_some()
            || self.partition_range.is_some()
            || self.position_range.is_some()
            || self.time_range.is_some()
    }

    /// Returns true if it selects the topic and the index of `partition`.
    pub fn includes(&self, partition: &Partition) -> bool {
        self.topics.as_ref().is_none_or(|topics| topics.contains(&*partition.topic))
            && self.partitions.as_ref().is_none_or(|indexes| indexes.contains(&partition.index))
            && self.partition_range.as_ref().is_none_or(|indexes| indexes.contains(&partition.index.into()))
    }
}

impl Scanner {
    /// Plans the part of `ranges` that `request` selects.
    pub fn apply_request(
        &self,
        mut snapshot: SchemaSnapshot,
        mut ranges: Vec<Split>,
        request: &ScanRequest,
    ) -> Result<Plan> {
        if self.config.limit.is_some() && request.has_filter() {
            bail!(
                InvalidOption,
                "a filter would change the rows that the option `limit` selects; set the limit in the scan request"
            );
        }
        ranges.retain(|range| request.includes(&range.partition));
        if let Some(positions) = &request.position_range {
            self.narrow_positions(&mut ranges, positions)?;
        }
        if let Some(times) = &request.time_range {
            self.narrow_times(&mut ranges, times)?;
        }
        ranges.retain(|range| !range.is_empty() && !range.time_range.is_empty());
        if let Some(paths) = &request.projection {
            snapshot.projection = Some(intersect_paths(paths, self.decode_config.options.columns.as_deref())?);
        }
        let limit = [self.config.limit, request.limit].into_iter().flatten().min();
        Ok(Plan { snapshot, splits: self.split_ranges(ranges), limit })
    }

    fn narrow_positions(&self, ranges: &mut [Split], positions: &Range<Position>) -> Result<()> {
        let has_offsets = self.broker.capabilities().first_position.offset().is_some();
        if positions.end != Position::Earliest && positions.end.offset().is_some() != has_offsets {
            bail!(InvalidOption, "the scan request ends at {}, which is not a position of this broker", positions.end);
        }
        for range in ranges {
            range.advance_start(positions.start);
            range.end = range.end.min(positions.end);
        }
        Ok(())
    }

    fn narrow_times(&self, ranges: &mut [Split], times: &Range<i64>) -> Result<()> {
        // A lookup skips messages without a timestamp, which are stored as -1.
        let start_time = self.get_start_lookup_time(times.start).filter(|&time| time > 0);
        let end_time = self.get_end_lookup_time(times.end);
        let starts = self.look_up_times(ranges.iter().map(|range| (&range.partition, start_time)))?;
        let ends = self.look_up_times(ranges.iter().map(|range| (&range.partition, end_time)))?;
        let columns = self.decode_config.layout.metadata_columns();
        let is_nullable = columns.iter().any(|(_, kind)| *kind == MetadataColumn::NullableTimestamp);
        for (range, (start, end)) in ranges.iter_mut().zip(starts.into_iter().zip(ends)) {
            range.time_range = intersect_ranges(times.clone(), Some(&range.time_range));
            range.requires_timestamp = is_nullable;
            if start_time.is_some() {
                range.advance_start(start.unwrap_or(range.end));
            }
            if let Some(end) = end {
                range.end = range.end.min(end);
            }
        }
        Ok(())
    }
}

impl Split {
    fn advance_start(&mut self, position: Position) {
        if position > self.start {
            self.start = position;
            self.is_from_earliest = false;
        }
    }
}

fn intersect_sets<T: Ord>(set: &mut Option<BTreeSet<T>>, mut values: Vec<T>) {
    if let Some(set) = set {
        values.retain(|value| set.contains(value));
    }
    *set = Some(values.into_iter().collect());
}

fn intersect_ranges<T: Ord + Copy>(range: Range<T>, other: Option<&Range<T>>) -> Range<T> {
    match other {
        Some(other) => range.start.max(other.start)..range.end.min(other.end),
        None => range,
    }
}

/// Returns the parts of the `requested` paths that the `configured` ones select.
fn intersect_paths(requested: &[String], configured: Option<&[String]>) -> Result<Vec<String>> {
    let Some(configured) = configured else { return Ok(requested.to_vec()) };
    let mut paths = Vec::new();
    for path in requested {
        if configured.iter().any(|parent| strip_column(path, parent).is_some()) {
            paths.push(path.clone());
            continue;
        }
        let previous_count = paths.len();
        paths.extend(configured.iter().filter(|child| strip_column(child, path).is_some()).cloned());
        if paths.len() == previous_count {
            bail!(InvalidOption, "the projection has column `{path}`, which the option `columns` does not select");
        }
    }
    Ok(paths)
}
