//! The configuration of a registry client.

use colstream_transport::{Endpoint, HttpConfig, Secret, TlsConfig, TokenSource, format_basic_authorization};

use crate::Result;

/// The URLs, credentials and connection settings of a schema registry.
///
/// ```
/// use colstream_registry::{RegistryConfig, transport::OAuthConfig};
///
/// let config = RegistryConfig::new(["https://registry-1:8081", "https://registry-2:8081"])?
///     .with_bearer_auth(OAuthConfig::new("https://login.example/token", "app", "secret"))
///     .with_header("target-sr-cluster", "lsrc-1");
/// # Ok::<(), colstream_registry::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RegistryConfig {
    /// The base URLs in failover order, each with its Basic credentials.
    pub endpoints: Vec<Endpoint>,
    /// The source of bearer tokens. It cannot be combined with Basic credentials.
    pub tokens: Option<TokenSource>,
    /// Additional headers for each request.
    pub headers: Vec<(String, Secret)>,
    /// The TLS settings for `https` URLs.
    pub tls: TlsConfig,
    /// Timeouts and retries.
    pub http: HttpConfig,
    /// The names of data contract rules that do not block a read or a write.
    pub ignored_rules: Vec<String>,
}

impl RegistryConfig {
    /// Parses the base URLs. A `user:password@` part is sent only to the URL that has it.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Ok(Self {
            endpoints: urls.into_iter().map(|url| Endpoint::parse(url.as_ref())).collect::<Result<_, _>>()?,
            tokens: None,
            headers: Vec::new(),
            tls: TlsConfig::default(),
            http: HttpConfig::default(),
            ignored_rules: Vec::new(),
        })
    }

    /// Sets the Basic credentials of all URLs.
    #[must_use]
    pub fn with_basic_auth(mut self, username: &str, password: impl Into<Secret>) -> Self {
        let authorization = format_basic_authorization(&format!("{username}:{}", password.into().expose()));
        for endpoint in &mut self.endpoints {
            endpoint.authorization = Some(authorization.clone());
        }
        self
    }

    /// Authenticates with bearer tokens.
    #[must_use]
    pub fn with_bearer_auth(mut self, tokens: impl Into<TokenSource>) -> Self {
        self.tokens = Some(tokens.into());
        self
    }

    /// Adds a header to each request.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the TLS settings.
    #[must_use]
    pub fn with_tls(mut self, tls: TlsConfig) -> Self {
        self.tls = tls;
        self
    }

    /// Allows reads and writes that the data contract rule `name` would block.
    #[must_use]
    pub fn with_ignored_rule(mut self, name: impl Into<String>) -> Self {
        self.ignored_rules.push(name.into());
        self
    }
}
