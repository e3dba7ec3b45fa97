//! Determines the record types of a catalog, and the versions of each that contribute to the output schema.

use colstream_schema::{EventType, Remedy, Table, TypeIdentity, VersionUsage, WireSchema};

use super::catalog::{Catalog, Entry};
use crate::{CodecError, Framing, Result, SchemaId};

impl Catalog {
    /// Removes the entries that are skipped or omitted, and returns the output schema before projection.
    pub(super) fn resolve_types(&mut self) -> Result<Table> {
        #[cfg(feature = "protobuf")]
        self.expand_protobuf_files()?;
        self.select_named_type()?;
        self.remove_unused_types();
        let groups = self.group_entries();
        self.check_distinguishable(&groups)?;
        let groups = match &self.reader {
            Some(_) => vec![(0..self.entries.len()).collect()],
            None => groups,
        };
        let mut tables = Vec::new();
        let mut type_names = vec![None; self.entries.len()];
        for mut group in groups {
            let table = self.merge_compatible(&mut group)?;
            let name = table.wire_schema().record_name().unwrap_or_default();
            for index in group {
                type_names[index] = Some(name.clone());
            }
            tables.push(table);
        }
        let entries = std::mem::take(&mut self.entries).into_iter().zip(type_names);
        self.entries = entries.filter_map(|(entry, name)| Some(Entry { type_name: name?, ..entry })).collect();
        Ok(if tables.len() == 1 { tables.remove(0) } else { Table::for_event_types(tables)? })
    }

    fn get_identity(&self) -> TypeIdentity {
        if self.has_sibling_entries() { TypeIdentity::FullName } else { self.identity }
    }

    /// Returns true if two entries are message types of one Protobuf file.
    fn has_sibling_entries(&self) -> bool {
        self.entries.array_windows().any(|[a, b]| a.file_number.is_some() && a.file_number == b.file_number)
    }

    fn group_entries(&self) -> Vec<Vec<usize>> {
        if self.entries.len() == 1 {
            return vec![vec![0]];
        }
        let schemas: Vec<_> = self.entries.iter().map(|entry| &entry.schema).collect();
        self.get_identity().group_versions(&schemas, &self.options.table)
    }

    /// Keeps the entries at `indexes`, and returns the others.
    fn retain_entries(&mut self, indexes: &[usize]) -> Vec<Entry> {
        let mut positions = 0..;
        self.entries.extract_if(.., |_| positions.next().is_some_and(|index| !indexes.contains(&index))).collect()
    }

    fn select_named_type(&mut self) -> Result<()> {
        let Some(name) = self.options.message.clone() else { return Ok(()) };
        let mut groups = self.group_entries();
        self.check_ids(&groups)?;
        let has_entry = |group: &[usize], matches: &dyn Fn(&WireSchema) -> bool| {
            group.iter().any(|&index| matches(&self.entries[index].schema))
        };
        let is_exact = |schema: &WireSchema| schema.record_name().is_some_and(|full| full == name);
        let all_names = self.format_type_names(&groups);
        if groups.iter().any(|group| has_entry(group, &is_exact)) {
            groups.retain(|group| has_entry(group, &is_exact));
        }
        groups.retain(|group| has_entry(group, &|schema| schema.has_type_name(&name)));
        let reader = self.reader.clone().filter(|reader| reader.has_type_name(&name));
        let selected = match &groups[..] {
            [only] => &only[..],
            [] if reader.is_some() => &[],
            [] if all_names.is_empty() => {
                return Err(CodecError::config(format_args!(
                    "the message type `{name}` was specified, but the schema has no record name or title"
                )));
            }
            [] => {
                return Err(CodecError::config(format_args!("there is no message type `{name}`; found {all_names}")));
            }
            several => {
                let names = self.format_type_names(several);
                return Err(CodecError::config(format_args!("`{name}` could be {names}; specify the full name")));
            }
        };
        let framing = self.options.framing;
        let skipped = self.retain_entries(selected);
        self.skipped_ids.extend(skipped.iter().filter_map(|entry| entry.get_id(framing)));
        if let Some(reader) = reader.filter(|_| self.entries.is_empty()) {
            // A decoder needs at least one version, and no message has this id.
            self.entries.push(Entry { id: Some(SchemaId::Fingerprint(0)), ..Entry::new(reader) });
        }
        Ok(())
    }

