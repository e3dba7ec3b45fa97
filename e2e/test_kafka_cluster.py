"""Seeded faults in a cluster of three brokers, during reads and writes with the default client options."""

import contextlib
import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from harness import wait_until
from kafka_cluster_support import NODE_IDS, TIMEOUT_SECONDS, Cluster, Command, Reader, Writer, pause_process
from streams import SEED

FAULTS = int(os.environ.get("FAULTS", "10"))
LIVE_TOPIC, BACKLOG_TOPIC = TOPICS = ("live", "backlog")
PARTITIONS = range(6)
KEY_COUNT = 50
ROWS_PER_WRITE, WRITE_INTERVAL_SECONDS = 20, 0.04
# The backlog of 48 MB is more than a reader buffers, so a read that is blocked on its output has fetches left.
BACKLOG_ROWS_PER_PARTITION, BACKLOG_VALUE_BYTES = 800, 10_000


def get_key(row_index):
    """Returns None for some rows, which the writer may send to any partition."""
    return f"key-{row_index % KEY_COUNT}" if row_index % 7 else None


def create_assignment(rng, shift):
    """Returns the replicas of each partition. Each broker leads two, and `shift` selects which."""
    leaders = [NODE_IDS[(partition + shift) % len(NODE_IDS)] for partition in PARTITIONS]
    return [[leader, *rng.sample([node_id for node_id in NODE_IDS if node_id != leader], 2)] for leader in leaders]


class Workload(contextlib.ExitStack):
    """A writer and a stream that run through all faults, and bounded reads that run through one."""

    def __init__(self, cluster, rng):
        super().__init__()
        self.cluster, self.sent_count, self.bounded_reads = cluster, 0, []
        self.is_input_finished = threading.Event()
        for topic in TOPICS:
            cluster.create_topic(topic, create_assignment(rng, 0))
        self.backlog = self.write_backlog(rng)

    def __enter__(self):
        # The commands are killed first, which unblocks the threads.
        self.executor = self.enter_context(ThreadPoolExecutor())
        self.callback(self.is_input_finished.set)
        self.writer = self.enter_context(Writer(self.cluster, LIVE_TOPIC))
        self.stream = self.enter_context(Reader(self.cluster, LIVE_TOPIC, "--follow", startingOffsets="earliest"))
        self.input_task = self.executor.submit(self.send_input)
        return self

    def write_backlog(self, rng):
        rows = [
            {"partition": partition, "value": rng.randbytes(BACKLOG_VALUE_BYTES)}
            for partition in PARTITIONS
            for _ in range(BACKLOG_ROWS_PER_PARTITION)
        ]
        self.cluster.send(BACKLOG_TOPIC, rows)
        return pa.Table.from_pylist(rows)

    def send_input(self):
        while not self.is_input_finished.wait(WRITE_INTERVAL_SECONDS):
            indexes = range(self.sent_count, self.sent_count + ROWS_PER_WRITE)
            self.writer.send_rows([str(index) for index in indexes], [get_key(index) for index in indexes])
            self.sent_count = indexes.stop
        self.writer.close_input()

    def wait_for_progress(self):
        """Waits until the stream has emitted, from every partition, a row that was written after this call."""
        min_index = self.sent_count

        def has_progressed():
            self.writer.assert_running()
            partitions = [self.stream.rows[partition] for partition in PARTITIONS]
            return all(rows and int(rows[-1][2]) >= min_index for rows in partitions)

        self.stream.wait_while_running(has_progressed)

    @contextlib.contextmanager
    def run_bounded_reads(self, inject_fault):
        """Calls `inject_fault` in the middle of one read, and then starts another. The block must end the fault."""
        self.wait_for_progress()
        arguments = ("read", self.cluster.url, "--topic", BACKLOG_TOPIC, "--to", "arrow")
        with Command(*arguments, columns="partition,value", batchRows=50) as backlog_reader:
            batches = pa.ipc.open_stream(backlog_reader.process.stdout)
            first_batch = batches.read_next_batch()
            min_ends = {partition: len(self.stream.rows[partition]) for partition in PARTITIONS}
            starts = {partition: max(end - 100, 0) for partition, end in min_ends.items()}
            inject_fault()
            remaining_batches = self.executor.submit(list, batches)
            with Reader(self.cluster, LIVE_TOPIC, startingOffsets=json.dumps({LIVE_TOPIC: starts})) as live_reader:
                yield
                live_reader.wait_for_exit(0)
            backlog_reader.wait_for_exit(0)
            table = pa.Table.from_batches([first_batch, *remaining_batches.result()])
        # The sort is stable, so this compares the order within each partition.
        assert table.sort_by("partition")["value"].equals(self.backlog["value"])
        self.bounded_reads.append((starts, min_ends, live_reader.rows))
        self.cluster.restore_leaders(TOPICS)

    def finish_and_verify(self):
        self.wait_for_progress()
        self.is_input_finished.set()
        self.input_task.result(TIMEOUT_SECONDS)
        assert f"wrote {self.sent_count} rows" in self.writer.wait_for_exit(0)
        log = self.cluster.read_log(LIVE_TOPIC)
        assert sorted(int(value) for rows in log.values() for _, _, value in rows) == list(range(self.sent_count))
        key_partitions = {}
        for partition, rows in log.items():
            for (_, _, previous), (_, _, value) in itertools.pairwise(rows):
                assert int(previous) < int(value), f"partition {partition} is reordered"
            for _, key, value in rows:
                assert key == get_key(int(value))
                assert key is None or key_partitions.setdefault(key, partition) == partition

        self.stream.wait_while_running(lambda: sum(map(len, self.stream.rows.values())) >= self.sent_count)
        self.stream.process.terminate()
        warnings = [line for line in self.stream.wait_for_exit(0).splitlines() if "warning" in line]
        assert all("is unavailable, and requests are retried" in line for line in warnings), warnings
        assert self.stream.rows == log
        for starts, min_ends, rows in self.bounded_reads:
            for partition, start in starts.items():
                end = max(start + len(rows[partition]), min_ends[partition])
                assert rows[partition] == log[partition][start:end]


