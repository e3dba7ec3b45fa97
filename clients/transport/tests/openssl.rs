//! Keys, certificates, revocation lists and cipher lists from the `openssl` command.

use std::{fs, process::Command, sync::Arc};

use colstream_transport::{
    KeyStore, TlsConfig, TlsPolicy, TlsVersion,
    rustls::{
        ClientConnection, ConnectionCommon, NamedGroup, ServerConfig, ServerConnection,
        crypto::aws_lc_rs::{default_provider, sign::any_supported_type},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        sign::{CertifiedKey, SingleCertAndKey},
    },
};
use tempfile::TempDir;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const HOST: &str = "broker.test.example";

/// A directory with the authority `ca`. Each certificate `NAME.pem` has its key in `NAME.key`.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let pki = Self(TempDir::new().unwrap());
        pki.create_self_signed("ca", "ca", "");
        pki
    }

    fn run_openssl(&self, arguments: &str) -> String {
        let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn create_self_signed(&self, name: &str, common_name: &str, options: &str) {
        self.run_openssl(&format!(
            "req -x509 {NEW_KEY} -subj /CN={common_name} -keyout {name}.key -out {name}.pem {options}"
        ));
    }

    /// Without `extensions`, the certificate has version 1.
    fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        self.run_openssl(&format!("req {NEW_KEY} -subj /CN={common_name} -keyout {name}.key -out request"));
        fs::write(self.0.path().join("extensions"), extensions).unwrap();
        let option = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.run_openssl(&format!(
            "x509 -req -in request -CA {issuer}.pem -CAkey {issuer}.key -out {name}.pem {option}"
        ));
    }

    fn load(&self, file_name: &str) -> KeyStore {
        KeyStore::from_file(self.0.path().join(file_name)).unwrap()
    }

    fn trust(&self, name: &str) -> TlsConfig {
        TlsConfig::default().with_trust_store(self.load(&format!("{name}.pem")))
    }

    /// Runs a handshake in memory with a server that has the certificate `name` and signs with the key `key_name`.
    fn run_handshake(&self, tls: &TlsConfig, name: &str, key_name: &str, host: &str) -> Result<NamedGroup, String> {
        let certificate = CertificateDer::from_pem_file(self.0.path().join(format!("{name}.pem"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.0.path().join(format!("{key_name}.key"))).unwrap();
        let resolver = SingleCertAndKey::from(CertifiedKey::new(vec![certificate], any_supported_type(&key).unwrap()));
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let server_config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(resolver));
        let mut server = ServerConnection::new(server_config.into()).unwrap();
        let client_config = tls.build_client_config().map_err(|error| error.to_string())?;
        let mut client = ClientConnection::new(client_config, host.to_owned().try_into().unwrap()).unwrap();
        while client.is_handshaking() {
            transfer_records(&mut client, &mut server)?;
            transfer_records(&mut server, &mut client)?;
        }
        Ok(client.negotiated_key_exchange_group().unwrap().name())
    }

    /// Asserts for both TLS versions that the handshake succeeds, or fails with `expected_error`.
    #[track_caller]
    fn check(&self, tls: &TlsConfig, name: &str, host: &str, expected_error: Option<&str>) {
        for version in [TlsVersion::Tls12, TlsVersion::Tls13] {
            match (
                self.run_handshake(&tls.clone().with_versions(&[version]).unwrap(), name, name, host),
                expected_error,
            ) {
                (Ok(_), None) => {}
                (Err(error), Some(expected)) if error.contains(expected) => {}
                (result, _) => panic!("{name} for {host} with {version:?}: {result:?}, expected {expected_error:?}"),
            }
        }
    }
}

fn transfer_records<S, R>(sender: &mut ConnectionCommon<S>, receiver: &mut ConnectionCommon<R>) -> Result<(), String> {
    let mut bytes = Vec::new();
    while sender.write_tls(&mut bytes).unwrap() > 0 {}
    let mut remaining = &bytes[..];
    while !remaining.is_empty() {
        receiver.read_tls(&mut remaining).unwrap();
        receiver.process_new_packets().map_err(|error| error.to_string())?;
    }
    Ok(())
}

const WRONG_NAME: Option<&str> = Some("not valid for name");
const ANY_ERROR: Option<&str> = Some("invalid peer certificate");

