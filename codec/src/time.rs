//! Lossless RFC 3339 parsing and formatting. Library parsers silently truncate excess fractional digits.

use std::fmt;

use chrono::{Datelike, NaiveDate};
use colstream_schema::{Scalar, ticks_per_second};

use crate::{CodecError, Result, error::excerpt};

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const SECONDS_PER_DAY: i64 = 86_400;
const END_OF_DAY: &[u8] = b"24:00:00";

/// Seconds since 1970 or since midnight, and the nanoseconds after that second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timestamp {
    pub(crate) seconds: i64,
    pub(crate) nanos: i64,
}

/// Returns the length in nanoseconds of one unit of a temporal type.
pub(crate) fn nanos_per_tick(scalar: &Scalar) -> Option<i64> {
    match scalar {
        Scalar::Date => Some(SECONDS_PER_DAY * NANOS_PER_SECOND),
        _ => Some(NANOS_PER_SECOND / ticks_per_second(scalar.unit()?)),
    }
}

impl Timestamp {
    #[inline]
    pub(crate) fn from_ticks(ticks: i64, per_second: i64) -> Self {
        // A constant divisor becomes a multiplication.
        let split = |per_second: i64| Self {
            seconds: ticks.div_euclid(per_second),
            nanos: ticks.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second),
        };
        match per_second {
            1_000 => split(1_000),
            1_000_000 => split(1_000_000),
            NANOS_PER_SECOND => split(NANOS_PER_SECOND),
            other => split(other),
        }
    }

    /// Converts to a tick count of `scalar`. Fails if the conversion is inexact or out of range.
    #[inline(always)]
    pub(crate) fn to_ticks(self, scalar: &Scalar) -> Result<i64> {
        let to_exact_ticks = |per_second: i64| {
            let per_tick = NANOS_PER_SECOND / per_second;
            (self.nanos % per_tick == 0)
                .then(|| i128::from(self.seconds) * i128::from(per_second) + i128::from(self.nanos / per_tick))
        };
        let ticks = match scalar.unit().map(ticks_per_second) {
            Some(1_000) => to_exact_ticks(1_000),
            Some(1_000_000) => to_exact_ticks(1_000_000),
            Some(NANOS_PER_SECOND) => to_exact_ticks(NANOS_PER_SECOND),
            Some(other) => to_exact_ticks(other),
            None => (self.nanos == 0 && self.seconds % SECONDS_PER_DAY == 0)
                .then(|| (self.seconds / SECONDS_PER_DAY).into()),
        };
        match (ticks, scalar.range()) {
            (Some(ticks), Some((min, max))) if (min..=max).contains(&ticks) => Ok(ticks as i64),
            _ => Err(self.create_conversion_error(scalar, ticks.is_some())),
        }
    }

    #[cold]
    fn create_conversion_error(self, scalar: &Scalar, is_exact: bool) -> CodecError {
        let reason = if is_exact { "is out of range for" } else { "would lose precision as" };
        let remedy = match scalar {
            Scalar::Date | Scalar::Time(_) => "set `readerSchema` to another type, such as TIMESTAMP",
            _ => "choose another unit or `string` with `timestampUnit` or a `readerSchema`",
        };
        CodecError::malformed(format_args!(
            "the time of {} seconds and {} nanoseconds {reason} {scalar}; {remedy}",
            self.seconds, self.nanos
        ))
    }
}

/// Formats a time of the type `scalar` in any range: a year may have a sign and more digits, and a duration is `HH:MM:SS`.
pub(crate) struct FormattedTime<'a> {
    pub(crate) timestamp: Timestamp,
    pub(crate) scalar: &'a Scalar,
}

/// The Gregorian calendar repeats after 400 years, which have this many days.
const DAYS_PER_CYCLE: i64 = 146_097;

