//! Converts Arrow types to a [`Definition`]. All Arrow layouts of one logical type give the same type.

use std::collections::HashSet;

use arrow_schema::{DataType, FieldRef};

use crate::{
    Column, ColumnType, IntType, Result, Scalar, SchemaError,
    definition::{Definition, Field, Leaf, Record, Representation, Type, TypeId},
    json::{Json, Markers},
    limits::{MAX_FIXED_SIZE, check_nesting},
};

pub(crate) fn convert_fields(fields: &[FieldRef]) -> Result<Definition> {
    let mut definition = Definition::default();
    let root = add_record(&mut definition, fields.iter(), false, 0)?;
    definition.with_root(root)
}

/// Like [`convert_fields`], for JSON messages: it also applies the [`Markers`] of the fields.
pub(crate) fn convert_json_field(value: &arrow_schema::Field) -> Result<Definition> {
    let mut definition = Definition::default();
    let root = add_field(&mut definition, value, 0)?;
    apply_markers(&mut definition, root, value);
    if let (Type::Record(mut record), DataType::Struct(columns)) = (definition[root].clone(), value.data_type())
        && let Some(index) = columns.iter().position(|column| Markers::from_field(column).is_message)
    {
        record.fields[index].is_message = true;
        definition.set(root, Type::Record(record));
    }
    definition.with_root(root)
}

/// Converts marked strings to JSON text. `id` was created from `field`, so no other type shares its children.
fn apply_markers(definition: &mut Definition, id: TypeId, field: &arrow_schema::Field) {
    use DataType as D;
    match (definition[id].clone(), field.data_type()) {
        (Type::Union(branches), _) => branches.into_iter().for_each(|branch| apply_markers(definition, branch, field)),
        (Type::Leaf(leaf), _) if leaf.scalar == Scalar::Text && Markers::from_field(field).is_json_text => {
            definition.set(id, Type::Leaf(Leaf::with_representation(Scalar::Json, Representation::Text)))
        }
        (Type::Record(record), D::Struct(columns)) => {
            record.fields.iter().zip(columns).for_each(|(field, column)| apply_markers(definition, field.ty, column))
        }
        (Type::List(item), D::List(column) | D::LargeList(column)) => apply_markers(definition, item, column),
        (Type::Map(_, value), D::Map(entries, _)) => {
            if let D::Struct(pair) = entries.data_type() {
                apply_markers(definition, value, &pair[1]);
            }
        }
        _ => {}
    }
}

/// Returns the types of rows that have `columns`.
pub(crate) fn convert_columns(columns: &[Column]) -> Result<Definition> {
    let mut definition = Definition::default();
    let mut fields = add_columns(&mut definition, columns)?;
    // A tombstone's row is all null, so the encoder validates nullability.
    for field in &mut fields {
        field.ty = definition.make_nullable_if(true, field.ty);
    }
    let root = definition.add(Type::Record(Record { name: None, fields }));
    definition.with_root(root)
}

fn add_columns(definition: &mut Definition, columns: &[Column]) -> Result<Vec<Field>> {
    let field = |column: &Column| {
        let default = match (&column.column_type, &column.default) {
            (ColumnType::Leaf(Scalar::BigDecimal(_)), Some(Json::Number(digits))) => Some(digits.as_str().into()),
            (_, default) => default.clone(),
        };
        Ok(Field { default, ..Field::new(&column.name, add_column(definition, column, column.nullable)?) })
    };
    columns.iter().map(field).collect()
}

fn add_column(definition: &mut Definition, column: &Column, nullable: bool) -> Result<TypeId> {
    let mut add_child = |child: &Column| add_column(definition, child, child.nullable);
    let ty = match &column.column_type {
        ColumnType::Leaf(Scalar::Json) if column.markers.is_json_text => {
            Type::Leaf(Leaf::with_representation(Scalar::Json, Representation::Text))
        }
        ColumnType::Leaf(Scalar::Json | Scalar::BigDecimal(_)) => Type::Leaf(Scalar::Text.into()),
        &ColumnType::Leaf(Scalar::DecimalText { precision, scale }) => {
            Type::Leaf(Scalar::Decimal { precision, scale }.into())
        }
        ColumnType::Leaf(scalar) => Type::Leaf(Leaf { name: column.type_name.clone(), ..scalar.clone().into() }),
        ColumnType::List(item) => Type::List(add_child(item)?),
        ColumnType::Map(pair) => Type::Map(add_child(&pair[0])?, add_child(&pair[1])?),
        ColumnType::Struct(fields) => {
            Type::Record(Record { name: column.type_name.clone(), fields: add_columns(definition, fields)? })
        }
        ColumnType::Union(members) => {
            Type::Union(members.iter().map(|member| add_column(definition, member, false)).collect::<Result<_>>()?)
        }
    };
    let id = definition.add(ty);
    Ok(definition.make_nullable_if(nullable, id))
}

