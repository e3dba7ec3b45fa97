"""The seeded messages and rows of one shape."""

import argparse
import subprocess
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
from support import Sample, sample

DEFAULT_MESSAGE_COUNTS = {"flat": 5_000_000, "wide-nullable": 2_000_000, "arrays-maps": 2_000_000}
PARTITION_COUNT = 2


def repeat_rows(rows: pa.Table, row_count: int) -> list[pa.Table]:
    """Repeats `rows` up to `row_count`, and returns an equal share for each partition."""
    repeated = pa.concat_tables([rows] * (row_count // len(rows) + 1))
    bounds = [row_count * index // PARTITION_COUNT for index in range(PARTITION_COUNT + 1)]
    return [repeated[bounds[index] : bounds[index + 1]] for index in range(PARTITION_COUNT)]


class Dataset:
    def __init__(self, shape: str, arguments: argparse.Namespace, directory: Path) -> None:
        self.shape = shape
        self.arguments = arguments
        self.message_count: int = arguments.messages or DEFAULT_MESSAGE_COUNTS[shape]
        self.directory = directory / shape
        self.directory.mkdir()
        self.samples: dict[str, Sample] = {}

    def get_sample(self, format: str) -> Sample:
        if format not in self.samples:
            self.samples[format] = sample(self.arguments, self.shape, format)
        return self.samples[format]

    def get_topic_name(self, format: str, message_count: int) -> str:
        """Returns a name that determines the content, so that a later run can reuse the topic."""
        return f"colstream-bench-{self.shape}-{format}-{self.arguments.megabytes}mb-{message_count}"

    def build_messages(self, format: str) -> pa.Table:
        return pa.table({"value": self.get_sample(format).messages})

    def generate_partitioned_messages(self, format: str, message_count: int) -> Iterator[pa.Table]:
        for index, share in enumerate(repeat_rows(self.build_messages(format), message_count)):
            yield share.append_column("partition", pa.repeat(pa.scalar(index, pa.int32()), len(share)))

    @cached_property
    def avro_schema(self) -> str:
        return self.get_sample("avro").schema.decode()

    @cached_property
    def rows(self) -> pa.Table:
        """The decoded Avro sample."""
        schema_path, messages_path = self.directory / "schema.avsc", self.directory / "messages"
        schema_path.write_text(self.avro_schema)
        messages_path.write_bytes(b"".join(len(item).to_bytes(4) + item for item in self.get_sample("avro").messages))
        command = [self.arguments.programs / "colstream", "decode", messages_path, "--schema", schema_path]
        return pa.ipc.open_stream(subprocess.check_output([*command, "--to", "arrow"])).read_all()

    def write_parquet(self, name: str, rows: pa.Table) -> str:
        """Writes `message_count` rows in the form that Spark reads fastest, once, and returns their directory."""
        directory = self.directory / f"{name}-parquet"
        if not directory.exists():
            directory.mkdir()
            for index, share in enumerate(repeat_rows(rows, self.message_count)):
                path = directory / f"{index}.parquet"
                pa.parquet.write_table(share, path, row_group_size=100_000, compression="none", use_dictionary=False)
        return str(directory)
