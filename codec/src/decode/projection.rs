//! Removes nested fields that were decoded only for validation.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, cast::AsArray};
use arrow_schema::DataType;

use crate::Result;

/// Returns `array` with only the struct fields that `target` has, in its order.
pub(super) fn project(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match target {
        _ if array.data_type() == target => array.clone(),
        DataType::Struct(fields) => {
            let find =
                |name| array.as_struct().column_by_name(name).expect("selected fields are a subset of decoded fields");
            let columns = fields.iter().map(|field| project(find(field.name()), field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let items = project(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls)?)
        }
        DataType::Map(entry, _) => {
            let map = array.as_map();
            let entries = project(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries.as_struct().clone(),
                nulls,
                false,
            )?)
        }
        _ => unreachable!("projection does not change leaf types"),
    })
}
