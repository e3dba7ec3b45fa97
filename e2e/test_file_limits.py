"""Row files at the extremes of depth and width, and types that Spark does not read."""

import json
import struct
import subprocess
import sys

import pyarrow.parquet
import pytest
from harness import build_command, create_record_schema, run, run_failing


def write_messages(directory, schema, messages):
    """Returns the arguments of `decode` for these messages."""
    (directory / "s.avsc").write_text(json.dumps(schema))
    (directory / "m.bin").write_bytes(b"".join(struct.pack(">i", len(message)) + message for message in messages))
    return ["decode", directory / "m.bin", "--schema", directory / "s.avsc"]


def create_nested_schema(level_count):
    schema = {"type": "long", "logicalType": "duration-micros"}
    for level in range(level_count):
        schema = create_record_schema([("n", schema)], f"N{level}")
    return schema


@pytest.mark.parametrize("name", ["rows.arrow", "rows.parquet"])
@pytest.mark.parametrize("level_count", [70, 190])
def test_deep_rows_are_read_back(tmp_path, name, level_count):
    run(*write_messages(tmp_path, create_nested_schema(level_count), [b"\2", b"\4"]), "--out", tmp_path / name)
    assert run("encode", tmp_path / name, "--out", "-").stdout == (tmp_path / "m.bin").read_bytes()


def test_a_stream_that_is_too_deep_to_read_is_not_written(tmp_path):
    stream = run(*write_messages(tmp_path, create_nested_schema(60), [b"\2"]), "--to", "arrow").stdout
    assert run("encode", "-", "--out", "-", stdin=stream).stdout == b"\0\0\0\1\2"
    assert "nest deeper" in run_failing(*write_messages(tmp_path, create_nested_schema(70), [b"\2"]), "--to", "arrow")


def test_rows_with_no_columns_are_kept_or_rejected(tmp_path):
    arguments = write_messages(tmp_path, create_record_schema([]), [b""] * 3)
    for name in ("rows.arrow", "rows.jsonl"):
        run(*arguments, "--out", tmp_path / name)
        assert run("encode", tmp_path / name, *arguments[2:], "--out", "-").stdout == bytes(12)
    for name in ("rows.csv", "rows.parquet"):
        assert "no columns" in run_failing(*arguments, "--out", tmp_path / name)
        assert not (tmp_path / name).exists()


def test_wide_parquet_takes_memory_in_proportion(tmp_path):
    schema = create_record_schema([(f"c{index}", "long") for index in range(20_000)])
    command = build_command(*write_messages(tmp_path, schema, [bytes(20_000)] * 3), "--out", tmp_path / "rows.parquet")
    # The peak of a direct child would include the memory of this process before `exec`.
    measure = "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); print(status, usage.ru_maxrss)"
    status, peak_kilobytes = map(int, subprocess.check_output([sys.executable, "-c", measure, *command]).split())
    assert status == 0
    assert peak_kilobytes < 250_000
    assert pyarrow.parquet.read_metadata(tmp_path / "rows.parquet").num_rows == 3


def test_zero_sized_items_are_limited_by_the_message_size(tmp_path):
    schema = create_record_schema([("v", {"type": "array", "items": "null"})])
    arguments = write_messages(tmp_path, schema, [b"\x80\x89\x7a\0"] * 3000)
    assert "1024 for each byte" in run_failing(*arguments, "--out", tmp_path / "rows.parquet")
    run(*write_messages(tmp_path, schema, [b"\xd0\x0f\0"]), "--out", tmp_path / "rows.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "rows.parquet")["v"].to_pylist() == [[None] * 1000]


def test_parquet_that_spark_does_not_read_has_a_notice(tmp_path):
    def decode(logical_type, name):
        schema = create_record_schema([("at", {"type": "long", "logicalType": logical_type})])
        return run(*write_messages(tmp_path, schema, [b"\2"]), "--out", tmp_path / name).stderr.decode()

    assert "`at` has nanosecond timestamps" in decode("timestamp-nanos", "rows.parquet")
    assert decode("timestamp-micros", "rows.parquet") == decode("timestamp-nanos", "rows.arrow") == ""
