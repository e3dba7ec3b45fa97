//! Matches the fields, union members and types of one schema version to those of another.

use std::collections::HashMap;

use super::{Column, ColumnType, widen::Digits};
use crate::{
    Scalar,
    definition::{Field, Name, Type},
    ticks_per_second,
};

/// The attributes that identify a field across versions.
pub(crate) struct FieldIdentity<'a> {
    number: Option<u32>,
    name: &'a str,
    aliases: &'a [String],
}

impl<'a> From<&'a Column> for FieldIdentity<'a> {
    fn from(column: &'a Column) -> Self {
        Self { number: column.number, name: &column.name, aliases: &column.aliases }
    }
}

impl<'a> From<&'a Field> for FieldIdentity<'a> {
    fn from(field: &'a Field) -> Self {
        Self { number: field.number, name: &field.name, aliases: &field.aliases }
    }
}

type Rule<'a> = &'a dyn Fn(&FieldIdentity<'_>) -> Option<usize>;

/// Returns the column index for each field, matching by Protobuf number, column alias, name and field alias, in that order.
///
/// As in Java, an alias takes precedence over a name, since a new field may reuse the old name of a renamed one.
pub(crate) fn match_fields<'a>(
    fields: &[FieldIdentity<'_>],
    columns: impl Iterator<Item = &'a Column>,
) -> Vec<Option<usize>> {
    let columns: Vec<_> = columns.collect();
    let (mut by_number, mut by_name, mut by_alias) = (HashMap::new(), HashMap::new(), HashMap::new());
    let mut is_matched = vec![false; columns.len()];
    for (index, column) in columns.iter().enumerate() {
        if let Some(number) = column.number {
            by_number.insert(number, index);
        }
        by_name.insert(column.name.as_str(), index);
        let aliases = column.aliases.iter().filter(|alias| **alias != column.name);
        by_alias.extend(aliases.map(|alias| (alias.as_str(), index)));
    }
    // A writer that has the new name was written after the rename, so the alias does not apply to it.
    let is_after_rename = |field: &FieldIdentity<'_>, column: &Column| {
        !field.aliases.is_empty() || (!column.aliases.is_empty() && !by_alias.contains_key(field.name))
    };
    let rules: [Rule<'_>; 6] = [
        &|field| by_number.get(&field.number?).copied(),
        &|field| by_name.get(field.name).copied().filter(|&index| is_after_rename(field, columns[index])),
        &|field| by_alias.get(field.name).copied().filter(|_| field.number.is_none()),
        &|field| by_name.get(field.name).copied(),
        &|field| by_alias.get(field.name).copied(),
        &|field| field.aliases.iter().find_map(|alias| by_name.get(alias.as_str()).copied()),
    ];
    let mut targets = vec![None; fields.len()];
    for rule in rules {
        for (field, target) in fields.iter().zip(&mut targets).filter(|(_, target)| target.is_none()) {
            *target = rule(field).filter(|&index| !std::mem::replace(&mut is_matched[index], true));
        }
    }
    targets
}

/// The attributes that identify a union branch across versions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind<'a> {
    Leaf(&'a Scalar, Option<&'a Name>),
    Record(Option<&'a Name>),
    List,
    Map,
    Union,
}

impl<'a> From<&'a Column> for Kind<'a> {
    fn from(column: &'a Column) -> Self {
        let name = column.type_name.as_ref();
        match &column.column_type {
            // A recursive record that is stored as JSON text.
            ColumnType::Leaf(Scalar::Json) if name.is_some() => Self::Record(name),
            ColumnType::Leaf(scalar) => Self::Leaf(scalar, name),
            ColumnType::Struct(_) => Self::Record(name),
            ColumnType::List(_) => Self::List,
            ColumnType::Map(_) => Self::Map,
            ColumnType::Union(_) => Self::Union,
        }
    }
}

impl<'a> From<&'a Type> for Kind<'a> {
    fn from(ty: &'a Type) -> Self {
        match ty {
            Type::Leaf(leaf) => Self::Leaf(&leaf.scalar, leaf.name.as_ref()),
            Type::Record(record) => Self::Record(record.name.as_ref()),
            Type::List(_) => Self::List,
            Type::Map(..) => Self::Map,
            Type::Union(_) => Self::Union,
        }
    }
}

/// Returns the index of the union member that best matches `kind`. A tie prefers the member at `branch_index`.
pub(crate) fn find_best_member<'a>(
    kind: Kind<'_>,
    branch_index: usize,
    members: impl Iterator<Item = &'a Column>,
    allows_narrowing: bool,
) -> Option<usize> {
    let name_distance = |a: Option<&Name>, b: Option<&Name>| match a.zip(b) {
        Some((a, b)) if a.full != b.full => a.matches(b).then_some(1),
        _ => Some(0),
    };
    let distance = |member| match (kind, Kind::from(member)) {
        (Kind::Record(a), Kind::Record(b)) => name_distance(a, b),
        (Kind::Leaf(from, a), Kind::Leaf(to, b)) => {
            let change = match (from, to) {
                _ if from == to && a.is_some() == b.is_some() => 0,
                _ if std::mem::discriminant(from) == std::mem::discriminant(to)
                    && is_convertible(from, to, allows_narrowing) =>
                {
                    2
                }
                _ => is_convertible(from, to, allows_narrowing).then_some(4)?,
            };
            Some(change + name_distance(a, b)?)
        }
        (a, b) => (a == b).then_some(0),
    };
    members
        .enumerate()
        .filter_map(|(index, member)| Some((distance(member)?, index != branch_index, index)))
        .min()
        .map(|(.., index)| index)
}

/// Returns true if `from` can be converted to `to`. With `allows_narrowing`, the conversion may fail for some values.
///
/// The codecs validate every value whose conversion can fail, so no value is rounded.
pub(crate) fn is_convertible(from: &Scalar, to: &Scalar, allows_narrowing: bool) -> bool {
    use Scalar as S;
    let is_finer = || from.unit().map(ticks_per_second) <= to.unit().map(ticks_per_second);
    match (from, to) {
        _ if from == to => true,
        (S::Int(from), S::Int(to)) => allows_narrowing || to.contains(*from),
        (S::Int(_) | S::Float32, S::Float32 | S::Float64)
        | (S::Int(_), S::Date | S::Time(_) | S::Timestamp { .. } | S::Duration(_))
        | (S::Enum(_), S::Enum(_) | S::Text)
        | (S::Text | S::Fixed(_), S::Binary)
        | (S::Binary | S::Json, S::Text) => true,
        (S::Date | S::Time(_) | S::Timestamp { .. } | S::Duration(_), S::Int(_))
        | (S::BigDecimal(_), S::Decimal { .. } | S::DecimalText { .. }) => allows_narrowing,
        (S::Time(_), S::Time(_)) | (S::Duration(_), S::Duration(_)) => allows_narrowing || is_finer(),
        (S::Timestamp { utc: from, .. }, S::Timestamp { utc: to, .. }) => {
            from == to && (allows_narrowing || is_finer())
        }
        (S::Decimal { .. } | S::DecimalText { .. }, S::Decimal { .. } | S::DecimalText { .. }) if allows_narrowing => {
            true
        }
        (_, S::Decimal { .. } | S::DecimalText { .. }) => {
            Digits::from_scalar(from).zip(Digits::from_scalar(to)).is_some_and(|(from, to)| to.contains(&from))
        }
        (from, S::BigDecimal(_)) => from.is_decimal() || matches!(from, S::Int(_)),
        _ => false,
    }
}
