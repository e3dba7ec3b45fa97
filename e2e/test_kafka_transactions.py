"""Transactions of the Rust producer under both protocol versions, verified with Confluent's consumer."""

import contextlib
import subprocess
import threading

import pytest
from harness import JARS, TARGET, Server, wait_until
from kafka_peers import fetch_committed_offsets, list_stored_batches
from kafka_support import COMMON_SETTINGS, KAFKA2_PORT, PORT, Kafka


@pytest.fixture(scope="module")
def downgraded_kafka(tmp_path_factory):
    """Kafka 4.4 with `transaction.version` 1, as in a cluster whose features were not upgraded."""
    server = Server("kafka", tmp_path_factory.mktemp("downgraded"), KAFKA2_PORT + 10, *COMMON_SETTINGS)
    with server.run_in_background():
        tool = ["java", "-cp", f"{JARS}/kafka/*", "org.apache.kafka.tools.FeatureCommand"]
        arguments = [
            "--bootstrap-server",
            f"127.0.0.1:{server.port}",
            "downgrade",
            "--feature",
            "transaction.version=1",
        ]
        subprocess.run([*tool, *arguments], check=True, capture_output=True, timeout=120)
        yield Kafka(server)


@pytest.fixture(
    params=["kafka", *(pytest.param(name, marks=pytest.mark.slow) for name in ("kafka2", "downgraded_kafka"))]
)
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def transaction_version(broker):
    return 2 if broker.server.port == PORT else 1


