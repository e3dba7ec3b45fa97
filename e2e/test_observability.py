"""Logs, metrics, and jobs that outlast outages."""

import contextlib
import datetime
import json
import time

import object_storage_support
import pyarrow.parquet
from harness import Relay, create_record_schema, run
from job_support import METRICS_ADDRESS, Job, fetch_metrics, is_kafka, open_relay
from streams import read_directory_column


def build_follow_arguments(url, topic, directory):
    return ["read", url, "--topic", topic, "--follow", "--checkpoint", directory / "c", "--out", directory / "out"]


def test_metrics_equal_what_was_written_and_each_file_is_logged(kafka, name, tmp_path):
    values = [b'{"id":1}', b'{"id":2,"new":true}', b"malformed", b'{"id":3}']
    kafka.send(kafka.create(name), values)
    schema = json.dumps({"type": "object", "properties": {"id": {"type": "integer"}}})
    arguments = build_follow_arguments(kafka.url, name, tmp_path)
    options = {"valueSchema": schema, "mode": "DROPMALFORMED", "maxFileSeconds": 0}
    with Job(*arguments, "--metrics", METRICS_ADDRESS, "--log-format", "json", **options) as job:
        job.wait_for_log("committed")
        metrics = fetch_metrics()
        job.terminate()
    [file] = (tmp_path / "out").glob("*.parquet")
    assert abs(metrics.pop("last_commit_timestamp_seconds") - time.time()) < 60
    assert metrics == {
        "rows_total": pyarrow.parquet.read_metadata(file).num_rows,
        "bytes_total": sum(map(len, values)),
        "malformed_messages_total": 1,
        "unknown_fields_total": 1,
        "outage_retries_total": 0,
        f'lag{{topic="{name}",partition="0"}}': 0,
    }
    records = [json.loads(line) for line in job.lines]
    assert [record["message"] for record in records][1:] == [f"committed {file}", "dropped 1 malformed message"]
    assert all(datetime.datetime.fromisoformat(record["timestamp"]) and record["level"] == "INFO" for record in records)


def test_log_lines_start_with_their_time_and_verbose_adds_more(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [b"a"])
    arguments = ["read", kafka.url, "--topic", name, "--checkpoint"]
    assert run(*arguments, tmp_path / "quiet").stderr == b""
    timestamp, line = run(*arguments, tmp_path / "verbose", "-v").stderr.decode().splitlines()[-1].split(" ", 1)
    assert datetime.datetime.fromisoformat(timestamp).tzinfo == datetime.UTC
    assert line == "colstream: debug: committed 1 rows"


def test_follow_outlasts_and_logs_an_outage_of_the_broker(broker, name, tmp_path):
    broker.send(broker.create(name), [b"1"])
    timeout = {"kafka.default.api.timeout.ms": 500} if is_kafka(broker) else {"pulsar.client.operationTimeoutMs": 500}
    with contextlib.ExitStack() as stack:
        with open_relay(broker) as (_, url, options):
            job = stack.enter_context(
                Job(*build_follow_arguments(url, name, tmp_path), maxFileSeconds=0, o=options | timeout)
            )
            job.wait_for_log("committed")
        job.wait_for_log("is unavailable")
        broker.send(name, [b"2"])
        job.wait_for_log("outage, retrying", 2)
        with open_relay(broker):
            job.wait_for_log("committed", 2)
            job.terminate()
    assert (job.log.count("is available again"), job.log.count("recovered from the outage")) == (1, 1)
    assert sorted(read_directory_column(tmp_path / "out", "value")) == [b"1", b"2"]


def test_a_copy_outlasts_an_outage_of_its_target(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [b"1"])
    timeouts = ["-O", "kafka.default.api.timeout.ms=1000", "-O", "kafka.delivery.timeout.ms=1000"]
    with contextlib.ExitStack() as stack:
        with open_relay(kafka) as (_, url, _):
            topics = ["--topic", name, "--to-topic", kafka.create(name + "-copy")]
            job = stack.enter_context(
                Job("copy", kafka.url, url, *topics, "--follow", "--checkpoint", tmp_path, "-v", *timeouts)
            )
            job.wait_for_log("committed 1 rows")
        kafka.send(name, [b"2"])
        job.wait_for_log("outage, retrying", 2)
        with open_relay(kafka):
            job.wait_for_log("committed 1 rows", 2)
            job.terminate()
    assert [message.value() for message in kafka.receive(name + "-copy")] == [b"1", b"2"]


def test_follow_outlasts_an_outage_of_the_registry(kafka, registry, name, tmp_path):
    def send(id, schema):
        kafka.send(name, [registry.register(name + "-value", schema)({"id": id})])

    kafka.create(name)
    send(1, create_record_schema([("id", "int")]))
    options = {
        "schema.registry.url": registry.url.replace("18081", "18082"),
        "schema.registry.max.retries": 0,
        "layout": "flat",
    }
    arguments = build_follow_arguments(kafka.url, name, tmp_path)
    with contextlib.ExitStack() as stack:
        with contextlib.closing(Relay(18082, 18081)):
            job = stack.enter_context(Job(*arguments, maxFileSeconds=0, o=options))
            job.wait_for_log("committed")
        send(2, create_record_schema([("id", "long")]))
        job.wait_for_log("outage, retrying", 2)
        with contextlib.closing(Relay(18082, 18081)):
            job.wait_for_log("committed", 2)
    assert sorted(read_directory_column(tmp_path / "out", "id")) == [1, 2]


def test_follow_outlasts_an_outage_of_the_store(kafka, s3, name, tmp_path, monkeypatch):
    kafka.send(kafka.create(name), [b"1"])
    ports, url = (object_storage_support.RELAY_PORT, object_storage_support.PORT), f"s3://lake/{name}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports[0]}")
    arguments = ["read", kafka.url, "--topic", name, "--follow", "--checkpoint", f"{url}/_c", "--out", url]
    with contextlib.ExitStack() as stack:
        with contextlib.closing(Relay(*ports)):
            job = stack.enter_context(Job(*arguments, maxFileSeconds=0))
            job.wait_for_log("committed")
        kafka.send(name, [b"2"])
        job.wait_for_log("outage, retrying")
        with contextlib.closing(Relay(*ports)):
            job.wait_for_log("committed", 2)
            job.terminate()
    assert "recovered from the outage" in job.log
    assert sorted(read_directory_column(s3.download(url, tmp_path), "value")) == [b"1", b"2"]
