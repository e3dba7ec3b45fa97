//! The option `keyColumn`.

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use colstream_schema::{pulsar, suggestion};

use crate::{Result, bail};

/// A column whose values are the keys. It stays in the value too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyColumn {
    /// The name of the column.
    pub name: String,
    /// No key format is configured, so a number, a Boolean or a time is sent as its text.
    pub converts_to_text: bool,
}

impl KeyColumn {
    /// Returns `rows` with `__key` from the column in `input`, which has the same rows under the caller's column names.
    pub(super) fn add_keys(&self, input: &RecordBatch, rows: &RecordBatch) -> Result<RecordBatch> {
        let name = &self.name;
        let Some(mut keys) = input.column_by_name(name).cloned() else {
            let suggestion = suggestion(name, input.schema_ref().fields().iter().map(|field| field.name().as_str()));
            bail!(InvalidOption, "the key column `{name}` is not in the rows{suggestion}");
        };
        let mut rows = rows.clone();
        if let Ok(index) = rows.schema_ref().index_of(pulsar::KEY) {
            rows.remove_column(index);
        }
        let data_type = keys.data_type();
        if self.converts_to_text && (data_type.is_primitive() || *data_type == DataType::Boolean) {
            keys = arrow_cast::cast(&keys, &DataType::Utf8)?;
        }
        let (schema, mut columns, _) = rows.into_parts();
        let mut fields = schema.fields().to_vec();
        fields.push(Field::new(pulsar::KEY, keys.data_type().clone(), true).into());
        columns.push(keys);
        Ok(RecordBatch::try_new(Schema::new(fields).with_metadata(schema.metadata().clone()).into(), columns)?)
    }
}
