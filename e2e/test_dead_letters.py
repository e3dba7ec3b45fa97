"""`deadLetterTopic`."""

import gzip
import json

import pytest
from harness import create_record_schema, get_column, read, run, run_failing, run_json
from job_support import open_relay
from kafka_support import avro

SCHEMA = create_record_schema([("id", "long"), ("name", "string")])
LOCAL_SCHEMA = {"valueSchema": json.dumps(SCHEMA), "layout": "flat"}


def encode(id):
    return avro(SCHEMA, {"id": id, "name": "n"})


def test_kafka_messages_arrive_whole_and_can_be_replayed(kafka, registry, name, tmp_path):
    valid = registry.register(name + "-value", SCHEMA)
    id_header = ("__value_schema_id", valid(b""))
    malformed = [
        {"key": b"\xff", "value": valid(b"\x02\x7f"), "headers": [("h", b"1"), ("h", None)], "timestamp": 77},
        {"key": None, "value": b"no prefix", "timestamp": 78},
        {"key": b"k", "value": b"\x02\x7f", "headers": [id_header], "timestamp": 79},
    ]
    kafka.send(kafka.create(name), [valid(encode(1)), malformed[0], valid(encode(2)), *malformed[1:], valid(encode(3))])
    options = registry.o | {"deadLetterTopic": name + "-dead", "layout": "flat"}
    result = run("read", kafka.url, "--topic", name, "--checkpoint", tmp_path, "--to", "jsonl", o=options)
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == [1, 2, 3]
    for letter, sent, offset in zip(kafka.receive(name + "-dead"), malformed, [b"1", b"3", b"4"], strict=True):
        assert (letter.key(), letter.value(), letter.timestamp()[1]) == (sent["key"], sent["value"], sent["timestamp"])
        origin = [("deadLetter.topic", name.encode()), ("deadLetter.partition", b"0"), ("deadLetter.offset", offset)]
        assert letter.headers()[:-1] == sent.get("headers", []) + origin
    assert b"`name`" in dict(kafka.receive(name + "-dead")[0].headers())["deadLetter.reason"]
    run("copy", kafka.url, kafka.url, "--topic", name + "-dead", "--to-topic", name)
    assert get_column(read(kafka.url, "--topic", name, "--offset", 6, o=options), "id") == []
    # A message that fails again has only its latest origin.
    assert [value for key, value in kafka.receive(name + "-dead")[3].headers() if key == "deadLetter.offset"] == [b"6"]


def test_pulsar_messages_keep_their_properties_and_name_their_schema_version(pulsar, name):
    keywords = {"partition_key": "k", "properties": {"p": "v"}, "event_timestamp": 5}
    pulsar.send(
        name, [{"id": 1, "name": "n"}, (b"\x02\x7f", keywords), {"id": 2, "name": "n"}], SCHEMA, batching_enabled=True
    )
    assert get_column(read(pulsar.url, "--topic", name, deadLetterTopic=name + "-dead"), "id") == [1, 2]
    [letter], id = pulsar.receive(name + "-dead"), pulsar.receive(name)[1].message_id()
    assert (letter.data(), letter.partition_key(), letter.event_timestamp()) == (b"\x02\x7f", "k", 5)
    properties = letter.properties()
    assert "`name`" in properties.pop("deadLetter.reason")
    assert properties == {
        "p": "v",
        "deadLetter.topic": f"persistent://public/default/{name}",
        "deadLetter.partition": "-1",
        "deadLetter.offset": f"{id.ledger_id()}:{id.entry_id()}:1",
        "deadLetter.schemaVersion": "0",
    }


def test_a_framed_message_arrives_with_its_framing(kafka, name):
    malformed = [gzip.compress(b"\x02\x7f"), b"not gzip"]
    kafka.send(kafka.create(name), [gzip.compress(encode(1)), *malformed, gzip.compress(encode(2))])
    rows = read(kafka.url, "--topic", name, framing="gzip", deadLetterTopic=name + "-dead", o=LOCAL_SCHEMA)
    assert get_column(rows, "id") == [1, 2]
    assert [letter.value() for letter in kafka.receive(name + "-dead")] == malformed


def test_many_malformed_messages_are_each_sent_once(kafka, name):
    is_valid = [id % 7 != 0 and not 5000 < id < 9000 for id in range(20_000)]
    kafka.send(kafka.create(name), [encode(id) if valid else b"\x02\x7f%d" % id for id, valid in enumerate(is_valid)])
    with open_relay(kafka) as (relay, url, _):
        rows = read(url, "--topic", name, deadLetterTopic=name + "-dead", o=LOCAL_SCHEMA)
    # The topic has about 300 kB, and is fetched once.
    assert relay.response_byte_count < 1_000_000
    assert get_column(rows, "id") == [id for id, valid in enumerate(is_valid) if valid]
    assert [int(letter.value()[2:]) for letter in kafka.receive(name + "-dead")] == [
        id for id, valid in enumerate(is_valid) if not valid
    ]


def test_the_checkpoint_does_not_pass_a_message_that_could_not_be_sent(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [encode(1), b"\x02\x7f" * 200, encode(2)])
    options = LOCAL_SCHEMA | {"deadLetterTopic": kafka.create(name + "-dead", **{"max.message.bytes": 100})}
    assert "dead letter topic" in run_failing("read", kafka.url, "--topic", name, "--checkpoint", tmp_path, o=options)
    assert run_json("lag", kafka.url, "--checkpoint", tmp_path)["lag"] == 2


@pytest.mark.parametrize("mode", ["", "PERMISSIVE"])
def test_a_loop_and_a_contradicting_mode_are_rejected(broker, name, mode):
    options = {"deadLetterTopic": "other", "mode": mode} if mode else {"deadLetterTopic": name}
    assert "`deadLetterTopic`" in run_failing("read", broker.url, "--topic", name, status=2, **options)
