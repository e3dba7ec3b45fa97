//! Finds the scalar type that holds every value of two others.

use arrow_schema::TimeUnit;

use super::{Column, ColumnType, matching::is_convertible};
use crate::{IntType, Literal, Scalar, json::Json, ticks_per_second};

/// The maximum precision of `Decimal256`.
const MAX_PRECISION: i16 = 76;
const SIGNED_TYPES: [IntType; 3] = [IntType::I16, IntType::I32, IntType::I64];

/// Returns the type for the values of both `newer` and `older`, which is `newer` if it can represent them.
pub(super) fn find_common_type(newer: &Scalar, older: &Scalar) -> Option<Scalar> {
    if is_convertible(older, newer, false) {
        return Some(newer.clone());
    }
    // Some conversions validate each value, and they would let an old version make new messages malformed.
    let may_fail = match (newer, older) {
        (Scalar::Int(int), Scalar::Float64) => matches!(int, IntType::I64 | IntType::U64),
        (Scalar::Int(_), _) => Digits::from_scalar(older).is_none(),
        _ => older.unit() == Some(TimeUnit::Nanosecond),
    };
    if is_convertible(newer, older, false) && !may_fail {
        return Some(older.clone());
    }
    if let (&Scalar::Int(newer), &Scalar::Int(older)) = (newer, older)
        && let Some(signed) = SIGNED_TYPES.into_iter().find(|signed| signed.contains(newer) && signed.contains(older))
    {
        return Some(Scalar::Int(signed));
    }
    let (newer_digits, older_digits) = (Digits::from_scalar(newer)?, Digits::from_scalar(older)?);
    let scale = newer_digits.scale.max(older_digits.scale);
    let precision = newer_digits.integer.max(older_digits.integer) + i16::from(scale);
    let precision = u8::try_from(precision).ok().filter(|_| precision <= MAX_PRECISION)?;
    let is_text = [newer, older].iter().any(|scalar| matches!(scalar, Scalar::DecimalText { .. }));
    Some(if is_text { Scalar::DecimalText { precision, scale } } else { Scalar::Decimal { precision, scale } })
}

/// The number of digits before and after the decimal point of an exact numeric type.
pub(super) struct Digits {
    integer: i16,
    scale: i8,
}

impl Digits {
    pub(super) fn from_scalar(scalar: &Scalar) -> Option<Self> {
        match *scalar {
            Scalar::Decimal { precision, scale } | Scalar::DecimalText { precision, scale } => {
                Some(Self { integer: i16::from(precision) - i16::from(scale), scale })
            }
            Scalar::Int(_) => Some(Self { integer: i16::try_from(scalar.range()?.1.ilog10() + 1).ok()?, scale: 0 }),
            _ => None,
        }
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.integer >= other.integer && self.scale >= other.scale
    }
}

/// Rewrites a default of the column `declared` so that it denotes the same value in `widened`.
pub(super) fn convert_default(json: &mut Json, declared: &Column, widened: &Column) {
    match (&declared.column_type, &widened.column_type, json) {
        (ColumnType::Leaf(from), ColumnType::Leaf(to), json) if from != to => {
            let Some(Literal::Int(value)) = Literal::from_default(json, declared) else { return };
            if let Some(digits) = Digits::from_scalar(from) {
                *json = Json::Number(format!("{value}e{}", -i16::from(digits.scale)));
            } else if let Some((from, to)) = from.unit().zip(to.unit()) {
                *json = Json::Number((value * i128::from(ticks_per_second(to) / ticks_per_second(from))).to_string());
            }
        }
        (ColumnType::Struct(fields), ColumnType::Struct(widened_fields), json) => {
            for (field, widened_field) in fields.iter().zip(widened_fields) {
                if let Some(member) = json.get_mut(&field.name) {
                    convert_default(member, field, widened_field);
                }
            }
        }
        (ColumnType::List(item), ColumnType::List(widened_item), Json::Array(items)) => {
            for json in items {
                convert_default(json, item, widened_item);
            }
        }
        (ColumnType::Map(pair), ColumnType::Map(widened_pair), Json::Object(entries)) => {
            for (_, json) in entries {
                convert_default(json, &pair[1], &widened_pair[1]);
            }
        }
        (ColumnType::Union(members), ColumnType::Union(widened_members), json) => {
            if let Some(index) = members.iter().position(|member| Literal::from_default(json, member).is_some()) {
                convert_default(json, &members[index], &widened_members[index]);
            }
        }
        _ => {}
    }
}

/// Applies `wideDecimals=string` to the decimals that exceed 38 digits only after merging.
pub(super) fn convert_wide_decimals(column: &mut Column) {
    match &mut column.column_type {
        &mut ColumnType::Leaf(Scalar::Decimal { precision: precision @ 39.., scale }) => {
            column.column_type = ColumnType::Leaf(Scalar::DecimalText { precision, scale });
        }
        ColumnType::Leaf(_) => {}
        ColumnType::Struct(children) | ColumnType::Union(children) => {
            children.iter_mut().for_each(convert_wide_decimals)
        }
        ColumnType::List(item) => convert_wide_decimals(item),
        ColumnType::Map(pair) => pair.iter_mut().for_each(convert_wide_decimals),
    }
}
