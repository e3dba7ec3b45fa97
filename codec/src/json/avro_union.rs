//! Avro's JSON encoding of a union, as kcat and Confluent's console consumer print it: `{"string":"Oslo"}`.
//!
//! The wrapper is checked only if an unwrapped value does not match, so unwrapped values have no overhead.

use colstream_schema::{
    Scalar,
    definition::{Definition, Type, TypeId, short_name},
};

use super::{
    read::Parser,
    scan::{self, byte_at, expect, skip_whitespace},
};
use crate::Result;

/// The keys that identify one union branch.
#[derive(Clone)]
pub(super) struct BranchNames(Vec<String>);

impl BranchNames {
    pub(super) fn new(definition: &Definition, id: TypeId) -> Self {
        let full_name = definition.branch_name(id);
        let mut names = vec![full_name, short_name(full_name)];
        match &definition[id] {
            // A key that is also a field name of the record is treated as that field.
            Type::Record(record) => names.retain(|name| record.fields.iter().all(|field| field.name != *name)),
            // These numeric branches are merged into one column.
            Type::Leaf(leaf) if matches!(leaf.scalar, Scalar::Int(_)) => names.push("int"),
            Type::Leaf(leaf) if leaf.scalar == Scalar::Float64 => names.push("float"),
            _ => {}
        }
        Self(names.into_iter().map(str::to_owned).collect())
    }

    /// Returns the start of the wrapped value, if the only key of the object at `open` is one of these names.
    #[cold]
    pub(super) fn find_wrapped(&self, bytes: &[u8], open: usize, scratch: &mut Vec<u8>) -> Option<usize> {
        let (key, start) = scan::read_key(bytes, skip_whitespace(bytes, open + 1), scratch).ok()?;
        self.0.iter().find(|name| name.as_bytes() == key.bytes())?;
        (byte_at(bytes, skip_whitespace(bytes, scan::skip_value(bytes, start, 0).ok()?)) == b'}').then_some(start)
    }
}

impl Parser<'_> {
    /// Reads the wrapper object at `open`, calling `read_value` for its value.
    pub(super) fn read_wrapper(
        &mut self,
        open: usize,
        read_value: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<usize> {
        self.unknown.wrappers.push(open);
        self.has_unchecked_text = true;
        let end = read_value(self)?;
        expect(self.bytes, end, b'}', "`}`")
    }
}

/// Decodes bytes from a string in Avro's JSON encoding, which has one character per byte.
pub(super) fn decode_latin1(text: &[u8]) -> Option<Vec<u8>> {
    str::from_utf8(text).ok()?.chars().map(|character| u8::try_from(character).ok()).collect()
}
