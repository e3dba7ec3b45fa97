//! The options of a schema registry, with the names of Confluent's Java client.

use std::sync::Arc;

use colstream_engine::{KeyOrValue, bail};
use colstream_kafka::{Sasl, properties};
use colstream_registry::{RegistryClient, RegistryConfig, SubjectNameStrategy};
use colstream_schema::Options;
use colstream_transport::{OAuthConfig, TokenSource, format_basic_authorization};

use super::convert_error;
use crate::{Result, kafka, options::take_one_of, setup::Setup};

const PREFIX: &str = "schema.registry.";

/// The value of `basic.auth.credentials.source`.
#[derive(Clone, Copy, PartialEq)]
enum CredentialSource {
    Url,
    UserInfo,
    SaslInherit,
}

/// Returns the client that either the typed settings or the options configure. `sasl` is that of the brokers.
pub(crate) fn take_client(setup: &mut Setup, sasl: Option<&Sasl>) -> Result<Option<Arc<RegistryClient>>> {
    take_config(setup, sasl)?.map(create_client).transpose()
}

pub(crate) fn create_client(config: RegistryConfig) -> Result<Arc<RegistryClient>> {
    Ok(Arc::new(RegistryClient::new(config).map_err(convert_error)?))
}

pub(crate) fn take_config(setup: &mut Setup, sasl: Option<&Sasl>) -> Result<Option<RegistryConfig>> {
    let options = &mut setup.options;
    // The Java client accepts these with and without the prefix.
    for auth_prefix in ["basic.auth.", "bearer.auth."] {
        for (name, value) in options.take_prefixed(auth_prefix) {
            options.set(format!("{PREFIX}{auth_prefix}{name}"), value);
        }
    }
    let urls = options.take("schema.registry.url").or(setup.registry_url.take());
    let properties = options.take_properties(PREFIX);
    let first_name = properties.names().next().map(|name| properties.quote_name(name));
    let mut config = match (setup.kafka.registry.take(), urls, first_name) {
        (None, None, None) => return Ok(None),
        (None, None, Some(name)) => bail!(InvalidOption, "{name} needs `schema.registry.url`"),
        (None, Some(urls), _) => parse_config(&urls, properties, sasl)?,
        (Some(config), None, None) => config,
        (Some(_), ..) => {
            bail!(InvalidOption, "`with_registry_config` and `schema.registry.*` are both set; use only one")
        }
    };
    let rule_names = options.take("ignoreRules").unwrap_or_default();
    config
        .ignored_rules
        .extend(rule_names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned));
    Ok(Some(config))
}

fn parse_config(urls: &str, mut properties: Options, sasl: Option<&Sasl>) -> Result<RegistryConfig> {
    let mut config = RegistryConfig::new(urls.split(','))
        .map_err(|error| convert_error(error).with_context("`schema.registry.url`"))?;
    take_basic_auth(&mut properties, sasl, &mut config)?;
    config.tokens = take_token_source(&mut properties)?;
    for (name, header) in [
        ("bearer.auth.logical.cluster", "target-sr-cluster"),
        ("bearer.auth.identity.pool.id", "Confluent-Identity-Pool-Id"),
    ] {
        if let Some(value) = properties.take_non_blank(name) {
            config = config.with_header(header, value);
        }
    }
    let http = &mut config.http;
    http.retry_policy.max_retries = properties.take_number("max.retries")?.or(http.retry_policy.max_retries);
    for (name, duration) in [
        ("retries.wait.ms", &mut http.retry_policy.initial_backoff),
        ("retries.max.wait.ms", &mut http.retry_policy.max_backoff),
        ("http.connect.timeout.ms", &mut http.connect_timeout),
        ("http.read.timeout.ms", &mut http.request_timeout),
    ] {
        *duration = properties.take_millis(name)?.unwrap_or(*duration);
    }
    config.tls = properties::take_tls(&mut properties).map_err(kafka::convert_error)?;
    properties::ignore_java_only(&mut properties, "max.schemas.per.subject latest.cache.*");
    properties.finish()?;
    Ok(config)
}

fn take_basic_auth(properties: &mut Options, sasl: Option<&Sasl>, config: &mut RegistryConfig) -> Result<()> {
    let sources = [
        ("URL", CredentialSource::Url),
        ("USER_INFO", CredentialSource::UserInfo),
        ("SASL_INHERIT", CredentialSource::SaslInherit),
    ];
    let source = properties.take_choice("basic.auth.credentials.source", &sources)?;
    let user_info = properties.take_non_blank("basic.auth.user.info");
    let sasl_credentials =
        sasl.and_then(Sasl::user_credentials).filter(|_| source == Some(CredentialSource::SaslInherit));
    for endpoint in &mut config.endpoints {
        if let Some(user_info) = &user_info
            && (endpoint.authorization.is_none() || source != Some(CredentialSource::Url))
        {
            endpoint.authorization = Some(format_basic_authorization(user_info));
        }
        if let Some((username, password)) = sasl_credentials {
            endpoint
                .authorization
                .get_or_insert(format_basic_authorization(&format!("{username}:{}", password.expose())));
        }
    }
    Ok(())
}

