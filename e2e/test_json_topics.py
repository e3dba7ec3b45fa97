"""Topics of JSON that has no schema, or more fields than its schema, on both brokers."""

import json
import random
import re
import runpy
from decimal import Decimal

import pyarrow.parquet
import pytest
from harness import HERE, create_record_schema, get_column, read, run, run_failing, write
from spark_support import Connector

import colstream

ROUND_TRIP = runpy.run_path(HERE.parent / "python/tests/test_round_trip.py")
generate_document, parse_exactly = ROUND_TRIP["generate_document"], ROUND_TRIP["parse_exactly"]


class Topic:
    def __init__(self, broker, name):
        self.broker, self.name, self.url = broker, broker.create(name), broker.url
        self.is_kafka = broker.url.startswith("kafka")
        self.options = {"valueFormat": "json"} | ({"layout": "flat"} if self.is_kafka else {})
        self.arguments = (self.url, "--topic", name)

    def send(self, *messages):
        texts = [message if isinstance(message, str) else json.dumps(message) for message in messages]
        self.broker.send(self.name, [text.encode() for text in texts], **self.get_batching())

    def get_batching(self):
        return {} if self.is_kafka else {"batching_enabled": True, "batching_max_messages": 20}

    def read(self, *arguments, **options):
        return read(*self.arguments, *arguments, **(self.options | options))

    def receive(self):
        return [message.value() if self.is_kafka else message.data() for message in self.broker.receive(self.name)]

    def update_directory(self, directory):
        arguments = ("--checkpoint", directory / "checkpoint", "--out", directory / "out")
        return run("read", *self.arguments, *arguments, **self.options).stderr.decode()


@pytest.fixture(params=["kafka", "pulsar"])
def topic(request, name):
    return Topic(request.getfixturevalue(request.param), name)


def read_with_documented_recipes(directory, columns):
    """Returns the rows as read by each recipe in docs/delivery.md, and asserts that the recipes agree."""
    [code] = re.findall(r"```python\n(.*?)```", (HERE.parent / "docs/delivery.md").read_text(), re.DOTALL)
    namespace = {}
    exec(code.replace("orders/", f"{directory}/out/"), namespace)  # noqa: S102
    tables = [
        namespace["by_pyarrow"],
        namespace["by_duckdb"].to_arrow_table(),
        namespace["by_polars"].collect().to_arrow(),
    ]
    first, *others = [table.sort_by("n").select(columns).to_pylist() for table in tables]
    assert others == [first, first]
    return first


def test_every_recipe_reads_a_directory_with_schema_drift(topic, tmp_path):
    messages = [
        {"geo": None, "tags": [], "price": 10},
        {"geo": {"lat": 1.5}, "tags": [None]},
        {"geo": None, "tags": [{"k": 1}], "price": 10.5},
        {"geo": {"lat": 2, "city": "Oslo"}, "tags": [{"k": 0.5, "v": True}], "meta": {}},
        {"geo": "unknown", "price": 11, "meta": {"a": "b"}},
    ]
    for index, message in enumerate(messages):
        topic.send({"n": index, **message})
        log = topic.update_directory(tmp_path)
    assert "another type: 1" in log
    rows = read_with_documented_recipes(tmp_path, ["geo", "tags", "price", "meta", "__unknown"])
    assert [list(row.values()) for row in rows] == [
        [None, [], 10.0, None, None],
        [{"lat": 1.5, "city": None}, [None], None, None, None],
        [None, [{"k": 1.0, "v": None}], 10.5, None, None],
        [{"lat": 2.0, "city": "Oslo"}, [{"k": 0.5, "v": True}], None, None, '{"meta":{}}'],
        [None, None, 11.0, {"a": "b"}, '{"geo":"unknown"}'],
    ]


def test_a_checkpoint_of_version_1_takes_its_types_from_the_files(topic, tmp_path):
    topic.send({"n": 0, "geo": {"lat": 1.5}, "price": 10, "id": 2**60 + 1})
    topic.update_directory(tmp_path)
    path = tmp_path / "checkpoint/checkpoint.json"
    stored = json.loads(path.read_text())
    assert stored.pop("inferredTypes") and stored["version"] == 2
    path.write_text(json.dumps(stored | {"version": 1}))
    for file in [*(tmp_path / "out").glob("*.parquet"), tmp_path / "out/_common_metadata"]:
        pyarrow.parquet.write_table(pyarrow.parquet.ParquetFile(file).read().drop_columns("__unknown"), file)
    topic.send({"n": 1, "geo": {"lat": 2}, "price": 10.5, "id": 0.5})
    topic.update_directory(tmp_path)
    assert read_with_documented_recipes(tmp_path, ["geo", "price", "id", "__unknown"]) == [
        {"geo": {"lat": 1.5}, "price": 10.0, "id": 2**60 + 1, "__unknown": None},
        {"geo": {"lat": 2.0}, "price": 10.5, "id": None, "__unknown": '{"id":0.5}'},
    ]


def test_arbitrary_json_is_restored_from_a_stream_with_restarts(topic, tmp_path):
    rng, documents, restored = random.Random(12), [], []
    for _ in range(25):
        documents += (step := [generate_document(rng) for _ in range(rng.randint(1, 3))])
        topic.send(*step)
        options = {"checkpoint": tmp_path, "available_now": True, "startingOffsets": "earliest", **topic.options}
        with colstream.stream(topic.url, topic.name, **options) as stream:
            for batch in stream:
                restored += colstream.encode(batch.read_all(), format="json").to_pylist()
                batch.commit()
    assert list(map(parse_exactly, restored)) == list(map(parse_exactly, documents))


