//! Configures a source or a sink, with typed values or with option strings.

use std::{
    fmt::{self, Display},
    marker::PhantomData,
    time::{Duration, SystemTime},
};

use colstream_codec::{Cdc, Mode, SchemaId, Tombstones, UnknownFields};
use colstream_engine::{Bound, BrokerKind, OffsetSpec, Partition, Result, Stop};
use colstream_schema::{Format, WireSchema};
use colstream_transport::TlsConfig;

use crate::{Sink, Source, options::to_ceiling_millis, setup::Setup};

/// Configures a [`Source`] or a [`Sink`]. Each typed setter names the option that it corresponds to, and the later of the
/// two calls wins. Nothing is validated until `open`.
///
/// ```no_run
/// use colstream::{Mode, OffsetSpec, Partition, Position, Source};
///
/// let start = [(Partition::new("orders", 0), OffsetSpec::At(Position::Offset(1042)))];
/// let source = Source::builder("kafka://localhost:9092")
///     .with_topic("orders")
///     .with_starting_offsets(start)
///     .with_mode(Mode::Permissive)
///     .with_option("kafka.client.id", "billing")
///     .open()?;
/// # Ok::<(), colstream::Error>(())
/// ```
#[must_use]
pub struct Builder<T> {
    pub(crate) setup: Setup,
    target: PhantomData<fn() -> T>,
}

impl<T> Builder<T> {
    pub(crate) fn new(url: &str) -> Self {
        Self { setup: Setup { url: url.to_owned(), ..Setup::default() }, target: PhantomData }
    }

    /// Removes the option string `name`, and sets its typed equivalent.
    pub(crate) fn replace_option(mut self, name: &'static str, set: impl FnOnce(&mut Setup)) -> Self {
        self.setup.options.retain(|other| !other.eq_ignore_ascii_case(name));
        set(&mut self.setup);
        self
    }

    /// Returns the kind of broker that its URL denotes.
    pub fn broker_kind(&self) -> Result<BrokerKind> {
        self.setup.get_broker_kind()
    }

    /// Sets any option by its case-insensitive name. The manual lists them.
    pub fn with_option(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.setup.options.set(name, value.to_string());
        self
    }

    /// Sets several options.
    pub fn with_options<K: Into<String>, V: Display>(mut self, options: impl IntoIterator<Item = (K, V)>) -> Self {
        for (name, value) in options {
            self.setup.options.set(name, value.to_string());
        }
        self
    }

    /// Sets `topic`. For a source it may be a comma-separated list.
    pub fn with_topic(self, topic: &str) -> Self {
        self.replace_option("topic", |setup| setup.topic = Some(topic.to_owned()))
    }

    /// Sets the TLS configuration for the brokers. Pulsar also needs a `pulsar+ssl://` URL.
    pub fn with_tls(mut self, tls: TlsConfig) -> Self {
        self.setup.tls = Some(tls);
        self
    }

    /// Sets `schema.registry.url`.
    pub fn with_registry(self, url: &str) -> Self {
        self.replace_option("schema.registry.url", |setup| setup.registry_url = Some(url.to_owned()))
    }

    /// Sets `layout=flat`: a Kafka row is the value's fields and the `__` columns, as a Pulsar row is.
    pub fn with_flat_layout(self) -> Self {
        self.replace_option("layout", |setup| setup.has_flat_layout = true)
    }

    /// Sets `valueFormat`.
    pub fn with_value_format(self, format: Format) -> Self {
        self.replace_option("valueFormat", |setup| setup.value_format = Some(format))
    }

    /// Sets `valueSchema`.
    pub fn with_value_schema(self, schema: WireSchema) -> Self {
        self.replace_option("valueSchema", |setup| setup.schemas.value = Some(schema))
    }

    /// Sets `keySchema`.
    pub fn with_key_schema(self, schema: WireSchema) -> Self {
        self.replace_option("keySchema", |setup| setup.schemas.key = Some(schema))
    }

    /// Sets `unknownFields`.
    pub fn with_unknown_fields(self, policy: UnknownFields) -> Self {
        self.replace_option("unknownFields", |setup| setup.unknown_fields = Some(policy))
    }

    /// Sets the flag that cancels its blocking calls.
    pub fn with_stop(mut self, stop: Stop) -> Self {
        self.setup.stop = stop;
        self
    }
}

/// A call that sets the start of the read replaces every earlier typed start, and likewise for the end.
impl Builder<Source> {
    /// Sets `topics`.
    pub fn with_topics<S: AsRef<str>>(self, topics: &[S]) -> Self {
        self.replace_option("topics", |setup| setup.topics = Some(to_strings(topics)))
    }

    /// Sets `startingOffsets`, to the same value for every partition.
    pub fn with_start(self, start: OffsetSpec) -> Self {
        self.with_start_bound(Bound::uniform("startingOffsets", start))
    }

    /// Sets `startingOffsets` for each partition. An omitted partition is an error.
    pub fn with_starting_offsets(self, starts: impl IntoIterator<Item = (Partition, OffsetSpec)>) -> Self {
        self.with_start_bound(Bound::per_partition("startingOffsets", starts).require_all_partitions())
    }

