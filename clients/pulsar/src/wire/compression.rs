//! The four compression codecs, in the Java client's framing.

use std::io::{self, Read, Write};

use bytes::Bytes;

use super::MAX_MESSAGE_BYTES;
use crate::{Error, ErrorKind, Result};

/// How the payload of an entry is compressed. The values are the protocol's codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// A raw LZ4 block.
    Lz4,
    /// zlib. The Java client only flushes the stream, so it has no final block.
    Zlib,
    /// Zstandard.
    Zstd,
    /// A raw Snappy block.
    Snappy,
}

impl Compression {
    /// The Java name of each codec, indexed by its protocol code.
    pub const NAMES: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("LZ4", Self::Lz4),
        ("ZLIB", Self::Zlib),
        ("ZSTD", Self::Zstd),
        ("SNAPPY", Self::Snappy),
    ];

    pub(crate) fn compress(self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let zlib = |bytes: &[u8]| {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(bytes).and_then(|()| encoder.finish())
        };
        match self {
            Self::None => Ok(bytes),
            Self::Lz4 => Ok(lz4_flex::block::compress(&bytes)),
            Self::Zlib => zlib(&bytes),
            Self::Zstd => zstd::bulk::compress(&bytes, 3),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(&bytes).map_err(io::Error::other),
        }
        .map_err(|error| Error::new(ErrorKind::Invalid, format_args!("compression failed: {error}")).with_source(error))
    }

    /// Fails unless the output has exactly `size` bytes, and never buffers more.
    pub(super) fn decompress(code: i32, bytes: Bytes, size: usize) -> Result<Bytes> {
        let &(name, codec) = usize::try_from(code)
            .ok()
            .and_then(|code| Self::NAMES.get(code))
            .ok_or_else(|| Error::corrupt(format_args!("unknown compression type {code}")))?;
        if codec == Self::None {
            return Ok(bytes);
        }
        if size > MAX_MESSAGE_BYTES {
            return Err(Error::corrupt(format_args!(
                "the declared uncompressed size of {size} bytes exceeds the limit of {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        // Block codecs allocate the whole output first, so a size beyond their maximum ratio is rejected here.
        if matches!(codec, Self::Lz4 | Self::Snappy) && size / 256 > bytes.len() {
            return Err(Error::corrupt(format_args!(
                "the declared uncompressed size of {size} bytes is impossible for {} compressed bytes",
                bytes.len()
            )));
        }
        let stream = |reader: &mut dyn Read| {
            let mut out = Vec::with_capacity(size.min(8 << 20));
            reader.take(size as u64).read_to_end(&mut out)?;
            // The Java client's zlib stream is unterminated, so only an extra byte is an error.
            match reader.read(&mut [0]) {
                Ok(1) => Err(io::Error::other(format!("the output exceeds the declared size of {size} bytes"))),
                _ => Ok(out),
            }
        };
        let block = |decompress: &dyn Fn(&mut [u8]) -> io::Result<usize>| {
            let mut out = vec![0; size];
            let length = decompress(&mut out)?;
            out.truncate(length);
            Ok(out)
        };
        let decompressed = match codec {
            Self::Lz4 => block(&|out| lz4_flex::block::decompress_into(&bytes, out).map_err(io::Error::other)),
            Self::Snappy => block(&|out| snap::raw::Decoder::new().decompress(&bytes, out).map_err(io::Error::other)),
            Self::Zlib => stream(&mut flate2::bufread::ZlibDecoder::new(&bytes[..])),
            _ => zstd::Decoder::with_buffer(&bytes[..]).and_then(|mut decoder| stream(&mut decoder)),
        };
        match decompressed {
            Ok(out) if out.len() == size => Ok(out.into()),
            Ok(out) => Err(Error::corrupt(format_args!(
                "the {name} payload decompresses to {} bytes, but the declared size is {size}",
                out.len()
            ))),
            Err(error) => Err(Error::corrupt(format_args!("{name} decompression failed: {error}")).with_source(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Compression;

    #[test]
    fn decompressed_size_must_equal_declared_size() {
        for (name, codec) in &Compression::NAMES[1..] {
            let compressed = codec.compress(b"0123456789".to_vec()).unwrap();
            let decompress = |size| Compression::decompress(*codec as i32, compressed.clone().into(), size);
            assert_eq!([9, 10, 11].map(|size| decompress(size).is_ok()), [false, true, false], "{name}");
        }
    }
}