@pytest.mark.parametrize("mode", ["FAILFAST", "PERMISSIVE"])
def test_a_bounded_read_is_inferred_from_every_message(topic, mode):
    topic.send(*[{"price": 10}] * 1500, {"price": 10.5, "note": "new"})
    rows = topic.read(mode=mode)
    assert (get_column(rows, "price")[1499:], get_column(rows, "note")[1499:]) == ([10.0, 10.5], [None, "new"])
    assert (rows.column_names[-1], rows["__unknown"].null_count) == ("__unknown", 1501)


def test_beyond_the_limit_samples_are_spread_over_the_range(topic):
    messages = [{"a": 1, "pad": "x" * 40} for _ in range(40_000)]
    topic.send(*messages[:12_000], *[{"middle": True}] * 4000, *messages[16_000:], {"a": 1.5})
    rows = topic.read(maxInferenceBytes=100_000)
    assert rows.num_rows == 40_001 and {"middle", "a"} <= set(rows.column_names)


def test_envelopes_that_gain_a_column_are_all_read(topic):
    def create_envelope(payload):
        fields = [{"field": name, "type": "int32", "optional": True} for name in payload]
        return {"schema": {"type": "struct", "fields": fields}, "payload": payload}

    topic.send(*[create_envelope({"id": 1})] * 1500, create_envelope({"id": 2, "added": 3}))
    assert get_column(topic.read(), "added")[1499:] == [None, 3]


def test_a_reader_schema_determines_the_types(topic):
    topic.send({"price": 10, "other": 1})
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    rows = topic.read(readerSchema=json.dumps(create_record_schema([("price", decimal)])))
    assert (get_column(rows, "price"), "other" in rows.column_names) == ([Decimal("10.00")], False)


def test_a_plan_contains_no_payload(topic):
    topic.send({"secret": "4111-1111"})
    plan = colstream._native.SparkTable(
        colstream._native.SourceHandle(topic.url, [("topic", topic.name), *topic.options.items()]), None
    ).to_json()
    assert "secret" in plan and "4111" not in plan and json.dumps(list(b"4111"), separators=",:")[1:-1] not in plan


def test_dropped_rows_do_not_depend_on_the_columns(topic):
    topic.send({"a": 1, "b": 2}, "not JSON", {"a": 1, "b": "x"})
    schema = json.dumps(create_record_schema([("a", "int"), ("b", "int")]))
    for columns in ["__topic", "a", "b"]:
        assert topic.read("--columns", columns, mode="DROPMALFORMED", valueSchema=schema).num_rows == 1
    assert topic.read("--columns", "__topic", mode="PERMISSIVE", valueSchema=schema)["__error"].null_count == 1


def test_unknown_fields_are_copied_or_rejected(topic):
    message = {"id": 1, "total": 19.99}
    topic.send(message)
    rows = topic.read(valueSchema=json.dumps(create_record_schema([("id", "int")])))
    assert (rows.column_names[-1], get_column(rows, "__unknown")) == ("__unknown", ['{"total":19.99}'])
    copy = Topic(topic.broker, topic.name + "-copy")
    write(rows, copy.url, "--topic", copy.name, **copy.options)
    assert list(map(json.loads, copy.receive())) == [message]

    target = Topic(topic.broker, topic.name + "-avro")
    options = target.options | {"valueFormat": "avro", "valueSchema": json.dumps(create_record_schema([("id", "int")]))}
    assert "unknownFields=ignore" in write(rows, target.url, "--topic", target.name, status=1, **options)
    write(rows, target.url, "--topic", target.name, unknownFields="ignore", **options)
    assert target.receive() == [b"\x02"]


def test_keys_and_values_in_sparks_layout_are_copied_losslessly(kafka, name):
    messages = [{"key": b'{"id":1,"k":2}', "value": b'[1,"a"]'}, {"key": b'{"id":2}', "value": b"[true]"}]
    kafka.send(kafka.create(name), messages)
    options = {"keySchema": json.dumps({"properties": {"id": {"type": "integer"}}}), "valueFormat": "json"}
    rows = read(kafka.url, "--topic", name, **options)
    assert (get_column(rows, "value"), get_column(rows, "__unknown")) == (
        [["1", '"a"'], ["true"]],
        ['{"__key.k":2}', None],
    )
    write(rows, kafka.url, "--topic", kafka.create(name + "-copy"), **options)
    assert [{"key": copy.key(), "value": copy.value()} for copy in kafka.receive(name + "-copy")] == messages


def test_an_out_of_range_event_time_is_an_error(pulsar, name):
    pulsar.send(name, [(b"a", {"event_timestamp": 1_700_000_000 * 10**9})])
    assert "`__eventTime` is 1700000000000000000 ms" in run_failing("read", pulsar.url, "--topic", name)
    assert get_column(read(pulsar.url, "--topic", name, "--columns", "value"), "value") == [b"a"]


def test_spark_keeps_a_new_key_and_stops_at_a_wider_type(spark, topic):
    topic.send({"price": 10, "mixed": 1, "none": None}, {"price": 11, "mixed": "a"})
    frame = Connector(spark, topic.broker).read(topic.name, **topic.options).select("price", "mixed", "__unknown")
    topic.send({"price": 12, "note": "new"})
    assert sorted(map(tuple, frame.collect())) == [(10, "1", None), (11, '"a"', None), (12, None, '{"note":"new"}')]
    topic.send({"price": 12.5})
    with pytest.raises(Exception, match="requires a change to the inferred schema"):
        frame.collect()
    restarted = Connector(spark, topic.broker).read(topic.name, **topic.options)
    assert sorted(row.price for row in restarted.collect()) == [10, 11, 12, 12.5]
