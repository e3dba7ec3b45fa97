"""The messages that a bounded read of Pulsar returns."""

import contextlib
import json
import subprocess
import threading
import time

import pyarrow as pa
import pytest
from harness import Relay, get_column, read, run, run_failing, run_java, start_command, wait_until
from pulsar_support import (
    RELAY_PORT,
    RELAY_TARGET_PORT,
    Pulsar,
    RawProducer,
    create_standalone,
    encode_fields,
    encode_frame,
    pass_through,
    rewrite_lookup,
    run_proxy,
    to_full_name,
)

TRANSACTIONAL_PORT = 16680


def read_values(*arguments, **options):
    return [int(value) for value in get_column(read(*arguments, **options), "value")]


def format_offsets(topic, id):
    return json.dumps({topic: [byte - 256 * (byte > 127) for byte in id]})


@pytest.fixture(scope="module")
def nine_messages(pulsar):
    """Returns a topic and its message ids. It has 0, a batch of 1 to 5, and 6, 7 and 8 in a second ledger."""
    topic = f"nine{time.time_ns()}"
    pulsar.send(topic, ["0"])
    pulsar.send(topic, list("12345"), batching_enabled=True)
    pulsar.call_topic_api("PUT", topic, "/unload")
    pulsar.send(topic, list("678"))
    return topic, get_column(read(pulsar.url, "--topic", topic), "__messageId")


@pytest.mark.parametrize(("start", "end"), [(0, 8), (2, 4), (3, 3), (0, 0), (5, 6), (6, 6), (8, 8)])
def test_ids_include_both_ends_to_the_batch_index(pulsar, nine_messages, start, end):
    topic, ids = nine_messages
    assert read_values(
        pulsar.url,
        topic=topic,
        startingOffsets=format_offsets(topic, ids[start]),
        endingOffsets=format_offsets(to_full_name(topic), ids[end]),
    ) == list(range(start, end + 1))


def test_bounds_that_name_no_message(pulsar, nine_messages):
    topic, ids = nine_messages
    whole_entry, beyond_end = ids[3][:-4], encode_fields((1, 2**40), (2, 0))
    in_ledger_gap = ids[0][: ids[0].index(b"\x10\x00")] + b"\x10\x63"
    assert read_values(
        pulsar.url,
        topic=topic,
        startingOffsets=format_offsets(topic, whole_entry),
        endingOffsets=format_offsets(topic, whole_entry),
    ) == [1, 2, 3, 4, 5]
    assert read_values(pulsar.url, topic=topic, endingOffsets=format_offsets(topic, beyond_end)) == list(range(9))
    assert read_values(pulsar.url, topic=topic, startingOffsets=format_offsets(topic, beyond_end)) == []
    assert read_values(pulsar.url, topic=topic, endingOffsets=format_offsets(topic, in_ledger_gap)) == list(range(6))
    assert read_values(pulsar.url, topic=topic, startingOffsets=format_offsets(topic, in_ledger_gap)) == [6, 7, 8]
    assert (
        read_values(pulsar.url, topic=topic, startingTime=2**50)
        == read_values(pulsar.url, topic=topic, startingTime=2**50, maxClockSkew=0)
        == []
    )
    assert read_values(pulsar.url, topic=topic, endingTime=2**50, maxClockSkew=0) == list(range(9))
    assert "is after its end" in run_failing(
        "read",
        pulsar.url,
        topic=topic,
        startingOffsets=format_offsets(topic, ids[6]),
        endingOffsets=format_offsets(topic, ids[2]),
        status=2,
    )


def test_last_and_limit(pulsar, nine_messages):
    for count in 0, 2, 5, 20:
        assert (
            read_values(pulsar.url, "--topic", nine_messages[0], "--last", count) == list(range(9))[max(0, 9 - count) :]
        )
    assert read_values(pulsar.url, "--topic", nine_messages[0], "--limit", 3) == [0, 1, 2]


def test_last_counts_back_from_the_end_option(pulsar, nine_messages, name):
    topic, ids = nine_messages
    for end, expected in (0, [0]), (3, [1, 2, 3]), (6, [4, 5, 6]):
        assert read_values(pulsar.url, topic=topic, last=3, endingOffsets=format_offsets(topic, ids[end])) == expected
    with contextlib.closing(RawProducer(pulsar, name)) as producer:
        for seconds in range(1, 10):
            producer.send(b"%d" % seconds, time=1000 * seconds)
    for end in 5000, json.dumps({name: 5000}):
        assert read_values(pulsar.url, topic=name, last=2, endingTime=end) == [3, 4]
        assert read_values(pulsar.url, topic=name, last=2, endingTime=end, maxClockSkew="1s") == [3, 4]


