//! Conversion between frozen inferred types and Arrow fields.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};
use colstream_schema::{JsonSchema, json::Markers};

use super::{InferredType, JsonLayout, Kind, MESSAGE_COLUMN, MessageType, numbers::DECIMAL_PRECISION};
use crate::Result;

impl MessageType {
    /// Returns the schema of the messages. `untyped` is the Arrow type for a field that was always null.
    pub(crate) fn to_schema(&self, layout: JsonLayout, untyped: &DataType) -> Result<JsonSchema> {
        let mut fields = self.to_fields(untyped);
        if fields.is_empty() || !matches!(self.values.kind, Kind::Null) {
            let column = self.values.to_field(MESSAGE_COLUMN, untyped);
            if fields.is_empty() && layout == JsonLayout::OneColumn {
                return Ok(JsonSchema::for_value(&column)?);
            }
            fields.push(Markers { is_message: true, is_json_text: false }.apply(column));
        }
        Ok(JsonSchema::from_arrow(&arrow_schema::Schema::new(fields))?)
    }

    /// Returns one field per key of the top-level objects.
    pub(crate) fn to_fields(&self, untyped: &DataType) -> Vec<Field> {
        self.get_fields().iter().map(|(name, field)| field.to_field(name, untyped)).collect()
    }

    /// Creates the frozen type from existing `columns` of decoded objects.
    ///
    /// `has_only_safe_integers` receives the path of an Int64 column, and returns true if a double represents all of
    /// its values exactly.
    pub(crate) fn from_columns(columns: &Fields, has_only_safe_integers: &dyn Fn(&[&str]) -> bool) -> Self {
        let objects = InferredType::from_data_type(&DataType::Struct(columns.clone()), &[], has_only_safe_integers);
        Self { objects, ..Self::default() }
    }
}

impl InferredType {
    fn to_field(&self, name: &str, untyped: &DataType) -> Field {
        let data_type = match &self.kind {
            Kind::Boolean => DataType::Boolean,
            Kind::SafeInteger | Kind::Int64 => DataType::Int64,
            Kind::UInt64 => DataType::UInt64,
            Kind::Double => DataType::Float64,
            Kind::Decimal(scale) => DataType::Decimal128(DECIMAL_PRECISION, scale.cast_signed()),
            Kind::String | Kind::Json | Kind::Number(_) => DataType::Utf8,
            Kind::List(item) => DataType::List(Arc::new(item.to_field("item", untyped))),
            Kind::Map(value) => {
                let pair = vec![Field::new("key", DataType::Utf8, false), value.to_field("value", untyped)];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            Kind::Object(object) if !object.get_fields().is_empty() => DataType::Struct(
                object.get_fields().iter().map(|(name, field)| field.to_field(name, untyped)).collect(),
            ),
            Kind::Null | Kind::Object(_) => untyped.clone(),
        };
        let markers = Markers { is_json_text: matches!(self.kind, Kind::Json | Kind::Number(_)), is_message: false };
        markers.apply(Field::new(name, data_type, true))
    }

    fn from_data_type(data_type: &DataType, path: &[&str], has_only_safe_integers: &dyn Fn(&[&str]) -> bool) -> Self {
        let kind = match data_type {
            DataType::Boolean => Kind::Boolean,
            DataType::Int64 if has_only_safe_integers(path) => Kind::SafeInteger,
            DataType::Int64 => Kind::Int64,
            DataType::Float64 => Kind::Double,
            DataType::Utf8 => Kind::String,
            DataType::List(item) => {
                Kind::List(Self::from_data_type(item.data_type(), path, has_only_safe_integers).into())
            }
            DataType::Struct(fields) => {
                let convert = |field: &Arc<Field>| {
                    let path = [path, &[field.name()]].concat();
                    (field.name().clone(), Self::from_data_type(field.data_type(), &path, has_only_safe_integers))
                };
                Kind::Object(fields.iter().map(convert).collect::<Vec<_>>().into())
            }
            _ => Kind::Null,
        };
        Self { kind, is_open: false }
    }
}
