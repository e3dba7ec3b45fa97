//! Parses a schema file that refers to other files. The result is self-contained.

use std::{
    collections::BTreeMap,
    io,
    path::{Component, Path, PathBuf},
};

use crate::{
    Format, JsonSchema, Remedy, Result, SchemaError, WireSchema,
    avro::{idl, link},
    json::{Json, connect, json_schema},
    pulsar,
};

/// The maximum number of files that one schema uses.
pub(crate) const MAX_FILES: usize = 10_000;

/// The caller's access to files, since this crate does no I/O.
pub trait FileSystem {
    /// Returns the text of the regular file at `path`, or `None` if there is none.
    fn read_file(&self, path: &Path) -> Option<io::Result<String>>;

    /// Returns the files that are at most `max_depth` levels below `directory`, sorted.
    fn list_files(&self, directory: &Path, max_depth: usize) -> Vec<PathBuf>;
}

impl FileSystem for BTreeMap<PathBuf, String> {
    fn read_file(&self, path: &Path) -> Option<io::Result<String>> {
        self.get(path).cloned().map(Ok)
    }

    fn list_files(&self, directory: &Path, max_depth: usize) -> Vec<PathBuf> {
        let is_listed =
            |path: &&PathBuf| path.strip_prefix(directory).is_ok_and(|rest| rest.iter().count() <= max_depth);
        self.keys().filter(is_listed).cloned().collect()
    }
}

/// The location of a schema file, and the directories in which its imports are searched.
#[derive(Clone, Copy)]
pub struct Imports<'a> {
    /// The source of all files.
    pub file_system: &'a dyn FileSystem,
    /// The absolute path of the schema file.
    pub path: &'a Path,
    /// The absolute paths of the include directories.
    pub include: &'a [PathBuf],
}

impl Imports<'_> {
    /// Returns the imports of a schema that is not in a file.
    pub(crate) fn empty() -> Self {
        const NO_FILES: &BTreeMap<PathBuf, String> = &BTreeMap::new();
        Self { file_system: NO_FILES, path: Path::new("/"), include: &[] }
    }

    /// Returns true if the file is an Avro IDL file or an Avro protocol, which may declare any number of types.
    pub fn is_avro_collection(&self, text: &str) -> bool {
        has_extension(self.path, &["avdl", "avpr"]) || idl::is_idl(text)
    }

    /// Like [`WireSchema::parse`], for the text of the file. `type_name` selects a type of an Avro collection.
    pub fn parse(&self, text: &str, format: Option<Format>, type_name: Option<&str>) -> Result<WireSchema> {
        if self.is_avro_collection(text) {
            return WireSchema::parse(&link::link_collection(text, type_name, *self)?.to_string(), format);
        }
        let json =
            Json::parse_or_yaml(text).ok().filter(|json| !connect::is_schema(json) && !pulsar::is_admin_json(json));
        let Some(json) = json else { return WireSchema::parse(text, format) };
        if !json_schema::is_schema(&json) {
            return match WireSchema::parse(text, format) {
                Err(error) if Json::parse(text).is_ok() => {
                    WireSchema::parse(&link::link_schema(&json, error, *self)?.to_string(), format)
                }
                schema => schema,
            };
        }
        if format == Some(Format::Json) || (format.is_none() && json_schema::has_type_keyword(&json)) {
            return Ok(WireSchema::Json(JsonSchema::from_document(&json, *self)?));
        }
        WireSchema::parse(text, format)
    }

    /// Reads the file at `path`. Returns `None` if there is none.
    pub(crate) fn read_file(&self, path: &Path) -> Option<Result<String>> {
        let text = self.file_system.read_file(path)?;
        Some(text.map_err(|error| SchemaError::invalid(format!("`{}`: {error}", path.display())).with_source(error)))
    }

    /// Returns the directories against which a relative path in `referrer` is resolved, in order of precedence.
    pub(crate) fn list_base_directories<'a>(&'a self, referrer: &'a Path) -> impl Iterator<Item = &'a Path> {
        let configured = self.include.iter().map(PathBuf::as_path).chain(self.path.parent());
        referrer.parent().into_iter().chain(configured).chain(referrer.ancestors().skip(2))
    }

    /// Returns the directories whose files are searched by the names that they define, in order of precedence.
    /// Each has its maximum depth.
    pub(crate) fn list_search_directories(&self, referrer: &Path) -> Vec<(PathBuf, usize)> {
        let own = [referrer, self.path].into_iter().filter_map(Path::parent).map(|directory| (directory.to_owned(), 1));
        let mut directories: Vec<_> =
            own.chain(self.include.iter().map(|directory| (directory.clone(), usize::MAX))).collect();
        directories.dedup();
        directories
    }

    /// Adds the name of the file to an error in an imported file.
    pub(crate) fn locate_error(&self, path: &Path, error: SchemaError) -> SchemaError {
        if path == self.path { error } else { error.wrap(|error| format!("`{}`: {error}", path.display())) }
    }
}

/// Returns the error for an import that no file provides.
pub(crate) fn create_not_found_error(message: impl std::fmt::Display) -> SchemaError {
    SchemaError::invalid(message).with_remedy(Remedy::AddImportPath)
}

pub(crate) fn check_file_count(file_count: usize) -> Result<()> {
    if file_count > MAX_FILES {
        return Err(SchemaError::limit(format!("the schema uses more than the limit of {MAX_FILES} files")));
    }
    Ok(())
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| extensions.iter().any(|other| extension.eq_ignore_ascii_case(other)))
}

/// Joins the paths and removes `.` and `..`, so that a file has one name however it is reached.
pub(crate) fn join_path(directory: &Path, relative: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for component in directory.join(relative).components() {
        if component == Component::ParentDir {
            path.pop();
        } else {
            path.push(component);
        }
    }
    path
}

/// Returns the number of leading components that two paths share.
pub(crate) fn count_shared_components(a: &Path, b: &Path) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
