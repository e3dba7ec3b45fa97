//! The decode tree: resolved schema steps, with the JSON values that each accepts.

use colstream_schema::{
    Column, ColumnType, Literal, Scalar,
    definition::{Definition, Leaf, Type},
    resolve::{RecordStep, Step},
};

use super::{JsonBytes, avro_union::BranchNames, prediction::KeyPrediction};
use crate::{UnknownFields, column::Converter, names::NameIndex, time::select_decoded_type};

/// Parser settings that depend on the producer of the JSON.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dialect {
    pub(crate) bytes: Option<JsonBytes>,
    /// Whether the producer may be Pulsar's Python client.
    pub(crate) may_be_python: bool,
    pub(crate) unknown_fields: UnknownFields,
    /// The message is in Avro's JSON encoding, where a string has one character for each byte.
    pub(crate) has_latin1_bytes: bool,
    /// The messages are rows, in which a union may be an object of its members.
    pub(crate) is_rows: bool,
}

pub(super) struct Node {
    pub(super) nullable: bool,
    /// Whether the type is inferred, which disables conversion between kinds and rounding.
    pub(super) is_inferred: bool,
    /// The wrapper keys in Avro's JSON encoding, if this is the only non-null branch of a union.
    pub(super) branch_names: Option<Box<BranchNames>>,
    pub(super) kind: Kind,
}

/// The explicit discriminant makes dispatch one load.
#[repr(u8)]
pub(super) enum Kind {
    /// Only null.
    Null,
    Boolean,
    Integer(Box<Converter>),
    Float,
    Double,
    Decimal {
        is_base64: bool,
        convert: Box<Converter>,
    },
    BigDecimal {
        is_base64: bool,
        convert: Box<Converter>,
    },
    /// An object of a decimal's `scale` and `value`.
    DecimalRecord(Box<Converter>),
    /// `in_ticks` converts a numeric value, if the writer schema declares its unit. For a string column, `to` is the
    /// writer's type.
    Time {
        to: Scalar,
        in_ticks: Option<Box<Converter>>,
    },
    /// A string, or any other value as its JSON text.
    Text,
    /// An enum in a union. It accepts only these symbols, so that other strings reach other branches.
    Symbol(Box<NameIndex>),
    /// Any value, as its JSON text.
    Json,
    Bytes,
    Record(Box<Record>),
    List(Box<Node>),
    Map(Box<[Node; 2]>),
    Union(Box<Union>),
    Reject(String),
}

pub(super) struct Record {
    pub(super) fields: Vec<Field>,
    pub(super) names: NameIndex,
    pub(super) missing: Vec<(usize, Literal)>,
    /// Whether the record is the top-level value of the message.
    pub(super) is_root: bool,
    /// Whether the record is one of several object branches of a union, which are distinguished by their keys.
    pub(super) is_exclusive: bool,
    /// As [`Node::branch_names`].
    pub(super) branch_names: Option<BranchNames>,
    /// The column for whole messages that are not objects.
    pub(super) non_object: Option<(usize, Node)>,
    /// Whether that column exists but is not selected.
    pub(super) skips_non_object: bool,
    /// The prediction for the bytes after the opening brace.
    pub(super) first: KeyPrediction,
    /// A generation counter, incremented per object so that [`Field::seen`] never needs a reset.
    pub(super) visit: u64,
    /// The number of fields with [`Field::is_prefilled`].
    pub(super) prefilled_count: usize,
}

pub(super) struct Field {
    pub(super) target: Option<(usize, Node)>,
    /// The prediction for the bytes after this field's value.
    pub(super) next: KeyPrediction,
    /// The last [`Record::visit`] in which the field occurred.
    pub(super) seen: u64,
    pub(super) name: String,
    pub(super) absent: Option<Literal>,
    /// Whether its column already has a null for each row of the tile.
    pub(super) is_prefilled: bool,
}

/// An unwrapped value is decoded by the first branch that accepts it.
pub(super) struct Union {
    pub(super) branches: Vec<Branch>,
    /// The names of the members, for rows.
    pub(super) members: Option<NameIndex>,
}

