//! The token source and the extensions of OAUTHBEARER.

use std::{collections::BTreeMap, time::SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use colstream_transport::{OAuthConfig, TlsConfig, TokenSource};

use super::{
    Options,
    jaas::Settings,
    restrictions, take_tls,
    tls::take_trust_store,
    values::{assign, take_boolean, take_string},
};
use crate::{Result, Sasl, error::fail};

pub(super) const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";

pub(super) fn take_oauth_bearer(properties: &mut Options, settings: &Settings, tls: &TlsConfig) -> Result<Sasl> {
    restrictions::check(properties, restrictions::OAUTH)?;
    let native_settings = take_pairs(properties, "sasl.oauthbearer.config", ' ')?;
    let mut extensions = take_pairs(properties, "sasl.oauthbearer.extensions", ',')?;
    extensions.extend(select_prefixed(&native_settings, "extension_"));
    extensions.extend(select_prefixed(settings, "extension_"));
    extensions.extend(select_prefixed(settings, "unsecuredLoginExtension_"));
    let tokens = if let Some(url) = take_string(properties, TOKEN_URL) {
        match url.trim().strip_prefix("file:") {
            Some(path) => TokenSource::File(path.trim_start_matches("//").into()),
            None => take_client_credentials(properties, url.trim(), settings, tls)?.into(),
        }
    } else {
        let is_enabled = take_boolean(properties, "enable.sasl.oauthbearer.unsecure.jwt")? == Some(true);
        let mut claims: Settings = select_prefixed(settings, "unsecuredLoginStringClaim_").collect();
        if is_enabled {
            claims.extend(parse_native_claims(&native_settings));
        }
        if claims.is_empty() || settings.contains_key("clientSecret") {
            fail!(Config, "OAUTHBEARER requires `kafka.{TOKEN_URL}`");
        }
        TokenSource::Static(build_unsigned_token(claims).into())
    };
    Ok(Sasl::OAuthBearer { tokens, extensions: extensions.into_iter().collect() })
}

fn take_client_credentials(
    properties: &mut Options,
    url: &str,
    settings: &Settings,
    broker_tls: &TlsConfig,
) -> Result<OAuthConfig> {
    let mut take_setting =
        |names, setting_name: &str| take_string(properties, names).or_else(|| settings.get(setting_name).cloned());
    let id = take_setting("sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.id", "clientId");
    let secret = take_setting(
        "sasl.oauthbearer.client.credentials.client.secret sasl.oauthbearer.client.secret",
        "clientSecret",
    );
    let scope = take_setting("sasl.oauthbearer.scope", "scope");
    let Some((id, secret)) = id.zip(secret) else {
        fail!(
            Config,
            "`kafka.{TOKEN_URL}` requires `clientId` and `clientSecret` in `kafka.sasl.jaas.config`, or `kafka.sasl.oauthbearer.client.id` and `kafka.sasl.oauthbearer.client.secret`"
        );
    };
    let mut oauth = OAuthConfig::new(url, id, secret).with_tls(take_endpoint_tls(properties, settings, broker_tls)?);
    oauth.scope = scope;
    assign(&mut oauth.encodes_credentials, take_boolean(properties, "sasl.oauthbearer.header.urlencode")?);
    Ok(oauth)
}

/// The token endpoint's TLS is configured by the login module's `ssl.*` settings, or by librdkafka's `https.ca.*`.
fn take_endpoint_tls(properties: &mut Options, settings: &Settings, broker_tls: &TlsConfig) -> Result<TlsConfig> {
    let mut module_properties = Options::from_properties("kafka.sasl.jaas.config: ", settings.clone());
    module_properties.retain(|name| name.starts_with("ssl."));
    let mut tls = if module_properties.is_empty() {
        broker_tls.derive_for_identity_provider()
    } else {
        take_tls(&mut module_properties)?
    };
    module_properties.finish()?;
    let mut trusted = TlsConfig::default();
    take_trust_store(properties, "https.ca.location", "https.ca.pem", &mut trusted)?;
    if trusted.trust_store.is_some() {
        tls.trust_store = trusted.trust_store;
        tls.includes_system_roots = trusted.includes_system_roots;
    }
    Ok(tls)
}

/// Takes one of librdkafka's lists of `name=value`.
fn take_pairs(properties: &mut Options, name: &'static str, separator: char) -> Result<Settings> {
    let list = properties.take(name).unwrap_or_default();
    let mut pairs = BTreeMap::new();
    for pair in list.split(separator).map(str::trim).filter(|pair| !pair.is_empty()) {
        let Some((key, value)) = pair.split_once('=') else {
            fail!(Config, "{} must be `name=value` pairs separated by `{separator}`", properties.quote_name(name));
        };
        pairs.insert(key.to_owned(), value.to_owned());
    }
    Ok(pairs)
}

fn select_prefixed(settings: &Settings, prefix: &'static str) -> impl Iterator<Item = (String, String)> {
    settings.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value.clone())))
}

/// Returns the claims that librdkafka's `sasl.oauthbearer.config` specifies for an unsigned token.
fn parse_native_claims(settings: &Settings) -> Settings {
    let mut claims = Settings::new();
    for (setting_name, default_claim) in [("principal", "sub"), ("scope", "scope")] {
        if let Some(value) = settings.get(setting_name) {
            let claim = settings.get(&format!("{setting_name}ClaimName")).map_or(default_claim, String::as_str);
            // A JWT separates scopes with spaces.
            let value = if setting_name == "scope" { value.replace(',', " ") } else { value.clone() };
            claims.insert(claim.to_owned(), value);
        }
    }
    claims
}

/// Builds the unsigned JWT that both clients use for development.
fn build_unsigned_token(claims: Settings) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut claims: serde_json::Map<_, _> = claims.into_iter().map(|(name, value)| (name, value.into())).collect();
    claims.insert("iat".to_owned(), now.into());
    claims.insert("exp".to_owned(), (now + 365 * 86_400).into());
    let header = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
    let payload = BASE64_URL_SAFE_NO_PAD.encode(serde_json::Value::from(claims).to_string());
    format!("{header}.{payload}.")
}
