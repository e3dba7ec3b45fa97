//! Row-by-row Avro decoder. It is the reference implementation for the tile decoder, and produces all error details.

use colstream_schema::big_decimal::BigDecimal;

use super::{
    node::{Leaf, Node, Record},
    reader::Reader,
    to_json,
};
use crate::{
    CodecError, Result,
    column::{Builder, NO_MEMBER, Number},
    time,
};

/// Appends one value to `builder`. Leaves and nullable leaves are decoded inline.
#[inline(always)]
pub(super) fn read(mut node: &Node, reader: &mut Reader<'_>, builder: &mut Builder) -> Result<()> {
    if let Node::Union(branches) = node {
        let start = reader.position;
        node = reader.read_index(branches, "branches").map_err(|error| error.at_byte(start))?.1;
    }
    let start = reader.position;
    match node {
        Node::Leaf(leaf) => read_leaf(leaf, reader, builder),
        Node::Null => {
            builder.push_null();
            Ok(())
        }
        Node::Record(record) => read_record(record, reader, builder),
        _ => read_nested(node, reader, builder),
    }
    .map_err(|error| error.at_byte(start))
}

#[inline(never)]
pub(super) fn read_any(node: &Node, reader: &mut Reader<'_>, builder: &mut Builder) -> Result<()> {
    read(node, reader, builder)
}

#[inline(never)]
fn read_nested(node: &Node, reader: &mut Reader<'_>, builder: &mut Builder) -> Result<()> {
    match node {
        Node::List { item, item_type } => read_items(item, reader.types.is_empty(*item_type), false, reader, builder),
        Node::Map { entry, .. } => read_items(entry, false, true, reader, builder),
        Node::Member(index, member) => read(member, reader, builder.push_member(*index)),
        Node::NoMember(id) => {
            builder.union().tags.push(NO_MEMBER);
            reader.skip(*id, 0)
        }
        Node::Text(id) => builder.push_bytes(&to_json::read_as_json(reader, *id)?),
        Node::FormattedFloat { is_double: true, convert } => {
            convert.push(Number::Float(f64::from_le_bytes(reader.read_array()?)), builder)
        }
        Node::FormattedFloat { convert, .. } => {
            convert.push(Number::Float(f32::from_le_bytes(reader.read_array()?).into()), builder)
        }
        Node::DecimalRecord { is_scale_first, convert } => {
            let value = if *is_scale_first {
                BigDecimal { scale: reader.read_int()?, unscaled: reader.read_length_prefixed()? }
            } else {
                BigDecimal { unscaled: reader.read_length_prefixed()?, scale: reader.read_int()? }
            };
            convert.push_big_decimal(value, builder)
        }
        Node::Reject(reason) => Err(CodecError::malformed(format_args!(
            "the union branch is incompatible with the reader schema: {reason}"
        ))),
        Node::Null | Node::Leaf(_) | Node::Record(_) | Node::Union(_) => {
            unreachable!("`read` handles these nodes, and unions do not nest")
        }
    }
}

#[inline(never)]
pub(super) fn read_record(record: &Record, reader: &mut Reader<'_>, builder: &mut Builder) -> Result<()> {
    let columns = builder.push_structs(1);
    for field in &record.fields {
        match &field.target {
            Some((column, node)) => read(node, reader, &mut columns[*column]),
            None => reader.skip(field.ty, 0),
        }
        .map_err(|error| if field.name.is_empty() { error } else { error.in_field(&field.name) })?;
    }
    for (column, literal) in &record.missing {
        columns[*column].push_literal(literal)?;
    }
    Ok(())
}

fn read_items(
    item: &Node,
    are_zero_sized: bool,
    is_map: bool,
    reader: &mut Reader<'_>,
    builder: &mut Builder,
) -> Result<()> {
    let list = builder.list();
    let mut index = 0;
    while let count @ 1.. = reader.read_block_count(are_zero_sized)? {
        list.check_capacity(count)?;
        let float_count = read_floats(item, count, reader, &mut list.items);
        index += float_count;
        for _ in float_count..count {
            let rest = reader.remaining_bytes();
            let types = reader.types;
            read(item, reader, &mut list.items).map_err(|error| {
                match Reader::new(rest, types).read_length_prefixed() {
                    Ok(key) if is_map && key.len() < 100 => error.in_item(String::from_utf8_lossy(key)),
                    _ => error.in_item(index),
                }
            })?;
            index += 1;
        }
    }
    list.finish_row();
    Ok(())
}

/// If `item` is a float, copies as many of `max_count` items as the message has, and returns their count.
fn read_floats(item: &Node, max_count: usize, reader: &mut Reader<'_>, items: &mut Builder) -> usize {
    let width = match item {
        Node::Leaf(Leaf::Float) => 4,
        Node::Leaf(Leaf::Double) => 8,
        _ => return 0,
    };
    let count = max_count.min(reader.remaining_len() / width);
    items.extend_from_le_bytes(&reader.remaining_bytes()[..count * width]);
    reader.position += count * width;
    count
}

#[inline(always)]
fn read_leaf(leaf: &Leaf, reader: &mut Reader<'_>, builder: &mut Builder) -> Result<()> {
    match leaf {
        Leaf::Boolean => builder.push_bits(reader.read_boolean()?.into()),
        Leaf::Int => builder.push_bits(reader.read_int()?.into()),
        Leaf::Long => builder.push_bits(reader.read_long()?),
        Leaf::Float => builder.push_bits(i32::from_le_bytes(reader.read_array()?).into()),
        Leaf::Double => builder.push_bits(i64::from_le_bytes(reader.read_array()?)),
        Leaf::LengthPrefixed => {
            let rest = reader.remaining_bytes();
            let value = reader.read_length_prefixed()?;
            builder.push_prefix(&rest[rest.len() - reader.remaining_len() - value.len()..], value.len())?;
        }
        _ => read_rare_leaf(leaf, reader, builder)?,
    }
    Ok(())
}

#[inline(never)]
fn read_rare_leaf(leaf: &Leaf, reader: &mut Reader<'_>, builder: &mut Builder) -> Result<()> {
    match leaf {
        Leaf::Fixed(size) => builder.push_bytes(reader.take(*size)?),
        Leaf::Enum(symbols) => {
            let (index, span) = reader.read_index(symbols.spans(), "symbols")?;
            let unresolved_symbol = || {
                CodecError::malformed(format_args!(
                    "writer enum symbol {index} is not in the reader schema, and the reader enum has no default"
                ))
            };
            builder
                .push_prefix(symbols.text.get(span.start as usize..).ok_or_else(unresolved_symbol)?, span.len as usize)
        }
        Leaf::Integer { is_long: true, convert } => convert.push_integer(reader.read_long()?, builder),
        Leaf::Integer { convert, .. } => convert.push_integer(reader.read_int()?.into(), builder),
        Leaf::FloatAsDouble => {
            reader.read_array().map(|bytes| builder.push_bits(f64::from(f32::from_le_bytes(bytes)).to_bits() as i64))
        }
        Leaf::Decimal { size, convert } => {
            let bytes = if let Some(size) = size { reader.take(*size)? } else { reader.read_length_prefixed()? };
            convert.push_big_endian(bytes, builder)
        }
        Leaf::Time(scalar) => time::parse(reader.read_length_prefixed()?, scalar).map(|ticks| builder.push_bits(ticks)),
        Leaf::Boolean | Leaf::Int | Leaf::Long | Leaf::Float | Leaf::Double | Leaf::LengthPrefixed => {
            unreachable!("`read_leaf` handles these leaves")
        }
    }
}
