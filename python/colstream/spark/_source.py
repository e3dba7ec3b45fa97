"""The classes that Spark calls. It pickles them for its workers, so they contain only strings until they are used."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, ClassVar

import pyarrow
from pyspark.sql import datasource
from pyspark.sql.datasource import InputPartition, WriterCommitMessage
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from .. import _native
from ..errors import OptionError, SchemaError

type Offset = dict[str, Any]


@dataclass(frozen=True, repr=False)
class _SourceConfig:
    url: str
    options: tuple[tuple[str, str], ...]

    def open(self) -> _native.SourceHandle:
        return _native.SourceHandle(self.url, list(self.options))


#: A worker reuses its connections across tasks.
_open_cached = lru_cache(maxsize=8)(_SourceConfig.open)


class _BaseReader:
    def __init__(self, config: _SourceConfig, table: str) -> None:
        self.config = config
        self.table = table

    def read(self, partition: InputPartition | None) -> Iterator[pyarrow.RecordBatch]:
        # Spark creates one empty partition if there is none.
        if partition is not None and partition.value is not None:
            yield from _native.SparkTable(self.open_source(), self.table).read_task(partition.value)

    def open_source(self) -> _native.SourceHandle:
        return _open_cached(self.config)


class _BatchReader(_BaseReader, datasource.DataSourceReader):
    def open_source(self) -> _native.SourceHandle:
        # A task resolves ranges, and a cached source would measure an age such as `2h` from when it was opened.
        has_age = any(name.lower() in ("since", "until") for name, _ in self.config.options)
        return self.config.open() if has_age else super().open_source()

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(task) for task in _native.SparkTable(self.config.open(), self.table).plan_tasks()]


class _BaseStreamReader(_BaseReader, datasource.DataSourceStreamReader):
    @cached_property
    def query(self) -> _native.SparkQuery:
        return _native.SparkQuery(_native.SparkTable(self.config.open(), self.table))

    def initialOffset(self) -> Offset:
        return {}

    def partitions(self, start: Offset, end: Offset) -> list[InputPartition]:
        return [InputPartition(task) for task in self.query.plan_tasks(json.dumps(start), json.dumps(end))]

    def commit(self, end: Offset) -> None:
        self.query.commit(json.dumps(end))


if hasattr(datasource.DataSourceStreamReader, "getDefaultReadLimit"):
    from pyspark.sql.streaming.datasource import ReadAllAvailable, ReadLimit, ReadMaxRows, SupportsTriggerAvailableNow

    class _StreamReader(_BaseStreamReader, SupportsTriggerAvailableNow):
        def getDefaultReadLimit(self) -> ReadLimit:
            # Spark either passes this back or replaces it with ReadAllAvailable. The actual limits are in the options.
            return ReadMaxRows(1) if self.query.has_rate_limit() else ReadAllAvailable()

        def prepareForTriggerAvailableNow(self) -> None:
            self.query.set_available_now()

        def latestOffset(self, start: Offset, limit: ReadLimit) -> Offset:
            end = self.query.plan_end_offset(json.dumps(start), not isinstance(limit, ReadAllAvailable))
            return start if end is None else dict(json.loads(end))

else:

    class _StreamReader(_BaseStreamReader):  # type: ignore[no-redef]
        def latestOffset(self) -> Offset:  # type: ignore[override]
            return dict(json.loads(self.query.plan_latest_offset()))


class _BaseWriter:
    def __init__(self, config: _SourceConfig) -> None:
        self.config = config

    def write(self, iterator: Iterator[pyarrow.RecordBatch]) -> WriterCommitMessage:
        if (first := next(iterator, None)) is not None:
            rows = pyarrow.RecordBatchReader.from_batches(first.schema, chain([first], iterator))
            with closing(_native.Writer(self.config.url, list(self.config.options))) as writer:
                writer.write(rows)
        return WriterCommitMessage()


class _BatchWriter(_BaseWriter, datasource.DataSourceArrowWriter):
    pass


class _StreamWriter(_BaseWriter, datasource.DataSourceStreamArrowWriter):
    pass


class _BaseDataSource(datasource.DataSource):
    #: The hosts are in the options, as with the JVM connectors.
    scheme: ClassVar[str]

    def get_config(self, *, is_write: bool = False) -> _SourceConfig:
        if not self.options:
            raise OptionError(
                "no option is set; Spark passes a Python source the OPTIONS of a catalog table only when it creates the "
                "table, so use the jar or CREATE TEMPORARY VIEW"
            )
        return _SourceConfig(self.scheme, tuple(_native.select_spark_options(list(self.options.items()), is_write)))

    @cached_property
    def table_and_schema(self) -> tuple[str, StructType]:
        table = _native.SparkTable(self.get_config().open(), None)
        return table.to_json(), from_arrow_schema(table.schema(), prefer_timestamp_ntz=True)

    def schema(self) -> StructType:
        return self.table_and_schema[1]

    def get_checked_table(self, schema: StructType) -> str:
        table, topic_schema = self.table_and_schema
        if schema != topic_schema:
            raise SchemaError(
                f"the topic's columns are {topic_schema.simpleString()}; specify no schema, and select them with `columns` or `readerSchema`"
            )
        return table

    def reader(self, schema: StructType) -> _BatchReader:
        return _BatchReader(self.get_config(), self.get_checked_table(schema))

    def streamReader(self, schema: StructType) -> _StreamReader:
        return _StreamReader(self.get_config(), self.get_checked_table(schema))

    def writer(self, schema: StructType, overwrite: bool) -> _BatchWriter:
        if overwrite:
            raise OptionError('a topic cannot be overwritten; use `mode("append")`')
        return _BatchWriter(self.get_config(is_write=True))

    def streamWriter(self, schema: StructType, overwrite: bool) -> _StreamWriter:
        # The output mode `complete` sets `overwrite`, and appends, as it does with the JVM connectors.
        return _StreamWriter(self.get_config(is_write=True))


class PulsarDataSource(_BaseDataSource):
    scheme = "pulsar://"

    @classmethod
    def name(cls) -> str:
        return "pulsar"


class ColstreamPulsarDataSource(PulsarDataSource):
    @classmethod
    def name(cls) -> str:
        return "colstream-pulsar"


class KafkaDataSource(_BaseDataSource):
    scheme = "kafka://"

    @classmethod
    def name(cls) -> str:
        return "colstream-kafka"
