"""Seeded round-trip tests that must preserve every value, with Python's JSON parser as the reference."""

import json
import random
from decimal import Decimal

import pyarrow as pa
import pytest

import colstream

KEYS = ["a", "b", "id", "value", "", "a.b", "first name", "7", "__offset", "é"]
NUMBERS = ["0", "-7", "10.5", "1e3", "9007199254740993", "18446744073709551615", "98765432109876543.21", "1e-400"]


def generate_document(rng, depth=0):
    kind = rng.randrange(7 if depth < 3 else 4) if depth or rng.random() < 0.1 else 6
    if kind < 4:
        return [rng.choice(["null", "true"]), rng.choice(NUMBERS), repr(rng.random()), '"x\\u00e9\\n"'][kind]
    if kind == 4:
        return "[" + ",".join(generate_document(rng, depth + 1) for _ in range(rng.randrange(3))) + "]"
    members = (f"{json.dumps(key)}:{generate_document(rng, depth + 1)}" for key in rng.sample(KEYS, rng.randrange(4)))
    return "{" + ",".join(members) + "}"


def parse_exactly(text):
    """Parses numbers as exact decimals, and treats a null member as absent."""
    return json.loads(
        text,
        parse_float=Decimal,
        parse_int=Decimal,
        object_pairs_hook=lambda pairs: {key: value for key, value in pairs if value is not None},
    )


@pytest.mark.parametrize("schema", [None, {"type": "object", "properties": {"b": {}, "other": {"type": "integer"}}}])
def test_arbitrary_json_is_restored(schema):
    for seed in range(300):
        rng = random.Random(seed)
        documents = [generate_document(rng) for _ in range(rng.choice([1, 2, 5, 40]))]
        documents = [document for document in documents if not schema or document.startswith("{")]
        if documents:
            rows = colstream.decode(documents, schema, format="json")
            rows.validate(full=True)
            restored = colstream.encode(rows, schema, format="json").to_pylist()
            assert list(map(parse_exactly, restored)) == list(map(parse_exactly, documents)), seed


def test_inference_includes_the_last_message():
    for last, column in [('{"a":1.5}', "a"), ('{"a":1,"b":2.5}', "b")]:
        rows = colstream.decode(['{"a":1}'] * 50_000 + [last], format="json")
        assert (rows.schema.field(column).type, rows.column_names[-1]) == (pa.float64(), column)


def test_unknown_is_a_column_only_when_a_message_needs_it():
    schema, clean = {"properties": {"id": {"type": "integer"}}}, ['{"id":1}'] * 20_000
    rows = colstream.decode([*clean, '{"id":1,"total":19.99}'], schema)
    assert rows["__unknown"].to_pylist() == [None] * 20_000 + ['{"total":19.99}']
    assert colstream.decode(['{"x":1}'], schema).column_names == ["id", "__unknown"]
    assert colstream.decode(clean[:1], schema).column_names == ["id"]
    with pytest.raises(colstream.BadRowError, match="unknownFields=ignore"):
        colstream.encode(rows, format="avro")
    assert len(colstream.encode(rows, format="avro", unknownFields="ignore")) == 20_001