pub(super) struct Branch {
    /// The possible first bytes of the values that the branch accepts.
    pub(super) starts: &'static [u8],
    pub(super) names: Option<BranchNames>,
    pub(super) target: Target,
}

pub(super) enum Target {
    Column(Node),
    Member(usize, Node),
    NoMember,
}

const NUMBER_STARTS: &[u8] = b"-0123456789";

impl Node {
    pub(super) fn new(step: &Step, column: &Column, definition: &Definition, dialect: Dialect) -> Self {
        let create_child = |step, index: usize| Self::new(step, &column.children()[index], definition, dialect);
        let kind = match step {
            Step::Null => return Self::from_kind(true, Kind::Null),
            Step::Union(branches) => return Self::union(branches, column, definition, dialect),
            Step::Leaf { from, to } => get_leaf_kind(from, to),
            Step::DecimalRecord { to, .. } => Kind::DecimalRecord(Converter::new(&Scalar::BigDecimal(None), to).into()),
            Step::Text(_) => Kind::Json,
            Step::Record(record) => Kind::Record(Record::new(record, column, definition, dialect).into()),
            Step::List(item) => Kind::List(create_child(item, 0).into()),
            Step::Map(pair) => Kind::Map([create_child(&pair[0], 0), create_child(&pair[1], 1)].into()),
            Step::Member(index, inner) => {
                return Self::from_branches(
                    false,
                    vec![Branch {
                        starts: b"",
                        names: None,
                        target: Target::Member(*index, create_child(inner, *index)),
                    }],
                    None,
                );
            }
            Step::NoMember(_) => {
                return Self::from_branches(
                    false,
                    vec![Branch { starts: b"", names: None, target: Target::NoMember }],
                    None,
                );
            }
            Step::Reject(reason) => Kind::Reject(reason.clone()),
        };
        Self::from_kind(false, kind)
    }

    fn from_kind(nullable: bool, kind: Kind) -> Self {
        Self { nullable, is_inferred: false, branch_names: None, kind }
    }

    fn from_branches(nullable: bool, branches: Vec<Branch>, members: Option<NameIndex>) -> Self {
        Self::from_kind(nullable, Kind::Union(Union { branches, members }.into()))
    }

    fn union(
        branches: &[(colstream_schema::definition::TypeId, Step)],
        column: &Column,
        definition: &Definition,
        dialect: Dialect,
    ) -> Self {
        let nullable = branches.iter().any(|(_, step)| *step == Step::Null);
        let mut values: Vec<_> = branches
            .iter()
            .filter(|(id, _)| !definition.is_null(*id))
            .map(|(id, step)| (&definition[*id], step, *id))
            .collect();
        let branch_names = |id| (dialect.may_be_python || dialect.is_rows).then(|| BranchNames::new(definition, id));
        match values[..] {
            [] => return Self::from_kind(nullable, Kind::Null),
            [(_, only, id)] => {
                let mut node = Self { nullable, ..Self::new(only, column, definition, dialect) };
                match &mut node.kind {
                    Kind::Record(record) => record.branch_names = branch_names(id),
                    // JSON text preserves wrapper objects.
                    Kind::Json => {}
                    _ => node.branch_names = branch_names(id).map(Box::new),
                }
                return node;
            }
            _ => {}
        }
        values.sort_by_key(|(ty, ..)| get_branch_priority(ty));
        let object_count = values.iter().filter(|(ty, ..)| get_first_bytes(ty) == b"{").count();
        let branch = |&(ty, step, id): &(&Type, &Step, _)| {
            let node = |step, column| {
                let mut node = Self::new(step, column, definition, dialect);
                match (&mut node.kind, ty) {
                    (Kind::Record(record), _) => record.is_exclusive = object_count > 1,
                    (kind @ Kind::Text, Type::Leaf(Leaf { scalar: Scalar::Enum(symbols), .. })) => {
                        *kind = Kind::Symbol(NameIndex::new(symbols.names.iter().map(String::as_str)).into());
                    }
                    _ => {}
                }
                node
            };
            let target = match step {
                Step::Member(index, inner) => Target::Member(*index, node(inner, &column.children()[*index])),
                Step::NoMember(_) => Target::NoMember,
                _ => Target::Column(node(step, column)),
            };
            Branch { starts: get_first_bytes(ty), names: branch_names(id), target }
        };
        let is_struct = dialect.is_rows && matches!(column.column_type, ColumnType::Union(_));
        let members = is_struct.then(|| NameIndex::new(column.children().iter().map(|member| member.name.as_str())));
        Self::from_branches(nullable, values.iter().map(branch).collect(), members)
    }
}

