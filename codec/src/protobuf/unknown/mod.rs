//! Moves fields between Protobuf messages and the column `__unknown`, where each is the base64 of its tags and values.

mod extract;
mod restore;

use colstream_schema::prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor};
pub(super) use extract::Extractor;
pub(crate) use restore::restore;

use super::wire;
use crate::{CodecError, Result, limits::MAX_DEPTH, unknown::PathStep, varint};

/// One field of a message, as it is on the wire.
struct WireField<'a> {
    number: u32,
    wire_type: u8,
    /// The bytes of the field, including its tag.
    encoded: &'a [u8],
    /// The content of a length-delimited field or of a group.
    content: &'a [u8],
}

/// Reads the first field and advances `bytes` past it.
fn read_field<'a>(bytes: &mut &'a [u8], depth: usize) -> Result<WireField<'a>> {
    let truncated = || CodecError::malformed("a field extends past the end of its message");
    let (tag, tag_len) = varint::read(bytes)?;
    let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0);
    let number = number.ok_or_else(|| CodecError::malformed(format_args!("invalid field number {}", tag >> 3)))?;
    let wire_type = tag as u8 & 7;
    let mut rest = &bytes[tag_len..];
    let content_len = match wire_type {
        wire::VARINT => varint::read(rest)?.1,
        wire::FIXED64 => 8,
        wire::FIXED32 => 4,
        wire::END_GROUP => 0,
        wire::LENGTH_DELIMITED => {
            let (len, prefix_len) = varint::read(rest)?;
            rest = &rest[prefix_len..];
            usize::try_from(len).map_err(|_| truncated())?
        }
        wire::START_GROUP if depth >= MAX_DEPTH => return Err(CodecError::too_deep()),
        wire::START_GROUP => {
            let mut inner = rest;
            loop {
                let content_len = rest.len() - inner.len();
                if read_field(&mut inner, depth + 1)?.wire_type == wire::END_GROUP {
                    let encoded = bytes.split_off(..bytes.len() - inner.len()).ok_or_else(truncated)?;
                    return Ok(WireField { number, wire_type, encoded, content: &rest[..content_len] });
                }
            }
        }
        _ => return Err(CodecError::malformed(format_args!("invalid wire type {wire_type}"))),
    };
    let content = rest.split_off(..content_len).ok_or_else(truncated)?;
    let encoded = bytes.split_off(..bytes.len() - rest.len()).ok_or_else(truncated)?;
    Ok(WireField { number, wire_type, encoded, content })
}

/// A declared field whose values are messages.
#[derive(Clone)]
struct MessageField {
    name: String,
    descriptor: MessageDescriptor,
    is_repeated: bool,
}

impl MessageField {
    fn find(parent: &MessageDescriptor, number: u32) -> Option<Self> {
        let (name, kind, is_repeated) = if let Some(field) = parent.get_field(number) {
            (field.name().to_owned(), field.kind(), field.is_list() || field.is_map())
        } else {
            let extension = parent.get_extension(number)?;
            (extension.name().to_owned(), extension.kind(), extension.is_list())
        };
        let Kind::Message(descriptor) = kind else { return None };
        Some(Self { name, descriptor, is_repeated })
    }

    /// Returns the `value` field of an `Any`, if the schema declares the type in its type URL.
    fn find_packed(any: &MessageDescriptor, message: &[u8]) -> Option<Self> {
        let decoded = DynamicMessage::decode(any.clone(), message).ok()?;
        let type_url = decoded.get_field_by_number(1)?;
        let descriptor = any.parent_pool().get_message_by_name(type_url.as_str()?.rsplit_once('/')?.1)?;
        Some(Self { name: "value".to_owned(), descriptor, is_repeated: false })
    }

    /// Returns the path step to the value at `index`, whose bytes are `content`. Map entries use their key, because
    /// their order may change.
    fn item_step(&self, index: usize, content: &[u8]) -> Result<Option<PathStep>> {
        if !self.descriptor.is_map_entry() {
            return Ok(self.is_repeated.then_some(PathStep::Index(index)));
        }
        let entry =
            DynamicMessage::decode(self.descriptor.clone(), content).map_err(CodecError::from_malformed_input)?;
        let key = match entry.get_field(&self.descriptor.map_entry_key_field()).into_owned().into_map_key() {
            Some(MapKey::String(key)) => key,
            Some(MapKey::Bool(key)) => key.to_string(),
            Some(MapKey::I32(key)) => key.to_string(),
            Some(MapKey::I64(key)) => key.to_string(),
            Some(MapKey::U32(key)) => key.to_string(),
            Some(MapKey::U64(key)) => key.to_string(),
            None => String::new(),
        };
        Ok(Some(PathStep::Name(key.into())))
    }
}

const ANY: &str = "google.protobuf.Any";
const ANY_VALUE_NUMBER: u32 = 2;

/// Counts the values of each repeated field of one message.
#[derive(Default)]
struct ItemCounter(Vec<(u32, usize)>);

impl ItemCounter {
    fn next_index(&mut self, number: u32) -> usize {
        if let Some((_, count)) = self.0.iter_mut().find(|(field_number, _)| *field_number == number) {
            *count += 1;
            return *count - 1;
        }
        self.0.push((number, 1));
        0
    }
}
