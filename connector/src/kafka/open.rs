//! Opens the Kafka adapters from typed settings and options.

use std::{num::NonZero, sync::Arc};

use colstream_engine::{Broker, DecodeConfig, KeyOrValue, KeyValuePair, Producer, ValueLayout, bail};
use colstream_kafka::{ClientConfig, Consumer, Role};
use colstream_registry::{RegistrarConfig, SchemaRegistrar};
use colstream_schema::{Options, TableOptions};

use super::{
    broker::KafkaBroker,
    convert_error,
    encoding::{EncoderFactory, RegistryTarget},
    layout, options,
    producer::KafkaProducer,
    schemas,
};
use crate::{Result, registry, setup::Setup};

pub(crate) fn open_broker(servers: &str, setup: &mut Setup) -> Result<(Arc<dyn Broker>, DecodeConfig)> {
    let selection = options::take_selection(setup)?;
    options::apply_scan_options(&mut setup.scan, &mut setup.options)?;
    let mut properties = setup.options.take_properties("kafka.");
    let group = options::take_group(&mut setup.options, &mut properties)?;
    if properties.get("max.poll.records").is_some_and(|value| !value.trim().is_empty())
        && let Some(row_count) = properties.take_number::<NonZero<usize>>("max.poll.records")?
        && !setup.options.has("batchRows")
    {
        setup.options.set("batchRows", row_count.to_string());
    }
    let config = build_client_config(ClientConfig::new(servers), setup, properties, Role::Consumer)?;

    let includes_headers = setup.options.take_flag("includeHeaders")?;
    setup.has_flat_layout |= setup.options.has("cdc");
    let layout = match take_value_layout(setup)?.unwrap_or(ValueLayout::Nested) {
        ValueLayout::Flat => layout::create_flat_layout(),
        ValueLayout::Nested => layout::create_spark_layout(includes_headers),
    };
    let mut decode_config = schemas::take_decode_config(setup, layout, config.sasl.as_ref())?;
    decode_config.missing_topic_options = selection.is_none().then_some("`subscribe`, `subscribePattern` and `assign`");
    decode_config.confluent_warning =
        Some("values appear to use the Confluent wire format; set `schema.registry.url` to decode them");
    // Without a selection, all topics can still be listed.
    let selection = selection.map_or_else(|| options::parse_pattern(""), Ok)?;
    let consumer = Consumer::new(&config).map_err(convert_error)?;
    Ok((Arc::new(KafkaBroker { consumer, selection, group }), decode_config))
}

/// The validated configuration of a [`KafkaProducer`].
pub(super) struct ProducerConfig {
    pub(super) client: ClientConfig,
    pub(super) factories: KeyValuePair<EncoderFactory>,
    /// With `None`, the columns of each batch decide.
    pub(super) layout: Option<ValueLayout>,
}

pub(crate) fn open_producer(servers: &str, setup: Setup) -> Result<Box<dyn Producer>> {
    let stop = setup.stop.clone();
    Ok(Box::new(KafkaProducer::connect(take_producer_config(ClientConfig::new(servers), setup)?, stop)?))
}

pub(super) fn take_producer_config(config: ClientConfig, mut setup: Setup) -> Result<ProducerConfig> {
    let properties = setup.options.take_properties("kafka.");
    let config = build_client_config(config, &mut setup, properties, Role::Producer)?;
    let registry = registry::take_client(&mut setup, config.sasl.as_ref())?;
    let layout = take_value_layout(&mut setup)?;
    let table_options = TableOptions::from_options(&mut setup.options)?;
    let evolves_schema = setup.options.take_flag_or("schemaEvolution", setup.has_schema_evolution)?;
    let mut registrar_config = RegistrarConfig::default();
    let mut uses_latest = false;
    if registry.is_some() {
        registrar_config.auto_register = setup.options.take_flag_or("auto.register.schemas", true)?;
        registrar_config.normalize = setup.options.take_flag("normalize.schemas")?;
        uses_latest = setup.options.take_flag("use.latest.version")?;
    } else if evolves_schema {
        bail!(InvalidOption, "`schemaEvolution` needs `schema.registry.url`");
    }
    let mut take_factory = |side| -> Result<_> {
        let mut factory = EncoderFactory {
            format_config: setup.take_format_config(side)?,
            registry: None,
            table_options: table_options.clone(),
            evolves_schema: evolves_schema && side == KeyOrValue::Value,
        };
        if let Some(client) = &registry {
            let is_id_in_header = registry::take_is_id_in_header(&mut setup.options, side)?;
            registrar_config.prefer_guid = is_id_in_header;
            let registrar = SchemaRegistrar::new(client.clone(), registrar_config);
            let strategy = registry::take_strategy(&mut setup.options, side)?;
            factory.registry = Some(RegistryTarget { registrar, strategy, uses_latest, is_id_in_header });
        }
        Ok(factory)
    };
    let factories = KeyValuePair { key: take_factory(KeyOrValue::Key)?, value: take_factory(KeyOrValue::Value)? };
    setup.options.finish()?;
    Ok(ProducerConfig { client: config, factories, layout })
}

fn build_client_config(
    mut config: ClientConfig,
    setup: &mut Setup,
    properties: Options,
    role: Role,
) -> Result<ClientConfig> {
    config.tls = setup.tls.take();
    config.sasl = setup.kafka.sasl.take();
    colstream_kafka::properties::apply(properties, role, &mut config).map_err(convert_error)?;
    Ok(config)
}

fn take_value_layout(setup: &mut Setup) -> Result<Option<ValueLayout>> {
    let default = if setup.has_flat_layout { ValueLayout::Flat } else { ValueLayout::Nested };
    let choices = [("spark", Some(ValueLayout::Nested)), ("flat", Some(ValueLayout::Flat)), ("auto", None)];
    Ok(setup.options.take_choice("layout", &choices)?.unwrap_or(Some(default)))
}
