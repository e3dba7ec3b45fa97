//! Writes CSV. A null is an empty cell, an empty string is `""`, and a nested value is JSON.

use std::{io::Write, sync::Arc};

use arrow_array::{Array, ArrayRef, LargeStringArray, RecordBatch, StringArray, cast::AsArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use colstream_codec::DelimitedRowWriter;
use colstream_schema::Scalar;

use super::{CsvOptions, SEPARATORS, needs_escape};
use crate::{
    Output,
    error::Cause,
    input::get_extension,
    parallel::format_in_parallel,
    rows::{cells::Cells, writer::FormatWriter},
};

pub(in crate::rows) struct CsvWriter {
    output: Output,
    formatter: LineFormatter,
    buffers: Vec<Vec<u8>>,
}

struct LineFormatter {
    separator: u8,
    column_count: usize,
    escapes_formulas: bool,
}

impl CsvWriter {
    pub(in crate::rows) fn new(mut output: Output, schema: &Schema, options: &CsvOptions) -> std::io::Result<Self> {
        let separator = options.separator.unwrap_or(if get_extension(output.path()) == "tsv" { b'\t' } else { b',' });
        let formatter = LineFormatter {
            separator,
            column_count: schema.fields().len(),
            escapes_formulas: options.escapes_formulas,
        };
        let mut header = Vec::new();
        for field in schema.fields() {
            formatter.write_cell(Some(field.name()), options.escapes_formulas, &mut header);
            header.push(separator);
        }
        header.pop();
        header.push(b'\n');
        output.write_all(&header).map(|()| Self { output, formatter, buffers: Vec::new() })
    }
}

impl LineFormatter {
    fn format(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<(), Cause> {
        let columns =
            batch.columns().iter().map(|column| self.prepare_column(column)).collect::<Result<Vec<_>, _>>()?;
        let fields = columns
            .iter()
            .enumerate()
            .map(|(index, column)| Field::new(index.to_string(), column.data_type().clone(), true));
        let schema = SchemaRef::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(DelimitedRowWriter::new(&schema, self.separator)?.write(&RecordBatch::try_new(schema, columns)?, out)?)
    }

    /// Returns `column` if none of its cells needs quotes or an escape, and otherwise the text of its cells.
    fn prepare_column(&self, column: &ArrayRef) -> Result<ArrayRef, Cause> {
        let data_type = column.data_type();
        let is_escaped = self.escapes_formulas && Scalar::from_data_type(data_type) == Some(Scalar::Text);
        let is_usual_layout =
            self.column_count > 1 && SEPARATORS.iter().any(|&(_, separator)| separator == self.separator);
        let is_number = data_type.is_primitive() && !matches!(data_type, DataType::Interval(_));
        let strings = column.as_string_opt::<i32>();
        if is_usual_layout
            && (is_number || *data_type == DataType::Boolean || strings.is_some_and(|strings| self.are_plain(strings)))
        {
            return Ok(column.clone());
        }
        let (mut text, mut ends) = (Vec::new(), vec![0]);
        let mut push = |cell: Option<&str>| {
            self.write_cell(cell, is_escaped, &mut text);
            i64::try_from(text.len()).map(|end| ends.push(end))
        };
        if let Some(strings) = strings {
            strings.iter().try_for_each(push)?;
        } else {
            let mut cells = Cells::new(column)?;
            (0..column.len()).try_for_each(|_| push(cells.next_cell().as_deref()))?;
        }
        Ok(Arc::new(LargeStringArray::try_new(OffsetBuffer::new(ends.into()), text.into(), None)?))
    }

    /// A conservative test of all values at once.
    fn are_plain(&self, strings: &StringArray) -> bool {
        let offsets = strings.offsets();
        let get_index = |offset: i32| offset.unsigned_abs() as usize;
        let text = &strings.value_data()[get_index(offsets[0])..get_index(offsets[strings.len()])];
        let has_special_start = |(row, ends): (usize, &[i32])| {
            let first = strings.value_data().get(get_index(ends[0])).copied().unwrap_or(0);
            ((ends[0] == ends[1]) | matches!(first, b'=' | b'@' | b'+' | b'-' | b'\'')) & strings.is_valid(row)
        };
        !self.needs_quotes(text) && !offsets.windows(2).enumerate().any(has_special_start)
    }

    /// Has no early exit, so that the loop is vectorized.
    fn needs_quotes(&self, text: &[u8]) -> bool {
        let is_special = |byte: u8| {
            let special_bytes =
                SEPARATORS.map(|(_, separator)| separator).into_iter().chain([b'"', b'\n', b'\r', self.separator]);
            special_bytes.fold(0, |any, special| any | u8::from(byte == special))
        };
        text.iter().fold(0, |any, &byte| any | is_special(byte)) != 0
    }

    #[inline]
    fn write_cell(&self, text: Option<&str>, is_escaped: bool, out: &mut Vec<u8>) {
        // In a single-column file a null would be an empty line, which readers skip.
        let Some(text) = text.or((self.column_count == 1).then_some("")) else { return };
        let is_blank_line = self.column_count == 1 && text.trim_start().is_empty();
        let is_quoted = text.is_empty() || is_blank_line || self.needs_quotes(text.as_bytes());
        if is_quoted {
            out.push(b'"');
        }
        if is_escaped && needs_escape(text) {
            out.push(b'\'');
        }
        if !is_quoted {
            return out.extend_from_slice(text.as_bytes());
        }
        // Each quote is copied at the end of one slice and again at the start of the next, which doubles it.
        let mut start = 0;
        for quote in memchr::memchr_iter(b'"', text.as_bytes()) {
            out.extend_from_slice(&text.as_bytes()[start..=quote]);
            start = quote;
        }
        out.extend_from_slice(&text.as_bytes()[start..]);
        out.push(b'"');
    }
}

impl FormatWriter for CsvWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Cause> {
        let texts = format_in_parallel(batch, &mut self.buffers, |rows, out| self.formatter.format(rows, out))?;
        Ok(texts.iter().try_for_each(|text| self.output.write_all(text))?)
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    fn finish(self: Box<Self>) -> Result<Output, Cause> {
        Ok(self.output)
    }
}
