//! Properties that affect security or correctness, and that are accepted only with a value that describes this client.

use super::{Options, values::remove_package};
use crate::{Result, Role, error::fail};

/// Both lists are separated by whitespace.
pub(super) struct Restriction {
    names: &'static str,
    /// Keywords, or class names without their package.
    accepted_values: &'static str,
    remedy: &'static str,
}

const fn restrict(names: &'static str, accepted_values: &'static str, remedy: &'static str) -> Restriction {
    Restriction { names, accepted_values, remedy }
}

const FALSE: &str = "false f 0";
const USE_FORMATS: &str = "use `keyFormat` and `valueFormat`";

const COMMON: &[Restriction] = &[
    restrict("transactional.id", "", "a transactional write takes its id from its checkpoint; remove it"),
    restrict("metadata.broker.list", "", "specify the brokers in the URL, or in `kafka.bootstrap.servers`"),
    restrict("topic.blacklist", "", "select topics with `subscribe` or `subscribePattern`"),
    // An interceptor may encrypt or mask a message. Confluent's only report metrics.
    restrict(
        "interceptor.classes plugin.library.paths",
        "MonitoringConsumerInterceptor MonitoringProducerInterceptor monitoring-interceptor",
        "colstream does not run interceptors; remove it, and transform the rows instead",
    ),
    restrict(
        "schema.registry.* basic.auth.* bearer.auth.*",
        "",
        "it configures the schema registry; remove the prefix `kafka.`",
    ),
    restrict(
        "background_event_cb closesocket_cb connect_cb consume_cb default_topic_conf dr_cb dr_msg_cb error_cb interceptors
        log_cb msg_order_cmp oauthbearer_token_refresh_cb offset_commit_cb opaque open_cb partitioner_cb rebalance_cb
        resolve_cb socket_cb ssl.certificate.verify_cb ssl_ca ssl_certificate ssl_engine_callback_data ssl_key stats_cb
        throttle_cb",
        "",
        "it is a pointer in librdkafka's C API; remove it",
    ),
];

const CONSUMER: &[Restriction] = &[
    restrict(
        "auto.offset.reset",
        "none error",
        "use `startingOffsets` for the start, and `failOnDataLoss` for deleted offsets",
    ),
    restrict(
        "enable.auto.commit auto.commit.enable",
        FALSE,
        "offsets are stored in the checkpoint; `commitProgress=true` also commits them to a consumer group",
    ),
    restrict("key.deserializer value.deserializer", "ByteArrayDeserializer", USE_FORMATS),
    restrict("allow.auto.create.topics", FALSE, "a read creates no topic; create it first"),
    restrict("exclude.internal.topics", "true", "a pattern never matches an internal topic; name it in `subscribe`"),
];

const PRODUCER: &[Restriction] = &[
    restrict("key.serializer value.serializer", "ByteArraySerializer", USE_FORMATS),
    restrict("transaction.two.phase.commit.enable", FALSE, "two-phase commit is not supported; remove it"),
    restrict("queuing.strategy", "fifo", "rows are written in order; remove it"),
];

pub(super) const TLS: &[Restriction] = &[
    // Any other algorithm is a plugin with its own verification rules.
    restrict(
        "ssl.keymanager.algorithm ssl.trustmanager.algorithm",
        "PKIX SunPKIX SunX509 NewSunX509 IbmX509 X509",
        "certificates are verified against the trust store; remove it",
    ),
    restrict("ssl.truststore.type ssl.keystore.type", "JKS PKCS12 PEM", "convert the store to one of these"),
    restrict("ssl.engine.factory.class", "DefaultSslEngineFactory", USE_STORES),
    restrict("ssl.engine.location", "", USE_STORES),
    restrict("ssl.engine.id", "dynamic", USE_STORES),
    restrict("ssl.providers", "default", USE_STORES),
    restrict("ssl.ca.certificate.stores", "Root", "export the certificates, and set `ssl.ca.location`"),
    restrict("ssl.sigalgs.list", "", "the signature algorithms are fixed; remove it, or restrict them on the server"),
];
const USE_STORES: &str = "TLS plugins are not loaded; remove it, and set the trust store and the key store";

