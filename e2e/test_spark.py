"""Each usage form of the two JVM connectors, from PySpark. `e2e/run` repeats those marked `any_spark` on Spark 4.1."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pyspark
import pytest
from harness import HERE, create_record_schema, run, wait_until
from kafka_support import SASL, SECURITY
from pulsar_support import RawProducer, to_full_name
from spark_support import Connector, collect_strings, run_available_now

import colstream

any_spark = pytest.mark.any_spark
SUPPORTS_RATE_LIMITS = not pyspark.__version__.startswith("4.1")


@pytest.fixture(params=["kafka", "pulsar"])
def connector(request, spark):
    return Connector(spark, request.getfixturevalue(request.param))


@pytest.fixture
def pulsar_connector(spark, pulsar):
    return Connector(spark, pulsar)


@pytest.fixture
def kafka_connector(spark, kafka):
    return Connector(spark, kafka)


def format_numbers(first, end):
    return [f"{number:03}" for number in range(first, end)]


@any_spark
def test_one_topic_a_list_and_a_pattern(connector, name):
    for topic in "abc":
        connector.send(connector.broker.create(f"{name}-{topic}"), [topic])
    assert collect_strings(connector.read(f"{name}-a")) == ["a"]
    assert collect_strings(connector.read(**{connector.topics_option: f"{name}-a,{name}-c"})) == ["a", "c"]
    all_topics = connector.read(**{connector.pattern_option: f"{name}-.*"})
    assert (collect_strings(all_topics), all_topics.rdd.getNumPartitions()) == (["a", "b", "c"], 3)
    assert collect_strings(connector.read(connector.broker.create(f"{name}-empty"))) == []


@any_spark
def test_each_action_reads_to_the_latest_message(connector, name):
    first, second = (connector.broker.create(f"{name}-{suffix}") for suffix in "ab")
    connector.send(first, format_numbers(0, 2))
    frame = connector.read(**{connector.pattern_option: f"{name}-.*"}, endingOffsets="latest")
    newest = connector.read(first, last="2")
    assert (frame.count(), collect_strings(newest)) == (2, format_numbers(0, 2))
    for index, topic in enumerate([first, second, connector.broker.create(f"{name}-c")], 2):
        connector.send(topic, format_numbers(index, index + 1))
    assert (collect_strings(frame), collect_strings(newest)) == (format_numbers(0, 5), format_numbers(1, 3))


def test_each_action_keeps_explicit_ends(kafka_connector, name):
    def send(values):
        kafka_connector.broker.send(
            name, [{"value": value, "partition": index % 2} for index, value in enumerate(values)]
        )

    kafka_connector.broker.create(name, 2)
    send(format_numbers(0, 4))
    frame = kafka_connector.read(name, endingOffsets=json.dumps({name: {0: 2, 1: -1}}), minPartitions="4")
    assert frame.count() == 4
    send(format_numbers(4, 6))
    assert collect_strings(frame) == [*format_numbers(0, 4), "005"]


def test_pulsar_columns_and_explicit_ids(pulsar_connector, name):
    schema = create_record_schema([("id", "long"), ("note", ["null", "string"])])
    rows = [({"id": id, "note": None}, {"partition_key": "k", "properties": {"p": "q"}}) for id in range(5)]
    ids = pulsar_connector.broker.send(name, rows, schema, batching_enabled=True)
    bounds = {
        f"{end}Offsets": colstream.pulsar_offsets({name: ids[index]}) for end, index in [("starting", 1), ("ending", 3)]
    }
    frame = pulsar_connector.read(name, **bounds)
    assert frame.schema.simpleString() == (
        "struct<id:bigint,note:string,__key:binary,__topic:string,__messageId:binary,__publishTime:timestamp,"
        "__eventTime:timestamp,__messageProperties:map<string,string>>"
    )
    selected = frame.select("id", "__key", "__topic", "__messageProperties").collect()
    assert [tuple(row) for row in selected] == [(id, b"k", to_full_name(name), {"p": "q"}) for id in (1, 2, 3)]


@any_spark
def test_a_query_restarts_from_its_checkpoint(connector, name, tmp_path):
    connector.send(connector.broker.create(name), ["old"])
    assert run_available_now(connector.stream(name), tmp_path) == []
    for first in 0, 3:
        connector.send(name, format_numbers(first, first + 3))
        assert run_available_now(connector.stream(name, startingOffsets="earliest"), tmp_path) == [
            format_numbers(first, first + 3)
        ]
    assert run_available_now(connector.stream(name), tmp_path) == []
    if not connector.is_kafka:
        [subscription] = connector.broker.get_cursors(name)
        assert colstream.release(connector.broker.url, tmp_path) == [subscription]
        assert not connector.broker.get_cursors(name)


@any_spark
def test_a_first_batch_that_fails_is_run_again_from_the_same_start(connector, name, tmp_path):
    connector.send(connector.broker.create(name), format_numbers(0, 5))

    def fail(batch):
        raise RuntimeError(f"the sink failed at {collect_strings(batch)}")

    with pytest.raises(Exception, match=r"failed at \['003', '004'\]"):
        run_available_now(connector.stream(name, last=2), tmp_path, fail)
    connector.send(name, format_numbers(5, 8))
    runs = run_available_now(connector.stream(name, last=2), tmp_path) + run_available_now(
        connector.stream(name, last=2), tmp_path
    )
    assert runs == [format_numbers(3, 5), format_numbers(5, 8)]
    if not connector.is_kafka:
        assert len(connector.broker.get_cursors(name)) == 1
        assert b"released" in run("release", connector.broker.url, "--checkpoint", tmp_path).stderr
        assert not connector.broker.get_cursors(name)


@any_spark
def test_a_running_query_finds_new_topics(connector, name, tmp_path):
    connector.send(connector.broker.create(f"{name}-a"), ["a"])
    received = []
    frame = connector.stream(**{connector.pattern_option: f"{name}-.*"}, startingOffsets="earliest")
    query = frame.writeStream.foreachBatch(lambda batch, _: received.extend(collect_strings(batch))).start(
        checkpointLocation=str(tmp_path)
    )
    try:
        wait_until(lambda: received == ["a"] or query.exception(), 60)
        connector.send(connector.broker.create(f"{name}-b"), ["b"])
        wait_until(lambda: received == ["a", "b"] or query.exception(), 60)
        connector.send(f"{name}-a", ["c"])
        query.processAllAvailable()
        wait_until(lambda: received == ["a", "b", "c"])
    finally:
        query.stop()
    if not connector.is_kafka:
        assert list(connector.broker.get_cursors(f"{name}-a")) == list(connector.broker.get_cursors(f"{name}-b")) != []


@any_spark
def test_a_rate_limit_is_honoured_or_rejected(connector, name, tmp_path):
    connector.broker.create(name)
    if connector.is_kafka:
        connector.send(name, format_numbers(0, 10))
    else:
        connector.broker.send(name, format_numbers(0, 10), batching_enabled=True)
    frame = connector.stream(name, startingOffsets="earliest", maxBytesPerTrigger=13)
    if SUPPORTS_RATE_LIMITS:
        assert run_available_now(frame, tmp_path) == [format_numbers(0, 4), format_numbers(4, 8), format_numbers(8, 10)]
    else:
        with pytest.raises(Exception, match="`maxBytesPerTrigger` needs Spark 4.2"):
            run_available_now(frame, tmp_path)


def test_available_now_ends_at_the_initial_end_offsets(kafka_connector, name, tmp_path):
    kafka_connector.send(kafka_connector.broker.create(name), format_numbers(0, 4))

    def add_more(batch):
        kafka_connector.send(name, ["late"])
        return collect_strings(batch)

    frame = kafka_connector.stream(name, startingOffsets="earliest", maxOffsetsPerTrigger=2)
    assert run_available_now(frame, tmp_path, add_more) == [format_numbers(0, 2), format_numbers(2, 4)]


@pytest.mark.slow
def test_the_subscription_follows_commits_and_keeps_unfinished_chunks(pulsar_connector, name, tmp_path):
    pulsar = pulsar_connector.broker

    def get_mark_delete_position():
        [cursor] = pulsar.get_cursors(name).values()
        return tuple(map(int, cursor["markDeletePosition"].split(":")))

    def run(*messages, time):
        for message in messages:
            producer.send(message.encode(), time=time)
        return run_available_now(pulsar_connector.stream(name, startingOffsets="earliest"), tmp_path)

    with contextlib.closing(RawProducer(pulsar, name)) as producer:
        producer.send_chunk("m", 0, 2)
        pulsar.call_topic_api("PUT", name, "/unload")
        producer.attach()
        assert run("a", "b", time=1000) + run("c", time=1000) == [["a", "b"], ["c"]]
        first_ledger = pulsar.call_topic_api("GET", name, "/internalStats")["ledgers"][0]["ledgerId"]
        assert get_mark_delete_position() == (first_ledger, -1)
        producer.send_chunk("m", 1, 2)
        assert run("d", time=1000) == [["d", "m0m1"]]
        assert run("e", "f", time=10**7) + run("g", time=10**7) == [["e", "f"], ["g"]]
        assert get_mark_delete_position()[0] > first_ledger
        assert get_mark_delete_position()[1] == 5


@any_spark
def test_batch_and_streaming_writes_by_option_and_by_column(connector, spark, name, tmp_path):
    topics = [connector.broker.create(f"{name}-{suffix}") for suffix in "abcdef"]
    rows = spark.range(4).selectExpr("CAST(id AS STRING) AS value")

    def route_by_parity(frame, even, odd):
        return frame.selectExpr("value", f"IF(value % 2 = 0, '{even}', '{odd}') AS {connector.topic_column}")

    connector.configure_writer(rows.write, topic=topics[0]).mode("append").save()
    connector.configure_writer(route_by_parity(rows, *topics[1:3]).write).mode("append").save()
    source = connector.stream(topics[0], startingOffsets="earliest").selectExpr("CAST(value AS STRING)")
    for index, (frame, options) in enumerate(
        [(source, {"topic": topics[3]}), (route_by_parity(source, *topics[4:]), {})]
    ):
        writer = connector.configure_writer(frame.writeStream, checkpointLocation=f"{tmp_path}/{index}", **options)
        assert writer.queryName(f"q{index}").trigger(availableNow=True).start().awaitTermination(120)
    assert [connector.read_stored_values(topic) for topic in topics] == 2 * [list("0123"), list("02"), list("13")]


def test_sql_tables_and_views(connector, spark, name):
    connector.send(connector.broker.create(name), ["a"])
    options = ", ".join(f"'{key}' '{value}'" for key, value in (connector.hosts | {"topic": name}).items())
    spark.sql(f"CREATE TABLE {name} USING `{connector.format}` OPTIONS ({options})")
    assert spark.table(name).columns == connector.read(name).columns
    with pytest.raises(Exception, match="use the jar or CREATE TEMPORARY VIEW"):
        spark.table(name).collect()
    spark.sql(f"CREATE TEMPORARY VIEW {name}_view USING `{connector.format}` OPTIONS ({options})")
    assert collect_strings(spark.table(f"{name}_view")) == ["a"]


def test_invalid_uses_are_rejected(connector, spark, name):
    connector.send(connector.broker.create(name), ["a"])
    for attempt, cause in [
        (lambda: connector.read(name, failOnDataLos=False), "failOnDataLoss"),
        (lambda: connector.read(name + "-missing"), "does not exist"),
        (lambda: connector.read(name, limit=1), "DataFrame's own"),
        (lambda: connector.read(name, maxBytesPerTrigger=1).count(), "only for streams"),
        (lambda: connector.configure(spark.read.schema("a INT"), name, {}).load().count(), "specify no schema"),
        (
            lambda: connector.configure_writer(spark.range(1).write, topic=name).mode("overwrite").save(),
            "cannot be overwritten",
        ),
    ]:
        with pytest.raises(Exception, match=cause):
            attempt()


def test_a_schema_change_stops_the_query_until_it_is_restarted(pulsar_connector, name, tmp_path):
    topic = pulsar_connector.broker.create_namespace(name)
    pulsar_connector.broker.send(topic, [{"a": 1}], create_record_schema([("a", "int")]))
    narrow = pulsar_connector.stream(topic, startingOffsets="earliest")
    pulsar_connector.broker.send(topic, [{"a": 2, "b": "x"}], create_record_schema([("a", "int"), ("b", "string")]))
    with pytest.raises(Exception, match="restart the read or the query"):
        run_available_now(narrow, tmp_path, lambda batch: batch.collect())
    wide = pulsar_connector.stream(topic, startingOffsets="earliest")
    assert run_available_now(wide, tmp_path, lambda batch: [tuple(row[:2]) for row in batch.collect()]) == [
        [(1, None), (2, "x")]
    ]


def test_loss_and_another_topic_stop_a_restart(kafka_connector, name, tmp_path):
    kafka = kafka_connector.broker
    kafka_connector.send(kafka.create(name), format_numbers(0, 2))
    run_available_now(kafka_connector.stream(name), tmp_path)
    kafka_connector.send(name, format_numbers(2, 6))
    kafka.delete_before(name, 4)
    with pytest.raises(Exception, match="offsets 2 to 3 were deleted"):
        run_available_now(kafka_connector.stream(name), tmp_path)
    assert run_available_now(kafka_connector.stream(name, failOnDataLoss=False), tmp_path) == [format_numbers(4, 6)]
    with pytest.raises(Exception, match="which the options do not select"):
        run_available_now(kafka_connector.stream(kafka.create(name + "-other")), tmp_path)


def test_sasl_and_no_secret_in_the_checkpoint(kafka_connector, spark, name, tmp_path):
    credentials = {
        "kafka.bootstrap.servers": f"127.0.0.1:{SASL}",
        "kafka.security.protocol": "SASL_PLAINTEXT",
        "kafka.sasl.mechanism": "PLAIN",
        "kafka.sasl.jaas.config": f'{SECURITY}.plain.PlainLoginModule required username="alice" password="secret";',
    }
    rows = spark.sql("SELECT 'a' AS value")
    kafka_connector.configure_writer(rows.write, topic=kafka_connector.broker.create(name), **credentials).mode(
        "append"
    ).save()
    assert run_available_now(kafka_connector.stream(name, startingOffsets="earliest", **credentials), tmp_path) == [
        ["a"]
    ]
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    with pytest.raises(Exception, match="authentication failed"):
        kafka_connector.read(name, **{name: value.replace("secret", "wrong") for name, value in credentials.items()})


def test_pulsar_token_authentication(spark, secure, name):
    connector = Connector(spark, secure)
    credentials = {
        "pulsar.client.authPluginClassName": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        "pulsar.client.authParams": f"token:{secure.token}",
    }
    connector.configure_writer(spark.sql("SELECT 'a' AS value").write, topic=name, **credentials).mode("append").save()
    assert collect_strings(connector.read(name, **credentials)) == ["a"]
    with pytest.raises(Exception, match="DeniedError"):
        connector.read(name)


def test_start_options_follow_pulsar_sparks_checkpoint(pulsar_connector, name, tmp_path):
    """pulsar-spark's jar is unavailable, so the test writes a checkpoint in its format."""
    pulsar = pulsar_connector.broker
    batched, single = (pulsar.send(f"{name}-{n}", format_numbers(n, n + 3), batching_enabled=not n) for n in (0, 10))
    pulsar.send(f"{name}-new", ["new"])
    last = {f"{name}-0": batched[1], f"{name}-10": single[0]}
    for path, text in {
        "offsets/6": "v1\n{}\n" + colstream.pulsar_offsets({to_full_name(topic): id for topic, id in last.items()}),
        "commits/6": "v1\n{}",
    }.items():
        (tmp_path / "old" / path).parent.mkdir(parents=True)
        (tmp_path / "old" / path).write_text(text)
    frame = pulsar_connector.stream(topicsPattern=f"{name}-.*", **colstream.spark.start_options(tmp_path / "old"))
    assert run_available_now(frame, tmp_path / "new") == [["002", "011", "012", "new"]]


