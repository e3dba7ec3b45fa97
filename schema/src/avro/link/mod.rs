//! Joins Avro types from several files into one schema, in which each is declared at its first use.

mod file;
mod search;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    rc::Rc,
};

use file::{AvroFile, Declaration, visit_references};
use search::TypeFinder;

use super::parse::{get_namespace, inline_references};
use crate::{
    Remedy, Result, SchemaError,
    error::suggestion,
    imports::{Imports, check_file_count, create_not_found_error, join_path},
    json::Json,
};

/// Returns the schema `json` with the types of other files inlined.
///
/// `error` is the result of parsing `json` alone. It is returned if no other file is involved, since it has the field path.
pub(crate) fn link_schema(json: &Json, error: SchemaError, imports: Imports<'_>) -> Result<Json> {
    let root = Rc::new(AvroFile::from_json(imports.path, json)?);
    let Some(main_type) = root.main_type.clone() else { return Err(error) };
    let mut linker = Linker::new(imports, &root)?;
    let collected = linker.collect_declarations(main_type, &root);
    let is_alone = linker.paths.len() == 1 && linker.finder.last_error.is_none();
    match collected {
        Ok(_) if is_alone => Err(error),
        Ok((main_type, declarations)) => inline_references(main_type, &declarations),
        Err(undefined) if is_alone && undefined.remedy() == Some(Remedy::AddImportPath) => {
            Err(error.with_remedy(Remedy::AddImportPath))
        }
        Err(other) => Err(other),
    }
}

/// Returns the schema of one type of an IDL file or a protocol.
///
/// Without `type_name`, that is the type of the `schema` statement, or else the only record that no other uses.
pub(crate) fn link_collection(text: &str, type_name: Option<&str>, imports: Imports<'_>) -> Result<Json> {
    let root = Rc::new(AvroFile::parse(imports.path, text)?);
    let mut linker = Linker::new(imports, &root)?;
    let main_type = match (type_name, &root.main_type) {
        (Some(name), _) => Json::Text(linker.select_by_name(name)?),
        (None, Some(main_type)) => main_type.clone(),
        (None, None) => Json::Text(linker.select_unreferenced(&root)?),
    };
    let (main_type, declarations) = linker.collect_declarations(main_type, &root)?;
    inline_references(main_type, &declarations)
}

/// A declaration, by its index in a file.
#[derive(Clone)]
struct Location {
    file: Rc<AvroFile>,
    index: usize,
}

impl Location {
    fn get_declaration(&self) -> &Declaration {
        &self.file.declarations[self.index]
    }
}

struct Linker<'a> {
    imports: Imports<'a>,
    finder: TypeFinder<'a>,
    paths: HashSet<PathBuf>,
    /// The declarations of each full name in the loaded files.
    types: HashMap<String, Vec<Location>>,
}

impl<'a> Linker<'a> {
    fn new(imports: Imports<'a>, root: &Rc<AvroFile>) -> Result<Self> {
        let mut linker =
            Self { imports, finder: TypeFinder::new(imports), paths: HashSet::new(), types: HashMap::new() };
        linker.add_file(root.clone())?;
        Ok(linker)
    }

    /// Adds the declarations of `file` and of its transitive imports.
    fn add_file(&mut self, file: Rc<AvroFile>) -> Result<()> {
        self.paths.insert(file.path.clone());
        let mut pending = vec![file];
        while let Some(file) = pending.pop() {
            check_file_count(self.paths.len())?;
            for (index, declaration) in file.declarations.iter().enumerate() {
                self.types.entry(declaration.name.clone()).or_default().push(Location { file: file.clone(), index });
            }
            for import in &file.imports {
                let directories = self.imports.list_base_directories(&file.path);
                // Java resolves an absolute path against its class path too.
                let mut paths = directories.flat_map(|directory| {
                    [&import.path, import.path.trim_start_matches('/')].map(|path| join_path(directory, path))
                });
                let Some((text, path)) = paths.find_map(|path| Some((self.imports.read_file(&path)?, path))) else {
                    return Err(create_not_found_error(format_args!(
                        "import `{}`{} was not found",
                        import.path,
                        self.format_location(&file)
                    )));
                };
                if self.paths.insert(path.clone()) {
                    let parse = if import.is_idl { AvroFile::from_idl } else { AvroFile::parse };
                    pending
                        .push(Rc::new(parse(&path, &text?).map_err(|error| self.imports.locate_error(&path, error))?));
                }
            }
        }
        Ok(())
    }

    /// Resolves the references of `main_type`. Returns it with every declaration that it uses.
    fn collect_declarations(&mut self, mut main_type: Json, root: &Rc<AvroFile>) -> Result<(Json, Vec<Json>)> {
        let mut used = Vec::new();
        let mut used_names = HashSet::new();
        let mut declarations = Vec::new();
        self.resolve_references(&mut main_type, root, "", &mut used, &mut used_names)?;
        while let Some(location) = used.get(declarations.len()).cloned() {
            let Declaration { name, json, .. } = location.get_declaration();
            let mut json = json.clone();
            self.resolve_references(&mut json, &location.file, name, &mut used, &mut used_names)?;
            declarations.push(json);
        }
        for location in &used {
            let declaration = location.get_declaration();
            let mut others = self.types[&declaration.name].iter();
            if let Some(other) = others.find(|other| !other.get_declaration().is_equivalent(declaration)) {
                return Err(create_conflict_error(&declaration.name, &location.file, &other.file));
            }
        }
        Ok((main_type, declarations))
    }

