"""The Python package against the real brokers."""

import contextlib
import datetime
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pytest
from harness import Relay, create_record_schema, get_column
from kafka_support import BEHIND_RELAY, RELAY

import colstream


class FlatBroker:
    """Wraps a broker with the options for typed rows in the flat layout."""

    def __init__(self, broker, options):
        self.broker, self.url, self.options = broker, broker.url, options

    def write(self, data, topic):
        return colstream.write(data, self.url, topic, **self.options)

    def read(self, topic, **options):
        return colstream.read(self.url, topic, **self.options, **options)

    def stream(self, topic, **options):
        return colstream.stream(self.url, topic, **self.options, **options)


@pytest.fixture(params=["kafka", "pulsar"])
def broker(request, name):
    broker = request.getfixturevalue(request.param)
    broker.create(name)
    return FlatBroker(
        broker, {"layout": "flat", **request.getfixturevalue("registry").o} if request.param == "kafka" else {}
    )


def create_rows(*ids):
    return {"id": ids, "note": [f"n{id}" for id in ids]}


def collect_ids(batches):
    return [id for batch in batches for id in get_column(pa.table(batch), "id")]


def test_each_library_writes_and_reads(broker, name):
    arrow = pa.table(create_rows(0, 1, 2)).slice(1)
    sources = [arrow, polars.DataFrame(create_rows(3)), duckdb.sql("SELECT 4 AS id, 'n4' AS note"), create_rows(5)]
    assert [broker.write(source, name) for source in sources] == [2, 1, 1, 1]
    reader = broker.read(name, columns=["id", "note"])
    broker.write(create_rows(6), name)
    expected = [{"id": id, "note": f"n{id}"} for id in range(1, 6)]
    assert pa.table(reader).to_pylist() == reader.read_all().to_pylist() == expected
    assert polars.DataFrame(reader).to_dicts() == [row for batch in reader for row in batch.to_pylist()] == expected
    assert duckdb.sql("SELECT sum(id) FROM reader").fetchall() == [(15,)]
    all_columns = broker.read(name)
    assert (
        polars.DataFrame(all_columns).shape == duckdb.sql("FROM all_columns").pl().shape == (6, len(all_columns.schema))
    )
    assert name in " ".join(colstream.topics(broker.url))


def test_a_reader_is_written_to_another_topic(broker, name):
    broker.write({**create_rows(1, 2), "__key": ["a", "b"]}, name)
    assert broker.write(broker.read(name), broker.broker.create(name + "-copy")) == 2
    assert get_column(broker.read([name, name + "-copy"]).read_all(), "__key") == [b"a", b"b"] * 2


def test_time_bounds_accept_datetimes_and_timedeltas(broker, name):
    broker.write(create_rows(1), name)
    time.sleep(0.05)
    middle = datetime.datetime.now(datetime.UTC)
    time.sleep(0.05)
    broker.write(create_rows(2), name)
    assert (collect_ids(broker.read(name, until=middle)), collect_ids(broker.read(name, since=middle))) == ([1], [2])
    assert collect_ids(broker.read(name, since=datetime.timedelta(hours=1))) == [1, 2]
    with pytest.raises(colstream.OptionError, match="with its zone"):
        broker.read(name, since=middle.replace(tzinfo=None))


def test_a_stream_resumes_after_its_last_commit(broker, name, tmp_path):
    def stream():
        return broker.stream(name, checkpoint=tmp_path, available_now=True, startingOffsets="earliest")

    broker.write(create_rows(1, 2), name)
    uncommitted = list(stream())
    redelivered = list(stream())
    assert collect_ids(uncommitted) == collect_ids(redelivered) == [1, 2]
    with pytest.raises(colstream.CheckpointError, match="a newer stream has opened this checkpoint"):
        uncommitted[-1].commit()
    redelivered[-1].commit()
    with broker.stream(name, checkpoint=tmp_path) as live:
        assert (live.poll(0.1), live.finished) == (None, False)
        with pytest.raises(colstream.CheckpointError, match="another stream"):
            stream()
        broker.write(create_rows(3), name)
        batch = next(live)
        assert (polars.DataFrame(batch)["id"].to_list(), batch.num_rows, list(batch.lag.values())) == ([3], 1, [0])
        batch.commit()
    assert (live.finished, list(stream())) == (True, [])


def test_subscriptions_are_listed_and_released(pulsar, name, tmp_path):
    for directory in "ab":
        colstream.stream(
            pulsar.url, pulsar.create(name) if directory == "a" else name, checkpoint=tmp_path / directory
        ).close()
    subscriptions = colstream.subscriptions(pulsar.url, name, options={"admin.url": pulsar.admin_url})
    [first] = colstream.release(pulsar.url, tmp_path / "a")
    [other] = set(subscriptions) - {first}
    assert colstream.release(pulsar.url, topic=name, subscription=other) == [other]
    assert pulsar.list_subscriptions(name) == []


