//! Converts a CSV cell, in the notations that spreadsheets use, to the JSON representation of its column's type.

use std::borrow::Cow;

use chrono::NaiveDate;
use colstream_codec::CellNotation;
use colstream_schema::{
    Column, ColumnType, Scalar,
    number::{NumberError, parse_scaled},
};

use super::CsvOptions;

/// The date formats in which the order of day and month is unambiguous.
const DATE_FORMATS: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d/%B/%Y"];

pub(super) const DECIMAL_MARK_ERROR: &str =
    "could have a decimal mark or a thousands separator; set the option `decimalMark` to `.` or `,`";

/// The numbers that a column accepts. In an integer column, `1.000` may have a thousands separator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NumberKind {
    Integer,
    Any,
}

pub(super) struct CellParser {
    pub(super) options: CsvOptions,
    pub(super) separator: u8,
}

/// How a cell that needs no conversion is copied to JSON.
enum Verbatim {
    Bare,
    Quoted,
}

/// Like `Iterator::all` without the early exit, so that the loop is vectorized.
#[inline]
fn all_bytes(bytes: &[u8], predicate: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(true, |all, &byte| all & predicate(byte))
}

impl CellParser {
    /// Appends the JSON for a non-empty `cell` to `out`. The error is a predicate that follows the quoted cell.
    #[inline]
    pub(super) fn write(&self, cell: &str, column: &Column, out: &mut Vec<u8>) -> Result<(), String> {
        match self.classify_verbatim(cell.as_bytes(), column) {
            Some(Verbatim::Bare) => out.extend_from_slice(cell.as_bytes()),
            Some(Verbatim::Quoted) => {
                out.push(b'"');
                out.extend_from_slice(cell.as_bytes());
                out.push(b'"');
            }
            None => return self.convert_cell(cell, column, out),
        }
        Ok(())
    }

