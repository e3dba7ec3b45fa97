//! The format-independent scalar types.

use std::{fmt, sync::Arc};

use arrow_schema::{DataType, Field, TimeUnit};

/// The type of a leaf column.
#[derive(Debug, Clone, PartialEq)]
pub enum Scalar {
    /// Always null.
    Null,
    /// True or false.
    Boolean,
    /// An integer.
    Int(IntType),
    /// A 32-bit float.
    Float32,
    /// A 64-bit float.
    Float64,
    /// UTF-8 text.
    Text,
    /// A string that contains an arbitrary JSON value.
    Json,
    /// A string that is one of a list of symbols.
    Enum(Arc<Symbols>),
    /// Bytes.
    Binary,
    /// A fixed number of bytes.
    Fixed(usize),
    /// An exact decimal.
    Decimal {
        /// The total number of digits.
        precision: u8,
        /// The number of fractional digits.
        scale: i8,
    },
    /// An exact decimal, as text.
    DecimalText {
        /// The total number of digits.
        precision: u8,
        /// The number of fractional digits.
        scale: i8,
    },
    /// An exact decimal that no Arrow type can represent, as text. If no type is declared, each value has its own scale.
    BigDecimal(Option<DecimalType>),
    /// Days since 1970.
    Date,
    /// A time of day, from 00:00:00 to 24:00:00.
    Time(TimeUnit),
    /// The time elapsed since the Unix epoch.
    Timestamp {
        /// The time unit.
        unit: TimeUnit,
        /// True for an instant, false for a time without a zone.
        utc: bool,
    },
    /// A duration.
    Duration(TimeUnit),
    /// Avro's `duration`: months, days and milliseconds.
    Interval,
}

/// The declared precision and scale of a decimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DecimalType {
    /// The total number of digits.
    pub precision: u32,
    /// The number of fractional digits.
    pub scale: i32,
}

/// The width and sign of an integer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of Rust's integers")]
pub enum IntType {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
}

/// The symbols of an enum.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Symbols {
    /// The symbols, in the order of their Avro indexes.
    pub names: Vec<String>,
    /// The symbol that a reader substitutes for an unknown one.
    pub default: Option<String>,
    /// The Protobuf number of each symbol. Such an enum is open: an unknown number is decoded as its decimal digits.
    pub numbers: Option<Vec<i32>>,
}

/// Returns the number of `unit` in one second.
pub const fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

impl IntType {
    fn range(self) -> (i128, i128) {
        match self {
            Self::I8 => (i8::MIN.into(), i8::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 => (i64::MIN.into(), i64::MAX.into()),
            Self::U8 => (0, u8::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::U64 => (0, u64::MAX.into()),
        }
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.range().0 <= other.range().0 && other.range().1 <= self.range().1
    }

    fn data_type(self) -> DataType {
        match self {
            Self::I8 => DataType::Int8,
            Self::I16 => DataType::Int16,
            Self::I32 => DataType::Int32,
            Self::I64 => DataType::Int64,
            Self::U8 => DataType::UInt8,
            Self::U16 => DataType::UInt16,
            Self::U32 => DataType::UInt32,
            Self::U64 => DataType::UInt64,
        }
    }
}

impl Scalar {
    /// The fields of the struct that holds an [`Interval`](Self::Interval).
    pub const INTERVAL_FIELDS: [&str; 3] = ["months", "days", "milliseconds"];

    /// Returns the Arrow type of the column.
    pub fn data_type(&self) -> DataType {
        match *self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Int(int) => int.data_type(),
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Text | Self::Json | Self::Enum(_) | Self::DecimalText { .. } | Self::BigDecimal(_) => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Fixed(size) => DataType::FixedSizeBinary(i32::try_from(size).unwrap_or(i32::MAX)),
            Self::Decimal { precision: precision @ ..=38, scale } => DataType::Decimal128(precision, scale),
            Self::Decimal { precision, scale } => DataType::Decimal256(precision, scale),
            Self::Date => DataType::Date32,
            Self::Time(unit @ (TimeUnit::Second | TimeUnit::Millisecond)) => DataType::Time32(unit),
            Self::Time(unit) => DataType::Time64(unit),
            Self::Timestamp { unit, utc } => DataType::Timestamp(unit, utc.then(|| "UTC".into())),
            Self::Duration(unit) => DataType::Duration(unit),
            Self::Interval => DataType::Struct(
                Self::INTERVAL_FIELDS.iter().map(|&name| Field::new(name, DataType::UInt32, false)).collect(),
            ),
        }
    }

    /// Returns the unit of a time, a timestamp or a duration.
    pub fn unit(&self) -> Option<TimeUnit> {
        match *self {
            Self::Time(unit) | Self::Timestamp { unit, .. } | Self::Duration(unit) => Some(unit),
            _ => None,
        }
    }

    /// Returns the same type with another time unit.
    #[must_use]
    pub fn with_unit(&self, unit: TimeUnit) -> Self {
        match *self {
            Self::Time(_) => Self::Time(unit),
            Self::Timestamp { utc, .. } => Self::Timestamp { unit, utc },
            Self::Duration(_) => Self::Duration(unit),
            _ => self.clone(),
        }
    }

    /// Returns the minimum and maximum value of a type that Arrow stores as an integer.
    pub fn range(&self) -> Option<(i128, i128)> {
        match *self {
            Self::Int(int) => Some(int.range()),
            Self::Date => Some(IntType::I32.range()),
            Self::Time(unit) => Some((0, i128::from(ticks_per_second(unit)) * 86_400)),
            Self::Timestamp { .. } | Self::Duration(_) => Some(IntType::I64.range()),
            _ => None,
        }
    }

    /// Returns true if the column is a string column.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Json | Self::Enum(_) | Self::DecimalText { .. } | Self::BigDecimal(_))
    }

