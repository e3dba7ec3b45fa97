//! Bearer tokens: static, read from a file, or fetched with OAuth client credentials.

use std::{
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use url::Url;

use crate::{
    Cancellation, Endpoint, Error, ErrorKind, HttpClient, HttpConfig, Result, Secret, TlsConfig, error::fail,
    format_basic_authorization, percent_encode,
};

/// The lifetime of a token that has no expiry time.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(5);
const MAX_LIFETIME: Duration = Duration::from_hours(24 * 365);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_hours(12);
/// How long a caller that has a valid token waits for a new one.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A token with a shorter remaining lifetime would expire before a server has verified it.
const EXPIRY_MARGIN: Duration = Duration::from_millis(100);

/// Where bearer tokens come from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum TokenSource {
    /// A fixed token.
    Static(Secret),
    /// A file that another process renews. It is read on each use.
    File(PathBuf),
    /// An OAuth 2.0 server.
    OAuth(Box<OAuthConfig>),
}

/// The settings of the OAuth 2.0 client credentials flow.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OAuthConfig {
    url: String,
    /// Whether `url` is an issuer, whose discovery document contains the token endpoint.
    uses_discovery: bool,
    client_id: String,
    client_secret: Secret,
    /// The `scope` parameter.
    pub scope: Option<String>,
    /// The `audience` parameter.
    pub audience: Option<String>,
    /// Whether the client id and secret are percent-encoded in the Basic header, as RFC 6749 requires. The default is
    /// false, as in Kafka's clients.
    pub encodes_credentials: bool,
    /// The TLS settings for the OAuth server. With `None`, see [`TokenProvider::new`].
    pub tls: Option<TlsConfig>,
}

/// Returns tokens from a [`TokenSource`]. An OAuth token is cached, and renewed at half of its lifetime.
///
/// ```no_run
/// use colstream_transport::{Cancellation, OAuthConfig, TlsConfig, TokenProvider};
///
/// let oauth = OAuthConfig::new("https://localhost:8443/token", "app", "secret").with_scope("kafka");
/// let provider = TokenProvider::new(oauth.into(), &TlsConfig::default())?;
/// let token = provider.get_token(&Cancellation::default())?;
/// # Ok::<(), colstream_transport::Error>(())
/// ```
#[derive(Debug)]
pub struct TokenProvider(Provider);

#[derive(Debug)]
enum Provider {
    Static(Secret),
    File(PathBuf),
    OAuth(Box<OAuthClient>),
}

#[derive(Debug)]
struct OAuthClient {
    config: OAuthConfig,
    http: HttpClient,
    cache: Mutex<Option<CachedToken>>,
}

#[derive(Debug)]
struct CachedToken {
    value: Secret,
    renewal_time: Instant,
    expiry_time: Instant,
}

impl OAuthConfig {
    /// Requests tokens from `token_url`, with the credentials in a Basic header, as Kafka's clients do.
    pub fn new(token_url: impl Into<String>, client_id: impl Into<String>, client_secret: impl Into<Secret>) -> Self {
        Self {
            url: token_url.into(),
            uses_discovery: false,
            client_id: client_id.into(),
            client_secret: client_secret.into(),
            scope: None,
            audience: None,
            encodes_credentials: false,
            tls: None,
        }
    }

    /// Discovers the token endpoint of `issuer_url`, and sends the credentials in the form, as Pulsar's clients do.
    pub fn from_issuer(
        issuer_url: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<Secret>,
    ) -> Self {
        Self { uses_discovery: true, ..Self::new(issuer_url, client_id, client_secret) }
    }

    /// Sets the `scope` parameter.
    #[must_use]
    pub fn with_scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Sets the `audience` parameter.
    #[must_use]
    pub fn with_audience(mut self, audience: impl Into<String>) -> Self {
        self.audience = Some(audience.into());
        self
    }

    /// Sets the TLS settings for the OAuth server.
    #[must_use]
    pub fn with_tls(mut self, tls: TlsConfig) -> Self {
        self.tls = Some(tls);
        self
    }
}

impl From<OAuthConfig> for TokenSource {
    fn from(config: OAuthConfig) -> Self {
        Self::OAuth(Box::new(config))
    }
}

impl TokenSource {
    /// Returns true if tokens are fetched over HTTPS.
    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::OAuth(config) if config.url.starts_with("https:"))
    }
}

impl TokenProvider {
    /// Validates `source`. It sends no request.
    ///
    /// `service_tls` is that of the service that receives the tokens. An OAuth server without its own TLS settings uses
    /// the policy of `service_tls`, and trusts both its trust store and the system's root certificates.
    pub fn new(source: TokenSource, service_tls: &TlsConfig) -> Result<Self> {
        let mut config = match source {
            TokenSource::Static(token) => return Ok(Self(Provider::Static(token))),
            TokenSource::File(path) => return Ok(Self(Provider::File(path))),
            TokenSource::OAuth(config) => *config,
        };
        if !Url::parse(&config.url).is_ok_and(|url| url.has_host() && !url.authority().contains('@')) {
            fail!(Config, "the OAuth2 URL must be `https://HOST/...`, with no credentials in it");
        }
        let tls = config.tls.take().unwrap_or_else(|| service_tls.derive_for_identity_provider());
        let http = HttpClient::new(tls, HttpConfig::default())?;
        Ok(Self(Provider::OAuth(Box::new(OAuthClient { config, http, cache: Mutex::default() }))))
    }

