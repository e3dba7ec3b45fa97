//! The input and the output of a [`RangeReader`](super::RangeReader).

use std::{fmt, ops::Range, sync::Arc};

use crate::{
    Position, TopicName,
    wire::{EntryId, Messages},
};

/// A range of one partition.
#[derive(Clone)]
pub struct ReadRange {
    /// The partition or the non-partitioned topic.
    pub partition: TopicName,
    /// The positions to read. The end is exclusive.
    pub positions: Range<Position>,
    /// Whether the range starts at the partition's earliest message. If so, a chunked message whose first chunks
    /// precede the partition's start is skipped, and is not data loss.
    pub is_from_earliest: bool,
    pub(super) time_filter: Arc<dyn Fn(i64) -> bool + Send + Sync>,
}

/// An output of a [`RangeReader`](super::RangeReader). The events of each range are in position order.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the common one, and a box would allocate for each entry"
)]
pub enum ReadEvent {
    /// An entry or a reassembled chunked message.
    Entry(DeliveredEntry),
    /// A range has no more messages before a position. The position is unchanged while earlier chunks are reread.
    Progress {
        /// The index of the range.
        range_index: usize,
        /// The position of the next message.
        position: Position,
    },
    /// Messages were deleted before they were read.
    DataLoss(DataLoss),
}

/// A decompressed entry. The first and the last entry of a range may contain messages outside it.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeliveredEntry {
    /// The index of the range.
    pub range_index: usize,
    /// The entry's id, which is that of the last chunk for a chunked message.
    pub id: EntryId,
    /// The first chunk of a chunked message.
    pub first_chunk: Option<EntryId>,
    /// The entry's messages.
    pub messages: Messages,
}

/// A gap in a range.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct DataLoss {
    /// The index of the range.
    pub range_index: usize,
    /// The position at which reading continues.
    pub resume_position: Position,
    /// What was deleted.
    pub kind: LossKind,
}

/// The cause of a [`DataLoss`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LossKind {
    /// Retention deleted the ledger of the next position.
    Trimmed,
    /// The partition was deleted.
    PartitionDeleted,
    /// Retention deleted the first chunks of a message that ends in the range.
    FirstChunksDeleted,
}

impl ReadRange {
    /// Returns a range with no filter on the publish time.
    pub fn new(partition: TopicName, positions: Range<Position>) -> Self {
        let is_from_earliest = positions.start == Position::EARLIEST;
        Self { partition, positions, is_from_earliest, time_filter: Arc::new(|_| true) }
    }

    /// Skips, without decompressing them, the entries for whose publish time `filter` returns false.
    #[must_use]
    pub fn with_time_filter(self, filter: impl Fn(i64) -> bool + Send + Sync + 'static) -> Self {
        Self { time_filter: Arc::new(filter), ..self }
    }
}

impl fmt::Debug for ReadRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, positions, .. } = self;
        f.debug_struct("ReadRange").field("partition", partition).field("positions", positions).finish_non_exhaustive()
    }
}
