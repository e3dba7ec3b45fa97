"""The benchmark's cases, in the groups that `--cases` selects."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Dataset, repeat_rows
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.avro.functions import from_avro
from queries import build_checksum_query, build_queries
from sources import PEER_READ_TUNING, Source
from timing import Case, Stopwatch
from topics import KafkaTopics, PulsarTopics

SMALL_MESSAGE_COUNT = 1000
#: JSON and Protobuf topics have this fraction of the messages, since their peers are several times slower.
SLOW_FORMAT_DIVISOR = 2
RAW_QUERY = "SELECT count(*), sum(octet_length(value)) FROM {rows}"
CHECKSUM_QUERY = "SELECT count(*), sum(crc32(value)) FROM {rows}"


@dataclass
class Workload:
    """One shape, with the session, sources and brokers that it runs on."""

    spark: SparkSession
    sources: dict[str, Source]
    dataset: Dataset
    kafka: KafkaTopics
    pulsar: PulsarTopics | None
    micro_batch_count: int

    def get_queries(self) -> dict[str, str]:
        return build_queries(self.dataset.shape, self.dataset.rows.schema)

    def fill_topic(self, format: str, message_count: int) -> str:
        generate_tables = partial(self.dataset.generate_partitioned_messages, format, message_count)
        topic = self.dataset.get_topic_name(format, message_count)
        return self.kafka.ensure_filled(topic, message_count, generate_tables)

    def read_parquet(self, name: str, rows: pa.Table) -> DataFrame:
        return self.spark.read.parquet(self.dataset.write_parquet(name, rows))

    def apply_query(self, query: str, rows: DataFrame) -> DataFrame:
        rows.createOrReplaceTempView("input")
        return self.spark.sql(query.format(rows="input"))

    def collect_query(self, query: str, rows: DataFrame) -> list[Any]:
        return self.apply_query(query, rows).collect()

    def bind_sources(self, run: Callable[[Source, Stopwatch], Any]) -> dict[str, Callable[[Stopwatch], Any]]:
        return {name: partial(run, source) for name, source in self.sources.items()}

    def read_checksum(self, topic: str) -> list[Any]:
        """Returns the count and checksum of the values in `topic`, as read by Spark's connector."""
        options = PEER_READ_TUNING | {"kafka.bootstrap.servers": self.kafka.url.removeprefix("kafka://")}
        frame = self.spark.read.load(format="kafka", subscribe=topic, **options)
        schema = self.dataset.rows.schema
        if any(map(pa.types.is_map, schema.types)):
            # `to_avro` reorders a map's entries, so the bytes cannot be compared.
            rows = frame.select(from_avro("value", self.dataset.avro_schema).alias("value")).selectExpr("value.*")
            return self.collect_query(build_checksum_query(schema), rows)
        return self.collect_query(CHECKSUM_QUERY, frame)


def run_typed_query(
    workload: Workload, topic: str, format: str, query: str, source: Source, stopwatch: Stopwatch
) -> set[Any]:
    with stopwatch:
        frame = source.read_typed(workload.spark.read, topic, workload.dataset, format)
        rows = workload.collect_query(query, frame.selectExpr("value.*"))
    return set(rows)


def generate_query_cases(format: str, workload: Workload) -> Iterator[Case]:
    message_count = workload.dataset.message_count // (1 if format == "avro" else SLOW_FORMAT_DIVISOR)
    topic = workload.fill_topic(format, message_count)
    workload.dataset.get_sample(format)
    for name, query in workload.get_queries().items():
        runs = workload.bind_sources(partial(run_typed_query, workload, topic, format, query))
        yield Case(name, message_count, runs, is_in_mean=True)


def generate_small_cases(workload: Workload) -> Iterator[Case]:
    topic = workload.fill_topic("avro", SMALL_MESSAGE_COUNT)
    run = partial(run_typed_query, workload, topic, "avro", workload.get_queries()["lengths"])
    yield Case("lengths", SMALL_MESSAGE_COUNT, workload.bind_sources(run), round_factor=5)


