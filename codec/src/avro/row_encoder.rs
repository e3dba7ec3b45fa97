//! The row plan for Avro's binary encoding.

use arrow_buffer::i256;
use arrow_schema::{DataType, Fields};
use colstream_schema::definition::{Definition, Leaf, Record, Type, TypeId};

use super::from_json::write_long;
use crate::{
    decimal,
    encode::row::{LeafReader, RecordWriter, Value, ValueWriter, append_items, get_entry_types, get_item_type},
};

pub(crate) fn create_record_writer(definition: &Definition, record: &Record, columns: &Fields) -> Option<RecordWriter> {
    RecordWriter::new(record, columns, |field, data_type| create_writer(definition, field.ty, data_type))
}

fn create_writer(definition: &Definition, id: TypeId, data_type: &DataType) -> Option<ValueWriter> {
    let item = match (&definition[id], data_type) {
        (Type::Leaf(leaf), _) => return create_leaf_writer(leaf, data_type),
        (Type::Record(record), DataType::Struct(columns)) => {
            return create_record_writer(definition, record, columns).map(Into::into);
        }
        (Type::Record(_), _) => return None,
        (Type::Union(branches), _) => {
            let create_branch = |index: usize, data_type: &DataType| {
                Some(create_writer(definition, branches[index], data_type)?.with_prefix(&encode_branch_index(index)))
            };
            return ValueWriter::for_union(definition, branches, data_type, create_branch, encode_branch_index);
        }
        (&Type::List(item), _) => create_writer(definition, item, get_item_type(data_type)?)?,
        (&Type::Map(key, value), _) => {
            let [key_type, value_type] = get_entry_types(data_type)?;
            let sides = [create_writer(definition, key, key_type)?, create_writer(definition, value, value_type)?];
            RecordWriter::from_writers(sides).into()
        }
    };
    Some(item.into_lists(|items, out| {
        if !items.is_empty() {
            write_long(items.len() as i64, out);
        }
        append_items(items, out);
        out.push(0);
    }))
}

pub(super) fn encode_branch_index(index: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_long(index as i64, &mut bytes);
    bytes
}

fn create_leaf_writer(leaf: &Leaf, data_type: &DataType) -> Option<ValueWriter> {
    let reader = LeafReader::new(leaf, data_type).filter(|_| !leaf.representation.is_text())?;
    let size = leaf.fixed_size();
    Some(ValueWriter::for_leaf(
        reader,
        #[inline(always)]
        move |value, out| {
            match value {
                Value::Boolean(value) => out.push(value.into()),
                Value::Integer(value) => write_long(value, out),
                Value::Symbol(index, _) => write_long(index.into(), out),
                Value::Float32(value) => out.extend_from_slice(&value.to_le_bytes()),
                Value::Float64(value) => out.extend_from_slice(&value.to_le_bytes()),
                Value::Decimal(value) if size.is_some() => decimal::write_bytes(i256::from_i128(value), size, out),
                Value::Decimal(value) => {
                    let start = out.len();
                    out.push(0);
                    decimal::write_bytes(i256::from_i128(value), None, out);
                    out[start] = 2 * (out.len() - start - 1) as u8;
                }
                Value::Bytes(bytes) => {
                    if size.is_none() {
                        write_long(bytes.len() as i64, out);
                    }
                    out.extend_from_slice(bytes);
                }
            }
            Some(())
        },
    ))
}