/// Branches are tried in ascending priority, so that the most restrictive lossless types come first.
fn get_branch_priority(ty: &Type) -> u8 {
    match ty {
        Type::Leaf(leaf) => match leaf.scalar {
            Scalar::Enum(_) | Scalar::Int(_) => 0,
            Scalar::Text => 1,
            Scalar::Float64 => 3,
            Scalar::Float32 => 4,
            _ => 2,
        },
        Type::Map(..) => 1,
        _ => 0,
    }
}

fn get_first_bytes(ty: &Type) -> &'static [u8] {
    match ty {
        Type::Record(_) | Type::Map(..) => b"{",
        Type::Leaf(leaf) => match leaf.scalar {
            Scalar::Boolean => b"tf",
            Scalar::Int(_) => NUMBER_STARTS,
            Scalar::Text | Scalar::Enum(_) | Scalar::Binary | Scalar::Fixed(_) | Scalar::Interval => b"\"",
            _ => b"-0123456789\"NI[",
        },
        _ => b"[",
    }
}

fn get_leaf_kind(from: &Leaf, to: &Scalar) -> Kind {
    let convert = || Box::new(Converter::new(&from.scalar, to));
    match (&from.scalar, to) {
        (Scalar::Boolean, _) => Kind::Boolean,
        (Scalar::Float32 | Scalar::Float64, Scalar::Text) => Kind::Text,
        (_, Scalar::Text) if from.representation.is_text() => Kind::Text,
        (Scalar::BigDecimal(_), _) => {
            Kind::BigDecimal { is_base64: from.representation.reads_base64(), convert: convert() }
        }
        (Scalar::Float32, Scalar::Float32) => Kind::Float,
        (Scalar::Float32 | Scalar::Float64, _) => Kind::Double,
        (Scalar::Decimal { .. }, _) => {
            Kind::Decimal { is_base64: from.representation.reads_base64(), convert: convert() }
        }
        (Scalar::Text | Scalar::Enum(_), _) => Kind::Text,
        (Scalar::Binary | Scalar::Fixed(_) | Scalar::Interval, _) => Kind::Bytes,
        (Scalar::Int(_), _) | (_, Scalar::Int(_)) => Kind::Integer(convert()),
        _ => Kind::Time {
            to: select_decoded_type(&from.scalar, to).clone(),
            in_ticks: (!from.representation.is_text()).then(convert),
        },
    }
}

impl Record {
    fn new(record: &RecordStep, column: &Column, definition: &Definition, dialect: Dialect) -> Self {
        let field = |step: &colstream_schema::resolve::FieldStep| Field {
            target: step
                .target
                .as_ref()
                .map(|(index, inner)| (*index, Node::new(inner, &column.children()[*index], definition, dialect))),
            next: KeyPrediction::default(),
            seen: 0,
            is_prefilled: false,
            name: step.field.name.clone(),
            absent: step.absent.clone(),
        };
        let (message_steps, steps): (Vec<_>, Vec<_>) = record.fields.iter().partition(|step| step.field.is_message);
        let non_object = message_steps.first().and_then(|step| field(step).target);
        let mut missing = record.missing.clone();
        missing.extend(non_object.as_ref().map(|(column, _)| (*column, Literal::Null)));
        Self {
            fields: steps.iter().copied().map(field).collect(),
            names: NameIndex::new(steps.iter().map(|step| step.field.name.as_str())),
            missing,
            is_root: false,
            is_exclusive: false,
            branch_names: None,
            skips_non_object: non_object.is_none() && !message_steps.is_empty(),
            non_object,
            first: KeyPrediction::default(),
            visit: 0,
            prefilled_count: 0,
        }
    }
}
