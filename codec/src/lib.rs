//! Decodes Avro, JSON, Protobuf and Pulsar's primitive messages into Arrow columns, and encodes rows back.
//!
//! The entry points are [`Decoder`] and [`Encoder`]. The crate does no I/O: the caller supplies [`Messages`] and schemas.

#![allow(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_precision_loss,
    clippy::cast_sign_loss,
    reason = "wire formats reinterpret bits, and lengths are checked against the limits before they are cast"
)]
#![allow(clippy::inline_always, reason = "target features apply only to inlined code")]
#![allow(clippy::needless_bitwise_bool, reason = "a loop with no early exit is vectorized")]
#![allow(clippy::default_trait_access, reason = "one macro body is expanded for every numeric width")]

/// Runs the README's example as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

mod avro;
mod column;
mod decimal;
mod decode;
#[cfg(feature = "deframer")]
mod deframe;
mod encode;
mod error;
mod framing;
mod framing_hint;
mod json;
pub mod limits;
mod messages;
mod names;
mod origin;
mod primitive;
#[cfg(feature = "protobuf")]
mod protobuf;
mod raw;
mod rewrite;
mod time;
mod unknown;
mod uuid_text;
mod varint;

pub use avro::DatumSplitter;
pub use column::deduplicate_map_keys;
pub use decode::{Cdc, DecodeOptions, Decoder, DecoderBuilder, Mode, SchemaInference, Tombstones};
#[cfg(feature = "deframer")]
pub use deframe::{
    ApicurioIdKind, ContainerBlock, ContainerHeader, DeframeOptions, Deframer, Layer, SchemaLookup, SchemaReference,
};
pub use encode::{Encoded, Encoder, EventColumn, EventRows, Metadata};
pub use error::{CodecError, ErrorKind, Result};
pub use framing::{Framing, SchemaId};
pub use framing_hint::{FramingHint, MessageHeaders};
pub use json::{
    CellColumn, CellNotation, DelimitedLines, DelimitedRowWriter, JsonBytes, JsonLayout, JsonRowWriter, SchemaEvolution,
};
pub use messages::Messages;
pub use rewrite::{FieldRole, rewrite_batch};
pub use unknown::UnknownFields;
pub use {arrow_array, arrow_buffer, arrow_schema};

/// Wire schemas and their Arrow columns, from `colstream-schema`.
pub mod schema {
    pub use colstream_schema::{
        AvroSchema, Column, ColumnType, Columns, DecimalType, DeriveOptions, EventType, Format, IntType, JsonSchema,
        KeyValueEncoding, KeyValueSchema, Options, Primitive, ReaderVersion, Remedy, Result, RowTypes, Scalar,
        SchemaError, SchemaErrorKind, SchemaStorage, SingleColumn, Symbols, Table, TableOptions, TypeIdentity,
        VersionUsage, WideDecimals, WireSchema, apache_avro, arrow_schema, limits, merge_fields, merge_schemas, pulsar,
        to_json, to_tree,
    };
    #[cfg(feature = "protobuf")]
    pub use colstream_schema::{ProtobufSchema, RegistryFile, prost_reflect};
}

/// Returns true if the CPU-specific code paths are in use. It exists only under `--cfg colstream_portable`, to test that flag.
#[cfg(colstream_portable)]
pub fn uses_cpu_features() -> bool {
    raw::Avx2::detect().is_some()
}
