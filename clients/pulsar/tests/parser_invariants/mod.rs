//! Invariants that the parsers must satisfy for arbitrary input. The fuzz target includes this file.

use colstream_pulsar::{
    Error, TopicName,
    bytes::{Bytes, BytesMut},
    wire::{ChunkAssembler, ChunkStatus, Entry, EntryId, Frame, MessageId, Messages},
};

/// The Protobuf tag and length that precede each property.
const MIN_PROPERTY_OVERHEAD: usize = 2;
/// The length prefix of each message's metadata in a batch.
const BATCH_MESSAGE_OVERHEAD: usize = 4;

/// Passes `bytes` to every parser, and panics if a result violates an invariant.
pub(crate) fn check_parsers(bytes: &[u8]) {
    if let Ok(id) = MessageId::parse(bytes) {
        let mut encoded = Vec::new();
        id.write(&mut encoded);
        let decoded = MessageId::parse(&encoded).unwrap();
        assert_eq!((decoded.entry, decoded.batch_index.max(-1)), (id.entry, id.batch_index.max(-1)));
    }
    if let Ok(name) = TopicName::parse(&String::from_utf8_lossy(bytes)) {
        assert!(name.base.starts_with("persistent://") || name.base.starts_with("non-persistent://"));
    }
    let mut buffer = BytesMut::from(bytes);
    let frames = std::iter::from_fn(|| Frame::take(&mut buffer, 1 << 20).ok()?.ok()).map(|frame| frame.entry);
    // Random input rarely forms a valid frame, so the segments between 0xfd bytes are also parsed as entries.
    let segments = bytes.split(|&byte| byte == 0xfd).map(Bytes::copy_from_slice);
    let mut chunks = ChunkAssembler::default();
    for (mut entry, index) in frames.chain(segments).filter_map(|bytes| Entry::parse(bytes).ok()).zip(0..) {
        assert!(entry.size() <= bytes.len());
        chunks.expire(entry.publish_time());
        if entry.is_chunk() {
            match chunks.push(EntryId { ledger: 1, entry: index }, entry) {
                Ok(ChunkStatus::Complete(complete, _)) => entry = complete,
                _ => continue,
            }
        }
        if let Ok(messages) = entry.into_messages() {
            check_messages(messages);
        }
    }
}

/// Checks that batch indexes increase within the batch size, and that no byte of the entry is returned twice.
fn check_messages(mut messages: Messages) {
    let batch_size = messages.entry().batch_size();
    let mut remaining_size = messages.entry().size();
    let mut consume = |size: usize| {
        remaining_size = remaining_size.checked_sub(size).expect("the messages are larger than their entry");
    };
    let mut previous_index = -1;
    let _ = messages.take_while(|index, message| {
        assert!(previous_index < index && index < batch_size.unwrap_or(1));
        previous_index = index;
        if batch_size.is_some() {
            consume(BATCH_MESSAGE_OVERHEAD);
        }
        consume(message.key.map_or(0, |key| key.data.len()) + message.value.map_or(0, <[u8]>::len));
        for (name, value) in message.properties {
            consume(MIN_PROPERTY_OVERHEAD + name.len() + value.len());
        }
        Ok::<_, Error>(true)
    });
}
