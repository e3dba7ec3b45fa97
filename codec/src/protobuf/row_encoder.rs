//! The row plan for Protobuf.

use std::collections::HashMap;

use arrow_schema::{DataType, Fields};
use colstream_schema::{
    definition::{Definition, Record, Type, TypeId},
    prost_reflect::{Kind, MessageDescriptor},
};

use super::{
    FieldDeclaration,
    encode::{encode_tag, split_ticks},
    wire,
};
use crate::{
    encode::row::{LeafReader, RecordWriter, Value, ValueWriter, append_items, get_entry_types, get_item_type},
    varint::{self, zigzag},
};

pub(crate) fn create_record_writer(
    definition: &Definition,
    descriptor: &MessageDescriptor,
    record: &Record,
    columns: &Fields,
) -> Option<RecordWriter> {
    let mut writer = RecordWriter::new(record, columns, |field, data_type| {
        Target::new(definition, descriptor, field.number?)?.create_field_writer(field.ty, data_type)
    })?;
    writer.fields.sort_by_key(|&(index, _)| record.fields[index].number);
    let mut oneofs = HashMap::<_, Vec<_>>::new();
    for (index, field) in record.fields.iter().enumerate() {
        if let Some(name) = FieldDeclaration::from_descriptor(descriptor, field.number).oneof {
            oneofs.entry(name).or_default().push(index);
        }
    }
    Some(RecordWriter { oneofs: oneofs.into_values().collect(), ..writer })
}

/// The field that is being planned.
struct Target<'a> {
    definition: &'a Definition,
    number: u32,
    declared: FieldDeclaration,
}

impl<'a> Target<'a> {
    fn new(definition: &'a Definition, parent: &MessageDescriptor, number: u32) -> Option<Self> {
        let declared = FieldDeclaration::from_descriptor(parent, Some(number));
        (!declared.is_group).then_some(Self { definition, number, declared })
    }

    fn create_field_writer(&self, id: TypeId, data_type: &DataType) -> Option<ValueWriter> {
        let tag = encode_tag(self.number, wire::LENGTH_DELIMITED);
        let item = match &self.definition[id] {
            Type::Union(branches) => {
                let create_branch = |index: usize, data_type: &DataType| self.create_tagged(branches[index], data_type);
                return ValueWriter::for_union(self.definition, branches, data_type, create_branch, |_| Vec::new());
            }
            &Type::List(item) if self.declared.is_packed => {
                let item = self.create_scalar(item, get_item_type(data_type)?, None)?;
                return Some(item.into_lists(move |items, out| {
                    if !items.is_empty() {
                        out.extend_from_slice(&tag);
                        varint::write(items.iter().map(Vec::len).sum::<usize>() as u64, out);
                        append_items(items, out);
                    }
                }));
            }
            &Type::List(item) => self.create_tagged(item, get_item_type(data_type)?)?,
            &Type::Map(key, value) => {
                let (entry, [key_type, value_type]) = (self.declared.kind.as_message()?, get_entry_types(data_type)?);
                let create_side =
                    |number, id, data_type| Self::new(self.definition, entry, number)?.create_tagged(id, data_type);
                let sides = [create_side(1, key, key_type)?, create_side(2, value, value_type)?];
                add_length(RecordWriter::from_writers(sides).into()).with_prefix(&tag)
            }
            _ if self.declared.is_required || self.declared.kind.as_message().is_some() => {
                return self.create_tagged(id, data_type);
            }
            _ => return self.create_scalar(id, data_type, Some(self.encode_tag())),
        };
        Some(item.into_lists(append_items))
    }

    fn encode_tag(&self) -> Vec<u8> {
        encode_tag(self.number, wire::from_kind(&self.declared.kind, false))
    }

    /// Creates a writer of the tag and the value, even if that is zero.
    fn create_tagged(&self, id: TypeId, data_type: &DataType) -> Option<ValueWriter> {
        let writer = match (self.declared.kind.as_message(), &self.definition[id], data_type) {
            (None, ..) => self.create_scalar(id, data_type, None)?,
            (Some(message), Type::Record(record), DataType::Struct(columns)) => {
                add_length(create_record_writer(self.definition, message, record, columns)?.into())
            }
            (Some(message), Type::Leaf(leaf), _) if leaf.has_unspecified_unit() => {
                add_length(create_time_writer(LeafReader::new(leaf, data_type)?, message.name() == "Duration")?)
            }
            (Some(wrapper), Type::Leaf(_), _) if wrapper.name().ends_with("Value") && wrapper.fields().len() == 1 => {
                add_length(Self::new(self.definition, wrapper, 1)?.create_field_writer(id, data_type)?)
            }
            _ => return None,
        };
        Some(writer.with_prefix(&self.encode_tag()))
    }

    /// With `implicit_tag`, the writer omits a zero and writes that tag before any other value.
    fn create_scalar(&self, id: TypeId, data_type: &DataType, implicit_tag: Option<Vec<u8>>) -> Option<ValueWriter> {
        let Type::Leaf(leaf) = &self.definition[id] else { return None };
        let reader = LeafReader::new(leaf, data_type)?;
        let is_zigzag = matches!(self.declared.kind, Kind::Sint32 | Kind::Sint64);
        let wire_type = wire::from_kind(&self.declared.kind, false);
        Some(ValueWriter::for_leaf(
            reader,
            #[inline(always)]
            move |value, out| {
                let (bits, bytes) = match value {
                    Value::Boolean(value) => (value.into(), &[][..]),
                    Value::Integer(value) => (if is_zigzag { zigzag(value) } else { value as u64 }, &[][..]),
                    Value::Symbol(number, _) => (i64::from(number) as u64, &[][..]),
                    Value::Float32(value) => (value.to_bits().into(), &[][..]),
                    Value::Float64(value) => (value.to_bits(), &[][..]),
                    Value::Bytes(bytes) => (bytes.len() as u64, bytes),
                    Value::Decimal(_) => return None,
                };
                match &implicit_tag {
                    Some(_) if bits == 0 => return Some(()),
                    Some(tag) => tag.iter().for_each(|&byte| out.push(byte)),
                    None => {}
                }
                match wire_type {
                    wire::FIXED32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
                    wire::FIXED64 => out.extend_from_slice(&bits.to_le_bytes()),
                    _ => varint::write(bits, out),
                }
                if !bytes.is_empty() {
                    out.extend_from_slice(bytes);
                }
                Some(())
            },
        ))
    }
}

fn create_time_writer(reader: LeafReader, is_duration: bool) -> Option<ValueWriter> {
    let unit = reader.get_integer_type()?.unit()?;
    Some(ValueWriter::for_leaf(reader, move |value, out| {
        let Value::Integer(ticks) = value else { return None };
        let (seconds, nanos) = split_ticks(ticks, unit, is_duration);
        for (tag, value) in [(1 << 3, seconds), (2 << 3, nanos)].into_iter().filter(|&(_, value)| value != 0) {
            out.push(tag);
            varint::write(value as u64, out);
        }
        Some(())
    }))
}

fn add_length(content: ValueWriter) -> ValueWriter {
    content.with_frame(&[0], set_length)
}

/// Replaces the placeholder byte at `start` with the length of what follows it.
fn set_length(out: &mut Vec<u8>, start: usize) {
    match out.len() - start - 1 {
        len @ ..0x80 => out[start] = len as u8,
        len => {
            let mut prefix = Vec::new();
            varint::write(len as u64, &mut prefix);
            out.splice(start..=start, prefix);
        }
    }
}
