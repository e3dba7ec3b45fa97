//! Differential tests of colstream against reference libraries, shared by the property tests, fuzz targets and benchmarks.
//!
//! Every check panics on a mismatch.

#![allow(clippy::missing_panics_doc, reason = "a check reports a mismatch by panicking")]
#![allow(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    reason = "random values are truncated on purpose"
)]

mod any_schema;
pub mod avro;
mod corruption;
pub mod inference;
pub mod json;
mod layouts;
mod logical_value;
mod paths;
pub mod protobuf;
mod random;
mod tiles;

pub use any_schema::check_schema;
pub use corruption::{Corruption, is_sampled, split_input};
pub use logical_value::{LogicalValue, rows};
pub use tiles::check_tiles;
