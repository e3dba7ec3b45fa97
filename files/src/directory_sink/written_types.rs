//! The types of the files that a stream has written, for a checkpoint of format version 1, which does not store them.

use std::{collections::HashSet, path::Path};

use arrow_schema::{DataType, Fields};
use colstream_schema::merge_fields;
use parquet::{
    arrow::arrow_reader::ParquetRecordBatchReaderBuilder,
    file::{metadata::RowGroupMetaData, statistics::Statistics},
};

use crate::{Input, Result, RowFormat, error::InFile};

/// A double represents every integer up to this one exactly.
const MAX_SAFE_INTEGER: u64 = 1 << 53;

/// The merged schema of a stream's files, and which of its integer columns convert to double losslessly.
#[derive(Debug, Default)]
pub struct WrittenTypes {
    columns: Fields,
    /// The paths of the Int64 columns that have, or may have, a value that a double would round.
    large_integers: HashSet<Vec<String>>,
    /// An Arrow file has no statistics.
    has_file_without_statistics: bool,
}

impl WrittenTypes {
    /// Returns the union of the files' columns.
    pub fn columns(&self) -> &Fields {
        &self.columns
    }

    /// Returns true if a double represents every value of the Int64 column at `path` exactly.
    pub fn has_only_safe_integers(&self, path: &[&str]) -> bool {
        !self.has_file_without_statistics && !self.large_integers.iter().any(|large| large == path)
    }

    /// Merges the schema of a file, which must be newer than those already added. Text formats are ignored.
    pub(super) fn add_file(&mut self, path: &Path, format: Option<RowFormat>) -> Result<()> {
        let name = path.display().to_string();
        let open = || Input::open(path)?.into_file().in_file(&name);
        let schema = match format {
            Some(RowFormat::Parquet) => {
                let file = ParquetRecordBatchReaderBuilder::try_new(open()?).in_file(&name)?;
                let groups = file.metadata().row_groups().iter().filter(|group| group.num_rows() > 0);
                for column in groups.flat_map(RowGroupMetaData::columns) {
                    if !has_safe_integer_range(column.statistics()) {
                        self.large_integers.insert(remove_list_levels(column.column_path().parts()));
                    }
                }
                file.schema().clone()
            }
            Some(RowFormat::Arrow) => {
                self.has_file_without_statistics = true;
                arrow_ipc::reader::FileReader::try_new(open()?, None).in_file(&name)?.schema()
            }
            _ => return Ok(()),
        };
        self.columns = merge_fields(&self.columns, schema.fields(), select_written_type);
        Ok(())
    }
}

fn has_safe_integer_range(statistics: Option<&Statistics>) -> bool {
    let Some(Statistics::Int64(range)) = statistics else { return false };
    range.min_opt().into_iter().chain(range.max_opt()).all(|bound| bound.unsigned_abs() <= MAX_SAFE_INTEGER)
}

fn remove_list_levels(mut parts: &[String]) -> Vec<String> {
    let mut path = Vec::new();
    while let [first, rest @ ..] = parts {
        parts = rest;
        match rest {
            [item, after @ ..] if first == "list" && item == "item" => parts = after,
            _ => path.push(first.clone()),
        }
    }
    path
}

fn select_written_type<'a>(earlier: &'a DataType, later: &'a DataType) -> &'a DataType {
    match (earlier, later) {
        // Version 1 stored a field that was only null as a string.
        (_, DataType::Utf8) | (DataType::Float64, DataType::Int64) => earlier,
        _ => later,
    }
}
