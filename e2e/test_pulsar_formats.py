"""Every schema type and kind of entry, in round trips with the official clients."""

import datetime as dt
import decimal
import io
import json
import time

import fastavro
import pulsar as official
import pyarrow as pa
import pytest
from harness import create_record_schema, get_column, read, run, run_failing, run_java, write
from pulsar_support import RawProducer, to_full_name

TIMESTAMP = dt.datetime(2026, 3, 14, 9, 26, 53, 589000, dt.UTC)
ORDER = {"id": 7, "note": None, "counts": [1, 2], "at": TIMESTAMP, "day": dt.date(2020, 1, 2)}
VALUES = {
    "bytes": b"\xff\x00",
    "string": "Zürich",
    "latin": "Zürich",
    "boolean": True,
    "int8": -8,
    "int16": -16,
    "int32": -32,
    "int64": -64,
    "float": 1.5,
    "double": -2.5,
    "date": dt.date(2020, 1, 2),
    "time": dt.time(1, 2, 3, 4000),
    "timestamp": TIMESTAMP,
    "instant": TIMESTAMP,
    "localdate": dt.date(2020, 1, 2),
    "localtime": dt.time(1, 2, 3, 4),
    "localdatetime": dt.datetime.fromisoformat("2020-01-02T03:04:05"),
}
ROWS = {name: {"value": value} for name, value in VALUES.items()} | {
    "avro": ORDER,
    "json": ORDER,
    "protobuf": {"name": "n", "root": "r"},
    "inline": {"key": 1, "value": "one"},
    "separated": {"key": "k", "value": 0.5},
}
ENTRY_MODES = {
    "batch": {},
    "single": {"batchingEnabled": "false"},
    "chunks": {"chunkingEnabled": "true", "batchingEnabled": "false", "chunkMaxMessageSize": 300},
}
METADATA = ["__key", "__topic", "__messageId", "__publishTime", "__eventTime", "__messageProperties"]


def get_payload_rows(table):
    """Returns the rows without the metadata columns. `__unknown` is dropped only if it is all null."""
    if "__unknown" in table.column_names and table["__unknown"].null_count == len(table):
        table = table.drop_columns("__unknown")
    return table.drop_columns(METADATA).to_pylist()


def producer_options(**fields):
    return {f"pulsar.producer.{name}": value for name, value in fields.items()}


@pytest.fixture(scope="module")
def java_prefix(pulsar):
    prefix = f"java{time.time_ns()}"
    for scheme in "JavaStringHash", "Murmur3_32Hash":
        pulsar.create(f"{prefix}-{scheme}", 7)
    run_java("pulsar", "Official.java", "write", pulsar.url, prefix)
    return prefix


@pytest.mark.slow
def test_round_trip_with_the_java_client(pulsar, java_prefix):
    """Covers nulls, charsets and every schema type."""
    for case, row in ROWS.items():
        topic = f"{java_prefix}-{case}"
        table = read(pulsar.url, "--topic", topic)
        assert get_payload_rows(table) == [row], case
        write(table, pulsar.url, "--topic", topic + "-copy")
        if case != "bytes":
            first, second = (
                {key: pulsar.get_schema(topic_name)[key] for key in ("type", "data", "properties")}
                for topic_name in (topic, topic + "-copy")
            )
            assert first == second, case
    ids = {}
    for codec in "NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY":
        for entry_mode, fields in ENTRY_MODES.items():
            topic = f"{java_prefix}-{codec}-{entry_mode}"
            table = read(pulsar.url, "--topic", topic)
            assert table.drop_columns(["__topic", "__messageId", "__publishTime"]).to_pydict() == {
                "value": ["".join(map(str, range(3000))).encode(), b"", None],
                "__key": [b"a", None, b"\xff\x00"],
                "__eventTime": [dt.datetime.fromtimestamp(1.234, dt.UTC), None, None],
                "__messageProperties": [[("p", "1"), ("é", "")], [], []],
            }, topic
            ids[topic] = [id.hex() for id in get_column(table, "__messageId")]
            write(table, pulsar.url, "--topic", topic + "-copy", o=producer_options(compressionType=codec, **fields))
            entries = pulsar.call_topic_api("GET", topic + "-copy", "/internalStats")["numberOfEntries"]
            assert entries > 5 if entry_mode == "chunks" else entries == {"batch": 1, "single": 3}[entry_mode]
    lines = [
        line.split()
        for line in run_java("pulsar", "Official.java", "check", pulsar.url, java_prefix).splitlines()
        if line.startswith("id ")
    ]
    assert ids == {topic: [id for _, line_topic, id in lines if line_topic == topic] for topic in ids}


