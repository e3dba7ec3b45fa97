//! Every format version of the checkpoint opens with all of its fields.

use colstream_engine::{CheckpointState, ErrorKind, Position};

const KAFKA: &str = include_str!("../checkpoints/1-kafka.json");
const PULSAR: &str = include_str!("../checkpoints/1-pulsar.json");

#[test]
fn version_1_opens_and_loses_nothing() {
    let message = Position::Message { ledger: 11, entry: 101, index: 3 };
    for (text, expected) in [(KAFKA, &[Position::Offset(1042)][..]), (PULSAR, &[Position::Earliest, message])] {
        let state = CheckpointState::parse(text).unwrap();
        assert_eq!(state.positions().into_iter().map(|(_, next)| next).collect::<Vec<_>>(), expected);
        let upgraded = text.replace("\"version\": 1", "\"version\": 2");
        assert_eq!(
            serde_json::to_value(&state).unwrap(),
            serde_json::from_str::<serde_json::Value>(&upgraded).unwrap()
        );
    }
}

#[test]
fn version_2_opens_with_every_inferred_type() {
    let text = include_str!("../checkpoints/2-kafka.json");
    let stored = serde_json::to_value(CheckpointState::parse(text).unwrap()).unwrap();
    assert_eq!(stored, serde_json::from_str::<serde_json::Value>(text).unwrap());
}

#[test]
fn a_later_version_or_a_corrupt_checkpoint_is_rejected() {
    assert!(
        CheckpointState::parse(&KAFKA.replace("\"version\": 1", "\"version\": 3"))
            .unwrap_err()
            .to_string()
            .contains("version 3")
    );
    let changed = [
        KAFKA.replace("1042", "-1"),
        KAFKA.replace("\"kafka\"", "\"pulsar\""),
        KAFKA.replace("\"00c0ffee00c0ffee\"", "\"../x\""),
    ];
    for text in changed.iter().map(String::as_str).chain((0..KAFKA.trim().len()).map(|len| &KAFKA[..len])) {
        assert_eq!(CheckpointState::parse(text).unwrap_err().kind(), ErrorKind::Checkpoint, "{text}");
    }
}