#[test]
fn encrypted_keys_are_decrypted() {
    let pki = Pki::new();
    pki.issue("client", "client", "ca", "");
    for command in [
        "pkcs8 -topk8",
        "pkcs8 -topk8 -v2 des3",
        "pkcs8 -topk8 -v2 aes128 -v2prf hmacWithSHA1",
        "pkcs8 -topk8 -v1 PBE-SHA1-3DES",
        "ec -aes128",
        "ec -aes192",
        "ec -aes256",
        "ec -des3",
    ] {
        let key = pki.run_openssl(&format!("{command} -in client.key -passout pass:sécret"));
        for store in [KeyStore::from_bytes(key.clone()), KeyStore::from_pem(&key.replace('\n', " "))] {
            let store = store.concat(&pki.load("client.pem"));
            let build = |store| pki.trust("ca").with_key_store(store).build_client_config();
            build(store.clone().with_key_password("sécret")).expect(command);
            let error = build(store.clone().with_key_password("hunter2")).unwrap_err().to_string();
            assert!(error.contains("password of its key is wrong") && !error.contains("hunter2"), "{error}");
            assert!(build(store).unwrap_err().to_string().contains("no key password"));
        }
    }
    let mismatched = pki.trust("ca").with_key_store(pki.load("ca.key").concat(&pki.load("client.pem")));
    assert!(mismatched.build_client_config().unwrap_err().to_string().contains("does not match"));
}

#[test]
fn a_certificate_in_the_trust_store_is_trusted() {
    let pki = Pki::new();
    pki.create_self_signed("server", "server", "-addext subjectAltName=IP:127.0.0.1");
    pki.create_self_signed("other", "server", "-addext subjectAltName=IP:127.0.0.1");
    pki.create_self_signed("client", HOST, "-addext extendedKeyUsage=clientAuth");
    pki.check(&pki.trust("server"), "server", "127.0.0.1", None);
    pki.check(&pki.trust("server"), "server", "127.0.0.2", WRONG_NAME);
    pki.check(&pki.trust("server"), "other", "127.0.0.1", ANY_ERROR);
    pki.check(&pki.trust("client"), "client", HOST, Some("InvalidPurpose"));
}

#[test]
fn a_version_1_certificate_needs_a_trusted_issuer_and_its_key() {
    let pki = Pki::new();
    pki.issue("server", HOST, "ca", "");
    pki.check(&pki.trust("ca"), "server", HOST, None);
    pki.check(&pki.trust("ca"), "server", "other.test.example", WRONG_NAME);
    pki.check(&pki.trust("ca").with_hostname_verification(false), "server", "127.0.0.1", None);
    for version in [TlsVersion::Tls12, TlsVersion::Tls13] {
        let tls = pki.trust("ca").with_versions(&[version]).unwrap();
        assert!(pki.run_handshake(&tls, "server", "ca", HOST).unwrap_err().contains("BadSignature"));
    }
    pki.create_self_signed("same_name", "ca", "");
    pki.check(&pki.trust("same_name"), "server", HOST, ANY_ERROR);
    pki.issue("leaf", "leaf", "ca", "basicConstraints=CA:FALSE");
    pki.issue("issued_by_leaf", HOST, "leaf", "");
    pki.check(&pki.trust("leaf"), "issued_by_leaf", HOST, ANY_ERROR);
    pki.run_openssl("x509 -req -in request -CA ca.pem -CAkey ca.key -days -1 -out issued_by_leaf.pem");
    pki.check(&pki.trust("ca"), "issued_by_leaf", HOST, Some("xpired"));
}

#[test]
fn the_common_name_counts_only_without_dns_names_and_name_constraints() {
    let pki = Pki::new();
    for (common_name, extensions, host, expected_error) in [
        (HOST, "basicConstraints=CA:FALSE", HOST, None),
        (HOST, "subjectAltName=IP:127.0.0.1", HOST, None),
        (HOST, "subjectAltName=DNS:other.example", HOST, WRONG_NAME),
        ("127.0.0.1", "basicConstraints=CA:FALSE", "127.0.0.1", WRONG_NAME),
        ("*.example", "basicConstraints=CA:FALSE", HOST, WRONG_NAME),
        ("*.TEST.example", "basicConstraints=CA:FALSE", HOST, None),
    ] {
        pki.issue("server", common_name, "ca", extensions);
        pki.check(&pki.trust("ca"), "server", host, expected_error);
    }
    pki.check(&pki.trust("ca").derive_for_identity_provider(), "server", HOST, WRONG_NAME);
    pki.create_self_signed("constrained", "ca", "-addext nameConstraints=permitted;DNS:other.example");
    for extensions in ["", "basicConstraints=CA:FALSE"] {
        pki.issue("server", HOST, "constrained", extensions);
        pki.check(&pki.trust("constrained"), "server", HOST, ANY_ERROR);
    }
}

