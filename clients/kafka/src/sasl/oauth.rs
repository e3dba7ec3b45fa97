//! OAUTHBEARER (RFC 7628).

use std::{fmt::Write, sync::Arc};

use colstream_transport::{self as transport, Cancellation, TlsConfig, TokenProvider, TokenSource};

use super::{
    run_blocking,
    session::{Session, build_denial},
};
use crate::{Error, Result, error::fail};

const SEPARATOR: &str = "\x01";

pub(super) struct OAuthClient {
    tokens: Arc<TokenProvider>,
    /// The extensions, each with its separator.
    extensions: String,
    /// Dropping it cancels a token request that is in progress.
    lifetime_guard: Arc<()>,
}

impl OAuthClient {
    pub(super) fn new(tokens: &TokenSource, extensions: &[(String, String)], tls: Option<&TlsConfig>) -> Result<Self> {
        Ok(Self {
            tokens: TokenProvider::new(tokens.clone(), tls.unwrap_or(&TlsConfig::default()))?.into(),
            extensions: format_extensions(extensions)?,
            lifetime_guard: Arc::default(),
        })
    }

    pub(super) async fn authenticate(&self, session: &mut Session<'_>) -> Result<()> {
        let tokens = self.tokens.clone();
        let guard = Arc::downgrade(&self.lifetime_guard);
        let cancellation = Cancellation::from_fn(move || guard.strong_count() == 0);
        match run_blocking(move || tokens.get_token(&cancellation)).await? {
            Ok(token) => send_token(session, token.expose(), &self.extensions).await,
            Err(error) if error.kind() == transport::ErrorKind::Denied => Err(build_denial(&error).with_source(error)),
            Err(error) => Err(Error::from(error).with_context("cannot get an OAuth token")),
        }
    }
}

pub(super) async fn send_token(session: &mut Session<'_>, token: &str, extensions: &str) -> Result<()> {
    if token.is_empty() {
        // Another process may be rewriting the file that contains the token.
        fail!(Connection, "the OAuth token is empty");
    }
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        fail!(Config, "the OAuth token contains a character that is not printable ASCII");
    }
    let challenge =
        session.exchange(format!("n,,{SEPARATOR}auth=Bearer {token}{SEPARATOR}{extensions}{SEPARATOR}")).await?;
    if challenge.is_empty() {
        return Ok(());
    }
    // A challenge is an error report. The broker responds to its acknowledgement with an error that repeats it.
    _ = session.exchange(SEPARATOR).await;
    Err(build_denial(format_args!("the broker rejected the token: {:.1000}", String::from_utf8_lossy(&challenge))))
}

fn format_extensions(extensions: &[(String, String)]) -> Result<String> {
    let mut output = String::new();
    for (name, value) in extensions {
        if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            fail!(Config, "the SASL extension name `{name}` is invalid; expected only ASCII letters, and not `auth`");
        }
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\r\n".contains(&byte)) {
            fail!(Config, "the value of the SASL extension `{name}` must be printable ASCII, and not empty");
        }
        _ = write!(output, "{name}={value}{SEPARATOR}");
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::format_extensions;

    #[test]
    fn extensions_are_validated() {
        let format = |name: &str, value: &str| format_extensions(&[(name.to_owned(), value.to_owned())]);
        assert_eq!(format("logicalCluster", "lkc-1 a=b").unwrap(), "logicalCluster=lkc-1 a=b\x01");
        for (name, value) in [("auth", "a"), ("", "a"), ("pool_id", "a"), ("a", ""), ("a", "b\x01c=d"), ("a", "é")] {
            assert!(format(name, value).is_err(), "{name}={value}");
        }
    }
}
