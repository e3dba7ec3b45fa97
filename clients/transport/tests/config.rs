//! URL parsing, error sources and the redaction of secrets.

use std::error::Error as _;

use colstream_transport::{
    Endpoint, ErrorKind, KeyStore, OAuthConfig, TlsConfig, TlsVersion, TokenProvider, format_basic_authorization,
};

#[test]
fn credentials_are_removed_from_a_url() {
    let cases = [
        (" http://localhost:8081/ ", "http://localhost:8081", None),
        ("https://key:a%40b@localhost/api/", "https://localhost/api", Some("key:a@b")),
        ("https://key:12/a+b@[::1]:8081", "https://[::1]:8081", Some("key:12/a+b")),
    ];
    for (url, expected_url, user_info) in cases {
        let endpoint = Endpoint::parse(url).unwrap();
        assert_eq!(endpoint.url, expected_url);
        assert_eq!(endpoint.authorization, user_info.map(format_basic_authorization), "{url}");
    }
}

#[test]
fn an_invalid_url_is_rejected_without_its_password() {
    for url in ["me:hunter2@localhost", "http://me:hunter2@", "http://me:hunter2"] {
        let error = Endpoint::parse(url).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{url}");
    }
    let oauth = OAuthConfig::new("https://me:hunter2@localhost/token", "app", "secret");
    let error = TokenProvider::new(oauth.into(), &TlsConfig::default()).unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}

#[test]
fn debug_output_contains_no_secret() {
    let store = KeyStore::from_bytes("hunter2").with_password("hunter2").with_key_password("hunter2");
    let oauth = OAuthConfig::new("https://localhost/token", "app", "hunter2");
    let output = format!("{:?}", oauth.with_tls(TlsConfig::default().with_key_store(store)));
    assert!(output.contains("app") && !output.contains("hunter2"), "{output}");
}

#[test]
fn an_unreadable_key_store_has_a_source() {
    let error = KeyStore::from_file("missing.pem").unwrap_err();
    assert!(error.to_string().starts_with("cannot read missing.pem: "), "{error}");
    assert!(error.source().unwrap().is::<std::io::Error>());
}

#[test]
fn restrictions_that_exclude_every_cipher_suite_are_rejected() {
    let tls = TlsConfig::default().with_versions(&[TlsVersion::Tls13]).unwrap();
    let error = tls.with_cipher_suites(&["ECDHE-RSA-AES256-GCM-SHA384"]).unwrap_err();
    assert!(error.to_string().contains("`TlsConfig::with_versions` and `TlsConfig::with_cipher_suites`"), "{error}");
}
