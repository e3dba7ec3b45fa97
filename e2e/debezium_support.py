"""Captures a PostgreSQL table of every column type with Debezium's embedded engine.

Running this file rewrites the sample that the default tests read.
"""

import contextlib
import gzip
import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, JARS, wait_until

SAMPLE_PATH = HERE / "debezium/sample.json.gz"
MICROS = "(extract(epoch FROM {0}) * 1000000)::bigint"
# Debezium writes an infinite timestamp as the largest integer.
TIMESTAMP = f"CASE {{0}} WHEN 'infinity' THEN 9223372036854775807 ELSE {MICROS} END"
ZONED = """CASE WHEN isfinite({0}) THEN to_char({0} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') ELSE {0}::text END"""
TEXT, HEX = "{0}::text", "encode({0}, 'hex')"

# The name of each column, its SQL type, its Arrow type, the expression for its expected value, and two values.
COLUMNS = [
    ("flag", "boolean", "bool", "{0}", "true", "false"),
    ("small", "smallint", "int16", "{0}", "-32768", "32767"),
    ("widened", "integer", "int64", "{0}", "-2147483648", "2147483647"),
    ("big", "bigint", "int64", "{0}", "-9223372036854775808", "9223372036854775807"),
    ("object_id", "oid", "int64", "{0}::bigint", "0", "4294967295"),
    ("single", "real", "float", "{0}::float8", "1.1", "-3.4e38"),
    ("double", "double precision", "double", "{0}", "0.1", "-Infinity"),
    ("price", "numeric(10,2)", "decimal128(10, 2)", TEXT, "19.99", "-99999999.99"),
    # Debezium reports this scale as 2046.
    ("rounded", "numeric(5,-2)", "string", "{0} || '.' || repeat('0', 2046)", "123400", "-9999900"),
    ("tiny", "numeric(2,5)", "decimal128(5, 5)", TEXT, "0.00012", "-0.00099"),
    ("wide", "numeric(50,10)", "string", TEXT, "1.5", "9" * 40 + "." + "9" * 10),
    ("huge", "numeric(100,20)", "string", TEXT, "-1.5", "9" * 80 + "." + "9" * 20),
    ("unbounded", "numeric", "string", TEXT, "12.5", "-" + "7" * 300 + "." + "3" * 200),
    ("cash", "money", "decimal128(38, 2)", "{0}::numeric::text", "1.25", "-92233720368547758.07"),
    ("fixed_text", "char(3)", "string", "{0}", "abc", "äöü"),
    ("short_text", "varchar(10)", "string", "{0}", "", 'a"b\\'),
    ("long_text", "text", "string", "{0}", "line\nline", "😀"),
    ("bytes", "bytea", "binary", HEX, "\\x", "\\x00ff10"),
    ("one_bit", "bit(1)", "bool", "{0} = '1'", "1", "0"),
    ("bits", "bit(8)", "binary", "to_hex({0}::int)", "10100101", "11111111"),
    ("varying_bits", "varbit(8)", "binary", "to_hex({0}::bit(8)::int)", "10100101", "11111111"),
    ("day", "date", "date32[day]", "{0} - '1970-01-01'", "0001-01-01", "9999-12-31"),
    ("clock", "time", "duration[us]", MICROS, "23:59:59.999999", "24:00:00"),
    ("clock_millis", "time(3)", "duration[ms]", f"{MICROS} / 1000", "00:00:00.001", "24:00:00"),
    ("zoned_clock", "timetz", "string", "({0} AT TIME ZONE 'UTC')::time || 'Z'", "10:00:00+02", "01:02:03.5Z"),
    ("local", "timestamp", "timestamp[us]", TIMESTAMP, "0001-01-01 00:00:00.000001", "infinity"),
    ("local_millis", "timestamp(3)", "timestamp[ms]", f"{MICROS} / 1000", "1969-12-31 23:59:59.999", "9999-12-31"),
    ("instant", "timestamptz", "string", ZONED, "2020-01-02 03:04:05.123456+02", "-infinity"),
    ("period", "interval", "duration[us]", MICROS, "3 days 00:00:01.5", "-01:00:00"),
    ("identifier", "uuid", "string", TEXT, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "0" * 32),
    ("document", "json", "string", TEXT, '{"a": [1, 2.50]}', "[]"),
    ("binary_document", "jsonb", "string", TEXT, '{"b": null}', '"text"'),
    ("markup", "xml", "string", TEXT, "<a>1</a>", "<b/>"),
    ("state", "mood", "string", TEXT, "sad", "happy"),
    ("address", "inet", "string", "abbrev({0})", "192.0.2.1", "2001:db8::1/64"),
    ("network", "cidr", "string", TEXT, "192.0.2.0/24", "2001:db8::/32"),
    ("hardware", "macaddr", "string", TEXT, "08:00:2b:01:02:03", "00:00:00:00:00:00"),
    ("long_hardware", "macaddr8", "string", TEXT, "08:00:2b:01:02:03:04:05", "00:00:00:00:00:00:00:00"),
    ("int_range", "int4range", "string", TEXT, "[1,5)", "empty"),
    ("long_range", "int8range", "string", TEXT, "[1,)", "(,5)"),
    ("numeric_range", "numrange", "string", TEXT, "[1.5,2.50]", "empty"),
    ("date_range", "daterange", "string", TEXT, "[2020-01-01,2020-02-01)", "empty"),
    ("time_range", "tsrange", "string", TEXT, "[2020-01-01,2020-02-01)", "empty"),
    ("instant_range", "tstzrange", "string", TEXT, "[2020-01-01Z,2020-02-01Z)", "empty"),
    ("label_path", "ltree", "string", TEXT, "a.b.c", "x"),
    ("caseless", "citext", "string", TEXT, "AbC", "x"),
    ("pairs", "hstore", "string", "replace({0}::json::text, ' ', '')", "a=>1", "b=>NULL"),
    ("location", "point", None, "CASE WHEN {0} IS NOT NULL THEN ARRAY[{0}[0], {0}[1]] END", "(1.5,-2)", "(0,0)"),
    ("integers", "integer[]", "list<item: int32>", "{0}", "{1,NULL,3}", "{}"),
    ("texts", "text[]", "list<item: string>", "{0}", "{a,b}", "{NULL}"),
    ("decimals", "numeric[]", "list<item: string>", "{0}::text[]", "{1.5,-2}", "{}"),
]
EXPRESSIONS = {"id": "{0}", **{name: expression for name, _, _, expression, *_ in COLUMNS}, "tier": "{0}"}


