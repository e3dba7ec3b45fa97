//! Finds out whether the plan of one version can decode the messages of others.

use colstream_schema::Literal;
use foldhash::HashMap;

use super::{
    Program,
    plan::{Absent, Field, Message, Value},
};
use crate::{
    column::{Builder, pack_word},
    decode::Body,
};

/// A top-level field that some versions do not declare.
pub(crate) struct PartialField {
    index: usize,
    /// A flag for each version.
    is_absent: Vec<bool>,
    /// Whether the rows of those versions are null, instead of having the value of an unset field.
    needs_nulls: bool,
}

impl Program {
    pub(crate) fn count_fields(&self) -> usize {
        self.root.fields.len()
    }

    /// Returns the fields that some of `versions` lack, or `None` if they differ from this one in any other way.
    pub(crate) fn find_partial_fields(&self, versions: &[&Self]) -> Option<Vec<PartialField>> {
        let create_field = |index| PartialField { index, is_absent: Vec::new(), needs_nulls: false };
        let mut partial_fields: Vec<_> = (0..self.count_fields()).map(create_field).collect();
        for Self { root, .. } in versions {
            let by_number: HashMap<_, _> = root.fields.iter().map(|field| (field.number, field)).collect();
            let mut missing: HashMap<_, _> = root.missing.iter().map(|(column, literal)| (*column, literal)).collect();
            for (field, partial_field) in self.root.fields.iter().zip(&mut partial_fields) {
                let other = by_number.get(&field.number);
                partial_field.is_absent.push(other.is_none());
                match (other, missing.remove(&field.column)) {
                    (Some(other), _) if field.has_same_plan(other) => {}
                    (None, Some(literal)) if field.has_unset_value(literal) => {}
                    (None, Some(Literal::Null)) if field.can_mask_unset_value() => partial_field.needs_nulls = true,
                    _ => return None,
                }
            }
            // Each column is either decoded or missing, so this also rejects a field that only `root` has.
            if root.has_unread_members || self.root.missing.iter().any(|(column, _)| !missing.contains_key(column)) {
                return None;
            }
        }
        partial_fields.retain(|field| field.is_absent.contains(&true));
        Some(partial_fields)
    }
}

impl Field {
    /// Returns true if a message without this field gives `literal`.
    fn has_unset_value(&self, literal: &Literal) -> bool {
        match (&self.default_value, &self.value, literal) {
            (Absent::Null, _, Literal::Null) | (Absent::Zero, Value::Number(..), Literal::Int(0)) => true,
            (Absent::Zero, Value::Number(..), Literal::Float(value)) => value.to_bits() == 0,
            (Absent::Zero, Value::LengthPrefixed, Literal::Bytes(bytes)) => bytes.is_empty(),
            (Absent::Zero, Value::Enum(symbols), Literal::Bytes(name)) => symbols
                .by_number
                .get(&0)
                .is_some_and(|&index| symbols.texts.text[symbols.texts.span(index.into()).range()] == *name),
            (Absent::NoItems, _, Literal::List(items)) => items.is_empty(),
            (Absent::Default(default), ..) => default == literal,
            _ => false,
        }
    }

    /// Returns true if a message without this field gives a value that a null flag can hide.
    fn can_mask_unset_value(&self) -> bool {
        self.default_value == Absent::NoItems || (self.default_value == Absent::Zero && self.value.is_scalar())
    }

    fn has_same_plan(&self, other: &Self) -> bool {
        (self.number, self.column, self.wire_type, &self.oneof, &self.default_value)
            == (other.number, other.column, other.wire_type, &other.oneof, &other.default_value)
            && match (&self.value, &other.value) {
                (Value::Number(bits, convert), Value::Number(other_bits, other)) => {
                    (bits, convert) == (other_bits, other)
                }
                (Value::LengthPrefixed, Value::LengthPrefixed) => true,
                (Value::Enum(symbols), Value::Enum(other)) => symbols == other,
                (Value::Message(message), Value::Message(other)) | (Value::Wrapper(message), Value::Wrapper(other)) => {
                    message.has_same_plan(other)
                }
                (Value::Time(_, scalar), Value::Time(_, other)) => scalar == other,
                _ => false,
            }
    }
}

impl Message {
    fn has_same_plan(&self, other: &Self) -> bool {
        self.missing == other.missing
            && !(self.has_unread_members || other.has_unread_members)
            && self.fields.len() == other.fields.len()
            && self.fields.iter().zip(&other.fields).all(|(field, other)| field.has_same_plan(other))
    }
}

impl PartialField {
    /// Returns the number of scanned messages before the first in which this field is set but undeclared.
    pub(super) fn count_valid_rows(&self, root: &Message, bodies: &[Body]) -> usize {
        let field_index = &root.field_index;
        let is_absent = |body: &Body| self.is_absent[body.version as usize];
        let is_set = &field_index.is_set[self.index * field_index.stride..];
        let in_slot = bodies.iter().zip(is_set).position(|(body, &is_set)| is_absent(body) & (is_set == 1));
        let mut listed_rows = field_index.lists[self.index].iter().map(|entry| entry.row as usize);
        let in_list = listed_rows.find(|&row| bodies.get(row).is_some_and(is_absent));
        in_slot.into_iter().chain(in_list).min().unwrap_or(bodies.len())
    }

    /// Sets the nulls among the last rows of its column, which are those of `bodies`.
    pub(super) fn set_nulls(&self, root: &Message, bodies: &[Body], columns: &mut [Builder]) {
        if self.needs_nulls {
            let column = &mut columns[root.fields[self.index].column];
            for (bodies, row) in bodies.chunks(64).zip((column.len() - bodies.len()..).step_by(64)) {
                column.nulls.set_mask(row, pack_word(bodies, |body| self.is_absent[body.version as usize]));
            }
        }
    }
}
