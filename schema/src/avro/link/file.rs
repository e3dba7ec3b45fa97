//! The named types of one Avro file, each separated from the types that it encloses.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    avro::{
        idl::{self, Import},
        parse::{CHILD_KEYS, find_primitive, get_declared_name, get_namespace, qualify},
    },
    imports::has_extension,
    json::Json,
};

/// A named type in which every other named type is a reference.
pub(super) struct Declaration {
    pub(super) name: String,
    pub(super) json: Json,
    /// Whether the file declares it only within another named type.
    pub(super) is_nested: bool,
}

impl Declaration {
    /// Returns true if the two differ at most in documentation and in the order of attributes.
    pub(super) fn is_equivalent(&self, other: &Self) -> bool {
        is_equivalent(&self.json, &other.json)
    }
}

pub(super) struct AvroFile {
    pub(super) path: PathBuf,
    /// The type of the whole file. A protocol has none.
    pub(super) main_type: Option<Json>,
    pub(super) declarations: Vec<Declaration>,
    pub(super) imports: Vec<Import>,
}

impl AvroFile {
    /// Parses IDL, a protocol or a schema.
    pub(super) fn parse(path: &Path, text: &str) -> Result<Self> {
        if has_extension(path, &["avdl"]) || idl::is_idl(text) {
            Self::from_idl(path, text)
        } else {
            Self::from_json(path, &Json::parse(text)?)
        }
    }

    pub(super) fn from_idl(path: &Path, text: &str) -> Result<Self> {
        let idl = idl::parse(text)?;
        let file = Self::from_types(path, idl.main_type.as_ref(), &idl.types, &idl.namespace)?;
        Ok(Self { imports: idl.imports, ..file })
    }

    pub(super) fn from_json(path: &Path, json: &Json) -> Result<Self> {
        match json.get_str("protocol").filter(|_| json.get("type").is_none()) {
            Some(name) => {
                let name = qualify(name, json.get_str("namespace").unwrap_or_default());
                Self::from_types(path, None, json.get_items("types"), get_namespace(&name))
            }
            None => Self::from_types(path, Some(json), &[], ""),
        }
    }

    fn from_types(path: &Path, main_type: Option<&Json>, types: &[Json], namespace: &str) -> Result<Self> {
        let mut file = Self { path: path.to_owned(), main_type: None, declarations: Vec::new(), imports: Vec::new() };
        file.main_type = main_type.map(|json| file.flatten(json, namespace, 0)).transpose()?;
        for json in types {
            file.flatten(json, namespace, 0)?;
        }
        Ok(file)
    }

    /// Returns `json` with a full name in place of each named type, and stores the declarations.
    ///
    /// `depth` is the number of named types that enclose it.
    fn flatten(&mut self, json: &Json, enclosing: &str, depth: usize) -> Result<Json> {
        let Some(name) = get_declared_name(json, enclosing)? else {
            return self.flatten_children(json, enclosing, depth);
        };
        let (namespace, short_name) = name.rsplit_once('.').unwrap_or(("", &name));
        let mut members = self.flatten_children(json, namespace, depth + 1)?.members().to_vec();
        members.retain(|(key, _)| key != "name" && key != "namespace");
        members.splice(..0, [("name".to_owned(), short_name.into()), ("namespace".to_owned(), namespace.into())]);
        self.declarations.push(Declaration { name: name.clone(), json: Json::Object(members), is_nested: depth > 0 });
        Ok(Json::Text(name))
    }

    fn flatten_children(&mut self, json: &Json, namespace: &str, depth: usize) -> Result<Json> {
        let type_name = json.as_str().or(json.get_str("type"));
        let is_built_in = |name: &str| match name {
            "array" | "map" | "record" | "error" | "enum" | "fixed" => json.as_str().is_none(),
            _ => find_primitive(name).is_some(),
        };
        if let Some(name) = type_name.filter(|name| !is_built_in(name)) {
            return Ok(Json::Text(qualify(name, namespace)));
        }
        let mut copy = json.clone();
        if let Json::Array(branches) = &mut copy {
            for branch in branches {
                *branch = self.flatten(branch, namespace, depth)?;
            }
        }
        for key in CHILD_KEYS {
            match (key, copy.get_mut(key)) {
                ("fields", Some(Json::Array(fields))) => {
                    for ty in fields.iter_mut().filter_map(|field| field.get_mut("type")) {
                        *ty = self.flatten(ty, namespace, depth)?;
                    }
                }
                ("type", Some(Json::Text(_))) | (_, None) => {}
                (_, Some(child)) => *child = self.flatten(child, namespace, depth)?,
            }
        }
        Ok(copy)
    }
}

/// Calls `visit` with each reference to a named type in a flattened type.
pub(super) fn visit_references(json: &mut Json, visit: &mut dyn FnMut(&mut String) -> Result<()>) -> Result<()> {
    match json {
        Json::Text(name) if find_primitive(name).is_none() => visit(name),
        Json::Array(branches) => branches.iter_mut().try_for_each(|branch| visit_references(branch, visit)),
        Json::Object(members) => {
            for (key, value) in members {
                match (key.as_str(), value) {
                    ("fields", Json::Array(fields)) => {
                        for ty in fields.iter_mut().filter_map(|field| field.get_mut("type")) {
                            visit_references(ty, visit)?;
                        }
                    }
                    ("type", Json::Text(_)) => {}
                    ("type" | "items" | "values", child) => visit_references(child, visit)?,
                    _ => {}
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn is_equivalent(a: &Json, b: &Json) -> bool {
    let is_subset = |a: &Json, b: &Json| a.members().iter().all(|(key, _)| key == "doc" || b.get(key).is_some());
    match (a, b) {
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equivalent(a, b)),
        (Json::Object(members), Json::Object(_)) => {
            let is_same = |(key, value): &(String, Json)| {
                key == "doc" || b.get(key).is_some_and(|other| is_equivalent(value, other))
            };
            is_subset(b, a) && members.iter().all(is_same)
        }
        _ => a == b,
    }
}
