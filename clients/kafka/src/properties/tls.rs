//! The `ssl.*` properties of the Java clients and of librdkafka.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_transport::{KeyStore, TlsConfig, TlsVersion};

use super::{Options, ignore_java_only, restrictions};
use crate::{Error, ErrorKind, Result, error::fail};

/// As in Java, a blank value disables hostname verification.
const IDENTIFICATION_ALGORITHM: &str = "ssl.endpoint.identification.algorithm";

/// Takes the `ssl.*` properties. The type of a store is detected from its content.
pub fn take_tls(properties: &mut Options) -> Result<TlsConfig> {
    restrictions::check(properties, restrictions::TLS)?;
    ignore_java_only(properties, "ssl.provider ssl.secure.random.implementation");
    let mut tls = TlsConfig::default();
    tls.trust_store = take_store(properties, "ssl.truststore.location", "ssl.truststore.certificates")?;
    if let Some(password) = properties.take_non_blank("ssl.truststore.password") {
        tls.trust_store = tls.trust_store.map(|store| store.with_password(password));
    }
    take_trust_store(properties, "ssl.ca.location", "ssl.ca.pem", &mut tls)?;
    tls.key_store = take_key_store(properties)?;
    tls.revocation_lists = take_file(properties, "ssl.crl.location")?;
    take_policy(properties, &mut tls)?;
    let is_blank = properties.get(IDENTIFICATION_ALGORITHM).is_some_and(|value| value.trim().is_empty());
    tls.verifies_hostname =
        properties.take_choice(IDENTIFICATION_ALGORITHM, &[("https", true), ("none", false)])?.unwrap_or(!is_blank);
    Ok(tls)
}

/// Adds the certificates in one of librdkafka's pairs of properties to the trust store of `tls`, and validates it.
pub(super) fn take_trust_store(
    properties: &mut Options,
    path_name: &'static str,
    pem_name: &'static str,
    tls: &mut TlsConfig,
) -> Result<()> {
    if properties.get(path_name).is_some_and(|path| path.trim() == "probe") {
        properties.take(path_name);
        tls.includes_system_roots = true;
    }
    let stores = [tls.trust_store.take(), take_file(properties, path_name)?, take_pem(properties, pem_name)];
    let mut stores: Vec<_> = stores.into_iter().flatten().collect();
    // The stores may have different formats, so they are merged as PEM.
    let mut merged_pem = String::new();
    for store in &stores {
        for certificate in store.parse_certificates()? {
            let content = BASE64_STANDARD.encode(certificate);
            merged_pem.extend(["-----BEGIN CERTIFICATE-----\n", &content, "\n-----END CERTIFICATE-----\n"]);
        }
    }
    tls.trust_store = if stores.len() > 1 { Some(KeyStore::from_bytes(merged_pem)) } else { stores.pop() };
    Ok(())
}

fn take_key_store(properties: &mut Options) -> Result<Option<KeyStore>> {
    let java_parts = [
        take_store(properties, "ssl.keystore.location", "ssl.keystore.key")?,
        take_pem(properties, "ssl.keystore.certificate.chain"),
    ];
    let native_parts = [
        take_store(properties, "ssl.key.location", "ssl.key.pem")?,
        take_store(properties, "ssl.certificate.location", "ssl.certificate.pem")?,
    ];
    let store_password = properties.take_non_blank("ssl.keystore.password");
    let key_password = properties.take_non_blank("ssl.key.password");
    let build_store = |parts: [Option<KeyStore>; 2]| {
        let mut store = parts.into_iter().flatten().reduce(|key, chain| key.concat(&chain))?;
        if let Some(password) = &store_password {
            store = store.with_password(password.as_str());
        }
        if let Some(password) = &key_password {
            store = store.with_key_password(password.as_str());
        }
        Some(store)
    };
    let java_store = build_store(java_parts);
    let native_store = build_store(native_parts);
    // A file that both clients share has the same certificate twice.
    if let (Some(java_store), Some(native_store)) = (&java_store, &native_store)
        && java_store.parse_identity()?.chain.first() != native_store.parse_identity()?.chain.first()
    {
        fail!(
            Config,
            "{} and {} have different client certificates; use only one",
            properties.quote_name("ssl.keystore.*"),
            properties.quote_name("ssl.certificate.*")
        );
    }
    Ok(java_store.or(native_store))
}

fn take_policy(properties: &mut Options, tls: &mut TlsConfig) -> Result<()> {
    if let Some(list) = properties.take_non_blank("ssl.enabled.protocols") {
        tls.policy.restrict_to_protocols(&properties.quote_name("ssl.enabled.protocols"), &list)?;
    }
    // This property is the highest version.
    if let Some(protocol) = properties.take_non_blank("ssl.protocol") {
        let name = properties.quote_name("ssl.protocol");
        match protocol.trim().to_lowercase().as_str() {
            "tls" | "ssl" | "default" | "tlsv1.3" => {}
            "tlsv1.2" => tls.policy.restrict(name, |cipher| cipher.version == TlsVersion::Tls12)?,
            _ => fail!(Config, "option {name} is `{protocol}`; expected TLSv1.2 or TLSv1.3"),
        }
    }
    if let Some(list) = properties.take_non_blank("ssl.cipher.suites") {
        tls.policy.restrict_to_ciphers(&properties.quote_name("ssl.cipher.suites"), &list)?;
    }
    if let Some(list) = properties.take_non_blank("ssl.curves.list") {
        tls.policy.restrict_to_groups(&properties.quote_name("ssl.curves.list"), &list)?;
    }
    Ok(())
}

/// Takes a store that is either a file or inline PEM.
fn take_store(properties: &mut Options, path_name: &'static str, pem_name: &'static str) -> Result<Option<KeyStore>> {
    match (take_file(properties, path_name)?, take_pem(properties, pem_name)) {
        (Some(_), Some(_)) => fail!(
            Config,
            "{} and {} are both set; use only one",
            properties.quote_name(path_name),
            properties.quote_name(pem_name)
        ),
        (file_store, inline_store) => Ok(file_store.or(inline_store)),
    }
}

fn take_pem(properties: &mut Options, name: &'static str) -> Option<KeyStore> {
    let pem = properties.take_non_blank(name)?;
    // The headers of OpenSSL's traditional encrypted keys contain spaces, which `from_pem` takes for line breaks.
    let store = if pem.contains("Proc-Type:") { KeyStore::from_bytes(pem) } else { KeyStore::from_pem(&pem) };
    Some(store.with_name(properties.quote_name(name)))
}

fn take_file(properties: &mut Options, name: &'static str) -> Result<Option<KeyStore>> {
    let Some(location) = properties.take_non_blank(name) else { return Ok(None) };
    let path = Path::new(location.trim().strip_prefix("file://").unwrap_or(location.trim()));
    let name = properties.quote_name(name);
    let store = if path.is_dir() { KeyStore::from_directory(path) } else { KeyStore::from_file(path) };
    match store {
        Ok(store) => Ok(Some(store.with_name(name))),
        Err(error) => Err(Error::new(ErrorKind::Config, format_args!("{name}: {error}")).with_source(error)),
    }
}
