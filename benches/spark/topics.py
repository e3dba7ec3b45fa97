"""Creates, fills and deletes the benchmark's topics."""

import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from confluent_kafka.admin import AdminClient, NewTopic
from datasets import PARTITION_COUNT


class Topics(ABC):
    #: A metadata column, which is read to count the rows.
    counted_column: str

    def __init__(self, url: str, programs: Path) -> None:
        self.url = url
        self.command = programs / "colstream"

    @abstractmethod
    def has_topic(self, topic: str) -> bool: ...

    @abstractmethod
    def create_topic(self, topic: str) -> None: ...

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    def count_messages(self, topic: str) -> int:
        line = [self.command, "read", self.url, "--topic", topic, "--columns", self.counted_column, "--to", "arrow"]
        with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
            return sum(len(batch) for batch in pa.ipc.open_stream(process.stdout))

    def ensure_filled(self, topic: str, message_count: int, generate_tables: Callable[[], Iterable[pa.Table]]) -> str:
        """Writes the tables to a new `topic`, unless it already has `message_count` messages."""
        if self.has_topic(topic):
            if self.count_messages(topic) == message_count:
                return topic
            self.delete_topic(topic)
        self.create_topic(topic)
        for table in generate_tables():
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, table.schema) as writer:
                writer.write_table(table, max_chunksize=8192)
            line = [self.command, "write", self.url, "-", "--topic", topic]
            result = subprocess.run(line, input=memoryview(stream.getvalue()), stderr=subprocess.PIPE, check=False)
            if result.returncode:
                sys.exit(result.stderr.decode())
        return topic

    @contextmanager
    def create_temporary_topic(self) -> Iterator[str]:
        topic = f"colstream-bench-{uuid.uuid4().hex}"
        self.create_topic(topic)
        try:
            yield topic
        finally:
            self.delete_topic(topic)


class KafkaTopics(Topics):
    counted_column = "offset"

    def __init__(self, hosts: str, programs: Path) -> None:
        super().__init__(f"kafka://{hosts}", programs)
        self.admin = AdminClient({"bootstrap.servers": hosts})

    def has_topic(self, topic: str) -> bool:
        return topic in self.admin.list_topics(timeout=30).topics

    def create_topic(self, topic: str) -> None:
        self.admin.create_topics([NewTopic(topic, PARTITION_COUNT)])[topic].result()
        while not self.has_topic(topic):
            time.sleep(0.01)

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()


class PulsarTopics(Topics):
    counted_column = "__publishTime"

    def __init__(self, url: str, admin_url: str, programs: Path) -> None:
        super().__init__(url, programs)
        self.admin_url = admin_url

    def call_partitions_api(self, method: str, topic: str, query: str = "", body: bytes | None = None) -> None:
        url = f"{self.admin_url}/admin/v2/persistent/public/default/{topic}/partitions{query}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"}, method=method)
        urllib.request.urlopen(request).close()

    def has_topic(self, topic: str) -> bool:
        try:
            self.call_partitions_api("GET", topic)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return False
        return True

    def create_topic(self, topic: str) -> None:
        self.call_partitions_api("PUT", topic, body=str(PARTITION_COUNT).encode())

    def delete_topic(self, topic: str) -> None:
        self.call_partitions_api("DELETE", topic, "?force=true")
