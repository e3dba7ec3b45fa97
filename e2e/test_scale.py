"""Long runs and many partitions. `pytest -s` prints the figures."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pytest
from harness import JARS, build_command, run, wait_until
from job_support import METRICS_ADDRESS, Job, fetch_metrics, is_kafka

import colstream

pytestmark = pytest.mark.slow


def run_timed(*arguments, **options):
    start_time = time.perf_counter()
    report = json.loads(run(*arguments, "--to", "json", **options).stdout)
    print(f"{arguments[0]} took {time.perf_counter() - start_time:.2f} s")
    return report


def read_process_status(process):
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
    return int(status["VmRSS"]) // 1000, int(status["Threads"]), len(os.listdir(f"/proc/{process.pid}/fd"))


def test_1000_output_partitions_take_under_500_mb(kafka, name, tmp_path):
    ids = range(1_000_000)
    rows = pa.table({"id": ids, "bucket": [id % 1000 for id in ids], "text": [os.urandom(40).hex() for _ in ids]})
    options = {"layout": "flat", "valueSchema": colstream.wire_schema(rows.schema)}
    colstream.write(pa.concat_tables([rows] * 8), kafka.url, kafka.create(name, 2), **options)
    paths = ["--checkpoint", tmp_path / "c", "--out", tmp_path / "out"]
    command = build_command("read", kafka.url, "--topic", name, *paths, partitionBy="bucket", **options)
    # GNU time forks from a small process. A child of this one would start with this one's peak.
    result = subprocess.run(["/usr/bin/time", "--format=%M", *command], capture_output=True, text=True, check=True)
    peak_megabytes = int(result.stderr.splitlines()[-1]) // 1000
    print(f"the peak is {peak_megabytes} MB")
    assert pyarrow.dataset.dataset(tmp_path / "out").count_rows() == 8 * len(rows)
    assert len(list((tmp_path / "out").glob("bucket=*"))) == 1000
    assert peak_megabytes < 500


def test_a_steady_load_keeps_memory_threads_and_descriptors_flat(kafka, name, tmp_path):
    rows = pa.table({"id": range(2000), "bucket": [id % 10 for id in range(2000)]})
    options = {"layout": "flat", "valueSchema": colstream.wire_schema(rows.schema)}
    sent_count, samples = colstream.write(rows, kafka.url, kafka.create(name, 4), **options), []
    flags = ["--follow", "--checkpoint", tmp_path / "c", "--out", tmp_path / "out", "--metrics", METRICS_ADDRESS]
    with Job("read", kafka.url, "--topic", name, *flags, partitionBy="bucket", maxFileSeconds=10, **options) as job:
        deadline = time.monotonic() + int(os.environ.get("SOAK_SECONDS", "1200"))
        while time.monotonic() < deadline:
            sent_count += colstream.write(rows, kafka.url, name, **options)
            samples.append(read_process_status(job.process))
            # This sets the rate of the load.
            time.sleep(0.2)
        wait_until(lambda: fetch_metrics()["rows_total"] >= sent_count)
        assert fetch_metrics()["rows_total"] == sent_count
        job.terminate()
    assert pyarrow.dataset.dataset(tmp_path / "out").count_rows() == sent_count
    quarter = len(samples) // 4
    early, late = (
        [max(column) for column in zip(*part, strict=True)] for part in (samples[:quarter], samples[-quarter:])
    )
    print(f"{sent_count} rows; MB, threads and descriptors: {early} in the first quarter, {late} in the last")
    assert all(after <= before * 1.2 + 2 for before, after in zip(early, late, strict=True))


def run_kafka_tool(kafka, tool, *arguments):
    command = ["java", "-cp", f"{JARS}/kafka/*", f"org.apache.kafka.tools.{tool}", *arguments]
    return subprocess.check_output([*command, "--bootstrap-server", kafka.url.removeprefix("kafka://")], text=True)


def test_describe_and_lag_agree_with_the_brokers_tools_at_500_partitions(broker, name, tmp_path):
    unbatched = {} if is_kafka(broker) else {"pulsar.producer.batchingEnabled": False}
    rows = {"__key": [str(id) for id in range(20_000)], "value": [b"v"] * 20_000}
    colstream.write(rows, broker.url, broker.create(name, 500), options=unbatched)
    group = {"commitProgress": True, "kafka.group.id": name} if is_kafka(broker) else {"predefinedSubscription": name}
    run("read", broker.url, "--topic", name, "--checkpoint", tmp_path, o=group)
    colstream.write(rows, broker.url, name, options=unbatched)
    message_count = run_timed("describe", broker.url, "--topic", name)["messageCount"]
    assert run_timed("lag", broker.url, "--checkpoint", tmp_path)["lag"] == 20_000
    lag = run_timed("lag", broker.url, "--topic", name, "--group", name)["lag"]
    if is_kafka(broker):
        offsets = run_kafka_tool(broker, "GetOffsetShell", "--topic", name)
        assert message_count == sum(int(line.rpartition(":")[2]) for line in offsets.splitlines())
        table = run_kafka_tool(broker, "consumer.group.ConsumerGroupCommand", "--describe", "--group", name)
        assert lag == sum(int(line.split()[5]) for line in table.splitlines() if line.startswith(name))
    else:
        stats = broker.call_topic_api("GET", name, "/partitioned-stats?perPartition=false")
        assert (message_count, lag) == (stats["msgInCounter"], stats["subscriptions"][name]["msgBacklog"])
