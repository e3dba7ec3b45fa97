"""Tests of `decode`, `encode` and schema conversion, with fastavro as the reference."""

import datetime
import io
import json
import pickle
import uuid
import zlib
from decimal import Decimal

import duckdb
import fastavro
import polars
import pyarrow as pa
import pytest

import colstream

FIELDS = [
    {"name": "id", "type": "long"},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "tags", "type": {"type": "array", "items": "string"}},
    {"name": "to", "type": ["null", {"type": "record", "name": "To", "fields": [{"name": "city", "type": "string"}]}]},
]
SCHEMA = {"type": "record", "name": "Order", "fields": FIELDS}
ROWS = [
    {
        "id": id,
        "total": Decimal(id) / 4,
        "at": datetime.datetime.fromtimestamp(id, datetime.UTC),
        "tags": ["é"] * (id % 3),
        "to": {"city": f"c{id}"} if id % 2 else None,
    }
    for id in range(20)
]


def encode_avro(row, schema=SCHEMA):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, row)
    return out.getvalue()


MESSAGES = [encode_avro(row) for row in ROWS]


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        iter,
        lambda messages: map(bytearray, messages),
        lambda messages: map(memoryview, messages),
        pa.array,
        lambda messages: pa.array([b"x", *messages]).slice(1),
        lambda messages: pa.array(messages, pa.large_binary()),
        lambda messages: pa.array(messages, pa.binary_view()),
        lambda messages: pa.array(messages).dictionary_encode(),
        lambda messages: pa.chunked_array([messages[:3], [], messages[3:]], pa.binary()),
        polars.Series,
    ],
)
def test_decode_accepts_any_container(wrap):
    table = colstream.decode(wrap(MESSAGES), json.dumps(SCHEMA))
    table.validate(full=True)
    assert table.to_pylist() == ROWS


def test_a_long_list_preserves_order_and_error_indexes():
    messages = MESSAGES * 10_000
    assert colstream.decode(messages, SCHEMA)["id"].to_pylist() == list(range(20)) * 10_000
    with pytest.raises(colstream.BadMessageError, match="`total`") as raised:
        colstream.decode([*messages, b"\2"], SCHEMA)
    assert pickle.loads(pickle.dumps(raised.value)).index == 200_000


@pytest.mark.parametrize("wrap", [pa.table, polars.DataFrame, duckdb.from_arrow, lambda table: table.to_batches()[0]])
def test_encode_accepts_any_dataframe_library(wrap):
    assert colstream.encode(wrap(pa.Table.from_pylist(ROWS).slice(3)), SCHEMA).to_pylist() == MESSAGES[3:]


def test_schemas_round_trip():
    columns = colstream.arrow_schema(SCHEMA)
    assert columns.field("at").type == pa.timestamp("ms", "UTC")
    assert json.loads(colstream.wire_schema(columns)) == SCHEMA
    assert colstream.encode(colstream.decode(MESSAGES, SCHEMA)).to_pylist() == MESSAGES
    for table in pa.Table.from_pylist(ROWS), pa.table({"only": [1, None]}):
        derived = json.loads(colstream.wire_schema(table.schema))
        messages = colstream.encode(table).to_pylist()
        assert [fastavro.schemaless_reader(io.BytesIO(message), derived) for message in messages] == table.to_pylist()
        as_json = colstream.encode(table, format="json")
        assert (
            colstream.decode(as_json, colstream.wire_schema(table.schema, "json"), format="json").to_pylist()
            == table.to_pylist()
        )


def test_json_and_protobuf():
    assert colstream.decode(['{"a": 1}', '{"b": "x"}'], format="json").to_pydict() == {"a": [1, None], "b": [None, "x"]}
    proto = 'syntax = "proto3"; message A { int32 a = 1; } message B { string b = 2; }'
    table = colstream.decode([b"\x12\x01x"], proto, message="B")
    assert (table.to_pydict(), colstream.encode(table).to_pylist()) == ({"b": ["x"]}, [b"\x12\x01x"])
    assert colstream.arrow_schema(colstream.wire_schema(table.schema)) == table.schema


def test_versions_are_selected_by_schema_id():
    old, new = ({"type": "record", "name": "Order", "fields": FIELDS[:count]} for count in (1, 4))
    framed = colstream.encode({"id": [0]}, old, framing="confluent", schemaId=7).to_pylist()
    assert framed == [b"\0\0\0\0\7\0"]
    messages = [*framed, b"\0\0\0\0\x08" + encode_avro(ROWS[1], new), b"\0\0\0\0\x09"]
    table = colstream.decode(messages, {7: old, 8: new}, mode="PERMISSIVE", columns=["id", "tags"])
    assert (table["tags"].to_pylist(), table["__error"].null_count) == ([None, ["é"], None], 2)
    assert colstream.decode(messages[:2], {7: old, 8: new}, readerSchema=old).to_pydict() == {"id": [0, 1]}


