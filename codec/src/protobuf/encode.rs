//! Column encoders for Protobuf. Fields are written in field-number order, and proto3 default values are omitted.

use std::collections::HashMap;

use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow_schema::TimeUnit;
use colstream_schema::{
    ProtobufSchema,
    definition::{Type, TypeId},
    prost_reflect::{Kind, MessageDescriptor},
    ticks_per_second,
};

use super::{FieldDeclaration, wire};
use crate::{
    CodecError, Result,
    column::pack_with,
    encode::{
        CoercedColumn, CoercedValues, ColumnEncoder, Frame, ValidityPrefix, ValuePath, add_prefix,
        create_binary_encoder, create_fixed_width_encoder, create_nested_values, create_raw_encoder,
        create_sequence_encoder, create_varint_encoder,
    },
    time::{NANOS_PER_SECOND, Timestamp},
    varint::{self, zigzag},
};

const LENGTH_PREFIXED: Frame = Frame::LengthPrefixed(1);

pub(crate) fn create_encoder(
    schema: &ProtobufSchema,
    coerced: CoercedColumn,
    prefix: ValidityPrefix,
    path: &ValuePath<'_>,
) -> Result<Box<dyn ColumnEncoder>> {
    EncoderFactory { schema }.encode_message(schema.message(), schema.definition().root(), coerced.data, prefix, path)
}

pub(super) fn encode_tag(number: u32, wire_type: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    varint::write(u64::from(number) << 3 | u64::from(wire_type), &mut bytes);
    bytes
}

/// The field that is being encoded.
struct TargetField<'a> {
    number: u32,
    declared: &'a FieldDeclaration,
}

struct EncoderFactory<'a> {
    schema: &'a ProtobufSchema,
}

