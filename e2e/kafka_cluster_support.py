"""A Kafka cluster of three brokers and one controller, and commands that keep running while it has faults."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
from confluent_kafka import ElectionType, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from harness import Server, build_command, wait_until
from kafka_support import Kafka

CONTROLLER_PORT = 19790
NODE_IDS = (1, 2, 3)
TIMEOUT_SECONDS = 120
JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms192m -XX:-UsePerfData "
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
)
SETTINGS = (
    f"controller.quorum.voters=0@127.0.0.1:{CONTROLLER_PORT}",
    "min.insync.replicas=2",
    "offsets.topic.replication.factor=3",
    "auto.create.topics.enable=false",
    "auto.leader.rebalance.enable=false",
    "broker.heartbeat.interval.ms=250",
    "broker.session.timeout.ms=2000",
    "replica.lag.time.max.ms=3000",
    "replica.fetch.backoff.ms=100",
    "log.cleaner.dedupe.buffer.size=2097152",
    "num.network.threads=1",
    "num.io.threads=2",
)


def create_server(directory, node_id, role, listener):
    port = CONTROLLER_PORT + node_id
    settings = (f"node.id={node_id}", f"process.roles={role}", f"listeners={listener}://127.0.0.1:{port}", *SETTINGS)
    return Server("kafka", directory / f"node-{node_id}", port, *settings, JAVA_TOOL_OPTIONS=JAVA_OPTIONS)


def pause_process(pid):
    """Sends SIGSTOP, and waits until every thread has stopped."""

    def is_stopped():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return all("\nState:\tT" in path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))

    os.kill(pid, signal.SIGSTOP)
    wait_until(is_stopped)


def encode_reassignment(assignments):
    """Returns an AlterPartitionReassignments request, which confluent-kafka lacks. Every length must be below 127."""

    def encode_array(items):
        return bytes([len(items) + 1]) + b"".join(items)

    def encode_partition(index, replicas):
        return struct.pack(">i", index) + encode_array([struct.pack(">i", node_id) for node_id in replicas]) + b"\0"

    def encode_topic(name, assignment):
        partitions = [encode_partition(index, replicas) for index, replicas in enumerate(assignment)]
        return bytes([len(name) + 1]) + name.encode() + encode_array(partitions) + b"\0"

    api_key, version, correlation_id, null_client_id = 45, 0, 0, -1
    header = struct.pack(">hhih", api_key, version, correlation_id, null_client_id) + b"\0"
    topics = encode_array([encode_topic(name, assignment) for name, assignment in assignments.items()])
    request = header + struct.pack(">i", TIMEOUT_SECONDS * 1000) + topics + b"\0"
    return struct.pack(">i", len(request)) + request


class Cluster(Kafka):
    """Controls the servers, and observes them through confluent-kafka."""

    def __init__(self, directory):
        self.controller = create_server(directory, 0, "controller", "CONTROLLER")
        self.brokers = {node_id: create_server(directory, node_id, "broker", "PLAINTEXT") for node_id in NODE_IDS}
        self.available_ids = set(NODE_IDS)
        self.url = f"kafka://{self.format_addresses()}"

    @contextlib.contextmanager
    def run_in_background(self):
        servers = [self.controller, *self.brokers.values()]
        try:
            with ThreadPoolExecutor() as executor:
                list(executor.map(Server.start, servers))
            self.reconnect()
            wait_until(lambda: self.call_admin(lambda: len(self.admin.list_topics(timeout=2).brokers) == 3), 60)
            yield self
        finally:
            self.admin = None
            for server in servers:
                server.kill()

    def format_addresses(self):
        return ",".join(f"127.0.0.1:{self.brokers[node_id].port}" for node_id in sorted(self.available_ids))

    def reconnect(self):
        """Replaces the admin client, which may be waiting for a paused broker."""
        self.config = {"bootstrap.servers": self.format_addresses(), "log_level": 0}
        self.admin = AdminClient(self.config)

    def call_admin(self, call):
        """Returns the result of `call`, or None if it failed."""
        try:
            return call()
        except KafkaException:
            self.reconnect()
            return None

    def stop_broker(self, node_id, signal_number):
        """Sends SIGSTOP, SIGTERM or SIGKILL, and does not wait for an exit."""
        pid = self.brokers[node_id].get_pid()
        if signal_number == signal.SIGSTOP:
            pause_process(pid)
        else:
            os.kill(pid, signal_number)
        self.available_ids.remove(node_id)
        self.reconnect()

    def resume_broker(self, node_id):
        os.kill(self.brokers[node_id].get_pid(), signal.SIGCONT)
        self.available_ids.add(node_id)
        self.reconnect()

    def restart_broker(self, node_id):
        broker = self.brokers[node_id]
        wait_until(lambda: not broker.get_pid(), TIMEOUT_SECONDS)
        # The archive halves the CPU time of a start. A first start would fill it with the storage formatter's classes.
        archive_options = f"-XX:+AutoCreateSharedArchive -XX:SharedArchiveFile={broker.directory.parent}/classes.jsa"
        broker.environment["JAVA_TOOL_OPTIONS"] = f"{JAVA_OPTIONS} {archive_options}"
        broker.start()
        self.available_ids.add(node_id)
        self.reconnect()

    def create_topic(self, topic, assignment, config=None):
        request = NewTopic(topic, len(assignment), replica_assignment=assignment, config=config or {})
        self.admin.create_topics([request])[topic].result()
        self.restore_leaders([topic])

    def get_partitions(self, topics):
        """Returns the metadata of each topic and partition index, or None unless a broker has all of `topics`."""
        metadata = self.call_admin(lambda: self.admin.list_topics(timeout=1).topics)
        if not metadata or not all(topic in metadata and metadata[topic].partitions for topic in topics):
            return None
        return {(topic, index): state for topic in topics for index, state in metadata[topic].partitions.items()}

    def wait_for_partitions(self, topics, predicate):
        """Waits until `predicate` is true for the metadata of every partition of `topics`."""

        def is_satisfied():
            partitions = self.get_partitions(topics)
            return partitions and all(map(predicate, partitions.values()))

        wait_until(is_satisfied, TIMEOUT_SECONDS)

    def restore_leaders(self, topics):
        """Waits until all replicas of `topics` are in sync, and elects the first replica of each partition."""

        def is_restored():
            partitions = self.get_partitions(topics)
            if not partitions or any(len(state.isrs) < len(NODE_IDS) for state in partitions.values()):
                return False
            moves = [TopicPartition(*key) for key, state in partitions.items() if state.leader != state.replicas[0]]
            if moves:
                self.call_admin(lambda: self.admin.elect_leaders(ElectionType.PREFERRED, moves).result())
            return not moves

        wait_until(is_restored, TIMEOUT_SECONDS)

    def reorder_replicas(self, topics, assignment):
        """Changes the preferred leaders of `topics`, which starts no election."""
        with socket.create_connection(("127.0.0.1", self.controller.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(encode_reassignment(dict.fromkeys(topics, assignment)))
            assert connection.recv(1 << 16)
        self.wait_for_partitions(topics, lambda state: state.replicas == assignment[state.id])

    def read_log(self, topic):
        """Returns the offset, the key and the value of the messages of each partition."""
        log = defaultdict(list)
        for message in self.receive(topic):
            assert not message.error()
            key = message.key() and message.key().decode()
            log[message.partition()].append((message.offset(), key, message.value().decode()))
        return log


class Command(contextlib.AbstractContextManager):
    """A running command, whose standard error can be read at any time."""

    def __init__(self, *arguments, **options):
        self.stderr = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            build_command(*arguments, **options), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.stderr
        )

    def read_stderr(self):
        return Path(self.stderr.name).read_text()

    def assert_running(self):
        assert self.process.poll() is None, self.read_stderr()

    def wait_for_exit(self, expected_status):
        assert self.process.wait(TIMEOUT_SECONDS) == expected_status, self.read_stderr()
        return self.read_stderr()

    def __exit__(self, exception_type, *_):
        self.process.kill()
        self.process.wait()
        if exception_type:
            print(" ".join(self.process.args[1:]), self.read_stderr()[-3000:], sep="\n")
        for file in self.process.stdin, self.process.stdout, self.stderr:
            with contextlib.suppress(BrokenPipeError):
                file.close()


class Writer(Command):
    """`colstream write`, reading an Arrow stream from standard input."""

    SCHEMA = pa.schema({"key": pa.string(), "value": pa.string()})

    def __init__(self, cluster, topic):
        super().__init__("write", cluster.url, "-", "--topic", topic)
        self.stream = pa.ipc.new_stream(self.process.stdin, self.SCHEMA)

    def send_rows(self, values, keys=None):
        self.stream.write_batch(pa.record_batch([keys or [None] * len(values), values], schema=self.SCHEMA))
        self.process.stdin.flush()

    def close_input(self):
        with contextlib.suppress(BrokenPipeError):
            self.stream.close()
            self.process.stdin.close()


class Reader(Command):
    """`colstream read`. A thread collects its output in `rows`, in the form of `Cluster.read_log`."""

    def __init__(self, cluster, topic, *arguments, **options):
        options |= {"keyFormat": "string", "valueFormat": "string", "columns": "partition,offset,key,value"}
        super().__init__("read", cluster.url, "--topic", topic, "--to", "jsonl", *arguments, **options)
        self.rows = defaultdict(list)
        self.collector = threading.Thread(target=self.collect_rows)
        self.collector.start()

    def collect_rows(self):
        for row in map(json.loads, self.process.stdout):
            self.rows[row["partition"]].append((row["offset"], row.get("key"), row["value"]))

    def wait_while_running(self, condition):
        wait_until(lambda: condition() or self.assert_running(), TIMEOUT_SECONDS)

    def wait_for_exit(self, expected_status):
        stderr = super().wait_for_exit(expected_status)
        self.collector.join()
        return stderr

    def __exit__(self, *exception):
        self.process.kill()
        self.collector.join()
        super().__exit__(*exception)
