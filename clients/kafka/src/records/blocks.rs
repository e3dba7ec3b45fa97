//! The framing of Snappy and LZ4, whose blocks are decompressed directly into the caller's buffer if they fit.
//!
//! The frame decoder of `lz4_flex` is not used, since it zeroes the maximum block size, up to 4 MiB, for every frame.

use std::{io, ops::Range};

use bytes::{Buf, Bytes};
use lz4_flex::block::{DecompressError, decompress_into, decompress_into_with_dict};

use super::compression::XERIAL_HEADER;

const XERIAL_MAGIC_BYTES: usize = 8;
/// Snappy's densest element produces 64 bytes from 3.
const MAX_SNAPPY_RATIO: usize = 22;

const LZ4_MAGIC: u32 = 0x184d_2204;
const LZ4_VERSION_1: u8 = 0x40;
/// The version, a reserved bit, and the flag of a dictionary id, which Kafka does not support.
const LZ4_FIXED_FLAGS: u8 = 0xc3;
const LZ4_INDEPENDENT_BLOCKS_FLAG: u8 = 0x20;
const LZ4_BLOCK_CHECKSUM_FLAG: u8 = 0x10;
const LZ4_CONTENT_SIZE_FLAG: u8 = 0x08;
const LZ4_CONTENT_CHECKSUM_FLAG: u8 = 0x04;
const LZ4_UNCOMPRESSED_BLOCK_FLAG: u32 = 1 << 31;
const LZ4_WINDOW_BYTES: usize = 64 << 10;

/// The size of the largest LZ4 block. Only raw Snappy needs a larger overflow buffer.
const MAX_RETAINED_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct BlockDecoder {
    max_snappy_block_bytes: usize,
    is_xerial: bool,
    lz4_frame: Option<Lz4Frame>,
    /// It receives a block that does not fit in the caller's buffer.
    overflow: Vec<u8>,
    /// The range of `overflow` that has not been returned.
    unread: Range<usize>,
}

/// The checksums in a frame are skipped. The batch's checksum covers the same bytes, and in message format 0 Kafka
/// computes that of the descriptor incorrectly (KIP-57).
struct Lz4Frame {
    flags: u8,
    max_block_bytes: usize,
    /// The latest output, if blocks may refer to earlier ones.
    window: Vec<u8>,
}

impl BlockDecoder {
    pub(super) fn new(max_snappy_block_bytes: usize) -> Self {
        Self { max_snappy_block_bytes, ..Self::default() }
    }

    pub(super) fn reset(&mut self) {
        self.is_xerial = false;
        self.lz4_frame = None;
        self.unread = 0..0;
        if self.overflow.len() > MAX_RETAINED_BYTES {
            self.overflow = Vec::new();
        }
    }

