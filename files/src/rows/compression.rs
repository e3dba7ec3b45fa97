//! The option `compression`.

use arrow_ipc::CompressionType;
use colstream_schema::{Options, SchemaError};
use parquet::basic::{self, BrotliLevel, GzipLevel, ZstdLevel};

use super::RowFormat;

/// The compression inside a Parquet or Arrow file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// The default for Arrow.
    None,
    /// The default for Parquet. Arrow does not have it.
    Snappy,
    /// Zstandard.
    Zstd,
    /// LZ4.
    Lz4,
    /// Only for Parquet.
    Gzip,
    /// Only for Parquet.
    Brotli,
}

impl Compression {
    const NAMES: [(&str, Self); 7] = [
        ("none", Self::None),
        ("uncompressed", Self::None),
        ("zstd", Self::Zstd),
        ("lz4", Self::Lz4),
        ("snappy", Self::Snappy),
        ("gzip", Self::Gzip),
        ("brotli", Self::Brotli),
    ];

    /// Takes `compression`, which must be one that `format` has.
    pub fn from_options(options: &mut Options, format: RowFormat) -> Result<Option<Self>, SchemaError> {
        let choice_count = match format {
            RowFormat::Parquet => Self::NAMES.len(),
            RowFormat::Arrow => 4,
            _ => 1,
        };
        options.take_choice("compression", &Self::NAMES[..choice_count])
    }

    pub(super) fn to_parquet(self) -> basic::Compression {
        match self {
            Self::None => basic::Compression::UNCOMPRESSED,
            Self::Snappy => basic::Compression::SNAPPY,
            Self::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
            Self::Lz4 => basic::Compression::LZ4_RAW,
            Self::Gzip => basic::Compression::GZIP(GzipLevel::default()),
            Self::Brotli => basic::Compression::BROTLI(BrotliLevel::default()),
        }
    }

    pub(super) fn to_ipc(self) -> Result<Option<CompressionType>, String> {
        match self {
            Self::None => Ok(None),
            Self::Zstd => Ok(Some(CompressionType::ZSTD)),
            Self::Lz4 => Ok(Some(CompressionType::LZ4_FRAME)),
            other => Err(format!("an Arrow file cannot have {other:?} compression")),
        }
    }
}
