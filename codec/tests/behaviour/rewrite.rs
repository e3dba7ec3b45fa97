//! `rewrite_batch` on nested columns.

use std::{error::Error, sync::Arc};

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_schema::{ArrowError, DataType};
use colstream_codec::{FieldRole, rewrite_batch};

use crate::{create_builder, decode_batches, format_rows, hex, record_schema};

fn create_nested_batch() -> RecordBatch {
    let item = "['null',{'type':'record','name':'I','fields':[{'name':'m','type':{'type':'map','values':'int'}}]}]";
    let schema = record_schema(&[("items", &format!("{{'type':'array','items':{item}}}"))]);
    decode_batches(create_builder(&schema, &[]), ["00", "04 00 02 02 02 6b 0e 00 00"].map(hex)).unwrap().remove(0)
}

#[test]
fn children_are_rewritten_before_their_parent_and_nulls_are_preserved() {
    let batch = create_nested_batch().slice(1, 1);
    let mut roles = Vec::new();
    let rewritten = rewrite_batch(&batch, |role, field, array| {
        roles.push(role);
        field.set_name(field.name().to_uppercase());
        if role == FieldRole::MapValue { arrow_cast::cast(&array, &DataType::Utf8) } else { Ok(array) }
    })
    .unwrap();
    let expected_roles = [
        FieldRole::MapKey,
        FieldRole::MapValue,
        FieldRole::MapEntries,
        FieldRole::StructField,
        FieldRole::ListItem,
        FieldRole::StructField,
    ];
    assert_eq!(roles, expected_roles);
    assert_eq!(rewritten.schema_ref().metadata(), batch.schema_ref().metadata());
    assert_eq!(format_rows(&[rewritten]), ["{'ITEMS':[null,{'M':{'k':'7'}}]}"]);
}

#[test]
fn the_identity_preserves_the_batch_even_without_columns() {
    let batch = create_nested_batch();
    for batch in [batch.project(&[]).unwrap(), batch] {
        assert_eq!(rewrite_batch(&batch, |_, _, array| Ok(array)).unwrap(), batch);
    }
}

#[test]
fn an_error_has_the_field_path_and_its_source() {
    let error = rewrite_batch(&create_nested_batch(), |role, _, array| match role {
        FieldRole::MapValue => Err(ArrowError::CastError("overflow".to_owned())),
        _ => Ok(array),
    })
    .unwrap_err();
    assert_eq!(error.path(), "items.m.value");
    assert!(error.source().unwrap().is::<ArrowError>());
}

#[test]
fn map_entries_must_remain_a_struct() {
    let error = rewrite_batch(&create_nested_batch(), |role, _, array| match role {
        FieldRole::MapEntries => Ok(Arc::new(NullArray::new(array.len())) as ArrayRef),
        _ => Ok(array),
    })
    .unwrap_err();
    assert_eq!(error.to_string(), "field `items.m`: map entries must be a struct, but were rewritten as Null");
}
