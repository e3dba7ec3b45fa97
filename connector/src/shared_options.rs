//! Divides options that several parties share: the reads and writes of a table, two brokers, or all of Kafka's clients.

use colstream_engine::BrokerKind;
use colstream_schema::Options;

/// Each list is in the syntax of [`Options::take_matching`].
const READ_OPTIONS: &str = "subscribe subscribePattern assign topics topicsPattern partitions key starting* ending* since until
    last offset limit unlistedPartitions maxClockSkew failOnDataLoss threads maxOffsetsPerTrigger minOffsetsPerTrigger
    maxTriggerDelay maxBytesPerTrigger commitProgress groupIdPrefix minPartitions maxRecordsPerPartition kafkaConsumer.*
    fetchOffset.* partition.metadata.* includeHeaders pollTimeoutMs waitingForNonExistedTopic allowDifferentTopicSchemas
    subscriptionPrefix predefinedSubscription pulsar.reader.* mode deadLetterTopic tombstones cdc framing maxDecompressedBytes
    valueSchema.* glue.* apicurio.* columns readerSchema maxInferenceBytes batchRows batchBytes";
const WRITE_OPTIONS: &str =
    "keyColumn keyEncoding schemaEvolution pulsar.producer.* auto.register.schemas use.latest.version
    normalize.schemas key.schema.id.serializer value.schema.id.serializer";

pub(crate) const REGISTRY_OPTIONS: &str = "schema.registry.* basic.auth.* bearer.auth.* glue.* apicurio.* key.subject.*
    value.subject.* subject.name.* keySubject valueSubject ignoreRules auto.register.schemas use.latest.version normalize.schemas
    key.schema.id.serializer value.schema.id.serializer";
pub(crate) const CONNECTION_OPTIONS: &str = "kafka.* service.url admin.url pulsar.client.* pulsar.admin.*";
const KAFKA_OPTIONS: &str =
    "kafka.* kafkaConsumer.* fetchOffset.* partition.metadata.* layout includeHeaders keySchema keyMessage";
const PULSAR_OPTIONS: &str = "pulsar.* service.url admin.url keyEncoding";

/// The properties that configure an application's own consumer or producer, and not the access to the cluster.
const APPLICATION_PROPERTIES: &str =
    "group.id auto.offset.reset enable.auto.commit transactional.id allow.auto.create.topics
    key.serializer value.serializer key.deserializer value.deserializer specific.avro.reader";
const UNDOTTED_PROPERTIES: &str = "acks retries debug partitioner log_level";

/// What options are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// A bounded read or a stream.
    Read,
    /// A write.
    Write,
}

/// Removes the options that only the other operation accepts.
pub fn retain_options_for_operation(options: &mut Options, operation: Operation) {
    options.take_matching(match operation {
        Operation::Read => WRITE_OPTIONS,
        Operation::Write => READ_OPTIONS,
    });
}

/// Removes the options that configure the other kind of broker, or its registry.
pub fn retain_options_for_broker(options: &mut Options, kind: BrokerKind) {
    let lists = match kind {
        BrokerKind::Kafka => &[PULSAR_OPTIONS][..],
        BrokerKind::Pulsar => &[KAFKA_OPTIONS, REGISTRY_OPTIONS],
    };
    for list in lists {
        options.take_matching(list);
    }
}

/// Returns the kind of broker that the scheme of `url` denotes.
pub fn parse_broker_kind(url: &str) -> Option<BrokerKind> {
    match url.trim().split_once("://")?.0.to_ascii_lowercase().as_str() {
        "kafka" => Some(BrokerKind::Kafka),
        "pulsar" | "pulsar+ssl" => Some(BrokerKind::Pulsar),
        _ => None,
    }
}

/// Converts the entries of a Kafka client's `client.properties` to options for `url`. Options are returned unchanged.
///
/// As with Kafka's own tools, hosts in `url` replace `bootstrap.servers`.
pub fn import_client_properties(properties: Vec<(String, String)>, url: &str) -> Vec<(String, String)> {
    if parse_broker_kind(url) != Some(BrokerKind::Kafka) {
        return properties;
    }
    let has_hosts = !url.trim().trim_end_matches('/').ends_with(':');
    let mut options = Vec::new();
    for (name, value) in properties {
        let is_in = |list| !Options::from_iter([(&name, "")]).take_matching(list).is_empty();
        let is_option =
            [READ_OPTIONS, WRITE_OPTIONS, REGISTRY_OPTIONS, KAFKA_OPTIONS, PULSAR_OPTIONS].into_iter().any(is_in);
        if is_in(APPLICATION_PROPERTIES) || (has_hosts && is_in("bootstrap.servers")) {
            tracing::debug!("the property `{name}` is ignored");
        } else if is_in(UNDOTTED_PROPERTIES) || (name.contains('.') && !is_option) {
            options.push((format!("kafka.{name}"), value));
        } else {
            options.push((name, value));
        }
    }
    options
}
