"""Object storage, Hive's partitions and compression."""

import datetime
import io
import json
import os
import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from harness import HERE, get_column, run, run_failing, run_json, run_jsonl

import colstream

ORDERS = HERE.parent / "examples/orders"
JSON_ROWS = {"valueFormat": "json", "layout": "flat"}


def write_directory(kafka, topic, directory, *arguments, checkpoint="checkpoint", **options):
    paths = ["--checkpoint", f"{directory}/{checkpoint}", "--out", f"{directory}/out"]
    return run("read", kafka.url, "--topic", topic, *paths, *arguments, **JSON_ROWS, **options).stderr.decode()


def read_dataset(directory):
    schema = pyarrow.parquet.read_schema(directory / "_common_metadata")
    return pyarrow.dataset.dataset(directory, schema=schema, partitioning="hive").to_table().sort_by("id")


def test_values_stay_text_in_paths_and_three_readers_get_them_back(kafka, spark, name, tmp_path):
    values = [
        "plain",
        "a/b",
        "..",
        "../../x",
        "x=y",
        "100%",
        "%2F",
        "a b+c",
        "Zürich",
        "a\nb",
        "*?[",
        "NULL",
        "_x",
        None,
    ]
    kafka.send(kafka.create(name), [json.dumps({"id": id, "city": value}) for id, value in enumerate(values)])
    assert write_directory(kafka, name, tmp_path, partitionBy="city").count("committed") == len(values)
    out = tmp_path / "out"
    assert {path.parent.parent for path in tmp_path.rglob("*.parquet")} == {out}
    assert get_column(read_dataset(out), "city") == values
    assert [row[0] for row in duckdb.sql(f"SELECT city FROM '{out}/*/*.parquet' ORDER BY id").fetchall()] == values
    assert [row.city for row in spark.read.parquet(str(out)).orderBy("id").collect()] == values


def test_a_value_that_a_path_cannot_have_stays_in_its_file(kafka, name, tmp_path):
    values = ["", None, "__HIVE_DEFAULT_PARTITION__"]
    kafka.send(kafka.create(name), [json.dumps({"id": id, "city": value}) for id, value in enumerate(values)])
    write_directory(kafka, name, tmp_path, partitionBy="city")
    query = f"SELECT city FROM read_parquet('{tmp_path}/out/*/*.parquet', hive_partitioning = false, union_by_name = true) ORDER BY id"
    assert [row[0] for row in duckdb.sql(query).fetchall()] == values
    assert get_column(read_dataset(tmp_path / "out"), "id") == [0, 1, 2]


def test_days_hours_nested_fields_and_metadata_columns(kafka, name, tmp_path):
    times = [datetime.datetime(2027, 1, day, hour, 59, tzinfo=datetime.UTC) for day, hour in [(7, 23), (8, 0)]]
    rows = [{"id": 0, "to": {"zone": 5}}, {"id": 1, "to": None}]
    kafka.send(
        kafka.create(name),
        [
            {"value": json.dumps(row), "timestamp": int(time.timestamp()) * 1000}
            for row, time in zip(rows, times, strict=True)
        ],
    )
    write_directory(kafka, name, tmp_path, partitionBy="day(__eventTime), hour(__eventTime), to.zone, __partition")
    assert sorted(str(path.parent.relative_to(tmp_path / "out")) for path in tmp_path.rglob("*.parquet")) == [
        "eventTime_day=2027-01-07/eventTime_hour=2027-01-07-23/to_zone=5/partition=0",
        "eventTime_day=2027-01-08/eventTime_hour=2027-01-08-00/to_zone=__HIVE_DEFAULT_PARTITION__/partition=0",
    ]
    table = read_dataset(tmp_path / "out")
    assert (get_column(table, "__eventTime"), get_column(table, "eventTime_day")) == (
        times,
        [time.date() for time in times],
    )
    assert "its files have `partitionBy=day(__eventTime)," in write_directory(kafka, name, tmp_path, status=1)


@pytest.mark.parametrize(
    ("partitioning", "status", "reason"),
    [
        ("cty", 1, "not a column"),
        ("price", 1, "expected a string"),
        ("day(id)", 1, "not a timestamp"),
        ("week(t)", 2, "expected a column"),
        ("city", 1, "limit of 255"),
    ],
)
def test_an_unusable_partitioning_is_explained_and_commits_nothing(kafka, name, tmp_path, partitioning, status, reason):
    kafka.send(kafka.create(name), [json.dumps({"id": 1, "price": 0.5, "city": "x" * 300})])
    assert reason in write_directory(kafka, name, tmp_path, partitionBy=partitioning, status=status)
    write_directory(kafka, name, tmp_path)
    assert read_dataset(tmp_path / "out").num_rows == 1


def test_rows_beyond_the_memory_limit_keep_their_order_in_one_file_for_each_directory(kafka, name, tmp_path):
    count = 80_000
    rows = pa.table({"id": range(count), "shard": [id % 20 for id in range(count)], "padding": ["x" * 1000] * count})
    colstream.write(rows, kafka.url, kafka.create(name, **{"compression.type": "zstd"}), format="json")
    assert (
        colstream.copy_to_directory(
            kafka.url, name, tmp_path / "out", checkpoint=tmp_path / "c", partitionBy="shard", **JSON_ROWS
        )
        == count
    )
    for shard in range(20):
        [file] = (tmp_path / f"out/shard={shard}").iterdir()
        assert get_column(pyarrow.parquet.ParquetFile(file).read(["id"]), "id") == list(range(shard, count, 20))


