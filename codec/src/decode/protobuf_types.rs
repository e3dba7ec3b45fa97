//! Turns a Protobuf file into one catalog entry for each of its message types that is in use.

use colstream_schema::{ProtobufSchema, Remedy, VersionUsage, WireSchema};

use super::{
    catalog::{Catalog, Entry},
    versions::SKIPPED,
};
use crate::{CodecError, ErrorKind, Framing, Result, framing::read_indexes};

/// Returns the Protobuf file of `entry` if its message type is not selected yet.
fn get_unselected_file(entry: &Entry) -> Option<&ProtobufSchema> {
    match &entry.schema {
        WireSchema::Protobuf(file) if !file.is_named() => Some(file),
        _ => None,
    }
}

impl Catalog {
    /// Returns true if only the messages can show which types of a Protobuf file are in use.
    pub(super) fn needs_message_types(&self) -> bool {
        self.options.framing == Framing::Confluent
            && self.options.message.is_none()
            && self.entries.iter().filter_map(get_unselected_file).any(ProtobufSchema::has_several_messages)
    }

    pub(super) fn expand_protobuf_files(&mut self) -> Result<()> {
        if let Some(name) = self.options.message.clone() {
            return self.select_in_files(&name);
        }
        if self.entries.iter().all(|entry| get_unselected_file(entry).is_none()) {
            return Ok(());
        }
        let observed: Vec<_> = self.entries.iter().map(|entry| self.list_observed_types(entry)).collect();
        let expanded = self.entries.iter().filter(|entry| entry.file_number.is_some());
        let mut names: Vec<_> = expanded.filter_map(|entry| entry.schema.record_name()).collect();
        names.extend(observed.iter().flatten().map(|schema| schema.message().full_name().to_owned()));
        names.sort_unstable();
        names.dedup();
        let first_number = self.entries.iter().filter_map(|entry| entry.file_number).max().map_or(0, |last| last + 1);
        let mut entries = Vec::new();
        for ((entry, observed), number) in self.entries.iter().zip(observed).zip(first_number..) {
            let Some(file) = get_unselected_file(entry) else {
                entries.push(entry.clone());
                continue;
            };
            // Every version of a file contributes its fields to the types that other versions are used with.
            let mut types: Vec<_> = names.iter().filter_map(|name| file.with_message(name).ok()).collect();
            types.retain(|schema| schema.indexes().is_some());
            if types.is_empty() {
                if self.options.framing != Framing::Confluent || self.reader.is_some() {
                    file.check_message_selected()?;
                }
                types = file.list_root_types()?;
            }
            for schema in types {
                let is_used = observed.is_empty() || observed.iter().any(|other| other.message() == schema.message());
                let usage = if is_used { entry.usage } else { VersionUsage::Unused };
                entries.push(Entry {
                    schema: WireSchema::Protobuf(schema),
                    usage,
                    file_number: Some(number),
                    ..entry.clone()
                });
            }
        }
        self.entries = entries;
        Ok(())
    }

    /// Returns the types that the sampled messages select in the file of `entry`.
    fn list_observed_types(&self, entry: &Entry) -> Vec<ProtobufSchema> {
        let Some(file) = get_unselected_file(entry).filter(|_| self.options.framing == Framing::Confluent) else {
            return Vec::new();
        };
        let own_types = self.message_types.iter().filter(|(id, _)| entry.id.is_none_or(|own_id| own_id == *id));
        own_types.filter_map(|(_, indexes)| file.with_indexes(indexes).ok()).collect()
    }

    /// Selects the type `name` in each file that defines it. The other files are then of other types.
    fn select_in_files(&mut self, name: &str) -> Result<()> {
        if let Some(reader @ WireSchema::Protobuf(file)) = &self.reader
            && !file.is_named()
        {
            self.reader = Some(reader.with_message(name)?);
        }
        let mut first_error = None;
        for entry in &mut self.entries {
            // A stored schema that names its type is that of its messages.
            if matches!(&entry.schema, WireSchema::Protobuf(file) if !file.is_named() || entry.id.is_none()) {
                match entry.schema.with_message(name) {
                    Ok(schema) => entry.schema = schema,
                    Err(error) => _ = first_error.get_or_insert(error),
                }
            }
        }
        let is_selected = |schema: &WireSchema| {
            schema.has_type_name(name) && !matches!(schema, WireSchema::Protobuf(file) if !file.is_named())
        };
        match first_error {
            Some(error) if !self.entries.iter().map(|entry| &entry.schema).chain(&self.reader).any(is_selected) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    /// Returns the version that the message indexes at the start of `bytes` select in the file of `version`, and their
    /// length.
    pub(super) fn resolve_indexes(&self, version: u32, bytes: &[u8]) -> Result<(u32, usize)> {
        let entry = &self.entries[version as usize];
        let (WireSchema::Protobuf(file), Framing::Confluent) = (&entry.schema, self.options.framing) else {
            return Ok((version, 0));
        };
        let (indexes, len) = read_indexes(bytes)?;
        let found = file.messages_at(&indexes);
        let is_match =
            |other: &Entry| matches!(&other.schema, WireSchema::Protobuf(schema) if found.contains(schema.message()));
        let matches: Vec<_> =
            self.list_siblings(version).filter(|&other| is_match(&self.entries[other as usize])).collect();
        match (&matches[..], found.first()) {
            (&[only], _) => Ok((only, len)),
            ([_, _, ..], _) => Err(CodecError::config(format_args!(
                "the message indexes {indexes:?} are ambiguous; specify the message type"
            ))
            .with_remedy(Some(Remedy::SelectMessageType))),
            (_, None) => Err(CodecError::malformed(format_args!(
                "message indexes {:?} do not match any message type in the schema",
                &indexes[..indexes.len().min(32)]
            ))),
            (_, Some(_)) if entry.file_number.is_none() => Ok((SKIPPED, len)),
            (_, Some(found)) => Err(CodecError::new(
                ErrorKind::SchemaChanged,
                format_args!(
                    "the output schema has no columns for the message type `{}`; specify a message type to skip the others",
                    found.full_name()
                ),
            )
            .with_remedy(Some(Remedy::SelectMessageType))),
        }
    }
}
