//! The option `partitionBy`: the directory of each row, in Hive's layout.

use std::{
    fmt::{self, Write},
    str::FromStr,
    sync::Arc,
};

use arrow_array::{
    Array, ArrayRef, RecordBatch, TimestampSecondArray,
    cast::AsArray,
    types::{Date32Type, Int64Type, TimestampSecondType},
};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use colstream_schema::suggestion;

use crate::error::Cause;

/// Hive's directory for null.
const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// The limit of a file name on common file systems.
const MAX_NAME_BYTES: usize = 255;

/// The columns whose values name the directories of a row, such as `day(timestamp),value.region`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partitioning(Vec<Level>);

/// One level of directories.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Level {
    path: String,
    period: Option<Period>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Period {
    Day,
    Hour,
}

/// Where a row goes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Destination {
    /// The relative directory, with a trailing slash.
    pub(super) directory: String,
    /// Readers take one of its values for null, so the file keeps the partition columns.
    pub(super) is_ambiguous: bool,
}

impl FromStr for Partitioning {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut levels = Vec::new();
        for item in list.split(',').map(str::trim) {
            let (period, path) = match item.strip_suffix(')').and_then(|call| call.split_once('(')) {
                Some((name, path)) if name.trim().eq_ignore_ascii_case("day") => (Some(Period::Day), path.trim()),
                Some((name, path)) if name.trim().eq_ignore_ascii_case("hour") => (Some(Period::Hour), path.trim()),
                None if !item.is_empty() => (None, item),
                _ => {
                    return Err(format!(
                        "option `partitionBy` has `{item}`; expected a column, `day(COLUMN)` or `hour(COLUMN)`"
                    ));
                }
            };
            levels.push(Level { path: path.to_owned(), period });
        }
        Ok(Self(levels))
    }
}

impl fmt::Display for Partitioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_level = |Level { path, period }: &Level| match period {
            Some(period) => format!("{}({path})", period.name()),
            None => path.clone(),
        };
        f.write_str(&self.0.iter().map(format_level).collect::<Vec<_>>().join(","))
    }
}

impl Period {
    fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Hour => "hour",
        }
    }
}

impl Level {
    /// Readers skip a directory whose name starts with `_` or a dot, and a dot would look like a nested field.
    fn get_name(&self) -> String {
        let name = self.path.trim_start_matches(['_', '.']).replace('.', "_");
        self.period.map_or(name.clone(), |period| format!("{name}_{}", period.name()))
    }

    fn compute_values(&self, batch: &RecordBatch) -> Result<ArrayRef, Cause> {
        let Self { path, period } = self;
        let Some(column) = find_column(batch.schema_ref().fields(), batch.columns(), path) else {
            let suggestion = suggestion(path, batch.schema_ref().fields().iter().map(|field| field.name().as_str()));
            return Err(format!("`partitionBy` has `{path}`, which is not a column{suggestion}").into());
        };
        let data_type = column.data_type();
        let Some(period) = period else {
            if data_type.is_integer() || matches!(data_type, DataType::Utf8 | DataType::Boolean | DataType::Date32) {
                return Ok(column);
            }
            return Err(format!(
                "`partitionBy` has `{path}` of type {data_type}; expected a string, an integer, a Boolean or a date, or `day({path})` for a timestamp"
            )
            .into());
        };
        let units_per_hour = match data_type {
            DataType::Date32 if *period == Period::Day => return Ok(column),
            DataType::Timestamp(TimeUnit::Second, _) => 3600,
            DataType::Timestamp(TimeUnit::Millisecond, _) => 3600 * 1000,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 3600 * 1_000_000,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 3600 * 1_000_000_000,
            _ => {
                return Err(
                    format!("`partitionBy` takes the {} of `{path}`, which is not a timestamp", period.name()).into()
                );
            }
        };
        let times = arrow_cast::cast(&column, &DataType::Int64)?;
        let times = times.as_primitive::<Int64Type>();
        // A time beyond the calendar has no directory, and stays in its column.
        let to_hours = |time: i64| Some(time.div_euclid(units_per_hour)).filter(|hours| hours.abs() < 2_000_000_000);
        Ok(match period {
            Period::Day => {
                Arc::new(times.unary_opt::<_, Date32Type>(|time| to_hours(time)?.div_euclid(24).try_into().ok()))
            }
            Period::Hour => {
                let hours: TimestampSecondArray =
                    times.unary_opt::<_, TimestampSecondType>(|time| Some(to_hours(time)? * 3600));
                Arc::new(hours)
            }
        })
    }
}

