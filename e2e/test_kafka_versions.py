"""Kafka 2.8.2, and message formats 0 and 1. The tests that take `any_kafka` also run on that broker."""

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from harness import follow_rows, run_failing, terminate, wait_until
from kafka_peers import (
    CREATE_TIME,
    LOG_APPEND_TIME,
    NO_TIMESTAMP,
    create_record,
    fetch_committed_offsets,
    list_stored_batches,
    read_records,
    recreate_topic,
    select_fields,
    write_records,
)

# The value of `message.format.version` for each format.
FORMAT_VERSIONS = ["0.9.0", "0.10.0", "2.8"]
# zstd requires format 2.
LEGACY_COMPRESSIONS = ["none", "gzip", "snappy", "lz4"]
RECORDS = [
    create_record(b"value", b"key", timestamp=2000),
    create_record(b"null key", timestamp=1000),
    create_record(b"", b"", timestamp=3000),
    create_record(None, b"tombstone", timestamp=4000),
    create_record(b"several blocks " * 10_000, timestamp=5000),
]


def send_without_idempotence(peer, kafka, topic, records, compression):
    """Idempotence requires format 2."""
    config = {"enable.idempotence": False, "compression.type": compression, "linger.ms": 50, "batch.size": 500_000}
    with peer.open_producer(kafka, config) as producer:
        producer.send(topic, records)


def set_topic_config(kafka, topic, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    kafka.admin.incremental_alter_configs([resource])[resource].result()
    wait_until(lambda: kafka.admin.describe_configs([resource])[resource].result()[name].value.startswith(value))


@pytest.mark.parametrize(
    ("message_format", "timestamp_type"), [(0, NO_TIMESTAMP), (1, CREATE_TIME), (1, LOG_APPEND_TIME)]
)
def test_legacy_formats_are_read_as_by_java(kafka2, java, name, message_format, timestamp_type):
    config = {"message.format.version": FORMAT_VERSIONS[message_format]}
    if timestamp_type == LOG_APPEND_TIME:
        config["message.timestamp.type"] = "LogAppendTime"
    kafka2.create(name, **config)
    for compression in LEGACY_COMPRESSIONS:
        send_without_idempotence(java, kafka2, name, RECORDS, compression)
    stored_formats = {(batch.format, batch.compression) for batch in list_stored_batches(kafka2, name)}
    assert stored_formats == {(message_format, compression) for compression in LEGACY_COMPRESSIONS}
    records = read_records(kafka2, name)
    assert select_fields(records, "key", "value") == select_fields(RECORDS * 4, "key", "value")
    assert {record["timestampType"] for record in records} == {timestamp_type}
    assert records == java.receive(kafka2, name)
    # Both ends of the range are inside a compressed message set.
    bounds = {"startingOffsets": f'{{"{name}":{{"0":7}}}}', "endingOffsets": f'{{"{name}":{{"0":18}}}}'}
    assert read_records(kafka2, name, **bounds) == records[7:18]


def test_a_log_with_all_three_formats_is_read_as_by_java(kafka2, java, name):
    kafka2.create(name, **{"message.format.version": FORMAT_VERSIONS[0]})
    for message_format, version in enumerate(FORMAT_VERSIONS):
        set_topic_config(kafka2, name, "message.format.version", version)
        for compression in "lz4", "none":
            send_without_idempotence(java, kafka2, name, RECORDS, compression)
            assert list_stored_batches(kafka2, name)[-1][:2] == (message_format, compression)
    expected = java.receive(kafka2, name)
    assert len(expected) == 6 * len(RECORDS)
    assert read_records(kafka2, name) == expected
    assert read_records(kafka2, name, o={"kafka.max.partition.fetch.bytes": 1}) == expected


@pytest.mark.parametrize("message_format", [0, 1])
def test_compacted_legacy_message_sets_keep_their_offsets(kafka2, java, name, message_format):
    config = {"cleanup.policy": "compact", "segment.bytes": "2000", "min.cleanable.dirty.ratio": "0"}
    kafka2.create(name, **config, **{"message.format.version": FORMAT_VERSIONS[message_format]})
    records = [create_record(b"%d" % index, b"repeated" if index % 3 else b"%d" % index) for index in range(12)]
    send_without_idempotence(java, kafka2, name, records, "gzip")
    # This record starts a new segment, so that the first can be compacted.
    send_without_idempotence(java, kafka2, name, [create_record(bytes(1900), b"last")], "none")
    wait_until(lambda: len(kafka2.receive(name)) == 6)
    records = read_records(kafka2, name)
    assert [record["offset"] for record in records] == [0, 3, 6, 9, 11, 12]
    assert records == java.receive(kafka2, name)


@pytest.mark.parametrize("message_format", [0, 1])
def test_a_write_to_a_legacy_topic_requires_disabling_idempotence(kafka2, java, name, message_format):
    kafka2.create(name, **{"message.format.version": FORMAT_VERSIONS[message_format]})
    assert "`kafka.enable.idempotence=false`" in write_records(kafka2, name, RECORDS, status=1)
    for compression in LEGACY_COMPRESSIONS:
        options = {"kafka.enable.idempotence": "false", "kafka.compression.type": compression}
        write_records(kafka2, name, RECORDS, o=options)
    assert select_fields(java.receive(kafka2, name), "key", "value") == select_fields(RECORDS * 4, "key", "value")


def test_a_start_timestamp_requires_format_1(kafka2, java, name):
    for message_format in 0, 1:
        topic = kafka2.create(f"{name}-{message_format}", **{"message.format.version": FORMAT_VERSIONS[message_format]})
        send_without_idempotence(java, kafka2, topic, RECORDS, "gzip")
    assert [record["offset"] for record in read_records(kafka2, f"{name}-1", startingTimestamp=3500)] == [3, 4]
    error = run_failing("read", kafka2.url, "--topic", f"{name}-0", startingTimestamp=3500)
    assert "`message.format.version`" in error


def test_a_stream_follows_commits_and_resumes(kafka2, name, tmp_path):
    kafka2.send(kafka2.create(name), ["0"])
    arguments = (kafka2.url, "--topic", name, "--checkpoint", tmp_path)
    options = {"valueFormat": "string", "commitProgress": "true", "o": {"kafka.group.id": name}}
    with follow_rows(*arguments, **options) as (process, rows):
        assert next(rows)["value"] == "0"
        kafka2.send(name, ["1"])
        assert next(rows)["value"] == "1"
        kafka2.grow(name, 2)
        kafka2.send(name, [{"value": "2", "partition": 1}])
        assert next(rows)["value"] == "2"
        terminate(process)
    assert fetch_committed_offsets(kafka2, name) == {(name, 0): 2, (name, 1): 1}
    kafka2.send(name, ["3"])
    assert select_fields(read_records(kafka2, name, "--checkpoint", tmp_path), "value") == [(b"3",)]
    kafka2.send(recreate_topic(kafka2, name, 2), [{"value": "new", "partition": index % 2} for index in range(10)])
    assert "the topic was recreated" in run_failing("read", *arguments)


def test_a_write_creates_a_missing_topic_and_a_read_does_not(kafka2, name):
    error = run_failing("read", kafka2.url, "--topic", name, o={"fetchOffset.retryIntervalMs": 10})
    assert "does not exist" in error
    assert kafka2.partitions(name) == 0
    write_records(kafka2, name, RECORDS)
    assert [message.value() for message in kafka2.receive(name)] == [record["value"] for record in RECORDS]
