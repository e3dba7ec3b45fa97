//! Protobuf schemas: one message type, and the files that describe it.

mod built_in;
mod compile;
mod pulsar;
mod registry;
mod types;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use prost_reflect::{FileDescriptor, MessageDescriptor};

pub use registry::RegistryFile;

use crate::{
    Remedy, Result, SchemaError,
    definition::{Definition, TypeId},
    error::suggestion,
};

/// A Protobuf message type.
///
/// ```
/// use colstream_schema::ProtobufSchema;
///
/// let text = r#"syntax = "proto3"; message Order { int64 id = 1; } message Refund {}"#;
/// let schema = ProtobufSchema::compile("shop.proto", text, |_import| None)?.with_message("Refund")?;
/// assert_eq!(schema.indexes(), Some(vec![1]));
/// # Ok::<(), colstream_schema::SchemaError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ProtobufSchema {
    message: MessageDescriptor,
    /// The file that Confluent's message indexes refer to.
    file: FileDescriptor,
    definition: Arc<Definition>,
    messages: Arc<HashMap<TypeId, MessageDescriptor>>,
    is_named: bool,
}

/// Descriptors compare by pool identity, so a derived implementation would distinguish two compilations of one file.
impl PartialEq for ProtobufSchema {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
            && self.message.parent_pool().encode_to_vec() == other.message.parent_pool().encode_to_vec()
    }
}

impl ProtobufSchema {
    /// Compiles `.proto` text. `import` returns the source of an imported file; those that Confluent's clients bundle are built in.
    ///
    /// The message type is the first that no other message references. [`Self::with_message`] selects another.
    pub fn compile(file_name: &str, text: &str, import: impl Fn(&str) -> Option<String> + 'static) -> Result<Self> {
        Self::from_file(compile::compile_text(file_name, text, import)?)
    }

