//! Reads certificates and private keys from PEM, PKCS#12 and JKS.

use std::{fmt, path::Path};

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject,
};

use crate::{Error, ErrorKind, Result, Secret, encrypted_key::EncryptedKey};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const NO_KEY: &str = "it contains no readable private key";

/// Certificates, and optionally a private key, in PEM, PKCS#12 or JKS. The format is detected from the content.
///
/// ```no_run
/// use colstream_transport::KeyStore;
///
/// let pkcs12 = KeyStore::from_file("client.p12")?.with_password("secret");
/// let pem = KeyStore::from_file("client.key")?.concat(&KeyStore::from_file("client.pem")?);
/// # Ok::<(), colstream_transport::Error>(())
/// ```
#[derive(Clone)]
pub struct KeyStore {
    name: String,
    bytes: Vec<u8>,
    password: Option<Secret>,
    key_password: Option<Secret>,
}

/// A client's certificate chain and private key.
#[derive(Debug)]
#[non_exhaustive]
pub struct Identity {
    /// The client's certificate, followed by its issuers.
    pub chain: Vec<CertificateDer<'static>>,
    /// The private key.
    pub key: PrivateKeyDer<'static>,
}

impl KeyStore {
    /// Reads a file. It is parsed when it is used.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        match std::fs::read(path) {
            Ok(bytes) => Ok(Self::from_bytes(bytes).with_name(name)),
            Err(error) => Err(Error::from_source(ErrorKind::Config, format_args!("cannot read {name}"), error)),
        }
    }

    /// Reads the PEM files in a directory of trusted certificates, such as `/etc/ssl/certs`. Other entries are skipped.
    pub fn from_directory(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let convert_error = |error| Error::from_source(ErrorKind::Config, format_args!("cannot read {name}"), error);
        let mut store = Self::from_bytes([]).with_name(&name);
        for entry in std::fs::read_dir(path).map_err(convert_error)? {
            let path = entry.map_err(convert_error)?.path();
            // The directory may also contain private keys that only their owner can read.
            if path.is_file()
                && let Ok(file) = Self::from_file(path)
                && file.as_pem().is_some()
            {
                store = store.concat(&file);
            }
        }
        if store.bytes.is_empty() {
            return Err(store.build_error("it contains no PEM file"));
        }
        Ok(store)
    }

    /// Wraps the content of a file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: "key store".to_owned(), bytes: bytes.into(), password: None, key_password: None }
    }

    /// Wraps PEM text, whose line breaks may have been replaced by spaces, as in a Java properties file.
    pub fn from_pem(pem: &str) -> Self {
        let sections = pem.split("-----").enumerate().map(|(index, section)| match index % 2 {
            1 => format!("\n-----{section}-----\n"),
            _ => section.split_whitespace().collect::<Vec<_>>().join("\n"),
        });
        Self::from_bytes(sections.collect::<String>().trim_start())
    }

    /// Sets the name of the store in error messages. The default is the path of the file.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets the password of a PKCS#12 or JKS store.
    #[must_use]
    pub fn with_password(mut self, password: impl Into<Secret>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Sets the password of an encrypted PEM key, or of a JKS key if it differs from that of the store.
    #[must_use]
    pub fn with_key_password(mut self, password: impl Into<Secret>) -> Self {
        self.key_password = Some(password.into());
        self
    }

    /// Appends the PEM text of `other`, for a key and a certificate that are in separate files.
    #[must_use]
    pub fn concat(mut self, other: &Self) -> Self {
        self.bytes.push(b'\n');
        self.bytes.extend_from_slice(&other.bytes);
        self
    }

    /// Returns the content, if it is PEM.
    fn as_pem(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok().filter(|content| content.contains("-----BEGIN"))
    }

    /// Returns all certificates in the store, and fails if there is none.
    pub fn parse_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let mut certificates = Vec::new();
        if let Some(pem) = self.as_pem() {
            // The parser would reject the headers of an encrypted key, so it gets only the certificates.
            for (start, _) in pem.match_indices("-----BEGIN CERTIFICATE-----") {
                let certificate = CertificateDer::from_pem_slice(&self.bytes[start..]);
                // The parser's error could quote a line of a private key.
                certificates.push(certificate.map_err(|_| self.build_error("its PEM is malformed"))?);
            }
        } else if self.bytes.starts_with(&JKS_MAGIC) {
            let store = self.parse_jks()?;
            for alias in store.aliases() {
                let chain = match store.get_trusted_certificate_entry(&alias) {
                    Ok(entry) => vec![entry.certificate],
                    Err(_) => store.get_private_key_entry_certificate_chain(&alias).unwrap_or_default(),
                };
                certificates.extend(chain.into_iter().map(|certificate| certificate.content.into()));
            }
        } else {
            for (_, entry) in self.parse_pkcs12(Pkcs12ImportPolicy::Raw)?.entries() {
                let chain = match entry {
                    KeyStoreEntry::Certificate(certificate) => std::slice::from_ref(certificate),
                    KeyStoreEntry::PrivateKeyChain(chain) => chain.certs(),
                    KeyStoreEntry::Secret(_) => &[],
                };
                certificates.extend(chain.iter().map(|certificate| certificate.as_der().to_vec().into()));
            }
        }
        if certificates.is_empty() {
            return Err(self.build_error("it contains no certificate"));
        }
        Ok(certificates)
    }

    pub(crate) fn parse_revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>> {
        if self.as_pem().is_none() {
            return Ok(vec![self.bytes.clone().into()]);
        }
        match CertificateRevocationListDer::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>() {
            Ok(lists) if !lists.is_empty() => Ok(lists),
            _ => Err(self.build_error("it contains no readable revocation list")),
        }
    }

    /// Returns the first private key in the store, with its certificate chain.
    pub fn parse_identity(&self) -> Result<Identity> {
        if let Some(pem) = self.as_pem() {
            return Ok(Identity { key: self.parse_pem_key(pem)?, chain: self.parse_certificates()? });
        }
        if self.bytes.starts_with(&JKS_MAGIC) {
            let store = self.parse_jks()?;
            let alias = store.aliases().into_iter().filter(|alias| store.is_private_key_entry(alias)).min();
            let alias = alias.ok_or_else(|| self.build_error(NO_KEY))?;
            let entry = store
                .get_private_key_entry(&alias, self.get_key_password().as_bytes())
                .map_err(|_| self.build_error("the password of its key is wrong"))?;
            return Ok(Identity {
                chain: entry.certificate_chain.into_iter().map(|certificate| certificate.content.into()).collect(),
                key: PrivatePkcs8KeyDer::from(entry.private_key).into(),
            });
        }
        let store = self.parse_pkcs12(Pkcs12ImportPolicy::Strict)?;
        let (_, entry) = store.private_key_chain().ok_or_else(|| self.build_error(NO_KEY))?;
        Ok(Identity {
            chain: entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect(),
            key: PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into(),
        })
    }

    fn parse_pem_key(&self, pem: &str) -> Result<PrivateKeyDer<'static>> {
        let Some(key) = EncryptedKey::find(pem) else {
            return PrivateKeyDer::from_pem_slice(&self.bytes).map_err(|_| self.build_error(NO_KEY));
        };
        match self.get_key_password() {
            "" => Err(self.build_error("its key is encrypted, and no key password is set")),
            password => key.decrypt(password).ok_or_else(|| {
                self.build_error("the password of its key is wrong, or the key's cipher is not AES or Triple DES")
            }),
        }
    }

    /// As in Java, a store can be read without a password, in which case its digest is not verified.
    fn parse_jks(&self) -> Result<jks::KeyStore> {
        let mut store = jks::KeyStore::new();
        match store.load(&self.bytes[..], self.get_password().as_bytes()) {
            Ok(()) => Ok(store),
            Err(jks::KeyStoreError::InvalidDigest) if self.password.is_none() => Ok(store),
            Err(jks::KeyStoreError::InvalidDigest) => Err(self.build_error("its password is wrong")),
            Err(error) => {
                Err(Error::from_source(ErrorKind::Config, format_args!("{}: malformed JKS store", self.name), error))
            }
        }
    }

    fn parse_pkcs12(&self, policy: Pkcs12ImportPolicy) -> Result<p12_keystore::KeyStore> {
        p12_keystore::KeyStore::from_pkcs12(&self.bytes, self.get_password(), policy).map_err(|error| {
            let context = format!("{}: its password is wrong, or it is not PEM, JKS or PKCS#12", self.name);
            Error::from_source(ErrorKind::Config, context, error)
        })
    }

    fn get_password(&self) -> &str {
        self.password.as_ref().map_or("", Secret::expose)
    }

    fn get_key_password(&self) -> &str {
        self.key_password.as_ref().map_or(self.get_password(), Secret::expose)
    }

    pub(crate) fn build_error(&self, reason: &str) -> Error {
        Error::new(ErrorKind::Config, format_args!("{}: {reason}", self.name))
    }
}

impl fmt::Debug for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyStore").field("name", &self.name).finish_non_exhaustive()
    }
}
