//! Parses pulsar-spark's options, and the Java client's fields that they include, into the client's configuration.

use std::{collections::HashMap, num::NonZero, sync::Arc, time::Duration};

use colstream_codec::{DeframeOptions, Framing};
use colstream_engine::{
    Broker, DecodeConfig, FormatConfig, KeyOrValue, KeyValuePair, Layout, MetadataColumn, Producer, Result,
    SchemaResolver, SchemaStore, ValueLayout, bail,
};
use colstream_pulsar::{
    AccessMode, AdminClient, Batching, BlockingClient, Config, Hashing, InFlightLimiter, KeyEncoding, ProducerOptions,
    ReadSession, ReaderOptions, RoutingMode, RoutingOptions, TopicName, TopicSelection, wire::Compression,
};
use colstream_schema::{Options, Scalar, TableOptions, WireSchema};

use super::{
    PulsarBroker,
    bounds::parse_bound,
    convert_error,
    deduplication::Deduplicator,
    producer::PulsarProducer,
    schema_store::PulsarSchemaStore,
    security::{take_admin_config, take_security},
};
use crate::{
    framing::{create_deframe_config, select_framing, take_local_store},
    options::{BoundOptions, apply_bound_options, take_duration, take_one_of},
    setup::{Setup, TopicOption},
};

const JAVA_ONLY_CLIENT: &str = "numIoThreads numListenerThreads connectionsPerBroker connectionMaxIdleSeconds useTcpNoDelay statsIntervalSeconds
    concurrentLookupRequest maxLookupRequest maxLookupRedirects maxNumberOfRejectedRequestPerConnection lookupTimeoutMs readTimeoutMs
    initialBackoffIntervalNanos maxBackoffIntervalNanos enableBusyWait enableTransaction description dnsLookupBind* openTelemetry";
const JAVA_ONLY_READER: &str =
    "maxPendingChunkedMessage expireTimeOfIncompleteChunkedMessageMillis autoAckOldestChunkedMessageOnQueueFull
    poolMessages autoUpdatePartitions* autoScaledReceiverQueueSizeEnabled";
const JAVA_ONLY_PRODUCER: &str = "maxPendingMessages* batchingMaxPublishDelayMicros batchingPartitionSwitchFrequencyByPublishDelay blockIfQueueFull
    autoUpdatePartitions* multiSchema lazyStartPartitionedProducers compressMinMsgBodySize cryptoFailureAction properties";

const UNSUPPORTED_CLIENT: &str = "proxyServiceUrl proxyProtocol socks5ProxyAddress socks5ProxyUsername socks5ProxyPassword serviceUrlProvider sslFactoryPlugin authParamMap serviceUrl";
const UNSUPPORTED_READER: &str =
    "cryptoKeyReader keyHashRanges readerListener startMessageId startMessageFromRollbackDurationInSec topicNames";
const UNSUPPORTED_PRODUCER: &str = "encryptionKeys cryptoKeyReader customMessageRouter topicName";

const BATCHERS: [(&str, Batching); 4] = [
    ("DEFAULT", Batching::Sequential),
    ("KEY_BASED", Batching::KeyBased),
    ("DefaultBatcherBuilder", Batching::Sequential),
    ("KeyBasedBatcherBuilder", Batching::KeyBased),
];
const ACCESS_MODES: [(&str, AccessMode); 3] = [
    ("Shared", AccessMode::Shared),
    ("Exclusive", AccessMode::Exclusive),
    ("ExclusiveWithFencing", AccessMode::ExclusiveWithFencing),
];
const HASHING_SCHEMES: [(&str, Hashing); 2] =
    [("JavaStringHash", Hashing::JavaString), ("Murmur3_32Hash", Hashing::Murmur3)];
const ROUTING_MODES: [(&str, RoutingMode); 2] =
    [("RoundRobinPartition", RoutingMode::RoundRobin), ("SinglePartition", RoutingMode::SinglePartition)];
const KEY_ENCODINGS: [(&str, KeyEncoding); 2] = [("text", KeyEncoding::Utf8OrBase64), ("base64", KeyEncoding::Base64)];

struct Clients {
    binary: BlockingClient,
    admin: Option<AdminClient>,
    /// `memoryLimitBytes`.
    max_in_flight_bytes: u32,
}

