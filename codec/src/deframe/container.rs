//! Avro's object container format. apache-avro's reader only yields `Value`s, so the blocks are read here.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use super::compression::{Compression, Decompressor};
use crate::{DatumSplitter, limits::MAX_EMPTY_ITEMS, varint};

/// The maximum size of a metadata value, and of a block as it is stored.
const MAX_STORED_BYTES: usize = 256 << 20;

/// The metadata at the start of an Avro container, which the sync marker follows.
#[derive(Debug, Clone)]
pub struct ContainerHeader {
    /// The text of the writer schema.
    pub schema: String,
    compression: Compression,
}

/// Reads the blocks of Avro containers into buffers that it reuses.
#[derive(Default)]
pub struct ContainerBlock {
    /// The concatenated values of the last block.
    pub data: Vec<u8>,
    /// The end of each value in `data`.
    pub ends: Vec<i32>,
    stored: Vec<u8>,
    decompressor: Decompressor,
}

impl ContainerHeader {
    /// The first bytes of a container.
    pub const MAGIC: &[u8] = b"Obj\x01";

    /// Reads the magic bytes and the metadata.
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        if read_array::<4>(reader)? != Self::MAGIC {
            return Err(io::Error::other("the magic bytes `Obj` 0x01 are missing"));
        }
        let mut schema = None;
        let mut codec = b"null".to_vec();
        let (mut key, mut value) = (Vec::new(), Vec::new());
        while let count @ (..=-1 | 1..) = read_long(reader)? {
            if count < 0 {
                read_long(reader)?;
            }
            for _ in 0..count.unsigned_abs() {
                read_bytes(reader, &mut key)?;
                read_bytes(reader, &mut value)?;
                match &key[..] {
                    b"avro.schema" => schema = Some(String::from_utf8(value.clone()).map_err(io::Error::other)?),
                    b"avro.codec" => codec.clone_from(&value),
                    _ => {}
                }
            }
        }
        let compression = match &codec[..] {
            b"null" => Compression::None,
            b"deflate" => Compression::Deflate,
            b"snappy" => Compression::CheckedSnappy,
            b"zstandard" => Compression::Zstd,
            b"bzip2" => Compression::Bzip2,
            b"xz" => Compression::Xz,
            other => {
                return Err(io::Error::other(format!(
                    "unsupported compression codec {}",
                    crate::error::excerpt(other)
                )));
            }
        };
        Ok(Self { schema: schema.ok_or_else(|| io::Error::other("`avro.schema` is missing"))?, compression })
    }

    /// Reads the marker that follows the metadata and each block.
    pub fn read_sync_marker(reader: &mut impl BufRead) -> io::Result<[u8; 16]> {
        read_array(reader)
    }
}

impl ContainerBlock {
    /// Reads the next block. One that decompresses to more than `limit` bytes is an error of the kind `FileTooLarge`.
    pub fn read(
        &mut self,
        reader: &mut impl BufRead,
        header: &ContainerHeader,
        sync_marker: [u8; 16],
        splitter: &DatumSplitter,
        limit: usize,
    ) -> io::Result<()> {
        let count = read_long(reader)?;
        read_bytes(reader, &mut self.stored)?;
        if read_array(reader)? != sync_marker {
            return Err(io::Error::other("the sync marker does not match the container header"));
        }
        if header.compression == Compression::None && self.stored.len() <= limit {
            std::mem::swap(&mut self.data, &mut self.stored);
        } else {
            self.decompressor.decompress(header.compression, &self.stored, limit, &mut self.data)?;
        }
        let size = self.data.len();
        if !usize::try_from(count).is_ok_and(|count| count <= size.max(MAX_EMPTY_ITEMS)) {
            return Err(io::Error::other(format!("row count {count} is invalid for a block of {size} bytes")));
        }
        self.ends.clear();
        let mut end = 0;
        for row in 0..count {
            let len = splitter.measure_first(&self.data[end..]);
            end += len.map_err(|error| io::Error::other(format!("row {row}: {error}")))?;
            self.ends.push(end as i32);
        }
        if end < size {
            return Err(io::Error::other(format!("{} trailing bytes after {count} rows", size - end)));
        }
        Ok(())
    }
}

impl fmt::Debug for ContainerBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerBlock").field("row_count", &self.ends.len()).finish_non_exhaustive()
    }
}

fn create_truncation_error() -> io::Error {
    io::Error::other("the container is truncated")
}

fn read_array<const N: usize>(reader: &mut impl BufRead) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    match reader.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(create_truncation_error()),
        result => result.map(|()| bytes),
    }
}

fn read_long(reader: &mut impl BufRead) -> io::Result<i64> {
    let mut bits = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = read_array(reader)?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(varint::unzigzag(bits));
        }
    }
    Err(io::Error::other("a varint exceeds 64 bits"))
}

/// Replaces the content of `bytes`, which grows only as input arrives.
fn read_bytes(reader: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<()> {
    let declared = read_long(reader)?;
    let Some(len) = usize::try_from(declared).ok().filter(|&len| len <= MAX_STORED_BYTES) else {
        return Err(io::Error::other(format!(
            "length {declared} is negative or exceeds the limit of {MAX_STORED_BYTES} bytes"
        )));
    };
    bytes.clear();
    bytes.reserve(len.min(1 << 20));
    if reader.take(len as u64).read_to_end(bytes)? < len { Err(create_truncation_error()) } else { Ok(()) }
}
