//! Turns the `framing` option of a source into the engine's resolvers and deframing.

use std::sync::Arc;

use colstream_codec::{DeframeOptions, Framing, Layer, SchemaId};
use colstream_engine::{DeframeConfig, EmbeddedSchemaStore, FormatConfig, KeyOrValue, SchemaStore, bail};

use crate::{
    Result,
    local_store::LocalStore,
    setup::{Setup, parse_schema},
};

/// Returns the store of the values' schemas if it is not a registry: the containers, or the schemas configured by id.
pub(crate) fn take_local_store(
    setup: &mut Setup,
    deframing: Option<&DeframeOptions>,
    format_config: &FormatConfig,
) -> Result<Option<Arc<dyn SchemaStore>>> {
    let mut schemas = std::mem::take(&mut setup.value_versions);
    let names: Vec<_> = setup.options.names().map(str::to_lowercase).collect();
    let mut texts = Vec::from_iter(setup.options.take_prefixed("valueSchema."));
    // The order of UUIDs says nothing about that of their versions.
    texts.sort_by_key(|(id, _)| names.iter().position(|name| name.strip_prefix("valueschema.") == Some(id)));
    for (id, text) in texts {
        let name = format!("valueSchema.{id}");
        let Some(id) = SchemaId::parse(&id) else {
            bail!(InvalidOption, "option `{name}` does not end in a schema id; expected a number or a UUID");
        };
        schemas.push((id, parse_schema(&name, &text, format_config.format)?));
    }
    if get_schema_layer(deframing) == Some(Layer::AvroContainer) {
        if !schemas.is_empty() {
            bail!(InvalidOption, "an Avro container has its own writer schema; remove the schemas that have ids");
        }
        return Ok(Some(Arc::new(EmbeddedSchemaStore::default())));
    }
    Ok(if schemas.is_empty() { None } else { Some(Arc::new(LocalStore::new(schemas))) })
}

pub(crate) fn get_schema_layer(deframing: Option<&DeframeOptions>) -> Option<Layer> {
    deframing?.get_schema_layer()
}

/// Returns the framing that the decoder reads. `store` is one whose ids are in the messages.
pub(crate) fn select_framing(format_config: &FormatConfig, has_store: bool, configured: Framing) -> Framing {
    if format_config.scalar_schema.is_none() && has_store {
        Framing::Confluent
    } else if format_config.scalar_schema.is_none() && format_config.is_structured() {
        configured
    } else {
        Framing::Bare
    }
}

/// Returns what is removed from keys or values before they are decoded. Keys have only a schema id, and only with
/// Apicurio and Glue.
pub(crate) fn create_deframe_config(
    deframing: Option<&DeframeOptions>,
    format_config: &FormatConfig,
    store: Option<&Arc<dyn SchemaStore>>,
) -> Result<Option<DeframeConfig>> {
    let Some(mut options) = deframing.cloned() else { return Ok(None) };
    let layer = options.get_schema_layer();
    let has_schema = format_config.scalar_schema.is_none() && (store.is_some() || format_config.schema.is_some());
    match (format_config.side, layer) {
        (KeyOrValue::Key, Some(layer @ (Layer::Apicurio | Layer::Glue))) if has_schema => options.layers = vec![layer],
        (KeyOrValue::Key, _) => return Ok(None),
        // As with Confluent's prefix, a format without a schema gets the id too.
        (_, Some(_)) if format_config.scalar_schema.is_some() => _ = options.layers.pop(),
        (_, Some(layer)) if !has_schema => {
            let registry_option = if layer == Layer::Apicurio { "on Kafka `schema.registry.url`, " } else { "" };
            bail!(
                InvalidOption,
                "`framing={}` needs the writer schemas; set {registry_option}`valueSchema`, or `valueSchema.ID` for each id",
                layer.name()
            );
        }
        _ => {}
    }
    Ok(Some(DeframeConfig::new(options, store.cloned())))
}
