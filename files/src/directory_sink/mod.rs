//! Writes each row of a stream to a directory exactly once, even if the process is killed.
//!
//! The files of a transaction are written under `.staging`, which query engines ignore. Once they are complete and durable,
//! the checkpoint atomically advances past their rows and records a token that names them. Only then are they moved. After
//! a crash, the staged files of that token are published, and any others are deleted, since their rows will be read again.
//!
//! Streams with disjoint partitions may share a directory (see [`PartitionClaim`]). Each touches only its own files.

mod claims;
mod common_metadata;
mod options;
mod part_writer;
mod partition_buffer;
mod partitioning;
mod staging;
mod transaction;
mod written_types;

use std::{fs, path::Path};

pub use claims::PartitionClaim;
pub use options::DirectorySinkOptions;
pub use part_writer::PartWriter;
pub use partitioning::Partitioning;
pub use transaction::DirectorySink;
pub use written_types::WrittenTypes;

use crate::{FileError, Result, storage::Location};

/// Creates a local directory, and returns its absolute location.
fn open_directory(path: &Path) -> Result<Location> {
    let directory = Location::parse(path, "output directory")?;
    if directory.as_local().is_some() {
        if path.exists() && !path.is_dir() {
            return Err(FileError::new(
                &directory.to_string(),
                "the path is a file, but a checkpointed read requires an output directory",
            ));
        }
        directory.add_name(fs::create_dir_all(path))?;
    }
    directory.canonicalize()
}

fn create_unknown_file_error(directory: &Location, file_name: &str) -> FileError {
    let reason = format!(
        "`{file_name}` is not recorded in the checkpoint, so its rows would be repeated; specify the checkpoint that wrote it, or a different directory"
    );
    FileError::new(&directory.to_string(), reason)
}

/// Parses the relative path of a part file into its number and its stream id.
fn parse_file_name(path: &str) -> Option<(u64, &str)> {
    let (number, stream_id) = path.rsplit('/').next()?.strip_prefix("part-")?.split_once('.')?.0.split_once('-')?;
    Some((number.parse().ok().filter(|_| number.len() == 10)?, stream_id))
}
