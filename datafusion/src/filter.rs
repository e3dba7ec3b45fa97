//! Converts `DataFusion`'s filters to the engine's expressions, with exactly the same meaning.

use colstream_engine::Expression;
use datafusion::{
    arrow::datatypes::{DataType, Schema, TimeUnit},
    logical_expr::{Between, BinaryExpr, Cast, Expr, Operator, TryCast, expr::InList},
    scalar::ScalarValue,
};

pub(crate) fn convert_filter(filter: &Expr, schema: &Schema) -> Expression {
    let call = |name: &str, operands| Expression::Call(name.to_owned(), operands);
    let compare = |column: &Expr, operator: Operator, literal: &Expr| {
        call(&operator.to_string(), vec![convert_column(column, schema), convert_literal(literal, operator)])
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            call(&op.to_string(), vec![convert_filter(left, schema), convert_filter(right, schema)])
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (&**left, op.swap()) {
            (Expr::Literal(..), Some(swapped)) => compare(right, swapped, left),
            _ => compare(left, *op, right),
        },
        Expr::Between(Between { expr, negated: false, low, high }) => {
            call("AND", vec![compare(expr, Operator::GtEq, low), compare(expr, Operator::LtEq, high)])
        }
        Expr::InList(InList { expr, list, negated: false }) => {
            let literals = list.iter().map(|literal| convert_literal(literal, Operator::Eq));
            call("IN", [convert_column(expr, schema)].into_iter().chain(literals).collect())
        }
        Expr::IsNotNull(column) => call("IS_NOT_NULL", vec![convert_column(column, schema)]),
        _ => Expression::Other,
    }
}

/// Accepts a cast that keeps every value and its order.
fn convert_column(operand: &Expr, schema: &Schema) -> Expression {
    use DataType::{Int32, Int64, LargeUtf8, Timestamp, Utf8, Utf8View};
    match operand {
        Expr::Column(column) => Expression::Column(column.name.clone()),
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if let Expr::Column(column) = &**expr
                && let Ok(source) = schema.field_with_name(&column.name)
                && matches!(
                    (source.data_type(), field.data_type()),
                    (Int32, Int64)
                        | (Utf8, Utf8View | LargeUtf8)
                        | (Timestamp(..), Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _))
                ) =>
        {
            Expression::Column(column.name.clone())
        }
        _ => Expression::Other,
    }
}

/// A time in nanoseconds, such as `now()`, is rounded in the direction that selects the same microseconds under `operator`.
fn convert_literal(operand: &Expr, operator: Operator) -> Expression {
    let Expr::Literal(value, _) = operand else { return Expression::Other };
    match *value {
        ScalarValue::Int32(Some(number)) => Expression::Integer(number.into()),
        ScalarValue::Int64(Some(number)) | ScalarValue::TimestampMicrosecond(Some(number), _) => {
            Expression::Integer(number)
        }
        ScalarValue::TimestampNanosecond(Some(nanos), _) => match (operator, nanos.rem_euclid(1000)) {
            (Operator::Gt | Operator::LtEq, _) | (_, 0) => Expression::Integer(nanos.div_euclid(1000)),
            (Operator::GtEq | Operator::Lt, _) => Expression::Integer(nanos.div_euclid(1000) + 1),
            _ => Expression::Other,
        },
        _ => value.try_as_str().flatten().map_or(Expression::Other, |text| Expression::String(text.to_owned())),
    }
}
