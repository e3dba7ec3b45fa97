//! The parser of string options. It defines no option itself.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use crate::{Result, SchemaError, error::suggestion};

/// Options as names and string values. Each component takes its own, and [`Self::finish`] rejects any that remain.
///
/// Names are case-insensitive, and the last value of a repeated name is used. `Debug` prints no values, since they may be secrets.
///
/// ```
/// use colstream_schema::Options;
///
/// let mut options = Options::from_iter([("batchRows", "100"), ("client.timeout.ms", "250")]);
/// assert_eq!(options.take_number::<u32>("batchrows")?, Some(100));
///
/// let mut client = options.take_properties("client.");
/// assert_eq!(client.take_millis("timeout.ms")?.map(|timeout| timeout.as_millis()), Some(250));
/// client.finish()?;
/// options.finish()?;
/// # Ok::<(), colstream_schema::SchemaError>(())
/// ```
#[derive(Clone, Default)]
pub struct Options {
    entries: Vec<(String, String)>,
    /// The names that callers have requested, from which a misspelled name gets a suggestion.
    requested_names: Vec<&'static str>,
    /// For Java-style properties, the prefix that was removed from each name.
    prefix: Option<&'static str>,
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let entries = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { entries, ..Self::default() }
    }
}

/// Iterates over the options that have not been taken.
impl IntoIterator for Options {
    type Item = (String, String);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.names().map(|name| (name, format_args!("<redacted>")))).finish()
    }
}

impl Options {
    /// Creates Java-style properties. The names in `pairs` exclude `prefix`, which errors add again.
    ///
    /// The names are lowercased, deduplicated and sorted. In [`Self::take_choice`] and the flag methods, as in Java,
    /// a blank value is unset and a class name may include its package.
    pub fn from_properties(prefix: &'static str, pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let sorted: BTreeMap<_, _> = pairs.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        Self { prefix: Some(prefix), ..sorted.into_iter().collect() }
    }

    /// Takes every option that starts with `prefix`, as [Java-style properties](Self::from_properties).
    #[must_use]
    pub fn take_properties(&mut self, prefix: &'static str) -> Self {
        Self::from_properties(prefix, self.take_prefixed(prefix))
    }

    /// Takes every option that starts with `prefix`. Returns the rest of each name, in lowercase, with its value.
    pub fn take_prefixed(&mut self, prefix: &str) -> BTreeMap<String, String> {
        let taken = self.entries.extract_if(.., |(name, _)| has_prefix(name, prefix));
        taken.map(|(name, value)| (name[prefix.len()..].to_lowercase(), value)).collect()
    }

    /// Takes the options that match `patterns`, and returns their names.
    ///
    /// `patterns` is a list of names separated by whitespace. A trailing `*` matches any suffix.
    pub fn take_matching(&mut self, patterns: &'static str) -> Vec<String> {
        self.requested_names.extend(patterns.split_whitespace());
        let is_match = |name: &str| {
            patterns.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
                Some(prefix) => has_prefix(name, prefix),
                None => name.eq_ignore_ascii_case(pattern),
            })
        };
        self.entries.extract_if(.., |(name, _)| is_match(name)).map(|(name, _)| name).collect()
    }

    /// Takes the value of an option.
    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.requested_names.push(name);
        self.entries.extract_if(.., |(other, _)| other.eq_ignore_ascii_case(name)).last().map(|(_, value)| value)
    }

    /// Takes the value of an option, and returns `None` if it is empty or only whitespace.
    pub fn take_non_blank(&mut self, name: &'static str) -> Option<String> {
        self.take(name).filter(|value| !value.trim().is_empty())
    }

    /// Takes an option whose value is one of the keywords in `choices`, ignoring case.
    pub fn take_choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let is_property = self.prefix.is_some();
        let value = if is_property { self.take_non_blank(name) } else { self.take(name) };
        let Some(value) = value else { return Ok(None) };
        let mut keyword = value.trim();
        if is_property && let Some((_package, class_name)) = keyword.rsplit_once('.') {
            keyword = class_name;
        }
        if let Some(&(_, choice)) = choices.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(keyword)) {
            return Ok(Some(choice));
        }
        let keywords: Vec<_> = choices.iter().map(|&(candidate, _)| candidate).collect();
        let quantifier = if keywords.len() == 1 { "" } else { "one of " };
        Err(self.create_value_error(name, &value, format_args!("{quantifier}{}", keywords.join(", "))))
    }

    /// Takes a Boolean option, which is false if unset.
    pub fn take_flag(&mut self, name: &'static str) -> Result<bool> {
        self.take_flag_or(name, false)
    }

    /// Takes a Boolean option, which is `default` if unset.
    pub fn take_flag_or(&mut self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.take_optional_flag(name)?.unwrap_or(default))
    }

    /// Takes a Boolean option, which is `None` if unset.
    pub fn take_optional_flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.take_choice(name, &[("true", true), ("false", false)])
    }

    /// Takes an integer option.
    pub fn take_number<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        if let Ok(number) = value.trim().parse() {
            return Ok(Some(number));
        }
        let expected = if value.trim().parse::<u128>().is_ok_and(|number| number > 0) {
            "a smaller integer"
        } else if "-1".parse::<T>().is_ok() {
            "an integer"
        } else if "0".parse::<T>().is_ok() {
            "a non-negative integer"
        } else {
            "a positive integer"
        };
        Err(self.create_value_error(name, &value, expected))
    }

    /// Takes an option that is a duration in milliseconds.
    pub fn take_millis(&mut self, name: &'static str) -> Result<Option<Duration>> {
        Ok(self.take_number::<u32>(name)?.map(|millis| Duration::from_millis(millis.into())))
    }

    /// Returns the value of an option without taking it.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.entries.iter().rfind(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Returns true if the option is set and has not been taken.
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Returns true if no option remains.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Iterates over the names of the options that have not been taken.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(name, _)| name.as_str())
    }

    /// Sets an option, replacing any earlier value.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        let mut name = name.into();
        if self.prefix.is_some() {
            name = name.to_lowercase();
        }
        self.retain(|other| !other.eq_ignore_ascii_case(&name));
        self.entries.push((name, value.into()));
    }

    /// Removes the options for whose names `predicate` returns false.
    pub fn retain(&mut self, mut predicate: impl FnMut(&str) -> bool) {
        self.entries.retain(|(name, _)| predicate(name));
    }

    /// Formats `name` for an error message: with its prefix, in backticks.
    pub fn quote_name(&self, name: &str) -> String {
        format!("`{}{name}`", self.prefix.unwrap_or_default())
    }

    /// Returns an error if any option has not been taken.
    pub fn finish(self) -> Result<()> {
        let Some(name) = self.names().next() else { return Ok(()) };
        let hint = suggestion(name, self.requested_names.iter().copied());
        Err(SchemaError::option(format!("option {} is not recognized for this operation{hint}", self.quote_name(name))))
    }

    fn create_value_error(&self, name: &str, value: &str, expected: impl fmt::Display) -> SchemaError {
        SchemaError::option(format!("option {} is `{value}`; expected {expected}", self.quote_name(name)))
    }
}

fn has_prefix(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