def test_dropped_messages_and_omitted_metadata_are_logged(caplog):
    assert colstream.decode([b"\x80"], SCHEMA, mode="DROPMALFORMED").num_rows == 0
    colstream.encode({"a": [1], "__key": ["k"]})
    assert ["1 malformed" in caplog.messages[0], "keys" in caplog.messages[1]] == [True, True]


@pytest.mark.parametrize(
    ("call", "error_type", "pattern"),
    [
        (lambda: colstream.decode(MESSAGES[0], SCHEMA), TypeError, "one message"),
        (lambda: colstream.decode([b"", 5], SCHEMA), TypeError, "message 1"),
        (lambda: colstream.decode(pa.array([1]), SCHEMA), colstream.SchemaError, "binary or string"),
        (lambda: colstream.decode([None], SCHEMA), colstream.BadMessageError, "tombstones"),
        (lambda: colstream.decode([b""], 'syntax = "proto3"; message A {} message B {}'), ValueError, "`message=`"),
        (lambda: colstream.decode([], "{"), colstream.SchemaError, "line 1"),
        (lambda: colstream.decode([]), colstream.OptionError, "specify `schema`"),
        (lambda: colstream.decode([], SCHEMA, mod="x"), colstream.OptionError, "`mode`"),
        (lambda: colstream.encode({"id": [1]}, SCHEMA), colstream.Error, "`total`"),
        (lambda: colstream.encode({"value": [0.5]}, '"int"'), colstream.BadRowError, "row 0"),
        (lambda: colstream.read("http://x", "t"), colstream.OptionError, "kafka://"),
    ],
)
def test_errors_are_typed(call, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        call()


def test_a_cached_decoder_keeps_no_state_between_calls():
    for _ in range(2):
        assert colstream.decode([b"\2", b"\x80"], '"int"', mode="PERMISSIVE").num_rows == 2
        assert colstream.decode([b"\2"], '"int"').num_rows == 1
        with pytest.raises(colstream.BadMessageError) as raised:
            colstream.decode([b"\2", b"\x80"], '"int"')
        assert raised.value.index == 1
    for id in (1, 2):
        assert colstream.decode([bytes([0, 0, 0, 0, id, 2])], '"int"', framing="confluent").num_rows == 1
    for key in "ab":
        assert colstream.decode([f'{{"{key}":1}}'], format="json").column_names == [key]
    schema = '{"type":"object","properties":{"a":{"type":"integer"}}}'
    envelope = '{"schema":{"type":"struct","fields":[{"field":"a","type":"int32"}]},"payload":{"a":1}}'
    for message in ['{"a":1}', envelope, '{"a":1}']:
        assert colstream.decode([message], schema).to_pylist() == [{"a": 1}]


def test_outer_framings():
    schema = {"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}]}
    container = io.BytesIO()
    fastavro.writer(container, schema, [{"id": 1}, {"id": 2}], codec="deflate")
    assert colstream.decode([container.getvalue()], framing="avro-container").to_pydict() == {"id": [1, 2]}
    assert colstream.decode([zlib.compress(b'{"id": 1}')], format="json", framing="zlib").to_pydict() == {"id": [1]}
    version_id = uuid.UUID(int=7)
    message = b"\3\5" + version_id.bytes + zlib.compress(b"\2")
    assert colstream.decode([message], {version_id: schema}, framing="glue").to_pydict() == {"id": [1]}


def test_repeated_calls_are_independent():
    schema = '{"type": "object", "properties": {"id": {"type": "integer"}}}'
    for _ in range(2):
        assert colstream.decode([b'{"id": 1}'], schema).to_pylist() == [{"id": 1}]
        assert colstream.decode([], schema).schema.equals(colstream.arrow_schema(schema), check_metadata=True)
        assert colstream.decode([b'{"x": 2}'], schema).to_pylist() == [{"id": None, "__unknown": '{"x":2}'}]
        assert colstream.encode({"id": [1]}, schema).to_pylist() == [b'{"id":1}']
        assert colstream.encode({"name": ["a"]}).to_pylist() == [b"\x02\x02a"]
        assert colstream.encode({"count": [1]}).to_pylist() == [b"\x02\x02"]
        with pytest.raises(ValueError, match="row 1"):
            colstream.encode({"id": [1.0, 1.5]}, schema)


def test_large_inputs_keep_their_order():
    rows = pa.table({"id": range(300_000), "text": ["x" * 20] * 300_000})
    messages = colstream.encode(rows)
    assert colstream.decode(messages, colstream.wire_schema(rows.schema)).equals(rows)
    assert colstream.decode(messages.to_pylist(), colstream.wire_schema(rows.schema)).equals(rows)
