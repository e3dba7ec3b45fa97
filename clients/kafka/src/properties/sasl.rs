//! The SASL mechanism and its credentials, from the JAAS login module or from librdkafka's properties.

use colstream_transport::TlsConfig;

use super::{
    Options,
    jaas::{self, Settings},
    oauth::take_oauth_bearer,
    restrictions,
    values::{remove_package, take_keyword, take_string},
};
use crate::{AwsCredentials, AwsIamConfig, KerberosConfig, Result, Sasl, ScramHash, error::fail};

#[derive(Clone, Copy)]
enum Mechanism {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
    AwsMskIam,
    Kerberos,
}

const MECHANISMS: [(&str, Mechanism); 6] = [
    ("PLAIN", Mechanism::Plain),
    ("SCRAM-SHA-256", Mechanism::Scram(ScramHash::Sha256)),
    ("SCRAM-SHA-512", Mechanism::Scram(ScramHash::Sha512)),
    ("OAUTHBEARER", Mechanism::OAuthBearer),
    ("AWS_MSK_IAM", Mechanism::AwsMskIam),
    ("GSSAPI", Mechanism::Kerberos),
];
const LOGIN_MODULES: [&str; 5] =
    ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule", "IAMLoginModule", "Krb5LoginModule"];

/// `tls` is that of the brokers, from which a token endpoint's is derived.
pub(super) fn take_sasl(properties: &mut Options, tls: &TlsConfig) -> Result<Sasl> {
    let mechanism = take_keyword(properties, "sasl.mechanism sasl.mechanisms", &MECHANISMS)?;
    let has_aws_token_handler = ["sasl.login.callback.handler.class", "sasl.client.callback.handler.class"]
        .iter()
        .any(|name| properties.get(name).map(remove_package) == Some("IAMOAuthBearerLoginCallbackHandler"));
    restrictions::check(properties, restrictions::SASL)?;
    let settings = take_login_settings(properties)?;
    let is_delegation_token = settings.get("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    Ok(match mechanism.unwrap_or(Mechanism::Kerberos) {
        Mechanism::Scram(hash) => {
            let (username, password) = take_user_credentials(properties, &settings)?;
            match hash {
                _ if is_delegation_token => Sasl::DelegationToken { hash, token_id: username, hmac: password.into() },
                ScramHash::Sha256 => Sasl::scram_sha_256(username, password),
                ScramHash::Sha512 => Sasl::scram_sha_512(username, password),
            }
        }
        _ if is_delegation_token => fail!(
            Config,
            "`kafka.sasl.jaas.config` has `tokenauth=true`; set `kafka.sasl.mechanism` to SCRAM-SHA-256 or SCRAM-SHA-512"
        ),
        Mechanism::Plain => {
            let (username, password) = take_user_credentials(properties, &settings)?;
            Sasl::plain(username, password)
        }
        Mechanism::OAuthBearer if has_aws_token_handler => Sasl::AwsOAuthBearer(parse_aws_settings(&settings)?),
        Mechanism::OAuthBearer => take_oauth_bearer(properties, &settings, tls)?,
        Mechanism::AwsMskIam => Sasl::AwsMskIam(parse_aws_settings(&settings)?),
        Mechanism::Kerberos => Sasl::Kerberos(take_kerberos(properties, &settings)?),
    })
}

fn take_login_settings(properties: &mut Options) -> Result<Settings> {
    let Some(jaas_config) = properties.take_non_blank("sasl.jaas.config") else { return Ok(Settings::new()) };
    let module = jaas::parse(&jaas_config)?;
    if !LOGIN_MODULES.contains(&module.class_name.as_str()) {
        fail!(
            Config,
            "`kafka.sasl.jaas.config` has an unsupported login module; expected one of {}",
            LOGIN_MODULES.join(", ")
        );
    }
    Ok(module.settings)
}

fn take_user_credentials(properties: &mut Options, settings: &Settings) -> Result<(String, String)> {
    let username = take_string(properties, "sasl.username").or_else(|| settings.get("username").cloned());
    let password = take_string(properties, "sasl.password").or_else(|| settings.get("password").cloned());
    let Some(credentials) = username.zip(password) else {
        fail!(
            Config,
            "PLAIN and SCRAM require `username` and `password` in `kafka.sasl.jaas.config`, or `kafka.sasl.username` and `kafka.sasl.password`"
        );
    };
    Ok(credentials)
}

fn take_kerberos(properties: &mut Options, settings: &Settings) -> Result<KerberosConfig> {
    if !cfg!(feature = "gssapi") {
        fail!(
            Config,
            "`kafka.sasl.mechanism` is GSSAPI, the default, which requires a build with the feature `gssapi`; for other credentials, set the mechanism"
        );
    }
    // GSSAPI selects the cache only by this variable, and another cache may have the ticket of another principal.
    if let Some(cache) = settings.get("ticketCache")
        && !std::env::var("KRB5CCNAME")
            .is_ok_and(|name| name.trim_start_matches("FILE:") == cache.trim_start_matches("FILE:"))
    {
        fail!(
            Config,
            "`kafka.sasl.jaas.config` has `ticketCache`; set the environment variable `KRB5CCNAME` to that path"
        );
    }
    let mut take_setting = |name, setting_name: &str| {
        take_string(properties, name)
            .map(|value| value.trim().to_owned())
            .or_else(|| settings.get(setting_name).cloned())
    };
    Ok(KerberosConfig {
        principal: take_setting("sasl.kerberos.principal", "principal"),
        keytab: take_setting("sasl.kerberos.keytab", "keyTab").map(Into::into),
        service_name: take_setting("sasl.kerberos.service.name", "serviceName"),
    })
}

fn parse_aws_settings(settings: &Settings) -> Result<AwsIamConfig> {
    let get_setting = |name: &str| settings.get(name).filter(|value| !value.is_empty()).cloned();
    let session_token = get_setting("awsRoleSessionToken").map(Into::into);
    let credentials = match (get_setting("awsRoleAccessKeyId"), get_setting("awsRoleSecretAccessKey")) {
        (Some(access_key_id), Some(secret)) => {
            Some(AwsCredentials { access_key_id, secret_access_key: secret.into(), session_token })
        }
        (None, None) if session_token.is_none() => None,
        _ => fail!(
            Config,
            "`kafka.sasl.jaas.config` has incomplete AWS credentials; set both `awsRoleAccessKeyId` and `awsRoleSecretAccessKey`"
        ),
    };
    let mut config = AwsIamConfig::default();
    config.region = get_setting("awsRegion");
    config.profile = get_setting("awsProfileName");
    config.credentials = credentials;
    config.role_arn = get_setting("awsRoleArn");
    config.role_session_name = get_setting("awsRoleSessionName");
    config.role_external_id = get_setting("awsRoleExternalId");
    config.sts_region = get_setting("awsStsRegion");
    Ok(config)
}
