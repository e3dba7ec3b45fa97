//! A pushed predicate or projection never changes the rows of the result.

use std::{ops::RangeInclusive, time::Duration};

use arrow_array::{
    Array, RecordBatch,
    cast::AsArray,
    types::{Int32Type, Int64Type, TimestampMicrosecondType},
};
use colstream_codec::{Mode, Tombstones};
use colstream_engine::{
    BrokerKind, ErrorKind, OffsetSpec, Partition, Position, Predicate, ScanRequest, ValueLayout, testing::Message,
};
use fastrand::Rng;

use crate::support::*;

/// Evaluates `predicate` on the output columns, as a query engine does. A null timestamp matches nothing.
fn evaluate_predicate(predicate: &Predicate, batch: &RecordBatch, row: usize) -> bool {
    let get_column = |nested: &str, flat: &str| batch.column_by_name(nested).unwrap_or_else(|| &batch[flat]);
    match predicate {
        Predicate::TopicIn(topics) => {
            topics.iter().any(|topic| topic == get_column("topic", "__topic").as_string::<i32>().value(row))
        }
        Predicate::PartitionIn(indexes) => {
            indexes.contains(&get_column("partition", "__partition").as_primitive::<Int32Type>().value(row))
        }
        Predicate::OffsetIn(offsets) => {
            offsets.contains(&get_column("offset", "__offset").as_primitive::<Int64Type>().value(row))
        }
        Predicate::TimestampIn(micros) => {
            let times = get_column("timestamp", "__eventTime").as_primitive::<TimestampMicrosecondType>();
            times.is_valid(row) && micros.contains(&times.value(row))
        }
        _ => unreachable!("{predicate:?}"),
    }
}

/// Timestamps are within 3 ms of their order under `maxClockSkew`, and otherwise random, missing or negative.
fn generate_fixture(rng: &mut Rng, kind: BrokerKind) -> Fixture {
    let mut fixture = Fixture::new(kind, 2);
    fixture.broker.create_topic("other", 1);
    fixture.value_layout = if rng.bool() { ValueLayout::Flat } else { ValueLayout::Nested };
    fixture.config.max_clock_skew = (rng.u8(..3) == 0).then_some(Duration::from_millis(3));
    fixture.config.max_split_offsets = rng.bool().then_some(4);
    if rng.u8(..4) == 0 {
        fixture.set_start(OffsetSpec::TimeFilter(rng.i64(0..8)));
    }
    let partitions = [fixture.partition(0), fixture.partition(1), Partition::new("other", 0)];
    for (partition, first_number) in partitions.iter().zip([0, 100, 200]) {
        for index in 0..rng.i64(0..14) {
            let timestamp = match fixture.config.max_clock_skew {
                Some(_) => index + rng.i64(0..=3),
                None => rng.i64(-2..15),
            };
            fixture.broker.append(partition, [create_message(first_number + index).with_timestamp(timestamp)]);
            match rng.u8(..12) {
                0 => fixture.broker.append_marker(partition),
                1 => fixture.broker.roll_ledger(partition),
                2 => drop(fixture.broker.apply_retention(partition)),
                _ => {}
            }
        }
    }
    fixture
}

/// Each bound is an extreme, or within 1 of a multiple of `unit`.
fn generate_range(rng: &mut Rng, unit: i64) -> RangeInclusive<i64> {
    let mut generate_bound = |open_end: i64| match rng.u8(..10) {
        0..3 => open_end,
        3 => rng.choice([i64::MIN, i64::MIN + 1, i64::MAX - 1, i64::MAX]).unwrap(),
        _ => unit * rng.i64(-2..16) + rng.i64(-1..=1),
    };
    generate_bound(i64::MIN)..=generate_bound(i64::MAX)
}

fn generate_predicate(rng: &mut Rng, fixture: &Fixture, kind: BrokerKind) -> Predicate {
    match rng.u8(..8) {
        0 => Predicate::TopicIn(rng.choose_multiple([&*fixture.topic, "other", "missing"].map(String::from), 2)),
        1 => Predicate::PartitionIn(rng.choose_multiple(-1..3, 2)),
        2 | 3 if kind == BrokerKind::Kafka => Predicate::OffsetIn(generate_range(rng, 1)),
        _ => Predicate::TimestampIn(generate_range(rng, 1000)),
    }
}

#[test]
fn a_pushed_predicate_gives_the_same_rows_as_filtering_afterwards() {
    let mut partial_result_count = 0;
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let kind = rng.choice(BROKER_KINDS).unwrap();
        let fixture = generate_fixture(rng, kind);
        let all_batches = fixture.read_batches().unwrap();
        for _ in 0..6 {
            let predicates: Vec<_> = (0..rng.u8(1..3)).map(|_| generate_predicate(rng, &fixture, kind)).collect();
            let mut expected = Vec::new();
            for batch in &all_batches {
                for (row, number) in get_numbers(std::slice::from_ref(batch)).into_iter().enumerate() {
                    if predicates.iter().all(|predicate| evaluate_predicate(predicate, batch, row)) {
                        expected.push(number);
                    }
                }
            }
            partial_result_count += usize::from((1..count_rows(&all_batches)).contains(&expected.len()));
            let request = ScanRequest::from_predicates(predicates.clone()).with_projection(["value"]);
            let actual = get_numbers(&fixture.scan(&request).unwrap());
            assert_eq!(sort_numbers(actual), sort_numbers(expected), "seed {seed}: {predicates:?}");
        }
    }
    assert!(partial_result_count > 300, "only {partial_result_count} requests were selective");
}

