//! Kafka settings that are rejected before any request. The URL has a port that the test binds and never serves.

#![cfg(feature = "kafka")]

use std::{error::Error as _, net::TcpListener};

use colstream::{Error, ErrorKind, RegistryConfig, Sasl, Sink, Source, StreamOptions, TlsConfig, kafka_client};

type OptionPairs<'a> = Vec<(&'a str, &'a str)>;

fn bind_listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("kafka://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Each case is a list of options separated by ` & `, and a substring of the expected error.
fn check_errors(open: impl Fn(&str, OptionPairs<'_>) -> Result<(), Error>, cases: &[(&str, &str)]) {
    let (_listener, url) = bind_listener();
    for (options, expected) in cases {
        let error = open(&url, options.split(" & ").filter_map(|pair| pair.split_once('=')).collect()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidOption, "{options}: {error}");
        assert!(error.to_string().contains(expected), "{options}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{options}: {error:?}");
    }
}

fn open_plan(url: &str, options: OptionPairs<'_>) -> Result<(), Error> {
    Source::builder(url).with_options(options).open()?.plan().map(drop)
}

fn open_stream(url: &str, options: OptionPairs<'_>) -> Result<(), Error> {
    Source::builder(url).with_options(options).open()?.stream(&StreamOptions::default()).map(drop)
}

fn open_sink(url: &str, options: OptionPairs<'_>) -> Result<(), Error> {
    Sink::builder(url).with_options(options).open().map(drop)
}

#[test]
fn invalid_read_options_are_rejected() {
    let cases = [
        ("", "no topic is specified"),
        ("subscribe=a & assign={}", "both set"),
        ("subscribe= , ", "names no topic"),
        ("subscribe=a b", "not the name of a Kafka topic"),
        ("subscribePattern=(", "`subscribePattern`"),
        ("SUBSCRIBE=a & startingOffset=earliest", "did you mean `startingOffsets`"),
        ("subscribe=a & startingOffsets=earliest & startingTimestamp=1", "both set"),
        ("subscribe=a & endingOffsets=latest & until=1h", "both set"),
        ("subscribe=a & startingOffsets=latest", "cannot be `latest`"),
        ("subscribe=a & endingOffsets={\"a\":{\"0\":-2}}", "cannot be `earliest`"),
        ("subscribe=a & startingOffsets={\"a\":{\"0\":-3}}", "expected `earliest`"),
        ("subscribe=a & since=2026-03-14T09:00:00", "with its zone"),
        ("subscribe=a & maxOffsetsPerTrigger=5", "only for streams"),
        ("subscribe=a & maxOffsetsPerTrigger=5 & minOffsetsPerTrigger=6", "greater than"),
        ("subscribe=a & minPartitions=0", "positive integer"),
        ("subscribe=a & kafka.auto.offset.reset=earliest", "`startingOffsets`"),
        ("subscribe=a & kafka.enable.auto.commit=true", "`commitProgress=true`"),
        ("subscribe=a & kafka.value.deserializer=a.B", "`valueFormat`"),
        ("subscribe=a & kafka.interceptor.classes=a.B", "cannot be set"),
        ("subscribe=a & kafka.transactional.id=t", "takes its id from its checkpoint"),
        ("subscribe=a & kafka.allow.auto.create.topics=true", "creates no topic"),
        ("subscribe=a & kafka.pasword=hunter2", "`kafka.pasword`"),
        ("subscribe=a & kafka.isolation.levle=hunter2", "did you mean `isolation.level`"),
        ("subscribe=a & kafka.basic.auth.user.info=me:hunter2", "remove the prefix `kafka.`"),
        ("subscribe=a & kafka.sasl.password=hunter2", "`kafka.security.protocol` is not"),
        ("subscribe=a & kafka.bootstrap.servers=other:1", "differ"),
        ("subscribe=a & valueFormat=avro", "needs `valueSchema` or `schema.registry.url`"),
        ("subscribe=a & readerSchema=2", "`schema.registry.url`"),
        ("subscribe=a & basic.auth.user.info=me:hunter2", "needs `schema.registry.url`"),
        ("subscribe=a & schema.registry.url=me:hunter2@host", "`http://` or `https://`"),
    ];
    check_errors(open_plan, &cases);
    let stream_cases = [
        ("subscribe=a & endingTimestamp=1", "cannot be used with a stream"),
        ("subscribe=a & endingOffsets=latest", "cannot be used with a stream"),
    ];
    check_errors(open_stream, &stream_cases);
    #[cfg(not(feature = "gssapi"))]
    check_errors(open_plan, &[("subscribe=a & kafka.security.protocol=SASL_SSL", "the feature `gssapi`")]);
}

#[test]
fn invalid_write_options_are_rejected() {
    let cases = [
        ("kafka.acks=0", "acknowledged every row"),
        ("kafka.transactional.id=t", "takes its id from its checkpoint"),
        ("kafka.key.serializer=a.B", "`keyFormat`"),
        ("kafka.partitioner.class=my.Own", "DefaultPartitioner"),
        ("kafka.acks=1 & kafka.enable.idempotence=true", "do not work together"),
        ("schemaEvolution=true", "needs `schema.registry.url`"),
        ("startingOffsets=latest", "not recognized"),
    ];
    check_errors(open_sink, &cases);
}

#[test]
fn options_that_conflict_with_typed_settings_are_rejected() {
    let open = |url: &str, options: OptionPairs<'_>| {
        let registry = RegistryConfig::new([url.replace("kafka:", "http:")]).unwrap().with_basic_auth("me", "hunter2");
        let builder = Source::builder(url).with_tls(TlsConfig::default()).with_sasl(Sasl::plain("me", "hunter2"));
        builder.with_registry_config(registry).with_options(options).open().map(drop)
    };
    let cases = [
        ("kafka.sasl.password=hunter2", "`with_sasl`"),
        ("kafka.ssl.protocol=TLSv1.2", "`with_tls`"),
        ("kafka.security.protocol=PLAINTEXT", "would disable"),
        ("basic.auth.user.info=me:hunter2", "`with_registry_config`"),
    ];
    check_errors(open, &cases);
}

#[test]
fn an_error_of_the_client_is_the_source() {
    let (_listener, url) = bind_listener();
    let error = open_plan(&url, vec![("subscribe", "a"), ("kafka.transactional.id", "t")]).unwrap_err();
    let source = error.source().unwrap().downcast_ref::<kafka_client::Error>().unwrap();
    assert_eq!(source.kind(), kafka_client::ErrorKind::Config);
}
