//! Resolves the configured start and end to positions.

use std::ops::Range;

use crate::{Bound, Error, ErrorKind, Listing, OffsetSpec, Partition, Position, Result, Scanner, Seek, Split, bail};

/// Sorted partitions, and the current start and end position of each.
pub(crate) struct PartitionWatermarks {
    pub(crate) partitions: Vec<Partition>,
    pub(crate) earliest: Vec<Position>,
    pub(crate) latest: Vec<Position>,
}

/// The resolved start of one partition.
pub(crate) struct Start {
    pub(crate) position: Position,
    pub(crate) is_from_earliest: bool,
    /// Messages with an earlier timestamp are skipped.
    pub(crate) min_time: Option<i64>,
    /// Sorted ranges that `predefinedSubscription` has acknowledged individually.
    pub(crate) acknowledged: Vec<Range<Position>>,
}

/// The resolved end of one partition.
#[derive(Clone, Copy)]
pub(super) struct End {
    /// It may be greater than the partition's latest position.
    pub(super) position: Position,
    /// Messages with this timestamp or a later one are skipped.
    pub(super) end_time: Option<i64>,
}

impl Scanner {
    /// Resolves the configured range of a bounded read in the partitions of `listing`. Empty ranges are omitted.
    pub fn resolve_listed_ranges(&self, listing: &Listing) -> Result<Vec<Split>> {
        let add_topic_id = |range: Split| {
            let topic_id = listing.get_topic_id(&range.partition);
            range.with_topic_id(topic_id)
        };
        Ok(self.resolve_bounded_ranges(listing.get_partitions())?.into_iter().map(add_topic_id).collect())
    }

    /// `partitions` must be sorted.
    pub(crate) fn resolve_bounded_ranges(&self, partitions: Vec<Partition>) -> Result<Vec<Split>> {
        self.check_bounded_config()?;
        let watermarks = self.fetch_watermarks(partitions)?;
        let start_specs = self.get_specs(self.config.start.as_ref(), &watermarks)?;
        let end_specs = self.get_specs(self.config.end.as_ref(), &watermarks)?;
        let ends = self.resolve_ends(&watermarks)?;
        let starts = self.resolve_starts_before(&watermarks, &ends, OffsetSpec::Earliest)?;
        let mut ranges = Vec::new();
        for (index, (start, end)) in starts.into_iter().zip(ends).enumerate() {
            let partition = &watermarks.partitions[index];
            let earliest = watermarks.earliest[index];
            let latest = watermarks.latest[index];
            if is_reversed(start_specs[index], end_specs[index], end.position) {
                let message = format_args!("the start of the read is after its end; the partition ends at {latest}");
                return Err(Error::new(ErrorKind::InvalidOption, message).at_partition(partition));
            }
            // Offsets are assigned in sequence, so an end offset beyond the latest one refers to missing messages.
            if end.position > latest && end.position.offset().is_some() {
                self.report_gap(partition, end.position, latest)?;
            }
            let mut range = Split::new(partition.clone(), start.position, end.position.min(latest));
            let is_requested_empty = matches!(end_specs[index], Some(OffsetSpec::At(end)) if end <= range.start);
            if range.start < earliest && range.start != Position::Earliest && !is_requested_empty {
                self.report_gap(partition, range.start, earliest)?;
                range.start = earliest;
            }
            range.is_from_earliest = start.is_from_earliest;
            range.time_range = start.min_time.unwrap_or(i64::MIN)..end.end_time.unwrap_or(i64::MAX);
            if !range.is_empty() {
                ranges.push(range.with_acknowledged(&start.acknowledged));
            }
        }
        Ok(ranges)
    }

    /// Returns the position at which the configuration now ends the partition of `split`.
    pub fn resolve_current_end(&self, split: &Split) -> Result<Position> {
        let latest = self.resolve_all(std::slice::from_ref(&split.partition), Seek::Latest)?[0];
        let ends_at_latest = self.config.end.as_ref().is_none_or(|end| end.uniform_spec() == Some(OffsetSpec::Latest));
        if latest <= split.end || ends_at_latest {
            return Ok(latest);
        }
        let ranges = self.resolve_bounded_ranges(self.list_partitions()?)?;
        Ok(ranges.iter().find(|range| range.partition == split.partition).map_or(split.end, |range| range.end))
    }

