"""The command's paths, pipes, signals and output directories."""

import contextlib
import io
import json
import os
import select
import shutil
import signal
import subprocess
import time

import fastavro
import pyarrow as pa
import pytest
from harness import (
    HERE,
    build_command,
    create_record_schema,
    get_column,
    read,
    run,
    run_failing,
    start_command,
    terminate,
    to_ipc_stream,
    wait_until,
)
from streams import read_directory_column

ORDERS = HERE.parent / "examples/orders"
ID_SCHEMA = create_record_schema([("id", "long")])


@contextlib.contextmanager
def start_with_pipe(*arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(build_command(*arguments, **options), bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, expected):
    """Reads standard output until it ends with `expected`, while standard input stays open."""
    output, deadline = b"", time.monotonic() + 10
    while not output.endswith(expected):
        assert select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0], output
        chunk = os.read(process.stdout.fileno(), 1 << 16)
        assert chunk, process.stderr.read()
        output += chunk


def wait_for_ids(broker, topic, expected, **options):
    def read_ids():
        lines = run("read", broker.url, "--topic", topic, "--to", "jsonl", **options).stdout.splitlines()
        # Pulsar stores a single column with no schema as a primitive, which reads as `value`.
        return [row.get("id", row.get("value")) for row in map(json.loads, lines)]

    wait_until(lambda: read_ids() == expected, 15)


@pytest.mark.parametrize("url", ["s3://user:hunter2@lake/x.jsonl", "file:///tmp/x.jsonl", "dbfs:/lake/x.jsonl"])
def test_a_url_is_never_a_local_path(kafka, name, tmp_path, url):
    read_arguments = ["read", kafka.url, "--topic", kafka.create(name)]
    decode_arguments = ["decode", f"{ORDERS}.jsonl"]
    for arguments in [
        [*read_arguments, "--checkpoint", "checkpoint", "--out", url.removesuffix(".jsonl")],
        [*read_arguments, "--checkpoint", url, "--out", "out"],
        [*read_arguments, "--out", url],
        [*decode_arguments, "--out", url],
        [*decode_arguments, "--schema", url],
        [*decode_arguments, "--schema", f"1={url}"],
        [*decode_arguments, "--reader-schema", url],
        [*decode_arguments, "--schema", f"{ORDERS}.avsc", "-I", url],
        [*decode_arguments, "--options", url],
        ["decode", url],
        ["encode", f"{ORDERS}.jsonl", "--out", url],
        ["encode", f"{ORDERS}.jsonl", "--out", "out", "--schema-out", url],
        ["write", kafka.url, "--topic", name, url],
    ]:
        result = subprocess.run(
            build_command(*arguments), cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False
        )
        assert result.returncode != 0, arguments
        assert "is a URL" in result.stderr, arguments
        assert "hunter2" not in result.stderr
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("action", ["decode", "encode"])
def test_a_signal_leaves_no_temporary_file(tmp_path, action, signal_number):
    container = io.BytesIO()
    fastavro.writer(container, ID_SCHEMA, [{"id": 1}] * 100, sync_interval=1)
    flags = [] if action == "decode" else ["--schema-out", tmp_path / "schema.avsc"]
    with start_with_pipe(action, "-", *flags, "--out", tmp_path / "out.jsonl") as process:
        process.stdin.write(container.getvalue() if action == "decode" else to_ipc_stream(pa.table({"id": [1]}))[:-8])
        wait_until(lambda: list(tmp_path.iterdir()))
        process.send_signal(signal_number)
        # Ctrl-C ends the producer too.
        process.stdin.close()
        assert process.wait(10) == -signal_number
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("has_schema", [False, True])
@pytest.mark.parametrize("row_format", ["jsonl", "csv"])
def test_write_sends_the_rows_of_a_slow_pipe(broker, name, tmp_path, row_format, has_schema):
    (tmp_path / "id.avsc").write_text(json.dumps(ID_SCHEMA))
    options = {"layout": "flat", "valueFormat": "json"} if broker.url.startswith("kafka") else {}
    flags = ["--from", row_format, *(["--format", "json", "--schema", tmp_path / "id.avsc"] if has_schema else [])]
    # The second chunk ends inside a row.
    chunks = (
        [b'{"id":1}\n', b'{"id":2}\n{"id":3', b"4}\n"] if row_format == "jsonl" else [b"id\n1\n", b'2\n"3', b'4"\n']
    )
    with start_with_pipe("write", broker.url, "--topic", broker.create(name), "-", *flags, **options) as process:
        for chunk, expected in zip(chunks, [[1], [1, 2]], strict=False):
            process.stdin.write(chunk)
            wait_for_ids(broker, name, expected, **options)
        process.stdin.write(chunks[2])
        terminate(process)
        assert b"wrote 3 rows" in process.stderr.read()
    wait_for_ids(broker, name, [1, 2, 34], **options)


