"""Outer framings, other registries' options and errors, and primitive formats, on real brokers."""

import contextlib
import gzip
import io
import itertools
import json
import struct
import urllib.error
import urllib.request
import uuid

import fastavro
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from harness import create_record_schema, get_column, read, run, run_failing, serve_http, write
from kafka_support import avro
from mock_glue import CREDENTIALS, serve_glue

V1 = create_record_schema([("id", "long")])
V2 = create_record_schema([("id", "long"), ("note", "string", "")])
APICURIO_URL = "http://127.0.0.1:18081/apis/registry/v2"
FIRST_ID, SECOND_ID = uuid.UUID(int=9), uuid.UUID(int=2)


def create_container(schema, rows, codec="deflate"):
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, rows, codec=codec)
    return buffer.getvalue()


def create_topic(kafka, name, messages):
    kafka.send(kafka.create(name), messages)
    return [kafka.url, "--topic", name]


def create_artifact(name, schema, artifact_type="AVRO", references=()):
    """Adds a version to an artifact in Apicurio, and returns its metadata."""
    request = urllib.request.Request(
        f"{APICURIO_URL}/groups/default/artifacts?ifExists=UPDATE",
        json.dumps({"content": json.dumps(schema), "references": references}).encode(),
        {
            "Content-Type": "application/create.extended+json",
            "X-Registry-ArtifactId": name,
            "X-Registry-ArtifactType": artifact_type,
        },
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def add_glue_prefix(version, body):
    return b"\3\0" + uuid.UUID(version["SchemaVersionId"]).bytes + body


def test_compressed_json_is_inferred_on_both_brokers(kafka, pulsar, name):
    rows = [{"id": index, "note": "x" * index} for index in range(3)]
    messages = [gzip.compress(json.dumps(row).encode()) for row in rows]
    pulsar.send(name, messages)
    for source in create_topic(kafka, name, messages), [pulsar.url, "--topic", name]:
        options = {"valueFormat": "json", "columns": "id,note"} | ({"layout": "flat"} if "kafka" in source[0] else {})
        assert read(*source, framing="gzip", o=options).to_pylist() == rows
        assert get_column(read(*source, framing="gzip", valueFormat="string"), "value") == list(map(json.dumps, rows))
        assert "set `framing` to `gzip`" in run_failing("read", *source, valueFormat="json")


def test_a_batch_that_decompresses_to_many_megabytes_is_divided(kafka, name):
    messages = [{"key": str(index), "value": gzip.compress(bytes([index]) * (3 << 20), 1)} for index in range(8)]
    source = create_topic(kafka, name, messages)
    table = read(*source, framing="gzip")
    assert [(row["key"], row["offset"], row["value"][-1]) for row in table.to_pylist()] == [
        (str(index).encode(), index, index) for index in range(8)
    ]
    error = run_failing("read", *source, framing="gzip", maxDecompressedBytes=1 << 20)
    assert "offset 0" in error and "limit of 1048576 bytes (`maxDecompressedBytes`)" in error


def test_each_value_of_a_container_is_a_row_with_the_metadata_of_its_message(kafka, pulsar, name):
    values = [
        create_container(V1, [{"id": 0}, {"id": 1}]),
        create_container(V1, []),
        b"Obj\1 malformed",
        create_container(V2, [{"id": 2, "note": "n"}], "snappy"),
    ]
    messages = [{"key": str(index), "value": value, "headers": {"h": str(index)}} for index, value in enumerate(values)]
    source = create_topic(kafka, name, messages)
    options = {"framing": "avro-container", "mode": "PERMISSIVE"}
    rows = read(*source, includeHeaders="true", o=options).to_pylist()
    expected = [{"id": 0, "note": ""}, {"id": 1, "note": ""}, None, {"id": 2, "note": "n"}]
    assert [row["value"] for row in rows] == expected
    assert [(row["offset"], int(row["key"]), int(row["headers"][0]["value"])) for row in rows] == [
        (offset,) * 3 for offset in (0, 0, 2, 3)
    ]
    assert rows[2]["__error"]["payload"] == values[2]
    assert get_column(read(*source, columns="offset", o=options), "offset") == [0, 0, 2, 3]
    assert read(*source, limit=1, o=options).num_rows == 1
    assert "offset 2" in run_failing("read", *source, framing="avro-container")
    pulsar.send(name, values)
    assert get_column(read(pulsar.url, "--topic", name, o=options), "id") == [0, 1, None, 2]


def test_a_checkpoint_never_divides_a_message(kafka, name, tmp_path):
    def create_message(ids):
        return b"".join(struct.pack(">I", len(body)) + body for body in (avro(V1, {"id": id}) for id in ids))

    malformed = create_message(range(100, 110)) + b"\0\0\0\1\x80"
    source = create_topic(kafka, name, [create_message(range(10)), create_message([10, 11]), malformed])
    arguments = ["read", *source, "--out", tmp_path / "out", "--checkpoint", tmp_path / "checkpoint"]
    options = {"framing": "length-prefixed", "valueSchema": json.dumps(V1), "layout": "flat", "batchRows": 3}
    assert "offset 2" in run_failing(*arguments, maxFileBytes=1, o=options)
    run(*arguments, mode="DROPMALFORMED", o=options)
    assert sorted(get_column(ds.dataset(tmp_path / "out").to_table(), "id")) == [*range(12), *range(100, 110)]


def test_files_take_the_same_framings(tmp_path):
    def write_messages(messages):
        (tmp_path / "m.bin").write_bytes(b"".join(struct.pack(">i", len(message)) + message for message in messages))

    def decode(*arguments):
        return list(map(json.loads, run("decode", tmp_path / "m.bin", "--to", "jsonl", *arguments).stdout.splitlines()))

    write_messages([create_container(V1, [{"id": 0}, {"id": 1}]), create_container(V2, [{"id": 2, "note": "n"}])])
    assert [row["note"] for row in decode("--framing", "avro-container")] == ["", "", "n"]
    write_messages([gzip.compress(b'{"id": 1}')])
    assert decode("--framing", "gzip", "--format", "json") == [{"id": 1}]
    write_messages([b"\3\0" + FIRST_ID.bytes + avro(V1, {"id": 5})])
    (tmp_path / "v1.avsc").write_text(json.dumps(V1))
    assert decode("--framing", "glue", "--schema", f"{FIRST_ID}={tmp_path}/v1.avsc") == [{"id": 5}]


def test_azures_header_selects_a_local_schema(kafka, name):
    def create_message(id, schema, row):
        return {"key": "k", "value": avro(schema, row), "headers": {"content-type": f"avro/binary+{id.hex}"}}

    rows = [{"id": 1, "note": ""}, {"id": 2, "note": "n"}]
    source = create_topic(kafka, name, [create_message(FIRST_ID, V1, rows[0]), create_message(SECOND_ID, V2, rows[1])])
    schemas = {f"valueSchema.{FIRST_ID.hex}": json.dumps(V1), f"valueSchema.{SECOND_ID}": json.dumps(V2)}
    assert get_column(read(*source, framing="azure", o=schemas), "value") == rows
    # One schema does not decode the messages of a second id.
    assert SECOND_ID.hex in run_failing("read", *source, framing="azure", valueSchema=json.dumps(V1))
    assert "set `framing` to `azure`" in run_failing("read", *source, valueSchema=json.dumps(V1))
    assert "`valueSchema.ID`" in run_failing("read", *source, framing="azure", status=2)


def has_global_id(id):
    with contextlib.suppress(urllib.error.HTTPError), urllib.request.urlopen(f"{APICURIO_URL}/ids/globalIds/{id}"):
        return True
    return False


def test_apicurios_ids_on_the_real_registry(kafka, registry, name):
    inner = create_record_schema([(name, "int")], "Inner")
    create_artifact(f"{name}-inner", inner)
    reference = {"groupId": None, "artifactId": f"{name}-inner", "version": "1", "name": "Inner"}
    # The content id must also be the global id of another schema. Earlier tests decide which ids exist.
    for index in itertools.count():
        # Artifacts that share a text use up only global ids.
        create_artifact(f"{name}-shared-{index}", V1)
        # The registry identifies content by its text alone, so each attempt needs another.
        outer = create_record_schema([("id", "long"), ("inner", "Inner")], name) | {"doc": str(index)}
        ids = create_artifact(f"{name}-value", outer, references=[reference])
        if ids["globalId"] != ids["contentId"] and has_global_id(ids["contentId"]):
            break
    global_id, content_id = struct.pack(">Q", ids["globalId"]), struct.pack(">Q", ids["contentId"])
    messages = [
        {"key": "plain", "value": b"\2\4", "headers": {"apicurio.value.globalId": global_id}},
        {"value": b"\2\4", "headers": {"apicurio.value.contentId": content_id}},
        b"\0" + global_id + b"\2\4",
    ]
    source = create_topic(kafka, name, messages)
    for options in {"schema.registry.url": APICURIO_URL}, {"framing": "apicurio", **registry.o}:
        table = read(*source, o=options)
        assert get_column(table, "value") == [{"id": 1, "inner": {name: 2}}] * 3
        assert get_column(table, "key") == [b"plain", None, None]
    for offset in 0, 2:
        error = run_failing("read", *source, startingOffsets=json.dumps({name: {0: offset}}), o=registry.o)
        assert "set `framing` to `apicurio`" in error

    kafka.send(name, [b"\0" + content_id[4:] + b"\2\4"])
    options = {"schema.registry.url": APICURIO_URL}
    assert "set `apicurio.registry.use-id`" in run_failing("read", *source, status=2, o=options)
    options |= {"apicurio.registry.use-id": "contentId", "last": 1}
    assert get_column(read(*source, o=options), "value") == [{"id": 1, "inner": {name: 2}}]


def test_apicurio_3_has_content_ids_and_other_paths(kafka, name):
    """No server of version 3 is available, so this mock follows its API's documentation."""
    reference = {"groupId": None, "artifactId": "inner/a", "version": "1", "name": "Inner"}
    responses = {
        "/system/info": {"version": "3.1.0"},
        "/ids/contentIds/7": create_record_schema([("inner", "Inner")], "Outer"),
        "/ids/contentIds/7/references": [reference],
        "/groups/default/artifacts/inner%2Fa/versions/1/content": create_record_schema([("id", "long")], "Inner"),
    }

    def respond(path, *_):
        response = responses.get(path.removeprefix("/apis/registry/v3"))
        return (200, response) if response else (403 if "/search/" in path else 404, {})

    source = create_topic(kafka, name, [b"\0\0\0\0\7\2", b"\0\0\0\0\x08\2"])
    with serve_http(respond) as (url, _):
        rows = read(*source, framing="apicurio", mode="PERMISSIVE", o={"schema.registry.url": url}).to_pylist()
        assert rows[0]["value"] == {"inner": {"id": 1}}
        assert "schema 8, which was not found" in rows[1]["__error"]["reason"]
        error = run_failing("read", *source, mode="PERMISSIVE", o={"schema.registry.url": url + "/apis/registry/v2"})
        assert "not an Apicurio registry" in error


def test_glues_history_errors_and_credentials(kafka, registry, name):
    with serve_glue() as glue:
        first, second = glue.register(name, json.dumps(V1)), glue.register(name, json.dumps(V2))
        empty = [kafka.url, "--topic", kafka.create(f"{name}-empty")]
        named = {**glue.options, "glue.schemaName": name}
        assert read(*empty, o=named).schema.field("value").type.names == ["id", "note"]

        source = create_topic(kafka, name, [{"key": "plain", "value": add_glue_prefix(first, b"\2")}])
        glue.errors = {"GetSchemaVersion": ["ThrottlingException"]}
        assert read(*source, columns="key,value", o=glue.options).to_pylist() == [
            {"key": b"plain", "value": {"id": 1, "note": ""}}
        ]
        kafka.send(name, [add_glue_prefix(second, b"\4\2n")])
        glue.errors = {"ListSchemaVersions": ["AccessDeniedException"] * 99}
        assert get_column(read(*source, o=glue.options), "value")[1] == {"id": 2, "note": "n"}

        error = run_failing("read", *source, o=glue.options | {"glue.secretAccessKey": "wrong-secret"})
        assert "InvalidSignatureException" in error
        assert CREDENTIALS.token not in error and "wrong-secret" not in error
        assert "set `framing` to `glue`" in run_failing("read", *source, o=registry.o)
        other = create_topic(kafka, f"{name}-other", [b"plain"])
        assert "does not have AWS Glue's prefix" in run_failing("read", *other, o=glue.options)


@pytest.mark.parametrize(
    ("format_name", "value", "expected"),
    [("int", 2**31, "range"), ("uuid", "0123456789abcdef", "not a UUID"), ("long", "one", "long|int")],
)
def test_a_primitive_format_rejects_other_values(kafka, name, format_name, value, expected):
    source = create_topic(kafka, name, [b"abc"])
    assert "offset 0" in run_failing("read", *source, valueFormat=format_name)
    error = write({"value": [value]}, *source, valueFormat=format_name, status=1)
    assert any(word in error.lower() for word in expected.lower().split("|")), error
    assert len(kafka.receive(name)) == 1


def test_primitive_keys_from_text_and_from_binary_uuids(kafka, name):
    source = [kafka.url, "--topic", kafka.create(name)]
    row = b'{"key": 7, "value": 1.5}\n'
    run("write", kafka.url, "-", *source[1:], "--from", "jsonl", stdin=row, keyFormat="short", valueFormat="double")
    write({"key": pa.array([FIRST_ID.bytes], pa.uuid()), "value": ["v"]}, *source, keyFormat="uuid")
    assert [(message.key(), message.value()) for message in kafka.receive(name)] == [
        (b"\0\7", struct.pack(">d", 1.5)),
        (str(FIRST_ID).encode(), b"v"),
    ]


def test_pulsar_keys_as_strings_and_numbers(pulsar, name):
    pulsar.send(name, [("a", {"partition_key": "clé"}), "b"])
    options = {"keyFormat": "string", "pulsar.reader.subscriptionName": "audit"}
    assert get_column(read(pulsar.url, "--topic", name, o=options), "__key") == ["clé", None]
    source = [pulsar.url, "--topic", f"{name}-long"]
    write({"__key": [7, None], "value": [1, 2]}, *source, keyFormat="long", valueFormat="int")
    row = b'{"__key": 8, "value": 3}\n'
    run("write", pulsar.url, "-", *source[1:], "--from", "jsonl", stdin=row, keyFormat="long")
    assert pulsar.get_schema(f"{name}-long")["type"] == "INT32"
    assert pulsar.receive(f"{name}-long")[0].partition_key() == "AAAAAAAAAAc="
    table = read(*source, keyFormat="long")
    assert (get_column(table, "__key"), get_column(table, "value")) == ([7, None, 8], [1, 2, 3])


def test_several_event_types_under_glues_framing(kafka, name):
    proto = 'syntax = "proto3"; message Refund { int64 id = 1; } message Order { int64 id = 1; }'
    with serve_glue() as glue:
        order, refund = (
            glue.register(record, json.dumps(create_record_schema([("id", "long")], record)))
            for record in ("Order", "Refund")
        )
        file = glue.register("file", proto, "PROTOBUF")
        for suffix, messages in {
            "avro": [add_glue_prefix(order, b"\2"), add_glue_prefix(refund, b"\4")],
            "protobuf": [add_glue_prefix(file, b"\0\x08\1"), add_glue_prefix(file, b"\1\x08\2")],
        }.items():
            source = create_topic(kafka, f"{name}-{suffix}", messages)
            assert get_column(read(*source, o=glue.options), "value") == [
                {"__type": "Order", "Order": {"id": 1}, "Refund": None},
                {"__type": "Refund", "Order": None, "Refund": {"id": 2}},
            ]
            assert get_column(read(*source, valueMessage="Refund", o=glue.options), "value") == [{"id": 2}]
