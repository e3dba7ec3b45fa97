//! Parses the Java client's TLS fields and authentication plugins. No error quotes `authParams`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_engine::{Error, ErrorKind, Result, bail};
use colstream_pulsar::{AdminConfig, Authentication, Config};
use colstream_schema::Options;
use colstream_transport::{KeyStore, OAuthConfig, TlsConfig};
use percent_encoding::percent_decode_str;

use super::{convert_error, options::ignore_java_options};
use crate::setup::Setup;

#[derive(Clone, Copy)]
enum Plugin {
    Disabled,
    Token,
    OAuth2,
    Basic,
    Tls,
    KeyStoreTls,
}

const PLUGINS: [(&str, Plugin); 6] = [
    ("AuthenticationToken", Plugin::Token),
    ("AuthenticationOAuth2", Plugin::OAuth2),
    ("AuthenticationTls", Plugin::Tls),
    ("AuthenticationKeyStoreTls", Plugin::KeyStoreTls),
    ("AuthenticationBasic", Plugin::Basic),
    ("AuthenticationDisabled", Plugin::Disabled),
];

/// The value of `authParams`.
struct Parameters {
    option_name: String,
    values: BTreeMap<String, String>,
}

/// Returns the typed TLS and authentication settings, overridden by those in `properties`.
pub(super) fn take_security(
    properties: &mut Options,
    typed_tls: Option<&TlsConfig>,
    typed_authentication: &Authentication,
) -> Result<(TlsConfig, Authentication)> {
    let mut tls = take_tls(properties, typed_tls.cloned().unwrap_or_default())?;
    let password = properties.take_non_blank("tlsKeyStorePassword");
    let plugin = properties.take_choice("authPluginClassName", &PLUGINS)?;
    let plugin_option = properties.quote_name("authPluginClassName");
    let option_name = properties.quote_name("authParams");
    let authentication = match (plugin, properties.take_non_blank("authParams")) {
        (None, None) => typed_authentication.clone(),
        (Some(Plugin::Disabled), None) => Authentication::None,
        (Some(Plugin::Tls | Plugin::KeyStoreTls), None) if tls.key_store.is_some() => Authentication::Tls,
        (None | Some(Plugin::Disabled), Some(_)) => bail!(InvalidOption, "{option_name} requires {plugin_option}"),
        (_, None) => bail!(InvalidOption, "{plugin_option} requires {option_name}"),
        (Some(plugin), Some(value)) => {
            let parameters = Parameters { option_name, values: parse_parameters(&value) };
            match plugin {
                Plugin::Token => parse_token(value.trim(), &parameters)?,
                Plugin::OAuth2 => Authentication::from_oauth(parse_oauth(&parameters, &tls)?),
                Plugin::Basic => Authentication::from_password(parameters.get("userId")?, parameters.get("password")?),
                Plugin::Tls => {
                    let key = parameters.read_store("tlsKeyFile")?;
                    tls.key_store = Some(key.concat(&parameters.read_store("tlsCertFile")?));
                    Authentication::Tls
                }
                _ => {
                    let store = parameters.read_store("keyStorePath")?;
                    tls.key_store = set_password(Some(store), parameters.get("keyStorePassword").ok());
                    return Ok((tls, Authentication::Tls));
                }
            }
        }
    };
    tls.key_store = set_password(tls.key_store, password.as_deref());
    Ok((tls, authentication))
}

/// Takes `admin.url` and the security settings in `admin`, which default to the `client` properties.
pub(super) fn take_admin_config(
    admin: &mut Options,
    client: Options,
    setup: &mut Setup,
    broker_config: &Config,
) -> Result<Option<AdminConfig>> {
    let requires_tls = admin.take_flag("useTls")?;
    let has_tls_options = admin.names().any(|name| name.starts_with("tls"));
    // The authentication settings are inherited together or not at all.
    let inherits_authentication =
        setup.pulsar.admin_authentication.is_none() && !admin.names().any(|name| name.starts_with("auth"));
    for (name, value) in client {
        if (name.starts_with("tls") || (name.starts_with("auth") && inherits_authentication)) && !admin.has(&name) {
            admin.set(name, value);
        }
    }
    let typed_authentication = match &setup.pulsar.admin_authentication {
        Some(authentication) => authentication,
        None if inherits_authentication => &setup.pulsar.authentication,
        None => &Authentication::None,
    };
    let (tls, authentication) = take_security(admin, setup.tls.as_ref(), typed_authentication)?;
    let Some(url) = setup.options.take("admin.url").or(setup.pulsar.admin_url.take()) else { return Ok(None) };
    let mut config = AdminConfig::new(&url).map_err(|error| convert_error(error).with_context("`admin.url`"))?;
    if !config.is_encrypted() {
        let uses_certificate = !inherits_authentication && matches!(authentication, Authentication::Tls);
        if requires_tls || uses_certificate || (has_tls_options && tls.is_configured()) {
            bail!(
                InvalidOption,
                "`pulsar.admin.*` has TLS options, but `admin.url` is plaintext; use `https://`, or remove them"
            );
        }
        if broker_config.tls.is_some() && inherits_authentication && authentication.sends_secret() {
            bail!(
                InvalidOption,
                "the client's credentials would be sent to `admin.url` in plaintext; use `https://`, or set `pulsar.admin.authPluginClassName` and `pulsar.admin.authParams`"
            );
        }
    }
    config.tls = tls;
    config.authentication = authentication;
    Ok(Some(config))
}

