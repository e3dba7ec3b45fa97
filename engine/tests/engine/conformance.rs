//! `MemoryBroker` passes the conformance suite that `e2e/test_conformance.py` runs on the real adapters.

use colstream_engine::{
    BrokerKind, Partition,
    testing::{
        Fault, Message, Operation,
        conformance::{ExpectedTopics, check_broker},
    },
};

use crate::support::*;

/// Partition 0 has a deleted prefix, a batch, a marker and two ledgers; 1 has unordered timestamps; 2 is empty.
fn create_topics(kind: BrokerKind) -> (Fixture, ExpectedTopics) {
    let fixture = Fixture::new(kind, 3);
    let partition = fixture.partition(0);
    fixture.broker.select_topics(&[&fixture.topic, "missing"]);
    fixture.append(0, 0..2);
    fixture.delete_messages(0);
    let headers = vec![("a".to_owned(), Some(vec![1])), ("b".to_owned(), None)];
    let mut messages = vec![Message { key: Some(Vec::new()), value: None, headers, ..create_message(2) }];
    messages.extend((3..12).map(create_message));
    fixture.broker.append_batch(&partition, messages[..6].to_vec());
    fixture.broker.append_marker(&partition);
    fixture.broker.roll_ledger(&partition);
    fixture.broker.append(&partition, messages[6..].to_vec());
    let unordered = [5, 1, 9, 3].map(create_message).to_vec();
    fixture.broker.append(&fixture.partition(1), unordered.clone());
    let partitions = vec![(partition, messages), (fixture.partition(1), unordered), (fixture.partition(2), Vec::new())];
    (fixture, ExpectedTopics { partitions, missing: vec![Partition::new("missing", -1)] })
}

#[test]
fn the_memory_broker_conforms_as_kafka_and_as_pulsar() {
    for kind in BROKER_KINDS {
        let (fixture, expected) = create_topics(kind);
        check_broker(fixture.broker, &expected).unwrap();
    }
}

#[test]
#[should_panic(expected = "a fetch returns every message")]
fn the_suite_detects_an_end_position_that_omits_messages() {
    let (fixture, expected) = create_topics(BrokerKind::Kafka);
    fixture.broker.faults().inject(Operation::ResolvePositions, Fault::StaleMetadata);
    check_broker(fixture.broker, &expected).unwrap();
}