impl fmt::Display for FormattedTime<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut nanos =
            i128::from(self.timestamp.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.timestamp.nanos);
        if matches!(self.scalar, Scalar::Date | Scalar::Timestamp { .. }) {
            let day = self.timestamp.seconds.div_euclid(SECONDS_PER_DAY);
            let date = NaiveDate::from_epoch_days(day.rem_euclid(DAYS_PER_CYCLE) as i32).ok_or(fmt::Error)?;
            match i64::from(date.year()) + day.div_euclid(DAYS_PER_CYCLE) * 400 {
                year @ 0..=9999 => write!(f, "{year:04}")?,
                year => write!(f, "{year:+05}")?,
            }
            write!(f, "-{:02}-{:02}", date.month(), date.day())?;
            nanos = nanos.rem_euclid((SECONDS_PER_DAY * NANOS_PER_SECOND).into());
            if *self.scalar == Scalar::Date && nanos == 0 {
                return Ok(());
            }
            f.write_str("T")?;
        }
        let sign = if nanos < 0 { "-" } else { "" };
        let seconds = nanos.abs() / i128::from(NANOS_PER_SECOND);
        write!(f, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        match nanos.abs() % i128::from(NANOS_PER_SECOND) {
            0 => {}
            fraction if fraction % 1_000_000 == 0 => write!(f, ".{:03}", fraction / 1_000_000)?,
            fraction if fraction % 1_000 == 0 => write!(f, ".{:06}", fraction / 1_000)?,
            fraction => write!(f, ".{fraction:09}")?,
        }
        f.write_str(if matches!(self.scalar, Scalar::Timestamp { utc: true, .. }) { "Z" } else { "" })
    }
}

/// Returns the type in which to decode a time: that of its column, or the writer's if the column is a string.
pub(crate) fn select_decoded_type<'a>(from: &'a Scalar, to: &'a Scalar) -> &'a Scalar {
    if *to == Scalar::Text { from } else { to }
}

