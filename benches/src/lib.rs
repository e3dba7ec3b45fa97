//! Seeded benchmark inputs, and the comparison with peer libraries.

#![allow(clippy::missing_panics_doc, reason = "the built-in shapes are valid")]
#![allow(clippy::cast_precision_loss, clippy::cast_possible_truncation, reason = "timings and generated values")]

mod case;
mod formats;
pub mod race;
pub mod shapes;

pub use case::Case;
