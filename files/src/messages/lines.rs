//! Reads one message per line. Blank lines are skipped.

use std::io::Read;

use colstream_codec::Messages;

use super::{BLOCK_BYTES, fill_buffer};
use crate::{Input, error::Cause, pipe::Pipe};

/// Bounds the memory used by a file without line breaks.
const MAX_LINE_BYTES: usize = 512 << 20;

pub(super) struct Lines {
    text: Box<dyn Read + Send>,
    pipe: Pipe,
    remainder: Vec<u8>,
    /// The line number at the start of `remainder`.
    line: u64,
    /// The line number of each message of the last block.
    pub(super) line_numbers: Vec<u64>,
}

impl Lines {
    pub(super) fn new(input: Input) -> Self {
        Self {
            pipe: input.pipe.clone(),
            text: Box::new(input.into_text()),
            remainder: Vec::new(),
            line: 1,
            line_numbers: Vec::new(),
        }
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Messages>, Cause> {
        let mut data = std::mem::take(&mut self.remainder);
        let complete_len = loop {
            let searched = data.len().saturating_sub(1);
            if searched > MAX_LINE_BYTES {
                return Err(format!("line {} is longer than the limit of {MAX_LINE_BYTES} bytes", self.line).into());
            }
            if !fill_buffer(&mut self.text, &mut data, searched + BLOCK_BYTES)? {
                if !self.pipe.is_suspended() {
                    break data.len();
                }
                // A trailing CR is left in the remainder, because it may be the first half of a CRLF.
                let last = memchr::memrchr2(b'\n', b'\r', &data);
                break last.map_or(0, |last| last + usize::from(last + 1 < data.len() || data[last] == b'\n'));
            }
            // The last byte is excluded, because it may be the first half of a CRLF.
            if let Some(last) =
                memchr::memrchr2(b'\n', b'\r', &data[searched..data.len() - 1]).map(|last| searched + last)
            {
                break last + 1 + usize::from(data[last..].starts_with(b"\r\n"));
            }
        };
        if complete_len == 0 {
            if !data.trim_ascii().is_empty() {
                self.pipe.check_resumable(format_args!("line {}", self.line))?;
            }
            self.remainder = data;
            return Ok(None);
        }
        self.remainder = data[complete_len..].to_vec();
        self.line_numbers.clear();
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', &data[..complete_len]).chain([complete_len]) {
            if !data[start..end].trim_ascii_start().is_empty() {
                starts.push(i32::try_from(start)?);
                ends.push(i32::try_from(end)?);
                self.line_numbers.push(self.line);
            }
            self.line += u64::from(end < complete_len && !data[end..].starts_with(b"\r\n"));
            start = end + 1;
        }
        Ok(Some(Messages::new(data.into(), starts, ends, None)?))
    }
}
