//! SASL authentication.

mod aws;
mod config;
#[cfg(feature = "gssapi")]
mod kerberos;
mod oauth;
mod scram;
mod session;

use std::sync::Arc;

use colstream_transport::Secret;
pub use colstream_transport::{AwsCredentials, AwsIamConfig};
pub use config::{KerberosConfig, Sasl, ScramHash};
use tokio::time::Instant;

use self::{aws::MskSigner, oauth::OAuthClient, scram::ScramClient, session::Session};
use crate::{ClientConfig, Error, ErrorKind, Result, error::fail, net::Connection};

/// Runs the SASL exchange of the configured mechanism. All connections of a client share it.
pub(crate) struct Authenticator {
    name: &'static str,
    mechanism: Mechanism,
}

enum Mechanism {
    /// It contains the only message.
    Plain(Secret),
    Scram(Arc<ScramClient>),
    OAuthBearer(OAuthClient),
    AwsMskIam(MskSigner),
    AwsOAuthBearer(MskSigner),
    #[cfg(feature = "gssapi")]
    Kerberos(KerberosConfig),
}

impl Authenticator {
    /// Validates the credentials, and returns `None` without SASL.
    pub(crate) fn new(config: &ClientConfig) -> Result<Option<Self>> {
        let Some(sasl) = &config.sasl else { return Ok(None) };
        let name = sasl.mechanism();
        if let Some((username, password)) = sasl.user_credentials()
            && [username, password.expose()].iter().any(|value| value.is_empty() || value.contains('\0'))
        {
            fail!(Config, "the user name and the password for {name} must not be empty or contain a NUL character");
        }
        let mechanism = match sasl {
            Sasl::Plain { username, password } => {
                Mechanism::Plain(format!("\0{username}\0{}", password.expose()).into())
            }
            Sasl::ScramSha256 { username, password } => {
                Mechanism::Scram(ScramClient::new(ScramHash::Sha256, username, password).into())
            }
            Sasl::ScramSha512 { username, password } => {
                Mechanism::Scram(ScramClient::new(ScramHash::Sha512, username, password).into())
            }
            Sasl::DelegationToken { hash, token_id, hmac } => {
                Mechanism::Scram(ScramClient::from_delegation_token(*hash, token_id, hmac).into())
            }
            Sasl::OAuthBearer { tokens, extensions } => {
                Mechanism::OAuthBearer(OAuthClient::new(tokens, extensions, config.tls.as_ref())?)
            }
            Sasl::AwsMskIam(aws) => Mechanism::AwsMskIam(MskSigner::new(aws)?),
            Sasl::AwsOAuthBearer(aws) => Mechanism::AwsOAuthBearer(MskSigner::new(aws)?),
            #[cfg(feature = "gssapi")]
            Sasl::Kerberos(kerberos) => Mechanism::Kerberos(kerberos.clone()),
            #[cfg(not(feature = "gssapi"))]
            Sasl::Kerberos(_) => fail!(Config, "the SASL mechanism GSSAPI requires a build with the feature `gssapi`"),
        };
        Ok(Some(Self { name, mechanism }))
    }

    /// Starts or renews the session of `connection`, and returns the time from which it must be renewed.
    pub(crate) async fn authenticate(&self, connection: &mut Connection) -> Result<Option<Instant>> {
        let host = connection.host().to_owned();
        let mut session = Session::start(connection, self.name).await?;
        match &self.mechanism {
            Mechanism::Plain(message) => {
                session.exchange(message.expose().to_owned()).await?;
            }
            Mechanism::Scram(client) => client.authenticate(&mut session).await?,
            Mechanism::OAuthBearer(client) => client.authenticate(&mut session).await?,
            Mechanism::AwsMskIam(signer) => {
                let payload = signer.create_payload(&host).await?;
                session.exchange(payload).await?;
            }
            Mechanism::AwsOAuthBearer(signer) => {
                let token = signer.create_token(&host).await?;
                oauth::send_token(&mut session, &token, "").await?;
            }
            #[cfg(feature = "gssapi")]
            Mechanism::Kerberos(config) => kerberos::authenticate(config, host, &mut session).await?,
        }
        Ok(session.renewal_time)
    }
}

/// Runs `call` outside the threads that serve sockets.
async fn run_blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let result = tokio::task::spawn_blocking(call).await;
    result.map_err(|error| Error::new(ErrorKind::Cancelled, format_args!("authentication was interrupted: {error}")))
}