def format_row(id, value_index):
    values = [f"$${column[4 + value_index]}$$" for column in COLUMNS]
    return f"({id}, {', '.join(values)})"


NAMES = ", ".join(column[0] for column in COLUMNS)
INSERT = f"INSERT INTO orders (id, {NAMES}) VALUES"
SETUP = f"""
CREATE EXTENSION ltree; CREATE EXTENSION citext; CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('sad', 'happy');
CREATE TABLE orders (id int PRIMARY KEY, obsolete text, {", ".join(f"{name} {type}" for name, type, *_ in COLUMNS)});
ALTER TABLE orders REPLICA IDENTITY FULL;
{INSERT} {format_row(1, 0)}, {format_row(2, 1)}, {format_row(3, 0)};
"""
SNAPSHOT_COUNT = 3
# Each statement and its number of messages. A delete is followed by a tombstone, and a key change is a delete and an insert.
CHANGES = [
    (f"{INSERT} {format_row(4, 0)}, {format_row(5, 1)}; INSERT INTO orders (id) VALUES (6)", 3),
    (f"UPDATE orders SET (id, {NAMES}) = {format_row(3, 1)} WHERE id = 3", 1),
    ("DELETE FROM orders WHERE id = 4", 2),
    ("UPDATE orders SET id = 7 WHERE id = 5", 3),
    ("ALTER TABLE orders ADD tier text DEFAULT 'basic', DROP obsolete, ALTER widened TYPE bigint", 0),
    (f"{INSERT} {format_row(4, 1)}, {format_row(8, 0)}, {format_row(9, 0)}", 3),
    ("UPDATE orders SET widened = 1e15, tier = 'gold' WHERE id = 8", 1),
    ("UPDATE orders SET tier = NULL WHERE id = 7", 1),
    ("ALTER TABLE orders REPLICA IDENTITY DEFAULT; DELETE FROM orders WHERE id = 9", 2),
]


