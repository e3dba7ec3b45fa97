//! SASL mechanisms and their credentials.

use std::path::PathBuf;

use colstream_transport::{AwsIamConfig, Secret, TokenSource};

/// A SASL mechanism with its credentials.
///
/// ```
/// use colstream_kafka::{Sasl, transport::OAuthConfig};
///
/// let scram = Sasl::scram_sha_512("alice", "secret");
/// let oauth = Sasl::oauth_bearer(OAuthConfig::new("https://login.example/token", "app", "secret"));
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Sasl {
    /// PLAIN, which sends the password unencrypted unless the connection uses TLS.
    Plain {
        /// The user name.
        username: String,
        /// The password.
        password: Secret,
    },
    /// SCRAM-SHA-256.
    ScramSha256 {
        /// The user name.
        username: String,
        /// The password.
        password: Secret,
    },
    /// SCRAM-SHA-512.
    ScramSha512 {
        /// The user name.
        username: String,
        /// The password.
        password: Secret,
    },
    /// SCRAM with a delegation token.
    DelegationToken {
        /// The hash function, which selects the mechanism.
        hash: ScramHash,
        /// The id of the token.
        token_id: String,
        /// The HMAC of the token, in base64.
        hmac: Secret,
    },
    /// OAUTHBEARER.
    OAuthBearer {
        /// The source of tokens.
        tokens: TokenSource,
        /// The names and values of SASL extensions, such as Confluent Cloud's `logicalCluster`.
        extensions: Vec<(String, String)>,
    },
    /// GSSAPI, which needs the feature `gssapi`.
    Kerberos(KerberosConfig),
    /// Amazon MSK's IAM authentication, with the mechanism `AWS_MSK_IAM`.
    AwsMskIam(AwsIamConfig),
    /// Amazon MSK's IAM authentication, with the mechanism OAUTHBEARER.
    AwsOAuthBearer(AwsIamConfig),
}

/// The hash function of a SCRAM mechanism.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScramHash {
    /// SCRAM-SHA-256.
    Sha256,
    /// SCRAM-SHA-512.
    Sha512,
}

/// The settings of Kerberos authentication. The default uses the system's default ticket cache.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct KerberosConfig {
    /// The client's principal.
    pub principal: Option<String>,
    /// The keytab with which `kinit` is run if the default ticket cache has no valid ticket of the principal.
    pub keytab: Option<PathBuf>,
    /// The service name of the brokers' principal. The default is `kafka`.
    pub service_name: Option<String>,
}

impl Sasl {
    /// Returns PLAIN credentials.
    pub fn plain(username: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::Plain { username: username.into(), password: password.into() }
    }

    /// Returns SCRAM-SHA-256 credentials.
    pub fn scram_sha_256(username: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::ScramSha256 { username: username.into(), password: password.into() }
    }

    /// Returns SCRAM-SHA-512 credentials.
    pub fn scram_sha_512(username: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::ScramSha512 { username: username.into(), password: password.into() }
    }

    /// Returns OAUTHBEARER credentials with no extensions.
    pub fn oauth_bearer(tokens: impl Into<TokenSource>) -> Self {
        Self::OAuthBearer { tokens: tokens.into(), extensions: Vec::new() }
    }

    /// Returns Kerberos credentials from a keytab.
    pub fn kerberos(principal: impl Into<String>, keytab: impl Into<PathBuf>) -> Self {
        Self::Kerberos(KerberosConfig {
            principal: Some(principal.into()),
            keytab: Some(keytab.into()),
            service_name: None,
        })
    }

    /// Returns Kafka's name of the mechanism.
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain { .. } => "PLAIN",
            Self::ScramSha256 { .. } | Self::DelegationToken { hash: ScramHash::Sha256, .. } => "SCRAM-SHA-256",
            Self::ScramSha512 { .. } | Self::DelegationToken { hash: ScramHash::Sha512, .. } => "SCRAM-SHA-512",
            Self::OAuthBearer { .. } | Self::AwsOAuthBearer(_) => "OAUTHBEARER",
            Self::AwsMskIam(_) => "AWS_MSK_IAM",
            Self::Kerberos(_) => "GSSAPI",
        }
    }

    /// Returns the user name and the password, for PLAIN and SCRAM.
    pub fn user_credentials(&self) -> Option<(&str, &Secret)> {
        match self {
            Self::Plain { username, password }
            | Self::ScramSha256 { username, password }
            | Self::ScramSha512 { username, password } => Some((username, password)),
            Self::DelegationToken { token_id, hmac, .. } => Some((token_id, hmac)),
            Self::OAuthBearer { .. } | Self::Kerberos(_) | Self::AwsMskIam(_) | Self::AwsOAuthBearer(_) => None,
        }
    }
}
