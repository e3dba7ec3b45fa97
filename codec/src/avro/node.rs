//! The decode tree: resolved schema steps, with the wire encoding and conversion of each leaf selected.

use std::{collections::HashSet, sync::Arc};

use colstream_schema::{
    IntType, Literal, Scalar, Symbols,
    definition::{self, Definition, Type, TypeId},
    resolve::Step,
};

use crate::column::{Converter, SymbolTexts};

#[derive(Clone)]
pub(super) enum Node {
    Null,
    Leaf(Leaf),
    Text(TypeId),
    /// A float or a double for a string column.
    FormattedFloat {
        is_double: bool,
        convert: Box<Converter>,
    },
    /// A record of a decimal's `scale` and `value`.
    DecimalRecord {
        is_scale_first: bool,
        convert: Box<Converter>,
    },
    Record(Record),
    List {
        item: Box<Node>,
        item_type: TypeId,
    },
    /// `entry` is a record of a key and a value.
    Map {
        entry: Box<Node>,
        value_type: TypeId,
    },
    Union(Vec<Node>),
    Member(usize, Box<Node>),
    NoMember(TypeId),
    Reject(String),
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) fields: Vec<Field>,
    pub(super) missing: Vec<(usize, Literal)>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) ty: TypeId,
    /// The column index and its decode node, or `None` if the field is skipped.
    pub(super) target: Option<(usize, Node)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Leaf {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// A string or bytes.
    LengthPrefixed,
    Fixed(usize),
    Enum(Arc<SymbolTexts>),
    /// An int or a long that needs a range check or a conversion.
    Integer {
        is_long: bool,
        convert: Box<Converter>,
    },
    FloatAsDouble,
    Decimal {
        size: Option<usize>,
        convert: Box<Converter>,
    },
    /// An RFC 3339 string, decoded into a column of this type.
    Time(Scalar),
}

impl Node {
    pub(super) fn new(step: &Step, definition: &Definition, id: TypeId) -> Self {
        let create_child = |step, id| Self::new(step, definition, id);
        match (step, &definition[id]) {
            (Step::Leaf { from, to: to @ Scalar::Text }, _)
                if matches!(from.scalar, Scalar::Float32 | Scalar::Float64) =>
            {
                Self::FormattedFloat {
                    is_double: from.scalar == Scalar::Float64,
                    convert: Converter::new(&from.scalar, to).into(),
                }
            }
            (Step::DecimalRecord { to, .. }, Type::Record(record)) => Self::DecimalRecord {
                is_scale_first: record.fields[0].name == "scale",
                convert: Converter::new(&Scalar::BigDecimal(None), to).into(),
            },
            (Step::Leaf { from, to }, _) => Self::Leaf(Leaf::new(from, to)),
            (Step::Record(record), _) => {
                let field = |step: &'_ colstream_schema::resolve::FieldStep| Field {
                    name: step.field.name.clone(),
                    ty: step.field.ty,
                    target: step
                        .target
                        .as_ref()
                        .map(|(column, inner)| (*column, Self::new(inner, definition, step.field.ty))),
                };
                Self::Record(Record {
                    fields: record.fields.iter().map(field).collect(),
                    missing: record.missing.clone(),
                })
            }
            (Step::List(item), &Type::List(item_type)) => {
                Self::List { item: create_child(item, item_type).into(), item_type }
            }
            (Step::Map(pair), &Type::Map(key_type, value_type)) => {
                let field = |column, ty| Field {
                    name: String::new(),
                    ty,
                    target: Some((column, Self::new(&pair[column], definition, ty))),
                };
                let entry = Record { fields: vec![field(0, key_type), field(1, value_type)], missing: Vec::new() };
                Self::Map { entry: Self::Record(entry).into(), value_type }
            }
            (Step::Union(branches), _) => {
                Self::Union(branches.iter().map(|(id, step)| create_child(step, *id)).collect())
            }
            (Step::Member(index, step), _) => Self::Member(*index, create_child(step, id).into()),
            (Step::NoMember(id), _) => Self::NoMember(*id),
            (Step::Text(id), _) => Self::Text(*id),
            (Step::Reject(reason), _) => Self::Reject(reason.clone()),
            (Step::Null, _) => Self::Null,
            (Step::List(_) | Step::Map(_) | Step::DecimalRecord { .. }, _) => {
                unreachable!("a step matches the writer type")
            }
        }
    }
}

impl Leaf {
    fn new(from: &definition::Leaf, to: &Scalar) -> Self {
        let convert = || Box::new(Converter::new(&from.scalar, to));
        match (&from.scalar, from.fixed_size()) {
            _ if from.has_unspecified_unit() && *to == Scalar::Text => Self::LengthPrefixed,
            _ if from.has_unspecified_unit() => Self::Time(to.clone()),
            (Scalar::Decimal { .. } | Scalar::BigDecimal(_), size) => Self::Decimal { size, convert: convert() },
            (_, Some(size)) => Self::Fixed(size),
            (Scalar::Boolean, _) => Self::Boolean,
            (Scalar::Text | Scalar::Binary, _) => Self::LengthPrefixed,
            (Scalar::Enum(symbols), _) => Self::Enum(resolve_symbols(symbols, to).into()),
            (Scalar::Float32, _) if *to == Scalar::Float32 => Self::Float,
            (Scalar::Float32, _) => Self::FloatAsDouble,
            (Scalar::Float64, _) => Self::Double,
            (Scalar::Int(IntType::I32) | Scalar::Date, _) if from.scalar == *to => Self::Int,
            (Scalar::Int(IntType::I64) | Scalar::Timestamp { .. } | Scalar::Duration(_), _)
                if from.scalar == *to && from.avro_type_name() == "long" =>
            {
                Self::Long
            }
            _ => Self::Integer { is_long: from.avro_type_name() == "long", convert: convert() },
        }
    }
}

/// Maps each writer symbol to itself, or to the reader's default if the reader schema does not declare it.
fn resolve_symbols(writer: &Symbols, column: &Scalar) -> SymbolTexts {
    let reader = if let Scalar::Enum(reader) = column { reader } else { writer };
    let reader_names: HashSet<_> = reader.names.iter().collect();
    SymbolTexts::new(
        writer
            .names
            .iter()
            .map(|name| if reader_names.contains(name) { Some(name.as_str()) } else { reader.default.as_deref() }),
    )
}
