"""Both adapters pass the engine's conformance suite for `Broker`, on topics that the official clients wrote."""

import json
import subprocess

from harness import TARGET, wait_until
from pulsar_support import to_full_name


def describe_message(key, value, timestamp, headers):
    def to_list(data):
        return None if data is None else list(data)

    return {
        "key": to_list(key),
        "value": to_list(value),
        "timestamp": timestamp,
        "headers": [[name, to_list(data)] for name, data in headers],
    }


def check_conformance(url, partitions, missing_topic):
    """`partitions` maps each `(topic, index)` to its expected messages."""
    expected = {
        "partitions": [
            [{"topic": topic, "partition": index}, messages] for (topic, index), messages in sorted(partitions.items())
        ],
        "missing": [{"topic": missing_topic, "partition": -1}],
    }
    topics = sorted({topic for topic, _ in partitions})
    result = subprocess.run(
        [TARGET / "examples/conformance", url, *topics, missing_topic],
        input=json.dumps(expected),
        capture_output=True,
        check=False,
        text=True,
        timeout=180,
    )
    assert (result.returncode, result.stdout) == (0, f"{len(partitions)} partitions conform\n"), result.stderr


def test_the_kafka_adapter_conforms(kafka, name):
    """Partition 0 has a deleted prefix and unordered timestamps, 1 has transactions, and 2 is empty."""
    kafka.create(name, 3)
    messages = [
        {"key": b"", "value": None, "timestamp": 5000, "headers": [("a", b"\xff"), ("a", None)]},
        {"key": b"k", "value": b"", "timestamp": 1000, "headers": []},
        {"key": None, "value": b"2", "timestamp": 9000, "headers": []},
        {"key": None, "value": b"3", "timestamp": 3000, "headers": []},
    ]
    kafka.send(name, [{"value": b"deleted", "timestamp": 500}] * 2)
    kafka.send(name, messages)
    kafka.delete_before(name, 2)

    producer = kafka.producer(**{"transactional.id": name})
    producer.init_transactions()
    for value, finish_transaction in [(b"aborted", producer.abort_transaction), (b"0", producer.commit_transaction)]:
        producer.begin_transaction()
        kafka.send(name, [{"value": value, "timestamp": 1000, "partition": 1}], producer)
        finish_transaction()
    # The broker writes the commit marker after it responds, and until then the transaction is not readable.
    wait_until(lambda: any(message.partition() == 1 for message in kafka.receive(name)))

    partitions = {
        (name, 0): [describe_message(**message) for message in messages],
        (name, 1): [describe_message(None, b"0", 1000, [])],
        (name, 2): [],
    }
    check_conformance(kafka.url, partitions, name + "-missing")


def test_the_pulsar_adapter_conforms(pulsar, name):
    """Partition 0 has a batch and two ledgers, 1 is empty, and a second topic is not partitioned."""
    first_partition = pulsar.create(name, 2) + "-partition-0"
    pulsar.send(first_partition, [("0", {"partition_key": "k", "properties": {"a": "1"}})])
    pulsar.send(first_partition, list("123"), batching_enabled=True)
    pulsar.call_topic_api("PUT", first_partition, "/unload")
    pulsar.send(first_partition, list("45"))
    pulsar.send(name + "-single", ["6"])

    def receive_messages(topic):
        return [
            describe_message(
                message.partition_key().encode() or None,
                message.data(),
                message.publish_timestamp(),
                [(key, value.encode()) for key, value in message.properties().items()],
            )
            for message in pulsar.receive(topic)
        ]

    partitions = {
        (to_full_name(name), 0): receive_messages(first_partition),
        (to_full_name(name), 1): [],
        (to_full_name(name + "-single"), -1): receive_messages(name + "-single"),
    }
    assert [len(messages) for messages in partitions.values()] == [6, 0, 1]
    check_conformance(pulsar.url, partitions, to_full_name(name + "-missing"))
