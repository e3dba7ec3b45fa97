//! Resolves a writer schema against an output schema, producing the steps that a decoder executes.
//!
//! Names, defaults and promotions are resolved once for each pair, so decoding performs no lookups.
//! Each step reads one value and appends exactly one value to its column.

use std::collections::HashSet;

use crate::{
    Column, ColumnType, Literal, Result, Scalar, SchemaError, Table,
    definition::{Definition, Field, Leaf, Record, Representation, Type, TypeId},
    json::Json,
    table::matching::{FieldIdentity, Kind, find_best_member, is_convertible, match_fields},
    ticks_per_second,
};

/// The operation that decodes one value of the writer schema into its column.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// A null, which occupies no bytes.
    Null,
    /// A scalar, which is converted if `from` and `to` differ.
    Leaf {
        /// The writer's type.
        from: Leaf,
        /// The column's type.
        to: Scalar,
    },
    /// A value of this type, which is kept as JSON text.
    Text(TypeId),
    /// A record of a scale and an unscaled value, which becomes one decimal.
    DecimalRecord {
        /// The writer's record.
        from: TypeId,
        /// The column's type.
        to: Scalar,
    },
    /// A record.
    Record(RecordStep),
    /// A list, and the step for each item.
    List(Box<Step>),
    /// A map, and the steps for each key and value.
    Map(Box<[Step; 2]>),
    /// A union: the type and the step of each branch.
    Union(Vec<(TypeId, Step)>),
    /// A value that fills this member of a union column.
    Member(usize, Box<Step>),
    /// A value of this type for a member that was not selected. It leaves every member null.
    NoMember(TypeId),
    /// A branch that is incompatible with the reader schema, and the reason.
    Reject(String),
}

/// The steps that decode a record into a struct column.
#[derive(Debug, Clone, PartialEq)]
pub struct RecordStep {
    /// The writer's fields, in its order.
    pub fields: Vec<FieldStep>,
    /// The index and default value of each column that is missing from the writer schema.
    pub missing: Vec<(usize, Literal)>,
}

/// The step for one field of the writer schema.
#[derive(Debug, Clone, PartialEq)]
pub struct FieldStep {
    /// The writer's field.
    pub field: Field,
    /// The column index and the step, or `None` if the field is skipped.
    pub target: Option<(usize, Step)>,
    /// The value to use if a message omits the field.
    pub absent: Option<Literal>,
}

impl Table {
    /// Resolves `writer` against `column`, which is this table's root or one of its descendants.
    #[doc(hidden)]
    pub fn resolve(&self, writer: &Definition, column: &Column) -> Result<Step> {
        Resolver { writer, is_reader: self.is_reader() }.resolve_type(writer.root(), column)
    }
}

struct Resolver<'a> {
    writer: &'a Definition,
    is_reader: bool,
}

