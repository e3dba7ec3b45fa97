//! The messages that a bounded read returns: offsets, times, `last`, `limit` and splits.

use std::time::Duration;

use colstream_engine::{
    Bound, BrokerKind, CommittedOffset, ErrorKind,
    OffsetSpec::{At, Earliest, Last, Latest, TimeFilter, TimeLookup},
    Plan, Position,
    testing::Message,
};

use crate::support::*;

/// Partition 0 has 0 to 4 at the times 1000 to 5000, and partition 1 has 10 to 12 at 1500 to 3500.
fn create_two_partitions() -> Fixture {
    let fixture = Fixture::new(BrokerKind::Kafka, 2);
    fixture.broker.append(&fixture.partition(0), (0..5).map(|n| create_message(n).with_timestamp(1000 * (n + 1))));
    fixture
        .broker
        .append(&fixture.partition(1), (0..3).map(|n| create_message(10 + n).with_timestamp(1500 + 1000 * n)));
    fixture
}

/// Has 0, a batch of 1 to 5, and in a new ledger 6, 7 and 8. Returns their positions too.
fn create_two_ledgers() -> (Fixture, Vec<Position>) {
    let fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let mut positions = fixture.append(0, [0]);
    positions.extend(fixture.broker.append_batch(&fixture.partition(0), (1..6).map(create_message)));
    fixture.broker.roll_ledger(&fixture.partition(0));
    positions.extend(fixture.append(0, 6..9));
    (fixture, positions)
}

fn read_sorted(fixture: &Fixture) -> Vec<i64> {
    sort_numbers(fixture.read_numbers().unwrap())
}

#[test]
fn offsets_include_the_start_and_exclude_the_end() {
    let mut fixture = create_two_partitions();
    for (starts, ends, expected) in [
        ([at_offset(3), Earliest], [Latest, Latest], &[3, 4, 10, 11, 12][..]),
        ([Earliest, Earliest], [at_offset(2), Latest], &[0, 1, 10, 11, 12]),
        ([at_offset(5), at_offset(1)], [at_offset(5), at_offset(2)], &[11]),
    ] {
        fixture.config.start = Some(fixture.create_bound(&starts));
        fixture.config.end = Some(fixture.create_bound(&ends));
        assert_eq!(read_sorted(&fixture), expected, "{starts:?} to {ends:?}");
    }
}

#[test]
fn time_lookups_resolve_to_offsets_in_each_partition() {
    let mut fixture = create_two_partitions();
    for (starts, ends, expected) in [
        ([TimeLookup(3000); 2], [Latest; 2], &[2, 3, 4, 12][..]),
        ([TimeLookup(5000), Earliest], [Latest; 2], &[4, 10, 11, 12]),
        ([Earliest; 2], [TimeLookup(4000); 2], &[0, 1, 2, 10, 11, 12]),
        ([Earliest; 2], [TimeLookup(1001), TimeLookup(1)], &[0]),
    ] {
        fixture.config.start = Some(fixture.create_bound(&starts));
        fixture.config.end = Some(fixture.create_bound(&ends));
        assert_eq!(read_sorted(&fixture), expected, "{starts:?} to {ends:?}");
    }
}

#[test]
fn a_start_time_with_no_later_message_needs_the_latest_strategy() {
    let mut fixture = create_two_partitions();
    fixture.set_start(TimeLookup(4000));
    let error = assert_error(fixture.plan(), ErrorKind::InvalidOption, "startingOffsetsByTimestampStrategy=latest");
    assert_eq!(error.partition(), Some(1));
    fixture.config.falls_back_to_latest = true;
    assert_eq!(read_sorted(&fixture), [3, 4]);
}