def test_a_stored_offset_of_version_1_resumes(kafka_connector, name, tmp_path):
    kafka_connector.send(kafka_connector.broker.create(name), format_numbers(0, 4))
    run_available_now(kafka_connector.stream(name), tmp_path)
    stored = (HERE.parent / "engine/tests/checkpoints/1-spark-offset.json").read_text().replace("orders", name)
    header = (tmp_path / "offsets/0").read_text().splitlines()[:2]
    (tmp_path / "offsets/.0.crc").unlink()
    (tmp_path / "offsets/0").write_text("\n".join([*header, json.dumps(json.loads(stored))]))
    shutil.rmtree(tmp_path / "commits")
    assert run_available_now(kafka_connector.stream(name), tmp_path) == [format_numbers(1, 3), format_numbers(3, 4)]


@pytest.mark.slow
def test_a_standalone_master_with_two_executors(kafka, pulsar, name, tmp_path):
    kafka.send(kafka.create(name, 4), [{"value": b"%d" % number, "partition": number % 4} for number in range(400)])
    master, home = "spark://127.0.0.1:17077", Path(pyspark.__file__).parent
    spark_environment = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": str(home), "SPARK_DAEMON_MEMORY": "256m"}
    environment = os.environ | spark_environment | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    job = f"""
        from pyspark.sql import functions
        from spark_support import create_session
        scheduler_settings = {{"spark.scheduler.minRegisteredResourcesRatio": "1", "spark.cores.max": "2"}}
        spark = create_session("{master}", scheduler_settings | {{"spark.executor.cores": "1", "spark.executor.memory": "512m"}})
        read = spark.read.format("colstream-kafka").option("kafka.bootstrap.servers", "{kafka.url[8:]}")
        rows = read.option("subscribe", "{name}").load()
        rows = rows.select(rows.value.cast("string"), functions.expr("java_method('java.lang.System', 'getProperty', 'user.dir') AS __key"))
        rows.write.format("pulsar").option("service.url", "{pulsar.url}").option("topic", "{name}").mode("append").save()
    """
    daemons = [
        ["master.Master", "--port", "17077", "--webui-port", "17078"],
        ["worker.Worker", "--cores", "2", "--memory", "1g", "--webui-port", "17079", "--work-dir", tmp_path, master],
    ]
    with contextlib.ExitStack() as stack:
        for kind, *arguments in daemons:
            command = [home / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", *arguments]
            daemon = stack.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
            stack.callback(daemon.terminate)
        subprocess.run([sys.executable, "-c", textwrap.dedent(job)], cwd=HERE, env=environment, check=True, timeout=300)
    messages = pulsar.receive(name)
    assert sorted(int(message.data()) for message in messages) == list(range(400))
    # Each executor has its own working directory.
    assert len({message.partition_key() for message in messages}) == 2
