"""Translates a Polars predicate into the engine's expression, which selects at least the same rows.

Polars exposes a predicate only as JSON, whose format it does not promise to keep. What is not recognized is `other`, which
narrows nothing, and the caller always applies the predicate itself.
"""

import io
import json
from typing import Any

import polars

type Expression = str | dict[str, Any]

OTHER: Expression = "other"

_COMPARISONS = {"Eq": "=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_SWAPPED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_CONNECTIVES = {"And": "AND", "LogicalAnd": "AND", "Or": "OR", "LogicalOr": "OR"}
#: The nodes of an expression whose value depends on the rows, or may differ between two evaluations.
_VARIABLE_NODES = ('"Column"', '"Selector"', '"Len"', '"Anonymous', '"Random"')


def translate_predicate(predicate: polars.Expr, schema: polars.Schema) -> Expression:
    try:
        return _translate(json.loads(predicate.meta.serialize(format="json")), schema)
    except polars.exceptions.PolarsError, RecursionError:
        return OTHER


def _translate(node: Any, schema: polars.Schema) -> Expression:
    match node:
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _CONNECTIVES:
            return {"call": [_CONNECTIVES[operator], [_translate(left, schema), _translate(right, schema)]]}
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _COMPARISONS:
            if _find_column(left, schema) is None:
                return _compare(right, _SWAPPED[_COMPARISONS[operator]], left, schema)
            return _compare(left, _COMPARISONS[operator], right, schema)
        case {"Function": {"input": [column, low, high], "function": {"Boolean": {"IsBetween": {"closed": closed}}}}}:
            lower = _compare(column, ">=" if closed in ("Both", "Left") else ">", low, schema)
            upper = _compare(column, "<=" if closed in ("Both", "Right") else "<", high, schema)
            return {"call": ["AND", [lower, upper]]}
        case {"Function": {"input": [column, values], "function": {"Boolean": {"IsIn": _}}}}:
            return _compare(column, "IN", values, schema)
        # DuckDB wraps IN in a test for null.
        case {"Ternary": {"truthy": {"Literal": {"Scalar": {"Null": _}}}, "falsy": otherwise}}:
            return _translate(otherwise, schema)
    return OTHER


def _find_column(node: Any, schema: polars.Schema) -> str | None:
    """Returns the name of a column, also inside a conversion that keeps its values."""
    match node:
        case {"Column": str(name)}:
            return name
        case {
            "Function": {
                "input": [inner],
                "function": {"TemporalExpr": {"CastTimeUnit": "Microseconds"} | {"ConvertTimeZone": _}},
            }
        }:
            return _find_column(inner, schema)
        case {"Cast": {"expr": {"Column": str(name)}, "dtype": {"Literal": "Int64"}}} if schema[name].is_integer():
            return name
    return None


def _compare(column_node: Any, operator: str, constant_node: Any, schema: polars.Schema) -> Expression:
    name, text = _find_column(column_node, schema), json.dumps(constant_node)
    if name is None or any(node in text for node in _VARIABLE_NODES):
        return OTHER
    values = polars.select(polars.Expr.deserialize(io.StringIO(text), format="json")).to_series()
    if len(values) != 1:
        return OTHER
    if operator == "IN" and isinstance(values.dtype, polars.List):
        values = values.explode()
    if values.has_nulls():
        return OTHER
    if values.dtype == polars.String and schema[name] == polars.String:
        literals = [{"string": value} for value in values]
    elif values.dtype.is_integer() and schema[name].is_integer():
        literals = [{"integer": value} for value in values.cast(polars.Int64)]
    elif isinstance(values.dtype, polars.Datetime) and values.dtype.time_zone and schema[name] == polars.Datetime:
        literals = [{"integer": value} for value in values.dt.epoch("us")]
        # Nanoseconds are rounded down.
        if operator == "<" and values.dtype.time_unit == "ns":
            operator = "<="
        elif operator == ">" and values.dtype.time_unit == "ns":
            operator = ">="
    else:
        return OTHER
    return {"call": [operator, [{"column": name}, *literals]]}