    fn convert_cell(&self, cell: &str, column: &Column, out: &mut Vec<u8>) -> Result<(), String> {
        let trimmed = cell.trim();
        let mut quote = |text: &str| serde_json::to_writer(&mut *out, text).map_err(|error| error.to_string());
        let json: Cow<'_, str> = match &column.column_type {
            ColumnType::Leaf(Scalar::Text | Scalar::Json | Scalar::Enum(_)) => {
                return quote(self.options.unescape_formula(cell));
            }
            ColumnType::Leaf(Scalar::Binary | Scalar::Fixed(_)) => return quote(trimmed),
            ColumnType::Leaf(Scalar::Boolean) => match trimmed.to_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => "true".into(),
                "false" | "f" | "no" | "n" | "0" => "false".into(),
                _ => return Err("is not true or false".to_owned()),
            },
            ColumnType::Leaf(Scalar::Date | Scalar::Timestamp { .. }) => match self.parse_date(trimmed) {
                Some((date, time)) => return quote(&format!("{date}{}", time.replace(" UTC", "Z"))),
                None if self.options.date_format.as_deref() == Some("number") => {
                    self.normalize_number(trimmed, NumberKind::Integer)?.into()
                }
                None if trimmed.parse::<f64>().is_ok() => {
                    return Err("could count from 1900, as in spreadsheets, or from 1970; set `dateFormat=number` to count from 1970 in the schema's time unit".to_owned());
                }
                None => return Err(
                    "is not a date such as 2020-01-31; set the option `dateFormat` to its pattern, such as %d/%m/%Y"
                        .to_owned(),
                ),
            },
            ColumnType::Leaf(Scalar::Time(_)) if trimmed.contains(':') => {
                return quote(&format!("{}{trimmed}", if trimmed.find(':') == Some(1) { "0" } else { "" }));
            }
            ColumnType::Leaf(scalar) if *scalar != Scalar::Interval && *scalar != Scalar::Null => {
                let kind = if matches!(scalar, Scalar::Int(_)) { NumberKind::Integer } else { NumberKind::Any };
                self.normalize_number(trimmed, kind)?.into()
            }
            _ if serde_json::from_str::<serde::de::IgnoredAny>(trimmed).is_ok() => trimmed.into(),
            ColumnType::Union(_) => return quote(cell),
            column_type => return Err(format!("is not valid JSON, which type {column_type} requires")),
        };
        out.extend_from_slice(json.as_bytes());
        Ok(())
    }

    /// Returns true if a point in a fraction is certainly its decimal mark.
    fn has_decimal_point(&self) -> bool {
        self.options.decimal_comma.map_or(self.separator != b';', |is_comma| !is_comma)
    }

    /// Returns the cells of `column` that mean the same to the decoder without [`Self::write`].
    pub(super) fn get_plain_notation(&self, column: &Column, is_inferred: bool) -> CellNotation {
        let ColumnType::Leaf(scalar) = &column.column_type else { return CellNotation::Empty };
        match scalar {
            Scalar::Text | Scalar::Enum(_) => CellNotation::Text,
            Scalar::Boolean | Scalar::Int(_) => CellNotation::Integer,
            Scalar::Date | Scalar::Timestamp { .. } if self.options.date_format.is_none() => CellNotation::Time,
            Scalar::Float64 if is_inferred && self.has_decimal_point() => CellNotation::LosslessDouble,
            Scalar::Float32 | Scalar::Float64 | Scalar::Decimal { .. } if self.has_decimal_point() => {
                CellNotation::Number
            }
            _ => CellNotation::Empty,
        }
    }

    /// Fast path: returns `Some` if `cell` is already in JSON's notation for the type of `column`.
    #[inline]
    fn classify_verbatim(&self, cell: &[u8], column: &Column) -> Option<Verbatim> {
        let ColumnType::Leaf(scalar) = &column.column_type else { return None };
        match scalar {
            Scalar::Boolean => matches!(cell, b"true" | b"false").then_some(Verbatim::Bare),
            Scalar::Int(_) | Scalar::Float32 | Scalar::Float64 | Scalar::Decimal { .. } => {
                let digits = cell.strip_prefix(b"-").unwrap_or(cell);
                let (integer_part, rest) =
                    digits.split_at(digits.iter().take_while(|byte| byte.is_ascii_digit()).count());
                let allows_point = self.has_decimal_point() && !matches!(scalar, Scalar::Int(_));
                let has_valid_fraction = match rest {
                    [b'.', fraction @ ..] => {
                        allows_point && !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit)
                    }
                    _ => rest.is_empty(),
                };
                (has_valid_fraction && matches!(integer_part, [_] | [b'1'..=b'9', ..])).then_some(Verbatim::Bare)
            }
            Scalar::Date | Scalar::Timestamp { .. } if self.options.date_format.is_none() => {
                let is_iso = matches!(
                    cell,
                    [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _]
                        | [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]
                );
                (is_iso && all_bytes(cell, |byte| matches!(byte, b'+'..=b':' | b'T' | b'Z')))
                    .then_some(Verbatim::Quoted)
            }
            Scalar::Text | Scalar::Enum(_) if !cell.starts_with(b"'") => {
                all_bytes(cell, |byte| !matches!(byte, ..b' ' | b'"' | b'\\')).then_some(Verbatim::Quoted)
            }
            _ => None,
        }
    }

    /// Parses the date at the start of `cell`, and returns it with the rest of the cell.
    pub(super) fn parse_date<'a>(&self, cell: &'a str) -> Option<(NaiveDate, &'a str)> {
        let configured_format = self.options.date_format.as_deref();
        let parse = |format| {
            NaiveDate::parse_and_remainder(cell, format)
                .ok()
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['T', 't', ' ']))
        };
        // Require four digits, because a two-digit year would be parsed as a year of the first century.
        let has_year = |(date, _): &(NaiveDate, &str)| cell.contains(&format!("{:04}", chrono::Datelike::year(date)));
        configured_format.and_then(parse).or_else(|| DATE_FORMATS.into_iter().filter_map(parse).find(has_year))
    }

    /// Converts `cell` to a JSON number, or to a JSON string for NaN and infinity.
    pub(super) fn normalize_number(&self, cell: &str, kind: NumberKind) -> Result<String, String> {
        let (sign, digits) = cell
            .strip_prefix(['-', '\u{2212}'])
            .map_or(("", cell.strip_prefix('+').unwrap_or(cell)), |digits| ("-", digits));
        if digits.eq_ignore_ascii_case("nan") {
            return Ok("\"NaN\"".into());
        }
        if digits.eq_ignore_ascii_case("inf") || digits.eq_ignore_ascii_case("infinity") {
            return Ok(format!("\"{sign}Infinity\""));
        }
        let could_be_thousands = digits.split_once('.').is_some_and(|(integer_part, rest)| {
            (1..=3).contains(&integer_part.len()) && integer_part != "0" && rest.len() == 3
        });
        let digits: Cow<'_, str> = match self.options.decimal_comma {
            None if digits.contains(',')
                || (could_be_thousands && (kind == NumberKind::Integer || self.separator == b';')) =>
            {
                return Err(DECIMAL_MARK_ERROR.to_owned());
            }
            None => digits.into(),
            Some(is_comma) => remove_group_separators(digits, if is_comma { ('.', ',') } else { (',', '.') })
                .ok_or("has a misplaced thousands separator for the configured `decimalMark`")?
                .into(),
        };
        if digits.starts_with(['+', '-']) || parse_scaled(digits.as_bytes(), 0) == Err(NumberError::Syntax) {
            return Err("is not a number".to_owned());
        }
        let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
        let mantissa = mantissa.trim_start_matches('0').trim_end_matches('.');
        let zero = if mantissa.is_empty() || mantissa.starts_with('.') { "0" } else { "" };
        Ok([sign, zero, mantissa, exponent].concat())
    }
}

fn remove_group_separators(digits: &str, (group, mark): (char, char)) -> Option<String> {
    let (integer_part, fraction) = digits
        .split_once(mark)
        .map_or((digits, String::new()), |(integer_part, fraction)| (integer_part, format!(".{fraction}")));
    integer_part.split(group).skip(1).all(|part| part.len() == 3).then(|| integer_part.replace(group, "") + &fraction)
}
