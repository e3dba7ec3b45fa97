"""`describe`, `lag`, `topics`, and the flags that find messages."""

import datetime
import subprocess

import pulsar as official
import pytest
from confluent_kafka import Consumer, TopicPartition
from harness import create_record_schema, get_column, read, run, run_failing, run_json, run_jsonl, wait_until
from job_support import Job, is_kafka, send_keyed
from kafka_support import SASL
from pulsar_support import to_full_name

import colstream

V1 = create_record_schema([("id", "int"), ("old", "string")])
V2 = create_record_schema([("id", "long"), ("city", ["null", "string"], None)])


def test_describe_counts_kafka_messages_and_not_offsets(kafka, name):
    producer = kafka.producer(**{"transactional.id": kafka.create(name, 2)})
    producer.init_transactions()
    for end in producer.commit_transaction, producer.abort_transaction, producer.commit_transaction:
        producer.begin_transaction()
        kafka.send(name, [{"value": b'{"a":1}', "timestamp": millis} for millis in (3000, 1000, 2000)], producer)
        end()
    kafka.send(name, [{"value": b"{}", "partition": 1, "timestamp": 500}] * 3)
    wait_until(lambda: len(kafka.receive(name)) == 9)
    kafka.delete_before(name, 1)
    description = run_json("describe", kafka.url, "--topic", name)
    assert description == colstream.describe(kafka.url, name)
    expected = {
        "messageCount": 8,
        "isEstimate": False,
        "entryCount": 14,
        "format": "json",
        "firstTime": "1970-01-01T00:00:00.500Z",
    }
    assert {key: description[key] for key in expected} == expected
    consumer = Consumer({**kafka.config, "group.id": name})
    watermarks = [consumer.get_watermark_offsets(TopicPartition(name, index)) for index in range(2)]
    assert [(report["start"], report["end"]) for report in description["partitions"]] == watermarks
    log_files = kafka.server.directory.glob(f"data/{name}-*/*.log")
    assert description["byteCount"] == sum(file.stat().st_size for file in log_files)


def test_describe_counts_pulsar_messages_in_batches_chunks_and_ledgers(pulsar, name):
    pulsar.create(name, 3)
    first = name + "-partition-0"
    pulsar.send(first, [b"a"] * 7, batching_enabled=True)
    pulsar.call_topic_api("PUT", first, "/unload")
    pulsar.send(first, [b"x" * 6_000_000, b"b"], chunking_enabled=True)
    pulsar.send(name + "-partition-1", [b"c"])
    description = run_json("describe", pulsar.url, "--topic", name)
    assert (description["messageCount"], description["isEstimate"], description["format"]) == (10, False, "string")
    stats = pulsar.call_topic_api("GET", first, "/internalStats")
    report = description["partitions"][0]
    assert (report["entryCount"], report["end"], report["byteCount"]) == (
        stats["numberOfEntries"],
        stats["lastConfirmedEntry"],
        stats["totalSize"],
    )
    last_millis = pulsar.receive(name + "-partition-1")[0].publish_timestamp()
    assert round(datetime.datetime.fromisoformat(description["lastTime"]).timestamp() * 1000) == last_millis
    assert wait_until(lambda: pulsar.list_subscriptions(first) == [])


def test_a_large_count_is_marked_as_an_estimate(broker, name):
    colstream.write({"value": [b"x" * 1000] * 50_000}, broker.url, broker.create(name))
    description = run_json("describe", broker.url, "--topic", name)
    assert description["isEstimate"]
    assert description["messageCount"] == pytest.approx(50_000, rel=0.05)
    assert description["firstTime"] <= description["lastTime"]
    assert f"~{description['messageCount']}" in run("describe", broker.url, "--topic", name).stdout.decode()
    assert run("read", broker.url, "--topic", name, "--count").stdout == b"50000\n"


def test_describe_shows_how_schema_versions_differ(broker, registry, name):
    topic, options = (broker.create(name), registry.o) if is_kafka(broker) else (broker.create_namespace(name), {})
    for schema, row in (V1, {"id": 1, "old": "a"}), (V2, {"id": 2}):
        broker.send(topic, [registry.register(name + "-value", schema)(row)]) if is_kafka(broker) else broker.send(
            topic, [row], schema
        )
    description = run_json("describe", broker.url, "--topic", topic, o=options)
    assert description["format"] == "avro"
    assert [
        (version["added"], version["removed"], version["changed"]) for version in description["schemaVersions"]
    ] == [
        (["id: integer", "old: string"], [], []),
        (["city: string?"], ["old: string"], ["id: integer -> long"]),
    ]
    assert "  - old: string\n" in run("describe", broker.url, "--topic", topic, o=options).stdout.decode()


