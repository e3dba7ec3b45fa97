"""Shared benchmark support: message samples and alternating timing."""

import argparse
import io
import json
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa

ROOT = Path(__file__).parents[2]
Contenders = dict[str, Callable[[], Any]]


@dataclass
class Sample:
    schema: bytes
    messages: list[bytes]
    rust_nanos: float


def sample(arguments: argparse.Namespace, shape: str, format: str) -> Sample:
    with tempfile.TemporaryDirectory() as directory:
        nanos = float(
            subprocess.check_output([arguments.programs / "sample", shape, format, str(arguments.megabytes), directory])
        )
        file, messages = io.BytesIO(Path(directory, "messages").read_bytes()), []
        while size := file.read(4):
            messages.append(file.read(struct.unpack(">i", size)[0]))
        return Sample(Path(directory, "schema").read_bytes(), messages, nanos)


def race(title: str, contenders: Contenders, count: int, rounds: int, summary: Callable[[Any], Any]) -> float:
    """Times each implementation, verifies that they agree, and returns the best time of the first (colstream)."""
    best, summaries = dict.fromkeys(contenders, float("inf")), []
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            result = contender()
            best[name] = min(best[name], (time.perf_counter() - start) * 1e9 / count)
            summaries.append(summary(result))
            del result
    if any(other != summaries[0] for other in summaries):
        sys.exit(f"{title}: the results differ: {summaries[: len(contenders)]}")
    ours = next(iter(best.values()))
    for name, nanos in best.items():
        print(f"{title:32}{name:48}{nanos:9.1f} ns{nanos / ours:7.2f}x", flush=True)
    return ours


def summarize_rows(rows: Any) -> tuple[int, Any]:
    """Returns the row count, and the sum of the first int64 column if there is one."""
    table = pa.table(rows)
    columns = (column for column in table.columns if column.type == pa.int64())
    return len(table), next((sum(filter(None, column.to_pylist())) for column in columns), None)


def build_container(avro: Sample) -> bytes:
    """Returns the messages as an Avro container file, which polars-avro requires."""
    file, marker = io.BytesIO(), bytes(16 * [7])
    fastavro.writer(file, json.loads(avro.schema), [], sync_marker=marker)
    for first in range(0, len(avro.messages), 8192):
        block = avro.messages[first : first + 8192]
        fastavro.schemaless_writer(file, "long", len(block))
        fastavro.schemaless_writer(file, "bytes", b"".join(block))
        file.write(marker)
    return file.getvalue()


def create_ptars_handler(descriptors: bytes, name: str) -> Any:
    """Returns the ptars handler for the message type `name`."""
    import ptars
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    for proto in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.Add(proto)
    root = pool.FindMessageTypeByName(name)
    return ptars.HandlerPool([root.file]).get_for_message(root)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--messages", type=int, default=5_000_000)
    parser.add_argument("--megabytes", type=int, default=32, help="the size of a sample")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--programs", type=Path, default=ROOT / "target/release", help="the directory of the built binaries"
    )
    return parser
