//! Apicurio's own ids as a schema store, and their options.

use std::sync::Arc;

use colstream_codec::{ApicurioIdKind, SchemaReference};
use colstream_engine::{KeyOrValue, KeyValuePair, SchemaStore};
use colstream_registry::{ApicurioClient, ApicurioId, ArtifactVersion, ParsedSchema, RegistryConfig, Result};
use colstream_schema::Options;
use colstream_transport::Cancellation;

use super::{
    convert_error,
    vendor_store::{ListedVersion, VendorRegistry, VendorStore},
};

#[derive(Clone, Copy, PartialEq)]
enum IdKind {
    Global,
    Content,
}

struct ApicurioRegistry {
    client: Arc<ApicurioClient>,
    side: KeyOrValue,
    /// `apicurio.registry.use-id`: what an id in a prefix is.
    prefix_kind: Option<IdKind>,
    group_id: Option<String>,
}

/// Takes `apicurio.registry.use-id` and `apicurio.registry.artifact.group-id`.
pub(crate) fn create_stores(
    config: RegistryConfig,
    options: &mut Options,
) -> crate::Result<KeyValuePair<Arc<dyn SchemaStore>>> {
    let kinds = [("globalId", IdKind::Global), ("contentId", IdKind::Content)];
    let prefix_kind = options.take_choice("apicurio.registry.use-id", &kinds)?;
    let group_id = options.take_non_blank("apicurio.registry.artifact.group-id");
    let client = Arc::new(ApicurioClient::new(config).map_err(convert_error)?);
    let create_store = |side| -> Arc<dyn SchemaStore> {
        let registry = ApicurioRegistry { client: client.clone(), side, prefix_kind, group_id: group_id.clone() };
        Arc::new(VendorStore::new(registry))
    };
    Ok(KeyValuePair { key: create_store(KeyOrValue::Key), value: create_store(KeyOrValue::Value) })
}

impl VendorRegistry for ApicurioRegistry {
    fn get_candidates(&self, reference: SchemaReference, cancellation: &Cancellation) -> Result<Vec<u128>> {
        let SchemaReference::Apicurio(kind, number) = reference else { return Ok(Vec::new()) };
        let kinds: &[_] = match (kind, self.prefix_kind) {
            (ApicurioIdKind::Global, _) | (ApicurioIdKind::LongPrefix, None) => &[IdKind::Global],
            (ApicurioIdKind::Content, _) => &[IdKind::Content],
            (_, Some(configured)) => &[configured],
            (ApicurioIdKind::ShortPrefix, None) if self.client.resolve_api_version(cancellation)? > 2 => {
                &[IdKind::Content]
            }
            // Version 2 writes 4 bytes only if it is configured to, and then either id is common.
            (ApicurioIdKind::ShortPrefix, None) => &[IdKind::Global, IdKind::Content],
        };
        Ok(kinds.iter().map(|&kind| encode_id(kind, number)).collect())
    }

    fn format_label(&self, id: u128) -> String {
        decode_id(id).to_string()
    }

    fn fetch_schema(&self, id: u128, cancellation: &Cancellation) -> Result<Option<ParsedSchema>> {
        self.client.fetch_schema(decode_id(id), cancellation)
    }

    fn fetch_history(&self, id: u128, cancellation: &Cancellation) -> Result<Vec<ListedVersion>> {
        let id = decode_id(id);
        let kind = if matches!(id, ApicurioId::Global(_)) { IdKind::Global } else { IdKind::Content };
        Ok(convert_versions(&self.client.fetch_history(id, cancellation)?, kind))
    }

    fn list_topic_versions(&self, topic: &str, cancellation: &Cancellation) -> Result<Vec<ListedVersion>> {
        let artifact_id = format!("{topic}-{}", self.side.name());
        let versions = self.client.list_versions(self.group_id.as_deref(), &artifact_id, cancellation)?;
        let default_kind =
            if self.client.resolve_api_version(cancellation)? > 2 { IdKind::Content } else { IdKind::Global };
        Ok(convert_versions(&versions, self.prefix_kind.unwrap_or(default_kind)))
    }
}

fn convert_versions(versions: &[ArtifactVersion], kind: IdKind) -> Vec<ListedVersion> {
    let convert = |version: &ArtifactVersion| ListedVersion {
        id: encode_id(kind, if kind == IdKind::Global { version.global_id } else { version.content_id }),
        number: version.version.parse().ok(),
    };
    versions.iter().map(convert).collect()
}

fn encode_id(kind: IdKind, number: u64) -> u128 {
    (kind as u128) << 64 | u128::from(number)
}

#[expect(clippy::cast_possible_truncation, reason = "the number is in the low half")]
fn decode_id(id: u128) -> ApicurioId {
    if id >> 64 == IdKind::Global as u128 { ApicurioId::Global(id as u64) } else { ApicurioId::Content(id as u64) }
}
