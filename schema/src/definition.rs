//! The format-independent type graph.
//!
//! Avro, JSON Schema, Connect, Protobuf and Arrow schemas are all parsed into a [`Definition`], so
//! column mapping, merging and resolution have one implementation.

use std::{collections::HashMap, ops::Index};

use crate::{IntType, Result, Scalar, json::Json, limits::check_nesting};

/// The types of one schema. Named types may be shared and recursive.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Definition {
    types: Vec<Type>,
    root: TypeId,
    /// The records that represent a decimal, and the column type of each.
    pub(crate) decimal_records: HashMap<TypeId, Scalar>,
}

/// An index into a [`Definition`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct TypeId(usize);

/// One type of a [`Definition`].
#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    /// A scalar type.
    Leaf(Leaf),
    /// A record with named fields.
    Record(Record),
    /// A list with this item type.
    List(TypeId),
    /// A map with this key type and value type.
    Map(TypeId, TypeId),
    /// One of several types. A nullable type is a union with null.
    Union(Vec<TypeId>),
}

/// A scalar type and its wire representation.
#[derive(Debug, Clone, PartialEq)]
pub struct Leaf {
    /// The logical type.
    pub scalar: Scalar,
    /// The wire representation.
    pub representation: Representation,
    /// The name of an enum or a fixed.
    pub name: Option<Name>,
}

/// The wire representation of a scalar, where a format has more than one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Representation {
    /// The format's default representation of the type.
    Default,
    /// A decimal in a fixed number of bytes.
    Fixed(usize),
    /// A duration as a 32-bit integer.
    Int32,
    /// A decimal as the base64 of its bytes.
    Base64,
    /// A decimal that is written as a JSON number, and read from base64 too.
    NumberOrBase64,
    /// A date or a time as RFC 3339 text, or JSON text whose column is marked as such.
    Text,
    /// Debezium's `ZonedTimestamp`. Its column is a string by default, since no timestamp type has its range, its
    /// nanoseconds, its offset and `infinity`.
    ZonedText,
    /// A time as seconds and nanoseconds.
    SecondsAndNanos,
}

/// The name of a record, an enum or a fixed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// The name with its namespace.
    pub full: String,
    /// Former names of the type.
    pub aliases: Vec<String>,
}

/// A type with named fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// The record name, in formats that identify records by name.
    pub name: Option<Name>,
    /// The fields, in schema order.
    pub fields: Vec<Field>,
}

/// A field of a [`Record`].
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    /// The field name.
    pub name: String,
    /// The field type.
    pub ty: TypeId,
    /// Former names of the field.
    pub aliases: Vec<String>,
    /// The default value, in the JSON form of an Avro default.
    pub default: Option<Json>,
    /// Whether a null is encoded by omitting the field, as JSON Schema's optional properties require.
    pub omits_null: bool,
    /// The Protobuf field number.
    pub number: Option<u32>,
    /// The name of the source column, if that is not a valid Avro name.
    pub column: Option<String>,
    /// Whether the field holds the JSON messages that are not objects. Such a field has no key in any message.
    pub is_message: bool,
}

impl Definition {
    /// Returns the type of a message.
    pub fn root(&self) -> TypeId {
        self.root
    }

    /// Returns all types, in the order of [`TypeId::index`].
    pub fn types(&self) -> &[Type] {
        &self.types
    }

    /// Returns true if `id` is the null type.
    pub fn is_null(&self, id: TypeId) -> bool {
        matches!(&self[id], Type::Leaf(leaf) if leaf.scalar == Scalar::Null)
    }

    /// Returns the branches of a union. Any other type is a single branch.
    pub fn branches<'a>(&'a self, id: &'a TypeId) -> &'a [TypeId] {
        match &self[*id] {
            Type::Union(branches) => branches,
            _ => std::slice::from_ref(id),
        }
    }

    /// Returns the wider branch if `branches` is int and long, or float and double.
    pub(crate) fn find_wider_branch(&self, branches: &[TypeId]) -> Option<TypeId> {
        let &[first, second] = branches else { return None };
        let widens = |narrow, wide| match (&self[narrow], &self[wide]) {
            (Type::Leaf(narrow), Type::Leaf(wide)) => matches!(
                (&narrow.scalar, &wide.scalar),
                (Scalar::Int(IntType::I32), Scalar::Int(IntType::I64)) | (Scalar::Float32, Scalar::Float64)
            ),
            _ => false,
        };
        widens(first, second).then_some(second).or(widens(second, first).then_some(first))
    }

    /// Returns Avro's name for a union branch: its full name, or else its underlying type.
    pub fn branch_name(&self, id: TypeId) -> &str {
        match &self[id] {
            Type::Leaf(Leaf { name: Some(name), .. }) | Type::Record(Record { name: Some(name), .. }) => &name.full,
            Type::Leaf(leaf) => leaf.avro_type_name(),
            Type::Record(_) => "record",
            Type::List(_) => "array",
            Type::Map(..) => "map",
            Type::Union(_) => "union",
        }
    }

    /// Creates a definition of one scalar type.
    pub fn from_leaf(leaf: Leaf) -> Self {
        Self { types: vec![Type::Leaf(leaf)], ..Self::default() }
    }

    pub(crate) fn add(&mut self, ty: Type) -> TypeId {
        self.types.push(ty);
        TypeId(self.types.len() - 1)
    }

    pub(crate) fn add_scalar(&mut self, scalar: Scalar) -> TypeId {
        self.add(Type::Leaf(scalar.into()))
    }

