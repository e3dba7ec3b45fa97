//! Dispatches the messages of one schema to the decoder of their format.

use colstream_schema::{Column, ColumnType, KeyValueEncoding, Table, WireSchema};

use super::{Tile, pairs};
use crate::{
    CodecError, Framing, Result, avro,
    column::Builder,
    json, primitive,
    unknown::{Scope, UnknownColumn},
};

#[allow(clippy::large_enum_variant, reason = "there is one for each schema version")]
pub(super) enum Program {
    Primitive(primitive::Program),
    /// The tile plan is built on first use.
    Avro(avro::Program, Option<avro::TilePlan>),
    Json(json::Program),
    #[cfg(feature = "protobuf")]
    Protobuf(crate::protobuf::Program),
    /// The column index and program of the key and of the value, each `None` if it is not selected.
    KeyValue(KeyValueEncoding, Box<[Option<(usize, Program)>; 2]>),
}

const PAIR_FIELD_NAMES: [&str; 2] = ["key", "value"];

impl Program {
    pub(super) fn new(
        schema: &WireSchema,
        table: &Table,
        column: &Column,
        dialect: json::Dialect,
        inferred: Option<&json::InferredSchema>,
        framing: Framing,
    ) -> Result<Self> {
        Ok(match (schema, &column.column_type) {
            (WireSchema::Avro(schema), _) => Self::Avro(avro::Program::new(schema, table, column, framing)?, None),
            (WireSchema::Json(schema), _) => Self::Json(json::Program::new(schema, table, column, dialect, inferred)?),
            #[cfg(feature = "protobuf")]
            (WireSchema::Protobuf(schema), _) => {
                Self::Protobuf(crate::protobuf::Program::new(schema, table, column, dialect.unknown_fields)?)
            }
            (WireSchema::KeyValue(pair), ColumnType::Struct(columns))
                if columns.iter().all(|child| child.nullable && PAIR_FIELD_NAMES.contains(&child.name.as_str())) =>
            {
                let side = |name, schema| {
                    let index = columns.iter().position(|child| child.name == name);
                    index
                        .map(|index| {
                            Self::new(schema, table, &columns[index], dialect, None, Framing::Bare)
                                .map(|program| (index, program))
                        })
                        .transpose()
                };
                Self::KeyValue(pair.encoding, [side("key", &pair.key)?, side("value", &pair.value)?].into())
            }
            (WireSchema::Bytes | WireSchema::Primitive(_), ColumnType::Leaf(to)) => {
                table.resolve(&schema.definition(), column)?;
                Self::Primitive(primitive::Program::new(
                    if let WireSchema::Primitive(kind) = schema { Some(kind) } else { None },
                    to,
                )?)
            }
            (_, shape) => {
                return Err(CodecError::config(format_args!(
                    "a primitive or KEY_VALUE schema cannot be read as {shape}"
                )));
            }
        })
    }

    /// Appends one row. On failure the caller must truncate `builder`.
    #[inline]
    pub(super) fn decode(
        &mut self,
        message: &[u8],
        key: Option<&[u8]>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Result<()> {
        match self {
            Self::Primitive(program) => program.decode(message, builder),
            Self::Avro(program, _) => program.decode(message, builder),
            Self::Json(program) => program.decode(message, builder, unknown),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(program) => program.decode(message, builder, unknown),
            Self::KeyValue(KeyValueEncoding::Inline, _) => self.decode_pair(split_inline(message)?, builder, unknown),
            Self::KeyValue(..) => self.decode_pair([key, Some(message)], builder, unknown),
        }
    }

    /// Appends the row for a message with a null value. A separated key is still decoded.
    pub(super) fn decode_tombstone(
        &mut self,
        key: Option<&[u8]>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Result<()> {
        if matches!(self, Self::KeyValue(KeyValueEncoding::Separated, _)) {
            return self.decode_pair([key, None], builder, unknown);
        }
        builder.push_null();
        Ok(())
    }

    /// Returns true if `message` is an inline key-value pair with a null value.
    pub(super) fn is_inline_tombstone(&self, message: &[u8]) -> bool {
        matches!(self, Self::KeyValue(KeyValueEncoding::Inline, _)) && matches!(split_inline(message), Ok([_, None]))
    }

    fn decode_pair(
        &mut self,
        payloads: [Option<&[u8]>; 2],
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Result<()> {
        let (Self::KeyValue(_, sides), columns) = (self, builder.push_structs(1)) else {
            unreachable!("the caller has matched a key-value program")
        };
        for ((side, bytes), name) in sides.iter_mut().zip(payloads).zip(PAIR_FIELD_NAMES) {
            match (side, bytes) {
                (Some((column, program)), Some(bytes)) => {
                    unknown.scope = if name == PAIR_FIELD_NAMES[0] { Scope::Key } else { Scope::Value };
                    let result = program.decode(bytes, None, &mut columns[*column], unknown);
                    unknown.scope = Scope::Value;
                    result.map_err(|error| error.in_field(name))?
                }
                (Some((column, _)), None) => columns[*column].push_null(),
                (None, _) => {}
            }
        }
        Ok(())
    }

    pub(super) fn supports_tiles(&self) -> bool {
        match self {
            Self::Avro(program, _) => program.supports_tiles(),
            Self::KeyValue(_, sides) => sides.iter().flatten().all(|(_, program)| program.supports_tiles()),
            _ => true,
        }
    }

    pub(super) fn as_avro(&self) -> Option<&avro::Program> {
        if let Self::Avro(program, _) = self { Some(program) } else { None }
    }

    /// Appends one row for each message before the first that needs row-by-row decoding, and returns their count. All
    /// messages have the schema `version`. After `None` the caller must truncate `builder`.
    pub(super) fn decode_tile(
        &mut self,
        version: usize,
        tile: &Tile<'_>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Option<usize> {
        match self {
            Self::Primitive(program) => program.decode_tile(tile, builder).map(|()| tile.bodies.len()),
            Self::Avro(program, plan) => {
                let create_plan = || {
                    avro::TilePlan::new(
                        &(0..=version).map(|index| (index == version).then_some(&*program)).collect::<Vec<_>>(),
                    )
                };
                Some(plan.get_or_insert_with(create_plan).decode(tile, builder))
            }
            Self::Json(program) => Some(program.decode_tile(tile, builder, unknown)),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(program) => program.decode_tile(tile, builder, unknown),
            Self::KeyValue(encoding, sides) => pairs::decode_tile(*encoding, sides, version, tile, builder),
        }
    }
}

/// Splits an inline key-value pair. Each side has a 32-bit length prefix, which is -1 for null.
pub(crate) fn split_inline(message: &[u8]) -> Result<[Option<&[u8]>; 2]> {
    let mut rest = message;
    let mut read_side = |name| {
        let truncated =
            || CodecError::malformed("unexpected end of message").in_field(name).at_byte(message.len() - rest.len());
        let (len, tail) =
            rest.split_first_chunk().map(|(len, tail)| (i32::from_be_bytes(*len), tail)).ok_or_else(truncated)?;
        let (bytes, tail) =
            tail.split_at_checked(if len == -1 { 0 } else { len as u32 as usize }).ok_or_else(truncated)?;
        rest = tail;
        Ok::<_, CodecError>((len != -1).then_some(bytes))
    };
    let payloads = [read_side("key")?, read_side("value")?];
    if rest.is_empty() {
        Ok(payloads)
    } else {
        Err(CodecError::malformed(format_args!("{} trailing bytes after the value", rest.len())))
    }
}
