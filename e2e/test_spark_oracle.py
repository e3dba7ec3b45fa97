"""Spark's own Kafka connector and `from_avro` give the same rows as we do."""

import datetime
import json
import random
from decimal import Decimal

import pytest
from harness import create_record_schema
from kafka_support import avro
from pyspark.sql.avro.functions import from_avro
from spark_support import Connector, collect_strings, run_available_now

import colstream

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def create_logical_type(base, name, **attributes):
    return {"type": base, "logicalType": name, **attributes}


SCHEMA = create_record_schema(
    [
        ("flag", "boolean"),
        ("int", "int"),
        ("long", ["null", "long"]),
        ("float", "float"),
        ("double", "double"),
        ("text", ["string", "null"]),
        ("bytes", "bytes"),
        ("enum", {"type": "enum", "name": "E", "symbols": ["A", "B"]}),
        ("fixed", {"type": "fixed", "name": "F", "size": 2}),
        ("decimal", create_logical_type("bytes", "decimal", precision=12, scale=2)),
        ("date", create_logical_type("int", "date")),
        ("millis", create_logical_type("long", "timestamp-millis")),
        ("micros", create_logical_type("long", "timestamp-micros")),
        ("local", create_logical_type("long", "local-timestamp-millis")),
        ("time", create_logical_type("int", "time-millis")),
        ("list", {"type": "array", "items": ["null", "int"]}),
        ("map", {"type": "map", "values": create_logical_type("long", "timestamp-millis")}),
        ("inner", ["null", create_record_schema([("a", "int"), ("b", {"type": "array", "items": "F"})], "Inner")]),
        ("union", ["null", "int", "string"]),
        ("widened", ["int", "long"]),
    ]
)


def generate_value(rng):
    def randomize_null(value):
        return rng.choice([None, value, value])

    time = EPOCH + datetime.timedelta(milliseconds=rng.randrange(1 << 41))
    return {
        "flag": rng.random() < 0.5,
        "int": rng.randrange(-(1 << 31), 1 << 31),
        "long": randomize_null(rng.randrange(-(1 << 63), 1 << 63)),
        "float": rng.random(),
        "double": rng.random(),
        "text": randomize_null("é" * rng.randrange(9)),
        "bytes": rng.randbytes(rng.randrange(5)),
        "enum": rng.choice("AB"),
        "fixed": rng.randbytes(2),
        "decimal": Decimal(rng.randrange(-(10**11), 10**11)).scaleb(-2),
        "date": time.date(),
        "millis": time,
        "micros": time + datetime.timedelta(microseconds=7),
        "local": rng.randrange(1 << 41),
        "time": rng.randrange(86_400_000),
        "list": [randomize_null(item) for item in range(rng.randrange(4))],
        "map": {str(key): time for key in range(rng.randrange(3))},
        "inner": randomize_null({"a": 1, "b": [b"xy"] * rng.randrange(3)}),
        "union": rng.choice([None, 5, "five"]),
        "widened": rng.choice([1, 1 << 40]),
    }


@pytest.fixture
def connectors(spark, kafka):
    return Connector(spark, kafka), Connector(spark, kafka, "kafka")


@pytest.fixture(scope="module")
def topic(kafka):
    rng, name = random.Random(1), f"oracle{random.getrandbits(48)}"
    messages = [
        {
            "key": rng.choice([None, b"", b"k%d" % index]),
            "value": None if index % 50 == 7 else avro(SCHEMA, generate_value(rng)),
            "headers": rng.choice([[], [("h", b"1"), ("h", None)]]),
            "partition": index % 3,
            "timestamp": 1_700_000_000_000 + index,
        }
        for index in range(600)
    ]
    kafka.send(kafka.create(name, 3), messages)
    return name


def assert_same_rows(actual, reference):
    assert actual.schema.simpleString() == reference.schema.simpleString()
    rows = [sorted(frame.collect(), key=lambda row: (row.partition, row.offset)) for frame in (actual, reference)]
    assert rows[0] == rows[1] != []


def test_bounded_reads(connectors, topic):
    def format_offsets(*numbers):
        return json.dumps({topic: dict(zip("012", numbers, strict=True))})

    for options in [
        {"subscribe": topic, "includeHeaders": True},
        {"subscribePattern": topic[:-1] + ".", "minPartitions": 7},
        {"assign": json.dumps({topic: [0, 2]})},
        {
            "subscribe": topic,
            "maxRecordsPerPartition": 90,
            "startingOffsets": format_offsets(0, 0, 0),
            "endingOffsets": format_offsets(200, 200, 100),
        },
        {"subscribe": topic, "startingOffsets": format_offsets(5, -2, 199), "endingOffsets": format_offsets(9, 4, -1)},
        {"subscribe": topic, "startingTimestamp": 1_700_000_000_100, "endingTimestamp": 1_700_000_000_200},
    ]:
        actual, reference = (connector.read(**options) for connector in connectors)
        assert_same_rows(actual, reference)
        assert actual.rdd.getNumPartitions() == reference.rdd.getNumPartitions()
    assert (
        connectors[0].read(topic, includeHeaders=True).schema == connectors[1].read(topic, includeHeaders=True).schema
    )


