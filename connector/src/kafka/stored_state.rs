//! Stores a stream's state in the target cluster, as the metadata of committed offsets.
//!
//! Offsets are the only data that a transaction can commit without a topic of its own. Their metadata is limited, so the
//! compressed state is divided among the groups `NAME`, `NAME.1` and so on. The first part starts with `COUNT:`.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_kafka::{self as client, Consumer, OpenTransactions, transport::Cancellation};
use flate2::{Compression, read::ZlibDecoder, write::ZlibEncoder};

use super::convert_error;
use crate::{CheckpointState, Error, ErrorKind, Result};

/// Below the default of the broker's `offset.metadata.max.bytes`, 4096.
const MAX_PART_BYTES: usize = 4000;
/// Beyond every end offset, so that dashboards show no lag for a group that reads nothing.
const STORED_OFFSET: i64 = i64::MAX;

/// The offsets are those of the first partition of `topic`.
pub(super) struct StateLocation {
    /// The transactional id, and the first group.
    pub(super) name: String,
    pub(super) topic: String,
}

impl StateLocation {
    fn get_group(&self, part_index: usize) -> String {
        if part_index == 0 { self.name.clone() } else { format!("{}.{part_index}", self.name) }
    }

    /// Adds `state` to the open transaction of `producer`.
    pub(super) fn add_state(
        &self,
        producer: &mut client::Producer,
        state: &CheckpointState,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let parts = encode_state(state).map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        for (index, part) in parts.iter().enumerate() {
            let offsets = [(self.topic.as_str(), 0, STORED_OFFSET)];
            producer
                .commit_offsets_with_metadata(&self.get_group(index), &offsets, part, cancellation)
                .map_err(convert_error)?;
        }
        Ok(())
    }

    pub(super) fn fetch_state(
        &self,
        consumer: &Consumer,
        open_transactions: OpenTransactions,
        cancellation: &Cancellation,
    ) -> Result<Option<CheckpointState>> {
        let fetch_part = |index| {
            let partitions = [(self.topic.as_str(), 0)];
            let offsets = consumer.fetch_group_offsets(
                &self.get_group(index),
                Some(&partitions),
                open_transactions,
                cancellation,
            );
            Ok::<_, Error>(offsets.map_err(convert_error)?.pop().map(|entry| entry.metadata))
        };
        let Some(first) = fetch_part(0)? else { return Ok(None) };
        let (part_count, text) = first.split_once(':').unwrap_or_default();
        let mut text = text.to_owned();
        for index in 1..part_count.parse::<u16>().unwrap_or(0) {
            text += &fetch_part(index.into())?.unwrap_or_default();
        }
        match decode_json(&text) {
            Ok(json) => CheckpointState::parse(&json).map(Some),
            Err(source) => {
                // Unless transactions were waited for, one may have committed between two parts.
                let kind = if open_transactions == OpenTransactions::Wait {
                    ErrorKind::Checkpoint
                } else {
                    ErrorKind::Connection
                };
                let message = format_args!(
                    "the offset metadata of the group `{}` is not a checkpoint; another program has changed it",
                    self.name
                );
                Err(Error::new(kind, message).with_source(source))
            }
        }
    }
}

fn encode_state(state: &CheckpointState) -> io::Result<Vec<String>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(state.to_json().as_bytes())?;
    let mut parts: Vec<_> =
        encoder.finish()?.chunks(MAX_PART_BYTES / 4 * 3).map(|part| BASE64_STANDARD.encode(part)).collect();
    parts[0] = format!("{}:{}", parts.len(), parts[0]);
    Ok(parts)
}

fn decode_json(text: &str) -> io::Result<String> {
    io::read_to_string(ZlibDecoder::new(&BASE64_STANDARD.decode(text).map_err(io::Error::other)?[..]))
}
