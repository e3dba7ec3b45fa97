"""Row files are read losslessly or rejected: no row is mistaken for a title or a header, and no value changes."""

import json

import pyarrow as pa
import pytest
from harness import create_record_schema, run, to_ipc_stream


class CsvFile:
    def __init__(self, directory):
        self.path, self.schema_path = directory / "rows.csv", directory / "schema.avsc"

    def encode(self, text, fields=None, status=0, **options):
        """Returns the rows of `text`, or the error if `status` is not 0."""
        self.path.write_text(text)
        if fields:
            self.schema_path.write_text(json.dumps(create_record_schema(fields)))
        schema_flag = "--schema" if fields else "--schema-out"
        result = run("encode", self.path, schema_flag, self.schema_path, "--out", "-", status=status, **options)
        if status:
            return result.stderr.decode()
        lines = run("decode", "-", "--schema", self.schema_path, "--to", "jsonl", stdin=result.stdout).stdout
        return [json.loads(line) for line in lines.splitlines()]


@pytest.fixture
def csv(tmp_path):
    return CsvFile(tmp_path)


PEOPLE = [{"id": 1, "name": "ann"}, {"id": 2, "name": "bob"}]
PEOPLE_FIELDS = [("id", "int"), ("name", ["null", "string"])]


@pytest.mark.parametrize("fields", [None, PEOPLE_FIELDS], ids=["inferred", "schema"])
@pytest.mark.parametrize(
    "text",
    [
        "id,name\n1,ann,\n2,bob,",
        "id;name\n1;ann;;\n2;bob;;\n",
        "id\tname\n1\tann\n2\tbob\t\n",
        "sep=;\nid;name\n1;ann\n2;bob\n",
        "# exported\nid;name\n1;ann\n2;bob\n",
        "Staff\nid,name\n1,ann\n2,bob\n",
        "Staff;\nid;name\n1;ann\n2;bob\n",
        "Staff\n\nid|name\n1|ann\n2|bob\n",
        "Staff, by id, 2020\n\nid;name;\n1;ann;\n2;bob;\n",
    ],
)
def test_the_header_is_found(csv, text, fields):
    assert csv.encode(text, fields) == PEOPLE


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (",price\n0,10\n1,20\n", "index=False"),
        (",name\na,x\nb,y\n", "index=False"),
        ("name,\nann,x\nbob,y\n", "headerLine"),
        ("first,last\nann,lee,x\nbob,ray,y\n", "headerLine"),
        ("a,b\n1,2\n\nx,y,z\n3,4,5\n", "headerLine"),
        ("name;price, EUR\nann;1,5\nbob;2,5\n", "`separator`"),
        ("Staff list\n\nname\nann\n", "headerLine"),
        ("name;price\nann;10,5\nbob;7\n", "`decimalMark`"),
        ("name\nann\n  \nbob\n", "`emptyRows`"),
    ],
)
def test_an_ambiguous_file_is_an_error(csv, text, expected_error):
    assert expected_error in csv.encode(text, status=1)


@pytest.mark.parametrize("separator", ["|", ";", ",", "\t"])
def test_one_column_whose_cells_contain_a_separator(csv, separator):
    cells = [separator.join(pair) for pair in ("ab", "cd", "ef")]
    text = "\n".join(["tags", *cells])
    assert "a single column, or a title" in csv.encode(text, status=1)
    assert csv.encode(text, headerLine=1) == [{"tags": cell} for cell in cells]
    assert csv.encode(text, headerLine=2) == [{"a": "c", "b": "d"}, {"a": "e", "b": "f"}]


@pytest.mark.parametrize("rows", [[{"tags": "a|b"}, {"tags": "c|d"}, {"tags": " "}], [{"id": 1, "a;b;c": "x;y;z"}] * 2])
def test_written_csv_round_trips(tmp_path, rows):
    lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
    run("decode", "-", "--format", "json", "--out", tmp_path / "rows.csv", stdin=lines)
    run("encode", tmp_path / "rows.csv", "--format", "json", "--out", tmp_path / "rows.jsonl")
    assert [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()] == rows


def test_rows_above_the_header_are_not_skipped(csv):
    text = "3,cy\nid,name\n1,ann\n2,bob\n"
    assert "line 1 is above the header on line 2" in csv.encode(text, PEOPLE_FIELDS, status=1)
    assert csv.encode(text, PEOPLE_FIELDS, headerLine=2) == PEOPLE
    assert "line 1 is above" in csv.encode("nme\nann\nname\nbob\n", [("name", "string")], status=1)


def test_an_empty_line_in_one_column_may_be_a_null(csv):
    text = "n\r\n1\r\n\r\n3\r\n\r\n"
    assert "line 3: the row is empty" in csv.encode(text, status=1)
    assert csv.encode(text, emptyRows="null") == [{"n": 1}, {"n": None}, {"n": 3}]
    assert csv.encode(text, emptyRows="skip") == [{"n": 1}, {"n": 3}]


@pytest.mark.parametrize(("sampled", "late"), [("1", "007"), ("1.5", "0.12345678901234567890"), ("true", "n")])
def test_a_cell_after_the_sample_is_not_coerced(csv, sampled, late):
    text = "value,padding\n" + f"{sampled},{'x' * 5000}\n" * 900 + f"{late},x\n"
    assert f'line 902: field `value`: "{late}"' in csv.encode(text, status=1)


def test_all_concatenated_arrow_streams_are_read():
    streams = [to_ipc_stream(pa.table(columns)) for columns in ({"a": [1]}, {"a": [2]}, {"b": [3]})]
    arguments = ["encode", "-", "--format", "json", "--out", "-"]
    assert run(*arguments, stdin=b"".join(streams[:2])).stdout == b'\0\0\0\7{"a":1}\0\0\0\7{"a":2}'
    assert b"other columns" in run(*arguments, stdin=b"".join(streams), status=1).stderr