pub(super) const SASL: &[Restriction] = &[
    restrict(
        "sasl.login.callback.handler.class",
        "OAuthBearerLoginCallbackHandler OAuthBearerUnsecuredLoginCallbackHandler IAMOAuthBearerLoginCallbackHandler",
        USE_CREDENTIALS,
    ),
    restrict(
        "sasl.client.callback.handler.class",
        "SaslClientCallbackHandler KerberosClientCallbackHandler OAuthBearerSaslClientCallbackHandler
        IAMClientCallbackHandler IAMOAuthBearerLoginCallbackHandler",
        USE_CREDENTIALS,
    ),
    restrict("sasl.login.class", "DefaultLogin KerberosLogin OAuthBearerRefreshingLogin", USE_CREDENTIALS),
];
const USE_CREDENTIALS: &str = "Java classes are not loaded; put the credentials in `kafka.sasl.jaas.config`, \
    or a token in a file whose `file:` URL is `kafka.sasl.oauthbearer.token.endpoint.url`";

pub(super) const OAUTH: &[Restriction] = &[
    restrict("sasl.oauthbearer.method", "default oidc", USE_CLIENT_SECRET),
    restrict("sasl.oauthbearer.grant.type", "client_credentials", USE_CLIENT_SECRET),
    restrict("sasl.oauthbearer.metadata.authentication.type", "none", USE_CLIENT_SECRET),
    restrict(
        "sasl.oauthbearer.jwt.retriever.class",
        "DefaultJwtRetriever ClientCredentialsJwtRetriever FileJwtRetriever",
        USE_CLIENT_SECRET,
    ),
    restrict(
        "sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file
        sasl.oauthbearer.assertion.private.key.pem",
        "",
        USE_CLIENT_SECRET,
    ),
    restrict(
        "sasl.oauthbearer.jwt.validator.class",
        "DefaultJwtValidator ClientJwtValidator",
        "only the broker validates tokens; remove it",
    ),
];
const USE_CLIENT_SECRET: &str =
    "use a client id and secret, or a token in a file whose `file:` URL is `kafka.sasl.oauthbearer.token.endpoint.url`";

/// Checks the restrictions that do not depend on the security protocol.
pub(super) fn check_client(properties: &mut Options, role: Role) -> Result<()> {
    check_placeholders(properties)?;
    check(properties, COMMON)?;
    check(properties, if role == Role::Consumer { CONSUMER } else { PRODUCER })
}

/// Takes the properties of `restrictions`, and fails if a list has an item that is not accepted. No error has a value.
pub(super) fn check(properties: &mut Options, restrictions: &[Restriction]) -> Result<()> {
    let original = properties.clone();
    for Restriction { names, accepted_values, remedy } in restrictions {
        let accepted_values: Vec<_> = accepted_values.split_whitespace().collect();
        let is_accepted = |item: &str| {
            item.trim().is_empty()
                || accepted_values.iter().any(|accepted| accepted.eq_ignore_ascii_case(remove_package(item)))
        };
        for name in properties.take_matching(names) {
            if original.get(&name).unwrap_or_default().split(',').all(is_accepted) {
                continue;
            }
            let name = properties.quote_name(&name);
            if accepted_values.is_empty() {
                fail!(Config, "{name} cannot be set: {remedy}");
            }
            fail!(Config, "{name} cannot be set to this value (accepted: {}): {remedy}", accepted_values.join(", "));
        }
    }
    Ok(())
}

/// Java replaces `${PROVIDER:...}` in any value. Here the placeholder itself would be used, for example as a password.
fn check_placeholders(properties: &Options) -> Result<()> {
    let Some(providers) = properties.get("config.providers") else { return Ok(()) };
    for provider in providers.split(',') {
        let placeholder = format!("${{{}:", provider.trim());
        let has_placeholder = |name: &&str| properties.get(name).is_some_and(|value| value.contains(&placeholder));
        if let Some(name) = properties.names().find(has_placeholder) {
            fail!(
                Config,
                "{} has a placeholder of `kafka.config.providers`, which colstream does not resolve; set the value itself",
                properties.quote_name(name)
            );
        }
    }
    Ok(())
}
