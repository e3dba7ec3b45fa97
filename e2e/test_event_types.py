"""Several event types in a topic and schema evolution, with messages from Confluent's serializers and Pulsar's client."""

import decimal
import importlib
import json
import sys

import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc
from harness import create_record_schema, get_column, read, run, run_failing, write
from mock_registry import serve_registry
from streams import read_with_documented_recipes

FORMATS = ["avro", "json", "protobuf"]
FIELDS = {"Paid": [("id", "long")], "Shipped": [("id", "long"), ("carrier", "string")], "Closed": [("why", "string")]}
EVENTS = [("Paid", {"id": 1}), ("Shipped", {"id": 1, "carrier": "ups"}), ("Closed", {"why": "done"})] * 20
PROTO = """syntax = "proto3"; package events; message Paid { int64 id = 1; }
    message Shipped { int64 id = 1; string carrier = 2; } message Closed { string why = 1; }"""
ID = create_record_schema([("id", "long")])


@pytest.fixture(scope="module")
def messages_module(tmp_path_factory):
    directory = tmp_path_factory.mktemp("proto")
    (directory / "events.proto").write_text(PROTO)
    assert protoc.main(["protoc", f"-I{directory}", f"--python_out={directory}", "events.proto"]) == 0
    sys.path.insert(0, str(directory))
    return importlib.import_module("events_pb2")


def create_serializer(registry, message_format, namespace, module):
    """Returns the namespace of the types, and a function from an event to its message for the topic `namespace`."""
    client = SchemaRegistryClient({"url": registry.url})
    context = SerializationContext(namespace, MessageField.VALUE)
    if message_format == "protobuf":
        serializers = {kind: ProtobufSerializer(getattr(module, kind), client) for kind in FIELDS}
        return "events", lambda kind, value: serializers[kind](getattr(module, kind)(**value), context)
    conf, serializers = {"subject.name.strategy": record_subject_name_strategy}, {}
    for kind, fields in FIELDS.items():
        if message_format == "avro":
            schema = create_record_schema(fields, f"{namespace}.{kind}")
            serializers[kind] = AvroSerializer(client, json.dumps(schema), conf=conf)
        else:
            properties = {name: {"type": {"long": "integer"}.get(ty, ty)} for name, ty in fields}
            schema = {"title": f"{namespace}.{kind}", "type": "object", "properties": properties}
            serializers[kind] = JSONSerializer(json.dumps(schema), client, conf=conf)
    return namespace, lambda kind, value: serializers[kind](value, context)


def to_rows(namespace, events):
    return [{"__type": f"{namespace}.{kind}", **dict.fromkeys(FIELDS), kind: value} for kind, value in events]


def select_event_columns(rows):
    return [{name: row[name] for name in ("__type", *FIELDS)} for row in rows]


@pytest.mark.parametrize("message_format", FORMATS)
def test_types_are_read_selected_and_restored(kafka, registry, messages_module, name, message_format):
    namespace, serialize = create_serializer(registry, message_format, name, messages_module)
    messages = [serialize(*event) for event in EVENTS]
    kafka.send(kafka.create(name), messages)
    source, expected = (kafka.url, "--topic", name), to_rows(namespace, EVENTS)
    table = read(*source, o=registry.o)
    assert get_column(table, "value") == expected
    assert get_column(read(*source, "--message", "Closed", o=registry.o), "value") == [{"why": "done"}] * 20
    offsets = read(*source, "--message", "Shipped", "--columns", "offset", "--limit", 2, o=registry.o)
    assert get_column(offsets, "offset") == [1, 4]
    assert get_column(read(*source, "--last", 1, "--message", "Paid", o=registry.o), "value") == []
    assert "Paid`" in run_failing("read", *source, "--message", "Payd", o=registry.o)

    write(table, kafka.url, "--topic", kafka.create(name + "-copy"), o=registry.o)
    assert get_column(read(kafka.url, "--topic", name + "-copy", o=registry.o), "value") == expected
    lines = run("read", *source, "--to", "jsonl", layout="flat", o=registry.o).stdout
    run("write", kafka.url, "-", "--topic", name, "--from", "jsonl", stdin=lines, layout="flat", o=registry.o)
    for copy in kafka.receive(name)[len(EVENTS) :], kafka.receive(name + "-copy"):
        for restored, original in zip(copy, messages, strict=True):
            if message_format == "json":
                assert json.loads(restored.value()[5:]) == json.loads(original[5:])
            else:
                assert restored.value()[5:] == original[5:]
            assert restored.value()[:5] == original[:5] or message_format == "protobuf"


