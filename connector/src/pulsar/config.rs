//! The typed Pulsar configuration, and its builder methods.

use colstream_pulsar::Authentication;

use crate::Builder;

/// The Pulsar settings from typed setters. An option string that is set later overrides each of them.
#[derive(Debug, Clone, Default)]
pub(crate) struct PulsarConfig {
    pub(super) authentication: Authentication,
    pub(super) admin_url: Option<String>,
    pub(super) admin_authentication: Option<Authentication>,
}

impl PulsarConfig {
    /// Returns the name of a builder method that has set one of the fields.
    pub(crate) fn find_used_setter(&self) -> Option<&'static str> {
        match self {
            Self { admin_url: Some(_), .. } => Some("with_admin_url"),
            Self { admin_authentication: Some(_), .. } => Some("with_admin_authentication"),
            Self { authentication: Authentication::None, .. } => None,
            _ => Some("with_authentication"),
        }
    }
}

impl<T> Builder<T> {
    /// Sets how the client authenticates to Pulsar: `pulsar.client.authPluginClassName` and `pulsar.client.authParams`.
    ///
    /// ```
    /// use colstream::{PulsarAuthentication, Source};
    ///
    /// let source = Source::builder("pulsar+ssl://localhost:6651")
    ///     .with_topic("orders")
    ///     .with_authentication(PulsarAuthentication::from_token_file("token.jwt"))
    ///     .open()?;
    /// # Ok::<(), colstream::Error>(())
    /// ```
    pub fn with_authentication(mut self, authentication: Authentication) -> Self {
        self.setup.options.retain(|name| !name.starts_with("pulsar.client.auth"));
        self.setup.pulsar.authentication = authentication;
        self
    }

    /// Sets `admin.url`, the URL of Pulsar's admin API.
    pub fn with_admin_url(self, url: &str) -> Self {
        self.replace_option("admin.url", |setup| setup.pulsar.admin_url = Some(url.to_owned()))
    }

    /// Sets how the client authenticates to Pulsar's admin API. The default is the authentication for the brokers.
    pub fn with_admin_authentication(mut self, authentication: Authentication) -> Self {
        self.setup.options.retain(|name| !name.starts_with("pulsar.admin.auth"));
        self.setup.pulsar.admin_authentication = Some(authentication);
        self
    }
}
