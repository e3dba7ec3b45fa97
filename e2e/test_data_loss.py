"""Deleted messages are an error wherever they were to be read, and deleted ledgers that contained none are not."""

import subprocess

import pyarrow as pa
import pytest
from confluent_kafka import TopicPartition
from harness import get_column, read, run_failing, start_command
from pulsar_support import NO_RETENTION
from spark_support import Connector, run_available_now

import colstream


def is_kafka(broker):
    return broker.url.startswith("kafka")


def read_numbers(*arguments, **options):
    return [int(value) for value in get_column(read(*arguments, **options), "value")]


def delete_messages(broker, topic, indexes):
    """Deletes every message of the partitions `indexes`."""
    if is_kafka(broker):
        for future in broker.admin.delete_records([TopicPartition(topic, index, -1) for index in indexes]).values():
            future.result()
    else:
        for index in indexes:
            broker.call_topic_api("PUT", f"{topic}-partition-{index}", "/unload")
            broker.call_topic_api("DELETE", f"{topic}-partition-{index}", "/truncate")


def send(broker, topic, index, values):
    if is_kafka(broker):
        broker.send(topic, [{"value": value, "partition": index} for value in values])
    else:
        broker.send(f"{topic}-partition-{index}", values)


def test_deleting_a_partition_that_a_bounded_read_has_not_reached(broker, name):
    broker.create(name, 24)
    rows = {"value": [b"x" * 100_000] * 24 * 20, "__key": [b"%d" % n for n in range(24 * 20)]}
    colstream.write(pa.table(rows), broker.url, name, **({"layout": "flat"} if is_kafka(broker) else {}))
    options = {"batchRows": 1, "threads": 1} | ({} if is_kafka(broker) else {"pulsar.reader.receiverQueueSize": 2})
    with start_command(
        "read", broker.url, "--topic", name, "--to", "arrow", stdout=subprocess.PIPE, o=options
    ) as process:
        batches = pa.ipc.open_stream(process.stdout)
        batches.read_next_batch()
        delete_messages(broker, name, range(20, 24))
        assert len(batches.read_all()) < 24 * 20 - 1
        assert process.wait(30) == 1
        assert b"failOnDataLoss=false" in process.stderr.read()


def test_deleting_messages_after_a_read_was_planned(broker, name, caplog):
    broker.create(name, 2)
    for index in range(2):
        send(broker, name, index, [b"%d" % index])
    strict, lenient = (colstream.read(broker.url, name, failOnDataLoss=flag) for flag in (True, False))
    delete_messages(broker, name, [1])
    with pytest.raises(colstream.DataLossError, match="partition 1"):
        strict.read_all()
    assert get_column(lenient.read_all(), "value") == [b"0"]
    assert "partition 1" in caplog.text


def test_deleting_messages_before_a_spark_task_starts(broker, spark, name):
    broker.create(name, 2)
    for index in range(2):
        send(broker, name, index, [b"%d" % index])
    rows = Connector(spark, broker).read(name).select("value").toLocalIterator()
    assert bytes(next(rows).value) == b"0"
    delete_messages(broker, name, [1])
    with pytest.raises(Exception, match="failOnDataLoss=false"):
        list(rows)


@pytest.mark.parametrize("is_new_partition", [False, True])
def test_deleting_messages_of_a_partition_before_its_first_commit(broker, name, tmp_path, is_new_partition):
    broker.create(name, 1 if is_new_partition else 2)
    send(broker, name, 0, [b"0"])
    arguments = (broker.url, "--topic", name, "--checkpoint", tmp_path)
    assert read_numbers(*arguments) == [0]
    if is_new_partition:
        broker.grow(name, 2) if is_kafka(broker) else broker.call_topic_api("POST", name, "/partitions", 2)
    send(broker, name, 1, [b"1"] * 5)
    delete_messages(broker, name, [1])
    for _ in range(2):
        assert "partition 1: " in run_failing("read", *arguments)
    assert read_numbers(*arguments, failOnDataLoss="false") == []
    send(broker, name, 1, [b"2"])
    assert read_numbers(*arguments) == [2]


@pytest.mark.parametrize("later_values", [[], ["5"]])
def test_expiry_after_a_checkpoint_on_an_empty_pulsar_topic(pulsar, name, tmp_path, later_values):
    topic = pulsar.create(pulsar.create_namespace(name, **NO_RETENTION))
    arguments = (pulsar.url, "--topic", topic, "--checkpoint", tmp_path)
    assert read_numbers(*arguments) == []
    pulsar.send(topic, list("01234"))
    pulsar.call_topic_api("PUT", topic, "/unload")
    pulsar.expire_backlog(topic)
    pulsar.trim(topic)
    pulsar.send(topic, later_values)
    assert "may be lost" in run_failing("read", *arguments)
    assert read_numbers(*arguments, failOnDataLoss="false") == list(map(int, later_values))


def expire_ledger(pulsar, topic):
    pulsar.call_topic_api("PUT", topic, "/unload")
    pulsar.expire_backlog(topic)
    pulsar.trim(topic)


@pytest.mark.parametrize("later_values", [[], ["2"]])
def test_expiry_of_a_caught_up_pulsar_checkpoint_is_no_loss(pulsar, name, tmp_path, later_values):
    topic = pulsar.create_namespace(name, **NO_RETENTION)
    arguments = (pulsar.url, "--topic", topic, "--checkpoint", tmp_path)
    pulsar.send(topic, ["0", "1"])
    assert read_numbers(*arguments) == [0, 1]
    expire_ledger(pulsar, topic)
    pulsar.send(topic, later_values)
    assert read_numbers(*arguments) == list(map(int, later_values))
    # This erases the broker's evidence, so the last run must have stored its conclusion.
    pulsar.call_topic_api("PUT", topic, "/unload")
    pulsar.send(topic, ["3"])
    assert read_numbers(*arguments) == [3]


@pytest.mark.parametrize("unread_values", [[], ["1"]])
def test_expiry_that_pulsar_cannot_prove_harmless_is_an_error(pulsar, name, tmp_path, unread_values):
    topic = pulsar.create_namespace(name, **NO_RETENTION)
    arguments = (pulsar.url, "--topic", topic, "--checkpoint", tmp_path)
    pulsar.send(topic, ["0"])
    assert read_numbers(*arguments) == [0]
    pulsar.send(topic, unread_values)
    # In this order the broker moves the subscription on to the next ledger.
    pulsar.expire_backlog(topic)
    pulsar.call_topic_api("PUT", topic, "/unload")
    pulsar.trim(topic)
    pulsar.send(topic, ["2"])
    error = run_failing("read", *arguments)
    assert all(text in error for text in ("may be lost", "TTL", "failOnDataLoss=false"))


@pytest.mark.slow
def test_expiry_under_a_spark_query_on_pulsar(pulsar, spark, name, tmp_path):
    topic = pulsar.create(pulsar.create_namespace(name, **NO_RETENTION))

    def run_query(checkpoint):
        return run_available_now(
            Connector(spark, pulsar).stream(topic, startingOffsets="earliest"), tmp_path / checkpoint
        )

    assert run_query("empty") == []
    pulsar.send(topic, ["0"])
    assert run_query("caught-up") == [["0"]]
    expire_ledger(pulsar, topic)
    pulsar.send(topic, ["1"])
    assert run_query("caught-up") == [["1"]]
    with pytest.raises(Exception, match="may be lost"):
        run_query("empty")
