//! Selects the fields that a Spark query requires, at any depth.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, MapArray, RecordBatch, StructArray, cast::AsArray};
use arrow_schema::{DataType, Field, FieldRef, Fields};
use colstream::Result;
use colstream_engine::bail;
use colstream_schema::{format_type_name, suggestion};

/// Returns the paths that select `required` from `available`. Fails if a field is missing or has another type.
pub(crate) fn list_paths(required: &Fields, available: &Fields) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    add_field_paths(required, available, "", &mut paths)?;
    Ok(paths)
}

fn add_field_paths(required: &Fields, available: &Fields, prefix: &str, paths: &mut Vec<String>) -> Result<()> {
    for (index, field) in required.iter().enumerate() {
        let path = format!("{prefix}{}", field.name());
        let Some(index) = find_field(available, field, index) else {
            let suggestion = suggestion(field.name(), available.iter().map(|field| field.name().as_str()));
            bail!(Schema, "the specified schema has column `{path}`, which the topic does not have{suggestion}");
        };
        let previous_count = paths.len();
        add_child_paths(field, &available[index], &path, paths)?;
        if paths.len() == previous_count {
            paths.push(path);
        }
    }
    Ok(())
}

/// Adds no path if the whole of `available` is required.
fn add_child_paths(required: &Field, available: &Field, path: &str, paths: &mut Vec<String>) -> Result<()> {
    match (required.data_type(), available.data_type()) {
        (required, available) if required == available => Ok(()),
        (DataType::Struct(required), DataType::Struct(available)) => {
            add_field_paths(required, available, &format!("{path}."), paths)
        }
        (DataType::List(required), DataType::List(available)) => add_child_paths(required, available, path, paths),
        (DataType::Map(required, _), DataType::Map(available, _)) => {
            let (DataType::Struct(required), DataType::Struct(available)) =
                (required.data_type(), available.data_type())
            else {
                unreachable!("the entries of a map are a struct")
            };
            add_child_paths(&required[0], &available[0], path, paths)?;
            add_child_paths(&required[1], &available[1], path, paths)
        }
        // As in `CAST(value AS STRING)`, the bytes stay as they are.
        (DataType::Utf8, DataType::Binary) => Ok(()),
        (required, available) => bail!(
            Schema,
            "the specified schema has `{path}` as {}, but it is {} in the topic",
            format_type_name(required),
            format_type_name(available)
        ),
    }
}

/// Returns the index of `field` in `fields`. It is usually `expected_index`, which keeps a wide schema linear.
fn find_field(fields: &Fields, field: &Field, expected_index: usize) -> Option<usize> {
    if fields.get(expected_index).is_some_and(|other| other.name() == field.name()) {
        return Some(expected_index);
    }
    Some(fields.find(field.name())?.0)
}

/// Returns exactly the `required` fields of `batch`, in their order. [`list_paths`] must have accepted them.
pub(crate) fn select_columns(batch: RecordBatch, required: &Fields) -> Result<RecordBatch> {
    Ok(select_fields(&batch.into(), required)?.into())
}

fn select_fields(array: &StructArray, required: &Fields) -> Result<StructArray> {
    let mut fields = Vec::with_capacity(required.len());
    let mut children = Vec::with_capacity(required.len());
    for (index, field) in required.iter().enumerate() {
        let Some(index) = find_field(array.fields(), field, index) else {
            bail!(Internal, "the decoded rows have no field `{}`", field.name());
        };
        let (field, child) = select_child(array.column(index), field)?;
        if !field.is_nullable() && array.fields()[index].is_nullable() && has_unmasked_null(&child, array) {
            bail!(MalformedMessage, "a message has a null `{}`, which the query declares as NOT NULL", field.name());
        }
        fields.push(field);
        children.push(child);
    }
    Ok(StructArray::try_new_with_length(fields.into(), children, array.nulls().cloned(), array.len())?)
}

fn has_unmasked_null(child: &ArrayRef, parent: &StructArray) -> bool {
    child.null_count() > 0 && (0..child.len()).any(|row| child.is_null(row) && parent.is_valid(row))
}

fn select_child(array: &ArrayRef, required: &FieldRef) -> Result<(FieldRef, ArrayRef)> {
    let selected: ArrayRef = match required.data_type() {
        data_type if data_type == array.data_type() => return Ok((required.clone(), array.clone())),
        DataType::Struct(fields) => Arc::new(select_fields(array.as_struct(), fields)?),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let (item, values) = select_child(list.values(), item)?;
            Arc::new(ListArray::try_new(item, list.offsets().clone(), values, list.nulls().cloned())?)
        }
        DataType::Map(entries, _) => {
            let map = array.as_map();
            let (field, entries) = select_child(&(Arc::new(map.entries().clone()) as ArrayRef), entries)?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(field, map.offsets().clone(), entries, map.nulls().cloned(), false)?)
        }
        _ => array.clone(),
    };
    Ok((Field::clone(required).with_data_type(selected.data_type().clone()).into(), selected))
}