    /// Reads snappy-java's stream format or, as librdkafka writes, one raw block.
    pub(super) fn read_snappy(&mut self, input: &mut Bytes, output: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && !input.is_empty() {
            if input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
                skip_bytes(input, XERIAL_HEADER.len())?;
                self.is_xerial = true;
                continue;
            }
            let block_len = if self.is_xerial { input.try_get_u32()? as usize } else { input.len() };
            let block = input.get(..block_len).ok_or(io::ErrorKind::UnexpectedEof)?;
            let len = snap::raw::decompress_len(block)?;
            if len / MAX_SNAPPY_RATIO > block_len {
                return Err(io::Error::other(format!("a block of {block_len} bytes declares a size of {len}")));
            }
            if (1..=output.len()).contains(&len) {
                snap::raw::Decoder::new().decompress(block, output)?;
                input.advance(block_len);
                return Ok(len);
            }
            if len > self.max_snappy_block_bytes {
                return Err(io::Error::other(format!(
                    "a block of {len} bytes exceeds `kafka.receive.message.max.bytes` ({})",
                    self.max_snappy_block_bytes
                )));
            }
            self.unread = 0..snap::raw::Decoder::new().decompress(block, grow_buffer(&mut self.overflow, len))?;
            input.advance(block_len);
        }
        Ok(self.read_overflow(output))
    }

    pub(super) fn read_lz4(&mut self, input: &mut Bytes, output: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && (self.lz4_frame.is_some() || !input.is_empty()) {
            let frame = match &mut self.lz4_frame {
                Some(frame) => frame,
                empty => empty.insert(Lz4Frame::parse(input)?),
            };
            let block_header = input.try_get_u32_le()?;
            if block_header == 0 {
                frame.skip_field::<u32>(input, LZ4_CONTENT_CHECKSUM_FLAG)?;
                self.lz4_frame = None;
                continue;
            }
            let block_len = (block_header & !LZ4_UNCOMPRESSED_BLOCK_FLAG) as usize;
            let block = input.get(..block_len).ok_or(io::ErrorKind::UnexpectedEof)?;
            let is_compressed = block_header & LZ4_UNCOMPRESSED_BLOCK_FLAG == 0;
            let direct_len = output.len().min(frame.max_block_bytes);
            let mut count = 0;
            match frame.decode_block(block, is_compressed, &mut output[..direct_len]) {
                Err(DecompressError::OutputTooSmall { .. }) if direct_len < frame.max_block_bytes => {
                    let overflow = grow_buffer(&mut self.overflow, frame.max_block_bytes);
                    self.unread = 0..frame.decode_block(block, is_compressed, overflow).map_err(io::Error::other)?;
                }
                result => count = result.map_err(io::Error::other)?,
            }
            input.advance(block_len);
            frame.skip_field::<u32>(input, LZ4_BLOCK_CHECKSUM_FLAG)?;
            if count > 0 {
                return Ok(count);
            }
        }
        Ok(self.read_overflow(output))
    }

    fn read_overflow(&mut self, output: &mut [u8]) -> usize {
        let count = self.unread.len().min(output.len());
        output[..count].copy_from_slice(&self.overflow[self.unread.start..][..count]);
        self.unread.start += count;
        count
    }
}

impl Lz4Frame {
    fn parse(input: &mut Bytes) -> io::Result<Self> {
        let magic = input.try_get_u32_le()?;
        let flags = input.try_get_u8()?;
        let size_code = input.try_get_u8()? >> 4;
        if magic != LZ4_MAGIC || flags & LZ4_FIXED_FLAGS != LZ4_VERSION_1 || !(4..=7).contains(&size_code) {
            return Err(io::Error::other("a frame has an invalid header"));
        }
        let frame = Self { flags, max_block_bytes: 1 << (8 + 2 * size_code), window: Vec::new() };
        frame.skip_field::<u64>(input, LZ4_CONTENT_SIZE_FLAG)?;
        // This is the checksum of the descriptor.
        skip_bytes(input, 1)?;
        Ok(frame)
    }

    /// Skips a field of type `T` if the frame has `flag`.
    fn skip_field<T>(&self, input: &mut Bytes, flag: u8) -> io::Result<()> {
        if self.flags & flag == 0 { Ok(()) } else { skip_bytes(input, size_of::<T>()) }
    }

    fn decode_block(&mut self, block: &[u8], is_compressed: bool, output: &mut [u8]) -> Result<usize, DecompressError> {
        let len = if !is_compressed {
            let error = DecompressError::OutputTooSmall { expected: block.len(), actual: output.len() };
            output.get_mut(..block.len()).ok_or(error)?.copy_from_slice(block);
            block.len()
        } else if self.window.is_empty() {
            decompress_into(block, output)?
        } else {
            decompress_into_with_dict(block, output, &self.window)?
        };
        if self.flags & LZ4_INDEPENDENT_BLOCKS_FLAG == 0 {
            self.window.extend_from_slice(&output[len.saturating_sub(LZ4_WINDOW_BYTES)..len]);
            // It grows to twice its size first, so that small blocks do not each move it.
            if self.window.len() >= 2 * LZ4_WINDOW_BYTES {
                self.window.drain(..self.window.len() - LZ4_WINDOW_BYTES);
            }
        }
        Ok(len)
    }
}

fn skip_bytes(input: &mut Bytes, count: usize) -> io::Result<()> {
    if input.len() < count {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    input.advance(count);
    Ok(())
}

/// Returns the first `len` bytes of `buffer`, and zeroes only those that it did not have.
fn grow_buffer(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    buffer.resize(len.max(buffer.len()), 0);
    &mut buffer[..len]
}
