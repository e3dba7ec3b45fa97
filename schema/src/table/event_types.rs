//! Unrelated record types in one topic: which schemas are versions of one type, and the columns for several types.

use arrow_schema::{Field, Schema};

use super::{Column, ColumnType, Table, merge};
use crate::{
    AvroSchema, JsonSchema, Result, Scalar, SchemaError, TableOptions, WireSchema,
    definition::{Name, Type, short_name},
    json::Json,
    pulsar,
};

/// The Arrow metadata key for the source schema of each type.
pub(super) const TYPES_KEY: &str = "colstream.types";

/// The rule by which records with different names are versions of one type. An alias of a record always applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum TypeIdentity {
    /// Only the same full name, as in a registry whose subjects are named after records.
    FullName,
    /// Also the same name in another namespace, if most fields are the same.
    #[default]
    ShortName,
    /// Also another name, if most fields are the same and each schema can read the other. Pulsar accepts such a version.
    Structure,
}

/// One of several record types in a topic.
#[derive(Debug, Clone, PartialEq)]
pub struct EventType {
    /// The full name, which is the value of [`Self::NAME_COLUMN`].
    pub name: String,
    /// The name of the column for its fields.
    pub column: String,
    /// The Arrow metadata of a read of only this type.
    metadata: Json,
}

impl TypeIdentity {
    /// Returns the indexes of the versions of each type, in ascending order. If a schema has no name, there is one type.
    pub fn group_versions(self, schemas: &[&WireSchema], options: &TableOptions) -> Vec<Vec<usize>> {
        let names: Option<Vec<_>> = schemas.iter().map(|schema| get_type_name(schema)).collect();
        let Some(names) = names.filter(|names| names.iter().any(|name| name.full != names[0].full)) else {
            return vec![(0..schemas.len()).collect()];
        };
        let roots: Vec<_> = schemas.iter().map(|schema| Some(Table::new(schema, options).ok()?.root)).collect();
        let is_same_type = |older: usize, newer: usize| {
            let has_alias = |name: &Name, other: &Name| {
                name.aliases.iter().any(|alias| *alias == other.full || alias == other.short())
            };
            let (old_name, new_name) = (&names[older], &names[newer]);
            if old_name.full == new_name.full || has_alias(old_name, new_name) || has_alias(new_name, old_name) {
                return true;
            }
            let (Some(old_root), Some(new_root)) = (&roots[older], &roots[newer]) else { return false };
            self != Self::FullName
                && merge::has_similar_fields(old_root, new_root)
                && (old_name.matches(new_name) || (self == Self::Structure && is_fully_compatible(old_root, new_root)))
        };
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for newer in 0..schemas.len() {
            let related = groups.extract_if(.., |group| group.iter().rev().any(|&older| is_same_type(older, newer)));
            let mut group: Vec<_> = related.flatten().chain([newer]).collect();
            group.sort_unstable();
            groups.push(group);
        }
        groups
    }
}

fn get_type_name(schema: &WireSchema) -> Option<Name> {
    let definition = schema.definition();
    match &definition[definition.root()] {
        Type::Record(record) if record.name.is_some() => record.name.clone(),
        _ => Some(Name { full: schema.record_name()?, aliases: Vec::new() }),
    }
}

/// Returns true if the shared fields of two records merge, and all others have defaults.
fn is_fully_compatible(older: &Column, newer: &Column) -> bool {
    let can_read = |reader: &Column, writer: &Column| {
        reader.children().iter().all(|field| merge::has_field(writer, field) || field.default_value().is_some())
    };
    can_read(older, newer) && can_read(newer, older) && merge::merge(&mut newer.clone(), older).is_ok()
}

impl EventType {
    /// The column that contains the full name of each row's type.
    pub const NAME_COLUMN: &str = "__type";

    /// Returns the column names that the type `name` can have. The second applies if several types have the first.
    pub fn list_column_names(name: &str) -> [String; 2] {
        let qualified = name.replace('.', "_");
        // In a title such as `Order v1.2`, the dot does not end a namespace.
        let short = Some(short_name(name)).filter(|short| short.starts_with(|first: char| !first.is_ascii_digit()));
        [short.unwrap_or(&qualified).to_owned(), qualified]
    }

    /// Returns `column` with the source schema of the type `name`, if the metadata of `rows` has it.
    pub fn attach_source_schema(name: &str, mut column: Field, rows: &Schema) -> Field {
        let types = rows.metadata().get(TYPES_KEY).and_then(|text| Json::parse(text).ok());
        for (key, value) in types.iter().filter_map(|types| types.get(name)).flat_map(Json::members) {
            column.metadata_mut().insert(key.clone(), value.as_str().unwrap_or_default().to_owned());
        }
        column
    }

    pub(super) fn format_metadata(types: &[Self]) -> String {
        Json::Object(types.iter().map(|other| (other.name.clone(), other.metadata.clone())).collect()).to_string()
    }
}

