//! A frame is its size, the size of its command, the command, and for a message the entry.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::commands::Command;
use crate::{Error, Result};

/// The number of bytes by which a frame may exceed the broker's maximum message size.
pub(crate) const FRAME_PADDING: usize = 10 << 10;

/// One frame from a broker.
pub struct Frame {
    pub(crate) command: Option<Command>,
    /// The bytes after the command, which [`Entry::parse`](super::Entry::parse) reads.
    pub entry: Bytes,
}

/// Omits the command, which may contain credentials.
impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Frame").field("entry", &self.entry).finish_non_exhaustive()
    }
}

impl Frame {
    /// Removes the first frame from `buffer` without copying. If it is incomplete, returns the missing byte count.
    pub fn take(buffer: &mut BytesMut, max_bytes: usize) -> Result<Result<Self, usize>> {
        let Some(size) = buffer.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) else {
            return Ok(Err(4 - buffer.len()));
        };
        if size > max_bytes {
            return Err(Error::corrupt(format_args!(
                "frame size {size} exceeds the limit of {max_bytes} bytes; check that this is Pulsar's binary port, and whether it requires TLS"
            )));
        }
        if buffer.len() < 4 + size {
            return Ok(Err(4 + size - buffer.len()));
        }
        let mut entry = buffer.split_to(4 + size).freeze();
        entry.advance(4);
        let command = Command::parse(&take_length_prefixed(&mut entry, "the command")?)?;
        Ok(Ok(Self { command, entry }))
    }
}

/// Removes a big-endian `u32` length from `bytes`, and returns that many following bytes.
pub(super) fn take_length_prefixed(bytes: &mut Bytes, description: &str) -> Result<Bytes> {
    let size = bytes.try_get_u32().ok().map(|size| size as usize).filter(|&size| size <= bytes.len());
    size.map(|size| bytes.split_to(size)).ok_or_else(|| Error::corrupt(format_args!("{description} is truncated")))
}

/// Encodes the sizes and the command of a frame whose entry has `entry_size` bytes.
#[expect(clippy::cast_possible_truncation, reason = "a producer limits a message to far less than 4 GiB")]
pub(crate) fn encode(command: &Command, entry_size: usize) -> Vec<u8> {
    let command = command.to_bytes();
    let mut frame = Vec::with_capacity(256);
    frame.put_u32((4 + command.len() + entry_size) as u32);
    frame.put_u32(command.len() as u32);
    frame.put_slice(&command);
    frame
}
