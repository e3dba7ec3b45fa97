//! Casts batches to other Arrow layouts of the same values.

use arrow_array::RecordBatch;
use arrow_cast::cast;
use arrow_schema::{DataType, Field, FieldRef};
use fastrand::Rng;

/// Returns the rows with random large, view and dictionary types at any depth, as a slice of a longer batch.
pub(crate) fn randomize_layout(batch: &RecordBatch, rng: &mut Rng) -> RecordBatch {
    let longer = arrow_select::concat::concat_batches(
        batch.schema_ref(),
        [&batch.slice(0, batch.num_rows().min(3)), batch, batch],
    )
    .unwrap();
    let column = |(field, column): (&FieldRef, &arrow_array::ArrayRef)| {
        (field.name().clone(), cast(column, randomize_field(field, rng).data_type()).unwrap())
    };
    let columns: Vec<_> = longer.schema_ref().fields().iter().zip(longer.columns()).map(column).collect();
    if columns.is_empty() {
        batch.clone()
    } else {
        RecordBatch::try_from_iter(columns).unwrap().slice(batch.num_rows().min(3), batch.num_rows())
    }
}

fn randomize_field(field: &FieldRef, rng: &mut Rng) -> FieldRef {
    let dictionary = |values: &DataType| DataType::Dictionary(DataType::Int32.into(), values.clone().into());
    let data_type = match (field.data_type(), rng.u8(..4)) {
        (DataType::Utf8, 0) => DataType::LargeUtf8,
        (DataType::Utf8, 1) => DataType::Utf8View,
        (DataType::Binary, 0) => DataType::LargeBinary,
        (DataType::Binary, 1) => DataType::BinaryView,
        (values @ (DataType::Utf8 | DataType::Binary | DataType::Int64), 2) => dictionary(values),
        (DataType::Int32, 0) => DataType::Int64,
        (DataType::List(item), 0) => DataType::LargeList(randomize_field(item, rng)),
        (DataType::List(item), 1) => DataType::ListView(item.clone()),
        (DataType::List(item), _) => DataType::List(randomize_field(item, rng)),
        (DataType::Struct(fields), _) if !fields.is_empty() => {
            DataType::Struct(fields.iter().map(|field| randomize_field(field, rng)).collect())
        }
        (same, _) => same.clone(),
    };
    Field::new(field.name(), data_type, true).into()
}
