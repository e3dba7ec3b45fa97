//! Finds or registers the schema that messages are written with.

use std::sync::Arc;

use colstream_schema::{RegistryFile, WireSchema};
use colstream_transport::{Cancellation, percent_encode};
use serde_json::{Value, json};

use crate::{
    Reference, RegisteredSchema, RegistryClient, Result, SchemaId, SubjectNameStrategy,
    client::ignore_denied,
    definition::Definition,
    error::fail,
    rules::RuleSet,
    subject::{parse_context, qualify_subject},
};

/// Looks up and registers the schemas that a producer writes with.
///
/// ```no_run
/// use std::sync::Arc;
/// use colstream_registry::{
///     RegistrarConfig, RegistryClient, RegistryConfig, SchemaRegistrar,
///     schema::{AvroSchema, WireSchema},
///     transport::Cancellation,
/// };
///
/// let client = Arc::new(RegistryClient::new(RegistryConfig::new(["http://localhost:8081"])?)?);
/// let registrar = SchemaRegistrar::new(client, RegistrarConfig::default());
/// let schema = WireSchema::Avro(AvroSchema::parse(r#""string""#)?);
/// let id = registrar.register("orders-key", &schema, &Cancellation::default())?;
/// # Ok::<(), colstream_registry::Error>(())
/// ```
#[derive(Debug)]
pub struct SchemaRegistrar {
    client: Arc<RegistryClient>,
    config: RegistrarConfig,
}

/// The settings of a [`SchemaRegistrar`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RegistrarConfig {
    /// Whether a schema that the subject does not contain is registered. The default is true.
    pub auto_register: bool,
    /// Whether the registry normalizes schemas before it compares them.
    pub normalize: bool,
    /// Whether the GUID is returned instead of the numeric id, if the registry has one.
    pub prefer_guid: bool,
}

/// The latest version of a subject.
#[derive(Debug)]
#[non_exhaustive]
pub struct LatestVersion {
    /// The subject, which is qualified if the registry found it in another context.
    pub subject: String,
    /// The id for messages.
    pub id: SchemaId,
    /// The parsed schema.
    pub schema: WireSchema,
}

impl Default for RegistrarConfig {
    fn default() -> Self {
        Self { auto_register: true, normalize: false, prefer_guid: false }
    }
}

impl SchemaRegistrar {
    /// Returns a registrar that uses `client`.
    pub fn new(client: Arc<RegistryClient>, config: RegistrarConfig) -> Self {
        Self { client, config }
    }

    /// Returns the latest version, or an error if the subject has a write rule.
    pub fn fetch_latest(&self, subject: &str, cancellation: &Cancellation) -> Result<Option<LatestVersion>> {
        let Some(latest) = self.client.fetch_latest(subject, cancellation)? else { return Ok(None) };
        let subject = qualify_subject(subject, latest.get_context().unwrap_or_default());
        self.check_subject_rules(&subject, Some(&latest), cancellation)?;
        let context = parse_context(&subject).unwrap_or_default();
        let schema = Definition::load(&self.client, &latest, context, cancellation)?.parse()?;
        Ok(Some(LatestVersion { id: self.select_id(&latest)?, subject, schema }))
    }

    /// Like [`Self::fetch_latest`], among the versions that define the record or Protobuf message type `type_name`.
    pub fn fetch_latest_of_type(
        &self,
        subject: &str,
        type_name: &str,
        cancellation: &Cancellation,
    ) -> Result<Option<LatestVersion>> {
        let select_type = |schema: WireSchema| match schema.with_message(type_name).ok()? {
            WireSchema::Protobuf(imported) if imported.indexes().is_none() => None,
            selected => Some(selected),
        };
        let Some(LatestVersion { subject, id, schema }) = self.fetch_latest(subject, cancellation)? else {
            return Ok(None);
        };
        if let Some(schema) = select_type(schema) {
            return Ok(Some(LatestVersion { subject, id, schema }));
        }
        for number in self.client.list_versions(&subject, cancellation)?.into_iter().rev() {
            let Some(registered) = self.client.fetch_version(&subject, number, cancellation)? else { continue };
            let context = parse_context(&subject).unwrap_or_default();
            if let Some(schema) =
                select_type(Definition::load(&self.client, &registered, context, cancellation)?.parse()?)
            {
                self.check_write_rules(&subject, &registered.rule_set)?;
                return Ok(Some(LatestVersion { id: self.select_id(&registered)?, subject, schema }));
            }
        }
        Ok(None)
    }

    /// Returns [`SubjectNameStrategy::resolve`] on this registry.
    pub fn resolve_strategy(
        &self,
        strategy: &SubjectNameStrategy,
        topic: &str,
        cancellation: &Cancellation,
    ) -> Result<SubjectNameStrategy> {
        strategy.resolve(&self.client, topic, cancellation)
    }