impl Resolver<'_> {
    fn resolve_type(&self, id: TypeId, column: &Column) -> Result<Step> {
        self.resolve_branch(id, 0, column)
    }

    /// `branch_index` is the number of non-null branches that precede this one.
    fn resolve_branch(&self, id: TypeId, branch_index: usize, column: &Column) -> Result<Step> {
        Ok(match (&self.writer[id], &column.column_type) {
            (Type::Union(branches), _) => self.resolve_union(branches, column)?,
            _ if self.writer.is_null(id) && column.nullable => Step::Null,
            (_, ColumnType::Union(members)) => {
                match find_best_member(
                    self.get_kind(id),
                    branch_index,
                    members.iter().chain(&column.unselected),
                    self.is_reader,
                ) {
                    Some(index) if index < members.len() => {
                        Step::Member(index, self.resolve_type(id, &members[index])?.into())
                    }
                    Some(_) => Step::NoMember(id),
                    None => return Err(self.create_mismatch_error(id, column)),
                }
            }
            (_, ColumnType::Leaf(Scalar::Json)) => Step::Text(id),
            (Type::Leaf(leaf), ColumnType::Leaf(to)) if leaf.scalar == Scalar::Json && *to == Scalar::Text => {
                Step::Text(id)
            }
            (Type::Leaf(from), ColumnType::Leaf(to)) if self.is_compatible(from, to) => {
                Step::Leaf { from: from.clone(), to: to.clone() }
            }
            (Type::Record(_), ColumnType::Leaf(to))
                if self
                    .writer
                    .get_decimal_record(id)
                    .is_some_and(|from| self.is_compatible(&from.clone().into(), to)) =>
            {
                Step::DecimalRecord { from: id, to: to.clone() }
            }
            (Type::Record(record), ColumnType::Struct(_)) => Step::Record(self.resolve_record(record, column)?),
            (Type::List(item), ColumnType::List(to)) => Step::List(self.resolve_type(*item, to)?.into()),
            (Type::Map(key, value), ColumnType::Map(to)) => {
                Step::Map([self.resolve_type(*key, &to[0])?, self.resolve_type(*value, &to[1])?].into())
            }
            _ => return Err(self.create_mismatch_error(id, column)),
        })
    }

    fn is_compatible(&self, from: &Leaf, to: &Scalar) -> bool {
        // Pulsar's DATE and TIME can represent any instant.
        let is_instant = from.representation == Representation::SecondsAndNanos
            && matches!(from.scalar, Scalar::Date | Scalar::Time(_));
        is_convertible(&from.scalar, to, self.is_reader || from.has_unspecified_unit())
            || (is_instant && matches!(to, Scalar::Timestamp { utc: true, .. }))
            || matches!((&from.scalar, to), (Scalar::Time(_), Scalar::Duration(_)))
            || (*to == Scalar::Text && is_formattable(&from.scalar) && (self.is_reader || from.has_unspecified_unit()))
    }

    fn get_kind(&self, id: TypeId) -> Kind<'_> {
        match (&self.writer[id], self.writer.get_decimal_record(id)) {
            (Type::Record(record), Some(scalar)) => Kind::Leaf(scalar, record.name.as_ref()),
            (ty, _) => ty.into(),
        }
    }

    fn create_mismatch_error(&self, id: TypeId, column: &Column) -> SchemaError {
        let writer_type = match &self.writer[id] {
            Type::Leaf(leaf) => leaf.scalar.to_string(),
            _ => self.writer.branch_name(id).to_owned(),
        };
        SchemaError::incompatible(format!("{writer_type} cannot be read as {}", column.column_type))
    }

    /// An unresolvable branch fails only the messages that use it, unless no non-null branch resolves.
    fn resolve_union(&self, branches: &[TypeId], column: &Column) -> Result<Step> {
        let non_null_count = branches.iter().filter(|&&branch| !self.writer.is_null(branch)).count();
        let mut steps = Vec::new();
        let mut failure_count = 0;
        let mut branch_index = 0;
        for &branch in branches {
            // If the union has several branches, a record matches the column only by name.
            let is_other_record = non_null_count > 1
                && matches!((&self.writer[branch], &column.column_type), (Type::Record(_), ColumnType::Struct(_)))
                && find_best_member((&self.writer[branch]).into(), 0, [column].into_iter(), true).is_none();
            let step = if is_other_record {
                Err(self.create_mismatch_error(branch, column))
            } else {
                self.resolve_branch(branch, branch_index, column)
            };
            branch_index += usize::from(!self.writer.is_null(branch));
            failure_count += usize::from(step.is_err() && !self.writer.is_null(branch));
            match step {
                Err(error) if !self.is_reader || failure_count == non_null_count => return Err(error),
                step => steps.push((branch, step.unwrap_or_else(|error| Step::Reject(error.to_string())))),
            }
        }
        Ok(Step::Union(steps))
    }

    fn resolve_record(&self, record: &Record, column: &Column) -> Result<RecordStep> {
        let columns = column.children();
        let identities: Vec<_> = record.fields.iter().map(FieldIdentity::from).collect();
        let targets = match_fields(&identities, columns.iter().chain(&column.unselected));
        let paired: HashSet<_> = targets.iter().flatten().collect();
        if let (Some(column_type_name), Some(writer_type_name)) = (&column.type_name, &record.name)
            && paired.is_empty()
            && !column_type_name.matches(writer_type_name)
        {
            return Err(SchemaError::incompatible(format!(
                "`{}` and `{}` are unrelated records",
                writer_type_name.full, column_type_name.full
            )));
        }
        let field_step = |(field, target): (&Field, &Option<usize>)| {
            let Some(index) = target.filter(|&index| index < columns.len()) else {
                return Ok(FieldStep { field: field.clone(), target: None, absent: None });
            };
            let step =
                self.resolve_type(field.ty, &columns[index]).map_err(|error| error.with_parent_field(&field.name))?;
            let absent = self.get_absent_value(field, &step, &columns[index]);
            Ok(FieldStep { field: field.clone(), target: Some((index, step)), absent })
        };
        let resolve_default = |(index, column): (usize, &Column)| match column.default_value() {
            Some(literal) => Ok((index, literal)),
            None => Err(SchemaError::incompatible("it is missing from the writer schema and has no valid default")
                .with_parent_field(&column.name)),
        };
        Ok(RecordStep {
            fields: record.fields.iter().zip(&targets).map(field_step).collect::<Result<_>>()?,
            missing: columns
                .iter()
                .enumerate()
                .filter(|(index, _)| !paired.contains(index))
                .map(resolve_default)
                .collect::<Result<_>>()?,
        })
    }

    /// Returns the writer's default for `field`, or else null if both the field and the column are nullable.
    fn get_absent_value(&self, field: &Field, step: &Step, column: &Column) -> Option<Literal> {
        let default = match (self.writer.get_default(field), &column.column_type, find_source_scalar(step)) {
            (Some(Json::Number(digits)), ColumnType::Leaf(Scalar::Text), Some(from)) if is_formattable(from) => {
                // Only the codec formats times, so a message that omits such a field is malformed.
                let is_time = *from == Scalar::Date || from.unit().is_some();
                return (!is_time).then(|| Literal::Bytes(digits.into_bytes()));
            }
            (json, ..) => json.and_then(|json| convert_time_unit(Literal::from_default(&json, column)?, step)),
        };
        let may_be_null = self.writer.branches(&field.ty).iter().any(|&branch| self.writer.is_null(branch));
        default.or((may_be_null && column.nullable).then_some(Literal::Null))
    }
}

