//! Reads the rows of a CSV file: directly if they are in plain notation, and otherwise as JSON objects.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, Cursor, Read},
};

use arrow_schema::{DataType, Field};
use colstream_codec::{CellColumn, DelimitedLines, Messages};
use colstream_schema::{Column, ColumnType, Scalar, Table, pulsar};

use super::{
    CsvOptions, SEPARATORS,
    header::{self, DeclaredNames, HEADER_LINE_HINT, normalize_name},
    infer,
    records::{Record, Records, is_blank},
    values::{CellParser, DECIMAL_MARK_ERROR},
};
use crate::{
    FileErrorKind, Input,
    error::{Cause, ClassifiedError},
    messages::{BLOCK_BYTES, fill_buffer},
    parallel::get_text_buffer_bytes,
    pipe::Pipe,
};

/// The number of bytes at the start of a file that types are inferred from.
const SAMPLE_BYTES: usize = 4 << 20;
/// Fewer consecutive plain lines do not pay for switching between the two ways of decoding.
const MIN_PLAIN_RUN: u64 = 16;

pub(crate) struct CsvReader {
    records: Records<Box<dyn BufRead + Send>>,
    parser: CellParser,
    /// The JSON key and the column for each cell of the header that has a name.
    columns: Vec<Option<(String, Column)>>,
    /// Whether the type of each of `columns` was inferred from the sample.
    are_inferred: Vec<bool>,
    /// Empty if no line can be decoded directly.
    plain_columns: Vec<CellColumn>,
    /// The size of the next block of JSON objects. It grows while few lines are plain.
    block_bytes: usize,
    /// The number of plain lines since the last block.
    plain_run_len: u64,
    quotes_header: bool,
    /// The record being read, which a pause of the input may leave incomplete.
    record: Record,
    /// An error that follows the rows of the last block.
    deferred_error: Option<Cause>,
    /// The line number of each row of the last block.
    pub(crate) lines: Vec<u64>,
}

impl CsvReader {
    /// Returns the reader and the output schema. That is `declared_table` or, if `is_open`, the header's columns, with
    /// inferred types for those that are not declared.
    pub(crate) fn open(
        input: Input,
        declared_table: &Table,
        is_open: bool,
        options: &CsvOptions,
    ) -> Result<(Self, Table), Cause> {
        let pipe = input.pipe.clone();
        let mut text = input.into_text();
        let mut start = Vec::new();
        let payload_columns = declared_table.columns().iter().filter(|column| !pulsar::is_reserved(&column.name));
        let names =
            DeclaredNames { names: payload_columns.map(|column| normalize_name(&column.name)).collect(), is_open };
        // A slow pipe is sampled up to its last complete line, as soon as there is a row below the header.
        let (layout, sample_len, is_complete) = loop {
            let is_complete = !fill_buffer(&mut text, &mut start, SAMPLE_BYTES)?;
            let mut sample_len = start.len();
            if is_complete && pipe.is_suspended() {
                sample_len = memchr::memrchr2(b'\n', b'\r', &start).map_or(0, |last| last + 1);
            }
            let layout = header::detect_layout(&start[..sample_len], options, &names)?;
            if layout.has_rows() || !pipe.resume() {
                break (layout, sample_len, is_complete);
            }
        };
        let header::Layout { separator, header_index, .. } = layout;
        let parser = CellParser { options: options.clone(), separator };
        let is_spaced = layout.header().is_some_and(Record::is_spaced);
        let sample = if is_open {
            let mut records = Records::new(&start[..sample_len], separator);
            records.is_spaced = is_spaced;
            let mut sample = header::read_first_records(records);
            // The sample may end inside its last record.
            if !is_complete && sample.len() > 1 {
                sample.pop();
            }
            sample
        } else {
            Vec::new()
        };
        let buffer_bytes = if is_complete { start.len().max(BLOCK_BYTES) } else { get_text_buffer_bytes() };
        let mut records = Records::new(
            Box::new(BufReader::with_capacity(buffer_bytes, Cursor::new(start).chain(text))) as Box<dyn BufRead + Send>,
            separator,
        );
        let mut header_record = Record::default();
        records.is_spaced = is_spaced;
        records.pipe = pipe;
        for _ in 0..=header_index {
            if !records.read(&mut header_record)? {
                return Err("the file has no header".into());
            }
        }
        let header: Vec<_> = header_record
            .cells()
            .map(|cell| cell.map(|name| options.unescape_formula(name.trim())).filter(|name| !name.is_empty()))
            .collect();
        let rows = sample.get(header_index + 1..).unwrap_or_default();
        let table = if is_open { infer_table(&header, rows, &parser, declared_table)? } else { declared_table.clone() };
        let columns =
            match_columns(&header, &table).map_err(|cause| format!("line {}: {cause}", header_record.line))?;
        // Omit the metadata columns that are not in the header, since they would be all null.
        let is_absent = |column: &Column| columns.iter().flatten().all(|(_, matched)| matched.name != column.name);
        let needed = table.columns().iter().filter(|column| !(pulsar::is_reserved(&column.name) && is_absent(column)));
        let table = Table::from_columns(needed.cloned().collect(), table.options());
        let is_inferred =
            |column: &Column| declared_table.columns().iter().all(|declared| declared.name != column.name);
        let are_inferred: Vec<_> =
            columns.iter().map(|it| it.as_ref().is_some_and(|(_, column)| is_inferred(column))).collect();
        let quotes_header = header_record.is_all_quoted();
        let plain_columns = find_plain_columns(&columns, &are_inferred, &table, &parser).filter(|_| !is_spaced);
        Ok((
            Self {
                records,
                parser,
                columns,
                are_inferred,
                block_bytes: if plain_columns.is_some() { 1 } else { BLOCK_BYTES },
                plain_columns: plain_columns.unwrap_or_default(),
                plain_run_len: 0,
                quotes_header,
                record: header_record,
                deferred_error: None,
                lines: Vec::new(),
            },
            table,
        ))
    }