def test_errors_are_typed(kafka, name, caplog):
    with pytest.raises(colstream.NotFoundError):
        colstream.read(kafka.url, name)
    with socket.socket() as unused, pytest.raises(ConnectionError):
        unused.bind(("127.0.0.1", 0))
        colstream.topics(f"pulsar://127.0.0.1:{unused.getsockname()[1]}", **{"pulsar.client.operationTimeoutMs": 200})
    kafka.send(kafka.create(name), [b"\2", b"\x80"])
    schema = create_record_schema([("a", "int")])
    reader = colstream.read(kafka.url, name, valueSchema=schema)
    with pytest.raises(colstream.BadMessageError, match="offset 1") as raised:
        reader.read_all()
    assert (raised.value.topic, raised.value.partition, raised.value.position) == (name, 0, 1)
    with pytest.raises(pa.ArrowInvalid, match="BadMessageError.*offset 1"):
        pa.table(reader)
    with pytest.raises(colstream.BadRowError) as raised:
        colstream.write({"value": [{"a": 1}, {"a": 1 << 40}]}, kafka.url, name, valueSchema=schema)
    assert (raised.value.index, raised.value.acknowledged) == (1, 0)
    lenient_reader = colstream.read(kafka.url, name, valueSchema=schema, mode="DROPMALFORMED")
    assert (pa.table(lenient_reader).num_rows, lenient_reader.dropped) == (1, 1)
    kafka.delete_before(name, 1)
    with pytest.raises(colstream.DataLossError):
        colstream.read(kafka.url, name, startingOffsets={name: {0: 0}})
    colstream.read(kafka.url, name, startingOffsets={name: {0: 0}}, failOnDataLoss=False)
    assert [(entry.levelno, "offsets 0 to 0" in entry.message) for entry in caplog.records] == [(logging.WARNING, True)]


def test_a_checkpoint_url_is_rejected(pulsar, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pulsar.create(name)
    for url in "hdfs://lake/c", Path("hdfs://lake/c"):
        with pytest.raises(colstream.OptionError, match="is a URL"):
            colstream.stream(pulsar.url, name, checkpoint=url)
        with pytest.raises(colstream.OptionError, match="is a URL"):
            colstream.release(pulsar.url, url)
        with pytest.raises(colstream.OptionError, match="is a URL"):
            colstream.spark.start_options(url)
    assert list(tmp_path.iterdir()) == []


def run_program(broker, topic, checkpoint, program):
    """Runs `program` in a separate interpreter with a timeout, so that a hang fails the test."""
    header = f"""
import colstream, multiprocessing, os, signal, sys, threading
url, topic, checkpoint, options = {(broker.url, topic, str(checkpoint), broker.options)!r}
def open_stream():
    return colstream.stream(url, topic, checkpoint=checkpoint, startingOffsets="earliest", **options)
"""
    subprocess.run([sys.executable, "-c", header + program], timeout=40, check=True)


def test_a_forked_child_reads_or_raises(broker, name, tmp_path):
    broker.write(create_rows(1, 2), name)
    program = """
reader, stream = colstream.read(url, topic, **options), open_stream()
batch, iterator = next(stream), iter(reader)
next(iterator)
if not (child := os.fork()):
    signal.alarm(20)
    assert reader.read_all().num_rows == batch.read_all().num_rows == 2
    for call in lambda: next(stream), lambda: next(iterator), batch.commit, open_stream:
        try:
            call()
        except colstream.Error as error:
            assert "forked child" in str(error) or "another stream" in str(error), error
        else:
            sys.exit("an inherited object was used")
    stream.close()
    del reader, stream, batch, iterator, call
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0
batch.commit()
colstream.write({"id": [3], "note": ["n3"]}, url, topic, **options)
assert next(stream).num_rows == 1
"""
    run_program(broker, name, tmp_path, program)


def test_a_fork_pool_does_not_keep_the_checkpoint_locked(broker, name, tmp_path):
    program = """
stream = open_stream()
with multiprocessing.get_context("fork").Pool(1):
    stream.close()
    open_stream().close()
"""
    run_program(broker, name, tmp_path, program)


@pytest.mark.parametrize(
    "closer",
    [
        "threading.Timer(0.3, stream.close).start()",
        "signal.signal(signal.SIGALRM, lambda *_: stream.close()); signal.setitimer(signal.ITIMER_REAL, 0.3)",
    ],
    ids=["thread", "signal"],
)
def test_close_ends_a_waiting_iteration(broker, name, tmp_path, closer):
    program = f"""
stream = open_stream()
{closer}
assert (list(stream), stream.finished) == ([], True)
open_stream().close()
"""
    run_program(broker, name, tmp_path, program)


def test_other_threads_run_while_a_stream_waits(kafka, name):
    with colstream.stream(kafka.url, kafka.create(name)) as stream:
        threading.Timer(0.2, kafka.send, [name, [b"a"]]).start()
        assert stream.poll(20).num_rows == 1


@pytest.mark.parametrize(
    "call",
    [
        "next(colstream.stream(url, topic))",
        "reader.read_all()",
        "pyarrow.table(reader)",
        "polars.DataFrame(reader)",
        "colstream.write({'value': ['a']}, url, topic)",
    ],
)
def test_ctrl_c_interrupts_a_blocking_call(kafka, name, call):
    kafka.send(kafka.create(name), [b"a"])
    program = f"""
import colstream, polars, pyarrow, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
url, topic = "kafka://127.0.0.1:{RELAY}", "{name}"
reader = colstream.read(url, topic)
print(flush=True)
input()
try:
    try:
        {call}
    finally:
        print(end="")
except KeyboardInterrupt:
    sys.exit(7)
"""
    relay = Relay(RELAY, BEHIND_RELAY)
    with (
        contextlib.closing(relay),
        subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(process.kill)
        process.stdout.readline()
        unresponsive = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        relay.target = unresponsive.getsockname()[1]
        relay.disconnect()
        process.stdin.write(b"\n")
        process.stdin.flush()
        time.sleep(0.7)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 7