def test_a_pattern_matches_user_topics_with_two_underscores(pulsar, name):
    topic = pulsar.create_namespace(name).removesuffix("t") + "__mine"
    pulsar.send(topic, ["1"])
    pulsar.call_topic_api("POST", topic, "/maxProducers", 10)  # A topic policy is stored in `__change_events`.
    for pattern in "__mine.*", ".*":
        assert read_values(pulsar.url, topicsPattern=f"public/{name}/{pattern}") == [1]


def test_a_property_that_is_not_utf8_is_an_error(pulsar, name):
    with contextlib.closing(RawProducer(pulsar, name)) as producer:
        producer.send(b"0")
        producer.send(
            b"1", (4, encode_fields((1, b"a"), (2, b"valid"))), (4, encode_fields((1, b"trace"), (2, b"\xff")))
        )
    result = run("read", pulsar.url, "--topic", name, "--to", "jsonl", status=1)
    assert "the property `trace` is not UTF-8" in result.stderr.decode()
    assert [json.loads(line)["__messageProperties"] for line in result.stdout.splitlines()] == [{}]
    assert read_values(pulsar.url, "--topic", name, "--columns", "value") == [0, 1]


@pytest.mark.parametrize(("reply_kind", "request_id_tag"), [(22, 2), (24, 4), (30, 2)])
def test_an_error_is_classified_by_its_code_and_not_its_text(pulsar, name, reply_kind, request_id_tag):
    pulsar.send(name, ["1"])
    failure_count = 0

    def fail_three_times(command_type, reply, data):
        nonlocal failure_count
        if command_type != reply_kind or failure_count == 3:
            return rewrite_lookup(command_type, reply, data)
        failure_count += 1
        return encode_frame(14, (1, reply[request_id_tag]), (2, 1), (3, b"Ledger metadata node does not exist"))

    with run_proxy(pulsar, pass_through, fail_three_times) as url:
        assert read_values(url, topic=name) == [1]
    assert failure_count == 3


def test_a_subscribe_that_timed_out_does_not_block_its_retry(pulsar, name):
    """A broker that has just restarted completes a Subscribe after the client's timeout, and closes it later still."""
    pulsar.send(name, ["1"])
    subscribes, delayed, busy_replies = [], [], []

    def delay_first_close(command_type, request, data):
        if command_type == 4:
            subscribes.append(request)
        if command_type == 16 and request[1] == subscribes[0][4]:
            delayed.append(data)
            return b""
        return delayed.pop() + data if delayed and busy_replies else data

    def drop_first_success(command_type, reply, data):
        if command_type == 14 and reply[2] == 5:
            busy_replies.append(reply)
        return b"" if command_type == 13 and reply[1] == subscribes[0][5] else rewrite_lookup(command_type, reply, data)

    with run_proxy(pulsar, delay_first_close, drop_first_success) as url:
        assert read_values(url, topic=name) == [1]
    assert busy_replies


def test_a_reader_that_is_advanced_while_it_waits_for_permits_is_reopened(pulsar, name):
    pulsar.create(name, 9)
    for index in range(9):
        pulsar.send(f"{name}-partition-{index}", [str(100 * index + n).ljust(10_000) for n in range(100)])
    options = {"batchRows": 10, "threads": 1, "pulsar.reader.receiverQueueSize": 2}
    with start_command(
        "read", pulsar.url, "--topic", name, "--to", "arrow", stdout=subprocess.PIPE, o=options
    ) as process:
        batches = pa.ipc.open_stream(process.stdout)
        first = batches.read_next_batch()
        partition = f"{name}-partition-8"
        for reader in pulsar.call_topic_api("GET", partition, "/stats")["subscriptions"]:
            pulsar.call_topic_api("POST", partition, f"/subscription/{reader}/skip/5")
        rows = get_column(first, "value") + get_column(batches.read_all(), "value")
    assert sorted(map(int, rows)) == list(range(900))


def test_time_bounds_apply_to_each_message(pulsar, name):
    producer = RawProducer(pulsar, name)
    for seconds in 5, 1, 2, 1, 1, 9, 3, 4, 1, 6:
        producer.send(b"%d" % seconds, time=1000 * seconds)
    producer.close()
    assert read_values(pulsar.url, topic=name, startingTime=3000, endingTime=6000) == [5, 3, 4]
    assert read_values(pulsar.url, topic=name, startingTime=0, endingTime=json.dumps({name: 2000})) == [1, 1, 1, 1]
    assert read_values(pulsar.url, "--topic", name, "--since", "1970-01-01T00:00:05Z") == [5, 9, 6]


def test_with_a_clock_skew_the_broker_finds_the_time(pulsar, name):
    producer = RawProducer(pulsar, name)
    for seconds in range(1, 30):
        producer.send(b"%d" % seconds, time=1000 * seconds)
    producer.close()
    assert read_values(pulsar.url, topic=name, startingTime=20_000, endingTime=23_000, maxClockSkew="2s") == [
        20,
        21,
        22,
    ]
    assert pulsar.call_topic_api("GET", name, "/stats")["msgOutCounter"] < 20
    wait_until(lambda: pulsar.list_subscriptions(name) == [])


