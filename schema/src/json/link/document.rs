//! One JSON Schema document, and the locations that `$id`, `$anchor` and JSON pointers identify in it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::uri::{decode_percent, join_uri};
use crate::json::Json;

/// The keys and indexes that lead from the root of a document to a value.
pub(super) type Pointer = Vec<String>;

/// The keywords whose values are instances, in which `$ref` and `$id` have no meaning.
pub(super) const DATA_KEYWORDS: [&str; 5] = ["const", "default", "enum", "example", "examples"];
/// The keywords whose values map arbitrary names to schemas.
pub(super) const MAP_KEYWORDS: [&str; 6] =
    ["properties", "patternProperties", "definitions", "$defs", "dependentSchemas", "dependencies"];
pub(super) const ID_KEYWORDS: [&str; 2] = ["$id", "id"];
pub(super) const ANCHOR_KEYWORDS: [&str; 2] = ["$anchor", "$dynamicAnchor"];

pub(super) struct Document {
    pub(super) path: PathBuf,
    pub(super) json: Json,
    /// The base URI of the root: its `$id`, or else its path.
    pub(super) uri: String,
    /// The subschemas that have an `$id`, by URI.
    pub(super) resources: HashMap<String, Pointer>,
    /// Each `$id` and anchor as it is written, with the resource that contains it and its own location.
    names: Vec<(String, Pointer, Pointer)>,
}

/// The resource against which references are resolved.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) base_uri: String,
    pub(super) resource: Pointer,
}

impl Scope {
    /// Returns the scope that `schema` at `pointer` starts, if it has an `$id`.
    pub(super) fn enter(&self, schema: &Json, pointer: &[String]) -> Option<Self> {
        let id = get_id(schema).filter(|_| !pointer.is_empty())?;
        Some(Self { base_uri: join_uri(&self.base_uri, id), resource: pointer.to_vec() })
    }
}

/// Returns the `$id` of `schema` without its fragment, unless it is only an anchor.
pub(super) fn get_id(schema: &Json) -> Option<&str> {
    let id = ID_KEYWORDS.iter().find_map(|keyword| schema.get_str(keyword))?;
    id.split('#').next().filter(|id| !id.is_empty())
}

/// Returns the base URI of the document `json` at `path`.
pub(super) fn get_base_uri(path: &Path, json: &Json) -> String {
    join_uri(&path.to_string_lossy(), get_id(json).unwrap_or_default())
}

impl Document {
    pub(super) fn new(path: PathBuf, json: Json) -> Self {
        let uri = get_base_uri(&path, &json);
        let resources = HashMap::from([(uri.clone(), Pointer::new())]);
        let mut document = Self { path, json: Json::Null, uri, resources, names: Vec::new() };
        document.index(&json, &document.get_scope(&[]), &mut Pointer::new());
        document.json = json;
        document
    }

    fn index(&mut self, schema: &Json, outer: &Scope, pointer: &mut Pointer) {
        let inner = outer.enter(schema, pointer);
        if let Some(inner) = &inner {
            self.resources.entry(inner.base_uri.clone()).or_insert_with(|| pointer.clone());
        }
        let scope = inner.as_ref().unwrap_or(outer);
        for name in ID_KEYWORDS.iter().chain(&ANCHOR_KEYWORDS).filter_map(|keyword| schema.get_str(keyword)) {
            self.names.push((name.trim_matches('#').to_owned(), scope.resource.clone(), pointer.clone()));
        }
        for (index, item) in schema.items().iter().enumerate() {
            pointer.push(index.to_string());
            self.index(item, scope, pointer);
            pointer.pop();
        }
        for (keyword, value) in schema.members() {
            pointer.push(keyword.clone());
            if MAP_KEYWORDS.contains(&keyword.as_str()) {
                for (name, member) in value.members() {
                    pointer.push(name.clone());
                    self.index(member, scope, pointer);
                    pointer.pop();
                }
            } else if !DATA_KEYWORDS.contains(&keyword.as_str()) {
                self.index(value, scope, pointer);
            }
            pointer.pop();
        }
    }

    pub(super) fn get(&self, pointer: &[String]) -> Option<&Json> {
        pointer.iter().try_fold(&self.json, |json, step| get_child(json, step))
    }

    /// Returns the scope that encloses the value at `pointer`.
    pub(super) fn get_scope(&self, pointer: &[String]) -> Scope {
        let mut scope = Scope { base_uri: self.uri.clone(), resource: Pointer::new() };
        for length in 1..pointer.len() {
            if let Some(inner) = self.get(&pointer[..length]).and_then(|json| scope.enter(json, &pointer[..length])) {
                scope = inner;
            }
        }
        scope
    }

    /// Returns the subschema whose `$id` is written as `name`, or ends with it.
    pub(super) fn find_by_name(&self, name: &str) -> Option<Pointer> {
        let suffix = format!("/{name}");
        let found = self.names.iter().find(|(other, ..)| other == name || other.ends_with(&suffix));
        found.map(|(.., pointer)| pointer.clone())
    }

    /// Returns the location of `fragment`, a JSON pointer or an anchor, in `resource`.
    ///
    /// Generators put an `$id` on every subschema and still mean the root, so the whole document is searched next.
    pub(super) fn find_fragment(&self, resource: &[String], fragment: &str) -> Option<Pointer> {
        if fragment.is_empty() || fragment == "/" {
            return Some(resource.to_vec());
        }
        if !fragment.starts_with('/') {
            let anchor = self.names.iter().find(|(name, outer, _)| name == fragment && outer == resource);
            if let Some(pointer) = anchor.map(|(.., pointer)| pointer.clone()).or_else(|| self.find_by_name(fragment)) {
                return Some(pointer);
            }
        }
        let steps = parse_pointer(fragment);
        [[resource, &steps].concat(), steps].into_iter().find(|pointer| self.get(pointer).is_some())
    }
}

pub(crate) fn get_child<'a>(json: &'a Json, step: &str) -> Option<&'a Json> {
    json.get(step).or_else(|| json.items().get(step.parse::<usize>().ok()?))
}

/// Parses the fragment of a URI as a JSON pointer.
pub(crate) fn parse_pointer(fragment: &str) -> Pointer {
    if fragment.is_empty() {
        return Pointer::new();
    }
    let steps = fragment.strip_prefix('/').unwrap_or(fragment).split('/');
    steps.map(|step| decode_percent(step).replace("~1", "/").replace("~0", "~")).collect()
}

/// Formats a reference to `pointer` in the same document.
pub(super) fn format_pointer(pointer: &[String]) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'$').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let mut reference = "#".to_owned();
    for step in pointer {
        reference.push('/');
        reference.extend(utf8_percent_encode(&step.replace('~', "~0").replace('/', "~1"), ESCAPED));
    }
    reference
}