    /// Fails if a new version of `subject` would have a write rule. It inherits those of the latest version.
    pub fn check_inherited_rules(&self, subject: &str, cancellation: &Cancellation) -> Result<()> {
        let latest = ignore_denied(self.client.fetch_latest(subject, cancellation))?;
        self.check_subject_rules(subject, latest.as_ref(), cancellation)
    }

    fn check_subject_rules(
        &self,
        subject: &str,
        latest: Option<&RegisteredSchema>,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let version_rules = latest.and_then(|latest| latest.rule_set.as_ref());
        let merged = self.client.fetch_rule_config(subject, cancellation)?.apply_to(version_rules);
        // An override that disables a rule does not change the versions that have it.
        self.check_write_rules(subject, version_rules.into_iter().chain([&merged]))
    }

    fn check_write_rules<'a>(&self, subject: &str, rule_sets: impl IntoIterator<Item = &'a RuleSet>) -> Result<()> {
        let rules = rule_sets.into_iter().flat_map(RuleSet::select_write_rules);
        self.client.ignored_rules.check(format_args!("writing to subject `{subject}`"), rules)
    }

    /// Returns the id of `schema` in `subject`, and registers it first if necessary.
    pub fn register(&self, subject: &str, schema: &WireSchema, cancellation: &Cancellation) -> Result<SchemaId> {
        let registered = match schema {
            WireSchema::Avro(avro) => self.find_or_register(subject, &json!({"schema": avro.text()}), cancellation)?,
            WireSchema::Json(json) if json.is_json_schema() => {
                self.find_or_register(subject, &json!({"schema": json.text(), "schemaType": "JSON"}), cancellation)?
            }
            WireSchema::Protobuf(protobuf) => self.register_protobuf(subject, &protobuf.to_registry(), cancellation)?,
            _ => fail!(Schema, "a schema registry accepts only an Avro schema, a JSON Schema or a Protobuf file"),
        };
        // An older version may have a rule that the latest does not have, and the configuration may have been unreadable.
        self.check_write_rules(subject, &registered.rule_set)?;
        self.select_id(&registered)
    }

    /// Each import is registered under its path, as Confluent's clients do, in the context of `subject`.
    fn register_protobuf(
        &self,
        subject: &str,
        file: &RegistryFile,
        cancellation: &Cancellation,
    ) -> Result<RegisteredSchema> {
        let register_import = |import: &RegistryFile| {
            let qualified = qualify_subject(&import.name, parse_context(subject).unwrap_or_default());
            let version = self.register_protobuf(&qualified, import, cancellation)?.version.unwrap_or(1);
            Ok(Reference { name: import.name.clone(), subject: import.name.clone(), version })
        };
        let references = file.imports.iter().map(register_import).collect::<Result<Vec<_>>>()?;
        self.find_or_register(
            subject,
            &json!({"schema": file.text, "schemaType": "PROTOBUF", "references": references}),
            cancellation,
        )
    }

    /// Looks the schema up first, so that a principal with read-only access can write with a registered schema.
    fn find_or_register(&self, subject: &str, body: &Value, cancellation: &Cancellation) -> Result<RegisteredSchema> {
        let query = if self.config.normalize { "?normalize=true" } else { "" };
        let call = |suffix: &str| {
            let path = format!("/subjects/{}{suffix}{query}", percent_encode(subject));
            self.client.call::<RegisteredSchema>(&path, Some(&body.to_string()), cancellation)
        };
        if let Some(found) = call("")? {
            return Ok(found);
        }
        if !self.config.auto_register {
            fail!(NotRegistered, "subject `{subject}` does not contain the schema");
        }
        let Some(new) = call("/versions")? else {
            fail!(Schema, "cannot register the schema: the schema registry returned HTTP 404 for subject `{subject}`");
        };
        tracing::info!("registered a schema under the subject `{subject}`");
        // Only a lookup always returns the version and its rules.
        Ok(match call("")? {
            Some(found) => {
                RegisteredSchema { guid: new.guid.or(found.guid), rule_set: new.rule_set.or(found.rule_set), ..found }
            }
            None => new,
        })
    }

    fn select_id(&self, registered: &RegisteredSchema) -> Result<SchemaId> {
        match (registered.id, registered.parse_guid()) {
            (_, Some(guid)) if self.config.prefer_guid => Ok(guid),
            (Some(id), _) => Ok(SchemaId::Number(id)),
            (None, _) => fail!(UnexpectedResponse, "the schema registry returned no id for the schema"),
        }
    }
}
