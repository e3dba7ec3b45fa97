//! Compiles `.proto` text and descriptor sets with protox.

mod editions;

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
};

use editions::EditionFile;
pub(super) use editions::encode_original;
use prost::Message;
use prost_reflect::FileDescriptor;
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};

use super::built_in;
use crate::{Remedy, Result, SchemaError, limits::MAX_NESTING};

/// The content of one file.
#[derive(Clone)]
pub(super) enum FileSource {
    Text(String),
    /// An encoded `FileDescriptorProto`.
    Descriptor(Vec<u8>),
}

/// A `FileDescriptorSet` whose files stay encoded, because prost's types drop custom options and editions.
#[derive(Message)]
pub(super) struct EncodedFileSet {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub(super) files: Vec<Vec<u8>>,
}

/// Some fields of a `FileDescriptorProto`. Appending their encoding to a descriptor overrides the singular ones.
#[derive(Message)]
struct FileHeader {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(string, repeated, tag = "3")]
    dependencies: Vec<String>,
    #[prost(string, optional, tag = "12")]
    syntax: Option<String>,
    #[prost(int32, optional, tag = "14")]
    edition: Option<i32>,
}

pub(super) fn compile_text(
    file_name: &str,
    text: &str,
    import: impl Fn(&str) -> Option<String> + 'static,
) -> Result<FileDescriptor> {
    let (root_name, root_text) = (file_name.to_owned(), text.to_owned());
    let get_source =
        move |name: &str| if name == root_name { Some(root_text.clone()) } else { import(name) }.map(FileSource::Text);
    compile(get_source, &[file_name.to_owned()])
}

/// Returns the last file of the set that no other file imports.
pub(super) fn compile_descriptor_set(bytes: &[u8]) -> Result<FileDescriptor> {
    let decode_error = |error: prost::DecodeError| {
        SchemaError::invalid(format!("not a Protobuf descriptor set: {error}")).with_source(error)
    };
    let mut sources = HashMap::new();
    let mut imported = HashSet::new();
    let mut names = Vec::new();
    for file in EncodedFileSet::decode(bytes).map_err(decode_error)?.files {
        let header = FileHeader::decode(&file[..]).map_err(decode_error)?;
        names.push(header.name().to_owned());
        sources.entry(header.name().to_owned()).or_insert(FileSource::Descriptor(file));
        imported.extend(header.dependencies);
    }
    names.sort_by_key(|name| !imported.contains(name));
    compile(move |name| sources.get(name).cloned(), &names)
}

/// Compiles the files `names` and their imports. Returns the last one.
pub(super) fn compile(
    get_source: impl Fn(&str) -> Option<FileSource> + 'static,
    names: &[String],
) -> Result<FileDescriptor> {
    let edition_files = Rc::default();
    let mut compiler =
        Compiler::with_file_resolver(SourceResolver { get_source, edition_files: Rc::clone(&edition_files) });
    compiler.open_files(names).map_err(|error| {
        // Only the `Debug` output includes the line and the column.
        if error.is_file_not_found() {
            SchemaError::invalid(format!("{error:?}; add the directory of the imported file to the import path"))
                .with_remedy(Remedy::AddImportPath)
                .with_source(error)
        } else {
            SchemaError::invalid(format!("{error:?}")).with_source(error)
        }
    })?;
    let pool = editions::lower_pool(compiler.descriptor_pool(), &edition_files.take())?;
    let last = names.last().and_then(|name| pool.get_file_by_name(name));
    last.ok_or_else(|| SchemaError::invalid("the descriptor set has no file"))
}

struct SourceResolver<F> {
    get_source: F,
    /// The files that use an edition, by name. protox receives them as proto2.
    edition_files: Rc<RefCell<HashMap<String, EditionFile>>>,
}

impl<F: Fn(&str) -> Option<FileSource>> FileResolver for SourceResolver<F> {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        match (self.get_source)(name).or_else(|| built_in::get_source(name).map(FileSource::Text)) {
            Some(FileSource::Text(text)) => self.open_text(name, text.trim_start_matches('\u{feff}')),
            Some(FileSource::Descriptor(bytes)) => self.open_descriptor(name, bytes),
            None if name == editions::DESCRIPTOR_FILE => editions::open_descriptor_file(),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

impl<F> SourceResolver<F> {
    fn open_text(&self, name: &str, text: &str) -> Result<File, Error> {
        // protox parses recursively before it checks its own depth limit.
        let update_depth = |depth: usize, byte| match byte {
            b'{' => Some(depth + 1).filter(|&depth| depth <= MAX_NESTING),
            b'}' => Some(depth.saturating_sub(1)),
            _ => Some(depth),
        };
        if text.bytes().try_fold(0, update_depth).is_none() {
            return Err(create_source_error(format!("`{name}` nests deeper than the limit of {MAX_NESTING} levels")));
        }
        match editions::rewrite_source(text).map_err(|message| create_source_error(format!("{name}:{message}")))? {
            Some((proto2, source)) => {
                self.edition_files.borrow_mut().insert(name.to_owned(), EditionFile::Text(source));
                File::from_source(name, &proto2)
            }
            None => File::from_source(name, text),
        }
    }

    fn open_descriptor(&self, name: &str, mut bytes: Vec<u8>) -> Result<File, Error> {
        let header = FileHeader::decode(&bytes[..]).map_err(Error::new)?;
        // A registry stores a file under the name of each reference to it.
        if header.name() != name {
            bytes.extend(FileHeader { name: Some(name.to_owned()), ..FileHeader::default() }.encode_to_vec());
        }
        if header.syntax() == editions::SYNTAX {
            editions::check_edition(header.edition())
                .map_err(|message| create_source_error(format!("`{name}`: {message}")))?;
            self.edition_files.borrow_mut().insert(name.to_owned(), EditionFile::Descriptor(bytes.clone()));
            bytes.extend(FileHeader { syntax: Some("proto2".to_owned()), ..FileHeader::default() }.encode_to_vec());
        }
        File::decode_file_descriptor_proto(&bytes[..]).map_err(Error::new)
    }
}

/// protox formats a custom error with `Debug`, which would quote a string.
fn create_source_error(message: String) -> Error {
    #[derive(thiserror::Error)]
    #[error("{0}")]
    struct SourceError(String);

    impl std::fmt::Debug for SourceError {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(&self.0)
        }
    }

    Error::new(SourceError(message))
}
