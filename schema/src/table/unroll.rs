//! Expands a type graph into a tree of columns.

use std::collections::HashSet;

use arrow_schema::TimeUnit;

use super::{Column, ColumnType};
use crate::{
    DecimalType, Result, Scalar, SchemaError, TableOptions, WideDecimals, WireSchema,
    definition::{Definition, Leaf, Record, Representation, Type, TypeId, short_name},
    json::Markers,
    limits::{NodeCounter, check_nesting},
};

pub(super) fn expand_root(schema: &WireSchema, options: &TableOptions) -> Result<Column> {
    if let WireSchema::KeyValue(pair) = schema {
        let expand_child =
            |name: &str, schema| Ok(Column { name: name.to_owned(), nullable: true, ..expand_root(schema, options)? });
        return Ok(Column::new(
            "value",
            ColumnType::Struct(vec![expand_child("key", &pair.key)?, expand_child("value", &pair.value)?]),
        ));
    }
    let definition = schema.definition();
    let column = Column::from_type("value", &definition, definition.root(), options)?;
    Ok(Column { nullable: column.nullable || *schema == WireSchema::Bytes, ..column })
}

impl Column {
    /// Creates the column for the type `id` of `definition`.
    #[doc(hidden)]
    pub fn from_type(name: &str, definition: &Definition, id: TypeId, options: &TableOptions) -> Result<Self> {
        Expander { definition, options, enclosing: Vec::new(), node_counter: NodeCounter::default() }
            .expand_type(name, id, 0)
    }
}

struct Expander<'a> {
    definition: &'a Definition,
    options: &'a TableOptions,
    enclosing: Vec<TypeId>,
    node_counter: NodeCounter,
}

impl Expander<'_> {
    fn expand_type(&mut self, name: &str, id: TypeId, depth: usize) -> Result<Column> {
        check_nesting(depth)?;
        self.node_counter.increment()?;
        let (column_type, type_name) = match &self.definition[id] {
            Type::Union(branches) => return self.expand_union(name, branches, depth),
            Type::Leaf(leaf) => (ColumnType::Leaf(self.map_scalar(leaf)), leaf.name.clone()),
            Type::Record(record) if let Some(scalar) = self.definition.get_decimal_record(id) => {
                (ColumnType::Leaf(self.map_decimal(scalar)), record.name.clone())
            }
            Type::Record(record) => (self.expand_record(id, record, depth)?, record.name.clone()),
            Type::List(item) => (ColumnType::List(self.expand_type("item", *item, depth + 1)?.into()), None),
            Type::Map(key, value) => {
                let key = Column { nullable: false, ..self.expand_type("key", *key, depth + 1)? };
                (ColumnType::Map([key, self.expand_type("value", *value, depth + 1)?].into()), None)
            }
        };
        let is_json_text = matches!(
            self.definition[id],
            Type::Leaf(Leaf { scalar: Scalar::Json, representation: Representation::Text, .. })
        );
        let markers = Markers { is_json_text, is_message: false };
        Ok(Column { nullable: self.definition.is_null(id), type_name, markers, ..Column::new(name, column_type) })
    }

    fn map_scalar(&self, leaf: &Leaf) -> Scalar {
        if let Scalar::Time(unit) = leaf.scalar
            && self.options.times_as_durations
        {
            return Scalar::Duration(unit);
        }
        if !leaf.has_unspecified_unit() {
            return self.map_decimal(&leaf.scalar);
        }
        match (&leaf.scalar, self.options.timestamp_unit) {
            (Scalar::Timestamp { .. }, _) if self.options.timestamps_as_strings => Scalar::Text,
            (Scalar::Timestamp { .. } | Scalar::Duration(_), Some(unit)) => leaf.scalar.with_unit(unit),
            (Scalar::Timestamp { .. }, None) if leaf.representation == Representation::ZonedText => Scalar::Text,
            // Connect's timestamps are milliseconds in any year, and nanoseconds cover only 1677 to 2262.
            (Scalar::Timestamp { .. }, None) if self.is_connect_protobuf() => {
                leaf.scalar.with_unit(TimeUnit::Microsecond)
            }
            (scalar, _) => scalar.clone(),
        }
    }

    /// Returns any type other than a decimal unchanged.
    fn map_decimal(&self, scalar: &Scalar) -> Scalar {
        match *scalar {
            // Parquet, DuckDB and Spark reject a negative scale.
            Scalar::Decimal { precision, scale: scale @ ..0 } => {
                let precision = u32::from(precision) + u32::from(scale.unsigned_abs());
                self.map_decimal(&Scalar::from_decimal_type(DecimalType { precision, scale: 0 }))
            }
            Scalar::Decimal { precision: precision @ 39.., scale }
                if self.options.wide_decimals == WideDecimals::Text =>
            {
                Scalar::DecimalText { precision, scale }
            }
            Scalar::BigDecimal(_) => Scalar::BigDecimal(None),
            _ => scalar.clone(),
        }
    }

    fn is_connect_protobuf(&self) -> bool {
        let root = &self.definition[self.definition.root()];
        self.options.connect_types
            && matches!(root, Type::Record(record) if record.fields.iter().any(|field| field.number.is_some()))
    }

    fn expand_record(&mut self, id: TypeId, record: &Record, depth: usize) -> Result<ColumnType> {
        if self.enclosing.iter().filter(|&&outer| outer == id).count() >= self.options.recursive_depth {
            return Ok(ColumnType::Leaf(Scalar::Json));
        }
        self.enclosing.push(id);
        let mut fields = Vec::with_capacity(record.fields.len());
        for field in &record.fields {
            let column = self
                .expand_type(&field.name, field.ty, depth + 1)
                .map_err(|error| error.with_parent_field(&field.name))?;
            fields.push(Column {
                aliases: field.aliases.clone(),
                number: field.number.filter(|_| !self.options.connect_types),
                default: self.definition.get_default(field),
                markers: Markers { is_message: field.is_message, ..column.markers },
                ..column
            });
        }
        self.enclosing.pop();
        Ok(ColumnType::Struct(fields))
    }

    fn expand_union(&mut self, name: &str, branches: &[TypeId], depth: usize) -> Result<Column> {
        let values: Vec<_> = branches.iter().copied().filter(|&branch| !self.definition.is_null(branch)).collect();
        let column = match (&values[..], self.definition.find_wider_branch(&values)) {
            ([], _) => return Ok(Column { nullable: true, ..Column::new(name, ColumnType::Leaf(Scalar::Null)) }),
            (&[only], _) | (_, Some(only)) => self.expand_type(name, only, depth + 1)?,
            _ => Column::new(name, ColumnType::Union(self.expand_members(&values, depth)?)),
        };
        Ok(Column { nullable: values.len() < branches.len(), ..column })
    }

    fn expand_members(&mut self, branches: &[TypeId], depth: usize) -> Result<Vec<Column>> {
        let mut members = Vec::new();
        let mut used_names = HashSet::new();
        for (index, &branch) in branches.iter().enumerate() {
            let name = match &self.options.union_prefix {
                Some(prefix) => format!("{prefix}{}", short_name(self.definition.branch_name(branch))),
                None => format!("member{index}"),
            };
            if !used_names.insert(name.to_lowercase()) {
                return Err(SchemaError::option(format!(
                    "two members of the union would be named `{name}`; set `enableStableIdentifiersForUnionType=false`"
                )));
            }
            members.push(Column { nullable: true, ..self.expand_type(&name, branch, depth + 1)? });
        }
        Ok(members)
    }
}