/// Returns the seconds from the Unix epoch to the start of a day.
#[inline(always)]
pub(crate) fn day_start(year: i64, month: i64, day: i64) -> Option<i64> {
    // Years are counted from March, so that a leap day is the last day of its year. chrono handles the other dates.
    const MONTH_LENS: [i64; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    if (1..=9999).contains(&year) && (1..=12).contains(&month) && (1..=MONTH_LENS[month as usize - 1]).contains(&day) {
        let (year, month) = ((year - i64::from(month < 3)) as u32, (month as u32 + 9) % 12);
        let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5;
        return Some((i64::from(days) + day - 719_469) * SECONDS_PER_DAY);
    }
    let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
    Some(i64::from(date.to_epoch_days()) * SECONDS_PER_DAY)
}

/// Returns the seconds since midnight. A leap second maps to the following second, as in Unix time.
pub(crate) fn second_of_day(hour: i64, minute: i64, second: i64) -> Option<i64> {
    ((0..24).contains(&hour) && (0..60).contains(&minute) && (0..=60).contains(&second))
        .then(|| hour * 3600 + minute * 60 + second)
}

/// Like [`parse`], but a timestamp with no time zone is UTC.
pub(crate) fn parse_assuming_utc(text: &[u8], scalar: &Scalar) -> Result<i64> {
    let mut parser = Parser(text);
    match parser.read_date_time() {
        Some((timestamp, _)) if parser.0.is_empty() => timestamp.to_ticks(scalar),
        _ => parse(text, scalar),
    }
}

/// Checks that `text` is an RFC 3339 timestamp, in any range and precision.
pub(crate) fn check_timestamp(text: &[u8], scalar: &Scalar) -> Result<()> {
    let mut parser = Parser(text);
    if parser.read_date_time().is_some() && parser.0.is_empty() { Ok(()) } else { parse(text, scalar).map(drop) }
}

/// Parses a date, a time or a timestamp as a tick count of `scalar`.
pub(crate) fn parse(text: &[u8], scalar: &Scalar) -> Result<i64> {
    let mut parser = Parser(text);
    let parsed = match scalar {
        Scalar::Time(_) | Scalar::Duration(_) if text == END_OF_DAY => {
            return Timestamp { seconds: SECONDS_PER_DAY, nanos: 0 }.to_ticks(scalar);
        }
        Scalar::Time(_) | Scalar::Duration(_) => parser.read_time_of_day().map(|timestamp| (timestamp, false)),
        _ => parser.read_date_time(),
    };
    let expected = match (parsed.filter(|_| parser.0.is_empty()), scalar) {
        (Some((_, false)), Scalar::Timestamp { utc: true, .. }) => {
            "an instant: it has no time zone, such as Z or +01:00"
        }
        (Some((_, true)), Scalar::Timestamp { utc: false, .. }) => "a local timestamp: it has a time zone",
        (Some((timestamp, _)), _) => return timestamp.to_ticks(scalar),
        (None, Scalar::Duration(_)) => "a number",
        (None, Scalar::Date) => "a date such as 2020-01-31",
        (None, Scalar::Time(_)) => "a time such as 23:59:59.5",
        (None, _) => "an RFC 3339 timestamp such as 2020-01-31T23:59:59.5Z",
    };
    Err(CodecError::malformed(format_args!("{} is not {expected}", excerpt(text))))
}

struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    #[inline(always)]
    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline(always)]
    fn read_digits<const N: usize>(&mut self) -> Option<i64> {
        let (digits, rest) = self.0.split_first_chunk::<N>()?;
        let value = digits
            .iter()
            .try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))?;
        self.0 = rest;
        Some(value)
    }

    #[inline(always)]
    fn read_two_digits_after(&mut self, separator: &[u8]) -> Option<i64> {
        self.take(separator).and_then(|_| self.read_digits::<2>())
    }

    /// Reads eight bytes that have a digit wherever `pattern` has a zero, and equal it elsewhere. Each byte of the result
    /// is the two-digit number that starts at its index.
    #[inline(always)]
    fn peek_pairs(&self, pattern: [u8; 8]) -> Option<[i64; 8]> {
        let values = u64::from_le_bytes(*self.0.first_chunk()?) ^ u64::from_le_bytes(pattern);
        let limits = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0x76 } else { 0x7f }));
        let is_valid = (values.wrapping_add(limits) | values) & 0x8080_8080_8080_8080 == 0;
        is_valid.then_some(values.wrapping_mul(10).wrapping_add(values >> 8).to_le_bytes().map(i64::from))
    }

    /// Returns the timestamp, and whether it has a time zone.
    fn read_date_time(&mut self) -> Option<(Timestamp, bool)> {
        let [century, _, year, _, _, month, ..] = self.peek_pairs(*b"0000-00-")?;
        self.0 = &self.0[8..];
        let day = day_start(100 * century + year, month, self.read_digits::<2>()?)?;
        if self.take(b"Tt ").is_none() {
            return Some((Timestamp { seconds: day, nanos: 0 }, false));
        }
        let time_of_day = self.read_time_of_day()?;
        let offset = match self.take(b"Zz+-") {
            None => None,
            Some(b'Z' | b'z') => Some(0),
            Some(sign) => {
                let hours = self.read_digits::<2>()?;
                let minutes = if self.0.is_empty() {
                    0
                } else {
                    self.read_two_digits_after(b":").or_else(|| self.read_digits::<2>())?
                };
                Some(second_of_day(hours, minutes, 0)? * if sign == b'-' { -1 } else { 1 })
            }
        };
        Some((Timestamp { seconds: day + time_of_day.seconds - offset.unwrap_or(0), ..time_of_day }, offset.is_some()))
    }

    #[inline(always)]
    fn read_time_of_day(&mut self) -> Option<Timestamp> {
        let Some([hour, _, _, minute, _, _, second, _]) = self.peek_pairs(*b"00:00:00") else {
            let (hour, minute) = (self.read_digits::<2>()?, self.read_two_digits_after(b":")?);
            return self.read_fraction(second_of_day(hour, minute, 0)?);
        };
        self.0 = &self.0[8..];
        self.read_fraction(second_of_day(hour, minute, second)?)
    }

    #[inline(always)]
    fn read_fraction(&mut self, seconds: i64) -> Option<Timestamp> {
        let mut nanos = 0;
        if let Some([_, first, _, second, _, third, ..]) = self.peek_pairs(*b".000000Z") {
            self.0 = &self.0[7..];
            nanos = first * 10_000_000 + second * 100_000 + third * 1000;
        } else if self.take(b".").is_some() {
            let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let (digits, excess) = digits.split_at(digits.len().min(9));
            if digits.is_empty() || excess.iter().any(|&digit| digit != b'0') {
                return None;
            }
            nanos = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
                * [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1][digits.len()];
            self.0 = rest;
        }
        Some(Timestamp { seconds, nanos })
    }
}