    /// Fails if the configuration is not valid for a bounded read.
    pub fn check_bounded_config(&self) -> Result<()> {
        if let Some(name) = self.config.stream_only_option {
            bail!(InvalidOption, "`{name}` is only for streams; remove it from a bounded read");
        }
        let empty_bounds =
            [(&self.config.start, OffsetSpec::Latest, "latest"), (&self.config.end, OffsetSpec::Earliest, "earliest")];
        for (bound, spec, spec_name) in empty_bounds {
            if let Some(bound) = bound
                && bound.contains(spec)
            {
                let name = bound.option_name();
                bail!(InvalidOption, "`{name}` cannot be `{spec_name}` in a bounded read, which would then be empty");
            }
        }
        Ok(())
    }

    pub(crate) fn fetch_watermarks(&self, partitions: Vec<Partition>) -> Result<PartitionWatermarks> {
        // In the other order, an empty ledger that is replaced between the lookups would appear to contain messages.
        let latest = self.resolve_all(&partitions, Seek::Latest)?;
        let earliest = self.resolve_all(&partitions, Seek::Earliest)?;
        Ok(PartitionWatermarks { partitions, earliest, latest })
    }

    fn resolve_ends(&self, watermarks: &PartitionWatermarks) -> Result<Vec<End>> {
        let specs = self.get_specs(self.config.end.as_ref(), watermarks)?;
        let times = specs.iter().map(|spec| match (*spec)? {
            OffsetSpec::TimeLookup(time) => Some(time),
            OffsetSpec::TimeFilter(time) => self.get_end_lookup_time(time),
            _ => None,
        });
        let lookups = self.look_up_times(watermarks.partitions.iter().zip(times))?;
        let mut ends = Vec::with_capacity(specs.len());
        for (index, spec) in specs.into_iter().enumerate() {
            let position = match spec {
                Some(OffsetSpec::At(position)) => position,
                Some(OffsetSpec::Last(_)) => bail!(InvalidOption, "`last` can be the start of a read, but not its end"),
                _ => lookups[index].unwrap_or(watermarks.latest[index]),
            };
            ends.push(End { position, end_time: spec.and_then(OffsetSpec::filter_time) });
        }
        Ok(ends)
    }

    /// Resolves the start of each partition from the configured bound, else a configured subscription, else `default`.
    pub(crate) fn resolve_starts(&self, watermarks: &PartitionWatermarks, default: OffsetSpec) -> Result<Vec<Start>> {
        self.resolve_starts_before(watermarks, &self.resolve_ends(watermarks)?, default)
    }

    fn resolve_starts_before(
        &self,
        watermarks: &PartitionWatermarks,
        ends: &[End],
        default: OffsetSpec,
    ) -> Result<Vec<Start>> {
        let specs = self.get_specs(self.config.start.as_ref(), watermarks)?;
        if let Some(OffsetSpec::Last(message_count)) = self.config.start.as_ref().and_then(Bound::uniform_spec) {
            let to_start =
                |position| Start { position, is_from_earliest: false, min_time: None, acknowledged: Vec::new() };
            return Ok(self.find_tail_starts(watermarks, message_count, ends)?.into_iter().map(to_start).collect());
        }
        let times = specs.iter().map(|spec| match (*spec)? {
            OffsetSpec::TimeLookup(time) => Some(time),
            OffsetSpec::TimeFilter(time) => self.get_start_lookup_time(time),
            _ => None,
        });
        let lookups = self.look_up_times(watermarks.partitions.iter().zip(times))?;
        let mut starts = Vec::with_capacity(specs.len());
        for (index, configured) in specs.into_iter().enumerate() {
            let partition = &watermarks.partitions[index];
            let bounds = watermarks.earliest[index]..watermarks.latest[index];
            let mut spec = configured.unwrap_or(default);
            let mut acknowledged = Vec::new();
            if configured.is_none()
                && let Some(committed) = self.broker.fetch_committed_offset(partition, &self.stop)?
            {
                spec = OffsetSpec::At(committed.position.max(bounds.start));
                acknowledged = committed.acknowledged;
            }
            starts.push(Start { acknowledged, ..self.resolve_start(partition, bounds, spec, lookups[index])? });
        }
        Ok(starts)
    }

