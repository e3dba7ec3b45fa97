//! Reads lines of delimited text whose cells are in plain notation, with the parsers of JSON's values.

use super::{
    node::{Kind, Node, Record},
    number,
    read::{Parser, fill_absent},
    scan::{self, byte_at, bytes_from},
    short_scalar::read_short_scalar,
};
use crate::{
    column::{Builder, Values},
    raw::{equal_bytes, find_special_bytes},
    time,
};

/// A column of delimited text.
#[derive(Debug, Clone, Copy)]
pub struct CellColumn {
    /// The index of its column in the rows.
    pub index: usize,
    /// Which cells are plain.
    pub notation: CellNotation,
}

/// The cells of a column that are read as they are. An empty cell is null in every notation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CellNotation {
    /// Text that is optionally quoted, and has no escape, control character or leading apostrophe.
    Text,
    /// JSON's integers and Booleans.
    Integer,
    /// JSON's numbers.
    Number,
    /// JSON's numbers that a double represents without loss.
    LosslessDouble,
    /// RFC 3339.
    Time,
    /// No other cell.
    Empty,
}

/// Lines of delimited text for [`Decoder::decode_lines`](crate::Decoder::decode_lines). Each ends with LF or CRLF.
#[derive(Debug, Clone)]
pub struct DelimitedLines<'a> {
    /// The bytes that are not yet consumed.
    pub remaining: &'a [u8],
    /// The number of consumed lines.
    pub line_count: u64,
    /// The byte between two cells.
    pub separator: u8,
    /// The columns, in the order of the cells.
    pub columns: &'a [CellColumn],
}

impl Parser<'_> {
    pub(super) fn read_lines(
        &mut self,
        record: &mut Record,
        lines: &mut DelimitedLines<'_>,
        max_rows: usize,
        builder: &mut Builder,
    ) {
        let mut position = 0;
        for _ in 0..max_rows {
            let row_count = builder.len();
            let Some(end) = self.read_line(record, lines, position, builder.push_structs(1)) else {
                builder.truncate(row_count);
                break;
            };
            position = end;
            lines.line_count += 1;
        }
        lines.remaining = &lines.remaining[position..];
    }

    #[inline(always)]
    fn read_line(
        &mut self,
        record: &mut Record,
        lines: &DelimitedLines<'_>,
        mut position: usize,
        builders: &mut [Builder],
    ) -> Option<usize> {
        let (bytes, separator) = (self.bytes, lines.separator);
        record.visit += 1;
        // Whether a blank line is a row is the caller's decision.
        let mut has_content = false;
        for (column, cell_number) in lines.columns.iter().zip(1..) {
            let field = record.fields.get_mut(column.index)?;
            field.seen = record.visit;
            let (index, node) = field.target.as_ref()?;
            let (builder, first) = (&mut builders[*index], *bytes.get(position)?);
            if first == separator || first == b'\n' || first == b'\r' {
                node.nullable.then(|| builder.push_null())?;
            } else {
                has_content |= byte_at(bytes, position + usize::from(first == b'"')).is_ascii_graphic();
                position = self.read_cell(node, column.notation, separator, position, builder)?;
            }
            let is_last = cell_number == lines.columns.len();
            position += usize::from(is_last && byte_at(bytes, position) == b'\r');
            (byte_at(bytes, position) == if is_last { b'\n' } else { separator }).then_some(())?;
            position += 1;
        }
        if lines.columns.len() < builders.len() {
            fill_absent(record, builders).ok()?;
        }
        has_content.then_some(position)
    }

    /// Returns the position after the cell, which the caller checks.
    #[inline(always)]
    fn read_cell(
        &mut self,
        node: &Node,
        notation: CellNotation,
        separator: u8,
        position: usize,
        builder: &mut Builder,
    ) -> Option<usize> {
        let source = bytes_from(self.bytes, position);
        let len = match (notation, &node.kind, &mut builder.values) {
            (CellNotation::Text, Kind::Text, Values::Bytes(column)) => {
                let quote_len = usize::from(source[0] == b'"');
                let text = &source[quote_len..];
                let len =
                    if quote_len == 1 { scan::find_unescaped_end(text, 0) } else { measure_cell(text, separator)? };
                if len == 0 || text[0] == b'\'' || (quote_len == 1 && byte_at(text, len) != b'"') {
                    return None;
                }
                column.push_prefix(text, len).ok()?;
                len + 2 * quote_len
            }
            (CellNotation::Time, Kind::Time { to, .. }, Values::Bits32(_) | Values::Bits64(_)) => {
                let len = measure_cell(source, separator)?;
                builder.push_bits(time::parse(&source[..len], to).ok()?);
                len
            }
            (CellNotation::LosslessDouble, Kind::Double, _) => {
                let number = number::scan(source, 0)?;
                builder.push_bits(number.to_lossless_double(&source[..number.end])?.to_bits() as i64);
                number.end
            }
            (CellNotation::Integer, Kind::Integer(_) | Kind::Boolean, _)
            | (CellNotation::Number, Kind::Float | Kind::Double | Kind::Decimal { .. }, _) => {
                if let Some(len) = source.first_chunk().and_then(|window| read_short_scalar(node, window, builder)) {
                    return Some(position + len);
                }
                number::scan(source, 0)
                    .filter(|number| notation == CellNotation::Number || number.is_integer_literal())?;
                return self.read_leaf(&node.kind, position, builder).ok();
            }
            _ => return None,
        };
        Some(position + len)
    }
}

/// Returns the index of the first separator, quote, backslash or control character, unless it is in the last chunk.
#[inline(always)]
fn measure_cell(text: &[u8], separator: u8) -> Option<usize> {
    text.as_chunks().0.iter().zip((0..).step_by(32)).find_map(|(chunk, start)| {
        let ends = find_special_bytes(chunk) | equal_bytes(chunk, &[separator; 32]);
        (ends != 0).then(|| start + ends.trailing_zeros() as usize)
    })
}
