//! Tests of `decode` and `encode` on files whose last message changes the schema.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use tempfile::TempDir;

const ROW_COUNT: usize = 60_000;

/// Creates `in.jsonl`, which is larger than any sample, and `schema.json`.
fn create_files(last_message: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    let message = format!("{{\"id\":1,\"pad\":\"{}\"}}\n", "x".repeat(80));
    fs::write(directory.path().join("in.jsonl"), message.repeat(ROW_COUNT) + last_message).unwrap();
    let schema = r#"{"properties":{"id":{"type":"integer"},"pad":{"type":"string"}}}"#;
    fs::write(directory.path().join("schema.json"), schema).unwrap();
    directory
}

/// Returns the first and the last line of the output, from standard output or from `out.csv`.
fn run(directory: &Path, line: &str) -> (String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_colstream"));
    command.args(line.split_whitespace()).current_dir(directory).stdin(File::open(directory.join("in.jsonl")).unwrap());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    let bytes = if line.contains("out.csv") { fs::read(directory.join("out.csv")).unwrap() } else { output.stdout };
    let text = String::from_utf8_lossy(&bytes);
    (text.lines().next().unwrap().to_owned(), text.lines().last().unwrap().to_owned())
}

const DECODE_TO_CSV: [&str; 3] =
    ["decode in.jsonl --out out.csv", "decode in.jsonl --to csv", "decode - --format json --to csv"];

#[test]
fn unknown_is_a_column_only_if_some_message_needs_it() {
    for (last_message, header, last_row) in
        [(r#"{"id":2}"#, "id,pad", "2,"), (r#"{"id":2,"total":3}"#, "id,pad,__unknown", r#"2,,"{""total"":3}""#)]
    {
        let directory = create_files(last_message);
        for line in DECODE_TO_CSV {
            let output = run(directory.path(), &format!("{line} --schema schema.json"));
            assert_eq!(output, (header.to_owned(), last_row.to_owned()), "{line}");
        }
    }
}

#[test]
fn types_are_inferred_from_the_whole_file() {
    let directory = create_files(r#"{"id":2.5,"total":3}"#);
    for line in DECODE_TO_CSV {
        assert_eq!(run(directory.path(), line), ("id,pad,total".to_owned(), "2.5,,3".to_owned()), "{line}");
    }
    let (_, last_message) = run(directory.path(), "encode in.jsonl --format json --out -");
    assert!(last_message.ends_with(r#"{"id":2.5,"pad":null,"total":3}"#), "{last_message}");
}
