//! The options that control how wire types map to columns.

use arrow_schema::TimeUnit;

use crate::{Options, Result, SchemaError, limits::MAX_RECURSIVE_DEPTH};

/// Options that control how wire types map to columns.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableOptions {
    /// `recursiveFieldMaxDepth`: how many times a record type may occur on one path. Deeper values are JSON text.
    pub recursive_depth: usize,
    /// `wideDecimals`: the column type for a decimal of more than 38 digits.
    pub wide_decimals: WideDecimals,
    /// `enableStableIdentifiersForUnionType` and `stableIdentifierPrefixForUnionType`: if set, the members
    /// of a union are named by this prefix and their type, not `member0`, `member1` and so on.
    pub union_prefix: Option<String>,
    /// `timestampUnit`: the unit for times whose schema declares none.
    pub timestamp_unit: Option<TimeUnit>,
    /// `timestampUnit=string`: timestamps whose schema declares no unit are strings.
    pub timestamps_as_strings: bool,
    /// `timesAsDurations`: a time of day is a duration, which every Arrow reader accepts at 24:00:00.
    pub times_as_durations: bool,
    /// `connectTypes`: Kafka Connect generated the schema. `connect.name` in an Avro schema then marks dates and times,
    /// and Protobuf fields are identified by name, because Connect numbers them by position.
    pub connect_types: bool,
}

/// The column type for a decimal of more than 38 digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum WideDecimals {
    /// `Decimal256`.
    #[default]
    Decimal256,
    /// A string, for engines that do not support `Decimal256`.
    Text,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            recursive_depth: 1,
            wide_decimals: WideDecimals::default(),
            union_prefix: None,
            timestamp_unit: None,
            timestamps_as_strings: false,
            times_as_durations: false,
            connect_types: false,
        }
    }
}

const UNITS: [(&str, Option<TimeUnit>); 4] = [
    ("ms", Some(TimeUnit::Millisecond)),
    ("us", Some(TimeUnit::Microsecond)),
    ("ns", Some(TimeUnit::Nanosecond)),
    ("string", None),
];

impl TableOptions {
    /// Takes these options from `options`.
    pub fn from_options(options: &mut Options) -> Result<Self> {
        let prefix = options.take("stableIdentifierPrefixForUnionType");
        let is_stable = options.take_flag("enableStableIdentifiersForUnionType")?;
        if prefix.is_some() && !is_stable {
            return Err(SchemaError::option(
                "option `stableIdentifierPrefixForUnionType` requires `enableStableIdentifiersForUnionType=true`",
            ));
        }
        let wide_decimals = [("decimal256", WideDecimals::Decimal256), ("string", WideDecimals::Text)];
        let timestamp_unit = options.take_choice("timestampUnit", &UNITS)?;
        Ok(Self {
            recursive_depth: options.take_number("recursiveFieldMaxDepth")?.unwrap_or(1),
            wide_decimals: options.take_choice("wideDecimals", &wide_decimals)?.unwrap_or_default(),
            union_prefix: is_stable.then(|| prefix.unwrap_or_else(|| "member_".to_owned())),
            timestamp_unit: timestamp_unit.flatten(),
            timestamps_as_strings: timestamp_unit == Some(None),
            times_as_durations: options.take_flag("timesAsDurations")?,
            connect_types: options.take_flag("connectTypes")?,
        })
    }

    /// Returns the options that differ from their defaults, in the form that [`Self::from_options`] parses.
    pub(crate) fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let configured_unit = if self.timestamps_as_strings { Some(None) } else { self.timestamp_unit.map(Some) };
        let unit = UNITS.iter().find(|&&(_, unit)| Some(unit) == configured_unit);
        let pairs = [
            ("recursiveFieldMaxDepth", (self.recursive_depth != 1).then(|| self.recursive_depth.to_string())),
            ("wideDecimals", (self.wide_decimals == WideDecimals::Text).then(|| "string".to_owned())),
            ("enableStableIdentifiersForUnionType", self.union_prefix.as_ref().map(|_| "true".to_owned())),
            ("stableIdentifierPrefixForUnionType", self.union_prefix.clone()),
            ("timestampUnit", unit.map(|&(name, _)| name.to_owned())),
            ("timesAsDurations", self.times_as_durations.then(|| "true".to_owned())),
            ("connectTypes", self.connect_types.then(|| "true".to_owned())),
        ];
        pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_RECURSIVE_DEPTH).contains(&self.recursive_depth) {
            return Err(SchemaError::option(format!(
                "option `recursiveFieldMaxDepth` is `{}`; expected 1 to {MAX_RECURSIVE_DEPTH}",
                self.recursive_depth
            )));
        }
        Ok(())
    }
}
