//! What a `Builder` has collected: typed configuration, and option strings that are not parsed yet.

use colstream_codec::{DecodeOptions, Mode, SchemaId, Tombstones, UnknownFields};
use colstream_engine::{
    BrokerKind, DecodeConfig, Error, FormatConfig, KeyOrValue, KeyValuePair, Layout, PayloadFormat, Result, ScanConfig,
    SchemaResolver, Stop, bail,
};
use colstream_schema::{Format, Options, ReaderVersion, WireSchema};
use colstream_transport::TlsConfig;

use crate::{
    options::take_one_of, parse_broker_kind, payload_formats::PAYLOAD_FORMATS, shared_options::CONNECTION_OPTIONS,
};

/// A typed setter removes the option string of the same name, and a remaining option string overrides the typed value.
/// So the later call wins.
#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub(crate) url: String,
    pub(crate) options: Options,
    pub(crate) stop: Stop,
    pub(crate) tls: Option<TlsConfig>,
    #[cfg(feature = "kafka")]
    pub(crate) kafka: crate::kafka::KafkaConfig,
    #[cfg(feature = "pulsar")]
    pub(crate) pulsar: crate::pulsar::PulsarConfig,
    pub(crate) topic: Option<String>,
    pub(crate) topics: Option<Vec<String>>,
    pub(crate) scan: ScanConfig,
    pub(crate) registry_url: Option<String>,
    pub(crate) has_flat_layout: bool,
    pub(crate) has_schema_evolution: bool,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) mode: Option<Mode>,
    pub(crate) tombstones: Option<Tombstones>,
    pub(crate) unknown_fields: Option<UnknownFields>,
    pub(crate) value_format: Option<Format>,
    pub(crate) schemas: KeyValuePair<Option<WireSchema>>,
    pub(crate) value_versions: Vec<(SchemaId, WireSchema)>,
    pub(crate) reader_schema: Option<WireSchema>,
    /// The id of the stream whose rows a Pulsar sink numbers by their source positions, so that the broker can deduplicate them.
    pub(crate) deduplication_id: Option<String>,
}

/// The topics that a source reads.
pub(crate) enum TopicOption {
    /// Topic names from a typed setter.
    Names(Vec<String>),
    /// The name and the value of an option.
    Unparsed(&'static str, String),
}

impl Setup {
    pub(crate) fn get_broker_kind(&self) -> Result<BrokerKind> {
        match parse_broker_kind(&self.url) {
            Some(kind) => Ok(kind),
            None => bail!(InvalidOption, "the URL must start with `kafka://`, `pulsar://` or `pulsar+ssl://`"),
        }
    }

    pub(crate) fn has_registry(&self) -> bool {
        #[cfg(feature = "kafka")]
        if self.kafka.registry.is_some() {
            return true;
        }
        self.registry_url.is_some() || self.options.has("schema.registry.url")
    }

    /// Returns a setup with only the URL and the settings of the connection to the brokers.
    pub(crate) fn clone_connection(&self) -> Self {
        let mut options = self.options.clone();
        let names = self.options.clone().take_matching(CONNECTION_OPTIONS);
        options.retain(|name| names.iter().any(|other| other == name));
        Self {
            url: self.url.clone(),
            options,
            tls: self.tls.clone(),
            #[cfg(feature = "kafka")]
            kafka: crate::kafka::KafkaConfig { sasl: self.kafka.sasl.clone(), registry: None },
            #[cfg(feature = "pulsar")]
            pulsar: self.pulsar.clone(),
            ..Self::default()
        }
    }

    /// Returns the kind of broker and its address. A URL without a host takes it from the Spark connector's option.
    pub(crate) fn take_url(&mut self) -> Result<(BrokerKind, String)> {
        let (scheme, hosts) = self.url.trim().split_once("://").unwrap_or_default();
        let kind = self.get_broker_kind()?;
        let (option_name, prefix) = match kind {
            BrokerKind::Kafka => ("kafka.bootstrap.servers", String::new()),
            BrokerKind::Pulsar => ("service.url", format!("{}://", scheme.to_ascii_lowercase())),
        };
        self.check_typed_settings(kind)?;
        let hosts = hosts.trim_end_matches('/');
        if hosts.contains(['@', '/', '?']) {
            bail!(
                InvalidOption,
                "the URL takes only hosts and ports; specify the topic and any credentials as options"
            );
        }
        let address = format!("{prefix}{hosts}");
        match self.options.take(option_name) {
            None if hosts.is_empty() => bail!(InvalidOption, "the URL has no host, and `{option_name}` is not set"),
            Some(configured) if hosts.is_empty() => Ok((kind, configured.trim().to_owned())),
            Some(configured) if configured.trim().trim_end_matches('/') != address => {
                bail!(InvalidOption, "the URL and `{option_name}` differ; specify only one")
            }
            _ => Ok((kind, address)),
        }
    }

