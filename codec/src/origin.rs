//! Relates the values that a deframer emits to the messages that contained them.

use std::{ops::Range, sync::Arc};

use arrow_array::{UInt32Array, cast::AsArray};
use arrow_buffer::ScalarBuffer;

use crate::{CodecError, Messages, Result};

#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub(crate) source: Arc<Source>,
    /// For each value, the index of its message in `source`, in ascending order.
    pub(crate) indexes: ScalarBuffer<u32>,
}

#[derive(Debug)]
#[cfg_attr(not(feature = "deframer"), allow(dead_code, reason = "only the deframer creates one"))]
pub(crate) struct Source {
    pub(crate) messages: Messages,
    /// The number of messages that preceded these in the input.
    pub(crate) preceding_count: u64,
    /// The messages with an invalid framing, by ascending index. Each gives one empty value.
    pub(crate) errors: Vec<(u32, CodecError)>,
}

/// The origin of the value at `index`.
#[derive(Clone, Copy)]
pub(crate) struct ValueOrigin<'a> {
    origin: &'a Origin,
    index: usize,
}

impl Origin {
    pub(crate) fn slice(&self, range: &Range<usize>) -> Self {
        Self { source: self.source.clone(), indexes: self.indexes.slice(range.start, range.len()) }
    }
}

impl<'a> ValueOrigin<'a> {
    /// Returns the first error of this message or a later one, with the index of its message.
    fn find_next_error(self) -> Option<&'a (u32, CodecError)> {
        let errors = &self.origin.source.errors;
        errors.get(errors.partition_point(|(index, _)| *index < self.origin.indexes[self.index]))
    }

    pub(crate) fn get_error(self) -> Option<&'a CodecError> {
        self.find_next_error().filter(|(index, _)| *index == self.origin.indexes[self.index]).map(|(_, error)| error)
    }

    /// Returns the index of the message in the whole input.
    pub(crate) fn get_message_index(self) -> u64 {
        self.origin.source.preceding_count + u64::from(self.origin.indexes[self.index])
    }

    /// Returns the message with its framing, unless it contains other values too.
    pub(crate) fn get_message(self) -> Option<&'a [u8]> {
        let indexes = &self.origin.indexes;
        let neighbors = &indexes[self.index.saturating_sub(1)..indexes.len().min(self.index + 2)];
        let is_only_value = neighbors.iter().filter(|&&index| index == indexes[self.index]).count() == 1;
        self.origin.source.messages.payload(indexes[self.index] as usize).filter(|_| is_only_value)
    }
}

impl Messages {
    /// If a deframer emitted this block, returns for each value the index of its message among
    /// those that the call consumed.
    pub fn source_indexes(&self) -> Option<&[u32]> {
        self.origin.as_ref().map(|origin| &origin.indexes[..])
    }

    /// Returns the reason why a deframer rejected the message of the value at `index`.
    pub fn get_framing_error(&self, index: usize) -> Option<&CodecError> {
        self.get_origin(index).filter(|_| index < self.ends.len())?.get_error()
    }

    /// Copies the payloads at `indexes`, which must be ascending and may repeat.
    pub fn take_payloads(&self, indexes: &UInt32Array) -> Result<Self> {
        let payloads = self.slice(0..self.ends.len()).to_array();
        let mut taken = Self::from(arrow_select::take::take(&payloads, indexes, None)?.as_binary::<i32>());
        taken.origin = self.origin.as_ref().map(|origin| Origin {
            source: origin.source.clone(),
            indexes: indexes.values().iter().map(|&index| origin.indexes[index as usize]).collect(),
        });
        Ok(taken)
    }

    #[inline]
    pub(crate) fn get_origin(&self, index: usize) -> Option<ValueOrigin<'_>> {
        self.origin.as_ref().map(|origin| ValueOrigin { origin, index })
    }

    /// Returns the number of remaining values before the first whose message has an invalid framing.
    #[inline]
    pub(crate) fn count_before_framing_error(&self) -> usize {
        let Some(value) = self.get_origin(self.position) else { return self.len() };
        match value.find_next_error() {
            Some((failed, _)) => value.origin.indexes[self.position..].partition_point(|index| index < failed),
            None => self.len(),
        }
    }
}
