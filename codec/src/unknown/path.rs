//! The keys of `__unknown`: paths such as `items[2].note`, `["a.b"]` and `customer.7`.
//!
//! An ambiguous name is written as a JSON string in brackets. Unquoted digits are therefore always a Protobuf field
//! number, and a path identifies its source format.

use std::io::Write;

use colstream_schema::pulsar;

use super::Scope;
use crate::json::text::write_string;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PathStep {
    /// A field, or the key of a map.
    Name(Vec<u8>),
    Index(usize),
    /// An unknown Protobuf field.
    Number(u32),
}

/// A path that is being built.
#[derive(Default)]
pub(crate) struct FieldPath(Vec<u8>);

fn is_number(name: &[u8]) -> bool {
    name.iter().all(u8::is_ascii_digit)
}

impl FieldPath {
    /// Resets the path to the root of the key or of the value.
    pub(crate) fn reset(&mut self, scope: Scope) {
        self.0.clear();
        if scope == Scope::Key {
            self.0.extend_from_slice(pulsar::KEY.as_bytes());
        }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub(crate) fn push_name(&mut self, name: &[u8]) {
        let is_scope = self.0.is_empty() && name == pulsar::KEY.as_bytes();
        if is_scope || is_number(name) || name.iter().any(|byte| matches!(byte, b'.' | b'[')) {
            self.0.push(b'[');
            write_string(name, &mut self.0);
            self.0.push(b']');
        } else {
            self.push_separator();
            self.0.extend_from_slice(name);
        }
    }

    pub(crate) fn push_index(&mut self, index: usize) {
        let _ = write!(self.0, "[{index}]");
    }

    #[cfg(feature = "protobuf")]
    pub(crate) fn push_number(&mut self, number: u32) {
        self.push_separator();
        self.0.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    fn push_separator(&mut self) {
        if !self.0.is_empty() {
            self.0.push(b'.');
        }
    }

    /// Returns `None` if `text` is not a path. The empty path is the whole value.
    pub(super) fn parse(text: &str) -> Option<(Scope, Vec<PathStep>)> {
        let (scope, mut rest) = match text.strip_prefix(pulsar::KEY) {
            Some(rest) if rest.is_empty() || rest.starts_with(['.', '[']) => (Scope::Key, rest),
            _ => (Scope::Value, text),
        };
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, remainder) = match rest.strip_prefix('[') {
                Some(bracketed) => parse_bracketed(bracketed)?,
                None if rest.len() == text.len() => parse_bare(rest)?,
                None => parse_bare(rest.strip_prefix('.')?)?,
            };
            steps.push(step);
            rest = remainder;
        }
        Some((scope, steps))
    }
}

fn parse_bare(text: &str) -> Option<(PathStep, &str)> {
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    let step =
        if is_number(name.as_bytes()) { PathStep::Number(name.parse().ok()?) } else { PathStep::Name(name.into()) };
    Some((step, rest))
}

fn parse_bracketed(text: &str) -> Option<(PathStep, &str)> {
    if !text.starts_with('"') {
        let (index, rest) = text.split_once(']')?;
        return Some((PathStep::Index(index.parse().ok()?), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let name = strings.next()?.ok()?;
    Some((PathStep::Name(name.into()), text[strings.byte_offset()..].strip_prefix(']')?))
}
