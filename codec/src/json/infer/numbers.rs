//! Selects a lossless type for a set of numbers.

use super::Kind;
use crate::json::number::{self, Number};

/// The precision of an inferred decimal, which is the maximum in Polars, DuckDB and Spark.
pub(super) const DECIMAL_PRECISION: u8 = 38;

/// The statistics that determine the type of a set of numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::json) struct NumberStats {
    /// The kinds that represent all of the numbers, as a set of the flags below.
    kinds: u8,
    integer_digits: u8,
    scale: u8,
}

const SAFE_INTEGER: u8 = 1;
const INT64: u8 = 1 << 1;
const UINT64: u8 = 1 << 2;
const DOUBLE: u8 = 1 << 3;
const DECIMAL: u8 = 1 << 4;
const STRING: u8 = 1 << 5;

impl NumberStats {
    /// An unquoted `NaN` or infinity, as Python writes it.
    pub(super) const NON_FINITE: Self = Self { kinds: DOUBLE, integer_digits: 0, scale: 0 };
    /// A quoted `NaN` or infinity, as Java writes it. If the other values are strings, it is a string.
    pub(super) const QUOTED_NON_FINITE: Self = Self { kinds: DOUBLE | STRING, ..Self::NON_FINITE };

    /// `text` is the literal that `number` was scanned from.
    pub(super) fn from_literal(number: Number, text: &[u8]) -> Self {
        let mut kinds = DECIMAL;
        if number.is_integer_literal() {
            let magnitude = if number.is_short {
                Some(number.digits)
            } else {
                str::from_utf8(text).ok().and_then(|text| text.parse().ok())
            };
            if let Some(magnitude) = magnitude {
                let is_negative = number.is_negative && magnitude > 0;
                kinds |= SAFE_INTEGER * u8::from(magnitude <= number::MAX_SAFE_INTEGER);
                kinds |= INT64 * u8::from(magnitude <= i64::MAX as u64 + u64::from(is_negative));
                kinds |= UINT64 * u8::from(!is_negative);
            }
        }
        kinds |= DOUBLE * u8::from(number.to_lossless_double(text).is_some());
        let (integer_digits, scale) = if number.has_exponent {
            let (digits, exponent) = number::normalize(text);
            (digits.count() as i64 + exponent, -exponent)
        } else {
            let sign_and_point = usize::from(number.is_negative) + usize::from(number.fraction_len > 0);
            ((text.len() - sign_and_point - number.fraction_len) as i64, number.fraction_len as i64)
        };
        let clamp = |count: i64| count.clamp(0, u8::MAX.into()) as u8;
        Self { kinds, integer_digits: clamp(integer_digits), scale: clamp(scale) }
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self {
            kinds: self.kinds & other.kinds,
            integer_digits: self.integer_digits.max(other.integer_digits),
            scale: self.scale.max(other.scale),
        }
    }

    pub(super) fn has_only_strings(self) -> bool {
        self.kinds & STRING != 0
    }

    /// Returns true if the frozen `kind` represents all of these numbers.
    pub(super) fn is_representable_as(self, kind: &Kind) -> bool {
        let bit = match *kind {
            Kind::SafeInteger => SAFE_INTEGER,
            Kind::Int64 => INT64,
            Kind::UInt64 => UINT64,
            Kind::Double => DOUBLE,
            Kind::String => STRING,
            Kind::Decimal(scale)
                if self.scale <= scale && self.integer_digits.saturating_add(scale) <= DECIMAL_PRECISION =>
            {
                DECIMAL
            }
            _ => 0,
        };
        self.kinds & bit != 0
    }

    pub(super) fn choose_kind(self) -> Kind {
        let candidates =
            [Kind::String, Kind::SafeInteger, Kind::Int64, Kind::UInt64, Kind::Double, Kind::Decimal(self.scale)];
        candidates.into_iter().find(|kind| self.is_representable_as(kind)).unwrap_or(Kind::Json)
    }
}
