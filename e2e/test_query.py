"""Pushdown gives the same rows as filtering everything, in Polars, DuckDB and DataFusion, and fetches less."""

import datetime
import json
import os
import random

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from harness import create_record_schema, get_column, read, run, run_failing, run_jsonl, wait_until
from job_support import is_kafka, open_relay
from streams import SEED

import colstream

QUERY_COUNT = int(os.environ.get("QUERIES", "25"))
BASE_MILLIS = 1_800_000_000_000
SCHEMA = create_record_schema([("id", "long"), ("a_b", "string")])


def create_kafka_topics(kafka, name, rng):
    """Returns a compacted topic and one with aborted transactions. Both have times that are out of order."""

    def create_messages(count):
        return [
            {
                "key": f"k{rng.randrange(25)}",
                "value": json.dumps({"id": rng.randrange(50), "a.b": rng.choice("xy")}),
                "partition": rng.randrange(3),
                "timestamp": BASE_MILLIS + rng.randrange(40),
            }
            for _ in range(count)
        ]

    compaction = {
        "cleanup.policy": "compact",
        "segment.ms": 100,
        "min.cleanable.dirty.ratio": 0,
        "message.timestamp.after.max.ms": 2**62,
    }
    compacted = kafka.create(name + "-a", 3, **compaction)
    kafka.send(compacted, create_messages(200))
    # A later timestamp closes the segment, and the rows are fixed once compaction is turned off.
    kafka.send(
        compacted,
        [{"key": "last", "value": "{}", "partition": index, "timestamp": BASE_MILLIS + 5000} for index in range(3)],
    )
    wait_until(lambda: len(kafka.receive(compacted)) <= 3 * 26)
    transactional = kafka.create(name + "-b", 3, **{"message.timestamp.after.max.ms": 2**62})
    producer = kafka.producer(**{"transactional.id": name})
    producer.init_transactions()
    for index in range(6):
        producer.begin_transaction()
        kafka.send(transactional, create_messages(25), producer)
        producer.abort_transaction() if index % 2 else producer.commit_transaction()
    wait_until(lambda: len(kafka.receive(transactional)) == 75)
    return [compacted, transactional], {"format": "json", "layout": "flat"}


def create_pulsar_topics(pulsar, name, rng):
    topics = [pulsar.create(name + "-a", 3), pulsar.create(name + "-b")]
    for topic in topics * 4:
        rows = [
            ({"id": rng.randrange(50), "a_b": rng.choice("xy")}, {"partition_key": f"k{rng.randrange(9)}"})
            for _ in range(15)
        ]
        pulsar.send(topic, rows, SCHEMA, batching_enabled=rng.random() < 0.5)
    pulsar.compact(topics[1])
    return topics, {"maxClockSkew": "0ms", "options": {"pulsar.reader.readCompacted": True}}


def format_literal(value):
    if isinstance(value, datetime.datetime):
        return f"CAST('{value.isoformat()}' AS TIMESTAMP WITH TIME ZONE)"
    return f"'{value}'" if isinstance(value, str) else str(value)


def create_predicate(rng, domains, depth=2):
    """Returns one random predicate as SQL and as a Polars expression."""
    if depth and rng.random() < 0.6:
        (left_sql, left), (right_sql, right) = (create_predicate(rng, domains, depth - 1) for _ in range(2))
        choices = [(f"({left_sql} AND {right_sql})", left & right)] * 3
        return rng.choice([*choices, (f"({left_sql} OR {right_sql})", left | right), (f"(NOT {left_sql})", ~left)])
    name = rng.choice(list(domains))
    column, (first, second) = pl.col(name), rng.choices(domains[name], k=2)
    if isinstance(first, datetime.datetime):
        first += datetime.timedelta(microseconds=rng.choice([0, 0, -1, 1, 500]))
    sql_column, first_sql, second_sql = f'"{name}"', format_literal(first), format_literal(second)
    return rng.choice(
        [
            (f"{sql_column} = {first_sql}", column == first),
            (f"{sql_column} < {first_sql}", column < first),
            (f"{sql_column} <= {first_sql}", column <= first),
            (f"{first_sql} < {sql_column}", pl.lit(first) < column),
            (f"{sql_column} >= {first_sql}", column >= first),
            (f"{sql_column} <> {first_sql}", column != first),
            (f"{sql_column} IN ({first_sql}, {second_sql})", column.is_in([first, second])),
            (f"{sql_column} BETWEEN {first_sql} AND {second_sql}", column.is_between(pl.lit(first), pl.lit(second))),
        ]
    )


