//! The fixture that the tests share: a topic on a `MemoryBroker`, a configuration and a checkpoint store.

use std::{fmt::Debug, ops::Range, sync::Arc, time::Duration};

use arrow_array::{RecordBatch, cast::AsArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{Field, Schema};
use colstream_codec::{DecodeOptions, Framing};
use colstream_engine::{
    Bound, BrokerKind, CheckpointState, DecodeConfig, Error, ErrorKind, FormatConfig, KeyOrValue, Layout,
    MetadataColumn, OffsetSpec, Partition, PayloadFormat, Plan, Position, Result, ScanConfig, ScanRequest, Scanner,
    SchemaResolver, SchemaStore, Stream, StreamOptions, ValueLayout, generate_id,
    testing::{Fault, MemoryBroker, MemoryCheckpointStore, MemorySchemaStore, Message, Operation},
};
use colstream_schema::{Format, pulsar::kafka_metadata_fields};

use crate::warnings;

pub(crate) const BROKER_KINDS: [BrokerKind; 2] = [BrokerKind::Kafka, BrokerKind::Pulsar];
pub(crate) const ALL_CALLS: Range<usize> = 0..usize::MAX;
pub(crate) const NO_NUMBERS: [i64; 0] = [];
pub(crate) const AVAILABLE_NOW: StreamOptions =
    StreamOptions { checkpoint: None, starts_at_earliest: true, available_now: true };
pub(crate) const FOLLOW: StreamOptions =
    StreamOptions { checkpoint: None, starts_at_earliest: true, available_now: false };

pub(crate) struct Fixture {
    pub(crate) broker: Arc<MemoryBroker>,
    /// It is unique, so it identifies the test's warnings.
    pub(crate) topic: String,
    pub(crate) config: ScanConfig,
    pub(crate) options: DecodeOptions,
    pub(crate) value_layout: ValueLayout,
    pub(crate) checkpoint: MemoryCheckpointStore,
    pub(crate) reader_version: Option<u32>,
    pub(crate) max_inference_bytes: u64,
    format: Option<PayloadFormat>,
    schema_store: Option<(Arc<dyn SchemaStore>, Framing)>,
}

impl Fixture {
    pub(crate) fn new(kind: BrokerKind, partition_count: i32) -> Self {
        warnings::install_subscriber();
        let broker = MemoryBroker::new(kind);
        let topic = format!("t{}", generate_id());
        broker.create_topic(&topic, partition_count);
        let mut config = ScanConfig::default();
        config.thread_count = 1;
        Self {
            checkpoint: MemoryCheckpointStore::new(broker.faults()),
            broker,
            topic,
            config,
            options: DecodeOptions::default(),
            value_layout: ValueLayout::Flat,
            reader_version: None,
            max_inference_bytes: 1 << 20,
            format: None,
            schema_store: None,
        }
    }

    /// Creates a topic with one partition that contains `numbers`.
    pub(crate) fn with_numbers(kind: BrokerKind, numbers: Range<i64>) -> Self {
        let fixture = Self::new(kind, 1);
        fixture.append(0, numbers);
        fixture
    }

    /// Creates a Kafka topic with one partition that contains `values`, which are read as JSON without a schema.
    pub(crate) fn with_json(values: &[&str]) -> Self {
        let fixture = Self { format: Some(PayloadFormat::Structured(Format::Json)), ..Self::new(BrokerKind::Kafka, 1) };
        fixture.append_strings(values);
        fixture
    }

    pub(crate) fn add_schema_store(&mut self, framing: Framing) -> Arc<MemorySchemaStore> {
        let store = MemorySchemaStore::new(self.broker.faults(), framing);
        self.schema_store = Some((store.clone(), framing));
        store
    }

    pub(crate) fn partition(&self, index: i32) -> Partition {
        Partition::new(&self.topic, index)
    }

    pub(crate) fn append(&self, index: i32, numbers: impl IntoIterator<Item = i64>) -> Vec<Position> {
        self.broker.append(&self.partition(index), numbers.into_iter().map(create_message))
    }

    pub(crate) fn append_strings(&self, values: &[&str]) {
        self.broker.append(&self.partition(0), values.iter().map(|value| Message::new(*value)));
    }

    /// Deletes every message of the partition `index`, whatever its subscriptions retain.
    pub(crate) fn delete_messages(&self, index: i32) {
        delete_messages(&self.broker, &self.partition(index));
    }

    /// Runs `change` on the broker and partition 0, before the `call_index`th next call of `operation`.
    pub(crate) fn schedule_change(
        &self,
        operation: Operation,
        call_index: usize,
        change: impl Fn(&MemoryBroker, &Partition) + Send + Sync + 'static,
    ) {
        let broker = Arc::downgrade(&self.broker);
        let partition = self.partition(0);
        let callback = Fault::Callback(Arc::new(move || change(&broker.upgrade().unwrap(), &partition)));
        self.broker.faults().inject_range(operation, call_index..call_index + 1, callback);
    }

    /// Returns a bound with one specification for each partition, from partition 0 on.
    pub(crate) fn create_bound(&self, specs: &[OffsetSpec]) -> Bound {
        Bound::per_partition("bound", specs.iter().zip(0..).map(|(&spec, index)| (self.partition(index), spec)))
    }

    pub(crate) fn set_start(&mut self, spec: OffsetSpec) {
        self.config.start = Some(Bound::uniform("start", spec));
    }

    pub(crate) fn set_end(&mut self, spec: OffsetSpec) {
        self.config.end = Some(Bound::uniform("end", spec));
    }

    pub(crate) fn create_scanner(&self) -> Scanner {
        let key = SchemaResolver::new(FormatConfig::unspecified(KeyOrValue::Key), None, Framing::Bare).unwrap();
        let format = FormatConfig::new(KeyOrValue::Value, self.format, None, None).unwrap();
        let (store, framing) = self.schema_store.clone().unzip();
        let mut value = SchemaResolver::new(format, store, framing.unwrap_or_default()).unwrap();
        if let Some(number) = self.reader_version {
            value = value.with_reader_version(colstream_schema::ReaderVersion::Number(number)).unwrap();
        }
        let mut decode_config = DecodeConfig::new(create_layout(self.value_layout), key, value, self.options.clone());
        decode_config.max_inference_bytes = self.max_inference_bytes;
        Scanner::new(self.broker.clone(), self.config.clone(), decode_config).with_clock(self.broker.clock().clone())
    }

    pub(crate) fn plan(&self) -> Result<Plan> {
        self.create_scanner().plan(&ScanRequest::default())
    }

    pub(crate) fn read_plan(&self, plan: Plan) -> Result<Vec<RecordBatch>> {
        Ok(self.create_scanner().read_plan(plan)?.collect::<Result<_, _>>()?)
    }

    pub(crate) fn scan(&self, request: &ScanRequest) -> Result<Vec<RecordBatch>> {
        self.read_plan(self.create_scanner().plan(request)?)
    }

    pub(crate) fn read_batches(&self) -> Result<Vec<RecordBatch>> {
        self.scan(&ScanRequest::default())
    }

    /// Runs a bounded read, and returns its numbers in row order.
    pub(crate) fn read_numbers(&self) -> Result<Vec<i64>> {
        Ok(get_numbers(&self.read_batches()?))
    }

    /// Runs a bounded read that must fail, and returns the rows before the error.
    pub(crate) fn read_until_error(&self) -> (Vec<RecordBatch>, Error) {
        let mut reader = self.create_scanner().read_plan(self.plan().unwrap()).unwrap();
        let mut batches = Vec::new();
        loop {
            match reader.next_batch() {
                Ok(batch) => batches.push(batch.expect("the read ended without an error")),
                Err(error) => return (batches, error),
            }
        }
    }

    pub(crate) fn open_stream(&self, options: &StreamOptions) -> Result<Stream> {
        self.create_scanner().open_stream_with_store(Box::new(self.checkpoint.clone()), options)
    }

    /// Resumes the checkpoint, commits every available micro-batch, and returns their rows.
    pub(crate) fn run_micro_batches(&self) -> Result<Vec<Vec<RecordBatch>>> {
        let mut micro_batches = Vec::new();
        for batch in self.open_stream(&AVAILABLE_NOW)? {
            let batch = batch?;
            batch.commit()?;
            micro_batches.push(batch.batches().to_vec());
        }
        Ok(micro_batches)
    }

    pub(crate) fn run_stream(&self) -> Result<Vec<i64>> {
        Ok(get_numbers(&self.run_micro_batches()?.concat()))
    }

    pub(crate) fn get_checkpoint(&self) -> CheckpointState {
        self.checkpoint.get_state().unwrap().unwrap()
    }

    pub(crate) fn get_committed_positions(&self) -> Vec<Position> {
        self.get_checkpoint().positions().into_iter().map(|(_, position)| position).collect()
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        warnings::take_warnings(&self.topic)
    }

    #[track_caller]
    pub(crate) fn assert_one_warning(&self, text: &str) {
        let warnings = self.take_warnings();
        assert!(matches!(&warnings[..], [warning] if warning.contains(text)), "{warnings:?}");
    }
}

/// A flat layout has Kafka's `__` columns, and a nested one has Spark's.
fn create_layout(value_layout: ValueLayout) -> Layout {
    use MetadataColumn::{Headers, NullableTimestamp, Offset, Partition, Timestamp, Topic};
    let fields = kafka_metadata_fields();
    if value_layout == ValueLayout::Flat {
        let columns = fields[1..].iter().cloned().zip([Topic, Partition, Offset, NullableTimestamp, Headers]);
        return Layout::new(value_layout, fields[0].clone(), columns);
    }
    let rename = |index: usize, name: &str| Field::clone(&fields[index]).with_name(name).into();
    let columns = [
        (rename(1, "topic"), Topic),
        (rename(2, "partition"), Partition),
        (rename(3, "offset"), Offset),
        (rename(4, "timestamp"), Timestamp),
    ];
    Layout::new(value_layout, rename(0, "key"), columns)
}

/// Returns a message whose value is `number`, with a timestamp of `number` seconds.
pub(crate) fn create_message(number: i64) -> Message {
    Message::new(number.to_string()).with_timestamp(1000 * number)
}

pub(crate) fn delete_messages(broker: &MemoryBroker, partition: &Partition) {
    let (last, _) = broker.list_messages(partition).pop().unwrap();
    broker.roll_ledger(partition);
    let end = match last.ledger() {
        Some(ledger) => Position::Message { ledger: ledger + 1, entry: 0, index: 0 },
        None => last.successor(),
    };
    broker.delete_before(partition, end);
}

pub(crate) fn at_offset(offset: i64) -> OffsetSpec {
    OffsetSpec::At(Position::Offset(offset))
}

/// Parses the raw values of `batches`.
pub(crate) fn get_numbers(batches: &[RecordBatch]) -> Vec<i64> {
    let values = batches.iter().flat_map(|batch| batch["value"].as_binary::<i32>());
    values.map(|value| str::from_utf8(value.unwrap()).unwrap().parse().unwrap()).collect()
}

pub(crate) fn sort_numbers(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}

pub(crate) fn count_rows(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

pub(crate) fn format_column(batches: &[RecordBatch], name: &str) -> Vec<String> {
    let mut strings = Vec::new();
    for batch in batches {
        let formatter = ArrayFormatter::try_new(&batch[name], &FormatOptions::new().with_null("null")).unwrap();
        strings.extend((0..batch.num_rows()).map(|row| formatter.value(row).to_string()));
    }
    strings
}

/// Formats the columns other than `__` columns as `name: type`, separated by commas.
pub(crate) fn format_payload_fields(schema: &Schema) -> String {
    let fields = schema.fields().iter().filter(|field| !field.name().starts_with("__"));
    fields.map(|field| format!("{}: {}", field.name(), field.data_type())).collect::<Vec<_>>().join(", ")
}

/// Polls for one second of the injected clock, commits the micro-batch if there is one, and returns its numbers.
pub(crate) fn poll_numbers(stream: &mut Stream) -> Result<Vec<i64>> {
    let Some(batch) = stream.poll(Duration::from_secs(1))? else { return Ok(Vec::new()) };
    batch.commit()?;
    Ok(get_numbers(batch.batches()))
}

/// Asserts that `result` is an error of `kind` whose message contains `text`, and returns it.
#[track_caller]
pub(crate) fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, text: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{:?}: {error}", error.kind());
    error
}