def test_write_flushes_an_arrow_pipe_on_a_signal(broker, name):
    with start_with_pipe("write", broker.url, "--topic", broker.create(name), "-") as process:
        with pa.ipc.new_stream(process.stdin, pa.schema({"value": pa.binary()})) as writer:
            writer.write_table(pa.table({"value": [b"a"]}))
            wait_until(lambda: read(broker.url, "--topic", name).num_rows, 15)
            writer.write_table(pa.table({"value": [b"b"]}))
        terminate(process)
    assert get_column(read(broker.url, "--topic", name), "value") == [b"a", b"b"]


@pytest.mark.parametrize(
    ("row_format", "chunks"),
    [("jsonl", [b'{"id":1}\n', b'{"id":2.5}\n', b'{"id":3']), ("csv", [b"id\n1\n", b"2.5\n", b"3"])],
)
def test_write_widens_inferred_types_and_sends_no_truncated_row(kafka, name, row_format, chunks):
    options = {"layout": "flat", "valueFormat": "json"}
    with start_with_pipe(
        "write", kafka.url, "--topic", kafka.create(name), "-", "--from", row_format, **options
    ) as process:
        for chunk, expected in zip(chunks, [[1], [1, 2.5]], strict=False):
            process.stdin.write(chunk)
            wait_for_ids(kafka, name, expected, **options)
        process.stdin.write(chunks[2])
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert process.wait(20) == 1
        assert b"(2 rows were acknowledged)" in process.stderr.read()
    assert [json.loads(message.value())["id"] for message in kafka.receive(name)] == [1, 2.5]


def test_encode_and_decode_emit_rows_of_a_slow_pipe_immediately(tmp_path):
    schema = ["--schema", tmp_path / "id.avsc"]
    schema[1].write_text(json.dumps(ID_SCHEMA))
    container = io.BytesIO()
    fastavro.writer(container, ID_SCHEMA, [{"id": 1}])
    encode_arguments, decode_arguments = ["encode", "-", "--out", "-"], ["decode", "-", "--to", "jsonl"]
    for arguments, exchanges in [
        ([*encode_arguments, "--from", "csv", *schema], [(b"id\r\n1\r", b"\0\0\0\1\2"), (b"\n2\r\n", b"\0\0\0\1\4")]),
        (
            [*encode_arguments, "--from", "jsonl", "--format", "json"],
            [(b'{"a":1}\n', b":1}"), (b'{"a":2,"b":3}\n', b":3}")],
        ),
        ([*decode_arguments, *schema], [(b"\0\0\0\1\2\0\0", b'{"id":1}\n'), (b"\0\1\4", b'{"id":2}\n')]),
        ([*decode_arguments, "--format", "json"], [(b'{"a":1}\n', b'{"a":1}\n'), (b'{"a":1.5}\n', b'{"a":1.5}\n')]),
        (decode_arguments, [(container.getvalue(), b'{"id":1}\n')]),
    ]:
        with start_with_pipe(*arguments) as process:
            for chunk, expected in exchanges:
                process.stdin.write(chunk)
                read_until(process, expected)
            process.stdin.close()
            assert (process.wait(10), process.stdout.read()) == (0, b"")