#[test]
fn a_revoked_certificate_is_rejected() {
    let pki = Pki::new();
    let config = "[ca]\ndefault_ca=a\n[a]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=1";
    for (name, content) in [("config", config), ("index", ""), ("number", "01")] {
        fs::write(pki.0.path().join(name), content).unwrap();
    }
    for name in ["valid", "revoked"] {
        pki.issue(name, name, "ca", &format!("subjectAltName=DNS:{HOST}"));
    }
    pki.run_openssl("ca -config config -cert ca.pem -keyfile ca.key -revoke revoked.pem");
    pki.run_openssl("ca -config config -cert ca.pem -keyfile ca.key -gencrl -out crl.pem");
    pki.run_openssl("crl -in crl.pem -outform DER -out crl.der");
    let mut tls = TlsConfig::default().with_trust_store(pki.load("ca.pem").concat(&pki.load("revoked.pem")));
    for file_name in ["crl.pem", "crl.der"] {
        tls.revocation_lists = Some(pki.load(file_name));
        pki.check(&tls, "valid", HOST, None);
        pki.check(&tls, "revoked", HOST, Some("Revoked"));
    }
    for file_name in ["ca.pem", "config"] {
        tls.revocation_lists = Some(pki.load(file_name));
        pki.check(&tls, "valid", HOST, Some("revocation list"));
    }
}

#[test]
fn a_directory_is_a_trust_store() {
    let pki = Pki::new();
    pki.issue("server", "server", "ca", &format!("subjectAltName=DNS:{HOST}"));
    let directory = pki.0.path().join("trusted");
    fs::create_dir_all(directory.join("nested")).unwrap();
    fs::write(directory.join("binary"), [0xff]).unwrap();
    assert!(KeyStore::from_directory(&directory).unwrap_err().to_string().contains("no PEM file"));
    fs::copy(pki.0.path().join("ca.pem"), directory.join("1a2b3c4d.0")).unwrap();
    pki.check(
        &TlsConfig::default().with_trust_store(KeyStore::from_directory(directory).unwrap()),
        "server",
        HOST,
        None,
    );
}

#[test]
fn only_listed_groups_are_offered() {
    let pki = Pki::new();
    pki.issue("server", "server", "ca", &format!("subjectAltName=DNS:{HOST}"));
    let mut tls = pki.trust("ca");
    tls.policy.restrict_to_groups("`groups`", "P-521:secp384r1").unwrap();
    assert_eq!(pki.run_handshake(&tls, "server", "server", HOST), Ok(NamedGroup::secp384r1));
    assert!(tls.policy.restrict_to_groups("`groups`", "P-521").is_err());
}

#[test]
fn cipher_lists_select_the_same_suites_as_in_openssl() {
    let pki = Pki::new();
    for list in [
        "DEFAULT:!CHACHA20",
        "HIGH:!aNULL:!MD5:!SHA256:!RSA@STRENGTH",
        "ECDHE+AESGCM:ECDHE+CHACHA20:-AES128",
        "ALL:-AES:AES256+aRSA",
        "ALL:!AES:AES256",
        "kEECDH+ECDSA,+aRSA",
        "TLSv1.2:!aECDSA:@SECLEVEL=2",
        "ECDHE-RSA-AES128-GCM-SHA256:unknown",
        "FIPS",
        "RSA:SHA384:DHE",
    ] {
        let output = pki.run_openssl(&format!("ciphers {list}"));
        let mut expected = TlsPolicy::default();
        expected.restrict_to_ciphers("`output`", &output).unwrap();
        let mut policy = TlsPolicy::default();
        policy.restrict_to_openssl_ciphers("`list`", list).unwrap();
        assert_eq!(policy.ciphers(), expected.ciphers(), "{list}");
    }
    assert!(TlsPolicy::default().restrict_to_openssl_ciphers("`list`", "DEFAULT@SECLEVEL=3").is_err());
}
