//! Lines in plain notation are decoded directly, and must give what the conversion of each cell gives.

use colstream_files::{
    CsvOptions, Input, RowReader,
    codec::{
        JsonRowWriter,
        arrow_schema::{DataType, Field, TimeUnit},
        schema::{RowTypes, Table},
    },
};

/// Returns the rows as JSON lines, followed by the error if there is one.
fn read_rows(text: &str, types: &RowTypes) -> String {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut lines = Vec::new();
    let read = || {
        for batch in RowReader::open(Input::open(file.path())?, None, types, &CsvOptions::default(), None)? {
            let batch = batch?;
            JsonRowWriter::new(batch.schema_ref()).unwrap().write(&batch, &mut lines).unwrap();
        }
        Ok::<_, colstream_files::FileError>(())
    };
    let error = { read }().err().map_or_default(|error| error.to_string().replace(file.path().to_str().unwrap(), ""));
    String::from_utf8(lines).unwrap() + &error
}

#[test]
fn plain_lines_match_converted_lines() {
    let columns = [
        (DataType::Int32, "7"),
        (DataType::Float64, "1.5"),
        (DataType::Float32, "2.5"),
        (DataType::Decimal128(9, 2), "3.25"),
        (DataType::Boolean, "true"),
        (DataType::Utf8, "text"),
        (DataType::Date32, "2020-01-31"),
        (DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), "2020-01-31T10:00:00.250000Z"),
    ];
    let cells = r#"| |""|" "|0|-0|007|-12|1.000|1.255|1e3|12345678901|0.12345678901234567|9007199254740993|1.|NaN|TRUE|false|null|truer|"a,b"|"a""b"|"5"|'=1|a"b|a\b|é| x|2020-02-30|2020-01-31 10:00|2020-01-31T10:00:00+01:00"#;
    for ((data_type, usual), (separator, line_end)) in
        columns.iter().flat_map(|it| [(it, (",", "\n")), (it, (";", "\r\n"))])
    {
        let fields = ["a", "b", "absent"].map(|name| Field::new(name, data_type.clone(), true));
        let declared = RowTypes::from_table(Table::from_fields(fields.to_vec()).unwrap());
        for (cell, types) in cells.split('|').flat_map(|cell| [(cell, declared.clone()), (cell, RowTypes::inferred())])
        {
            let mut rows = vec![[*usual; 2]; 24];
            (rows[0], rows[3], rows[5], rows[7]) = (["a", "b"], [cell, usual], [usual, cell], [cell; 2]);
            let format = |end: &str| rows.iter().map(|row| row.join(separator) + end + line_end).collect::<String>();
            // A third column without a name disables the direct path.
            let (plain, converted) = (read_rows(&format(""), &types), read_rows(&format(separator), &types));
            assert_eq!(plain, converted, "{cell:?} as {data_type} with {separator}");
        }
    }
}

#[test]
fn lines_that_other_threads_decode_keep_their_order_and_numbers() {
    const ROW_COUNT: usize = 500_000;
    let fields = [Field::new("id", DataType::Int64, true), Field::new("note", DataType::Utf8, true)];
    let types = RowTypes::from_table(Table::from_fields(fields.to_vec()).unwrap());
    // The second cell has a line that would be a plain row if a part began there.
    let get_note = |id| if id % 170_000 == 169_999 { "a\n1,b\nc" } else { "plain text" };
    let rows: String = (0..ROW_COUNT).flat_map(|id| [id.to_string(), format!(",\"{}\"\n", get_note(id))]).collect();
    let actual = read_rows(&format!("id,note\n{rows}x,last\n"), &types);
    let mut lines = actual.lines();
    for id in 0..ROW_COUNT {
        assert_eq!(lines.next().unwrap(), format!(r#"{{"id":{id},"note":{:?}}}"#, get_note(id)));
    }
    let error = lines.next().unwrap();
    assert!(error.contains(&format!("line {}: field `id`", ROW_COUNT + 6)), "{error}");
}
