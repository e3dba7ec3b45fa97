"""The three aggregations, as SQL over a view whose columns are a shape's fields."""

from collections.abc import Iterator

import pyarrow as pa

#: For each shape, the grouping key and the aggregated column.
GROUPINGS = {
    "flat": ("country", "price"),
    "wide-nullable": ("column_4", "column_0"),
    "arrays-maps": ("size(tags)", "id"),
}


def generate_leaves(expression: str, data_type: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Yields an expression and its type for each scalar in `data_type`. A collection gives its greatest element."""
    if pa.types.is_map(data_type):
        yield f"array_max(map_keys({expression}))", data_type.key_type
        yield f"array_max(map_values({expression}))", data_type.item_type
    elif pa.types.is_list(data_type) and pa.types.is_struct(data_type.value_type):
        for field in data_type.value_type:
            yield f"array_max({expression}.{field.name})", field.type
    elif pa.types.is_list(data_type):
        yield f"array_max({expression})", data_type.value_type
    else:
        yield expression, data_type


def build_queries(shape: str, schema: pa.Schema) -> dict[str, str]:
    """Returns each query by name. `{rows}` stands for its input."""
    leaves = [leaf for field in schema for leaf in generate_leaves(f"`{field.name}`", field.type)]
    values = ", ".join(f"max({leaf})" for leaf, _ in leaves)
    lengths = ", ".join(
        f"max(length({leaf}))" if pa.types.is_string(data_type) else f"max({leaf})" for leaf, data_type in leaves
    )
    key, column = GROUPINGS[shape]
    return {
        "max": f"SELECT count(*), {values} FROM {{rows}}",
        "lengths": f"SELECT count(*), {lengths} FROM {{rows}}",
        "group": f"SELECT {key}, count(*), max({column}) FROM {{rows}} GROUP BY 1",
    }


def build_checksum_query(schema: pa.Schema) -> str:
    """Returns a query whose result depends on every value, but not on the order of rows or of a map's entries."""
    columns = (
        f"sort_array(map_entries({field.name}))" if pa.types.is_map(field.type) else field.name for field in schema
    )
    return f"SELECT count(*), sum(hash({', '.join(columns)})) FROM {{rows}}"
