"""Typed keys and values, against Confluent's serializers and a real registry."""

import base64
import datetime as dt
import decimal
import importlib
import json
import sys
import uuid

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    record_subject_name_strategy,
    topic_record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc
from harness import create_record_schema, get_column, read, run, run_failing, serve_http, to_ipc_stream, write
from kafka_support import avro, framed

ORDER = create_record_schema(
    [
        ("id", "long"),
        ("status", {"type": "enum", "name": "Status", "symbols": ["NEW", "DONE"]}),
        ("total", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}),
        ("at", {"type": "long", "logicalType": "timestamp-millis"}),
        ("note", ["null", "string"], None),
    ],
    "shop.Order",
)
AT = dt.datetime(2026, 3, 14, 9, 26, 53, 589000, dt.UTC)
ORDERS = [
    {"id": n, "status": "NEW", "total": decimal.Decimal("19.99"), "at": AT, "note": note}
    for n, note in enumerate(["é", None])
]
ID = create_record_schema([("id", "long")])


@pytest.fixture
def client(registry):
    return SchemaRegistryClient({"url": registry.url})


def make_context(topic, field=MessageField.VALUE, headers=None):
    return SerializationContext(topic, field, headers)


def copy_topic(kafka, registry, topic, **options):
    """Copies `topic` through Arrow to a topic that has no subject, and returns the messages of the copy."""
    table = read(kafka.url, "--topic", topic, o=registry.o, **options)
    write(
        table, kafka.url, "--topic", kafka.create(topic + "-copy"), o=registry.o, layout=options.get("layout", "spark")
    )
    return kafka.receive(topic + "-copy")


def test_avro_round_trip(kafka, registry, client, name):
    value, key = AvroSerializer(client, json.dumps(ORDER)), AvroSerializer(client, json.dumps(ID))
    rows = [*ORDERS, None]
    kafka.send(
        kafka.create(name),
        [
            {"key": key({"id": 7}, make_context(name, MessageField.KEY)), "value": value(row, make_context(name))}
            for row in rows
        ],
    )
    table = read(kafka.url, "--topic", name, o=registry.o)
    assert (get_column(table, "key"), get_column(table, "value")) == ([{"id": 7}] * 3, rows)
    assert read(kafka.url, "--topic", name, "--columns", "value.note,key.id", o=registry.o).to_pylist()[0] == {
        "value": {"note": "é"},
        "key": {"id": 7},
    }
    assert "`tombstones`" in run_failing("read", kafka.url, "--topic", name, layout="flat", o=registry.o)
    decode = AvroDeserializer(client)
    for layout, extra_options in ("spark", {}), ("flat", {"tombstones": "keep"}):
        messages = copy_topic(kafka, registry, name, layout=layout, **extra_options)
        assert [decode(message.value(), make_context(message.topic())) for message in messages] == rows
        assert [message.key()[5:] for message in messages] == [avro(ID, {"id": 7})] * 3
        assert json.loads(client.get_latest_version(f"{name}-copy-value").schema.schema_str)["name"].endswith("Order")
        kafka.delete(name + "-copy")
    assert json.loads(run("schema", kafka.url, "--topic", name, "--to", "avro", o=registry.o).stdout)["name"].endswith(
        "Order"
    )
    assert b"set `schema.registry.url`" in run("read", kafka.url, "--topic", name).stderr


@pytest.mark.parametrize("format_name", ["jsonl", "csv"])
@pytest.mark.parametrize("layout", ["spark", "flat"])
def test_typed_text_is_restored(kafka, registry, name, tmp_path, layout, format_name):
    for topic in name + "-copy", name:
        message = registry.register(f"{kafka.create(topic)}-value", ORDER)
    kafka.send(
        name,
        [{"key": b"\xff", "value": message(row), "timestamp": 9} for row in ORDERS] + [{"key": "k", "value": None}],
    )
    run(
        "read",
        kafka.url,
        "--topic",
        name,
        "--out",
        tmp_path / f"rows.{format_name}",
        layout=layout,
        tombstones="keep",
        o=registry.o,
    )
    run("write", kafka.url, "--topic", name + "-copy", tmp_path / f"rows.{format_name}", layout=layout, o=registry.o)
    first, second = (
        [
            (message.key(), message.value() and message.value()[5:], message.timestamp())
            for message in kafka.receive(topic)
        ]
        for topic in (name, name + "-copy")
    )
    assert first == second


