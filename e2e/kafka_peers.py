"""Kafka's Java client, confluent-kafka and the command behind one interface, and a parser of the broker's log files.

A record is a dict of `partition`, `timestamp` in milliseconds, `key`, `value`, and `headers` as a list of pairs. One that
was received also has `offset` and `timestampType`, with Java's codes.
"""

import base64
import contextlib
import json
import struct
import subprocess
import uuid
from typing import NamedTuple

import pyarrow as pa
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException
from harness import HERE, JARS, read, wait_until, write

# The index of each is its code in a batch's attributes.
COMPRESSIONS = ["none", "gzip", "snappy", "lz4", "zstd"]
NO_TIMESTAMP, CREATE_TIME, LOG_APPEND_TIME = -1, 0, 1
HEADERS_TYPE = pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())]))


def create_record(value, key=None, partition=0, timestamp=1_700_000_000_000, headers=()):
    return {"partition": partition, "timestamp": timestamp, "key": key, "value": value, "headers": list(headers)}


def sort_records(records):
    return sorted(records, key=lambda record: (record["partition"], record["offset"]))


def select_fields(records, *names):
    return [tuple(record[name] for name in names) for record in records]


def read_records(kafka, topic, *arguments, **options):
    """Reads `topic` with the command."""
    table = read(kafka.url, "--topic", topic, *arguments, includeHeaders="true", **options).drop_columns("topic")
    milliseconds = table["timestamp"].cast(pa.timestamp("ms", "UTC")).cast(pa.int64())
    rows = table.drop_columns("timestamp").append_column("timestamp", milliseconds).to_pylist()
    return sort_records(
        row | {"headers": [(header["key"], header["value"]) for header in row["headers"] or []]} for row in rows
    )


def write_records(kafka, topic, records, **options):
    """Writes `records` with the command, and returns its log."""
    columns = {
        "partition": pa.int32(),
        "timestamp": pa.timestamp("ms", "UTC"),
        "key": pa.binary(),
        "value": pa.binary(),
        "headers": HEADERS_TYPE,
    }
    return write(pa.Table.from_pylist(records, pa.schema(columns)), kafka.url, "--topic", topic, **options)


def recreate_topic(kafka, topic, partitions=1):
    def try_create():
        # Kafka 2.8 omits a topic from its metadata before it has finished the deletion.
        with contextlib.suppress(KafkaException):
            return kafka.create(topic, partitions)

    kafka.delete(topic)
    return wait_until(try_create)


def fetch_committed_offsets(kafka, group):
    """Returns the offset of `group` for each topic and partition."""
    result = kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
    return {(entry.topic, entry.partition): entry.offset for entry in result.topic_partitions if entry.offset >= 0}


class StoredBatch(NamedTuple):
    """The header of a batch. In formats 0 and 1, it has no producer epoch and no record count."""

    format: int
    compression: str
    size: int
    producer_epoch: int | None = None
    record_count: int | None = None


def list_stored_batches(kafka, topic, partition=0):
    """Returns the batches in a partition's log files, except for transaction markers."""
    batches = []
    for path in sorted((kafka.server.directory / f"data/{topic}-{partition}").glob("*.log")):
        log, position = path.read_bytes(), 0
        while position < len(log):
            length, magic = struct.unpack_from(">8xi4xb", log, position)
            if magic < 2:
                batches.append(StoredBatch(magic, COMPRESSIONS[log[position + 17] & 7], length + 12))
            else:
                attributes, epoch, record_count = struct.unpack_from(">21xh28xh4xi", log, position)
                if not attributes & 0x20:
                    batches.append(StoredBatch(magic, COMPRESSIONS[attributes & 7], length + 12, epoch, record_count))
            position += length + 12
    return batches


class ConfluentProducer:
    def __init__(self, kafka, config):
        self.kafka, self.producer = kafka, kafka.producer(**config)

    def send(self, topic, records):
        # -1 selects the partitioner.
        records = [record | {"partition": -1} if record["partition"] is None else record for record in records]
        self.kafka.send(topic, records, self.producer)

    def call(self, method):
        getattr(self.producer, method)()


class ConfluentPeer:
    @contextlib.contextmanager
    def open_producer(self, kafka, config):
        yield ConfluentProducer(kafka, config)

    def receive(self, kafka, topic, isolation_level="read_committed"):
        return sort_records(
            {
                "partition": message.partition(),
                "offset": message.offset(),
                "timestamp": message.timestamp()[1],
                "timestampType": message.timestamp()[0] - 1,
                "key": message.key(),
                "value": message.value(),
                "headers": message.headers() or [],
            }
            for message in kafka.receive(topic, **{"isolation.level": isolation_level, "check.crcs": True})
        )


class JavaProducer:
    def __init__(self, peer):
        self.peer, self.name = peer, uuid.uuid4().hex

    def send(self, topic, records, repeat_count=1):
        messages = [
            record | {"headers": [{"key": key, "value": value} for key, value in record["headers"]]}
            for record in records
        ]
        self.call("send", topic=topic, messages=messages, repeatCount=repeat_count)

    def call(self, action, **arguments):
        self.peer.call(action, producer=self.name, **arguments)


class JavaPeer:
    def __init__(self, process):
        self.process = process

    def call(self, action, kafka=None, config=None, **arguments):
        if kafka:
            arguments["config"] = {"bootstrap.servers": kafka.config["bootstrap.servers"], **config}
        request = json.dumps({"action": action, **arguments}, default=lambda data: base64.b64encode(data).decode())
        print(request, file=self.process.stdin, flush=True)
        response = json.loads(self.process.stdout.readline())
        assert "error" not in response, response["error"]
        return response["result"]

    @contextlib.contextmanager
    def open_producer(self, kafka, config):
        producer = JavaProducer(self)
        producer.call("open", kafka=kafka, config=config)
        try:
            yield producer
        finally:
            producer.call("close")

    def receive(self, kafka, topic, isolation_level="read_committed"):
        def decode_base64(string):
            return None if string is None else base64.b64decode(string)

        config = {"isolation.level": isolation_level, "fetch.max.wait.ms": 10, "enable.metrics.push": False}
        records = self.call("receive", kafka, config, topic=topic)
        for record in records:
            record["key"] = decode_base64(record["key"])
            record["value"] = decode_base64(record["value"])
            record["headers"] = [(entry["key"], decode_base64(entry["value"])) for entry in record["headers"]]
        return sort_records(records)


@pytest.fixture(scope="session")
def java(kafka):
    """One JVM serves all tests. It uses the jars that starting `kafka` has downloaded."""
    options = [
        "-Xmx2g",
        "--enable-native-access=ALL-UNNAMED",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-Dstdout.encoding=UTF-8",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
    ]
    command = ["java", *options, "-cp", f"{JARS}/kafka/*", HERE / "KafkaPeer.java"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield JavaPeer(process)
        finally:
            process.kill()


@pytest.fixture(scope="session")
def confluent():
    return ConfluentPeer()


@pytest.fixture(params=["java", "confluent"])
def peer(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["kafka", pytest.param("kafka2", marks=pytest.mark.slow)])
def any_kafka(request):
    return request.getfixturevalue(request.param)
