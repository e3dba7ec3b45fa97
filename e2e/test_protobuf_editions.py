"""Protobuf editions, compared with `protoc` and Python's `protobuf`."""

import base64
import json
import random

import pytest
from google.protobuf import descriptor_pb2
from harness import get_column, read, run_failing, serve_http
from kafka_support import framed
from test_public_protobuf import assert_equal_message, compile_message_class, fill_randomly

COMMON = """
edition = "2023";
package shop;
import "google/protobuf/descriptor.proto";
extend google.protobuf.FieldOptions { string unit = 5000; }
message Money { int64 units = 1 [(unit) = "cents;}"]; string currency = 2 [default = "EUR"]; }
"""
ORDER = """
// message Commented {{ int32 a = 1; }}
edition = "{edition}";
package shop;
import "common.proto";
import "google/protobuf/java_features.proto";
import "google/protobuf/cpp_features.proto";
{options}
message Order {{
  reserved legacy, older;
  reserved 40 to 45;
  {modifier} enum Level {{ option features.enum_type = CLOSED; reserved NONE; LOW = 1; MID = 0; HIGH = 2; }}
  {modifier} message Line {{ sint32 count = 1; repeated double weights = 2; }}
  int64 id = 1;
  int32 implicit = 2 [features.field_presence = IMPLICIT];
  string explicit = 3 [features = {{ field_presence: EXPLICIT }}, features.(pb.cpp).string_type = VIEW];
  repeated int32 numbers = 4;
  repeated fixed32 expanded = 5 [features.repeated_field_encoding = EXPANDED];
  Line line = 6;
  Line delimited = 7 [features.message_encoding = DELIMITED];
  repeated Line lines = 8 [features.message_encoding = DELIMITED];
  Level level = 9 [features.field_presence = EXPLICIT, default = HIGH];
  oneof payment {{ .shop.Money cash = 10; bytes token = 11; }}
  Order previous = 12;
  /* int32 hidden = 13; */ uint32 export = 14;
  extensions 100 to 199;
}}
extend Order {{ string note = 100; repeated sint32 codes = 101; }}
service Shop {{ rpc Get(Order) returns (Order) {{ option deprecated = true; }} }}
"""
CASES = [
    ("2023", ""),
    ("2023", "option features.field_presence = IMPLICIT; option features.repeated_field_encoding = EXPANDED;"),
    ("2024", "option features.message_encoding = DELIMITED; option features.enforce_naming_style = STYLE_LEGACY;"),
    ("2024", "option features.default_symbol_visibility = EXPORT_ALL; option features.(pb.java).large_enum = true;"),
]


def write_files(directory, edition, options):
    (directory / "common.proto").write_text(COMMON)
    modifier = "export" if edition == "2024" else ""
    (directory / "order.proto").write_text(ORDER.format(edition=edition, options=options, modifier=modifier))
    return compile_message_class(directory, directory, "order.proto", "shop.Order")


@pytest.mark.parametrize(("edition", "options"), CASES)
@pytest.mark.parametrize("schema", ["order.proto", "set.desc"])
def test_messages_agree_with_protobuf(cli, tmp_path, edition, options, schema):
    message_class, rng = write_files(tmp_path, edition, options), random.Random(1)
    messages = [fill_randomly(message_class(), rng, 0) for _ in range(100)]
    messages += [message_class(id=0, implicit=0, explicit=""), message_class()]
    extensions = message_class.DESCRIPTOR.file.extensions_by_name
    messages[0].Extensions[extensions["note"]] = ""
    messages[0].Extensions[extensions["codes"]].extend([-1, 2])
    arguments = ["--schema", schema, "--message", "Order"]
    table = cli.decode([message.SerializeToString() for message in messages], *arguments)
    for row, message, encoded in zip(table.to_pylist(), messages, cli.encode(table, *arguments), strict=True):
        assert_equal_message(row, message)
        # A field with a default is read as that default, and so is written.
        message.level = message.level
        if message.HasField("cash"):
            message.cash.currency = message.cash.currency
        assert message_class.FromString(encoded) == message
        assert len(encoded) == message.ByteSize()