@pytest.mark.parametrize("scheme", ["JavaStringHash", "Murmur3_32Hash"])
def test_keys_are_partitioned_as_in_java(pulsar, java_prefix, name, scheme):
    def read_key_partitions(topic):
        return {row["__key"]: row["__topic"].rsplit("-")[-1] for row in read(pulsar.url, "--topic", topic).to_pylist()}

    expected = read_key_partitions(f"{java_prefix}-{scheme}")
    write(
        {"value": [b""] * len(expected), "__key": list(expected)},
        pulsar.url,
        "--topic",
        pulsar.create(name, 7),
        o=producer_options(hashingScheme=scheme),
    )
    assert (read_key_partitions(name), len(expected)) == (expected, 19)


def test_key_encoding_base64_routes_as_pulsar_spark(pulsar, name):
    write({"value": [b""], "__key": ["user-1"]}, pulsar.url, "--topic", pulsar.create(name, 10), keyEncoding="base64")
    assert [message.partition_key() for message in pulsar.receive(f"{name}-partition-{1314152832 % 10}")] == [
        "dXNlci0x"
    ]


class Item(official.schema.Record):
    name = official.schema.String()
    count = official.schema.Integer()
    tags = official.schema.Array(official.schema.String())


@pytest.mark.parametrize("schema_class", [official.schema.AvroSchema, official.schema.JsonSchema])
@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_round_trip_with_the_python_client(pulsar, name, schema_class, codec):
    rows = [{"name": "é" * 5000, "count": 1, "tags": ["a"]}, {"name": None, "count": None, "tags": []}]
    pulsar.send(
        name,
        [Item(**row) for row in rows],
        schema_class(Item),
        compression_type=getattr(official.CompressionType, codec),
        batching_enabled=True,
    )
    assert get_payload_rows(read(pulsar.url, "--topic", name)) == rows
    write(pa.Table.from_pylist(rows), pulsar.url, "--topic", name, o=producer_options(compressionType=codec))
    values = [message.value() for message in pulsar.receive(name, schema=schema_class(Item))]
    assert [{key: getattr(value, key) for key in rows[0]} for value in values] == rows * 2
    assert pulsar.get_schema(name)["version"] == 0


def test_the_metadata_columns(pulsar, name):
    pulsar.send(pulsar.create(name, 2) + "-partition-1", ["a"])
    table = read(pulsar.url, "--topic", name)
    time_type = pa.timestamp("us", "UTC")
    assert table.schema.types == [
        pa.binary(),
        pa.binary(),
        pa.string(),
        pa.binary(),
        time_type,
        time_type,
        pa.map_(pa.string(), pa.string()),
    ]
    [row], [message] = table.to_pylist(), pulsar.receive(name + "-partition-1")
    assert (row["__topic"], round(row["__publishTime"].timestamp() * 1000)) == (
        to_full_name(name) + "-partition-1",
        message.publish_timestamp(),
    )
    id = official.MessageId.deserialize(row["__messageId"])
    assert (id.ledger_id(), id.entry_id(), id.partition()) == (message.message_id().ledger_id(), 0, 1)
    assert read(pulsar.url, "--topic", name, "--columns", "__topic").column_names == ["__topic"]


