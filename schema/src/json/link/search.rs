//! Finds the file that a `$ref` refers to. A URL is only an identifier, and is never fetched.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{
    document::{Document, Scope, get_base_uri, get_id},
    uri::{decode_percent, join_uri, make_relative, split_origin},
};
use crate::{
    Result, SchemaError,
    imports::{Imports, check_file_count, count_shared_components, has_extension, join_path},
    json::Json,
};

/// The extensions that a reference may omit.
const EXTENSIONS: [&str; 5] = ["json", "yaml", "yml", "schema.json", "jsonschema"];
/// The prefixes with which code generators mark a path.
const PATH_SCHEMES: [&str; 4] = ["file://", "file:", "classpath:", "resource:"];

pub(super) struct DocumentFinder<'a> {
    imports: Imports<'a>,
    documents: HashMap<PathBuf, Rc<Document>>,
    /// The `$id` of each file, for each directory that was searched.
    ids: HashMap<(PathBuf, usize), Vec<(String, PathBuf)>>,
}

impl<'a> DocumentFinder<'a> {
    pub(super) fn new(imports: Imports<'a>, root: Rc<Document>) -> Self {
        Self { imports, documents: HashMap::from([(root.path.clone(), root)]), ids: HashMap::new() }
    }

    /// Returns the document for `name`, which is a reference in `referrer` without its fragment.
    pub(super) fn find(&mut self, referrer: &Document, scope: &Scope, name: &str) -> Result<Option<Rc<Document>>> {
        let uri = join_uri(&scope.base_uri, name);
        let name = PATH_SCHEMES.iter().find_map(|scheme| name.strip_prefix(scheme)).unwrap_or(name);
        let (origin, path) = split_origin(name);
        let is_relative = origin.is_empty() && !path.starts_with('/');
        let directory = referrer.path.parent().unwrap_or(Path::new("/"));

        // Files are usually laid out like their `$id`s.
        let mut nearby: Vec<_> = make_relative(&referrer.uri, &uri).into_iter().collect();
        if origin.is_empty() {
            nearby.insert(if scope.resource.is_empty() && is_relative { 0 } else { nearby.len() }, path.to_owned());
        }
        let nearby = self.load_first(nearby.iter().map(|relative| (directory, relative.as_str())))?;
        if nearby.as_ref().is_some_and(|document| is_relative || document.uri == uri) {
            return Ok(nearby);
        }

        let imports = self.imports;
        let suffixes = list_suffixes(origin, path);
        let candidates = suffixes.iter().flat_map(|suffix| {
            // A mere file name is too weak a match for a directory that the user did not specify.
            let is_weak = !origin.is_empty() && !suffix.contains('/');
            let count = if is_weak { imports.include.len() + 2 } else { usize::MAX };
            imports.list_base_directories(&referrer.path).take(count).map(|directory| (directory, suffix.as_str()))
        });
        let by_path = self.load_first(candidates)?;
        if by_path.as_ref().is_some_and(|document| document.uri == uri) {
            return Ok(by_path);
        }
        if let Some(document) = self.find_by_id(referrer, &uri)? {
            return Ok(Some(document));
        }
        // The end of a URL does not identify a file that declares another URL, or the referrer itself.
        let is_plausible = |document: &Rc<Document>| {
            origin.is_empty() || (split_origin(&document.uri).0.is_empty() && document.path != referrer.path)
        };
        Ok(nearby.or(by_path.filter(is_plausible)))
    }

    /// Loads the first file that exists, of pairs of a directory and a percent-encoded relative path.
    fn load_first<'b>(&mut self, paths: impl Iterator<Item = (&'b Path, &'b str)>) -> Result<Option<Rc<Document>>> {
        for (directory, relative) in paths {
            let path = join_path(directory, &decode_percent(relative));
            let extended = EXTENSIONS.iter().map(|extension| path.with_added_extension(extension));
            for candidate in std::iter::once(path.clone()).chain(extended) {
                if let Some(document) = self.load(candidate)? {
                    return Ok(Some(document));
                }
            }
        }
        Ok(None)
    }

    fn load(&mut self, path: PathBuf) -> Result<Option<Rc<Document>>> {
        if let Some(document) = self.documents.get(&path) {
            return Ok(Some(document.clone()));
        }
        let Some(text) = self.imports.read_file(&path) else { return Ok(None) };
        check_file_count(self.documents.len())?;
        let json = Json::parse_or_yaml(&text?).map_err(|error| self.imports.locate_error(&path, error))?;
        if !matches!(json, Json::Object(_) | Json::Array(_) | Json::Bool(_)) {
            return Err(SchemaError::invalid(format!("`{}` is not a JSON Schema", path.display())));
        }
        let document = Rc::new(Document::new(path.clone(), json));
        self.documents.insert(path, document.clone());
        Ok(Some(document))
    }

    /// Returns the document whose `$id` is `uri`. Of several, the one nearest to `referrer` is used.
    fn find_by_id(&mut self, referrer: &Document, uri: &str) -> Result<Option<Rc<Document>>> {
        let imports = self.imports;
        for directory in imports.list_search_directories(&referrer.path) {
            let ids = self.ids.entry(directory).or_insert_with_key(|(path, depth)| read_ids(imports, path, *depth));
            let mut paths: Vec<_> = ids.iter().filter(|(id, _)| id == uri).map(|(_, path)| path.clone()).collect();
            let max_shared = paths.iter().map(|path| count_shared_components(path, &referrer.path)).max();
            paths.retain(|path| Some(count_shared_components(path, &referrer.path)) == max_shared);
            let mut documents = Vec::new();
            for path in paths {
                documents.extend(self.load(path)?);
            }
            let Some(first) = documents.first() else { continue };
            if let Some(other) = documents.iter().find(|other| other.json != first.json) {
                return Err(SchemaError::invalid(format!(
                    "`{}` and `{}` have the same `$id` and different content; remove one from the import path",
                    first.path.display(),
                    other.path.display()
                )));
            }
            return Ok(Some(first.clone()));
        }
        Ok(None)
    }
}

/// Returns the relative paths under which a file for the URI may be stored, longest first.
fn list_suffixes(origin: &str, path: &str) -> Vec<String> {
    let Some((_, host)) = origin.split_once("//") else { return vec![path.trim_start_matches('/').to_owned()] };
    let tails = path.match_indices('/').map(|(index, _)| path[index + 1..].to_owned());
    std::iter::once(format!("{host}{path}")).chain(tails).filter(|suffix| !suffix.is_empty()).collect()
}

/// Returns the `$id` and the path of each schema in `directory`. Other files are skipped.
fn read_ids(imports: Imports<'_>, directory: &Path, max_depth: usize) -> Vec<(String, PathBuf)> {
    let read_id = |path: PathBuf| {
        let text = imports.read_file(&path)?.ok().filter(|text| text.contains("$id") || text.contains("$schema"))?;
        let json = Json::parse_or_yaml(&text).ok()?;
        get_id(&json)?;
        Some((get_base_uri(&path, &json), path))
    };
    let paths = imports.file_system.list_files(directory, max_depth);
    paths.into_iter().filter(|path| has_extension(path, &EXTENSIONS)).filter_map(read_id).collect()
}
