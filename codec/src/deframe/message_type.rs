//! Converts the Protobuf type selectors of Glue and Apicurio to Confluent's message indexes.

use colstream_schema::ProtobufSchema;
use foldhash::HashMap;
use prost_reflect::MessageDescriptor;

use crate::{
    CodecError, Result,
    error::excerpt,
    framing::{read_indexes, write_indexes},
    framing_hint::split_type_name,
    varint,
};

/// The encoded indexes of each message type in the root file of a schema.
pub(super) struct MessageTypes {
    /// In Glue's order: by full name, including nested types and map entries, which have no indexes.
    sorted: Vec<Option<Vec<u8>>>,
    /// By full name and by short name, of which a top-level type has precedence.
    by_name: HashMap<Vec<u8>, Vec<u8>>,
    /// The indexes for a message that names no type.
    default: Vec<u8>,
}

impl MessageTypes {
    pub(super) fn new(schema: &ProtobufSchema) -> Self {
        let top_level =
            schema.messages_at(&[0]).into_iter().flat_map(|first| first.parent_file().messages().collect::<Vec<_>>());
        let mut types: Vec<(MessageDescriptor, Vec<usize>)> =
            top_level.enumerate().map(|(index, message)| (message, vec![index])).collect();
        let mut next = 0;
        while let Some((outer, path)) = types.get(next).cloned() {
            let mut index = 0;
            for inner in outer.child_messages() {
                types.push((inner.clone(), [&path[..], &[index]].concat()));
                index += usize::from(!inner.is_map_entry());
            }
            next += 1;
        }
        let mut by_name = HashMap::default();
        for (message, path) in types.iter().filter(|(message, _)| !message.is_map_entry()) {
            by_name.entry(message.name().into()).or_insert_with(|| encode_indexes(path));
            by_name.entry(message.full_name().into()).or_insert_with(|| encode_indexes(path));
        }
        types.sort_by(|(a, _), (b, _)| a.full_name().cmp(b.full_name()));
        Self {
            sorted: types
                .iter()
                .map(|(message, path)| (!message.is_map_entry()).then(|| encode_indexes(path)))
                .collect(),
            by_name,
            default: encode_indexes(&schema.indexes().filter(|_| schema.is_named()).unwrap_or(vec![0])),
        }
    }

    pub(super) fn get_default(&self) -> &[u8] {
        &self.default
    }

    /// Returns the indexes for the type index at the start of `body`, and the value after it.
    pub(super) fn split_glue<'a>(&'a self, body: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
        let (index, len) = varint::read(body)?;
        match usize::try_from(index).ok().and_then(|index| self.sorted.get(index)) {
            Some(Some(indexes)) => Ok((indexes, &body[len..])),
            _ => {
                Err(CodecError::malformed(format_args!("message index {index} matches no message type in the schema")))
            }
        }
    }

    /// Returns the indexes for the type that `header` or the start of `body` names, and the value.
    ///
    /// A serializer can be configured to write Confluent's indexes, the type name, both or neither.
    pub(super) fn split_apicurio<'a>(
        &'a self,
        header: Option<&[u8]>,
        mut body: &'a [u8],
    ) -> Result<(&'a [u8], &'a [u8])> {
        if let Some(name) = header {
            let value =
                split_type_name(body).filter(|(repeated, _)| *repeated == name).map_or(body, |(_, value)| value);
            return Ok((self.find_by_name(name)?, value));
        }
        let mut indexes = &self.default[..];
        // No value starts with these bytes, which would be tags of field 0.
        if split_type_name(body).is_none() && matches!(body, [0..8, ..]) {
            let len = if body[0] == 0 { 1 } else { read_indexes(body)?.1 };
            (indexes, body) = body.split_at(len);
        }
        match split_type_name(body) {
            Some((name, value)) => Ok((self.find_by_name(name)?, value)),
            None => Ok((indexes, body)),
        }
    }

    fn find_by_name(&self, name: &[u8]) -> Result<&[u8]> {
        match self.by_name.get(name) {
            Some(indexes) => Ok(indexes),
            None => Err(CodecError::malformed(format_args!("the schema has no message type {}", excerpt(name)))),
        }
    }
}

fn encode_indexes(indexes: &[usize]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_indexes(indexes, &mut bytes);
    bytes
}