impl EncoderFactory<'_> {
    /// Encodes the fields of a message, without a length prefix.
    fn encode_message(
        &self,
        descriptor: &MessageDescriptor,
        id: TypeId,
        data: CoercedValues,
        prefix: ValidityPrefix,
        path: &ValuePath<'_>,
    ) -> Result<Box<dyn ColumnEncoder>> {
        let (record, columns, len) = match (&self.schema.definition()[id], data) {
            (_, CoercedValues::Encoded(bytes)) => return Ok(create_raw_encoder(bytes, prefix)),
            (Type::Record(record), CoercedValues::Record(columns, len)) => (record, columns, len),
            (_, CoercedValues::Time(ticks, unit)) => {
                return Ok(create_time_encoder(&ticks, unit, descriptor.name() == "Duration", prefix));
            }
            (_, data) => {
                let target =
                    TargetField { number: 1, declared: &FieldDeclaration::from_descriptor(descriptor, Some(1)) };
                return Ok(add_prefix(prefix, self.encode_field(&target, id, data.into(), path)?));
            }
        };
        let mut fields: Vec<_> = record.fields.iter().zip(columns).collect();
        fields.sort_by_key(|(field, _)| field.number);
        let mut oneofs = HashMap::<String, BooleanBuffer>::new();
        let mut children = Vec::with_capacity(fields.len());
        for (field, coerced) in fields {
            let path = path.field(&field.name);
            let declared = &FieldDeclaration::from_descriptor(descriptor, field.number);
            if let Some(oneof) = &declared.oneof {
                let is_set = coerced.nulls.clone().map_or_else(|| BooleanBuffer::new_set(len), NullBuffer::into_inner);
                let already_set = oneofs.entry(oneof.clone()).or_insert_with(|| BooleanBuffer::new_unset(is_set.len()));
                path.reject_first((&*already_set & &is_set).set_indices(), |_| {
                    CodecError::malformed(format_args!("another member of the oneof `{oneof}` is set too"))
                })?;
                *already_set = &*already_set | &is_set;
            }
            children.push(self.encode_field(
                &TargetField { number: field.number.unwrap_or(0), declared },
                field.ty,
                coerced,
                &path,
            )?);
        }
        Ok(create_sequence_encoder(children, prefix))
    }

    fn encode_field(
        &self,
        target: &TargetField<'_>,
        id: TypeId,
        coerced: CoercedColumn,
        path: &ValuePath<'_>,
    ) -> Result<Box<dyn ColumnEncoder>> {
        let &TargetField { number, declared } = target;
        match (&self.schema.definition()[id], coerced.data) {
            (Type::Union(branches), CoercedValues::Union(mut selected)) => match selected.pop() {
                Some((index, branch)) => self.encode_tagged(
                    target,
                    branches[index],
                    branch.data,
                    branch.nulls.as_ref(),
                    &path.excluding_nulls(branch.nulls.as_ref()),
                ),
                None => Ok(create_sequence_encoder(Vec::new(), ValidityPrefix::default())),
            },
            (ty, CoercedValues::List(offsets, items)) => {
                let path = &path.items(&offsets);
                let (item, frame, prefix) = match (ty, items.data, declared.kind.as_message()) {
                    (Type::Map(key, value), CoercedValues::Record(pair, _), Some(entry)) => {
                        let encode_side = |((number, id), coerced): ((u32, TypeId), CoercedColumn)| {
                            self.encode_tagged(
                                &TargetField {
                                    number,
                                    declared: &FieldDeclaration::from_descriptor(entry, Some(number)),
                                },
                                id,
                                coerced.data,
                                None,
                                path,
                            )
                        };
                        let children =
                            [(1, *key), (2, *value)].into_iter().zip(pair).map(encode_side).collect::<Result<_>>()?;
                        (
                            create_binary_encoder(
                                create_nested_values(
                                    create_sequence_encoder(children, ValidityPrefix::default()),
                                    None,
                                ),
                                LENGTH_PREFIXED,
                                ValidityPrefix::new(None, encode_tag(number, wire::LENGTH_DELIMITED), []),
                            ),
                            Frame::Unprefixed(None),
                            ValidityPrefix::default(),
                        )
                    }
                    (_, data, _) if declared.is_packed => (
                        create_scalar_encoder(&declared.kind, data, ValidityPrefix::default()),
                        LENGTH_PREFIXED,
                        ValidityPrefix::new(
                            Some(&find_non_empty(&offsets)),
                            encode_tag(number, wire::LENGTH_DELIMITED),
                            [],
                        ),
                    ),
                    (Type::List(item), data, _) => (
                        self.encode_tagged(target, *item, data, None, path)?,
                        Frame::Unprefixed(None),
                        ValidityPrefix::default(),
                    ),
                    _ => unreachable!("only lists and maps are coerced to lists"),
                };
                Ok(create_binary_encoder(create_nested_values(item, Some(offsets.clone())), frame, prefix))
            }
            // This layout occurs only for an all-null column whose parents are null.
            (Type::List(_) | Type::Map(..), _) => Ok(create_sequence_encoder(Vec::new(), ValidityPrefix::default())),
            (_, data) => {
                let non_zero = (!declared.is_required).then(|| find_non_zero(&data)).flatten();
                self.encode_tagged(target, id, data, non_zero.as_ref(), path)
            }
        }
    }

    /// Encodes a tag and a value for each row in `present`.
    fn encode_tagged(
        &self,
        target: &TargetField<'_>,
        id: TypeId,
        data: CoercedValues,
        present: Option<&NullBuffer>,
        path: &ValuePath<'_>,
    ) -> Result<Box<dyn ColumnEncoder>> {
        let FieldDeclaration { kind, is_group, .. } = target.declared;
        let prefix = ValidityPrefix::new(present, encode_tag(target.number, wire::from_kind(kind, *is_group)), []);
        let Some(descriptor) = kind.as_message() else { return Ok(create_scalar_encoder(kind, data, prefix)) };
        let fields = self.encode_message(descriptor, id, data, ValidityPrefix::default(), path)?;
        Ok(if *is_group {
            create_sequence_encoder(
                vec![
                    fields,
                    create_sequence_encoder(
                        Vec::new(),
                        ValidityPrefix::new(None, encode_tag(target.number, wire::END_GROUP), []),
                    ),
                ],
                prefix,
            )
        } else {
            create_binary_encoder(create_nested_values(fields, None), LENGTH_PREFIXED, prefix)
        })
    }
}

fn find_non_empty(offsets: &[i32]) -> NullBuffer {
    let lengths: Vec<_> = offsets.iter().zip(&offsets[1..]).map(|(start, end)| start != end).collect();
    pack_with(&lengths, |&is_non_empty| is_non_empty).into()
}