    /// Parses a `FileDescriptorSet`, whose files may be in any order and may be repeated.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Self> {
        Self::from_file(compile::compile_descriptor_set(bytes)?)
    }

    /// Creates the schema for `message`.
    pub fn from_descriptor(message: MessageDescriptor) -> Result<Self> {
        Self::new(message.parent_file(), message, true)
    }

    fn new(file: FileDescriptor, message: MessageDescriptor, is_named: bool) -> Result<Self> {
        let (definition, messages) = types::convert_message(&message)?;
        Ok(Self { definition: definition.into(), messages: messages.into(), message, file, is_named })
    }

    fn from_file(file: FileDescriptor) -> Result<Self> {
        let first = find_root_candidates(&file).into_iter().next();
        let message = first.ok_or_else(|| SchemaError::invalid(format!("`{}` has no message", file.name())))?;
        Self::new(file, message, false)
    }

    /// Selects the message type whose full name is `name` or ends with it.
    pub fn with_message(&self, name: &str) -> Result<Self> {
        let (pool, name) = (self.file.parent_pool(), name.trim_start_matches('.'));
        let has_suffix = |message: &MessageDescriptor| message.full_name().ends_with(&format!(".{name}"));
        let found: Vec<_> = match pool.get_message_by_name(name) {
            Some(exact) => vec![exact],
            None => pool.all_messages().filter(has_suffix).collect(),
        };
        match &found[..] {
            [only] => Self::new(self.file.clone(), only.clone(), true),
            [] => {
                let all: Vec<_> = pool.all_messages().collect();
                let names = all.iter().flat_map(|message| [message.full_name(), message.name()]);
                Err(SchemaError::option(format!("the schema has no message `{name}`{}", suggestion(name, names))))
            }
            several => Err(SchemaError::option(format!(
                "`{name}` could be {}; specify the full name",
                format_candidates(several)
            ))),
        }
    }

    /// Selects the message type at Confluent's message indexes.
    pub fn with_indexes(&self, indexes: &[usize]) -> Result<Self> {
        match &self.messages_at(indexes)[..] {
            [only] => Self::new(self.file.clone(), only.clone(), true),
            [] => {
                Err(SchemaError::invalid(format!("`{}` has no message at the indexes {indexes:?}", self.file.name())))
            }
            both => Err(SchemaError::option(format!(
                "the indexes {indexes:?} are ambiguous: they could refer to {}",
                format_candidates(both)
            ))),
        }
    }

    /// Returns the message types that `indexes` can refer to. There may be two, because Confluent's Python client
    /// counts map entry types as nested messages and its Java client does not.
    pub fn messages_at(&self, indexes: &[usize]) -> Vec<MessageDescriptor> {
        let follow = |counts_entries: bool| {
            let (&first, rest) = indexes.split_first()?;
            rest.iter().try_fold(self.file.messages().nth(first)?, |outer, &index| {
                outer.child_messages().filter(|inner| counts_entries || !inner.is_map_entry()).nth(index)
            })
        };
        let mut found: Vec<_> =
            [false, true].into_iter().filter_map(follow).filter(|message| !message.is_map_entry()).collect();
        found.dedup();
        found
    }

    /// Returns Confluent's message indexes for this type, or `None` if it is defined in an imported file.
    pub fn indexes(&self) -> Option<Vec<usize>> {
        let mut indexes = Vec::new();
        let mut message = self.message.clone();
        while let Some(outer) = message.parent_message() {
            indexes.insert(
                0,
                outer.child_messages().filter(|inner| !inner.is_map_entry()).position(|inner| inner == message)?,
            );
            message = outer;
        }
        indexes.insert(0, self.file.messages().position(|top| top == message)?);
        Some(indexes)
    }

    /// Returns true if the message type was selected explicitly.
    pub fn is_named(&self) -> bool {
        self.is_named
    }

    /// Returns an error if the message type was not selected explicitly and the file has several candidates.
    pub fn check_message_selected(&self) -> Result<()> {
        match &find_root_candidates(&self.file)[..] {
            several @ [_, _, ..] if !self.is_named => Err(SchemaError::option(format!(
                "the message type is ambiguous: it could be {}; specify the message type",
                format_candidates(several)
            ))
            .with_remedy(Remedy::SelectMessageType)),
            _ => Ok(()),
        }
    }

    /// Returns the message types that no other message of the file references, which are the likely types of a topic.
    pub fn list_root_types(&self) -> Result<Vec<Self>> {
        find_root_candidates(&self.file)
            .into_iter()
            .map(|message| Self::new(self.file.clone(), message, true))
            .collect()
    }

    /// Returns true if Confluent's message indexes can select more than one message type in the file.
    pub fn has_several_messages(&self) -> bool {
        let has_nested = |message: MessageDescriptor| message.child_messages().any(|inner| !inner.is_map_entry());
        self.file.messages().len() > 1 || self.file.messages().any(has_nested)
    }

    /// Returns the message descriptor.
    pub fn message(&self) -> &MessageDescriptor {
        &self.message
    }

    /// Returns the descriptor for a record type, or for a scalar type that represents a message.
    #[doc(hidden)]
    pub fn message_of(&self, id: TypeId) -> Option<&MessageDescriptor> {
        self.messages.get(&id)
    }

    /// Returns the type graph.
    #[doc(hidden)]
    pub fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }
}

/// Returns the messages of `file` that no other message references. If there are none, it returns the unreferenced
/// messages of its imports, or else all messages of `file`.
fn find_root_candidates(file: &FileDescriptor) -> Vec<MessageDescriptor> {
    let pool = file.parent_pool();
    let mut used: HashSet<String> = pool
        .all_extensions()
        .filter_map(|extension| Some(extension.kind().as_message()?.full_name().to_owned()))
        .collect();
    for outer in pool.all_messages() {
        let referenced = outer.fields().filter_map(|field| field.kind().as_message().cloned());
        used.extend(referenced.filter(|inner| *inner != outer).map(|inner| inner.full_name().to_owned()));
    }
    let is_unreferenced = |message: &MessageDescriptor| !used.contains(message.full_name());
    let imported = pool
        .files()
        .filter(|other| !other.name().starts_with("google/"))
        .flat_map(|other| other.messages().collect::<Vec<_>>());
    let choices = [
        file.messages().filter(is_unreferenced).collect::<Vec<_>>(),
        imported.filter(is_unreferenced).collect(),
        file.messages().collect(),
    ];
    choices.into_iter().find(|messages| !messages.is_empty()).unwrap_or_default()
}

fn format_candidates(messages: &[MessageDescriptor]) -> String {
    messages.iter().map(|message| format!("`{}`", message.full_name())).collect::<Vec<_>>().join(" or ")
}
