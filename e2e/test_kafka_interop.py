"""Reads and writes agree with Kafka's Java client and with confluent-kafka, on Kafka 4.4 and 2.8."""

import contextlib
import random
import time

import pytest
from harness import wait_until
from kafka_peers import (
    COMPRESSIONS,
    CREATE_TIME,
    LOG_APPEND_TIME,
    create_record,
    list_stored_batches,
    read_records,
    select_fields,
    write_records,
)


def create_varied_records():
    """Returns records for partitions 0 and 1, in partition order."""
    rng = random.Random(1)
    records = [
        create_record(b"plain", b"key"),
        create_record(b"null key"),
        create_record(b"empty key", b""),
        create_record(None, b"tombstone"),
        create_record(b"", b"empty value"),
        create_record(None),
        create_record(bytes(range(256)), b"\xff\x00"),
        # Their deltas from the batch's first timestamp exceed 32 bits, in both directions.
        create_record(b"early", timestamp=1),
        create_record(b"late", timestamp=1_750_000_000_001),
        create_record(b"repeated headers", headers=[("h", b"1"), ("other", b"\xfe"), ("h", b"2"), ("h", b"1")]),
        create_record(b"null and empty headers", headers=[("null", None), ("empty", b""), ("", b"no name")]),
        create_record(None, headers=[("Z\u00fcrich", b"x" * 20_000)]),
        create_record(b"many headers", headers=[(f"h{index}", b"%d" % index) for index in range(200)]),
        # Each spans several blocks of every codec, and the first is incompressible.
        create_record(rng.randbytes(150_000)),
        create_record(b"compressible " * 20_000),
        # A length's varint grows at these sizes.
        *(create_record(b"v" * size, b"k" * size) for size in (63, 64, 8191, 8192)),
    ]
    return records + [
        create_record(
            b"value %d " % index * rng.randrange(30), b"%d" % index, 1, 1_600_000_000_000 + rng.randrange(999)
        )
        for index in range(1000)
    ]


def add_offsets(records):
    """Returns `records` as a consumer receives them from a new topic."""
    next_offsets = {}
    for record in records:
        offset = next_offsets.get(record["partition"], 0)
        next_offsets[record["partition"]] = offset + 1
        yield record | {"offset": offset, "timestampType": CREATE_TIME}


RECORDS = create_varied_records()
EXPECTED_RECORDS = list(add_offsets(RECORDS))


def list_stored_compressions(kafka, topic):
    return {batch.compression for partition in (0, 1) for batch in list_stored_batches(kafka, topic, partition)}


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_records_of_a_peer_are_read(any_kafka, peer, name, compression):
    any_kafka.create(name, 2)
    with peer.open_producer(any_kafka, {"compression.type": compression, "linger.ms": 50}) as producer:
        producer.send(name, RECORDS)
    assert compression in list_stored_compressions(any_kafka, name)
    assert read_records(any_kafka, name) == EXPECTED_RECORDS
    # Both ends of the range are inside a batch.
    bounds = {"startingOffsets": f'{{"{name}":{{"0":3,"1":501}}}}', "endingOffsets": f'{{"{name}":{{"0":5,"1":503}}}}'}
    assert read_records(any_kafka, name, **bounds) == EXPECTED_RECORDS[3:5] + EXPECTED_RECORDS[-499:-497]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_written_records_are_received_by_both_peers(any_kafka, java, confluent, name, compression):
    write_records(any_kafka, any_kafka.create(name, 2), RECORDS, o={"kafka.compression.type": compression})
    assert list_stored_compressions(any_kafka, name) == {compression}
    assert java.receive(any_kafka, name) == EXPECTED_RECORDS
    assert confluent.receive(any_kafka, name) == EXPECTED_RECORDS


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_log_append_time_replaces_the_timestamps(any_kafka, java, name, compression):
    any_kafka.create(name, 2, **{"message.timestamp.type": "LogAppendTime"})
    start_time = int(time.time() * 1000)
    with java.open_producer(any_kafka, {"compression.type": compression, "linger.ms": 50}) as producer:
        producer.send(name, RECORDS)
    write_records(any_kafka, name, RECORDS, o={"kafka.compression.type": compression})
    records = read_records(any_kafka, name)
    assert len(records) == 2 * len(RECORDS)
    assert all(record["timestampType"] == LOG_APPEND_TIME and record["timestamp"] >= start_time for record in records)
    assert records == java.receive(any_kafka, name)


def test_a_broker_recompresses_written_batches(kafka, name):
    kafka.create(name, 2, **{"compression.type": "snappy"})
    write_records(kafka, name, RECORDS, o={"kafka.compression.type": "lz4"})
    assert list_stored_compressions(kafka, name) == {"snappy"}
    assert read_records(kafka, name) == EXPECTED_RECORDS


