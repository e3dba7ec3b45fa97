//! Records what was written, deleted and reported, and checks a sink's output against it.

use std::collections::{BTreeMap, BTreeSet};

use colstream_engine::{Partition, Position};

#[derive(Default)]
pub(super) struct History {
    /// The location of each message, by its number. Numbers increase in each partition.
    pub(super) written: BTreeMap<i64, (Partition, Position)>,
    pub(super) deleted: BTreeSet<i64>,
    /// The text of the loss errors and the warnings.
    pub(super) reports: Vec<String>,
}

impl History {
    /// Checks `output`, and returns the number of missing rows.
    pub(super) fn check_output(&self, output: &[i64]) -> usize {
        let mut last_numbers = BTreeMap::new();
        for number in output {
            let (partition, _) = &self.written[number];
            let previous = last_numbers.insert(partition, number);
            assert!(previous < Some(number), "{partition}: row {number} is repeated or out of order in {output:?}");
        }
        let missing: Vec<_> = self.written.iter().filter(|(number, _)| !output.contains(number)).collect();
        for (number, (partition, position)) in &missing {
            assert!(self.deleted.contains(number), "{partition} {position} is missing, and was not deleted");
            let is_reported = self.reports.iter().any(|report| is_covered(report, partition, *position));
            assert!(is_reported, "{partition} {position} is lost, and no report covers it: {:#?}", self.reports);
        }
        missing.len()
    }

    pub(super) fn assert_no_loss_reported(&self) {
        let is_loss = |report: &&String| !report.contains("was empty");
        assert_eq!(self.reports.iter().find(is_loss), None, "no unread message was deleted");
    }
}

/// Returns true if the text of `report` tells a user that the message at `position` may be lost.
fn is_covered(report: &str, partition: &Partition, position: Position) -> bool {
    let Some(text) = report.strip_prefix(&partition.to_string()) else { return false };
    if text.starts_with(" no longer exists") || text.starts_with(" was deleted") || text.starts_with(" was empty") {
        return true;
    }
    if let Some(range) = find_between(text, ": offsets ", " were deleted") {
        let (first, last) = range.split_once(" to ").unwrap();
        return (first.parse().unwrap()..=last.parse().unwrap()).contains(&position.offset().unwrap());
    }
    match (find_between(text, "messages from ", " on may be lost"), find_between(text, "starts at ", ": retention")) {
        (Some(start), Some(end)) => (parse_message_id(start)..parse_message_id(end)).contains(&position),
        _ => false,
    }
}

fn find_between<'a>(text: &'a str, prefix: &str, suffix: &str) -> Option<&'a str> {
    Some(text.split_once(prefix)?.1.split_once(suffix)?.0)
}

/// Parses the `Display` form of a Pulsar position.
fn parse_message_id(text: &str) -> Position {
    let numbers: Vec<i64> = text.split([' ', ':']).filter_map(|word| word.parse().ok()).collect();
    match numbers[..] {
        [] => Position::Earliest,
        [ledger] => Position::Message { ledger, entry: 0, index: 0 },
        [ledger, entry] => Position::Message { ledger, entry, index: i32::MAX },
        [ledger, entry, index, ..] => Position::Message { ledger, entry, index: index.try_into().unwrap() },
    }
}
