"""How each source reads and writes raw and typed values."""

import argparse
import base64
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass

from datasets import Dataset
from pyspark.sql import DataFrame, DataFrameReader, SparkSession, functions
from pyspark.sql.avro.functions import from_avro, to_avro
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.protobuf.functions import from_protobuf
from pyspark.sql.streaming import DataStreamReader

#: The jar, Spark's own Kafka connector, and our PySpark source, which needs the wheel.
SOURCE_NAMES = ["jar", "spark", "python"]
PROTOBUF_MESSAGE = "Root"
PEER_READ_TUNING = {
    "kafka.max.poll.records": "8192",
    "kafka.max.partition.fetch.bytes": str(4 << 20),
    "kafka.receive.buffer.bytes": "-1",
    # The consumer prefetches past the end of a partition, and its next request waits for that response.
    "kafka.fetch.max.wait.ms": "10",
}
PEER_WRITE_TUNING = {"kafka.batch.size": "900000", "kafka.linger.ms": "20", "kafka.send.buffer.bytes": "-1"}

type Reader = DataFrameReader | DataStreamReader


@dataclass
class Source(ABC):
    format: str
    read_options: dict[str, str]
    write_options: dict[str, str]

    def read_raw(self, reader: Reader, topic: str, **options: str) -> DataFrame:
        return reader.format(self.format).options(subscribe=topic, **self.read_options, **options).load()

    def write_raw(self, frame: DataFrame, topic: str, **options: str) -> None:
        frame.write.format(self.format).options(topic=topic, **self.write_options, **options).mode("append").save()

    @abstractmethod
    def read_typed(self, reader: Reader, topic: str, dataset: Dataset, format: str) -> DataFrame:
        """Returns a frame with the struct column `value`."""

    @abstractmethod
    def write_avro(self, frame: DataFrame, topic: str, schema: str) -> None:
        """Writes the struct column `value`."""


class SparkConnector(Source):
    def read_typed(self, reader: Reader, topic: str, dataset: Dataset, format: str) -> DataFrame:
        if format == "avro":
            value = from_avro("value", dataset.avro_schema)
        elif format == "json":
            value = functions.from_json(functions.col("value").cast("string"), from_arrow_schema(dataset.rows.schema))
        else:
            # Without this option a zero is read as null.
            options = {"emit.default.values": "true"}
            value = from_protobuf("value", PROTOBUF_MESSAGE, None, options, dataset.get_sample(format).schema)
        return self.read_raw(reader, topic).select(value.alias("value"))

    def write_avro(self, frame: DataFrame, topic: str, schema: str) -> None:
        self.write_raw(frame.select(to_avro("value", schema).alias("value")), topic)


class Colstream(Source):
    def read_typed(self, reader: Reader, topic: str, dataset: Dataset, format: str) -> DataFrame:
        if format != "protobuf":
            return self.read_raw(reader, topic, valueFormat=format, valueSchema=dataset.avro_schema)
        # An option is text, so the descriptor set is passed in the JSON of Pulsar's admin API.
        descriptors = base64.b64encode(dataset.get_sample(format).schema).decode()
        definition = json.dumps({"fileDescriptorSet": descriptors, "rootMessageTypeName": PROTOBUF_MESSAGE})
        schema = json.dumps({"type": "PROTOBUF_NATIVE", "schema": definition, "properties": {}})
        return self.read_raw(reader, topic, valueSchema=schema, timestampUnit="us")

    def write_avro(self, frame: DataFrame, topic: str, schema: str) -> None:
        self.write_raw(frame, topic, valueSchema=schema)


def register_python_source(spark: SparkSession) -> str:
    """Registers the PySpark source under a name that the jar does not have, and returns that name."""
    from colstream.spark._source import KafkaDataSource

    class RenamedDataSource(KafkaDataSource):
        @classmethod
        def name(cls) -> str:
            return "python-kafka"

    spark.dataSource.register(RenamedDataSource)
    return RenamedDataSource.name()


def create_sources(spark: SparkSession, arguments: argparse.Namespace) -> dict[str, Source]:
    hosts = {"kafka.bootstrap.servers": arguments.kafka}
    sources: dict[str, Source] = {}
    for name in arguments.sources:
        if name == "spark":
            sources[name] = SparkConnector("kafka", hosts | PEER_READ_TUNING, hosts | PEER_WRITE_TUNING)
        else:
            format = "colstream-kafka" if name == "jar" else register_python_source(spark)
            sources[name] = Colstream(format, hosts | dict(arguments.option), hosts)
    return sources
