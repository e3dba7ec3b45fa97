//! Selects and orders the decoded columns for the output schema.

use arrow_schema::{DataType, Field, FieldRef, Schema};
use colstream_codec::Decoder;
use colstream_schema::WireSchema;

use super::{Layout, key_errors::KEY_ERROR, key_filter::KEY_MATCH, unknown::KEY_UNKNOWN};

/// Returns the rest of `path` if it starts at `column`. The rest is empty if `path` is that column.
pub(crate) fn strip_column<'a>(path: &'a str, column: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(column)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// Returns the `paths` inside `column`, relative to it, or `None` if the whole column is selected.
pub(super) fn get_child_paths(paths: Option<&[String]>, column: &str) -> Option<Vec<String>> {
    let children: Vec<_> = paths?.iter().filter_map(|path| strip_column(path, column).map(str::to_owned)).collect();
    children.iter().all(|child| !child.is_empty()).then_some(children)
}

/// Returns the first field of `schema`, with the wire schema from the schema's metadata.
pub(super) fn get_payload_field(schema: &Schema) -> FieldRef {
    let mut field = Field::clone(schema.field(0));
    if WireSchema::is_inferred(schema) || !matches!(field.data_type(), DataType::Binary | DataType::Utf8) {
        field.metadata_mut().extend(schema.metadata().iter().map(|(key, value)| (key.clone(), value.clone())));
    }
    field.into()
}

/// Returns the indexes and the schema of the output columns of `decoder`, in the order of `paths` or else of `layout`.
/// `__unknown` is omitted.
pub(super) fn project_columns(
    decoder: &Decoder,
    layout: &Layout,
    paths: Option<&[String]>,
    selects_values: bool,
) -> (Vec<usize>, Schema) {
    let input_schema = decoder.schema();
    let mut fields: Vec<_> = input_schema.fields().iter().cloned().enumerate().collect();
    if decoder.has_unknown_column() {
        fields.pop();
    }
    if !layout.is_flat() && selects_values {
        fields[0].1 = get_payload_field(&input_schema);
    }
    fields.retain(|(_, field)| ![KEY_ERROR, KEY_MATCH, KEY_UNKNOWN].contains(&field.name().as_str()));
    match paths {
        Some(paths) => fields.sort_by_key(|(_, field)| {
            paths.iter().position(|path| strip_column(path, field.name()).is_some()).unwrap_or(usize::MAX)
        }),
        None if !layout.is_flat() => fields.swap(0, 1),
        None => {}
    }
    let (indexes, fields): (_, Vec<_>) = fields.into_iter().unzip();
    let mut schema = Schema::new(fields);
    if layout.is_flat() && selects_values {
        schema.metadata.clone_from(input_schema.metadata());
    }
    (indexes, schema)
}