def test_avro_values_typed_and_by_the_helper(connectors, topic):
    raw, text = connectors[1].read(topic), json.dumps(SCHEMA)
    reference = raw.withColumn("value", from_avro("value", text))
    assert_same_rows(connectors[0].read(topic, valueSchema=text), reference)
    assert_same_rows(colstream.spark.decode(raw, "value", text), reference)


def test_typed_rows_are_written_as_they_were_read(connectors, kafka, topic, name):
    text = json.dumps(SCHEMA)
    rows = connectors[0].read(topic, valueSchema=text, includeHeaders=True).drop("topic")
    connectors[0].configure_writer(rows.write, topic=kafka.create(name, 3), valueSchema=text).mode("append").save()
    copy, first = (connectors[1].read(item, includeHeaders=True).drop("topic") for item in (name, topic))
    assert_same_rows(*(frame.withColumn("value", from_avro("value", text)) for frame in (copy, first)))


def test_rate_limited_streams_have_the_same_batches(connectors, topic, tmp_path):
    def collect_positions(batch):
        return sorted(map(tuple, batch.select("partition", "offset").collect()))

    frames = [connector.stream(topic, startingOffsets="earliest", maxOffsetsPerTrigger=250) for connector in connectors]
    actual, reference = (
        run_available_now(frame, tmp_path / str(index), collect_positions) for index, frame in enumerate(frames)
    )
    assert (actual, len(actual)) == (reference, 3)


def test_start_options_resume_from_the_jvm_connector(connectors, kafka, name, tmp_path):
    actual, reference = connectors
    actual.send(kafka.create(name), ["a", "b"])
    assert run_available_now(reference.stream(name, startingOffsets="earliest"), tmp_path / "old") == [["a", "b"]]
    kafka.grow(name, 2)
    kafka.send(name, [b"c", {"value": b"d", "partition": 1}])
    assert run_available_now(
        actual.stream(name, **colstream.spark.start_options(tmp_path / "old")), tmp_path / "new"
    ) == [["c", "d"]]
    assert run_available_now(actual.stream(name), tmp_path / "old") == [["c", "d"]]


def test_types_without_a_spark_equivalent_are_cast_losslessly(spark):
    proto = """syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
        message M { uint64 big = 1; uint32 small = 2; google.protobuf.Timestamp at = 3; map<uint32, Empty> nothing = 4;
                    google.protobuf.Duration took = 5; }
        message Empty {}"""
    message = bytes.fromhex("08ffffffffffffffffff01 10ffffffff0f 1a0408011001 220408071200 2a021005")
    frame = colstream.spark.decode(spark.createDataFrame([(message,)], "m BINARY"), "m", proto, message="M")
    assert frame.first().m.asDict(True) == {
        "big": 2**64 - 1,
        "small": 2**32 - 1,
        "at": 10**9 + 1,
        "nothing": {7: {}},
        "took": 5,
    }

    schema = create_record_schema(
        [
            ("wide", create_logical_type("bytes", "decimal", precision=50, scale=1)),
            ("at", create_logical_type("long", "timestamp-millis")),
            ("none", "null"),
        ]
    )
    wide = Decimal("1" * 49 + ".5")
    messages = colstream.encode({"wide": [str(wide)] * 2, "at": [1, 1 << 62], "none": [None] * 2}, schema).to_pylist()
    frames = [colstream.spark.decode(spark.createDataFrame([(item,)], "m BINARY"), "m", schema) for item in messages]
    assert frames[0].first().m.wide == str(wide)
    with pytest.raises(Exception, match="cannot cast to a Spark type: field `m.at`"):
        frames[1].collect()


def test_the_helper_keeps_rows_together_in_every_mode(spark):
    frame = spark.createDataFrame([(0, b"\2"), (1, b"\x80"), (2, None), (3, b"\6")], "id INT, value BINARY").coalesce(1)
    valid_rows = colstream.spark.decode(frame, "value", '"int"', mode="DROPMALFORMED").collect()
    assert [tuple(row) for row in valid_rows] == [(0, 1), (2, None), (3, 3)]
    all_rows = colstream.spark.decode(frame, "value", '"int"', mode="PERMISSIVE").collect()
    assert [row["__error"] and row["__error"].payload for row in all_rows] == [None, b"\x80", None, None]
    with pytest.raises(Exception, match="BadMessageError"):
        collect_strings(colstream.spark.decode(frame, "value", '"int"'))
