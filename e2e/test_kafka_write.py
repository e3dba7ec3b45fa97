"""Writes to Kafka, verified with Confluent's consumer."""

import contextlib
import subprocess

import pyarrow as pa
import pytest
from harness import Relay, build_command, read, run, run_failing, run_java, to_ipc_stream, write
from kafka_support import BEHIND_RELAY, RELAY


def receive_records(kafka, topic):
    return [
        (message.key(), message.value(), message.partition(), message.timestamp()[1], message.headers())
        for message in sorted(kafka.receive(topic), key=lambda message: message.partition())
    ]


def test_spark_columns(kafka, name):
    kafka.create(name, 3)
    rows = {
        "key": ["a", None, ""],
        "value": [b"1", None, b""],
        "partition": [0, 1, 2],
        "timestamp": pa.array([1_000_999, 2_000_000, 3_000_000], pa.timestamp("us", "UTC")),
        "headers": [[{"key": "h", "value": b"1"}, {"key": "h", "value": None}], None, []],
        "topic": ["ignored"] * 3,
        "offset": [7, 8, 9],
    }
    assert "wrote 3 rows" in write(rows, kafka.url, "--topic", name)
    assert receive_records(kafka, name) == [
        (b"a", b"1", 0, 1000, [("h", b"1"), ("h", None)]),
        (None, None, 1, 2000, None),
        (b"", b"", 2, 3000, None),
    ]


def test_keys_are_partitioned_as_in_java(kafka, name):
    keys = ["order-1", "", *(f"k{n * 7919}" for n in range(60))]
    java_partitions = [
        int(line)
        for line in run_java(
            "kafka", "Partitioner.java", kafka.url[8:], kafka.create(name + "-java", 12), *keys
        ).split()
    ]
    write({"key": keys, "value": keys}, kafka.url, "--topic", kafka.create(name, 12))
    actual_partitions = {message.value().decode(): message.partition() for message in kafka.receive(name)}
    assert [actual_partitions[key] for key in keys] == java_partitions
    assert java_partitions[0] == 10


def test_topics_by_row(kafka, name):
    write({"topic": [f"{name}-{n % 2}" for n in range(5)], "value": list("abcde")}, kafka.url, "--topic-column")
    assert [[message.value() for message in kafka.receive(f"{name}-{n}")] for n in range(2)] == [
        [b"a", b"c", b"e"],
        [b"b", b"d"],
    ]


@pytest.mark.parametrize(
    ("rows", "expected_error"),
    [
        ({"value": ["a"], "id": [1]}, "`layout=flat`"),
        ({"key": ["a"]}, "no column `value`"),
        ({"value": [1]}, "needs `schema.registry.url` or `valueSchema`"),
        ({"value": ["a", "b"], "partition": [0, -1]}, "row 1: its partition is negative"),
        ({"value": ["a"], "partition": [5]}, "partition 5 does not exist"),
        ({"value": ["a"], "__error": [{"reason": "bad"}]}, "represents a malformed message"),
        ({"value": ["a"], "timestamp": [0]}, "not after 1970"),
    ],
)
def test_lossy_rows_are_rejected(kafka, name, rows, expected_error):
    error = write(rows, kafka.url, "--topic", kafka.create(name), status=1)
    assert expected_error in error
    assert "0 rows were acknowledged" in error
    assert kafka.receive(name) == []


def test_a_failed_write_counts_acknowledged_rows(kafka, name):
    batches = [
        pa.record_batch({"topic": [name] * 3, "value": list("abc")}),
        pa.record_batch({"topic": [name, None], "value": list("de")}),
    ]
    error = write(pa.Table.from_batches(batches), kafka.url, "--topic-column", status=1)
    assert "row 4: the topic column is null" in error
    assert "3 rows were acknowledged" in error
    assert len(kafka.receive(name)) == 3
    small_topic = kafka.create(name + "-small", **{"max.message.bytes": "2000"})
    error = write({"value": ["a", "x" * 5000]}, kafka.url, "--topic", small_topic, o={"kafka.batch.size": 1}, status=1)
    assert "max.message.bytes" in error
    assert f"({len(kafka.receive(small_topic))} row" in error


