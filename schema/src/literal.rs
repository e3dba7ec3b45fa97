//! Converts the default of a field to a value of its column.

use chrono::{DateTime, NaiveDate};

use crate::{
    Column, ColumnType, Scalar,
    big_decimal::{BigDecimal, ParsedDecimal},
    json::Json,
    number::parse_scaled,
    ticks_per_second,
};

/// A value of the type of one [`Column`].
#[derive(Debug, Clone, PartialEq)]
pub enum Literal {
    /// Null.
    Null,
    /// An integer, a date, a time, an unscaled decimal, or a Boolean as 0 or 1.
    Int(i128),
    /// A float of either width.
    Float(f64),
    /// Text or bytes.
    Bytes(Vec<u8>),
    /// The items of a list, or the entries of a map as structs of key and value.
    List(Vec<Literal>),
    /// A value for each field of a struct.
    Struct(Vec<Literal>),
    /// The value of one member of a union.
    Member(usize, Box<Literal>),
}

impl Literal {
    /// Converts a default to a value of `column`. Returns `None` if it is invalid for that type, since servers do not validate defaults.
    pub fn from_default(json: &Json, column: &Column) -> Option<Self> {
        let items =
            |items: &[Json], item| items.iter().map(|json| Self::from_default(json, item)).collect::<Option<_>>();
        match (&column.column_type, json) {
            (_, Json::Null) => column.nullable.then_some(Self::Null),
            (ColumnType::Leaf(scalar), _) => parse_scalar(json, scalar),
            (ColumnType::Struct(fields), Json::Object(_)) => {
                let field = |field: &Column| match json.get(&field.name) {
                    Some(value) => Self::from_default(value, field),
                    None => field.default_value(),
                };
                fields.iter().map(field).collect::<Option<_>>().map(Self::Struct)
            }
            (ColumnType::List(item), Json::Array(list)) => items(list, item).map(Self::List),
            (ColumnType::Map(pair), Json::Object(entries)) => {
                let entry = |(key, value): &(String, Json)| {
                    Some(Self::Struct(vec![
                        Self::from_default(&key.as_str().into(), &pair[0])?,
                        Self::from_default(value, &pair[1])?,
                    ]))
                };
                entries.iter().map(entry).collect::<Option<_>>().map(Self::List)
            }
            (ColumnType::Union(members), _) => members
                .iter()
                .enumerate()
                .find_map(|(index, member)| Some(Self::Member(index, Self::from_default(json, member)?.into()))),
            _ => None,
        }
    }
}

fn parse_scalar(json: &Json, scalar: &Scalar) -> Option<Literal> {
    let text = |text: &str| Literal::Bytes(text.as_bytes().to_vec());
    let bytes = || json.as_str()?.chars().map(|character| u8::try_from(character).ok()).collect::<Option<Vec<_>>>();
    match (scalar, json) {
        (Scalar::Boolean, &Json::Bool(value)) => Some(Literal::Int(value.into())),
        (Scalar::Float32, Json::Number(number) | Json::Text(number)) => {
            number.parse::<f32>().ok().map(|value| Literal::Float(value.into()))
        }
        (Scalar::Float64, Json::Number(number) | Json::Text(number)) => number.parse().ok().map(Literal::Float),
        (Scalar::Json, _) => Some(text(&json.to_string())),
        (Scalar::BigDecimal(_), Json::Number(number)) => {
            let ParsedDecimal { unscaled, scale, .. } = ParsedDecimal::parse(number.as_bytes(), None).ok()?;
            Some(text(&BigDecimal { unscaled: &unscaled, scale }.to_string()))
        }
        (Scalar::Text, Json::Text(value)) => Some(text(value)),
        (Scalar::Enum(symbols), Json::Text(symbol)) => symbols.names.contains(symbol).then(|| text(symbol)),
        (Scalar::Binary, _) => bytes().map(Literal::Bytes),
        (&Scalar::Fixed(size), _) => bytes().filter(|bytes| bytes.len() == size).map(Literal::Bytes),
        (Scalar::Interval, _) => bytes().filter(|bytes| bytes.len() == 12).map(Literal::Bytes),
        (&(Scalar::Decimal { precision, scale } | Scalar::DecimalText { precision, scale }), _) => {
            let unscaled = match json {
                Json::Number(number) => parse_scaled(number.as_bytes(), scale.into()).ok()?,
                _ => from_big_endian(&bytes()?)?,
            };
            let is_in_range = 10_u128.checked_pow(precision.into()).is_none_or(|limit| unscaled.unsigned_abs() < limit);
            is_in_range.then_some(Literal::Int(unscaled))
        }
        _ => {
            let (min, max) = scalar.range()?;
            parse_integer(json, scalar).filter(|value| (min..=max).contains(value)).map(Literal::Int)
        }
    }
}

fn from_big_endian(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
    bytes.iter().try_fold(sign, |sum, &byte| sum.checked_mul(256)?.checked_add(byte.into()))
}

fn parse_integer(json: &Json, scalar: &Scalar) -> Option<i128> {
    match (scalar, json) {
        (_, Json::Number(number)) => parse_scaled(number.as_bytes(), 0).ok(),
        (Scalar::Date, Json::Text(text)) => Some(text.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
        (&Scalar::Timestamp { unit, utc: true }, Json::Text(text)) => {
            let time = DateTime::parse_from_rfc3339(text).ok()?;
            let nanos = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
            let per_tick = i128::from(1_000_000_000 / ticks_per_second(unit));
            (nanos % per_tick == 0).then_some(nanos / per_tick)
        }
        _ => None,
    }
}
