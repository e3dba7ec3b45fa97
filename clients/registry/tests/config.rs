//! Validation of the configuration, which needs no server.

use colstream_registry::{
    ErrorKind, RegistryClient, RegistryConfig,
    transport::{TlsConfig, TlsVersion, TokenSource},
};

#[test]
fn conflicting_settings_are_rejected() {
    let config = RegistryConfig::new(["http://alice:hunter2@127.0.0.1:8081"]).unwrap();
    let tls = TlsConfig::default().with_versions(&[TlsVersion::Tls13]).unwrap();
    let cases = [
        (config.clone().with_bearer_auth(TokenSource::Static("hunter2".into())), "both Basic credentials and a bearer"),
        (config.with_tls(tls), "plaintext URL http://127.0.0.1:8081"),
        (RegistryConfig::new([""; 0]).unwrap(), "no URL"),
    ];
    for (config, expected) in cases {
        assert!(!format!("{config:?}").contains("hunter2"));
        let error = RegistryClient::new(config).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(expected), "{error}");
    }
}
