//! Reassembles chunked messages. Chunks of different producers interleave, and a producer may resend a chunk.

use std::collections::VecDeque;

use super::{Entry, EntryId, MAX_MESSAGE_BYTES};
use crate::{Error, Result};

/// An incomplete message is discarded once an entry is published this many milliseconds after its first chunk.
const EXPIRY_MILLIS: i64 = 600_000;
/// The maximum number of incomplete messages, and of remembered completed ones.
const MAX_MESSAGES: usize = 1000;

/// Buffers the incomplete chunked messages of one partition.
#[derive(Debug, Default)]
pub struct ChunkAssembler {
    /// Oldest first.
    incomplete: Vec<IncompleteMessage>,
    completed: VecDeque<Vec<u8>>,
    /// A message that is never discarded, because a later chunk of it is known to exist.
    pinned_uuid: Option<Vec<u8>>,
    /// The first chunks of the discarded messages.
    pub(crate) discarded: Vec<EntryId>,
}

#[derive(Debug)]
struct IncompleteMessage {
    uuid: Vec<u8>,
    first: EntryId,
    time: i64,
    next_chunk: i32,
    payload: Vec<u8>,
}

/// The result of [`ChunkAssembler::push`].
#[derive(Debug)]
pub enum ChunkStatus {
    /// The chunk is the first of its message.
    Started,
    /// More chunks are expected, or the chunk is a duplicate.
    Incomplete,
    /// The complete message, and the id of its first chunk.
    Complete(Entry, EntryId),
    /// An earlier chunk of the message has not been received.
    Orphan(OrphanChunk),
}

/// A chunk that arrived without the earlier chunks of its message.
#[derive(Debug)]
pub struct OrphanChunk {
    pub(crate) is_last: bool,
    pub(crate) chunk_index: u32,
    /// An empty assembler that never discards this message, for reading again from an earlier entry.
    pub(crate) assembler: ChunkAssembler,
}

impl ChunkAssembler {
    /// Adds an entry that [is a chunk](Entry::is_chunk).
    pub fn push(&mut self, id: EntryId, mut entry: Entry) -> Result<ChunkStatus> {
        let uuid = entry.metadata.uuid.clone().unwrap_or_default();
        let chunk_index = entry.metadata.chunk.unwrap_or(0);
        let is_last = chunk_index.saturating_add(1) >= entry.metadata.chunks.unwrap_or(0);
        if chunk_index == 0 {
            self.discard(|message| message.uuid == uuid);
            self.incomplete.push(IncompleteMessage {
                uuid: uuid.clone(),
                first: id,
                time: entry.publish_time(),
                next_chunk: 0,
                payload: Vec::new(),
            });
        }
        let Some(index) =
            self.incomplete.iter().position(|message| message.uuid == uuid && message.next_chunk >= chunk_index)
        else {
            if self.completed.contains(&uuid) {
                return Ok(ChunkStatus::Incomplete);
            }
            let assembler = Self { pinned_uuid: Some(uuid), ..Self::default() };
            return Ok(ChunkStatus::Orphan(OrphanChunk {
                is_last,
                chunk_index: chunk_index.unsigned_abs(),
                assembler,
            }));
        };
        let message = &mut self.incomplete[index];
        if chunk_index < message.next_chunk {
            return Ok(ChunkStatus::Incomplete);
        }
        if message.payload.len() + entry.payload.len() > MAX_MESSAGE_BYTES {
            return Err(Error::corrupt(format_args!(
                "the chunked message exceeds the limit of {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        message.payload.extend_from_slice(&entry.payload);
        message.next_chunk += 1;
        if !is_last {
            self.evict_oldest(&uuid);
            return Ok(if chunk_index == 0 { ChunkStatus::Started } else { ChunkStatus::Incomplete });
        }
        let IncompleteMessage { first, payload, .. } = self.incomplete.remove(index);
        if let Some(size) = entry.metadata.total_chunk_size
            && usize::try_from(size) != Ok(payload.len())
        {
            return Err(Error::corrupt(format_args!(
                "the chunks total {} bytes, but the declared size is {size}",
                payload.len()
            )));
        }
        self.completed.push_front(uuid);
        self.completed.truncate(MAX_MESSAGES);
        entry.payload = payload.into();
        Ok(ChunkStatus::Complete(entry, first))
    }

    /// Discards the incomplete messages that have expired at the publish time `time`.
    #[inline]
    pub fn expire(&mut self, time: i64) {
        if !self.incomplete.is_empty() {
            let pinned_uuid = self.pinned_uuid.clone();
            self.discard(|message| {
                time.saturating_sub(message.time) > EXPIRY_MILLIS && Some(&message.uuid) != pinned_uuid.as_ref()
            });
        }
    }

    fn evict_oldest(&mut self, current_uuid: &[u8]) {
        while self.incomplete.len() > MAX_MESSAGES
            || self.incomplete.iter().map(|message| message.payload.len()).sum::<usize>() > MAX_MESSAGE_BYTES
        {
            let is_evictable = |message: &&IncompleteMessage| {
                message.uuid != current_uuid && Some(&message.uuid) != self.pinned_uuid.as_ref()
            };
            let Some(oldest) = self.incomplete.iter().find(is_evictable).map(|message| message.first) else { return };
            self.discard(|message| message.first == oldest);
        }
    }

    fn discard(&mut self, predicate: impl Fn(&IncompleteMessage) -> bool) {
        self.discarded
            .extend(self.incomplete.extract_if(.., |message| predicate(message)).map(|message| message.first));
    }
}
