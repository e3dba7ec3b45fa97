//! Column types for parsing rows from text formats.

use super::Table;
use crate::TableOptions;

/// The column types for parsing JSON lines or CSV.
#[derive(Debug, Clone)]
pub struct RowTypes {
    /// The columns whose types are known.
    pub table: Table,
    /// Whether the input determines the columns. Types are then inferred for columns that are not in `table`.
    pub is_open: bool,
    /// The binary columns of a payload, a key or headers, which may be UTF-8 text or base64 in the input.
    pub byte_columns: Vec<&'static str>,
}

impl RowTypes {
    /// Creates the types of rows that have exactly the columns of `table`.
    pub fn from_table(table: Table) -> Self {
        Self { table, is_open: false, byte_columns: Vec::new() }
    }

    /// Creates the types of rows whose columns are all inferred.
    pub fn inferred() -> Self {
        Self { is_open: true, ..Self::from_table(Table::from_columns(Vec::new(), &TableOptions::default())) }
    }
}
