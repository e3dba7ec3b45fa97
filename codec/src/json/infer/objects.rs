//! Object types, and the heuristics that classify their keys as field names or ids.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::InferredType;

/// With this many distinct keys, they are ids if they are either sparse or numbered.
const MANY_KEYS: usize = 1024;
/// With this many, they are ids if nearly every object introduces new ones.
const SEVERAL_KEYS: usize = 100;
/// With this many, they are ids if they are both sparse and numbered.
const FEW_KEYS: usize = 32;
/// The key limit of a frozen object, which cannot be converted to a map.
const MAX_FROZEN_KEYS: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(String, InferredType)>", into = "Vec<(String, InferredType)>")]
pub(in crate::json) struct Object {
    /// In the order in which they were first seen.
    fields: Vec<(String, InferredType)>,
    indexes: HashMap<Vec<u8>, usize>,
    /// The number of keys that contain a digit.
    numbered_count: usize,
    /// Counted since the last freeze: objects, their members, and the occurrences of each field.
    instance_count: usize,
    member_count: usize,
    occurrences: Vec<usize>,
    /// The type of the values whose keys have no field. It is used if an open object is converted to a map.
    pub(super) other_values: Box<InferredType>,
}

impl From<Vec<(String, InferredType)>> for Object {
    fn from(fields: Vec<(String, InferredType)>) -> Self {
        let mut object = Self::default();
        for (name, field) in fields {
            let index = object.find(name.as_bytes(), 0).unwrap_or_else(|| object.insert(name));
            object.fields[index].1 = field;
        }
        object
    }
}

impl From<Object> for Vec<(String, InferredType)> {
    fn from(object: Object) -> Self {
        object.fields
    }
}

fn count_digits(key: &str) -> usize {
    key.bytes().filter(u8::is_ascii_digit).count()
}

/// Returns true if `key` looks like an id: a number, a UUID, a date, an IP address or an email address.
fn is_id(key: &str) -> bool {
    let digit_count = count_digits(key);
    digit_count >= 5 || digit_count == key.len() || key.find('@').is_some_and(|at| at > 0 && key[at..].contains('.'))
}

impl Object {
    pub(in crate::json) fn get_fields(&self) -> &[(String, InferredType)] {
        &self.fields
    }

    pub(super) fn field_types_mut(&mut self) -> impl Iterator<Item = &mut InferredType> {
        self.fields.iter_mut().map(|(_, field)| field)
    }

    /// Returns the index of `key`. Keys usually have a stable order, so `expected_index` is tried first.
    #[inline]
    pub(in crate::json) fn find(&self, key: &[u8], expected_index: usize) -> Option<usize> {
        match self.fields.get(expected_index) {
            Some((name, _)) if name.as_bytes() == key => Some(expected_index),
            _ => self.indexes.get(key).copied(),
        }
    }

    pub(super) fn insert(&mut self, key: String) -> usize {
        self.numbered_count += usize::from(count_digits(&key) > 0);
        self.indexes.insert(key.clone().into(), self.fields.len());
        self.fields.push((key, InferredType::default()));
        self.occurrences.push(0);
        self.fields.len() - 1
    }

    /// Gives the field `target` the type of the field `source`, if that exists.
    pub(super) fn copy_field_type(&mut self, source: &str, target: &str) {
        if let Some(source_index) = self.find(source.as_bytes(), 0) {
            let target_index = self.find(target.as_bytes(), 0).unwrap_or_else(|| self.insert(target.to_owned()));
            self.fields[target_index].1 = self.fields[source_index].1.clone();
        }
    }

    pub(super) fn count_object(&mut self) {
        self.instance_count += 1;
    }

    /// Counts one occurrence of a field, and returns its type.
    #[inline]
    pub(super) fn visit_field(&mut self, index: usize) -> &mut InferredType {
        self.member_count += 1;
        self.occurrences[index] += 1;
        &mut self.fields[index].1
    }

    pub(super) fn join(&mut self, other: Self) {
        self.instance_count += other.instance_count;
        self.member_count += other.member_count;
        self.other_values.join(*other.other_values);
        for (name, field) in other.fields {
            let index = self.find(name.as_bytes(), 0).unwrap_or_else(|| self.insert(name));
            self.fields[index].1.join(field);
        }
    }

    pub(super) fn freeze_fields(&mut self) {
        self.field_types_mut().for_each(InferredType::freeze);
        (self.instance_count, self.member_count) = (0, 0);
        self.occurrences.fill(0);
        *self.other_values = InferredType::default();
    }

    /// Returns true if the average key occurs in less than 10% of the objects.
    fn is_sparse(&self) -> bool {
        self.member_count.saturating_mul(10) < self.fields.len().saturating_mul(self.instance_count)
    }

    fn is_numbered(&self) -> bool {
        self.numbered_count * 10 >= self.fields.len() * 9
    }

    /// Returns true if there are so many id keys that the object must be converted to a map before the sample ends.
    pub(super) fn has_many_id_keys(&self) -> bool {
        self.fields.len() >= MANY_KEYS && (self.is_sparse() || self.is_numbered())
    }

    pub(super) fn has_id_keys(&self) -> bool {
        let key_count = self.fields.len();
        (key_count > 0 && self.fields.iter().all(|(key, _)| is_id(key)))
            || (key_count >= FEW_KEYS && self.is_sparse() && self.is_numbered())
            || (key_count >= SEVERAL_KEYS && self.is_sparse() && self.member_count < 2 * key_count)
            || self.has_many_id_keys()
    }

    /// The test for top-level objects is stricter, because a map there replaces all columns.
    pub(super) fn has_id_keys_at_root(&self) -> bool {
        let min_key_count = if self.is_numbered() { SEVERAL_KEYS } else { MANY_KEYS };
        self.fields.len() >= min_key_count
            && self.is_sparse()
            && self.occurrences.iter().all(|&count| 2 * count < self.instance_count)
    }

    /// Returns true if `key` must be stored in `__unknown`, because the keys look like ids and the object cannot become
    /// a map.
    pub(super) fn is_full(&self, key: &str, is_open: bool, is_root: bool) -> bool {
        let key_count = self.fields.len();
        match (is_open, is_root) {
            (true, false) => false,
            (true, true) => key_count >= MANY_KEYS && self.is_sparse(),
            (false, _) => {
                let max_numbered = if is_root { MANY_KEYS } else { SEVERAL_KEYS };
                key_count >= MAX_FROZEN_KEYS || (self.numbered_count >= max_numbered && count_digits(key) > 0)
            }
        }
    }

    pub(super) fn get_object_count(&self) -> usize {
        self.instance_count
    }
}