    /// Allocates an id for a type that may be recursive. [`Self::set`] defines it.
    pub(crate) fn reserve(&mut self) -> TypeId {
        self.add(Type::Record(Record { name: None, fields: Vec::new() }))
    }

    pub(crate) fn set(&mut self, id: TypeId, ty: Type) {
        self.types[id.0] = ty;
    }

    /// Returns a union of `id` and null if `nullable` is true and `id` has no null branch; otherwise `id`.
    pub(crate) fn make_nullable_if(&mut self, nullable: bool, id: TypeId) -> TypeId {
        let mut branches = self.branches(&id).to_vec();
        if !nullable || branches.iter().any(|&branch| self.is_null(branch)) {
            return id;
        }
        branches.insert(0, self.add_scalar(Scalar::Null));
        self.add(Type::Union(branches))
    }

    /// Replaces Avro's `duration` with a record, since JSON can represent it only as an object.
    pub(crate) fn with_intervals_as_records(mut self) -> Self {
        let count = self.add_scalar(Scalar::Int(IntType::U32));
        for ty in self.types.iter_mut().filter(|ty| matches!(ty, Type::Leaf(leaf) if leaf.scalar == Scalar::Interval)) {
            *ty = Type::Record(Record {
                name: None,
                fields: Scalar::INTERVAL_FIELDS.map(|name| Field::new(name, count)).into(),
            });
        }
        self
    }

    /// Sets the root and checks the nesting depth, so that a traversal that visits each type once cannot overflow the stack.
    pub(crate) fn with_root(mut self, root: TypeId) -> Result<Self> {
        self.root = root;
        self.check_depth(root, 0, &mut vec![false; self.types.len()])?;
        Ok(self)
    }

    fn check_depth(&self, id: TypeId, depth: usize, visited: &mut [bool]) -> Result<()> {
        if std::mem::replace(&mut visited[id.0], true) {
            return Ok(());
        }
        check_nesting(depth)?;
        let mut visit = |child| self.check_depth(child, depth + 1, visited);
        match &self[id] {
            Type::Leaf(_) => Ok(()),
            Type::Record(record) => record.fields.iter().try_for_each(|field| visit(field.ty)),
            Type::List(child) | Type::Map(_, child) => visit(*child),
            Type::Union(branches) => branches.iter().copied().try_for_each(visit),
        }
    }
}

impl Index<TypeId> for Definition {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }
}

impl Representation {
    /// Returns true if a time is a string on the wire.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::ZonedText)
    }

    /// Returns true if a JSON string is the base64 encoding of a decimal rather than its digits.
    pub fn reads_base64(self) -> bool {
        matches!(self, Self::Base64 | Self::NumberOrBase64)
    }
}

impl TypeId {
    /// Returns the index into [`Definition::types`].
    pub fn index(self) -> usize {
        self.0
    }
}

impl Leaf {
    pub(crate) fn with_representation(scalar: Scalar, representation: Representation) -> Self {
        Self { scalar, representation, name: None }
    }

    /// Returns true for a time type with no declared unit, which is decoded directly in the unit of its column.
    pub fn has_unspecified_unit(&self) -> bool {
        self.scalar.unit().is_some()
            && (self.representation.is_text() || self.representation == Representation::SecondsAndNanos)
    }

    /// Returns the name of the underlying Avro type.
    pub fn avro_type_name(&self) -> &'static str {
        match (&self.scalar, self.representation) {
            (Scalar::Text | Scalar::Json, _) | (_, Representation::Text | Representation::ZonedText) => "string",
            (Scalar::Fixed(_) | Scalar::Interval, _) | (_, Representation::Fixed(_)) => "fixed",
            (Scalar::Null, _) => "null",
            (Scalar::Boolean, _) => "boolean",
            (Scalar::Float32, _) => "float",
            (Scalar::Float64, _) => "double",
            (Scalar::Enum(_), _) => "enum",
            (Scalar::Binary | Scalar::Decimal { .. } | Scalar::BigDecimal(_), _) => "bytes",
            (Scalar::Duration(_), Representation::Int32) => "int",
            (scalar, _) if scalar.range().is_some_and(|(_, max)| max <= i32::MAX.into()) => "int",
            _ => "long",
        }
    }

    /// Returns the size in bytes if the underlying Avro type is `fixed`.
    pub fn fixed_size(&self) -> Option<usize> {
        match (&self.scalar, self.representation) {
            (&Scalar::Fixed(size), _) | (_, Representation::Fixed(size)) => Some(size),
            (Scalar::Interval, _) => Some(12),
            _ => None,
        }
    }
}

impl From<Scalar> for Leaf {
    fn from(scalar: Scalar) -> Self {
        Self::with_representation(scalar, Representation::Default)
    }
}

impl Name {
    /// Returns the name without its namespace.
    pub fn short(&self) -> &str {
        short_name(&self.full)
    }

    /// Returns true if both names identify the same type under Avro's rule, which ignores namespaces and applies aliases.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        let has_alias = |name: &Self, old: &Self| name.aliases.iter().any(|alias| short_name(alias) == old.short());
        self.short() == other.short() || has_alias(self, other) || has_alias(other, self)
    }
}

/// Returns a dotted name without its namespace.
pub fn short_name(full: &str) -> &str {
    full.rsplit_once('.').map_or(full, |(_, short)| short)
}

impl Field {
    pub(crate) fn new(name: impl Into<String>, ty: TypeId) -> Self {
        Self {
            name: name.into(),
            ty,
            aliases: Vec::new(),
            default: None,
            omits_null: false,
            number: None,
            column: None,
            is_message: false,
        }
    }
}
