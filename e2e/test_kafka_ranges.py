"""The messages that a bounded read of Kafka returns."""

import contextlib
import datetime as dt
import json
import time

import pyarrow as pa
import pytest
from harness import Relay, get_column, read, run, run_failing, wait_until
from kafka_support import BEHIND_RELAY, RELAY


def read_values(*arguments, **options):
    return sorted(int(value) for value in get_column(read(*arguments, **options), "value"))


@pytest.fixture(scope="module")
def two_partition_topic(kafka):
    """Partition 0 has 0 to 4 at the times 1000 to 5000, and partition 1 has 10 to 12 at 1500 to 3500."""
    topic = kafka.create(f"two{time.time_ns()}", 2)
    kafka.send(topic, [{"value": str(n), "timestamp": 1000 * (n + 1)} for n in range(5)])
    kafka.send(topic, [{"value": str(10 + n), "timestamp": 1500 + 1000 * n, "partition": 1} for n in range(3)])
    return topic


def test_spark_columns(kafka, name):
    headers = [("a", b"1"), ("a", None), ("é", b"\xff")]
    kafka.send(
        kafka.create(name),
        [{"key": b"", "value": None, "timestamp": 1234, "headers": headers}, {"value": b"", "timestamp": 5}],
    )
    table = read(kafka.url, subscribe=name, includeHeaders="true")
    header_type = pa.struct([("key", pa.string()), ("value", pa.binary())])
    types = [
        pa.binary(),
        pa.binary(),
        pa.string(),
        pa.int32(),
        pa.int64(),
        pa.timestamp("us", "UTC"),
        pa.int32(),
        pa.list_(header_type),
    ]
    assert table.schema == pa.schema(
        zip(
            ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType", "headers"],
            types,
            strict=True,
        )
    )
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    assert [list(row.values()) for row in table.to_pylist()] == [
        [
            b"",
            None,
            name,
            0,
            0,
            epoch + dt.timedelta(milliseconds=1234),
            0,
            [{"key": k, "value": v} for k, v in headers],
        ],
        [None, b"", name, 0, 1, epoch + dt.timedelta(milliseconds=5), 0, None],
    ]
    assert "headers" not in read(kafka.url, "--topic", name).column_names
    flat = ["value", "__key", "__topic", "__partition", "__offset", "__eventTime", "__headers"]
    assert read(kafka.url, "--topic", name, layout="flat").column_names == flat
    assert read(kafka.url, "--topic", name, "--columns", "offset,key").to_pydict() == {
        "offset": [0, 1],
        "key": [b"", None],
    }


def test_log_append_time(kafka, name):
    kafka.send(kafka.create(name, **{"message.timestamp.type": "LogAppendTime"}), ["1"])
    assert get_column(read(kafka.url, "--topic", name), "timestampType") == [1]


def test_selections(kafka, name):
    for suffix, value in ("-a", "1"), ("-b", "2"):
        kafka.send(kafka.create(name + suffix, 2), [value, {"value": value + "0", "partition": 1}])
    assert read_values(kafka.url, subscribe=f" {name}-a ,,{name}-b") == [1, 2, 10, 20]
    assert read_values(kafka.url, "--topic", f"{name}-a", "--topic", f"{name}-b") == [1, 2, 10, 20]
    assert read_values(kafka.url, subscribePattern=f"{name[3:]}-[b-z]") == [2, 20]
    assert read_values(kafka.url, subscribePattern=f"{name}-none") == []
    assert read_values(kafka.url, assign=json.dumps({f"{name}-a": [1], f"{name}-b": [0]})) == [2, 10]
    assert read_values("kafka://", subscribe=f"{name}-a", o={"kafka.bootstrap.servers": kafka.url[8:]}) == [1, 10]
    topics = run("topics", kafka.url).stdout.decode().split()
    assert f"{name}-b" in topics
    assert not any(topic.startswith("__") for topic in topics)


def test_a_pattern_matches_user_topics_with_two_underscores(kafka, name):
    kafka.send(kafka.create(f"__{name}"), ["1"])
    assert read_values(kafka.url, subscribePattern=f"__{name}.*") == [1]
    kafka.delete(f"__{name}")