#[test]
fn the_row_count_does_not_depend_on_the_projection() {
    let flat_projections = [&[][..], &["a"], &["b.c"], &["__offset"], &["__key", "a"], &["__unknown"]];
    let nested_projections = [&[][..], &["value"], &["value.b.c"], &["offset"], &["key", "value.a"], &["__unknown"]];
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut fixture = Fixture::with_json(&[r#"{"a":1,"b":{"c":2}}"#]);
        fixture.options.mode = rng.choice([Mode::FailFast, Mode::Permissive, Mode::DropMalformed]).unwrap();
        fixture.options.tombstones = rng.choice([Tombstones::Fail, Tombstones::Keep, Tombstones::Skip]).unwrap();
        let mut values = vec![Some(r#"{"a":3}"#), Some(r#"{"b":{"c":4},"d":[]}"#)];
        if fixture.options.mode != Mode::FailFast {
            values.extend([Some("{"), Some(r#"{"a":5,"b":{"c":}}"#)]);
        }
        if fixture.options.tombstones != Tombstones::Fail {
            values.push(None);
        }
        for _ in 0..12 {
            let value = rng.choice(&values).unwrap().map(Vec::from);
            fixture.broker.append(&fixture.partition(0), [Message { value, ..Message::new([]) }]);
        }
        for (layout, projections) in [(ValueLayout::Flat, flat_projections), (ValueLayout::Nested, nested_projections)]
        {
            fixture.value_layout = layout;
            let expected = count_rows(&fixture.read_batches().unwrap());
            for paths in projections {
                let batches = fixture.scan(&ScanRequest::default().with_projection(paths.to_vec())).unwrap();
                assert_eq!(count_rows(&batches), expected, "seed {seed}: {paths:?} with {:?}", fixture.options);
            }
        }
    }
}

#[test]
fn a_projection_gives_its_columns_in_order() {
    let fixture = Fixture::with_json(&[r#"{"a":1,"b":2}"#]);
    for paths in [&["b", "__offset", "a"][..], &["__partition"], &[]] {
        let batches = fixture.scan(&ScanRequest::default().with_projection(paths.to_vec())).unwrap();
        assert_eq!(Vec::from_iter(batches[0].schema_ref().fields().iter().map(|field| field.name())), paths);
    }
}

#[test]
fn a_projection_stays_within_the_configured_columns() {
    let mut fixture = Fixture::with_json(&[r#"{"a":1,"b":{"c":2,"d":3}}"#]);
    fixture.options.columns = Some(vec!["b.c".to_owned()]);
    let scan = |path| fixture.scan(&ScanRequest::default().with_projection([path]));
    assert_eq!(format_column(&scan("b").unwrap(), "b"), ["{c: 2}"]);
    assert_error(scan("a"), ErrorKind::InvalidOption, "the option `columns` does not select");
}

#[test]
fn predicates_narrow_the_splits_and_an_upper_time_bound_needs_max_clock_skew() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 2);
    fixture.append(0, 0..20);
    fixture.append(1, 0..20);
    let predicates = [Predicate::PartitionIn(vec![1]), Predicate::TimestampIn(5_000_000..=8_000_000)];
    let request = ScanRequest::from_predicates(predicates);
    for (skew, end) in [(None, 20), (Some(Duration::from_secs(1)), 10)] {
        fixture.config.max_clock_skew = skew;
        let splits = fixture.create_scanner().plan(&request).unwrap().splits;
        let ranges = Vec::from_iter(splits.iter().map(|split| (split.partition.index, split.start..split.end)));
        assert_eq!(ranges, [(1, Position::Offset(5)..Position::Offset(end))]);
    }
}

#[test]
fn a_predicate_does_not_change_an_inferred_type() {
    let fixture = Fixture::with_json(&[r#"{"a":1}"#, r#"{"a":0.5}"#]);
    let batches = fixture.scan(&ScanRequest::from_predicates([Predicate::OffsetIn(0..=0)])).unwrap();
    assert_eq!(format_column(&batches, "a"), ["1.0"]);
}

#[test]
fn a_limit_applies_after_the_predicates_and_within_the_configured_limit() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..9);
    let filtered = ScanRequest::from_predicates([Predicate::OffsetIn(4..=i64::MAX)]).with_limit(2);
    assert_eq!(get_numbers(&fixture.scan(&filtered).unwrap()), [4, 5]);
    fixture.config.limit = Some(3);
    assert_eq!(get_numbers(&fixture.scan(&ScanRequest::default().with_limit(5)).unwrap()), [0, 1, 2]);
    assert_error(fixture.scan(&filtered), ErrorKind::InvalidOption, "set the limit in the scan request");
}

#[test]
fn an_offset_predicate_is_rejected_on_pulsar() {
    let request = ScanRequest::from_predicates([Predicate::OffsetIn(0..=1)]);
    let result = Fixture::with_numbers(BrokerKind::Pulsar, 0..3).scan(&request);
    assert_error(result, ErrorKind::InvalidOption, "not a position of this broker");
}
