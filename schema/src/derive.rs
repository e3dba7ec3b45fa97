//! Derives the wire schema for columns that are written without a configured schema.
//!
//! Every writer calls [`WireSchema::derive`]. What differs between them is a field of [`DeriveOptions`].

use arrow_schema::{DataType, Field, Schema, TimeUnit};

use crate::{
    AvroSchema, Format, IntType, JsonSchema, Primitive, Result, Scalar, SchemaError, WireSchema, from_arrow,
    json::Markers,
    pulsar::{self, SchemaInfo},
};

/// The name of the column that holds a message that is not a record.
const VALUE_COLUMN: &str = "value";

/// The Arrow columns from which each message is encoded.
#[derive(Debug, Clone, Copy)]
pub enum Columns<'a> {
    /// All columns of a batch, except the [metadata columns](pulsar::RESERVED).
    Rows(&'a Schema),
    /// One column that is the entire message, such as Kafka's `key` or `value`. A struct is a record.
    Value(&'a Field),
}

/// Where a schema is stored, which limits the schemas that can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum SchemaStorage {
    /// In a file, which can hold any schema. JSON is described by an Avro definition.
    #[default]
    File,
    /// In a Pulsar broker, which describes JSON by an Avro definition and rejects JSON Schema and Connect schemas.
    Pulsar,
    /// In a schema registry, which describes JSON by a JSON Schema and has none of Pulsar's primitive types.
    Registry,
    /// Nowhere. The keys of JSON messages are the column names, even those that Avro does not allow.
    None,
}

/// The schema for a payload of exactly one scalar column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum SingleColumn {
    /// Pulsar's primitive type for the column, if there is one and no format is requested.
    #[default]
    Primitive,
    /// A record with one field.
    Record,
    /// If the column is named `value`, its type with no enclosing record. This is Kafka's convention.
    Value,
}

/// The parameters of [`WireSchema::derive`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeriveOptions {
    /// The required format. With `None`, it is that of the source schema, or else Avro.
    pub format: Option<Format>,
    /// Where the schema is stored.
    pub storage: SchemaStorage,
    /// The schema for a payload of one column.
    pub single_column: SingleColumn,
    /// Whether the schema that the rows were decoded with is reused if they still match it. The default is true.
    pub reuses_source_schema: bool,
}

impl Default for DeriveOptions {
    fn default() -> Self {
        Self {
            format: None,
            storage: SchemaStorage::default(),
            single_column: SingleColumn::default(),
            reuses_source_schema: true,
        }
    }
}

impl DeriveOptions {
    /// Sets [`Self::format`].
    #[must_use]
    pub fn with_format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Sets [`Self::storage`].
    #[must_use]
    pub fn with_storage(self, storage: SchemaStorage) -> Self {
        Self { storage, ..self }
    }

    /// Sets [`Self::single_column`].
    #[must_use]
    pub fn with_single_column(self, single_column: SingleColumn) -> Self {
        Self { single_column, ..self }
    }

    /// Sets [`Self::reuses_source_schema`].
    #[must_use]
    pub fn with_source_schema_reuse(self, reuses_source_schema: bool) -> Self {
        Self { reuses_source_schema, ..self }
    }

    fn accepts_source_schema(self, schema: &WireSchema) -> bool {
        let can_be_stored = match (self.storage, schema) {
            (SchemaStorage::File | SchemaStorage::None, _) => true,
            (SchemaStorage::Pulsar, _) => SchemaInfo::try_from(schema).is_ok(),
            (SchemaStorage::Registry, WireSchema::Json(json)) => json.is_json_schema(),
            (SchemaStorage::Registry, _) => schema.format().is_some(),
        };
        self.reuses_source_schema && can_be_stored && self.format.is_none_or(|format| schema.format() == Some(format))
    }
}

impl<'a> From<&'a Schema> for Columns<'a> {
    fn from(schema: &'a Schema) -> Self {
        Self::Rows(schema)
    }
}

impl<'a> From<&'a Field> for Columns<'a> {
    fn from(field: &'a Field) -> Self {
        Self::Value(field)
    }
}

impl Columns<'_> {
    /// Returns the payload columns, with the metadata that holds their source schema.
    ///
    /// A [`Self::Value`] that is not a struct is one column named `value`.
    pub fn to_payload_schema(self) -> Result<Schema> {
        Ok(match self {
            Self::Rows(rows) => pulsar::payload_schema(rows)?.with_metadata(rows.metadata().clone()),
            Self::Value(field) => {
                let fields = match field.data_type() {
                    DataType::Struct(fields) => fields.clone(),
                    _ => vec![field.clone().with_name(VALUE_COLUMN)].into(),
                };
                Schema::new(fields).with_metadata(field.metadata().clone())
            }
        })
    }

    fn find_source_schema(self) -> Option<WireSchema> {
        match self {
            // A record with no fields has no payload columns, so this must not require any.
            Self::Rows(rows) => WireSchema::from_schema_metadata(rows),
            Self::Value(_) => WireSchema::from_schema_metadata(&self.to_payload_schema().ok()?),
        }
    }

    /// Returns the column that is encoded with no enclosing record, if there is one.
    fn find_bare_value(self, payload: &Schema, single_column: SingleColumn) -> Option<&Field> {
        let is_struct = |field: &Field| matches!(field.data_type(), DataType::Struct(_));
        let [field] = &payload.fields()[..] else { return None };
        let is_bare = match self {
            Self::Value(column) => !is_struct(column),
            Self::Rows(_) => field.name() == VALUE_COLUMN && !is_struct(field),
        };
        (is_bare && single_column == SingleColumn::Value).then_some(field)
    }
}

