//! A column of the output schema, at any depth.

use std::{fmt, sync::Arc};

use arrow_schema::{DataType, Field};

use crate::{
    Literal, Scalar,
    definition::Name,
    json::{Json, Markers},
};

/// A column, with the metadata that matches it to the fields of other schema versions.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// The column name.
    pub name: String,
    /// Whether the column may contain nulls.
    pub nullable: bool,
    /// The column type.
    pub column_type: ColumnType,
    pub(crate) aliases: Vec<String>,
    pub(crate) number: Option<u32>,
    pub(crate) default: Option<Json>,
    pub(crate) type_name: Option<Name>,
    pub(crate) markers: Markers,
    /// The fields that a projection excluded.
    pub(crate) unselected: Vec<Column>,
}

/// The type of a [`Column`].
#[derive(Debug, Clone, PartialEq)]
pub enum ColumnType {
    /// A scalar.
    Leaf(Scalar),
    /// A struct with these fields.
    Struct(Vec<Column>),
    /// A list of this item column.
    List(Box<Column>),
    /// A map with this key column and value column.
    Map(Box<[Column; 2]>),
    /// A struct in which one member is set.
    Union(Vec<Column>),
}

impl Column {
    /// Creates a non-nullable column.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self {
            name: name.into(),
            nullable: false,
            column_type,
            aliases: Vec::new(),
            number: None,
            default: None,
            type_name: None,
            markers: Markers::default(),
            unselected: Vec::new(),
        }
    }

    /// Returns the child columns.
    pub fn children(&self) -> &[Self] {
        match &self.column_type {
            ColumnType::Leaf(_) => &[],
            ColumnType::Struct(fields) | ColumnType::Union(fields) => fields,
            ColumnType::List(item) => std::slice::from_ref(item),
            ColumnType::Map(pair) => &pair[..],
        }
    }

    /// Returns the value for a message that omits the column: its default, or else null if it is nullable.
    #[doc(hidden)]
    pub fn default_value(&self) -> Option<Literal> {
        let default = self.default.as_ref().and_then(|json| Literal::from_default(json, self));
        default.or(self.nullable.then_some(Literal::Null))
    }

    /// Returns the Arrow field.
    pub fn field(&self) -> Field {
        let to_struct = || DataType::Struct(self.children().iter().map(Self::field).collect());
        let data_type = match &self.column_type {
            ColumnType::Leaf(scalar) => scalar.data_type(),
            ColumnType::Struct(_) | ColumnType::Union(_) => to_struct(),
            ColumnType::List(item) => DataType::List(Arc::new(item.field())),
            ColumnType::Map(_) => DataType::Map(Arc::new(Field::new("entries", to_struct(), false)), false),
        };
        self.markers.apply(Field::new(&self.name, data_type, self.nullable))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Leaf(scalar) => return scalar.fmt(f),
            Self::Struct(_) => "record",
            Self::List(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
        })
    }
}
