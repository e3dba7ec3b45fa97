"""Checkpoints, subscriptions, and faults."""

import contextlib
import json
import re
import subprocess
import time

import pulsar as official
import pyarrow as pa
import pytest
from harness import (
    TARGET,
    Relay,
    build_command,
    get_column,
    read,
    run,
    run_failing,
    start_command,
    terminate,
    wait_until,
    write,
)
from pulsar_support import (
    RELAY_PORT,
    RELAY_TARGET_PORT,
    SECOND_PORT,
    Pulsar,
    RawProducer,
    create_cluster_member,
    encode_fields,
    parse_fields,
    to_full_name,
)
from streams import check_faults, check_schema_changes, read_directory_column


def read_numbers(*arguments, **options):
    return [int(value) for value in get_column(read(*arguments, **options), "value")]


def get_mark_delete(pulsar, topic):
    """Returns the entry index of the mark-delete position of the topic's only durable subscription."""
    [position] = [
        cursor["markDeletePosition"]
        for name, cursor in pulsar.call_topic_api("GET", topic, "/internalStats")["cursors"].items()
        if "-reader-" not in name
    ]
    return int(position.split(":")[1])


def test_a_position_inside_a_batch(pulsar, name, tmp_path):
    pulsar.send(name, [str(n) for n in range(7)], batching_enabled=True)
    arguments = (pulsar.url, "--topic", name, "--checkpoint", tmp_path / "c")
    assert [read_numbers(*arguments, "--limit", 3) for _ in range(4)] == [[0, 1, 2], [3, 4, 5], [6], []]
    run(
        "read",
        pulsar.url,
        "--topic",
        name,
        "--checkpoint",
        tmp_path / "d",
        "--out",
        tmp_path / "out",
        maxFileSeconds=0,
        maxBytesPerTrigger=2,
    )
    assert [len(pa.parquet.read_table(file)) for file in sorted((tmp_path / "out").glob("*.parquet"))] == [2, 2, 2, 1]
    assert (
        read_numbers(pulsar.url, "--checkpoint", tmp_path / "e", topicsPattern=name + "-none", maxBytesPerTrigger=1)
        == []
    )


@pytest.mark.parametrize("old", [[], ["0", "1"]])
def test_latest_replays_nothing_and_skips_nothing(pulsar, name, tmp_path, old):
    pulsar.send(name, old, batching_enabled=True)
    arguments = (pulsar.url, "--topic", name, "--checkpoint", tmp_path)
    assert read_numbers(*arguments, startingOffsets="latest") == []
    pulsar.call_topic_api("PUT", name, "/unload")
    pulsar.send(name, ["2"])
    assert read_numbers(*arguments, startingOffsets="latest") == [2]


def test_one_subscription_follows_the_checkpoint_until_it_is_released(pulsar, name, tmp_path):
    partition, admin = pulsar.create(name, 2) + "-partition-0", {"admin.url": pulsar.admin_url}
    pulsar.send(partition, [str(n) for n in range(9)])
    arguments = (pulsar.url, "--topic", name, "--checkpoint", tmp_path)
    log = run("read", *arguments, "--limit", 3, subscriptionPrefix="mine").stderr.decode()
    [subscription] = (
        run("release", pulsar.url, "--topic", name, subscriptionPrefix="mine", o=admin).stdout.decode().split()
    )
    assert subscription in log
    assert subscription in (tmp_path / "checkpoint.json").read_text()
    assert get_mark_delete(pulsar, partition) == 1
    assert read_numbers(*arguments, "--limit", 3, startingOffsets="latest") == [3, 4, 5]
    assert get_mark_delete(pulsar, partition) == 4
    for index in range(2):
        wait_until(lambda index=index: pulsar.list_subscriptions(f"{name}-partition-{index}") == [subscription])
    run("release", pulsar.url, "--checkpoint", tmp_path)
    assert pulsar.list_subscriptions(partition) == pulsar.list_subscriptions(name + "-partition-1") == []
    assert read_numbers(*arguments) == [6, 7, 8]
    [subscription] = run("release", pulsar.url, "--topic", name, o=admin).stdout.decode().split()
    run("release", pulsar.url, "--topic", name, "--subscription", subscription)
    assert "has no subscription" in run_failing("release", pulsar.url, "--topic", name, "--subscription", subscription)
    assert pulsar.list_subscriptions(partition) == []


