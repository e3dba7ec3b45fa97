//! The values of the `framing` option that a [`Deframer`](super::Deframer) handles.

use std::num::NonZero;

use colstream_schema::Options;

use crate::{CodecError, Framing, Result};

/// The highest value of `maxDecompressedBytes`.
const MAX_LIMIT: usize = 1 << 30;
const MAX_LAYERS: usize = 4;

/// One encoding around the values of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layer {
    /// One or more gzip members.
    Gzip,
    /// A zlib stream, as Java's `Deflater` writes it.
    Zlib,
    /// One or more Zstandard frames.
    Zstd,
    /// One or more LZ4 frames.
    Lz4,
    /// A raw Snappy block, Snappy's framing format, or the stream format of snappy-java.
    Snappy,
    /// One or more values, each after its length as 4 big-endian bytes.
    LengthPrefixed,
    /// One or more values, each after its length as a varint, as Protobuf's `writeDelimitedTo` writes them.
    VarintPrefixed,
    /// An Avro container, with its own schema and any number of values.
    AvroContainer,
    /// Apicurio's id, in a header or as a prefix.
    Apicurio,
    /// AWS Glue's prefix, with optional compression.
    Glue,
    /// Azure's id, in the header `content-type` or as a prefix.
    Azure,
}

impl Layer {
    /// The option value for each layer.
    pub const NAMES: [(&str, Self); 11] = [
        ("apicurio", Self::Apicurio),
        ("glue", Self::Glue),
        ("azure", Self::Azure),
        ("avro-container", Self::AvroContainer),
        ("length-prefixed", Self::LengthPrefixed),
        ("varint-prefixed", Self::VarintPrefixed),
        ("gzip", Self::Gzip),
        ("zlib", Self::Zlib),
        ("zstd", Self::Zstd),
        ("lz4", Self::Lz4),
        ("snappy", Self::Snappy),
    ];

    /// Returns the option value.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, layer)| *layer == self).map_or("", |(name, _)| name)
    }

    /// Returns true if it identifies the writer schema, and so must be the innermost layer.
    pub fn identifies_schema(self) -> bool {
        matches!(self, Self::AvroContainer | Self::Apicurio | Self::Glue | Self::Azure)
    }
}

/// Options of a [`Deframer`](super::Deframer).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeframeOptions {
    /// `framing`: the layers, outermost first.
    pub layers: Vec<Layer>,
    /// `maxDecompressedBytes`: the maximum size that one message decompresses to.
    pub max_decompressed_bytes: usize,
}

impl DeframeOptions {
    /// Creates options with the default limit of 64 MiB.
    pub fn new(layers: impl Into<Vec<Layer>>) -> Self {
        Self { layers: layers.into(), max_decompressed_bytes: 64 << 20 }
    }

    /// Parses `framing` and `maxDecompressedBytes`, and returns `None` if the messages need no deframer.
    ///
    /// It sets `framing` to that of the deframer's output, for
    /// [`DecodeOptions::from_options`](crate::DecodeOptions::from_options).
    pub fn from_options(options: &mut Options) -> Result<Option<Self>> {
        let limit = options.take_number::<NonZero<usize>>("maxDecompressedBytes")?;
        let text = options.take("framing").unwrap_or_else(|| "bare".to_owned());
        let mut parsed = Self::new([]);
        let mut inner_name = None;
        for name in text.split(',').map(str::trim) {
            if inner_name.is_some() || parsed.layers.len() == MAX_LAYERS {
                return Err(CodecError::config(format_args!(
                    "option `framing` is `{text}`; expected at most {MAX_LAYERS} layers, outermost first, of which all but the last are a compression or a length prefix"
                )));
            }
            if let Some(&(_, layer)) = Layer::NAMES.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
                parsed.layers.push(layer);
                inner_name = layer.identifies_schema().then_some("confluent");
            } else if Framing::NAMES.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
                inner_name = Some(name);
            } else {
                let names = [&Framing::NAMES.map(|(name, _)| name)[..], &Layer::NAMES.map(|(name, _)| name)].concat();
                return Err(CodecError::config(format_args!(
                    "option `framing` is `{text}`; expected one of {}",
                    names.join(", ")
                )));
            }
        }
        options.set("framing", inner_name.unwrap_or("bare"));
        if let Some(limit) = limit {
            if limit.get() > MAX_LIMIT {
                return Err(CodecError::config(format_args!(
                    "option `maxDecompressedBytes` is `{limit}`; expected at most {MAX_LIMIT}"
                )));
            }
            parsed.max_decompressed_bytes = limit.get();
        }
        Ok(Some(parsed).filter(|parsed| !parsed.layers.is_empty()))
    }

    /// Returns true if a message can contain any number of values.
    pub fn may_have_several_values(&self) -> bool {
        self.layers
            .iter()
            .any(|layer| matches!(layer, Layer::AvroContainer | Layer::LengthPrefixed | Layer::VarintPrefixed))
    }

    /// Returns the layer that identifies the writer schema. The deframer replaces it with Confluent's prefix.
    pub fn get_schema_layer(&self) -> Option<Layer> {
        self.layers.last().copied().filter(|layer| layer.identifies_schema())
    }
}
