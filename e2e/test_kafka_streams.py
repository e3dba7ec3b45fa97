"""Checkpoints, exactly-once output directories, and faults."""

import contextlib
import json
import shutil
import signal
import subprocess
import time

import pyarrow as pa
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from harness import (
    TARGET,
    Relay,
    Server,
    create_record_schema,
    get_column,
    read,
    run,
    run_failing,
    start_command,
    terminate,
    wait_until,
)
from kafka_support import BEHIND_RELAY, PORT, RELAY
from streams import check_faults, check_schema_changes, read_directory_column

FAST_RETRY = {"fetchOffset.retryIntervalMs": 10}


def read_numbers(*arguments, **options):
    return [int(value) for value in get_column(read(*arguments, **options), "value")]


def test_deleted_records_under_the_position_name_the_range(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [str(n) for n in range(9)])
    arguments = (kafka.url, "--topic", name, "--checkpoint", tmp_path)
    assert read_numbers(*arguments, "--limit", 4) == [0, 1, 2, 3]
    kafka.delete_before(name, 7)
    for _ in range(2):
        assert f"topic `{name}` partition 0: offsets 4 to 6 were deleted" in run_failing("read", *arguments)
    assert read_numbers(*arguments, failOnDataLoss="false") == [7, 8]


@pytest.mark.parametrize("fail", ["true", "false"])
def test_records_that_are_deleted_during_a_read(kafka, name, fail):
    kafka.send(kafka.create(name), [str(n).ljust(100_000) for n in range(900)])
    with start_command(
        "read", kafka.url, "--topic", name, "--to", "arrow", stdout=subprocess.PIPE, batchRows=10, failOnDataLoss=fail
    ) as process:
        batches = pa.ipc.open_stream(process.stdout)
        offsets = get_column(batches.read_next_batch(), "offset")
        kafka.delete_before(name, 890)
        offsets += get_column(batches.read_all(), "offset")
        read_count = len([offset for offset in offsets if offset < 890])
        assert f"offsets {read_count} to 889 were deleted" in process.stderr.read().decode()
        assert (process.wait(), offsets) == (
            (1, [*range(read_count)]) if fail == "true" else (0, [*range(read_count), *range(890, 900)])
        )


def test_a_checkpoint_is_bound_to_its_source_and_locked(kafka, name, tmp_path):
    kafka.send(kafka.create(name), ["0"])
    arguments = ("read", kafka.url, "--checkpoint", tmp_path, "--topic")
    with start_command(*arguments, name, "--follow") as process:
        wait_until((tmp_path / "checkpoint.json").exists)
        assert "another stream is using it" in run_failing(*arguments, name)
        terminate(process)
    assert f"it is for topic `{name}`" in run_failing(*arguments, kafka.create(name + "-other"))
    kafka.delete(name)
    assert "no longer exists" in run_failing(*arguments, name, o=FAST_RETRY)
    kafka.send(kafka.create(name), ["1", "2", "3"])
    assert "the topic was recreated" in run_failing(*arguments, name)


def test_new_topics_and_partitions_are_read_from_their_start(kafka, name, tmp_path):
    kafka.send(kafka.create(name + "-a"), ["0"])
    output_directory = tmp_path / "out"
    options = {
        "subscribePattern": name,
        "startingOffsets": "latest",
        "maxFileSeconds": 0,
        "failOnDataLoss": "false",
        "o": FAST_RETRY,
    }
    with start_command(
        "read", kafka.url, "--follow", "--checkpoint", tmp_path / "c", "--out", output_directory, **options
    ) as process:
        wait_until((tmp_path / "c/checkpoint.json").exists)
        kafka.send(kafka.create(name + "-b"), ["1"])
        kafka.grow(name + "-a", 2)
        kafka.send(name + "-a", [{"value": "2", "partition": 1}])
        wait_until(lambda: sorted(read_directory_column(output_directory, "value")) == [b"1", b"2"] or process.poll())
        kafka.delete(name + "-b")
        kafka.send(name + "-a", ["3"])
        wait_until(
            lambda: sorted(read_directory_column(output_directory, "value")) == [b"1", b"2", b"3"] or process.poll()
        )
        terminate(process)