def sort_rows(frame):
    return sorted(map(repr, pl.DataFrame(frame).rows()))


def test_random_queries_give_the_same_rows_with_and_without_pushdown(broker, name):
    rng = random.Random(SEED)
    topics, options = (create_kafka_topics if is_kafka(broker) else create_pulsar_topics)(broker, name, rng)
    everything, lazy = (
        colstream.read(broker.url, topics, **options).to_polars(),
        colstream.scan(broker.url, topics, **options),
    )
    names = [
        name
        for name in everything.columns
        if name not in ("__headers", "__messageProperties", "__messageId", "__unknown")
    ]
    filtered = [
        "id",
        "__topic",
        *(["__partition", "__offset", "__eventTime"] if is_kafka(broker) else ["__publishTime"]),
    ]
    domains = {name: sorted(everything[name].drop_nulls().unique()) for name in filtered}
    command_options = (
        {"valueFormat": "json", "layout": "flat"} if is_kafka(broker) else {"maxClockSkew": 0, **options["options"]}
    )
    connection = duckdb.connect().execute("SET TimeZone = 'UTC'")
    connection.register("lazy", lazy)
    row_counts = set()
    for _ in range(QUERY_COUNT):
        (sql, predicate), columns = create_predicate(rng, domains), rng.sample(names, rng.randrange(1, 4))
        expected = sort_rows(everything.filter(predicate).select(columns))
        row_counts.add(len(expected))
        selection = ", ".join(f'"{column}"' for column in columns)
        assert sort_rows(lazy.filter(predicate).select(columns).collect()) == expected, sql
        assert sort_rows(connection.sql(f"SELECT {selection} FROM lazy WHERE {sql}").pl()) == expected, sql
        union = " UNION ALL ".join(f"SELECT {selection} FROM '{broker.url}/{topic}' WHERE {sql}" for topic in topics)
        assert (
            sort_rows(pa.ipc.open_stream(run("sql", union, "--to", "arrow", o=command_options).stdout).read_all())
            == expected
        ), sql
        limit = rng.randrange(1, 20)
        assert lazy.filter(predicate).head(limit).collect().height == min(limit, len(expected))
        if rng.random() < 0.3:
            assert len(run_jsonl("sql", f"{union} LIMIT {limit}", o=command_options)) == min(limit, len(expected))
    assert len(row_counts) > QUERY_COUNT / 3
    assert lazy.head(7).collect().height == 7
    assert lazy.select(pl.len()).collect().item() == everything.height