    /// Replaces each reference in `json`, the type named `owner`, with its full name, and appends new types to `used`.
    fn resolve_references(
        &mut self,
        json: &mut Json,
        file: &AvroFile,
        owner: &str,
        used: &mut Vec<Location>,
        used_names: &mut HashSet<String>,
    ) -> Result<()> {
        visit_references(json, &mut |name| {
            let location = self.resolve_name(name, file, owner)?;
            name.clone_from(&location.get_declaration().name);
            if used_names.insert(name.clone()) {
                used.push(location);
            }
            Ok(())
        })
    }

    /// As in Java, a name that is not in the enclosing namespace may be in the null namespace.
    fn resolve_name(&mut self, name: &str, file: &AvroFile, owner: &str) -> Result<Location> {
        let short_name = get_short_name(name);
        let is_relative = owner.is_empty() || get_namespace(name) == get_namespace(owner);
        let candidates = [name, if is_relative { short_name } else { name }];
        if !candidates.iter().any(|name| self.types.contains_key(*name)) {
            for candidate in candidates {
                if let Some(found) = self.finder.find(candidate, &file.path)? {
                    self.add_file(found)?;
                    break;
                }
            }
        }
        if let Some(locations) = candidates.iter().find_map(|name| self.types.get(*name)) {
            return Ok(locations[0].clone());
        }
        Err(self.create_undefined_error(name, file, owner))
    }

    fn create_undefined_error(&self, name: &str, file: &AvroFile, owner: &str) -> SchemaError {
        let user = if owner.is_empty() { String::new() } else { format!(" of a field of `{owner}`") };
        let hint = if let Some(error) = &self.finder.last_error {
            format!("; a file that mentions it is invalid: {error}")
        } else {
            let known = self.types.keys().map(|other| get_short_name(other));
            suggestion(
                get_short_name(name),
                known.chain(["boolean", "int", "long", "float", "double", "string", "bytes"]),
            )
        };
        create_not_found_error(format_args!(
            "the type `{name}`{user}{} is neither an Avro type nor defined in the schema or its imports{hint}",
            self.format_location(file)
        ))
    }

    fn format_location(&self, file: &AvroFile) -> String {
        if file.path == self.imports.path { String::new() } else { format!(" in `{}`", file.path.display()) }
    }

    /// Returns the full name that is `name` or ends with it.
    fn select_by_name(&self, name: &str) -> Result<String> {
        if self.types.contains_key(name) {
            return Ok(name.to_owned());
        }
        let suffix = format!(".{name}");
        let matches: Vec<_> = self.types.keys().filter(|other| other.ends_with(&suffix)).map(String::as_str).collect();
        if matches.is_empty() {
            let short_names = self.types.keys().map(|name| get_short_name(name));
            return Err(SchemaError::option(format!(
                "the schema has no type `{name}`{}",
                suggestion(name, short_names)
            )));
        }
        select_only(matches)
    }

    fn select_unreferenced(&self, root: &AvroFile) -> Result<String> {
        let mut referenced = HashSet::new();
        for declaration in self.types.values().flatten().map(Location::get_declaration) {
            visit_references(&mut declaration.json.clone(), &mut |name| {
                if *name != declaration.name {
                    referenced.extend([get_short_name(name).to_owned(), name.clone()]);
                }
                Ok(())
            })?;
        }
        let mut candidates: Vec<_> = root.declarations.iter().collect();
        if candidates.is_empty() {
            candidates.extend(self.types.values().flatten().map(Location::get_declaration));
        }
        let is_record = |declaration: &Declaration| declaration.json.get_str("type") == Some("record");
        let is_unreferenced = |declaration: &Declaration| !referenced.contains(&declaration.name);
        for is_preferred in [&is_record as &dyn Fn(&Declaration) -> bool, &is_unreferenced] {
            if candidates.iter().any(|declaration| is_preferred(declaration)) {
                candidates.retain(|declaration| is_preferred(declaration));
            }
        }
        select_only(candidates.iter().map(|declaration| declaration.name.as_str()).collect())
    }
}

fn get_short_name(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or(full_name, |(_, name)| name)
}

fn select_only(mut names: Vec<&str>) -> Result<String> {
    names.sort_unstable();
    names.dedup();
    match names[..] {
        [] => Err(SchemaError::invalid("the file declares no type")),
        [only] => Ok(only.to_owned()),
        _ => Err(SchemaError::option(format!(
            "the message type is ambiguous: it could be `{}`; specify the message type",
            names.join("` or `")
        ))
        .with_remedy(Remedy::SelectMessageType)),
    }
}

fn create_conflict_error(name: &str, first: &AvroFile, second: &AvroFile) -> SchemaError {
    let location = if first.path == second.path {
        String::new()
    } else {
        format!(", in `{}` and `{}`", first.path.display(), second.path.display())
    };
    SchemaError::invalid(format!("the type `{name}` is defined twice with different definitions{location}"))
}
