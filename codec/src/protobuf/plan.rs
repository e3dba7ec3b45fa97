//! The decode plan: resolved schema steps, combined with the wire types from the descriptors.

use std::collections::HashMap;

use colstream_schema::{
    IntType, Literal, ProtobufSchema, Scalar,
    definition::{Field as WriterField, Leaf, TypeId},
    prost_reflect::{Kind, MessageDescriptor},
    resolve::{FieldStep, RecordStep, Step},
};

use super::{
    FieldDeclaration,
    ordered_scan::{OrderedField, OrderedScan},
    scan::{FieldIndex, Route, Routes},
    wire,
};
use crate::{
    CodecError, Result,
    column::{Converter, SymbolTexts},
    time::select_decoded_type,
};

pub(super) struct Message {
    pub(super) fields: Vec<Field>,
    pub(super) missing: Vec<(usize, Literal)>,
    pub(super) routes: Routes,
    pub(super) field_index: FieldIndex,
    pub(super) ordered_scan: OrderedScan,
    /// Whether a scan has skipped a field without a column, or found a JSON text field that may contain unknown fields.
    pub(super) has_skipped: bool,
    /// Whether a `oneof` member has no column. A later member clears the slot that it shares with unknown fields.
    pub(super) has_unread_members: bool,
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) number: u32,
    /// The name of its `oneof`, if it shares one with other fields.
    pub(super) oneof: Option<String>,
    pub(super) column: usize,
    pub(super) value: Value,
    pub(super) default_value: Absent,
    /// The wire type of one value.
    pub(super) wire_type: u8,
}

impl Field {
    /// Returns the size of one value, if the field is repeated and its packed bytes can be copied without conversion.
    pub(super) fn run_size(&self) -> Option<u8> {
        match (&self.default_value, &self.value, self.wire_type) {
            (Absent::NoItems, Value::Number(_, None), wire::FIXED32) => Some(4),
            (Absent::NoItems, Value::Number(_, None), wire::FIXED64) => Some(8),
            _ => None,
        }
    }
}

#[derive(PartialEq)]
pub(super) enum Absent {
    /// The field is repeated, and has no items.
    NoItems,
    /// The zero value of the type.
    Zero,
    Null,
    Default(Literal),
    Required,
}

pub(super) enum Value {
    /// A number, with its conversion unless the column stores its bits unchanged.
    Number(Bits, Option<Box<Converter>>),
    /// A string or bytes.
    LengthPrefixed,
    Enum(Box<Symbols>),
    Message(Box<Message>),
    /// A well-known wrapper type, whose field 1 is decoded directly into the column.
    Wrapper(Box<Message>),
    /// A `Timestamp` or a `Duration`, for a column of this type.
    Time(Box<Message>, Scalar),
    /// A message of a decimal's `scale` and `value`, which are the fields 0 and 1 of the plan.
    Decimal(Box<Message>, Box<Converter>),
    /// A message that is kept as JSON text.
    Text(MessageDescriptor),
}

impl Value {
    pub(super) fn is_scalar(&self) -> bool {
        matches!(self, Self::Number(..) | Self::LengthPrefixed | Self::Enum(_))
    }
}

/// The interpretation of the 64 raw bits of a numeric field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bits {
    Signed32,
    Signed64,
    Unsigned32,
    Unsigned64,
    ZigZag32,
    ZigZag64,
    Boolean,
    Float,
    Double,
}

#[derive(PartialEq)]
pub(super) struct Symbols {
    pub(super) texts: SymbolTexts,
    /// The symbol index for each small enum number, or `u32::MAX` if it has no symbol.
    pub(super) by_small_number: Vec<u32>,
    pub(super) by_number: HashMap<i32, u32>,
}

impl Message {
    pub(super) fn root(schema: &ProtobufSchema, step: &Step) -> Result<Self> {
        match step {
            Step::Record(record) => Planner { schema }.plan_message(schema.message(), record),
            _ => Err(CodecError::config("a Protobuf message can only be read as a record")),
        }
    }