def test_derived_schemas_are_read_by_confluent(kafka, registry, client, name):
    rows = [
        {"id": 1, "tags": ["a"], "where": {"city": "Zürich"}, "ok": True},
        {"id": 2, "tags": [], "where": None, "ok": None},
    ]
    for format_name, decode in (
        ("avro", AvroDeserializer(client)),
        ("json", JSONDeserializer(None, schema_registry_client=client)),
    ):
        write(
            pa.Table.from_pylist(rows),
            kafka.url,
            "--topic",
            kafka.create(name + format_name),
            "--format",
            format_name,
            layout="flat",
            o=registry.o,
        )
        assert [
            decode(message.value(), make_context(message.topic())) for message in kafka.receive(name + format_name)
        ] == rows
        assert get_column(read(kafka.url, "--topic", name + format_name, o=registry.o), "value") == rows
    write({"key": [2**40], "value": ["some text"]}, kafka.url, "--topic", kafka.create(name), o=registry.o)
    [message] = kafka.receive(name)
    assert [AvroDeserializer(client)(part, make_context(name)) for part in (message.key(), message.value())] == [
        2**40,
        "some text",
    ]
    assert read(kafka.url, "--topic", name, "--columns", "key,value", o=registry.o).to_pylist() == [
        {"key": 2**40, "value": "some text"}
    ]


def test_json_schema_with_a_reference(kafka, registry, client, name):
    money = {"title": "Money", "type": "object", "properties": {"cents": {"type": "integer"}}}
    client.register_schema(name + "-money", Schema(json.dumps(money), "JSON"))
    order = {
        "title": "Order",
        "type": "object",
        "properties": {"id": {"type": "integer"}, "price": {"$ref": "money.json"}},
        "required": ["id"],
    }
    schema = Schema(json.dumps(order), "JSON", [SchemaReference("money.json", name + "-money", 1)])
    rows = [{"id": 1, "price": {"cents": 1999}}]
    kafka.send(kafka.create(name), [JSONSerializer(schema, client)(rows[0], make_context(name))])
    assert get_column(read(kafka.url, "--topic", name, o=registry.o), "value") == rows
    write({"value": rows}, kafka.url, "--topic", name, o=registry.o)
    decode = JSONDeserializer(None, schema_registry_client=client)
    assert [
        decode(message.value(), make_context(message.topic()))
        for message in kafka.receive(name) + copy_topic(kafka, registry, name)
    ] == rows * 4


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory, package_directory = (
        tmp_path_factory.mktemp("proto"),
        importlib.util.find_spec("grpc_tools").submodule_search_locations[0],
    )
    (directory / "price.proto").write_text('syntax = "proto3"; package shop; message Price { sint64 cents = 1; }')
    (directory / "shop.proto").write_text("""syntax = "proto3"; package shop;
        import "price.proto"; import "google/protobuf/timestamp.proto"; import "google/type/date.proto";
        message First { int32 a = 1; }
        message Order { uint64 id = 1; Price price = 2; google.protobuf.Timestamp at = 3; google.type.Date day = 4; }
        message Outer { map<string, int32> counts = 1; message Inner { int32 v = 1; } }""")
    assert (
        protoc.main(
            [
                "protoc",
                f"-I{directory}",
                f"-I{package_directory}/_proto",
                f"-I{package_directory}/..",
                f"--python_out={directory}",
                "price.proto",
                "shop.proto",
            ]
        )
        == 0
    )
    sys.path.insert(0, str(directory))
    return importlib.import_module("shop_pb2")


def test_protobuf_round_trip(kafka, registry, client, shop, name):
    order = shop.Order(id=2**64 - 1, price={"cents": -5}, at=AT, day={"year": 2026})
    kafka.send(kafka.create(name), [ProtobufSerializer(shop.Order, client)(order, make_context(name))])
    table = read(kafka.url, "--topic", name, "--columns", "id,price,day.year", layout="flat", o=registry.o)
    assert table.to_pylist() == [{"id": 2**64 - 1, "price": {"cents": -5}, "day": {"year": 2026}}]
    write(read(kafka.url, "--topic", name, o=registry.o), kafka.url, "--topic", name, o=registry.o)
    decode = ProtobufDeserializer(shop.Order, schema_registry_client=client)
    assert [
        decode(message.value(), make_context(message.topic())).SerializeToString()
        for message in kafka.receive(name) + copy_topic(kafka, registry, name)
    ] == [order.SerializeToString()] * 4