#[test]
fn invalid_bounds_are_rejected() {
    let mut fixture = create_two_partitions();
    let message_id = At(Position::Message { ledger: 1, entry: 0, index: 0 });
    for (starts, ends, text) in [
        (&[at_offset(1)][..], [Latest; 2], "omits"),
        (&[at_offset(1); 3], [Latest; 2], "not a selected partition"),
        (&[at_offset(9), at_offset(1)], [Latest; 2], "after its end"),
        (&[Latest, at_offset(1)], [Latest; 2], "cannot be `latest`"),
        (&[Earliest; 2], [Earliest; 2], "cannot be `earliest`"),
        (&[TimeLookup(2000); 2], [TimeLookup(1999); 2], "after its end"),
        (&[message_id, Earliest], [Latest; 2], "not a Kafka position"),
        (&[Last(1), Earliest], [Latest; 2], "applies to all partitions"),
    ] {
        fixture.config.start = Some(fixture.create_bound(starts).require_all_partitions());
        fixture.config.end = Some(fixture.create_bound(&ends));
        assert_error(fixture.plan(), ErrorKind::InvalidOption, text);
    }
}

#[test]
fn an_invalid_bound_is_rejected_before_the_broker_is_contacted() {
    let mut fixture = create_two_partitions();
    fixture.set_start(Latest);
    assert_error(fixture.plan(), ErrorKind::InvalidOption, "cannot be `latest`");
    assert_eq!(fixture.broker.faults().list_calls(), []);
}

#[test]
fn options_of_the_other_read_mode_are_rejected() {
    let mut fixture = create_two_partitions();
    fixture.config.stream_only_option = Some("maxOffsetsPerTrigger");
    assert_error(fixture.plan(), ErrorKind::InvalidOption, "`maxOffsetsPerTrigger` is only for streams");
    fixture.set_end(Latest);
    assert_error(fixture.open_stream(&FOLLOW), ErrorKind::InvalidOption, "`end` cannot be used with a stream");
}

#[test]
fn time_filters_compare_each_message() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::new(kind, 1);
        fixture.append(0, [5, 1, 2, 1, 1, 9, 3, 4, 1, 6]);
        fixture.set_start(TimeFilter(3000));
        assert_eq!(fixture.run_stream().unwrap(), [5, 9, 3, 4, 6], "{kind}");
        fixture.set_end(TimeFilter(6000));
        assert_eq!(fixture.read_numbers().unwrap(), [5, 3, 4], "{kind}");
    }
}

#[test]
fn a_time_filter_after_every_message_gives_an_empty_read() {
    for kind in BROKER_KINDS {
        for skew in [None, Some(Duration::ZERO)] {
            let mut fixture = Fixture::with_numbers(kind, 0..3);
            fixture.config.max_clock_skew = skew;
            fixture.set_start(TimeFilter(1 << 50));
            assert_eq!(fixture.read_numbers().unwrap(), NO_NUMBERS, "{kind}");
        }
    }
}

#[test]
fn max_clock_skew_narrows_the_fetched_range() {
    let mut fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let positions = fixture.append(0, 0..30);
    fixture.set_start(TimeFilter(20_000));
    fixture.set_end(TimeFilter(23_000));
    assert_eq!(fixture.plan().unwrap().splits[0].start, positions[0]);
    fixture.config.max_clock_skew = Some(Duration::from_secs(2));
    let split = fixture.plan().unwrap().splits.remove(0);
    assert_eq!(split.start..split.end, positions[18]..positions[25]);
    assert_eq!(fixture.read_numbers().unwrap(), [20, 21, 22]);
}

#[test]
fn message_ids_select_part_of_a_batch_across_ledgers() {
    let (mut fixture, positions) = create_two_ledgers();
    for (first, &start) in (0..).zip(&positions) {
        for (last, end) in (0..).zip(&positions).filter(|(last, _)| *last >= first) {
            fixture.set_start(At(start));
            fixture.set_end(At(end.successor()));
            assert_eq!(fixture.read_numbers().unwrap(), Vec::from_iter(first..=last));
        }
    }
}

