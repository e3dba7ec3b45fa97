#![doc = include_str!("../README.md")]

mod avro;
#[doc(hidden)]
pub mod big_decimal;
mod decimal_types;
#[doc(hidden)]
pub mod definition;
mod derive;
mod error;
mod evolve;
mod from_arrow;
#[doc(hidden)]
pub mod imports;
#[doc(hidden)]
pub mod json;
pub mod limits;
mod literal;
mod local_path;
mod merge;
#[doc(hidden)]
pub mod number;
mod options;
#[cfg(feature = "protobuf")]
mod protobuf;
pub mod pulsar;
#[doc(hidden)]
pub mod resolve;
mod scalar;
mod table;
mod tree;
mod versions;
mod wire;

pub use {apache_avro, arrow_schema};
#[cfg(feature = "protobuf")]
pub use {
    prost_reflect,
    protobuf::{ProtobufSchema, RegistryFile},
};

pub use avro::AvroSchema;
pub use derive::{Columns, DeriveOptions, SchemaStorage, SingleColumn};
pub use error::{Remedy, Result, SchemaError, SchemaErrorKind};
pub use json::schema::JsonSchema;
pub use merge::{merge_fields, merge_schemas};
pub use options::Options;
pub use scalar::{DecimalType, IntType, Scalar, Symbols};
pub use table::{Column, ColumnType, RowTypes, Table, TableOptions, WideDecimals};
pub use table::{EventType, TypeIdentity};
pub use tree::{format_type_name, to_json, to_tree};
pub use versions::{ReaderVersion, VersionUsage};
pub use wire::{Format, KeyValueEncoding, KeyValueSchema, Primitive, WireSchema};

// Hidden items serve colstream's own crates, which are released together. They are exempt from semantic versioning.
#[doc(hidden)]
pub use {error::suggestion, literal::Literal, local_path::check_local_path, scalar::ticks_per_second};