fn find_non_zero(data: &CoercedValues) -> Option<NullBuffer> {
    let bits = match data {
        CoercedValues::Boolean(values) => pack_with(values, |&value| value != 0),
        CoercedValues::Int32(values) | CoercedValues::Enum(values, _) => pack_with(values, |&value| value != 0),
        CoercedValues::Int64(values) => pack_with(values, |&value| value != 0),
        CoercedValues::UInt64(values) => pack_with(values, |&value| value != 0),
        CoercedValues::Float32(values) => pack_with(values, |value| value.to_bits() != 0),
        CoercedValues::Float64(values) => pack_with(values, |value| value.to_bits() != 0),
        CoercedValues::Bytes(values) => return Some(find_non_empty(&values.offsets)),
        _ => return None,
    };
    Some(bits.into())
}

fn create_scalar_encoder(kind: &Kind, data: CoercedValues, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
    match (kind, data) {
        (_, CoercedValues::Boolean(values)) => create_fixed_width_encoder(values, prefix, |value| [value]),
        (_, CoercedValues::Float32(values)) => create_fixed_width_encoder(values, prefix, f32::to_le_bytes),
        (_, CoercedValues::Float64(values)) => create_fixed_width_encoder(values, prefix, f64::to_le_bytes),
        (_, CoercedValues::Bytes(values)) => create_binary_encoder(Box::new(values), LENGTH_PREFIXED, prefix),
        (Kind::Sint32, CoercedValues::Int32(values)) => {
            create_varint_encoder(values, prefix, |value| zigzag(value.into()))
        }
        (Kind::Sint64, CoercedValues::Int64(values)) => create_varint_encoder(values, prefix, zigzag),
        (Kind::Sfixed32, CoercedValues::Int32(values)) => create_fixed_width_encoder(values, prefix, i32::to_le_bytes),
        (Kind::Fixed32, CoercedValues::Int64(values)) => {
            create_fixed_width_encoder(values, prefix, |value| (value as u32).to_le_bytes())
        }
        (Kind::Sfixed64, CoercedValues::Int64(values)) => create_fixed_width_encoder(values, prefix, i64::to_le_bytes),
        (Kind::Fixed64, CoercedValues::UInt64(values)) => create_fixed_width_encoder(values, prefix, u64::to_le_bytes),
        (_, CoercedValues::Int32(values) | CoercedValues::Enum(values, _)) => {
            create_varint_encoder(values, prefix, |value| i64::from(value) as u64)
        }
        (_, CoercedValues::Int64(values)) => create_varint_encoder(values, prefix, |value| value as u64),
        (_, CoercedValues::UInt64(values)) => create_varint_encoder(values, prefix, |value| value),
        _ => unreachable!("a Protobuf scalar is coerced to one of the layouts above"),
    }
}

/// Returns the seconds and nanos of a `Timestamp`, whose nanos are non-negative, or of a `Duration`, whose seconds and
/// nanos have the same sign.
pub(super) fn split_ticks(ticks: i64, unit: TimeUnit, is_duration: bool) -> (i64, i64) {
    match Timestamp::from_ticks(ticks, ticks_per_second(unit)) {
        Timestamp { seconds: seconds @ ..0, nanos: nanos @ 1.. } if is_duration => {
            (seconds + 1, nanos - NANOS_PER_SECOND)
        }
        Timestamp { seconds, nanos } => (seconds, nanos),
    }
}

fn create_time_encoder(
    ticks: &[i64],
    unit: TimeUnit,
    is_duration: bool,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    let (seconds, nanos): (Vec<_>, Vec<_>) = ticks.iter().map(|&ticks| split_ticks(ticks, unit, is_duration)).unzip();
    let field = |number, values: Vec<i64>| {
        let prefix = ValidityPrefix::new(
            Some(&pack_with(&values, |&value| value != 0).into()),
            encode_tag(number, wire::VARINT),
            [],
        );
        create_varint_encoder(ScalarBuffer::from(values), prefix, |value| value as u64)
    };
    create_sequence_encoder(vec![field(1, seconds), field(2, nanos)], prefix)
}