@pytest.mark.parametrize(("count", "recent_count"), [(100_000, 10), pytest.param(10**7, 1000, marks=pytest.mark.slow)])
def test_a_query_for_recent_messages_fetches_few_bytes(broker, name, count, recent_count):
    broker.create(name)
    values = pa.array([os.urandom(100) for _ in range(100_000)])
    colstream.write({"value": pa.chunked_array([values] * (count // len(values)))}, broker.url, name)
    start_time = datetime.datetime.now(datetime.UTC) + datetime.timedelta(milliseconds=2)
    wait_until(lambda: datetime.datetime.now(datetime.UTC) > start_time + datetime.timedelta(milliseconds=2))
    colstream.write({"value": values[:recent_count]}, broker.url, name)
    time_column = "timestamp" if is_kafka(broker) else "__publishTime"
    filters = [(f'"{time_column}" >= {format_literal(start_time)}', pl.col(time_column) >= start_time)]
    filters += [
        (
            f'"offset" >= {count} AND "partition" IN (0, 5)',
            (pl.col("offset") >= count) & pl.col("partition").is_in([0, 5]),
        )
    ] * is_kafka(broker)
    with open_relay(broker) as (relay, url, options):
        options |= {"maxClockSkew": 0}
        lazy = colstream.scan(url, name, options=options)
        for sql, predicate in filters:
            assert lazy.filter(predicate).collect().height == recent_count
            assert duckdb.connect().execute("SET TimeZone = 'Asia/Tokyo'").sql(
                f"SELECT count(*) FROM lazy WHERE {sql}"
            ).fetchall() == [(recent_count,)]
            assert run_jsonl("sql", f"SELECT count(*) AS n FROM '{url}/{name}' WHERE {sql}", o=options) == [
                {"n": recent_count}
            ]
        future = f"SELECT 1 FROM '{url}/{name}' WHERE {time_column} > now() + INTERVAL '1 minute'"
        assert run_jsonl("sql", future, o=options) == []
        assert read(url, "--topic", name, "--last", recent_count, o=options).num_rows == recent_count
        print(f"all queries together fetched {relay.response_byte_count} bytes")
        assert relay.response_byte_count < max(500_000, count)


def test_last_steps_back_over_ledgers(pulsar, name):
    for start in range(0, 30, 10):
        pulsar.send(name, [b"%d" % n for n in range(start, start + 10)], batching_enabled=start == 10)
        pulsar.call_topic_api("PUT", name, "/unload")
    for count in 1, 10, 11, 25, 40:
        assert (
            get_column(read(pulsar.url, "--topic", name, "--last", count), "value")
            == [b"%d" % n for n in range(30)][-count:]
        )


def test_each_split_is_a_partition_and_many_do_not_deadlock(kafka, name):
    kafka.send(kafka.create(name, 40), [{"value": b"v", "partition": index} for index in range(40)])
    table = f"'{kafka.url}/{name}'"
    assert (
        "partition_sizes=39"
        in run("sql", f"EXPLAIN FORMAT indent SELECT value FROM {table} WHERE partition > 0").stdout.decode()
    )
    assert run_jsonl("sql", f"SELECT partition FROM {table} ORDER BY partition") == [
        {"partition": index} for index in range(40)
    ]


def test_insert_into_by_name_and_by_position_across_brokers(kafka, pulsar, registry, name):
    pulsar.send(name, [({"id": 1, "a_b": "x"}, {"partition_key": "k"}), {"id": 2, "a_b": "y"}], SCHEMA)
    source, target = f"'{pulsar.url}/{name}'", f"'{kafka.url}/{name}'"
    assert run_jsonl("sql", f"INSERT INTO {target} SELECT * FROM {source} WHERE id = 1", o=registry.o) == [{"count": 1}]
    # Options that only a read has are not passed to the write.
    options = registry.o | {
        "layout": "flat",
        "maxClockSkew": "1m",
        "timesAsDurations": "true",
        "deadLetterTopic": "dead",
    }
    run("sql", f"INSERT INTO {target} (a_b, id) VALUES ('z', 3)", o=options)
    assert [(message.key(), message.value()[5:]) for message in kafka.receive(name)] == [
        (b"k", b"\x02\x02x"),
        (None, b"\x06\x02z"),
    ]
    assert "only be appended" in run_failing("sql", f"INSERT OVERWRITE {source} SELECT * FROM {source}")
    assert "does not exist" in run_failing("sql", f"SELECT * FROM '{pulsar.url}/{name}-missing'")


def test_a_malformed_message_fails_a_query_in_every_engine(pulsar, name):
    pulsar.send(name, [{"id": 1, "a_b": "x"}, b"\x02\x7f"], SCHEMA)
    lazy = colstream.scan(pulsar.url, name)
    for query in lazy.collect, duckdb.sql("SELECT * FROM lazy").fetchall:
        with pytest.raises(Exception, match="`a_b`"):
            query()
    assert "`a_b`" in run_failing("sql", f"SELECT * FROM '{pulsar.url}/{name}'")
