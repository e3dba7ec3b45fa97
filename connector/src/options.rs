//! Parses the option strings that both brokers have into a `ScanConfig`.

use std::{
    num::NonZero,
    time::{Duration, SystemTime},
};

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use colstream_engine::{Bound, OffsetSpec, Position, Result, ScanConfig, bail};
use colstream_schema::Options;

const STREAM_ONLY_OPTIONS: [&str; 5] =
    ["maxOffsetsPerTrigger", "minOffsetsPerTrigger", "maxTriggerDelay", "maxBytesPerTrigger", "commitProgress"];

/// A broker's own options for the start and the end of a read.
pub(crate) struct BoundOptions {
    pub(crate) start_names: &'static [&'static str],
    pub(crate) end_names: &'static [&'static str],
    /// Parses the value of one of those options, given its name.
    pub(crate) parse: fn(&'static str, &str) -> Result<Bound>,
}

pub(crate) fn apply_scan_options(config: &mut ScanConfig, options: &mut Options) -> Result<()> {
    config.stream_only_option =
        STREAM_ONLY_OPTIONS.into_iter().find(|name| options.has(name)).or(config.stream_only_option);
    config.max_clock_skew = take_duration(options, "maxClockSkew")?.or(config.max_clock_skew);
    config.limit = options.take_number("limit")?.or(config.limit);
    config.key = options.take("key").or(config.key.take());
    if let Some(list) = options.take("partitions") {
        let Ok(indexes) = list.split(',').map(|index| index.trim().parse::<u16>().map(i32::from)).collect() else {
            bail!(InvalidOption, "option `partitions` is `{list:.200}`; expected indexes such as `0,3`");
        };
        config.partitions = Some(indexes);
    }
    config.fails_on_data_loss = options.take_flag_or("failOnDataLoss", config.fails_on_data_loss)?;
    config.thread_count = options.take_number("threads")?.map_or(config.thread_count, NonZero::get);
    let max_trigger_bytes = options.take_number("maxBytesPerTrigger")?.or(config.max_trigger_bytes);
    config.max_trigger_bytes = max_trigger_bytes.filter(|&bytes| bytes > 0);
    Ok(())
}

pub(crate) fn apply_bound_options(config: &mut ScanConfig, options: &mut Options, broker: &BoundOptions) -> Result<()> {
    let now = SystemTime::now();
    let mut apply = |bound: &mut Option<Bound>, names: &[&'static str]| {
        let Some((name, text)) = take_one_of(options, names, bound.as_ref().map(Bound::option_name))? else {
            return Ok(());
        };
        *bound = Some(match name {
            "since" | "until" => Bound::uniform(name, OffsetSpec::TimeFilter(parse_time(name, text.trim(), now)?)),
            "last" => match text.trim().parse() {
                Ok(message_count) => Bound::uniform(name, OffsetSpec::Last(message_count)),
                Err(_) => bail!(InvalidOption, "option `last` is `{text}`; expected a non-negative integer"),
            },
            "offset" => Bound::uniform(name, OffsetSpec::AtOrAfter(parse_position(text.trim())?)),
            _ => (broker.parse)(name, text.trim())?,
        });
        Ok(())
    };
    apply(&mut config.start, &[broker.start_names, &["since", "last", "offset"]].concat())?;
    apply(&mut config.end, &[broker.end_names, &["until"]].concat())?;
    if let Some(spec) = options.take_choice("unlistedPartitions", &[("earliest", OffsetSpec::Earliest)])? {
        config.start = Some(match config.start.take() {
            Some(start) => start.with_default(spec),
            None => Bound::uniform("unlistedPartitions", spec),
        });
    }
    Ok(())
}

/// Takes the one option of `names` that is set. `typed_name` is the one that a typed setter has set, if any.
pub(crate) fn take_one_of(
    options: &mut Options,
    names: &[&'static str],
    typed_name: Option<&'static str>,
) -> Result<Option<(&'static str, String)>> {
    let mut previous_name = typed_name;
    let mut result = None;
    for &name in names {
        let Some(value) = options.take(name) else { continue };
        if let Some(previous_name) = previous_name.replace(name)
            && previous_name != name
        {
            bail!(InvalidOption, "`{previous_name}` and `{name}` are both set; specify only one");
        }
        result = Some((name, value));
    }
    Ok(result)
}

/// A number without a unit is milliseconds, as in Spark.
pub(crate) fn take_duration(options: &mut Options, name: &'static str) -> Result<Option<Duration>> {
    let Some(text) = options.take(name) else { return Ok(None) };
    let duration = match text.trim().parse() {
        Ok(millis) => Some(Duration::from_millis(millis)),
        Err(_) => parse_duration(name, text.trim())?,
    };
    if duration.is_none() {
        bail!(InvalidOption, "option `{name}` is `{text}`; expected a duration such as `500ms` or `15m`");
    }
    Ok(duration)
}

/// Returns `None` if `text` is not a duration. Units ignore case, except that `M` is rejected as ambiguous.
fn parse_duration(name: &str, text: &str) -> Result<Option<Duration>> {
    let duration = humantime::parse_duration(&text.to_lowercase()).ok();
    if duration.is_some() && text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        bail!(
            InvalidOption,
            "option `{name}` is `{text}`, where `M` could be minutes or months; write `min` or `months`"
        );
    }
    Ok(duration)
}

/// Parses a Kafka offset, or a Pulsar message id as tables print it.
fn parse_position(text: &str) -> Result<Position> {
    let numbers: Option<Vec<i64>> = text.split(':').map(|number| number.parse().ok()).collect();
    Ok(match numbers.as_deref() {
        Some(&[offset @ (0..)]) => Position::Offset(offset),
        Some(&[ledger @ (0..), entry @ (0..)]) => Position::Message { ledger, entry, index: 0 },
        Some(&[ledger @ (0..), entry @ (0..), index]) => {
            Position::Message { ledger, entry, index: index.max(0).try_into().unwrap_or(i32::MAX) }
        }
        _ => bail!(
            InvalidOption,
            "option `offset` is `{text:.200}`; expected a Kafka offset, or Pulsar's `ledger:entry:index`"
        ),
    })
}

/// Parses a time in RFC 3339, a date, which starts at midnight UTC, or an age relative to `now`.
fn parse_time(name: &str, text: &str, now: SystemTime) -> Result<i64> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(to_ceiling_millis(time.to_utc()));
    }
    // Otherwise `08-01-27` would be in the year 8.
    if let Some(date) = NaiveDate::parse_from_str(text, "%F").ok().filter(|_| text.find('-') == Some(4)) {
        return Ok(date.and_time(NaiveTime::MIN).and_utc().timestamp_millis());
    }
    if let Ok(time) = DateTime::parse_from_str(&text.replacen('T', " ", 1), "%F %R%#z") {
        return Ok(time.timestamp_millis());
    }
    let age_millis = parse_duration(name, text)?.and_then(|age| i64::try_from(age.as_millis()).ok());
    match age_millis.and_then(|age| to_ceiling_millis(now.into()).checked_sub(age)) {
        Some(millis) => Ok(millis),
        None => bail!(
            InvalidOption,
            "`{name}` is `{text}`; expected a time with its zone, such as `2026-03-14T09:00:00Z`, a date such as `2026-03-14`, or an age such as `2h`"
        ),
    }
}

/// Returns the first millisecond at or after `time`.
pub(crate) fn to_ceiling_millis(time: DateTime<Utc>) -> i64 {
    time.timestamp_millis() + i64::from(!time.timestamp_subsec_nanos().is_multiple_of(1_000_000))
}
