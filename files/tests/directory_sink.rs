//! Tests of exactly-once file publication, with a crash at each step of the commit.

use std::{fs, path::Path, sync::Arc};

use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use arrow_schema::DataType;
use colstream_files::{CsvOptions, DirectorySinkOptions, Input, PartWriter, RowFormat, RowReader};
use colstream_schema::{Options, RowTypes};

fn open_writer(path: &Path, commit_token: Option<&str>) -> colstream_files::Result<PartWriter> {
    PartWriter::open(
        path,
        "abc",
        commit_token,
        DirectorySinkOptions::from_options(&mut Options::default(), RowFormat::Parquet, CsvOptions::default()).unwrap(),
    )
}

fn create_batch(name: &str, column: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([(name, column)]).unwrap()
}

fn count_part_files(path: &Path) -> usize {
    fs::read_dir(path)
        .unwrap()
        .filter(|entry| entry.as_ref().unwrap().file_name().to_string_lossy().starts_with("part-"))
        .count()
}

#[test]
fn a_file_is_published_only_if_its_commit_token_was_stored() {
    for (is_stored, is_moved) in [(false, false), (true, false), (true, true)] {
        let mut out = tempfile::tempdir().unwrap();
        let mut writer = open_writer(out.path(), None).unwrap();
        writer.write(&create_batch("id", Arc::new(Int32Array::from(vec![1])))).unwrap();
        let commit_token = writer.prepare_file().unwrap().filter(|_| is_stored);
        std::mem::forget(writer);
        assert_eq!(count_part_files(out.path()), 0);
        if is_moved {
            let old = std::mem::replace(&mut out, tempfile::tempdir().unwrap());
            fs::rename(old.path(), out.path()).unwrap();
        }
        for _ in 0..2 {
            drop(open_writer(out.path(), commit_token.as_deref()).unwrap());
            assert_eq!(
                (count_part_files(out.path()), out.path().join(".staging").exists()),
                (usize::from(is_stored), false)
            );
        }
        assert_eq!(open_writer(out.path(), None).is_err(), is_stored);
    }
}

#[test]
fn the_common_schema_keeps_the_wider_type_and_every_column() {
    let out = tempfile::tempdir().unwrap();
    let mut writer = open_writer(out.path(), None).unwrap();
    let (long, int): (ArrayRef, ArrayRef) = (Arc::new(Int64Array::from(vec![1])), Arc::new(Int32Array::from(vec![1])));
    for batch in [create_batch("id", long), create_batch("id", int.clone()), create_batch("other", int)] {
        writer.write(&batch).unwrap();
        writer.prepare_file().unwrap();
        writer.publish_file().unwrap();
    }
    let input = Input::open(&out.path().join("_common_metadata")).unwrap();
    let schema = RowReader::open(input, None, &RowTypes::inferred(), &CsvOptions::default(), None).unwrap().schema();
    let columns: Vec<_> =
        schema.fields().iter().map(|field| (field.name().as_str(), field.data_type(), field.is_nullable())).collect();
    assert_eq!(columns, [("other", &DataType::Int32, true), ("id", &DataType::Int64, true)]);
}
