"""Schemas that span files, compared with Java's Avro compiler and with `jsonschema`."""

import json
import os
import subprocess

import fastavro.schema
import jsonschema
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from harness import JARS, create_record_schema, get_column, read, run_failing, write

AVRO_TOOLS_VERSION = "1.12.2"
IDL_FILES = {
    "shop.avdl": r"""/** The protocol. */
@namespace("com.shop") @version("1")
protocol Shop {
  import idl "common/types.avdl";
  import schema "common/money.avsc";
  import protocol "common/geo.avpr";

  /**
   * An order,
   *   with an indented line.
   */
  @aliases(["org.old.Order"]) @owner({"team": ["a", 1, 2.5, true, null]})
  record Order {
    /** Shared. */ long id = 0x10, /** Own. */ serial = -7L;
    string? note;
    string? comment = null;
    int? count = 3;
    @logicalType("timestamp-micros") long? at;
    @avro.java.`string`("String") string @order("descending") @aliases(["title"]) name = "a\tb\101\"é";
    array<Line?> lines = [];
    map<array<com.common.Tag>> tags = {"a": ["NEW"]};
    union { null, Order, Money } previous = null;
    decimal(9, 2) total; decimal(4) whole;
    date `date`; time_ms time; timestamp_ms created; local_timestamp_ms local; uuid token;
    double ratio = -1.5e3; float half = .5f; double power = 0x1.8p1; boolean flag = false; bytes raw = "";
    geo.Point point; // A comment.
    Hash /* A comment. */ hash;
  }
  @namespace("com.shop") record Line { Status status = "OPEN"; }
  enum Status { /** Open. */ OPEN, `error` } = OPEN;
  fixed Hash(16);
  error Failure { string message; }
  Order get(long id = 1, /** A hint. */ string @a(1) hint) throws Failure;
  void ping() oneway;
}""",
    "common/types.avdl": "namespace com.common;\r\nschema Tag;\r\nenum Tag { NEW, OLD }\r\n",
    "common/money.avsc": create_record_schema([("units", "long")], "com.shop.Money"),
    "common/geo.avpr": """{"protocol": "Geo", "namespace": "geo", "messages": {},
        "types": [{"type": "record", "name": "Point", "fields": [{"name": "x", "type": "double"}]}]}""",
}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))


def download_avro_tools(directory):
    jar = JARS / "avro" / f"avro-tools-{AVRO_TOOLS_VERSION}.jar"
    if not jar.exists():
        artifact = f"-Dartifact=org.apache.avro:avro-tools:{AVRO_TOOLS_VERSION}"
        subprocess.run(
            ["mvn", "-B", "-q", "dependency:copy", artifact, f"-DoutputDirectory={jar.parent}"],
            cwd=directory,
            check=True,
        )
    return jar


def normalize_schema(schema, namespace=""):
    """Returns an Avro schema with full names in place of namespaces."""
    match schema:
        case str():
            is_full = "." in schema or schema in fastavro.const.AVRO_TYPES or not namespace
            return schema if is_full else f"{namespace}.{schema}"
        case list():
            return [normalize_schema(branch, namespace) for branch in schema]
    schema = dict(schema)
    if schema["type"] in ("record", "enum", "fixed"):
        schema["name"] = normalize_schema(schema["name"], schema.pop("namespace", namespace))
        namespace = schema["name"].rpartition(".")[0]
    for key in {"type", "items", "values", "fields"} & schema.keys():
        schema[key] = normalize_schema(schema[key], namespace)
    return schema


def test_idl_agrees_with_java(cli, tmp_path):
    write_files(tmp_path, IDL_FILES)
    subprocess.run(
        ["java", "-jar", download_avro_tools(tmp_path), "idl2schemata", "shop.avdl", "java"], cwd=tmp_path, check=True
    )
    actual = json.loads(cli.run("schema", "--schema", "shop.avdl", "--to", "avro"))
    assert normalize_schema(actual) == normalize_schema(json.loads((tmp_path / "java/Order.avsc").read_text()))
    assert b"status: string" in cli.run("schema", "--schema", "shop.avdl", "--message", "Line")


