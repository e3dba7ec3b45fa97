"""Times each format and direction from Python, and each file format through the command, on small and large inputs.

Each line compares colstream with each peer that accepts the input, the fastest first. All must return the same row count.
The process runs on one core; with `--cores`, only colstream uses the others.
"""

import argparse
import io
import json
import os
import struct
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

os.environ["POLARS_MAX_THREADS"] = "1"

import chdb
import fastavro
import polars
import polars_avro
import pyarrow as pa
import pyarrow.json
from support import Sample, build_container, create_parser, create_ptars_handler, sample

import colstream

#: Each factory returns the callable to time, or raises if the peer does not support the input.
Peers = dict[str, Callable[[], Callable[[], Any]]]


@dataclass
class Input:
    name: str
    format: str
    schema: bytes
    messages: list[bytes]
    message: str | None = None

    def settings(self) -> dict[str, Any]:
        schema = self.schema if self.message else self.schema.decode()
        return {"schema": schema, "format": self.format, "message": self.message}


def load_public_inputs(data: Path) -> Iterator[Input]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    with (data / "fink-alerts/datatest/avro_multi_alerts.avro").open("rb") as file:
        alerts = fastavro.reader(file)
        rows, schema = list(alerts), json.loads(alerts.metadata["avro.schema"])
    files = [io.BytesIO() for _ in rows]
    for out, row in zip(files, rows, strict=True):
        fastavro.schemaless_writer(out, schema, row)
    yield Input("ZTF alerts", "avro", json.dumps(schema).encode(), [out.getvalue() for out in files])

    import yaml

    text = (data / "wikimedia/revision/create/2.0.0.yaml").read_bytes()
    yield Input("Wikimedia", "json", text, [json.dumps(item).encode() for item in yaml.safe_load(text)["examples"]])

    subway = data / "gtfs-nyc-subway"
    with tempfile.NamedTemporaryFile() as compiled:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{subway}/doc", f"-o{compiled.name}"]
        subprocess.run([*protoc, "gtfs-realtime.proto"], check=True)
        descriptors, pool = compiled.read(), descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(descriptors).file[0])
    feed = message_factory.GetMessageClass(pool.FindMessageTypeByName("transit_realtime.FeedMessage"))
    entities = feed.FromString((subway / "tests/test_data/a_division.nyct.gtfsrt").read_bytes()).entity
    messages = [entity.SerializeToString() for entity in entities]
    yield Input("subway", "protobuf", descriptors, messages, "transit_realtime.FeedEntity")


def generate_inputs(arguments: argparse.Namespace) -> Iterator[Input]:
    for shape in filter(None, arguments.shapes.split(",")):
        for format in ("avro", "json", "protobuf"):
            case = sample(arguments, shape, format)
            yield Input(shape, format, case.schema, case.messages, "Root" if format == "protobuf" else None)
    yield from load_public_inputs(arguments.data) if arguments.data else ()


def measure_seconds(call: Callable[[], Any], rounds: int) -> float:
    first = timeit.timeit(call, number=1)
    number = max(1, int(0.02 / first))
    return min(timeit.repeat(call, number=number, repeat=rounds if first < 0.5 else 1)) / number


def report(title: str, count: int, ours: Callable[[], Any], peers: Peers, rounds: int) -> None:
    times = {}
    for name, prepare in peers.items():
        try:
            peer = prepare()
            result = peer()
        except Exception, polars.exceptions.PanicException:  # noqa: BLE001, S112
            continue
        assert not hasattr(result, "__len__") or len(result) == count, f"{title}: {name} gives {len(result)} rows"
        times[name] = measure_seconds(peer, rounds)
    elapsed = measure_seconds(ours, rounds)
    ratios = [f"{times[name] / elapsed:7.2f}x {name}" for name in sorted(times, key=times.__getitem__)]
    against = "".join(ratios) or "         no peer supports it"
    print(f"{title:44}{count:8}{elapsed * 1e9 / count:13,.0f} ns{against}", flush=True)