@pytest.mark.parametrize("message_format", ["avro", "protobuf"])
def test_a_directory_gets_one_file_per_run(kafka, registry, messages_module, name, tmp_path, message_format):
    namespace, serialize = create_serializer(registry, message_format, name, messages_module)
    kafka.create(name)
    arguments = "--topic", name, "--checkpoint", tmp_path / "checkpoint", "--out", tmp_path / "out"
    for events in EVENTS, EVENTS[:1]:
        kafka.send(name, [serialize(*event) for event in events])
        run("read", kafka.url, *arguments, layout="flat", o=registry.o)
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 2
    for rows in read_with_documented_recipes(tmp_path / "out"):
        assert select_event_columns(rows) == to_rows(namespace, EVENTS + EVENTS[:1])


def test_a_type_that_first_occurs_late_has_a_column(kafka, registry, name):
    _, serialize = create_serializer(registry, "avro", name, None)
    large = serialize("Closed", {"why": "x" * 10_000})
    kafka.send(kafka.create(name), [large] * 1200 + [serialize("Paid", {"id": 7})])
    table = read(kafka.url, "--topic", name, "--columns", "Paid", layout="flat", o=registry.o)
    assert get_column(table, "Paid")[-2:] == [None, {"id": 7}]


def test_derived_schemas_have_the_type_names_and_their_own_id_headers(kafka, registry, name):
    options = registry.o | {
        "value.subject.name.strategy": "RecordNameStrategy",
        "value.schema.id.serializer": "HeaderSchemaIdSerializer",
    }
    # Confluent's deserializer rejects a message of less than 6 bytes, even if its id is in a header.
    events = [("Paid", {"id": 2**50}), ("Shipped", {"id": 1, "carrier": "by air"}), ("Closed", {"why": "returned"})] * 2
    write({"value": to_rows(name, events)}, kafka.url, "--topic", kafka.create(name), o=options)
    client = SchemaRegistryClient({"url": registry.url})
    assert {f"{name}.{kind}" for kind in FIELDS} <= set(client.get_subjects())
    decode = AvroDeserializer(client)
    assert [
        decode(message.value(), SerializationContext(name, MessageField.VALUE, message.headers()))
        for message in kafka.receive(name)
    ] == [value for _, value in events]


def test_decode_and_encode_restore_a_file(registry, messages_module, name, tmp_path):
    _, serialize = create_serializer(registry, "protobuf", name, messages_module)
    messages = [serialize(*event) for event in EVENTS]
    (tmp_path / "events.proto").write_text(PROTO)
    (tmp_path / "in.bin").write_bytes(b"".join(len(message).to_bytes(4) + message for message in messages))
    schema = "--schema", f"{int.from_bytes(messages[0][1:5])}={tmp_path / 'events.proto'}", "--framing", "confluent"
    for rows_path in tmp_path / "rows.parquet", tmp_path / "rows.jsonl":
        run("decode", tmp_path / "in.bin", *schema, "--out", rows_path)
        assert run("encode", rows_path, *schema, "--out", "-").stdout == (tmp_path / "in.bin").read_bytes()
    selected = run("decode", tmp_path / "in.bin", *schema, "--message", "Paid", "--to", "jsonl").stdout
    assert selected == b'{"id":1}\n' * 20


def test_types_on_pulsar_are_read_and_restored(pulsar, name):
    topic = pulsar.create_namespace(name)
    for kind, value in EVENTS[:4]:
        pulsar.send(topic, [value], create_record_schema(FIELDS[kind], f"shop.{kind}"))
    table = read(pulsar.url, "--topic", topic)
    assert select_event_columns(table.to_pylist()) == to_rows("shop", EVENTS[:4])
    assert get_column(read(pulsar.url, "--topic", topic, "--message", "Shipped"), "carrier") == ["ups"]
    write(table.drop_columns("__topic"), pulsar.url, "--topic", topic + "-copy")
    assert select_event_columns(read(pulsar.url, "--topic", topic + "-copy").to_pylist()) == to_rows("shop", EVENTS[:4])
    copies = pulsar.receive(topic + "-copy")
    assert [message.data() for message in copies] == [message.data() for message in pulsar.receive(topic)]


