//! Configuration that both brokers validate before any request. The tests own the port, and never reply.

#![cfg(all(feature = "kafka", feature = "pulsar"))]

use std::{net::TcpListener, time::Duration};

use colstream::{
    Error, ErrorKind, PulsarAuthentication, RegistryConfig, Sasl, Sink, Source, Stop, StreamOptions, Subscriptions,
};

fn format_url(scheme: &str, listener: &TcpListener) -> String {
    format!("{scheme}://{}", listener.local_addr().unwrap())
}

/// Each case has options separated by ` & `, and a substring of the expected error.
fn check_errors(scheme: &str, open: impl Fn(&str, Vec<(&str, &str)>) -> Result<(), Error>, cases: &[(&str, &str)]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for (options, expected) in cases {
        let error = open(
            &format_url(scheme, &listener),
            options.split(" & ").filter_map(|pair| pair.split_once('=')).collect(),
        )
        .unwrap_err();
        let text = error.to_string();
        assert!(
            error.kind() == ErrorKind::InvalidOption && text.contains(expected) && !text.contains("hunter2"),
            "{options}: {text}"
        );
    }
}

fn open_plan(url: &str, options: Vec<(&str, &str)>) -> Result<(), Error> {
    Source::builder(url).with_options(options).open()?.plan().map(drop)
}

fn open_stream(url: &str, options: Vec<(&str, &str)>) -> Result<(), Error> {
    Source::builder(url).with_options(options).open()?.stream(&StreamOptions::default()).map(drop)
}

#[test]
fn an_uppercase_m_is_rejected_in_every_duration() {
    let expected = "minutes or months";
    let shared = [
        ("topic=a & since=3M", expected),
        ("topic=a & until=1y 3M", expected),
        ("topic=a & maxClockSkew=3 M", expected),
    ];
    check_errors("kafka", open_plan, &shared);
    check_errors("pulsar", open_plan, &shared);
    check_errors("pulsar", open_plan, &[("topic=a & pollTimeoutMs=1M30s", expected)]);
    check_errors(
        "kafka",
        open_stream,
        &[("topic=a & maxTriggerDelay=15M", expected), ("topic=a & fetchOffset.retryIntervalMs=1M", expected)],
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for age in ["3m", "3min", "3MIN", "3months", "3MS", "2H"] {
        assert!(Source::builder(&format_url("pulsar", &listener)).with_option("since", age).open().is_ok(), "{age}");
    }
}

#[test]
fn a_typed_setting_for_the_other_broker_is_rejected() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kafka_url = format_url("kafka", &listener);
    let pulsar_url = format_url("pulsar", &listener);
    let sasl = Sasl::scram_sha_512("alice", "hunter2");
    let registry = RegistryConfig::new([format_url("http", &listener)]).unwrap();
    let token = PulsarAuthentication::from_token("hunter2");
    let errors = [
        (Source::builder(&pulsar_url).with_sasl(sasl.clone()).open().unwrap_err(), "with_sasl"),
        (Sink::builder(&pulsar_url).with_registry_config(registry).open().unwrap_err(), "with_registry_config"),
        (Subscriptions::builder(&pulsar_url).with_sasl(sasl).open().unwrap_err(), "with_sasl"),
        (Source::builder(&kafka_url).with_authentication(token.clone()).open().unwrap_err(), "with_authentication"),
        (Sink::builder(&kafka_url).with_admin_authentication(token).open().unwrap_err(), "with_admin_authentication"),
        (
            Source::builder(&kafka_url).with_admin_url(&format_url("http", &listener)).open().unwrap_err(),
            "with_admin_url",
        ),
    ];
    for (error, setter_name) in errors {
        assert_eq!(error.kind(), ErrorKind::InvalidOption);
        assert!(error.to_string().contains(setter_name), "{error}");
    }
}

#[test]
fn the_later_of_a_typed_setter_and_an_option_applies() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = Source::builder(&format_url("pulsar", &listener));
    let get_limit = |builder: colstream::Builder<Source>| builder.open().unwrap().scanner().config().limit;
    assert_eq!(get_limit(builder.clone().with_limit(1).with_option("LIMIT", 2)), Some(2));
    assert_eq!(get_limit(builder.clone().with_option("LIMIT", 2).with_limit(1)), Some(1));
    let error = builder.with_last(1).with_option("since", "1h").open().unwrap_err();
    assert!(error.to_string().contains("`last` and `since` are both set"), "{error}");
}

#[test]
fn debug_output_has_no_credentials() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry_url = format!("http://alice:hunter2@{}", listener.local_addr().unwrap());
    let builder = Source::builder(&format_url("kafka", &listener))
        .with_topic("orders")
        .with_registry(&registry_url)
        .with_option("kafka.security.protocol", "SASL_PLAINTEXT")
        .with_option("kafka.sasl.mechanism", "PLAIN")
        .with_option("kafka.sasl.username", "alice")
        .with_option("kafka.sasl.password", "hunter2");
    let output = format!("{builder:?} {:?}", builder.clone().open().unwrap());
    assert!(output.contains("orders") && !output.contains("hunter2"), "{output}");
}

#[tokio::test]
async fn a_blocking_call_works_inside_a_runtime_and_can_be_stopped() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["kafka", "pulsar"] {
        let stop = Stop::default();
        let source =
            Source::builder(&format_url(scheme, &listener)).with_topic("a").with_stop(stop.clone()).open().unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            stop.set();
        });
        assert_eq!(source.plan().unwrap_err().kind(), ErrorKind::Stopped);
    }
}
