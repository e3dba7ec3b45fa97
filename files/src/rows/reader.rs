//! Reads rows from a file of any format.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReaderBuilder, StreamReader};
use arrow_schema::{ArrowError, DataType, Field, SchemaRef};
use colstream_codec::{Decoder, JsonBytes};
use colstream_schema::{Format, RowTypes, Table, pulsar};
use serde::de::IgnoredAny;

use super::{CsvOptions, CsvReader, RowFormat, bytes::ByteColumns, parquet};
use crate::{
    DecodedFile, FileError, FileErrorKind, Input, MessageReader, Result,
    error::{Cause, ClassifiedError, InFile},
};

/// An iterator of the record batches in a JSON lines, CSV, Arrow IPC or Parquet file.
///
/// ```
/// use colstream_files::{CsvOptions, Input, RowReader, codec::schema::RowTypes};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("rows.csv");
/// std::fs::write(&path, "id;city")?;
/// let reader = RowReader::open(Input::open(&path)?, None, &RowTypes::inferred(), &CsvOptions::default(), None)?;
/// assert_eq!(reader.schema().field(1).name(), "city");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RowReader {
    schema: SchemaRef,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

impl RowReader {
    /// Opens `input`. If `format` is `None`, it is detected from the first bytes or the file extension.
    /// Text formats are parsed according to `types`.
    ///
    /// `bytes` is the option `jsonBytes`, for the [`byte_columns`](RowTypes::byte_columns).
    pub fn open(
        input: Input,
        format: Option<RowFormat>,
        types: &RowTypes,
        csv: &CsvOptions,
        bytes: Option<JsonBytes>,
    ) -> Result<Self> {
        let name = input.name().to_owned();
        let detected_format = match input.head() {
            [b'P', b'A', b'R', b'1', 0x15, ..] => Some(RowFormat::Parquet),
            head => {
                (head == b"ARROW1" || head.starts_with(&[0xff; 4]) || input.path() == "-").then_some(RowFormat::Arrow)
            }
        };
        let declared = add_metadata_columns(&types.table).in_file(&name)?;
        let reopened_input = input.reopen();
        let open_text = |mut messages: MessageReader, table: Option<&Table>| {
            // The decoder adds missing metadata columns, so only the raw text shows which ones the rows have.
            let first_row = if types.byte_columns.is_empty() { None } else { messages.peek_message() };
            #[expect(clippy::zero_sized_map_values, reason = "a JSON object does not deserialize into a set")]
            let keys: HashMap<String, IgnoredAny> =
                first_row.and_then(|row| serde_json::from_slice(row).ok()).unwrap_or_default();
            let builder = Decoder::builder().with_row_sample();
            let file = match table {
                Some(table) => DecodedFile::open_rows(messages, None, builder.for_rows(table).in_file(&name)?, Ok),
                None => DecodedFile::open_rows(messages, reopened_input, builder, |builder| {
                    builder.for_inferred_rows(&declared)
                }),
            }?;
            let columns = ByteColumns::new(&file.schema(), |name| keys.contains_key(name), types, bytes);
            Self::with_byte_columns(name.clone(), file, columns)
        };
        match format.or(detected_format).or(RowFormat::from_path(input.path())) {
            Some(RowFormat::JsonLines) => {
                open_text(MessageReader::open(input, Some(Format::Json))?, (!types.is_open).then_some(&declared))
            }
            Some(RowFormat::Csv) => {
                let (csv, table) = CsvReader::open(input, &declared, types.is_open, csv).in_file(&name)?;
                open_text(MessageReader::from_csv(name.clone(), csv), Some(&table))
            }
            Some(RowFormat::Arrow) => Self::from_batch_reader(
                name,
                open_arrow(input).map_err(|cause| {
                    ClassifiedError::new(FileErrorKind::UnknownRowFormat, format!("not Arrow IPC ({cause})"))
                        .with_source(cause)
                        .into()
                }),
            ),
            Some(RowFormat::Parquet) => Self::from_batch_reader(name, parquet::open(input)),
            _ => Err(FileError::new(
                &name,
                ClassifiedError::new(
                    FileErrorKind::UnknownRowFormat,
                    "cannot detect the row format from the file extension",
                ),
            )),
        }
    }

