//! Lists and deletes the subscriptions of streams.

use std::path::Path;

use colstream_engine::{
    Broker, BrokerKind, CheckpointState, CheckpointStore, DirectoryCheckpointStore, Partition, Result, Stop, bail,
};
use colstream_pulsar::READER_NAME_INFIX;

use super::{PulsarBroker, convert_error, options::create_broker, to_cancellation, to_topic_name};
use crate::Builder;

/// The Pulsar subscriptions of checkpointed streams. Each retains unread messages until it is released.
///
/// ```no_run
/// let subscriptions = colstream::Subscriptions::builder("pulsar://localhost:6650")
///     .with_topic("orders")
///     .with_admin_url("http://localhost:8080")
///     .open()?;
/// println!("{:?}", subscriptions.list()?);
/// # Ok::<(), colstream::Error>(())
/// ```
#[derive(Debug)]
pub struct Subscriptions {
    broker: PulsarBroker,
    stop: Stop,
}

impl Builder<Subscriptions> {
    /// Validates the options, which are a source's connection and topic options.
    pub fn open(mut self) -> Result<Subscriptions> {
        let (BrokerKind::Pulsar, url) = self.setup.take_url()? else {
            bail!(InvalidOption, "only a Pulsar stream has a subscription; use a `pulsar://` or `pulsar+ssl://` URL")
        };
        let broker = create_broker(&url, &mut self.setup, 1)?;
        self.setup.options.finish()?;
        Ok(Subscriptions { broker, stop: self.setup.stop })
    }
}

impl Subscriptions {
    /// Returns a builder for a `pulsar://` or `pulsar+ssl://` URL.
    pub fn builder(url: &str) -> Builder<Self> {
        Builder::new(url)
    }

    /// Returns the sorted names of the topics' subscriptions that start with `subscriptionPrefix`. Requires `admin.url`.
    pub fn list(&self) -> Result<Vec<String>> {
        let Some(admin) = &self.broker.admin else {
            bail!(InvalidOption, "listing subscriptions requires the admin API; set `admin.url`")
        };
        let mut names = Vec::new();
        for partition in self.list_partitions()? {
            let result = admin.list_subscriptions(&to_topic_name(&partition), &to_cancellation(&self.stop));
            names.extend(result.map_err(convert_error)?);
        }
        let prefix = format!("{}-", self.broker.subscription_prefix);
        names.retain(|name| name.starts_with(&prefix) && !name.contains(READER_NAME_INFIX));
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Deletes the subscription `name` from every partition of the topics.
    pub fn release(&self, name: &str) -> Result<()> {
        if !self.broker.delete_subscription(name, &self.list_partitions()?, &self.stop)? {
            bail!(NotFound, "the topic has no subscription `{name}`");
        }
        Ok(())
    }

    /// Deletes the subscription of the checkpoint in `directory`, and returns its name. The positions are kept.
    ///
    /// No stream may be using the checkpoint.
    pub fn release_checkpoint(&self, directory: &Path) -> Result<Vec<String>> {
        colstream_schema::check_local_path(directory)?;
        if !directory.is_dir() {
            bail!(Checkpoint, "checkpoint {}: the directory does not exist", directory.display());
        }
        self.release_store(&DirectoryCheckpointStore::open(directory)?)
    }

    /// Like [`Self::release_checkpoint`], for any store.
    pub fn release_store(&self, store: &dyn CheckpointStore) -> Result<Vec<String>> {
        let Some(mut state) = store.load()? else {
            bail!(Checkpoint, "checkpoint {}: the directory contains no checkpoint", store.location())
        };
        let names = self.release_states(std::slice::from_ref(&state))?;
        state.clear_subscription();
        store.save(&state)?;
        Ok(names)
    }

    /// Deletes the subscriptions that `states` name, and returns their names.
    ///
    /// A query's other sources may be on other clusters, so it fails only if this cluster has none of them.
    pub fn release_states(&self, states: &[CheckpointState]) -> Result<Vec<String>> {
        let mut released = Vec::new();
        let mut first_missing = None;
        for state in states.iter().filter(|state| state.broker_kind() == BrokerKind::Pulsar) {
            let Some(name) = state.subscription() else { continue };
            let partitions = state.partitions();
            if self.broker.delete_subscription(name, &partitions, &self.stop)? || partitions.is_empty() {
                released.push(name.to_owned());
            } else {
                first_missing.get_or_insert(name);
            }
        }
        // The URL may be that of another cluster, in which case the checkpoint must keep the name.
        if let (Some(name), []) = (first_missing, &released[..]) {
            bail!(NotFound, "this broker has no subscription `{name}`; check the URL");
        }
        released.dedup();
        Ok(released)
    }

    fn list_partitions(&self) -> Result<Vec<Partition>> {
        if !self.broker.has_topics {
            bail!(InvalidOption, "no topic is specified; set `topic`, `topics` or `topicsPattern`");
        }
        let listing = self.broker.list_partitions(&self.stop)?;
        if let Some(missing) = listing.missing.first() {
            bail!(NotFound, "{missing} does not exist");
        }
        Ok(listing.partitions.into_iter().map(|(partition, _)| partition).collect())
    }
}
