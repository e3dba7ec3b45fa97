"""GTFS subway feeds and OpenTelemetry traces, compared with Python's `protobuf`."""

import json
import random
import subprocess
import sys

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory


def compile_message_class(directory, root, file, name):
    output = directory / "set.desc"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{root}", "--include_imports", f"-o{output}", file]
    subprocess.run(protoc, check=True)
    pool = descriptor_pool.DescriptorPool()
    files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    for proto in files:
        pool.Add(proto)
    message_factory.GetMessageClassesForFiles([proto.name for proto in files], pool)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def assert_equal_message(actual, message):
    if isinstance(actual, str):
        assert json.loads(actual) == json_format.MessageToDict(message, preserving_proto_field_name=True)
        return
    descriptor = message.DESCRIPTOR
    fields = [*descriptor.fields, *descriptor.file.pool.FindAllExtensions(descriptor)]
    assert sorted(actual) == sorted(field.name for field in fields)
    for field in fields:
        expected = message.Extensions[field] if field.is_extension else getattr(message, field.name)
        if field.is_repeated:
            for item, expected_item in zip(actual[field.name], expected, strict=True):
                assert_equal_value(item, expected_item, field)
        elif field.has_presence and not field.has_default_value and field not in dict(message.ListFields()):
            assert actual[field.name] is None
        else:
            assert_equal_value(actual[field.name], expected, field)


def assert_equal_value(actual, expected, field):
    if field.message_type:
        assert_equal_message(actual, expected)
    else:
        assert actual == (field.enum_type.values_by_number[expected].name if field.enum_type else expected)


def check_round_trip(cli, message_class, messages, *schema):
    table = cli.decode(messages, *schema)
    for row, message, reencoded in zip(table.to_pylist(), messages, cli.encode(table, *schema), strict=True):
        assert_equal_message(row, message_class.FromString(message))
        assert_equal_message(row, message_class.FromString(reencoded))


def test_subway_feeds(cli, public_data, tmp_path):
    directory = public_data / "gtfs-nyc-subway"
    message_class = compile_message_class(
        tmp_path, directory / "doc", "nyct-subway.proto", "transit_realtime.FeedMessage"
    )
    feeds = [path.read_bytes() for path in sorted(directory.rglob("*.gtfsrt"))]
    assert feeds
    check_round_trip(cli, message_class, feeds, "--schema", directory / "doc/nyct-subway.proto")
    check_round_trip(cli, message_class, feeds[:1], "--schema", "set.desc", "--message", "transit_realtime.FeedMessage")


def fill_randomly(message, rng, depth):
    for field in message.DESCRIPTOR.fields:
        for _ in range(rng.randrange(3 if depth < 7 else 1) if field.is_repeated else rng.randrange(2)):
            target = getattr(message, field.name)
            if field.message_type:
                inner = target.add() if field.is_repeated else target
                inner.SetInParent()
                fill_randomly(inner, rng, depth + 1)
                continue
            choices = {
                field.TYPE_STRING: f"é{rng.random()}",
                field.TYPE_BYTES: rng.randbytes(16),
                field.TYPE_DOUBLE: rng.random(),
                field.TYPE_BOOL: True,
                field.TYPE_ENUM: rng.randrange(3),
                field.TYPE_INT64: -rng.getrandbits(62),
                field.TYPE_FIXED64: rng.getrandbits(64),
            }
            value = choices.get(field.type, rng.getrandbits(31))
            target.append(value) if field.is_repeated else setattr(message, field.name, value)
    return message


def test_opentelemetry_traces(cli, public_data, tmp_path):
    root, file = public_data / "opentelemetry", "opentelemetry/proto/trace/v1/trace.proto"
    message_class, rng = (
        compile_message_class(tmp_path, root, file, "opentelemetry.proto.trace.v1.TracesData"),
        random.Random(1),
    )
    messages = [fill_randomly(message_class(), rng, 0).SerializeToString() for _ in range(300)]
    check_round_trip(cli, message_class, messages, "--schema", root / file, "-I", root)
    check_round_trip(cli, message_class, messages, "--schema", root / file, "-o", "recursiveFieldMaxDepth=2")
