//! The writer schemas of a decoder, and the output schema derived from them.

use colstream_schema::{Format, JsonSchema, Table, TableOptions, TypeIdentity, VersionUsage, WireSchema, pulsar};

use super::{DecodeOptions, Mode, change_data};
use crate::{
    CodecError, Framing, Result, SchemaId, UnknownFields,
    json::{Dialect, InferredSchema},
    unknown::Scope,
};

/// The maximum number of distinct Connect envelope schemas per decoder.
pub(super) const MAX_ENVELOPE_SCHEMAS: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct Catalog {
    pub(super) options: DecodeOptions,
    /// Oldest first.
    pub(super) entries: Vec<Entry>,
    pub(super) reader: Option<WireSchema>,
    /// The name of the single output column, if a record is not flattened into one column per field.
    pub(super) one_column: Option<String>,
    /// Whether `__unknown` is included before any message has an unknown field.
    pub(super) has_unknown_column: bool,
    pub(super) scope: Scope,
    /// Ids that the caller has reported as nonexistent.
    pub(super) rejected: foldhash::HashSet<SchemaId>,
    pub(super) identity: TypeIdentity,
    /// The ids of the types that `options.message` excludes.
    pub(super) skipped_ids: foldhash::HashSet<SchemaId>,
    /// The distinct schema ids and Protobuf message indexes of the sampled messages.
    #[cfg_attr(not(feature = "protobuf"), allow(dead_code, reason = "only Protobuf has message indexes"))]
    pub(super) message_types: Vec<(SchemaId, Vec<usize>)>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) schema: WireSchema,
    pub(super) id: Option<SchemaId>,
    pub(super) label: Option<String>,
    /// The schema text that identifies it in a Connect envelope.
    pub(super) envelope: Option<Vec<u8>>,
    pub(super) dialect: Dialect,
    /// The inferred types, if the messages have no schema.
    pub(super) inferred: Option<InferredSchema>,
    /// Whether the schema is derived from the reader schema, which drops undeclared keys.
    pub(super) drops_unknown_fields: bool,
    pub(super) usage: VersionUsage,
    /// The name of the event type that it is a version of.
    pub(super) type_name: String,
    /// Set if the Protobuf message type was not configured. The types of one file are adjacent, and share the number.
    pub(super) file_number: Option<usize>,
}

impl Entry {
    pub(super) fn new(schema: WireSchema) -> Self {
        Self {
            schema,
            id: None,
            label: None,
            envelope: None,
            dialect: Dialect::default(),
            inferred: None,
            drops_unknown_fields: false,
            usage: VersionUsage::Used,
            type_name: String::new(),
            file_number: None,
        }
    }

    /// Creates the entry for JSON messages that have only a reader schema.
    pub(super) fn for_reader(reader: &WireSchema) -> Result<Self> {
        let schema = match reader {
            WireSchema::Json(schema) => schema.clone(),
            WireSchema::Avro(schema) => JsonSchema::from_pulsar_definition(schema.text())?,
            _ => JsonSchema::for_rows(&Table::new(reader, &TableOptions::default())?)?,
        };
        Ok(Self { drops_unknown_fields: true, ..Self::new(WireSchema::Json(schema)) })
    }

    /// Returns the id that identifies this schema in messages with `framing`.
    pub(super) fn get_id(&self, framing: Framing) -> Option<SchemaId> {
        match (&self.schema, framing) {
            (WireSchema::Avro(schema), Framing::SingleObject) => Some(SchemaId::Fingerprint(schema.fingerprint())),
            _ => self.id,
        }
    }

    pub(super) fn label(&self, index: usize) -> String {
        self.label.clone().or_else(|| Some(self.id?.to_string())).unwrap_or_else(|| format!("schema {}", index + 1))
    }
}

impl Catalog {
    /// Inserts `entry` in order of numeric id, replacing any entry with the same id.
    pub(super) fn insert(&mut self, entry: Entry) {
        self.entries.retain(|existing| existing.id != entry.id);
        let is_later = |existing: &Entry| matches!((existing.id, entry.id), (Some(SchemaId::Number(existing)), Some(SchemaId::Number(new))) if existing > new);
        self.entries.insert(self.entries.iter().position(is_later).unwrap_or(self.entries.len()), entry);
    }

    /// Returns `version` and the other message types of its Protobuf file.
    pub(super) fn list_siblings(&self, version: u32) -> impl Iterator<Item = u32> {
        let number = self.entries[version as usize].file_number;
        let is_sibling = move |other: u32| number.is_some() && self.entries[other as usize].file_number == number;
        (0..self.entries.len() as u32).filter(move |&other| other == version || is_sibling(other))
    }

    /// Returns the unknown-field policy for `entry`. A projection that excludes `__unknown` ignores unknown fields.
    pub(super) fn get_unknown_fields(&self, entry: &Entry) -> UnknownFields {
        let is_selected =
            self.options.columns.as_ref().is_none_or(|paths| paths.iter().any(|path| path == pulsar::UNKNOWN));
        match self.options.unknown_fields {
            _ if entry.dialect.is_rows => UnknownFields::Fail,
            UnknownFields::Keep if !is_selected || entry.drops_unknown_fields => UnknownFields::Ignore,
            policy => policy,
        }
    }

    /// Returns true if any message could produce a value in `__unknown`.
    pub(super) fn keeps_unknown_fields(&self) -> bool {
        let is_open = |schema: &WireSchema| matches!(schema.format(), Some(Format::Json | Format::Protobuf));
        self.entries.iter().any(|entry| {
            let has_open_format = match &entry.schema {
                WireSchema::KeyValue(pair) => is_open(&pair.key) || is_open(&pair.value),
                schema => is_open(schema),
            };
            has_open_format && self.get_unknown_fields(entry) == UnknownFields::Keep
        })
    }

    /// Applies the projection to `table`.
    pub(super) fn build_schemas(&self, table: Table) -> Result<OutputSchemas> {
        if self.options.cdc.is_some() {
            if self.one_column.is_some() {
                return Err(CodecError::config("`cdc` produces top-level columns, so it requires `layout=flat`"));
            }
            let (decoded, rows) = change_data::build_schemas(table, &self.options)?;
            return Ok(OutputSchemas { decoded, output: Some(rows) });
        }
        let Some(paths) = &self.options.columns else { return Ok(OutputSchemas { decoded: table, output: None }) };
        let paths: Vec<_> = paths.iter().filter(|path| *path != pulsar::UNKNOWN).collect();
        if paths.is_empty() {
            return Ok(OutputSchemas {
                decoded: table,
                output: Some(Table::from_columns(Vec::new(), &self.options.table)),
            });
        }
        let selected = if self.one_column.is_some() && !table.is_flat() {
            table.select(&paths.iter().map(|path| format!("{}.{path}", table.root().name)).collect::<Vec<_>>())?
        } else {
            table.select(&paths)?
        };
        // The set of malformed messages must not depend on the projection, so the lenient modes decode every column.
        // Only decoding a type finds its unknown fields.
        let needs_all_types = !table.event_types().is_empty()
            && self.entries.iter().any(|entry| self.get_unknown_fields(entry) != UnknownFields::Ignore);
        Ok(match self.options.mode {
            Mode::FailFast if !needs_all_types => OutputSchemas { decoded: selected, output: None },
            _ => OutputSchemas { decoded: table, output: Some(selected) },
        })
    }
}

pub(super) struct OutputSchemas {
    /// The columns that are decoded.
    pub(super) decoded: Table,
    /// The columns that are returned, if they differ from `decoded`.
    pub(super) output: Option<Table>,
}
