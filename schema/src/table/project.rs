//! Column projection.

use super::{Column, ColumnType};
use crate::{Result, SchemaError, error::suggestion};

/// Removes from `column` every descendant that `paths` does not select. The paths are relative to `column`.
pub(super) fn project_column(column: &mut Column, paths: &[&str]) -> Result<()> {
    let fields = match &mut column.column_type {
        ColumnType::Struct(fields) | ColumnType::Union(fields) => fields,
        ColumnType::List(item) => return project_column(item, paths),
        ColumnType::Map(pair) => return project_column(&mut pair[1], paths),
        ColumnType::Leaf(scalar) => {
            return Err(SchemaError::option(format!("type {scalar} has no field `{}`", paths.first().unwrap_or(&""))));
        }
    };
    // The index of each selected field and its selected subpaths. `None` selects the entire field.
    let mut selected: Vec<(usize, Option<Vec<&str>>)> = Vec::new();
    for path in paths {
        let (index, rest) = find_first_field(fields, path)?;
        match (selected.iter_mut().find(|(selected_index, _)| *selected_index == index), rest) {
            (None, _) => selected.push((index, rest.map(|rest| vec![rest]))),
            (Some((_, Some(subpaths))), Some(rest)) => subpaths.push(rest),
            (Some((_, subpaths)), _) => *subpaths = None,
        }
    }
    let mut unselected: Vec<_> = fields.drain(..).map(Some).collect();
    for (index, subpaths) in selected {
        let Some(mut field) = unselected[index].take() else { continue };
        if let Some(subpaths) = subpaths {
            project_column(&mut field, &subpaths).map_err(|error| error.with_parent_field(&field.name))?;
        }
        fields.push(field);
    }
    column.unselected.extend(unselected.into_iter().flatten());
    Ok(())
}

/// Returns the field that `path` starts with and the remaining path. Names may contain dots, so the longest match wins.
fn find_first_field<'a>(fields: &[Column], path: &'a str) -> Result<(usize, Option<&'a str>)> {
    let step = |(index, field): (usize, &Column)| match path.strip_prefix(field.name.as_str())? {
        "" => Some((index, None)),
        rest => Some((index, Some(rest.strip_prefix('.')?))),
    };
    fields.iter().enumerate().filter_map(step).min_by_key(|(_, rest)| rest.map(str::len)).ok_or_else(|| {
        let name = path.split('.').next().unwrap_or(path);
        SchemaError::option(format!(
            "there is no column `{name}`{}",
            suggestion(name, fields.iter().map(|field| field.name.as_str()))
        ))
    })
}