def test_the_subscription_retains_unread_data_without_a_retention_policy(pulsar, name, tmp_path):
    topic = pulsar.create_namespace(name, retention_policies={"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    arguments = (pulsar.url, "--topic", pulsar.create(topic), "--checkpoint", tmp_path)
    assert read_numbers(*arguments) == []
    for first in range(0, 6, 2):
        pulsar.send(topic, [str(first), str(first + 1)])
        pulsar.call_topic_api("PUT", topic, "/unload")
        pulsar.call_topic_api("POST", topic, "/trim")
        assert read_numbers(*arguments) == [first, first + 1]
    wait_until(
        lambda: pulsar.call_topic_api("POST", topic, "/trim") or read_numbers(pulsar.url, "--topic", topic) == [4, 5]
    )


def test_resuming_after_expiry_and_after_real_loss(pulsar, name, tmp_path):
    pulsar.send(name, [str(n) for n in range(1, 7)])
    arguments = (pulsar.url, "--topic", name, "--checkpoint", tmp_path)
    assert read_numbers(*arguments, "--limit", 2) == [1, 2]
    time.sleep(1.1)
    pulsar.call_topic_api("POST", name, "/all_subscription/expireMessages/1")
    wait_until(lambda: get_mark_delete(pulsar, name) == 5)
    assert read_numbers(*arguments, "--limit", 1) == [3]
    pulsar.call_topic_api("PUT", name, "/unload")
    pulsar.send(name, ["7"])
    pulsar.call_topic_api("DELETE", name, "/truncate")
    error = run_failing("read", *arguments)
    assert "from the end of entry" in error or ":2:1 on may be lost" in error
    assert read_numbers(*arguments, failOnDataLoss="false") == [7]


def test_a_recreated_topic_is_data_loss(pulsar, name, tmp_path):
    pulsar.send(name, ["1"])
    arguments = ("read", pulsar.url, "--topic", name, "--checkpoint", tmp_path)
    run(*arguments)
    pulsar.call_topic_api("DELETE", name, "?force=true")
    assert "no longer exists" in run_failing(*arguments)
    pulsar.send(name, ["2", "3"])
    assert "may be lost" in run_failing(*arguments)


def test_a_predefined_subscription_sets_the_default_start(pulsar, name, tmp_path):
    consumer = pulsar.client.subscribe(name, "theirs")
    pulsar.send(name, [str(n) for n in range(5)])
    consumer.acknowledge_cumulative([consumer.receive() for _ in range(2)][-1])
    wait_until(lambda: get_mark_delete(pulsar, name) == 1)
    assert "subscription `theirs`" in run_failing("read", pulsar.url, topic=name, predefinedSubscription="theirs")
    consumer.close()
    assert read_numbers(pulsar.url, topic=name, predefinedSubscription="theirs") == [2, 3, 4]
    assert read_numbers(pulsar.url, topic=name, predefinedSubscription="missing") == [0, 1, 2, 3, 4]
    assert get_mark_delete(pulsar, name) == 1
    assert read_numbers(pulsar.url, "--checkpoint", tmp_path / "a", topic=name, predefinedSubscription="theirs") == [
        2,
        3,
        4,
    ]
    assert get_mark_delete(pulsar, name) == 3
    assert read_numbers(
        pulsar.url,
        "--checkpoint",
        tmp_path / "b",
        "--limit",
        2,
        topic=name,
        predefinedSubscription="theirs",
        startingOffsets="earliest",
    ) == [0, 1]
    assert get_mark_delete(pulsar, name) == 0


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_predefined_subscription_skips_individual_acknowledgements(pulsar, name, tmp_path, is_reloaded):
    consumer = pulsar.client.subscribe(name, "theirs", official.ConsumerType.Shared, batch_index_ack_enabled=True)
    pulsar.send(name, [str(n) for n in range(5)])
    pulsar.send(name, [str(n) for n in range(5, 105)], batching_enabled=True)
    pulsar.send(name, [str(n) for n in range(105, 108)])
    expected = [1, 4, 6, 7, 40, 105]
    for message in [consumer.receive(10_000) for _ in range(108)]:
        if int(message.data()) not in expected:
            consumer.acknowledge(message)
    consumer.close()
    if is_reloaded:
        # The broker may lose recent acknowledgements, so the official consumer determines the backlog.
        pulsar.call_topic_api("PUT", name, "/unload")
        pulsar.send(name, ["108"])
        consumer = pulsar.client.subscribe(name, "theirs", batch_index_ack_enabled=True)
        expected = [*iter(lambda: int(consumer.receive(10_000).data()), 108), 108]
        consumer.close()
    options = {"topic": name, "predefinedSubscription": "theirs"}
    assert read_numbers(pulsar.url, **options) == expected
    arguments = (pulsar.url, "--checkpoint", tmp_path)
    for part in expected[:2], expected[2:4], expected[4:]:
        assert read_numbers(*arguments, "--limit", len(part), **options) == part
    last = 109 if is_reloaded else 108
    pulsar.send(name, [str(last)])
    assert read_numbers(*arguments, **options) == [last]
    assert read_numbers(pulsar.url, startingOffsets="earliest", **options) == list(range(last + 1))


@pytest.mark.parametrize("remedy", ["create", "predefined"])
def test_a_subscription_that_the_broker_does_not_create_is_an_error(pulsar, name, tmp_path, remedy):
    topic = pulsar.create_namespace(name, autoSubscriptionCreationOverride={"allowAutoSubscriptionCreation": False})
    pulsar.send(topic, ["1"])
    arguments = (pulsar.url, "--topic", topic, "--checkpoint", tmp_path)
    error = run_failing("read", *arguments)
    assert "allowAutoSubscriptionCreation=false" in error
    assert "keeps unread messages" not in error
    subscription = re.search(r"--subscription (\S+)", error)[1] if remedy == "create" else "theirs"
    pulsar.call_topic_api("PUT", topic, f"/subscription/{subscription}", {"ledgerId": -1, "entryId": -1})
    assert read_numbers(*arguments, o={"predefinedSubscription": "theirs"} if remedy == "predefined" else {}) == [1]
    assert list(pulsar.get_cursors(topic)) == [subscription]


def test_a_new_topic_without_the_subscription_stops_a_stream(pulsar, name, tmp_path):
    topic = pulsar.create_namespace(name, autoSubscriptionCreationOverride={"allowAutoSubscriptionCreation": False})
    with start_command("read", pulsar.url, "--follow", "--checkpoint", tmp_path, topicsPattern=topic) as process:
        wait_until((tmp_path / "checkpoint.json").exists)
        pulsar.send(topic, ["1"])
        assert process.wait(20) == 1
        assert b"allowAutoSubscriptionCreation=false" in process.stderr.read()


def test_resuming_at_every_entry_of_interleaved_chunks(pulsar, name, tmp_path):
    entries = [
        ("a", 0, 3),
        ("b", 0, 2),
        ("a", 1, 3),
        None,
        ("b", 1, 2),
        ("c", 0, 2),
        ("a", 2, 3),
        None,
        ("c", 1, 2),
        None,
    ]
    expected = [None, None, None, b"plain", b"b0b1", None, b"a0a1a2", b"plain", b"c0c1", b"plain"]
    producer, arguments = RawProducer(pulsar, name), (pulsar.url, "--topic", name, "--checkpoint", tmp_path)
    mark_deletes = []
    for entry, message in zip(entries, expected, strict=True):
        producer.send_chunk(*entry) if entry else producer.send(b"plain")
        assert get_column(read(*arguments), "value") == [message] * bool(message)
        mark_deletes.append(get_mark_delete(pulsar, name))
    producer.close()
    assert mark_deletes == [-1, -1, -1, -1, -1, -1, -1, 4, 4, 8]
    ledger = parse_fields(get_column(read(pulsar.url, topic=name), "__messageId")[0])[1]
    for entry in range(len(entries)):
        start = json.dumps({name: list(encode_fields((1, ledger), (2, entry)))})
        assert get_column(read(pulsar.url, topic=name, startingOffsets=start), "value") == list(
            filter(None, expected[entry:])
        )


def test_new_topics_and_partitions_are_read_from_their_start_and_subscribed(pulsar, name, tmp_path):
    pulsar.send(pulsar.create(name + "-a", 1), ["0"])
    output_directory = tmp_path / "out"
    with start_command(
        "read",
        pulsar.url,
        "--follow",
        "--checkpoint",
        tmp_path / "c",
        "--out",
        output_directory,
        topicsPattern=name + ".*",
        startingOffsets="latest",
        maxFileSeconds=0,
    ) as process:
        wait_until((tmp_path / "c/checkpoint.json").exists)
        pulsar.send(name + "-b", ["1"])
        pulsar.call_topic_api("POST", name + "-a", "/partitions", 2)
        pulsar.send(name + "-a-partition-1", ["2"])
        wait_until(lambda: sorted(read_directory_column(output_directory, "value")) == [b"1", b"2"] or process.poll())
        terminate(process)
    assert get_mark_delete(pulsar, name + "-b") == get_mark_delete(pulsar, name + "-a-partition-1") == -1


def test_following_without_a_checkpoint_leaves_no_subscription_and_continues_after_a_trim(pulsar, name):
    pulsar.send(name, ["0"])
    with start_command(
        "read",
        pulsar.url,
        "--topic",
        name,
        "--follow",
        "--to",
        "jsonl",
        "--columns",
        "value",
        stdout=subprocess.PIPE,
        valueFormat="string",
    ) as process:
        assert process.stdout.readline() == b'{"value":"0"}\n'
        pulsar.call_topic_api("PUT", name, "/unload")
        time.sleep(1)
        pulsar.call_topic_api("DELETE", name, "/truncate")
        time.sleep(1)
        pulsar.send(name, ["1"])
        assert process.stdout.readline() == b'{"value":"1"}\n', process.stderr.read()
    wait_until(lambda: pulsar.list_subscriptions(name) == [])


def test_columns_are_added_dropped_and_widened_during_follow(pulsar, name, tmp_path):
    topic = pulsar.create(pulsar.create_namespace(name))
    check_schema_changes(
        tmp_path, (pulsar.url, "--topic", topic), {}, lambda schema, row: pulsar.send(topic, [row], schema), False
    )


def test_faults_lose_and_repeat_nothing(pulsar, name, tmp_path):
    topic, producers = pulsar.create_namespace(name, deduplicationEnabled=True), []

    def attach():
        partition = f"{to_full_name(topic)}-partition-{len(producers)}"
        producers.append(
            pulsar.client.create_producer(
                partition, batching_enabled=True, send_timeout_millis=0, block_if_queue_full=True
            )
        )

    def restart():
        pulsar.server.kill()
        pulsar.server.start()

    def add_partition():
        pulsar.call_topic_api("POST", topic, "/partitions", len(producers) + 1)
        attach()

    def send(numbers):
        current, results = list(producers), []
        for n in numbers:
            current[n % len(current)].send_async(b"%d" % n, lambda result, _: results.append(result))
        wait_until(lambda: len(results) == len(numbers), 180)
        assert set(results) == {official.Result.Ok}

    pulsar.create(topic, 2)
    attach()
    attach()
    with contextlib.closing(Relay(RELAY_PORT, RELAY_TARGET_PORT)) as relay:
        faults = [restart, relay.disconnect, add_partition, lambda: pulsar.call_topic_api("PUT", topic, "/unload")]
        actual, sent = check_faults(tmp_path, (f"pulsar://127.0.0.1:{RELAY_PORT}", "--topic", topic), {}, send, faults)
        assert relay.disconnect_count > 0
    for producer in producers:
        producer.close()
    assert actual == sent


def test_a_write_continues_after_a_dropped_connection(pulsar, name):
    topic, rows = pulsar.create_namespace(name, deduplicationEnabled=True), [str(n).ljust(1000) for n in range(20_000)]
    with contextlib.closing(Relay(RELAY_PORT, RELAY_TARGET_PORT)) as relay:
        relay.bytes_until_disconnect = 2000
        assert "wrote 20000 rows" in write({"value": rows}, f"pulsar://127.0.0.1:{RELAY_PORT}", "--topic", topic)
        assert relay.disconnect_count == 1
    assert get_column(read(pulsar.url, "--topic", topic), "value") == rows
    named = {"pulsar.producer.producerName": "mine"}
    for _ in range(2):
        write({"value": ["again"]}, pulsar.url, "--topic", topic, o=named)
    assert len(read(pulsar.url, "--topic", topic)) == 20_002
    assert "it is a duplicate by that id" in write(
        {"value": ["lost"]}, pulsar.url, "--topic", topic, o=named | {"pulsar.producer.initialSequenceId": -1}, status=1
    )


@pytest.mark.slow
def test_a_topic_moves_between_two_brokers_during_a_read_and_a_write(name, tmp_path):
    ports, output_directory = [SECOND_PORT, SECOND_PORT + 2], tmp_path / "out"
    with (
        create_cluster_member(tmp_path / "a", ports[0]).run_in_background() as server,
        create_cluster_member(tmp_path / "b", ports[1]).run_in_background(),
    ):
        cluster = Pulsar(server)
        cluster.url += f",127.0.0.1:{ports[1]}"
        topic = cluster.create(cluster.create_namespace(name, deduplicationEnabled=True))

        def get_owner():
            """Returns None while no broker owns the topic."""
            with contextlib.suppress(AssertionError):
                return cluster.call_topic_api("GET", topic, "/stats")["ownerBroker"]

        def move_topic():
            [other] = {f"127.0.0.1:{port + 1}" for port in ports} - {wait_until(get_owner)}
            wait_until(
                lambda: (
                    cluster.call_admin_api(
                        "PUT", f"namespaces/public/{name}/0x00000000_0xffffffff/unload?destinationBroker={other}"
                    )
                    or wait_until(get_owner) == other
                )
            )

        schema = pa.schema([("value", pa.int64())])
        writer = subprocess.Popen(build_command("write", cluster.url, "--topic", topic, "-"), stdin=subprocess.PIPE)
        with (
            writer,
            start_command(
                "read",
                cluster.url,
                "--topic",
                topic,
                "--follow",
                "--checkpoint",
                tmp_path / "c",
                "--out",
                output_directory,
                maxFileSeconds=0,
            ) as reader,
        ):
            with pa.ipc.new_stream(writer.stdin, schema) as stream:
                for first in range(0, 400_000, 100_000):
                    stream.write_batch(pa.record_batch([range(first, first + 50_000)], schema=schema))
                    writer.stdin.flush()
                    move_topic()
                    # The reader and the writer must both make progress with the new owner.
                    stream.write_batch(pa.record_batch([range(first + 50_000, first + 100_000)], schema=schema))
                    writer.stdin.flush()
                    wait_until(
                        lambda first=first: (
                            len(read_directory_column(output_directory, "value")) > first + 50_000 or reader.poll()
                        ),
                        90,
                    )
            writer.stdin.close()
            assert writer.wait(90) == 0
            wait_until(lambda: len(read_directory_column(output_directory, "value")) >= 400_000 or reader.poll(), 90)
            terminate(reader)
        assert read_directory_column(output_directory, "value") == list(range(400_000))
        # Both brokers redirect a first lookup in a bundle that has no owner, and redirect admin requests.
        cluster.call_admin_api("PUT", f"namespaces/public/{name}-wide", {"bundles": {"numBundles": 16}})
        topics = [f"public/{name}-wide/t{n}" for n in range(16)]
        write({"value": range(16), "__topic": topics}, cluster.url, "--topic-column")
        assert sorted(get_column(read(cluster.url, topics=",".join(topics)), "value")) == list(range(16))
        for port in ports:
            assert (
                len(
                    run(
                        "release", cluster.url, "--topic", topic, o={"admin.url": f"http://127.0.0.1:{port + 1}"}
                    ).stdout.split()
                )
                == 1
            )
        cluster.client.close()


def test_the_async_example(pulsar, name):
    pulsar.send(name, list("abc"))
    assert subprocess.check_output([TARGET / "examples/read_async", pulsar.url, name], timeout=60) == b"3 rows\n"
