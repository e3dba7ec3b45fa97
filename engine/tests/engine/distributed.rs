//! The planner under `Execution::Distributed`, and the subscription that its driver moves.

use colstream_engine::{
    BrokerKind, CheckpointState, ErrorKind, Execution, MicroBatchPlanner, OffsetSpec, Plan, Position, RateLimits,
    Result, SubscriptionTracker,
};

use crate::support::*;

/// Returns a planner and its initial state, at the earliest positions.
fn start_query(fixture: &mut Fixture) -> (MicroBatchPlanner, CheckpointState) {
    fixture.set_start(OffsetSpec::Earliest);
    let planner = create_planner(fixture);
    let state = planner.resolve_initial_state().unwrap();
    (planner, state)
}

fn create_planner(fixture: &Fixture) -> MicroBatchPlanner {
    MicroBatchPlanner::new(fixture.create_scanner(), Execution::Distributed).unwrap()
}

/// Reads a micro-batch as another process would, from the two states alone.
fn read_between(fixture: &Fixture, start: &CheckpointState, end: &CheckpointState) -> Result<Vec<i64>> {
    let splits = create_planner(fixture).get_ranges_between(start, end)?;
    Ok(get_numbers(&fixture.read_plan(Plan::new(fixture.create_scanner().resolve_snapshot()?, splits))?))
}

/// Plans and reads the micro-batch after `state`, and advances `state` to its end.
fn run_micro_batch(fixture: &Fixture, planner: &mut MicroBatchPlanner, state: &mut CheckpointState) -> Vec<i64> {
    let end = planner.plan_end(state, RateLimits::Apply).unwrap();
    let numbers = read_between(fixture, state, &end).unwrap();
    *state = end;
    numbers
}

#[test]
fn a_replayed_micro_batch_has_the_same_rows() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::with_numbers(kind, 0..3);
        let (mut planner, start) = start_query(&mut fixture);
        let end = planner.plan_end(&start, RateLimits::Apply).unwrap();
        assert_eq!(read_between(&fixture, &start, &end).unwrap(), [0, 1, 2]);
        fixture.broker.create_topic(&fixture.topic, 2);
        fixture.append(0, [3]);
        fixture.append(1, [4]);
        assert_eq!(read_between(&fixture, &start, &end).unwrap(), [0, 1, 2]);
        assert_eq!(sort_numbers(run_micro_batch(&fixture, &mut planner, &mut end.clone())), [3, 4]);
    }
}

#[test]
fn a_query_starts_at_latest_and_an_idle_plan_equals_its_start() {
    for kind in BROKER_KINDS {
        let fixture = Fixture::new(kind, 2);
        fixture.append(0, 0..3);
        let mut planner = create_planner(&fixture);
        let start = planner.resolve_initial_state().unwrap();
        assert_eq!(planner.plan_end(&start, RateLimits::Apply).unwrap(), start, "{kind}");
    }
}

#[test]
fn the_latest_state_keeps_the_identity_of_the_initial_state() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..3);
    let (planner, start) = start_query(&mut fixture);
    let latest = planner.resolve_latest_state(Some(start.clone())).unwrap();
    assert_eq!(latest.subscription(), start.subscription());
    assert_eq!(read_between(&fixture, &start, &latest).unwrap(), [0, 1, 2]);
    assert_ne!(planner.resolve_latest_state(None).unwrap().subscription(), start.subscription());
}

#[test]
fn rate_limits_apply_unless_they_are_ignored() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..5);
    fixture.config.max_trigger_offsets = Some(2);
    let (mut planner, mut state) = start_query(&mut fixture);
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [0, 1]);
    let end = planner.plan_end(&state, RateLimits::Ignore).unwrap();
    assert_eq!(read_between(&fixture, &state, &end).unwrap(), [2, 3, 4]);
}

#[test]
fn max_bytes_is_shared_among_partitions_and_can_end_inside_an_entry() {
    let mut fixture = Fixture::new(BrokerKind::Pulsar, 2);
    fixture.broker.append_batch(&fixture.partition(0), (10..13).map(create_message));
    fixture.broker.append_batch(&fixture.partition(1), (20..26).map(create_message));
    fixture.config.max_trigger_bytes = Some(8);
    let (mut planner, mut state) = start_query(&mut fixture);
    let numbers = [(); 4].map(|()| run_micro_batch(&fixture, &mut planner, &mut state));
    assert_eq!(numbers, [&[10, 11, 20, 21][..], &[12, 22, 23, 24], &[25], &[]]);
}

#[test]
fn available_now_fixes_the_end_at_the_next_plan() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    fixture.config.max_trigger_offsets = Some(2);
    let (mut planner, mut state) = start_query(&mut fixture);
    planner.set_available_now();
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [0, 1]);
    fixture.append(0, 3..6);
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [2]);
    assert_eq!(planner.plan_end(&state, RateLimits::Apply).unwrap(), state);
}

#[test]
fn a_loss_fails_both_planning_and_replay() {
    for kind in BROKER_KINDS {
        let mut fixture = Fixture::with_numbers(kind, 0..3);
        let (mut planner, start) = start_query(&mut fixture);
        let end = planner.plan_end(&start, RateLimits::Apply).unwrap();
        fixture.delete_messages(0);
        assert_error(read_between(&fixture, &start, &end), ErrorKind::DataLoss, "partition 0");
        assert_error(planner.plan_end(&start, RateLimits::Apply), ErrorKind::DataLoss, "partition 0");
    }
}

