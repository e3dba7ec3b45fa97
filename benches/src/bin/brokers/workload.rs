//! The messages of a benchmark, as rows for colstream and as bytes for its peers.

use std::{iter::repeat_with, path::PathBuf};

use anyhow::{Context, Result};
use arrow_array::{
    Array, BinaryArray, LargeBinaryArray, RecordBatch,
    builder::{BinaryBuilder, ListBuilder, StringBuilder, StructBuilder},
};
use arrow_schema::{DataType, Field, SchemaBuilder};
use colstream::{Builder, Sink, Source};
use colstream_bench::{Case, shapes::Shape};
use colstream_files::{MessageWriter, Output};
use colstream_schema::{Format, pulsar};
use fastrand::Rng;
use tempfile::TempDir;

/// The name of each header, and the length of its values.
const HEADERS: [(&str, usize); 2] = [("trace-id", 32), ("tenant", 8)];

/// Distinct messages of one shape, which a benchmark repeats up to its message count.
pub(crate) struct Workload {
    pub(crate) case: Case,
    rows: Vec<RecordBatch>,
    /// The arguments that name the files of the messages for a Java peer.
    pub(crate) java_arguments: Vec<String>,
    directory: TempDir,
}

impl Workload {
    pub(crate) fn generate(name: &str, shape: &Shape) -> Result<Self> {
        let case = Case::generate(name, shape, Format::Avro, None, 16 << 20);
        let mut rows = Vec::new();
        case.decode(&mut case.decoder()?, &mut |batch| rows.push(batch))?;
        let mut workload = Self { case, rows, java_arguments: Vec::new(), directory: tempfile::tempdir()? };
        let schema_path = workload.get_schema_path();
        std::fs::write(&schema_path, workload.case.schema.to_text().context("the case has no schema")?.1)?;
        workload.java_arguments.push(format!("schema={}", schema_path.display()));
        workload.save_for_java("values", &workload.case.messages.clone())?;
        Ok(workload)
    }

    /// Gives each message a key of 16 characters.
    pub(crate) fn add_keys(&mut self) -> Result<()> {
        let keys = self.generate_strings(&mut Rng::with_seed(3), 16);
        self.save_for_java("keys", &keys)?;
        self.add_column(pulsar::KEY, &keys)
    }

    /// Gives each message the [`HEADERS`].
    pub(crate) fn add_headers(&mut self) -> Result<()> {
        let mut rng = Rng::with_seed(4);
        let headers = HEADERS.map(|(name, length)| (name, self.generate_strings(&mut rng, length)));
        for (name, values) in &headers {
            self.save_for_java(&format!("header.{name}"), values)?;
        }
        let fields = vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)];
        let mut lists = ListBuilder::new(StructBuilder::from_fields(fields, 0));
        for index in 0..self.case.messages.len() {
            for (name, values) in &headers {
                let pair = lists.values();
                pair.field_builder::<StringBuilder>(0).context("`key` is not a string")?.append_value(name);
                let value = values.value(index);
                pair.field_builder::<BinaryBuilder>(1).context("`value` is not binary")?.append_value(value);
                pair.append(true);
            }
            lists.append(true);
        }
        self.add_column(pulsar::HEADERS, &lists.finish())
    }

    pub(crate) fn get_schema_path(&self) -> PathBuf {
        self.directory.path().join("schema.avsc")
    }

    /// Iterates over `count` rows in batches.
    pub(crate) fn iterate_batches(&self, count: usize) -> impl Iterator<Item = RecordBatch> {
        self.rows.iter().cycle().scan(count, |remaining, batch| {
            let row_count = batch.num_rows().min(*remaining);
            *remaining -= row_count;
            (row_count > 0).then(|| batch.slice(0, row_count))
        })
    }

    /// Writes `count` rows, and returns the number that the broker acknowledged.
    pub(crate) fn write(&self, builder: Builder<Sink>, count: usize) -> Result<usize> {
        let mut sink = builder.open()?;
        for batch in self.iterate_batches(count) {
            sink.write(&batch)?;
        }
        Ok(sink.flush()?.try_into()?)
    }

    fn generate_strings(&self, rng: &mut Rng, length: usize) -> BinaryArray {
        let strings = repeat_with(|| repeat_with(|| rng.alphanumeric()).take(length).collect::<String>());
        BinaryArray::from_iter_values(strings.take(self.case.messages.len()).collect::<Vec<_>>())
    }

    fn save_for_java(&mut self, name: &str, messages: &BinaryArray) -> Result<()> {
        let path = self.directory.path().join(name);
        let mut writer = MessageWriter::open(Output::create(&path)?)?;
        writer.write(&messages.iter().collect::<LargeBinaryArray>())?;
        writer.finish()?;
        self.java_arguments.push(format!("{name}={}", path.display()));
        Ok(())
    }

    fn add_column(&mut self, name: &str, column: &dyn Array) -> Result<()> {
        let mut offset = 0;
        for batch in &mut self.rows {
            let (schema, mut columns, row_count) = batch.clone().into_parts();
            let mut builder = SchemaBuilder::from(&*schema);
            builder.push(Field::new(name, column.data_type().clone(), true));
            columns.push(column.slice(offset, row_count));
            *batch = RecordBatch::try_new(builder.finish().into(), columns)?;
            offset += row_count;
        }
        Ok(())
    }
}

/// What the Rust peers need.
#[cfg(any(feature = "rdkafka", feature = "pulsar-crate"))]
impl Workload {
    pub(crate) fn iterate_payloads(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        self.case.messages.iter().flatten().cycle().take(count)
    }

    /// Decodes the payloads from `read` with arrow-avro. Unlike colstream, it builds no metadata columns.
    pub(crate) fn feed_arrow_avro(&self, read: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>) -> Result<usize> {
        let colstream_schema::WireSchema::Avro(schema) = &self.case.schema else {
            anyhow::bail!("the case is not Avro")
        };
        let mut decoder = colstream_bench::race::create_peer_decoder(schema, 8192)?;
        let mut rows = 0;
        read(&mut |payload| {
            decoder.decode(payload).expect("the messages are valid");
            if decoder.batch_is_full() {
                rows += decoder.flush().expect("the messages are valid").map_or(0, |batch| batch.num_rows());
            }
        })?;
        Ok(rows + decoder.flush()?.map_or(0, |batch| batch.num_rows()))
    }
}

/// Runs a bounded read, and returns its row count.
pub(crate) fn count_rows(builder: Builder<Source>) -> Result<usize> {
    let batches = builder.open()?.read()?;
    Ok(batches.map(|batch| batch.map(|batch| batch.num_rows())).sum::<Result<_, _>>()?)
}
