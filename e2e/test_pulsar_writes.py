"""Pulsar writes across reconnects with deduplication off, and their routing to Key_Shared consumers."""

import collections
import contextlib
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pulsar as official
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from harness import Relay, build_command, get_column, read, start_command, wait_until, write
from pulsar_support import (
    PLUGIN_PACKAGE,
    RELAY_PORT,
    RELAY_TARGET_PORT,
    TOKEN_KEY,
    create_jwt,
    encode_frame,
    pass_through,
    rewrite_lookup,
    run_proxy,
    to_full_name,
)


def producer_options(**fields):
    return {f"pulsar.producer.{name}": value for name, value in fields.items()}


@pytest.mark.slow
def test_two_million_rows_through_ten_unloads_and_a_restart_are_stored_once(pulsar, name):
    row_count, fault_count = 2_000_000, 11
    topic = pulsar.create(name, 2)
    table = pa.table({"value": pa.array(range(row_count), pa.int64())})
    pulsar.send(f"{name}-read", [str(n).ljust(10_000) for n in range(300)])
    timeout = {"pulsar.client.operationTimeoutMs": 90_000}
    # Small batches keep the broker behind the writer, so every fault finds entries without a receipt.
    writer_command = build_command(
        "write", pulsar.url, "--topic", topic, "-", o=producer_options(batchingMaxMessages=100) | timeout
    )
    reader_options = {"batchRows": 10, "pulsar.reader.receiverQueueSize": 10, "pollTimeoutMs": 240_000} | timeout

    def count_entries():
        with contextlib.suppress(AssertionError):  # The broker rejects the call while it loads the topic.
            partitions = pulsar.call_topic_api("GET", topic, "/partitioned-internalStats")["partitions"].values()
            return sum(partition["numberOfEntries"] for partition in partitions)
        return 0

    with (
        ThreadPoolExecutor(1) as executor,
        subprocess.Popen(writer_command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as writer,
        start_command(
            "read", pulsar.url, "--topic", f"{name}-read", "--to", "arrow", stdout=subprocess.PIPE, o=reader_options
        ) as reader,
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback(writer.kill)
        batches = pa.ipc.open_stream(reader.stdout)
        first_batch = batches.read_next_batch()
        stream = pa.ipc.new_stream(writer.stdin, table.schema)
        slice_size = -(-row_count // fault_count)
        for index in range(fault_count):
            sending = executor.submit(stream.write_table, table.slice(index * slice_size, slice_size), 10_000)
            wait_until(lambda index=index: count_entries() * 100 > (index + 0.1) * slice_size or writer.poll(), 90)
            if index == 5:
                pulsar.server.kill()
                pulsar.server.start()
                # The same restart interrupts a bounded read.
                read_values = get_column(first_batch, "value") + get_column(batches.read_all(), "value")
                assert list(map(int, read_values)) == list(range(300)), reader.stderr.read()
            else:
                pulsar.call_topic_api("PUT", topic, "/unload")
            sending.result(180)
        stream.close()
        log = writer.communicate(timeout=180)[1].decode()
    assert f"wrote {row_count} rows" in log
    assert "repeated" not in log
    stored = read(pulsar.url, "--topic", topic, "--columns", "value,__topic")
    assert len(stored) == row_count
    assert stored["value"].sort().equals(table["value"])
    for index in range(2):
        partition = stored.filter(pc.field("__topic") == f"{to_full_name(topic)}-partition-{index}")["value"]
        assert partition.equals(partition.sort())


@pytest.mark.parametrize(
    ("partition_count", "fields"),
    [
        (0, {"batchingMaxMessages": 2}),
        (3, {"batchingMaxMessages": 2, "compressionType": "ZSTD"}),
        (
            0,
            {
                "batchingEnabled": "false",
                "chunkingEnabled": "true",
                "chunkMaxMessageSize": 400,
                "compressionType": "LZ4",
            },
        ),
        (0, {"batchingEnabled": "false", "producerName": "mine"}),
    ],
    ids=["batches", "partitions", "chunks", "named"],
)
def test_a_dropped_connection_duplicates_no_row(pulsar, name, partition_count, fields):
    topic, options = pulsar.create(name, partition_count), producer_options(**fields)
    rows = [random.Random(index).randbytes(1000) for index in range(2000)]
    # An earlier run has stored the same sequence ids, which must not be mistaken for this run's.
    write({"value": rows}, pulsar.url, "--topic", topic, o=options)
    with contextlib.closing(Relay(RELAY_PORT, RELAY_TARGET_PORT)) as relay:
        relay.bytes_until_disconnect = 5000
        log = write({"value": rows}, f"pulsar://127.0.0.1:{RELAY_PORT}", "--topic", topic, o=options)
        assert relay.disconnect_count == 1
    assert "wrote 2000 rows" in log
    assert "repeated" not in log
    stored = get_column(read(pulsar.url, "--topic", topic), "value")
    assert sorted(stored) == sorted(2 * rows)
    if not partition_count:
        assert stored == 2 * rows
        assert [message.data() for message in pulsar.receive(topic)] == stored


@pytest.mark.parametrize("role", ["writer", "both"])
def test_a_role_that_cannot_read_back_gets_a_duplicate_warning(secure, name, role):
    producer_ids = []

    def close_first_producer(command_type, reply, data):
        """Replaces its receipts with CloseProducer, as an unload does."""
        if command_type == 7 and not producer_ids:
            producer_ids.append(reply[1])
            return encode_frame(15, (1, reply[1]), (2, 0))
        return b"" if command_type == 7 and reply[1] in producer_ids else rewrite_lookup(command_type, reply, data)

    authentication = {
        "authPluginClassName": PLUGIN_PACKAGE + "AuthenticationToken",
        "authParams": create_jwt(TOKEN_KEY, sub=role),
    }
    options = {f"pulsar.client.{field}": value for field, value in authentication.items()}
    with run_proxy(secure, pass_through, close_first_producer) as url:
        log = write({"value": [b"%d" % n for n in range(70)]}, url, "--topic", name, o=options)
    expected_counts = ["70"] if role == "writer" else []
    assert re.findall(r"up to (\d+) rows may be repeated", log) == expected_counts
    assert len(secure.receive(name)) == (140 if role == "writer" else 70)


@pytest.mark.parametrize(
    ("keys", "fields"),
    [
        ([b"user-1"], {}),
        ([b"\xff\x00"], {"compressionType": "LZ4"}),
        ([b"user-%d" % n for n in range(24)] + [None], {"batcherBuilder": "KEY_BASED"}),
    ],
    ids=["text", "binary", "mixed"],
)
def test_each_key_goes_to_one_key_shared_consumer(pulsar, name, keys, fields):
    received = [[], [], []]
    consumers = [
        pulsar.client.subscribe(
            name,
            "workers",
            official.ConsumerType.KeyShared,
            message_listener=lambda _, message, values=values: values.append(int(message.data())),
        )
        for values in received
    ]
    rows = {"value": [b"%d" % n for n in range(10_000)], "__key": [keys[n % len(keys)] for n in range(10_000)]}
    write(rows, pulsar.url, "--topic", name, o=producer_options(batchingMaxMessages=300, **fields))
    wait_until(lambda: sum(map(len, received)) == 10_000)
    # Closing a consumer redelivers its unacknowledged messages to the others.
    delivered = [list(values) for values in received]
    for consumer in consumers:
        consumer.close()
    for key_index, key in enumerate(keys):
        per_consumer = [[n for n in values if n % len(keys) == key_index] for values in delivered]
        assert key is None or list(filter(None, per_consumer)) == [list(range(key_index, 10_000, len(keys)))]
    stored = read(pulsar.url, "--topic", name)
    assert collections.Counter(
        zip(get_column(stored, "value"), get_column(stored, "__key"), strict=True)
    ) == collections.Counter(zip(*rows.values(), strict=True))


def test_an_oversized_row_sends_nothing_and_creates_no_topic(pulsar, name):
    assert "row 1: " in write({"text": ["small", "x" * 6_000_000]}, pulsar.url, "--topic", name, status=1)
    assert to_full_name(name) not in pulsar.list_topics()
