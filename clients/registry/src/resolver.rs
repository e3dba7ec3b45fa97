//! Resolves the schemas that the keys or the values of topics are written with.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use colstream_schema::WireSchema;
use colstream_transport::{Cancellation, percent_encode};
use parking_lot::Mutex;

use crate::{
    ErrorKind, Reference, RegisteredSchema, RegistryClient, ResolvedSchema, Result, SchemaId, SchemaKey, Scope,
    SubjectNameStrategy,
    cache::SchemaCache,
    client::ignore_denied,
    definition::Definition,
    rules::{Rule, RuleSet},
    subject::{parse_context, qualify_subject},
};

/// Resolves and caches the writer schemas of keys or of values. The [crate documentation](crate) has an example.
#[derive(Debug)]
pub struct SubjectResolver {
    client: Arc<RegistryClient>,
    strategy: SubjectNameStrategy,
    cache: SchemaCache,
    topic_scopes: Mutex<HashMap<Arc<str>, Scope>>,
    /// For each version, the history of the subject that has it. It is empty if the registry names no subject.
    histories: Mutex<HashMap<SchemaKey, History>>,
    logged_warnings: Mutex<HashSet<String>>,
}

/// The versions of one subject, oldest first.
type History = Arc<[RegisteredSchema]>;

/// The schema as which messages are read.
#[derive(Debug, Clone, Copy)]
pub enum ReadTarget<'a> {
    /// The latest of these schemas that has the writer's subject.
    Latest(&'a [SchemaKey]),
    /// An explicit reader schema.
    Schema(&'a WireSchema),
}

impl SubjectResolver {
    /// Returns a resolver with an empty cache.
    pub fn new(client: Arc<RegistryClient>, strategy: SubjectNameStrategy) -> Self {
        Self {
            cache: SchemaCache::new(client.clone()),
            client,
            strategy,
            topic_scopes: Mutex::default(),
            histories: Mutex::default(),
            logged_warnings: Mutex::default(),
        }
    }

    /// Returns the schemas of the subjects of `topics`, and those that were `observed` in messages, oldest first.
    ///
    /// If the topics have no subject, the subjects of the `observed` schemas are used.
    pub fn list_schemas(
        &self,
        topics: &[Arc<str>],
        observed: &[SchemaKey],
        cancellation: &Cancellation,
    ) -> Result<Vec<SchemaKey>> {
        let mut topic_keys = Vec::new();
        for topic in topics {
            let (scope, numbers) = self.discover_scope(topic, cancellation)?;
            let history = self.fetch_history(&scope, &numbers, cancellation)?;
            topic_keys.extend(self.cache_history(&scope, &history, observed, cancellation)?);
        }
        let mut unlisted_keys: Vec<_> = observed.iter().filter(|key| !topic_keys.contains(key)).collect();
        unlisted_keys.sort_by_key(|key| if let SchemaId::Number(number) = key.id { number } else { i64::MAX });
        let mut keys = Vec::new();
        for key in unlisted_keys {
            if !keys.contains(key)
                && topic_keys.is_empty()
                && let Some((scope, history)) = self.find_subject(key, topics, cancellation)?
            {
                keys.extend(self.cache_history(&scope, &history, observed, cancellation)?);
            }
            if !keys.contains(key) {
                keys.push(key.clone());
            }
        }
        keys.extend(topic_keys);
        // Of duplicate keys, the last occurrence is kept.
        let mut visited = HashSet::new();
        keys.reverse();
        keys.retain(|key| visited.insert(key.clone()));
        keys.reverse();
        Ok(keys)
    }

    /// Returns the schema with `key`, from the cache if possible, or `None` if the registry has no such schema.
    pub fn get_schema(&self, key: &SchemaKey, cancellation: &Cancellation) -> Result<Option<Arc<ResolvedSchema>>> {
        self.cache.get(key, cancellation)
    }

    /// Returns the key of the version with `number` in the subject of `topic`.
    pub fn find_version(&self, topic: &str, number: u32, cancellation: &Cancellation) -> Result<Option<SchemaKey>> {
        let scope = self.resolve_scope(topic, cancellation)?;
        let Some(subject) = &scope.subject else { return Ok(None) };
        match self.client.fetch_version(&qualify_subject(subject, &scope.context), number.into(), cancellation)? {
            Some(registered) => self.cache.insert(&scope, &registered, cancellation),
            None => Ok(None),
        }
    }

    /// Returns the key of the latest version of the subject of `topic`, or of a subject named after the record `type_name`.
    pub fn find_latest(
        &self,
        topic: &str,
        type_name: Option<&str>,
        cancellation: &Cancellation,
    ) -> Result<Option<SchemaKey>> {
        let scope = self.resolve_scope(topic, cancellation)?;
        let subjects = match type_name {
            Some(name) => vec![format!("{topic}-{name}"), name.to_owned()],
            None => Vec::from_iter(scope.subject.as_deref().map(str::to_owned)),
        };
        for subject in subjects {
            let subject = qualify_subject(&subject, &scope.context);
            if let Some(latest) = ignore_denied(self.client.fetch_latest(&subject, cancellation))? {
                return self.cache.insert(&Scope { subject: Some(subject.into()), ..scope }, &latest, cancellation);
            }
        }
        Ok(None)
    }

    /// Compares the cached schemas of `topics` with the registry, which reuses ids after a reset. Requests are rate limited.
    ///
    /// Returns true if a schema was deleted or replaced.
    pub fn refresh_cache(&self, topics: &[Arc<str>], cancellation: &Cancellation) -> Result<bool> {
        let mut idle_subjects: HashSet<_> =
            self.topic_scopes.lock().values().map(|scope| scope.subject.clone()).collect();
        for topic in topics {
            if let Some(scope) = self.topic_scopes.lock().get(topic) {
                idle_subjects.remove(&scope.subject);
            }
        }
        let has_changed = self.cache.revalidate(|scope| !idle_subjects.contains(&scope.subject), cancellation)?;
        if has_changed {
            self.client.clear_version_cache();
            self.histories.lock().clear();
        }
        Ok(has_changed)
    }

    /// Returns the scope in which the ids in the messages of `topic` are looked up.
    pub fn resolve_scope(&self, topic: &str, cancellation: &Cancellation) -> Result<Scope> {
        if let Some(scope) = self.topic_scopes.lock().get(topic) {
            return Ok(scope.clone());
        }
        let scope = match self.discover_scope(topic, cancellation) {
            // With a reader schema, a principal need not have access to the list of versions.
            Err(error) if error.kind() == ErrorKind::Denied => self.resolve_configured_scope(topic, cancellation)?,
            discovered => discovered?.0,
        };
        self.topic_scopes.lock().insert(topic.into(), scope.clone());
        Ok(scope)
    }

    /// Fails with [`ErrorKind::UnsupportedRule`] if reading messages of `writer` as `target` requires a data contract rule.
    pub fn check_read_rules(
        &self,
        writer: &SchemaKey,
        target: ReadTarget<'_>,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let Some(cached) = self.cache.get(writer, cancellation)? else { return Ok(()) };
        let history = self.resolve_history(writer, cancellation)?;
        let mut rules = select_rules([&cached.registered], RuleSet::select_read_transforms);
        if history.iter().any(|registered| registered.rule_set.is_some())
            && let Some(writer_index) = history.iter().rposition(|registered| registered.has_id(writer.id))
        {
            let target_index = self.find_target(&history, &writer.scope.context, target, cancellation)?;
            rules.extend(select_rules([&history[target_index]], RuleSet::select_read_transforms));
            if writer_index < target_index {
                rules.extend(select_rules(&history[writer_index + 1..=target_index], RuleSet::select_upgrades));
            } else {
                // An upgrade rule with no inverse also shows that the values of the two versions differ in meaning.
                rules.extend(select_rules(&history[target_index + 1..=writer_index], RuleSet::select_migrations));
            }
        }
        // The other fields are usable without the key, and ciphertext discloses nothing.
        for rule in rules.extract_if(.., |rule| rule.is_field_encryption()) {
            self.warn_about_ciphertext(rule);
        }
        self.client.ignored_rules.check(format_args!("reading a message of {}", writer.id), rules)
    }

    /// Returns the scope of a topic and the version numbers of its subject.
    fn discover_scope(&self, topic: &str, cancellation: &Cancellation) -> Result<(Scope, Vec<i64>)> {
        let mut scope = self.resolve_configured_scope(topic, cancellation)?;
        let mut numbers = Vec::new();
        if let Some(subject) = &scope.subject {
            numbers = self.client.list_versions(subject, cancellation)?;
            // Given an unqualified subject, the registry searches every context for a version, but not for the list.
            if numbers.is_empty()
                && parse_context(subject).is_none()
                && let Some(latest) = ignore_denied(self.client.fetch_latest(subject, cancellation))?
                && let Some(context) = latest.get_context()
            {
                numbers = self.client.list_versions(&qualify_subject(subject, context), cancellation)?;
                scope.context = context.into();
            }
        }
        self.topic_scopes.lock().insert(topic.into(), scope.clone());
        Ok((scope, numbers))
    }

    fn resolve_configured_scope(&self, topic: &str, cancellation: &Cancellation) -> Result<Scope> {
        let subject = self.strategy.resolve(&self.client, topic, cancellation)?.get_subject(topic, None);
        let context = subject.as_deref().and_then(parse_context).unwrap_or_default().into();
        Ok(Scope { context, subject: subject.map(Into::into) })
    }

    fn fetch_history(&self, scope: &Scope, numbers: &[i64], cancellation: &Cancellation) -> Result<History> {
        let subject = qualify_subject(scope.subject.as_deref().unwrap_or_default(), &scope.context);
        let mut history = Vec::new();
        for &number in numbers {
            history.extend(self.client.fetch_version(&subject, number, cancellation)?);
        }
        Ok(history.into())
    }

    /// Caches the versions of a subject and returns them. A GUID is listed only if a message has named it.
    fn cache_history(
        &self,
        scope: &Scope,
        history: &History,
        observed: &[SchemaKey],
        cancellation: &Cancellation,
    ) -> Result<Vec<SchemaKey>> {
        let mut keys = Vec::new();
        for registered in history.iter() {
            let by_guid = registered.parse_guid().map(|guid| SchemaKey::new(scope, guid));
            keys.extend(by_guid.filter(|key| observed.contains(key)));
            keys.extend(match self.cache.insert(scope, registered, cancellation) {
                // The lookup of an invalid version returns this error, which matters only if a message uses it.
                Err(error) if error.kind() == ErrorKind::Schema => {
                    registered.id.map(|id| SchemaKey::new(scope, SchemaId::Number(id)))
                }
                result => result?,
            });
        }
        self.histories.lock().extend(keys.iter().map(|key| (key.clone(), history.clone())));
        Ok(keys)
    }

    /// Finds the subject of a schema that a message names, under whichever strategy it was written.
    fn find_subject(
        &self,
        key: &SchemaKey,
        topics: &[Arc<str>],
        cancellation: &Cancellation,
    ) -> Result<Option<(Scope, History)>> {
        let Some(cached) = self.cache.get(key, cancellation)? else { return Ok(None) };
        let mut subjects = Vec::from_iter(cached.registered.subject.clone());
        if let SchemaId::Number(number) = key.id {
            let query = key.scope.subject.as_ref().map_or_default(|name| format!("?subject={}", percent_encode(name)));
            let path = format!("/schemas/ids/{number}/versions{query}");
            // Not every registry has this resource in Confluent's form.
            let response = self.client.get_optional(&path, cancellation)?.unwrap_or_default();
            let uses: Vec<Reference> = serde_json::from_value(response).unwrap_or_default();
            subjects.extend(uses.into_iter().map(|reference| reference.subject));
        }
        let list_subjects = |strategy: &SubjectNameStrategy| {
            topics.iter().filter_map(|topic| strategy.get_subject(topic, Some(&cached.schema))).collect::<Vec<_>>()
        };
        let candidates = [&self.strategy, &SubjectNameStrategy::TopicRecordName, &SubjectNameStrategy::RecordName]
            .map(list_subjects)
            .concat();
        let rank = |subject: &String| candidates.iter().position(|name| name == subject).unwrap_or(usize::MAX);
        let Some(subject) = subjects.into_iter().min_by_key(rank) else { return Ok(None) };
        let subject = qualify_subject(&subject, &key.scope.context);
        let numbers = ignore_denied(self.client.list_versions(&subject, cancellation))?;
        let scope =
            Scope { context: parse_context(&subject).unwrap_or_default().into(), subject: Some(subject.into()) };
        let history = self.fetch_history(&scope, &numbers, cancellation)?;
        // A registry that ignores `subject` here may name a subject of another context, where the id is another schema.
        let is_same = |other: &RegisteredSchema| other.has_id(key.id) && other.schema == cached.registered.schema;
        Ok(history.iter().any(is_same).then_some((scope, history)))
    }

    /// Returns the history of the subject that has `key`.
    fn resolve_history(&self, key: &SchemaKey, cancellation: &Cancellation) -> Result<History> {
        if let Some(history) = self.histories.lock().get(key) {
            return Ok(history.clone());
        }
        let mut history = History::default();
        if let Some(subject) = &key.scope.subject {
            let numbers = self.client.list_versions(&qualify_subject(subject, &key.scope.context), cancellation);
            history = self.fetch_history(&key.scope, &ignore_denied(numbers)?, cancellation)?;
        }
        if !history.iter().any(|registered| registered.has_id(key.id)) {
            let topics: Vec<_> = self.topic_scopes.lock().keys().cloned().collect();
            history = self.find_subject(key, &topics, cancellation)?.map_or_default(|(_, history)| history);
        }
        self.histories.lock().insert(key.clone(), history.clone());
        Ok(history)
    }

    /// Returns the index in `history` of the version as which messages are read. It is the latest unless `target` has one.
    fn find_target(
        &self,
        history: &History,
        context: &str,
        target: ReadTarget<'_>,
        cancellation: &Cancellation,
    ) -> Result<usize> {
        for (index, registered) in history.iter().enumerate().rev() {
            let is_target = match target {
                ReadTarget::Latest(keys) => {
                    keys.iter().any(|key| *key.scope.context == *context && registered.has_id(key.id))
                }
                ReadTarget::Schema(schema) => Definition::load(&self.client, registered, context, cancellation)?
                    .parse()
                    .is_ok_and(|parsed| parsed == *schema),
            };
            if is_target {
                return Ok(index);
            }
        }
        Ok(history.len().saturating_sub(1))
    }

    fn warn_about_ciphertext(&self, rule: &Rule) {
        let warning = format!("the fields under {rule} are not decrypted: their columns contain the stored ciphertext");
        if !self.client.ignored_rules.contains(rule) && self.logged_warnings.lock().insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}

fn select_rules<'a>(
    versions: impl IntoIterator<Item = &'a RegisteredSchema>,
    select: fn(&RuleSet) -> Vec<&Rule>,
) -> Vec<&'a Rule> {
    versions.into_iter().filter_map(|version| version.rule_set.as_ref()).flat_map(select).collect()
}
