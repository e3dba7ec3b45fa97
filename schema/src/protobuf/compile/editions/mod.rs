//! Protobuf editions, which protox and prost-reflect do not accept.
//!
//! A file is first compiled as proto2, which resolves its names and options. Its features are then lowered to the labels,
//! types and options that have the same encoding. The lowered descriptor carries the original, for other programs.

mod lower;
mod source;

use std::collections::HashMap;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FileDescriptor, ReflectMessage, prost_types::FileDescriptorProto};
use protox::file::{File, FileResolver, GoogleFileResolver};
use source::EditionSource;
pub(super) use source::rewrite_source;

use super::FileHeader;
use crate::{Result, SchemaError};

pub(super) const SYNTAX: &str = "editions";
pub(super) const DESCRIPTOR_FILE: &str = "google/protobuf/descriptor.proto";
/// The name and the number of each supported edition. Their defaults agree on all that affects the encoding.
const EDITIONS: [(&str, i32); 2] = [("2023", 1000), ("2024", 1001)];
const UNSUPPORTED_EDITION: &str = "is not supported; expected edition 2023 or 2024";

pub(super) enum EditionFile {
    Text(EditionSource),
    /// The encoded original.
    Descriptor(Vec<u8>),
}

/// A custom file option of a lowered file.
#[derive(Message)]
struct OriginalOption {
    #[prost(bytes = "vec", optional, tag = "536870911")]
    descriptor: Option<Vec<u8>>,
}

pub(super) fn check_edition(number: i32) -> Result<(), String> {
    if EDITIONS.iter().any(|&(_, other)| other == number) {
        return Ok(());
    }
    Err(format!("the edition with the number {number} {UNSUPPORTED_EDITION}"))
}

/// Returns prost-reflect's `descriptor.proto`, with the features of edition 2024 added.
pub(super) fn open_descriptor_file() -> Result<File, protox::Error> {
    const ADDITIONS: &str = "message FeatureSet {
        enum EnforceNamingStyle { ENFORCE_NAMING_STYLE_UNKNOWN = 0; STYLE2024 = 1; STYLE_LEGACY = 2; }
        optional EnforceNamingStyle enforce_naming_style = 7;
        message VisibilityFeature { enum DefaultSymbolVisibility {
            DEFAULT_SYMBOL_VISIBILITY_UNKNOWN = 0; EXPORT_ALL = 1; EXPORT_TOP_LEVEL = 2; LOCAL_ALL = 3; STRICT = 4; } }
        optional VisibilityFeature.DefaultSymbolVisibility default_symbol_visibility = 8; }";
    let mut file = FileDescriptorProto::from(GoogleFileResolver::new().open_file(DESCRIPTOR_FILE)?);
    for added in FileDescriptorProto::from(File::from_source(DESCRIPTOR_FILE, ADDITIONS)?).message_type {
        if let Some(message) = file.message_type.iter_mut().find(|message| message.name == added.name) {
            message.field.extend(added.field);
            message.nested_type.extend(added.nested_type);
            message.enum_type.extend(added.enum_type);
        }
    }
    Ok(file.into())
}

/// Returns the encoded descriptor of `file` as it was before it was lowered.
pub(in crate::protobuf) fn encode_original(file: &FileDescriptor) -> Vec<u8> {
    let option = file.options().transcode_to::<OriginalOption>().unwrap_or_default();
    option.descriptor.unwrap_or_else(|| file.encode_to_vec())
}

/// Returns `pool` with each of `edition_files` lowered.
pub(super) fn lower_pool(pool: DescriptorPool, edition_files: &HashMap<String, EditionFile>) -> Result<DescriptorPool> {
    if edition_files.is_empty() {
        return Ok(pool);
    }
    let adds_import = |file: &FileDescriptor| matches!(edition_files.get(file.name()), Some(EditionFile::Text(source)) if source.adds_import);
    let imports_descriptors =
        |file: FileDescriptor| !adds_import(&file) && file.dependencies().any(|other| other.name() == DESCRIPTOR_FILE);
    let needs_descriptors = pool.files().any(imports_descriptors);
    let mut lowered = DescriptorPool::new();
    for file in pool.files().filter(|file| needs_descriptors || file.name() != DESCRIPTOR_FILE) {
        let bytes = match edition_files.get(file.name()) {
            Some(edition_file) => lower_file(&file, edition_file)?,
            None => file.encode_to_vec(),
        };
        lowered
            .decode_file_descriptor_proto(&bytes[..])
            .map_err(|error| SchemaError::invalid(format!("`{}`: {error}", file.name())).with_source(error))?;
    }
    Ok(lowered)
}

fn lower_file(file: &FileDescriptor, edition_file: &EditionFile) -> Result<Vec<u8>> {
    let mut descriptor = DynamicMessage::new(FileDescriptorProto::default().descriptor());
    merge(&mut descriptor, &file.encode_to_vec())?;
    descriptor.clear_field_by_name("source_code_info");
    let original = match edition_file {
        EditionFile::Descriptor(bytes) => bytes.clone(),
        EditionFile::Text(source) => {
            source.restore(&mut descriptor)?;
            let header =
                FileHeader { syntax: Some(SYNTAX.to_owned()), edition: Some(source.edition), ..FileHeader::default() };
            let mut original = descriptor.clone();
            merge(&mut original, &header.encode_to_vec())?;
            original.encode_to_vec()
        }
    };
    lower::lower_features(&mut descriptor, file.parent_pool())?;
    if let Some(options) = get_child_mut(&mut descriptor, "options") {
        merge(options, &OriginalOption { descriptor: Some(original) }.encode_to_vec())?;
    }
    Ok(descriptor.encode_to_vec())
}

/// Merges encoded fields into `message`, whose type need not declare them.
fn merge(message: &mut DynamicMessage, bytes: &[u8]) -> Result<()> {
    message
        .merge(bytes)
        .map_err(|error| SchemaError::invalid(format!("invalid descriptor: {error}")).with_source(error))
}

fn get_child_mut<'a>(message: &'a mut DynamicMessage, name: &str) -> Option<&'a mut DynamicMessage> {
    message.get_field_by_name_mut(name)?.as_message_mut()
}

fn get_children_mut<'a>(
    message: &'a mut DynamicMessage,
    name: &str,
) -> impl Iterator<Item = &'a mut DynamicMessage> + use<'a> {
    let list = message.get_field_by_name_mut(name).and_then(|list| list.as_list_mut());
    list.into_iter().flatten().filter_map(|item| item.as_message_mut())
}
