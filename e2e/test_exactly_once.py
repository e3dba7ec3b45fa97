"""Jobs lose and repeat nothing across seeded kills, second instances, cut connections and failing disk writes."""

import contextlib
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time

import duckdb
import object_storage_support
import pyarrow.dataset
import pytest
from harness import Relay, run, wait_until
from job_support import Job, is_kafka, open_relay, send_keyed
from streams import SEED

#: For each of the four routes.
KILLS = int(os.environ.get("ROUTE_KILLS", "3"))
KEY_COUNT = 3


class Workload(contextlib.AbstractContextManager):
    """Sends consecutive numbers as JSON."""

    def __init__(self, broker, topic):
        self.broker, self.topic, self.count, self.failure = broker, topic, 0, None
        self.is_stopped, self.thread = threading.Event(), threading.Thread(target=self.produce)
        self.thread.start()

    def produce(self):
        try:
            while not self.is_stopped.wait(0.05):
                numbers = range(self.count, self.count + 200)
                send_keyed(
                    self.broker, self.topic, [(f"k{n % 7}", f'{{"n":{n},"shard":{n % KEY_COUNT}}}') for n in numbers]
                )
                self.count += len(numbers)
        except BaseException as failure:
            self.failure = failure
            raise

    def __exit__(self, *_):
        self.is_stopped.set()
        self.thread.join()
        assert self.failure is None


def wait_for_commit(job):
    job.wait_for_log("debug: committed", job.log.count("debug: committed") + 1)


def run_with_faults(start_job, relays, can_fence=True):
    """Kills a job `KILLS` times. Each run first meets one fault, and every kind occurs at least once."""
    rng = random.Random(SEED)

    def cut_connections(job, _):
        for relay in relays:
            relay.bytes_until_disconnect = rng.randrange(3000)
        wait_until(lambda: all(relay.bytes_until_disconnect is None for relay in relays) or job.process.poll())
        wait_for_commit(job)
        return job

    def start_second_instance(job, stack):
        is_paused = rng.random() < 0.5
        if is_paused:
            job.process.send_signal(signal.SIGSTOP)
        second = stack.enter_context(start_job())
        wait_for_commit(second)
        job.process.send_signal(signal.SIGCONT)
        assert job.wait() == 1
        assert "fenced" in job.log.partition("colstream: error:")[2], job.log
        return second

    def fill_disk(job, stack):
        resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (100, 100))
        assert job.wait() == 1
        assert "File too large" in job.log.partition("colstream: error:")[2], job.log
        return stack.enter_context(start_job())

    faults = [cut_connections, fill_disk, start_second_instance][: 3 if can_fence else 2]
    for iteration in range(KILLS):
        with contextlib.ExitStack() as stack:
            job = stack.enter_context(start_job())
            if fault := faults[iteration] if iteration < len(faults) else rng.choice([*faults, None, None, None]):
                wait_for_commit(job)
                job = fault(job, stack)
            time.sleep(rng.uniform(0, 1.1) ** 2)
            assert job.process.poll() is None, job.log


def parse_numbers(values):
    return [int(value.partition(b",")[0].removeprefix(b'{"n":')) for value in values]


def test_copy_to_kafka(broker, kafka, name, tmp_path):
    broker.create(name, 3)
    target = kafka.create(name + "-copy", 2)
    with contextlib.ExitStack() as stack:
        relay, url, options = stack.enter_context(open_relay(broker))
        target_relay, target_url, _ = (relay, url, {}) if is_kafka(broker) else stack.enter_context(open_relay(kafka))
        arguments = ["copy", url, target_url, "--topic", name, "--to-topic", target, "--checkpoint"]
        run(*arguments, tmp_path / "checkpoint", o=options)
        # Only the target knows the positions: the last run has a copy of the checkpoint from before the first message.
        shutil.copytree(tmp_path / "checkpoint", tmp_path / "outdated")
        with Workload(broker, name) as workload:
            run_with_faults(
                lambda: Job(*arguments, tmp_path / "checkpoint", "--follow", "-v", o=options), {relay, target_relay}
            )
        run(*arguments, tmp_path / "outdated", o=options)
    messages = kafka.receive(target, **{"isolation.level": "read_committed"})
    assert sorted(parse_numbers(message.value() for message in messages)) == list(range(workload.count))
    numbers = parse_numbers(message.value() for message in messages if message.key() == b"k3")
    assert numbers == list(range(3, workload.count, 7))