@pytest.mark.parametrize("codec", ["zstd", "gzip", "none"])
def test_compression(kafka, name, tmp_path, codec):
    kafka.send(kafka.create(name), [b'{"id":1}'])
    write_directory(kafka, name, tmp_path, compression=codec)
    run("decode", f"{ORDERS}.jsonl", "--out", tmp_path / "one.parquet", compression=codec)
    codecs = [
        pyarrow.parquet.read_metadata(file).row_group(0).column(0).compression for file in tmp_path.rglob("*.parquet")
    ]
    assert codecs == [codec.upper().replace("NONE", "UNCOMPRESSED")] * 2
    assert "`compression`" in run_failing("decode", f"{ORDERS}.jsonl", "--to", "csv", compression="zstd", status=2)


def test_jobs_on_disjoint_partitions_share_a_prefix_whose_objects_are_named_like_files(kafka, s3, name, tmp_path):
    kafka.send(
        kafka.create(name, 2), [{"value": b'{"id":0}', "partition": 0}, {"value": b'{"id":1,"a":2}', "partition": 1}]
    )
    url = f"s3://lake/{name}"
    for index in "01":
        write_directory(kafka, name, url, "--partition", index, checkpoint=index)
    assert "another checkpoint" in write_directory(kafka, name, url, checkpoint="all", status=1)
    ids = sorted(json.loads(s3.read_bytes(f"{url}/{index}/checkpoint.json"))["id"] for index in "01")
    expected = [
        *(f"_claims/{id}.claim" for id in ids),
        "_common_metadata",
        *(f"part-0000000001-{id}.parquet" for id in ids),
    ]
    assert s3.list_files(f"{url}/out") == expected
    assert read_dataset(s3.download(f"{url}/out", tmp_path)).select(["id", "a"]).to_pydict() == {
        "id": [0, 1],
        "a": [None, 2],
    }
    kafka.send(name, [b"{}"])
    assert run_json("lag", kafka.url, "--checkpoint", f"{url}/0")["lag"] == 1


def test_input_and_output_files(kafka, s3, name):
    url = f"s3://lake/{name}/a b%20c"
    s3.write_bytes(f"{url}/orders.bin", Path(f"{ORDERS}.bin").read_bytes())
    run("decode", f"{url}/orders.bin", "--schema", f"{ORDERS}.avsc", "--out", f"{url}/orders.parquet")
    assert get_column(pyarrow.parquet.read_table(io.BytesIO(s3.read_bytes(f"{url}/orders.parquet"))), "id") == [
        1001,
        1002,
        1003,
    ]
    run("write", kafka.url, f"{url}/orders.parquet", "--topic", kafka.create(name), **JSON_ROWS)
    assert [json.loads(message.value())["id"] for message in kafka.receive(name)] == [1001, 1002, 1003]
    assert f"{url}/missing.jsonl" in run_failing("decode", f"{url}/missing.jsonl")


def test_a_large_file_is_uploaded_in_parts(s3, name, tmp_path):
    lines = "".join(f'{{"text":"{os.urandom(500).hex()}"}}\n' for _ in range(35_000))
    (tmp_path / "rows.jsonl").write_text(lines)
    run("decode", tmp_path / "rows.jsonl", "--out", f"s3://lake/{name}.jsonl")
    assert s3.read_bytes(f"s3://lake/{name}.jsonl").decode() == lines


def test_a_wrong_secret_is_reported_without_it(s3, name, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    error = run_failing("decode", f"{ORDERS}.jsonl", "--out", f"s3://lake/{name}.jsonl")
    assert "403" in error
    assert "hunter2" not in error


def test_a_newer_stream_fences_an_older_one_and_pulsars_subscription_is_released(pulsar, s3, name):
    pulsar.send(name, [b"a"])
    checkpoint = Path(f"s3://lake/{name}")
    with colstream.stream(pulsar.url, name, checkpoint=checkpoint, startingOffsets="earliest") as older:
        stale = next(older)
        with colstream.stream(pulsar.url, name, checkpoint=checkpoint) as newer:
            with pytest.raises(colstream.CheckpointError, match="fenced"):
                stale.commit()
            next(newer).commit()
    assert run_jsonl("read", pulsar.url, "--topic", name, "--checkpoint", checkpoint) == []
    assert len(colstream.release(pulsar.url, checkpoint)) == 1
    assert pulsar.get_cursors(name) == {}


def test_recovery_skips_an_object_that_was_published_before_the_crash(kafka, s3, name):
    kafka.send(kafka.create(name), [b'{"id":0}'])
    url = f"s3://lake/{name}"
    write_directory(kafka, name, url, checkpoint="c")
    files = s3.list_files(f"{url}/out")
    [manifest] = re.findall(r"part-[\w.-]+\.manifest", s3.read_bytes(f"{url}/c/checkpoint.json").decode())
    s3.write_bytes(f"{url}/out/.staging/{manifest}", json.dumps(files[-1:]).encode())
    write_directory(kafka, name, url, checkpoint="c")
    assert s3.list_files(f"{url}/out") == files
