//! The security protocol, and the guards against settings that it would not use.

use colstream_transport::TlsConfig;

use super::{
    Options,
    oauth::TOKEN_URL,
    sasl::take_sasl,
    take_tls,
    values::{is_set, take_boolean},
};
use crate::{ClientConfig, Result, error::fail};

const CIPHER_SUITES: &str = "ssl.cipher.suites";
const SASL_CREDENTIALS: [&str; 6] = [
    "sasl.jaas.config",
    "sasl.username",
    "sasl.password",
    "sasl.kerberos.keytab",
    "sasl.oauthbearer.config",
    TOKEN_URL,
];

#[derive(Clone, Copy)]
struct Protocol {
    has_sasl: bool,
    has_tls: bool,
}

const PROTOCOLS: [(&str, Protocol); 4] = [
    ("PLAINTEXT", Protocol { has_sasl: false, has_tls: false }),
    ("SSL", Protocol { has_sasl: false, has_tls: true }),
    ("SASL_PLAINTEXT", Protocol { has_sasl: true, has_tls: false }),
    ("SASL_SSL", Protocol { has_sasl: true, has_tls: true }),
];

/// Sets `config.tls` and `config.sasl`. One that is already set must not also have properties.
pub(super) fn take_security(properties: &mut Options, config: &mut ClientConfig) -> Result<()> {
    let protocol = take_protocol(properties, config)?;
    let tls = take_broker_tls(properties)?;
    // The TLS properties also apply to the token endpoint.
    let has_https_token_url =
        protocol.has_sasl && properties.get(TOKEN_URL).is_some_and(|url| url.trim().starts_with("https:"));
    if tls.is_configured() && !protocol.has_tls && !has_https_token_url {
        fail!(
            Config,
            "`kafka.ssl.*` options are set, but `kafka.security.protocol` is a plaintext protocol; use SSL or SASL_SSL, or remove them"
        );
    }
    if protocol.has_sasl {
        if config.sasl.is_none() {
            config.sasl = Some(take_sasl(properties, config.tls.as_ref().unwrap_or(&tls))?);
        }
    } else if let Some(name) = SASL_CREDENTIALS.into_iter().find(|name| is_set(properties, name)) {
        fail!(
            Config,
            "{} is set, but `kafka.security.protocol` does not use SASL; use SASL_SSL, or remove it",
            properties.quote_name(name)
        );
    }
    let verifies_certificate = take_boolean(properties, "enable.ssl.certificate.verification")?;
    if protocol.has_tls {
        let tls = config.tls.get_or_insert(tls);
        tls.verifies_certificate = verifies_certificate.unwrap_or(tls.verifies_certificate);
    }
    Ok(())
}

fn take_protocol(properties: &mut Options, config: &ClientConfig) -> Result<Protocol> {
    let typed = Protocol { has_sasl: config.sasl.is_some(), has_tls: config.tls.is_some() };
    let protocol = properties.take_choice("security.protocol", &PROTOCOLS)?;
    for (prefix, is_typed, method) in [("sasl.", typed.has_sasl, "with_sasl"), ("ssl.", typed.has_tls, "with_tls")] {
        let Some(name) = properties.names().find(|name| name.starts_with(prefix)) else { continue };
        let name = properties.quote_name(name);
        if is_typed {
            fail!(Config, "{name} and `{method}` are both set; use only one");
        }
        // Otherwise a forgotten protocol would send data unencrypted.
        if protocol.is_none() {
            fail!(
                Config,
                "{name} is set, and `kafka.security.protocol` is not; set it to SSL, SASL_SSL or SASL_PLAINTEXT"
            );
        }
    }
    let protocol = protocol.unwrap_or(typed);
    if (typed.has_sasl && !protocol.has_sasl) || (typed.has_tls && !protocol.has_tls) {
        fail!(Config, "`kafka.security.protocol` would disable the settings of `with_tls` or `with_sasl`; remove it");
    }
    Ok(protocol)
}

/// `ssl.cipher.suites` is a list of IANA names in Java, and an expression in OpenSSL's syntax in librdkafka.
fn take_broker_tls(properties: &mut Options) -> Result<TlsConfig> {
    let list = properties.get(CIPHER_SUITES).unwrap_or_default().trim().to_uppercase();
    let has_iana_names = list.starts_with("TLS_") || list.starts_with("SSL_");
    let openssl_ciphers = if has_iana_names { None } else { properties.take_non_blank(CIPHER_SUITES) };
    let mut tls = take_tls(properties)?;
    if let Some(list) = openssl_ciphers {
        tls.policy.restrict_to_openssl_ciphers(&properties.quote_name(CIPHER_SUITES), list.trim())?;
    }
    Ok(tls)
}
