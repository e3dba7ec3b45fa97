//! Reads a message file: each message is prefixed with its length as a big-endian i32, and -1 denotes null.

use arrow_buffer::NullBufferBuilder;
use colstream_codec::Messages;

use super::{BLOCK_BYTES, fill_buffer};
use crate::{Input, error::Cause};

pub(super) struct Framed {
    input: Input,
    /// The bytes that were read beyond the last block.
    remainder: Vec<u8>,
    /// The file offset of `remainder`.
    offset: u64,
    message_count: usize,
}

impl Framed {
    pub(super) fn new(input: Input) -> Self {
        input.pipe.set_pausable(true);
        Self { input, remainder: Vec::new(), offset: 0, message_count: 0 }
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Messages>, Cause> {
        let mut data = std::mem::take(&mut self.remainder);
        fill_buffer(&mut self.input, &mut data, BLOCK_BYTES)?;
        if data.is_empty() {
            return Ok(None);
        }
        let is_complete = self
            .read_first_message(&mut data)
            .map_err(|cause| format!("message {} at byte {}: {cause}", self.message_count, self.offset))?;
        if !is_complete {
            self.input.pipe.check_resumable(format_args!("message {}", self.message_count))?;
            self.remainder = data;
            return Ok(None);
        }
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        let mut nulls = NullBufferBuilder::new(0);
        let mut end = 0;
        // An invalid length is reported by the next call, so that the messages before it are returned first.
        while let Some(len @ -1..) = data[end..].first_chunk().copied().map(i32::from_be_bytes) {
            let next = end + 4 + usize::try_from(len).unwrap_or(0);
            if next > data.len() {
                break;
            }
            let (Ok(start), Ok(last)) = (i32::try_from(end + 4), i32::try_from(next)) else { break };
            starts.push(start);
            ends.push(last);
            nulls.append(len >= 0);
            end = next;
        }
        self.remainder = data[end..].to_vec();
        self.offset += end as u64;
        self.message_count += ends.len();
        Ok(Some(Messages::new(data.into(), starts, ends, nulls.finish())?))
    }

    /// Reads until `data` contains one complete message. Returns false if the input is suspended inside that message.
    fn read_first_message(&mut self, data: &mut Vec<u8>) -> Result<bool, Cause> {
        const HINT: &str =
            "the file is truncated, or its messages are not prefixed with their length as a big-endian i32";
        if data.len() < 4 && self.input.pipe.is_suspended() {
            return Ok(false);
        }
        let len = i32::from_be_bytes(
            *data.first_chunk().ok_or_else(|| format!("the file ends inside a length prefix; {HINT}"))?,
        );
        let size = len
            .checked_add(4)
            .filter(|_| len >= -1)
            .ok_or_else(|| format!("invalid length prefix {len}; {HINT}"))?
            .max(4)
            .unsigned_abs();
        let fits_file =
            self.input.progress().total_bytes().is_none_or(|total_bytes| self.offset + u64::from(size) <= total_bytes);
        if fits_file && fill_buffer(&mut self.input, data, size as usize)? {
            Ok(true)
        } else if self.input.pipe.is_suspended() {
            Ok(false)
        } else {
            Err(format!("length {len} exceeds the rest of the file; {HINT}").into())
        }
    }
}