def test_python_message_indexes_count_map_entries(kafka, registry, client, shop, name):
    kafka.send(
        kafka.create(name),
        [ProtobufSerializer(shop.Outer.Inner, client)(shop.Outer.Inner(v=n), make_context(name)) for n in (7, 8, 9)],
    )
    assert get_column(read(kafka.url, "--topic", name, o=registry.o), "value") == [{"v": 7}, {"v": 8}, {"v": 9}]


def test_proto_text_with_bundled_imports_and_nested_indexes(kafka, registry, name):
    text = """syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/money.proto";
        message A {} message B { message C { int32 v = 1 [(confluent.field_meta) = {doc: "x"}]; confluent.type.Decimal d = 2; google.type.Money m = 3; } }"""
    with serve_http(
        lambda path, *_: (
            (200, {"schema": text, "schemaType": "PROTOBUF"})
            if path == "/schemas/ids/1"
            else (404, {"error_code": 40401})
        )
    ) as (url, _):
        kafka.send(kafka.create(name), [bytes.fromhex("00 00 00 00 01 04 02 00 08 07")])
        assert get_column(read(kafka.url, "--topic", name, o={"schema.registry.url": url}), "value") == [
            {"v": 7, "d": None, "m": None}
        ]


def test_references_are_resolved_regardless_of_their_names(kafka, registry, name):
    money = create_record_schema([("cents", "long")], "shop.Money")
    registry.register(name + "-money", money)
    for kind in "Paid", "Refunded":
        registry.register(
            f"{name}-{kind}",
            create_record_schema([("sum", "shop.Money")], f"shop.{kind}"),
            references=[{"name": "any label", "subject": name + "-money", "version": 1}],
        )
    references = [{"name": f"shop.{kind}", "subject": f"{name}-{kind}", "version": 1} for kind in ("Paid", "Refunded")]
    message = registry.register(name + "-value", ["shop.Paid", "shop.Refunded"], references=references)
    kafka.send(kafka.create(name), [message(b"\x00\x02"), message(b"\x02\x04")])
    assert get_column(read(kafka.url, "--topic", name, o=registry.o), "value") == [
        {"member0": {"sum": {"cents": 1}}, "member1": None},
        {"member0": None, "member1": {"sum": {"cents": 2}}},
    ]


def test_all_versions_merge_into_one_schema(kafka, registry, name):
    first = registry.register(name + "-value", create_record_schema([("id", "int"), ("old", "string")]))
    second = registry.register(name + "-value", create_record_schema([("id", "long"), ("tag", "string", "none")]))
    kafka.send(
        kafka.create(name), [first({"id": 1, "old": "a"}), second({"id": 2, "tag": "x"}), first({"id": 3, "old": "b"})]
    )
    expected = [
        {"id": 1, "tag": "none", "old": "a"},
        {"id": 2, "tag": "x", "old": None},
        {"id": 3, "tag": "none", "old": "b"},
    ]
    assert get_column(read(kafka.url, "--topic", name, o=registry.o), "value") == expected
    assert get_column(read(kafka.url, "--topic", name, readerSchema=2, o=registry.o), "value")[0] == {
        "id": 1,
        "tag": "none",
    }
    for option in "readerSchema", "valueSchema":
        assert get_column(read(kafka.url, "--topic", name, o=registry.o | {option: json.dumps(ID)}), "value") == [
            {"id": n} for n in (1, 2, 3)
        ]
    incompatible = registry.register(name + "-value", create_record_schema([("id", {"type": "map", "values": "int"})]))
    assert get_column(read(kafka.url, "--topic", name, o=registry.o), "value") == expected
    assert len(read(kafka.url, "--topic", name, readerSchema=2, o=registry.o)) == 3
    kafka.send(name, [incompatible({"id": {}})])
    assert "are incompatible: field `id`" in run_failing("read", kafka.url, "--topic", name, o=registry.o)