fn add_record<'a>(
    definition: &mut Definition,
    fields: impl Iterator<Item = &'a FieldRef>,
    all_nullable: bool,
    depth: usize,
) -> Result<TypeId> {
    let mut record = Record { name: None, fields: Vec::new() };
    let mut seen_names = HashSet::new();
    for field in fields {
        if !seen_names.insert(field.name()) {
            return Err(SchemaError::invalid(format!("two columns are named `{}`; rename one", field.name())));
        }
        let ty = add_field(definition, field, depth + 1).map_err(|error| error.with_parent_field(field.name()))?;
        record.fields.push(Field::new(field.name(), definition.make_nullable_if(all_nullable, ty)));
    }
    Ok(definition.add(Type::Record(record)))
}

fn add_field(definition: &mut Definition, field: &arrow_schema::Field, depth: usize) -> Result<TypeId> {
    let id = add_type(definition, field.data_type(), depth)?;
    Ok(definition.make_nullable_if(field.is_nullable(), id))
}

fn add_type(definition: &mut Definition, data_type: &DataType, depth: usize) -> Result<TypeId> {
    use DataType as D;
    check_nesting(depth)?;
    let ty = match data_type {
        D::Struct(fields) if *data_type != Scalar::Interval.data_type() => {
            return add_record(definition, fields.iter(), false, depth);
        }
        D::Union(members, _) => return add_record(definition, members.iter().map(|(_, field)| field), true, depth),
        D::Dictionary(_, values) => return add_type(definition, values, depth + 1),
        D::RunEndEncoded(_, values) => return add_type(definition, values.data_type(), depth + 1),
        D::List(item) | D::LargeList(item) | D::ListView(item) | D::LargeListView(item) | D::FixedSizeList(item, _) => {
            Type::List(add_field(definition, item, depth + 1)?)
        }
        D::Map(entries, _) => match entries.data_type() {
            D::Struct(pair) if pair.len() == 2 => Type::Map(
                add_type(definition, pair[0].data_type(), depth + 1)?,
                add_field(definition, &pair[1], depth + 1)?,
            ),
            other => {
                return Err(SchemaError::invalid(format!(
                    "map entries have type {other}; expected a struct of a key and a value"
                )));
            }
        },
        leaf => Type::Leaf(
            Scalar::from_data_type(leaf)
                .ok_or_else(|| {
                    SchemaError::invalid(format!("Arrow type {leaf} has no wire type; cast the column to another type"))
                })?
                .into(),
        ),
    };
    Ok(definition.add(ty))
}

impl Scalar {
    /// Returns the scalar type for `data_type`, or `None` if it is nested or unsupported.
    pub fn from_data_type(data_type: &DataType) -> Option<Self> {
        use DataType as D;
        Some(match *data_type {
            D::Null => Self::Null,
            D::Boolean => Self::Boolean,
            D::Int8 => Self::Int(IntType::I8),
            D::Int16 => Self::Int(IntType::I16),
            D::Int32 => Self::Int(IntType::I32),
            D::Int64 => Self::Int(IntType::I64),
            D::UInt8 => Self::Int(IntType::U8),
            D::UInt16 => Self::Int(IntType::U16),
            D::UInt32 => Self::Int(IntType::U32),
            D::UInt64 => Self::Int(IntType::U64),
            D::Float16 | D::Float32 => Self::Float32,
            D::Float64 => Self::Float64,
            D::Utf8 | D::LargeUtf8 | D::Utf8View => Self::Text,
            D::Binary | D::LargeBinary | D::BinaryView => Self::Binary,
            D::FixedSizeBinary(size) => Self::Fixed(usize::try_from(size).ok().filter(|&size| size <= MAX_FIXED_SIZE)?),
            D::Decimal32(precision, scale)
            | D::Decimal64(precision, scale)
            | D::Decimal128(precision, scale)
            | D::Decimal256(precision, scale)
                if (1..=76).contains(&precision) =>
            {
                Self::Decimal { precision, scale }
            }
            D::Date32 | D::Date64 => Self::Date,
            D::Time32(unit) | D::Time64(unit) => Self::Time(unit),
            D::Timestamp(unit, ref zone) => Self::Timestamp { unit, utc: zone.is_some() },
            D::Duration(unit) => Self::Duration(unit),
            D::Interval(_) => Self::Interval,
            D::Struct(_) if *data_type == Self::Interval.data_type() => Self::Interval,
            D::Dictionary(_, ref values) => return Self::from_data_type(values),
            D::RunEndEncoded(_, ref values) => return Self::from_data_type(values.data_type()),
            _ => return None,
        })
    }
}