#[test]
fn an_expired_ledger_with_no_unread_message_is_skipped_in_its_own_micro_batch() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
    let (mut planner, mut state) = start_query(&mut fixture);
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [0, 1]);
    SubscriptionTracker::new(fixture.create_scanner()).commit(&state).unwrap();
    fixture.delete_messages(0);
    fixture.append(0, [2]);
    assert_eq!([(); 2].map(|()| run_micro_batch(&fixture, &mut planner, &mut state)), [&[][..], &[2]]);
}

#[test]
fn a_micro_batch_that_only_skips_a_ledger_does_not_suppress_the_next_warning() {
    let mut fixture = Fixture::new(BrokerKind::Pulsar, 1);
    let (mut planner, mut state) = start_query(&mut fixture);
    for numbers in [0..0, 0..1] {
        fixture.broker.roll_ledger(&fixture.partition(0));
        fixture.append(0, numbers);
        state = planner.plan_end(&state, RateLimits::Apply).unwrap();
        fixture.assert_one_warning("was empty, and the broker has since replaced its ledger");
    }
}

#[test]
fn states_of_different_runs_are_compared_for_truncation_and_deleted_topics() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..5);
    let planner = create_planner(&fixture);
    let start = planner.resolve_latest_state(None).unwrap();
    let get_ranges = || planner.get_ranges_between(&start, &planner.resolve_latest_state(None).unwrap());
    fixture.broker.truncate(&fixture.partition(0), 2);
    assert_error(get_ranges(), ErrorKind::DataLoss, "ends at offset 2, before offset 5");
    fixture.broker.delete_topic(&fixture.topic);
    assert_error(get_ranges(), ErrorKind::DataLoss, "no longer exists");
    fixture.broker.create_topic(&fixture.topic, 1);
    assert_error(get_ranges(), ErrorKind::Checkpoint, "recreated");
}

#[test]
fn an_accepted_recreation_is_an_empty_micro_batch_and_then_the_whole_topic() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..2);
    fixture.config.fails_on_data_loss = false;
    let (mut planner, mut state) = start_query(&mut fixture);
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [0, 1]);
    fixture.broker.delete_topic(&fixture.topic);
    fixture.broker.create_topic(&fixture.topic, 1);
    fixture.append(0, 2..5);
    planner.set_available_now();
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), NO_NUMBERS);
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [2, 3, 4]);
    fixture.assert_one_warning("the topic was recreated");
}

#[test]
fn a_state_without_topic_ids_gains_them() {
    let fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    let mut planner = create_planner(&fixture);
    let mut state = planner.create_empty_state().with_positions([(fixture.partition(0), Position::Offset(1))]);
    assert_eq!(run_micro_batch(&fixture, &mut planner, &mut state), [1, 2]);
    fixture.broker.delete_topic(&fixture.topic);
    fixture.broker.create_topic(&fixture.topic, 1);
    assert_error(planner.plan_end(&state, RateLimits::Apply), ErrorKind::Checkpoint, "recreated");
}

#[test]
fn the_tracker_commits_group_offsets_for_the_start_and_then_the_end() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Kafka, 0..3);
    let (mut planner, start) = start_query(&mut fixture);
    let end = planner.plan_end(&start, RateLimits::Apply).unwrap();
    let get_offset = || fixture.broker.list_subscriptions(&fixture.partition(0))[start.subscription().unwrap()];
    let mut tracker = SubscriptionTracker::new(fixture.create_scanner());
    tracker.subscribe_initial(&start, &end).unwrap();
    assert_eq!(get_offset(), Position::Offset(0));
    tracker.commit(&end).unwrap();
    assert_eq!(get_offset(), Position::Offset(3));
}

#[test]
fn the_tracker_retains_a_ledger_while_it_may_contain_a_chunk_of_an_unread_message() {
    let mut fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
    let partition = fixture.partition(0);
    let (mut planner, mut state) = start_query(&mut fixture);
    let mut tracker = SubscriptionTracker::new(fixture.create_scanner());
    fixture.broker.roll_ledger(&partition);
    // A message's chunks span at most 600 seconds.
    for (seconds, deleted_count) in [(599, 0), (602, 2)] {
        fixture.append(0, [seconds]);
        run_micro_batch(&fixture, &mut planner, &mut state);
        tracker.commit(&state).unwrap();
        assert_eq!(fixture.broker.apply_retention(&partition).len(), deleted_count);
    }
}

#[test]
fn the_tracker_replaces_the_subscription_of_a_previous_run() {
    let fixture = Fixture::with_numbers(BrokerKind::Pulsar, 0..2);
    let planner = create_planner(&fixture);
    let [previous, current] = [(); 2].map(|()| planner.resolve_latest_state(None).unwrap());
    SubscriptionTracker::new(fixture.create_scanner()).commit(&previous).unwrap();
    SubscriptionTracker::new(fixture.create_scanner()).subscribe_next(&previous, &current).unwrap();
    let names = Vec::from_iter(fixture.broker.list_subscriptions(&fixture.partition(0)).into_keys());
    assert_eq!(names, [current.subscription().unwrap()]);
}
