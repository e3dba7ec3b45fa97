//! A blocking HTTP client with failover and retries.

use std::{fmt, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::{
    Agent, Proxy,
    http::{self, Method, Request, Uri},
    unversioned::{
        resolver::DefaultResolver,
        transport::{ConnectProxyConnector, Connector, TcpConnector},
    },
};
use url::Url;

use crate::{
    Cancellation, Error, ErrorKind, OutageLog, Result, RetryPolicy, Secret, TlsConfig, error::fail,
    https::TlsConnector, proxy::select_proxy,
};

const MAX_BODY_BYTES: u64 = 64 << 20;

/// A blocking HTTP client. Clones share a connection pool. The [crate documentation](crate) has an example.
#[derive(Debug, Clone)]
pub struct HttpClient {
    agent: Agent,
    retry_policy: RetryPolicy,
    outages: Arc<OutageLog>,
}

/// The timeouts and retries of an [`HttpClient`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpConfig {
    /// Each attempt tries every endpoint. The default is 5 retries, with a backoff from 250 ms to 20 s.
    pub retry_policy: RetryPolicy,
    /// The timeout for opening a connection. The default is 10 s.
    pub connect_timeout: Duration,
    /// The timeout for one request, including the response body. The default is 60 s.
    pub request_timeout: Duration,
}

/// The URL of one server, with its credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The URL. Errors quote it, so it must not contain credentials.
    pub url: String,
    /// The `Authorization` header, which only this server receives.
    pub authorization: Option<Secret>,
}

/// An HTTP response. `Display` gives the status and the server's error message.
#[non_exhaustive]
pub struct Response {
    /// The URL of the request.
    pub url: String,
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: String,
    /// The `Location` header. The client follows no redirect, since only the caller can decide to forward credentials.
    pub location: Option<String>,
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self {
            retry_policy: RetryPolicy::new(Duration::from_millis(250), Duration::from_secs(20)).with_max_retries(5),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_mins(1),
        }
    }
}

impl Endpoint {
    /// Returns an endpoint with no credentials. `url` is used verbatim.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), authorization: None }
    }

    /// Parses an `http` or `https` URL. A `user:password@` part becomes Basic authorization. No error quotes `url`.
    pub fn parse(url: &str) -> Result<Self> {
        let Some((scheme @ ("http" | "https"), rest)) = url.trim().split_once("://") else {
            fail!(Config, "the URL must start with `http://` or `https://`");
        };
        // API secrets often contain an unescaped `/`, after which `Url` would parse the user name as the host.
        let (user_info, address) = match rest.rsplit_once('@') {
            Some((user_info, address)) => (Some(percent_decode_str(user_info).decode_utf8_lossy()), address),
            None => (None, rest),
        };
        let url = Url::parse(&format!("{scheme}://{address}"))
            .map_err(|error| Error::from_source(ErrorKind::Config, "the URL is invalid", error))?;
        Ok(Self {
            url: url.as_str().trim_end_matches('/').to_owned(),
            authorization: user_info.map(|user_info| format_basic_authorization(&user_info)),
        })
    }

    /// Returns the endpoint with `path`, which is already percent-encoded, appended to its URL.
    #[must_use]
    pub fn join(&self, path: &str) -> Self {
        Self { url: format!("{}{path}", self.url), authorization: self.authorization.clone() }
    }

    /// Returns true for an `https` URL.
    pub fn is_encrypted(&self) -> bool {
        self.url.starts_with("https:")
    }
}

