//! TLS configuration: trusted root certificates and the client certificate.

use std::sync::Arc;

use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{
    Error, ErrorKind, KeyStore, Result, TlsPolicy, TlsVersion,
    verifier::{Verifier, parse_certificate},
};

/// The TLS settings of a client. The default verifies the server against the system's root certificates.
///
/// ```no_run
/// use colstream_transport::{KeyStore, TlsConfig, TlsVersion};
///
/// let tls = TlsConfig::default()
///     .with_trust_store(KeyStore::from_file("ca.pem")?)
///     .with_key_store(KeyStore::from_file("client.p12")?.with_password("secret"))
///     .with_versions(&[TlsVersion::Tls13])?;
/// # Ok::<(), colstream_transport::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TlsConfig {
    /// The trusted root certificates. With `None`, the system's are trusted.
    pub trust_store: Option<KeyStore>,
    /// Whether the system's root certificates are trusted in addition to `trust_store`.
    pub includes_system_roots: bool,
    /// Certificate revocation lists, in PEM or DER. The issuer of the server's certificate must have an unexpired one.
    pub revocation_lists: Option<KeyStore>,
    /// The client certificate and its private key, for mutual TLS.
    pub key_store: Option<KeyStore>,
    /// Whether the server's certificate must match its hostname.
    pub verifies_hostname: bool,
    /// Whether the server's certificate is verified at all.
    pub verifies_certificate: bool,
    /// The allowed versions and cipher suites.
    pub policy: TlsPolicy,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self {
            trust_store: None,
            includes_system_roots: false,
            revocation_lists: None,
            key_store: None,
            verifies_hostname: true,
            verifies_certificate: true,
            policy: TlsPolicy::default(),
        }
    }
}

impl TlsConfig {
    /// Trusts the certificates in `store` instead of the system's root certificates.
    #[must_use]
    pub fn with_trust_store(mut self, store: KeyStore) -> Self {
        self.trust_store = Some(store);
        self
    }

    /// Authenticates with the certificate and the private key in `store`.
    #[must_use]
    pub fn with_key_store(mut self, store: KeyStore) -> Self {
        self.key_store = Some(store);
        self
    }

    /// Enables or disables hostname verification. The certificate chain is verified in both cases.
    #[must_use]
    pub fn with_hostname_verification(mut self, is_enabled: bool) -> Self {
        self.verifies_hostname = is_enabled;
        self
    }

    /// Allows only `versions`. Fails if no cipher suite remains.
    pub fn with_versions(mut self, versions: &[TlsVersion]) -> Result<Self> {
        self.policy.restrict("`TlsConfig::with_versions`", |cipher| versions.contains(&cipher.version))?;
        Ok(self)
    }

    /// Allows only the cipher suites with these IANA or OpenSSL `names`. Fails if no supported suite remains.
    pub fn with_cipher_suites(mut self, names: &[&str]) -> Result<Self> {
        self.policy
            .restrict("`TlsConfig::with_cipher_suites`", |cipher| names.iter().any(|name| cipher.has_name(name)))?;
        Ok(self)
    }

    /// Returns true if certificates, versions or cipher suites are set, which a plaintext connection would ignore.
    pub fn is_configured(&self) -> bool {
        self.trust_store.is_some()
            || self.revocation_lists.is_some()
            || self.key_store.is_some()
            || self.policy.is_restricted()
    }

    /// Returns an error if a store is malformed or its password is wrong.
    pub fn validate(&self) -> Result<()> {
        if let Some(store) = &self.trust_store {
            store.parse_certificates()?;
        }
        if let Some(store) = &self.key_store {
            store.parse_identity()?;
        }
        Ok(())
    }

    /// Builds the configuration for rustls.
    pub fn build_client_config(&self) -> Result<Arc<ClientConfig>> {
        let convert_error = |error| Error::from_source(ErrorKind::Config, "invalid TLS configuration", error);
        let provider = Arc::new(self.policy.build_provider());
        let verifier = Verifier::new(self, &provider)?;
        let mut versions = vec![&rustls::version::TLS13, &rustls::version::TLS12];
        versions.retain(|version| provider.cipher_suites.iter().any(|suite| suite.version() == *version));
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(convert_error)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some(store) = &self.key_store else { return Ok(Arc::new(builder.with_no_client_auth())) };
        let resolver = SingleCertAndKey::from(load_certified_key(store, &provider)?);
        Ok(Arc::new(builder.with_client_cert_resolver(Arc::new(resolver))))
    }

    /// Returns the settings for this service's OAuth server: the same policy, no client certificate, and the system's root
    /// certificates in addition, since an OAuth server often has a public certificate while the service has a private one.
    #[must_use]
    pub fn derive_for_identity_provider(&self) -> Self {
        Self {
            trust_store: self.trust_store.clone(),
            includes_system_roots: true,
            policy: self.policy.clone(),
            ..Self::default()
        }
    }
}

/// rustls's own comparison of the key with the certificate rejects X.509 version 1.
fn load_certified_key(store: &KeyStore, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let identity = store.parse_identity()?;
    let Ok(key) = provider.key_provider.load_private_key(identity.key) else {
        return Err(
            store.build_error("its private key is not supported; expected RSA of 2048 bits or more, ECDSA or Ed25519")
        );
    };
    let Some(certificate) = identity.chain.first().and_then(parse_certificate) else {
        return Err(store.build_error("the certificate of its private key is missing or malformed"));
    };
    if key.public_key().is_some_and(|public_key| *public_key != *certificate.public_key().raw) {
        return Err(store.build_error("its private key does not match its first certificate"));
    }
    Ok(CertifiedKey::new(identity.chain, key))
}
