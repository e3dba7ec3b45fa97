//! A client for AWS Glue's schema registry.

use std::sync::OnceLock;

use colstream_transport::{
    AwsIamConfig, AwsSigner, BlockingRuntime, Cancellation, Endpoint, HttpClient, HttpConfig, Response, RetryPolicy,
    SignatureLocation, TlsConfig,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    Error, ErrorKind, ParsedSchema, Result,
    client::{ignore_denied, parse_body},
    definition::Definition,
    error::fail,
};

/// Glue allows 10,000 versions in a region, and returns up to 100 in a page.
const MAX_PAGES: usize = 400;

/// The credentials and connection settings of Glue's schema registry.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GlueConfig {
    /// The region and the credentials.
    pub aws: AwsIamConfig,
    /// The URL. The default is that in `AWS_ENDPOINT_URL_GLUE` or `AWS_ENDPOINT_URL`, or else the region's.
    pub endpoint: Option<String>,
    /// Timeouts and retries.
    pub http: HttpConfig,
}

/// A read-only connection to Glue's schema registry. It does not cache schemas.
#[derive(Debug)]
pub struct GlueClient {
    http: HttpClient,
    retry_policy: RetryPolicy,
    signer: AwsSigner,
    endpoint: Option<Endpoint>,
    region: OnceLock<String>,
    runtime: BlockingRuntime,
}

/// One version of a schema.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct GlueVersion {
    /// The schema version id, which messages contain.
    pub id: u128,
    /// The version number within the schema.
    pub number: u64,
}

/// A version in any response. Which fields are present depends on the request.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct VersionResponse {
    schema_version_id: String,
    schema_definition: String,
    data_format: String,
    schema_arn: String,
    version_number: u64,
    status: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Page {
    schemas: Vec<VersionResponse>,
    next_token: Option<String>,
}

impl GlueClient {
    /// Validates `config` and returns a client. It sends no request, and loads no credentials.
    pub fn new(config: &GlueConfig) -> Result<Self> {
        let read_variable = |name| std::env::var(name).ok().filter(|url| !url.is_empty());
        let url = config
            .endpoint
            .clone()
            .or_else(|| read_variable("AWS_ENDPOINT_URL_GLUE").or(read_variable("AWS_ENDPOINT_URL")));
        let endpoint = url.map(|url| Endpoint::parse(&url)).transpose()?;
        if endpoint.as_ref().is_some_and(|endpoint| endpoint.authorization.is_some()) {
            fail!(Config, "Glue's URL must not contain credentials");
        }
        Ok(Self {
            http: HttpClient::new(TlsConfig::default(), config.http)?.without_retries(),
            retry_policy: config.http.retry_policy,
            signer: AwsSigner::new(&config.aws, "glue")?,
            endpoint,
            region: OnceLock::new(),
            runtime: BlockingRuntime::start("colstream-glue", 1)?,
        })
    }

    /// Fetches the schema with the version id `id`, or returns `None` if there is none.
    pub fn fetch_schema(&self, id: u128, cancellation: &Cancellation) -> Result<Option<ParsedSchema>> {
        let Some(version) = self.fetch_version(id, cancellation)? else { return Ok(None) };
        let definition =
            Definition { schema_type: version.data_format, text: version.schema_definition, references: Vec::new() };
        let parsed = ParsedSchema::new(&definition);
        parsed.map(Some).map_err(|error| error.with_context(format_args!("schema version {}", Uuid::from_u128(id))))
    }

    /// Returns the versions of the schema that has the version `id`, oldest first. It is empty if the principal may not
    /// list them.
    pub fn fetch_history(&self, id: u128, cancellation: &Cancellation) -> Result<Vec<GlueVersion>> {
        let Some(version) = self.fetch_version(id, cancellation)? else { return Ok(Vec::new()) };
        ignore_denied(self.list_pages(&json!({"SchemaArn": version.schema_arn}), cancellation))
    }

    /// Returns the versions of a schema, oldest first.
    pub fn list_versions(
        &self,
        registry_name: &str,
        schema_name: &str,
        cancellation: &Cancellation,
    ) -> Result<Vec<GlueVersion>> {
        self.list_pages(&json!({"RegistryName": registry_name, "SchemaName": schema_name}), cancellation)
    }

