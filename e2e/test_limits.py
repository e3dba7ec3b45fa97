"""Malformed files and topics under a 1 GB memory limit, and writes to a full disk."""

import bz2
import io
import json
import lzma
import resource
import signal
import struct
import subprocess
import zlib
from functools import cache

import fastavro
import pulsar as official
import pyarrow as pa
import pytest
from harness import HERE, build_command, create_record_schema, run
from streams import read_directory_column

ORDERS = ["--schema", HERE.parent / "examples/orders.avsc"]


def run_with_rlimit(resource_id, max_value, *arguments, **options):
    def set_limits():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource_id, (max_value, max_value))

    result = subprocess.run(
        build_command(*arguments, **options), preexec_fn=set_limits, capture_output=True, timeout=60, check=False
    )
    assert result.returncode == 1, result.stderr.decode()[:500]
    return result.stderr.decode()


def encode_long(number):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, "long", number)
    return out.getvalue()


def add_length_prefix(message):
    return struct.pack(">i", len(message)) + message


def create_container(codec, block, count=1):
    header = b"".join(
        encode_long(len(entry)) + entry for entry in (b"avro.schema", b'"bytes"', b"avro.codec", codec.encode())
    )
    return (
        b"Obj\1"
        + encode_long(2)
        + header
        + encode_long(0)
        + bytes(16)
        + encode_long(count)
        + encode_long(len(block))
        + block
        + bytes(16)
    )


@cache
def create_compression_bomb(codec):
    """Returns data that decompresses to 2 GB or, if `codec` cannot repeat a block, to just over the limit."""
    zeros = bytes(16 << 20)
    if codec == "deflate":
        compressor = zlib.compressobj(wbits=-15)
        return (compressor.compress(zeros) + compressor.flush(zlib.Z_FULL_FLUSH)) * 128
    if codec == "zstandard":
        return pa.compress(zeros, "zstd", asbytes=True) * 128
    if codec == "snappy":
        return b"\xff\xff\xff\xff\x07" + bytes(9)
    return bz2.compress(zeros * 17) if codec == "bzip2" else lzma.compress(zeros * 17, preset=0)


def create_exponential_avro_schema():
    inner = create_record_schema([("a", "int")], "L0")
    for level in range(1, 60):
        inner = create_record_schema([("a", inner), ("b", f"L{level - 1}")], f"L{level}")
    return json.dumps(inner)


def create_exponential_json_schema():
    def create_level(n):
        return {"type": "object", "properties": {name: {"$ref": f"#/$defs/L{n - 1}"} for name in "ab"}}

    return json.dumps(
        {"$defs": {"L0": {"type": "integer"}} | {f"L{n}": create_level(n) for n in range(1, 60)}} | create_level(60)
    )


def create_exponential_combinator_schema(keyword):
    levels = {f"L{n}": {keyword: [{"$ref": f"#/$defs/L{n - 1}"}] * 2} for n in range(1, 60)}
    root = {"type": "object", "properties": {"a": {"$ref": "#/$defs/L59"}}}
    return json.dumps({"$defs": {"L0": {"type": "object", "properties": {"x": {"type": "integer"}}}} | levels} | root)


SCHEMAS = {
    "doubling.avsc": create_exponential_avro_schema(),
    "doubling.json": create_exponential_json_schema(),
    "doubling.proto": 'syntax = "proto3"; message L0 { int32 a = 1; }'
    + "".join(f"message L{n} {{ L{n - 1} a = 1; L{n - 1} b = 2; }}" for n in range(1, 60)),
    "doubling.yaml": "type: object\nx0: &a0 {type: integer}\n"
    + "".join(f"x{n}: &a{n} {{properties: {{a: *a{n - 1}, b: *a{n - 1}}}}}\n" for n in range(1, 60))
    + "properties: {a: *a59}",
    "deep.avsc": '{"type":"array","items":' * 100_000 + '"int"' + "}" * 100_000,
    "deep.json": '{"properties":{"a":' * 100_000 + "{}" + "}}" * 100_000,
    "deep.yaml": "type: object\nproperties: " + "{a: " * 100_000,
    "deep.proto": 'syntax = "proto3";' + "message M {" * 100_000 + "}" * 100_000,
    "deep-option.proto": 'syntax = "proto3"; option (a) = ' + "{a:" * 100_000 + "}" * 100_000 + ";",
    "fixed.avsc": json.dumps({"type": "fixed", "name": "F", "size": 2_000_000_000}),
}
RECURSIVE = 'syntax = "proto3"; message M { M m = 1; }'
GROUPS = b"\x13" * 100_000
FILES = {
    "length": ('"bytes"', b"\x7f\xff\xff\xf0abc"),
    "bytes": ('"bytes"', add_length_prefix(encode_long(1 << 40))),
    "items": ('{"type":"array","items":"long"}', add_length_prefix(encode_long(1 << 40))),
    "empty items": ('{"type":"array","items":"null"}', add_length_prefix(encode_long(1 << 60))),
    "null fixeds": (
        json.dumps({"type": "array", "items": ["null", {"type": "fixed", "name": "F", "size": 16_000_000}]}),
        add_length_prefix(encode_long(1000) + bytes(1001)),
    ),
    "deep Avro": (
        json.dumps(create_record_schema([("next", ["null", "N"])], "N")),
        add_length_prefix(b"\2" * 1_000_000),
    ),
    "deep JSON": ('{"type":"object","properties":{"a":{}}}', add_length_prefix(b'{"a":' + b"[" * 1_000_000)),
    "Protobuf length": (RECURSIVE, add_length_prefix(b"\x0a\xff\xff\xff\xff\x07")),
    "Protobuf groups": (RECURSIVE, add_length_prefix(GROUPS)),
}


