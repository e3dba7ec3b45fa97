//! Appends unknown fields to the encoded messages that they came from.

use base64::{Engine, prelude::BASE64_STANDARD};
use colstream_schema::prost_reflect::MessageDescriptor;
use foldhash::{HashMap, HashSet};

use super::{ANY, ANY_VALUE_NUMBER, ItemCounter, MessageField, WireField, read_field, wire};
use crate::{
    Result,
    protobuf::FieldDeclaration,
    unknown::{Children, PathStep, UnknownField},
    varint,
};

/// Appends `message` with `fields` inserted. `depth` is the length of the path to the message.
pub(crate) fn restore(
    descriptor: &MessageDescriptor,
    message: &[u8],
    fields: &[UnknownField<'_>],
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut children = Children::new(fields, depth)?;
    let mut rest = message;
    // For each repeated field, the unknown fields within its items.
    let mut items = HashMap::default();
    let mut counter = ItemCounter::default();
    let mut present_numbers = HashSet::default();
    while !rest.is_empty() {
        let wire_field = read_field(&mut rest, 0)?;
        let number = wire_field.number;
        present_numbers.insert(number);
        let field = if descriptor.full_name() == ANY && number == ANY_VALUE_NUMBER {
            MessageField::find_packed(descriptor, message)
        } else {
            MessageField::find(descriptor, number)
        };
        let Some(field) = field else {
            out.extend_from_slice(wire_field.encoded);
            continue;
        };
        let mut inside = children.take(&PathStep::Name(field.name.clone().into()));
        let mut child_depth = depth + 1;
        if field.is_repeated {
            if let Some(within_items) = inside {
                items.insert(number, Children::new(within_items, child_depth)?);
            }
            let index = counter.next_index(number);
            inside = match items.get_mut(&number) {
                Some(items) => field.item_step(index, wire_field.content)?.and_then(|step| items.take(&step)),
                None => None,
            };
            child_depth += 1;
        }
        match inside {
            Some(inside) => {
                let mut content = Vec::new();
                restore(&field.descriptor, wire_field.content, inside, child_depth, &mut content)?;
                write_nested(&wire_field, &content, out);
            }
            None => out.extend_from_slice(wire_field.encoded),
        }
    }
    if let Some(remaining) = items.into_values().flat_map(Children::into_remaining).next() {
        return Err(remaining?.1.reject("the row has no such item"));
    }
    for remaining in children.into_remaining() {
        let (step, field) = remaining?;
        let &PathStep::Number(number) = step else { return Err(field.reject("its path has no field number")) };
        if present_numbers.contains(&number) {
            return Err(field.reject("the row already has a value for that field number"));
        }
        out.extend(decode_field(descriptor, number, field)?);
    }
    Ok(())
}

fn write_nested(field: &WireField<'_>, content: &[u8], out: &mut Vec<u8>) {
    let tag = |wire_type: u8| u64::from(field.number) << 3 | u64::from(wire_type);
    varint::write(tag(field.wire_type), out);
    if field.wire_type == wire::LENGTH_DELIMITED {
        varint::write(content.len() as u64, out);
    }
    out.extend_from_slice(content);
    if field.wire_type == wire::START_GROUP {
        varint::write(tag(wire::END_GROUP), out);
    }
}

/// Decodes the wire bytes of `field`, and validates that they are well-formed values of field `number`.
fn decode_field(descriptor: &MessageDescriptor, number: u32, field: &UnknownField<'_>) -> Result<Vec<u8>> {
    let invalid = || field.reject(format_args!("the value is not base64-encoded wire data of field number {number}"));
    let text: String = serde_json::from_slice(field.value).map_err(|_| invalid())?;
    let bytes = BASE64_STANDARD.decode(text).map_err(|_| invalid())?;
    let is_declared = descriptor.get_field(number).is_some() || descriptor.get_extension(number).is_some();
    let declared = is_declared.then(|| FieldDeclaration::from_descriptor(descriptor, Some(number)));
    let is_list = descriptor.get_field(number).is_some_and(|field| field.is_list());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let value = read_field(&mut rest, 0).map_err(|_| invalid())?;
        if value.number != number || value.wire_type == wire::END_GROUP {
            return Err(invalid());
        }
        if let Some(declared) = &declared
            && value.wire_type != wire::from_kind(&declared.kind, declared.is_group)
            && !(is_list && value.wire_type == wire::LENGTH_DELIMITED)
        {
            return Err(field.reject("the schema declares that field number with another type"));
        }
    }
    Ok(bytes)
}