def test_interleaved_transactions_are_filtered_as_by_the_peer(any_kafka, peer, name):
    """Three transactional producers and a plain one, with different compressions, take random turns."""
    kafka, rng = any_kafka, random.Random(2)
    kafka.create(name, 2)
    sent_values, aborted_values, open_values = [], set(), {}

    def send_values(producer):
        values = [b"%d " % (len(sent_values) + index) * 20 for index in range(4)]
        producer.send(name, [create_record(value, partition=index % 2) for index, value in enumerate(values)])
        sent_values.extend(values)
        return values

    def end_transaction(producer, is_committed):
        producer.call("commit_transaction" if is_committed else "abort_transaction")
        values = open_values.pop(producer)
        if not is_committed:
            aborted_values.update(values)

    def check_read(isolation_level, expected_values, **options):
        def receive_expected_records():
            records = peer.receive(kafka, name, isolation_level)
            return sorted(record["value"] for record in records) == sorted(expected_values) and records

        # The coordinator writes the markers after it has responded.
        expected_records = wait_until(receive_expected_records)
        options = {"kafka.isolation.level": isolation_level, **options}
        assert read_records(kafka, name, o=options) == expected_records
        return expected_records

    with contextlib.ExitStack() as stack:
        plain_producer = stack.enter_context(peer.open_producer(kafka, {"compression.type": "gzip"}))
        producers = []
        for compression in "none", "lz4", "zstd":
            config = {"transactional.id": name + compression, "compression.type": compression, "retry.backoff.ms": 10}
            producers.append(stack.enter_context(peer.open_producer(kafka, config)))
            producers[-1].call("init_transactions")
        for _ in range(40):
            producer = rng.choice([plain_producer, *producers])
            if producer is plain_producer:
                send_values(producer)
            elif producer not in open_values:
                producer.call("begin_transaction")
                open_values[producer] = send_values(producer)
            elif rng.random() < 0.4:
                open_values[producer] += send_values(producer)
            else:
                end_transaction(producer, rng.random() < 0.5)
        for producer in list(open_values):
            end_transaction(producer, is_committed=False)
        committed_values = [value for value in sent_values if value not in aborted_values]
        assert min(len(committed_values), len(aborted_values)) >= 20
        # An open transaction also hides the plain records that follow it.
        producers[0].call("begin_transaction")
        send_values(producers[0])
        send_values(plain_producer)

        all_records = check_read("read_uncommitted", sent_values)
        committed_records = check_read("read_committed", committed_values)
        # Each response has one batch, so a transaction spans many responses.
        check_read("read_committed", committed_values, **{"kafka.max.partition.fetch.bytes": 1})
        # The read starts at the second record of a batch of an aborted transaction.
        offset = next(record["offset"] for record in all_records if record["value"] in aborted_values) + 1
        assert read_records(kafka, name, startingOffsets=f'{{"{name}":{{"0":{offset},"1":0}}}}') == [
            record for record in committed_records if record["partition"] == 1 or record["offset"] >= offset
        ]
        producers[0].call("abort_transaction")


@pytest.mark.parametrize("partitioner", ["murmur2", "consistent", "fnv1a"])
@pytest.mark.parametrize("suffix", ["", "_random"])
def test_keys_are_partitioned_as_by_librdkafka(kafka, confluent, name, partitioner, suffix):
    rng, partitioner = random.Random(3), partitioner + suffix
    keys = [rng.randbytes(size) for size in range(1, 40) for _ in range(5)]
    keys += {"consistent_random": [], "murmur2_random": [b""], "fnv1a_random": [b""]}.get(partitioner, [b"", None])
    records = [create_record(b"", key, partition=None) for key in keys]
    with confluent.open_producer(kafka, {"partitioner": partitioner}) as producer:
        producer.send(kafka.create(name + "-peer", 7), records)
    write_records(kafka, kafka.create(name, 7), records, o={"kafka.partitioner": partitioner})
    expected = select_fields(confluent.receive(kafka, name + "-peer"), "partition", "key")
    assert len(expected) == len(keys)
    assert select_fields(confluent.receive(kafka, name), "partition", "key") == expected


def test_the_random_partitioner_ignores_keys(kafka, confluent, name):
    records = [create_record(bytes(500), b"key", partition=None)] * 100
    write_records(kafka, kafka.create(name, 3), records, o={"kafka.partitioner": "random", "kafka.batch.size": 2000})
    partitions = [record["partition"] for record in confluent.receive(kafka, name)]
    assert (len(partitions), set(partitions)) == (100, {0, 1, 2})
