//! CSV reading and writing. Values are parsed and formatted by the same code as in JSON.

mod header;
mod infer;
mod reader;
mod records;
mod values;
mod writer;

use colstream_schema::Options;
pub(crate) use reader::CsvReader;
pub(super) use writer::CsvWriter;

/// Options for reading and writing CSV.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CsvOptions {
    /// `separator`. By default it is detected when reading, and is a comma (a tab for `.tsv`) when writing.
    pub separator: Option<u8>,
    /// `headerLine`: the 1-based line number of the header. The default is the first line that is not blank or a title.
    pub header_line: Option<u64>,
    /// `decimalMark`: whether input numbers have a decimal comma. By default an ambiguous number is an error.
    pub decimal_comma: Option<bool>,
    /// `dateFormat`: the `strftime` pattern of input dates.
    pub date_format: Option<String>,
    /// `emptyRows`: whether a row of only separators is read as nulls (`null`) or skipped (`skip`).
    /// By default it is an error where both are possible.
    pub keeps_empty_rows: Option<bool>,
    /// `escapeFormulas`: whether a string that a spreadsheet would evaluate is prefixed with `'`. Reading removes it.
    pub escapes_formulas: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            separator: None,
            header_line: None,
            decimal_comma: None,
            date_format: None,
            keeps_empty_rows: None,
            escapes_formulas: true,
        }
    }
}

const SEPARATORS: [(&str, u8); 4] = [(",", b','), (";", b';'), ("tab", b'\t'), ("|", b'|')];

impl CsvOptions {
    /// Removes the CSV options from `options` and parses them.
    pub fn from_options(options: &mut Options) -> colstream_schema::Result<Self> {
        Ok(Self {
            separator: options.take_choice("separator", &SEPARATORS)?,
            header_line: options.take_number("headerLine")?.map(std::num::NonZero::<u64>::get),
            decimal_comma: options.take_choice("decimalMark", &[(".", false), (",", true)])?,
            date_format: options.take("dateFormat"),
            keeps_empty_rows: options.take_choice("emptyRows", &[("skip", false), ("null", true)])?,
            escapes_formulas: options
                .take_choice("escapeFormulas", &[("true", true), ("false", false)])?
                .unwrap_or(true),
        })
    }

    /// Removes the `'` prefix of an escaped formula.
    fn unescape_formula<'a>(&self, cell: &'a str) -> &'a str {
        cell.strip_prefix('\'').filter(|rest| self.escapes_formulas && needs_escape(rest)).unwrap_or(cell)
    }
}

/// Returns true if a spreadsheet would evaluate `text` as a formula, ignoring any leading `'`.
fn needs_escape(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '@', '\t', '\r'])
        || (text.starts_with(['+', '-']) && text.len() > 1 && !text.parse::<f64>().is_ok_and(f64::is_finite))
}
