//! Matches the columns of a struct to the fields of a record, by name.

use std::collections::HashMap;

use arrow_array::{Array, ArrayRef, NullArray, StructArray};
use arrow_buffer::NullBuffer;
use colstream_schema::{
    Literal,
    definition::{Field, Record},
};

use super::{CoercedValues, TypeCoercer, ValuePath};
use crate::{CodecError, Result, column::Builder};

impl TypeCoercer<'_> {
    pub(super) fn coerce_record(
        &self,
        record: &Record,
        array: &StructArray,
        path: &ValuePath<'_>,
    ) -> Result<CoercedValues> {
        let mut coerced = Vec::with_capacity(record.fields.len());
        let names = record.fields.iter().map(|field| field.column.as_ref().unwrap_or(&field.name));
        let is_in_order = names.eq(array.fields().iter().map(|column| column.name()));
        let column_indexes = if is_in_order { None } else { Some(match_all_columns(&record.fields, array, path)?) };
        for (index, field) in record.fields.iter().enumerate() {
            let path = path.field(&field.name);
            coerced.push(match column_indexes.as_ref().map_or(Some(index), |column_indexes| column_indexes[index]) {
                Some(index) => self.coerce(field.ty, array.column(index), &path)?,
                None => self.coerce(field.ty, &self.create_default_column(field, array.len(), &path)?, &path)?,
            });
        }
        if let Some(field) = record.fields.iter().find(|field| field.is_message) {
            check_message_column(&field.name, array, path)?;
        }
        Ok(CoercedValues::Record(coerced, array.len()))
    }

    /// Creates the column for a field that is absent from the input.
    fn create_default_column(&self, field: &Field, len: usize, path: &ValuePath<'_>) -> Result<ArrayRef> {
        let may_be_null = self.definition.branches(&field.ty).iter().any(|&branch| self.definition.is_null(branch));
        // Protobuf readers apply the default of an omitted field themselves.
        let default = self
            .definition
            .get_default(field)
            .filter(|json| *json != colstream_schema::json::Json::Null && !(may_be_null && field.number.is_some()));
        if let Some(json) = default {
            let column = self.resolve_column(field.ty)?;
            if let Some(literal) = Literal::from_default(&json, &column) {
                let mut builder = Builder::new(&column);
                (0..len).try_for_each(|_| builder.push_literal(&literal))?;
                return builder.finish();
            }
        }
        if !may_be_null {
            path.reject_any(len, || {
                CodecError::malformed("the column is missing from the input, and the field has no default")
            })?;
        }
        Ok(std::sync::Arc::new(NullArray::new(len)))
    }
}

/// Rejects a row that has both a whole message, in the column `name`, and fields of an object.
fn check_message_column(name: &str, array: &StructArray, path: &ValuePath<'_>) -> Result<()> {
    let Some(messages) = array.column_by_name(name) else { return Ok(()) };
    let validity = |column: &ArrayRef| column.logical_nulls().unwrap_or_else(|| NullBuffer::new_valid(array.len()));
    for (field, column) in array.fields().iter().zip(array.columns()).filter(|(field, _)| field.name() != name) {
        let has_both = validity(messages).inner() & validity(column).inner();
        path.field(field.name()).reject_first(has_both.set_indices(), |_| {
            CodecError::malformed(format_args!(
                "the column `{name}` contains the whole message of this row, so all other columns must be null"
            ))
        })?;
    }
    Ok(())
}

/// Like [`match_columns`], but rejects a column that matches no field.
fn match_all_columns(fields: &[Field], array: &StructArray, path: &ValuePath<'_>) -> Result<Vec<Option<usize>>> {
    let names = array.column_names();
    let column_indexes = match_columns(fields, &names);
    let mut is_used = vec![false; names.len()];
    column_indexes.iter().flatten().for_each(|&index| is_used[index] = true);
    if let Some((unknown_name, _)) = names.iter().zip(is_used).find(|(_, is_used)| !is_used) {
        path.field(unknown_name).reject_any(array.len(), || {
            CodecError::malformed(
                "the schema does not declare this field; drop the column, or use a schema that declares it",
            )
        })?;
    }
    Ok(column_indexes)
}

/// Returns the column index for each field, matching by original column name, name, alias, then case-insensitive name.
fn match_columns(fields: &[Field], names: &[&str]) -> Vec<Option<usize>> {
    let mut unmatched: HashMap<_, _> =
        names.iter().enumerate().map(|(index, name)| ((*name).to_owned(), index)).collect();
    let mut column_indexes: Vec<_> = fields
        .iter()
        .map(|field| field.column.iter().chain([&field.name]).find_map(|name| unmatched.remove(name)))
        .collect();
    for (field, column_index) in
        fields.iter().zip(&mut column_indexes).filter(|(_, column_index)| column_index.is_none())
    {
        *column_index = field.aliases.iter().find_map(|alias| unmatched.remove(alias));
    }
    // If two names differ only in case, one remains unmatched and the caller rejects it.
    unmatched = unmatched.into_iter().map(|(name, index)| (name.to_lowercase(), index)).collect();
    for (field, column_index) in
        fields.iter().zip(&mut column_indexes).filter(|(_, column_index)| column_index.is_none())
    {
        *column_index = unmatched.remove(&field.name.to_lowercase());
    }
    column_indexes
}
