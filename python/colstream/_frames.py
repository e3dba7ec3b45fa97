"""Converts between Arrow and the data frames of pandas and Polars, or plain Python values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from ._arguments import ArrowStream, Pairs

if TYPE_CHECKING:
    import pyarrow

#: As in Spark, a decimal without a declared type has 38 digits, of which 18 are after the point.
_DECIMAL_PRECISION = 38
_DECIMAL_SCALE = 18


def to_arrow_stream(data: Any, widens_decimals: Callable[[], bool] = lambda: False) -> ArrowStream:
    """Returns the rows of `data`. `widens_decimals` is asked if a decimal type was inferred from Python's values."""
    if _is_instance(data, "polars", "LazyFrame"):
        data = data.collect(engine="streaming")
    if hasattr(data, "__arrow_c_stream__") and not _is_instance(data, "pandas", "DataFrame"):
        stream: ArrowStream = data
        return stream
    import pyarrow

    table, inferred_names = _convert_values(data)
    fields = [_widen_field(field) if field.name in inferred_names else field for field in table.schema]
    schema = pyarrow.schema(fields, table.schema.metadata)
    stream = table.cast(schema) if schema != table.schema and widens_decimals() else table
    return stream


def has_json_format(options: Pairs) -> bool:
    """JSON has no decimal type to fix, and would print the added zeros."""
    return any(name.lower() == "valueformat" and value.lower() == "json" for name, value in options)


def convert_to_pandas(table: pyarrow.Table) -> Any:
    """An integer column with nulls, at any depth, keeps every digit instead of becoming floats."""
    import pandas
    import pyarrow

    def select_dtype(data_type: pyarrow.DataType) -> Any:
        is_nullable_integer = data_type in nullable_integer_types
        return pandas.ArrowDtype(data_type) if is_nullable_integer or pyarrow.types.is_nested(data_type) else None

    nullable_integer_types = {
        column.type for column in table.columns if pyarrow.types.is_integer(column.type) and column.null_count
    }
    return table.to_pandas(types_mapper=select_dtype)


def convert_to_polars(table: pyarrow.Table) -> Any:
    import polars

    return polars.from_arrow(table, rechunk=False)


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """A value cannot be of a library that has not been imported."""
    return module_name in sys.modules and isinstance(value, getattr(sys.modules[module_name], class_name))


def _convert_values(data: Any) -> tuple[pyarrow.Table, Collection[str]]:
    """Returns a table, and the names of the columns whose types were inferred from their values."""
    import pyarrow

    if _is_instance(data, "pandas", "DataFrame"):
        if index_names := [name for name in data.index.names if name is not None and name not in data.columns]:
            data = data.reset_index(index_names)
        table = pyarrow.Table.from_pandas(data, preserve_index=False).replace_schema_metadata()
        return table, {str(name) for name, dtype in data.dtypes.items() if dtype.name == "object"}
    if isinstance(data, (list, tuple)) and all(isinstance(row, Mapping) for row in data):
        # `Table.from_pylist` would take only the keys of the first row.
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    table = pyarrow.table(data)
    if not isinstance(data, Mapping):
        return table, ()
    return table, {
        name for name, values in data.items() if not isinstance(values, (pyarrow.Array, pyarrow.ChunkedArray))
    }


def _widen_field(field: pyarrow.Field) -> pyarrow.Field:
    import pyarrow

    data_type = field.type
    if pyarrow.types.is_decimal128(data_type):
        max_scale = _DECIMAL_PRECISION - (data_type.precision - data_type.scale)
        data_type = pyarrow.decimal128(_DECIMAL_PRECISION, max(data_type.scale, min(_DECIMAL_SCALE, max_scale)))
    elif pyarrow.types.is_struct(data_type):
        data_type = pyarrow.struct(map(_widen_field, data_type))
    elif pyarrow.types.is_list(data_type):
        data_type = pyarrow.list_(_widen_field(data_type.value_field))
    return field.with_type(data_type)