    /// Sets `since`: only rows with this timestamp or a later one are read.
    pub fn with_since(self, time: SystemTime) -> Self {
        self.with_start_bound(Bound::uniform("since", OffsetSpec::TimeFilter(to_ceiling_millis(time.into()))))
    }

    /// Sets `last`: the read starts `message_count` messages before the end.
    pub fn with_last(self, message_count: u64) -> Self {
        self.with_start_bound(Bound::uniform("last", OffsetSpec::Last(message_count)))
    }

    /// Sets `endingOffsets` for each partition. A position is exclusive, and an omitted partition is an error.
    pub fn with_ending_offsets(self, ends: impl IntoIterator<Item = (Partition, OffsetSpec)>) -> Self {
        self.with_end_bound(Bound::per_partition("endingOffsets", ends).require_all_partitions())
    }

    /// Sets `until`: only rows with an earlier timestamp are read.
    pub fn with_until(self, time: SystemTime) -> Self {
        self.with_end_bound(Bound::uniform("until", OffsetSpec::TimeFilter(to_ceiling_millis(time.into()))))
    }

    /// Sets `maxClockSkew`: how far timestamps may be out of order, so that `since` and `until` need not read the whole topic.
    pub fn with_max_clock_skew(self, skew: Duration) -> Self {
        self.replace_option("maxClockSkew", |setup| setup.scan.max_clock_skew = Some(skew))
    }

    /// Sets `limit`: the read ends after `row_count` rows.
    pub fn with_limit(self, row_count: u64) -> Self {
        self.replace_option("limit", |setup| setup.scan.limit = Some(row_count))
    }

    /// Sets `columns`.
    pub fn with_columns<S: AsRef<str>>(self, paths: &[S]) -> Self {
        self.replace_option("columns", |setup| setup.columns = Some(to_strings(paths)))
    }

    /// Sets `readerSchema`.
    pub fn with_reader_schema(self, schema: WireSchema) -> Self {
        self.replace_option("readerSchema", |setup| setup.reader_schema = Some(schema))
    }

    /// Adds the schema of Kafka values that have this `id` in their Confluent prefix, for use without a registry.
    pub fn with_value_version(self, id: u32, schema: WireSchema) -> Self {
        self.with_value_schema_for_id(SchemaId::Number(id.into()), schema)
    }

    /// Like [`with_value_version`](Self::with_value_version) for any kind of id, such as the UUIDs of Glue and Azure.
    pub fn with_value_schema_for_id(mut self, id: SchemaId, schema: WireSchema) -> Self {
        self.setup.value_versions.push((id, schema));
        self
    }

    /// Sets `mode`.
    pub fn with_mode(self, mode: Mode) -> Self {
        self.replace_option("mode", |setup| setup.mode = Some(mode))
    }

    /// Sets `deadLetterTopic`.
    pub fn with_dead_letter_topic(self, topic: &str) -> Self {
        self.with_option("deadLetterTopic", topic)
    }

    /// Sets `tombstones`.
    pub fn with_tombstones(self, tombstones: Tombstones) -> Self {
        self.replace_option("tombstones", |setup| setup.tombstones = Some(tombstones))
    }

    /// Sets `cdc`, which flattens change events into the rows of their table.
    pub fn with_cdc(self, cdc: Cdc) -> Self {
        self.with_option("cdc", cdc.name())
    }

    /// Sets `failOnDataLoss`.
    pub fn with_fail_on_data_loss(self, fails_on_data_loss: bool) -> Self {
        self.replace_option("failOnDataLoss", |setup| setup.scan.fails_on_data_loss = fails_on_data_loss)
    }

    /// Sets `maxBytesPerTrigger`.
    pub fn with_max_bytes_per_trigger(self, byte_count: u64) -> Self {
        self.replace_option("maxBytesPerTrigger", |setup| {
            setup.scan.max_trigger_bytes = Some(byte_count);
            setup.scan.stream_only_option = Some("maxBytesPerTrigger");
        })
    }

    /// Validates the configuration. The broker is first contacted when the source is used.
    pub fn open(self) -> Result<Source> {
        Source::new(self.setup)
    }

    fn with_start_bound(self, bound: Bound) -> Self {
        self.replace_option(bound.option_name(), |setup| setup.scan.start = Some(bound))
    }

    fn with_end_bound(self, bound: Bound) -> Self {
        self.replace_option(bound.option_name(), |setup| setup.scan.end = Some(bound))
    }
}

impl Builder<Sink> {
    /// Sets `schemaEvolution=true`: columns that are missing from the topic's schema are added to it, as nullable.
    pub fn with_schema_evolution(self) -> Self {
        self.replace_option("schemaEvolution", |setup| setup.has_schema_evolution = true)
    }

    /// Validates the configuration, and connects.
    pub fn open(self) -> Result<Sink> {
        Sink::new(self.setup)
    }
}

impl<T> Clone for Builder<T> {
    fn clone(&self) -> Self {
        Self { setup: self.setup.clone(), target: PhantomData }
    }
}

/// It omits URLs and option values, which may contain credentials.
impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("topic", &self.setup.topic)
            .field("topics", &self.setup.topics)
            .field("option_names", &self.setup.options.names().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

fn to_strings<S: AsRef<str>>(names: &[S]) -> Vec<String> {
    names.iter().map(|name| name.as_ref().trim().to_owned()).collect()
}
