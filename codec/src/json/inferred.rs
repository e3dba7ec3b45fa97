//! Decodes messages under an inferred schema.
//!
//! The parser accepts only values that the inferred types represent. Any other message is passed to the observer, which
//! determines whether the schema must change or some values are stored in `__unknown`.

use std::{ops::Range, sync::Arc};

use arrow_schema::DataType;
use colstream_schema::JsonSchema;

use super::{
    JsonLayout,
    infer::{InferredType, Kind as InferredKind, MessageType, Observer},
    node::{Kind, Node},
    number::MAX_SAFE_INTEGER,
};
use crate::{CodecError, ErrorKind, Result};

/// Whether the inferred columns of schemaless JSON may change between batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum SchemaEvolution {
    /// The columns never change. A new key is stored in `__unknown`, and a value that requires type widening is an
    /// error.
    #[default]
    Fixed,
    /// A message that requires a new column or type widening is an error; the caller observes it and builds a new
    /// decoder.
    Evolving,
}

#[derive(Clone)]
pub(crate) struct InferredSchema {
    message_type: Arc<MessageType>,
    layout: JsonLayout,
    pub(super) evolution: SchemaEvolution,
    /// The top-level columns whose type is declared instead of inferred.
    pub(crate) declared: Vec<String>,
}

/// Classifies rejected messages using a copy of the type, which is discarded if a message changes it.
pub(super) struct Classifier {
    pub(super) schema: InferredSchema,
    copy: Option<MessageType>,
}

impl InferredSchema {
    /// `message_type` must be frozen.
    pub(crate) fn new(message_type: MessageType, layout: JsonLayout, evolution: SchemaEvolution) -> Self {
        let message_type = if evolution == SchemaEvolution::Fixed { message_type.into_fixed() } else { message_type };
        Self { message_type: message_type.into(), layout, evolution, declared: Vec::new() }
    }

    /// Returns the type for a field that was always null. Only Null can evolve to any type, and only Utf8 is supported
    /// by every reader.
    fn untyped(&self) -> DataType {
        if self.evolution == SchemaEvolution::Fixed { DataType::Utf8 } else { DataType::Null }
    }

    pub(crate) fn to_schema(&self) -> Result<JsonSchema> {
        self.message_type.to_schema(self.layout, &self.untyped())
    }

    pub(crate) fn to_fields(&self) -> Vec<arrow_schema::Field> {
        self.message_type.to_fields(&self.untyped())
    }

    /// Disables the lenient conversions that the nodes apply under a declared schema.
    pub(super) fn restrict(&self, root: &mut Node) {
        let value_type = self.message_type.get_value_type();
        let Kind::Record(record) = &mut root.kind else { return restrict(root, value_type) };
        if let Some((_, node)) = &mut record.non_object {
            restrict(node, value_type);
        }
        let inferred_fields = self.message_type.get_fields().iter().map(|(_, inferred)| inferred);
        for (field, inferred) in record.fields.iter_mut().zip(inferred_fields) {
            if let Some((_, node)) = field.target.as_mut().filter(|_| !self.declared.contains(&field.name)) {
                restrict(node, inferred);
            }
        }
    }
}

fn restrict(node: &mut Node, inferred: &InferredType) {
    node.is_inferred = true;
    node.branch_names = None;
    match (&mut node.kind, &inferred.kind) {
        (Kind::Integer(convert), InferredKind::SafeInteger) => convert.restrict_range(MAX_SAFE_INTEGER as i64),
        (Kind::List(item), InferredKind::List(inferred)) => restrict(item, inferred),
        (Kind::Map(pair), InferredKind::Map(inferred)) => restrict(&mut pair[1], inferred),
        (Kind::Record(record), InferredKind::Object(object)) => {
            record.branch_names = None;
            for (field, (_, inferred)) in record.fields.iter_mut().zip(object.get_fields()) {
                if let Some((_, node)) = &mut field.target {
                    restrict(node, inferred);
                }
            }
        }
        _ => {}
    }
}

impl Classifier {
    pub(super) fn new(schema: InferredSchema) -> Self {
        Self { schema, copy: None }
    }

    /// Returns the ranges of the values in a valid `message` that no column can represent. `cause` is the parser's
    /// error.
    pub(super) fn find_conflicts(&mut self, message: &[u8], cause: CodecError) -> Result<Vec<Range<usize>>> {
        let InferredSchema { message_type, layout, evolution, .. } = &self.schema;
        let copy = self.copy.get_or_insert_with(|| MessageType::clone(message_type));
        let mut observer = Observer::new(copy, *layout).with_fixed_schema(*evolution == SchemaEvolution::Fixed);
        let observation = observer.observe(message)?;
        if observation.has_changed {
            self.copy = None;
            return Err(cause
                .with_kind(ErrorKind::SchemaChanged)
                .with_hint("the value requires a change to the inferred schema"));
        }
        Ok(observation.conflicts)
    }

    /// Returns `message` with null substituted for each of `conflicts`.
    pub(super) fn remove_conflicts(&self, message: &[u8], conflicts: &[Range<usize>], root_start: usize) -> Vec<u8> {
        let mut rewritten = Vec::with_capacity(message.len());
        let mut position = 0;
        for conflict in conflicts {
            let is_empty_row = conflict.start == root_start && !self.schema.message_type.get_fields().is_empty();
            rewritten.extend_from_slice(&message[position..conflict.start]);
            rewritten.extend_from_slice(if is_empty_row { b"{}" } else { b"null" });
            position = conflict.end;
        }
        rewritten.extend_from_slice(&message[position..]);
        rewritten
    }
}