@pytest.mark.parametrize(("edition", "options"), CASES[1:3])
def test_the_exported_descriptor_is_that_of_protoc(cli, tmp_path, edition, options):
    write_files(tmp_path, edition, options)
    (tmp_path / "pulsar.json").write_bytes(cli.run("schema", "--schema", "order.proto", "--to", "pulsar"))
    definition = json.loads(json.loads((tmp_path / "pulsar.json").read_text())["schema"])
    actual = descriptor_pb2.FileDescriptorSet.FromString(base64.b64decode(definition["fileDescriptorSet"])).file[-1]
    expected = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set.desc").read_bytes()).file[-1]
    # protoc strips the features that are retained only in source.
    for name in ("enforce_naming_style", "default_symbol_visibility"):
        actual.options.features.ClearField(name)
    assert actual == expected
    assert cli.decode([b"\x08\x07"], "--schema", "pulsar.json")["id"].to_pylist() == [7]


def test_required_fields_maps_and_closed_enums(cli, tmp_path):
    (tmp_path / "m.proto").write_text("""edition = "2023"; import "google/protobuf/timestamp.proto";
        option features.message_encoding = DELIMITED; option features.field_presence = IMPLICIT;
        enum Kind { option features.enum_type = CLOSED; ONE = 1; }
        message M { int32 id = 1 [features.field_presence = LEGACY_REQUIRED]; map<string, Item> items = 2;
            Kind kind = 3 [features.field_presence = EXPLICIT]; google.protobuf.Timestamp at = 4; }
        message Item { int32 n = 1; }""")
    message = compile_message_class(tmp_path, tmp_path, "m.proto", "M")(
        id=0, items={"a": {"n": 2}}, kind="ONE", at={"seconds": 5}
    )
    table = cli.decode([message.SerializeToString()], "--schema", "m.proto")
    assert table.drop_columns("at").to_pylist() == [{"id": 0, "items": [("a", {"n": 2})], "kind": "ONE"}]
    assert table["at"][0].value == 5 * 10**9
    assert cli.encode(table, "--schema", "m.proto") == [message.SerializeToString()]
    assert "required" in run_failing("decode", "-", "--schema", tmp_path / "m.proto", stdin=b"\0\0\0\x02\x18\x01")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('edition = "2099";', 'm.proto:1: edition "2099" is not supported'),
        ('edition = "2023";\nmessage M {\n optional int32 a = 1; }', "m.proto:3: editions have no label `optional`"),
        ('edition = "2023"; message M { group G = 1 {} }', "editions have no `group`"),
        ('edition = "2023";\nmessage M {\n Missing a = 1; }', "m.proto:3:"),
        ('edition = "2023"; message M { int32 a = 1 [features.field_presence = IMPLICIT, default = 1]; }', "default"),
    ],
)
def test_invalid_editions_are_rejected(tmp_path, text, expected):
    (tmp_path / "m.proto").write_text(text)
    assert expected in run_failing("schema", "--schema", tmp_path / "m.proto")


@pytest.mark.parametrize("is_text", [True, False])
def test_a_registered_edition_is_read(kafka, name, tmp_path, is_text):
    text = 'edition = "2024"; message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT]; }'
    (tmp_path / "m.proto").write_text(text)
    descriptor = compile_message_class(tmp_path, tmp_path, "m.proto", "M").DESCRIPTOR.file.serialized_pb
    # The registry in these tests predates editions.
    response = {"schema": text if is_text else base64.b64encode(descriptor).decode(), "schemaType": "PROTOBUF"}
    with serve_http(
        lambda path, *_: (200, response) if path.startswith("/schemas/ids/1") else (404, {"error_code": 40401})
    ) as (url, _):
        kafka.send(kafka.create(name), [framed(1, b"\0")])
        assert get_column(read(kafka.url, "--topic", name, o={"schema.registry.url": url}), "value") == [
            {"a": None, "b": 0}
        ]
