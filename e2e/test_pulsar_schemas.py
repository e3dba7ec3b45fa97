"""Schema deletion during a read, and the side effects of a rejected write."""

import json

from harness import create_record_schema, follow_rows, write


def test_a_forced_schema_deletion_during_a_stream(pulsar, name):
    pulsar.send(name, [{"before": 1}], create_record_schema([("before", "long")]))
    with follow_rows(pulsar.url, "--topic", name) as (_, rows):
        assert next(rows)["before"] == 1
        pulsar.call_admin_api("DELETE", f"schemas/public/default/{name}/schema?force=true")
        pulsar.send(name, [{"after": 2}], create_record_schema([("after", "long")]))
        assert pulsar.get_schema(name)["version"] == 0
        row = next(rows)
        assert (row.get("before"), row.get("after")) == (None, 2)


def test_a_rejected_write_neither_evolves_a_schema_nor_creates_another_topic(pulsar, name):
    schema = create_record_schema([("id", "long")])
    pulsar.send(name, [{"id": 1}], schema)
    rows = {"__topic": [f"{name}-first", name], "id": [1, None], "extra": [1, 2]}
    assert "row 1: " in write(rows, pulsar.url, "--topic-column", schemaEvolution="true", status=1)
    assert json.loads(pulsar.get_schema(name)["data"]) == schema
    assert not [topic for topic in pulsar.list_topics() if topic.endswith(f"{name}-first")]