def test_a_header_name_that_is_not_utf8_is_an_error(kafka, name):
    kafka.send(kafka.create(name), ["0", {"value": "1", "headers": [("a", b"1"), ("name?", b"2")]}])
    # The official client sends only valid names, so the stored batch is modified in transit.
    with contextlib.closing(Relay(RELAY, BEHIND_RELAY)) as relay:
        relay.forward = lambda source, *arguments: Relay.forward(relay, ReplacingSocket(source), *arguments)
        arguments = (f"kafka://127.0.0.1:{RELAY}", "--topic", name)
        options = {"includeHeaders": "true", "kafka.check.crcs": "false"}
        result = run("read", *arguments, "--to", "jsonl", o=options, status=1)
        assert "offset 1 on cannot be read: the header name `name\\xff` is not UTF-8" in result.stderr.decode()
        assert [json.loads(line)["headers"] for line in result.stdout.splitlines()] == [None]
        assert read_values(*arguments, "--columns", "value", o=options) == [0, 1]


class ReplacingSocket:
    def __init__(self, socket):
        self.socket, self.close = socket, socket.close

    def recv(self, size):
        return self.socket.recv(size).replace(b"name?", b"name\xff")


def test_a_read_creates_no_topic(kafka, two_partition_topic, name):
    fast_retry = {"fetchOffset.retryIntervalMs": 10}
    assert f"topic `{name}` does not exist" in run_failing("read", kafka.url, "--topic", name, o=fast_retry)
    assert f"topic `{two_partition_topic}` partition 7 does not exist" in run_failing(
        "read", kafka.url, assign=json.dumps({two_partition_topic: [0, 7]}), o=fast_retry
    )
    assert not kafka.partitions(name)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"startingOffsets": {0: 3, 1: -2}}, [3, 4, 10, 11, 12]),
        ({"startingOffsets": " Earliest ", "endingOffsets": {0: 2, 1: -1}}, [0, 1, 10, 11, 12]),
        ({"startingOffsets": {0: 5, 1: 1}, "endingOffsets": {0: 5, 1: 2}}, [11]),
        ({"startingTimestamp": 3000}, [2, 3, 4, 12]),
        ({"startingTimestamp": 4000, "startingOffsetsByTimestampStrategy": "latest"}, [3, 4]),
        ({"startingOffsetsByTimestamp": {0: 5000, 1: -2}}, [4, 10, 11, 12]),
        ({"endingTimestamp": 4000}, [0, 1, 2, 10, 11, 12]),
        ({"endingOffsetsByTimestamp": {0: 1001, 1: 1}}, [0]),
        ({"endingOffsets": {0: 99, 1: 0}, "failOnDataLoss": "false"}, [0, 1, 2, 3, 4]),
        ({"minPartitions": 5, "maxRecordsPerPartition": 2}, [0, 1, 2, 3, 4, 10, 11, 12]),
        ({"last": 3}, [3, 4, 12]),
        ({"last": 2, "until": "1970-01-01T00:00:03Z"}, [1, 11]),
        ({"last": 2, "endingOffsets": {0: 2, 1: 1}}, [1, 10]),
        ({"last": 2, "endingOffsets": {0: 0, 1: -1}}, [11, 12]),
        ({"last": 2, "endingTimestamp": 3000}, [1, 11]),
        ({"last": 3, "endingOffsetsByTimestamp": {0: 4000, 1: 2000}}, [1, 2, 10]),
        ({"last": 99}, [0, 1, 2, 3, 4, 10, 11, 12]),
        ({"last": 0}, []),
        ({"since": "1h"}, []),
    ],
)
def test_bounds(kafka, two_partition_topic, options, expected):
    options = {
        name: json.dumps({two_partition_topic: value}) if isinstance(value, dict) else value
        for name, value in options.items()
    }
    assert read_values(kafka.url, "--topic", two_partition_topic, **options) == expected


@pytest.mark.parametrize(
    ("options", "status", "expected_error"),
    [
        ({"startingOffsets": {0: 1}}, 2, "omits"),
        ({"startingOffsets": {0: 1, 1: 1, 2: 1}}, 2, "not a selected partition"),
        ({"startingOffsets": {0: 9, 1: 1}, "failOnDataLoss": "false"}, 2, "is after its end"),
        ({"startingOffsets": {0: -1, 1: 1}}, 2, "cannot be `latest`"),
        ({"startingTimestamp": 4000}, 2, "startingOffsetsByTimestampStrategy=latest"),
        ({"startingTimestamp": 2000, "endingTimestamp": 1999}, 2, "is after its end"),
        ({"endingOffsets": {0: 99, 1: 0}}, 1, "ends at offset 5, before offset 99"),
    ],
)
def test_invalid_bounds(kafka, two_partition_topic, options, status, expected_error):
    options = {
        name: json.dumps({two_partition_topic: value}) if isinstance(value, dict) else value
        for name, value in options.items()
    }
    assert expected_error in run_failing("read", kafka.url, "--topic", two_partition_topic, status=status, **options)


