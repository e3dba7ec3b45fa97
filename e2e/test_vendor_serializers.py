"""Messages of Apicurio's, AWS's and Kafka's own serializers.

The slow tests run the serializers. The others read what those wrote in `serializers/*.json`, which `CAPTURE=1` rewrites.
"""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
import uuid
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from harness import HERE, JARS, create_record_schema, get_column, read, run_java, write
from mock_glue import CREDENTIALS, REGION, serve_glue

APICURIO_URL = "http://127.0.0.1:18081/apis/registry/v2"
ADDRESS = create_record_schema([("city", "string")], "Address")
ORDER_1 = create_record_schema([("id", "long"), ("address", ADDRESS)], "Order")
ORDER_2 = create_record_schema([("id", "long"), ("address", ADDRESS), ("note", "string", "")], "Order")
ORDER_KEY = create_record_schema([("id", "long")], "OrderKey")
JSON_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"id": {"type": "integer"}, "note": {"type": "string"}},
}
# `Order` is neither the first type in the file nor the first by name, and a map entry precedes `Zone` by name.
PROTO = """syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto";
message Refund { string reason = 1; }
message Zone { string name = 1; }
message Order {
  int64 id = 1; map<string, int32> counts = 2; google.protobuf.Timestamp time = 3; Refund refund = 4;
}
message Audit { Order order = 1; Zone zone = 2; }
"""
AVRO_ROWS = [{"id": 1, "address": {"city": "Oslo"}, "note": ""}, {"id": -2, "address": {"city": "Århus"}, "note": "n"}]
ORDER_ROW = {"id": 7, "counts": [("a", 2)], "time": datetime(2026, 1, 1, tzinfo=UTC), "refund": None}
ORDER_TEXT = 'id: 7 counts { key: "a" value: 2 } time { seconds: 1767225600 }'
EXPECTED_VALUES = {
    "avro": AVRO_ROWS,
    "json": [{"id": 1, "note": "é"}],
    "protobuf": [ORDER_ROW],
    "zone": [{"name": "north"}],
}
PRIMITIVES = {
    "long": ("java.lang.Long", pa.int64(), [-(2**63), 0, 2**63 - 1]),
    "int": ("java.lang.Integer", pa.int32(), [-(2**31), 7, 2**31 - 1]),
    "short": ("java.lang.Short", pa.int16(), [-(2**15), 2**15 - 1]),
    "float": ("java.lang.Float", pa.float32(), [-1.5, 2.0**100]),
    "double": ("java.lang.Double", pa.float64(), [0.1, -1e300]),
    "boolean": ("java.lang.Boolean", pa.bool_(), [True, False]),
    "uuid": ("java.util.UUID", pa.string(), ["123e4567-e89b-12d3-a456-426614174000", str(uuid.UUID(int=0))]),
}