pub(crate) fn open_broker(url: &str, setup: &mut Setup) -> Result<(Arc<dyn Broker>, DecodeConfig)> {
    use MetadataColumn::{EventTime, Headers, MessageId, PartitionName, Timestamp};
    let bounds = BoundOptions {
        start_names: &["startingOffsets", "startingTime"],
        end_names: &["endingOffsets", "endingTime"],
        parse: parse_bound,
    };
    apply_bound_options(&mut setup.scan, &mut setup.options, &bounds)?;
    setup.scan.poll_timeout = take_duration(&mut setup.options, "pollTimeoutMs")?.unwrap_or(setup.scan.poll_timeout);
    setup.scan.waits_for_topics = setup.options.take_flag("waitingForNonExistedTopic")?;
    let broker = Arc::new(create_broker(url, setup, setup.scan.thread_count.div_ceil(2))?);

    let deframing = DeframeOptions::from_options(&mut setup.options)?;
    let decode_options = setup.take_decode_options()?;
    let mut format = setup.take_format_config(KeyOrValue::Value)?;
    if setup.options.take_flag("allowDifferentTopicSchemas")? {
        if format.is_structured() {
            bail!(
                InvalidOption,
                "`allowDifferentTopicSchemas` returns raw bytes; remove `valueFormat` and `valueSchema`"
            );
        }
        format.scalar_schema.get_or_insert(WireSchema::Bytes);
    }
    let local_store = take_local_store(setup, deframing.as_ref(), &format)?;
    let has_ids = decode_options.framing == Framing::Confluent;
    if setup.registry_url.is_some() || (local_store.is_some() && !has_ids) {
        bail!(InvalidOption, "a Pulsar source takes no registry or schema versions; the broker stores them");
    }
    let value_deframing = create_deframe_config(deframing.as_ref(), &format, local_store.as_ref())?;
    // With a framing, each message identifies its own schema.
    let (store, framing) = match decode_options.framing {
        Framing::Bare => {
            let store = PulsarSchemaStore::new(broker.clone(), format.schema.clone());
            (Some(Arc::new(store) as Arc<dyn SchemaStore>), Framing::Bare)
        }
        configured => (local_store.clone(), select_framing(&format, local_store.is_some(), configured)),
    };
    let resolvers = KeyValuePair {
        key: SchemaResolver::new(take_key_format(setup)?, None, Framing::Bare)?,
        value: SchemaResolver::new(format, store, framing)?,
    };
    let fields = colstream_schema::pulsar::metadata_fields();
    let columns = fields[1..].iter().cloned().zip([PartitionName, MessageId, Timestamp, EventTime, Headers]);
    let layout = Layout::new(ValueLayout::Flat, fields[0].clone(), columns);
    let mut config = setup.take_decode_config(layout, resolvers, decode_options)?;
    config.deframing.value = value_deframing;
    config.missing_topic_options = (!broker.has_topics).then_some("`topic`, `topics` and `topicsPattern`");
    Ok((broker, config))
}

/// Takes `keyFormat`. The broker has the schema of a structured key, in a `KEY_VALUE` schema.
fn take_key_format(setup: &mut Setup) -> Result<FormatConfig> {
    let format = setup.take_format_config(KeyOrValue::Key)?;
    if format.is_structured() {
        bail!(
            InvalidOption,
            "Pulsar takes no key schema, and `keyFormat` only for a string or a primitive; a structured key needs a KeyValue schema"
        );
    }
    Ok(format)
}

/// Takes the connection, topic, subscription and reader options.
pub(super) fn create_broker(url: &str, setup: &mut Setup, thread_count: usize) -> Result<PulsarBroker> {
    let selection = take_selection(setup)?;
    let clients = create_clients(url, setup, thread_count)?;
    let mut take_name = |option| setup.options.take_non_blank(option).map(|name| name.trim().to_owned());
    let subscription_prefix = take_name("subscriptionPrefix").unwrap_or_else(|| "colstream".to_owned());
    let predefined_subscription = take_name("predefinedSubscription");

    let mut reader = setup.options.take_properties("pulsar.reader.");
    let mut options = ReaderOptions::default();
    // A partition may have several exclusive readers at once, so even `subscriptionName` gets a suffix.
    let [name, role_prefix] = ["subscriptionName", "subscriptionRolePrefix"].map(|name| reader.take_non_blank(name));
    options.subscription_prefix = name.or(role_prefix).unwrap_or(subscription_prefix.clone());
    options.consumer_name = reader.take_non_blank("readerName");
    options.reads_compacted = reader.take_flag("readCompacted")?;
    options.permit_count = reader.take_number("receiverQueueSize")?.unwrap_or(options.permit_count);
    reader.take_choice("cryptoFailureAction", &[("FAIL", ())])?;
    reader.take_choice("resetIncludeHead", &[("true", ())])?;
    finish_properties(reader, JAVA_ONLY_READER, UNSUPPORTED_READER)?;
    Ok(PulsarBroker {
        session: ReadSession::new(clients.binary, options).into(),
        admin: clients.admin,
        has_topics: selection.is_some(),
        selection: match selection {
            Some(selection) => selection,
            None => TopicSelection::from_pattern(".*").map_err(convert_error)?,
        },
        subscription_prefix,
        predefined_subscription,
    })
}