    /// Returns a valid token. If a renewal fails, the cached token is returned until it expires.
    pub fn get_token(&self, cancellation: &Cancellation) -> Result<Secret> {
        let trim_token = |value: &str| Secret::from(value.trim());
        match &self.0 {
            Provider::Static(token) => Ok(trim_token(token.expose())),
            Provider::File(path) => std::fs::read_to_string(path).map(|value| trim_token(&value)).map_err(|error| {
                Error::from_source(
                    ErrorKind::Config,
                    format_args!("cannot read the token in {}", path.display()),
                    error,
                )
            }),
            Provider::OAuth(client) => client.get_token(cancellation),
        }
    }
}

impl OAuthClient {
    fn get_token(&self, cancellation: &Cancellation) -> Result<Secret> {
        // Another thread may be waiting for the token endpoint.
        let mut cache = loop {
            match self.cache.try_lock_for(Cancellation::POLL_INTERVAL) {
                Some(cache) => break cache,
                None => cancellation.check()?,
            }
        };
        if let Some(token) = cache.as_mut().filter(|token| token.is_valid() && token.renewal_time <= Instant::now()) {
            let timeout = RENEWAL_TIMEOUT.min(token.get_remaining_time() / 2);
            match self.fetch_token(&self.http.without_retries(), &cancellation.with_timeout(timeout)) {
                Ok(renewed) => *token = renewed,
                Err(error) => {
                    cancellation.check()?;
                    let remaining_time = token.get_remaining_time();
                    let reason =
                        if error.kind() == ErrorKind::Cancelled { "timed out".to_owned() } else { error.to_string() };
                    tracing::warn!("cannot renew the OAuth token, which expires in {remaining_time:.0?}: {reason}");
                    token.renewal_time = Instant::now() + (remaining_time / 2).max(Duration::from_secs(1));
                }
            }
        }
        let token = match cache.take().filter(CachedToken::is_valid) {
            Some(token) => cache.insert(token),
            None => cache.insert(self.fetch_token(&self.http, cancellation)?),
        };
        Ok(token.value.clone())
    }

    fn fetch_token(&self, http: &HttpClient, cancellation: &Cancellation) -> Result<CachedToken> {
        let OAuthConfig { url, uses_discovery, client_id, client_secret, scope, audience, .. } = &self.config;
        let mut form = vec![
            ("grant_type", Some("client_credentials")),
            ("scope", scope.as_deref()),
            ("audience", audience.as_deref()),
        ];
        let endpoint = if *uses_discovery {
            form.extend([("client_id", Some(client_id.as_str())), ("client_secret", Some(client_secret.expose()))]);
            discover_token_endpoint(url, http, cancellation)?
        } else {
            let user_info = if self.config.encodes_credentials {
                format!("{}:{}", percent_encode(client_id), percent_encode(client_secret.expose()))
            } else {
                format!("{client_id}:{}", client_secret.expose())
            };
            Endpoint { url: url.clone(), authorization: Some(format_basic_authorization(&user_info)) }
        };
        let headers = [
            ("Accept", "application/json".to_owned()),
            ("Content-Type", "application/x-www-form-urlencoded".to_owned()),
        ];
        let form: Vec<_> =
            form.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", percent_encode(value?)))).collect();
        let request_time = Instant::now();
        let response = http.send(&[endpoint], &headers, Some(&form.join("&")), cancellation)?;
        let json = response.parse_json();
        let Some(token) = json["access_token"].as_str() else {
            fail!(
                Denied,
                "{} returned no token for client `{client_id}`: {response}; check the client id, secret and scope",
                response.url
            );
        };
        let seconds = json["expires_in"].as_u64().or_else(|| json["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.map(Duration::from_secs).or_else(|| read_jwt_lifetime(token));
        let lifetime = lifetime.unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME);
        Ok(CachedToken {
            value: token.into(),
            renewal_time: request_time + MAX_RENEWAL_INTERVAL.min(lifetime / 2),
            expiry_time: request_time + lifetime,
        })
    }
}

/// Reads the token endpoint from the issuer's discovery document. An `https` issuer must name an `https` endpoint.
fn discover_token_endpoint(issuer_url: &str, http: &HttpClient, cancellation: &Cancellation) -> Result<Endpoint> {
    let document = Endpoint::new(issuer_url.trim_end_matches('/')).join("/.well-known/openid-configuration");
    let headers = [("Accept", "application/json".to_owned())];
    let response = http.send(std::slice::from_ref(&document), &headers, None, cancellation)?;
    match response.parse_json()["token_endpoint"].as_str().map(Endpoint::new) {
        Some(endpoint) if endpoint.is_encrypted() || !document.is_encrypted() => Ok(endpoint),
        _ => fail!(Connection, "{} has no usable `token_endpoint`: {response}; check the issuer URL", document.url),
    }
}

impl CachedToken {
    fn get_remaining_time(&self) -> Duration {
        self.expiry_time.saturating_duration_since(Instant::now())
    }

    fn is_valid(&self) -> bool {
        self.get_remaining_time() > EXPIRY_MARGIN
    }
}

/// Returns the time until the `exp` claim, if `token` is a JWT and that time is in the future.
fn read_jwt_lifetime(token: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()?;
    Duration::try_from_secs_f64(seconds).ok()?.checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)
}

#[cfg(test)]
mod tests {
    use super::{BASE64_URL_SAFE_NO_PAD, Engine, SystemTime, read_jwt_lifetime};

    #[test]
    fn a_jwt_gives_its_remaining_lifetime() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let make_token = |exp: u64| format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#)));
        let lifetime = read_jwt_lifetime(&make_token(now + 3600)).unwrap();
        assert!((3500..=3600).contains(&lifetime.as_secs()), "{lifetime:?}");
        assert_eq!(read_jwt_lifetime(&make_token(now - 1)), None);
        assert_eq!(read_jwt_lifetime("opaque"), None);
    }
}
