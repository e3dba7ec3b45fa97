"""Compiles the ScalaTest suites in jvm/, and runs them through `spark-submit --jars` with our jar.

A pytest test that is parametrized by `suite` runs the class `colstream.e2e.SUITE` of jvm/SUITE.scala, and reports each
Scala test as a subtest. `-k SUITE` selects a suite, and `--scala-test TEXT` the tests whose names contain TEXT.
"""

import contextlib
import hashlib
import json
import os
import queue
import signal
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest
from harness import HERE, JARS
from spark_support import REFERENCE_ARTIFACTS, download_jars

SPARK_JAR = Path(os.environ.get("SPARK_JAR", HERE.parent / "spark/target/colstream-spark.jar")).absolute()
PUBLIC_CLASSES = "org/apache/spark/sql/pulsar/JsonUtils.class", "colstream/spark/Checkpoints.class"
TEST_ARTIFACTS = [
    "scalatest-funsuite_2.13",
    "scalatest-core_2.13",
    "scalatest-compatible",
    "scalactic_2.13",
    "kafka-clients",
    "pulsar-client",
    "pulsar-client-api",
    "pulsar-client-admin-api",
    "opentelemetry-api",
    "opentelemetry-api-incubator",
    "opentelemetry-common",
    "opentelemetry-context",
]
# These JVMs are too short-lived to gain from the optimizing compiler or a concurrent collector, and with the
# default metaspace size their class loading causes several full collections.
FAST_START_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:MetaspaceSize=512m"]
SPARK_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.log.level": "WARN",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
    "spark.driver.extraJavaOptions": " ".join(FAST_START_OPTIONS),
}


def pytest_addoption(parser):
    parser.addoption("--scala-test", default="", help="run only the Scala tests whose names contain this text")


def get_spark_home():
    import pyspark

    return Path(pyspark.__file__).parent


def get_java():
    """Returns the `java` command that Spark's scripts use."""
    return Path(os.environ["JAVA_HOME"]) / "bin/java" if "JAVA_HOME" in os.environ else "java"


def get_spark_environment():
    # The allocator returns freed pages at once, so that resident memory measures live memory and not its timing.
    return os.environ | {
        "SPARK_HOME": str(get_spark_home()),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "MIMALLOC_PURGE_DELAY": "0",
    }


def join_class_path(jars):
    return ":".join(map(str, jars))


