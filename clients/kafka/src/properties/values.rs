//! Parses values by the conventions of both clients.
//!
//! `names` is a list of synonyms separated by spaces. All of them are taken, and the first that is set has precedence.

use std::time::Duration;

use super::Options;
use crate::{Result, error::fail};

/// The upper limit of every duration. Unlike `Duration::MAX`, it can be added to an `Instant`.
pub(super) const UNLIMITED_TIME: Duration = Duration::from_hours(30 * 365 * 24);

/// Takes the first value that is not blank, with its name.
fn take_entry(properties: &mut Options, names: &'static str) -> Option<(&'static str, String)> {
    let mut entry = None;
    for name in names.split_whitespace() {
        let value = properties.take_non_blank(name);
        entry = entry.or(value.map(|value| (name, value)));
    }
    entry
}

/// Takes a string without trimming it, since it may be a password.
pub(super) fn take_string(properties: &mut Options, names: &'static str) -> Option<String> {
    take_entry(properties, names).map(|(_, value)| value)
}

/// Takes an integer that is at least `min_value`.
pub(super) fn take_integer(properties: &mut Options, names: &'static str, min_value: i64) -> Result<Option<i64>> {
    let Some((name, value)) = take_entry(properties, names) else { return Ok(None) };
    match value.trim().parse() {
        Ok(integer) if integer >= min_value => Ok(Some(integer)),
        _ => fail!(
            Config,
            "option {} is `{value}`; expected a 64-bit integer of at least {min_value}",
            properties.quote_name(name)
        ),
    }
}

/// Takes a size. A size of 0 selects the smallest possible, which is 1.
pub(super) fn take_size(properties: &mut Options, names: &'static str) -> Result<Option<usize>> {
    // Sizes are added to each other, so Java's `Long.MAX_VALUE` must leave some range.
    const MAX_SIZE: usize = usize::MAX / 4;
    let size = take_integer(properties, names, 0)?;
    Ok(size.map(|size| usize::try_from(size).unwrap_or(MAX_SIZE).clamp(1, MAX_SIZE)))
}

/// Takes milliseconds, which may have a fraction, as librdkafka's `linger.ms` does.
pub(super) fn take_duration(properties: &mut Options, names: &'static str) -> Result<Option<Duration>> {
    let Some((name, value)) = take_entry(properties, names) else { return Ok(None) };
    match value.trim().parse::<f64>() {
        Ok(millis) if millis.is_finite() && millis >= 0.0 => Ok(Some(convert_millis(millis))),
        _ => fail!(
            Config,
            "option {} is `{value}`; expected a non-negative number of milliseconds",
            properties.quote_name(name)
        ),
    }
}

/// Takes milliseconds, where Java's -1 and librdkafka's 0 both mean no limit.
pub(super) fn take_time_limit(properties: &mut Options, names: &'static str) -> Result<Option<Duration>> {
    Ok(take_integer(properties, names, -1)?.map(|millis| match u64::try_from(millis) {
        Ok(0) | Err(_) => UNLIMITED_TIME,
        Ok(millis) => Duration::from_millis(millis).min(UNLIMITED_TIME),
    }))
}

fn convert_millis(millis: f64) -> Duration {
    Duration::from_secs_f64((millis / 1000.0).min(UNLIMITED_TIME.as_secs_f64()))
}

/// Takes one of the keywords in `choices`, as [`Options::take_choice`] does.
pub(super) fn take_keyword<T: Copy>(
    properties: &mut Options,
    names: &'static str,
    choices: &[(&str, T)],
) -> Result<Option<T>> {
    let mut choice = None;
    for name in names.split_whitespace() {
        choice = choice.or(properties.take_choice(name, choices)?);
    }
    Ok(choice)
}

/// Takes a Boolean, which librdkafka also accepts as a letter or a digit.
pub(super) fn take_boolean(properties: &mut Options, name: &'static str) -> Result<Option<bool>> {
    let choices = [("true", true), ("false", false), ("t", true), ("f", false), ("1", true), ("0", false)];
    take_keyword(properties, name, &choices)
}

/// Returns true if `name` has a value that is not blank.
pub(super) fn is_set(properties: &Options, name: &str) -> bool {
    properties.get(name).is_some_and(|value| !value.trim().is_empty())
}

/// Removes the package, which vendors change by shading, from the name of a Java class.
pub(super) fn remove_package(class_name: &str) -> &str {
    class_name.rsplit('.').next().unwrap_or(class_name).trim()
}

/// Overwrites `field` if its property is set.
pub(super) fn assign<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}