def test_each_message_is_read_under_its_own_version(pulsar, name):
    topic, first, second = (
        pulsar.create_namespace(name),
        create_record_schema([("id", "int")]),
        create_record_schema([("id", "long"), ("tag", "string", "none")]),
    )
    for schema, row in (first, {"id": 1}), (second, {"id": 2, "tag": "x"}), (first, {"id": 3}):
        pulsar.send(topic, [row], schema)
    pulsar.send(topic, [b"\x08\x02y"])
    assert get_payload_rows(read(pulsar.url, "--topic", topic)) == [
        {"id": 1, "tag": "none"},
        {"id": 2, "tag": "x"},
        {"id": 3, "tag": "none"},
        {"id": 4, "tag": "y"},
    ]
    assert get_payload_rows(read(pulsar.url, "--topic", topic, readerSchema=0)) == [{"id": n} for n in (1, 2, 3, 4)]
    assert json.loads(run("schema", pulsar.url, "--topic", topic, "--to", "avro").stdout) == second


def test_a_configured_schema_reads_a_schemaless_topic(pulsar, name):
    pulsar.send(name, [b"\x0e"])
    assert get_payload_rows(
        read(pulsar.url, "--topic", name, valueSchema=json.dumps(create_record_schema([("id", "long")])))
    ) == [{"id": 7}]
    pulsar.send(name + "-json", ['{"id": 7}'])
    assert get_payload_rows(read(pulsar.url, "--topic", name + "-json", "--format", "json")) == [{"id": 7}]


def test_event_times_are_milliseconds(pulsar, name):
    write({"value": ["a"], "__eventTime": [TIMESTAMP]}, pulsar.url, "--topic", name)
    write(read(pulsar.url, "--topic", name), pulsar.url, "--topic", name)
    assert [message.event_timestamp() for message in pulsar.receive(name)] == [1773480413589] * 2


def test_malformed_json_repeats_no_row_and_numbers_follow_their_logical_type(pulsar, name):
    fields = [
        ("at", {"type": "long", "logicalType": "timestamp-millis"}),
        ("day", {"type": "int", "logicalType": "date"}),
        ("either", ["int", "string"]),
    ]
    pulsar.call_admin_api(
        "POST",
        f"schemas/public/default/{name}/schema",
        {"type": "JSON", "schema": json.dumps(create_record_schema(fields)), "properties": {}},
    )
    pulsar.send(name, ['{"at":1773480413589,"day":[2020,1,2],"either":"x"}', "{broken", ""])
    error = run_failing("read", pulsar.url, "--topic", name)
    assert f"topic `{to_full_name(name)}` message " in error
    table = read(pulsar.url, "--topic", name, "--mode", "PERMISSIVE")
    assert table.select(["at", "day", "either"]).to_pydict() == {
        "at": [TIMESTAMP, None, None],
        "day": [ORDER["day"], None, None],
        "either": [{"member0": None, "member1": "x"}, None, None],
    }
    assert [error and error["payload"] for error in get_column(table, "__error")] == [None, b"{broken", b""]


def test_a_null_never_becomes_zero(pulsar, name):
    write({"n": [1, None]}, pulsar.url, "--topic", name)
    assert "`tombstones`" in run_failing("read", pulsar.url, "--topic", name)
    assert get_column(read(pulsar.url, "--topic", name, tombstones="keep"), "value") == [1, None]


def test_unions_recursion_and_non_record_schemas(pulsar, name):
    schema = create_record_schema(
        [("three", ["null", "int", "string"]), ("one", ["string"]), ("wide", ["int", "long"]), ("next", ["null", "R"])]
    )
    row = {"three": "x", "one": "y", "wide": 2**40, "next": None}
    pulsar.send(name, [row], schema)
    assert get_payload_rows(read(pulsar.url, "--topic", name)) == [row | {"three": {"member0": None, "member1": "x"}}]
    for index, value in enumerate([decimal.Decimal("1.50"), [1, 2], VALUES["localdatetime"]]):
        write({"value": [value]}, pulsar.url, "--topic", f"{name}-{index}")
        assert get_column(read(pulsar.url, "--topic", f"{name}-{index}"), "value") == [value]


