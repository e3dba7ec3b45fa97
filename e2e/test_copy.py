"""`colstream copy`, and transactional streams in Python."""

import json
import uuid

import pytest
from harness import create_record_schema, read, run, run_failing, run_json
from job_support import is_kafka
from kafka_support import SASL, avro

import colstream

V1 = create_record_schema([("id", "long")])
V2 = create_record_schema([("id", "long"), ("city", ["null", "string"], None)])


def copy(source, target, topic, *arguments, **options):
    return run("copy", source.url, target.url, "--topic", topic, "--to-topic", topic + "-copy", *arguments, **options)


def test_keys_headers_times_and_tombstones_are_kept_and_routed_by_key(kafka, name, tmp_path):
    headers = [("a", b"1"), ("a", None), ("b", b"\xff")]
    messages = [
        {"key": b"order-1", "value": b"\x00\xff", "headers": headers, "timestamp": 1000},
        {"key": b"order-1", "value": None, "timestamp": 5},
        {"key": b"order-1", "value": b"", "timestamp": 2000},
    ]
    kafka.send(kafka.create(name, 2), messages)
    kafka.create(name + "-copy", 12)
    assert b"copied 3 messages" in copy(kafka, kafka, name, "--checkpoint", tmp_path).stderr
    assert b"copied 0 messages" in copy(kafka, kafka, name, "--checkpoint", tmp_path).stderr
    # Java's producer puts this key on partition 10 of 12.
    assert [
        (m.partition(), m.key(), m.value(), m.headers(), m.timestamp()[1]) for m in kafka.receive(name + "-copy")
    ] == [(10, sent["key"], sent["value"], sent.get("headers"), sent["timestamp"]) for sent in messages]
    assert run_json("lag", kafka.url, "--checkpoint", tmp_path)["lag"] == 0


def test_a_pulsar_message_keeps_its_event_time_or_else_its_publish_time(kafka, pulsar, name):
    pulsar.send(name, [(b"a", {"partition_key": "k", "properties": {"p": "v"}, "event_timestamp": 1234}), b"b"])
    kafka.create(name + "-copy")
    assert colstream.copy(pulsar.url, kafka.url, name, name + "-copy") == 2
    assert [(m.key(), m.value(), m.headers(), m.timestamp()[1]) for m in kafka.receive(name + "-copy")] == [
        (b"k", b"a", [("p", b"v")], 1234),
        (None, b"b", None, pulsar.receive(name)[1].publish_timestamp()),
    ]


def test_schemas_are_registered_and_evolve_at_the_target(broker, kafka, pulsar, registry, name, tmp_path):
    target = pulsar if is_kafka(broker) else kafka
    for schema, row in (V1, {"id": 1}), (V2, {"id": 2, "city": "Oslo"}):
        if is_kafka(broker):
            kafka.send(name, [registry.register(name + "-value", schema)(row)])
        else:
            pulsar.send(name, [row], schema)
        copy(broker, target, name, "--checkpoint", tmp_path, o=registry.o)
    options = registry.o | {"layout": "flat"} if is_kafka(target) else {}
    rows = read(target.url, "--topic", name + "-copy", "--columns", "id,city", o=options).to_pylist()
    assert rows == [{"id": 1, "city": None}, {"id": 2, "city": "Oslo"}]
    last = target.receive(name + "-copy")[-1]
    assert (last.value()[5:] if is_kafka(target) else last.data()) == avro(V2, {"id": 2, "city": "Oslo"})


def test_a_copy_to_pulsar_says_when_it_is_not_exactly_once(kafka, pulsar, name, tmp_path):
    kafka.send(kafka.create(name), [b"a"])
    assert (
        b"does not deduplicate, so the copy is at least once"
        in copy(kafka, pulsar, name, "--checkpoint", tmp_path).stderr
    )
    assert [message.data() for message in pulsar.receive(name + "-copy")] == [b"a"]


