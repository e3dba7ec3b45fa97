//! Reads arbitrary bytes as a row, message or schema file. The result must be valid Arrow and writable as text.

#![no_main]

use std::{fs, path::Path, sync::LazyLock};

use colstream_files::{
    CsvOptions, DecodedFile, Input, Output, Result, RowFormat, RowReader, RowWriter, SchemaLoader, Schemas,
    codec::{
        DecodeOptions,
        arrow_array::RecordBatch,
        schema::{Format, RowTypes, Table, TableOptions, WireSchema},
    },
};
use tempfile::TempDir;

static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
static ORDERS: LazyLock<WireSchema> =
    LazyLock::new(|| WireSchema::parse(include_str!("../../examples/orders.avsc"), None).unwrap());
static ORDER_TYPES: LazyLock<RowTypes> =
    LazyLock::new(|| RowTypes::from_table(Table::new(&ORDERS, &TableOptions::default()).unwrap()));

fn check(batches: Result<impl Iterator<Item = Result<RecordBatch>>>) {
    for batch in batches.into_iter().flatten().map_while(Result::ok).take(2) {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        for format in [RowFormat::Csv, RowFormat::Table] {
            let null_output = Output::create(Path::new("/dev/null")).unwrap();
            let writer = RowWriter::new(null_output, format, &batch.schema(), &CsvOptions::default());
            drop(writer.and_then(|mut writer| writer.write(&batch)));
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let path = DIRECTORY.path().join("input");
    fs::write(&path, data).unwrap();
    let input = Input::open(&path).unwrap();
    let decode = |input, schemas| check(DecodedFile::open(input, &schemas, DecodeOptions::default()));
    // The length selects one reader, so that the seeds remain ordinary files. A seed reaches the others once mutated.
    match data.len() % 8 {
        0 => decode(input, Schemas::default()),
        1 => decode(input, Schemas::default().with_format(Format::Json)),
        2 => decode(input, Schemas::default().with_writer(None, ORDERS.clone())),
        // A JSON schema has no imports, so no other file is opened.
        3 => drop(SchemaLoader::default().with_format(Format::Json).load(&path)),
        choice => {
            let types = if choice < 6 { RowTypes::inferred() } else { ORDER_TYPES.clone() };
            let format = if choice % 2 == 0 { RowFormat::Csv } else { RowFormat::JsonLines };
            check(RowReader::open(input, Some(format), &types, &CsvOptions::default(), None));
        }
    }
});