def race_python(case: Input, rounds: int) -> None:
    settings, column = case.settings(), pa.array(case.messages)
    table, lines = colstream.decode(column, **settings), b"\n".join(case.messages)
    assert len(table) == len(colstream.encode(table, **settings)) == len(column)

    def avro_rows() -> Callable[[], Any]:
        schema, columns = fastavro.parse_schema(json.loads(case.schema)), table.schema
        rows = lambda: [fastavro.schemaless_reader(io.BytesIO(item), schema) for item in case.messages]
        return lambda: pa.Table.from_pylist(rows(), columns)

    def read_avro() -> Callable[[], Any]:
        file = build_container(Sample(case.schema, case.messages, 0))
        return lambda: polars_avro.read_avro(io.BytesIO(file))

    def from_ptars() -> Callable[[], Any]:
        handler = create_ptars_handler(case.schema, case.message or "")
        return partial(handler.record_batch_to_array, handler.array_to_record_batch(column))

    def read_with_chdb() -> Callable[[], Any]:
        """ClickHouse parses a file under known types into its own columns, and exports nothing."""
        file = tempfile.NamedTemporaryFile(suffix=".jsonl")  # noqa: SIM115
        file.write(lines)
        file.flush()
        settings = "SETTINGS max_threads = 1, input_format_parallel_parsing = 0, date_time_input_format = 'best_effort'"
        with tempfile.NamedTemporaryFile() as empty:
            pa.ipc.new_file(empty.name, table.schema).close()
            columns = json.loads(chdb.query(f"DESCRIBE file('{empty.name}', Arrow)", "JSON").bytes())["data"]
        structure = ", ".join(f"`{column['name']}` {column['type']}" for column in columns).replace("'", "\\'")
        session = chdb.connect()
        query = f"SELECT count() FROM file('{file.name}', JSONEachRow, '{structure}') WHERE NOT ignore(*) {settings}"
        # The default argument keeps the file alive.
        return lambda _file=file: range(int(session.query(query, "CSV").bytes()))

    one_thread = pyarrow.json.ReadOptions(use_threads=False, block_size=8 << 20)
    decoders, encoders = {
        "avro": (
            {"polars-avro": read_avro} | ({"fastavro": avro_rows} if len(column) == 1 else {}),
            {"polars-avro": lambda: lambda rows=read_avro()(): polars_avro.write_avro(rows, io.BytesIO())},  # noqa: B008
        ),
        "json": (
            {
                "chDB": read_with_chdb,
                "pyarrow": lambda: lambda: pyarrow.json.read_json(pa.BufferReader(lines), one_thread),
                "Polars": lambda: partial(polars.read_ndjson, lines, schema=polars.read_ndjson(lines).schema),
            },
            {"Polars": lambda: partial(polars.read_ndjson(lines).write_ndjson, os.devnull)},
        ),
        "protobuf": (
            {
                "ptars": lambda: partial(
                    create_ptars_handler(case.schema, case.message or "").array_to_record_batch, column
                )
            },
            {"ptars": from_ptars},
        ),
    }[case.format]
    title = f"{case.name} {case.format}"
    report(f"{title} decode", len(column), partial(colstream.decode, column, **settings), decoders, rounds)
    report(f"{title} encode", len(column), partial(colstream.encode, table, **settings), encoders, rounds)


def race_command(case: Input, arguments: argparse.Namespace, directory: Path) -> None:
    """The peer is polars-avro with Polars, in this process, so its time excludes process startup."""
    (directory / "schema.avsc").write_bytes(case.schema)
    (directory / "messages").write_bytes(b"".join(struct.pack(">i", len(item)) + item for item in case.messages))
    (directory / "messages.avro").write_bytes(build_container(Sample(case.schema, case.messages, 0)))

    def command(*words: Any) -> Callable[[], Any]:
        line = [arguments.programs / "colstream", *words, "--schema", directory / "schema.avsc"]
        return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)

    def convert_with_polars(name: str, to: Any) -> None:
        settings = {"compression": "snappy"} if name == "parquet" else {}
        getattr(polars_avro.read_avro(directory / "messages.avro"), f"write_{name}")(to, **settings)

    def prepare_polars_encode(name: str) -> Callable[[], Any]:
        convert_with_polars(name, directory / "theirs")
        return lambda: polars_avro.write_avro(getattr(polars, f"read_{name}")(directory / "theirs"), io.BytesIO())

    for format, name in {"arrow": "ipc", "parquet": "parquet", "jsonl": "ndjson", "csv": "csv", "table": ""}.items():
        count, rows = len(case.messages), directory / f"rows.{format}"
        peer = {"Polars": partial(partial, convert_with_polars, name, os.devnull)} if name else {}
        report(f"{case.name} to {format}", count, command("decode", directory / "messages", "--to", format), peer, 2)
        if name:
            command("decode", directory / "messages", "--out", rows)()
            encode = command("encode", rows, "--out", "-")
            report(f"{case.name} from {format}", count, encode, {"Polars": partial(prepare_polars_encode, name)}, 2)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("interface", choices=["python", "command"])
    parser.add_argument("--shapes", default="flat,1000-columns,25-levels,megabyte")
    parser.add_argument("--data", type=Path, help="the directory of public data")
    parser.add_argument("--counts", default="1,100,1000000", help="message counts, each limited to 100 MB")
    parser.set_defaults(megabytes=4)
    parser.add_argument("--cores", type=int, default=1, help="the number of cores that the process may use")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    for full_input in generate_inputs(arguments):
        max_count = (100 << 20) * len(full_input.messages) // sum(map(len, full_input.messages))
        for count in sorted({min(int(count), max_count) for count in arguments.counts.split(",")}):
            case = replace(full_input, messages=list(islice(cycle(full_input.messages), count)))
            if arguments.interface == "python":
                race_python(case, arguments.rounds)
            elif case.format == "avro":
                with tempfile.TemporaryDirectory() as directory:
                    race_command(case, arguments, Path(directory))


if __name__ == "__main__":
    main()
