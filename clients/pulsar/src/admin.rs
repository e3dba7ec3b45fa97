//! The admin REST API, for what the binary protocol does not report: a topic's subscriptions and its ledger sizes.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use colstream_transport::{Cancellation, Endpoint, HttpClient, HttpConfig, TlsConfig, percent_encode};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Authentication, Cursor, Error, ErrorKind, Result, TopicName, authentication::Authenticator, wire::EntryId,
};

const MAX_REDIRECTS: usize = 10;
const MAX_RETRIES: u32 = 2;
/// An entry count is only informational, so its request must not delay the caller for long.
const LEDGER_STATS_TIMEOUT: Duration = Duration::from_secs(3);

/// The configuration of an [`AdminClient`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AdminConfig {
    endpoints: Vec<Endpoint>,
    /// The TLS settings for an `https` URL.
    pub tls: TlsConfig,
    /// The authentication method and its credentials.
    pub authentication: Authentication,
    /// The timeout for one request. The default is 60 s.
    pub request_timeout: Duration,
}

/// A blocking client of the admin API.
///
/// ```no_run
/// use colstream_pulsar::{AdminClient, AdminConfig, TopicName, transport::Cancellation};
///
/// let admin = AdminClient::try_new(AdminConfig::new("http://localhost:8080")?)?;
/// let names = admin.list_subscriptions(&TopicName::parse("orders")?, &Cancellation::default())?;
/// # Ok::<(), colstream_pulsar::Error>(())
/// ```
#[derive(Debug)]
pub struct AdminClient {
    http: HttpClient,
    endpoints: Vec<Endpoint>,
    authenticator: Authenticator,
    /// The cached entry count of each ledger of each partition.
    ledger_sizes: Mutex<HashMap<TopicName, BTreeMap<i64, u64>>>,
}

impl AdminConfig {
    /// Returns the default configuration for `http://a:8080,b:8080` or an `https` URL.
    pub fn new(url: &str) -> Result<Self> {
        let Some((scheme @ ("http" | "https"), hosts)) = url.trim().split_once("://").filter(|_| !url.contains('@'))
        else {
            return Err(Error::new(
                ErrorKind::Invalid,
                "invalid admin URL; expected `http://` or `https://` and a comma-separated list of `host:port`",
            ));
        };
        let endpoints = hosts.split(',').map(|host| Endpoint::parse(&format!("{scheme}://{}", host.trim())));
        Ok(Self {
            endpoints: endpoints.collect::<Result<_, _>>()?,
            tls: TlsConfig::default(),
            authentication: Authentication::None,
            request_timeout: Duration::from_mins(1),
        })
    }

    /// Returns true for an `https` URL.
    pub fn is_encrypted(&self) -> bool {
        self.endpoints.iter().all(Endpoint::is_encrypted)
    }
}

impl AdminClient {
    /// Validates `config` and returns a client, which connects on first use.
    pub fn try_new(config: AdminConfig) -> Result<Self> {
        let mut http_config = HttpConfig::default();
        http_config.retry_policy.max_retries = Some(MAX_RETRIES);
        http_config.request_timeout = config.request_timeout;
        Ok(Self {
            authenticator: Authenticator::new(&config.authentication, &config.tls)?,
            http: HttpClient::new(config.tls, http_config)?,
            endpoints: config.endpoints,
            ledger_sizes: Mutex::default(),
        })
    }

    /// Returns the names of the subscriptions of `partition`, including those of readers.
    pub fn list_subscriptions(&self, partition: &TopicName, cancellation: &Cancellation) -> Result<Vec<String>> {
        // Unlike the `subscriptions` resource, `stats` requires only the `consume` permission.
        let stats = self.get_resource(partition, "stats", cancellation).map_err(|error| error.with_topic(partition))?;
        Ok(stats["subscriptions"].as_object().map_or_default(|members| members.keys().cloned().collect()))
    }