@pytest.mark.parametrize(
    ("strategy", "java_class"),
    [
        (record_subject_name_strategy, "RecordNameStrategy"),
        (topic_record_subject_name_strategy, "TopicRecordNameStrategy"),
    ],
)
def test_subject_strategies(kafka, registry, client, name, strategy, java_class):
    schemas = [
        create_record_schema([("id", "long"), *extra_options], f"shop.{name}")
        for extra_options in ([], [("tag", ["null", "string"], None)])
    ]
    encode = [
        AvroSerializer(client, json.dumps(schema), conf={"subject.name.strategy": strategy}) for schema in schemas
    ]
    kafka.send(
        kafka.create(name),
        [encode[0]({"id": 1}, make_context(name))] * 1500 + [encode[1]({"id": 2, "tag": "x"}, make_context(name))],
    )
    options = registry.o | {"value.subject.name.strategy": f"io.confluent.kafka.serializers.subject.{java_class}"}
    for read_options in registry.o, options:
        assert get_column(read(kafka.url, "--topic", name, o=read_options), "value")[-2:] == [
            {"id": 1, "tag": None},
            {"id": 2, "tag": "x"},
        ]
    write({"id": [3]}, kafka.url, "--topic", name, layout="flat", valueSchema=json.dumps(schemas[0]), o=options)
    assert kafka.receive(name)[-1].value() == encode[0]({"id": 3}, make_context(name))
    assert name + "-value" not in client.get_subjects()


def test_writes_are_coerced_to_the_subject_and_evolve_it_only_on_request(kafka, registry, client, name):
    registry.register(kafka.create(name) + "-value", create_record_schema([("id", "int"), ("tier", "string", "basic")]))
    registry.call(f"/config/{name}-value", {"compatibility": "BACKWARD"}, "PUT")
    write_options = {"layout": "flat", "o": registry.o}
    write({"id": [1]}, kafka.url, "--topic", name, **write_options)
    assert "row 1: field `id`" in write({"id": [2, 2**40]}, kafka.url, "--topic", name, status=1, **write_options)
    assert "field `extra`" in write({"id": [2], "extra": [1.5]}, kafka.url, "--topic", name, status=1, **write_options)
    run(
        "write",
        kafka.url,
        "--topic",
        name,
        "-",
        "--from",
        "jsonl",
        stdin=b'{"id":2,"extra":{"a":1.5}}',
        schemaEvolution="true",
        **write_options,
    )
    write({"id": [3], "extra": [{"b": "x"}]}, kafka.url, "--topic", name, schemaEvolution="true", **write_options)
    decode = AvroDeserializer(client)
    rows = [decode(message.value(), make_context(name)) for message in kafka.receive(name)]
    assert rows == [
        {"id": 1, "tier": "basic"},
        {"id": 2, "tier": "basic", "extra": {"a": 1.5}},
        {"id": 3, "tier": "basic", "extra": {"a": None, "b": "x"}},
    ]
    incompatible_schema = json.dumps(create_record_schema([("id", "string")]))
    assert "the schema registry rejected the schema" in write(
        {"id": ["a"]}, kafka.url, "--topic", name, valueSchema=incompatible_schema, status=1, **write_options
    )
    no_registration = registry.o | {"auto.register.schemas": "false"}
    assert "`auto.register.schemas` is false" in write(
        {"id": [1]}, kafka.url, "--topic", name + "-new", layout="flat", o=no_registration, status=1
    )


def test_malformed_messages_in_each_mode(kafka, registry, name):
    value, key = registry.register(name + "-value", ID), registry.register(name + "-key", '"int"')
    valid = [{"key": key(b"\x02"), "value": value({"id": n})} for n in range(3)]
    kafka.send(
        kafka.create(name),
        [
            valid[0],
            {"key": key(b"\x04"), "value": "ping"},
            valid[1],
            {"key": "bad", "value": value({"id": 9})},
            valid[2],
        ],
    )
    result = run("read", kafka.url, "--topic", name, "--to", "jsonl", o=registry.o, status=1)
    assert len(result.stdout.splitlines()) == 1
    assert f"topic `{name}` partition 0 offset 1: at byte 0".encode() in result.stderr
    table = read(kafka.url, "--topic", name, "--mode", "PERMISSIVE", o=registry.o)
    assert [error and error["payload"] for error in get_column(table, "__error")] == [None, b"ping", None, b"bad", None]
    assert get_column(table, "key") == [1, 2, 1, None, 1]
    assert get_column(table, "__error")[3]["reason"].startswith("the key: ")
    result = run(
        "read", kafka.url, "--topic", name, "--mode", "DROPMALFORMED", "--to", "jsonl", layout="flat", o=registry.o
    )
    assert [(row["id"], row["__offset"]) for row in map(json.loads, result.stdout.splitlines())] == [
        (0, 0),
        (1, 2),
        (2, 4),
    ]
    assert b"dropped 2 malformed messages" in result.stderr


