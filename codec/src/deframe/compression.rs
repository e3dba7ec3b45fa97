//! Decompression with a limit on the size of the output.

use std::io::{self, BufRead, Read};

use flate2::{Decompress, FlushDecompress, Status};

const SNAPPY_STREAM_MAGIC: &[u8] = b"\xff\x06\0\0sNaPpY";
/// The magic bytes of snappy-java's stream format, which two versions of 4 bytes follow.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// Snappy's densest element produces 64 bytes from 3.
const MAX_SNAPPY_RATIO: usize = 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    None,
    Gzip,
    Zlib,
    Deflate,
    Zstd,
    Lz4,
    /// Any of Snappy's formats.
    Snappy,
    /// A raw block and the CRC-32 of its output, as in an Avro container.
    CheckedSnappy,
    Bzip2,
    Xz,
}

/// Keeps the state of the codecs that can be reset, since allocating it costs more than decompressing a small message.
#[derive(Default)]
pub(super) struct Decompressor {
    inflater: Option<Box<Decompress>>,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Decompressor {
    /// Replaces the content of `output`. An output above `limit` bytes is an error of the kind `FileTooLarge`.
    pub(super) fn decompress(
        &mut self,
        compression: Compression,
        mut input: &[u8],
        limit: usize,
        output: &mut Vec<u8>,
    ) -> io::Result<()> {
        output.clear();
        if input.is_empty() && !matches!(compression, Compression::None | Compression::Deflate) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match compression {
            Compression::None => append_all(input, limit, output),
            Compression::Gzip => {
                while !input.is_empty() {
                    input = self.inflate_gzip_member(input, limit, output)?;
                }
                Ok(())
            }
            Compression::Zlib => match self.inflate(compression, input, limit, output)? {
                [] => Ok(()),
                rest => Err(io::Error::other(format!("{} trailing bytes after the stream", rest.len()))),
            },
            // Some Avro writers leave zlib's checksum after the stream.
            Compression::Deflate => self.inflate(compression, input, limit, output).map(drop),
            Compression::Zstd => {
                let context = self.zstd.get_or_insert_default();
                _ = context.reset(zstd::zstd_safe::ResetDirective::SessionOnly);
                append_all(zstd::Decoder::with_context(input, context), limit, output)
            }
            Compression::Lz4 => {
                while !input.is_empty() {
                    append_all(lz4_flex::frame::FrameDecoder::new(StrictReader(&mut input)), limit, output)?;
                }
                Ok(())
            }
            Compression::Snappy => append_snappy(input, limit, output),
            Compression::CheckedSnappy => {
                let (block, checksum) = input.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                append_snappy_block(block, limit, output)?;
                if crc32fast::hash(output) != u32::from_be_bytes(*checksum) {
                    return Err(io::Error::other("Snappy checksum mismatch"));
                }
                Ok(())
            }
            Compression::Bzip2 => append_all(bzip2::bufread::BzDecoder::new(input), limit, output),
            Compression::Xz => append_all(liblzma::bufread::XzDecoder::new(input), limit, output),
        }
    }

    /// Appends the output of one zlib or raw deflate stream, and returns the input after it.
    fn inflate<'a>(
        &mut self,
        compression: Compression,
        input: &'a [u8],
        limit: usize,
        output: &mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        let inflater = self.inflater.get_or_insert_with(|| Decompress::new(false).into());
        inflater.reset(compression == Compression::Zlib);
        let mut rest = input;
        loop {
            // Only the window is zeroed, not the whole capacity that an earlier message left.
            let start = output.len();
            output.resize((start + start.max(4 * rest.len()).max(256)).min(limit + 1), 0);
            let previous_total = inflater.total_out();
            let status = inflater.decompress(rest, &mut output[start..], FlushDecompress::None)?;
            let end = start + (inflater.total_out() - previous_total) as usize;
            let is_window_full = end == output.len();
            output.truncate(end);
            check_size(end, limit)?;
            rest = &input[inflater.total_in() as usize..];
            if status == Status::StreamEnd {
                return Ok(rest);
            }
            if !is_window_full {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    fn inflate_gzip_member<'a>(&mut self, input: &'a [u8], limit: usize, output: &mut Vec<u8>) -> io::Result<&'a [u8]> {
        // The library's decoder allocates its state, so it handles only the rare header with optional fields.
        let [0x1f, 0x8b, 8, 0, _, _, _, _, _, _, stream @ ..] = input else {
            let mut rest = input;
            append_all(flate2::bufread::GzDecoder::new(&mut rest), limit, output)?;
            return Ok(rest);
        };
        let start = output.len();
        let rest = self.inflate(Compression::Deflate, stream, limit, output)?;
        let (trailer, rest) = rest.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let member = &output[start..];
        if u64::from_le_bytes(*trailer) != (member.len() as u64) << 32 | u64::from(crc32fast::hash(member)) {
            return Err(io::Error::other("checksum mismatch"));
        }
        Ok(rest)
    }
}

/// Fails at the end of its input, which `lz4_flex` would otherwise accept in place of a frame's end mark.
struct StrictReader<'a, 'b>(&'a mut &'b [u8]);

impl Read for StrictReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !buffer.is_empty() {
            return Err(io::Error::other("the frame is truncated"));
        }
        self.0.read(buffer)
    }
}

fn check_size(size: usize, limit: usize) -> io::Result<()> {
    if size > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

fn append_all(reader: impl Read, limit: usize, output: &mut Vec<u8>) -> io::Result<()> {
    reader.take((limit + 1 - output.len()) as u64).read_to_end(output)?;
    check_size(output.len(), limit)
}

fn append_snappy(mut input: &[u8], limit: usize, output: &mut Vec<u8>) -> io::Result<()> {
    if input.starts_with(SNAPPY_STREAM_MAGIC) {
        return append_all(snap::read::FrameDecoder::new(input), limit, output);
    }
    if !input.starts_with(XERIAL_MAGIC) {
        return append_snappy_block(input, limit, output);
    }
    while !input.is_empty() {
        if input.starts_with(XERIAL_MAGIC) {
            input.read_exact(&mut [0; 16])?;
            continue;
        }
        let mut len = [0; 4];
        input.read_exact(&mut len)?;
        let block = input.get(..u32::from_be_bytes(len) as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        append_snappy_block(block, limit, output)?;
        input.consume(block.len());
    }
    Ok(())
}

fn append_snappy_block(block: &[u8], limit: usize, output: &mut Vec<u8>) -> io::Result<()> {
    let (start, len) = (output.len(), snap::raw::decompress_len(block)?);
    check_size(start + len, limit)?;
    if len / MAX_SNAPPY_RATIO > block.len() {
        return Err(io::Error::other(format!("a block of {} bytes declares a size of {len}", block.len())));
    }
    output.resize(start + len, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..])?;
    Ok(())
}
