"""Memory use, large records, quotas, deleted topics and a broker that stops responding."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from harness import (
    Server,
    build_command,
    follow_rows,
    get_column,
    read,
    run,
    run_failing,
    start_command,
    wait_until,
    write,
)
from kafka_peers import create_record, list_stored_batches, read_records, recreate_topic, select_fields
from kafka_support import KAFKA2_PORT, Kafka

MAX_RSS_BYTES = 300_000_000
ZEROS = bytes(900_000)
# A child's peak RSS starts at that of its parent, so a small process has to start the command.
RSS_REPORTER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, file=sys.stderr)
sys.exit(status)
"""


@contextlib.contextmanager
def run_with_bounded_rss(*arguments, **options):
    """Yields the command's process. Then asserts its success and that its peak RSS was below `MAX_RSS_BYTES`."""
    command = [sys.executable, "-S", "-c", RSS_REPORTER, *build_command(*arguments, **options)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, process_group=0) as process:
        try:
            yield process
            log = process.communicate(timeout=300)[1].decode()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, log
    peak_rss_bytes = int(log.split()[-1])
    print(f"peak RSS of `{arguments[0]}`: {peak_rss_bytes / 1e6:.0f} MB")
    assert peak_rss_bytes < MAX_RSS_BYTES


def check_bounded_read(kafka, topic, value, row_count, *arguments):
    """Asserts that a read returns `row_count` rows, each with `value`, in bounded memory."""
    with run_with_bounded_rss("read", kafka.url, "--topic", topic, "--to", "arrow", *arguments) as process:
        matching_count = 0
        for batch in pa.ipc.open_stream(process.stdout):
            assert pc.all(pc.equal(batch["value"], value)).as_py()
            matching_count += len(batch)
    assert matching_count == row_count


def write_with_bounded_rss(kafka, topic, batch, repeat_count, **options):
    with (
        run_with_bounded_rss("write", kafka.url, "--topic", topic, "-", **options) as process,
        pa.ipc.new_stream(process.stdin, batch.schema) as writer,
    ):
        for _ in range(repeat_count):
            writer.write_batch(batch)


