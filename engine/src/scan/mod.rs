//! Fetches splits as raw batches, and decodes those to record batches on worker threads.

mod binary_builder;
mod dead_letters;
mod deframed_batch;
mod payload_builder;
mod range_scan;
mod raw_batch;
mod raw_batch_builder;
mod reader;
mod worker;
mod workers;

pub use binary_builder::BinaryBuilder;
pub use dead_letters::{DeadLetter, DeadLetterQueue};
pub use payload_builder::PayloadBuilder;
pub(crate) use range_scan::RangeScan;
pub use raw_batch::RawBatch;
pub use raw_batch_builder::{FetchOptions, RawBatchBuilder};
pub use reader::Reader;
pub(crate) use workers::{WorkerOutput, WorkerPoll, WorkerPool};
