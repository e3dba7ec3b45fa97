//! Finds the file that declares an Avro type, by the names that files declare and not by their file names.

use std::{
    cmp::Reverse,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{create_conflict_error, file::AvroFile, get_short_name};
use crate::{
    Result, SchemaError,
    imports::{Imports, count_shared_components, has_extension},
};

/// A file in a search directory. It is parsed when it first contains a requested name.
struct Candidate {
    path: PathBuf,
    text: String,
    parsed: Option<Result<Rc<AvroFile>>>,
}

pub(super) struct TypeFinder<'a> {
    imports: Imports<'a>,
    directories: HashMap<(PathBuf, usize), Vec<Candidate>>,
    /// The error in a schema file that contains the last requested name, and so may have declared it.
    pub(super) last_error: Option<SchemaError>,
}

impl<'a> TypeFinder<'a> {
    pub(super) fn new(imports: Imports<'a>) -> Self {
        Self { imports, directories: HashMap::new(), last_error: None }
    }

    /// Returns the file that declares the full name `name`, from the first search directory that has one.
    ///
    /// Within a directory, the files nearest to `referrer` take precedence, and then top-level declarations.
    pub(super) fn find(&mut self, name: &str, referrer: &Path) -> Result<Option<Rc<AvroFile>>> {
        let imports = self.imports;
        let short_name = get_short_name(name);
        self.last_error = None;
        for directory in imports.list_search_directories(referrer) {
            let candidates = self
                .directories
                .entry(directory)
                .or_insert_with_key(|(path, depth)| read_candidates(imports, path, *depth));
            let mut files = Vec::new();
            for Candidate { path, text, parsed } in candidates.iter_mut().filter(|file| file.text.contains(short_name))
            {
                match parsed.get_or_insert_with(|| AvroFile::parse(path, text).map(Rc::new)) {
                    Ok(file) => files.push(file.clone()),
                    Err(_) if has_extension(path, &["json"]) => {}
                    Err(error) => self.last_error = Some(imports.locate_error(path, error.clone())),
                }
            }
            let mut matches = Vec::new();
            for file in &files {
                for declaration in file.declarations.iter().filter(|declaration| declaration.name == name) {
                    let rank = (Reverse(count_shared_components(&file.path, referrer)), declaration.is_nested);
                    matches.push((rank, file, declaration));
                }
            }
            let Some(&(best_rank, file, declaration)) = matches.iter().min_by_key(|(rank, ..)| *rank) else { continue };
            if let Some((_, other, _)) =
                matches.iter().find(|(rank, _, other)| *rank == best_rank && !other.is_equivalent(declaration))
            {
                return Err(create_conflict_error(name, file, other));
            }
            return Ok(Some(file.clone()));
        }
        Ok(None)
    }
}

fn read_candidates(imports: Imports<'_>, directory: &Path, max_depth: usize) -> Vec<Candidate> {
    let read_candidate = |path: PathBuf| Some(Candidate { text: imports.read_file(&path)?.ok()?, path, parsed: None });
    let paths = imports.file_system.list_files(directory, max_depth);
    paths
        .into_iter()
        .filter(|path| has_extension(path, &["avsc", "avdl", "avpr", "json"]))
        .filter_map(read_candidate)
        .collect()
}