/// Returns true for a number or a time, which a string column can store without loss.
fn is_formattable(scalar: &Scalar) -> bool {
    scalar.range().is_some() || scalar.is_decimal() || matches!(scalar, Scalar::Float32 | Scalar::Float64)
}

/// Returns the writer's type if `step` decodes a scalar, which may be nullable.
fn find_source_scalar(step: &Step) -> Option<&Scalar> {
    match step {
        Step::Leaf { from, .. } => Some(&from.scalar),
        Step::DecimalRecord { .. } => Some(&Scalar::BigDecimal(None)),
        Step::Union(branches) => branches.iter().find_map(|(_, step)| find_source_scalar(step)),
        _ => None,
    }
}

/// Converts a default from the writer's time unit to the column's.
fn convert_time_unit(literal: Literal, step: &Step) -> Option<Literal> {
    Some(match (literal, step) {
        (Literal::Int(value), Step::Leaf { from, to }) if !from.has_unspecified_unit() => {
            match from.scalar.unit().zip(to.unit()) {
                Some((from, to)) => {
                    let (scaled, per_second) =
                        (value * i128::from(ticks_per_second(to)), i128::from(ticks_per_second(from)));
                    Literal::Int(i64::try_from(scaled / per_second).ok().filter(|_| scaled % per_second == 0)?.into())
                }
                None => Literal::Int(value),
            }
        }
        (Literal::Member(index, value), Step::Member(member, step)) if index == *member => {
            Literal::Member(index, convert_time_unit(*value, step)?.into())
        }
        (Literal::List(items), Step::List(step)) => {
            Literal::List(items.into_iter().map(|item| convert_time_unit(item, step)).collect::<Option<_>>()?)
        }
        (Literal::Struct(mut values), Step::Record(record)) => {
            for (index, step) in record.fields.iter().filter_map(|field| field.target.as_ref()) {
                values[*index] = convert_time_unit(values[*index].clone(), step)?;
            }
            Literal::Struct(values)
        }
        (literal, Step::Union(branches)) => {
            branches.iter().try_fold(literal, |literal, (_, step)| convert_time_unit(literal, step))?
        }
        (literal, _) => literal,
    })
}