def test_selections_with_short_names(pulsar, name):
    pulsar.send(name + "-a", ["1"])
    for index in range(2):
        pulsar.send(
            f"{name}-b-partition-{index}" if index else pulsar.create(name + "-b", 3) + "-partition-0", [str(2 + index)]
        )
    for options, expected in [
        ({"topics": f" {name}-a,, public/default/{name}-b"}, [1, 2, 3]),
        ({"topic": f"{name}-b-partition-1"}, [3]),
        ({"topicsPattern": f"{name}-.*"}, [1, 2, 3]),
        ({"topicsPattern": to_full_name(f"{name}-[b]")}, [2, 3]),
        ({"topicsPattern": name}, []),
    ]:
        assert sorted(read_values(pulsar.url, **options)) == expected
    assert read_values("pulsar://", topic=name + "-a", o={"service.url": pulsar.url}) == [1]
    assert to_full_name(name + "-b") in run("topics", pulsar.url).stdout.decode().split()


def test_a_read_creates_no_topic(pulsar, name):
    assert "does not exist" in run_failing("read", pulsar.url, "--topic", name)
    assert "does not exist" in run_failing("read", pulsar.url, "--topic", f"public/{name}/t")
    assert "does not exist" in run_failing(
        "read", pulsar.url, "--topic", pulsar.create(name + "-two", 2) + "-partition-2"
    )
    assert to_full_name(name) not in pulsar.list_topics()


def test_waiting_for_a_topic(pulsar, name):
    threading.Timer(1, pulsar.create, [name]).start()
    assert b"waiting for topic" in run("read", pulsar.url, "--topic", name, waitingForNonExistedTopic="true").stderr


def test_a_bounded_read_ends_on_transaction_markers(tmp_path, name):
    # Only this broker has transactions. With them, Pulsar omits from a topic's last message id the messages that were
    # sent outside a transaction while the topic was loading, so its own reader and compactor find the topic empty.
    server = create_standalone(tmp_path, TRANSACTIONAL_PORT, "transactionCoordinatorEnabled=true")
    with server.run_in_background():
        broker = Pulsar(server)
        broker.client.close()
        run_java("pulsar", "Official.java", "transactions", broker.url, name)
        for end, expected in ("-commit", [1, 3]), ("-abort", []):
            assert read_values(broker.url, topic=name + end, pollTimeoutMs=5000) == expected, end


def test_a_bounded_read_ends_on_compacted_topics_and_empty_topics(pulsar, name):
    keyed = [("1", {"partition_key": "a"}), ("2", {"partition_key": "b"}), ("", {"partition_key": "b"})]
    for end, is_batch in ("-single", False), ("-batch", True):
        pulsar.send(name + end, keyed, batching_enabled=is_batch)
        pulsar.compact(name + end)
    pulsar.send(name + "-none", keyed[1:])
    pulsar.compact(name + "-none")
    pulsar.create(name + "-empty")
    compacted = {"pulsar.reader.readCompacted": "true"}
    for end, options, expected in [
        ("-empty", {}, []),
        ("-single", compacted, [1]),
        ("-batch", compacted, [1]),
        ("-none", compacted, []),
    ]:
        assert read_values(pulsar.url, topic=name + end, pollTimeoutMs=5000, o=options) == expected, end
    assert len(read(pulsar.url, topic=name + "-single")) == 3


def test_a_trimmed_start_position_is_data_loss(pulsar, name):
    [first, _] = pulsar.send(name, ["0", "1"])
    pulsar.call_topic_api("PUT", name, "/unload")
    pulsar.send(name, ["2"])
    pulsar.call_topic_api("DELETE", name, "/truncate")
    assert "may be lost" in run_failing("read", pulsar.url, topic=name, startingOffsets=format_offsets(name, first))
    assert (
        read_values(pulsar.url, topic=name, startingOffsets=format_offsets(name, first), failOnDataLoss="false")
        == read_values(pulsar.url, topic=name)
        == [2]
    )


def test_ledgers_trimmed_during_a_read_are_data_loss(pulsar, name):
    pulsar.send(name, [str(n).ljust(10_000) for n in range(300)])
    pulsar.call_topic_api("PUT", name, "/unload")
    pulsar.send(name, ["300"])
    with start_command(
        "read",
        pulsar.url,
        "--topic",
        name,
        "--to",
        "arrow",
        stdout=subprocess.PIPE,
        batchRows=10,
        o={"pulsar.reader.receiverQueueSize": 10},
    ) as process:
        batches = pa.ipc.open_stream(process.stdout)
        batches.read_next_batch()
        pulsar.call_topic_api("DELETE", name, "/truncate")
        assert len(batches.read_all()) < 290
        assert (process.wait(), b"may be lost" in process.stderr.read()) == (1, True)


