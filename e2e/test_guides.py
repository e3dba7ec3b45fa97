"""Runs the commands of the tutorial and the guides, with only addresses and names replaced."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
import time
from pathlib import Path

import pyarrow.dataset
from confluent_kafka import Consumer, TopicPartition
from harness import create_record_schema, run, wait_until
from job_support import METRICS_ADDRESS, Job, fetch_metrics
from kafka_support import SASL_TLS, avro
from streams import read_directory_column
from test_manual import ROOT, find_code_blocks, parse_table, read_source, run_in

SCHEMA = create_record_schema([("customer", "string"), ("status", "string")])
ORDERS = [("customer-7", "NEW"), ("customer-8", "NEW"), ("customer-7", "PAID")]


def load_guide(page, kafka, registry, name):
    text = (ROOT / "docs" / page).read_text()
    replacements = {
        "kafka://localhost:9092": kafka.url,
        "http://localhost:8081": registry.url,
        "127.0.0.1:9464": METRICS_ADDRESS,
        "orders": name,
        "billing": name,
        "2027-01-08": time.strftime("%Y-%m-%d", time.gmtime(time.time() - 3600)),
    }
    return re.sub("|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], text)


def run_commands(text, directory):
    return [run_in(directory, shlex.split(line)[1:]) for line in "".join(find_code_blocks(text, "sh")).splitlines()]


def send_orders(kafka, registry, name):
    frame, timestamp = registry.register(name + "-value", SCHEMA), int(time.time() * 1000)
    values = [frame(avro(SCHEMA, {"customer": customer, "status": status})) for customer, status in ORDERS]
    messages = [
        {"key": key, "value": value, "timestamp": timestamp} for (key, _), value in zip(ORDERS, values, strict=True)
    ]
    kafka.send(kafka.create(name), messages)


def select_cells(output, *columns):
    return [tuple(row[column] for column in columns) for row in parse_table(output)]


def test_the_on_call_guide(kafka, registry, name, tmp_path):
    send_orders(kafka, registry, name)
    run("read", kafka.url, "--topic", name, "--checkpoint", tmp_path / f"{name}.checkpoint", "--limit", 1)
    with contextlib.closing(Consumer({**kafka.config, "group.id": name})) as consumer:
        consumer.commit(offsets=[TopicPartition(name, 0, 2)], asynchronous=False)
    text = load_guide("on-call.md", kafka, registry, name)
    (tmp_path / "client.properties").write_text(find_code_blocks(text, "properties")[0])
    topics, description, last, by_key, by_field, by_offset, counts, count, *lags = run_commands(text, tmp_path)
    assert re.search(rf"\| {name} +\| 1 +\| ~3 ", topics)
    assert "+ status: string" in description
    assert select_cells(last, "__key", "status") == ORDERS
    assert select_cells(by_key, "customer", "status") == select_cells(by_field, "customer", "status") == ORDERS[::2]
    assert select_cells(by_offset, "customer", "status") == ORDERS[2:]
    assert (select_cells(counts, "status", "n"), count) == ([("NEW", "2"), ("PAID", "1")], "3\n")
    assert [re.findall(r"Total lag in messages: (.*)", lag) for lag in lags] == [["2"], ["1"]]


def test_the_deployment_guide(kafka, registry, s3, name, tmp_path):
    send_orders(kafka, registry, name)
    kafka.send(name, [b"malformed"])
    text = load_guide("deployment.md", kafka, registry, name)
    (tmp_path / "client.properties").write_text(f"schema.registry.url={registry.url}\n")
    [command] = re.findall(r"ExecStart=(.*)", text.replace("\\\n", "").replace("%d", str(tmp_path)))
    with Job(*command.split()[1:], maxFileSeconds=0) as job:
        job.wait_for_log("committed")
        wait_until(lambda: fetch_metrics()["rows_total"] == len(ORDERS))
        job.terminate()
    assert all(json.loads(line)["level"] for line in job.lines)
    s3.download(f"s3://lake/{name}", tmp_path / "out")
    table = pyarrow.dataset.dataset(tmp_path / "out", partitioning="hive").to_table()
    assert (table["status"].to_pylist(), table.column_names[-1]) == (["NEW", "NEW", "PAID"], "eventTime_day")
    assert [message.value() for message in kafka.receive(name + "-dead")] == [b"malformed"]


def test_the_dead_letter_guide(kafka, registry, name, tmp_path):
    send_orders(kafka, registry, name)
    kafka.send(name, [b"malformed"])
    text = load_guide("dead-letters.md", kafka, registry, name)
    _, letters, _ = run_commands(text, tmp_path)
    assert "deadLetter.reason" in letters
    assert read_directory_column(tmp_path / name, "status") == ["NEW", "NEW", "PAID"]
    run_commands(text[text.index("## Replay") :], tmp_path)
    replayed = kafka.receive(name, **{"isolation.level": "read_committed"})[4:]
    assert [message.value() for message in replayed] == [b"malformed"]


def test_the_tutorial(kafka, name, tmp_path, monkeypatch, capsys):
    text = (ROOT / "docs/tutorial.md").read_text().replace("kafka://localhost:9092", kafka.url)
    text = text.replace("--topic orders", f"--topic {name}").replace('"orders"', f'"{name}"')
    # The fixture has started the broker with the tutorial's script.
    start, *_, stop = find_code_blocks(text, "sh")
    assert [ROOT / start.split()[0], start.split()[1]] == kafka.server.arguments[:2]
    assert f"{start.split()[2]}/pid" in stop
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = text.replace(start, "").replace(stop, "")
    _, table, _, lag = run_commands(commands, tmp_path)
    assert [table] == find_code_blocks(text, "text")
    assert "Total lag in messages: 0" in lag
    assert read_directory_column(tmp_path / "target/orders", "id") == [1001, 1002, 1003]
    [code] = find_code_blocks(text, "python")
    monkeypatch.chdir(tmp_path)
    Path("query.py").write_text(code)
    runpy.run_path("query.py")
    assert code.endswith(f"# {capsys.readouterr().out}")


def test_the_schema_drift_guide(kafka, registry, name, tmp_path):
    send_orders(kafka, registry, name)
    second = create_record_schema([("customer", "string"), ("status", "string"), ("note", ["null", "string"], None)])
    kafka.send(name, [registry.register(name + "-value", second)({"customer": "c", "status": "NEW", "note": "gift"})])
    text = load_guide("schema-drift.md", kafka, registry, name)
    (tmp_path / "client.properties").write_text(find_code_blocks(text, "properties")[0])
    description, merged, fixed = run_commands(text, tmp_path)
    assert "+ note: string" in description
    assert [json.loads(line)["note"] for line in merged.splitlines()] == [None, None, None, "gift"]
    assert ["note" in json.loads(line) for line in fixed.splitlines()] == [False] * 4


def test_the_troubleshooting_guide(kafka, registry, name, tmp_path):
    send_orders(kafka, registry, name)
    kafka.send(name, [b"malformed"])
    text = load_guide("troubleshooting.md", kafka, registry, name)
    topics, raw, permissive = run_commands(text, tmp_path)
    assert name in topics.splitlines()
    assert select_cells(raw, "value")[-1] == ("malformed",)
    assert [json.loads(line)["__error"] is None for line in permissive.splitlines()] == [True, True, True, False]
    code = read_source("*/src/**/*.rs", "clients/*/src/**/*.rs")
    excerpts = re.findall(r"^\| `([^`]+)` \|", text, re.MULTILINE)
    assert len(excerpts) == 8
    assert [excerpt for excerpt in excerpts if excerpt not in code] == []


def test_the_confluent_cloud_login(kafka, registry, tls, name, tmp_path, monkeypatch):
    send_orders(kafka, registry, name)
    text = (ROOT / "docs/logins.md").read_text()
    replacements = {
        "kafka://localhost:9092": f"kafka://127.0.0.1:{SASL_TLS}",
        "orders": name,
        "CLUSTER_KEY": "alice",
        "CLUSTER_SECRET": "secret",
        "https://REGISTRY_HOST": registry.tls_url,
    }
    for old, new in replacements.items():
        text = text.replace(old, new)
    (tmp_path / "client.properties").write_text(find_code_blocks(text, "properties")[0])
    # The cloud's certificates are among the system's roots.
    monkeypatch.setenv("SSL_CERT_FILE", str(tls / "ca.pem"))
    [table] = run_commands(text, tmp_path)
    assert [json.loads(value)["status"] for (value,) in select_cells(table, "value")] == ["NEW", "NEW", "PAID"]
