//! Splits CSV text into cells. Unlike other parsers, it records whether an empty cell was quoted.

use std::{io::BufRead, ops::Range};

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::{error::Cause, pipe::Pipe};

/// Bounds the memory used by an unclosed quote.
const MAX_RECORD_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Record {
    text: String,
    /// The range of each cell in `text`, and whether it was quoted.
    spans: Vec<(Range<usize>, bool)>,
    /// The line number at which the record starts.
    pub(super) line: u64,
    /// The number of empty lines since the previous record, which the parser skips.
    pub(super) blank_lines_before: u64,
}

impl Record {
    /// Returns the record that represents an empty line in a single-column file.
    pub(super) fn empty_cell(line: u64) -> Self {
        Self { spans: vec![(0..0, false)], line, ..Self::default() }
    }

    /// Returns the cells. An unquoted empty cell is `None`.
    pub(super) fn cells(&self) -> impl Iterator<Item = Option<&str>> {
        self.spans.iter().map(|(span, is_quoted)| (*is_quoted || !span.is_empty()).then(|| &self.text[span.clone()]))
    }

    pub(super) fn is_all_quoted(&self) -> bool {
        self.spans.iter().all(|&(_, is_quoted)| is_quoted)
    }

    /// Returns true if a space follows every separator.
    pub(super) fn is_spaced(&self) -> bool {
        self.len() > 1
            && self.cells().skip(1).all(|cell| cell.is_none_or(|cell| cell.starts_with(' ')))
            && self.count_non_blank() > 1
    }

    /// Marks all cells as unquoted, so that `""` is null in a file that quotes every cell.
    pub(super) fn clear_quote_flags(&mut self) {
        self.spans.iter_mut().for_each(|(_, is_quoted)| *is_quoted = false);
    }

    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.cells().flatten().all(is_blank)
    }

    /// Returns the number of cells, excluding trailing blank ones.
    pub(super) fn trimmed_len(&self) -> usize {
        self.spans.iter().rposition(|(span, _)| !is_blank(&self.text[span.clone()])).map_or(0, |last| last + 1)
    }

    /// Returns true if an unquoted cell contains a quote, which indicates a split at the wrong separator.
    pub(super) fn has_stray_quote(&self) -> bool {
        self.spans.iter().any(|(span, is_quoted)| !is_quoted && self.text[span.clone()].contains('"'))
    }

    /// Counts the cells that contain more than white space.
    pub(super) fn count_non_blank(&self) -> usize {
        self.cells().flatten().filter(|cell| !is_blank(cell)).count()
    }
}

#[inline]
pub(super) fn is_blank(cell: &str) -> bool {
    cell.chars().all(char::is_whitespace)
}

pub(super) struct Records<R> {
    text: R,
    parser: csv_core::Reader,
    separator: u8,
    line: u64,
    follows_carriage_return: bool,
    /// Whether a space after a separator is skipped.
    pub(super) is_spaced: bool,
    buffer: Vec<u8>,
    /// The line number that follows the previous record.
    next_record_line: u64,
    pub(super) pipe: Pipe,
    /// The record that a pause of `pipe` interrupted.
    suspended: Option<PartialRecord>,
}

/// The parser's state within a record.
#[derive(Clone, Copy, Default)]
struct PartialRecord {
    /// The number of bytes of `buffer` in use.
    len: usize,
    /// The number of quotes in the current cell.
    quote_count: usize,
    /// The first byte of the current cell.
    first_byte: Option<u8>,
    line: Option<u64>,
    may_skip_space: bool,
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(text: R, separator: u8) -> Self {
        Self {
            text,
            parser: ReaderBuilder::new().delimiter(separator).build(),
            separator,
            line: 1,
            follows_carriage_return: false,
            is_spaced: false,
            buffer: vec![0; 1024],
            next_record_line: 1,
            pipe: Pipe::default(),
            suspended: None,
        }
    }

    /// Fast path for a record that has no quotes and is entirely in the buffer. Returns false for any other record.
    fn read_unquoted(&mut self, record: &mut Record) -> std::io::Result<bool> {
        let input = self.text.fill_buf()?;
        let start = usize::from(self.follows_carriage_return && input.starts_with(b"\n"));
        let end = memchr::memchr3(b'\n', b'\r', b'"', &input[start..]).map_or(start, |len| start + len);
        if end == start || input[end] == b'"' {
            return Ok(false);
        }
        let Ok(line) = str::from_utf8(&input[start..end]) else { return Ok(false) };
        line.clone_into(&mut record.text);
        let mut first = 0;
        for last in memchr::memchr_iter(self.separator, line.as_bytes()).chain([line.len()]) {
            record.spans.push((first..last, false));
            first = last + 1;
        }
        record.line = self.line;
        self.line += 1;
        self.follows_carriage_return = input[end] == b'\r';
        self.text.consume(end + 1);
        Ok(true)
    }

