"""Times the jar against Spark's own Kafka connector, warm, on `local[2]` and two partitions of a real broker.

The sources run alternately and must return equal results. Each time is the median of the rounds, from `load()` to the
result. A ratio is the time of Spark's connector divided by that of the source, and the spread is the range of the
rounds as a fraction of their median. The topics `colstream-bench-*` stay on the broker, and later runs reuse them.

    e2e/servers/start kafka target/kafka
    cargo build --release -p colstream-bench -p colstream-cli && mvn -f spark package
    pip install -r e2e/requirements.txt
    python benches/spark/run.py --cases avro,stream --shapes flat
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "benches/python"), str(ROOT / "e2e")]

from cases import CASE_GROUPS, Workload
from datasets import DEFAULT_MESSAGE_COUNTS, Dataset
from pyspark.sql import SparkSession
from sources import SOURCE_NAMES, create_sources
from spark_support import download_reference_jars
from timing import Report
from topics import KafkaTopics, PulsarTopics


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)

    def add_list(option: str, choices: list[str], default: list[str]) -> None:
        def parse_list(text: str) -> list[str]:
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"unknown {', '.join(unknown)}; expected some of {','.join(choices)}")
            return text.split(",")

        description = f"some of {','.join(choices)}; the default is {','.join(default)}"
        parser.add_argument(option, type=parse_list, default=default, help=description)

    def add_pairs(*options: str, help: str) -> None:
        parser.add_argument(
            *options, type=lambda text: text.split("=", 1), action="append", default=[], metavar="NAME=VALUE", help=help
        )

    parser.add_argument("--kafka", default="127.0.0.1:9092", help="the broker's host:port")
    parser.add_argument("--pulsar", metavar="URL", help="a Pulsar broker; without it the `pulsar` cases are omitted")
    parser.add_argument("--pulsar-admin", metavar="URL", default="http://127.0.0.1:6651")
    add_list("--cases", list(CASE_GROUPS), list(CASE_GROUPS))
    add_list("--shapes", list(DEFAULT_MESSAGE_COUNTS), list(DEFAULT_MESSAGE_COUNTS))
    add_list("--sources", SOURCE_NAMES, ["jar", "spark"])
    parser.add_argument("--filter", default="", metavar="TEXT", help="runs only the cases with TEXT in their name")
    parser.add_argument("--messages", type=int, help="by default 5 million flat messages, and 2 million of the others")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--warmup-rounds", type=int, default=2)
    parser.add_argument("--micro-batches", type=int, default=5, help="how many the stream is divided into")
    parser.add_argument("--megabytes", type=int, default=32, help="the size of the sample that a topic repeats")
    parser.add_argument("--jar", type=Path, default=ROOT / "spark/target/colstream-spark.jar")
    parser.add_argument("--programs", type=Path, default=ROOT / "target/release", help="has `sample` and `colstream`")
    add_pairs("-o", "--option", help="an option for our Kafka reads")
    add_pairs("--conf", help="a Spark setting")
    return parser.parse_args()


def create_session(arguments: argparse.Namespace, directory: Path) -> SparkSession:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    class_path = [download_reference_jars()]
    if "jar" in arguments.sources:
        class_path.append(str(arguments.jar.resolve(strict=True)))
    settings = {
        "spark.driver.extraClassPath": ":".join(class_path),
        "spark.driver.memory": "4g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        # Each of the two Parquet files that a write reads is one task.
        "spark.sql.files.maxPartitionBytes": "64g",
        "spark.sql.files.openCostInBytes": str(64 << 30),
    }
    return SparkSession.builder.master("local[2]").config(map=settings | dict(arguments.conf)).getOrCreate()


def main() -> None:
    arguments = parse_arguments()
    kafka = KafkaTopics(arguments.kafka, arguments.programs)
    pulsar = PulsarTopics(arguments.pulsar, arguments.pulsar_admin, arguments.programs) if arguments.pulsar else None
    with tempfile.TemporaryDirectory() as directory, create_session(arguments, Path(directory)) as spark:
        sources = create_sources(spark, arguments)
        report = Report(arguments)
        for shape in arguments.shapes:
            dataset = Dataset(shape, arguments, Path(directory))
            workload = Workload(spark, sources, dataset, kafka, pulsar, arguments.micro_batches)
            for group in arguments.cases:
                report.measure_group(shape, group, CASE_GROUPS[group](workload))


if __name__ == "__main__":
    main()
