//! The four compression codecs, in Kafka's framing.

use std::io::{self, Cursor, Write};

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

/// The magic bytes, the version and the compatible version of snappy-java's stream format.
pub(super) const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 64 << 10;

/// How the records of a batch are compressed. The values are the protocol's codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// gzip.
    Gzip,
    /// Snappy.
    Snappy,
    /// An LZ4 frame.
    Lz4,
    /// Zstandard, which needs Kafka 2.1.
    Zstd,
}

impl Compression {
    /// The name of each codec in `compression.type`, indexed by its protocol code.
    pub const NAMES: [(&str, Self); 5] = [
        ("none", Self::None),
        ("gzip", Self::Gzip),
        ("snappy", Self::Snappy),
        ("lz4", Self::Lz4),
        ("zstd", Self::Zstd),
    ];

    #[inline]
    pub(super) fn from_code(code: u16) -> io::Result<Self> {
        match Self::NAMES.get(usize::from(code)) {
            Some(&(_, compression)) => Ok(compression),
            None => Err(io::Error::other(format!("a batch has the unknown compression type {code}"))),
        }
    }

    /// Appends the compressed `input` to `output`. Only gzip and zstd have a `level`, which is clamped to their range.
    pub(super) fn compress(self, level: Option<i32>, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => output.extend_from_slice(input),
            Self::Gzip => {
                let level = level.and_then(|level| u32::try_from(level.min(9)).ok());
                let mut encoder = flate2::write::GzEncoder::new(output, level.map_or_default(flate2::Compression::new));
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                output.extend_from_slice(XERIAL_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                let mut block = vec![0; snap::raw::max_compress_len(input.len().min(XERIAL_BLOCK_BYTES))];
                for chunk in input.chunks(XERIAL_BLOCK_BYTES) {
                    let len = encoder.compress(chunk, &mut block)?;
                    output.extend_from_slice(&u32::try_from(len).map_err(io::Error::other)?.to_be_bytes());
                    output.extend_from_slice(&block[..len]);
                }
            }
            Self::Lz4 => {
                // The blocks are independent, as Java requires.
                let mut encoder =
                    FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), output);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Zstd => {
                output.reserve(zstd::zstd_safe::compress_bound(input.len()));
                let mut cursor = Cursor::new(output);
                cursor.set_position(cursor.get_ref().len() as u64);
                zstd::bulk::Compressor::new(level.unwrap_or(0))?.compress_to_buffer(input, &mut cursor)?;
            }
        }
        Ok(())
    }
}
