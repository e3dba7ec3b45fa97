//! Compares a message with an inferred type, and widens the type or records a conflict where they differ.

use std::ops::Range;

use colstream_schema::pulsar;

use super::{AFTER_KEY, BEFORE_KEY, InferredType, JsonLayout, Kind, MESSAGE_COLUMN, MessageType, NumberStats, Object};
use crate::{
    Result,
    json::{
        BYTE_ORDER_MARK, number,
        scan::{self, byte_at, first_item, next_item, skip_whitespace},
    },
};

/// Deeper values are JSON text. Arrow and Parquet readers are limited to 64 levels, and a map uses two.
const MAX_TYPE_DEPTH: usize = 24;
/// Further keys are stored in `__unknown`.
const MAX_FIELDS: usize = 50_000;
/// The number of messages between checks of whether the top-level objects are maps.
const ROOT_CHECK_INTERVAL: usize = 256;

pub(crate) struct Observer<'a> {
    message_type: &'a mut MessageType,
    layout: JsonLayout,
    /// Whether the schema is fixed, in which case a new key does not count as a change.
    is_fixed: bool,
    field_count: usize,
    scratch: Vec<u8>,
}

/// The differences between one message and the type.
#[derive(Default)]
pub(crate) struct Observation {
    /// Whether the type changed or, for a fixed schema, would have to change.
    pub(in crate::json) has_changed: bool,
    /// The byte ranges of the values that the frozen type cannot represent.
    pub(in crate::json) conflicts: Vec<Range<usize>>,
}

impl<'a> Observer<'a> {
    pub(crate) fn new(message_type: &'a mut MessageType, layout: JsonLayout) -> Self {
        let field_count = message_type.count_fields();
        Self { message_type, layout, is_fixed: false, field_count, scratch: Vec::new() }
    }

    pub(in crate::json) fn with_fixed_schema(self, is_fixed: bool) -> Self {
        Self { is_fixed, ..self }
    }

    /// A message that is not valid JSON changes no type.
    pub(crate) fn observe(&mut self, bytes: &[u8]) -> Result<Observation> {
        let start = skip_whitespace(bytes, if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 });
        let mut traversal = Traversal {
            bytes,
            start,
            is_validated: false,
            is_fixed: self.is_fixed,
            layout: self.layout,
            has_frozen_values: !self.message_type.values.can_change(),
            field_count: &mut self.field_count,
            scratch: &mut self.scratch,
            observation: Observation::default(),
        };
        traversal.visit_message(self.message_type)?;
        let observation = traversal.observation;
        if let Kind::Object(object) = &self.message_type.objects.kind
            && object.get_object_count() % ROOT_CHECK_INTERVAL == ROOT_CHECK_INTERVAL - 1
        {
            self.message_type.convert_root_to_map(self.layout);
        }
        Ok(observation)
    }
}

/// Each method takes the position of a value, and returns the position after it.
struct Traversal<'a> {
    bytes: &'a [u8],
    start: usize,
    is_validated: bool,
    is_fixed: bool,
    layout: JsonLayout,
    /// Whether a column already exists for messages that are not objects.
    has_frozen_values: bool,
    field_count: &'a mut usize,
    scratch: &'a mut Vec<u8>,
    observation: Observation,
}