    /// Lets `consume` take whole lines from the buffered text. It returns their size and their count, which is returned.
    pub(super) fn consume_lines(&mut self, consume: impl FnOnce(&[u8]) -> (usize, u64)) -> std::io::Result<u64> {
        if self.suspended.is_some() {
            return Ok(0);
        }
        let input = self.text.fill_buf()?;
        let start = usize::from(self.follows_carriage_return && input.starts_with(b"\n"));
        let (len, line_count) = consume(&input[start..]);
        if line_count > 0 {
            self.text.consume(start + len);
            self.line += line_count;
            (self.next_record_line, self.follows_carriage_return) = (self.line, false);
        }
        Ok(line_count)
    }

    /// Reads the next record into `record`, or returns false at the end. After a pause, pass the same `record` again.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool, Cause> {
        let is_read = if let Some(partial) = self.suspended.take() {
            self.parse(record, partial)?
        } else {
            record.spans.clear();
            (!self.is_spaced && self.separator.is_ascii() && self.read_unquoted(record)?)
                || self.parse(record, PartialRecord::default())?
        };
        if is_read {
            record.blank_lines_before = record.line.saturating_sub(self.next_record_line);
            self.next_record_line = self.line;
        }
        Ok(is_read)
    }

    fn parse(&mut self, record: &mut Record, partial: PartialRecord) -> Result<bool, Cause> {
        let PartialRecord { mut len, quote_count: mut quotes, mut first_byte, mut line, mut may_skip_space } = partial;
        loop {
            let input = self.text.fill_buf()?;
            if input.is_empty() && self.pipe.is_suspended() {
                if let Some(line) = line {
                    self.pipe.check_resumable(format_args!("line {line}"))?;
                }
                self.suspended = Some(PartialRecord { len, quote_count: quotes, first_byte, line, may_skip_space });
                return Ok(false);
            }
            if std::mem::take(&mut may_skip_space) && input.starts_with(b" ") {
                self.text.consume(1);
                continue;
            }
            let (result, read, written) = self.parser.read_field(input, &mut self.buffer[len..]);
            for &byte in &input[..read] {
                if byte == b'\r' || byte == b'\n' {
                    self.line += u64::from(byte == b'\r' || !self.follows_carriage_return);
                } else {
                    line = line.or(Some(self.line));
                    first_byte = first_byte.or(Some(byte));
                    quotes += usize::from(byte == b'"');
                }
                self.follows_carriage_return = byte == b'\r';
            }
            self.text.consume(read);
            len += written;
            record.line = line.unwrap_or(self.line);
            let is_quoted = first_byte == Some(b'"');
            match result {
                ReadFieldResult::End => return Ok(false),
                _ if len + size_of_val(&record.spans[..]) >= MAX_RECORD_BYTES => {
                    return Err(format!(
                        "line {}: the row is longer than the limit of {MAX_RECORD_BYTES} bytes",
                        record.line
                    )
                    .into());
                }
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => self.buffer.resize(2 * len, 0),
                ReadFieldResult::Field { .. } if is_quoted && quotes % 2 == 1 => {
                    return Err(format!("line {}: a quote is not closed", record.line).into());
                }
                ReadFieldResult::Field { record_end } => {
                    let start = record.spans.last().map_or(0, |(span, _)| span.end);
                    record.spans.push((start..len, is_quoted));
                    quotes = 0;
                    first_byte = None;
                    if record_end {
                        let text = str::from_utf8(&self.buffer[..len])
                            .ok()
                            .filter(|text| record.spans.iter().all(|(span, _)| text.is_char_boundary(span.end)));
                        text.ok_or_else(|| {
                            format!("line {} is not valid UTF-8; convert the file to UTF-8", record.line)
                        })?
                        .clone_into(&mut record.text);
                        return Ok(true);
                    }
                    may_skip_space = self.is_spaced;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::{Record, Records};

    #[test]
    fn unquoted_fast_path_matches_the_state_machine() {
        // A one-byte buffer never contains a complete line, which disables the fast path.
        let all = |text: &[u8], capacity| {
            let (mut records, mut record) =
                (Records::new(BufReader::with_capacity(capacity, text), b','), Record::default());
            let mut parsed = Vec::new();
            while records.read(&mut record).is_ok_and(|is_read| is_read) {
                let cells: Vec<_> = record.cells().map(|cell| cell.map(str::to_owned)).collect();
                parsed.push((record.line, record.blank_lines_before, record.is_all_quoted(), cells));
            }
            parsed
        };
        for number in 0..5_usize.pow(6) {
            let text: Vec<_> = (0..6).map(|index| b"a,\"\r\n"[number / 5_usize.pow(index) % 5]).collect();
            assert_eq!(all(&text, 1), all(&text, 8), "{:?}", str::from_utf8(&text));
        }
    }
}
