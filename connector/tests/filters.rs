//! The translation of filters on a Pulsar source's metadata columns.

use colstream::{Predicate, Source, engine::Expression};
use serde_json::{Value, json};

fn call(operator: &str, column: &str, literals: &[Value]) -> Value {
    let to_literal = |value: &Value| json!({ if value.is_string() { "string" } else { "integer" }: value });
    let operands: Vec<_> = [json!({ "column": column })].into_iter().chain(literals.iter().map(to_literal)).collect();
    json!({ "call": [operator, operands] })
}

fn translate(filter: Value) -> Option<(Vec<Predicate>, bool)> {
    let source = Source::builder("pulsar://127.0.0.1:1").with_topic("t").open().unwrap();
    let pushdown = serde_json::from_value::<Expression>(filter).unwrap().translate(source.scanner().layout())?;
    Some((pushdown.predicates, pushdown.is_exact))
}

#[test]
fn only_a_single_range_is_exact() {
    let times = |range| vec![Predicate::TimestampIn(range)];
    assert_eq!(translate(call(">", "__publishTime", &[json!(5)])), Some((times(6..=i64::MAX), true)));
    assert_eq!(translate(call("IN", "__publishTime", &[json!(9), json!(5)])), Some((times(5..=9), false)));
    assert_eq!(translate(call("IS_NOT_NULL", "__publishTime", &[])), Some((Vec::new(), true)));
}

#[test]
fn a_partition_name_selects_its_topic_and_index() {
    let predicates = vec![Predicate::TopicIn(vec!["a".into(), "b".into()]), Predicate::PartitionIn(vec![3, -1])];
    assert_eq!(translate(call("IN", "__topic", &[json!("a-partition-3"), json!("b")])), Some((predicates, false)));
}

#[test]
fn other_filters_are_left_to_spark() {
    let time = call("=", "__publishTime", &[json!(1)]);
    for filter in [
        call(">", "__publishTime", &[json!(i64::MAX)]),
        call(">", "__topic", &[json!("a")]),
        call("=", "__eventTime", &[json!(1)]),
        call("IS_NOT_NULL", "__key", &[]),
        call("=", "offset", &[json!(1)]),
        json!({ "call": ["NOT", [time]] }),
        json!({ "call": ["OR", [time, call("=", "__topic", &[json!("a")])]] }),
        json!({ "call": ["IN", [{ "column": "__publishTime" }, { "integer": 1 }, "other"]] }),
    ] {
        assert_eq!(translate(filter.clone()), None, "{filter}");
    }
}

#[test]
fn a_conjunction_pushes_the_operands_that_it_can() {
    let time = call(">=", "__publishTime", &[json!(5)]);
    let predicates = vec![Predicate::TimestampIn(5..=i64::MAX)];
    assert_eq!(translate(json!({ "call": ["AND", [time, "other"]] })), Some((predicates.clone(), false)));
    assert_eq!(translate(json!({ "call": ["AND", [time]] })), Some((predicates, true)));
    assert_eq!(translate(json!({ "call": ["AND", ["other", "other"]] })), None);
}
