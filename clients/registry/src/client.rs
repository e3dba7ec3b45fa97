//! Requests to a registry's REST API.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
};

use colstream_transport::{
    Cancellation, Endpoint, HttpClient, Response, Secret, TokenProvider, TokenSource, percent_encode,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    Error, ErrorKind, RegistryConfig, Result, SchemaId, Scope,
    error::fail,
    rules::{IgnoredRules, RuleConfig, RuleSet},
    subject::parse_context,
};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// A connection to a schema registry, which threads can share.
///
/// ```no_run
/// use colstream_registry::{RegistryClient, RegistryConfig, transport::Cancellation};
///
/// let client = RegistryClient::new(RegistryConfig::new(["http://localhost:8081"])?)?;
/// let versions = client.list_versions("orders-value", &Cancellation::default())?;
/// # Ok::<(), colstream_registry::Error>(())
/// ```
#[derive(Debug)]
pub struct RegistryClient {
    http: HttpClient,
    endpoints: Vec<Endpoint>,
    headers: Vec<(String, Secret)>,
    tokens: Option<TokenProvider>,
    pub(crate) ignored_rules: IgnoredRules,
    /// Whether a response has shown that the URL is that of a registry.
    is_url_verified: AtomicBool,
    /// A numbered version of a subject changes only after a permanent deletion.
    version_cache: Mutex<HashMap<(String, i64), RegisteredSchema>>,
    /// The associated subjects, by request path.
    association_cache: Mutex<HashMap<String, Vec<String>>>,
}

#[derive(Deserialize)]
struct Association {
    subject: String,
}

/// A schema in a response of the registry. Which fields are present depends on the request.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RegisteredSchema {
    /// The numeric id.
    pub id: Option<i64>,
    /// The GUID.
    pub guid: Option<String>,
    /// The subject.
    pub subject: Option<String>,
    /// The version number within the subject.
    pub version: Option<i64>,
    /// The text of the schema.
    pub schema: Option<String>,
    /// `AVRO`, `JSON` or `PROTOBUF`. `None` means Avro.
    pub schema_type: Option<String>,
    /// The direct references.
    pub references: Option<Vec<Reference>>,
    pub(crate) rule_set: Option<RuleSet>,
}

/// A reference from one schema to another.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Reference {
    /// The name that the referencing schema uses: a type name, a URL or an import path.
    #[serde(default)]
    pub name: String,
    /// The subject of the referenced schema.
    pub subject: String,
    /// Its version number.
    pub version: i64,
}

impl RegisteredSchema {
    pub(crate) fn parse_guid(&self) -> Option<SchemaId> {
        Some(SchemaId::Guid(Uuid::try_parse(self.guid.as_ref()?).ok()?.as_u128()))
    }

    pub(crate) fn has_id(&self, id: SchemaId) -> bool {
        self.id.map(SchemaId::Number) == Some(id) || self.parse_guid() == Some(id)
    }

    /// Returns the context in which the registry found it, if the response names one.
    pub(crate) fn get_context(&self) -> Option<&str> {
        parse_context(self.subject.as_ref()?)
    }
}

impl RegistryClient {
    /// Validates `config` and returns a client. It sends no request.
    pub fn new(config: RegistryConfig) -> Result<Self> {
        let RegistryConfig { endpoints, tokens, headers, tls, http, ignored_rules } = config;
        if endpoints.is_empty() {
            fail!(Config, "the schema registry configuration has no URL");
        }
        if tokens.is_some() && endpoints.iter().any(|endpoint| endpoint.authorization.is_some()) {
            fail!(Config, "the schema registry has both Basic credentials and a bearer token; configure only one");
        }
        // The TLS settings also apply to the token endpoint.
        if tls.is_configured()
            && !tokens.as_ref().is_some_and(TokenSource::uses_tls)
            && let Some(Endpoint { url, .. }) = endpoints.iter().find(|endpoint| !endpoint.is_encrypted())
        {
            fail!(
                Config,
                "the schema registry has TLS settings and the plaintext URL {url}; use `https://`, or remove the TLS settings"
            );
        }
        Ok(Self {
            tokens: tokens.map(|source| TokenProvider::new(source, &tls)).transpose()?,
            http: HttpClient::new(tls, http)?,
            endpoints,
            headers,
            ignored_rules: IgnoredRules(ignored_rules),
            is_url_verified: false.into(),
            version_cache: Mutex::default(),
            association_cache: Mutex::default(),
        })
    }

