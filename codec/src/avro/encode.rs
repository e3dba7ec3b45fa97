//! Column encoders for Avro's binary encoding.

use arrow_buffer::{Buffer, ScalarBuffer, i256};
use colstream_schema::{
    Scalar,
    definition::{Definition, Leaf, Type, TypeId},
    json::Json,
};

use super::{from_json, row_encoder::encode_branch_index};
use crate::{
    CodecError, Result, decimal,
    encode::{
        CoercedColumn, CoercedValues, ColumnEncoder, Frame, ValidityPrefix, add_prefix, create_binary_encoder,
        create_bounded_encoder, create_fixed_width_encoder, create_nested_values, create_raw_encoder,
        create_rendered_values, create_sequence_encoder, create_union_encoder, create_varint_encoder,
    },
    time,
    varint::zigzag,
};

const LENGTH_PREFIXED: Frame = Frame::LengthPrefixed(2);

pub(crate) fn is_top_level_bytes(definition: &Definition) -> bool {
    matches!(&definition[definition.root()], Type::Leaf(leaf) if leaf.scalar == Scalar::Binary)
}

/// Converts `text` from Avro's JSON encoding to the binary encoding and appends it to `out`.
pub(crate) fn encode_json_text(definition: &Definition, id: TypeId, text: &str, out: &mut Vec<u8>) -> Result<()> {
    from_json::write(&Json::parse(text).map_err(CodecError::malformed)?, definition, id, out)
}

pub(crate) fn create_encoder(
    definition: &Definition,
    id: TypeId,
    coerced: CoercedColumn,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    let create_child = |id, coerced| create_encoder(definition, id, coerced, ValidityPrefix::default());
    match (&definition[id], coerced.data) {
        (_, CoercedValues::Encoded(values)) => create_raw_encoder(values, prefix),
        (Type::Leaf(leaf), data) => create_leaf_encoder(leaf, data, prefix),
        (Type::Record(record), CoercedValues::Record(fields, _)) => create_sequence_encoder(
            record.fields.iter().zip(fields).map(|(field, coerced)| create_child(field.ty, coerced)).collect(),
            prefix,
        ),
        (ty, CoercedValues::List(offsets, items)) => {
            let item = match (ty, items.data) {
                (Type::Map(key, value), CoercedValues::Record(pair, _)) => create_sequence_encoder(
                    [*key, *value].into_iter().zip(pair).map(|(id, coerced)| create_child(id, coerced)).collect(),
                    ValidityPrefix::default(),
                ),
                (Type::List(item) | Type::Map(_, item), data) => {
                    create_child(*item, CoercedColumn { nulls: items.nulls, data })
                }
                _ => unreachable!("only lists and maps are coerced to lists"),
            };
            create_binary_encoder(create_nested_values(item, Some(offsets.clone())), Frame::Block(offsets), prefix)
        }
        (Type::Union(branches), CoercedValues::Union(coerced_branches)) => {
            let tag = encode_branch_index;
            let null_tag = branches.iter().position(|&branch| definition.is_null(branch)).map_or_default(tag);
            let write = |index: usize, branch, prefix| create_encoder(definition, branches[index], branch, prefix);
            add_prefix(prefix, create_union_encoder(coerced.nulls.as_ref(), null_tag, coerced_branches, tag, write))
        }
        _ => unreachable!("a coerced column matches its wire type"),
    }
}

fn create_leaf_encoder(leaf: &Leaf, data: CoercedValues, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
    match data {
        CoercedValues::Boolean(values) => create_fixed_width_encoder(values, prefix, |value| [value]),
        CoercedValues::Int32(values) | CoercedValues::Enum(values, _) => {
            create_varint_encoder(values, prefix, |value| u64::from(((value << 1) ^ (value >> 31)) as u32))
        }
        CoercedValues::Int64(values) => create_varint_encoder(values, prefix, zigzag),
        CoercedValues::Float32(values) => create_fixed_width_encoder(values, prefix, f32::to_le_bytes),
        CoercedValues::Float64(values) => create_fixed_width_encoder(values, prefix, f64::to_le_bytes),
        CoercedValues::Bytes(values) => create_binary_encoder(Box::new(values), LENGTH_PREFIXED, prefix),
        CoercedValues::Fixed(bytes, size) => create_fixed_encoder(bytes, size, prefix),
        CoercedValues::Decimal128(values) => create_decimal_encoder(values, leaf, prefix),
        CoercedValues::Decimal256(values) => {
            create_wide_decimal_encoder(move |row| values[row], leaf.fixed_size(), prefix)
        }
        CoercedValues::Time(values, unit) => {
            let scalar = leaf.scalar.with_unit(unit);
            let write = move |row: usize, out: &mut Vec<u8>| {
                let mut text = [0; time::MAX_FORMATTED_LEN];
                let len = time::write(values[row], &scalar, &mut text).unwrap_or(0);
                out.extend_from_slice(&text[..len]);
            };
            create_binary_encoder(create_rendered_values(write), LENGTH_PREFIXED, prefix)
        }
        _ => create_sequence_encoder(Vec::new(), prefix),
    }
}

fn create_fixed_encoder(bytes: Buffer, size: usize, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
    create_binary_encoder(
        create_rendered_values(move |row, out| crate::raw::append_prefix::<32>(out, &bytes[row * size..], size)),
        Frame::Unprefixed(None),
        prefix,
    )
}

fn create_decimal_encoder(values: ScalarBuffer<i128>, leaf: &Leaf, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
    let size = leaf.fixed_size();
    let fits_i64 = matches!(leaf.scalar, Scalar::Decimal { precision: ..=18, .. });
    match size {
        None if fits_i64 => create_bounded_encoder(values, prefix, |value, out: &mut [u8; 9]| {
            let value = value as i64;
            let redundant_bytes = ((value ^ (value << 1)) | 1).leading_zeros() as usize / 8;
            out[0] = 2 * (8 - redundant_bytes) as u8;
            out[1..].copy_from_slice(&(value << (8 * redundant_bytes)).to_be_bytes());
            9 - redundant_bytes
        }),
        None => create_bounded_encoder(values, prefix, |value, out: &mut [u8; 17]| {
            let redundant_bytes = ((value ^ (value >> 127)).leading_zeros() as usize - 1) / 8;
            out[0] = 2 * (16 - redundant_bytes) as u8;
            out[1..].copy_from_slice(&(value << (8 * redundant_bytes)).to_be_bytes());
            17 - redundant_bytes
        }),
        Some(size @ 1..=16) => create_bounded_encoder(values, prefix, move |value, out| {
            *out = (value << (8 * (16 - size))).to_be_bytes();
            size
        }),
        _ => create_wide_decimal_encoder(move |row| i256::from_i128(values[row]), size, prefix),
    }
}

fn create_wide_decimal_encoder(
    value: impl Fn(usize) -> i256 + 'static,
    size: Option<usize>,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    create_binary_encoder(
        create_rendered_values(move |row, out| decimal::write_bytes(value(row), size, out)),
        if size.is_some() { Frame::Unprefixed(None) } else { LENGTH_PREFIXED },
        prefix,
    )
}