def test_the_credentials_of_the_source_are_not_sent_to_another_cluster(kafka, name):
    kafka.send(kafka.create(name), [b"a"])
    login = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "alice",
        "sasl.password": "secret",
    }
    options = {f"kafka.{key}": value for key, value in login.items()}
    # The target's listener has no SASL, so a login there would fail.
    run("copy", f"kafka://127.0.0.1:{SASL}", kafka.url, "--topic", name, "--to-topic", name + "-copy", o=options)
    assert [message.value() for message in kafka.receive(name + "-copy")] == [b"a"]


def test_a_topic_is_not_copied_into_itself(broker, name):
    assert "is one that the copy reads" in run_failing(
        "copy", broker.url, broker.url, "--topic", name, "--to-topic", name, status=2
    )


def test_a_state_larger_than_one_offset_metadata_is_recovered_from_the_target(kafka, name, tmp_path):
    # The inferred types are part of the state, and random names do not compress.
    value = {
        f"group{index}": {f"field_{uuid.uuid4().hex[:12]}_x": 1 for _ in range(40)}
        for index in "abcdefghijklmnopqrstuvwxyz"
    }
    kafka.send(kafka.create(name), [json.dumps(value)])
    arguments = ["copy", kafka.url, kafka.url, "--to-topic", kafka.create("copy-" + name), "--checkpoint", tmp_path]
    options = {"topic": name, "valueFormat": "json"}
    run(*arguments, **options)
    state = json.loads((tmp_path / "checkpoint.json").read_text())
    groups = {group.group_id for group in kafka.admin.list_consumer_groups().result().valid}
    assert {f"colstream-{state['id']}", f"colstream-{state['id']}.1"} <= groups
    (tmp_path / "checkpoint.json").write_text(json.dumps(state | {"partitions": []}))
    assert b"copied 0 messages" in run(*arguments, **options).stderr


@pytest.mark.parametrize("is_clean", [True, False])
def test_expired_positions_are_taken_from_the_checkpoint_only_after_a_clean_end(kafka, name, tmp_path, is_clean):
    kafka.send(kafka.create(name), [b"a"])
    copy(kafka, kafka, name, "--checkpoint", tmp_path)
    state = json.loads((tmp_path / "checkpoint.json").read_text())
    group = f"colstream-{state['id']}"
    kafka.admin.delete_consumer_groups([group])[group].result()
    kafka.send(name, [b"b"])
    options = {}
    if not is_clean:
        (tmp_path / "checkpoint.json").write_text(json.dumps(state | {"receipt": "kafka-transaction"}))
        assert b"may lack its last transaction" in copy(kafka, kafka, name, "--checkpoint", tmp_path, status=1).stderr
        options = {"failOnDataLoss": "false"}
    copy(kafka, kafka, name, "--checkpoint", tmp_path, **options)
    assert [message.value() for message in kafka.receive(name + "-copy")] == [b"a", b"b"]


def open_transactional(kafka, name, checkpoint):
    options = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": 1}
    return colstream.stream(kafka.url, name, checkpoint=checkpoint, to_topic=name + "-out", **options)


def test_a_transaction_cannot_commit_half_of_its_writes(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [b"a", b"b"])
    with open_transactional(kafka, name, tmp_path) as stream:
        first, second = next(stream), next(stream)
        stream.write({"value": [b"x"]})
        with pytest.raises(colstream.CheckpointError, match="commit the last micro-batch"):
            first.commit()
        with pytest.raises(colstream.BadRowError):
            stream.write({"value": [b"y"], "partition": [-1]})
        with pytest.raises(colstream.CheckpointError, match="aborted"):
            second.commit()
    assert kafka.receive(name + "-out", **{"isolation.level": "read_committed"}) == []


def test_a_second_python_stream_fences_the_first(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [b"a"])
    with open_transactional(kafka, name, tmp_path) as first:
        stale = next(first)
        first.write({"value": [b"first"]})
        with open_transactional(kafka, name, tmp_path) as second:
            batch = next(second)
            second.write({"value": [b"second"]})
            batch.commit()
        with pytest.raises(colstream.Error, match="a newer producer has"):
            stale.commit()
    assert [message.value() for message in kafka.receive(name + "-out", **{"isolation.level": "read_committed"})] == [
        b"second"
    ]
