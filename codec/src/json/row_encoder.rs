//! The row plan for JSON.

use arrow_buffer::i256;
use arrow_schema::{DataType, Fields};
use colstream_schema::{
    Scalar,
    definition::{Definition, Leaf, Record, Representation, Type, TypeId},
};

use super::{
    encode::{Style, format_key, get_short_scale, write_base64},
    text::{INTEGER_BUFFER_LEN, write_bounded_float, write_integer, write_short_decimal, write_string, write_time},
};
use crate::{
    decimal,
    encode::row::{
        LeafReader, RecordWriter, Value, ValueWriter, append_items, enclose, get_entry_types, get_item_type,
    },
    raw::append_prefix,
};

pub(crate) fn create_record_writer(
    definition: &Definition,
    style: Style,
    record: &Record,
    columns: &Fields,
) -> Option<RecordWriter> {
    let fields = RecordWriter::new(record, columns, |field, data_type| {
        let writer = create_writer(definition, style, field.ty, data_type)?.with_prefix(&format_key(field));
        Some(if field.omits_null && writer.accepts_null() { writer.with_null_bytes(b"") } else { writer })
    })?;
    Some(RecordWriter { brackets: Some(*b"{}"), ..fields })
}

fn create_writer(definition: &Definition, style: Style, id: TypeId, data_type: &DataType) -> Option<ValueWriter> {
    let create = |id, data_type: &DataType| create_writer(definition, style, id, data_type);
    let (item, brackets) = match (&definition[id], data_type) {
        (Type::Leaf(leaf), _) => return create_leaf_writer(leaf, style, data_type),
        (Type::Record(record), DataType::Struct(columns)) => {
            return create_record_writer(definition, style, record, columns).map(Into::into);
        }
        (Type::Union(branches), _) => {
            let create_branch = |index: usize, data_type: &DataType| create(branches[index], data_type);
            return ValueWriter::for_union(definition, branches, data_type, create_branch, |_| b"null".to_vec());
        }
        (&Type::List(item), _) => (create(item, get_item_type(data_type)?)?.with_prefix(b","), *b"[]"),
        (&Type::Map(key, value), _) if matches!(&definition[key], Type::Leaf(leaf) if leaf.scalar.is_text()) => {
            let [key_type, value_type] = get_entry_types(data_type)?;
            let sides = [create(key, key_type)?.with_prefix(b","), create(value, value_type)?.with_prefix(b":")];
            (RecordWriter::from_writers(sides).into(), *b"{}")
        }
        _ => return None,
    };
    Some(item.into_lists(move |items, out| {
        let start = out.len();
        append_items(items, out);
        enclose(out, start, brackets);
    }))
}

fn create_leaf_writer(leaf: &Leaf, style: Style, data_type: &DataType) -> Option<ValueWriter> {
    let reader = LeafReader::new(leaf, data_type).filter(|_| leaf.representation != Representation::Base64)?;
    let time_type =
        reader.get_integer_type().filter(|_| style.is_time_text(leaf) || leaf.has_unspecified_unit()).cloned();
    let (scalar, short_scale) = (leaf.scalar.clone(), get_short_scale(leaf));
    Some(ValueWriter::for_leaf(
        reader,
        #[inline(always)]
        move |value, out| {
            let mut text = [0; INTEGER_BUFFER_LEN];
            let len = match value {
                Value::Integer(ticks) if let Some(scalar) = &time_type => write_time(ticks, scalar, true, &mut text),
                Value::Integer(value) => write_integer(value.unsigned_abs(), value < 0, &mut text),
                Value::Float32(value) => write_bounded_float(value, true, &mut text),
                Value::Float64(value) => write_bounded_float(value, true, &mut text),
                Value::Decimal(value) if let Some(scale) = short_scale => {
                    write_short_decimal(value as i64, scale, &mut text)
                }
                value => return write_long_value(value, &scalar, out),
            };
            append_prefix::<INTEGER_BUFFER_LEN>(out, &text, len);
            Some(())
        },
    ))
}

#[inline(always)]
fn write_long_value(value: Value<'_>, scalar: &Scalar, out: &mut Vec<u8>) -> Option<()> {
    match (value, scalar) {
        (Value::Boolean(value), _) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        (Value::Decimal(value), &Scalar::Decimal { scale, .. }) => {
            decimal::write_text(i256::from_i128(value), scale, out)
        }
        (Value::Symbol(_, text), _) | (Value::Bytes(text), Scalar::Text) => write_string(text, out),
        (Value::Bytes(bytes), _) => {
            out.push(b'"');
            write_base64(bytes, out);
            out.push(b'"');
        }
        _ => return None,
    }
    Some(())
}
