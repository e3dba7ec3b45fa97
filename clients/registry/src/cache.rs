//! Parsed schemas by context and id. A registry that is reset assigns its ids again, so entries are revalidated.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use colstream_schema::WireSchema;
use colstream_transport::Cancellation;
use parking_lot::Mutex;

use crate::{RegisteredSchema, RegistryClient, Result, SchemaId, SchemaKey, Scope, definition::Definition};

/// How long the absence of an id is cached.
const MISSING_TTL: Duration = Duration::from_secs(10);
/// Revalidation averages one lookup per interval, since hosted registries limit the request rate.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
/// How far revalidation may run ahead of that rate.
const MAX_BURST: Duration = Duration::from_secs(30);
/// The timeout of a revalidation lookup. It is short, since the cached schemas remain usable.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const OUTAGE_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct SchemaCache {
    client: Arc<RegistryClient>,
    entries: Mutex<HashMap<SchemaKey, Entry>>,
    /// Each lookup advances it by `LOOKUP_INTERVAL`.
    rate_limit_time: Mutex<Instant>,
}

#[derive(Debug)]
enum Entry {
    Found(Arc<ResolvedSchema>),
    MissingSince(Instant),
}

/// A registered schema, parsed with its references.
#[derive(Debug)]
pub struct ResolvedSchema {
    /// The registry's response.
    pub registered: RegisteredSchema,
    /// The parsed schema.
    pub schema: WireSchema,
    /// A hash of the schema and its references, which changes if the registry reuses the id. It is the same in every
    /// process of one build.
    pub fingerprint: u64,
    /// A deleted schema stays cached, for the unread messages that have its id.
    is_deleted: AtomicBool,
}

impl Entry {
    fn is_expired(&self) -> bool {
        matches!(self, Self::MissingSince(time) if time.elapsed() > MISSING_TTL)
    }
}

impl SchemaCache {
    pub(crate) fn new(client: Arc<RegistryClient>) -> Self {
        Self { client, entries: Mutex::default(), rate_limit_time: Mutex::new(Instant::now()) }
    }

    pub(crate) fn get(&self, key: &SchemaKey, cancellation: &Cancellation) -> Result<Option<Arc<ResolvedSchema>>> {
        match self.entries.lock().get(key) {
            Some(Entry::Found(cached)) => return Ok(Some(cached.clone())),
            Some(missing) if !missing.is_expired() => return Ok(None),
            _ => {}
        }
        let Some(registered) = self.client.fetch_by_id(key.id, &key.scope, cancellation)? else {
            let mut entries = self.entries.lock();
            if entries.len().is_multiple_of(1024) {
                entries.retain(|_, entry| !entry.is_expired());
            }
            entries.insert(key.clone(), Entry::MissingSince(Instant::now()));
            return Ok(None);
        };
        if registered.references.as_ref().is_some_and(|references| !references.is_empty()) {
            // A referenced subject may have been deleted and registered again.
            self.client.clear_version_cache();
        }
        let cached = self.parse_schema(key, registered, cancellation)?;
        self.entries.lock().insert(key.clone(), Entry::Found(cached.clone()));
        Ok(Some(cached))
    }

    /// Caches a version of a subject under its ids, which then need no lookup.
    pub(crate) fn insert(
        &self,
        scope: &Scope,
        registered: &RegisteredSchema,
        cancellation: &Cancellation,
    ) -> Result<Option<SchemaKey>> {
        let Some(id) = registered.id else { return Ok(None) };
        let key = SchemaKey::new(scope, SchemaId::Number(id));
        if !matches!(self.entries.lock().get(&key), Some(Entry::Found(_))) {
            let cached = self.parse_schema(&key, registered.clone(), cancellation)?;
            let mut entries = self.entries.lock();
            if let Some(guid) = registered.parse_guid() {
                entries.insert(SchemaKey::new(scope, guid), Entry::Found(cached.clone()));
            }
            entries.insert(key.clone(), Entry::Found(cached));
        }
        Ok(Some(key))
    }

    fn parse_schema(
        &self,
        key: &SchemaKey,
        registered: RegisteredSchema,
        cancellation: &Cancellation,
    ) -> Result<Arc<ResolvedSchema>> {
        let add_context = |error: crate::Error| error.with_context(key.id);
        let definition =
            Definition::load(&self.client, &registered, &key.scope.context, cancellation).map_err(add_context)?;
        let schema = definition.parse().map_err(add_context)?;
        let fingerprint = definition.compute_fingerprint();
        Ok(Arc::new(ResolvedSchema { registered, schema, fingerprint, is_deleted: false.into() }))
    }

    /// Looks up the ids whose scope `is_selected` again, highest first. Returns true if one was deleted or replaced.
    pub(crate) fn revalidate(&self, is_selected: impl Fn(&Scope) -> bool, cancellation: &Cancellation) -> Result<bool> {
        if self.exceeds_burst(MAX_BURST) {
            return Ok(false);
        }
        let mut candidates = Vec::new();
        for (key, entry) in &*self.entries.lock() {
            if let (SchemaId::Number(_), Entry::Found(cached)) = (key.id, entry)
                && is_selected(&key.scope)
            {
                candidates.push((key.clone(), cached.clone()));
            }
        }
        candidates.sort_by_key(|(key, _)| Reverse(key.id));
        let mut confirmed_subjects = Vec::new();
        let mut has_changed = false;
        for (key, cached) in &candidates {
            // Half of the burst is reserved for the highest id of each subject, which detects most resets.
            if confirmed_subjects.contains(&&key.scope.subject) && self.exceeds_burst(MAX_BURST / 2) {
                continue;
            }
            self.delay_revalidation(LOOKUP_INTERVAL);
            match self.fetch_fingerprint(key, &cancellation.with_timeout(LOOKUP_TIMEOUT)) {
                Ok(Some(fingerprint)) if fingerprint == cached.fingerprint => {
                    confirmed_subjects.push(&key.scope.subject);
                }
                Ok(Some(_)) => {
                    self.entries.lock().clear();
                    return Ok(true);
                }
                Ok(None) => has_changed |= !cached.is_deleted.swap(true, Ordering::Relaxed),
                Err(error) => {
                    cancellation.check()?;
                    tracing::debug!("cannot revalidate the cached schemas: {error}");
                    self.delay_revalidation(MAX_BURST + OUTAGE_BACKOFF);
                    break;
                }
            }
        }
        Ok(has_changed)
    }

    fn fetch_fingerprint(&self, key: &SchemaKey, cancellation: &Cancellation) -> Result<Option<u64>> {
        let Some(registered) = self.client.fetch_by_id(key.id, &key.scope, cancellation)? else { return Ok(None) };
        if registered.references.as_ref().is_some_and(|references| !references.is_empty()) {
            self.client.clear_version_cache();
            self.delay_revalidation(LOOKUP_INTERVAL);
        }
        Ok(Some(Definition::load(&self.client, &registered, &key.scope.context, cancellation)?.compute_fingerprint()))
    }

    fn exceeds_burst(&self, burst: Duration) -> bool {
        *self.rate_limit_time.lock() > Instant::now() + burst
    }

    fn delay_revalidation(&self, delay: Duration) {
        let mut time = self.rate_limit_time.lock();
        *time = Instant::now().max(*time) + delay;
    }
}
