//! Copies messages between topics, with their keys, headers and times.

use std::sync::Arc;

use arrow_array::{RecordBatch, TimestampMicrosecondArray, cast::AsArray, types::TimestampMicrosecondType};
use colstream_codec::DeframeOptions;
use colstream_engine::{BrokerKind, CheckpointAccess, Instance, bail};
use colstream_schema::{Options, pulsar};

use crate::{
    Builder, CheckpointStore, Operation, Result, Sink, Source, Stream, StreamOptions, Tombstones, TopicSink,
    dead_letters::is_topic_selected,
    retain_options_for_broker, retain_options_for_operation,
    setup::Setup,
    shared_options::{CONNECTION_OPTIONS, REGISTRY_OPTIONS},
};

/// A source and a target that are configured for a copy. [`Self::open`] gives the arguments of [`run_pipeline`](crate::run_pipeline).
#[derive(Debug)]
pub struct TopicCopy {
    source: Source,
    target: Builder<Sink>,
    target_kind: BrokerKind,
    /// Why positions may not identify the rows, so that Pulsar must not deduplicate by them.
    deduplication_obstacle: Option<&'static str>,
}

impl TopicCopy {
    /// Validates the source. The target also takes those of its option strings that apply to a write, except for the
    /// credentials of another cluster or registry.
    pub fn new(mut source: Builder<Source>, mut target: Builder<Sink>) -> Result<Self> {
        let source_kind = source.setup.get_broker_kind()?;
        let target_kind = target.setup.get_broker_kind()?;
        let is_same_cluster =
            source_kind == target_kind && source.setup.clone().take_url()? == target.setup.clone().take_url()?;
        share_options(&source.setup, &mut target.setup, is_same_cluster)?;
        let setup = &mut source.setup;
        retain_options_for_operation(&mut setup.options, Operation::Read);
        if source_kind != target_kind {
            retain_options_for_broker(&mut setup.options, source_kind);
        }
        if source_kind == BrokerKind::Kafka {
            setup.options.set("layout", "flat");
        }
        if target_kind == BrokerKind::Pulsar && setup.has_registry() && !setup.options.has("keyFormat") {
            setup.options.set("keyFormat", "raw");
        }
        if !setup.options.has("cdc") {
            setup.tombstones.get_or_insert(Tombstones::Keep);
        }
        add_metadata_columns(setup, source_kind);
        let deframing = DeframeOptions::from_options(&mut setup.options.clone())?;
        let source = source.open()?;
        let topic = target.setup.options.get("topic").or(target.setup.topic.as_deref());
        let Some(topic) = topic else { bail!(InvalidOption, "the target of a copy needs `topic`") };
        if is_same_cluster && is_topic_selected(&**source.scanner().broker(), topic)? {
            bail!(InvalidOption, "the target topic `{topic}` is one that the copy reads; specify another topic");
        }
        let mut deduplication_obstacle = None;
        if deframing.as_ref().is_some_and(DeframeOptions::may_have_several_values) {
            deduplication_obstacle = Some("under this `framing` several rows have one position");
        } else if source_kind == BrokerKind::Kafka && !source.scanner().config().fails_on_data_loss {
            deduplication_obstacle = Some("under `failOnDataLoss=false` Kafka's offsets may be reused");
        }
        Ok(Self { source, target, target_kind, deduplication_obstacle })
    }

    /// Returns the source.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Returns how the store of [`Self::open`] must be opened.
    pub fn checkpoint_access(&self) -> CheckpointAccess {
        match self.target_kind {
            BrokerKind::Kafka => CheckpointAccess::Shared,
            BrokerKind::Pulsar => CheckpointAccess::Exclusive,
        }
    }