impl Table {
    /// Combines the output schemas of unrelated record types: `__type`, then a nullable struct for each, in order of name.
    pub fn for_event_types(tables: Vec<Self>) -> Result<Self> {
        let mut named_tables = Vec::new();
        for table in tables {
            let name = table.wire.record_name().ok_or_else(|| SchemaError::invalid("an event type requires a name"))?;
            named_tables.push((name, table));
        }
        named_tables.sort_by(|a, b| a.0.cmp(&b.0));
        let Some((_, first)) = named_tables.first() else {
            return Err(SchemaError::option("at least one event type is required"));
        };
        let short_names: Vec<_> = named_tables.iter().map(|(name, _)| short_name(name).to_lowercase()).collect();
        let mut columns = vec![Column::new(EventType::NAME_COLUMN, ColumnType::Leaf(Scalar::Text))];
        let mut event_types = Vec::new();
        for ((name, table), short) in named_tables.iter().zip(&short_names) {
            // Spark and DuckDB ignore the case of column names.
            let is_shared = short_names.iter().filter(|other| *other == short).count() > 1;
            let [short, qualified] = EventType::list_column_names(name);
            let column = if is_shared { qualified } else { short };
            if pulsar::is_reserved(&column) || columns.iter().any(|other| other.name == column) {
                return Err(SchemaError::incompatible(format!(
                    "the event type `{name}` needs the column name `{column}`, which is in use; read one type at a time"
                )));
            }
            columns.push(Column { name: column.clone(), nullable: true, ..table.root.clone() });
            let mut members: Vec<_> = table
                .arrow_schema()
                .metadata()
                .iter()
                .map(|(key, value)| (key.clone(), value.as_str().into()))
                .collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            event_types.push(EventType { name: name.clone(), column, metadata: Json::Object(members) });
        }
        Ok(Self { root: Column::new("value", ColumnType::Struct(columns)), event_types, ..first.clone() })
    }

    /// Returns true if it is one record with a field `__type`, which is then payload.
    pub fn has_own_type_field(&self) -> bool {
        self.event_types.is_empty() && self.columns().iter().any(|column| column.name == EventType::NAME_COLUMN)
    }

    /// Returns the types in order of name, including those that a projection excluded. It is empty if there is one type.
    pub fn event_types(&self) -> &[EventType] {
        &self.event_types
    }
}

impl WireSchema {
    /// Returns true if `name` is the [record name](Self::record_name), or a suffix of it that starts after a dot.
    pub fn has_type_name(&self, name: &str) -> bool {
        let name = name.trim_start_matches('.');
        self.record_name().is_some_and(|full| full == name || full.ends_with(&format!(".{name}")))
    }

    /// Returns a derived Avro schema or JSON Schema with the record name or the title `name`.
    pub fn with_record_name(&self, name: &str) -> Result<Self> {
        let replace = |text: &str, key: &str| -> Result<String> {
            let json = Json::parse(text)?;
            let others = json.members().iter().filter(|(other, _)| other != key && other != "namespace").cloned();
            Ok(Json::Object([(key.to_owned(), name.into())].into_iter().chain(others).collect()).to_string())
        };
        Ok(match self {
            _ if self.record_name().is_some_and(|actual| actual == name) => self.clone(),
            Self::Avro(schema) => Self::Avro(AvroSchema::parse(&replace(schema.text(), "name")?)?),
            Self::Json(schema) if let Some(text) = schema.text() => Self::Json(if schema.is_pulsar_definition() {
                JsonSchema::from_pulsar_definition(&replace(text, "name")?)?
            } else {
                JsonSchema::from_json_schema(&replace(text, "title")?, &[])?
            }),
            _ => return Err(SchemaError::option(format!("no schema is known for the type `{name}`; specify one"))),
        })
    }

    /// Returns this schema or, for a Protobuf file whose type is not selected, each message that no other references.
    pub fn list_types(&self) -> Result<Vec<Self>> {
        match self {
            #[cfg(feature = "protobuf")]
            Self::Protobuf(file) if !file.is_named() => {
                Ok(file.list_root_types()?.into_iter().map(Self::Protobuf).collect())
            }
            _ => Ok(vec![self.clone()]),
        }
    }

    /// Selects the message type `name` of a Protobuf file. A schema of another format must have that name.
    pub fn with_message(&self, name: &str) -> Result<Self> {
        match self {
            #[cfg(feature = "protobuf")]
            Self::Protobuf(schema) => Ok(Self::Protobuf(schema.with_message(name)?)),
            _ if self.has_type_name(name) => Ok(self.clone()),
            _ => Err(SchemaError::option(match self.record_name() {
                Some(actual) => format!("the message type `{name}` was specified, but the schema is for `{actual}`"),
                None => format!("the message type `{name}` was specified, but the schema has no record name or title"),
            })),
        }
    }
}