def test_copy_to_pulsar_with_deduplication(broker, pulsar, name, tmp_path):
    broker.create(name, 3)
    target = pulsar.create(pulsar.create_namespace(name, deduplicationEnabled=True), 2)
    arguments = ["copy", broker.url, pulsar.url, "--topic", name, "--to-topic", target, "--checkpoint", tmp_path / "c"]
    with Workload(broker, name) as workload:
        with Job(*arguments, "--follow") as job:
            job.wait_for_log("the copy is exactly once")
            job.terminate()
        saved = (tmp_path / "c/checkpoint.json").read_bytes()
        run_with_faults(lambda: Job(*arguments, "--follow", "-v"), [], can_fence=False)
    # Everything since then is sent again.
    (tmp_path / "c/checkpoint.json").write_bytes(saved)
    run(*arguments)
    values = [message.data() for index in range(2) for message in pulsar.receive(f"{target}-partition-{index}")]
    assert sorted(parse_numbers(values)) == list(range(workload.count))


def test_partitioned_files_in_object_storage(broker, s3, spark, name, tmp_path, monkeypatch):
    broker.create(name, 3)
    out = f"s3://lake/{name}/out"
    with contextlib.ExitStack() as stack:
        relay, url, options = stack.enter_context(open_relay(broker))
        ports = object_storage_support.RELAY_PORT, object_storage_support.PORT
        storage_relay = stack.enter_context(contextlib.closing(Relay(*ports)))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports[0]}")
        options |= {"valueFormat": "json", "partitionBy": "shard", "maxFileSeconds": 0}
        options |= {"layout": "flat"} if is_kafka(broker) else {}
        arguments = ["read", url, "--topic", name, "--checkpoint", f"s3://lake/{name}/checkpoint", "--out", out]
        with Workload(broker, name) as workload:
            run_with_faults(lambda: Job(*arguments, "--follow", "-v", o=options), [relay, storage_relay])
        run(*arguments, o=options)
    assert not [path for path in s3.list_files(out) if path.startswith(".staging")]
    directory = s3.download(out, tmp_path / "out")
    expected = [(n, n % KEY_COUNT) for n in range(workload.count)]
    table = pyarrow.dataset.dataset(directory, partitioning="hive").to_table(["n", "shard"])
    assert sorted(zip(*table.to_pydict().values(), strict=True)) == expected
    assert duckdb.sql(f"SELECT n, shard FROM '{directory}/*/*.parquet' ORDER BY n").fetchall() == expected
    assert sorted(map(tuple, spark.read.parquet(str(directory)).select("n", "shard").collect())) == expected


@pytest.mark.parametrize("fault", ["kill", "exception"])
def test_a_python_loop_commits_its_writes_with_its_positions(kafka, name, tmp_path, fault):
    kafka.send(kafka.create(name), [b'{"n":%d}' % n for n in range(10)])
    program = f"""
import os, sys, colstream, polars
options = dict(format="json", layout="flat", maxOffsetsPerTrigger=2, startingOffsets="earliest", available_now=True)
target = dict(to_topic="{kafka.create(name + "-out")}", to_options=dict(format="json", key="double"))
uncommitted = {{"kafka.isolation.level": "read_uncommitted"}}
with colstream.stream("{kafka.url}", "{name}", checkpoint=sys.argv[1], **options, **target) as stream:
    for index, batch in enumerate(stream):
        assert stream.write(batch.to_polars().select(double=polars.col("n") * 2)) == 2
        if index == int(sys.argv[2]):
            while len(colstream.read("{kafka.url}", "{name}-out", options=uncommitted).to_arrow()) < int(sys.argv[3]):
                pass
            {"os.kill(os.getpid(), 9)" if fault == "kill" else "raise RuntimeError"}
        batch.commit()
"""
    # The index of the micro-batch that fails, and the number of messages that have been sent by then.
    runs = [("2", "6"), ("1", "10"), ("9", "0")]
    statuses = [
        subprocess.run([sys.executable, "-c", program, tmp_path, *run], timeout=60, check=False).returncode
        for run in runs
    ]
    assert [status == 0 for status in statuses] == [False, False, True]
    messages = kafka.receive(name + "-out", **{"isolation.level": "read_committed"})
    assert [(message.key(), message.value()) for message in messages] == [
        (b"%d" % n, b'{"double":%d}' % n) for n in range(0, 20, 2)
    ]
    assert len(kafka.receive(name + "-out", **{"isolation.level": "read_uncommitted"})) == 14
