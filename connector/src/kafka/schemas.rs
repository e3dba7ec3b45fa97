//! Selects where the schemas of a Kafka source come from, and how its messages reference them.

use std::sync::Arc;

use colstream_codec::{DeframeOptions, Framing, Layer};
use colstream_engine::{
    DecodeConfig, FormatConfig, KeyOrValue, KeyValuePair, Layout, SchemaResolver, SchemaStore, bail,
};
use colstream_kafka::Sasl;
use colstream_registry::{RegistryConfig, SubjectResolver};

use crate::{
    Result,
    framing::{create_deframe_config, get_schema_layer, select_framing, take_local_store},
    registry::{self, RegistryStore},
    setup::Setup,
};

type Stores = KeyValuePair<Option<Arc<dyn SchemaStore>>>;

/// Takes the options for formats, framings, registries and decoding. `sasl` is that of the brokers.
pub(super) fn take_decode_config(setup: &mut Setup, layout: Layout, sasl: Option<&Sasl>) -> Result<DecodeConfig> {
    let registry = registry::take_config(setup, sasl)?;
    let is_apicurio_api =
        |config: &RegistryConfig| config.endpoints.iter().any(|endpoint| endpoint.url.contains("/apis/registry/"));
    if !setup.options.has("framing") && registry.as_ref().is_some_and(is_apicurio_api) {
        setup.options.set("framing", "apicurio");
    }
    let deframing = DeframeOptions::from_options(&mut setup.options)?;
    let deframing = deframing.as_ref();
    let options = setup.take_decode_options()?;
    let formats = KeyValuePair {
        key: setup.take_format_config(KeyOrValue::Key)?,
        value: setup.take_format_config(KeyOrValue::Value)?,
    };
    let local_store = take_local_store(setup, deframing, &formats.value)?;
    let layer = get_schema_layer(deframing);
    let has_local_schemas = local_store.is_some() || formats.value.schema.is_some();
    let has_glue_options = setup.options.names().any(|name| name.to_lowercase().starts_with("glue."));
    let mut stores = match (registry, layer) {
        (Some(config), Some(Layer::Apicurio)) => {
            to_optional(registry::apicurio::create_stores(config, &mut setup.options)?)
        }
        (Some(config), None) if matches!(options.framing, Framing::Bare | Framing::Confluent) => {
            take_confluent_stores(config, setup)?
        }
        (Some(_), _) => bail!(
            InvalidOption,
            "`schema.registry.url` implies the Confluent wire format, or Apicurio's; remove it or `framing`"
        ),
        (None, Some(Layer::Glue)) if has_glue_options || !has_local_schemas => take_glue_stores(setup, sasl)?,
        (None, _) if has_glue_options => bail!(InvalidOption, "the options `glue.*` need `framing=glue`"),
        (None, _) => Stores::default(),
    };
    stores.value = local_store.or(stores.value);

    let create_resolver = |format_config: FormatConfig, store: Option<Arc<dyn SchemaStore>>| {
        let config = create_deframe_config(deframing, &format_config, store.as_ref())?;
        // The framing of a key is not the value's if only the value has its schema id rewritten.
        let configured = if layer.is_some() && config.is_none() { Framing::Bare } else { options.framing };
        let framing = select_framing(&format_config, store.is_some(), configured);
        SchemaResolver::new(format_config, store, framing).map(|resolver| (resolver, config))
    };
    let (key, key_deframing) = create_resolver(formats.key, stores.key)?;
    let (value, value_deframing) = create_resolver(formats.value, stores.value)?;
    let mut config = setup.take_decode_config(layout, KeyValuePair { key, value }, options)?;
    config.deframing = KeyValuePair { key: key_deframing, value: value_deframing };
    Ok(config)
}

fn take_confluent_stores(config: RegistryConfig, setup: &mut Setup) -> Result<Stores> {
    let client = registry::create_client(config)?;
    let mut take_store = |side| -> Result<Option<Arc<dyn SchemaStore>>> {
        let strategy = registry::take_strategy(&mut setup.options, side)?;
        Ok(Some(Arc::new(RegistryStore(SubjectResolver::new(client.clone(), strategy)))))
    };
    Ok(KeyValuePair { key: take_store(KeyOrValue::Key)?, value: take_store(KeyOrValue::Value)? })
}

#[cfg(feature = "glue")]
fn take_glue_stores(setup: &mut Setup, sasl: Option<&Sasl>) -> Result<Stores> {
    registry::glue::create_stores(&mut setup.options, sasl).map(to_optional)
}

#[cfg(not(feature = "glue"))]
fn take_glue_stores(_: &mut Setup, _: Option<&Sasl>) -> Result<Stores> {
    bail!(
        InvalidOption,
        "Glue's registry requires a build with the feature `glue`; without it, set `valueSchema.ID` for each id"
    )
}

fn to_optional(stores: KeyValuePair<Arc<dyn SchemaStore>>) -> Stores {
    KeyValuePair { key: Some(stores.key), value: Some(stores.value) }
}