def test_local_schemas(kafka, name, tmp_path):
    (tmp_path / "id.avsc").write_text(json.dumps(ID))
    (tmp_path / "id.proto").write_text('syntax = "proto3"; message R { int64 id = 1; }')
    (tmp_path / "id.json").write_text('{"type":"object","properties":{"id":{"type":"integer"}}}')
    for suffix, payload in ("avsc", b"\x0e"), ("proto", b"\x08\x07"), ("json", b'{"id":7}'):
        topic, file = kafka.create(f"{name}-{suffix}"), tmp_path / f"id.{suffix}"
        write({"id": [7], "__key": ["k"]}, kafka.url, "--topic", topic, "--schema", file, layout="flat")
        assert [message.value() for message in kafka.receive(topic)] == [payload]
        table = read(
            kafka.url, "--topic", topic, "--columns", "key,value", valueSchema=file.read_text(), keyFormat="string"
        )
        assert table.to_pylist() == [{"key": "k", "value": {"id": 7}}]
    assert get_column(read(kafka.url, "--topic", f"{name}-json", "--format", "json", layout="flat"), "id") == [7]
    kafka.send(kafka.create(name), [framed(42, b"\x0e")])
    assert "set `framing` to `confluent`" in run_failing(
        "read", kafka.url, "--topic", name, "--schema", tmp_path / "id.avsc"
    )
    for arguments in (
        ("--schema", tmp_path / "id.avsc", "--framing", "confluent"),
        ("--schema", f"42={tmp_path}/id.avsc"),
    ):
        assert get_column(read(kafka.url, "--topic", name, *arguments), "value") == [{"id": 7}]


def test_tls_to_the_registry(kafka, registry, tls, name):
    kafka.send(kafka.create(name), [registry.register(name + "-value", ID)({"id": 1})])
    untrusted = {"schema.registry.url": registry.tls_url}
    trusted = untrusted | {
        "schema.registry.ssl.truststore.location": tls / "ca.p12",
        "schema.registry.ssl.truststore.password": "secret",
    }
    wrong_hostname = trusted | {"schema.registry.url": registry.tls_url.replace("127.0.0.1", "localhost")}
    for options in trusted, wrong_hostname | {"schema.registry.ssl.endpoint.identification.algorithm": ""}:
        assert get_column(read(kafka.url, "--topic", name, o=options), "value") == [{"id": 1}]
    for options in untrusted, wrong_hostname:
        assert "TLS failed" in run_failing("read", kafka.url, "--topic", name, o=options)


GUID = uuid.UUID(int=0x1234 << 100 | 77)
TEXT_VERSION = {
    "id": 1,
    "guid": str(GUID),
    "version": 1,
    "subject": "s",
    "schema": json.dumps(create_record_schema([("text", "string")])),
}


def handle_registry_request(path, _, body):
    """The parts of Confluent's API that Apicurio does not have: GUIDs, and a version that was soft-deleted."""
    deleted = {"id": 2, "version": 0, "schema": json.dumps(create_record_schema([("text", "string"), ("old", "int")]))}
    suffix = path.split("?")[0].rsplit("-value", 1)[-1]
    if body or suffix in ("/versions/1", "/versions/latest", "/schemas/ids/1", f"/schemas/guids/{GUID}"):
        return 200, TEXT_VERSION
    if "deleted=true" in path and suffix in ("/versions", "/versions/0"):
        return 200, [1, 0] if suffix == "/versions" else deleted
    return 404, {"error_code": 40403, "message": "not found"}


