"""Runs jobs in the background, and reaches either broker through a relay."""

import contextlib
import subprocess
import threading
import urllib.request

import kafka_support
import pulsar_support
from harness import Relay, build_command, wait_until

METRICS_ADDRESS = "127.0.0.1:19464"


def fetch_metrics():
    with urllib.request.urlopen(f"http://{METRICS_ADDRESS}/metrics") as response:
        samples = [
            line.rsplit(" ", 1) for line in response.read().decode().splitlines() if line.startswith("colstream_")
        ]
    return {name.removeprefix("colstream_"): float(value) for name, value in samples}


def is_kafka(broker):
    return broker.url.startswith("kafka")


@contextlib.contextmanager
def open_relay(broker):
    """Yields a relay, and the URL and the options with which every connection to `broker` goes through it."""
    if is_kafka(broker):
        ports, options = (kafka_support.RELAY, kafka_support.BEHIND_RELAY), {}
    else:
        ports = pulsar_support.RELAY_PORT, pulsar_support.RELAY_TARGET_PORT
        options = {"pulsar.client.listenerName": "cut"}
    with contextlib.closing(Relay(*ports)) as relay:
        yield relay, f"{broker.url.rpartition(':')[0]}:{ports[0]}", options


def send_keyed(broker, topic, pairs):
    """Sends (key, value) pairs of strings, which the official client routes by key."""
    if is_kafka(broker):
        broker.send(topic, [{"key": key, "value": value, "partition": -1} for key, value in pairs])
    else:
        broker.send(topic, [(value, {"partition_key": key}) for key, value in pairs], batching_enabled=True)


class Job(contextlib.AbstractContextManager):
    """A running command, with the lines that it has logged. A write past a file size limit fails instead of killing it."""

    def __init__(self, *arguments, **options):
        command = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *build_command(*arguments, **options)]
        self.process, self.lines = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), []
        self.reader = threading.Thread(target=lambda: self.lines.extend(self.process.stderr))
        self.reader.start()

    @property
    def log(self):
        return "".join(self.lines)

    def wait_for_log(self, text, count=1, timeout_seconds=60):
        # The assertion below shows the log.
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.log.count(text) >= count or not self.reader.is_alive(), timeout_seconds)
        assert self.log.count(text) >= count, self.log

    def wait(self):
        status = self.process.wait(90)
        self.reader.join()
        return status

    def terminate(self):
        self.process.terminate()
        assert self.wait() == 0, self.log

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        self.process.stderr.close()
