"""A topic as a Polars `LazyFrame`."""

import json
from collections.abc import Iterator

import polars
from polars.io.plugins import register_io_source

from . import _native
from ._polars_filter import OTHER, translate_predicate


def create_lazy_frame(table: _native.Table) -> polars.LazyFrame:
    schema = polars.DataFrame(table.schema.empty_table()).schema
    indexes = {name: index for index, name in enumerate(schema)}

    def read_frames(
        columns: list[str] | None, predicate: polars.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[polars.DataFrame]:
        # Polars applies its limit before the predicate, and the engine after.
        expression = OTHER if predicate is None or limit is not None else translate_predicate(predicate, schema)
        projection = None
        if columns is not None:
            filter_columns = [] if predicate is None else predicate.meta.root_names()
            projection = [indexes[name] for name in dict.fromkeys([*columns, *filter_columns])]
        for batch in table.scan(projection, json.dumps(expression), limit):
            frame = polars.DataFrame(batch)
            if predicate is not None:
                frame = frame.filter(predicate)
            yield frame if columns is None or len(columns) == frame.width else frame[columns]

    return register_io_source(read_frames, schema=schema, is_pure=True, explain_name="colstream")