def download_debezium(work_directory):
    directory = JARS / "debezium"
    if not (directory / "complete").exists():
        shutil.copy(HERE / "servers/debezium.xml", work_directory / "pom.xml")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={directory}"]
        subprocess.run(["mvn", "-B", "-q", *goal], cwd=work_directory, check=True)
        (directory / "complete").touch()
    return directory


def install_postgres(work_directory):
    """Returns the directory of PostgreSQL's programs: Debian's if they are installed, and otherwise conda-forge's."""
    if installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return installed[-1].parent
    prefix = work_directory / "postgres"
    subprocess.run(["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", "postgresql"], check=True)
    return prefix / "bin"


@contextlib.contextmanager
def run_postgres(work_directory):
    """Yields the server's port, and a function that runs SQL and returns its output."""
    programs, data = install_postgres(work_directory), work_directory / "data"
    # PostgreSQL does not run as root.
    account = {"user": "nobody", "cwd": work_directory} if os.geteuid() == 0 else {}
    work_directory.chmod(0o777)
    initdb = [
        programs / "initdb",
        "-D",
        data,
        "-U",
        "postgres",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "--no-locale",
        "--no-sync",
    ]
    subprocess.run(initdb, stdout=subprocess.DEVNULL, check=True, **account)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings = [
        "listen_addresses=127.0.0.1",
        "unix_socket_directories=",
        "wal_level=logical",
        "fsync=off",
        "timezone=UTC",
    ]
    address = ["-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]

    def run_sql(text):
        command = [programs / "psql", *address, "-XAtq", "-v", "ON_ERROR_STOP=1"]
        environment = {**os.environ, "PGCLIENTENCODING": "UTF8"}
        return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, env=environment, check=True).stdout

    command = [programs / "postgres", "-D", data, "-p", str(port), *(f"--{setting}" for setting in settings)]
    with subprocess.Popen(command, **account) as server:
        try:
            wait_until(
                lambda: subprocess.run([programs / "pg_isready", "-q", *address], check=False).returncode == 0, 120
            )
            yield port, run_sql
        finally:
            server.terminate()


def capture_changes():
    """Returns Debezium's messages as `[key, value]` in Connect's envelope, and the database's rows after the last one."""
    with tempfile.TemporaryDirectory() as temporary_path, run_postgres(Path(temporary_path)) as (port, run_sql):
        run_sql(SETUP)
        output_path = Path(temporary_path) / "messages.jsonl"
        classpath = f"{download_debezium(Path(temporary_path))}/*"
        properties = ["-Dstdout.encoding=UTF-8", "-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        command = [
            "java",
            "-XX:TieredStopAtLevel=1",
            *properties,
            "-cp",
            classpath,
            HERE / "debezium/Capture.java",
            str(port),
        ]
        with output_path.open("wb") as output, subprocess.Popen(command, stdout=output) as engine:

            def wait_for_messages(count):
                wait_until(lambda: engine.poll() is not None or output_path.read_bytes().count(b"\n") >= count, 300)
                assert engine.poll() is None

            try:
                expected_count = SNAPSHOT_COUNT
                wait_for_messages(expected_count)
                for statement, message_count in CHANGES:
                    run_sql(statement)
                    expected_count += message_count
                    wait_for_messages(expected_count)
            finally:
                engine.kill()
        selection = ", ".join(f"{expression.format(name)} AS {name}" for name, expression in EXPRESSIONS.items())
        rows = run_sql(f"SELECT json_agg(t ORDER BY id) FROM (SELECT {selection} FROM orders) t")
        return {
            "messages": [json.loads(line) for line in output_path.read_bytes().splitlines()],
            "rows": json.loads(rows),
        }


def load_sample():
    return json.loads(gzip.decompress(SAMPLE_PATH.read_bytes()))


if __name__ == "__main__":
    SAMPLE_PATH.write_bytes(gzip.compress(json.dumps(capture_changes()).encode(), mtime=0))
