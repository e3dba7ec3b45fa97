//! Verifies a server's certificate.
//!
//! webpki implements the rules of the public web. With a private trust store, three more cases are accepted, as they are
//! by Java and OpenSSL: a certificate that is itself in the store, an X.509 version 1 certificate whose issuer is in the
//! store, and a hostname in the common name of a certificate that has no DNS name.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        VerifierBuilderError, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, GeneralName, X509Certificate, X509Version};

use crate::{Error, ErrorKind, Result, TlsConfig};

#[derive(Debug)]
pub(crate) struct Verifier {
    /// `None` if there is no root certificate.
    webpki: Option<Arc<WebPkiServerVerifier>>,
    /// The trust store, or nothing if the system's root certificates are trusted too.
    private_roots: Vec<CertificateDer<'static>>,
    checks_revocation: bool,
    verifies_certificate: bool,
    verifies_hostname: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(crate) fn new(config: &TlsConfig, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let mut certificates = match &config.trust_store {
            Some(store) => store.parse_certificates()?,
            None => Vec::new(),
        };
        let mut private_roots = Vec::new();
        if config.trust_store.is_none() || config.includes_system_roots {
            certificates.extend(rustls_native_certs::load_native_certs().certs);
        } else {
            private_roots.clone_from(&certificates);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let mut builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        if let Some(store) = &config.revocation_lists {
            let lists = store.parse_revocation_lists()?;
            builder = builder.with_crls(lists).only_check_end_entity_revocation().enforce_revocation_expiration();
        }
        let webpki = match builder.build() {
            Ok(webpki) => Some(webpki),
            Err(VerifierBuilderError::NoRootAnchors) => None,
            Err(error) => {
                return Err(Error::from_source(ErrorKind::Config, "expected revocation lists of version 2", error));
            }
        };
        Ok(Self {
            webpki,
            private_roots,
            checks_revocation: config.revocation_lists.is_some(),
            verifies_certificate: config.verifies_certificate,
            verifies_hostname: config.verifies_hostname,
            algorithms: provider.signature_verification_algorithms,
        })
    }

    /// Returns true if the trust store contains the certificate or, for version 1, its issuer.
    fn is_directly_trusted(&self, der: &CertificateDer<'_>, certificate: &X509Certificate<'_>) -> bool {
        // Only webpki checks revocation.
        if self.checks_revocation {
            return false;
        }
        if self.private_roots.contains(der) {
            return true;
        }
        let is_issuer = |root: X509Certificate<'_>| {
            let message = certificate.tbs_certificate.as_ref();
            root.subject().as_raw() == certificate.issuer().as_raw()
                && (root.is_ca() || root.version() == X509Version::V1)
                && !has_name_constraints(&root)
                && is_signed_by(&root, self.algorithms.all, message, &certificate.signature_value.data)
        };
        is_version_1(certificate) && self.private_roots.iter().filter_map(parse_certificate).any(is_issuer)
    }

    /// webpki does not apply name constraints to the common name, so it counts only if there are none.
    fn allows_common_name(&self, intermediates: &[CertificateDer<'_>]) -> bool {
        let is_unconstrained = |der| parse_certificate(der).is_some_and(|issuer| !has_name_constraints(&issuer));
        !self.private_roots.is_empty() && intermediates.iter().chain(&self.private_roots).all(is_unconstrained)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{BadEncoding, NotValidForName, NotValidForNameContext, UnknownIssuer};
        if !self.verifies_certificate {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = parse_certificate(der).ok_or(BadEncoding)?;
        let result = if self.is_directly_trusted(der, &certificate) {
            verify_validity(&certificate, now)?;
            verify_alternative_names(der, &certificate, server_name)
        } else {
            let webpki = self.webpki.as_ref().ok_or(UnknownIssuer)?;
            webpki.verify_server_cert(der, intermediates, server_name, ocsp_response, now).map(drop)
        };
        match result {
            // The hostname is verified last, so this error implies a valid chain.
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.verifies_hostname
                    || (matches_common_name(&certificate, server_name) && self.allows_common_name(intermediates)) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(certificate) = parse_certificate(der).filter(is_version_1) else {
            return crypto::verify_tls12_signature(message, der, signature, &self.algorithms);
        };
        // rustls has no function for TLS 1.2 that takes a key instead of a certificate.
        match self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signature.scheme) {
            Some((_, algorithms)) if is_signed_by(&certificate, algorithms, message, signature.signature()) => {
                Ok(HandshakeSignatureValid::assertion())
            }
            _ => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(certificate) = parse_certificate(der).filter(is_version_1) else {
            return crypto::verify_tls13_signature(message, der, signature, &self.algorithms);
        };
        let key = certificate.public_key().raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub(crate) fn parse_certificate<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// OpenSSL before 3.2 issues this version for a request without extensions. webpki does not parse it.
fn is_version_1(certificate: &X509Certificate<'_>) -> bool {
    certificate.version() == X509Version::V1 && certificate.extensions().is_empty()
}

fn has_name_constraints(certificate: &X509Certificate<'_>) -> bool {
    !matches!(certificate.name_constraints(), Ok(None))
}

fn is_signed_by(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.public_key().raw.into();
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(&key) else { return false };
    algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

/// Verifies the validity period and the extended key usage.
fn verify_validity(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let now = now.as_secs().cast_signed();
    if now < certificate.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > certificate.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    match certificate.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.server_auth || usage.value.any => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

fn verify_alternative_names(
    der: &CertificateDer<'_>,
    certificate: &X509Certificate<'_>,
    server_name: &ServerName<'_>,
) -> Result<(), rustls::Error> {
    if is_version_1(certificate) {
        let expected = server_name.to_owned();
        return Err(CertificateError::NotValidForNameContext { expected, presented: Vec::new() }.into());
    }
    rustls::client::verify_server_name(&ParsedCertificate::try_from(der)?, server_name)
}

/// As RFC 6125 specifies, the common name never matches an IP address, or if the certificate has a DNS name.
fn matches_common_name(certificate: &X509Certificate<'_>, server_name: &ServerName<'_>) -> bool {
    let ServerName::DnsName(host) = server_name else { return false };
    let host = host.as_ref().trim_end_matches('.');
    let Ok(extension) = certificate.subject_alternative_name() else { return false };
    let is_dns_name = |name: &GeneralName<'_>| matches!(name, GeneralName::DNSName(_));
    if extension.is_some_and(|extension| extension.value.general_names.iter().any(is_dns_name)) {
        return false;
    }
    let Some(Ok(name)) = certificate.subject().iter_common_name().last().map(AttributeTypeAndValue::as_str) else {
        return false;
    };
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) => domain.contains('.') && domain.eq_ignore_ascii_case(host_domain),
        _ => name.eq_ignore_ascii_case(host),
    }
}