#[test]
fn message_ids_need_not_name_a_message() {
    let (mut fixture, positions) = create_two_ledgers();
    let between_ledgers = At(Position::Message { ledger: positions[0].ledger().unwrap(), entry: 99, index: 0 });
    let beyond_end = At(Position::Message { ledger: 1 << 40, entry: 0, index: 0 });
    for (start, end, expected) in [
        (Earliest, beyond_end, 0..9),
        (beyond_end, Latest, 0..0),
        (Earliest, between_ledgers, 0..6),
        (between_ledgers, Latest, 6..9),
    ] {
        fixture.set_start(start);
        fixture.set_end(end);
        assert_eq!(fixture.read_numbers().unwrap(), Vec::from_iter(expected), "{start:?} to {end:?}");
    }
}

#[test]
fn last_selects_the_newest_messages_before_the_end() {
    let mut fixture = create_two_partitions();
    for (count, ends, expected) in [
        (3, [Latest; 2], &[3, 4, 12][..]),
        (99, [Latest; 2], &[0, 1, 2, 3, 4, 10, 11, 12]),
        (0, [Latest; 2], &[]),
        (2, [TimeFilter(3000); 2], &[1, 11]),
        (2, [at_offset(2), at_offset(1)], &[1, 10]),
        (2, [at_offset(0), Latest], &[11, 12]),
        (3, [TimeLookup(4000), TimeLookup(2000)], &[1, 2, 10]),
    ] {
        fixture.set_start(Last(count));
        fixture.config.end = Some(fixture.create_bound(&ends));
        assert_eq!(read_sorted(&fixture), expected, "{count} before {ends:?}");
    }
}

#[test]
fn last_counts_messages_in_batches_and_across_ledgers() {
    let (mut fixture, positions) = create_two_ledgers();
    for count in 0..11 {
        for (end, position) in (1_i64..).zip(&positions) {
            fixture.set_start(Last(count));
            fixture.set_end(At(position.successor()));
            let expected = end.saturating_sub_unsigned(count).max(0)..end;
            assert_eq!(fixture.read_numbers().unwrap(), Vec::from_iter(expected));
        }
    }
}

#[test]
fn compaction_and_markers_are_not_counted_or_reported() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 2);
    let positions = fixture.append(0, 0..10);
    fixture.broker.compact(&fixture.partition(0), &[1, 2, 3, 5, 6, 7].map(|index| positions[index]));
    fixture.broker.append_marker(&fixture.partition(0));
    fixture.broker.append_marker(&fixture.partition(1));
    assert_eq!(fixture.read_numbers().unwrap(), [0, 4, 8, 9]);
    assert_eq!(fixture.run_stream().unwrap(), [0, 4, 8, 9]);
    assert_eq!(fixture.get_committed_positions(), [11, 1].map(Position::Offset));
    fixture.set_start(Last(3));
    assert_eq!(fixture.read_numbers().unwrap(), [4, 8, 9]);
}

#[test]
fn an_empty_topic_has_columns_and_no_rows() {
    for kind in BROKER_KINDS {
        let fixture = Fixture::new(kind, 2);
        let plan = fixture.plan().unwrap();
        let schema = fixture.create_scanner().get_output_schema(&plan.snapshot).unwrap();
        assert_eq!(format_payload_fields(&schema), "value: Binary");
        assert_eq!(fixture.read_plan(plan).unwrap(), []);
    }
}

#[test]
fn a_read_ends_at_the_planned_end() {
    for kind in BROKER_KINDS {
        let fixture = Fixture::with_numbers(kind, 0..3);
        let plan = fixture.plan().unwrap();
        fixture.append(0, 3..6);
        assert_eq!(get_numbers(&fixture.read_plan(plan).unwrap()), [0, 1, 2], "{kind}");
    }
}

#[test]
fn limit_is_exact_across_batches_and_partitions() {
    let mut fixture = create_two_partitions();
    fixture.options.batch_rows = 3;
    fixture.config.thread_count = 2;
    for limit in 0..10 {
        fixture.config.limit = Some(limit);
        let mut numbers = read_sorted(&fixture);
        numbers.dedup();
        assert_eq!(numbers.len() as u64, limit.min(8));
    }
}

