//! Rewrites each `$ref` of a JSON Schema to a JSON pointer into one document, which any validator can resolve.
//!
//! A subschema of another file is copied to `definitions` when it is first referenced.

mod document;
mod search;
mod uri;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    path::PathBuf,
    rc::Rc,
};

use document::{ANCHOR_KEYWORDS, DATA_KEYWORDS, Document, ID_KEYWORDS, MAP_KEYWORDS, Pointer, Scope, format_pointer};
pub(super) use document::{get_child, parse_pointer};
use search::DocumentFinder;

use super::{JSON_LEVELS_PER_TYPE, Json};
use crate::{
    Result, SchemaError, SchemaErrorKind,
    imports::{Imports, create_not_found_error},
    limits::check_nesting,
};

/// The key under which the subschemas of other documents are stored.
pub(super) const DEFINITIONS: &str = "definitions";
/// The maximum number of JSON values that are copied. Overlapping targets make it exceed the size of the files.
const MAX_VALUES: usize = 4_000_000;
/// A long string or a large instance counts as several values.
const BYTES_PER_VALUE: usize = 32;

pub(super) struct LinkedDocument {
    pub(super) json: Json,
    /// The error for each reference that is unchanged because it has no target. It matters only if a column depends on it.
    pub(super) unresolved: HashMap<String, SchemaError>,
    /// Whether the original document is not self-contained.
    pub(super) uses_files: bool,
}

pub(super) fn link(json: Json, imports: Imports<'_>) -> Result<LinkedDocument> {
    let root = Rc::new(Document::new(imports.path.to_owned(), json));
    let mut linker = Linker {
        finder: DocumentFinder::new(imports, root.clone()),
        used_names: root
            .json
            .get(DEFINITIONS)
            .iter()
            .flat_map(|json| json.members())
            .map(|(name, _)| name.clone())
            .collect(),
        root: root.clone(),
        names: HashMap::new(),
        pending: VecDeque::new(),
        unresolved: HashMap::new(),
        uses_files: false,
        value_count: 0,
    };
    let mut json = linker.copy_schema(&root, &root.json, &root.get_scope(&[]), &mut Pointer::new(), 0)?;
    let mut definitions = Vec::new();
    while let Some((name, target)) = linker.pending.pop_front() {
        definitions.push((name, linker.copy_target(target)?));
    }
    if let (Json::Object(members), [_, ..]) = (&mut json, &definitions[..]) {
        let existing = members.extract_if(.., |(key, _)| key == DEFINITIONS).last().map(|(_, existing)| existing);
        definitions.splice(..0, existing.iter().flat_map(Json::members).cloned());
        members.push((DEFINITIONS.to_owned(), Json::Object(definitions)));
    }
    Ok(LinkedDocument { json, unresolved: linker.unresolved, uses_files: linker.uses_files })
}

struct Target {
    document: Rc<Document>,
    pointer: Pointer,
}

struct Linker<'a> {
    root: Rc<Document>,
    finder: DocumentFinder<'a>,
    /// The name in `definitions` of each target in another file.
    names: HashMap<(PathBuf, Pointer), String>,
    used_names: HashSet<String>,
    /// The targets that have a name and are not copied yet.
    pending: VecDeque<(String, Target)>,
    unresolved: HashMap<String, SchemaError>,
    uses_files: bool,
    value_count: usize,
}

