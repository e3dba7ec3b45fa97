//! Selects the schema for reading several topics together.

use crate::{Column, Result, SchemaError, Table, TableOptions, WireSchema};

/// Returns the schema for reading `topics` together. Each entry is a topic name and its latest schema.
///
/// All schemas must map to the same columns. If `allow_different` (the option `allowDifferentTopicSchemas`)
/// is true, the result is always raw bytes.
pub fn schema_for_topics(topics: &[(&str, WireSchema)], allow_different: bool) -> Result<WireSchema> {
    let Some(((first_name, first), others)) = topics.split_first().filter(|_| !allow_different) else {
        return Ok(WireSchema::Bytes);
    };
    let options = TableOptions::default();
    let table = Table::new(first, &options)?;
    for (name, schema) in others {
        if let Err(difference) = check_same_columns(table.root(), Table::new(schema, &options)?.root()) {
            return Err(difference.wrap(|difference| {
                format!("the topics `{first_name}` and `{name}` have different schemas: {difference}; read them separately, or as raw bytes with `allowDifferentTopicSchemas=true`")
            }));
        }
    }
    Ok(first.clone())
}

fn check_same_columns(first: &Column, second: &Column) -> Result<()> {
    let describe =
        |column: &Column| format!("{}{}", if column.nullable { "nullable " } else { "" }, column.column_type);
    if describe(first) != describe(second) {
        return Err(SchemaError::incompatible(format!(
            "{} in the first, {} in the second",
            describe(first),
            describe(second)
        )));
    }
    let find = |column: &Column, name: &str| column.children().iter().position(|child| child.name == name);
    if let Some(extra) = second.children().iter().find(|child| find(first, &child.name).is_none()) {
        return Err(SchemaError::incompatible("missing from the first topic").with_parent_field(&extra.name));
    }
    first.children().iter().try_for_each(|child| {
        let other = find(second, &child.name).ok_or_else(|| SchemaError::incompatible("missing from the second topic"));
        other
            .and_then(|index| check_same_columns(child, &second.children()[index]))
            .map_err(|error| error.with_parent_field(&child.name))
    })
}