    /// `unread` has the number and the declaration of each field without a column.
    fn new(fields: Vec<Field>, unread: &[(u32, FieldDeclaration)], missing: Vec<(usize, Literal)>) -> Self {
        let mut oneofs = HashMap::new();
        let mut oneof_members = Vec::new();
        let mut add_member = |name: &String, index: usize| {
            let oneof = *oneofs.entry(name.clone()).or_insert(oneof_members.len());
            oneof_members.resize(oneofs.len(), Vec::new());
            oneof_members[oneof].push(index);
            oneof as u16
        };
        let mut routes = Vec::new();
        let mut ordered_fields = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let &Field { number, wire_type, .. } = field;
            let is_repeated = field.default_value == Absent::NoItems;
            let is_listed = is_repeated || !field.value.is_scalar();
            let may_be_packed = is_repeated && matches!(wire_type, wire::VARINT | wire::FIXED32 | wire::FIXED64);
            let oneof = field.oneof.as_ref().map(|name| add_member(name, index));
            let route = Route::new(index, wire_type, is_listed, may_be_packed, oneof);
            routes.push((number, field.run_size().map_or(route, |size| route.with_runs(size))));
            ordered_fields.push(OrderedField { number, wire_type, index, is_repeated, is_listed });
        }
        let mut has_unread_members = false;
        for &(number, ref declared @ FieldDeclaration { is_repeated, .. }) in unread {
            let (index, wire_type) = (fields.len(), wire::from_kind(&declared.kind, declared.is_group));
            ordered_fields.push(OrderedField { number, wire_type, index, is_repeated, is_listed: false });
            if let Some(name) = &declared.oneof {
                has_unread_members = true;
                routes.push((number, Route::new(index, wire_type, false, false, Some(add_member(name, index)))));
            }
        }
        Self {
            routes: Routes::new(&routes, fields.len()),
            field_index: FieldIndex::new(fields.len(), oneof_members.len()),
            ordered_scan: if has_unread_members {
                OrderedScan::default()
            } else {
                OrderedScan::new(ordered_fields, oneof_members)
            },
            fields,
            missing,
            has_skipped: false,
            has_unread_members,
        }
    }

    /// Returns true if the messages since the previous call may have had unknown fields at any depth, and resets the
    /// flag.
    pub(super) fn take_skipped_flag(&mut self) -> bool {
        let mut has_skipped = std::mem::take(&mut self.has_skipped) || self.has_unread_members;
        for field in &mut self.fields {
            if let Value::Message(message)
            | Value::Wrapper(message)
            | Value::Time(message, _)
            | Value::Decimal(message, _) = &mut field.value
            {
                has_skipped |= message.take_skipped_flag();
            }
        }
        has_skipped
    }

    /// Returns true if any nested message is decoded as JSON text.
    pub(super) fn has_text(&self) -> bool {
        self.fields.iter().any(|field| match &field.value {
            Value::Message(message) => message.has_text(),
            value => matches!(value, Value::Text(_)),
        })
    }

    /// Plans a map entry or a well-known message, whose fields are numbered consecutively from 1.
    fn from_sequential_fields(fields: Vec<(&str, u8, Value)>) -> Self {
        let field = |(column, (name, wire_type, value)): (usize, (&str, u8, Value))| {
            let (name, number) = (name.to_owned(), column as u32 + 1);
            Field { name, number, oneof: None, column, value, default_value: Absent::Zero, wire_type }
        };
        Self::new(fields.into_iter().enumerate().map(field).collect(), &[], Vec::new())
    }
}

struct Planner<'a> {
    schema: &'a ProtobufSchema,
}

impl Planner<'_> {
    fn plan_message(&self, descriptor: &MessageDescriptor, record: &RecordStep) -> Result<Message> {
        let mut fields = Vec::new();
        let mut unread = Vec::new();
        for FieldStep { field, target, absent } in &record.fields {
            let declared = FieldDeclaration::from_descriptor(descriptor, field.number);
            match target {
                Some((column, step)) => {
                    fields.push(self.plan_field(field, &declared, *column, step, absent.as_ref())?)
                }
                None => unread.push((field.number.unwrap_or(0), declared)),
            }
        }
        Ok(Message::new(fields, &unread, record.missing.clone()))
    }

    fn plan_field(
        &self,
        writer_field: &WriterField,
        declared: &FieldDeclaration,
        column: usize,
        step: &Step,
        absent: Option<&Literal>,
    ) -> Result<Field> {
        let (value, default_value) = match (step, declared.kind.as_message()) {
            (Step::Map(pair), Some(entry)) => (Value::Message(self.plan_entry(entry, pair)?.into()), Absent::NoItems),
            (Step::List(item), _) => (self.plan_value(&declared.kind, item)?, Absent::NoItems),
            (Step::Union(branches), _) => {
                let step = branches
                    .iter()
                    .map(|(_, step)| step)
                    .find(|step| !matches!(step, Step::Null | Step::Reject(_)))
                    .unwrap_or(&Step::Null);
                (
                    self.plan_value(&declared.kind, step)?,
                    absent.map_or(Absent::Required, |literal| {
                        if *literal == Literal::Null { Absent::Null } else { Absent::Default(literal.clone()) }
                    }),
                )
            }
            _ => (
                self.plan_value(&declared.kind, step)?,
                if declared.is_required { Absent::Required } else { Absent::Zero },
            ),
        };
        Ok(Field {
            name: writer_field.name.clone(),
            number: writer_field.number.unwrap_or(0),
            oneof: declared.oneof.clone(),
            column,
            value,
            default_value,
            wire_type: wire::from_kind(&declared.kind, declared.is_group),
        })
    }

    fn plan_entry(&self, entry: &MessageDescriptor, pair: &[Step; 2]) -> Result<Message> {
        let plan_side = |name, kind: Kind, step| {
            Ok::<_, CodecError>((name, wire::from_kind(&kind, false), self.plan_value(&kind, step)?))
        };
        Ok(Message::from_sequential_fields(vec![
            plan_side("key", entry.map_entry_key_field().kind(), &pair[0])?,
            plan_side("value", entry.map_entry_value_field().kind(), &pair[1])?,
        ]))
    }

    fn plan_value(&self, kind: &Kind, step: &Step) -> Result<Value> {
        Ok(match (kind, step) {
            (Kind::Message(message), Step::Record(record)) => {
                Value::Message(self.plan_message(message, record)?.into())
            }
            (Kind::Message(message), Step::DecimalRecord { to, .. }) => {
                Value::Decimal(plan_decimal(message).into(), Converter::new(&Scalar::BigDecimal(None), to).into())
            }
            (Kind::Message(_), Step::Text(id)) => Value::Text(self.get_descriptor(*id)?),
            (Kind::Message(_), Step::Leaf { from, to }) if from.has_unspecified_unit() => {
                let count = |name, bits| (name, wire::VARINT, Value::Number(bits, None));
                Value::Time(
                    Message::from_sequential_fields(vec![
                        count("seconds", Bits::Signed64),
                        count("nanos", Bits::Signed32),
                    ])
                    .into(),
                    select_decoded_type(&from.scalar, to).clone(),
                )
            }
            (Kind::Message(wrapper), Step::Leaf { .. }) => {
                let inner = FieldDeclaration::from_descriptor(wrapper, Some(1)).kind;
                Value::Wrapper(
                    Message::from_sequential_fields(vec![(
                        "value",
                        wire::from_kind(&inner, false),
                        self.plan_value(&inner, step)?,
                    )])
                    .into(),
                )
            }
            (_, Step::Leaf { from, to }) => plan_leaf(kind, from, to),
            _ => {
                return Err(CodecError::config(
                    "a Protobuf field cannot be read into a union, or as text unless it is a message",
                ));
            }
        })
    }

    fn get_descriptor(&self, id: TypeId) -> Result<MessageDescriptor> {
        self.schema
            .message_of(id)
            .cloned()
            .ok_or_else(|| CodecError::config("only a whole message can be read as JSON text"))
    }
}