class Shell:
    """The example `transaction_shell`."""

    def __init__(self, process):
        self.process = process

    def call(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def run(self, *commands):
        for command in commands:
            assert self.call(command) == "ok", command


@contextlib.contextmanager
def start_shell(broker, transactional_id, *arguments):
    """Yields a shell that has connected. It is killed after 60 seconds."""
    command = [TARGET / "examples/transaction_shell", broker.config["bootstrap.servers"], transactional_id, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            shell = Shell(process)
            shell.run("flush")
            yield shell
        finally:
            watchdog.cancel()
            process.kill()


def receive_values(broker, topic, isolation_level="read_committed"):
    messages = broker.receive(topic, **{"isolation.level": isolation_level})
    return [message.value().decode() for message in sorted(messages, key=lambda message: message.partition())]


def wait_for_committed_values(broker, topic, expected_values):
    """The coordinator writes the markers after it has responded, so the last value may be visible only later."""
    wait_until(lambda: expected_values[-1] in receive_values(broker, topic))
    assert receive_values(broker, topic) == expected_values


def test_commits_and_aborts_alternate_across_topics(broker, transaction_version, name):
    first, second = broker.create(name + "-a", 2), broker.create(name + "-b")
    with start_shell(broker, name) as shell:
        for value, end in ("1", "commit"), ("2", "abort"), ("3", "abort"), ("4", "commit"), ("5", "commit"):
            sends = [f"send {first} 0 {value}", f"send {first} 1 {value}b", f"send {second} 0 {value}"]
            shell.run(*sends, "flush")
            assert value in receive_values(broker, second, "read_uncommitted")
            assert value not in receive_values(broker, second)
            shell.run(end)
    wait_for_committed_values(broker, second, ["1", "4", "5"])
    wait_until(lambda: len(receive_values(broker, first)) >= 6)
    assert receive_values(broker, first) == ["1", "4", "5", "1b", "4b", "5b"]
    # Only version 2 of the protocol has an epoch for each transaction.
    epochs = [batch.producer_epoch for batch in list_stored_batches(broker, second)]
    assert epochs == ([0, 1, 2, 3, 4] if transaction_version == 2 else [0] * 5)


def test_consecutive_transactions_need_no_flush_or_delay(broker, name):
    broker.create(name)
    with start_shell(broker, name) as shell:
        for index in range(30):
            shell.run(f"send {name} 0 {index}", "abort" if index % 3 == 1 else "commit")
    wait_for_committed_values(broker, name, [str(index) for index in range(30) if index % 3 != 1])


def test_empty_transactions_are_allowed(broker, name):
    broker.create(name)
    with start_shell(broker, name) as shell:
        shell.run("commit", "abort", "commit", f"send {name} 0 1", "commit", "abort", "commit", "commit")
        shell.run(f"send {name} 0 2", "commit")
    wait_for_committed_values(broker, name, ["1", "2"])


def test_offsets_are_committed_and_aborted_with_their_transaction(broker, name):
    broker.create(name, 2)
    with start_shell(broker, name) as shell:
        shell.run(f"send {name} 0 1", f"offset {name} {name} 0 10", "flush")
        assert fetch_committed_offsets(broker, name) == {}
        shell.run("commit")
        wait_until(lambda: fetch_committed_offsets(broker, name) == {(name, 0): 10})
        shell.run(f"offset {name} {name} 0 20", f"send {name} 0 2", "flush", "abort")
        # This transaction has no records.
        shell.run(f"offset {name} {name} 1 30", "commit")
    wait_until(lambda: (name, 1) in fetch_committed_offsets(broker, name))
    assert fetch_committed_offsets(broker, name) == {(name, 0): 10, (name, 1): 30}
    assert receive_values(broker, name) == ["1"]


@pytest.mark.parametrize("next_step", ["commit", "send", "send to a new partition", "offset"])
def test_a_second_producer_fences_the_first(broker, name, next_step):
    broker.create(name, 2)
    with start_shell(broker, name) as first:
        first.run(f"send {name} 0 1", "commit", f"send {name} 0 2", "flush")
        with start_shell(broker, name) as second:
            if next_step.startswith("send"):
                first.run(f"send {name} {int(next_step != 'send')} 3")
            elif next_step == "offset":
                assert first.call(f"offset {name} {name} 0 10").startswith("Fenced: ")
            # A partition's leader cannot tell fencing from a timeout, so only the abort is certain to report it.
            assert "a newer producer" in first.call("commit")
            for command in "abort", f"send {name} 0 3", "commit":
                assert first.call(command).startswith("Fenced: "), command
            second.run(f"send {name} 0 4", "commit")
    wait_for_committed_values(broker, name, ["1", "4"])
    assert fetch_committed_offsets(broker, name) == {}


@pytest.mark.parametrize("sends_again", [False, True])
def test_a_timed_out_transaction_cannot_be_committed(broker, transaction_version, name, sends_again):
    broker.create(name)
    with start_shell(broker, name, "500") as shell:
        shell.run(f"send {name} 0 1", "flush")
        # The open transaction hides this record until the coordinator aborts it.
        broker.send(name, ["plain"])
        wait_for_committed_values(broker, name, ["plain"])
        if sends_again:
            shell.run(f"send {name} 0 2")
        assert "timed out" in shell.call("commit")
        if transaction_version == 2:
            shell.run("abort", f"send {name} 0 3", "abort")
        else:
            assert shell.call("abort").startswith("Fenced: ")
    with start_shell(broker, name) as shell:
        shell.run(f"send {name} 0 4", "commit")
    wait_for_committed_values(broker, name, ["plain", "4"])


def test_an_abort_clears_the_error_of_a_rejected_record(broker, name):
    broker.create(name, **{"max.message.bytes": "1000"})
    with start_shell(broker, name) as shell:
        # The rejected record is the transaction's first, and then follows one that is stored.
        for preceding_commands in [], [f"send {name} 0 aborted", "flush"]:
            shell.run(*preceding_commands, f"send {name} 0 {'x' * 2000}")
            assert shell.call("commit").startswith("RejectedRecord: ")
            shell.run("abort", f"send {name} 0 {len(preceding_commands)}", "commit")
    wait_for_committed_values(broker, name, ["0", "2"])
