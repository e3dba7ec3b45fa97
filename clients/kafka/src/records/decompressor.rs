//! Streaming decompression, into buffers of any size.

use std::{
    io::{self, Read},
    mem,
};

use bytes::{Buf, Bytes, buf::Reader};
use flate2::bufread::GzDecoder;
use zstd::stream::raw::{Decoder as ZstdDecoder, Operation};

use super::{Compression, blocks::BlockDecoder};

/// Streams the records of one batch at a time. It keeps the codecs' state, which costs more to create than a small batch.
pub(super) struct Decompressor {
    compression: Compression,
    /// The unread input, unless `gzip` owns it.
    input: Bytes,
    /// Whether a gzip member or a zstd frame has started and not ended.
    is_in_frame: bool,
    gzip: Option<GzDecoder<Reader<Bytes>>>,
    zstd: Option<ZstdDecoder<'static>>,
    blocks: BlockDecoder,
}

impl Decompressor {
    /// A Snappy block of more than `max_block_bytes` is an error, since it cannot be decompressed in parts.
    pub(super) fn new(max_block_bytes: usize) -> Self {
        Self {
            compression: Compression::None,
            input: Bytes::new(),
            is_in_frame: false,
            gzip: None,
            zstd: None,
            blocks: BlockDecoder::new(max_block_bytes),
        }
    }

    /// Discards the rest of the previous input, and continues with `input`.
    pub(super) fn start(&mut self, compression: Compression, input: Bytes) {
        self.compression = compression;
        self.input = input;
        self.is_in_frame = false;
        self.blocks.reset();
    }

    /// Drops the references to the input, whose buffer can then be reused.
    pub(super) fn release_input(&mut self) {
        self.start(Compression::None, Bytes::new());
        if let Some(decoder) = &mut self.gzip {
            *decoder.get_mut().get_mut() = Bytes::new();
        }
    }

    fn read_gzip(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let decoder = self.gzip.get_or_insert_with(|| GzDecoder::new(Bytes::new().reader()));
        while self.is_in_frame || !self.input.is_empty() {
            if !self.is_in_frame {
                decoder.reset(mem::take(&mut self.input).reader());
                self.is_in_frame = true;
            }
            let count = decoder.read(output)?;
            if count > 0 {
                return Ok(count);
            }
            self.input = mem::take(decoder.get_mut().get_mut());
            self.is_in_frame = false;
        }
        Ok(0)
    }

    fn read_zstd(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let decoder = match &mut self.zstd {
            Some(decoder) => decoder,
            empty => empty.insert(ZstdDecoder::new()?),
        };
        while self.is_in_frame || !self.input.is_empty() {
            if !self.is_in_frame {
                decoder.reinit()?;
            }
            let status = decoder.run_on_buffers(&self.input, output)?;
            self.input.advance(status.bytes_read);
            self.is_in_frame = status.remaining > 0;
            if status.bytes_written > 0 {
                return Ok(status.bytes_written);
            }
            if status.bytes_read == 0 && self.is_in_frame {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(0)
    }
}

impl Read for Decompressor {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let result = match self.compression {
            _ if output.is_empty() => Ok(0),
            Compression::None => (&mut self.input).reader().read(output),
            Compression::Gzip => self.read_gzip(output),
            Compression::Snappy => self.blocks.read_snappy(&mut self.input, output),
            Compression::Lz4 => self.blocks.read_lz4(&mut self.input, output),
            Compression::Zstd => self.read_zstd(output),
        };
        let (name, _) = Compression::NAMES[self.compression as usize];
        result.map_err(|error| io::Error::other(format!("{name} decompression failed: {error}")))
    }
}
