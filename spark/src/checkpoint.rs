//! Reads the checkpoint directory of a Spark query.
//!
//! `offsets/N` is written before micro-batch N runs, and `commits/N` after. An offsets file has a line with a version, a
//! line with settings, and a line for each source.

use std::{fmt::Display, fs, io, path::Path};

use colstream::{CheckpointState, Error, ErrorKind, Result, Subscriptions};
use colstream_engine::{BrokerKind, is_spark_checkpoint};
use colstream_schema::check_local_path;

use crate::{
    offset::{Offset, StateOffset, find_format_version, parse_kafka_offset},
    source_files::{INITIAL_OFFSET_FILE, strip_version_line},
};

/// Deletes the Pulsar subscriptions of a stopped Spark query or stream, and returns their names.
///
/// `directory` is a `checkpointLocation`, or the checkpoint directory of a [`Stream`](colstream::Stream).
pub fn release_checkpoint(subscriptions: &Subscriptions, directory: &Path) -> Result<Vec<String>> {
    if !is_spark_checkpoint(directory) {
        return subscriptions.release_checkpoint(directory);
    }
    // A query that stopped between its last two offsets may have the subscription of either.
    let read_files = || {
        let batch_ids = list_batch_ids(directory, "offsets")?.into_iter().rev().take(2);
        batch_ids.map(|batch_id| read_offsets_file(directory, batch_id)).collect::<Result<Vec<_>>>()
    };
    release_offsets(subscriptions, &read_files().map_err(|error| add_location(error, directory))?)
}

/// Deletes the Pulsar subscriptions that the text of some files in `offsets` names, and returns their names.
pub fn release_offsets(subscriptions: &Subscriptions, offsets_files: &[String]) -> Result<Vec<String>> {
    let mut states = Vec::new();
    for text in offsets_files {
        for line in parse_source_offsets(text)? {
            if let Some(offset) = StateOffset::parse(&line)? {
                states.push(offset.end);
            }
        }
    }
    subscriptions.release_states(&states)
}

/// Returns the options that start a read after the last micro-batch that a query of a JVM connector has committed.
///
/// `source_index` is required if the query has several sources.
pub fn read_start_options(directory: &Path, source_index: Option<usize>) -> Result<Vec<(&'static str, String)>> {
    check_local_path(directory)?;
    let offsets = read_starting_offsets(directory, source_index).map_err(|error| add_location(error, directory))?;
    Ok(vec![("startingOffsets", offsets), ("unlistedPartitions", "earliest".to_owned())])
}

/// Returns the state of each source on a broker of this `kind`, after the last micro-batch that a query has committed.
pub fn read_committed_states(directory: &Path, kind: BrokerKind) -> Result<Vec<CheckpointState>> {
    let read_states = || {
        let Some(batch_id) = list_batch_ids(directory, "commits")?.pop() else {
            return Err(create_error("its query has committed no micro-batch"));
        };
        let mut states = Vec::new();
        for line in parse_source_offsets(&read_offsets_file(directory, batch_id)?)? {
            match Offset::parse(&line, kind) {
                Ok(Offset::State(offset)) if offset.end.broker_kind() == kind => states.push(offset.end),
                Ok(Offset::Positions(positions)) => states.push(CheckpointState::from_positions(kind, positions)),
                _ => {}
            }
        }
        Ok(states)
    };
    read_states().map_err(|error| add_location(error, directory))
}

/// Returns `pulsar-spark` or `version-1` if that wrote an offset in `offsets_file`. Their columns differ from today's.
pub fn find_origin(offsets_file: &str) -> Result<Option<&'static str>> {
    for line in parse_source_offsets(offsets_file)? {
        if find_format_version(&line) == Some(1) {
            return Ok(Some("version-1"));
        }
        if colstream::parse_pulsar_offsets(&line).is_some_and(|ids| !ids.is_empty()) {
            return Ok(Some("pulsar-spark"));
        }
    }
    Ok(None)
}

fn read_starting_offsets(directory: &Path, source_index: Option<usize>) -> Result<String> {
    let Some(last_planned) = list_batch_ids(directory, "offsets")?.pop() else {
        return Err(create_error("no Spark query has stored an offset in it"));
    };
    let last_committed = list_batch_ids(directory, "commits")?.pop();
    let lines = parse_source_offsets(&read_offsets_file(directory, last_committed.unwrap_or(last_planned))?)?;
    let index = match source_index {
        Some(index) if index < lines.len() => index,
        None if lines.len() == 1 => 0,
        _ => {
            return Err(create_error(format_args!(
                "its query has {} sources; specify the index of one, from 0",
                lines.len()
            )));
        }
    };
    if StateOffset::parse(&lines[index])?.is_some() {
        return Err(create_error("colstream wrote it, so a query resumes from it without start options"));
    }
    if last_committed != Some(last_planned) {
        tracing::warn!(
            "micro-batch {last_planned} was started and not committed, so it is read again, as Spark would do"
        );
    }
    let offsets = if last_committed.is_some() && lines[index] != "-" {
        convert_committed_offset(&lines[index])
    } else {
        let path = directory.join(format!("sources/{index}/{INITIAL_OFFSET_FILE}"));
        Some(strip_version_line(&fs::read_to_string(path).map_err(convert_io_error)?).to_owned())
    };
    offsets.ok_or_else(|| create_error(format_args!("source {index} is neither Kafka nor Pulsar")))
}

fn convert_committed_offset(line: &str) -> Option<String> {
    if parse_kafka_offset(line).is_some() {
        return Some(line.to_owned());
    }
    colstream::pulsar_offsets_after(line)
}

/// Returns the sorted micro-batch ids in the log `log_name`.
fn list_batch_ids(directory: &Path, log_name: &str) -> Result<Vec<u64>> {
    let entries = match fs::read_dir(directory.join(log_name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && directory.is_dir() => return Ok(Vec::new()),
        entries => entries.map_err(convert_io_error)?,
    };
    let mut batch_ids = Vec::new();
    for entry in entries {
        if let Ok(batch_id) = entry.map_err(convert_io_error)?.file_name().to_string_lossy().parse() {
            batch_ids.push(batch_id);
        }
    }
    batch_ids.sort_unstable();
    Ok(batch_ids)
}

fn read_offsets_file(directory: &Path, batch_id: u64) -> Result<String> {
    let file_name = format!("offsets/{batch_id}");
    fs::read_to_string(directory.join(&file_name)).map_err(|error| convert_io_error(error).with_context(&file_name))
}

/// Returns the offset of each source. In version 2, each is prefixed with the source's name and a colon.
fn parse_source_offsets(text: &str) -> Result<Vec<String>> {
    let lines = text.lines().skip(2).filter(|line| !line.is_empty());
    match text.lines().next() {
        Some("v1") => Ok(lines.map(str::to_owned).collect()),
        Some("v2") => {
            let mut named_offsets: Vec<_> = lines.filter_map(|line| line.split_once(':')).collect();
            named_offsets.sort_by_key(|&(name, _)| (name.parse::<u64>().ok(), name));
            Ok(named_offsets.into_iter().map(|(_, offset)| offset.to_owned()).collect())
        }
        _ => Err(create_error("the first line of an offsets file is neither `v1` nor `v2`")),
    }
}

fn create_error(reason: impl Display) -> Error {
    Error::new(ErrorKind::Checkpoint, reason)
}

fn convert_io_error(error: io::Error) -> Error {
    Error::from_source(ErrorKind::Checkpoint, error)
}

fn add_location(error: Error, directory: &Path) -> Error {
    error.with_context(format_args!("checkpoint {}", directory.display()))
}