    fn format_type_names(&self, groups: &[Vec<usize>]) -> String {
        let names = groups.iter().filter_map(|group| self.entries[*group.last()?].schema.record_name());
        names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    }

    /// If no type is in use, the latest schema remains.
    fn remove_unused_types(&mut self) {
        if self.entries.iter().all(|entry| entry.usage != VersionUsage::Unused) {
            return;
        }
        let mut groups = self.group_entries();
        let is_in_use = |entry: &Entry| entry.usage != VersionUsage::Unused;
        if self.entries.iter().any(is_in_use) {
            groups.retain(|group| group.iter().any(|&index| is_in_use(&self.entries[index])));
        } else {
            let latest_id = self.entries[self.entries.len() - 1].id;
            groups.retain(|group| group.iter().any(|&index| self.entries[index].id == latest_id));
        }
        self.retain_entries(&groups.concat());
    }

    /// An entry without an id binds to any id that it can decode, which could be that of another type.
    fn check_ids(&self, groups: &[Vec<usize>]) -> Result<()> {
        let is_one_file = self.entries.iter().all(|entry| entry.file_number == Some(0));
        let needs_ids = match self.options.framing {
            Framing::SingleObject => false,
            Framing::Bare => self.options.message.is_none(),
            _ => !is_one_file,
        };
        if needs_ids && groups.len() > 1 && self.entries.iter().any(|entry| entry.id.is_none()) {
            return Err(CodecError::config(format_args!(
                "the schemas are unrelated records ({}), so each needs the id by which messages reference it",
                self.format_type_names(groups)
            )));
        }
        Ok(())
    }

    /// Rejects several types if their messages, or their rows under a reader schema, could be confused.
    fn check_distinguishable(&self, groups: &[Vec<usize>]) -> Result<()> {
        match &self.reader {
            None => self.check_ids(groups),
            Some(_) if groups.len() > 1 && self.get_identity() == TypeIdentity::FullName => {
                Err(CodecError::config(format_args!(
                    "a reader schema applies to one message type, but there are several: {}; specify the message type",
                    self.format_type_names(groups)
                ))
                .with_remedy(Some(Remedy::SelectMessageType)))
            }
            Some(_) => Ok(()),
        }
    }

    /// Returns the output schema for the versions in `group`, after removing those that conflict and may be omitted.
    fn merge_compatible(&self, group: &mut Vec<usize>) -> Result<Table> {
        let latest = group[group.len() - 1];
        let is_required = |index: usize| {
            self.entries[index].usage == VersionUsage::Used || (self.options.uses_latest_as_reader && index == latest)
        };
        let (mut kept, mut candidates): (Vec<usize>, Vec<usize>) = group.iter().partition(|&&index| is_required(index));
        let merged = self.merge_versions(group);
        if merged.is_ok() || candidates.is_empty() {
            return merged;
        }
        candidates.sort_by_key(|&index| (self.entries[index].usage, std::cmp::Reverse(index)));
        for index in candidates {
            let mut extended = kept.clone();
            extended.insert(kept.partition_point(|&other| other < index), index);
            if self.merge_versions(&extended).is_ok() {
                kept = extended;
            }
        }
        if kept.is_empty() {
            return merged;
        }
        *group = kept;
        self.merge_versions(group)
    }

    fn merge_versions(&self, indexes: &[usize]) -> Result<Table> {
        let options = &self.options.table;
        let latest =
            indexes.last().filter(|_| self.options.uses_latest_as_reader).map(|&index| &self.entries[index].schema);
        let Some(reader) = self.reader.as_ref().or(latest) else {
            let get_version = |&index: &usize| (self.entries[index].label(index), self.entries[index].schema.clone());
            return Ok(Table::for_versions(&indexes.iter().map(get_version).collect::<Vec<_>>(), options)?);
        };
        let table = Table::for_reader(reader, options)?;
        // Compiling a version that is in use reports its error.
        for entry in indexes.iter().map(|&index| &self.entries[index]) {
            if entry.usage != VersionUsage::Used && entry.schema.format().is_some() {
                table.resolve(&entry.schema.with_options(options)?.definition(), table.root())?;
            }
        }
        Ok(table)
    }
}

/// Returns the index of the type of `entry` among `types`, which is empty if there is only one.
pub(super) fn find_type_index(types: &[EventType], entry: &Entry) -> Option<usize> {
    types.iter().position(|event_type| event_type.name == entry.type_name)
}