def test_since_and_until_filter_each_message(kafka, name):
    kafka.send(kafka.create(name), [{"value": str(n), "timestamp": 1000 * n} for n in (1, 5, 2, 9, 3, 4, 1, 6)])
    assert read_values(
        kafka.url, "--topic", name, "--since", "1970-01-01T00:00:03Z", "--until", "1970-01-01T01:00:06+01:00"
    ) == [3, 4, 5]


def test_limit_and_order_over_many_partitions(kafka, name):
    kafka.send(kafka.create(name, 20), [{"value": str(n), "partition": n % 20} for n in range(40_000)])
    table = read(kafka.url, "--topic", name)
    for index in range(20):
        partition_rows = table.filter(pa.compute.field("partition") == index)
        assert [int(value) for value in get_column(partition_rows, "value")] == list(range(index, 40_000, 20))
    assert len(set(read_values(kafka.url, "--topic", name, "--limit", 10_001))) == 10_001


def test_a_bounded_read_ends_on_transactions_and_empty_partitions(kafka, name):
    kafka.create(name, 3)
    producer = kafka.producer(**{"transactional.id": name})
    producer.init_transactions()
    for messages, end in (
        (["1", "2"], producer.commit_transaction),
        ([{"value": "3", "partition": 1}], producer.abort_transaction),
    ):
        producer.begin_transaction()
        kafka.send(name, messages, producer)
        end()
    producer.begin_transaction()
    kafka.send(name, ["4"], producer)
    started = time.monotonic()
    assert read_values(kafka.url, "--topic", name) == [1, 2]
    assert time.monotonic() - started < 5
    assert read_values(kafka.url, "--topic", name, "--last", 1) == [2]
    assert read_values(kafka.url, "--topic", name, o={"kafka.isolation.level": "read_uncommitted"}) == [1, 2, 3, 4]
    producer.abort_transaction()


def test_compaction_gaps_are_not_data_loss(kafka, name):
    kafka.create(name, **{"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    kafka.send(name, [{"key": key, "value": str(n)} for n, key in enumerate("abbbbcccc")])
    time.sleep(0.3)
    kafka.send(name, [{"key": "d", "value": "9"}])
    wait_until(lambda: len(kafka.receive(name)) == 4)
    result = run("read", kafka.url, "--topic", name, "--to", "jsonl", startingOffsets=json.dumps({name: {0: 0}}))
    assert ([json.loads(line)["offset"] for line in result.stdout.splitlines()], result.stderr) == ([0, 4, 8, 9], b"")
    assert read_values(kafka.url, "--topic", name, endingOffsets=json.dumps({name: {0: 7}})) == [0, 4]
    assert read_values(kafka.url, "--topic", name, "--last", 3) == [4, 8, 9]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_and_large_messages(kafka, name, codec):
    messages = [b"x" * 3_000_000, b"small"]
    kafka.send(
        kafka.create(name, **{"max.message.bytes": "9000000"}),
        messages,
        kafka.producer(**{"compression.type": codec, "message.max.bytes": 9_000_000}),
    )
    assert get_column(read(kafka.url, "--topic", name), "value") == messages


def test_a_disconnect_repeats_and_drops_nothing(kafka, name):
    kafka.create(name)
    producer = kafka.producer()
    for n in range(1, 21):
        kafka.send(name, [str(n).ljust(200_000)], producer)
    with contextlib.closing(Relay(RELAY, BEHIND_RELAY)) as relay:
        relay.bytes_until_disconnect = 7 * 200_000 + 50_000
        table = read(f"kafka://127.0.0.1:{RELAY}", "--topic", name)
        assert relay.disconnect_count == 1
    assert [int(value) for value in get_column(table, "value")] == list(range(1, 21))


def test_java_properties_are_translated(kafka, two_partition_topic):
    java_properties = {
        "fetch.max.wait.ms": 20,
        "receive.buffer.bytes": -1,
        "max.poll.records": 2,
        "request.timeout.ms": 900_000,
        "metric.reporters": "a.B",
        "fetch.max.bytes": 1000,
        "metadata.max.age.ms": 5000,
        "group.id": "production",
    }
    result = run(
        "read",
        kafka.url,
        "--topic",
        two_partition_topic,
        "--to",
        "arrow",
        o={f"kafka.{name}": value for name, value in java_properties.items()},
    )
    batches = list(pa.ipc.open_stream(result.stdout))
    assert (sum(map(len, batches)), max(map(len, batches))) == (8, 2)
    assert b"`kafka.metric.reporters` applies only to the Java client" in result.stderr
    assert b"warning: the group `production` is not joined" in result.stderr
    assert "production" not in [group.group_id for group in kafka.admin.list_consumer_groups().result().valid]