def move_leaders(cluster, workload, rng):
    """Gives every partition another leader, by a reassignment and a preferred election."""
    cluster.restore_leaders(TOPICS)
    first_leader = wait_until(lambda: cluster.get_partitions(TOPICS))[LIVE_TOPIC, 0].replicas[0]
    cluster.reorder_replicas(TOPICS, create_assignment(rng, NODE_IDS.index(first_leader) + rng.choice([1, 2])))
    with workload.run_bounded_reads(lambda: cluster.restore_leaders(TOPICS)):
        workload.wait_for_progress()


def pause_broker_briefly(cluster, workload, rng):
    """Stalls a leader for less than its session timeout."""
    node_id = rng.choice(NODE_IDS)
    with workload.run_bounded_reads(lambda: cluster.stop_broker(node_id, signal.SIGSTOP)):
        time.sleep(rng.uniform(0.2, 1))
        cluster.resume_broker(node_id)


def fail_over(cluster, workload, node_id, signal_number):
    """Stops a leader, and requires progress on every partition before it returns to the cluster."""
    with workload.run_bounded_reads(lambda: cluster.stop_broker(node_id, signal_number)):
        cluster.wait_for_partitions(TOPICS, lambda state: state.leader in cluster.available_ids)
        workload.wait_for_progress()
        if signal_number == signal.SIGSTOP:
            cluster.resume_broker(node_id)
        else:
            cluster.restart_broker(node_id)


def pause_broker_until_fenced(cluster, workload, rng):
    fail_over(cluster, workload, rng.choice(NODE_IDS), signal.SIGSTOP)


def kill_broker(cluster, workload, rng):
    fail_over(cluster, workload, rng.choice(NODE_IDS), signal.SIGKILL)


def restart_all_brokers(cluster, workload, rng):
    for node_id in rng.sample(NODE_IDS, len(NODE_IDS)):
        fail_over(cluster, workload, node_id, signal.SIGTERM)


def get_values(rows):
    return [value for _, _, value in rows]


def wait_for_value(readers, value):
    for reader in readers:
        reader.wait_while_running(lambda reader=reader: value in get_values(reader.rows[0]))


def write_until_read(writer, readers, prefix):
    values = [f"{prefix}-{index}" for index in range(10)]
    writer.send_rows(values)
    wait_for_value(readers, values[-1])
    return values


def check_truncation_is_reported(strict_reader, lenient_reader, topic, expected_rows):
    error = strict_reader.wait_for_exit(1)
    assert all(text in error for text in (topic, "truncated", "failOnDataLoss=false")), error
    assert strict_reader.rows[0] == expected_rows
    lenient_reader.wait_while_running(lambda: "truncated" in lenient_reader.read_stderr())
    assert "warning" in lenient_reader.read_stderr()


