//! The JSON tree for parsing and formatting schemas.
//!
//! It preserves key order, which determines column order, and the digits of numbers, which defaults require.
//! `serde_json::Value` does that only with Cargo features that affect the entire program.

pub(crate) mod connect;
pub(crate) mod describe;
pub(crate) mod json_schema;
mod link;
mod markers;
pub(crate) mod schema;
mod yaml;

use std::{fmt, io::Read};

use jiter::{Jiter, JiterError, Peek};
pub use markers::Markers;

use crate::{Result, SchemaError, limits::check_nesting};

/// A JSON value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Json {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number, as its source text.
    Number(String),
    /// A string.
    Text(String),
    /// An array.
    Array(Vec<Json>),
    /// An object, with its members in order.
    Object(Vec<(String, Json)>),
}

/// One nesting level of a schema uses up to three levels of JSON: the type, its field list and one field.
const JSON_LEVELS_PER_TYPE: usize = 3;

impl Json {
    /// Parses JSON text. Like Java's schema parsers, it accepts comments and unquoted `NaN`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut uncommented = Vec::with_capacity(text.len());
        json_comments::CommentSettings::c_style()
            .strip_comments(text.trim_start_matches('\u{feff}').as_bytes())
            .read_to_end(&mut uncommented)
            .map_err(|error| {
                SchemaError::invalid("not valid JSON: unterminated string or comment, or unexpected `/`")
                    .with_source(error)
            })?;
        let mut parser = Parser(Jiter::new(&uncommented).with_allow_inf_nan());
        let json = parser.next(0).and_then(|json| Ok(parser.0.finish().map(|()| json)?));
        json.map_err(|failure| match failure {
            Failure::Limit(error) => error,
            Failure::Syntax(error) => SchemaError::invalid(format!("not valid JSON: {}", error.description(&parser.0))),
        })
    }

    /// Parses `text` as JSON, or as YAML if it does not start with a JSON token.
    pub(crate) fn parse_or_yaml(text: &str) -> Result<Self> {
        if text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '[', '"', '/']) {
            return Self::parse(text);
        }
        yaml::parse(text)
    }

    pub(crate) fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }

    pub(crate) fn number(number: impl fmt::Display) -> Self {
        Self::Number(number.to_string())
    }

    /// Returns the last member of an object with this key.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.members().iter().rev().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Returns the value of a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Returns the items of an array, or an empty slice for any other value.
    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// Returns the members of an object, or an empty slice for any other value.
    pub fn members(&self) -> &[(String, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Self::Object(members) = self else { return None };
        members.iter_mut().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub(crate) fn get_str(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub(crate) fn get_items(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    /// Returns the integer at `key`. Some producers quote it.
    pub(crate) fn get_integer<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        let (Self::Number(text) | Self::Text(text)) = self.get(key)? else { return None };
        text.parse().ok()
    }

    /// Returns the first 60 characters of the value, for an error message.
    pub fn excerpt(&self) -> String {
        let text = self.to_string();
        text.char_indices().nth(60).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Compact JSON text.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(text) => f.write_str(text),
            Self::Text(text) => write!(f, "{}", quoted(text)),
            Self::Array(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(index), quoted(key))?;
                }
                f.write_str("}")
            }
        }
    }
}

struct Parser<'a>(Jiter<'a>);

enum Failure {
    Syntax(JiterError),
    Limit(SchemaError),
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Parser<'_> {
    fn next(&mut self, depth: usize) -> Result<Json, Failure> {
        check_nesting(depth / JSON_LEVELS_PER_TYPE).map_err(Failure::Limit)?;
        match self.0.peek()? {
            Peek::Array => {
                let mut items = Vec::new();
                let mut next_item = self.0.known_array()?;
                while next_item.is_some() {
                    items.push(self.next(depth + 1)?);
                    next_item = self.0.array_step()?;
                }
                Ok(Json::Array(items))
            }
            Peek::Object => {
                let mut members = Vec::new();
                let mut next_key = self.0.known_object()?.map(str::to_owned);
                while let Some(key) = next_key {
                    members.push((key, self.next(depth + 1)?));
                    next_key = self.0.next_key()?.map(str::to_owned);
                }
                Ok(Json::Object(members))
            }
            peek => Ok(self.scalar(peek)?),
        }
    }

    fn scalar(&mut self, peek: Peek) -> Result<Json, JiterError> {
        Ok(match peek {
            Peek::Null => self.0.known_null().map(|()| Json::Null)?,
            Peek::True | Peek::False => Json::Bool(self.0.known_bool(peek)?),
            Peek::String => self.0.known_str()?.into(),
            _ => {
                let text = String::from_utf8_lossy(self.0.known_number_bytes(peek)?).into_owned();
                // NaN and the infinities become strings, so that the tree prints as valid JSON.
                if text.ends_with(|last: char| last.is_ascii_digit()) { Json::Number(text) } else { Json::Text(text) }
            }
        })
    }
}
