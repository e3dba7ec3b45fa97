//! The files in `sources/N` of a Spark checkpoint, which a JVM source can use and a Python source cannot.

use std::collections::BTreeMap;

use colstream::{CheckpointState, Position, Result};

use crate::{json::to_json, offset::format_kafka_offset};

/// The start of the query, where both JVM connectors store it: a version line, and an offset.
pub(crate) const INITIAL_OFFSET_FILE: &str = "0";
/// What Spark's Kafka offsets have no field for: the stream's id, its topic ids and its time filter.
const METADATA_FILE: &str = "colstream";

#[derive(Debug)]
pub(crate) struct SourceFiles {
    contents: BTreeMap<String, String>,
    updates: BTreeMap<String, String>,
}

impl SourceFiles {
    pub(crate) fn new(contents: BTreeMap<String, String>) -> Self {
        Self { contents, updates: BTreeMap::new() }
    }

    pub(crate) fn get_initial_offset(&self) -> Option<&str> {
        self.contents.get(INITIAL_OFFSET_FILE).map(|text| strip_version_line(text))
    }

    pub(crate) fn set_initial_offset(&mut self, initial: &CheckpointState) {
        if self.get_initial_offset().is_none() {
            self.set(INITIAL_OFFSET_FILE, format!("\0v1\n{}", format_kafka_offset(&initial.positions())));
        }
    }

    pub(crate) fn get_metadata(&self) -> Result<Option<CheckpointState>> {
        self.contents.get(METADATA_FILE).map(|text| CheckpointState::parse(text)).transpose()
    }

    /// The positions are stored as zero, so that the file changes only with the partitions.
    pub(crate) fn set_metadata(&mut self, state: &CheckpointState) {
        let zeros = state.partitions().into_iter().map(|partition| (partition, Position::Offset(0)));
        self.set(METADATA_FILE, to_json(&state.with_positions(zeros)));
    }

    pub(crate) fn take_updates(&mut self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.updates)
    }

    fn set(&mut self, name: &str, text: String) {
        if self.contents.get(name) != Some(&text) {
            self.updates.insert(name.to_owned(), text.clone());
            self.contents.insert(name.to_owned(), text);
        }
    }
}

pub(crate) fn strip_version_line(text: &str) -> &str {
    text.lines().last().unwrap_or_default().trim_start_matches('\0')
}