def elect_unclean_leader(cluster, workload, rng):
    """Loses acknowledged rows of a separate topic. The workload's topics lose two brokers at once, but no row."""
    topic = f"unclean-{rng.getrandbits(32):08x}"
    leader, *followers = replicas = rng.sample(NODE_IDS, len(NODE_IDS))
    cluster.create_topic(topic, [replicas], {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"})
    with contextlib.ExitStack() as stack:

        def start_readers():
            """Returns a reader that fails on data loss, and one that continues."""
            arguments = (cluster, topic, "--follow")
            return [
                stack.enter_context(Reader(*arguments, startingOffsets="earliest", **options))
                for options in ({}, {"failOnDataLoss": "false"})
            ]

        def pause_followers():
            for node_id in followers:
                cluster.stop_broker(node_id, signal.SIGSTOP)

        # The paused readers never see the shorter log, so only the leader epoch shows them the truncation.
        running_readers, paused_readers = start_readers(), start_readers()
        readers = running_readers + paused_readers
        # The new leader has the first rows of the early writer, and no state for the late one.
        early_writer, late_writer = writers = [stack.enter_context(Writer(cluster, topic)) for _ in range(2)]
        kept_values = write_until_read(early_writer, readers, "kept")
        cluster.restore_leaders([topic])

        with workload.run_bounded_reads(pause_followers):
            cluster.wait_for_partitions([topic], lambda state: state.isrs == [leader])
            # A broker responds in order, so a writer's second request shows that its first was acknowledged.
            for index, writer in enumerate([early_writer, late_writer] * 2):
                write_until_read(writer, readers, f"lost-{index}")
            old_log = list(readers[0].rows[0])
            for reader in paused_readers:
                pause_process(reader.process.pid)
            cluster.stop_broker(leader, signal.SIGSTOP)
            for node_id in followers:
                cluster.resume_broker(node_id)
            cluster.wait_for_partitions([topic], lambda state: state.leader in followers)
            cluster.resume_broker(leader)
            cluster.wait_for_partitions([topic], lambda state: len(state.isrs) == len(NODE_IDS))

        check_truncation_is_reported(*running_readers, topic, old_log)
        for writer in writers:
            writer.send_rows(["after-election"])
            writer.close_input()
        for writer in writers:
            assert "unclean leader election" in writer.wait_for_exit(1)

        new_values = [f"new-{index}" for index in range(2 * len(old_log))]
        cluster.send(topic, new_values)
        for reader in paused_readers:
            reader.process.send_signal(signal.SIGCONT)
        check_truncation_is_reported(*paused_readers, topic, old_log)

        new_log = cluster.read_log(topic)[0]
        assert [value for value in get_values(new_log) if value != "after-election"] == kept_values + new_values
        wait_for_value([running_readers[1], paused_readers[1]], new_values[-1])
        assert running_readers[1].rows[0] == old_log + new_log[len(kept_values) :]
        assert paused_readers[1].rows[0] == old_log + new_log[len(old_log) :]
    cluster.delete(topic)


# A fault that starts a JVM has a low weight.
FAULT_WEIGHTS = {
    move_leaders: 40,
    pause_broker_briefly: 20,
    pause_broker_until_fenced: 22,
    kill_broker: 8,
    elect_unclean_leader: 7,
    restart_all_brokers: 3,
}


def select_faults(rng):
    """Returns `FAULTS` faults, with each kind at least once."""
    kinds = list(FAULT_WEIGHTS)
    assert len(kinds) <= FAULTS, f"FAULTS must be at least {len(kinds)}"
    faults = kinds + rng.choices(kinds, list(FAULT_WEIGHTS.values()), k=FAULTS - len(kinds))
    rng.shuffle(faults)
    return faults


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path).run_in_background() as cluster:
        yield cluster


@pytest.mark.slow
def test_faults_lose_and_repeat_nothing_and_truncations_are_reported(cluster):
    rng = random.Random(SEED)
    faults = select_faults(rng)
    with Workload(cluster, rng) as workload:
        for index, fault in enumerate(faults):
            start_time = time.monotonic()
            print(f"fault {index + 1} of {FAULTS}, SEED={SEED}: {fault.__name__}", end="", flush=True)
            fault(cluster, workload, rng)
            print(f", {time.monotonic() - start_time:.1f} s")
        workload.finish_and_verify()
    counts = Counter(fault.__name__ for fault in faults)
    print(f"{workload.sent_count} rows, {2 * len(workload.bounded_reads)} bounded reads, {dict(counts)}")
