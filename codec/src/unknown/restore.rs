//! Restores the fields in `__unknown` into encoded messages.

use arrow_array::{Array, LargeBinaryArray, StringArray, builder::LargeBinaryBuilder};
use colstream_schema::{Format, KeyValueEncoding, WireSchema, pulsar};

use super::{FieldPath, PathStep, Scope, UnknownFields};
use crate::{CodecError, Result, decode::split_inline, error::excerpt, json};

const IGNORE_HINT: &str = "set `unknownFields=ignore` to write the rows without their unknown fields";

/// One member of a row's `__unknown`.
pub(crate) struct UnknownField<'a> {
    path: String,
    scope: Scope,
    pub(crate) steps: Vec<PathStep>,
    /// JSON text.
    pub(crate) value: &'a [u8],
}

impl UnknownField<'_> {
    #[cold]
    pub(crate) fn reject(&self, reason: impl std::fmt::Display) -> CodecError {
        CodecError::malformed(format_args!(
            "the unknown field {} cannot be written: {reason}",
            excerpt(self.path.as_bytes())
        ))
    }

    fn format(&self) -> Format {
        if matches!(self.steps.last(), Some(PathStep::Number(_))) { Format::Protobuf } else { Format::Json }
    }
}

/// The fields below one value of a message, grouped by the next step of their paths.
pub(crate) struct Children<'a> {
    depth: usize,
    /// Sorted by that step. A group is `None` once it has been taken.
    groups: Vec<(&'a PathStep, Option<&'a [UnknownField<'a>]>)>,
}

impl<'a> Children<'a> {
    /// `fields` are sorted, and share their first `depth` steps.
    pub(crate) fn new(fields: &'a [UnknownField<'a>], depth: usize) -> Result<Self> {
        if let Some(field) = fields.iter().find(|field| field.steps.len() <= depth) {
            return Err(field.reject("the row already has a value at that path"));
        }
        let groups = fields.chunk_by(|a, b| a.steps[depth] == b.steps[depth]);
        Ok(Self { depth, groups: groups.map(|group| (&group[0].steps[depth], Some(group))).collect() })
    }

    pub(crate) fn take(&mut self, step: &PathStep) -> Option<&'a [UnknownField<'a>]> {
        let index = self.groups.binary_search_by(|(group_step, _)| (*group_step).cmp(step)).ok()?;
        self.groups[index].1.take()
    }

    /// The fields that were not taken, each with its last step. They must be direct children.
    pub(crate) fn into_remaining(self) -> impl Iterator<Item = Result<(&'a PathStep, &'a UnknownField<'a>)>> {
        self.groups.into_iter().filter_map(move |(step, group)| {
            let field = group?.last()?;
            let is_direct = field.steps.len() == self.depth + 1;
            Some(if is_direct {
                Ok((step, field))
            } else {
                Err(field.reject("its parent is null or absent in the row"))
            })
        })
    }
}

/// Restores the unknown fields of either the keys or the values.
pub(crate) struct Restorer<'a> {
    pub(crate) schema: &'a WireSchema,
    pub(crate) policy: UnknownFields,
    pub(crate) scope: Scope,
    /// The length of the framing before each value.
    pub(crate) prefix_len: usize,
}