def test_a_record_that_was_renamed_on_pulsar_is_one_type(pulsar, name):
    pulsar.send(name, [{"id": 1}], create_record_schema([("id", "long")], "shop.Old"))
    renamed = create_record_schema([("id", "long"), ("note", ["null", "string"], None)], "store.New")
    pulsar.send(name, [{"id": 2, "note": "x"}], renamed)
    table = read(pulsar.url, "--topic", name, "--columns", "id,note")
    assert table.to_pylist() == [{"id": 1, "note": None}, {"id": 2, "note": "x"}]
    assert read(pulsar.url, "--topic", name, "--reader-schema", "version 0").column_names[:2] == ["id", "__key"]


def test_a_decimal_widens_and_an_unused_version_is_ignored(kafka, registry, name):
    def register_price(price_type):
        return registry.register(name + "-value", create_record_schema([("price", price_type)]))

    narrow = register_price({"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2})
    wide = register_price({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 4})
    register_price("boolean")
    registry.call(f"/subjects/{name}-value/versions/3", method="DELETE")
    prices = [{"price": decimal.Decimal(text)} for text in ("19.99", "0.0001")]
    kafka.send(kafka.create(name), [narrow(prices[0]), wide(prices[1])])
    for options in {}, {"readerSchema": "latest"}:
        assert get_column(read(kafka.url, "--topic", name, o=registry.o | options), "value") == prices


def test_reader_schema_takes_the_versions_that_an_error_prints(kafka, name):
    with serve_registry() as registry:
        old = registry.register(name + "-value", create_record_schema([("id", "long"), ("x", "boolean")]), id=70)
        new = registry.register(name + "-value", create_record_schema([("id", "long"), ("x", "string")]), id=71)
        registry.register(name + "-value", ID, id=72)
        registry.register(name + "-value", "not a schema", id=73)
        kafka.send(kafka.create(name), [old({"id": 1, "x": True}), new({"id": 2, "x": "a"})])
        assert "schema 70 and schema 71 are incompatible" in run_failing(
            "read", kafka.url, "--topic", name, o=registry.o
        )
        for reader in "schema 72", "72", "version 3", "3":
            table = read(kafka.url, "--topic", name, readerSchema=reader, o=registry.o)
            assert get_column(table, "value") == [{"id": 1}, {"id": 2}]


def test_plain_keys_need_no_access_to_the_key_subject(kafka, name):
    with serve_registry() as registry:
        handle_request = registry.handle_request
        registry.handle_request = lambda target, *rest: (
            (403, {"error_code": 40301}) if "-key" in target else handle_request(target, *rest)
        )
        value = registry.register(name + "-value", ID)
        kafka.send(kafka.create(name), [{"key": "a", "value": value({"id": 1})}])
        write({"key": ["b"], "value": [{"id": 2}]}, kafka.url, "--topic", name, o=registry.o)
        assert get_column(read(kafka.url, "--topic", name, o=registry.o), "key") == [b"a", b"b"]
        key = registry.register(name + "-typed-key", ID)
        kafka.send(kafka.create(name + "-typed"), [{"key": key({"id": 1}), "value": value({"id": 1})}])
        assert "denied access" in run_failing("read", kafka.url, "--topic", name + "-typed", o=registry.o)


def test_associated_name_strategy(kafka, name):
    with serve_registry() as registry:
        handle_request = registry.handle_request
        path = f"/associations/resources/-/{name}?resourceType=topic&associationType=value"
        registry.handle_request = lambda target, *rest: (
            (200, [{"subject": "orders", "guid": "g"}]) if target == path else handle_request(target, *rest)
        )
        registry.register("orders", ID)
        registry.register(name + "-other-value", create_record_schema([("id", "long"), ("n", "int", 5)]))
        options = registry.o | {f"{side}.subject.name.strategy": "AssociatedNameStrategy" for side in ("key", "value")}
        for topic, expected in (name, {"id": 1}), (name + "-other", {"id": 1, "n": 5}):
            write({"value": [{"id": 1}]}, kafka.url, "--topic", kafka.create(topic), o=options)
            assert get_column(read(kafka.url, "--topic", topic, o=options), "value") == [expected]
        assert len(registry.versions) == 2
