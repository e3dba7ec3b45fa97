"""The Spark jar on Kafka: from compiled Scala, with and without Spark's own connector, and from PySpark."""

import contextlib
import subprocess
import sys
import textwrap

import pytest
from harness import HERE
from kafka_support import MUTUAL_TLS, SASL_TLS
from spark_jar_support import (
    FAST_START_OPTIONS,
    SPARK_JAR,
    SPARK_SETTINGS,
    SparkDriver,
    get_spark_environment,
    get_spark_home,
)

MASTER_PORT = 17177


@pytest.fixture
def settings(kafka, tls):
    return {
        "kafka.hosts": kafka.config["bootstrap.servers"],
        "kafka.sasl.tls.hosts": f"127.0.0.1:{SASL_TLS}",
        "kafka.mutual.tls.hosts": f"127.0.0.1:{MUTUAL_TLS}",
        "tls": tls,
        "predicate.count": 30,
        "cancellation.count": 2,
        "micro.batch.count": 25,
        "waits.for.idle.timeout": False,
    }


@pytest.mark.parametrize("suite", ["KafkaReadOracleSuite", "KafkaWriteOracleSuite", "KafkaStreamOracleSuite"])
def test_against_the_reference_connector(suite, reference_driver, run_suite, settings):
    run_suite(reference_driver, suite, settings)


@pytest.mark.parametrize("suite", ["KafkaDropInSuite", "KafkaSecuritySuite", "MemorySuite"])
def test_without_the_reference_connector(suite, driver, run_suite, settings):
    run_suite(driver, suite, settings)


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["KafkaReadOracleSuite"])
def test_1000_random_predicates(suite, reference_driver, run_suite, settings):
    run_suite(reference_driver, suite, settings | {"predicate.count": 1000}, timeout_seconds=900)


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["MemorySuite"])
def test_1000_micro_batches(suite, driver, run_suite, settings):
    long_run = {"micro.batch.count": 1000, "cancellation.count": 40, "waits.for.idle.timeout": True}
    run_suite(driver, suite, settings | long_run, timeout_seconds=1200)


@contextlib.contextmanager
def start_standalone_cluster(work_directory):
    """Starts a master and a worker with two cores, and yields the master's URL."""
    url = f"spark://127.0.0.1:{MASTER_PORT}"
    environment = get_spark_environment() | {
        "SPARK_DAEMON_MEMORY": "256m",
        "SPARK_DAEMON_JAVA_OPTS": " ".join([*FAST_START_OPTIONS, "-Dspark.master.rest.enabled=false"]),
    }
    daemons = {
        "master.Master": ["--port", MASTER_PORT, "--webui-port", MASTER_PORT + 1],
        "worker.Worker": [
            "--cores",
            2,
            "--memory",
            "1g",
            "--webui-port",
            MASTER_PORT + 2,
            "--work-dir",
            work_directory,
            url,
        ],
    }
    with contextlib.ExitStack() as stack:
        for main_class, arguments in daemons.items():
            command = [
                get_spark_home() / "bin/spark-class",
                f"org.apache.spark.deploy.{main_class}",
                "--host",
                "127.0.0.1",
            ]
            daemon = subprocess.Popen([*command, *map(str, arguments)], env=environment, stderr=subprocess.DEVNULL)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)
        yield url


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["ClusterSuite"])
def test_on_a_standalone_master(suite, suites_jar, run_suite, settings, tmp_path):
    executor_settings = {
        "spark.executor.cores": 1,
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": " ".join(FAST_START_OPTIONS),
    }
    with (
        start_standalone_cluster(tmp_path / "work") as url,
        SparkDriver(suites_jar, tmp_path, master=url, settings=executor_settings) as driver,
    ):
        run_suite(driver, suite, settings, timeout_seconds=600)