    /// Rejects a typed setting for the other broker, which would otherwise be ignored.
    fn check_typed_settings(&self, kind: BrokerKind) -> Result<()> {
        let setter_name = match kind {
            #[cfg(feature = "pulsar")]
            BrokerKind::Kafka => self.pulsar.find_used_setter(),
            #[cfg(feature = "kafka")]
            BrokerKind::Pulsar => self.kafka.find_used_setter(),
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => None::<&str>,
        };
        if let Some(name) = setter_name {
            bail!(InvalidOption, "`{name}` does not apply to a {kind} URL; remove it");
        }
        Ok(())
    }

    /// Takes the topics of a source. At most one of `option_names`, which include `topic` and `topics`, may be set.
    pub(crate) fn take_topics(&mut self, option_names: &[&'static str]) -> Result<Option<TopicOption>> {
        let typed = match (self.topic.take(), self.topics.take()) {
            (Some(_), Some(_)) => bail!(InvalidOption, "`topic` and `topics` are both set; specify only one"),
            (Some(topic), None) => Some(("topic", topic.split(',').map(|name| name.trim().to_owned()).collect())),
            (None, topics) => topics.map(|topics| ("topics", topics)),
        };
        match (take_one_of(&mut self.options, option_names, typed.as_ref().map(|(name, _)| *name))?, typed) {
            (Some((name, value)), _) => Ok(Some(TopicOption::Unparsed(name, value))),
            (None, Some((name, topics))) if topics.is_empty() => bail!(InvalidOption, "`{name}` names no topic"),
            (None, typed) => Ok(typed.map(|(_, topics)| TopicOption::Names(topics))),
        }
    }

    /// Takes the codec's options.
    pub(crate) fn take_decode_options(&mut self) -> Result<DecodeOptions> {
        let mode = self.mode.filter(|_| !self.options.has("mode"));
        let tombstones = self.tombstones.filter(|_| !self.options.has("tombstones"));
        let unknown_fields = self.take_unknown_fields()?;
        let mut options = DecodeOptions::from_options(&mut self.options)?;
        options.mode = mode.unwrap_or(options.mode);
        options.tombstones = tombstones.unwrap_or(options.tombstones);
        options.unknown_fields = unknown_fields;
        options.columns = options.columns.or(self.columns.take());
        Ok(options)
    }

    pub(crate) fn take_unknown_fields(&mut self) -> Result<UnknownFields> {
        match self.unknown_fields {
            Some(policy) if !self.options.has("unknownFields") => Ok(policy),
            _ => Ok(UnknownFields::from_options(&mut self.options)?),
        }
    }

    /// Takes `keyFormat`, `keySchema` and `keyMessage`, or the same for the value.
    pub(crate) fn take_format_config(&mut self, side: KeyOrValue) -> Result<FormatConfig> {
        let typed_format = side.select(None, self.value_format).map(PayloadFormat::Structured);
        let format =
            self.options.take_choice(side.select("keyFormat", "valueFormat"), PAYLOAD_FORMATS)?.or(typed_format);
        let message_name = self.options.take(side.select("keyMessage", "valueMessage"));
        let schema_option = side.select("keySchema", "valueSchema");
        let mut schema = side.select(&mut self.schemas.key, &mut self.schemas.value).take();
        if let Some(text) = self.options.take(schema_option) {
            let structured = if let Some(PayloadFormat::Structured(format)) = format { Some(format) } else { None };
            schema = Some(parse_schema(schema_option, &text, structured)?);
        }
        FormatConfig::new(side, format, schema, message_name)
    }

    /// Takes `readerSchema` and `maxInferenceBytes`, and completes the configuration.
    pub(crate) fn take_decode_config(
        &mut self,
        layout: Layout,
        KeyValuePair { key, mut value }: KeyValuePair<SchemaResolver>,
        options: DecodeOptions,
    ) -> Result<DecodeConfig> {
        if let Some(text) = self.options.take("readerSchema") {
            value = match ReaderVersion::parse(&text) {
                Some(version) => value.with_reader_version(version)?,
                None => value.with_reader_schema(parse_schema("readerSchema", &text, None)?)?,
            };
        } else if let Some(schema) = self.reader_schema.take() {
            value = value.with_reader_schema(schema)?;
        }
        let mut config = DecodeConfig::new(layout, key, value, options);
        if let Some(max_bytes) = self.options.take_number::<std::num::NonZero<u64>>("maxInferenceBytes")? {
            config.max_inference_bytes = max_bytes.get();
            config.scans_for_types = true;
        }
        Ok(config)
    }
}

pub(crate) fn parse_schema(option_name: &str, text: &str, format: Option<Format>) -> Result<WireSchema> {
    WireSchema::parse(text, format).map_err(|error| Error::from(error).with_context(format_args!("`{option_name}`")))
}