impl HttpClient {
    /// Validates the key stores of `tls` and returns a client. It opens no connection.
    pub fn new(tls: TlsConfig, config: HttpConfig) -> Result<Self> {
        tls.validate()?;
        let agent_config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(config.connect_timeout))
            .timeout_global(Some(config.request_timeout))
            .build();
        let connector =
            ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default()).chain(TlsConnector::new(tls));
        let agent = Agent::with_parts(agent_config, connector, DefaultResolver::default());
        Ok(Self { agent, retry_policy: config.retry_policy, outages: Arc::default() })
    }

    /// Returns a client that shares the connections of this one, and tries each endpoint once.
    #[must_use]
    pub fn without_retries(&self) -> Self {
        Self { retry_policy: self.retry_policy.with_max_retries(0), ..self.clone() }
    }

    /// Sends a GET request, or a POST request if there is a `body`, to the first of `endpoints` that is available.
    ///
    /// Network errors and the statuses 408, 429, 500 and 502 to 504 are retried. Any other status is a response.
    pub fn send(
        &self,
        endpoints: &[Endpoint],
        headers: &[(&str, String)],
        body: Option<&str>,
        cancellation: &Cancellation,
    ) -> Result<Response> {
        let is_retryable = |error: &Error| error.kind() == ErrorKind::Connection;
        let try_endpoints = || {
            let mut last_error = None;
            for endpoint in endpoints {
                let origin = || endpoint.url.split('/').take(3).collect::<Vec<_>>().join("/");
                match self.send_once(endpoint, headers, body, cancellation) {
                    Err(error) if is_retryable(&error) => {
                        self.outages.record_failure(origin(), &error);
                        last_error = Some(error);
                    }
                    result => return result.inspect(|_| self.outages.record_success(origin())),
                }
            }
            Err(last_error.unwrap_or_else(|| Error::new(ErrorKind::Config, "no URL is configured")))
        };
        self.retry_policy.retry_blocking(cancellation, try_endpoints, |error, _| is_retryable(error))
    }

    /// Sends `request` once, with any method. Every status is a response.
    pub fn execute(&self, request: Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>> {
        let uri = request.uri();
        // The query may contain a token.
        let url =
            format!("{}://{}{}", uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default(), uri.path());
        let proxy = select_proxy(uri)?;
        run_request(&self.agent, request, proxy).map_err(|error| convert_error(&url, error))
    }

    fn send_once(
        &self,
        Endpoint { url, authorization }: &Endpoint,
        headers: &[(&str, String)],
        body: Option<&str>,
        cancellation: &Cancellation,
    ) -> Result<Response> {
        let uri: Uri = url
            .parse()
            .map_err(|error| Error::from_source(ErrorKind::Config, format_args!("invalid URL {url}"), error))?;
        let proxy = select_proxy(&uri)?;
        let mut request = Request::builder().method(if body.is_some() { Method::POST } else { Method::GET }).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        if let Some(value) = authorization {
            request = request.header("Authorization", value.expose());
        }
        let request = request.body(body.unwrap_or_default().into());
        let agent = self.agent.clone();
        // Name resolution and socket reads cannot be interrupted.
        let result = cancellation.run_blocking(move || run_request(&agent, request?, proxy))?;
        let (head, body) = result.map_err(|error| convert_error(url, error))?.into_parts();
        let response = Response {
            url: url.clone(),
            status: head.status.as_u16(),
            location: head.headers.get("location").and_then(|value| value.to_str().ok()).map(str::to_owned),
            body: String::from_utf8_lossy_owned(body),
        };
        if matches!(response.status, 408 | 429 | 500 | 502..=504) {
            fail!(Connection, "{url} returned {response}");
        }
        Ok(response)
    }
}

fn run_request(
    agent: &Agent,
    request: Request<Vec<u8>>,
    proxy: Option<Proxy>,
) -> Result<http::Response<Vec<u8>>, ureq::Error> {
    let request = agent.configure_request(request).proxy(proxy).build();
    let response = if request.method() == Method::GET { agent.run(request.map(drop))? } else { agent.run(request)? };
    let (head, mut body) = response.into_parts();
    Ok(http::Response::from_parts(head, body.with_config().limit(MAX_BODY_BYTES).read_to_vec()?))
}

fn convert_error(url: &str, error: ureq::Error) -> Error {
    match error {
        ureq::Error::Io(error) if error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()).is_some() => {
            Error::from_source(ErrorKind::Denied, format_args!("{url}: TLS failed"), error)
        }
        // The source could quote a header value.
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
            Error::new(ErrorKind::Config, format_args!("{url}: the URL or a header is invalid"))
        }
        error => Error::from_source(ErrorKind::Connection, format_args!("{url} cannot be reached"), error),
    }
}

impl Response {
    /// Parses the body as JSON. Returns null if it is malformed.
    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}", self.status)?;
        let json = self.parse_json();
        match ["message", "reason", "error_description", "error"].iter().find_map(|key| json[key].as_str()) {
            Some(message) => write!(f, " ({message:.1000})"),
            None => Ok(()),
        }
    }
}

/// Omits the body, which may contain a token.
impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("url", &self.url).field("status", &self.status).finish_non_exhaustive()
    }
}

/// Percent-encodes `value` as one path segment or one form value.
pub fn percent_encode(value: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(value, if value.bytes().all(|byte| byte == b'.') { NON_ALPHANUMERIC } else { RESERVED })
}

/// Returns the `Authorization` header value for `user_info`, which is `user:password`.
pub fn format_basic_authorization(user_info: &str) -> Secret {
    format!("Basic {}", BASE64_STANDARD.encode(user_info)).into()
}