impl Linker<'_> {
    fn copy_target(&mut self, Target { document, mut pointer }: Target) -> Result<Json> {
        let schema = document.get(&pointer).unwrap_or(&Json::Null);
        let mut copy = self.copy_schema(&document, schema, &document.get_scope(&pointer), &mut pointer, 0)?;
        if let Json::Object(members) = &mut copy {
            // The draft determines whether the siblings of `$ref` apply.
            members.retain(|(keyword, _)| keyword != "$schema");
            if let Some(draft) =
                document.json.get("$schema").filter(|&draft| Some(draft) != self.root.json.get("$schema"))
            {
                members.insert(0, ("$schema".to_owned(), draft.clone()));
            }
        }
        Ok(copy)
    }

    fn copy_schema(
        &mut self,
        document: &Rc<Document>,
        schema: &Json,
        outer: &Scope,
        pointer: &mut Pointer,
        depth: usize,
    ) -> Result<Json> {
        self.count_value(depth)?;
        let inner = outer.enter(schema, pointer);
        let scope = inner.as_ref().unwrap_or(outer);
        if let Json::Array(items) = schema {
            let mut copies = Vec::new();
            for (index, item) in items.iter().enumerate() {
                pointer.push(index.to_string());
                copies.push(self.copy_schema(document, item, scope, pointer, depth + 1)?);
                pointer.pop();
            }
            return Ok(Json::Array(copies));
        }
        let Json::Object(members) = schema else { return self.copy_data(schema) };
        let is_imported = !Rc::ptr_eq(document, &self.root);
        let keeps_id = !is_imported && pointer.is_empty();
        let mut copies = Vec::new();
        for (key, value) in members {
            let keyword = key.as_str();
            // An `$id` would change the base of the pointers, and imported definitions are copied when they are used.
            let is_id =
                value.as_str().is_some() && (ID_KEYWORDS.contains(&keyword) || ANCHOR_KEYWORDS.contains(&keyword));
            if (is_id && !keeps_id) || (is_imported && matches!(keyword, DEFINITIONS | "$defs")) {
                continue;
            }
            pointer.push(key.clone());
            let copy = match (keyword, value) {
                ("$ref" | "$dynamicRef", Json::Text(reference)) => {
                    Json::Text(self.rewrite(document, scope, reference)?)
                }
                (_, Json::Object(_)) if MAP_KEYWORDS.contains(&keyword) => {
                    Json::Object(self.copy_map(document, value, scope, pointer, depth + 1)?)
                }
                _ if DATA_KEYWORDS.contains(&keyword) => self.copy_data(value)?,
                _ => self.copy_schema(document, value, scope, pointer, depth + 1)?,
            };
            pointer.pop();
            copies.push((key.clone(), copy));
        }
        Ok(Json::Object(copies))
    }

    /// Copies a map of schemas. As in `$ref` preprocessors, a `$ref` in place of a property stands for those of its target.
    fn copy_map(
        &mut self,
        document: &Rc<Document>,
        map: &Json,
        scope: &Scope,
        pointer: &mut Pointer,
        depth: usize,
    ) -> Result<Vec<(String, Json)>> {
        self.count_value(depth)?;
        let mut copies = Vec::new();
        for (name, schema) in map.members() {
            if let ("$ref", Json::Text(reference), true) = (name.as_str(), schema, is_properties(pointer))
                && let Ok(Target { document, mut pointer }) = self.resolve(document, scope, reference)
            {
                let map = document.get(&pointer).unwrap_or(&Json::Null);
                let scope = document.get_scope(&pointer);
                copies.extend(self.copy_map(&document, map, &scope, &mut pointer, depth + JSON_LEVELS_PER_TYPE)?);
                continue;
            }
            pointer.push(name.clone());
            copies.push((name.clone(), self.copy_schema(document, schema, scope, pointer, depth + 1)?));
            pointer.pop();
        }
        Ok(copies)
    }

    fn copy_data(&mut self, value: &Json) -> Result<Json> {
        self.value_count += value.to_string().len() / BYTES_PER_VALUE;
        self.count_value(0)?;
        Ok(value.clone())
    }

    fn count_value(&mut self, depth: usize) -> Result<()> {
        self.value_count += 1;
        if self.value_count > MAX_VALUES {
            return Err(SchemaError::limit(format!(
                "the schema expands to more than the limit of {MAX_VALUES} JSON values"
            )));
        }
        check_nesting(depth / JSON_LEVELS_PER_TYPE)
    }

    /// Returns the value that replaces `reference` in the linked document.
    fn rewrite(&mut self, document: &Rc<Document>, scope: &Scope, reference: &str) -> Result<String> {
        if is_meta_schema(reference) {
            return Ok(reference.to_owned());
        }
        match self.resolve(document, scope, reference) {
            Ok(target) if Rc::ptr_eq(&target.document, &self.root) => Ok(format_pointer(&target.pointer)),
            Ok(target) => Ok(format_pointer(&[DEFINITIONS.to_owned(), self.assign_name(target)])),
            Err(error) if error.kind() == SchemaErrorKind::Limit => Err(error),
            Err(error) => {
                let mut reference = reference.to_owned();
                // A bare fragment could match a subschema of the root.
                if reference.starts_with('#') && !Rc::ptr_eq(document, &self.root) {
                    reference.insert_str(0, &document.path.file_name().unwrap_or_default().to_string_lossy());
                }
                self.unresolved.entry(reference.clone()).or_insert(error);
                Ok(reference)
            }
        }
    }

    fn resolve(&mut self, referrer: &Rc<Document>, scope: &Scope, reference: &str) -> Result<Target> {
        let (name, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let location =
            if Rc::ptr_eq(referrer, &self.root) { String::new() } else { format!(" in `{}`", referrer.path.display()) };
        let Some(Target { document, pointer }) = self.find_resource(referrer, scope, name)? else {
            let note = if name.starts_with("http") { "; URLs are not fetched" } else { "" };
            return Err(create_not_found_error(format_args!(
                "`$ref` target `{reference}`{location} was not found in the schema or its references{note}"
            )));
        };
        match document.find_fragment(&pointer, fragment) {
            Some(pointer) => Ok(Target { document, pointer }),
            None => Err(SchemaError::invalid(format!(
                "`$ref` target `{reference}`{location} was not found: the document has nothing at `#{fragment}`"
            ))),
        }
    }

    /// Returns the resource for `name`, which is a reference without its fragment.
    fn find_resource(&mut self, referrer: &Rc<Document>, scope: &Scope, name: &str) -> Result<Option<Target>> {
        let in_referrer = |pointer| Target { document: referrer.clone(), pointer };
        if name.is_empty() {
            return Ok(Some(in_referrer(scope.resource.clone())));
        }
        // A registry's references are stored under their names.
        let registered = vec![DEFINITIONS.to_owned(), name.to_owned()];
        if referrer.get(&registered).is_some_and(|schema| document::get_id(schema).is_some()) {
            return Ok(Some(in_referrer(registered)));
        }
        let uri = uri::join_uri(&scope.base_uri, name);
        if let Some(pointer) = referrer.resources.get(&uri) {
            self.uses_files |= pointer.is_empty() && document::get_id(&referrer.json).is_none();
            return Ok(Some(in_referrer(pointer.clone())));
        }
        if let Some(document) = self.finder.find(referrer, scope, name)? {
            self.uses_files = true;
            return Ok(Some(Target { document, pointer: Pointer::new() }));
        }
        if let Some(pointer) = self.root.resources.get(&uri) {
            return Ok(Some(Target { document: self.root.clone(), pointer: pointer.clone() }));
        }
        let registered = referrer.get(&registered).is_some().then_some(registered);
        Ok(registered.or_else(|| referrer.find_by_name(name)).map(in_referrer))
    }

    /// Returns the name of `target` in `definitions`, and schedules its copy on first use.
    fn assign_name(&mut self, target: Target) -> String {
        let key = (target.document.path.clone(), target.pointer.clone());
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let file_stem = target.document.path.file_stem().unwrap_or_default().to_string_lossy();
        let stem = target.pointer.last().map_or(&*file_stem, String::as_str);
        let mut name = stem.to_owned();
        if self.used_names.contains(&name) {
            name = format!("{stem}_{}", self.names.len());
        }
        while !self.used_names.insert(name.clone()) {
            name.push('_');
        }
        self.names.insert(key, name.clone());
        self.pending.push_back((name.clone(), target));
        name
    }
}

/// Returns true for the URI of a draft, which validators have built in.
pub(super) fn is_meta_schema(reference: &str) -> bool {
    let (origin, path) = uri::split_origin(reference);
    origin.ends_with("://json-schema.org") && (path.starts_with("/draft") || path.starts_with("/schema"))
}

fn is_properties(pointer: &[String]) -> bool {
    pointer.last().is_some_and(|keyword| keyword == "properties")
}
