//! AWS Glue's schema registry as a schema store, and its options.

use std::sync::Arc;

use colstream_codec::{SchemaId, SchemaReference};
use colstream_engine::{KeyValuePair, SchemaStore, bail};
use colstream_kafka::Sasl;
use colstream_registry::{GlueClient, GlueConfig, GlueVersion, ParsedSchema, Result};
use colstream_schema::Options;
use colstream_transport::{AwsCredentials, AwsIamConfig, Cancellation};

use super::{
    convert_error,
    vendor_store::{ListedVersion, VendorRegistry, VendorStore},
};

const DEFAULT_REGISTRY_NAME: &str = "default-registry";

struct GlueRegistry {
    client: Arc<GlueClient>,
    /// Without either name, the schemas are found only by the ids in messages.
    registry_name: Option<String>,
    schema_name: Option<String>,
}

/// Takes `glue.*`. The region and the credentials default to those of the brokers' IAM authentication in `sasl`.
pub(crate) fn create_stores(
    options: &mut Options,
    sasl: Option<&Sasl>,
) -> crate::Result<KeyValuePair<Arc<dyn SchemaStore>>> {
    let mut properties = options.take_properties("glue.");
    let mut config = GlueConfig::default();
    if let Some(Sasl::AwsMskIam(aws) | Sasl::AwsOAuthBearer(aws)) = sasl {
        config.aws = aws.clone();
    }
    take_aws_config(&mut properties, &mut config.aws)?;
    config.endpoint = properties.take_non_blank("endpoint");
    let retry_policy = &mut config.http.retry_policy;
    retry_policy.max_retries = properties.take_number("max.retries")?.or(retry_policy.max_retries);
    let registry_name = properties.take_non_blank("registry.name");
    let schema_name = properties.take_non_blank("schemaName");
    properties.finish()?;
    let client =
        Arc::new(GlueClient::new(&config).map_err(|error| convert_error(error).with_context("`glue.endpoint`"))?);
    let key = GlueRegistry { client: client.clone(), registry_name: None, schema_name: None };
    let value = GlueRegistry { client, registry_name, schema_name };
    Ok(KeyValuePair { key: Arc::new(VendorStore::new(key)), value: Arc::new(VendorStore::new(value)) })
}

fn take_aws_config(properties: &mut Options, config: &mut AwsIamConfig) -> crate::Result<()> {
    let credentials =
        match ["accessKeyId", "secretAccessKey", "sessionToken"].map(|name| properties.take_non_blank(name)) {
            [None, None, None] => None,
            [Some(access_key_id), Some(secret), token] => Some(AwsCredentials {
                access_key_id,
                secret_access_key: secret.into(),
                session_token: token.map(Into::into),
            }),
            _ => bail!(
                InvalidOption,
                "the AWS credentials are incomplete; set both `glue.accessKeyId` and `glue.secretAccessKey`"
            ),
        };
    let region = properties.take_non_blank("region").or(config.region.take());
    let profile = properties.take_non_blank("profile");
    // Another identity does not assume the brokers' role.
    if credentials.is_some() || profile.is_some() {
        *config = AwsIamConfig::default();
        config.credentials = credentials;
        config.profile = profile;
    }
    config.region = region;
    if let Some(role_arn) = properties.take_non_blank("assumeRoleArn") {
        config.role_arn = Some(role_arn);
        config.role_session_name = properties.take_non_blank("assumeRoleSessionName");
        config.role_external_id = properties.take_non_blank("assumeRoleExternalId");
    }
    Ok(())
}

impl VendorRegistry for GlueRegistry {
    fn get_candidates(&self, reference: SchemaReference, _: &Cancellation) -> Result<Vec<u128>> {
        Ok(if let SchemaReference::Uuid(id) = reference { vec![id] } else { Vec::new() })
    }

    fn format_label(&self, id: u128) -> String {
        SchemaId::Guid(id).to_string()
    }

    fn fetch_schema(&self, id: u128, cancellation: &Cancellation) -> Result<Option<ParsedSchema>> {
        self.client.fetch_schema(id, cancellation)
    }

    fn fetch_history(&self, id: u128, cancellation: &Cancellation) -> Result<Vec<ListedVersion>> {
        Ok(convert_versions(&self.client.fetch_history(id, cancellation)?))
    }

    fn list_topic_versions(&self, topic: &str, cancellation: &Cancellation) -> Result<Vec<ListedVersion>> {
        if self.registry_name.is_none() && self.schema_name.is_none() {
            return Ok(Vec::new());
        }
        let registry_name = self.registry_name.as_deref().unwrap_or(DEFAULT_REGISTRY_NAME);
        let schema_name = self.schema_name.as_deref().unwrap_or(topic);
        Ok(convert_versions(&self.client.list_versions(registry_name, schema_name, cancellation)?))
    }
}

fn convert_versions(versions: &[GlueVersion]) -> Vec<ListedVersion> {
    versions.iter().map(|version| ListedVersion { id: version.id, number: Some(version.number) }).collect()
}