def generate_stream_cases(workload: Workload) -> Iterator[Case]:
    message_count = workload.dataset.message_count
    topic = workload.fill_topic("avro", message_count)
    query = workload.get_queries()["lengths"]
    # Each partition's share of the limit is rounded down, which must not leave one more micro-batch.
    limit = message_count // workload.micro_batch_count + 4

    def run(source: Source, stopwatch: Stopwatch) -> list[Any]:
        with tempfile.TemporaryDirectory() as checkpoint, stopwatch:
            reader = workload.spark.readStream.options(startingOffsets="earliest", maxOffsetsPerTrigger=limit)
            rows = source.read_typed(reader, topic, workload.dataset, "avro").selectExpr("value.*")
            writer = workload.apply_query(query, rows).writeStream.trigger(availableNow=True)
            writer.start(
                None, "memory", "complete", queryName="result", checkpointLocation=checkpoint
            ).awaitTermination()
        return workload.spark.table("result").collect()

    yield Case("lengths", message_count, workload.bind_sources(run))


def create_write_case(workload: Workload, name: str, write: Callable[[Source, str], None]) -> Case:
    """Returns a case in which `write` must produce the Avro sample's messages in a new topic."""

    def run(source: Source, stopwatch: Stopwatch) -> list[Any]:
        with workload.kafka.create_temporary_topic() as topic:
            with stopwatch:
                write(source, topic)
            return workload.read_checksum(topic)

    message_count = workload.dataset.message_count
    expected = workload.read_checksum(workload.fill_topic("avro", message_count))
    return Case(name, message_count, workload.bind_sources(run), expected)


def generate_write_cases(workload: Workload) -> Iterator[Case]:
    frame = workload.read_parquet("rows", workload.dataset.rows).selectExpr("struct(*) AS value")
    schema = workload.dataset.avro_schema
    yield create_write_case(workload, "avro", lambda source, topic: source.write_avro(frame, topic, schema))


def generate_raw_cases(workload: Workload) -> Iterator[Case]:
    message_count = workload.dataset.message_count
    topic = workload.fill_topic("avro", message_count)

    def read(source: Source, stopwatch: Stopwatch) -> list[Any]:
        with stopwatch:
            return workload.collect_query(RAW_QUERY, source.read_raw(workload.spark.read, topic))

    yield Case("read", message_count, workload.bind_sources(read))
    frame = workload.read_parquet("messages", workload.dataset.build_messages("avro"))
    yield create_write_case(workload, "write", lambda source, topic: source.write_raw(frame, topic))


def generate_pulsar_cases(workload: Workload) -> Iterator[Case]:
    """Yields cases with no peer. Their results are compared with those of the same rows in Parquet."""
    pulsar, dataset = workload.pulsar, workload.dataset
    if pulsar is None or "jar" not in workload.sources:
        return
    options = {"format": "pulsar", "service.url": pulsar.url}
    frame = workload.read_parquet("rows", dataset.rows)
    queries = workload.get_queries()

    def read(topic: str, query: str, stopwatch: Stopwatch) -> set[Any]:
        with stopwatch:
            rows = workload.collect_query(query, workload.spark.read.load(topic=topic, **options))
        return set(rows)

    def write(stopwatch: Stopwatch) -> set[Any]:
        with pulsar.create_temporary_topic() as topic:
            with stopwatch:
                frame.write.save(topic=topic, valueSchema=dataset.avro_schema, **options)
            return read(topic, queries["lengths"], Stopwatch())

    topic = dataset.get_topic_name("avro", dataset.message_count)
    pulsar.ensure_filled(topic, dataset.message_count, partial(repeat_rows, dataset.rows, dataset.message_count))
    expected = {name: set(workload.collect_query(query, frame)) for name, query in queries.items()}
    for name, query in queries.items():
        yield Case(name, dataset.message_count, {"jar": partial(read, topic, query)}, expected[name])
    yield Case("write", dataset.message_count, {"jar": write}, expected["lengths"])


CASE_GROUPS: dict[str, Callable[[Workload], Iterator[Case]]] = {
    "avro": partial(generate_query_cases, "avro"),
    "json": partial(generate_query_cases, "json"),
    "protobuf": partial(generate_query_cases, "protobuf"),
    "stream": generate_stream_cases,
    "write": generate_write_cases,
    "raw": generate_raw_cases,
    "small": generate_small_cases,
    "pulsar": generate_pulsar_cases,
}
