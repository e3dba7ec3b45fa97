//! A client for versions 2 and 3 of Apicurio's own REST API.

use std::{collections::VecDeque, fmt, sync::OnceLock};

use colstream_schema::{Format, WireSchema};
use colstream_transport::{Cancellation, Response, percent_encode};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    ErrorKind, ParsedSchema, RegistryClient, RegistryConfig, Result,
    client::{ignore_denied, parse_body},
    definition::{Definition, MAX_REFERENCES},
    error::fail,
};

const PAGE_SIZE: usize = 500;
const MAX_VERSIONS: usize = 10_000;
const DEFAULT_GROUP: &str = "default";

/// A read-only connection to an Apicurio registry. It does not cache schemas.
#[derive(Debug)]
pub struct ApicurioClient {
    /// Its URLs end before `/apis`.
    client: RegistryClient,
    /// The API versions that the URL allows, in order of preference.
    candidates: &'static [u8],
    api_version: OnceLock<u8>,
}

/// One of the two ids of a schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ApicurioId {
    /// The id of one version of an artifact.
    Global(u64),
    /// The id of a text, which versions may share.
    Content(u64),
}

/// One version of an artifact.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ArtifactVersion {
    /// Its name, which is usually a number.
    pub version: String,
    /// Its global id.
    pub global_id: u64,
    /// The id of its text.
    pub content_id: u64,
}

/// An artifact in a search result, or a reference to one of its versions.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the names are the API's")]
struct Artifact {
    group_id: Option<String>,
    #[serde(alias = "id")]
    artifact_id: String,
    #[serde(alias = "type")]
    artifact_type: Option<String>,
    name: Option<String>,
    version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    artifacts: Vec<Artifact>,
    versions: Vec<ArtifactVersion>,
}

impl ApicurioClient {
    /// Validates `config` and returns a client. It sends no request.
    ///
    /// A URL is that of the server, or of any of its APIs. Unless it names a version, 3 is preferred.
    pub fn new(mut config: RegistryConfig) -> Result<Self> {
        let mut candidates: &[u8] = &[3, 2];
        for endpoint in &mut config.endpoints {
            let Some(index) = endpoint.url.rfind("/apis/") else { continue };
            match &endpoint.url.split_off(index)[..] {
                "/apis/registry/v2" => candidates = &[2],
                "/apis/registry/v3" => candidates = &[3],
                _ => {}
            }
        }
        Ok(Self { client: RegistryClient::new(config)?, candidates, api_version: OnceLock::new() })
    }

    /// Returns 2 or 3. The first call also verifies the URL, since a wrong one would give 404 for every id.
    pub fn resolve_api_version(&self, cancellation: &Cancellation) -> Result<u8> {
        if let Some(&version) = self.api_version.get() {
            return Ok(version);
        }
        let mut url = String::new();
        for &version in self.candidates {
            match self.send_request(version, "/system/info", cancellation)? {
                response if response.status == 200 && response.parse_json()["version"].is_string() => {
                    return Ok(*self.api_version.get_or_init(|| version));
                }
                response => url = format!("{} returned {response}", response.url),
            }
        }
        fail!(UnexpectedResponse, "the server is not an Apicurio registry: {url}")
    }

    /// Fetches the schema with `id` and its references, or returns `None` if there is none.
    pub fn fetch_schema(&self, id: ApicurioId, cancellation: &Cancellation) -> Result<Option<ParsedSchema>> {
        let (kind, number) = id.split();
        let path = format!("/ids/{kind}s/{number}");
        // Ids are Java's long, and a registry fails on a larger one.
        if i64::try_from(number).is_err() {
            return Ok(None);
        }
        let Some(Response { body: text, .. }) = self.get(&path, cancellation)? else { return Ok(None) };
        let schema_type = match self.find_artifact(id, cancellation)?.and_then(|artifact| artifact.artifact_type) {
            Some(schema_type) => schema_type,
            None => detect_type(&text).to_owned(),
        };
        let references = self.fetch_references(&path, cancellation).map_err(|error| error.with_context(id))?;
        let parsed = ParsedSchema::new(&Definition { schema_type, text, references });
        parsed.map(Some).map_err(|error| error.with_context(id))
    }

    /// Returns the versions of an artifact that has `id`, oldest first. It is empty if the principal may not list them.
    pub fn fetch_history(&self, id: ApicurioId, cancellation: &Cancellation) -> Result<Vec<ArtifactVersion>> {
        let Some(artifact) = self.find_artifact(id, cancellation)? else { return Ok(Vec::new()) };
        self.list_versions(artifact.group_id.as_deref(), &artifact.artifact_id, cancellation)
    }