def test_a_partition_that_is_added_during_a_write_is_found(kafka, name):
    kafka.create(name)
    with subprocess.Popen(build_command("write", kafka.url, "-", "--topic", name), stdin=subprocess.PIPE) as process:
        first = pa.record_batch({"value": ["a"] * 2000, "partition": [0] * 2000})
        with pa.ipc.new_stream(process.stdin, first.schema) as writer:
            writer.write_batch(first)
            process.stdin.flush()
            while len(kafka.receive(name)) < 2000:
                assert process.poll() is None
            kafka.grow(name, 2)
            writer.write_batch(pa.record_batch({"value": ["b"], "partition": [1]}))
    assert process.returncode == 0
    assert [message.value() for message in kafka.receive(name) if message.partition() == 1] == [b"b"]


def test_backpressure_and_disconnects_keep_each_row_once_and_in_order(kafka, name):
    rows = [str(n).ljust(500) for n in range(60_000)]
    kafka.create(name)
    with contextlib.closing(Relay(RELAY, BEHIND_RELAY)) as relay:
        relay.bytes_until_disconnect = 5000
        write(
            {"value": rows},
            f"kafka://127.0.0.1:{RELAY}",
            "--topic",
            name,
            o={"kafka.buffer.memory": 1 << 20, "kafka.batch.size": 100_000},
        )
        assert relay.disconnect_count == 1
    assert [message.value().decode() for message in kafka.receive(name)] == rows


@pytest.mark.parametrize("layout", ["spark", "flat"])
@pytest.mark.parametrize("format_name", ["jsonl", "csv", "arrow", "parquet"])
def test_read_output_round_trips_through_write(kafka, name, tmp_path, layout, format_name):
    messages = [
        {"key": b"\xff\x00", "value": b"\x80", "timestamp": 1, "headers": [("h", b"\xfe"), ("n", None)]},
        {"key": b"key1", "value": b"abcd", "timestamp": 2},
        {"key": b"", "value": None, "timestamp": 3},
        {"key": None, "value": b"", "timestamp": 4},
    ]
    kafka.send(kafka.create(name), messages)
    file = tmp_path / f"rows.{format_name}"
    run("read", kafka.url, "--topic", name, "--out", file, includeHeaders="true", layout=layout)
    run("write", kafka.url, "--topic", kafka.create(name + "-copy"), file, layout=layout)
    assert receive_records(kafka, name + "-copy") == receive_records(kafka, name)


def test_handwritten_json_is_not_decoded_as_base64(kafka, name, tmp_path):
    file = tmp_path / "rows.jsonl"
    file.write_text(
        '{"key":"key1","value":{"a":1},"headers":[{"key":"h","value":"v"}],"timestamp":1500}\n{"key":"1001","value":"two","timestamp":"1970-01-01T00:00:02.000999Z"}\n'
    )
    run("write", kafka.url, "--topic", kafka.create(name), file)
    assert receive_records(kafka, name) == [
        (b"key1", b'{"a":1}', 0, 1500, [("h", b"v")]),
        (b"1001", b"two", 0, 2000, None),
    ]
    file.write_text('{"value":"aGk="}\n')
    assert "`jsonBytes`" in run_failing("write", kafka.url, "--topic", name, file)
    run("write", kafka.url, "--topic", name, file, jsonBytes="base64")
    assert kafka.receive(name)[-1].value() == b"hi"


def test_empty_input_is_not_an_error(kafka, name):
    assert b"wrote 0 rows" in run("write", kafka.url, "--topic", name, "-", "--from", "jsonl", stdin=b"").stderr
    assert (
        b"wrote 0 rows"
        in run(
            "write", kafka.url, "--topic", name, "-", stdin=to_ipc_stream(read(kafka.url, subscribePattern=name))
        ).stderr
    )