impl WireSchema {
    /// Returns the schema for encoding `columns` when none is configured. The first rule that applies decides:
    ///
    /// 1. The source schema, which the rows were decoded with, if they still match it, it has the required
    ///    format and the [`SchemaStorage`] accepts it.
    /// 2. For a payload of one column, the schema that [`SingleColumn`] specifies.
    /// 3. A record with one field for each column. Protobuf is an error, since columns have no field numbers.
    ///
    /// ```
    /// use colstream_schema::arrow_schema::{DataType, Field, Schema};
    /// use colstream_schema::{DeriveOptions, Format, Primitive, WireSchema};
    ///
    /// let columns = Schema::new(vec![Field::new("id", DataType::Int64, false)]);
    /// let options = DeriveOptions::default();
    /// assert_eq!(WireSchema::derive(&columns, options)?, WireSchema::Primitive(Primitive::Int64));
    ///
    /// let record = WireSchema::derive(&columns, options.with_format(Format::Avro))?;
    /// assert_eq!(record.record_name().as_deref(), Some("topLevelRecord"));
    /// # Ok::<(), colstream_schema::SchemaError>(())
    /// ```
    pub fn derive<'a>(columns: impl Into<Columns<'a>>, options: DeriveOptions) -> Result<Self> {
        let columns = columns.into();
        // Rows that were decoded from a record stay a record, even if their source schema cannot be reused.
        let allows_primitive = match columns.find_source_schema() {
            Some(source_schema) if options.accepts_source_schema(&source_schema) => return Ok(source_schema),
            Some(_) => false,
            None => options.single_column == SingleColumn::Primitive && options.storage != SchemaStorage::Registry,
        };
        let payload = columns.to_payload_schema()?;
        let bare_value = columns.find_bare_value(&payload, options.single_column);
        match (options.format, bare_value) {
            (None, _) if allows_primitive && let Some(primitive) = derive_primitive(&payload) => Ok(primitive),
            (None | Some(Format::Avro), Some(field)) => Ok(Self::Avro(AvroSchema::for_value(field.data_type())?)),
            (None | Some(Format::Avro), None) => Ok(Self::Avro(derive_avro_record(&payload)?)),
            (Some(Format::Json), Some(field)) => Ok(Self::Json(derive_json_value(columns, &payload, field, options)?)),
            (Some(Format::Json), None) => Ok(Self::Json(derive_json_record(&payload, options.storage)?)),
            (Some(Format::Protobuf), _) => Err(SchemaError::option(
                "a Protobuf schema cannot be derived from columns, which have no field numbers; specify a schema",
            )),
        }
    }

    /// Calls [`Self::derive`] with the default options.
    pub fn from_arrow(schema: &Schema) -> Result<Self> {
        Self::derive(schema, DeriveOptions::default())
    }
}

fn derive_avro_record(payload: &Schema) -> Result<AvroSchema> {
    AvroSchema::derive(&from_arrow::convert_fields(payload.fields())?)
}

fn derive_json_record(payload: &Schema, storage: SchemaStorage) -> Result<JsonSchema> {
    match storage {
        SchemaStorage::File | SchemaStorage::Pulsar => {
            JsonSchema::from_pulsar_definition(derive_avro_record(payload)?.text())
        }
        SchemaStorage::Registry => JsonSchema::derive_json_schema(payload),
        SchemaStorage::None => JsonSchema::from_arrow(payload),
    }
}

/// Derives the schema of JSON messages that may not be objects. `field` is the only column of `payload`.
fn derive_json_value(
    columns: Columns<'_>,
    payload: &Schema,
    field: &Field,
    options: DeriveOptions,
) -> Result<JsonSchema> {
    let is_inferred = Markers::from_field(field) != Markers::default() || WireSchema::is_inferred(payload);
    // Strings and bytes may already be serialized JSON, which must not be quoted again.
    let may_be_serialized = matches!(
        Scalar::from_data_type(field.data_type()),
        Some(Scalar::Text | Scalar::Binary | Scalar::Fixed(_) | Scalar::Null)
    );
    match (options.storage, columns) {
        (SchemaStorage::None, Columns::Rows(_)) if is_inferred => JsonSchema::from_arrow(payload),
        (SchemaStorage::None, Columns::Value(_)) if is_inferred || !may_be_serialized => JsonSchema::for_value(field),
        _ => Err(SchemaError::invalid(format!(
            "a JSON schema cannot be derived from a single column of type {}; specify a schema, or use a struct column",
            field.data_type()
        ))),
    }
}

/// Returns the primitive type that can represent every value of the only column of `payload`.
fn derive_primitive(payload: &Schema) -> Option<WireSchema> {
    let [field] = &payload.fields()[..] else { return None };
    Some(WireSchema::Primitive(match Scalar::from_data_type(field.data_type())? {
        Scalar::Binary => return Some(WireSchema::Bytes),
        Scalar::Boolean => Primitive::Boolean,
        Scalar::Int(IntType::I8) => Primitive::Int8,
        Scalar::Int(IntType::I16 | IntType::U8) => Primitive::Int16,
        Scalar::Int(IntType::I32 | IntType::U16) => Primitive::Int32,
        Scalar::Int(IntType::I64 | IntType::U32) => Primitive::Int64,
        Scalar::Float32 => Primitive::Float,
        Scalar::Float64 => Primitive::Double,
        Scalar::Text => Primitive::String(None),
        Scalar::Date => Primitive::Date,
        Scalar::Time(_) => Primitive::LocalTime,
        Scalar::Timestamp { utc: false, .. } => Primitive::LocalDateTime,
        Scalar::Timestamp { unit: TimeUnit::Second | TimeUnit::Millisecond, .. } => Primitive::Timestamp,
        Scalar::Timestamp { .. } => Primitive::Instant,
        _ => return None,
    }))
}