    pub(crate) fn pipe(&self) -> &Pipe {
        &self.records.pipe
    }

    /// Passes the buffered lines to `decode`, which consumes those that are plain.
    pub(crate) fn decode_plain_lines(&mut self, decode: impl FnOnce(&mut DelimitedLines<'_>)) -> std::io::Result<()> {
        if self.plain_columns.is_empty() || self.deferred_error.is_some() {
            return Ok(());
        }
        let line_count = self.records.consume_lines(|remaining| {
            let mut lines = DelimitedLines {
                remaining,
                line_count: 0,
                separator: self.parser.separator,
                columns: &self.plain_columns,
            };
            decode(&mut lines);
            (remaining.len() - lines.remaining.len(), lines.line_count)
        })?;
        self.plain_run_len += line_count;
        Ok(())
    }

    pub(crate) fn next_block(&mut self) -> Result<Option<Messages>, Cause> {
        if let Some(error) = self.deferred_error.take() {
            return Err(error);
        }
        let (mut data, mut offsets) = (Vec::new(), vec![0]);
        self.lines.clear();
        let is_mostly_plain = std::mem::take(&mut self.plain_run_len) >= MIN_PLAIN_RUN;
        self.block_bytes = if is_mostly_plain { 1 } else { (4 * self.block_bytes).min(BLOCK_BYTES) };
        let mut record = std::mem::take(&mut self.record);
        let result = self.read_rows(&mut record, &mut data, &mut offsets);
        self.record = record;
        match result {
            Err(error) if self.lines.is_empty() => return Err(error),
            result => self.deferred_error = result.err(),
        }
        let starts = offsets[..offsets.len() - 1].to_vec();
        Ok((!starts.is_empty()).then(|| Messages::new(data.into(), starts, offsets.split_off(1), None)).transpose()?)
    }

    fn read_rows(&mut self, record: &mut Record, data: &mut Vec<u8>, offsets: &mut Vec<i32>) -> Result<(), Cause> {
        while data.len() < self.block_bytes && self.records.read(record)? {
            // In a single-column file, databases write a null as an empty line.
            if self.columns.len() == 1 {
                for line in record.line - record.blank_lines_before..record.line {
                    self.append_row(&Record::empty_cell(line), data, offsets)?;
                }
            }
            if self.quotes_header && record.is_all_quoted() {
                record.clear_quote_flags();
            }
            self.append_row(record, data, offsets)?;
        }
        Ok(())
    }

    fn append_row(&mut self, record: &Record, data: &mut Vec<u8>, offsets: &mut Vec<i32>) -> Result<(), Cause> {
        if self.write_row(record, data).map_err(|error| error.with_line_number(record.line))? {
            offsets.push(i32::try_from(data.len())?);
            self.lines.push(record.line);
        }
        Ok(())
    }

    /// Appends `record` to `out` as a JSON object. Returns false if the record is blank and was skipped.
    fn write_row(&self, record: &Record, out: &mut Vec<u8>) -> Result<bool, ClassifiedError> {
        // In a single-column file, a line of spaces is as ambiguous as an empty line.
        let is_line_of_spaces = self.columns.len() == 1 && !record.is_all_quoted() && record.is_blank();
        if is_line_of_spaces
            || (record.is_blank() && (record.len() != self.columns.len() || record.cells().all(|cell| cell.is_none())))
        {
            let could_be_row = record.len() == self.columns.len()
                && (record.cells().any(|cell| cell.is_some())
                    || self.columns.iter().flatten().all(|(_, column)| column.nullable));
            match self.parser.options.keeps_empty_rows {
                None if could_be_row => return Err(
                    "the row is empty, which could be a row of nulls; set the option `emptyRows` to `skip` or `null`"
                        .to_owned()
                        .into(),
                ),
                Some(true) => {}
                _ => return Ok(false),
            }
        }
        let header_len = self.columns.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        if record.len() < header_len {
            return Err(format!("the row has {} cells, and the header has {header_len}", record.len()).into());
        }
        let start = out.len();
        for (index, cell) in record.cells().enumerate() {
            let Some((key, column)) = self.columns.get(index).and_then(Option::as_ref) else {
                match cell.filter(|cell| !is_blank(cell)) {
                    Some(cell) => {
                        return Err(format!(
                            "cell {} contains {}, but the header has no name for it; add the name to the header (pandas omits its index with `index=False`), set the option `separator`, or if a title was detected as the header, {HEADER_LINE_HINT}",
                            index + 1,
                            quote_cell(cell)
                        ).into());
                    }
                    None => continue,
                }
            };
            let accepts_text = matches!(column.column_type, ColumnType::Leaf(Scalar::Text | Scalar::Binary));
            match cell.filter(|cell| accepts_text || !is_blank(cell)) {
                None if column.nullable => {
                    out.extend_from_slice(key.as_bytes());
                    out.extend_from_slice(b"null");
                }
                // The key is omitted, so the field gets its default value.
                None if !accepts_text => {}
                cell => {
                    out.extend_from_slice(key.as_bytes());
                    let cell = cell.unwrap_or_default();
                    if self.are_inferred[index]
                        && let ColumnType::Leaf(scalar) = &column.column_type
                        && !infer::matches_inferred_type(cell, scalar, &self.parser)
                    {
                        let message = format!(
                            "field `{}`: {} cannot be represented exactly as {}, the type inferred from the first rows",
                            column.name,
                            quote_cell(cell),
                            column.column_type
                        );
                        return Err(ClassifiedError::new(FileErrorKind::InferredSchemaMismatch, message));
                    }
                    self.parser
                        .write(cell, column, out)
                        .map_err(|reason| format!("field `{}`: {} {reason}", column.name, quote_cell(cell)))?;
                }
            }
        }
        out.resize(out.len().max(start + 1), 0);
        out[start] = b'{';
        out.push(b'}');
        Ok(true)
    }
}

/// Returns `None` for a layout whose lines always need the checks of [`CsvReader::write_row`].
fn find_plain_columns(
    columns: &[Option<(String, Column)>],
    are_inferred: &[bool],
    table: &Table,
    parser: &CellParser,
) -> Option<Vec<CellColumn>> {
    if columns.len() < 2 || SEPARATORS.iter().all(|&(_, separator)| separator != parser.separator) {
        return None;
    }
    let indexes: HashMap<_, _> = table.columns().iter().map(|column| &column.name).zip(0..).collect();
    let create_column = |(entry, &is_inferred): (&Option<(String, Column)>, _)| {
        let (_, column) = entry.as_ref()?;
        Some(CellColumn {
            index: *indexes.get(&column.name)?,
            notation: parser.get_plain_notation(column, is_inferred),
        })
    };
    columns.iter().zip(are_inferred).map(create_column).collect()
}

fn quote_cell(cell: &str) -> String {
    format!("{:?}", cell.chars().take(60).collect::<String>())
}

fn infer_table(
    header: &[Option<&str>],
    rows: &[Record],
    parser: &CellParser,
    declared_table: &Table,
) -> Result<Table, Cause> {
    let mut columns = vec![Vec::new(); header.len()];
    for row in rows {
        for (column, cell) in columns.iter_mut().zip(row.cells()) {
            column.extend(cell);
        }
    }
    let mut fields = Vec::new();
    for (name, cells) in header.iter().zip(columns) {
        let Some(name) = *name else { continue };
        let data_type = infer::infer_column_type(cells.iter().copied(), parser);
        if data_type == DataType::Utf8
            && declared_table.columns().iter().all(|declared| declared.name != name)
            && let Some(cell) = infer::find_ambiguous_number(&cells, parser)
        {
            return Err(format!("column `{name}`: {} {DECIMAL_MARK_ERROR}", quote_cell(cell)).into());
        }
        fields.push(Field::new(name, data_type, true));
    }
    let inferred = Table::from_fields(fields)?;
    Ok(inferred.with_types_from(declared_table))
}

fn match_columns(header: &[Option<&str>], table: &Table) -> Result<Vec<Option<(String, Column)>>, Cause> {
    let exact: HashMap<_, _> = table.columns().iter().map(|column| (column.name.as_str(), column)).collect();
    let mut by_normalized_name = HashMap::new();
    for column in table.columns().iter().filter(|column| !pulsar::is_reserved(&column.name)) {
        by_normalized_name
            .entry(normalize_name(&column.name))
            .and_modify(|found| *found = None)
            .or_insert(exact.get(column.name.as_str()));
    }
    let mut matched_names = HashSet::new();
    let column = |cell: Option<&str>| {
        let Some(name) = cell else { return Ok(None) };
        let found = exact.get(name).or_else(|| *by_normalized_name.get(&normalize_name(name))?);
        let column =
            *found.ok_or_else(|| format!("header column {} is not a field of the schema", quote_cell(name)))?;
        if !matched_names.insert(&column.name) {
            return Err(format!("the header has `{}` twice", column.name).into());
        }
        Ok(Some((format!(",{}:", serde_json::Value::from(column.name.as_str())), column.clone())))
    };
    header.iter().copied().map(column).collect()
}
