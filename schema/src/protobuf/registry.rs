//! Protobuf files in a schema registry: `.proto` text, or the base64 of one file descriptor.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::FileDescriptor;

use super::{
    ProtobufSchema, built_in,
    compile::{FileSource, compile, encode_original},
};
use crate::Result;

/// A file to register. Its imports must be registered first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegistryFile {
    /// The import path.
    pub name: String,
    /// The file descriptor in base64, which every Confluent client can parse.
    pub text: String,
    /// The imports, excluding those that the clients bundle.
    pub imports: Vec<RegistryFile>,
}

/// The name of the root file, since a registry does not store one.
const ROOT_FILE_NAME: &str = "colstream/registered.proto";

impl ProtobufSchema {
    /// Parses a registered schema. `references` has the path and the text of each transitive import.
    pub fn from_registry(text: &str, references: &[(&str, &str)]) -> Result<Self> {
        let files: HashMap<_, _> = references
            .iter()
            .chain([&(ROOT_FILE_NAME, text)])
            .map(|&(name, text)| (name.to_owned(), parse_source(text)))
            .collect();
        Self::from_file(compile(move |name| files.get(name).cloned(), &[ROOT_FILE_NAME.to_owned()])?)
    }

    /// Returns the file that defines the message type, in the form that a registry accepts.
    pub fn to_registry(&self) -> RegistryFile {
        to_registry_file(&self.message.parent_file())
    }
}

fn to_registry_file(file: &FileDescriptor) -> RegistryFile {
    let is_bundled = |name: &str| name.starts_with("google/protobuf/") || built_in::get_source(name).is_some();
    let imports =
        file.dependencies().filter(|file| !is_bundled(file.name())).map(|file| to_registry_file(&file)).collect();
    RegistryFile { name: file.name().to_owned(), text: BASE64_STANDARD.encode(encode_original(file)), imports }
}

fn parse_source(text: &str) -> FileSource {
    BASE64_STANDARD.decode(text.trim()).map_or_else(|_| FileSource::Text(text.to_owned()), FileSource::Descriptor)
}
