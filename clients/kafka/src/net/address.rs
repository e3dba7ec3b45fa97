//! The addresses of brokers.

use std::fmt;

use crate::{Result, error::fail};

const DEFAULT_PORT: u16 = 9092;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    /// An IPv6 address has no brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// A broker. A bootstrap server has no id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Node {
    pub(crate) id: Option<i32>,
    pub(crate) address: Address,
}

impl Address {
    /// Returns `None` for a broker that advertises no usable address.
    pub(crate) fn from_advertised(host: &str, port: i32) -> Option<Self> {
        let is_valid = !host.is_empty() && !host.contains(|character: char| character.is_control());
        is_valid.then_some(Self { host: host.to_owned(), port: port.try_into().ok()? })
    }

    /// Parses `bootstrap.servers`. As in Java, an entry may start with a listener name, which has no effect.
    pub(crate) fn parse_list(servers: &str) -> Result<Vec<Self>> {
        let entries = servers.split([',', ' ']).map(str::trim).filter(|entry| !entry.is_empty());
        match entries.map(Self::parse).collect::<Option<Vec<_>>>() {
            Some(addresses) if !addresses.is_empty() => Ok(addresses),
            // The list is not quoted, since it may contain credentials.
            _ => fail!(Config, "invalid bootstrap servers; expected a comma-separated list of `host:port`"),
        }
    }

    fn parse(entry: &str) -> Option<Self> {
        let entry = entry.split_once("://").map_or(entry, |(_, address)| address);
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if !entry.ends_with(']') => (host, port.parse().ok()?),
            _ => (entry, DEFAULT_PORT),
        };
        if host.contains(['@', '/']) {
            return None;
        }
        Self::from_advertised(host.trim_matches(['[', ']']), port.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn bootstrap_servers_are_parsed() {
        let addresses = Address::parse_list("a:1, SASL_SSL://b:2,c,[::1]:3,[::1],").unwrap();
        let formatted: Vec<_> = addresses.iter().map(Address::to_string).collect();
        assert_eq!(formatted, ["a:1", "b:2", "c:9092", "[::1]:3", "[::1]:9092"]);
        for servers in ["", "a:65536", "a:b", ":1", "me:hunter2@a:1"] {
            assert!(!Address::parse_list(servers).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
