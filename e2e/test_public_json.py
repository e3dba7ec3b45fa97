"""Wikimedia events, Debezium events and JSONTestSuite's valid documents, compared with Python's `json`."""

import base64
import functools
import json
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import yaml

EPOCH = datetime.fromtimestamp(0, UTC)
LOCAL_EPOCH = EPOCH.replace(tzinfo=None)


def assert_matches_schema(actual, expected, schema):
    """Asserts that `actual` has every value of `expected` that `schema` declares."""
    if isinstance(actual, datetime):
        assert actual == datetime.fromisoformat(expected)
    elif isinstance(actual, str) and schema.get("type") not in ("string", ["string", "null"]):
        assert json.loads(actual) == expected
    elif isinstance(actual, dict):
        assert list(actual) == list(schema["properties"])
        for name, inner in schema["properties"].items():
            assert_matches_schema(actual[name], expected.get(name, inner.get("default")), inner)
    elif isinstance(expected, dict):
        assert [key for key, _ in actual] == list(expected)
        for key, value in actual:
            assert_matches_schema(value, expected[key], schema["additionalProperties"])
    elif isinstance(expected, list):
        for item, expected_item in zip(actual, expected, strict=True):
            assert_matches_schema(item, expected_item, schema["items"])
    else:
        assert actual == expected


def test_wikimedia_examples(cli, public_data):
    event_count = unknown_count = 0
    for path in sorted((public_data / "wikimedia").rglob("*.yaml")):
        schema = yaml.safe_load(path.read_text())
        events = schema.get("examples", [])
        table = cli.decode([json.dumps(event).encode() for event in events], "--schema", path)
        assert cli.decode(cli.encode(table, "--schema", path), "--schema", path) == table
        for row, event in zip(table.to_pylist(), events, strict=True):
            for field_path, value in json.loads(row.pop("__unknown", None) or "{}").items():
                assert functools.reduce(operator.getitem, field_path.split("."), event) == value
                unknown_count += 1
            assert_matches_schema(row, event, schema)
            event_count += 1
    assert event_count >= 7 and unknown_count > 0


def parse_connect_value(value, schema):
    name = schema.get("name", "").rsplit(".", 1)[-1]
    if value is None:
        return None
    if schema["type"] == "struct":
        fields = schema["fields"]
        return {
            field["field"]: parse_connect_value(value.get(field["field"], field.get("default")), field)
            for field in fields
        }
    if name == "Decimal" and isinstance(value, str):
        unscaled = int.from_bytes(base64.b64decode(value), signed=True)
        return Decimal(f"{unscaled}e-{schema['parameters']['scale']}")
    readers = {
        "Decimal": Decimal,
        "Date": lambda days: date(1970, 1, 1) + timedelta(days),
        "Timestamp": lambda millis: LOCAL_EPOCH + timedelta(milliseconds=millis),
        "MicroTimestamp": lambda micros: LOCAL_EPOCH + timedelta(microseconds=micros),
        "MicroTime": lambda micros: timedelta(microseconds=micros),
    }
    by_type = {"bytes": base64.b64decode, "double": float, "float": float}
    return readers.get(name, by_type.get(schema["type"], lambda value: value))(value)


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(actual, float):
        assert abs(actual - float(expected)) <= abs(actual) * 2**-23
    else:
        assert actual == expected


def list_leaves(value):
    return [leaf for inner in value.values() for leaf in list_leaves(inner)] if isinstance(value, dict) else [value]


def test_debezium_events(cli, public_data):
    kinds = set()
    for path in sorted((public_data / "debezium-paimon").rglob("debezium-*.txt")):
        lines = [line for line in path.read_text().split("*/", 1)[1].splitlines() if line.strip()]
        rows = cli.decode([line.encode() for line in lines], "--format", "json").to_pylist()
        for row, line in zip(rows, lines, strict=True):
            event = json.loads(line, parse_float=Decimal)
            payload = event.get("payload", event)
            assert_contains(row, parse_connect_value(payload, event["schema"]) if event.get("schema") else payload)
            kinds |= {type(leaf) for leaf in list_leaves(row)}
    assert {Decimal, date, datetime, timedelta, bytes} <= kinds


def test_every_valid_document_parses_whether_projected_or_skipped(cli, public_data, tmp_path):
    texts = [path.read_bytes() for path in sorted((public_data / "json-test-suite").glob("y_*.json"))]
    assert len(texts) > 90
    (tmp_path / "any.json").write_text('{"type": "object", "properties": {"v": {}, "n": {"type": "integer"}}}')
    messages = [b'{"v":' + text + b',"n":1}' for text in texts]
    kept = cli.decode(messages, "--schema", "any.json")["v"].to_pylist()
    assert [json.loads(text or "null") for text in kept] == [json.loads(text) for text in texts]
    assert cli.decode(messages, "--schema", "any.json", "--columns", "n")["n"].to_pylist() == [1] * len(texts)
