//! Infers the type of a CSV column. A column is a string unless another type represents every cell losslessly.

use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDateTime};
use colstream_schema::Scalar;

use super::{
    CsvOptions,
    values::{CellParser, DECIMAL_MARK_ERROR, NumberKind},
};

pub(super) fn infer_column_type<'a>(cells: impl Iterator<Item = &'a str>, parser: &CellParser) -> DataType {
    let widen = |a, b| match (a, b) {
        (a, b) if a == b => a,
        (DataType::Int64 | DataType::Float64, DataType::Int64 | DataType::Float64) => DataType::Float64,
        _ => DataType::Utf8,
    };
    let cells: Vec<_> = cells.map(str::trim).filter(|cell| !cell.is_empty()).collect();
    match cells.iter().map(|cell| infer_cell_type(cell, parser)).reduce(widen) {
        Some(DataType::Float64)
            if !cells.iter().all(|cell| {
                parser.normalize_number(cell, NumberKind::Any).is_ok_and(|number| round_trips_as_double(&number))
            }) =>
        {
            DataType::Utf8
        }
        inferred => inferred.unwrap_or(DataType::Utf8),
    }
}

/// Returns a cell that needs `decimalMark`, if that option is unset and one of its values makes the column numeric.
pub(super) fn find_ambiguous_number<'a>(cells: &[&'a str], parser: &CellParser) -> Option<&'a str> {
    let mut values = cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty());
    let is_numeric_with = |is_comma| {
        let options = CsvOptions { decimal_comma: Some(is_comma), ..parser.options.clone() };
        let parser = CellParser { options, separator: parser.separator };
        values.clone().all(|cell| infer_cell_type(cell, &parser).is_numeric())
    };
    if parser.options.decimal_comma.is_some() || ![false, true].into_iter().any(is_numeric_with) {
        return None;
    }
    values.find(|cell| parser.normalize_number(cell, NumberKind::Any).is_err_and(|error| error == DECIMAL_MARK_ERROR))
}

/// Returns true if `scalar`, which was inferred from other cells, represents `cell` losslessly.
#[inline]
pub(super) fn matches_inferred_type(cell: &str, scalar: &Scalar, parser: &CellParser) -> bool {
    // A double represents any 15 decimal digits exactly.
    let is_short_decimal = || {
        let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
        (digits.len() <= 15 || *scalar != Scalar::Float64)
            && !matches!(digits, [b'0', b'0'..=b'9', ..])
            && digits.iter().all(|&byte| byte.is_ascii_digit() || (byte == b'.' && *scalar == Scalar::Float64))
    };
    match scalar {
        Scalar::Boolean => ["true", "false"].iter().any(|word| cell.trim().eq_ignore_ascii_case(word)),
        Scalar::Int(_) => is_short_decimal() || infer_cell_type(cell.trim(), parser) == DataType::Int64,
        Scalar::Float64 => {
            is_short_decimal()
                || (!is_code(cell.trim())
                    && parser
                        .normalize_number(cell.trim(), NumberKind::Any)
                        .is_ok_and(|number| round_trips_as_double(&number)))
        }
        _ => true,
    }
}

/// Returns true if `cell` has a leading zero or plus sign, as a postal code or a phone number does.
fn is_code(cell: &str) -> bool {
    matches!(cell.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
}

fn infer_cell_type(cell: &str, parser: &CellParser) -> DataType {
    let is_code = is_code(cell);
    let is_digits = cell.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    match parser.normalize_number(cell, NumberKind::Any) {
        _ if cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false") => DataType::Boolean,
        _ if is_code && is_digits => DataType::Utf8,
        Ok(_) if is_digits => cell.parse::<i64>().map_or(DataType::Utf8, |_| DataType::Int64),
        Ok(_) if !is_code => DataType::Float64,
        _ if parser.parse_date(cell).is_some_and(|(_, rest)| rest.is_empty()) => DataType::Date32,
        _ if DateTime::parse_from_rfc3339(cell).is_ok() => {
            DataType::Timestamp(infer_time_unit(cell), Some("UTC".into()))
        }
        _ if cell.replacen(' ', "T", 1).parse::<NaiveDateTime>().is_ok() => {
            DataType::Timestamp(infer_time_unit(cell), None)
        }
        _ => DataType::Utf8,
    }
}

fn infer_time_unit(cell: &str) -> TimeUnit {
    let digits =
        cell.split_once('.').map_or(0, |(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count());
    if digits > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }
}

/// Returns true if the shortest representation of the nearest double has the same digits as `number`.
fn round_trips_as_double(number: &str) -> bool {
    /// Returns the digits of the mantissa, without leading and trailing zeros.
    fn significant_digits(text: &str) -> impl Iterator<Item = u8> {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.trim_matches(['-', '.', '0']).bytes().filter(u8::is_ascii_digit)
    }
    number.starts_with('"')
        || number
            .parse::<f64>()
            .is_ok_and(|double| significant_digits(&format!("{double:e}")).eq(significant_digits(number)))
}
