"""Debezium's events from a real PostgreSQL. The manual's query must derive the rows that the database had."""

import json
import re
import struct
from itertools import groupby

import duckdb
import pyarrow as pa
import pyarrow.parquet
import pytest
from connect_converters import to_avro, to_avro_schema, to_json_schema
from debezium_support import COLUMNS, capture_changes, load_sample
from harness import HERE, run

MANUAL = (HERE.parent / "docs/change-data.md").read_text()
QUERY = re.search(r"```sql\n(.*?)```", MANUAL, re.DOTALL)[1]
LOG_ORDER = re.search(r"for PostgreSQL is `(.*?)`", MANUAL)[1]
OPTIONS = {"cdc": "debezium", "wideDecimals": "string"}


@pytest.fixture(scope="module")
def sample():
    return load_sample()


@pytest.fixture
def output_path(tmp_path):
    (tmp_path / "changes").mkdir()
    return tmp_path / "changes/all.parquet"


def encode_json(value):
    return None if value is None else json.dumps(value).encode()


def list_values(column):
    """Returns the values of a column in the form that the expressions of `COLUMNS` give them."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.int32())
    elif pa.types.is_temporal(column.type):
        column = column.cast(pa.int64())

    def convert(value):
        if isinstance(value, bytes):
            return value.hex()
        if isinstance(value, dict):
            return [value["x"], value["y"]]
        if value == float("-inf"):
            return "-Infinity"
        return f"{value:f}" if value is not None and pa.types.is_decimal(column.type) else value

    return [convert(value) for value in column.to_pylist()]


def assert_current_table(directory, expected_rows, order=LOG_ORDER):
    query = QUERY.replace("'changes/", f"'{directory}/").replace("__offset DESC", order)
    table = duckdb.sql(query).to_arrow_table().sort_by("id")
    assert set(table.column_names) == {*expected_rows[0], "obsolete"}
    # DuckDB converts a timestamp in milliseconds to microseconds.
    table = table.set_column(
        table.column_names.index("local_millis"), "local_millis", table["local_millis"].cast(pa.timestamp("ms"))
    )
    for name in expected_rows[0]:
        actual, expected = list_values(table[name]), [row[name] for row in expected_rows]
        if name == "single":
            actual, expected = (pa.array(values, pa.float32()).to_pylist() for values in (actual, expected))
        assert actual == expected, name


def decode_capture(capture, output_path):
    values = [encode_json(value) for _, value in capture["messages"]]
    framed = b"".join(struct.pack(">i", len(value)) + value if value else struct.pack(">i", -1) for value in values)
    run("decode", "-", "--format", "json", "--out", output_path, stdin=framed, o=OPTIONS)
    table = pyarrow.parquet.read_table(output_path)
    table.validate(full=True)
    for name, _, arrow_type, *_ in COLUMNS:
        assert arrow_type in (None, str(table[name].type).replace("element", "item")), name
    assert table.column_names[0] == "id" and table.column_names[-2:] == ["__op", "__source"]
    assert "".join(table["__op"].to_pylist()) == "rrrcccuddccccuud"
    assert_current_table(output_path.parent, capture["rows"])


@pytest.mark.slow
def test_the_derived_table_equals_that_of_a_running_database(output_path):
    decode_capture(capture_changes(), output_path)


def test_decode_derives_the_table_from_the_sample(sample, output_path):
    decode_capture(sample, output_path)


def test_the_manuals_command_and_query_on_kafka(kafka, name, sample, tmp_path):
    messages = [{"key": encode_json(key), "value": encode_json(value)} for key, value in sample["messages"]]
    kafka.send(kafka.create(name), messages)
    replacements = {
        "kafka://localhost:9092": kafka.url,
        "shop.public.orders": name,
        "state": tmp_path / "state",
        "changes": tmp_path / "changes",
    }
    arguments = re.search(r"^colstream (.*)", MANUAL, re.MULTILINE)[1].split()
    run(*(replacements.get(argument, argument) for argument in arguments))
    assert_current_table(tmp_path / "changes", sample["rows"], "__offset DESC")


@pytest.mark.parametrize("schema_type", ["AVRO", "JSON"])
def test_registry_formats_on_kafka(kafka, registry, name, sample, output_path, schema_type):
    encoders, messages = {}, []
    for _, value in sample["messages"]:
        if value is None:
            messages.append({"key": b"k", "value": None})
            continue
        if schema_type == "AVRO":
            schema, body = to_avro(value)
        else:
            schema, body = to_json_schema(value["schema"]), encode_json(value["payload"])
        text = json.dumps(schema)
        if text not in encoders:
            encoders[text] = registry.register(f"{name}-value", text, schemaType=schema_type)
        messages.append(encoders[text](body))
    kafka.send(kafka.create(name), messages)
    run("read", kafka.url, "--topic", name, "--out", output_path, o=OPTIONS | registry.o)
    assert_current_table(output_path.parent, sample["rows"], "__offset DESC")


@pytest.mark.parametrize("format_name", ["envelope", "AVRO", "JSON"])
def test_formats_on_pulsar(pulsar, name, sample, output_path, format_name):
    from pulsar import _pulsar
    from pulsar.schema import Schema

    class EncodedSchema(Schema):
        def encode(self, value):
            return value

    topic, options = pulsar.create_namespace(name), OPTIONS
    values = [value for _, value in sample["messages"] if value]
    for connect_schema, group in groupby(values, lambda value: value["schema"]):
        if format_name == "envelope":
            pulsar.send(topic, [encode_json(value) for value in group])
            options = OPTIONS | {"valueFormat": "json"}
            continue
        bodies = [to_avro(value)[1] if format_name == "AVRO" else encode_json(value["payload"]) for value in group]
        schema_type = getattr(_pulsar.SchemaType, format_name)
        pulsar.send(topic, bodies, EncodedSchema(None, schema_type, to_avro_schema(connect_schema, set()), format_name))
    run("read", pulsar.url, "--topic", topic, "--out", output_path, o=options)
    assert_current_table(output_path.parent, sample["rows"])


def test_python_and_spark_read_flat_rows(kafka, spark, name, sample):
    import colstream

    values = [encode_json(value) for _, value in sample["messages"]]
    decoded = colstream.decode(values, format="json", cdc="debezium")
    expected = pa.table(decoded).select(["id", "unbounded", "__op"]).to_pylist()
    assert len(expected) == len([value for value in values if value])
    kafka.send(kafka.create(name), [{"key": b"k", "value": value} for value in values])
    options = {"kafka.bootstrap.servers": kafka.config["bootstrap.servers"], "subscribe": name, "valueFormat": "json"}
    frame = spark.read.format("colstream-kafka").options(**options, **OPTIONS).load()
    assert [row.asDict() for row in frame.select("id", "unbounded", "__op").collect()] == expected