impl Partitioning {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the value of each level for each row.
    pub(super) fn compute_values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>, Cause> {
        self.0.iter().map(|level| level.compute_values(batch)).collect()
    }

    /// Returns the indexes of the columns that the files have. As in Hive, a column that names a directory is only there.
    pub(super) fn list_file_columns(&self, schema: &Schema) -> Vec<usize> {
        let is_level = |name: &String| self.0.iter().any(|level| level.path == *name && level.get_name() == *name);
        (0..schema.fields().len()).filter(|&index| !is_level(schema.field(index).name())).collect()
    }

    /// Returns the columns of the files, followed by those of the directories.
    pub(super) fn get_dataset_schema(&self, schema: &Schema) -> Result<Schema, Cause> {
        let mut fields = schema.project(&self.list_file_columns(schema))?.fields().to_vec();
        for (level, values) in self.0.iter().zip(self.compute_values(&RecordBatch::new_empty(schema.clone().into()))?) {
            let name = level.get_name();
            if name.is_empty() || fields.iter().any(|field| field.name().eq_ignore_ascii_case(&name)) {
                return Err(
                    format!("`partitionBy` names directories `{name}=`, and another column has that name").into()
                );
            }
            let data_type =
                if level.period == Some(Period::Hour) { DataType::Utf8 } else { values.data_type().clone() };
            fields.push(Field::new(name, data_type, true).into());
        }
        Ok(Schema::new(fields).with_metadata(schema.metadata().clone()))
    }

    /// `values` is the result of [`Self::compute_values`].
    pub(super) fn get_destination(&self, values: &[ArrayRef], row: usize) -> Result<Destination, Cause> {
        let options = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d-%H"));
        let mut destination = Destination { directory: String::new(), is_ambiguous: false };
        for (level, column) in self.0.iter().zip(values) {
            let value = ArrayFormatter::try_new(column, &options)?.value(row).try_to_string()?;
            let is_reserved = column.is_valid(row) && (value.is_empty() || value == DEFAULT_PARTITION);
            destination.is_ambiguous |= is_reserved;
            let value =
                if column.is_null(row) || is_reserved { DEFAULT_PARTITION.to_owned() } else { escape_name(&value) };
            let name = format!("{}={value}", escape_name(&level.get_name()));
            if name.len() > MAX_NAME_BYTES {
                let path = &level.path;
                return Err(format!(
                    "a value of `{path}` gives a directory name of {} bytes, above the limit of {MAX_NAME_BYTES}; remove it from `partitionBy`",
                    name.len()
                )
                .into());
            }
            write!(destination.directory, "{name}/")?;
        }
        Ok(destination)
    }
}

/// A field of a null struct is null.
fn find_column(fields: &Fields, columns: &[ArrayRef], path: &str) -> Option<ArrayRef> {
    if let Some((index, _)) = fields.find(path) {
        return Some(columns[index].clone());
    }
    let (name, rest) = path.split_once('.')?;
    let (fields, children) = columns[fields.find(name)?.0].as_struct_opt()?.flatten();
    find_column(&fields, &children, rest)
}

/// Spark decodes each `%XX` as one character, so only ASCII is escaped. `DuckDB` takes an unescaped `null` for null.
fn escape_name(text: &str) -> String {
    let is_null = text.eq_ignore_ascii_case("null");
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if !is_null && (!character.is_ascii() || character.is_ascii_alphanumeric() || "-_.".contains(character)) {
            escaped.push(character);
        } else {
            let _ = write!(escaped, "%{:02X}", u32::from(character));
        }
    }
    escaped
}
