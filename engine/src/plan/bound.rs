//! The configured start or end of a read.

use std::collections::BTreeMap;

use crate::{BrokerKind, Error, ErrorKind, Partition, Position, Result};

/// An unresolved position in a partition. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetSpec {
    /// The oldest retained message.
    Earliest,
    /// The end of the partition.
    Latest,
    /// This position.
    At(Position),
    /// The first retained message at or after this position. A partition that ends before it has none.
    AtOrAfter(Position),
    /// The first message at or after this time, whatever the timestamps after it, as in Spark's Kafka connector.
    TimeLookup(i64),
    /// Every message is included or excluded by comparing its own timestamp with this time.
    TimeFilter(i64),
    /// This many messages before the end, over all partitions.
    Last(u64),
}

impl OffsetSpec {
    pub(super) fn filter_time(self) -> Option<i64> {
        if let Self::TimeFilter(time) = self { Some(time) } else { None }
    }
}

/// The start or the end of a read, for all partitions or for each.
///
/// ```
/// use colstream_engine::{Bound, OffsetSpec, Partition, Position};
///
/// let offsets = [(Partition::new("orders", 0), OffsetSpec::At(Position::Offset(23)))];
/// let start = Bound::per_partition("startingOffsets", offsets).with_default(OffsetSpec::Earliest);
/// assert_eq!(start.option_name(), "startingOffsets");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bound {
    option_name: &'static str,
    default: Option<OffsetSpec>,
    partitions: BTreeMap<Partition, OffsetSpec>,
    requires_all_partitions: bool,
}

impl Bound {
    /// Creates a bound that is the same in every partition. Errors refer to it as `option_name`.
    pub fn uniform(option_name: &'static str, spec: OffsetSpec) -> Self {
        Self::per_partition(option_name, []).with_default(spec)
    }

    /// Creates a bound for the listed partitions. The others use the default of the read.
    pub fn per_partition(option_name: &'static str, specs: impl IntoIterator<Item = (Partition, OffsetSpec)>) -> Self {
        Self { option_name, default: None, partitions: specs.into_iter().collect(), requires_all_partitions: false }
    }

    /// Makes an unlisted partition an error, unless there is a default.
    #[must_use]
    pub fn require_all_partitions(self) -> Self {
        Self { requires_all_partitions: true, ..self }
    }

    /// Applies `spec` to the unlisted partitions, unless there is a default already.
    #[must_use]
    pub fn with_default(self, spec: OffsetSpec) -> Self {
        Self { default: self.default.or(Some(spec)), ..self }
    }

    /// Returns the name by which errors refer to it.
    pub fn option_name(&self) -> &'static str {
        self.option_name
    }

    /// Returns the specification of every partition, or `None` if partitions are listed.
    pub fn uniform_spec(&self) -> Option<OffsetSpec> {
        self.default.filter(|_| self.partitions.is_empty())
    }

    /// Returns the specification of `partition`, or `None` if the default of the read applies.
    pub fn get_spec(&self, partition: &Partition) -> Option<OffsetSpec> {
        self.partitions.get(partition).copied().or(self.default)
    }

    pub(crate) fn contains(&self, spec: OffsetSpec) -> bool {
        self.default == Some(spec) || self.partitions.values().any(|listed| *listed == spec)
    }

    /// Returns the time filter of unlisted partitions, which include those that a stream discovers later.
    pub(crate) fn default_filter_time(&self) -> Option<i64> {
        self.default?.filter_time()
    }

    /// Returns the specification of each of the sorted `partitions`.
    pub(super) fn get_specs(&self, partitions: &[Partition], kind: BrokerKind) -> Result<Vec<Option<OffsetSpec>>> {
        let create_error = |partition, reason: String| {
            Error::new(ErrorKind::InvalidOption, format_args!("`{}` {reason}", self.option_name))
                .with_partition(partition)
        };
        for (partition, spec) in &self.partitions {
            if partitions.binary_search(partition).is_err() {
                return Err(create_error(partition, format!("names {partition}, which is not a selected partition")));
            }
            if matches!(spec, OffsetSpec::Last(_)) {
                return Err(create_error(
                    partition,
                    format!("sets `last` for {partition}; `last` applies to all partitions"),
                ));
            }
        }
        let mut specs = Vec::with_capacity(partitions.len());
        for partition in partitions {
            let spec = self.get_spec(partition);
            if spec.is_none() && self.requires_all_partitions {
                return Err(create_error(partition, format!("omits {partition}; it must name every partition")));
            }
            if matches!(spec, Some(OffsetSpec::AtOrAfter(Position::Message { .. }))) && partitions.len() > 1 {
                return Err(create_error(
                    partition,
                    "is a message id, which belongs to one partition; select it with `partitions`".to_owned(),
                ));
            }
            if let Some(OffsetSpec::At(position) | OffsetSpec::AtOrAfter(position)) = spec
                && !kind.is_valid_position(position)
            {
                return Err(create_error(
                    partition,
                    format!("has {position} for {partition}, which is not a {kind} position"),
                ));
            }
            specs.push(spec);
        }
        Ok(specs)
    }
}
