//! Coerces strings and numbers to decimals that have no fixed scale or exceed Arrow's precision.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray, Int32Array, StructArray, UInt32Array};
use arrow_schema::DataType;
use colstream_schema::{
    DecimalType, Scalar,
    big_decimal::ParsedDecimal,
    definition::{Leaf, Record},
};

use super::{CoercedValues, TypeCoercer, ValuePath, layout};
use crate::{Result, decimal::big_decimal, encode::BinaryValues};

/// Returns `None` unless `array` has strings or numbers. A row that is not written is zero.
fn parse_values(array: &ArrayRef, scalar: &Scalar, path: &ValuePath<'_>) -> Result<Option<Vec<ParsedDecimal>>> {
    if !layout::is_text(array) && !array.data_type().is_numeric() {
        return Ok(None);
    }
    let Some(texts) = layout::get_binary_values(&arrow_cast::cast(array, &DataType::Utf8)?)? else { return Ok(None) };
    let declared = scalar.get_declared_decimal();
    let parse = |row| path.validate(row, || big_decimal::parse(texts.value(row), declared));
    (0..array.len()).map(parse).collect::<Result<_>>().map(Some)
}

pub(super) fn coerce_big_decimals(
    leaf: &Leaf,
    declared: Option<DecimalType>,
    array: &ArrayRef,
    path: &ValuePath<'_>,
) -> Result<Option<CoercedValues>> {
    let Some(values) = parse_values(array, &leaf.scalar, path)? else { return Ok(None) };
    let encoded = BinaryValues::collect(values.len(), |row, out| {
        big_decimal::write(&values[row], declared, leaf.fixed_size(), out);
        Ok(())
    })?;
    Ok(Some(match leaf.fixed_size() {
        Some(size) => CoercedValues::Fixed(encoded.data, size),
        None => CoercedValues::Bytes(encoded),
    }))
}

impl TypeCoercer<'_> {
    /// Splits each value of `array` into the fields of `record`, which represents a decimal of the type `scalar`.
    pub(super) fn coerce_decimal_records(
        &self,
        record: &Record,
        scalar: &Scalar,
        array: &ArrayRef,
        path: &ValuePath<'_>,
    ) -> Result<Option<CoercedValues>> {
        let Some(values) = parse_values(array, scalar, path)? else { return Ok(None) };
        let create_column = |name: &str| -> ArrayRef {
            match name {
                "scale" => Arc::new(Int32Array::from_iter_values(values.iter().map(|value| value.scale))),
                "precision" => Arc::new(UInt32Array::from_iter_values(values.iter().map(|value| value.precision))),
                _ => Arc::new(BinaryArray::from_iter_values(values.iter().map(|value| &value.unscaled))),
            }
        };
        let columns: Vec<_> = record.fields.iter().map(|field| (&*field.name, create_column(&field.name))).collect();
        self.coerce_record(record, &StructArray::try_from(columns)?, path).map(Some)
    }
}
