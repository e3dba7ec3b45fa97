"""The package as a notebook uses it."""

import asyncio
import io
import json
from decimal import Decimal

import fastavro
import pandas
import polars
import pytest
from harness import create_record_schema
from job_support import is_kafka

import colstream


def get_options(broker, registry):
    return {"options": registry.o} if is_kafka(broker) else {}


def test_a_reader_shows_and_converts_itself(kafka, name, capsys):
    big = 2**53 + 1
    kafka.send(kafka.create(name), [json.dumps({"id": big, "inner": {"n": big}}), '{"inner": {"n": null}}'] * 4)
    reader = colstream.read(kafka.url, name, format="json", layout="flat")
    assert repr(reader).startswith(f"colstream.Reader of {name}, at most 8 messages\n  id: int64\n")
    assert (reader.head().num_rows, reader.head(1)["id"].to_pylist()) == (5, [big])
    frame = reader.to_pandas()
    assert (frame["id"][0], frame["inner"][0]["n"], len(frame)) == (big, big, 8)
    assert reader.to_polars()["id"].to_list() == reader.to_arrow()["id"].to_pylist() == [big, None] * 4
    with pytest.raises(TypeError, match="to_pandas"):
        pandas.DataFrame(reader)
    assert capsys.readouterr().err == ""
    assert reader.to_arrow(progress=True) == reader.to_arrow()
    assert "100%" in capsys.readouterr().err


def test_read_and_decode_take_the_same_schema_format_and_message(kafka, name):
    keywords = {
        "schema": 'syntax = "proto3"; message A { int64 a = 1; } message B { int64 b = 1; }',
        "format": "protobuf",
        "message": "B",
    }
    colstream.write([{"b": 7}], kafka.url, kafka.create(name), **keywords)
    assert colstream.decode([kafka.receive(name)[0].value()], **keywords)["b"].to_pylist() == [7]
    assert colstream.read(kafka.url, name, layout="flat", **keywords).to_arrow()["b"].to_pylist() == [7]


def test_frames_need_no_layout_and_name_their_key(kafka, name):
    kafka.create(name)
    frames = [
        [{"id": 1}, {"id": 2, "late": "x"}],
        polars.LazyFrame({"id": [3], "value": ["v"]}),
        pandas.DataFrame({"id": [4]}, index=[9]),
        pandas.DataFrame({"n": [0]}, index=pandas.RangeIndex(5, 6, name="id")),
    ]
    assert [colstream.write(frame, kafka.url, name, key="id", format="json") for frame in frames] == [2, 1, 1, 1]
    colstream.write({"key": ["k"], "value": ['{"raw":true}']}, kafka.url, name)
    assert [(message.key(), json.loads(message.value())) for message in kafka.receive(name)] == [
        (b"1", {"id": 1, "late": None}),
        (b"2", {"id": 2, "late": "x"}),
        (b"3", {"id": 3, "value": "v"}),
        (b"4", {"id": 4}),
        (b"5", {"id": 5, "n": 0}),
        (b"k", {"raw": True}),
    ]
    with pytest.raises(colstream.OptionError, match="key column `Id`"):
        colstream.write(frames[0], kafka.url, name, key="Id", format="json")


def test_the_first_decimals_do_not_limit_later_ones(broker, registry, name):
    options = get_options(broker, registry)
    prices = [Decimal("1.5"), Decimal("123456789012.34"), Decimal("0.000001")]
    colstream.write(
        pandas.DataFrame({"id": [0], "price": prices[:1]}), broker.url, broker.create(name), key="id", **options
    )
    colstream.write([{"id": 0, "price": price} for price in prices[1:]], broker.url, name, **options)
    layout = {"layout": "flat"} if is_kafka(broker) else {}
    assert colstream.read(broker.url, name, **layout, **options).to_arrow()["price"].to_pylist() == prices


def test_decimals_keep_their_digits_under_an_existing_schema(pulsar, name):
    schema = create_record_schema([("price", {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2})])
    pulsar.send(name, [{"price": Decimal("1.00")}], schema)
    colstream.write([{"price": Decimal("19.99")}], pulsar.url, name)
    assert fastavro.schemaless_reader(io.BytesIO(pulsar.receive(name)[1].data()), schema) == {"price": Decimal("19.99")}


def test_async_for_does_not_block_and_a_cancelled_wait_loses_nothing(kafka, name, tmp_path):
    async def consume():
        async with colstream.stream(
            kafka.url, kafka.create(name), checkpoint=tmp_path, maxOffsetsPerTrigger=1
        ) as stream:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
            kafka.send(name, [b"a", b"b"])
            values = []
            async for batch in stream:
                values += batch.to_arrow()["value"].to_pylist()
                batch.commit()
                if b"b" in values:
                    return values

    async def drain():
        return [
            batch.num_rows
            async for batch in colstream.stream(kafka.url, name, startingOffsets="earliest", available_now=True)
        ]

    assert asyncio.run(consume()) == [b"a", b"b"]
    assert asyncio.run(drain()) == [2]