    /// Returns the versions of an artifact, oldest first. It is empty if the principal may not list them.
    pub fn list_versions(
        &self,
        group_id: Option<&str>,
        artifact_id: &str,
        cancellation: &Cancellation,
    ) -> Result<Vec<ArtifactVersion>> {
        let base = format_artifact_path(group_id, artifact_id);
        let mut versions = Vec::new();
        while versions.len() < MAX_VERSIONS {
            let path = format!("{base}/versions?limit={PAGE_SIZE}&offset={}", versions.len());
            let page: Page = ignore_denied(self.get_json(&path, cancellation))?;
            let is_last = page.versions.len() < PAGE_SIZE;
            versions.extend(page.versions);
            if is_last {
                break;
            }
        }
        versions.sort_by_key(|version: &ArtifactVersion| version.global_id);
        Ok(versions)
    }

    fn find_artifact(&self, id: ApicurioId, cancellation: &Cancellation) -> Result<Option<Artifact>> {
        let (kind, number) = id.split();
        let page: Page =
            ignore_denied(self.get_json(&format!("/search/artifacts?{kind}={number}&limit=1"), cancellation))?;
        Ok(page.artifacts.into_iter().next())
    }

    /// Returns the name and the text of each transitive reference of the schema at `path`, nearest first.
    fn fetch_references(&self, path: &str, cancellation: &Cancellation) -> Result<Vec<(String, String)>> {
        let (latest, content_suffix) =
            if self.resolve_api_version(cancellation)? == 2 { ("latest", "") } else { ("branch=latest", "/content") };
        let mut pending: VecDeque<Artifact> = self.get_json(&format!("{path}/references"), cancellation)?;
        let mut references = Vec::<(String, String)>::new();
        while let Some(Artifact { group_id, artifact_id, name, version, .. }) = pending.pop_front() {
            let name = name.unwrap_or_else(|| artifact_id.clone());
            if references.iter().any(|(other, _)| *other == name) {
                continue;
            }
            if references.len() >= MAX_REFERENCES {
                fail!(Schema, "the number of referenced schemas exceeds the limit of {MAX_REFERENCES}");
            }
            let version = version.as_deref().map_or(latest.to_owned(), |version| percent_encode(version).to_string());
            let path = format!("{}/versions/{version}", format_artifact_path(group_id.as_deref(), &artifact_id));
            let Some(content) = self.get(&format!("{path}{content_suffix}"), cancellation)? else {
                fail!(
                    Schema,
                    "it references version {version} of artifact `{artifact_id}`, which is not in the registry"
                );
            };
            pending.extend(self.get_json::<Vec<Artifact>>(&format!("{path}/references"), cancellation)?);
            references.push((name, content.body));
        }
        Ok(references)
    }

    fn send_request(&self, api_version: u8, path: &str, cancellation: &Cancellation) -> Result<Response> {
        let response = self.client.send_request(&format!("/apis/registry/v{api_version}{path}"), None, cancellation)?;
        if matches!(response.status, 401 | 403) {
            fail!(
                Denied,
                "the schema registry denied access to {path}: {response}; check the credentials and their permissions"
            );
        }
        Ok(response)
    }

    /// Returns `None` for HTTP 404.
    fn get(&self, path: &str, cancellation: &Cancellation) -> Result<Option<Response>> {
        let response = self.send_request(self.resolve_api_version(cancellation)?, path, cancellation)?;
        match response.status {
            200 => Ok(Some(response)),
            404 => Ok(None),
            _ => Err(crate::Error::new(
                ErrorKind::UnexpectedResponse,
                format_args!("{} returned {response}", response.url),
            )),
        }
    }

    /// Returns the default for HTTP 404.
    fn get_json<T: DeserializeOwned + Default>(&self, path: &str, cancellation: &Cancellation) -> Result<T> {
        match self.get(path, cancellation)? {
            Some(response) => parse_body(&response),
            None => Ok(T::default()),
        }
    }
}

impl ApicurioId {
    /// Returns the API's name for the kind of id, and the number.
    fn split(self) -> (&'static str, u64) {
        match self {
            Self::Global(number) => ("globalId", number),
            Self::Content(number) => ("contentId", number),
        }
    }
}

impl fmt::Display for ApicurioId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global(number) => write!(f, "the schema with global id {number}"),
            Self::Content(number) => write!(f, "the schema with content id {number}"),
        }
    }
}

fn format_artifact_path(group_id: Option<&str>, artifact_id: &str) -> String {
    format!("/groups/{}/artifacts/{}", percent_encode(group_id.unwrap_or(DEFAULT_GROUP)), percent_encode(artifact_id))
}

/// Returns the type of a schema whose artifact cannot be searched. It may not parse without its references.
fn detect_type(text: &str) -> &'static str {
    let Ok(json) = serde_json::from_str::<serde_json::Value>(text) else { return "PROTOBUF" };
    let is_json_schema = match WireSchema::parse(text, None) {
        Ok(schema) => schema.format() == Some(Format::Json),
        Err(_) => json.is_object() && json.get("fields").is_none(),
    };
    if is_json_schema { "JSON" } else { "AVRO" }
}
