//! Detects the separator and the header of a CSV file.
//!
//! The header is the first record that is not blank. A record is skipped as a title only on evidence that it is
//! neither the header nor a data row. An ambiguous file is an error.

use std::{cmp::Reverse, collections::HashSet};

use super::{
    CsvOptions, SEPARATORS,
    records::{Record, Records, is_blank},
};

/// The maximum number of records above the header.
const MAX_TITLE_ROWS: usize = 20;
/// The maximum number of rows that are compared with a candidate header.
const MAX_COMPARED_ROWS: usize = 100;
pub(super) const SEARCHED_BYTES: usize = 256 << 10;
pub(super) const HEADER_LINE_HINT: &str = "set the option `headerLine` to the header's line number";

/// Normalizes a column name for comparison: lowercase, without spaces, underscores or hyphens.
pub(super) fn normalize_name(name: &str) -> String {
    name.chars()
        .filter(|character| !matches!(character, ' ' | '_' | '-' | '\u{a0}'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// Reads records until the input ends or a record is malformed.
pub(super) fn read_first_records(mut records: Records<&[u8]>) -> Vec<Record> {
    let next = || {
        let mut record = Record::default();
        records.read(&mut record).ok()?.then_some(record)
    };
    std::iter::from_fn(next).collect()
}

/// The column names that the schema declares, after [`normalize_name`].
pub(super) struct DeclaredNames {
    pub(super) names: HashSet<String>,
    /// Whether the header may also have other names.
    pub(super) is_open: bool,
}

impl DeclaredNames {
    fn count_matches(&self, record: &Record) -> usize {
        record.cells().flatten().filter(|cell| self.names.contains(&normalize_name(cell))).count()
    }
}

/// The first records of the file, parsed with one candidate separator.
pub(super) struct Layout {
    pub(super) separator: u8,
    /// The index of the header among the records.
    pub(super) header_index: usize,
    records: Vec<Record>,
}

/// Selects the separator and the header. An error names the ambiguity and the option that resolves it.
pub(super) fn detect_layout(start: &[u8], options: &CsvOptions, declared: &DeclaredNames) -> Result<Layout, String> {
    let options = &apply_separator_line(start, options);
    let mut layouts = Vec::new();
    for (_, separator) in SEPARATORS {
        if options.separator.is_none_or(|configured| configured == separator) {
            layouts.push(Layout::new(start, separator, options, declared));
        }
    }
    if let Some(separator) = options.separator.filter(|_| layouts.is_empty()) {
        layouts.push(Layout::new(start, separator, options, declared));
    }
    // The sort is stable, so the comma is preferred when scores are equal.
    layouts.sort_by_cached_key(|layout| Reverse(layout.score(declared, options)));
    let best = layouts.remove(0);
    let Some(header) = best.header() else { return Ok(best) };
    let match_count = declared.count_matches(header);
    if options.header_line.is_none() && !declared.is_open {
        best.check_title_is_not_data()?;
    }
    if !declared.is_open || match_count == header.count_non_blank() {
        return Ok(best);
    }
    let format_separator = |layout: &Layout| char::from(layout.separator).escape_default();
    if header.len() > 1 {
        if let Some(tied) =
            layouts.first().filter(|next| next.score(declared, options) == best.score(declared, options))
        {
            return Err(format!(
                "line {}: the separator could be `{}` or `{}`; set the option `separator`",
                header.line,
                format_separator(&best),
                format_separator(tied)
            ));
        }
    } else if options.header_line.is_none()
        && let Some(table) = layouts.iter().chain([&best]).find(|layout| layout.has_table_below_header())
    {
        return Err(format!(
            "line {} could be the header of a single column, or a title above columns separated by `{}`; {HEADER_LINE_HINT}",
            header.line,
            format_separator(table)
        ));
    }
    // In a single column, only its text can distinguish a title from the header.
    let precedes_blank = best.header_index + 1 < best.records.len()
        && (best.records[best.header_index + 1].is_blank() || best.follows_blank(best.header_index + 1));
    let is_code_fence = header.cells().flatten().any(|cell| cell.starts_with("```"));
    let has_space = header.cells().flatten().any(|cell| cell.trim().contains(' '));
    if header.len() == 1
        && options.header_line.is_none()
        && (is_comment(header) || is_code_fence || (has_space && precedes_blank))
    {
        return Err(format!("line {} could be the header or a title; {HEADER_LINE_HINT}", header.line));
    }
    Ok(best)
}

/// Excel's first line `sep=;` names the separator, and the header follows it.
fn apply_separator_line(start: &[u8], options: &CsvOptions) -> CsvOptions {
    let mut options = options.clone();
    if let Some(&[separator, b'\r' | b'\n', ..]) = start.strip_prefix(b"sep=") {
        options.separator.get_or_insert(separator);
        options.header_line.get_or_insert(2);
    }
    options
}

fn is_comment(record: &Record) -> bool {
    record.cells().next().flatten().is_some_and(|cell| cell.starts_with("# "))
}

impl Layout {
    fn new(start: &[u8], separator: u8, options: &CsvOptions, declared: &DeclaredNames) -> Self {
        let records = read_first_records(Records::new(&start[..start.len().min(SEARCHED_BYTES)], separator));
        let first_line = options.header_line.unwrap_or(0);
        let first = records.iter().position(|record| record.line >= first_line && !record.is_blank());
        let mut layout = Self { separator, header_index: first.unwrap_or(records.len()), records };
        let Some(first) = first.filter(|_| options.header_line.is_none()) else { return layout };
        let mut candidates = first..layout.records.len().min(first + MAX_TITLE_ROWS);
        let count_matches = |index: usize| declared.count_matches(&layout.records[index]);
        let found = if !declared.is_open {
            candidates.min_by_key(|&index| Reverse(count_matches(index)))
        } else if count_matches(first) == 0 {
            let is_conventional = options.separator.is_some() || matches!(separator, b',' | b'\t');
            candidates.find(|&index| index > first && layout.is_header_below_title(index, is_conventional))
        } else {
            None
        };
        layout.header_index = found.unwrap_or(first);
        layout
    }

    pub(super) fn header(&self) -> Option<&Record> {
        self.records.get(self.header_index)
    }

    pub(super) fn has_rows(&self) -> bool {
        self.rows_below(self.header_index).next().is_some()
    }

    fn rows_below(&self, index: usize) -> impl Iterator<Item = &Record> + Clone {
        self.records.iter().skip(index + 1).filter(|record| !record.is_blank()).take(MAX_COMPARED_ROWS)
    }

    /// Counts the rows below the record at `index` that have a cell for each of its names, and no value beyond them.
    fn count_matching_rows(&self, index: usize) -> usize {
        let width = self.records[index].trimmed_len();
        self.rows_below(index).filter(|row| row.len() >= width && row.trimmed_len() <= width).count()
    }

    /// Returns a sort key that is greater for a more plausible separator.
    fn score(&self, declared: &DeclaredNames, options: &CsvOptions) -> impl Ord + use<> {
        let header = self.header()?;
        let has_clean_quotes = !self.rows_below(self.header_index).chain([header]).any(Record::has_stray_quote);
        let matching_row_count = self.count_matching_rows(self.header_index);
        let is_split = header.len() > 1;
        Some((
            declared.count_matches(header),
            if is_split { matching_row_count + 1 } else { 0 },
            has_clean_quotes,
            Reverse(self.header_index),
            header.len(),
            // If `headerLine` selects a single-column header, prefer a separator that does not split its rows.
            options.header_line.map(|_| matching_row_count),
        ))
    }

    /// Returns true if a blank line or a blank record precedes the record at `index`.
    fn follows_blank(&self, index: usize) -> bool {
        self.records[index].blank_lines_before > 0 || self.records[..index].last().is_some_and(Record::is_blank)
    }

    /// Returns true if, without a schema, the record at `index` is unambiguously the header and those above it titles.
    ///
    /// `is_conventional` is true for a separator that a single column would not contain unquoted.
    fn is_header_below_title(&self, index: usize, is_conventional: bool) -> bool {
        let header = &self.records[index];
        let titles: Vec<_> = self.records[..index].iter().filter(|record| !record.is_blank()).collect();
        let rows = self.rows_below(index);
        let is_separated =
            self.follows_blank(index) || titles.iter().all(|title| title.len() == 1 && is_comment(title));
        let is_single_cell = |title: &&&Record| title.trimmed_len() == 1;
        let max_other_titles = usize::from(is_separated);
        if header.cells().next().flatten().is_some_and(is_typed_value)
            || titles.iter().any(|title| title.count_non_blank() >= header.count_non_blank())
            || titles.len() - titles.iter().filter(is_single_cell).count() > max_other_titles
            || 2 * self.count_matching_rows(index) < rows.clone().count().max(1)
        {
            return false;
        }
        // A name above a column of numbers, dates or Booleans is not one of its values.
        let is_typed_column = |column: usize| {
            let values = rows.clone().filter_map(|row| row.cells().nth(column)?).filter(|cell| !is_blank(cell));
            values.map(is_typed_value).reduce(|a, b| a && b) == Some(true)
        };
        let names_typed_column =
            !header.cells().flatten().any(is_typed_value) && (0..header.trimmed_len()).any(is_typed_column);
        let is_padded = titles.iter().all(|title| title.len() >= header.trimmed_len());
        // `,price` above a blank row is the header that pandas writes.
        let has_unnamed_index = is_padded && titles[0].trimmed_len() == header.trimmed_len();
        if has_unnamed_index {
            return is_separated && names_typed_column;
        }
        (is_separated && names_typed_column) || ((is_separated || names_typed_column) && (is_padded || is_conventional))
    }

    /// Returns true if a record below the single-cell header has several cells, as do most of the rows after it.
    fn has_table_below_header(&self) -> bool {
        let mut candidates = (self.header_index + 1..self.records.len()).take(MAX_TITLE_ROWS);
        let Some(index) = candidates.find(|&index| self.records[index].count_non_blank() > 1) else { return false };
        let width = self.records[index].len();
        let rows = self.rows_below(index);
        !self.records[index].has_stray_quote()
            && 2 * rows.clone().filter(|row| row.len() == width).count() > rows.count()
    }

    /// Rejects a record above the header that the schema could also read as a row.
    fn check_title_is_not_data(&self) -> Result<(), String> {
        let header = &self.records[self.header_index];
        let follows_blank = self.follows_blank(self.header_index);
        for title in self.records[..self.header_index].iter().filter(|record| !record.is_blank()) {
            let is_text = !title.cells().flatten().any(is_typed_value);
            let is_title = match title.count_non_blank() {
                _ if title.len() < header.trimmed_len() => true,
                1 => is_text && (follows_blank || header.count_non_blank() > 1 || is_comment(title)),
                cell_count => follows_blank && cell_count < header.count_non_blank(),
            };
            if !is_title {
                return Err(format!(
                    "line {} is above the header on line {}, and could be a row or a title; move the header to the top, or {HEADER_LINE_HINT} to skip what is above it",
                    title.line, header.line
                ));
            }
        }
        Ok(())
    }
}

/// Returns true if `cell` looks like a number, a date, a time or a Boolean, in any locale.
fn is_typed_value(cell: &str) -> bool {
    let cell = cell.trim();
    let is_numeric = cell.contains(|character: char| character.is_ascii_digit())
        && cell.chars().all(|character| character.is_ascii_digit() || " +-.,:/TZeE%".contains(character));
    is_numeric || cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false")
}