    fn fetch_version(&self, id: u128, cancellation: &Cancellation) -> Result<Option<VersionResponse>> {
        self.call("GetSchemaVersion", &json!({"SchemaVersionId": Uuid::from_u128(id).to_string()}), cancellation)
    }

    fn list_pages(&self, schema_id: &Value, cancellation: &Cancellation) -> Result<Vec<GlueVersion>> {
        let mut request = json!({"SchemaId": schema_id, "MaxResults": 100});
        let mut versions = Vec::new();
        for _ in 0..MAX_PAGES {
            let page: Page = self.call("ListSchemaVersions", &request, cancellation)?.unwrap_or_default();
            for version in page.schemas {
                // A version that failed its compatibility check is listed too.
                if version.status.as_deref().is_none_or(|status| status == "AVAILABLE")
                    && let Ok(id) = Uuid::try_parse(&version.schema_version_id)
                {
                    versions.push(GlueVersion { id: id.as_u128(), number: version.version_number });
                }
            }
            let Some(token) = page.next_token else { break };
            request["NextToken"] = token.into();
        }
        versions.sort_by_key(|version| version.number);
        Ok(versions)
    }

    /// Returns `None` if the entity does not exist.
    fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        request: &Value,
        cancellation: &Cancellation,
    ) -> Result<Option<T>> {
        let body = request.to_string();
        let attempt = || parse_response(&self.send_request(action, &body, cancellation)?);
        self.retry_policy
            .retry_blocking(cancellation, attempt, |error, _| error.kind() == ErrorKind::Connection)
            .map_err(|error| error.with_context(format_args!("AWS Glue's {action}")))
    }

    fn send_request(&self, action: &str, body: &str, cancellation: &Cancellation) -> Result<Response> {
        let region = self.resolve_region(cancellation)?;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint =
            self.endpoint.clone().unwrap_or_else(|| Endpoint::new(format!("https://glue.{region}.{domain}")));
        let endpoint = endpoint.join("/");
        let request = http::Request::post(&endpoint.url)
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("AWSGlue.{action}"))
            .body(body.as_bytes());
        let Ok(request) = request else { fail!(Config, "the URL {} is invalid", endpoint.url) };
        let head = self
            .runtime
            .block_on(cancellation, self.signer.sign_request(request, region, SignatureLocation::Header))?;
        let headers: Vec<_> = head
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default().to_owned()))
            .collect();
        Ok(self.http.send(&[endpoint], &headers, Some(body), cancellation)?)
    }

    fn resolve_region(&self, cancellation: &Cancellation) -> Result<&str> {
        if let Some(region) = self.region.get() {
            return Ok(region);
        }
        let Some(region) = self.runtime.block_on(cancellation, self.signer.resolve_region(None))? else {
            fail!(Config, "no AWS region is configured; set `glue.region` or the variable AWS_REGION");
        };
        // It becomes a part of the hostname.
        if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            fail!(Config, "the AWS region is `{region}`; expected a name such as `eu-west-1`");
        }
        Ok(self.region.get_or_init(|| region))
    }
}

/// Glue gives most errors the status 400, so the exception's name classifies them.
fn parse_response<T: DeserializeOwned>(response: &Response) -> Result<Option<T>> {
    if response.status == 200 {
        return parse_body(response).map(Some);
    }
    let json = response.parse_json();
    let exception = json["__type"].as_str().and_then(|name| name.rsplit('#').next()).unwrap_or_default();
    let mut message = json["Message"].as_str().or(json["message"].as_str()).unwrap_or_default();
    let kind = match exception {
        "EntityNotFoundException" => return Ok(None),
        "ThrottlingException" | "OperationTimeoutException" | "InternalServiceException" => ErrorKind::Connection,
        "AccessDeniedException" => ErrorKind::Denied,
        _ if matches!(response.status, 401 | 403)
            || ["Signature", "Token", "UnrecognizedClient"].iter().any(|word| exception.contains(word)) =>
        {
            // AWS quotes the signed request, which contains the session token.
            message = "check the credentials and the system's clock";
            ErrorKind::Denied
        }
        _ => ErrorKind::UnexpectedResponse,
    };
    Err(Error::new(
        kind,
        format_args!("{} returned HTTP {} {exception:.100}: {message:.1000}", response.url, response.status),
    ))
}