impl Restorer<'_> {
    pub(crate) fn restore(
        &self,
        messages: LargeBinaryArray,
        unknown: Option<&StringArray>,
    ) -> Result<LargeBinaryArray> {
        let Some(unknown) = unknown.filter(|_| self.policy != UnknownFields::Ignore) else { return Ok(messages) };
        let mut restored = LargeBinaryBuilder::with_capacity(messages.len(), messages.values().len());
        let mut buffer = Vec::new();
        for (row, (message, text)) in messages.iter().zip(unknown).enumerate() {
            let Some(text) = text else {
                restored.append_option(message);
                continue;
            };
            buffer.clear();
            let result = parse_fields(text).and_then(|fields| self.restore_message(message, &fields, &mut buffer));
            result.map_err(|error| error.with_hint(IGNORE_HINT).in_field(pulsar::UNKNOWN).at_row(row as u64))?;
            restored.append_option((message.is_some() || !buffer.is_empty()).then_some(&buffer));
        }
        Ok(restored.finish())
    }

    fn restore_message(&self, message: Option<&[u8]>, fields: &[UnknownField<'_>], out: &mut Vec<u8>) -> Result<()> {
        let in_scope = |scope| {
            let start = fields.partition_point(|field| scope == Scope::Key && field.scope == Scope::Value);
            let end = fields.partition_point(|field| scope == Scope::Key || field.scope == Scope::Value);
            &fields[start..end]
        };
        let (WireSchema::KeyValue(pair), Some(message)) = (self.schema, message) else {
            out.extend_from_slice(message.map_or(&[], |message| &message[..self.prefix_len]));
            let value = message.map(|message| &message[self.prefix_len..]);
            return self.restore_value(self.schema, value, in_scope(self.scope), out);
        };
        debug_assert_eq!(pair.encoding, KeyValueEncoding::Inline, "separated parts are restored one at a time");
        let sides = [(&pair.key, Scope::Key), (&pair.value, Scope::Value)];
        for ((schema, scope), value) in sides.into_iter().zip(split_inline(message)?) {
            let mut side = Vec::new();
            self.restore_value(schema, value, in_scope(scope), &mut side)?;
            let len = i32::try_from(side.len()).map_err(|_| CodecError::too_large())?;
            out.extend(if value.is_some() { len } else { -1 }.to_be_bytes());
            out.extend(side);
        }
        Ok(())
    }

    fn restore_value(
        &self,
        schema: &WireSchema,
        value: Option<&[u8]>,
        fields: &[UnknownField<'_>],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(first) = fields.first() else {
            out.extend_from_slice(value.unwrap_or_default());
            return Ok(());
        };
        if self.policy == UnknownFields::Fail {
            return Err(first.reject("`unknownFields` is `fail`"));
        }
        if let Some(foreign) = fields.iter().find(|field| Some(field.format()) != schema.format()) {
            let target = schema.format().map_or("a primitive type", Format::name);
            let source = foreign.format().name();
            return Err(foreign.reject(format_args!("it was read from {source}, and the output format is {target}")));
        }
        match (schema, value) {
            // A message that its single column could not represent was decoded as null.
            (_, None) if first.steps.is_empty() && self.prefix_len == 0 => {
                json::unknown::restore(b"null", 0, fields, 0, out).map(drop)
            }
            (_, None) => Err(first.reject("the row is written as a null message")),
            #[cfg(feature = "protobuf")]
            (WireSchema::Protobuf(schema), Some(value)) => {
                crate::protobuf::unknown::restore(schema.message(), value, fields, 0, out)
            }
            (_, Some(value)) => json::unknown::restore(value, 0, fields, 0, out).map(drop),
        }
    }
}

/// Returns the fields sorted by scope and path. If a path is duplicated, the last value wins.
fn parse_fields(text: &str) -> Result<Vec<UnknownField<'_>>> {
    let mut fields = Vec::new();
    for (path, value) in json::unknown::parse_members(text.as_bytes())?.into_iter().rev() {
        let Some((scope, steps)) = FieldPath::parse(&path) else {
            return Err(CodecError::malformed(format_args!("{} is not a field path", excerpt(path.as_bytes()))));
        };
        fields.push(UnknownField { path, scope, steps, value });
    }
    fields.sort_by(|a, b| (a.scope == Scope::Key, &a.steps).cmp(&(b.scope == Scope::Key, &b.steps)));
    fields.dedup_by(|a, b| (a.scope, &a.steps) == (b.scope, &b.steps));
    Ok(fields)
}