def assert_rejected(*arguments):
    error = run_with_rlimit(resource.RLIMIT_AS, 1 << 30, *arguments)
    assert "alloc" not in error and "out of memory" not in error and "panic" not in error, error
    return error


@pytest.mark.parametrize("file", SCHEMAS)
def test_oversized_schemas_are_rejected(tmp_path, file):
    (tmp_path / file).write_text(SCHEMAS[file])
    error = assert_rejected("schema", "--schema", tmp_path / file)
    # The YAML parser calls its size and depth limits a budget.
    assert ("budget breached" if file.endswith(".yaml") else "than the limit") in error


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_exponential_combinators_terminate(tmp_path, keyword):
    (tmp_path / "schema.json").write_text(create_exponential_combinator_schema(keyword))
    result = subprocess.run(build_command("schema", "--schema", tmp_path / "schema.json"), timeout=20, check=False)
    assert result.returncode in (0, 1)


@pytest.mark.parametrize("case", FILES)
def test_malformed_messages_are_rejected(tmp_path, case):
    (tmp_path / "schema").write_text(FILES[case][0])
    (tmp_path / "messages").write_bytes(FILES[case][1])
    assert "message 0" in assert_rejected("decode", tmp_path / "messages", "--schema", tmp_path / "schema")


@pytest.mark.parametrize("codec", ["deflate", "zstandard", "snappy", "bzip2", "xz"])
def test_bombs_in_a_container(tmp_path, codec):
    (tmp_path / "bomb.avro").write_bytes(create_container(codec, create_compression_bomb(codec)))
    assert "more than the limit" in assert_rejected("decode", tmp_path / "bomb.avro")


@pytest.mark.parametrize("codec", ["LZ4", "ZLib", "ZSTD"])
def test_bombs_in_a_pulsar_topic(pulsar, name, codec):
    """Snappy is omitted, because its output for this payload exceeds the broker's message size limit."""
    pulsar.send(name, [bytes(513 << 20)], compression_type=getattr(official.CompressionType, codec))
    error = assert_rejected("read", pulsar.url, "--topic", name)
    assert name in error and "exceeds the limit of 536870912" in error


def test_a_bomb_in_a_kafka_topic(kafka, name):
    producer = kafka.producer(**{"compression.type": "zstd", "message.max.bytes": 400 << 20})
    kafka.send(kafka.create(name), [bytes(257 << 20)], producer)
    assert "cannot be read" in assert_rejected("read", kafka.url, "--topic", name)


def test_huge_counts_in_a_container(tmp_path):
    (tmp_path / "count.avro").write_bytes(create_container("null", b"\0", 1 << 60))
    assert "is invalid for a block" in assert_rejected("decode", tmp_path / "count.avro")


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv", "jsonl"])
def test_a_full_disk_leaves_no_file(tmp_path, format):
    messages = tmp_path / "messages"
    messages.write_bytes((HERE.parent / "examples/orders.bin").read_bytes() * 100)
    error = run_with_rlimit(
        resource.RLIMIT_FSIZE, 500, "decode", messages, *ORDERS, "--out", tmp_path / f"rows.{format}"
    )
    assert ("too large" in error, list(tmp_path.iterdir())) == (True, [messages])


def test_a_full_disk_does_not_advance_the_checkpoint(kafka, name, tmp_path):
    values = [bytes([number]) * 9 + name.encode() for number in range(256)]
    kafka.send(kafka.create(name), values)
    arguments = ["read", kafka.url, "--topic", name, "--checkpoint", tmp_path / "checkpoint", "--out", tmp_path / "out"]
    assert "too large" in run_with_rlimit(resource.RLIMIT_FSIZE, 3000, *arguments)
    assert list((tmp_path / "out").glob("*.parquet")) == []
    run(*arguments)
    assert read_directory_column(tmp_path / "out", "value") == values
