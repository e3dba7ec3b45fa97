//! Merges the columns of an older schema version into those of a newer one.

use std::{collections::HashSet, sync::Arc};

use super::{
    Column, ColumnType,
    matching::{FieldIdentity, find_best_member, match_fields},
    widen::{convert_default, find_common_type},
};
use crate::{Result, Scalar, SchemaError, definition::Name, json::Json};

pub(super) fn merge(newer: &mut Column, older: &Column) -> Result<()> {
    newer.nullable |= older.nullable;
    // An alias refers only to the previous version, so a field that was renamed twice needs the aliases of every version.
    newer.aliases.extend(older.aliases.iter().cloned());
    if older.name != newer.name {
        newer.aliases.push(older.name.clone());
    }
    let declared = newer.default.as_ref().is_some_and(|json| *json != Json::Null).then(|| newer.clone());
    merge_type(newer, older)?;
    if let Some(declared) = declared
        && let Some(mut default) = newer.default.take()
    {
        convert_default(&mut default, &declared, newer);
        newer.default = Some(default);
    }
    Ok(())
}

/// Returns true if `record` has a field with the name of `field`, or with an alias for it.
pub(super) fn has_field(record: &Column, field: &Column) -> bool {
    let is_same = |other: &Column| {
        other.name == field.name || other.aliases.contains(&field.name) || field.aliases.contains(&other.name)
    };
    record.children().iter().any(is_same)
}

/// Returns true if two records share more than half of the fields of the smaller one.
pub(super) fn has_similar_fields(first: &Column, second: &Column) -> bool {
    let shared_count = first.children().iter().filter(|field| has_field(second, field)).count();
    2 * shared_count > first.children().len().min(second.children().len())
}

/// Returns both names if the columns are records whose names do not match.
fn find_different_names<'a>(newer: &'a Column, older: &'a Column) -> Option<(&'a Name, &'a Name)> {
    let (ColumnType::Struct(_), ColumnType::Struct(_)) = (&newer.column_type, &older.column_type) else { return None };
    newer.type_name.as_ref().zip(older.type_name.as_ref()).filter(|(name, old_name)| !name.matches(old_name))
}

fn create_unrelated_error((name, old_name): (&Name, &Name)) -> SchemaError {
    SchemaError::incompatible(format!("`{}` and `{}` are unrelated records", old_name.full, name.full))
}

fn merge_type(newer: &mut Column, older: &Column) -> Result<()> {
    if let Some(names) = find_different_names(newer, older)
        && !has_similar_fields(newer, older)
    {
        return Err(create_unrelated_error(names));
    }
    match (&mut newer.column_type, &older.column_type) {
        (_, ColumnType::Leaf(Scalar::Null)) | (ColumnType::Leaf(Scalar::Json), _) => {}
        (ColumnType::Union(members), ColumnType::Union(old)) => {
            old.iter().try_for_each(|member| merge_member(members, member))?
        }
        (ColumnType::Union(members), _) => merge_member(members, older)?,
        (ColumnType::Leaf(Scalar::Null), _) | (_, ColumnType::Leaf(Scalar::Json)) => {
            (newer.column_type, newer.type_name) = (older.column_type.clone(), older.type_name.clone());
        }
        (_, ColumnType::Union(old)) => {
            for member in old {
                // Only its name distinguishes a member from the others, so it cannot have been renamed.
                if let Some(names) = find_different_names(newer, member) {
                    return Err(create_unrelated_error(names));
                }
                merge_type(newer, member)?;
            }
        }
        (ColumnType::Struct(fields), ColumnType::Struct(old)) => {
            if let (Some(name), Some(old_name)) = (&mut newer.type_name, &older.type_name) {
                if !name.matches(old_name) {
                    name.aliases.push(old_name.full.clone());
                }
                name.aliases.extend(old_name.aliases.iter().cloned());
            }
            merge_fields(fields, old)?;
        }
        (ColumnType::List(item), ColumnType::List(old)) => merge(item, old)?,
        (ColumnType::Map(pair), ColumnType::Map(old)) => {
            pair.iter_mut().zip(&old[..]).try_for_each(|(child, old)| merge(child, old))?
        }
        (ColumnType::Leaf(Scalar::Enum(symbols)), ColumnType::Leaf(Scalar::Enum(old))) => {
            let newer_symbols: HashSet<_> = symbols.names.iter().collect();
            let removed_symbols: Vec<_> =
                old.names.iter().filter(|name| !newer_symbols.contains(name)).cloned().collect();
            Arc::make_mut(symbols).names.extend(removed_symbols);
        }
        (ColumnType::Leaf(to), ColumnType::Leaf(from)) if let Some(common) = find_common_type(to, from) => *to = common,
        (to, from) => return Err(SchemaError::incompatible(format!("the type changes from {from} to {to}"))),
    }
    Ok(())
}

fn merge_fields(fields: &mut Vec<Column>, older: &[Column]) -> Result<()> {
    let targets = match_fields(&older.iter().map(FieldIdentity::from).collect::<Vec<_>>(), fields.iter());
    let paired: HashSet<_> = targets.iter().flatten().collect();
    for (index, field) in fields.iter_mut().enumerate() {
        field.nullable |= !paired.contains(&index) && field.default_value().is_none();
    }
    for (old, &target) in older.iter().zip(&targets) {
        match target {
            Some(index) => merge(&mut fields[index], old).map_err(|error| error.with_parent_field(&old.name))?,
            None if old.number.is_some() && fields.iter().any(|field| field.name == old.name) => {
                return Err(SchemaError::incompatible("a later version reuses the name for a different field number")
                    .with_parent_field(&old.name));
            }
            None => {
                let mut removed = Column { nullable: true, default: None, ..old.clone() };
                // Otherwise it would receive the values of a later field that reuses its former name.
                removed.aliases.retain(|alias| fields.iter().all(|field| field.name != *alias));
                fields.push(removed);
            }
        }
    }
    Ok(())
}

fn merge_member(members: &mut Vec<Column>, older: &Column) -> Result<()> {
    if let Some(index) = find_best_member(older.into(), 0, members.iter(), false) {
        return merge_type(&mut members[index], older);
    }
    let is_unused = |name: &String| members.iter().all(|member| member.name != *name);
    let name = Some(older.name.clone()).filter(|name| members[0].name != "member0" && is_unused(name));
    let name = name.unwrap_or_else(|| format!("member{}", members.len()));
    members.push(Column { name, nullable: true, default: None, ..older.clone() });
    Ok(())
}