def test_rate_limits_bound_the_micro_batches(kafka, name, tmp_path):
    kafka.send(
        kafka.create(name, 3),
        [{"value": "x" * 10, "partition": index} for index, count in enumerate([1, 30, 69]) for _ in range(count)],
    )

    def read_file_partitions(directory, **options):
        run(
            "read",
            kafka.url,
            "--topic",
            name,
            "--checkpoint",
            tmp_path / f"{directory}.c",
            "--out",
            tmp_path / directory,
            maxFileSeconds=0,
            **options,
        )
        return [
            get_column(pa.parquet.read_table(file), "partition")
            for file in sorted((tmp_path / directory).glob("*.parquet"))
        ]

    by_offsets = read_file_partitions("offsets", maxOffsetsPerTrigger=10)
    assert [by_offsets[0].count(index) for index in range(3)] == [1, 3, 6]
    assert sum(map(len, by_offsets)) == 100
    sizes = [len(rows) for rows in read_file_partitions("bytes", maxBytesPerTrigger=75)]
    assert (max(sizes), sum(sizes)) == (7, 100)
    assert len(read_file_partitions("tiny", maxBytesPerTrigger=1)) == 100


def test_min_offsets_waits_until_the_max_delay(kafka, name, tmp_path):
    kafka.send(kafka.create(name), ["0"])
    output_directory, limits = (
        tmp_path / "out",
        {"minOffsetsPerTrigger": 3, "maxTriggerDelay": "4s", "maxFileSeconds": 0},
    )
    with start_command(
        "read",
        kafka.url,
        "--topic",
        name,
        "--follow",
        "--checkpoint",
        tmp_path / "c",
        "--out",
        output_directory,
        **limits,
    ):
        wait_until(lambda: len(read_directory_column(output_directory, "value")) == 1)
        kafka.send(name, ["1", "2"])
        time.sleep(1)
        assert len(read_directory_column(output_directory, "value")) == 1
        kafka.send(name, ["3"])
        wait_until(lambda: len(read_directory_column(output_directory, "value")) == 4, 2)
        kafka.send(name, ["4"])
        wait_until(lambda: len(read_directory_column(output_directory, "value")) == 5, 8)


def test_commit_progress_commits_group_offsets(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [str(n) for n in range(5)])
    read_numbers(
        kafka.url,
        "--topic",
        name,
        "--checkpoint",
        tmp_path,
        "--limit",
        3,
        commitProgress="true",
        o={"kafka.group.id": name},
    )
    [partition] = (
        kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(name)])[name].result().topic_partitions
    )
    assert (partition.topic, partition.offset) == (name, 3)
    read_numbers(
        kafka.url, "--topic", name, "--checkpoint", tmp_path, commitProgress="true", groupIdPrefix=name + "-own"
    )
    assert any(group.group_id.startswith(name + "-own-") for group in kafka.admin.list_consumer_groups().result().valid)


def test_a_directory_rejects_a_checkpoint_that_would_repeat_its_rows(kafka, name, tmp_path):
    kafka.send(kafka.create(name), ["0", "1"])
    arguments = ("read", kafka.url, "--topic", name, "--out", tmp_path / "out", "--checkpoint")
    run(*arguments, tmp_path / "c", "--limit", 1)
    shutil.copytree(tmp_path / "c", tmp_path / "old")
    run(*arguments, tmp_path / "c")
    for other in "old", "new":
        assert "rows would be repeated" in run_failing(*arguments, tmp_path / other)
    assert read_directory_column(tmp_path / "out", "value") == [b"0", b"1"]