pub(crate) fn open_producer(url: &str, mut setup: Setup) -> Result<Box<dyn Producer>> {
    let clients = create_clients(url, &mut setup, 1)?;
    let mut producer = setup.options.take_properties("pulsar.producer.");
    let options = take_producer_options(&mut producer)?;
    let mut routing = RoutingOptions::default();
    routing.hashing = producer.take_choice("hashingScheme", &HASHING_SCHEMES)?.unwrap_or_default();
    routing.mode = producer.take_choice("messageRoutingMode", &ROUTING_MODES)?.unwrap_or_default();
    let key_schema = take_key_format(&mut setup)?.scalar_schema.filter(|schema| *schema != WireSchema::Bytes);
    // The bytes of a number may be valid UTF-8, but Java's producer sends them in base64.
    let is_binary_key =
        matches!(&key_schema, Some(WireSchema::Primitive(primitive)) if primitive.leaf().scalar != Scalar::Text);
    let default_encoding = if is_binary_key { KeyEncoding::Base64 } else { KeyEncoding::default() };
    routing.key_encoding = setup.options.take_choice("keyEncoding", &KEY_ENCODINGS)?.unwrap_or(default_encoding);
    finish_properties(producer, JAVA_ONLY_PRODUCER, UNSUPPORTED_PRODUCER)?;
    if let Some((name, _)) = take_one_of(&mut setup.options, &["topics", "topicsPattern"], None)? {
        bail!(InvalidOption, "`{name}` is for reading; a write takes `topic`, or the column `__topic`");
    }
    if setup.registry_url.is_some() {
        bail!(InvalidOption, "a Pulsar sink takes no registry; the broker stores the schemas");
    }
    let producer = PulsarProducer {
        topics: HashMap::new(),
        deduplicator: setup.deduplication_id.take().map(Deduplicator::new),
        options,
        routing,
        key_schema,
        format: setup.take_format_config(KeyOrValue::Value)?,
        table_options: TableOptions::from_options(&mut setup.options)?,
        has_schema_evolution: setup.options.take_flag_or("schemaEvolution", setup.has_schema_evolution)?,
        limiter: InFlightLimiter::new(clients.max_in_flight_bytes).into(),
        stop: setup.stop,
        client: clients.binary,
    };
    setup.options.finish()?;
    Ok(Box::new(producer))
}

fn take_producer_options(producer: &mut Options) -> Result<ProducerOptions> {
    let mut options = ProducerOptions::default();
    options.name = producer.take_non_blank("producerName");
    options.last_sequence_id = producer.take_number("initialSequenceId")?;
    options.access_mode = producer.take_choice("accessMode", &ACCESS_MODES)?.unwrap_or_default();
    options.initial_subscription = producer.take_non_blank("initialSubscriptionName");
    options.compression = producer.take_choice("compressionType", &Compression::NAMES)?.unwrap_or_default();
    options.batching = producer.take_choice("batcherBuilder", &BATCHERS)?.unwrap_or_default();
    options.max_batch_bytes = producer.take_number("batchingMaxBytes")?.unwrap_or(options.max_batch_bytes);
    options.max_batch_messages = producer.take_number("batchingMaxMessages")?.map_or(i32::MAX, NonZero::get);
    if !producer.take_flag_or("batchingEnabled", true)? {
        options.max_batch_bytes = 0;
    }
    let chunk_size = producer.take_number::<i64>("chunkMaxMessageSize")?.filter(|&size| size > 0);
    if producer.take_flag("chunkingEnabled")? {
        options.max_chunk_bytes = Some(chunk_size.and_then(|size| size.try_into().ok()).unwrap_or(usize::MAX));
    }
    if let Some(timeout) = producer.take_millis("sendTimeoutMs")? {
        // In Java 0 disables the timeout.
        options.send_timeout = if timeout.is_zero() { Duration::from_hours(24 * 365) } else { timeout };
    }
    Ok(options)
}