fn take_tls(properties: &mut Options, mut tls: TlsConfig) -> Result<TlsConfig> {
    let mut take_store = |name| match properties.take_non_blank(name) {
        Some(path) => read_store(&properties.quote_name(name), &path).map(Some),
        None => Ok(None),
    };
    let trust_store = take_store("tlsTrustCertsFilePath")?.or(take_store("tlsTrustStorePath")?).or(tls.trust_store);
    let pem_files = match (take_store("tlsKeyFilePath")?, take_store("tlsCertificateFilePath")?) {
        (Some(key), Some(certificate)) => Some(key.concat(&certificate)),
        (key, certificate) => key.or(certificate),
    };
    tls.key_store = pem_files.or(take_store("tlsKeyStorePath")?).or(tls.key_store);
    tls.trust_store = set_password(trust_store, properties.take_non_blank("tlsTrustStorePassword").as_deref());
    // The type of a store is detected from its content.
    for name in ["useKeyStoreTls", "tlsTrustStoreType", "tlsKeyStoreType"] {
        properties.take(name);
    }
    ignore_java_options(properties, "sslProvider autoCertRefreshSeconds");
    if let Some(list) = properties.take_non_blank("tlsProtocols") {
        tls.policy.restrict_to_protocols(&properties.quote_name("tlsProtocols"), &list).map_err(to_option_error)?;
    }
    if let Some(list) = properties.take_non_blank("tlsCiphers") {
        tls.policy.restrict_to_ciphers(&properties.quote_name("tlsCiphers"), &list).map_err(to_option_error)?;
    }
    tls.verifies_hostname = properties.take_flag_or("tlsHostnameVerificationEnable", tls.verifies_hostname)?;
    tls.verifies_certificate = !properties.take_flag_or("tlsAllowInsecureConnection", !tls.verifies_certificate)?;
    Ok(tls)
}

fn parse_token(value: &str, parameters: &Parameters) -> Result<Authentication> {
    Ok(match value.strip_prefix("file:") {
        Some(path) => Authentication::from_token_file(
            &*percent_decode_str(path.strip_prefix("//").unwrap_or(path)).decode_utf8_lossy(),
        ),
        None if value.starts_with('{') => Authentication::from_token(parameters.get("token")?),
        None => Authentication::from_token(value.strip_prefix("token:").unwrap_or(value)),
    })
}

fn parse_oauth(parameters: &Parameters, broker_tls: &TlsConfig) -> Result<OAuthConfig> {
    let key = read_key_file(parameters.get("privateKey")?).unwrap_or_default();
    let (Some(client_id), Some(client_secret)) = (key.get("client_id"), key.get("client_secret")) else {
        bail!(
            InvalidOption,
            "{}: `privateKey` must be a `file:` or `data:` URL of JSON with `client_id` and `client_secret`",
            parameters.option_name
        );
    };
    let issuer_url =
        parameters.get("issuerUrl").or_else(|error| key.get("issuer_url").map(String::as_str).ok_or(error))?;
    let mut config = OAuthConfig::from_issuer(issuer_url, client_id, client_secret);
    config.scope = parameters.values.get("scope").cloned();
    config.audience = parameters.values.get("audience").cloned();
    if parameters.values.contains_key("trustCertsFilePath") {
        let mut tls = TlsConfig::default().with_trust_store(parameters.read_store("trustCertsFilePath")?);
        tls.policy = broker_tls.policy.clone();
        config.tls = Some(tls);
    }
    Ok(config)
}

impl Parameters {
    fn get(&self, name: &str) -> Result<&str> {
        let create_error =
            || Error::new(ErrorKind::InvalidOption, format_args!("{} requires `{name}`", self.option_name));
        self.values.get(name).map(String::as_str).ok_or_else(create_error)
    }

    fn read_store(&self, name: &str) -> Result<KeyStore> {
        read_store(&self.option_name, self.get(name)?)
    }
}

fn read_store(option_name: &str, path: &str) -> Result<KeyStore> {
    let store = KeyStore::from_file(path).map_err(|error| to_option_error(error).with_context(option_name))?;
    Ok(store.with_name(option_name))
}

fn to_option_error(source: colstream_transport::Error) -> Error {
    Error::from_source(ErrorKind::InvalidOption, source)
}

fn set_password(store: Option<KeyStore>, password: Option<&str>) -> Option<KeyStore> {
    match password {
        Some(password) => Some(store?.with_password(password)),
        None => store,
    }
}

/// Parses a JSON object, or `name:value,name:value`.
fn parse_parameters(input: &str) -> BTreeMap<String, String> {
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, serde_json::Value>>(input) {
        return members.into_iter().filter_map(|(name, value)| Some((name, value.as_str()?.to_owned()))).collect();
    }
    let pairs = input.split(',').filter_map(|pair| pair.split_once(':'));
    pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect()
}

fn read_key_file(url: &str) -> Option<BTreeMap<String, String>> {
    let bytes = match url.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
        Some((media_type, data)) if media_type.ends_with(";base64") => BASE64_STANDARD.decode(data).ok()?,
        Some((_, data)) => percent_decode_str(data).collect(),
        None => std::fs::read(url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(url)).ok()?,
    };
    Some(parse_parameters(str::from_utf8(&bytes).ok()?))
}
