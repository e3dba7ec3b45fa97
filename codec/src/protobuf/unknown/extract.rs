//! Extracts the unknown fields of a message. It runs only for tiles in which the decoder has detected some.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use colstream_schema::prost_reflect::MessageDescriptor;
use foldhash::HashMap;

use super::{ANY, ANY_VALUE_NUMBER, ItemCounter, MessageField, WireField, read_field};
use crate::{
    CodecError, Result,
    limits::MAX_DEPTH,
    unknown::{FieldPath, PathStep, Scope, UNDECLARED, UnknownColumn, UnknownFields},
};

/// The message types reachable from a root message type, which is at index 0.
pub(crate) struct Extractor {
    types: Vec<MessageType>,
    type_indexes: HashMap<String, usize>,
}

struct MessageType {
    descriptor: MessageDescriptor,
    /// Whether it is an `Any` whose packed message is shown as JSON text.
    is_any: bool,
    /// Every declared field number. A message-typed field has the index of its type.
    fields: HashMap<u32, Option<(MessageField, usize)>>,
    /// The index of the `oneof` of each field number that is in one with other fields.
    oneof_indexes: HashMap<u32, usize>,
}

/// A linked list of the ancestors of a nested message. It is formatted as a path only if that message has an unknown
/// field.
struct Parent<'a> {
    ancestor: Option<&'a Self>,
    field: &'a MessageField,
    index: usize,
    content: &'a [u8],
}