def test_avro_names_are_found_in_include_directories(cli, tmp_path):
    write_files(
        tmp_path,
        {
            "events/order.avsc": create_record_schema([("to", "Address")], "shop.Order"),
            "types/deep/a.avsc": create_record_schema([("city", "string")], "shop.Address"),
            "types/.git/stale.avsc": create_record_schema([("town", "int")], "shop.Address"),
        },
    )
    (tmp_path / "types/deep/loop").symlink_to("..")
    os.mkfifo(tmp_path / "types/pipe.avsc")
    arguments = ["--schema", "events/order.avsc", "-I", "types"]
    assert cli.encode(pa.table({"to": [{"city": "Oslo"}]}), *arguments) == [b"\x08Oslo"]
    fastavro.parse_schema(json.loads(cli.run("schema", *arguments, "--to", "avro")))
    assert "(use `-I DIR`)" in run_failing("schema", "--schema", tmp_path / "events/order.avsc")


def test_a_json_schema_is_saved_with_its_references(cli, tmp_path):
    write_files(
        tmp_path,
        {
            "events/order.json": {
                "$schema": "https://json-schema.org/draft/2020-12/schema",
                "$id": "https://example.com/order",
                "properties": {"to": {"$ref": "../types/address.yaml"}, "id": {"$ref": "urn:ids#id"}},
            },
            "types/address.yaml": "$id: https://example.com/address\r\nproperties:\r\n  zip: {$ref: '#/$defs/a zip'}\r\n"
            "  order: {$ref: ../events/order.json}\r\n$defs:\r\n  a zip: {type: string, maxLength: 4}\r\n",
            "library/x.json": {"$id": "urn:ids", "$defs": {"a": {"$anchor": "id", "type": "integer", "minimum": 1}}},
        },
    )
    arguments = ["--schema", "events/order.json", "-I", "library"]
    table = cli.decode([b'{"id":7,"to":{"zip":"0150"}}'], *arguments)
    assert table.to_pylist() == [{"to": {"zip": "0150", "order": None}, "id": 7}]
    cli.encode(table, "--schema-out", "bundled.json")
    validator = jsonschema.Draft202012Validator(json.loads((tmp_path / "bundled.json").read_text()))
    assert validator.is_valid({"id": 7, "to": {"zip": "0150", "order": {"id": 1}}})
    assert not validator.is_valid({"to": {"zip": "too long"}})
    assert not validator.is_valid({"to": {"order": {"id": 0}}})


@pytest.mark.parametrize("reference", ["pipe.json", "/dev/zero", "."])
def test_only_regular_files_are_imported(tmp_path, reference):
    os.mkfifo(tmp_path / "pipe.json")
    write_files(tmp_path, {"a.json": {"properties": {"v": {"$ref": reference}}}})
    assert "was not found" in run_failing("schema", "--schema", tmp_path / "a.json")


@pytest.mark.parametrize("schema", ["order.avdl", "order.json"])
def test_a_schema_is_registered_with_its_imports(kafka, registry, name, tmp_path, schema):
    write_files(
        tmp_path,
        {
            "order.avdl": "namespace shop; record Order { Address to; }",
            "address.avsc": create_record_schema([("city", "string")], "shop.Address"),
            "order.json": {"title": "Order", "type": "object", "properties": {"to": {"$ref": "address.json"}}},
            "address.json": {"$id": "urn:address", "type": "object", "properties": {"city": {"type": "string"}}},
        },
    )
    rows = [{"to": {"city": "Oslo"}}]
    write({"value": rows}, kafka.url, "--topic", kafka.create(name), "--schema", tmp_path / schema, o=registry.o)
    client = SchemaRegistryClient({"url": registry.url})
    decode = (
        AvroDeserializer(client) if schema == "order.avdl" else JSONDeserializer(None, schema_registry_client=client)
    )
    assert [
        decode(message.value(), SerializationContext(name, MessageField.VALUE)) for message in kafka.receive(name)
    ] == rows
    assert get_column(read(kafka.url, "--topic", name, o=registry.o), "value") == rows