    /// Starts or resumes the copy. It is exactly once only with a `store`. `options.checkpoint` is not used.
    pub fn open(
        &self,
        store: Option<Box<dyn CheckpointStore>>,
        instance: &Instance,
        options: &StreamOptions,
    ) -> Result<(Stream, TopicSink)> {
        let mut target = self.target.clone();
        let (stream, mut sink) = match (store, self.target_kind) {
            (Some(store), BrokerKind::Kafka) => self.source.stream_to_with_store(target, store, instance, options)?,
            (Some(store), BrokerKind::Pulsar) => {
                let stream = self.source.scanner().open_stream_with_store(store, options)?;
                match self.deduplication_obstacle {
                    Some(reason) => tracing::warn!("the copy is at least once, because {reason}"),
                    None => target.setup.deduplication_id = Some(stream.id().to_owned()),
                }
                (stream, TopicSink::from_sink(target.open()?))
            }
            (None, _) => {
                let sink = TopicSink::from_sink(target.open()?);
                (self.source.stream(&StreamOptions { checkpoint: None, ..options.clone() })?, sink)
            }
        };
        if self.target_kind == BrokerKind::Kafka {
            sink.convert_rows = fill_event_times;
        }
        Ok((stream, sink))
    }
}

fn share_options(source: &Setup, target: &mut Setup, is_same_cluster: bool) -> Result<()> {
    let kind = target.get_broker_kind()?;
    let mut options = source.options.clone();
    retain_options_for_operation(&mut options, Operation::Write);
    retain_options_for_broker(&mut options, kind);
    options.take("topic");
    if kind == source.get_broker_kind()? && !is_same_cluster {
        options.take_matching(CONNECTION_OPTIONS);
    }
    if target.has_registry() {
        options.take_matching(REGISTRY_OPTIONS);
    } else if kind == BrokerKind::Kafka {
        target.registry_url.clone_from(&source.registry_url);
    }
    let has_format = target.value_format.is_some() || target.schemas.value.is_some();
    if has_format || target.options.has("valueFormat") || target.options.has("valueSchema") {
        options.take_matching("valueFormat valueSchema valueMessage");
    } else {
        target.value_format = source.value_format;
        target.schemas.value.clone_from(&source.schemas.value);
    }
    if kind == BrokerKind::Kafka {
        options.set("layout", "flat");
    }
    target.options = options.into_iter().chain(std::mem::take(&mut target.options)).collect::<Options>();
    // The source's schema may gain fields while the copy runs.
    target.has_schema_evolution |= kind == BrokerKind::Pulsar || target.has_registry();
    Ok(())
}

/// `columns` selects the fields of the value, and never drops a key, a header or a time.
fn add_metadata_columns(setup: &mut Setup, kind: BrokerKind) {
    let configured =
        setup.options.take("columns").map(|list| list.split(',').map(|name| name.trim().to_owned()).collect());
    let Some(mut columns): Option<Vec<String>> = configured.or(setup.columns.take()) else { return };
    let fields = match kind {
        BrokerKind::Kafka => pulsar::kafka_metadata_fields(),
        BrokerKind::Pulsar => pulsar::metadata_fields(),
    };
    columns.retain(|name| fields.find(name).is_none());
    columns.extend(fields.iter().map(|field| field.name().clone()));
    setup.columns = Some(columns);
}

/// Every Kafka record has a time, so a Pulsar message without an event time gets its publish time.
fn fill_event_times(rows: &RecordBatch) -> Result<RecordBatch> {
    let (Some(publish_times), Ok(index)) =
        (rows.column_by_name(pulsar::PUBLISH_TIME), rows.schema_ref().index_of(pulsar::EVENT_TIME))
    else {
        return Ok(rows.clone());
    };
    let event_times = rows.column(index).as_primitive::<TimestampMicrosecondType>();
    let pairs = event_times.iter().zip(publish_times.as_primitive::<TimestampMicrosecondType>());
    let times: TimestampMicrosecondArray =
        pairs.map(|(event_time, publish_time)| event_time.or(publish_time)).collect();
    let mut columns = rows.columns().to_vec();
    columns[index] = Arc::new(times.with_timezone_opt(event_times.timezone()));
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}