def test_a_closed_pipe_or_a_full_disk_moves_no_checkpoint(kafka, name, tmp_path):
    kafka.send(kafka.create(name), ["0"])
    arguments = ("read", kafka.url, "--topic", name, "--checkpoint", tmp_path, "--to", "jsonl")
    with start_command(*arguments, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        process.wait(20)
    with open("/dev/full", "wb") as full, start_command(*arguments, stdout=full) as process:
        assert process.wait(20) == 1
    assert len(run(*arguments).stdout.splitlines()) == 1


@pytest.mark.parametrize("layout", ["spark", "flat"])
def test_columns_are_added_dropped_and_widened_during_follow(kafka, registry, name, tmp_path, layout):
    def send(schema, row):
        kafka.send(name, [registry.register(name + "-value", schema)(row)])

    check_schema_changes(
        tmp_path,
        (kafka.url, "--topic", kafka.create(name)),
        {"layout": layout, "o": registry.o},
        send,
        layout == "spark",
    )


def test_an_inferred_json_schema_evolves_during_follow(kafka, name):
    kafka.create(name)
    with start_command(
        "read",
        kafka.url,
        "--topic",
        name,
        "--follow",
        "--format",
        "json",
        "--to",
        "jsonl",
        "--limit",
        2,
        stdout=subprocess.PIPE,
    ) as process:
        for row in {"a": 1}, {"a": 2, "b": "x"}:
            kafka.send(name, [json.dumps(row)])
            assert json.loads(process.stdout.readline())["value"] == row
        assert process.wait(20) == 0


def test_faults_lose_and_repeat_nothing(kafka, name, tmp_path):
    kafka.create(name, 2, **{"flush.messages": "1"})
    producer, partitions = kafka.producer(**{"topic.metadata.refresh.interval.ms": 200}), [2]

    def restart():
        kafka.server.kill()
        kafka.server.start()

    def grow():
        kafka.grow(name, partitions[0] + 1)
        producer.list_topics(name)
        partitions[0] += 1

    def send(numbers):
        kafka.send(name, [{"value": str(n), "partition": n % partitions[0]} for n in numbers], producer)

    with contextlib.closing(Relay(RELAY, BEHIND_RELAY)) as relay:
        found, sent = check_faults(
            tmp_path, (f"kafka://127.0.0.1:{RELAY}", "--topic", name), {}, send, [restart, relay.disconnect, grow]
        )
        assert relay.disconnect_count > 0
    assert found == sent


@pytest.mark.slow
def test_a_leader_moves_to_another_broker(kafka, name, tmp_path):
    settings = [
        "node.id=2",
        "process.roles=broker",
        f"controller.quorum.voters=1@127.0.0.1:{PORT + 1}",
        f"listeners=PLAINTEXT://127.0.0.1:{PORT + 10}",
    ]
    output_directory = tmp_path / "out"
    with Server("kafka", tmp_path / "second", PORT + 10, *settings).run_in_background() as second:
        kafka.send(kafka.create(name, 1, [[2, 1]]), ["0"])
        with start_command(
            "read",
            kafka.url,
            "--topic",
            name,
            "--follow",
            "--checkpoint",
            tmp_path / "c",
            "--out",
            output_directory,
            maxFileSeconds=0,
        ) as process:
            wait_until(lambda: read_directory_column(output_directory, "value") == [b"0"])
            second.kill(signal.SIGTERM)
            kafka.send(name, ["1"])
            wait_until(lambda: read_directory_column(output_directory, "value") == [b"0", b"1"] or process.poll())
            terminate(process)
    kafka.reconnect()


def test_the_rust_examples(kafka, registry, name, tmp_path):
    def run_example(example, *arguments):
        return subprocess.run(
            [TARGET / "examples" / example, kafka.url, name, *arguments],
            capture_output=True,
            check=True,
            text=True,
            timeout=60,
        ).stdout

    kafka.create(name, 2)
    registry.register(name + "-value", create_record_schema([("id", "long"), ("city", ["null", "string"])]))
    assert run_example("write_and_read", registry.url) == "wrote 3 rows\nread 3 rows of id, city\n"
    assert run_example("read_async") == "3 rows\n"
    assert run_example("stream", tmp_path) == "2 rows, 1 behind\n1 rows, 0 behind\n"
    assert run_example("stream", tmp_path) == ""
