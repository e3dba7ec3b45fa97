"""Runs the examples of the current docs and of the first release, with only addresses and names replaced.

It also checks the documented options and links against the tree.
"""

import json
import re
import runpy
import shutil
import subprocess

import pyarrow.parquet
import pytest
from harness import HERE, TARGET, build_command, create_record_schema, terminate, wait_until
from streams import read_directory_column

ROOT = HERE.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED_EXAMPLES = (HERE / "released/examples.md").read_text()
ID_SCHEMA = create_record_schema([("id", "long")])


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def find_commands(text):
    """Returns the arguments of each line of `text` that runs the command."""
    return [
        line.split()
        for line in re.findall(r"^(?:colstream|cargo run (?:-q )?--bin colstream --) (.*)", text, re.MULTILINE)
    ]


def run_in(directory, arguments):
    result = subprocess.run(
        build_command(*arguments), cwd=directory, capture_output=True, text=True, timeout=60, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def parse_table(text):
    """Parses the output of `--to table` into rows of strings."""
    header, *rows = ([cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.startswith("|"))
    return [dict(zip(header, row, strict=True)) for row in rows]


def follow_until_written(directory, arguments):
    with subprocess.Popen(build_command(*arguments), cwd=directory, stderr=subprocess.PIPE) as process:
        try:
            assert b"subscription" in process.stderr.readline()
            wait_until(lambda: any((directory / "orders").glob("[.p]*")))
            terminate(process)
        finally:
            process.kill()


@pytest.mark.parametrize(
    "text",
    ["".join((ROOT / page).read_text() for page in ("README.md", "docs/command-line.md")), RELEASED_EXAMPLES],
    ids=["current", "released"],
)
def test_documented_broker_commands(kafka, pulsar, registry, name, tmp_path, text):
    pulsar.send(name, [{"id": 4711}], ID_SCHEMA)
    kafka.send(kafka.create(name), [registry.register(name + "-value", ID_SCHEMA)({"id": 4711})])
    replacements = {
        "kafka://localhost:9092": kafka.url,
        "pulsar://localhost:6650": pulsar.url,
        "http://localhost:8081": registry.url,
        "--topic orders": f"--topic {name}",
        "--topic copy": f"--topic {name}-copy",
    }
    for old, new in replacements.items():
        text = text.replace(old, new)
    commands = [arguments for arguments in find_commands(text) if "://" in " ".join(arguments)]
    assert len(commands) == 9
    for arguments in commands:
        if "--follow" in arguments:
            follow_until_written(tmp_path, arguments)
            assert read_directory_column(tmp_path / "orders", "id") == [4711]
            assert len(pulsar.get_cursors(name)) == 1
            continue
        output = run_in(tmp_path, arguments)
        match arguments:
            case ["topics", *_]:
                assert name in output.splitlines()
            case ["schema", *_]:
                assert "|-- id: long" in output
            case ["read", *_, "--out", file_name]:
                assert pyarrow.parquet.read_table(tmp_path / file_name)["id"].to_pylist() == [4711]
            case ["read", *_]:
                assert [json.loads(row["value"]) for row in parse_table(output)] == [{"id": 4711}]
            case ["release", *_]:
                assert pulsar.get_cursors(name) == {}
            case ["write", *_]:
                # The schema id follows the magic byte, and then comes 4711 as an Avro long.
                assert [message.value()[5:] for message in kafka.receive(name + "-copy")] == [b"\xce\x49"]
            case _:
                pytest.fail(f"the output of {arguments} is not checked")
    assert len(list((tmp_path / "orders").glob("*.parquet"))) == 1


def test_released_file_commands(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = [arguments for arguments in find_commands(RELEASED_EXAMPLES) if "://" not in " ".join(arguments)]
    table, schema, _, _, _, csv = (run_in(tmp_path, arguments) for arguments in commands)
    assert [table] == find_code_blocks(RELEASED_EXAMPLES, "text")
    assert "|-- total: decimal" in schema
    assert [line.split(",")[0] for line in csv.splitlines()] == ["id", "1001", "1002", "1003"]
    assert (tmp_path / "orders.bin").read_bytes() == (ROOT / "examples/orders.bin").read_bytes()
    derived = run_in(tmp_path, ["decode", "derived.bin", "--schema", "derived.avsc", "--to", "jsonl"])
    assert list(map(json.loads, derived.splitlines())) == [
        {"id": 1001, "ship_to": {"city": "Zürich"}},
        {"id": 1002, "ship_to": {"city": "Boston"}},
        {"id": 1003, "ship_to": None},
    ]


def run_rust_example(example, *arguments):
    return subprocess.check_output([TARGET / "examples" / example, *arguments], text=True, timeout=60)


def test_the_readmes_rust_broker_example(pulsar, name):
    [code] = find_code_blocks((ROOT / "README.md").read_text(), "rust,no_run")
    assert (ROOT / "connector/examples/count_rows.rs").read_text().endswith(code)
    pulsar.send(name, [b"a"])
    assert run_rust_example("count_rows", pulsar.url, name) == "1 rows\n"


def test_released_rust_examples_without_a_broker():
    # These two contain their own assertions.
    run_rust_example("released_readme_codec")
    run_rust_example("released_readme_schema")
    rows = map(json.loads, run_rust_example("released_own_consumer").splitlines())
    assert [(row["id"], row.get("note") or None) for row in rows] == [(1, None), (2, "gift"), (3, None)]


def test_released_rust_broker_examples(kafka, registry, name, tmp_path):
    topic = (kafka.url, kafka.create(name, 2))
    registry.register(name + "-value", create_record_schema([("id", "long"), ("city", ["null", "string"])]))
    assert (
        run_rust_example("released_write_and_read", *topic, registry.url) == "wrote 3 rows\nread 3 rows of id, city\n"
    )
    assert run_rust_example("released_count_rows", *topic) == "3 rows\n"
    assert run_rust_example("released_read_async", *topic) == "3 rows\n"
    assert run_rust_example("released_stream", *topic, tmp_path) == "2 rows, 1 behind\n1 rows, 0 behind\n"
    assert run_rust_example("released_stream", *topic, tmp_path) == ""


def collect_python_examples():
    """Returns each distinct example once. Other tests run the tutorial and those that read an output directory."""
    texts = {page.stem: page.read_text() for page in PAGES} | {"released": RELEASED_EXAMPLES}
    ids = {}
    for stem, text in texts.items():
        for index, code in enumerate(find_code_blocks(text, "python")):
            if stem not in ("delivery", "tutorial") and "_common_metadata" not in code:
                ids.setdefault(code, f"{stem}-{index}")
    return [pytest.param(code, id=id) for code, id in ids.items()]


@pytest.mark.parametrize("code", collect_python_examples())
def test_documented_python_examples(request, kafka, pulsar, name, tmp_path, code):
    if "spark" in code:
        request.getfixturevalue("spark")
    pulsar.send(name, [{"id": 4711}], ID_SCHEMA)
    replacements = {
        "pulsar://localhost:6650": pulsar.url,
        "localhost:9092": kafka.url.removeprefix("kafka://"),
        '"orders"': f'"{name}"',
        '"copy"': f'"{kafka.create(name + "-copy")}"',
        '"progress"': f'"{tmp_path}/progress"',
    }
    for old, new in replacements.items():
        code = code.replace(old, new)
    assert "localhost" not in code
    (tmp_path / "example.py").write_text(code)
    runpy.run_path(tmp_path / "example.py")


def read_source(*patterns):
    texts = [file.read_text().split("#[cfg(test)]")[0] for pattern in patterns for file in ROOT.glob(pattern)]
    return re.sub(r"^ *//.*", "", "".join(texts), flags=re.MULTILINE)


def test_documented_options_match_the_code():
    tables = re.findall(r"^\| Option \|.*\n.*\n((?:\|.*\n)+)", (ROOT / "docs/options.md").read_text(), re.MULTILINE)
    cells = [row.split("|")[1].strip() for table in tables for row in table.splitlines()]
    assert all(re.fullmatch(r"`[\w.-]+\w`", cell) for cell in cells), "each row has exactly one full name"
    assert len(set(cells)) == len(cells)
    # The code takes a group of options by its prefix, and then each option by the rest of its name.
    prefix = r"^(kafka|glue|pulsar\.(client|producer|reader)|schema\.registry(?!\.url))\."
    documented = {re.sub(prefix, "", cell.strip("`")) for cell in cells}

    crates = ["schema", "codec", "files", "engine", "clients/*", "connector", "spark", "cli"]
    code = read_source(*(f"{crate}/src/**/*.rs" for crate in crates))
    parsed = set(re.findall(r'\.take\w*(?:::<[^(]*>)?\(\s*"([\w.-]*\w)"', code))
    parsed |= {name for names in re.findall(r"take_one_of\([^)]*", code) for name in re.findall(r'"(\w+)"', names)}
    # A Kafka property and its aliases share one literal.
    kafka_code = read_source(*(f"clients/kafka/src/properties/{name}.rs" for name in ("client", "oauth", "sasl")))
    parsed |= set(" ".join(re.findall(r'"((?:[a-z]+\.)+[a-z]+(?: [a-z.]+)?)"', kafka_code)).split())
    assert len(parsed) > 150
    assert not parsed - documented

    literals = parsed | set(re.findall(r'"([\w.-]+)"', code))
    assert not documented - literals


def test_documentation_links_resolve():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, page
