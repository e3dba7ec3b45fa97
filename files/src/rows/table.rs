//! Writes an aligned text table. The first batch determines the column widths, and no value is truncated.

use std::{fmt::Write as _, io::Write};

use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use arrow_schema::Schema;
use unicode_width::UnicodeWidthStr;

use super::{cells::Cells, writer::FormatWriter};
use crate::{Output, error::Cause};

/// A longer value misaligns only its own row.
const MAX_COLUMN_WIDTH: usize = 80;

pub(super) struct TableWriter {
    output: Output,
    line: Vec<u8>,
    names: Vec<String>,
    /// Set when the header is written.
    widths: Option<Vec<usize>>,
}

/// Escapes control characters and bidirectional overrides, so that `text` is safe to print on one terminal line.
pub fn escape_control_characters(text: &str) -> String {
    if is_printable_ascii(text) {
        return text.to_owned();
    }
    let needs_escape = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn is_printable_ascii(text: &str) -> bool {
    text.bytes().fold(true, |is_printable_ascii, byte| is_printable_ascii & matches!(byte, b' '..=b'~'))
}

fn format_bytes(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.chars().any(|character| character.is_control() && !character.is_whitespace()) => {
            escape_control_characters(text)
        }
        _ => bytes.iter().fold("0x".to_owned(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        }),
    }
}

fn format_column(column: &ArrayRef) -> Result<Vec<String>, Cause> {
    let or_null = |cell: Option<String>| cell.unwrap_or_else(|| "null".to_owned());
    if let Some(values) = column.as_binary_opt::<i32>() {
        return Ok(values.iter().map(|bytes| or_null(bytes.map(format_bytes))).collect());
    }
    if let Some(values) = column.as_fixed_size_binary_opt() {
        return Ok(values.iter().map(|bytes| or_null(bytes.map(format_bytes))).collect());
    }
    let mut cells = Cells::new(column)?;
    Ok((0..column.len()).map(|_| or_null(cells.next_cell().map(|text| escape_control_characters(&text)))).collect())
}

impl TableWriter {
    pub(super) fn new(output: Output, schema: &Schema) -> Self {
        Self {
            output,
            line: Vec::new(),
            names: schema.fields().iter().map(|field| escape_control_characters(field.name())).collect(),
            widths: None,
        }
    }

    fn write_header(&mut self, columns: &[Vec<String>]) -> Result<(), Cause> {
        if self.widths.is_none() {
            let width = |(index, name): (usize, &String)| {
                columns
                    .get(index)
                    .into_iter()
                    .flatten()
                    .map(|cell| cell.width().min(MAX_COLUMN_WIDTH))
                    .fold(name.width(), usize::max)
            };
            self.widths = Some(self.names.iter().enumerate().map(width).collect());
            self.write_border()?;
            self.write_row(self.names.clone().iter())?;
            self.write_border()?;
        }
        Ok(())
    }

    fn write_border(&mut self) -> std::io::Result<()> {
        self.widths.iter().flatten().try_for_each(|width| write!(self.output, "+{}", "-".repeat(width + 2)))?;
        writeln!(self.output, "+")
    }

    fn write_row<'a>(&mut self, cells: impl Iterator<Item = &'a String>) -> std::io::Result<()> {
        for (cell, width) in cells.zip(self.widths.iter().flatten()) {
            let cell_width = if cell.is_ascii() { cell.len() } else { cell.width() };
            self.line.extend_from_slice(b"| ");
            self.line.extend_from_slice(cell.as_bytes());
            self.line.resize(self.line.len() + width.saturating_sub(cell_width) + 1, b' ');
        }
        self.line.extend_from_slice(b"|\n");
        self.output.write_all(&self.line).map(|()| self.line.clear())
    }
}

impl FormatWriter for TableWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Cause> {
        let columns = batch.columns().iter().map(format_column).collect::<Result<Vec<_>, _>>()?;
        self.write_header(&columns)?;
        Ok((0..batch.num_rows()).try_for_each(|row| self.write_row(columns.iter().map(|cells| &cells[row])))?)
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    fn finish(mut self: Box<Self>) -> Result<Output, Cause> {
        self.write_header(&[])?;
        self.write_border()?;
        Ok(self.output)
    }
}