/// The unknown fields of one whole message, each with its tag.
struct UnknownFieldList<'a> {
    fields: Vec<(FieldPath, &'a [u8])>,
    scope: Scope,
    path_bytes: usize,
    message_len: usize,
    /// A stack of the nested messages that are not yet visited, each with its field number.
    occurrences: Vec<(u32, &'a [u8])>,
}

/// The member of a `oneof` that was set last.
#[derive(Clone, Copy, Default)]
struct OneofCase {
    number: u32,
    /// The height of the occurrence stack when it replaced another member.
    first_occurrence: usize,
}

impl Extractor {
    /// With `unpacks_any`, the messages inside an `Any` are searched too.
    pub(crate) fn new(root: &MessageDescriptor, unpacks_any: bool) -> Self {
        let mut extractor = Self { types: Vec::new(), type_indexes: HashMap::default() };
        extractor.register(root.clone());
        let mut index = 0;
        while let Some(descriptor) = extractor.types.get(index).map(|message| message.descriptor.clone()) {
            let numbers = descriptor.fields().map(|field| field.number());
            for number in numbers.chain(descriptor.extensions().map(|extension| extension.number())) {
                let field = MessageField::find(&descriptor, number);
                let child = field.map(|field| (field.clone(), extractor.register(field.descriptor)));
                extractor.types[index].fields.insert(number, child);
            }
            if unpacks_any && descriptor.full_name() == ANY {
                extractor.types[index].is_any = true;
                root.parent_pool().all_messages().for_each(|packed| _ = extractor.register(packed));
            }
            index += 1;
        }
        extractor
    }

    fn register(&mut self, descriptor: MessageDescriptor) -> usize {
        *self.type_indexes.entry(descriptor.full_name().to_owned()).or_insert_with(|| {
            let mut oneof_indexes = HashMap::default();
            for (index, oneof) in descriptor.oneofs().filter(|oneof| oneof.fields().len() > 1).enumerate() {
                oneof_indexes.extend(oneof.fields().map(|field| (field.number(), index)));
            }
            self.types.push(MessageType { descriptor, is_any: false, fields: HashMap::default(), oneof_indexes });
            self.types.len() - 1
        })
    }

    /// Adds the unknown fields of `message` to the current row of `column`, or rejects them.
    pub(crate) fn extract(&self, message: &[u8], policy: UnknownFields, column: &mut UnknownColumn) -> Result<()> {
        let mut found = UnknownFieldList {
            fields: Vec::new(),
            scope: column.scope,
            path_bytes: 0,
            message_len: message.len(),
            occurrences: vec![(0, message)],
        };
        self.visit(0, 0..1, None, 0, &mut found)?;
        if let (UnknownFields::Fail, Some((path, _))) = (policy, found.fields.first()) {
            return Err(CodecError::malformed(UNDECLARED).in_field(&String::from_utf8_lossy(path.as_bytes())));
        }
        found.fields.sort_by(|(a, _), (b, _)| a.as_bytes().cmp(b.as_bytes()));
        for group in found.fields.chunk_by(|(a, _), (b, _)| a.as_bytes() == b.as_bytes()) {
            let encoded: Vec<u8> = group.iter().flat_map(|(_, encoded)| *encoded).copied().collect();
            column.push(&group[0].0, message.len(), |out| {
                out.push(b'"');
                out.extend_from_slice(BASE64_STANDARD.encode(encoded).as_bytes());
                out.push(b'"');
            })?;
        }
        Ok(())
    }

    /// Visits one message, which consists of `found.occurrences[occurrences]`.
    ///
    /// As in the decoder, the occurrences of a singular field merge, and a member of a `oneof` discards earlier members.
    fn visit(
        &self,
        type_index: usize,
        occurrences: Range<usize>,
        parent: Option<&Parent<'_>>,
        depth: usize,
        found: &mut UnknownFieldList<'_>,
    ) -> Result<()> {
        if depth >= MAX_DEPTH {
            return Err(CodecError::too_deep());
        }
        let message_type = &self.types[type_index];
        let stack_base = found.occurrences.len();
        let mut counter = ItemCounter::default();
        let mut cases: Vec<OneofCase> = Vec::new();
        for occurrence in occurrences {
            let mut rest = found.occurrences[occurrence].1;
            let packed =
                message_type.is_any.then(|| MessageField::find_packed(&message_type.descriptor, rest)).flatten();
            let packed = packed.map(|field| (field.clone(), self.type_indexes[field.descriptor.full_name()]));
            while !rest.is_empty() {
                let WireField { number, encoded, content, .. } = read_field(&mut rest, depth)?;
                let Some(declared) = message_type.fields.get(&number) else {
                    let mut path = FieldPath::default();
                    path.reset(found.scope);
                    write_path(parent, &mut path)?;
                    path.push_number(number);
                    found.path_bytes += path.len();
                    UnknownColumn::check_row_size(found.path_bytes, found.message_len)?;
                    found.fields.push((path, encoded));
                    continue;
                };
                let stack_top = found.occurrences.len();
                if let Some(&oneof) = message_type.oneof_indexes.get(&number) {
                    cases.resize(cases.len().max(oneof + 1), OneofCase::default());
                    if cases[oneof].number != number {
                        cases[oneof] = OneofCase { number, first_occurrence: stack_top };
                    }
                }
                let packed = packed.as_ref().filter(|_| number == ANY_VALUE_NUMBER);
                let Some((field, child_type)) = declared.as_ref().or(packed) else { continue };
                found.occurrences.push((number, content));
                // These never merge, so they are visited immediately.
                if field.is_repeated || packed.is_some() {
                    let child = Parent { ancestor: parent, field, index: counter.next_index(number), content };
                    self.visit(*child_type, stack_top..stack_top + 1, Some(&child), depth + 1, found)?;
                    found.occurrences.pop();
                }
            }
        }
        let mut end = stack_base;
        for index in stack_base..found.occurrences.len() {
            let number = found.occurrences[index].0;
            let case = message_type.oneof_indexes.get(&number).map(|&oneof| cases[oneof]);
            if case.is_none_or(|case| case.number == number && index >= case.first_occurrence) {
                found.occurrences.swap(end, index);
                end += 1;
            }
        }
        found.occurrences[stack_base..end].sort_by_key(|&(number, _)| number);
        let mut start = stack_base;
        while start < end {
            let (number, content) = found.occurrences[start];
            let count = found.occurrences[start..end].partition_point(|&(other, _)| other == number);
            if let Some((field, child_type)) = &message_type.fields[&number] {
                let child = Parent { ancestor: parent, field, index: 0, content };
                self.visit(*child_type, start..start + count, Some(&child), depth + 1, found)?;
            }
            start += count;
        }
        found.occurrences.truncate(stack_base);
        Ok(())
    }
}

fn write_path(parent: Option<&Parent<'_>>, path: &mut FieldPath) -> Result<()> {
    let Some(Parent { ancestor, field, index, content }) = parent else { return Ok(()) };
    write_path(*ancestor, path)?;
    path.push_name(field.name.as_bytes());
    match field.item_step(*index, content)? {
        Some(PathStep::Name(key)) => path.push_name(&key),
        Some(_) => path.push_index(*index),
        None => {}
    }
    Ok(())
}
