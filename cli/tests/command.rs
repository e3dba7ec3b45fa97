//! Tests of the `colstream` binary on local files.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

/// A temporary working directory that contains a copy of `examples/`.
struct TestDirectory(TempDir);

struct CommandOutput {
    status: i32,
    stdout: Vec<u8>,
    stderr: String,
}

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl TestDirectory {
    fn new() -> Self {
        let directory = Self(TempDir::new().unwrap());
        fs::create_dir(directory.path("examples")).unwrap();
        for file in fs::read_dir(get_repository_root().join("examples")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), directory.path("examples").join(file.file_name())).unwrap();
        }
        directory
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn run_with_stdin(&self, line: &str, input: &[u8]) -> CommandOutput {
        let mut command = Command::new(env!("CARGO_BIN_EXE_colstream"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        CommandOutput {
            status: output.status.code().unwrap(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        let output = self.run_with_stdin(line, b"");
        assert_eq!(output.status, 0, "{line}: {}", output.stderr);
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn assert_exits(&self, line: &str, status: i32, expected_substrings: &[&str]) {
        let output = self.run_with_stdin(line, b"");
        assert!(
            output.status == status && expected_substrings.iter().all(|part| output.stderr.contains(part)),
            "{line}: {}: {}",
            output.status,
            output.stderr
        );
    }
}

const ORDERS: &str = "--schema examples/orders.avsc";

#[test]
fn every_command_in_the_docs_runs_and_the_first_prints_what_the_readme_shows() {
    let (directory, readme) =
        (TestDirectory::new(), fs::read_to_string(get_repository_root().join("README.md")).unwrap());
    let text = readme.clone() + &fs::read_to_string(get_repository_root().join("docs/command-line.md")).unwrap();
    let commands = text
        .lines()
        .filter_map(|line| line.strip_prefix("colstream ").or(line.strip_prefix("cargo run --bin colstream -- ")));
    let printed: Vec<_> =
        commands.filter(|line| line.contains(" --") && !line.contains("://")).map(|line| directory.run(line)).collect();
    assert!(printed.len() > 3 && printed[0].contains("Zürich") && readme.contains(&printed[0]), "{printed:?}");
}

#[test]
fn every_row_format_restores_the_messages() {
    let directory = TestDirectory::new();
    for name in ["rows.jsonl", "rows.csv", "rows.tsv", "rows.arrow", "rows.parquet"] {
        directory.run(&format!("decode examples/orders.bin {ORDERS} --out {name}"));
        directory.run(&format!("encode {name} {ORDERS} --out back.bin"));
        assert_eq!(directory.read("back.bin"), directory.read("examples/orders.bin"), "{name}");
    }
    assert_eq!(directory.read("rows.jsonl"), directory.read("examples/orders.jsonl"));
    let decoded = directory.run("decode examples/orders.jsonl --schema rows.parquet --to jsonl");
    assert_eq!(decoded.into_bytes(), directory.read("examples/orders.jsonl"));
    let stream = directory
        .run_with_stdin(&format!("decode - {ORDERS} --to arrow"), &directory.read("examples/orders.bin"))
        .stdout;
    for input in [stream, directory.read("rows.arrow"), directory.read("rows.parquet")] {
        assert_eq!(
            directory.run_with_stdin("encode - --out - --schema-out copy.avsc", &input).stdout,
            directory.read("examples/orders.bin")
        );
        assert_eq!(directory.read("copy.avsc"), directory.read("examples/orders.avsc"));
    }
}

#[test]
fn every_message_format_and_framing_restores_the_rows() {
    let directory = TestDirectory::new();
    let rows = "{\"id\":1,\"tags\":[\"a\"]}\n{\"id\":2,\"tags\":[]}\n";
    directory
        .write("rows.jsonl", rows)
        .write("m.proto", "syntax = \"proto3\"; message M { int64 id = 1; repeated string tags = 2; }");
    directory.run("encode rows.jsonl --schema-out m.avsc --out m.bin");
    for schema in
        ["m.avsc", "m.avsc --format json", "m.proto", "7=m.proto --framing confluent", "m.avsc --framing single-object"]
    {
        directory.run(&format!("encode rows.jsonl --schema {schema} --out m.bin"));
        assert_eq!(directory.run(&format!("decode m.bin --schema {schema} --to jsonl")), rows, "{schema}");
    }
}

#[test]
fn a_failure_preserves_the_output_and_reports_the_position() {
    let directory = TestDirectory::new();
    let messages = directory.read("examples/orders.bin");
    directory
        .write("out.csv", "old")
        .write("cut.bin", &messages[..messages.len() - 1])
        .write("bad.bin", [&messages[..], b"\0\0\0\x01\x02"].concat());
    directory.assert_exits(&format!("decode cut.bin {ORDERS} --out out.csv"), 1, &["cut.bin: message 2", "truncated"]);
    directory.assert_exits(&format!("decode bad.bin {ORDERS} --out out.csv"), 1, &["message 3: field `placed`"]);
    assert_eq!((directory.read("out.csv"), fs::read_dir(directory.path("")).unwrap().count()), (b"old".to_vec(), 4));
    assert_eq!(
        directory.run_with_stdin(&format!("decode bad.bin {ORDERS} --to jsonl"), b"").stdout,
        directory.read("examples/orders.jsonl")
    );
    directory.assert_exits(
        &format!("decode bad.bin {ORDERS} --mode dropmalformed"),
        0,
        &["dropped 1 malformed message"],
    );
    directory.write("rows.jsonl", "\r\n{\"id\":1,\"extra\":2}").assert_exits(
        &format!("encode rows.jsonl {ORDERS} --out x"),
        1,
        &["line 2", "`extra`"],
    );
    directory.assert_exits("decode examples/orders.bin", 1, &["--schema"]);
    directory.assert_exits(&format!("decode bad.bin {ORDERS} -o tombstone=keep"), 2, &["did you mean `tombstones`"]);
    directory.assert_exits("decode", 2, &["Usage"]);
    directory.write("broken.parquet", b"PAR1\x15\0\0\0\0PAR1").assert_exits(
        "encode broken.parquet --out x",
        1,
        &["broken.parquet"],
    );
}

#[test]
fn csv_dialects_encode_to_the_same_messages() {
    let directory = TestDirectory::new();
    let fields = [
        ("id", "\"int\""),
        ("unit_name", "[\"null\",\"string\"]"),
        ("day", r#"{"type":"int","logicalType":"date"}"#),
        ("price", "\"double\""),
    ];
    let fields = fields.map(|(name, ty)| format!(r#"{{"name":"{name}","type":{ty}}}"#)).join(",");
    directory.write("s.avsc", format!("\u{feff}{{\"type\":\"record\",\"name\":\"R\",\r\n\"fields\":[{fields}]}}"));
    let encode = |csv: &[u8], options: &str| {
        directory
            .write("rows.csv", csv)
            .run_with_stdin(&format!("encode rows.csv --schema s.avsc --out - {options}"), b"")
    };
    let clean = "id,unit_name,day,price\n1,\"\",2020-01-02,1.5\n2,,2020-01-31,1000\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [(&[u8], _); 5] = [
        (b"id, unit_name, day, price\n1, \"\", 18263, 1.5\n\"2\", , 18292, 1000\n", "-o dateFormat=number"),
        (&utf16, ""),
        (b"Sales report;;;\r\n\r\nID;Unit Name;Day;Price\r\n1;\"\";02.01.2020; 1.50\r\n;;;\r\n2;;31 Jan 2020;1e3", ""),
        (
            b"price\tid\tday\tunit_name\t\n1,5\t1\t02/01/2020\t\"\"\t\n1.000\t002\t31/01/2020\t\t\n",
            "-o decimalMark=, -o dateFormat=%d/%m/%Y",
        ),
        (b"\xef\xbb\xbfid,unit_name,day,price\r1,\"\",2020/01/02,+1.5\r\r2,,2020-01-31,1000.\r", ""),
    ];
    assert_eq!(encode(clean.as_bytes(), "").stdout.len(), 18 + 17);
    for (csv, options) in variants {
        let output = encode(csv, options);
        assert_eq!(output.stdout, encode(clean.as_bytes(), "").stdout, "{}", output.stderr);
    }
    assert_eq!(
        encode(b"\"id\",\"unit_name\",\"day\",\"price\"\n\"2\",\"\",\"2020-01-31\",\"1000\"", "").stdout,
        encode(clean.as_bytes(), "").stdout[18..]
    );
    for (row, expected_error) in [
        ("1,a,01/02/2020,1", "dateFormat"),
        ("1.000,a,2020-01-02,1", "decimalMark"),
        ("1,\"a,2020-01-02,1", "not closed"),
        ("1,a", "2 cells"),
        ("1,a,43832,1", "from 1900"),
    ] {
        let stderr = encode(format!("id,unit_name,day,price\n{row}\n").as_bytes(), "").stderr;
        assert!(stderr.contains("line 2") && stderr.contains(expected_error), "{stderr}");
    }
}

#[test]
fn inferred_csv_keeps_codes_and_long_numbers_as_text() {
    let directory = TestDirectory::new();
    directory
        .write("rows.csv", "zip,n,x,big\n02108,1,1.5,0.12345678901234567890\n8001,,2,1\n")
        .run("encode rows.csv --schema-out s.avsc --out m.bin");
    let rows = directory.run("decode m.bin --schema s.avsc --to jsonl");
    assert_eq!(rows.lines().next(), Some(r#"{"zip":"02108","n":1,"x":1.5,"big":"0.12345678901234567890"}"#));
}

#[test]
fn csv_strings_are_not_parsed_as_json_and_metadata_columns_apply() {
    let directory = TestDirectory::new();
    directory.write("s.avsc", r#"{"type":"record","name":"R","fields":[{"name":"t","type":"string"}]}"#);
    directory
        .write("rows.csv", "t,__tombstone\nC:\\new,\na\tb,\n\"\"\"é\",false\ngone,true\n")
        .run("encode rows.csv --schema s.avsc --out m.bin");
    let rows = directory.run("decode m.bin --schema s.avsc --to jsonl -o tombstones=skip");
    assert_eq!(rows.lines().collect::<Vec<_>>(), [r#"{"t":"C:\\new"}"#, r#"{"t":"a\tb"}"#, r#"{"t":"\"é"}"#]);
}

#[test]
fn control_characters_and_formulas_are_escaped() {
    let directory = TestDirectory::new();
    let rows = "{\"=name\":\"=1+1\",\"n\":-1}\n{\"=name\":\"'@x\",\"n\":2}\n{\"=name\":\"\\u001b[2J\",\"n\":3}\n";
    let table = directory.write("m.jsonl", rows).run("decode m.jsonl");
    assert!(table.contains("\\u{1b}[2J") && !table.contains('\x1b'), "{table}");
    directory.run("decode m.jsonl --out rows.csv");
    assert!(directory.read("rows.csv").starts_with(b"'=name,n\n'=1+1,-1\n''@x,2\n"));
    directory.run("encode rows.csv --format json --out back.jsonl");
    assert_eq!(String::from_utf8(directory.read("back.jsonl")).unwrap(), rows);
}

#[test]
fn an_empty_record_round_trips_through_parquet_as_a_boolean() {
    let directory = TestDirectory::new();
    directory.write("s.avsc", r#"{"type":"record","name":"R","fields":[{"name":"e","type":["null",{"type":"record","name":"E","fields":[]}]}]}"#);
    directory.write("m.bin", b"\0\0\0\x01\x02\0\0\0\x01\0").run("decode m.bin --schema s.avsc --out rows.parquet");
    assert_eq!(
        directory.run_with_stdin("encode rows.parquet --schema s.avsc --out -", b"").stdout,
        directory.read("m.bin")
    );
}

#[test]
fn a_truncated_or_corrupt_container_is_rejected() {
    let directory = TestDirectory::new();
    let container =
        [&b"Obj\x01\x02\x16avro.schema\x0c\"long\"\0"[..], &[7; 16], b"\x04\x04\x02\x04", &[7; 16]].concat();
    assert_eq!(directory.write("c.avro", &container).run("decode c.avro --to csv"), "value\n1\n2\n");
    directory.write("c.avro", &container[..container.len() - 1]).assert_exits(
        "decode c.avro",
        1,
        &["block 0", "truncated"],
    );
    directory.write("c.avro", [&container[..container.len() - 1], &[8]].concat()).assert_exits(
        "decode c.avro",
        1,
        &["sync marker"],
    );
}

#[test]
fn late_envelopes_add_columns_to_the_output_schema() {
    let envelope = |name: &str| {
        format!(
            "{{\"schema\":{{\"type\":\"struct\",\"fields\":[{{\"field\":\"{name}\",\"type\":\"int8\"}}]}},\"payload\":{{\"{name}\":1}}}}\n"
        )
    };
    let directory = TestDirectory::new();
    let rows = directory.write("m.jsonl", envelope("a").repeat(60_000) + &envelope("b")).run("decode m.jsonl --to csv");
    assert!(rows.starts_with("b,a\n,1\n") && rows.ends_with("\n1,\n"));
}

#[test]
fn file_errors_get_a_hint_that_names_a_flag() {
    let directory = TestDirectory::new();
    let container = [&b"Obj\x01\x02\x16avro.schema\x0c\"long\"\0"[..], &[7; 16]].concat();
    directory.write("c.avro", container).write("rows", "id\n1\n").write("id9.bin", b"\0\0\0\x06\0\0\0\0\x09\x02");
    directory.write("long.avsc", "\"long\"");
    directory.write("late.csv", format!("id,padding\n{}007,x\n", format!("1,{}\n", "x".repeat(5000)).repeat(900)));
    directory.write("two.proto", "syntax = \"proto3\"; message A {} message B {}");
    directory.write("import.proto", "syntax = \"proto3\"; import \"missing.proto\";");
    for (line, hint) in [
        ("schema --schema two.proto", "`--message NAME`"),
        ("decode id9.bin --schema two.proto", "`--message NAME`"),
        ("schema --schema import.proto", "`-I DIR`"),
        ("decode examples/orders.bin", "`--schema FILE`"),
        ("decode c.avro --schema long.avsc", "`--reader-schema`"),
        ("decode id9.bin --schema 1=long.avsc --framing confluent", "`--schema 9=FILE`"),
        ("encode rows --out m.bin", "`--from`"),
        ("encode rows --from arrow --out m.bin", "`--from`"),
        ("encode late.csv --out m.bin", "`--schema`"),
    ] {
        directory.assert_exits(line, 1, &[hint]);
    }
}