    pub(crate) fn send_request(&self, path: &str, body: Option<&str>, cancellation: &Cancellation) -> Result<Response> {
        let mut headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.as_str(), value.expose().to_owned())).collect();
        headers.push(("Accept", format!("{MEDIA_TYPE}, application/json")));
        if body.is_some() {
            headers.push(("Content-Type", MEDIA_TYPE.to_owned()));
        }
        if let Some(tokens) = &self.tokens {
            headers.push(("Authorization", format!("Bearer {}", tokens.get_token(cancellation)?.expose())));
        }
        let endpoints: Vec<_> = self.endpoints.iter().map(|base| base.join(path)).collect();
        let response = self
            .http
            .send(&endpoints, &headers, body, cancellation)
            .map_err(|error| Error::from(error).with_context("schema registry"))?;
        if response.status == 200 || response.parse_json()["error_code"].as_i64().is_some_and(|code| code > 40_400) {
            self.is_url_verified.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    /// Returns the parsed response, or `None` for HTTP 404. Only the status is used, since error codes vary by vendor.
    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&str>,
        cancellation: &Cancellation,
    ) -> Result<Option<T>> {
        let response = self.send_request(path, body, cancellation)?;
        // A wrong URL gives 404 for every id, which must not mark every message as malformed.
        let is_registry = || {
            self.is_url_verified.load(Ordering::Relaxed)
                || (path != "/subjects" && self.call::<Vec<String>>("/subjects", None, cancellation).is_ok())
        };
        match response.status {
            200 => parse_body(&response).map(Some),
            404 if is_registry() => Ok(None),
            401 | 403 => fail!(
                Denied,
                "the schema registry denied access to {path}: {response}; check the credentials and their permissions"
            ),
            409 | 422 => fail!(Schema, "the schema registry rejected the schema for {path}: {response}"),
            _ => {
                cancellation.check()?;
                fail!(UnexpectedResponse, "{} returned {response}", response.url)
            }
        }
    }

    /// Gets a resource that not every registry has, and that not every principal may read. An outage is still an error.
    pub(crate) fn get_optional<T: DeserializeOwned>(
        &self,
        path: &str,
        cancellation: &Cancellation,
    ) -> Result<Option<T>> {
        let response = self.send_request(path, None, cancellation)?;
        if response.status == 200 { parse_body(&response).map(Some) } else { Ok(None) }
    }

    /// Fetches the schema with `id`, or returns `None` if `scope` has no such schema.
    pub fn fetch_by_id(
        &self,
        id: SchemaId,
        scope: &Scope,
        cancellation: &Cancellation,
    ) -> Result<Option<RegisteredSchema>> {
        let path = match id {
            // Ids are Java's int, and a registry fails on a larger one.
            SchemaId::Number(number) if i32::try_from(number).is_err() => return Ok(None),
            SchemaId::Number(number) => format!("/schemas/ids/{number}"),
            SchemaId::Guid(guid) => {
                return self.call(&format!("/schemas/guids/{}", Uuid::from_u128(guid)), None, cancellation);
            }
        };
        let Some(subject) = &scope.subject else { return self.call(&path, None, cancellation) };
        if let Some(found) = self.call(&format!("{path}?subject={}", percent_encode(subject)), None, cancellation)? {
            return Ok(Some(found));
        }
        // The id may belong to another subject of the same context.
        match parse_context(subject).unwrap_or_default() {
            "" => self.call(&path, None, cancellation),
            context => {
                self.call(&format!("{path}?subject={}", percent_encode(&format!(":{context}:"))), None, cancellation)
            }
        }
    }

    /// Returns the version numbers of `subject` in ascending order, including soft-deleted ones, which messages may still use.
    pub fn list_versions(&self, subject: &str, cancellation: &Cancellation) -> Result<Vec<i64>> {
        let path = format!("/subjects/{}/versions?deleted=true", percent_encode(subject));
        let mut numbers: Vec<i64> = self.call(&path, None, cancellation)?.unwrap_or_default();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Fetches a version of `subject`, even if it is soft-deleted. The result is cached.
    pub fn fetch_version(
        &self,
        subject: &str,
        number: i64,
        cancellation: &Cancellation,
    ) -> Result<Option<RegisteredSchema>> {
        let key = (subject.to_owned(), number);
        if let Some(cached) = self.version_cache.lock().get(&key) {
            return Ok(Some(cached.clone()));
        }
        let found: Option<RegisteredSchema> = self.call(
            &format!("/subjects/{}/versions/{number}?deleted=true", percent_encode(subject)),
            None,
            cancellation,
        )?;
        if let Some(found) = &found {
            self.version_cache.lock().insert(key, found.clone());
        }
        Ok(found)
    }

    /// Returns the subjects of the associations at `path`. A registry without this resource has none.
    pub(crate) fn fetch_associated_subjects(&self, path: &str, cancellation: &Cancellation) -> Result<Vec<String>> {
        if let Some(cached) = self.association_cache.lock().get(path) {
            return Ok(cached.clone());
        }
        let associations: Vec<Association> = self.call(path, None, cancellation)?.unwrap_or_default();
        let subjects: Vec<_> = associations.into_iter().map(|association| association.subject).collect();
        self.association_cache.lock().insert(path.to_owned(), subjects.clone());
        Ok(subjects)
    }

    pub(crate) fn clear_version_cache(&self) {
        self.version_cache.lock().clear();
    }

    /// Fetches the latest version of `subject`.
    pub fn fetch_latest(&self, subject: &str, cancellation: &Cancellation) -> Result<Option<RegisteredSchema>> {
        self.call(&format!("/subjects/{}/versions/latest", percent_encode(subject)), None, cancellation)
    }

    /// Returns each rule set of the subject's configuration, or else of the global one.
    pub(crate) fn fetch_rule_config(&self, subject: &str, cancellation: &Cancellation) -> Result<RuleConfig> {
        let path = format!("/config/{}?defaultToGlobal=true", percent_encode(subject));
        let local: RuleConfig = self.get_optional(&path, cancellation)?.unwrap_or_default();
        let global: RuleConfig = self.get_optional("/config", cancellation)?.unwrap_or_default();
        Ok(RuleConfig {
            default_rule_set: local.default_rule_set.or(global.default_rule_set),
            override_rule_set: local.override_rule_set.or(global.override_rule_set),
        })
    }
}

pub(crate) fn parse_body<T: DeserializeOwned>(response: &Response) -> Result<T> {
    serde_json::from_str(&response.body).map_err(|error| {
        let message = format!("{} did not return a schema registry response: {error}", response.url);
        Error::new(ErrorKind::UnexpectedResponse, message).with_source(error)
    })
}

/// Treats a resource that the principal may not read as absent.
pub(crate) fn ignore_denied<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(T::default()),
        result => result,
    }
}
