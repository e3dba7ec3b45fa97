//! The allowed TLS versions and cipher suites.

use rustls::{
    CipherSuite, NamedGroup,
    crypto::{CryptoProvider, aws_lc_rs},
};

use crate::{Result, cipher_list, error::fail};

/// A supported TLS version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsVersion {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    Tls13,
}

/// A supported cipher suite.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cipher {
    /// Its identifier in rustls.
    pub suite: CipherSuite,
    /// Its name in the IANA registry and in Java.
    pub iana_name: &'static str,
    /// Its name in OpenSSL.
    pub openssl_name: &'static str,
    /// The TLS version that it belongs to.
    pub version: TlsVersion,
}

impl Cipher {
    /// Returns true if `name` is its IANA name, in any case, or its OpenSSL name.
    pub fn has_name(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(self.iana_name) || name == self.openssl_name
    }
}

const fn tls13(suite: CipherSuite, name: &'static str) -> Cipher {
    Cipher { suite, iana_name: name, openssl_name: name, version: TlsVersion::Tls13 }
}

macro_rules! tls12 {
    ($suite:ident, $openssl_name:literal) => {
        Cipher {
            suite: CipherSuite::$suite,
            iana_name: stringify!($suite),
            openssl_name: $openssl_name,
            version: TlsVersion::Tls12,
        }
    };
}

/// In OpenSSL's order of preference.
static CIPHERS: [Cipher; 9] = [
    tls13(CipherSuite::TLS13_AES_256_GCM_SHA384, "TLS_AES_256_GCM_SHA384"),
    tls13(CipherSuite::TLS13_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256"),
    tls13(CipherSuite::TLS13_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256"),
    tls12!(TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384"),
    tls12!(TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384"),
    tls12!(TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305"),
    tls12!(TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305"),
    tls12!(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256"),
    tls12!(TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256"),
];

/// The key exchange groups, with their names in OpenSSL.
const GROUPS: [(NamedGroup, &[&str]); 4] = [
    (NamedGroup::X25519MLKEM768, &["X25519MLKEM768"]),
    (NamedGroup::X25519, &["X25519"]),
    (NamedGroup::secp256r1, &["P-256", "prime256v1", "secp256r1"]),
    (NamedGroup::secp384r1, &["P-384", "secp384r1"]),
];

/// The allowed key exchange groups and cipher suites, which determine the allowed TLS versions. The default allows all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsPolicy {
    ciphers: Vec<&'static Cipher>,
    groups: Vec<NamedGroup>,
    /// The names of the settings that restrict `ciphers`, for error messages.
    restrictions: Vec<String>,
}

impl Default for TlsPolicy {
    fn default() -> Self {
        Self {
            ciphers: CIPHERS.iter().collect(),
            groups: GROUPS.map(|(group, _)| group).into(),
            restrictions: Vec::new(),
        }
    }
}

impl TlsPolicy {
    /// Keeps only the suites for which `is_allowed` returns true, and fails if none remains.
    ///
    /// Error messages refer to this restriction as `setting_name`.
    pub fn restrict(&mut self, setting_name: impl Into<String>, is_allowed: impl Fn(&Cipher) -> bool) -> Result<()> {
        let remaining: Vec<_> = self.ciphers.iter().copied().filter(|cipher| is_allowed(cipher)).collect();
        if remaining.len() < self.ciphers.len() {
            self.restrictions.push(setting_name.into());
        }
        if remaining.is_empty() {
            let names: Vec<_> = self.ciphers.iter().map(|cipher| cipher.iana_name).collect();
            fail!(
                Config,
                "no supported cipher suite is allowed by {}; allow one of {}",
                self.restrictions.join(" and "),
                names.join(", ")
            );
        }
        self.ciphers = remaining;
        Ok(())
    }

    /// Keeps only the versions in `list`, such as `TLSv1.2,TLSv1.3`. Versions before TLS 1.2 are accepted and never offered.
    pub fn restrict_to_protocols(&mut self, setting_name: &str, list: &str) -> Result<()> {
        let mut versions = Vec::new();
        for protocol in split_list(list) {
            match protocol.to_lowercase().as_str() {
                "tlsv1.3" => versions.push(TlsVersion::Tls13),
                "tlsv1.2" => versions.push(TlsVersion::Tls12),
                "tlsv1.1" | "tlsv1" | "sslv3" | "sslv2hello" => {}
                _ => fail!(Config, "{setting_name} contains `{protocol}`; expected TLSv1.2 or TLSv1.3"),
            }
        }
        if versions.is_empty() {
            fail!(Config, "{setting_name} allows no supported protocol; add TLSv1.2 or TLSv1.3");
        }
        self.restrict(setting_name, |cipher| versions.contains(&cipher.version))
    }

    /// Keeps only the suites whose IANA or OpenSSL names are in `list`. Unsupported suites are accepted and never offered.
    pub fn restrict_to_ciphers(&mut self, setting_name: &str, list: &str) -> Result<()> {
        self.restrict(setting_name, |cipher| split_list(list).any(|name| cipher.has_name(name)))
    }

    /// Keeps only the TLS 1.2 suites that `list` selects in OpenSSL's syntax, such as `HIGH:!aNULL:!AES128`.
    ///
    /// As in OpenSSL, the list does not apply to TLS 1.3.
    pub fn restrict_to_openssl_ciphers(&mut self, setting_name: &str, list: &str) -> Result<()> {
        if let Some(level @ 3..) = cipher_list::parse_security_level(list) {
            fail!(Config, "{setting_name} contains `@SECLEVEL={level}`; levels above 2 are not supported");
        }
        self.restrict(setting_name, |cipher| {
            cipher.version == TlsVersion::Tls13 || cipher_list::selects_cipher(list, cipher)
        })?;
        if self.ciphers.iter().all(|cipher| cipher.version == TlsVersion::Tls13) {
            tracing::warn!("{setting_name} leaves no supported cipher suite of TLS 1.2, so only TLS 1.3 is offered");
        }
        Ok(())
    }

    /// Keeps only the key exchange groups in `list`, such as `X25519:P-256`. Unsupported groups are never offered.
    pub fn restrict_to_groups(&mut self, setting_name: &str, list: &str) -> Result<()> {
        let is_listed = |name: &&str| split_list(list).any(|item| item.eq_ignore_ascii_case(name));
        self.groups.retain(|group| GROUPS.iter().any(|(other, names)| other == group && names.iter().any(is_listed)));
        if self.groups.is_empty() {
            let names = GROUPS.map(|(_, names)| names[0]).join(", ");
            fail!(Config, "{setting_name} allows no supported key exchange group; allow one of {names}");
        }
        Ok(())
    }

    /// Returns the allowed suites, in order of preference.
    pub fn ciphers(&self) -> &[&'static Cipher] {
        &self.ciphers
    }

    /// Returns true if a supported suite or group is excluded.
    pub fn is_restricted(&self) -> bool {
        self.ciphers.len() < CIPHERS.len() || self.groups.len() < GROUPS.len()
    }

    pub(crate) fn build_provider(&self) -> CryptoProvider {
        let find_suite = |cipher: &&Cipher| {
            aws_lc_rs::ALL_CIPHER_SUITES.iter().copied().find(|supported| supported.suite() == cipher.suite)
        };
        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites = self.ciphers.iter().filter_map(find_suite).collect();
        provider.kx_groups.retain(|group| self.groups.contains(&group.name()));
        provider
    }
}

/// Splits a list that is separated by commas or colons, or is a JSON array.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ':', '[', ']', '"']).map(str::trim).filter(|item| !item.is_empty())
}
