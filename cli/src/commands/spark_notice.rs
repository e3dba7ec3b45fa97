//! Reports the Parquet columns that Spark does not read by default. Converting them would lose digits or the type.

use colstream::arrow_schema::{DataType, Schema, TimeUnit};
use colstream_files::RowFormat;

use crate::log::print_notice;

/// Prints one notice for each such type in `schema`.
pub(super) fn report_spark_limits(format: RowFormat, schema: &Schema) {
    if format != RowFormat::Parquet {
        return;
    }
    let mut reported = Vec::new();
    for field in schema.flattened_fields() {
        let reason = match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                "nanosecond timestamps, which Spark reads only with `spark.sql.legacy.parquet.nanosAsLong=true`; \
                 for microseconds, set `-o timestampUnit=us`, or a reader schema if the schema declares the unit"
            }
            DataType::Time32(_) | DataType::Time64(_) => {
                "times of day, which Spark does not read by default; a reader schema can make them strings"
            }
            DataType::Decimal256(..) => {
                "decimals of more than 38 digits, which Spark does not read; set `-o wideDecimals=string`"
            }
            _ => continue,
        };
        if !reported.contains(&reason) {
            reported.push(reason);
            print_notice(&format!("the Parquet field `{}` has {reason}", field.name()));
        }
    }
}