def compile_scala(sources):
    """Returns a jar of `sources`, which is cached by their content, the libraries and our jar's public classes."""
    libraries = download_jars(TEST_ARTIFACTS) + download_jars(REFERENCE_ARTIFACTS)
    digest = hashlib.sha256(join_class_path(libraries).encode())
    for source in sources:
        digest.update(source.read_bytes())
    with zipfile.ZipFile(SPARK_JAR) as archive:
        digest.update(repr([entry.CRC for entry in archive.infolist() if entry.filename in PUBLIC_CLASSES]).encode())
    jar = JARS / "scala" / f"{digest.hexdigest()[:16]}.jar"
    if not jar.exists():
        jar.parent.mkdir(exist_ok=True)
        partial_jar = jar.with_suffix(f".{os.getpid()}.jar")
        class_path = join_class_path([get_spark_home() / "jars/*", *libraries, SPARK_JAR])
        compiler = [get_java(), *FAST_START_OPTIONS, "-Xms512m", "-Xss8m", "-cp", class_path, "scala.tools.nsc.Main"]
        result = subprocess.run(
            [*compiler, "-usejavacp", "-release:17", "-deprecation", "-d", partial_jar, *sources],
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            pytest.fail(result.stdout + result.stderr, pytrace=False)
        partial_jar.rename(jar)
    return jar


@pytest.fixture(scope="session")
def suites_jar(request):
    """A jar of the suites that this session selects, and of every file in jvm/ that is not a suite."""
    assert SPARK_JAR.exists(), f"{SPARK_JAR} does not exist: run `mvn -f spark package`, or set SPARK_JAR"
    selected = {item.callspec.params.get("suite") for item in request.session.items if hasattr(item, "callspec")}
    sources = sorted((HERE / "jvm").glob("*.scala"))
    return compile_scala([path for path in sources if path.stem in selected or not path.stem.endswith("Suite")])


class SparkDriver(contextlib.AbstractContextManager):
    """A Spark application that runs suites on request. It starts on first use, and again after a crash or a timeout."""

    def __init__(self, suites_jar, directory, master="local[2]", has_reference=False, settings=()):
        """`has_reference` adds Spark's Kafka, Avro and Protobuf modules. `settings` override `SPARK_SETTINGS`."""
        libraries = download_jars(TEST_ARTIFACTS) + (download_jars(REFERENCE_ARTIFACTS) if has_reference else [])
        class_paths = {f"spark.{role}.extraClassPath": join_class_path(libraries) for role in ("driver", "executor")}
        settings = SPARK_SETTINGS | class_paths | dict(settings)
        self.command = [get_spark_home() / "bin/spark-submit", "--master", master, "--jars", SPARK_JAR]
        self.command += [argument for name, value in settings.items() for argument in ("--conf", f"{name}={value}")]
        self.command += ["--class", "colstream.e2e.SuiteRunner", suites_jar]
        self.directory, self.log_path, self.process = directory, directory / "driver.log", None

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.directory,
                env=get_spark_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.lines = queue.SimpleQueue()
        threading.Thread(target=self.read_output, args=[self.process.stdout, self.lines], daemon=True).start()

    def read_output(self, stdout, lines):
        """Queues the runner's events, then None. The JVM's own output, such as a thread dump, goes to the log."""
        with stdout, self.log_path.open("a", buffering=1) as log:
            for line in stdout:
                if line.startswith('{"event"'):
                    lines.put(line)
                else:
                    log.write(line)
        lines.put(None)

    def run_suite(self, suite, name_filter, settings, timeout_seconds):
        """Yields the name, the duration in milliseconds and the stack trace (None if it passed) of each test."""
        if not self.process or self.process.poll() is not None:
            self.start()
        request = {"suite": suite, "filter": name_filter, "settings": {k: str(v) for k, v in settings.items()}}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        test_name = suite
        while True:
            try:
                line = self.lines.get(timeout=timeout_seconds)
            except queue.Empty:
                self.process.send_signal(signal.SIGQUIT)
                self.stop()
                pytest.fail(f"{test_name!r} timed out after {timeout_seconds} s; see the threads in {self.log_path}")
            assert line, f"the driver exited during {test_name!r}:\n{self.log_path.read_text(errors='replace')[-4000:]}"
            match json.loads(line):
                case {"event": "started", "name": test_name}:
                    pass
                case {"event": "finished", "name": name, "milliseconds": milliseconds, "failure": failure}:
                    yield name, milliseconds, failure
                case {"event": "completed"}:
                    return

    def stop(self):
        if self.process:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def __exit__(self, *_):
        self.stop()


@pytest.fixture(scope="session")
def driver(suites_jar, tmp_path_factory):
    """A driver with our jar as its only connector."""
    with SparkDriver(suites_jar, tmp_path_factory.mktemp("driver")) as driver:
        yield driver


@pytest.fixture(scope="session")
def reference_driver(suites_jar, tmp_path_factory):
    """A driver that also has Spark's own Kafka connector, `from_avro` and `from_protobuf`."""
    with SparkDriver(suites_jar, tmp_path_factory.mktemp("reference_driver"), has_reference=True) as driver:
        yield driver


@pytest.fixture
def run_suite(request, subtests):
    """Returns a function that runs `suite` on `driver`. The suite reads `settings` with `getSetting`."""

    def run(driver, suite, settings, timeout_seconds=180):
        name_filter, test_count = request.config.getoption("--scala-test"), 0
        for name, milliseconds, failure in driver.run_suite(suite, name_filter, settings, timeout_seconds):
            test_count += 1
            with subtests.test(name, milliseconds=milliseconds):
                if failure:
                    pytest.fail(failure, pytrace=False)
        if name_filter and not test_count:
            pytest.skip(f"no test name in {suite} contains {name_filter!r}")
        assert test_count, f"{suite} has no tests"

    return run