def submit_python_job(job, kafka, topic, directory, *arguments, **environment):
    """Runs `job` through spark-submit, with `spark`, `hosts` and `topic` defined. It cannot import `colstream` at first."""
    prologue = f"""
        import sys
        from pyspark.sql import SparkSession
        sys.modules["colstream"] = None
        spark = SparkSession.builder.getOrCreate()
        hosts, topic = {{"kafka.bootstrap.servers": "{kafka.config["bootstrap.servers"]}"}}, "{topic}"
    """
    (directory / "job.py").write_text(textwrap.dedent(prologue) + textwrap.dedent(job))
    command = [get_spark_home() / "bin/spark-submit", "--master", "local[2]", *arguments]
    command += [f"--conf={name}={value}" for name, value in SPARK_SETTINGS.items()]
    result = subprocess.run(
        [*command, "job.py"],
        cwd=directory,
        env=get_spark_environment() | {"PYSPARK_PYTHON": sys.executable} | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]


COPY_JOB = """
    frame = spark.read.format("kafka").options(**hosts, subscribe=topic).load()
    frame.selectExpr("upper(string(value)) AS value").write.format("kafka").options(**hosts, topic=topic).save()
"""


@pytest.mark.slow
def test_pyspark_needs_no_wheel_and_register_keeps_the_sources_of_the_jar(kafka, name, tmp_path):
    """Both run in one job, which saves the start of a JVM."""
    kafka.send(kafka.create(name), [b"a", b"b"])
    job = """
    del sys.modules["colstream"]
    import colstream

    colstream.spark.register(spark)
    frame = spark.read.format("colstream-kafka").options(**hosts, subscribe=topic).load().select("offset")
    assert [row.offset for row in frame.collect()] == [0, 1, 2, 3]
    # Only the jar's source prunes columns.
    assert frame._jdf.queryExecution().executedPlan().collectLeaves().head().schema().length() == 1
    """
    submit_python_job(COPY_JOB + job, kafka, name, tmp_path, "--jars", SPARK_JAR)
    assert [message.value() for message in kafka.receive(name)] == [b"a", b"b", b"A", b"B"]


@pytest.mark.slow
def test_the_jar_resumes_a_checkpoint_of_the_python_source(kafka, name, tmp_path):
    kafka.send(kafka.create(name), [b"a", b"b"])
    job = """
    del sys.modules["colstream"]
    from colstream.spark._source import KafkaDataSource

    class RenamedDataSource(KafkaDataSource):
        @classmethod
        def name(cls):
            return "python-kafka"

    def count_rows(format):
        frame = spark.readStream.format(format).options(**hosts, subscribe=topic, startingOffsets="earliest").load()
        writer = frame.groupBy().count().writeStream.format("memory").outputMode("complete").queryName("counts")
        query = writer.option("checkpointLocation", "checkpoint").trigger(availableNow=True).start()
        query.awaitTermination()
        return spark.table("counts").first()[0], sum(progress.numInputRows for progress in query.recentProgress)

    spark.dataSource.register(RenamedDataSource)
    assert count_rows("python-kafka") == (2, 2)
    spark.sql("SELECT 'c' AS value").write.format("colstream-kafka").options(**hosts, topic=topic).save()
    assert count_rows("colstream-kafka") == (3, 1)
    """
    submit_python_job(job, kafka, name, tmp_path, "--jars", SPARK_JAR)


@pytest.mark.slow
def test_pyspark_finds_the_installed_package(kafka, name, tmp_path):
    """Installs the built jar with its POM, as `mvn install` does, into a repository under a temporary home directory."""
    install = [
        f"-Dfile={SPARK_JAR}",
        f"-DpomFile={HERE.parent}/spark/pom.xml",
        f"-DlocalRepositoryPath={tmp_path}/.m2/repository",
    ]
    subprocess.run(["mvn", "-B", "-q", "install:install-file", *install], cwd=tmp_path, check=True)
    kafka.send(kafka.create(name), [b"a"])
    package = ["--packages", "colstream:colstream-spark:0.1.0"]
    # With this repository as the only remote one, a missing package is an error and not a download.
    environment = {"JAVA_TOOL_OPTIONS": f"-Duser.home={tmp_path}", "DEFAULT_ARTIFACT_REPOSITORY": tmp_path.as_uri()}
    submit_python_job(COPY_JOB, kafka, name, tmp_path, *package, **environment)
    assert [message.value() for message in kafka.receive(name)] == [b"a", b"A"]