def run_serializers(vendor, requests_by_case, directory):
    """Returns the results of each case's requests, and downloads the vendor's serializers first if necessary."""
    jars = JARS / f"{vendor}-serializers"
    if not (jars / "complete").exists():
        shutil.copy(HERE / f"serializers/{vendor}.xml", directory / "pom.xml")
        command = ["mvn", "-B", "-q", "dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        subprocess.run(command, cwd=directory, check=True)
        (jars / "complete").touch()
    stdin = json.dumps([request for requests in requests_by_case.values() for request in requests]).encode()
    results = iter(json.loads(run_java(jars.name, "serializers/Serialize.java", stdin=stdin).splitlines()[-1]))
    return {case: [next(results) for _ in requests] for case, requests in requests_by_case.items()}


def create_requests(directory):
    """Returns the values of each case in `EXPECTED_VALUES`. Each key of the case `avro` precedes its value."""
    (directory / "shop.proto").write_text(PROTO)
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_out=shop.pb", "shop.proto"]
    subprocess.run(command, cwd=directory, check=True)
    file = FileDescriptorSet.FromString((directory / "shop.pb").read_bytes()).file[0]
    protobuf = {"kind": "protobuf", "schema": file.SerializeToString().hex()}
    avro = []
    for schema, row in zip([ORDER_1, ORDER_2], AVRO_ROWS, strict=True):
        value = {field["name"]: row[field["name"]] for field in schema["fields"]}
        avro.append({"kind": "avro", "schema": json.dumps(ORDER_KEY), "value": {"id": row["id"]}, "isKey": True})
        avro.append({"kind": "avro", "schema": json.dumps(schema), "value": value})
    return {
        "avro": avro,
        "json": [{"kind": "json", "schema": json.dumps(JSON_SCHEMA), "value": EXPECTED_VALUES["json"][0]}],
        "protobuf": [{**protobuf, "message": "Order", "value": ORDER_TEXT}],
        "zone": [{**protobuf, "message": "Zone", "value": 'name: "north"'}],
    }


def exchange_sample(vendor, sample=None):
    """Returns the captured sample of `vendor`. With `CAPTURE=1`, it stores `sample` first."""
    path = HERE / f"serializers/{vendor}.json"
    if sample and os.environ.get("CAPTURE"):
        lines = [f"{json.dumps(name)}: {json.dumps(item, sort_keys=True)}" for name, item in sample.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(path.read_text()) if path.exists() else None


def check_case(kafka, topic, case, results, options, has_typed_keys=True):
    kind = case.split("/")[0]
    messages = []
    for parts in [results[index : index + 2] for index in (0, 2)] if kind == "avro" else [results]:
        payloads = [bytes.fromhex(part["payload"]) for part in parts]
        headers = [(name, bytes.fromhex(value)) for part in parts for name, value in part["headers"]]
        messages.append({"key": payloads[0] if kind == "avro" else None, "value": payloads[-1], "headers": headers})
    kafka.send(kafka.create(topic), messages)
    table = read(kafka.url, "--topic", topic, o=options)
    assert get_column(table, "value") == EXPECTED_VALUES[kind], case
    if kind == "avro" and has_typed_keys:
        assert get_column(table, "key") == [{"id": row["id"]} for row in AVRO_ROWS], case


def check_glue_cases(kafka, name, glue, cases):
    for index, (case, results) in enumerate(cases.items()):
        key_options = {"keyFormat": "avro"} if case.startswith("avro") else {}
        check_case(kafka, f"{name}-{index}", case, results, glue.options | key_options)


def check_primitives(kafka, registry, name, cases):
    for format_name, (_, data_type, values) in PRIMITIVES.items():
        payloads = [bytes.fromhex(result["payload"]) for result in cases[format_name]] + [None]
        topic = kafka.create(f"{name}-{format_name}")
        options = {"keyFormat": format_name, "valueFormat": format_name, **registry.o}
        column = pa.array([*values, None], data_type)
        write({"key": column, "value": column}, kafka.url, "--topic", topic, o=options)
        assert [(message.key(), message.value()) for message in kafka.receive(topic)] == [(p, p) for p in payloads]
        table = read(kafka.url, "--topic", topic, o=options)
        assert table["key"].combine_chunks() == table["value"].combine_chunks() == column


@pytest.mark.slow
def test_the_serializers_of_aws_and_kafka(kafka, registry, name, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", CREDENTIALS.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", CREDENTIALS.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", CREDENTIALS.token)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    serializer = "com.amazonaws.services.schemaregistry.serializers.GlueSchemaRegistryKafkaSerializer"
    with serve_glue() as glue:
        requests = {}
        for case, values in create_requests(tmp_path).items():
            for compression in "NONE", "ZLIB":
                requests[f"{case}/{compression}"] = [
                    {
                        **value,
                        "kind": value["kind"].replace("json", "glue-json"),
                        "serializer": serializer,
                        "topic": value["kind"] + ("-key" if value.get("isKey") else ""),
                        "config": {
                            "endpoint": glue.url,
                            "region": REGION,
                            "dataFormat": value["kind"].upper(),
                            "compression": compression,
                            "schemaAutoRegistrationEnabled": "true",
                        },
                    }
                    for value in values
                ]
        for format_name, (java_type, _, values) in PRIMITIVES.items():
            serializer = f"org.apache.kafka.common.serialization.{java_type.split('.')[-1]}Serializer"
            request = {"kind": java_type, "serializer": serializer, "topic": "t", "config": {}}
            requests[format_name] = [{**request, "value": value} for value in values]
        cases = run_serializers("glue", requests, tmp_path)
        primitives = {format_name: cases.pop(format_name) for format_name in PRIMITIVES}
        exchange_sample("glue", {"versions": glue.versions, **cases})
        exchange_sample("kafka", primitives)
        check_glue_cases(kafka, name, glue, cases)
    check_primitives(kafka, registry, name, primitives)


def test_captured_messages_of_aws(kafka, name):
    cases = exchange_sample("glue")
    with serve_glue() as glue:
        glue.versions = cases.pop("versions")
        check_glue_cases(kafka, name, glue, cases)


def test_captured_messages_of_kafkas_primitive_serializers(kafka, registry, name):
    check_primitives(kafka, registry, name, exchange_sample("kafka"))


APICURIO_SERIALIZERS = {
    "avro": "io.apicurio.registry.serde.avro.AvroKafkaSerializer",
    "json": "io.apicurio.registry.serde.jsonschema.JsonSchemaKafkaSerializer",
    "protobuf": "io.apicurio.registry.serde.protobuf.ProtobufKafkaSerializer",
}
APICURIO_MODES = {
    "headers": {},
    "content-headers": {"use-id": "contentId"},
    "prefix": {"headers.enabled": "false"},
    # These are the defaults of version 3.
    "short-prefix": {"headers.enabled": "false", "as-confluent": "true", "use-id": "contentId"},
}


def register_json_schema(artifact_id):
    """Apicurio's serializer cannot derive a JSON Schema."""
    headers = {
        "X-Registry-ArtifactId": artifact_id,
        "X-Registry-ArtifactType": "JSON",
        "Content-Type": "application/json",
    }
    url = f"{APICURIO_URL}/groups/default/artifacts"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(JSON_SCHEMA).encode(), headers)).close()


def find_value_id(result):
    for header, value in result["headers"]:
        if header in ("apicurio.value.globalId", "apicurio.value.contentId"):
            return int(value, 16)
    return int(result["payload"][:10], 16) or int(result["payload"][:18], 16)


@pytest.mark.slow
def test_the_serializers_of_apicurio(kafka, registry, name, tmp_path):
    requests = {}
    for kind, values in create_requests(tmp_path).items():
        for mode, settings in APICURIO_MODES.items():
            topic = f"{name}-{kind}-{mode}"
            settings = {"url": APICURIO_URL, "find-latest" if kind == "json" else "auto-register": "true", **settings}
            if kind == "json":
                register_json_schema(f"{topic}-value")
            config = {f"apicurio.registry.{setting}": value for setting, value in settings.items()}
            requests[f"{kind}/{mode}"] = [
                {**value, "serializer": APICURIO_SERIALIZERS[value["kind"]], "topic": topic, "config": config}
                for value in values
            ]
    cases = run_serializers("apicurio", requests, tmp_path)
    exchange_sample("apicurio", cases)
    for case, results in cases.items():
        options = {"schema.registry.url": APICURIO_URL}
        if case.endswith("short-prefix"):
            options["apicurio.registry.use-id"] = "contentId"
        topic = f"{name}-{case.replace('/', '-')}"
        check_case(kafka, topic, case, results, options)
        # No artifact is named after this topic.
        key_options = {"keyFormat": "avro"} if case.startswith("avro") else {}
        check_case(kafka, f"{topic}-copy", case, results, options | key_options)


def test_captured_messages_of_apicurio(kafka, name):
    """The registry assigns other ids in each run, so the schemas are configured by id."""
    schemas = {"avro": [json.dumps(ORDER_1), json.dumps(ORDER_2)], "json": [json.dumps(JSON_SCHEMA)]}
    for index, (case, results) in enumerate(exchange_sample("apicurio").items()):
        pairs = zip(results[1::2] or results, schemas.get(case.split("/")[0], [PROTO]), strict=True)
        options = {f"valueSchema.{find_value_id(result)}": schema for result, schema in pairs}
        check_case(kafka, f"{name}-{index}", case, results, {"framing": "apicurio", **options}, has_typed_keys=False)