/// Confluent's `precision` is planned only so that it does not count as an unknown field.
fn plan_decimal(descriptor: &MessageDescriptor) -> Message {
    let plan_field = |(column, name): (usize, &str)| {
        let declared = descriptor.get_field_by_name(name)?;
        let kind = declared.kind();
        let value = match kind {
            Kind::Bytes => Value::LengthPrefixed,
            Kind::Sint32 | Kind::Sint64 => Value::Number(Bits::ZigZag64, None),
            _ => Value::Number(Bits::Signed32, None),
        };
        let wire_type = wire::from_kind(&kind, false);
        let (name, number) = (name.to_owned(), declared.number());
        Some(Field { name, number, oneof: None, column, value, default_value: Absent::Zero, wire_type })
    };
    let fields = ["scale", "value", "precision"].into_iter().enumerate().filter_map(plan_field).collect();
    Message::new(fields, &[], Vec::new())
}

fn plan_leaf(kind: &Kind, from: &Leaf, to: &Scalar) -> Value {
    let bits = match (&from.scalar, kind) {
        (Scalar::Enum(symbols), _) => return Value::Enum(Symbols::new(symbols).into()),
        (Scalar::Text | Scalar::Binary, _) => return Value::LengthPrefixed,
        (_, Kind::Sint32) => Bits::ZigZag32,
        (_, Kind::Sint64) => Bits::ZigZag64,
        (Scalar::Int(IntType::I32), _) => Bits::Signed32,
        (Scalar::Int(IntType::U32), _) => Bits::Unsigned32,
        (Scalar::Int(IntType::U64), _) => Bits::Unsigned64,
        (Scalar::Boolean, _) => Bits::Boolean,
        (Scalar::Float32, _) => Bits::Float,
        (Scalar::Float64, _) => Bits::Double,
        _ => Bits::Signed64,
    };
    Value::Number(bits, (from.scalar != *to).then(|| Converter::new(&from.scalar, to).into()))
}

impl Symbols {
    fn new(symbols: &colstream_schema::Symbols) -> Self {
        // If a number has several names, the first is used.
        let numbers = symbols.numbers.iter().flatten().copied().zip(0..).collect::<Vec<(i32, u32)>>();
        let by_number: HashMap<_, _> = numbers.into_iter().rev().collect();
        let small = by_number.keys().filter(|number| (0..1024).contains(*number)).max().map_or(0, |max| max + 1);
        let by_small_number = (0..small).map(|number| by_number.get(&number).copied().unwrap_or(u32::MAX)).collect();
        Self {
            texts: SymbolTexts::new(symbols.names.iter().map(|name| Some(name.as_str()))),
            by_small_number,
            by_number,
        }
    }
}