/// Takes `pulsar.client.*`, `pulsar.admin.*` and `admin.url`. The clients connect on first use.
fn create_clients(url: &str, setup: &mut Setup, thread_count: usize) -> Result<Clients> {
    if let Some(name) = setup.options.take_prefixed("pulsar.failover.").keys().next() {
        bail!(
            InvalidOption,
            "`pulsar.failover.{name}` is not supported, because positions are specific to one cluster"
        );
    }
    let mut client = setup.options.take_properties("pulsar.client.");
    let mut admin = setup.options.take_properties("pulsar.admin.");
    let inherited = client.clone();
    let mut config = Config::new(url).map_err(convert_error)?;
    let (tls, authentication) = take_security(&mut client, setup.tls.as_ref(), &setup.pulsar.authentication)?;
    config.authentication = authentication;
    if client.take_flag("useTls")? || config.tls.is_some() {
        config.tls = Some(tls);
    } else if tls.is_configured() || setup.tls.is_some() {
        bail!(
            InvalidOption,
            "TLS settings are configured, but the URL is not `pulsar+ssl://`; use that scheme or, if they apply only to `admin.url`, set them as `pulsar.admin.*`"
        );
    }
    config.listener_name = client.take_non_blank("listenerName");
    config.connect_timeout = client.take_millis("connectionTimeoutMs")?.unwrap_or(config.connect_timeout);
    config.operation_timeout = client.take_millis("operationTimeoutMs")?.unwrap_or(config.operation_timeout);
    if let Some(seconds @ 1..) = client.take_number::<u32>("keepAliveIntervalSeconds")? {
        config.keep_alive = Duration::from_secs(seconds.into());
    }
    let max_in_flight_bytes = match client.take_number::<u64>("memoryLimitBytes")? {
        Some(limit @ 1..) => limit.try_into().unwrap_or(u32::MAX),
        _ => 32 << 20,
    };
    let request_timeout = admin.take_millis("requestTimeoutMs")?.or(client.take_millis("requestTimeoutMs")?);
    finish_properties(client, JAVA_ONLY_CLIENT, UNSUPPORTED_CLIENT)?;

    let admin_config = take_admin_config(&mut admin, inherited, setup, &config)?;
    ignore_java_options(
        &mut admin,
        "connectionTimeoutMs operationTimeoutMs keepAliveIntervalSeconds memoryLimitBytes listenerName",
    );
    finish_properties(admin, JAVA_ONLY_CLIENT, UNSUPPORTED_CLIENT)?;
    let admin = admin_config.map(|mut config| {
        config.request_timeout = request_timeout.unwrap_or(config.request_timeout);
        AdminClient::try_new(config)
    });
    Ok(Clients {
        binary: BlockingClient::try_new(config, thread_count).map_err(convert_error)?,
        admin: admin.transpose().map_err(convert_error)?,
        max_in_flight_bytes,
    })
}

fn take_selection(setup: &mut Setup) -> Result<Option<TopicSelection>> {
    let topics = match setup.take_topics(&["topic", "topics", "topicsPattern"])? {
        None => return Ok(None),
        Some(TopicOption::Names(topics)) => topics,
        Some(TopicOption::Unparsed(option, value)) => {
            let topics: Vec<_> =
                value.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
            match option {
                _ if topics.is_empty() => bail!(InvalidOption, "`{option}` names no topic"),
                "topicsPattern" => {
                    let selection = TopicSelection::from_pattern(value.trim());
                    return selection.map(Some).map_err(|error| convert_error(error).with_context("`topicsPattern`"));
                }
                "topic" if value.contains(',') => {
                    bail!(InvalidOption, "`topic` takes one name; give several as `topics`")
                }
                _ => topics,
            }
        }
    };
    let names: Result<_, _> = topics.iter().map(|topic| TopicName::parse(topic)).collect();
    names.and_then(TopicSelection::from_names).map(Some).map_err(convert_error)
}

/// Takes and logs the options in the whitespace-separated list `names`.
pub(super) fn ignore_java_options(properties: &mut Options, names: &'static str) {
    for name in properties.take_matching(names) {
        tracing::info!("option {} applies only to the Java client and is ignored", properties.quote_name(&name));
    }
}

fn finish_properties(mut properties: Options, java_only: &'static str, unsupported: &'static str) -> Result<()> {
    if let Some(name) = unsupported.split_whitespace().find(|name| properties.take_non_blank(name).is_some()) {
        bail!(InvalidOption, "option {} is not supported; remove it", properties.quote_name(name));
    }
    ignore_java_options(&mut properties, java_only);
    Ok(properties.finish()?)
}