def test_topics_has_partition_counts_and_sizes(kafka, pulsar, name):
    kafka.send(kafka.create(name, 3), [b"abc"] * 2)
    [report] = [report for report in run_json("topics", kafka.url) if report["topic"] == name]
    assert (report["partitionCount"], report["messageCount"], report["byteCount"] > 6) == (3, 2, True)
    pulsar.send(pulsar.create(pulsar.create_namespace(name), 2), [b"abc"])
    table = run("topics", pulsar.url, "--to", "table", topicsPattern=f"public/{name}/.*").stdout.decode()
    assert [cell.strip() for cell in table.splitlines()[3].split("|")[1:4]] == [
        f"persistent://public/{name}/t",
        "2",
        "1",
    ]


def test_the_lag_of_a_running_jobs_checkpoint_is_in_messages(broker, name, tmp_path):
    send_keyed(broker, broker.create(name, 2), [(f"k{n}", "v") for n in range(20)])
    run("read", broker.url, "--topic", name, "--checkpoint", tmp_path, "--limit", 3)
    with colstream.stream(broker.url, name, checkpoint=tmp_path):
        report = run_json("lag", broker.url, "--checkpoint", tmp_path)
        assert (report["lag"], report["isEstimate"], report) == (17, False, colstream.lag(broker.url, tmp_path))
    with Job("read", broker.url, "--topic", name, "--checkpoint", tmp_path, "--follow"):
        wait_until(lambda: b"Total lag in messages: 0\n" in run("lag", broker.url, "--checkpoint", tmp_path).stdout)
    assert "has no positions" in run_failing("lag", broker.url, "--checkpoint", tmp_path / "missing")
    assert not (tmp_path / "missing").exists()


def test_the_lag_of_a_kafka_group_and_of_sparks_checkpoint(kafka, name, tmp_path):
    kafka.send(kafka.create(name, 3), [{"value": b"v", "partition": index % 3} for index in range(30)])
    consumer = Consumer({**kafka.config, "group.id": name})
    consumer.commit(offsets=[TopicPartition(name, 0, 4), TopicPartition(name, 1, 10)], asynchronous=False)
    for log, text in ("offsets", f'v1\n{{}}\n{{"{name}":{{"0":4,"1":10}}}}'), ("commits", "v1\n{}"):
        (tmp_path / log).mkdir()
        (tmp_path / log / "0").write_text(text)
    for arguments in ["--group", name], ["--checkpoint", tmp_path]:
        report = run_json("lag", kafka.url, *arguments)
        assert [(entry["partition"], entry["messageCount"]) for entry in report["partitions"]] == [(0, 6), (1, 0)]
        assert (report["lag"], report["untrackedPartitions"]) == (6, [{"topic": name, "partition": 2}])
    assert "has no position" in run_failing("lag", kafka.url, "--group", name + "-missing")


def test_the_lag_of_a_pulsar_subscription(pulsar, name):
    pulsar.create(name)
    consumer = pulsar.client.subscribe(to_full_name(name), "my group", consumer_type=official.ConsumerType.Shared)
    pulsar.send(name, [b"a", b"b", b"c", b"d"])
    pulsar.send(name, [b"e"] * 5, batching_enabled=True)
    messages = [consumer.receive(10_000) for _ in range(4)]
    arguments, admin = ["lag", pulsar.url, "--group", "my group", "--topic", name], {"admin.url": pulsar.admin_url}

    def acknowledge(message, backlog_size):
        consumer.acknowledge(message)
        wait_until(
            lambda: (
                pulsar.call_topic_api("GET", name, "/stats")["subscriptions"]["my group"]["msgBacklog"] == backlog_size
            )
        )
        return run_json(*arguments, o=admin)

    report = acknowledge(messages[0], 4)
    assert (report["lag"], report["isEstimate"], report["partitions"][0]["entryCount"]) == (8, False, 4)
    report = acknowledge(messages[2], 3)
    assert (report["isEstimate"], report["partitions"][0]["entryCount"]) == (True, 3)
    assert "set `admin.url`" in run_failing(*arguments)
    consumer.close()
    assert run_json(*arguments) == report


def test_one_key_is_found_under_any_projection_and_limit(broker, name):
    send_keyed(broker, broker.create(name), [(f"k{n % 100}", str(n)) for n in range(1000)])
    arguments = [broker.url, "--topic", name, "--key", "k7"]
    assert get_column(read(*arguments, "--columns", "value"), "value") == [b"%d" % n for n in range(7, 1000, 100)]
    assert get_column(read(*arguments, "--limit", 3), "value") == [b"7", b"107", b"207"]
    assert run("read", *arguments, "--count").stdout == b"10\n"


