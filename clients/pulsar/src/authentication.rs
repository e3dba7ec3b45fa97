//! Authentication methods, for the binary protocol and the admin API.

use colstream_transport::{
    Cancellation, OAuthConfig, Secret, TlsConfig, TokenProvider, TokenSource, format_basic_authorization,
};

use crate::{Error, ErrorKind, Result, wire::commands::AuthData};

/// How a client authenticates to Pulsar. `Debug` redacts the credentials.
///
/// ```
/// use colstream_pulsar::{Authentication, transport::OAuthConfig};
///
/// let token = Authentication::from_token("eyJhbGciOi...");
/// let oauth = OAuthConfig::from_issuer("https://localhost:8443", "app", "secret").with_audience("pulsar");
/// let oauth = Authentication::from_oauth(oauth);
/// ```
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Authentication {
    /// No authentication.
    #[default]
    None,
    /// A bearer token: Java's `AuthenticationToken` and `AuthenticationOAuth2`.
    Token(TokenSource),
    /// Java's `AuthenticationBasic`.
    Basic {
        /// The user name.
        username: String,
        /// The password.
        password: Secret,
    },
    /// The client certificate in the key store of the [`TlsConfig`]: Java's `AuthenticationTls`.
    Tls,
}

impl Authentication {
    /// Authenticates with a fixed token.
    pub fn from_token(token: impl Into<Secret>) -> Self {
        Self::Token(TokenSource::Static(token.into()))
    }

    /// Authenticates with the token in the file at `path`, which is read again for each connection and refresh.
    pub fn from_token_file(path: impl Into<std::path::PathBuf>) -> Self {
        Self::Token(TokenSource::File(path.into()))
    }

    /// Authenticates with tokens from an OAuth 2.0 server.
    pub fn from_oauth(config: OAuthConfig) -> Self {
        Self::Token(config.into())
    }

    /// Authenticates with a user name and a password.
    pub fn from_password(username: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::Basic { username: username.into(), password: password.into() }
    }

    /// Returns true if the method sends a token or a password to the server.
    pub fn sends_secret(&self) -> bool {
        matches!(self, Self::Token(_) | Self::Basic { .. })
    }
}

/// Produces the credentials of an [`Authentication`]. Its methods may block.
#[derive(Debug)]
pub(crate) enum Authenticator {
    None,
    Token(TokenProvider),
    /// `username:password`.
    Basic(Secret),
    Tls,
}

impl Authenticator {
    pub(crate) fn new(authentication: &Authentication, tls: &TlsConfig) -> Result<Self> {
        Ok(match authentication {
            Authentication::None => Self::None,
            Authentication::Token(source) => Self::Token(TokenProvider::new(source.clone(), tls)?),
            Authentication::Basic { username, password } => {
                Self::Basic(format!("{username}:{}", password.expose()).into())
            }
            Authentication::Tls if tls.key_store.is_some() => Self::Tls,
            Authentication::Tls => {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    "`Authentication::Tls` requires a client certificate; set one with `TlsConfig::with_key_store`",
                ));
            }
        })
    }

    /// Returns the credentials for the handshake or for an authentication challenge.
    pub(crate) fn get_auth_data(&self) -> Result<Option<AuthData>> {
        let (method, data) = match self {
            Self::None => return Ok(None),
            Self::Token(provider) => match provider.get_token(&Cancellation::default()).map_err(Error::from) {
                Ok(token) => ("token", token.expose().into()),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => return Err(error.with_kind(ErrorKind::Denied)),
            },
            Self::Basic(credentials) => ("basic", credentials.expose().into()),
            Self::Tls => ("tls", Vec::new()),
        };
        Ok(Some(AuthData { method: Some(method.to_owned()), data: Some(data) }))
    }

    /// Returns the value of the HTTP `Authorization` header.
    pub(crate) fn get_authorization(&self, cancellation: &Cancellation) -> Result<Option<Secret>> {
        Ok(match self {
            Self::Token(provider) => Some(format!("Bearer {}", provider.get_token(cancellation)?.expose()).into()),
            Self::Basic(credentials) => Some(format_basic_authorization(credentials.expose())),
            Self::None | Self::Tls => None,
        })
    }
}
