//! Writes a message file, or JSON lines.

use std::io::Write;

use arrow_array::LargeBinaryArray;

use crate::{Output, Result, error::Cause, input::has_json_lines_extension, output::BUFFER_BYTES};

/// Writes each message prefixed with its length as a big-endian i32, where -1 denotes null.
#[derive(Debug)]
pub struct MessageWriter {
    output: Output,
    is_json_lines: bool,
}

impl MessageWriter {
    /// Creates a writer of length-prefixed messages. Returns an error if `output` is a terminal.
    pub fn open(output: Output) -> Result<Self> {
        output.reject_terminal()?;
        Ok(Self { output, is_json_lines: false })
    }

    /// Like [`Self::open`], for unframed JSON messages: a `.jsonl` or `.ndjson` file gets one message per line instead.
    pub fn for_json(output: Output) -> Result<Self> {
        let is_json_lines = has_json_lines_extension(output.path());
        Ok(Self { is_json_lines, ..Self::open(output)? })
    }

    /// Appends the messages.
    pub fn write(&mut self, messages: &LargeBinaryArray) -> Result<()> {
        let mut write_all = || -> Result<(), Cause> {
            let mut buffer = Vec::with_capacity(2 * BUFFER_BYTES);
            let mut result = Ok(());
            for message in messages {
                result = if self.is_json_lines {
                    append_line(message, &mut buffer)
                } else {
                    append_framed(message, &mut buffer)
                };
                if result.is_err() {
                    break;
                }
                if buffer.len() >= BUFFER_BYTES {
                    self.output.write_all(&buffer)?;
                    buffer.clear();
                }
            }
            self.output.write_all(&buffer)?;
            result
        };
        write_all().map_err(|cause| self.output.error_context().create_error(cause))
    }

    /// Flushes the buffered bytes.
    pub fn flush(&mut self) -> Result<()> {
        self.output.flush().map_err(|cause| self.output.error_context().create_error(cause))
    }

    /// Flushes and publishes the file. See [`Output::finish`].
    pub fn finish(self) -> Result<()> {
        self.output.finish()
    }
}

fn append_line(message: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), Cause> {
    let message = message.ok_or(
        "JSON lines cannot represent a tombstone; use another file extension to write length-prefixed messages",
    )?;
    // A line break in JSON is insignificant white space. It is removed because it would split the message.
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', message).chain([message.len()]) {
        out.extend_from_slice(&message[start..end]);
        start = end + 1;
    }
    out.push(b'\n');
    Ok(())
}

fn append_framed(message: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), Cause> {
    let len = match message {
        Some(message) => i32::try_from(message.len())?,
        None => -1,
    };
    out.extend_from_slice(&len.to_be_bytes());
    out.extend_from_slice(message.unwrap_or_default());
    Ok(())
}