    fn with_byte_columns(name: String, mut file: DecodedFile, mut columns: ByteColumns) -> Result<Self> {
        if columns.is_empty() {
            return Ok(Self { schema: file.schema(), batches: Box::new(file) });
        }
        let mut decode = move |batch: Result<RecordBatch>| columns.decode(&batch?).in_file(&name);
        let first = file.next().map(&mut decode).transpose()?;
        let schema = first.as_ref().map_or_else(|| file.schema(), RecordBatch::schema);
        Ok(Self { schema, batches: Box::new(first.map(Ok).into_iter().chain(file.map(decode))) })
    }

    fn from_batch_reader(name: String, reader: Result<Box<dyn RecordBatchReader + Send>, Cause>) -> Result<Self> {
        let reader = reader.in_file(&name)?;
        Ok(Self { schema: reader.schema(), batches: Box::new(reader.map(move |batch| batch.in_file(&name))) })
    }

    /// Returns the schema of every batch, except that a byte column changes from string to binary at its first base64 value.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for RowReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}

fn open_arrow(input: Input) -> Result<Box<dyn RecordBatchReader + Send>, Cause> {
    match input.head() {
        b"ARROW1" => {
            let builder = FileReaderBuilder::new().with_max_footer_fb_depth(super::nesting::MAX_IPC_DEPTH);
            Ok(Box::new(builder.build(BufReader::new(input.into_file()?))?))
        }
        [0xff, 0xff, 0xff, 0xff, ..] => Ok(Box::new(ConcatenatedStreams::open(input)?)),
        _ => Err("the first bytes match neither the file format nor the stream format".into()),
    }
}

/// Reads concatenated Arrow IPC streams, as `cat` produces. Arrow's reader stops after the first.
struct ConcatenatedStreams {
    reader: StreamReader<Box<dyn BufRead + Send>>,
    schema: SchemaRef,
}

impl ConcatenatedStreams {
    fn open(input: Input) -> Result<Self, ArrowError> {
        let reader = StreamReader::try_new(Box::new(BufReader::new(input)) as Box<dyn BufRead + Send>, None)?;
        Ok(Self { schema: reader.schema(), reader })
    }

    fn read_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        loop {
            let batch = self.reader.next().transpose()?;
            if batch.is_some() || self.reader.get_mut().fill_buf()?.is_empty() {
                return Ok(batch);
            }
            let rest = std::mem::replace(self.reader.get_mut(), Box::new(std::io::empty()));
            self.reader = StreamReader::try_new(rest, None)?;
            if self.reader.schema().fields() != self.schema.fields() {
                let reason = "a second stream with other columns follows the first; read them separately";
                return Err(ArrowError::IpcError(reason.to_owned()));
            }
        }
    }
}

impl Iterator for ConcatenatedStreams {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_batch().transpose()
    }
}

impl RecordBatchReader for ConcatenatedStreams {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// Returns `table` extended with the metadata columns that a text row may contain.
fn add_metadata_columns(table: &Table) -> colstream_schema::Result<Table> {
    let pair =
        |names: [&str; 2]| DataType::Struct(names.map(|name| Field::new(name, DataType::Utf8, true)).to_vec().into());
    // Byte columns are read as strings for `ByteColumns` to decode, and the event time because a number means milliseconds.
    let string_columns = [pulsar::KEY, pulsar::MESSAGE_ID, pulsar::EVENT_TIME].map(|name| (name, DataType::Utf8));
    let other_columns = [
        (pulsar::PARTITION, DataType::Int32),
        (pulsar::OFFSET, DataType::Int64),
        (pulsar::HEADERS, DataType::new_list(pair(["key", "value"]), true)),
        (pulsar::ERROR, pair(["reason", "payload"])),
        (pulsar::TOMBSTONE, DataType::Boolean),
        (pulsar::UNKNOWN, DataType::Utf8),
    ];
    let mut fields = pulsar::metadata_fields().to_vec();
    fields.retain(|field| string_columns.iter().all(|(name, _)| name != field.name()));
    fields.extend(
        string_columns
            .into_iter()
            .chain(other_columns)
            .map(|(name, data_type)| Field::new(name, data_type, true).into()),
    );
    fields.retain(|field| table.columns().iter().all(|column| column.name != *field.name()));
    Ok(Table::from_columns([table.columns(), Table::from_fields(fields)?.columns()].concat(), table.options()))
}

impl std::fmt::Debug for RowReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowReader").field("schema", &self.schema).finish_non_exhaustive()
    }
}