    /// Creates the type of a decimal, which is a [`BigDecimal`](Self::BigDecimal) if it exceeds 76 digits.
    pub(crate) fn from_decimal_type(declared: DecimalType) -> Self {
        // Arrow requires a scale of at most the precision, and Parquet one of at least zero.
        let precision = declared.precision.max(declared.scale.max(1).unsigned_abs());
        let digit_count = precision.saturating_add(declared.scale.min(0).unsigned_abs());
        match (digit_count, u8::try_from(precision), i8::try_from(declared.scale)) {
            (..=76, Ok(precision), Ok(scale)) => Self::Decimal { precision, scale },
            _ => Self::BigDecimal(Some(declared)),
        }
    }

    /// Returns the precision and the scale of a decimal, if they are the same for every value.
    pub fn get_declared_decimal(&self) -> Option<DecimalType> {
        match *self {
            Self::Decimal { precision, scale } | Self::DecimalText { precision, scale } => {
                Some(DecimalType { precision: precision.into(), scale: scale.into() })
            }
            Self::BigDecimal(declared) => declared,
            _ => None,
        }
    }

    /// Returns the scale of [`Self::get_declared_decimal`].
    pub fn get_declared_scale(&self) -> Option<i32> {
        self.get_declared_decimal().map(|declared| declared.scale)
    }

    /// Returns true for a decimal of any size.
    pub fn is_decimal(&self) -> bool {
        matches!(self, Self::Decimal { .. } | Self::DecimalText { .. } | Self::BigDecimal(_))
    }
}

pub(crate) fn get_unit_name(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "seconds",
        TimeUnit::Millisecond => "millis",
        TimeUnit::Microsecond => "micros",
        TimeUnit::Nanosecond => "nanos",
    }
}

/// Formats the type name for error messages, using Avro's name if there is one.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(IntType::I32) => "int",
            Self::Int(IntType::I64) => "long",
            Self::Int(int) => return f.write_str(&int.data_type().to_string().to_lowercase()),
            Self::Float32 => "float",
            Self::Float64 => "double",
            Self::Text => "string",
            Self::Json => "json",
            Self::Enum(_) => "enum",
            Self::Binary => "bytes",
            Self::Fixed(size) => return write!(f, "fixed({size})"),
            Self::Decimal { precision, scale } | Self::DecimalText { precision, scale } => {
                return write!(f, "decimal({precision},{scale})");
            }
            Self::BigDecimal(Some(DecimalType { precision, scale })) => {
                return write!(f, "decimal({precision},{scale})");
            }
            Self::BigDecimal(None) => "big-decimal",
            Self::Date => "date",
            Self::Time(unit) => return write!(f, "time-{}", get_unit_name(unit)),
            Self::Timestamp { unit, utc: true } => return write!(f, "timestamp-{}", get_unit_name(unit)),
            Self::Timestamp { unit, utc: false } => return write!(f, "local-timestamp-{}", get_unit_name(unit)),
            Self::Duration(unit) => return write!(f, "duration-{}", get_unit_name(unit)),
            Self::Interval => "duration",
        })
    }
}
