"""Benchmarks the Python package. A ratio is the peer's time divided by colstream's."""

import argparse
import io
import json
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
from support import (
    Contenders,
    Sample,
    build_container,
    create_parser,
    create_ptars_handler,
    race,
    sample,
    summarize_rows,
)

import colstream


def race_decode(arguments: argparse.Namespace, shape: str) -> None:
    import polars_avro

    def run(
        format: str, messages: Sample, peers: Callable[[pa.Array], Contenders], schema: Any, **options: Any
    ) -> None:
        column, title = pa.array(messages.messages), f"{shape} {format}"
        contenders = {
            "colstream, an Arrow column": lambda: colstream.decode(column, schema, **options),
            "colstream, a list": lambda: colstream.decode(messages.messages, schema, **options),
        }
        ours = race(title, contenders | peers(column), len(column), 3 * arguments.rounds, summarize_rows)
        print(f"{title:32}{'the Rust call':48}{messages.rust_nanos:9.1f} ns{messages.rust_nanos / ours:7.2f}x")

    avro = sample(arguments, shape, "avro")
    file = build_container(avro)
    run("avro", avro, lambda _: {"polars-avro": lambda: polars_avro.read_avro(io.BytesIO(file))}, avro.schema.decode())

    protobuf = sample(arguments, shape, "protobuf")
    handler = create_ptars_handler(protobuf.schema, "Root")

    def peers(column: pa.Array) -> Contenders:
        return {
            "ptars, an Arrow column": lambda: handler.array_to_record_batch(column),
            "ptars, a list": lambda: handler.list_to_record_batch(protobuf.messages),
        }

    run("protobuf", protobuf, peers, protobuf.schema, message="Root")


