"""A Spark session on loopback, with our sources and, as the reference, Spark's own Kafka connector."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from harness import HERE, JARS

REFERENCE_ARTIFACTS = [
    "spark-sql-kafka-0-10_2.13",
    "spark-token-provider-kafka-0-10_2.13",
    "spark-avro_2.13",
    "spark-protobuf_2.13",
    "kafka-clients",
    "commons-pool2",
]


def copy_dependencies(pom_name, *properties):
    """Returns the jars that servers/`pom_name`.xml depends on under Maven's `properties`."""
    pom = HERE / f"servers/{pom_name}.xml"
    digest = hashlib.sha256(pom.read_bytes() + repr(properties).encode()).hexdigest()[:12]
    directory = JARS / f"{pom_name}-{digest}"
    if not (directory / "complete").exists():
        with tempfile.TemporaryDirectory() as work_directory:
            shutil.copy(pom, f"{work_directory}/pom.xml")
            goal = ["dependency:copy-dependencies", *properties, f"-DoutputDirectory={directory}"]
            subprocess.run(["mvn", "-B", "-q", *goal], cwd=work_directory, check=True)
        (directory / "complete").touch()
    return sorted(directory.glob("*.jar"))


def download_jars(artifacts):
    """Returns the jars of `artifacts`, for the importable Spark version."""
    import pyspark

    return copy_dependencies(
        "spark", f"-Dspark.version={pyspark.__version__}", f"-DincludeArtifactIds={','.join(artifacts)}"
    )


def download_reference_jars():
    return ":".join(map(str, download_jars(REFERENCE_ARTIFACTS)))


def create_session(master="local[2]", settings=()):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    from pyspark.sql import SparkSession

    import colstream

    loopback = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
    performance_settings = {
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    environment_settings = {"spark.sql.session.timeZone": "UTC", "spark.sql.warehouse.dir": tempfile.mkdtemp()}
    spark = (
        SparkSession.builder.master(master)
        .config(map=loopback | performance_settings | environment_settings | dict(settings))
        .getOrCreate()
    )
    colstream.spark.register(spark)
    return spark


@pytest.fixture(scope="session")
def spark():
    import pyspark

    reference_settings = (
        {"spark.driver.extraClassPath": download_reference_jars()} if pyspark.__version__.startswith("4.3") else {}
    )
    with create_session(settings=reference_settings) as spark:
        yield spark


class Connector:
    """The format and option names of one broker in a Spark job."""

    def __init__(self, spark, broker, format=None):
        self.spark, self.broker, self.is_kafka = spark, broker, broker.url.startswith("kafka")
        self.format = format or ("colstream-kafka" if self.is_kafka else "pulsar")
        hosts = broker.url.removeprefix("kafka://")
        self.hosts = {"kafka.bootstrap.servers" if self.is_kafka else "service.url": hosts}
        self.topic_option, self.topics_option, self.pattern_option, self.topic_column = (
            ("subscribe", "subscribe", "subscribePattern", "topic")
            if self.is_kafka
            else ("topic", "topics", "topicsPattern", "__topic")
        )

    def configure(self, builder, topic, options):
        return builder.format(self.format).options(
            **(self.hosts | ({self.topic_option: topic} if topic else {}) | options)
        )

    def read(self, topic=None, **options):
        return self.configure(self.spark.read, topic, options).load()

    def stream(self, topic=None, **options):
        return self.configure(self.spark.readStream, topic, options).load()

    def configure_writer(self, builder, **options):
        return self.configure(builder, None, options)

    def send(self, topic, values):
        self.broker.send(topic, [value.encode() for value in values])

    def read_stored_values(self, topic):
        messages = self.broker.receive(topic)
        return sorted((message.value() if self.is_kafka else message.data()).decode() for message in messages)


def collect_strings(frame):
    return sorted(row[0] for row in frame.selectExpr("CAST(value AS STRING)").collect())


def run_available_now(frame, checkpoint, transform=collect_strings):
    """Returns the result of `transform` for each non-empty micro-batch that is available now."""
    batches = []
    writer = frame.writeStream.foreachBatch(lambda batch, _: batches.append(transform(batch)))
    query = writer.option("checkpointLocation", str(checkpoint)).trigger(availableNow=True).start()
    try:
        assert query.awaitTermination(120)
    finally:
        query.stop()
    return [batch for batch in batches if batch]
