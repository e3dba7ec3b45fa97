//! Reads and writes files of rows.

mod bytes;
mod cells;
mod compression;
mod csv;
mod nesting;
pub(crate) mod parquet;
mod parquet_writer;
mod reader;
mod table;
mod writer;

use std::path::Path;

pub use compression::Compression;
pub use csv::CsvOptions;
pub(crate) use csv::CsvReader;
pub use reader::RowReader;
pub use table::escape_control_characters;
pub use writer::RowWriter;

use crate::input::get_extension;

/// The format of a row file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowFormat {
    /// An aligned text table. It is an output format only.
    Table,
    /// One JSON object on each line.
    JsonLines,
    /// CSV with a header.
    Csv,
    /// Arrow IPC: a stream on standard output, and a file otherwise. Both are read.
    Arrow,
    /// Parquet.
    Parquet,
}

impl RowFormat {
    /// The name of each format.
    pub const NAMES: [(&str, Self); 5] = [
        ("table", Self::Table),
        ("jsonl", Self::JsonLines),
        ("csv", Self::Csv),
        ("arrow", Self::Arrow),
        ("parquet", Self::Parquet),
    ];

    /// Returns the format that the extension of `path` denotes.
    pub fn from_path(path: &Path) -> Option<Self> {
        Some(match get_extension(path).as_str() {
            "txt" => Self::Table,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "csv" | "tsv" => Self::Csv,
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
            "parquet" | "pq" => Self::Parquet,
            _ => return None,
        })
    }
}
