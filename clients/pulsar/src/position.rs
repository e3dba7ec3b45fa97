//! Positions between the messages of a partition.

use crate::wire::EntryId;

/// A position before a message: reading from it returns the first message at or after it.
///
/// ```
/// use colstream_pulsar::{Position, wire::EntryId};
///
/// let entry = EntryId { ledger: 7, entry: 3 };
/// assert!(Position::EARLIEST < Position::start_of(entry));
/// assert!(Position::end_of(entry) < Position::start_of(entry.offset_by(1)));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    entry: EntryId,
    batch_index: i32,
}

impl Position {
    /// The position before all messages. It is also the end of a partition that has no deliverable message.
    pub const EARLIEST: Self = Self { entry: EntryId::EARLIEST, batch_index: 0 };

    /// Returns the position of the message at `batch_index` in `entry`. A negative ledger id gives [`Self::EARLIEST`].
    #[inline]
    pub fn new(entry: EntryId, batch_index: i32) -> Self {
        if entry.ledger < 0 { Self::EARLIEST } else { Self { entry, batch_index } }
    }

    /// Returns the position of the first message of `entry`.
    pub fn start_of(entry: EntryId) -> Self {
        Self::new(entry, 0)
    }

    /// Returns the position after all messages of `entry`.
    ///
    /// It refers to `entry` and not to its successor, because while `entry` exists no later message has been trimmed.
    pub fn end_of(entry: EntryId) -> Self {
        Self::new(entry, i32::MAX)
    }

    /// The entry. Its index in the ledger is -1 if the ledger was empty.
    #[inline]
    pub fn entry(self) -> EntryId {
        self.entry
    }

    /// The index in the entry's batch, or `i32::MAX` for the end of the entry.
    #[inline]
    pub fn batch_index(self) -> i32 {
        self.batch_index
    }

    /// Returns the first entry that can contain a message at or after this position.
    pub(crate) fn get_next_entry(self) -> EntryId {
        if self.batch_index == i32::MAX { self.entry.offset_by(1) } else { self.entry }
    }

    /// Returns the position `entry_count` entries earlier, or `EARLIEST` if that is before the start of the ledger.
    pub(crate) fn rewind(self, entry_count: u64) -> Self {
        match self.entry.entry.saturating_sub_unsigned(entry_count) {
            ..0 => Self::EARLIEST,
            entry => Self::start_of(EntryId { entry, ..self.entry }),
        }
    }

    pub(crate) fn is_in_empty_ledger(self) -> bool {
        self != Self::EARLIEST && self.entry.entry < 0
    }

    /// Returns true if retention has deleted this position from a partition that now starts at `earliest`.
    pub(crate) fn is_trimmed(self, earliest: Self) -> bool {
        let empty_ledger = Self::end_of(EntryId { entry: -1, ..earliest.entry });
        self != Self::EARLIEST && self < earliest && self != empty_ledger
    }
}

#[cfg(test)]
mod tests {
    use super::{EntryId, Position};

    fn create_position(ledger: i64, entry: i64, batch_index: i32) -> Position {
        Position::new(EntryId { ledger, entry }, batch_index)
    }

    #[test]
    fn only_positions_in_earlier_ledgers_are_trimmed() {
        let earliest = create_position(7, 0, 0);
        assert!(create_position(6, 9, i32::MAX).is_trimmed(earliest));
        assert!(create_position(6, -1, i32::MAX).is_trimmed(earliest));
        assert!(!create_position(7, -1, i32::MAX).is_trimmed(earliest));
        assert!(!earliest.is_trimmed(earliest));
        assert!(!Position::EARLIEST.is_trimmed(earliest));
    }

    #[test]
    fn rewind_does_not_cross_a_ledger_boundary() {
        assert_eq!(create_position(7, 5, 2).rewind(5), create_position(7, 0, 0));
        assert_eq!(create_position(7, 5, 2).rewind(6), Position::EARLIEST);
        assert_eq!(Position::end_of(EntryId::EARLIEST).get_next_entry(), EntryId::EARLIEST);
    }
}
