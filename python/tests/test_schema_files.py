"""Tests of `load_schema`, and of paths as schemas."""

import json

import pytest

import colstream
from colstream._arguments import to_option_pairs


def test_a_loaded_schema_contains_its_imports(tmp_path):
    (tmp_path / "types").mkdir()
    (tmp_path / "types/city.json").write_text('{"type": "string"}')
    (tmp_path / "order.json").write_text('{"properties": {"city": {"$ref": "city.json"}}}')
    with pytest.raises(colstream.SchemaError, match="load_schema"):
        colstream.load_schema(tmp_path / "order.json")
    schema = colstream.load_schema(str(tmp_path / "order.json"), include=tmp_path / "types")
    (tmp_path / "types/city.json").unlink()
    assert colstream.decode([b'{"city": "Oslo"}'], schema).to_pylist() == [{"city": "Oslo"}]
    with pytest.raises(FileNotFoundError):
        colstream.load_schema(tmp_path / "missing.avsc")


def test_a_path_is_a_schema(tmp_path):
    path = tmp_path / "shop.avdl"
    path.write_text("protocol Shop { record Order { long id; } record Refund { string reason; } }")
    with pytest.raises(colstream.SchemaError, match="message="):
        colstream.load_schema(path)
    assert json.loads(colstream.load_schema(path, message="Refund"))["name"] == "Refund"
    options = dict(to_option_pairs({"valueSchema": path, "valueMessage": "Order"}))
    assert colstream.decode([b"\x0e"], options["valueSchema"]).to_pylist() == [{"id": 7}]
    assert colstream.decode([b"\x0e"], path, message="Order").to_pylist() == [{"id": 7}]


def test_a_loaded_proto_file_selects_no_type(tmp_path):
    (tmp_path / "id.proto").write_text('edition = "2023"; message Id { int32 n = 1; }')
    (tmp_path / "shop.proto").write_text('syntax = "proto3"; import "id.proto"; message A { Id id = 1; } message B {}')
    schema = colstream.load_schema(tmp_path / "shop.proto")
    assert colstream.decode([b"\x0a\x00"], schema, message="A").to_pylist() == [{"id": {"n": None}}]
    with pytest.raises(colstream.Error, match="ambiguous"):
        colstream.decode([b""], schema)
