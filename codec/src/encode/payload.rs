//! Selects the column encoder for the payload format.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, NullArray, StructArray, cast::AsArray};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use colstream_schema::{
    Scalar, WireSchema,
    definition::{Definition, Type},
};

use super::{
    ColumnEncoder, Frame, TypeCoercer, ValidityPrefix, ValuePath, create_binary_encoder, create_nested_values,
    create_sequence_encoder,
};
use crate::{CodecError, Result, avro, json, primitive};

pub(super) struct Payload<'a> {
    pub(super) schema: &'a WireSchema,
    pub(super) prefix: &'a [u8],
    pub(super) is_confluent: bool,
}

impl<'a> Payload<'a> {
    pub(super) fn bare(schema: &'a WireSchema) -> Self {
        Self { schema, prefix: &[], is_confluent: false }
    }

    /// Returns the name and the column that contains whole messages: `rows` itself for a record, or else its single
    /// column.
    pub(super) fn select_column(&self, rows: StructArray, has_one_column: bool) -> Result<(Option<String>, ArrayRef)> {
        let definition = self.schema.definition();
        let root = definition.root();
        let is_single_column = match (&definition[root], &rows.fields()[..]) {
            _ if matches!(self.schema, WireSchema::KeyValue(_)) => false,
            (_, [_]) if has_one_column => true,
            (Type::Record(record), [only]) => {
                only.name() == "value"
                    && matches!(only.data_type(), DataType::Struct(_))
                    && record.fields.iter().all(|field| field.name != "value")
            }
            (Type::Record(_), _) => false,
            (_, fields)
                if definition.branches(&root).iter().any(|&branch| matches!(definition[branch], Type::Record(_))) =>
            {
                fields.len() == 1 && fields[0].name() == "value"
            }
            (_, [_]) => true,
            (_, fields) => {
                return Err(CodecError::config(format_args!(
                    "a schema that is not a record requires exactly one column, but the input has {}",
                    fields.len()
                )));
            }
        };
        Ok(if is_single_column {
            (Some(rows.fields()[0].name().clone()), rows.column(0).clone())
        } else {
            (None, Arc::new(rows))
        })
    }

    /// Returns the nulls of `column` if they are encoded as tombstones, which applies to primitive and record schemas.
    pub(super) fn find_tombstones(&self, column: &ArrayRef) -> Option<NullBuffer> {
        let definition = self.schema.definition();
        let has_no_null = self.schema.format().is_none() || matches!(definition[definition.root()], Type::Record(_));
        column.logical_nulls().filter(|_| has_no_null)
    }

    /// Creates an encoder that writes the rows in `present`, and no bytes for the others.
    pub(super) fn create_encoder(
        &self,
        column: &ArrayRef,
        present: Option<&NullBuffer>,
        path: &ValuePath<'_>,
    ) -> Result<Box<dyn ColumnEncoder>> {
        let path = &path.excluding_nulls(present);
        let prefix = ValidityPrefix::new(present, self.prefix, []);
        let definition = self.schema.definition();
        let coerce = |definition: &Definition, encode_json_text: &dyn Fn(_, &str, &mut Vec<u8>) -> Result<()>| {
            TypeCoercer { definition, encode_json_text }.coerce(definition.root(), column, path)
        };
        let reject_text =
            |_, _: &str, _: &mut Vec<u8>| Err(CodecError::malformed("a string cannot be written as this type"));
        match self.schema {
            WireSchema::Avro(_) if self.is_confluent && avro::is_top_level_bytes(&definition) => {
                primitive::create_encoder(None, coerce(&definition, &reject_text)?, prefix)
            }
            WireSchema::Avro(_) => {
                let coerced = coerce(&definition, &|id, text, out| avro::encode_json_text(&definition, id, text, out))?;
                Ok(avro::create_encoder(&definition, definition.root(), coerced, prefix))
            }
            WireSchema::Json(schema) => {
                let coerced = coerce(&definition, &|_, text, out| json::encode_json_text(text, out))?;
                Ok(json::create_encoder(
                    &definition,
                    definition.root(),
                    coerced,
                    prefix,
                    json::Style::for_schema(schema),
                ))
            }
            #[cfg(feature = "protobuf")]
            WireSchema::Protobuf(schema) => {
                let coerced =
                    coerce(&definition, &|id, text, out| crate::protobuf::encode_json_text(schema, id, text, out))?;
                crate::protobuf::create_encoder(schema, coerced, prefix, path)
            }
            WireSchema::Primitive(kind) => {
                let leaf = primitive::get_wire_leaf(kind, Scalar::from_data_type(column.data_type()).as_ref());
                primitive::create_encoder(Some(kind), coerce(&Definition::from_leaf(leaf), &reject_text)?, prefix)
            }
            WireSchema::KeyValue(pair) => {
                let [keys, values] = get_pair_columns(column.as_struct())?;
                let create_side_encoder = |schema, name, column: ArrayRef| {
                    let nulls = column.logical_nulls();
                    let bytes = create_nested_values(
                        Self::bare(schema).create_encoder(&column, nulls.as_ref(), &path.field(name))?,
                        None,
                    );
                    Ok::<_, CodecError>(create_binary_encoder(
                        bytes,
                        Frame::BigEndianLength,
                        ValidityPrefix::new(nulls.as_ref(), [], (-1_i32).to_be_bytes()),
                    ))
                };
                Ok(create_sequence_encoder(
                    vec![
                        create_side_encoder(&pair.key, "key", keys)?,
                        create_side_encoder(&pair.value, "value", values)?,
                    ],
                    prefix,
                ))
            }
            _ => primitive::create_encoder(None, coerce(&definition, &reject_text)?, prefix),
        }
    }
}

pub(super) fn get_pair_columns(rows: &StructArray) -> Result<[ArrayRef; 2]> {
    if let Some(unknown_name) = rows.column_names().into_iter().find(|name| !["key", "value"].contains(name)) {
        return Err(CodecError::config(format_args!(
            "a KEY_VALUE schema accepts only the columns `key` and `value`, but the input has `{unknown_name}`"
        )));
    }
    Ok(["key", "value"]
        .map(|name| rows.column_by_name(name).cloned().unwrap_or_else(|| Arc::new(NullArray::new(rows.len())))))
}