fn take_token_source(properties: &mut Options) -> Result<Option<TokenSource>> {
    properties.take_choice("bearer.auth.credentials.source", &[("STATIC_TOKEN", ()), ("OAUTHBEARER", ())])?;
    let names = [
        "bearer.auth.token",
        "bearer.auth.issuer.endpoint.url",
        "bearer.auth.client.id",
        "bearer.auth.client.secret",
        "bearer.auth.scope",
    ];
    match names.map(|name| properties.take_non_blank(name)) {
        [token, None, None, None, None] => Ok(token.map(|token| TokenSource::Static(token.into()))),
        [None, Some(url), Some(id), Some(secret), scope] => {
            let mut oauth = OAuthConfig::new(url, id, secret);
            oauth.scope = scope;
            Ok(Some(oauth.into()))
        }
        _ => {
            let [token, url, id, secret, _] = names;
            bail!(InvalidOption, "the schema registry needs either `{token}`, or `{url}` with `{id}` and `{secret}`")
        }
    }
}

pub(crate) fn take_strategy(options: &mut Options, side: KeyOrValue) -> Result<SubjectNameStrategy> {
    let names =
        side.select(["keySubject", "key.subject.name.strategy"], ["valueSubject", "value.subject.name.strategy"]);
    let topic_strategy = side.select(SubjectNameStrategy::TopicKey, SubjectNameStrategy::TopicValue);
    Ok(match take_one_of(options, &names, None)? {
        None => topic_strategy,
        Some((name, subject)) if name == names[0] => SubjectNameStrategy::Fixed(subject),
        Some((name, class)) => match normalize_class_name(&class).as_str() {
            "topicnamestrategy" => topic_strategy,
            "recordnamestrategy" => SubjectNameStrategy::RecordName,
            "topicrecordnamestrategy" => SubjectNameStrategy::TopicRecordName,
            "associatednamestrategy" => take_associated_strategy(options, side, &topic_strategy)?,
            _ => bail!(
                InvalidOption,
                "option `{name}` is `{class}`; expected one of TopicNameStrategy, RecordNameStrategy, TopicRecordNameStrategy, AssociatedNameStrategy"
            ),
        },
    })
}

fn take_associated_strategy(
    options: &mut Options,
    side: KeyOrValue,
    topic_strategy: &SubjectNameStrategy,
) -> Result<SubjectNameStrategy> {
    // Keys and values share these options, so they stay for the value, whose strategy is taken last.
    let is_shared = side == KeyOrValue::Key
        && options
            .get("value.subject.name.strategy")
            .is_some_and(|class| normalize_class_name(class) == "associatednamestrategy");
    let options = if is_shared { &mut options.clone() } else { options };
    let fallbacks = [
        ("TOPIC", Some(topic_strategy)),
        ("RECORD", Some(&SubjectNameStrategy::RecordName)),
        ("TOPIC_RECORD", Some(&SubjectNameStrategy::TopicRecordName)),
        ("NONE", None),
    ];
    let fallback =
        options.take_choice("subject.name.strategy.fallback.type", &fallbacks)?.unwrap_or(Some(topic_strategy));
    Ok(SubjectNameStrategy::Associated {
        association_type: side.name(),
        cluster_id: options.take("subject.name.strategy.kafka.cluster.id"),
        fallback: fallback.cloned().map(Box::new),
    })
}

/// Returns true if the schema id of `side` is written to a header instead of the prefix.
pub(crate) fn take_is_id_in_header(options: &mut Options, side: KeyOrValue) -> Result<bool> {
    let name = side.select("key.schema.id.serializer", "value.schema.id.serializer");
    let Some(class) = options.take(name) else { return Ok(false) };
    match normalize_class_name(&class).as_str() {
        "prefix" | "prefixschemaidserializer" => Ok(false),
        "header" | "headerschemaidserializer" => Ok(true),
        _ => bail!(
            InvalidOption,
            "option `{name}` is `{class}`; expected PrefixSchemaIdSerializer or HeaderSchemaIdSerializer"
        ),
    }
}

/// Returns the name of a Java class in lowercase, without its package.
fn normalize_class_name(class: &str) -> String {
    class.trim().rsplit('.').next().unwrap_or_default().to_lowercase()
}