def test_properties_of_either_nullability(pulsar, name):
    strict = pa.map_(pa.string(), pa.field("value", pa.string(), nullable=False))
    write({"value": ["a"], "__messageProperties": pa.array([[("k", "v")]], strict)}, pulsar.url, "--topic", name)
    assert pulsar.receive(name)[0].properties() == {"k": "v"}
    nulls = pa.array([[], [("k", None)]], pa.map_(pa.string(), pa.string()))
    assert 'row 1: the property "k" is null' in write(
        {"value": ["a", "b"], "__messageProperties": nulls}, pulsar.url, "--topic", name, status=1
    )


def test_columns_can_be_added_under_the_brokers_default_rule(pulsar, name):
    write({"id": [1], "a": ["x"]}, pulsar.url, "--topic", name)
    assert "field `b`" in write({"id": [2], "b": [0.5]}, pulsar.url, "--topic", name, status=1)
    write({"id": [2], "b": [0.5]}, pulsar.url, "--topic", name, schemaEvolution="true")
    assert get_payload_rows(read(pulsar.url, "--topic", name)) == [
        {"id": 1, "a": "x", "b": None},
        {"id": 2, "a": None, "b": 0.5},
    ]
    schema = json.loads(pulsar.get_schema(name)["data"])
    assert fastavro.schemaless_reader(io.BytesIO(pulsar.receive(name)[1].data()), schema) == {
        "id": 2,
        "a": None,
        "b": 0.5,
    }
    assert "rejected the schema" in write(
        {"id": ["x"]},
        pulsar.url,
        "--topic",
        name,
        valueSchema=json.dumps(create_record_schema([("id", "string")])),
        status=1,
    )


def test_a_record_of_one_field_is_written_under_the_topics_schema(pulsar, name, tmp_path):
    pulsar.send(name, [{"id": 1}], create_record_schema([("id", "int")]))
    write({"id": [2]}, pulsar.url, "--topic", name)
    (tmp_path / "rows.csv").write_text("id,__key\n3,key1\n")
    run("write", pulsar.url, "--topic", name, tmp_path / "rows.csv")
    assert [(message.data(), message.partition_key()) for message in pulsar.receive(name)] == [
        (b"\x02", ""),
        (b"\x04", ""),
        (b"\x06", "key1"),
    ]


def test_topics_are_compared_by_their_columns(pulsar, name):
    fields = [("a", "int"), ("b", "string")]
    pulsar.send(name + "-1", [{"a": 1, "b": "x"}], create_record_schema(fields))
    pulsar.send(name + "-2", [{"a": 2, "b": "y"}], create_record_schema(fields[::-1]) | {"doc": "other text"})
    pulsar.create(name + "-empty")
    assert sorted(get_payload_rows(read(pulsar.url, topicsPattern=name + ".*")), key=str) == [
        {"b": "x", "a": 1},
        {"b": "y", "a": 2},
    ]
    pulsar.send(name + "-empty", ["raw"])
    assert "`allowDifferentTopicSchemas=true`" in run_failing("read", pulsar.url, topicsPattern=name + ".*")
    assert sorted(
        get_column(read(pulsar.url, topicsPattern=name + ".*", allowDifferentTopicSchemas="true"), "value")
    ) == [
        b"\x02\x02x",
        b"\x02y\x04",
        b"raw",
    ]


def test_a_field_named_like_a_metadata_column_is_reported(pulsar, name):
    pulsar.send(name, [{"id": 1, "__key": "x"}], create_record_schema([("id", "int"), ("__key", "string")]))
    assert "the payload has a field `__key`" in run_failing("read", pulsar.url, "--topic", name)
    assert read(pulsar.url, "--topic", name, "--columns", "id,__key").to_pylist() == [{"id": 1, "__key": None}]


