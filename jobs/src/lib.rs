#![doc = include_str!("../README.md")]

mod checkpoints;
mod directory;
mod job;

pub use checkpoints::{measure_checkpoint_lag, release_checkpoint};
pub use colstream;
pub use colstream_files as files;
pub use directory::take_directory_options;
pub use job::Job;
