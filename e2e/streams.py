"""Stream tests that are shared by both brokers."""

import os
import random
import re
import threading
import time

import duckdb
import pyarrow.dataset
import pyarrow.parquet
from harness import HERE, create_record_schema, start_command, terminate, wait_until

KILLS, SEED = int(os.environ.get("KILLS", "5")), int(os.environ.get("SEED", "1"))

# The second version adds a column, the third drops one, and the fourth widens one.
VERSIONS = [
    (create_record_schema([("id", "int"), ("old", "string")]), {"id": 1, "old": "a"}),
    (create_record_schema([("id", "int"), ("old", "string"), ("new", "double")]), {"id": 2, "old": "b", "new": 0.5}),
    (create_record_schema([("id", "int"), ("new", "double")]), {"id": 3, "new": 1.5}),
    (create_record_schema([("id", "long"), ("new", "double")]), {"id": 2**40, "new": 2.5}),
]


def read_with_documented_recipes(directory):
    """Returns the rows of `directory` as read by the pyarrow and DuckDB recipes in docs/delivery.md."""
    [code] = re.findall(r"```python\n(.*?)```", (HERE.parent / "docs/delivery.md").read_text(), re.DOTALL)
    namespace = {}
    exec(code.replace("orders/", f"{directory}/"), namespace)  # noqa: S102
    return namespace["by_pyarrow"].to_pylist(), namespace["by_duckdb"].to_arrow_table().to_pylist()


def read_directory_column(directory, name):
    if not (directory / "_common_metadata").exists():
        return []
    schema = pyarrow.parquet.read_schema(directory / "_common_metadata")
    return pyarrow.dataset.dataset(directory, schema=schema).to_table(columns=[name])[name].to_pylist()


def check_schema_changes(tmp_path, arguments, options, send, is_nested):
    out = tmp_path / "out"
    with start_command(
        "read", *arguments, "--follow", "--checkpoint", tmp_path / "checkpoint", "--out", out, **options
    ) as process:
        wait_until((tmp_path / "checkpoint/checkpoint.json").exists)
        for count, (schema, row) in enumerate(VERSIONS):
            send(schema, row)
            # Only a schema change closes a file here, so the previous version's file is published now.
            wait_until(
                lambda count=count: (
                    len(list(out.glob("*.parquet"))) == count and (out / ".staging").exists() or process.poll()
                )
            )
            time.sleep(0.5)
        send(*VERSIONS[0])
        time.sleep(1.5)
        terminate(process)
    expected = sorted(
        ({"old": None, "new": None} | row for _, row in [*VERSIONS, VERSIONS[0]]), key=lambda row: row["id"]
    )
    duckdb.sql("SET TimeZone = 'UTC'")
    for rows in read_with_documented_recipes(out):
        rows = [row["value"] if is_nested else row for row in rows]
        assert (
            sorted(({name: row[name] for name in ("id", "old", "new")} for row in rows), key=lambda row: row["id"])
            == expected
        )
    assert sorted(path.name[:5] for path in out.iterdir()) == ["_clai", "_comm"] + ["part-"] * len(VERSIONS)


def check_faults(tmp_path, arguments, options, send, faults):
    """Kills the reader at random times while `send` produces numbers and each of `faults` is injected at least once."""
    rng, out, sent, stop = random.Random(SEED), tmp_path / "out", [0], threading.Event()
    arguments = ["read", *arguments, "--checkpoint", tmp_path / "checkpoint", "--out", out]
    failures = []

    def produce():
        try:
            while not stop.wait(0.01):
                send(range(sent[0], sent[0] + 50))
                sent[0] += 50
        except BaseException as failure:
            failures.append(failure)
            raise

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        for iteration in range(KILLS):
            sizes = {"maxFileSeconds": rng.choice([0, 0, 1]), "maxBytesPerTrigger": rng.choice([500, 5000, 0])}
            with start_command(*arguments, "--follow", **options, **sizes) as process:
                if iteration < len(faults) or rng.random() < 0.2:
                    # The reader must recover from the fault without a restart.
                    file_count = len(list(out.glob("*.parquet")))
                    wait_until(
                        lambda file_count=file_count: len(list(out.glob("*.parquet"))) > file_count or process.poll()
                    )
                    (faults[iteration] if iteration < len(faults) else rng.choice(faults[1:]))()
                    expected_count = sent[0] + 50
                    wait_until(
                        lambda expected_count=expected_count: (
                            len(read_directory_column(out, "value")) >= expected_count or process.poll()
                        ),
                        180,
                    )
                time.sleep(rng.uniform(0, 1) ** 2)
                assert process.poll() is None, process.stderr.read().decode()
            values = read_directory_column(out, "value")
            assert len(values) == len(set(values))
    finally:
        stop.set()
        producer.join()
    assert not failures
    with start_command(*arguments, **options) as process:
        assert process.wait(60) == 0, process.stderr.read().decode()
    assert sorted(set(map(int, read_directory_column(out, "value")))) == list(range(sent[0]))
    assert all(pyarrow.parquet.read_metadata(file).num_rows for file in out.glob("*.parquet"))
    return len(read_directory_column(out, "value")), sent[0]