@pytest.mark.parametrize("skip", ["skip/100", "skip_all"])
def test_a_reader_that_the_broker_advances_is_reopened(pulsar, name, skip):
    pulsar.send(name, [str(n).ljust(10_000) for n in range(300)])
    with start_command(
        "read",
        pulsar.url,
        "--topic",
        name,
        "--to",
        "arrow",
        stdout=subprocess.PIPE,
        batchRows=10,
        o={"pulsar.reader.receiverQueueSize": 10},
    ) as process:
        batches = pa.ipc.open_stream(process.stdout)
        first = batches.read_next_batch()
        time.sleep(0.5)
        subscriptions = pulsar.call_topic_api("GET", name, "/stats")["subscriptions"]
        [reader] = [reader for reader, stats in subscriptions.items() if stats["msgOutCounter"]]
        pulsar.call_topic_api("POST", name, f"/subscription/{reader}/{skip}")
        assert [int(value) for value in get_column(first, "value") + get_column(batches.read_all(), "value")] == list(
            range(300)
        )


def test_a_killed_read_leaves_no_subscription(pulsar, name):
    partitions = [f"{name}-partition-{index}" for index in range(3)]
    pulsar.create(name, 3)
    for partition in partitions:
        pulsar.send(partition, [b"x" * 1_000_000] * 20)
    with start_command("read", pulsar.url, "--topic", name, "--to", "arrow", stdout=subprocess.PIPE) as process:
        process.stdout.read(1000)
        assert all(map(pulsar.list_subscriptions, partitions))
    wait_until(lambda: not any(map(pulsar.list_subscriptions, partitions)))


def test_a_slow_reader_stays_connected_with_bounded_memory(pulsar, name):
    pulsar.send(name, [str(n).ljust(1_000_000) for n in range(300)])
    with start_command("read", pulsar.url, "--topic", name, "--to", "arrow", stdout=subprocess.PIPE) as process:
        batches = pa.ipc.open_stream(process.stdout)
        first = batches.read_next_batch()
        before = pulsar.list_subscriptions(name)
        time.sleep(6)
        assert pulsar.list_subscriptions(name) == before
        with open(f"/proc/{process.pid}/status") as status:
            assert int(next(line for line in status if line.startswith("VmHWM")).split()[1]) < 150_000
        assert [int(value) for value in get_column(first, "value") + get_column(batches.read_all(), "value")] == list(
            range(300)
        )


def test_a_dropped_connection_duplicates_and_loses_no_row(pulsar, name):
    pulsar.send(name, [str(n).ljust(200_000) for n in range(1, 21)])
    with contextlib.closing(Relay(RELAY_PORT, RELAY_TARGET_PORT)) as relay:
        relay.bytes_until_disconnect = 7 * 200_000 + 50_000
        assert read_values(f"pulsar://127.0.0.1:{RELAY_PORT}", "--topic", name) == list(range(1, 21))
        assert relay.disconnect_count == 1


def test_a_start_at_a_chunked_message_rewinds_to_its_first_chunk(pulsar, name):
    large = bytes(range(256)) * 49_152
    pulsar.send(name, [b"before", large, b"after"], chunking_enabled=True)
    ids = get_column(read(pulsar.url, "--topic", name), "__messageId")
    assert get_column(read(pulsar.url, topic=name, startingOffsets=format_offsets(name, ids[1])), "value") == [
        large,
        b"after",
    ]


def test_chunks_across_ledgers_duplicated_or_truncated(pulsar, name):
    producer = RawProducer(pulsar, name)
    producer.send_chunk("a", 0, 3)
    pulsar.call_topic_api("PUT", name, "/unload")
    pulsar.receive(name + "-other")
    read(pulsar.url, topic=name)
    producer.attach()
    producer.send(b"plain")
    for chunk in ("a", 1, 3), ("a", 1, 3), ("b", 0, 2), ("a", 2, 3), ("a", 2, 3), ("b", 0, 2), ("b", 1, 2), ("c", 0, 2):
        producer.send_chunk(*chunk)
    producer.close()
    table = read(pulsar.url, topic=name)
    assert get_column(table, "value") == [b"plain", b"a0a1a2", b"b0b1"]
    start = format_offsets(name, get_column(table, "__messageId")[1])
    assert get_column(read(pulsar.url, topic=name, startingOffsets=start), "value") == [b"a0a1a2", b"b0b1"]
    pulsar.call_topic_api("DELETE", name, "/truncate")
    assert "no longer has the first chunks" in run_failing("read", pulsar.url, topic=name, startingOffsets=start)
    assert get_column(read(pulsar.url, topic=name), "value") == [b"plain", b"b0b1"]