/// Returns true if a date or a timestamp is within the years 0 to 9999.
pub(crate) fn is_in_rfc3339_range(ticks: i64, scalar: &Scalar) -> bool {
    let per_day = scalar.unit().map_or(1, |unit| i128::from(ticks_per_second(unit) * SECONDS_PER_DAY));
    (-719_528 * per_day..2_932_897 * per_day).contains(&ticks.into())
}

/// The maximum length that [`write()`] produces.
pub(crate) const MAX_FORMATTED_LEN: usize = 30;

/// Formats a value of `scalar` and returns its length, or `None` if it is outside the range of RFC 3339.
#[inline(always)]
pub(crate) fn write(ticks: i64, scalar: &Scalar, out: &mut [u8; MAX_FORMATTED_LEN]) -> Option<usize> {
    let Some(unit) = scalar.unit() else { return write_date(ticks, out) };
    let Timestamp { seconds, nanos } = Timestamp::from_ticks(ticks, ticks_per_second(unit));
    let (day, second) = (seconds.div_euclid(SECONDS_PER_DAY), seconds.rem_euclid(SECONDS_PER_DAY) as u32);
    let start = match scalar {
        Scalar::Time(_) if day == 0 => 0,
        Scalar::Time(_) if seconds == SECONDS_PER_DAY && nanos == 0 => {
            out[..END_OF_DAY.len()].copy_from_slice(END_OF_DAY);
            return Some(END_OF_DAY.len());
        }
        Scalar::Timestamp { .. } => write_date(day, out)? + 1,
        _ => return None,
    };
    out[10] = b'T';
    let ([h1, h2], [m1, m2], [s1, s2]) =
        (two_digits(second / 3600), two_digits(second / 60 % 60), two_digits(second % 60));
    out[start..start + 9].copy_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2, b'.']);
    let mut end = start + 8 + usize::from(nanos != 0);
    let mut nanos = nanos as u32;
    while nanos != 0 {
        let ([first, second], third) = (two_digits(nanos / 10_000_000), b'0' + (nanos / 1_000_000 % 10) as u8);
        out[end..end + 3].copy_from_slice(&[first, second, third]);
        (end, nanos) = (end + 3, nanos % 1_000_000 * 1000);
    }
    out[end] = b'Z';
    Some(end + usize::from(matches!(scalar, Scalar::Timestamp { utc: true, .. })))
}

#[inline]
fn write_date(day: i64, out: &mut [u8; MAX_FORMATTED_LEN]) -> Option<usize> {
    let date = NaiveDate::from_epoch_days(day.try_into().ok()?)?;
    let year = u32::try_from(date.year()).ok().filter(|&year| year <= 9999)?;
    let ([y1, y2], [y3, y4], [m1, m2], [d1, d2]) =
        (two_digits(year / 100), two_digits(year % 100), two_digits(date.month()), two_digits(date.day()));
    out[..10].copy_from_slice(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
    Some(10)
}

#[inline(always)]
fn two_digits(value: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 128] = {
        let mut pairs = [[0; 2]; 128];
        let mut value = 0;
        while value < 100 {
            pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
            value += 1;
        }
        pairs
    };
    PAIRS[value as usize % 128]
}