def test_batch_settings_and_the_memory_limit_apply(pulsar, name):
    write({"value": list("abcdefg")}, pulsar.url, "--topic", name, o=producer_options(batchingMaxMessages=3))
    assert pulsar.call_topic_api("GET", name, "/internalStats")["numberOfEntries"] == 3
    rows = [str(n).ljust(100_000) for n in range(3000)]
    assert "wrote 3000 rows" in write(
        {"value": rows}, pulsar.url, "--topic", name + "-large", o={"pulsar.client.memoryLimitBytes": 1 << 20}
    )
    assert get_column(read(pulsar.url, "--topic", name + "-large"), "value") == rows


def test_a_message_that_exceeds_the_brokers_limit(pulsar, name):
    rows = {"value": [b"small", bytes(range(256)) * 50_000]}
    error = write(rows, pulsar.url, "--topic", name, status=1)
    assert "row 1: " in error
    assert "chunkingEnabled=true" in error
    assert f"({len(pulsar.receive(name))} row" in error
    write(rows, pulsar.url, "--topic", name + "-chunks", o=producer_options(chunkingEnabled="true"))
    assert [message.data() for message in pulsar.receive(name + "-chunks")] == rows["value"]


def test_rows_are_routed_by_the_topic_column(pulsar, name):
    write(
        {"value": list("abc"), "__topic": [name + "-a", to_full_name(name + "-b"), name + "-a"]},
        pulsar.url,
        "--topic-column",
    )
    assert [[message.data() for message in pulsar.receive(name + end)] for end in ("-a", "-b")] == [
        [b"a", b"c"],
        [b"b"],
    ]


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_write_accepts_the_output_of_read(pulsar, java_prefix, name, tmp_path, file_format):
    run("read", pulsar.url, "--topic", f"{java_prefix}-NONE-batch", "--out", tmp_path / f"rows.{file_format}")
    run("write", pulsar.url, "--topic", name, tmp_path / f"rows.{file_format}")
    first, second = (
        read(pulsar.url, "--topic", topic, "--columns", "value,__key,__eventTime,__messageProperties")
        for topic in (f"{java_prefix}-NONE-batch", name)
    )
    assert first == second


def test_an_encrypted_entry_stops_every_mode(pulsar, name):
    producer = RawProducer(pulsar, name)
    producer.send(b"plain")
    producer.send(b"secret", (13, b"\x0a\x01k\x12\x01v"))
    producer.close()
    result = run("read", pulsar.url, "--topic", name, "--mode", "DROPMALFORMED", "--to", "jsonl", status=1)
    assert (len(result.stdout.splitlines()), b"the entry is encrypted" in result.stderr) == (1, True)


def test_a_topic_is_copied_to_kafka_and_back(pulsar, kafka, registry, name):
    rows = [
        (
            {"id": n, "city": "Zürich"},
            {"partition_key": f"k{n}", "event_timestamp": 1000 + n, "properties": {"p": str(n)}},
        )
        for n in range(3)
    ]
    pulsar.send(name, rows, create_record_schema([("id", "long"), ("city", "string")], "shop.Order"))
    original = run("read", pulsar.url, "--topic", name, "--to", "arrow").stdout
    run("write", kafka.url, "--topic", kafka.create(name), "-", stdin=original, layout="flat", o=registry.o)
    assert [(m.key(), m.timestamp()[1], m.headers()) for m in kafka.receive(name)] == [
        (b"k%d" % n, 1000 + n, [("p", b"%d" % n)]) for n in range(3)
    ]
    run(
        "write",
        pulsar.url,
        "--topic",
        name + "-back",
        "-",
        stdin=run("read", kafka.url, "--topic", name, "--to", "arrow", layout="flat", o=registry.o).stdout,
    )
    first, second = (
        [(m.data(), m.partition_key(), m.event_timestamp(), m.properties()) for m in pulsar.receive(topic)]
        for topic in (name, name + "-back")
    )
    assert first == second
    assert json.loads(pulsar.get_schema(name + "-back")["data"]) == json.loads(pulsar.get_schema(name)["data"])