@contextmanager
def create_filled_topic(arguments: argparse.Namespace, avro: Sample) -> Iterator[tuple[str, dict[str, str]]]:
    """Creates a topic that repeats the sample. Yields its name and the options that read it as flat rows."""
    from confluent_kafka.admin import AdminClient, NewTopic

    topic = f"colstream-race-{uuid.uuid4().hex}"
    schema = avro.schema.decode()
    is_kafka = arguments.url.startswith("kafka")
    rows = colstream.decode(avro.messages, schema)
    options = {"layout": "flat", "valueSchema": schema} if is_kafka else {}
    if is_kafka:
        admin = AdminClient({"bootstrap.servers": arguments.url.removeprefix("kafka://")})
        admin.create_topics([NewTopic(topic, 1)])[topic].result()
    try:
        repeated = pa.concat_tables([rows] * (arguments.messages // len(rows) + 1))
        colstream.write(repeated.slice(0, arguments.messages), arguments.url, topic, **options)
        yield topic, options
    finally:
        if is_kafka:
            admin.delete_topics([topic])[topic].result()


def build_table(records: Iterable[dict[str, Any]], columns: pa.Schema) -> pa.Table:
    records, batches = iter(records), []
    while chunk := list(islice(records, 8192)):
        batches.append(pa.RecordBatch.from_pylist(chunk, columns))
    return pa.Table.from_batches(batches)


def race_topic(arguments: argparse.Namespace, shape: str) -> None:
    """Unlike colstream, the peers build no metadata columns."""
    avro, url, count = sample(arguments, shape, "avro"), arguments.url, arguments.messages
    schema, columns = fastavro.parse_schema(json.loads(avro.schema)), colstream.arrow_schema(avro.schema.decode())

    def from_kafka(topic: str) -> Iterator[dict[str, Any]]:
        from confluent_kafka import Consumer, TopicPartition

        tuning = {"check.crcs": True, "fetch.queue.backoff.ms": 1, "enable.auto.commit": False, "group.id": topic}
        consumer, remaining = Consumer({"bootstrap.servers": url.removeprefix("kafka://"), **tuning}), count
        consumer.assign([TopicPartition(topic, 0, 0)])
        while remaining:
            messages = consumer.consume(min(remaining, 8192), 60)
            remaining -= len(messages)
            yield from (fastavro.schemaless_reader(io.BytesIO(message.value()), schema) for message in messages)
        consumer.close()

    def from_pulsar(topic: str) -> Iterator[dict[str, Any]]:
        import pulsar

        client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
        typed = pulsar.schema.AvroSchema(None, schema_definition=json.loads(avro.schema))
        reader = client.create_reader(topic, pulsar.MessageId.earliest, schema=typed, receiver_queue_size=50_000)
        yield from (reader.read_next().value() for _ in range(count))
        client.close()

    name, peer = (
        ("confluent-kafka and fastavro", from_kafka) if url.startswith("kafka") else ("pulsar-client", from_pulsar)
    )
    with create_filled_topic(arguments, avro) as (topic, options):
        contenders = {
            "colstream": lambda: pa.table(colstream.read(url, topic, **options)),
            name: lambda: build_table(peer(topic), columns),
        }
        race(f"{shape} to a table", contenders, count, arguments.rounds, summarize_rows)


def race_engines(arguments: argparse.Namespace, shape: str) -> None:
    """Each engine counts the values of every column, so none is skipped."""
    import duckdb
    import polars

    url, count = arguments.url, arguments.messages
    with create_filled_topic(arguments, sample(arguments, shape, "avro")) as (topic, options):
        lazy = colstream.scan(url, topic, **options)
        connection = duckdb.connect().register("lazy", lazy)
        command = [arguments.programs / "colstream", *(f"-o{name}={value}" for name, value in options.items())]
        aggregates = "count(*) AS n, " + ", ".join(f'count("{name}")' for name in lazy.collect_schema())

        def query_datafusion() -> int:
            query = ["sql", f"SELECT {aggregates} FROM '{url}/{topic}'", "--to", "jsonl"]
            return int(json.loads(subprocess.check_output([command[0], *query, *command[1:]]))["n"])

        contenders = {
            "read": lambda: sum(batch.num_rows for batch in colstream.read(url, topic, **options)),
            "Polars": lambda: lazy.select(polars.len(), polars.all().count()).collect(engine="streaming")[0, 0],
            "DuckDB": lambda: connection.sql(f"SELECT {aggregates} FROM lazy").fetchall()[0][0],
            "DataFusion, by the command": query_datafusion,
        }
        race(f"{shape} full scan", contenders, count, arguments.rounds, int)


def race_directory(arguments: argparse.Namespace, shape: str) -> None:
    """Times the command from a topic to a Parquet directory. `--baseline` adds another build of it."""
    import pyarrow.dataset

    def copy(program: Path, *flags: str) -> tempfile.TemporaryDirectory[str]:
        directory = tempfile.TemporaryDirectory()
        command = [program, "read", arguments.url, "--topic", topic, "--checkpoint", "checkpoint", "--out", "out"]
        command += [*flags, *(f"-o{name}={value}" for name, value in options.items())]
        subprocess.run(command, cwd=directory.name, stderr=subprocess.DEVNULL, check=True)
        return directory

    def count_rows(directory: tempfile.TemporaryDirectory[str]) -> int:
        with directory:
            return int(pyarrow.dataset.dataset(Path(directory.name, "out")).count_rows())

    with create_filled_topic(arguments, sample(arguments, shape, "avro")) as (topic, options):
        contenders = {"colstream": lambda: copy(arguments.programs / "colstream")}
        if arguments.baseline:
            contenders["the baseline"] = lambda: copy(arguments.baseline)
        race(f"{shape} to Parquet", contenders, arguments.messages, arguments.rounds, count_rows)


def main() -> None:
    races = {"decode": race_decode, "topic": race_topic, "engines": race_engines, "directory": race_directory}
    parser = create_parser(__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("url", nargs="?", help="the broker, which gets a topic named colstream-race-*")
    parser.add_argument("--shapes", default="flat")
    parser.add_argument("--baseline", type=Path, help="another build of the command")
    arguments = parser.parse_args()
    for shape in arguments.shapes.split(","):
        races[arguments.race](arguments, shape)


if __name__ == "__main__":
    main()