#[test]
fn threads_and_splits_preserve_the_order_of_each_partition() {
    let mut fixture = Fixture::new(BrokerKind::Kafka, 7);
    for index in 0..7 {
        fixture.append(index, (i64::from(index)..700).step_by(7));
    }
    fixture.config.thread_count = 3;
    fixture.config.max_split_offsets = Some(30);
    fixture.options.batch_rows = 16;
    let batches = fixture.read_batches().unwrap();
    assert!(batches.iter().all(|batch| batch.num_rows() <= 16));
    for index in 0..7 {
        let numbers: Vec<_> = get_numbers(&batches).into_iter().filter(|number| number % 7 == index).collect();
        assert_eq!(numbers, Vec::from_iter((index..700).step_by(7)));
    }
}

#[test]
fn each_split_of_a_serialized_plan_is_readable_alone() {
    let mut fixture = create_two_partitions();
    fixture.config.min_splits = Some(5);
    fixture.config.max_split_offsets = Some(2);
    fixture.set_start(TimeFilter(1001));
    let plan: Plan = serde_json::from_str(&serde_json::to_string(&fixture.plan().unwrap()).unwrap()).unwrap();
    let read_splits = |splits| get_numbers(&fixture.read_plan(Plan::new(plan.snapshot.clone(), splits)).unwrap());
    let numbers: Vec<_> = plan.splits.iter().map(|split| read_splits(vec![split.clone()])).collect();
    assert_eq!(numbers, [&[1, 2][..], &[3, 4], &[10], &[11, 12]]);
}

#[test]
fn disjoint_splits_of_one_partition_are_read_in_order() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..6);
    fixture.config.max_split_offsets = Some(2);
    let mut plan = fixture.plan().unwrap();
    plan.splits.remove(1);
    plan.splits.reverse();
    assert_eq!(get_numbers(&fixture.read_plan(plan).unwrap()), [0, 1, 4, 5]);
}

#[test]
fn a_predefined_subscription_gives_the_start_unless_an_option_does() {
    let (mut fixture, positions) = create_two_ledgers();
    let acknowledged = vec![positions[3]..positions[5], positions[7]..positions[8]];
    fixture
        .broker
        .set_committed_offset(&fixture.partition(0), CommittedOffset { position: positions[2], acknowledged });
    assert_eq!(fixture.read_numbers().unwrap(), [2, 5, 6, 8]);
    fixture.config.limit = Some(1);
    assert_eq!([(); 5].map(|()| fixture.run_stream().unwrap()).concat(), [2, 5, 6, 8]);
    fixture.config.start = Some(Bound::uniform("startingOffsets", Earliest));
    assert_eq!(fixture.read_numbers().unwrap(), [0]);
}

#[test]
fn metadata_columns_describe_each_message() {
    let fixture = Fixture::new(BrokerKind::Kafka, 2);
    let headers = vec![("a".to_owned(), Some(vec![1])), ("a".to_owned(), None)];
    fixture.broker.append_marker(&fixture.partition(0));
    fixture.broker.append(&fixture.partition(0), [Message { key: Some(vec![255]), headers, ..create_message(1) }]);
    fixture.broker.append(&fixture.partition(1), [Message::new("2")]);
    let batches = fixture.read_batches().unwrap();
    for (name, expected) in [
        ("__key", ["ff", "null"]),
        ("__topic", [&fixture.topic, &fixture.topic]),
        ("__partition", ["0", "1"]),
        ("__offset", ["1", "0"]),
        ("__eventTime", ["1970-01-01T00:00:01Z", "null"]),
        ("__headers", ["[{key: a, value: 01}, {key: a, value: null}]", "null"]),
    ] {
        assert_eq!(format_column(&batches, name), expected, "{name}");
    }
}
