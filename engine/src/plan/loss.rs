//! Reports messages that were deleted before they were read.

use std::fmt::Display;

use crate::{Error, ErrorKind, Partition, Position, Result, Scanner};

impl Scanner {
    /// Reports that the next message was expected at `expected`, and the partition's nearest position is `actual`.
    pub(crate) fn report_gap(&self, partition: &Partition, expected: Position, actual: Position) -> Result<()> {
        let message = match (expected, actual) {
            (Position::Offset(first), Position::Offset(end)) if first < end => {
                format!("{partition}: offsets {first} to {} were deleted before they were read", end - 1)
            }
            // Whole ledgers are deleted, and the broker keeps no count of their entries.
            _ if expected < actual => format!(
                "{partition}: the messages from {expected} on may be lost, since the topic now starts at {actual}: \
                 retention, a message TTL or a truncation deleted the ledgers before it"
            ),
            _ => format!("{partition} ends at {actual}, before {expected}; it may have been truncated or recreated"),
        };
        self.report_loss(partition, message).map_err(|error| error.with_position(expected))
    }

    pub(crate) fn report_deleted_partition(&self, partition: &Partition) -> Result<()> {
        self.report_loss(partition, format_args!("{partition} no longer exists, so its unread messages may be lost"))
    }

    /// Fails, or logs a warning under `failOnDataLoss=false`.
    pub(crate) fn report_loss(&self, partition: &Partition, message: impl Display) -> Result<()> {
        if self.config.fails_on_data_loss {
            let error = Error::new(ErrorKind::DataLoss, message).with_partition(partition);
            return Err(error.with_hint("set `failOnDataLoss=false` to continue with the remaining messages"));
        }
        tracing::warn!("{message}");
        Ok(())
    }
}