def test_typed_keys_are_compared_as_json(kafka, registry, name):
    encode_key = registry.register(name + "-key", create_record_schema([("id", "long"), ("shop", "string")], "Key"))
    kafka.send(kafka.create(name), [{"key": encode_key({"id": id, "shop": "s"}), "value": b"%d" % id} for id in (1, 2)])
    rows = read(
        kafka.url,
        "--topic",
        name,
        "--key",
        '{"shop": "s", "id": 2}',
        "--columns",
        "value",
        valueFormat="raw",
        o=registry.o,
    )
    assert get_column(rows, "value") == [b"2"]
    kafka.send(
        kafka.create(name + "-long"), [{"key": id.to_bytes(8, signed=True), "value": b"v"} for id in (5, -5, 55)]
    )
    assert get_column(read(kafka.url, "--topic", name + "-long", "--key", -5, keyFormat="long"), "key") == [-5]


def test_partition_offset_and_dates(kafka, name):
    day = int(datetime.datetime(2026, 1, 8, tzinfo=datetime.UTC).timestamp() * 1000)
    kafka.send(
        kafka.create(name, 3), [{"value": b"%d" % n, "partition": n % 2, "timestamp": day + n - 3} for n in range(5)]
    )

    def read_values(*arguments):
        return sorted(map(int, get_column(read(kafka.url, "--topic", name, *arguments), "value")))

    assert read_values("--partition", 1) == [1, 3]
    assert read_values("--partition", 0, "--offset", 1, "--limit", 1) == [2]
    assert read_values("--partition", 1, "--last", 1) == [3]
    assert read_values("--offset", 2) == [4]
    assert read_values("--since", "2026-01-08") == read_values("--since", "2026-01-08 01:00+01:00") == [3, 4]
    assert read_values("--until", "2026-01-08") == [0, 1, 2]
    assert "partition 3 does not exist" in run_failing(
        "read", kafka.url, "--topic", name, "--partition", 3, o={"fetchOffset.numRetries": 1}
    )
    for text in "08-01-26", "2026-01-08 09:00":
        assert "with its zone" in run_failing("read", kafka.url, "--topic", name, "--since", text, status=2)


def test_a_table_shows_pulsar_ids_that_offset_accepts(pulsar, name):
    pulsar.send(name, [b"a", b"b", b"c"], batching_enabled=True)
    id = pulsar.receive(name)[1].message_id()
    position = f"{id.ledger_id()}:{id.entry_id()}:1"
    assert f"| {position} " in run("read", pulsar.url, "--topic", name).stdout.decode()
    assert get_column(read(pulsar.url, "--topic", name, "--partition", 0, "--offset", position), "value") == [
        b"b",
        b"c",
    ]


def test_text_prints_keys_values_and_headers(kafka, name):
    kafka.send(kafka.create(name), [{"key": "Zürich", "value": b"a\xffb", "headers": [("h", b"v")]}])
    [row] = run_jsonl("read", kafka.url, "--topic", name, "--text", includeHeaders="true")
    assert (row["key"], row["value"], row["headers"]) == ("Zürich", "a\\xffb", [{"key": "h", "value": "v"}])


def test_a_stock_client_properties_file_works(kafka, registry, name, tmp_path):
    kafka.send(kafka.create(name), [registry.register(name + "-value", V2)({"id": 7})])
    properties = f"""# Required connection configs
bootstrap.servers=127.0.0.1:{SASL}
security.protocol=SASL_PLAINTEXT
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username='alice' password='secret';
sasl.mechanism=PLAIN
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
acks=all
group.id=billing
auto.offset.reset=earliest
value.deserializer=io.confluent.kafka.serializers.KafkaAvroDeserializer
schema.registry.url={registry.url}
layout=flat
"""
    (tmp_path / "client.properties").write_text(properties, newline="\r\n")
    for url in f"kafka://127.0.0.1:{SASL}", "kafka://":
        assert get_column(read(url, "--topic", name, "--options", tmp_path / "client.properties"), "id") == [7]
    query = f"SELECT id FROM 'kafka://127.0.0.1:{SASL}/{name}'"
    assert run_jsonl("sql", query, "--options", tmp_path / "client.properties") == [{"id": 7}]


def test_help_and_completions():
    assert all(word in run("read", "--help").stdout for word in (b"schema.registry.url", b"maxClockSkew"))
    script = run("completions", "bash").stdout.decode()
    complete = "COMP_WORDS=(colstream desc); COMP_CWORD=1; _colstream colstream desc colstream; echo $COMPREPLY"
    assert subprocess.check_output(["bash"], input=f"{script}\n{complete}", text=True) == "describe\n"