def test_a_key_is_base64_only_with_every_metadata_column(broker, name):
    is_kafka = broker.url.startswith("kafka")
    options = {"layout": "flat"} if is_kafka else {}
    write_arguments = ["write", broker.url, "--topic", broker.create(name), "-", "--from", "jsonl"]
    run(*write_arguments, stdin=b'{"__key":"user","value":"a b"}', **options)
    printed = json.loads(run("read", broker.url, "--topic", name, "--to", "jsonl", **options).stdout)
    for missing in [key for key in printed if key not in ("value", "__key")]:
        row = {key: value for key, value in printed.items() if key != missing} | {"__key": "user", "value": "a b"}
        if missing != "__offset":
            assert "`jsonBytes`" in run_failing(*write_arguments, stdin=json.dumps(row).encode(), **options), missing
    run(*write_arguments, stdin=b'{"__key":"user","__offset":5,"value":"a b"}', jsonBytes="text", **options)
    # The encoding is decided for each row, by its own columns.
    rows = [printed | {"value": "a b"}, {"__key": "user", "value": "a b"}]
    run(*write_arguments, stdin="\n".join(map(json.dumps, rows)).encode(), **options)
    assert get_column(read(broker.url, "--topic", name, **options), "__key") == [b"user"] * 4


@pytest.mark.parametrize(
    ("row_format", "text"),
    [("jsonl", b'{"key":"user","offset":5,"value":"a b"}'), ("csv", b"key,offset,value\nuser,5,a b")],
)
def test_a_key_with_only_an_offset_is_ambiguous_in_sparks_layout(kafka, name, row_format, text):
    assert "`jsonBytes`" in run_failing(
        "write", kafka.url, "--topic", kafka.create(name), "-", "--from", row_format, stdin=text
    )


class DirectoryJobs:
    """Checkpointed reads into one output directory."""

    def __init__(self, broker, directory):
        self.broker, self.directory, self.out = broker, directory, directory / "out"

    def build_arguments(self, checkpoint, topic):
        return [
            "read",
            self.broker.url,
            "--topic",
            topic,
            "--checkpoint",
            self.directory / checkpoint,
            "--out",
            self.out,
        ]

    def read_values(self):
        return sorted(read_directory_column(self.out, "value"))

    def list_staged_files(self):
        return list(self.out.glob(".staging/*"))


@pytest.fixture
def jobs(broker, tmp_path):
    return DirectoryJobs(broker, tmp_path)


def test_a_partition_in_a_directory_belongs_to_one_checkpoint(jobs, name):
    first, second = (jobs.build_arguments(checkpoint, name) for checkpoint in "ab")
    jobs.broker.create(name)
    run(*first)
    assert "another checkpoint" in run_failing(*second)
    jobs.broker.send(name, [b"1"])
    with start_command(*first, "--follow") as process:
        staged = wait_until(jobs.list_staged_files)
        assert "another checkpoint" in run_failing(*second)
        shutil.copytree(jobs.directory / "a", jobs.directory / "copy")
        assert "a copy of this checkpoint" in run_failing(*jobs.build_arguments("copy", name))
        assert jobs.list_staged_files() == staged
        terminate(process)
    assert jobs.read_values() == [b"1"]
    # Deleting the checkpoint and its files starts over.
    shutil.rmtree(jobs.directory / "a")
    assert "another checkpoint" in run_failing(*second)
    for file in jobs.out.glob("*.parquet"):
        file.unlink()
    run(*second)
    assert jobs.read_values() == [b"1"]


def test_jobs_on_other_partitions_share_a_directory(jobs, name):
    for topic in "ab":
        jobs.broker.send(jobs.broker.create(name + topic), [topic.encode()])
    with start_command(*jobs.build_arguments("a", name + "a"), "--follow") as process:
        wait_until(jobs.list_staged_files)
        run(*jobs.build_arguments("b", name + "b"))
        terminate(process)
    for topic in "ab":
        run(*jobs.build_arguments(topic, name + topic))
    assert jobs.read_values() == [b"a", b"b"]


def test_a_directory_without_claims_resumes(jobs, name):
    jobs.broker.send(jobs.broker.create(name), [b"1"])
    run(*jobs.build_arguments("a", name))
    shutil.rmtree(jobs.out / "_claims")
    # The writer was killed between its commit and the rename.
    [file] = jobs.out.glob("*.parquet")
    (jobs.out / ".staging").mkdir()
    file.rename(jobs.out / ".staging" / f"{file.name}.staged")
    assert "is not recorded in the checkpoint" in run_failing(*jobs.build_arguments("b", name))
    jobs.broker.send(name, [b"2"])
    run(*jobs.build_arguments("a", name))
    assert jobs.read_values() == [b"1", b"2"]