def test_ids_in_headers_and_soft_deleted_versions(kafka, name):
    with serve_http(handle_registry_request) as (url, _):
        client, options, headers = SchemaRegistryClient({"url": url}), {"schema.registry.url": url}, [("own", b"1")]
        encode = AvroSerializer(
            client, TEXT_VERSION["schema"], conf={"schema.id.serializer": header_schema_id_serializer}
        )
        body = encode({"text": "in a header"}, make_context(name, headers=headers))
        kafka.send(
            kafka.create(name), [{"value": body, "headers": headers}, framed(1, b"\x02p"), framed(2, b"\x02d\x02")]
        )
        table = read(kafka.url, "--topic", name, layout="flat", o=options)
        assert (get_column(table, "text"), get_column(table, "old")) == (["in a header", "p", "d"], [None, None, 1])
        assert get_column(table, "__headers")[0] == [{"key": "own", "value": b"1"}]
        write(
            {"text": ["from colstream"]},
            kafka.url,
            "--topic",
            name,
            layout="flat",
            o=options | {"value.schema.id.serializer": "HeaderSchemaIdSerializer"},
        )
        last = kafka.receive(name)[-1]
        assert last.headers() == [("__value_schema_id", b"\x01" + GUID.bytes)]
        assert AvroDeserializer(client)(last.value(), make_context(name, headers=last.headers())) == {
            "text": "from colstream"
        }


def test_an_outage_is_never_a_malformed_message(kafka, name):
    kafka.send(kafka.create(name), [framed(1, b"\x02a"), framed(3, b"\x02b"), *[framed(99, b"\x02c")] * 10_000])
    outages = [429, 503, 503]

    def handle_request(path, *rest):
        if path == "/schemas/ids/3":
            return (outages.pop(), {}) if outages else (200, TEXT_VERSION)
        return handle_registry_request(path, *rest)

    with serve_http(handle_request) as (url, requests):
        options = {
            "schema.registry.url": url,
            "schema.registry.retries.wait.ms": 10,
            "mode": "DROPMALFORMED",
            "layout": "flat",
        }
        assert get_column(read(kafka.url, "--topic", name, o=options), "text") == ["a", "b"]
        assert not outages
        assert sum(path == "/schemas/ids/99" for path, *_ in requests) == 1
        assert "offset 2: the message references schema 99, which was not found" in run_failing(
            "read", kafka.url, "--topic", name, o=options | {"mode": "FAILFAST"}
        )
        outages += [503] * 99
        assert "HTTP 503" in run_failing("read", kafka.url, "--topic", name, o=options)
    with serve_http(lambda *_: (404, "no such page")) as (url, _):
        assert "check `schema.registry.url`" in run_failing(
            "read", kafka.url, "--topic", name, o=options | {"schema.registry.url": url}
        )


def test_a_fixed_schema_stops_before_an_evolved_message(kafka, name):
    kafka.send(kafka.create(name), [framed(1, b"\x02a"), framed(3, b"\x02b\x02")])
    evolved = {"schema": json.dumps(create_record_schema([("text", "string"), ("new", "int")]))}
    with serve_http(
        lambda path, *rest: (200, evolved) if path == "/schemas/ids/3" else handle_registry_request(path, *rest)
    ) as (url, _):
        result = run(
            "read",
            kafka.url,
            "--topic",
            name,
            "--to",
            "jsonl",
            mode="DROPMALFORMED",
            o={"schema.registry.url": url},
            status=1,
        )
    assert len(result.stdout.splitlines()) == 1
    assert b"offset 1: the writer schema is incompatible with the output schema" in result.stderr


def test_credentials_for_the_registry(kafka, name):
    basic = "Basic " + base64.b64encode(b"user:p@ss/hunter2").decode()

    def handle_request(path, headers, body):
        if path == "/token":
            return 200, {"access_token": "t0ken"}
        return (
            handle_registry_request(path, headers, body)
            if headers["Authorization"] in (basic, "Bearer t0ken")
            else (401, {"message": "Unauthorized"})
        )

    kafka.send(kafka.create(name), [framed(1, b"\x02a")])
    with serve_http(handle_request) as (url, _):
        for options in [
            {"schema.registry.url": url.replace("//", "//user:p%40ss%2Fhunter2@")},
            {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": "user:p@ss/hunter2"},
            {"schema.registry.bearer.auth.token": "t0ken"},
            {
                "bearer.auth.issuer.endpoint.url": url + "/token",
                "bearer.auth.client.id": "a",
                "bearer.auth.client.secret": "b",
            },
        ]:
            assert len(read(kafka.url, "--topic", name, o={"schema.registry.url": url} | options)) == 1
        error = run_failing(
            "write",
            kafka.url,
            "--topic",
            name,
            "-",
            stdin=to_ipc_stream(pa.table({"value": ["a"]})),
            o={"schema.registry.url": url.replace("//", "//other:hunter2@")},
        )
        assert "denied access" in error
        assert "hunter2" not in error
