"""Resumes checkpoints and output directories that the first release wrote (see released/README.md)."""

import base64
import json
import re
import shutil

import pulsar as official
import pytest
from confluent_kafka import TopicCollection
from harness import HERE, run

import colstream


class ReleasedJob:
    """A copy of the fixture, pointed at a new topic that has the two messages that it has already read."""

    def __init__(self, kind, broker, topic, directory):
        self.broker, self.topic = broker, broker.create(topic)
        self.checkpoint, self.out = directory / "checkpoint", directory / "out"
        self.options = {"valueFormat": "json"} | ({"layout": "flat"} if kind == "kafka" else {})
        shutil.copytree(HERE / "released" / kind, directory, dirs_exist_ok=True)
        path = self.checkpoint / "checkpoint.json"
        text = path.read_text().replace("released-orders", topic).replace("/srv/orders", str(directory))
        state = json.loads(text)
        [partition] = state["partitions"]
        message_ids = self.send(1, 2)
        # The server assigns topic ids and ledger ids, so the recorded ones cannot be reproduced.
        if kind == "kafka":
            topic_id = broker.admin.describe_topics(TopicCollection([topic]))[topic].result().topic_id
            partition["topicId"] = base64.urlsafe_b64decode(f"{topic_id}==").hex()
        else:
            partition["next"]["message"]["ledger"] = official.MessageId.deserialize(message_ids[-1]).ledger_id()
            broker.call_topic_api("PUT", topic, f"/subscription/{state['holder']}")
        path.write_text(json.dumps(state))

    def send(self, *ids):
        return self.broker.send(self.topic, [json.dumps({"id": id, "price": 10}).encode() for id in ids])

    def resume(self):
        paths = ["--checkpoint", self.checkpoint, "--out", self.out]
        run("read", self.broker.url, "--topic", self.topic, *paths, **self.options)

    def read_ids(self):
        """Reads the directory with the released recipes for pyarrow and DuckDB, and asserts that they agree."""
        blocks = re.findall(r"```python\n(.*?)```", (HERE / "released/examples.md").read_text(), re.DOTALL)
        [code] = [code for code in blocks if "_common_metadata" in code]
        namespace = {}
        exec(code.replace("orders/", f"{self.out}/"), namespace)  # noqa: S102
        ids = sorted(namespace["by_pyarrow"]["id"].to_pylist())
        assert sorted(namespace["by_duckdb"].to_arrow_table()["id"].to_pylist()) == ids
        return ids


@pytest.fixture(params=["kafka", "pulsar"])
def job(request, name, tmp_path):
    return ReleasedJob(request.param, request.getfixturevalue(request.param), name, tmp_path)


def test_a_released_directory_resumes(job):
    released_files = {path: path.read_bytes() for path in job.out.glob("*.parquet")}
    for id in 3, 4:
        job.send(id)
        job.resume()
    assert job.read_ids() == [1, 2, 3, 4]
    assert {path: path.read_bytes() for path in released_files} == released_files


def test_a_file_that_the_release_committed_but_did_not_rename_is_published(job):
    last_file = max(job.out.glob("*.parquet"))
    (job.out / ".staging").mkdir()
    last_file.rename(job.out / ".staging" / f"{last_file.name}.staged")
    job.resume()
    assert job.read_ids() == [1, 2]


def test_a_released_checkpoint_resumes_in_python(job):
    job.send(3)
    options = {"checkpoint": job.checkpoint, "available_now": True, "startingOffsets": "earliest", **job.options}
    with colstream.stream(job.broker.url, job.topic, **options) as stream:
        assert [row["id"] for batch in stream for row in batch.read_all().to_pylist()] == [3]
