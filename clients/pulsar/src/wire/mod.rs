//! The encoding of frames, entries and message ids. This module does no I/O, so all of it can be fuzzed.

mod chunks;
pub(crate) mod commands;
mod compression;
mod entry;
mod frame;
mod id;
mod message;

pub use chunks::{ChunkAssembler, ChunkStatus, OrphanChunk};
pub use commands::{KeyValue, Schema};
pub use compression::Compression;
pub use entry::{Entry, Messages};
pub(crate) use entry::{EntryKey, EntryMetadata, encode_entry_header};
pub use frame::Frame;
pub(crate) use frame::{FRAME_PADDING, encode};
pub use id::{EntryId, MessageId};
pub use message::{Key, Message, Properties};

/// The maximum uncompressed size of an entry or a chunked message.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;