impl Traversal<'_> {
    fn visit_message(&mut self, message: &mut MessageType) -> Result<()> {
        let start = self.start;
        let has_fields = !message.get_fields().is_empty();
        let has_value_key = |objects: &InferredType| matches!(&objects.kind, Kind::Object(object) if object.find(MESSAGE_COLUMN.as_bytes(), 0).is_some());
        let is_value_column_final = self.layout == JsonLayout::OneColumn && self.has_frozen_values && !has_fields;
        match byte_at(self.bytes, start) {
            b'{' if !message.objects_are_values && !is_value_column_final => {
                if self.is_fixed && !has_fields {
                    return self.add_conflict(start).map(drop);
                }
                if matches!(message.objects.kind, Kind::Null) {
                    self.begin_change()?;
                    message.objects = InferredType::open(Kind::Object(Object::default()));
                }
                self.visit_object(&mut message.objects, start, 0)?;
                if self.observation.has_changed && has_value_key(&message.objects) {
                    message.values = InferredType::default();
                }
                Ok(())
            }
            // A row of nulls represents an object, so it cannot also represent a null message.
            b'n' if has_fields => self.add_conflict(start).map(drop),
            _ if matches!(message.values.kind, Kind::Null) && (self.is_fixed || has_value_key(&message.objects)) => {
                self.add_conflict(start).map(drop)
            }
            _ => self.visit_value(&mut message.values, start, 0).map(drop),
        }
    }

    /// Most messages change nothing, so the whole message is checked only before the first change.
    fn validate(&mut self) -> Result<()> {
        if !self.is_validated {
            scan::validate(self.bytes, self.start)?;
            self.is_validated = true;
        }
        Ok(())
    }

    fn begin_change(&mut self) -> Result<()> {
        self.validate()?;
        self.observation.has_changed = true;
        Ok(())
    }

    fn add_conflict(&mut self, position: usize) -> Result<usize> {
        let end = scan::skip_value(self.bytes, position, 0)?;
        self.observation.conflicts.push(position..end);
        Ok(end)
    }

    /// Handles a value whose kind differs from the inferred type.
    #[cold]
    fn handle_mismatch(&mut self, inferred: &mut InferredType, position: usize) -> Result<usize> {
        if !inferred.can_change() {
            return self.add_conflict(position);
        }
        self.begin_change()?;
        *self.field_count -= inferred.count_fields();
        *inferred = InferredType::open(Kind::Json);
        scan::skip_value(self.bytes, position, 0)
    }

    fn visit_value(&mut self, inferred: &mut InferredType, position: usize, depth: usize) -> Result<usize> {
        let first = byte_at(self.bytes, position);
        match (first, &mut inferred.kind) {
            (b'n', _) | (_, Kind::Json) | (b't' | b'f', Kind::Boolean) => scan::skip_value(self.bytes, position, 0),
            (b'"', _) => self.visit_string(inferred, position),
            (b'[', Kind::List(item)) => self.visit_list(item, position, depth + 1),
            (b'{', Kind::Map(_) | Kind::Object(_)) => self.visit_object(inferred, position, depth + 1),
            (b'[' | b'{' | b't' | b'f', Kind::Null) if depth < MAX_TYPE_DEPTH || matches!(first, b't' | b'f') => {
                self.begin_change()?;
                *inferred = InferredType::open(match first {
                    b'[' => Kind::List(Box::default()),
                    b'{' => Kind::Object(Object::default()),
                    _ => Kind::Boolean,
                });
                self.visit_value(inferred, position, depth)
            }
            (b'[' | b'{' | b't' | b'f', _) => self.handle_mismatch(inferred, position),
            _ if let Some(number) = number::scan(self.bytes, position) => {
                let stats = NumberStats::from_literal(number, &self.bytes[position..number.end]);
                self.visit_number(inferred, stats, position..number.end)
            }
            _ => {
                let end = scan::skip_value(self.bytes, position, 0)?;
                self.visit_number(inferred, NumberStats::NON_FINITE, position..end)
            }
        }
    }

    fn visit_string(&mut self, inferred: &mut InferredType, position: usize) -> Result<usize> {
        // An unpaired surrogate is valid JSON, but only JSON text can represent it.
        let Ok((_, end)) = scan::read_string(self.bytes, position, self.scratch) else {
            return self.handle_mismatch(inferred, position);
        };
        match &inferred.kind {
            Kind::String => return Ok(end),
            // A fixed schema already has a string column for it.
            Kind::Null if self.is_fixed => return Ok(end),
            _ if matches!(&self.bytes[position + 1..end - 1], b"NaN" | b"Infinity" | b"-Infinity") => {
                return self.visit_number(inferred, NumberStats::QUOTED_NON_FINITE, position..end);
            }
            Kind::Null => {}
            Kind::Number(stats) if stats.has_only_strings() => {}
            _ => return self.handle_mismatch(inferred, position),
        }
        self.begin_change()?;
        *inferred = InferredType::open(Kind::String);
        Ok(end)
    }

    fn visit_number(&mut self, inferred: &mut InferredType, stats: NumberStats, span: Range<usize>) -> Result<usize> {
        let widened = match &inferred.kind {
            Kind::Number(previous) if previous.join(stats) == *previous => return Ok(span.end),
            Kind::Number(previous) => InferredType::open(Kind::Number(previous.join(stats))),
            Kind::Null => InferredType::open(Kind::Number(stats)),
            kind if stats.is_representable_as(kind) => return Ok(span.end),
            Kind::SafeInteger if stats.is_representable_as(&Kind::Int64) => {
                InferredType { kind: Kind::Int64, is_open: false }
            }
            Kind::SafeInteger if stats.is_representable_as(&Kind::Double) => {
                InferredType { kind: Kind::Double, is_open: false }
            }
            Kind::Int64 | Kind::UInt64 | Kind::Double | Kind::Decimal(_) if self.is_fixed => {
                // A restarted read infers its types again, and then selects one that represents this number.
                self.begin_change()?;
                return Ok(span.end);
            }
            _ => return self.handle_mismatch(inferred, span.start),
        };
        self.begin_change()?;
        *inferred = widened;
        Ok(span.end)
    }

    fn visit_list(&mut self, item: &mut InferredType, open: usize, depth: usize) -> Result<usize> {
        let (mut more, mut position) = first_item(self.bytes, open + 1, b']');
        while more {
            (more, position) = next_item(self.bytes, self.visit_value(item, position, depth)?, b']')?;
        }
        Ok(position)
    }

    /// `inferred` is an object or a map. `depth` is 0 for a whole message.
    fn visit_object(&mut self, inferred: &mut InferredType, open: usize, depth: usize) -> Result<usize> {
        let bytes = self.bytes;
        let is_open = inferred.is_open;
        let (mut more, mut position) = first_item(bytes, open + 1, b'}');
        let mut expected_index = 0;
        if let Kind::Object(object) = &mut inferred.kind {
            object.count_object();
        }
        while more {
            let Ok((key, start)) = scan::read_key(bytes, position, self.scratch) else {
                // If the message is valid, the key has an unpaired surrogate.
                self.validate()?;
                self.rewind(open);
                return if depth == 0 { self.add_conflict(open) } else { self.handle_mismatch(inferred, open) };
            };
            let field = match &mut inferred.kind {
                Kind::Object(object) => {
                    let is_before =
                        depth == 0 && self.layout == JsonLayout::ChangeEvents && key.bytes() == BEFORE_KEY.as_bytes();
                    let key = if is_before { AFTER_KEY.as_bytes() } else { key.bytes() };
                    let mut index = object.find(key, expected_index);
                    if index.is_none() && !self.is_fixed {
                        let name = String::from_utf8_lossy(key).into_owned();
                        index = self.add_field(object, name, is_open, depth == 0)?;
                    }
                    expected_index = index.map_or(expected_index, |index| index + 1);
                    match index {
                        Some(index) => Some(object.visit_field(index)),
                        None => is_open.then_some(&mut *object.other_values),
                    }
                }
                Kind::Map(value) => Some(&mut **value),
                _ => unreachable!("the caller has checked the kind"),
            };
            let end = match field {
                Some(field) => self.visit_value(field, start, depth)?,
                None => scan::skip_value(bytes, start, 0)?,
            };
            (more, position) = next_item(bytes, end, b'}')?;
        }
        match &inferred.kind {
            Kind::Object(object) if is_open && depth > 0 && object.has_many_id_keys() => {
                self.begin_change()?;
                *self.field_count -= inferred.count_fields();
                inferred.convert_to_map();
                *self.field_count += inferred.count_fields();
                Ok(position)
            }
            // An object without fields has no struct column, because Parquet cannot store one.
            Kind::Object(object) if object.get_fields().is_empty() && !is_open => self.add_conflict(open),
            _ => Ok(position),
        }
    }

    fn rewind(&mut self, position: usize) {
        while self.observation.conflicts.pop_if(|conflict| conflict.start >= position).is_some() {}
    }

    /// Returns `None` if the key gets no column and is stored in `__unknown` instead.
    #[cold]
    fn add_field(&mut self, object: &mut Object, key: String, is_open: bool, is_root: bool) -> Result<Option<usize>> {
        // DuckDB and Polars reject an empty name, and Arrow's C interface one with a NUL.
        let is_rejected = key.is_empty()
            || key.contains('\0')
            || (is_root && self.layout == JsonLayout::Flat && pulsar::is_reserved(&key))
            || (is_root && self.has_frozen_values && key == MESSAGE_COLUMN)
            || object.is_full(&key, is_open, is_root);
        let is_row_column = is_root && self.layout == JsonLayout::Rows;
        if (is_rejected && !is_row_column) || *self.field_count >= MAX_FIELDS {
            return Ok(None);
        }
        self.begin_change()?;
        *self.field_count += 1;
        Ok(Some(object.insert(key)))
    }
}
