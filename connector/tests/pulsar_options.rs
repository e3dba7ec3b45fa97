//! Pulsar options and typed settings that are validated before any request. The tests own the port, and never reply.

#![cfg(feature = "pulsar")]

use std::{error::Error as _, net::TcpListener};

use colstream::{
    Builder, Error, ErrorKind, PulsarAuthentication, Sink, Source, StreamOptions, Subscriptions, TlsConfig,
    pulsar_client, pulsar_offsets,
};

const SECRET: &str = "hunter2";

/// Each case has options separated by ` & `, and a substring of the expected error.
fn check_errors(open: impl Fn(&str, Vec<(&str, &str)>) -> Result<(), Error>, cases: &[(&str, &str)]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("pulsar://{}", listener.local_addr().unwrap());
    for (options, expected) in cases {
        let pairs = options.split(" & ").filter_map(|pair| pair.split_once('=')).collect();
        check_error(&open(&url, pairs).unwrap_err(), expected);
    }
}

fn check_error(error: &Error, expected: &str) {
    assert_eq!(error.kind(), ErrorKind::InvalidOption, "{error}");
    assert!(error.to_string().contains(expected), "expected {expected:?} in: {error}");
    assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
}

/// The listener reserves the builder's port.
fn create_builder(scheme: &str) -> (Builder<Subscriptions>, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (Subscriptions::builder(&format!("{scheme}://{}", listener.local_addr().unwrap())), listener)
}

#[test]
fn invalid_source_options_are_rejected() {
    let cases = [
        ("", "no topic is specified"),
        ("topic=a,b", "give several as `topics`"),
        ("topic=a & topics=b", "both set"),
        ("topic=a/b", "not a Pulsar topic"),
        ("topic=non-persistent://a/b/c", "stores no messages"),
        ("topicsPattern=a)|(b", "`topicsPattern`"),
        ("topic=a & startingOffsets=earliest & startingTime=1", "both set"),
        ("topic=a & startingTime=-2", "cannot be `latest`"),
        ("topic=a & startingOffsets={\"a\":[8]}", "bytes of message ids"),
        ("topic=a & maxBytesPerTrigger=-1", "integer"),
        ("topic=a & pulsar.client.authParams=token:hunter2", "requires `pulsar.client.authPluginClassName`"),
        (
            "topic=a & pulsar.client.authPluginClassName=AuthenticationTls & pulsar.client.authParams=hunter2",
            "requires `tlsKeyFile`",
        ),
        ("topic=a & pulsar.client.authPluginClassName=my.Own", "AuthenticationToken"),
        ("topic=a & pulsar.client.operationTimeout=1", "did you mean `operationTimeoutMs`"),
        ("topic=a & pulsar.client.proxyServiceUrl=x", "is not supported"),
        ("topic=a & pulsar.reader.cryptoFailureAction=DISCARD", "expected FAIL"),
        ("topic=a & admin.url=http://me:hunter2@host", "`admin.url`"),
    ];
    check_errors(|url, options| Source::builder(url).with_options(options).open()?.plan().map(drop), &cases);
    check_errors(
        |url, options| Source::builder(url).with_options(options).open()?.stream(&StreamOptions::default()).map(drop),
        &[("topic=a & endingTime=1", "cannot be used with a stream")],
    );
}

#[test]
fn invalid_sink_options_are_rejected() {
    check_errors(
        |url, options| Sink::builder(url).with_options(options).open().map(drop),
        &[
            ("topics=a", "is for reading"),
            ("pulsar.producer.messageRoutingMode=CustomPartition", "RoundRobinPartition"),
        ],
    );
}

#[test]
fn message_ids_are_formatted_as_signed_bytes() {
    assert_eq!(pulsar_offsets([("t", [8, 0xff])]), r#"{"t":[8,-1]}"#);
}

#[test]
fn typed_tls_settings_are_validated() {
    let (builder, _listener) = create_builder("pulsar");
    check_error(&builder.with_tls(TlsConfig::default()).open().unwrap_err(), "not `pulsar+ssl://`");
    let (builder, _listener) = create_builder("pulsar+ssl");
    check_error(&builder.with_authentication(PulsarAuthentication::Tls).open().unwrap_err(), "client certificate");
}

#[test]
fn typed_credentials_are_redacted_and_not_inherited_by_a_plaintext_admin_url() {
    let (builder, listener) = create_builder("pulsar+ssl");
    let builder = builder
        .with_authentication(PulsarAuthentication::from_token(SECRET))
        .with_admin_url(&format!("http://{}", listener.local_addr().unwrap()));
    check_error(&builder.clone().open().unwrap_err(), "in plaintext");
    let opened =
        builder.with_admin_authentication(PulsarAuthentication::from_password("admin", SECRET)).open().unwrap();
    assert!(!format!("{opened:?}").contains(SECRET));
}

#[test]
fn the_later_of_a_typed_setter_and_an_option_applies() {
    let (builder, _listener) = create_builder("pulsar");
    let options = [("pulsar.client.authPluginClassName", "AuthenticationToken"), ("pulsar.client.authParams", SECRET)];
    // This fails if it applies, since there is no client certificate.
    let typed = PulsarAuthentication::Tls;
    assert!(builder.clone().with_authentication(typed.clone()).with_options(options).open().is_ok());
    check_error(&builder.with_options(options).with_authentication(typed).open().unwrap_err(), "client certificate");
}

#[test]
fn a_client_error_keeps_its_topic_and_source() {
    let (builder, _listener) = create_builder("pulsar");
    let error = builder.with_topic("non-persistent://a/b/c-partition-3").open().unwrap_err();
    assert_eq!((error.topic(), error.partition()), (Some("non-persistent://a/b/c"), Some(3)));
    let source = error.source().unwrap().downcast_ref::<pulsar_client::Error>().unwrap();
    assert_eq!(source.kind(), pulsar_client::ErrorKind::Invalid);
}
