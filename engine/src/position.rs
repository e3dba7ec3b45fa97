//! Partitions, and positions in them.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// One partition of a topic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// The topic. On Pulsar it is the full name, without `-partition-N`.
    pub topic: Arc<str>,
    /// The partition's index, or -1 for a non-partitioned Pulsar topic.
    #[serde(rename = "partition")]
    pub index: i32,
}

/// A position between messages: a read from it returns the first message at or after it. Every range excludes its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Position {
    /// Before every message. It is also the end position of a Pulsar partition with no deliverable message.
    Earliest,
    /// A Kafka offset.
    Offset(i64),
    /// A Pulsar message id.
    Message {
        /// The ledger id.
        ledger: i64,
        /// The entry id, or -1 in a ledger that was empty.
        entry: i64,
        /// The index in the producer's batch, or 0 for an unbatched message.
        index: i32,
    },
}

impl Position {
    /// Returns the position after the message at this position.
    #[inline]
    #[must_use]
    pub fn successor(self) -> Self {
        match self {
            Self::Earliest => self,
            Self::Offset(offset) => Self::Offset(offset.saturating_add(1)),
            Self::Message { ledger, entry, index } => Self::Message { ledger, entry, index: index.saturating_add(1) },
        }
    }

    /// Returns the position `distance` offsets or entries earlier, or `Earliest` if that is in an earlier ledger.
    #[must_use]
    pub fn rewind(self, distance: u64) -> Self {
        match self {
            Self::Offset(offset) => Self::Offset(offset.saturating_sub_unsigned(distance)),
            Self::Message { ledger, entry, .. } if entry.saturating_sub_unsigned(distance) >= 0 => {
                Self::Message { ledger, entry: entry.saturating_sub_unsigned(distance), index: 0 }
            }
            _ => Self::Earliest,
        }
    }

    /// Returns the number of offsets or entries up to `end`, or `None` if the positions are in different ledgers.
    pub fn distance_to(self, end: Self) -> Option<u64> {
        match (self, end) {
            _ if self >= end => Some(0),
            (Self::Offset(from), Self::Offset(to)) => Some(to.abs_diff(from)),
            (Self::Message { ledger, entry: from, .. }, Self::Message { ledger: end_ledger, entry: to, .. })
                if ledger == end_ledger =>
            {
                Some(to.abs_diff(from).max(1))
            }
            _ => None,
        }
    }

    /// Returns the offset of a [`Position::Offset`].
    #[inline]
    pub fn offset(self) -> Option<i64> {
        if let Self::Offset(offset) = self { Some(offset) } else { None }
    }

    /// Returns the ledger id of a [`Position::Message`].
    pub fn ledger(self) -> Option<i64> {
        if let Self::Message { ledger, .. } = self { Some(ledger) } else { None }
    }

    /// Returns the offset, or `ledger:entry:index`. The end of an entry has no index.
    pub fn format_id(self) -> String {
        match self {
            Self::Earliest => "-1".to_owned(),
            Self::Offset(offset) => offset.to_string(),
            Self::Message { ledger, entry, index: i32::MAX } => format!("{ledger}:{entry}"),
            Self::Message { ledger, entry, index } => format!("{ledger}:{entry}:{index}"),
        }
    }

    /// Returns the start of the same ledger, with entry -1 to record that the ledger contained no message.
    ///
    /// The broker replaces an empty ledger whenever it loads the topic, so such a ledger may be deleted without loss.
    #[must_use]
    pub fn to_empty_ledger(self) -> Self {
        self.ledger().map_or(self, |ledger| Self::Message { ledger, entry: -1, index: i32::MAX })
    }

    /// Returns true for the result of [`Self::to_empty_ledger`].
    pub fn is_empty_ledger(self) -> bool {
        matches!(self, Self::Message { entry: ..0, .. })
    }

    /// Returns true if no message of its ledger precedes it.
    pub fn is_ledger_start(self) -> bool {
        matches!(self, Self::Message { entry: ..0, .. } | Self::Message { entry: 0, index: 0, .. })
    }

    /// Returns true if retention has passed this position, in a partition that now starts at `earliest`.
    pub fn is_trimmed(self, earliest: Self) -> bool {
        self != Self::Earliest && self < earliest && self != earliest.to_empty_ledger()
    }
}

impl Partition {
    /// Creates a partition.
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }

    /// Returns the topic name with the suffix `-partition-N`, unless the topic is not partitioned.
    pub fn qualified_name(&self) -> String {
        if self.index < 0 { self.topic.to_string() } else { format!("{}-partition-{}", self.topic, self.index) }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic `{}`", self.topic)?;
        if self.index < 0 { Ok(()) } else { write!(f, " partition {}", self.index) }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("the start"),
            Self::Offset(offset) => write!(f, "offset {offset}"),
            Self::Message { ledger, entry: ..0, .. } => write!(f, "the start of ledger {ledger}"),
            Self::Message { index: i32::MAX, .. } => write!(f, "the end of entry {}", self.format_id()),
            Self::Message { .. } => write!(f, "message {}", self.format_id()),
        }
    }
}