    /// `lookup` is the broker's position for the time in `spec`.
    fn resolve_start(
        &self,
        partition: &Partition,
        Range { start: earliest, end: latest }: Range<Position>,
        spec: OffsetSpec,
        lookup: Option<Position>,
    ) -> Result<Start> {
        let (position, is_from_earliest) = match (spec, lookup) {
            // The caller reports a position that is out of range.
            (OffsetSpec::At(position), _) if position.offset().is_some() || position < earliest => (position, false),
            (OffsetSpec::At(position), _) => (position.min(latest), false),
            (OffsetSpec::AtOrAfter(position), _) => {
                if position.is_trimmed(earliest) {
                    tracing::warn!("{partition} starts at {earliest}, after the requested {position}");
                }
                (position.max(earliest).min(latest), position <= earliest)
            }
            (_, Some(position)) => (position.max(earliest).min(latest), position <= earliest),
            (OffsetSpec::TimeLookup(time), None) if !self.config.falls_back_to_latest => {
                let message = format_args!("{partition} has no message at or after the time {time}");
                let error = Error::new(ErrorKind::InvalidOption, message).with_partition(partition);
                return Err(error.with_hint("set `startingOffsetsByTimestampStrategy=latest` to start at its end"));
            }
            (OffsetSpec::Earliest, None) => (earliest, true),
            (OffsetSpec::TimeFilter(time), None) if self.get_start_lookup_time(time).is_none() => (earliest, true),
            _ => (latest, false),
        };
        Ok(Start {
            position: if latest == Position::Earliest && position >= earliest { latest } else { position },
            is_from_earliest,
            min_time: spec.filter_time(),
            acknowledged: Vec::new(),
        })
    }

    /// Returns a time whose lookup precedes every message at or after `time`, or `None` if there is no such guarantee.
    pub(super) fn get_start_lookup_time(&self, time: i64) -> Option<i64> {
        if self.broker.capabilities().has_exact_time_lookup {
            return Some(time);
        }
        Some(time.saturating_sub(self.get_skew_millis()?))
    }

    /// Returns a time whose lookup follows every message before `time`, or `None` if there is no such guarantee.
    pub(super) fn get_end_lookup_time(&self, time: i64) -> Option<i64> {
        Some(time.saturating_add(self.get_skew_millis()?))
    }

    fn get_specs(&self, bound: Option<&Bound>, watermarks: &PartitionWatermarks) -> Result<Vec<Option<OffsetSpec>>> {
        match bound {
            Some(bound) => bound.get_specs(&watermarks.partitions, self.broker.capabilities().kind),
            None => Ok(vec![None; watermarks.partitions.len()]),
        }
    }

    fn get_skew_millis(&self) -> Option<i64> {
        Some(self.config.max_clock_skew?.as_millis().try_into().unwrap_or(i64::MAX))
    }

    /// Returns the first message at or after each time. It is `None` where there is no time or no such message.
    pub(super) fn look_up_times<'a>(
        &self,
        times: impl Iterator<Item = (&'a Partition, Option<i64>)>,
    ) -> Result<Vec<Option<Position>>> {
        let mut positions = Vec::new();
        let mut requests = Vec::new();
        let mut request_indexes = Vec::new();
        for (index, (partition, time)) in times.enumerate() {
            positions.push(None);
            if let Some(time) = time {
                requests.push((partition.clone(), Seek::Time(time.max(0))));
                request_indexes.push(index);
            }
        }
        if !requests.is_empty() {
            for (index, position) in
                request_indexes.into_iter().zip(self.broker.resolve_positions(&requests, &self.stop)?)
            {
                positions[index] = position;
            }
        }
        Ok(positions)
    }
}

fn is_reversed(start: Option<OffsetSpec>, end: Option<OffsetSpec>, end_position: Position) -> bool {
    use OffsetSpec::{At, TimeFilter, TimeLookup};
    match (start, end) {
        (Some(TimeLookup(start) | TimeFilter(start)), Some(TimeLookup(end) | TimeFilter(end))) => start > end,
        (Some(At(start)), Some(At(end))) => start > end,
        (Some(At(start @ Position::Offset(_))), _) => start > end_position,
        _ => false,
    }
}
