#![doc = include_str!("../README.md")]

mod checkpoint;
mod json;
mod offset;
mod options;
mod projection;
mod query;
mod source_files;
mod spark_schema;
mod table;
mod task;
mod types;
mod unsafe_row;
mod writer;

pub use checkpoint::{find_origin, read_committed_states, read_start_options, release_checkpoint, release_offsets};
pub use options::select_options;
pub use query::Query;
pub use table::{Table, TaskReader};
pub use types::{cast_batch, cast_schema};
pub use writer::{RowWriter, WriteDefaults};
