//! The client's configuration and the parsing of service URLs.

use std::{fmt, time::Duration};

use colstream_transport::TlsConfig;
use url::{Host, Url};

use crate::{Authentication, Error, ErrorKind, Result};

const PLAINTEXT_PORT: u16 = 6650;
const TLS_PORT: u16 = 6651;

/// The addresses, security settings and timeouts of a [`Client`](crate::Client).
///
/// ```
/// use colstream_pulsar::{Authentication, Config};
///
/// let mut config = Config::new("pulsar+ssl://localhost:6651")?;
/// config.authentication = Authentication::from_token("secret");
/// assert!(config.tls.is_some() && !format!("{config:?}").contains("secret"));
/// # Ok::<(), colstream_pulsar::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The addresses of the service URL, in failover order. Never empty.
    pub(crate) addresses: Vec<Address>,
    /// The TLS settings of all connections. With `None`, connections are unencrypted.
    pub tls: Option<TlsConfig>,
    /// The authentication method and its credentials.
    pub authentication: Authentication,
    /// The name of the advertised listener that lookups return.
    pub listener_name: Option<String>,
    /// The timeout for opening a connection, including the handshake. The default is 10 s.
    pub connect_timeout: Duration,
    /// The timeout for one request. A call is retried for twice this long. The default is 30 s.
    pub operation_timeout: Duration,
    /// An idle connection is pinged after this interval, and closed after a second one. The default is 30 s.
    pub keep_alive: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Config {
    /// Returns the default configuration for `pulsar://a:6650,b:6650`. The scheme `pulsar+ssl` enables TLS.
    pub fn new(service_url: &str) -> Result<Self> {
        // The URL is not quoted, since it may contain credentials.
        let create_error = || {
            Error::new(
                ErrorKind::Invalid,
                "invalid service URL; expected `pulsar://` or `pulsar+ssl://` and a comma-separated list of `host:port`",
            )
        };
        let (scheme, hosts) = service_url.split_once("://").ok_or_else(create_error)?;
        let mut addresses = Vec::new();
        for host in hosts.trim_end_matches('/').split([',', ';']) {
            addresses.push(Address::parse(&format!("{scheme}://{}", host.trim())).ok_or_else(create_error)?);
        }
        Ok(Self {
            addresses,
            tls: scheme.eq_ignore_ascii_case("pulsar+ssl").then(TlsConfig::default),
            authentication: Authentication::None,
            listener_name: None,
            connect_timeout: Duration::from_secs(10),
            operation_timeout: Duration::from_secs(30),
            keep_alive: Duration::from_secs(30),
        })
    }
}

impl Address {
    /// Parses the URL of one broker.
    pub(crate) fn parse(url: &str) -> Option<Self> {
        let parsed = Url::parse(url).ok()?;
        let default_port = match parsed.scheme() {
            "pulsar" => PLAINTEXT_PORT,
            "pulsar+ssl" => TLS_PORT,
            _ => return None,
        };
        if url.contains(['@', '?', '#']) || !parsed.path().trim_end_matches('/').is_empty() {
            return None;
        }
        let host = match parsed.host()? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        Some(Self { host, port: parsed.port().unwrap_or(default_port) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Config;

    #[test]
    fn service_urls_are_parsed_with_default_ports() {
        for (url, expected) in [
            ("pulsar://a_1", "a_1:6650"),
            ("PULSAR+SSL://a, b:1;127.0.0.1/", "a:6651 b:1 127.0.0.1:6651"),
            ("pulsar://[::1],[::1]:7", "[::1]:6650 [::1]:7"),
        ] {
            let addresses: Vec<_> = Config::new(url).unwrap().addresses.iter().map(ToString::to_string).collect();
            assert_eq!(addresses.join(" "), expected);
        }
        for url in ["a:1", "http://a", "pulsar://", "pulsar://a,", "pulsar://u:p@a", "pulsar://a/t", "pulsar://a:x"] {
            assert!(Config::new(url).is_err(), "{url}");
        }
    }
}
