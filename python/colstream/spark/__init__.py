"""The data sources `pulsar`, `colstream-pulsar` and `colstream-kafka`, for PySpark 4.1 or later without the jar."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import pyarrow
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from .. import _native, release
from .._codec import get_decoder
from ..errors import OptionError
from ._source import ColstreamPulsarDataSource, KafkaDataSource, PulsarDataSource

__all__ = ["decode", "register", "release", "start_options"]


def register(spark: SparkSession) -> None:
    """Registers the formats in a session, unless the jar provides them. Either way `pulsar` sends keys as text."""
    try:
        spark.dataSource.register(KafkaDataSource)
    except AnalysisException as error:
        if error.getCondition() != "DATA_SOURCE_ALREADY_EXISTS":
            raise
        spark.conf.set("spark.colstream.pulsarSparkDefaults", "false")
    else:
        spark.dataSource.register(ColstreamPulsarDataSource)
        spark.dataSource.register(PulsarDataSource)


def start_options(checkpoint: str | PathLike[str], source: int | None = None) -> dict[str, str]:
    """Returns the options that start after the last committed micro-batch of a stopped JVM connector query.

    `source` is the index of the source, and is required if the query has several.
    """
    return dict(_native.start_options(checkpoint, source))


def decode(frame: DataFrame, column: str, schema: Any, **options: Any) -> DataFrame:
    """Returns `frame` with the binary `column` decoded, like `from_avro`. It takes the arguments of `colstream.decode`."""
    if frame.columns.count(column) != 1:
        raise OptionError(f"the frame must have one column `{column}`; it has {', '.join(frame.columns)}")
    column_index = frame.columns.index(column)
    columns = get_decoder(schema, dict(options), column).decode([]).drop_columns("__row").schema
    value_field, *marker_fields = from_arrow_schema(columns, prefer_timestamp_ntz=True).fields

    def decode_batches(batches: Iterator[pyarrow.RecordBatch]) -> Iterator[pyarrow.RecordBatch]:
        for batch in batches:
            decoded = get_decoder(schema, dict(options), column).decode(batch.column(column_index))
            other_columns = pyarrow.table(batch)
            if decoded.num_rows < batch.num_rows:
                other_columns = other_columns.take(decoded["__row"])
            rows = other_columns.set_column(column_index, decoded.field(0), decoded.column(0))
            for field in marker_fields:
                rows = rows.append_column(decoded.field(field.name), decoded[field.name])
            yield from rows.to_batches()

    fields = frame.schema.fields
    return frame.mapInArrow(
        decode_batches, StructType([*fields[:column_index], value_field, *fields[column_index + 1 :], *marker_fields])
    )
