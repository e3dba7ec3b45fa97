//! Parsing of string options and Java-style properties.

use std::num::NonZero;

use colstream_schema::Options;

#[test]
fn properties_follow_java_conventions_and_errors_include_the_prefix() {
    let mut options = Options::from_iter([
        ("Client.Handler", "org.example.Second"),
        ("client.enabled", " "),
        ("client.metrics.level", "debug"),
        ("client.timeout.ms", "1"),
        ("CLIENT.TIMEOUT.MS", "soon"),
        ("client.enabeld", "true"),
    ]);
    let mut client = options.take_properties("client.");
    assert!(options.is_empty());
    assert_eq!(client.take_choice("handler", &[("First", 1), ("Second", 2)]).unwrap(), Some(2));
    assert_eq!(client.take_optional_flag("enabled").unwrap(), None);
    assert_eq!(client.take_matching("unused Metrics.*"), ["metrics.level"]);
    assert_eq!(
        client.take_millis("timeout.ms").unwrap_err().to_string(),
        "option `client.timeout.ms` is `soon`; expected a non-negative integer"
    );
    assert_eq!(
        client.finish().unwrap_err().to_string(),
        "option `client.enabeld` is not recognized for this operation; did you mean `enabled`?"
    );
}

#[test]
fn top_level_choices_do_not_follow_java_conventions() {
    let mut options = Options::from_iter([("mark", "."), ("enabled", "")]);
    assert_eq!(options.take_choice("mark", &[(".", 1), (",", 2)]).unwrap(), Some(1));
    assert_eq!(
        options.take_flag("enabled").unwrap_err().to_string(),
        "option `enabled` is ``; expected one of true, false"
    );
}

#[test]
fn integer_errors_describe_the_valid_range() {
    let create_options = |value| Options::from_iter([("count", value)]);
    for (error, expected) in [
        (create_options("0").take_number::<NonZero<u8>>("count").unwrap_err(), "a positive integer"),
        (create_options("256").take_number::<u8>("count").unwrap_err(), "a smaller integer"),
        (create_options("1.5").take_number::<i8>("count").unwrap_err(), "an integer"),
    ] {
        assert!(error.to_string().ends_with(expected), "{error}");
    }
}

#[test]
fn set_replaces_the_value_and_debug_redacts_it() {
    let mut options = Options::from_iter([("PASSWORD", "first")]);
    options.set("password", "second");
    assert_eq!(options.get("Password"), Some("second"));
    assert_eq!(format!("{options:?}"), r#"{"password": <redacted>}"#);
}