@pytest.mark.parametrize(
    ("compression", "row_count"),
    [("zstd", 1200), *(pytest.param(name, 3000, marks=pytest.mark.slow) for name in ("zstd", "gzip", "lz4", "snappy"))],
)
def test_memory_is_bounded_on_a_gigabyte_of_zeros(kafka, name, compression, row_count):
    kafka.create(name)
    producer = kafka.producer(**{"compression.type": compression, "compression.level": 1})
    for _ in range(row_count // 100):
        kafka.send(name, [ZEROS] * 100, producer)
    assert {batch.compression for batch in list_stored_batches(kafka, name)} == {compression}
    check_bounded_read(kafka, name, ZEROS, 1, "--limit", 1)
    check_bounded_read(kafka, name, ZEROS, row_count)


@pytest.mark.parametrize(
    "compression", ["zstd", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gzip", "lz4", "snappy"))]
)
def test_memory_is_bounded_on_one_batch_of_450_megabytes(kafka, java, name, compression):
    kafka.create(name, **{"max.message.bytes": "50000000"})
    sizes = dict.fromkeys(("batch.size", "buffer.memory", "max.request.size"), 500_000_000)
    with java.open_producer(kafka, {"compression.type": compression, "linger.ms": 60_000, **sizes}) as producer:
        producer.send(name, [create_record(ZEROS)], repeat_count=500)
    assert [(batch.compression, batch.record_count) for batch in list_stored_batches(kafka, name)] == [
        (compression, 500)
    ]
    check_bounded_read(kafka, name, ZEROS, 500)


@pytest.mark.slow
def test_memory_is_bounded_on_a_gigabyte_of_small_rows_in_many_partitions(kafka, name):
    value = b"compressible" * 20
    batch = pa.record_batch({"key": [b"%d" % index for index in range(10_000)], "value": [value] * 10_000})
    write_with_bounded_rss(kafka, kafka.create(name, 24), batch, 420, o={"kafka.compression.type": "zstd"})
    check_bounded_read(kafka, name, value, 4_200_000)


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_memory_is_bounded_on_2000_partitions(tmp_path, name, compression):
    """It has its own broker, since the shared one would load these partitions on each restart."""
    value = random.Random(1).randbytes(100) * 10
    batch = pa.record_batch({"partition": range(2000), "value": [value] * 2000})
    with Server("kafka", tmp_path, KAFKA2_PORT + 20).run_in_background() as server:
        kafka = Kafka(server)
        write_with_bounded_rss(kafka, kafka.create(name, 2000), batch, 500, o={"kafka.compression.type": compression})
        check_bounded_read(kafka, name, value, 1_000_000)
    shutil.rmtree(tmp_path / "data")


def test_a_row_may_exceed_the_buffer_memory(kafka, name):
    values = [b"before", random.Random(1).randbytes(35_000_000), b"after"]
    kafka.create(name, **{"max.message.bytes": "40000000"})
    assert "`kafka.max.request.size`" in write({"value": values[1:]}, kafka.url, "--topic", name, status=1)
    write({"value": values}, kafka.url, "--topic", name, o={"kafka.max.request.size": 40_000_000})
    assert [message.value() for message in kafka.receive(name)] == values


@pytest.mark.parametrize("stored_compression", ["uncompressed", "producer"])
def test_a_row_of_105_megabytes_is_read(kafka, name, stored_compression):
    """It is sent compressed, since the broker's `socket.request.max.bytes` is 100 MiB."""
    values = [b"before", random.Random(1).randbytes(1000) * 105_000, b"after"]
    kafka.create(name, **{"max.message.bytes": "110000000", "compression.type": stored_compression})
    kafka.send(name, values, kafka.producer(**{"compression.type": "zstd", "message.max.bytes": 110_000_000}))
    largest_size = max(batch.size for batch in list_stored_batches(kafka, name))
    assert (largest_size > 105_000_000) == (stored_compression == "uncompressed")
    assert get_column(read(kafka.url, "--topic", name), "value") == values
    options = {"kafka.receive.message.max.bytes": 50_000_000}
    assert "`kafka.receive.message.max.bytes`" in run_failing(
        "read", kafka.url, "--topic", name, "--to", "arrow", o=options
    )
    kafka.delete(name)


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_batches_shrink_to_a_small_max_message_bytes(any_kafka, name, compression):
    rng = random.Random(1)
    values = [rng.randbytes(rng.randrange(1500)) for _ in range(3000)]
    any_kafka.create(name, **{"max.message.bytes": "10000"})
    write({"value": values}, any_kafka.url, "--topic", name, o={"kafka.compression.type": compression})
    assert [message.value() for message in any_kafka.receive(name)] == values
    assert len(list_stored_batches(any_kafka, name)) < len(values) / 2


def test_quotas_slow_writes_and_reads_without_failing_them(kafka, java, name, monkeypatch):
    values = [b"%d" % index + bytes(1000) for index in range(2500)]
    java.call("set_quotas", kafka, {"client.id": name}, quotas={"producer_byte_rate": 1e6, "consumer_byte_rate": 1e6})
    kafka.create(name)
    monkeypatch.setenv("COLSTREAM_DEBUG", "1")
    options = {"kafka.client.id": name}
    write_log = write({"value": values}, kafka.url, "--topic", name, o=options | {"kafka.batch.size": 100_000})
    result = run("read", kafka.url, "--topic", name, "--to", "arrow", o=options)
    assert get_column(pa.ipc.open_stream(result.stdout).read_all(), "value") == values
    for log in write_log, result.stderr.decode():
        assert "throttles this client" in log
        assert "is retried" not in log


@pytest.mark.parametrize("is_recreated", [True, False])
def test_a_topic_that_is_deleted_during_a_read_is_an_error(any_kafka, name, is_recreated):
    old_value = b"old".ljust(100_000)
    any_kafka.send(any_kafka.create(name), [old_value] * 900)
    with start_command(
        "read", any_kafka.url, "--topic", name, "--to", "arrow", stdout=subprocess.PIPE, batchRows=10
    ) as process:
        batches = pa.ipc.open_stream(process.stdout)
        values = get_column(batches.read_next_batch(), "value")
        if is_recreated:
            any_kafka.send(recreate_topic(any_kafka, name), [b"new"] * 1000)
        else:
            any_kafka.delete(name)
        resume_time = time.monotonic()
        values += get_column(batches.read_all(), "value")
        assert process.wait() == 1
        assert time.monotonic() - resume_time < 15
        assert f"topic `{name}` partition 0" in (error := process.stderr.read().decode())
        assert "deleted or recreated" in error
    assert set(values) == {old_value}


def test_a_topic_that_is_recreated_under_a_stream_is_an_error(any_kafka, name):
    any_kafka.send(any_kafka.create(name), ["old"])
    with follow_rows(any_kafka.url, "--topic", name, o={"fetchOffset.retryIntervalMs": 10}) as (process, rows):
        assert next(rows)["offset"] == 0
        # The stream sees neither the missing topic nor a lower end offset.
        with suspend_process(process.pid):
            any_kafka.send(recreate_topic(any_kafka, name), ["new"] * 3)
        assert list(rows) == []
        assert process.wait() == 1
        assert "recreated" in process.stderr.read().decode()


@contextlib.contextmanager
def start_writer(kafka, topic, **options):
    """Runs `write`, and yields the process and a function that passes it one value. Closing `stdin` ends the input."""
    command = build_command("write", kafka.url, "--topic", topic, "-", **options)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        batches = pa.ipc.new_stream(process.stdin, pa.schema({"value": pa.string()}))
        try:
            yield process, lambda value: batches.write_batch(pa.record_batch({"value": [value]}))
        finally:
            process.kill()


@pytest.mark.slow
def test_a_topic_that_is_recreated_during_a_write_is_an_error(kafka, name):
    """Older brokers address a write by topic name, and store it in the new topic."""
    with start_writer(kafka, kafka.create(name)) as (process, write_value):
        write_value("old")
        wait_until(lambda: kafka.receive(name))
        recreate_topic(kafka, name)
        write_value("new")
        process.stdin.close()
        assert process.wait(30) == 1
        assert "was deleted while it was written" in process.stderr.read().decode()


def test_a_write_continues_after_retention_has_removed_its_records(any_kafka, name):
    """A broker may then have no state for the idempotent producer."""
    with start_writer(any_kafka, any_kafka.create(name)) as (process, write_value):
        write_value("old")
        wait_until(lambda: any_kafka.receive(name))
        any_kafka.delete_before(name, 1)
        write_value("new")
        process.stdin.close()
        assert process.wait(30) == 0, process.stderr.read().decode()
    assert select_fields(read_records(any_kafka, name), "offset", "value") == [(1, b"new")]


@contextlib.contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def get_cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(
    ("outage_seconds", "options"),
    [
        (4, {"kafka.request.timeout.ms": 1000, "kafka.socket.connection.setup.timeout.ms": 1000}),
        pytest.param(45, {}, marks=pytest.mark.slow),
    ],
)
def test_clients_are_idle_while_the_broker_is_suspended_and_then_resume(kafka, name, outage_seconds, options):
    """A stream, a bounded read and a write are in progress."""
    backlog_topic = kafka.create(name + "-backlog")
    kafka.send(backlog_topic, [bytes(100_000)] * 900)
    kafka.create(name)
    read_arguments = ("read", kafka.url, "--topic")
    read_options = {"stdout": subprocess.PIPE, "o": options}
    stream_arguments = ("--follow", "--to", "jsonl", "--limit", 3)
    with (
        ThreadPoolExecutor() as executor,
        start_command(*read_arguments, name, *stream_arguments, valueFormat="string", **read_options) as stream,
        start_command(*read_arguments, backlog_topic, "--to", "arrow", **read_options) as reader,
        start_writer(kafka, name, o=options) as (writer, write_value),
    ):
        write_value("before")
        assert json.loads(executor.submit(stream.stdout.readline).result(30))["value"] == "before"
        backlog_batches = pa.ipc.open_stream(reader.stdout)
        with suspend_process(kafka.server.get_pid()):
            write_value("during")
            backlog = executor.submit(backlog_batches.read_all)
            # The first second includes the output of the responses that the reader already has.
            time.sleep(1)
            processes = stream, reader, writer
            start_cpu_seconds = [get_cpu_seconds(process) for process in processes]
            time.sleep(outage_seconds - 1)
            for process, start_seconds in zip(processes, start_cpu_seconds, strict=True):
                assert process.poll() is None
                assert get_cpu_seconds(process) - start_seconds < 0.05 * outage_seconds
        write_value("after")
        writer.stdin.close()
        assert [process.wait(40) for process in processes] == [0, 0, 0]
        assert [json.loads(line)["value"] for line in stream.stdout] == ["during", "after"]
        assert get_column(backlog.result(), "offset") == list(range(900))
    assert [message.value() for message in kafka.receive(name)] == [b"before", b"during", b"after"]