    /// Returns the cursor of the subscription `name` in each of `partitions` that has it. They belong to one topic.
    pub fn find_cursors(
        &self,
        name: &str,
        partitions: &[TopicName],
        cancellation: &Cancellation,
    ) -> Result<Vec<Option<Cursor>>> {
        let Some(first) = partitions.first() else { return Ok(Vec::new()) };
        let topic = first.with_partition(None);
        let resource = if first.partition.is_some() { "partitioned-internalStats" } else { "internalStats" };
        let stats = self.get_resource(&topic, resource, cancellation).map_err(|error| error.with_topic(&topic))?;
        // The broker encodes it with Java's `URLEncoder`.
        let cursor_name: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let mut cursors = Vec::new();
        for partition in partitions {
            let stats =
                if partition.partition.is_some() { &stats["partitions"][partition.to_full_name()] } else { &stats };
            let cursor = &stats["cursors"][&cursor_name];
            let Some(mark_delete) = cursor["markDeletePosition"].as_str().and_then(parse_entry_id) else {
                cursors.push(None);
                continue;
            };
            let mut backlog_size = None;
            if cursor["totalNonContiguousDeletedMessagesRange"].as_u64() > Some(0) {
                let stats = self.get_resource(partition, "stats", cancellation)?;
                backlog_size = stats["subscriptions"][name]["msgBacklog"].as_u64();
            }
            cursors.push(Some(Cursor { mark_delete, backlog_size }));
        }
        Ok(cursors)
    }

    /// Returns the number of entries from `start` to `end`, or `None` if the ledger sizes are unavailable.
    ///
    /// Only the sizes of closed ledgers are needed, so they are cached until `end` is in a new ledger.
    pub fn count_entries(
        &self,
        partition: &TopicName,
        start: EntryId,
        end: EntryId,
        cancellation: &Cancellation,
    ) -> Option<u64> {
        let mut cache = self.ledger_sizes.lock();
        let sizes = cache.entry(partition.clone()).or_default();
        if !sizes.contains_key(&end.ledger) {
            *sizes = BTreeMap::from([(end.ledger, 0)]);
            match self.get_resource(partition, "internalStats", &cancellation.with_timeout(LEDGER_STATS_TIMEOUT)) {
                Ok(stats) => {
                    for ledger in stats["ledgers"].as_array().into_iter().flatten() {
                        if let (Some(id), Some(size)) = (ledger["ledgerId"].as_i64(), ledger["entries"].as_u64()) {
                            sizes.insert(id, size);
                        }
                    }
                }
                Err(error) => tracing::warn!("the lag is unknown, because fetching the ledger sizes failed: {error}"),
            }
        }
        let total = match sizes.range(start.ledger..end.ledger).map(|(_, &size)| size).reduce(u64::saturating_add) {
            Some(total) => total,
            None if start == EntryId::EARLIEST => 0,
            None => return None,
        };
        Some(total.saturating_add_signed(end.entry).saturating_add_signed(-start.entry))
    }

    /// Follows redirects to the topic's owner with the same credentials, except from HTTPS to HTTP.
    fn get_resource(&self, partition: &TopicName, resource: &str, cancellation: &Cancellation) -> Result<Value> {
        let name = TopicName { base: partition.to_full_name(), partition: None };
        let segments: Vec<_> = name.path().split('/').map(|segment| percent_encode(segment).to_string()).collect();
        let path = format!("/admin/v2/persistent/{}/{resource}", segments.join("/"));
        let mut endpoints: Vec<_> = self.endpoints.iter().map(|endpoint| endpoint.join(&path)).collect();
        let authorization = self.authenticator.get_authorization(cancellation)?;
        for _ in 0..MAX_REDIRECTS {
            for endpoint in &mut endpoints {
                endpoint.authorization.clone_from(&authorization);
            }
            let response = self.http.send(&endpoints, &[], None, cancellation)?;
            match (response.status, &response.location) {
                (200, _) => return Ok(response.parse_json()),
                // The broker creates a partition on first use.
                (404, _) if partition.partition.is_some() && response.parse_json()["reason"].is_string() => {
                    return Ok(Value::Null);
                }
                (307, Some(location)) if location.starts_with("https:") || !endpoints[0].is_encrypted() => {
                    endpoints = vec![Endpoint::new(location)];
                }
                (401 | 403, _) => {
                    let reason = format!("the admin API rejected the credentials: {response}");
                    return Err(Error::new(ErrorKind::Denied, reason));
                }
                _ => return Err(Error::new(ErrorKind::Rejected, format_args!("{} returned {response}", response.url))),
            }
        }
        Err(Error::new(ErrorKind::Rejected, format_args!("the admin request exceeded {MAX_REDIRECTS} redirects")))
    }
}

fn parse_entry_id(text: &str) -> Option<EntryId> {
    let (ledger, entry) = text.split_once(':')?;
    Some(EntryId { ledger: ledger.parse().ok()?, entry: entry.parse().ok()? })
}
