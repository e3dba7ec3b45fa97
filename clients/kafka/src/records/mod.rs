//! Record batches: parsing in place, decompression in bounded memory, and building. Nothing here has a socket.
//!
//! ```
//! use colstream_kafka::{Compression, FetchConfig, records::{BatchBuilder, RecordReader}};
//!
//! let mut builder = BatchBuilder::with_capacity(0);
//! builder.append(1_773_480_413_589, None, Some(b"value"), &[]);
//! let bytes = builder.finish(Compression::Zstd, None, None);
//!
//! let mut reader = RecordReader::from_bytes(bytes, FetchConfig::default());
//! let mut records = reader.next_set()?.unwrap();
//! let data = records.data().clone();
//! let record = records.next_batch().unwrap().next().unwrap()?;
//! assert_eq!(&data[record.value.unwrap()], b"value");
//! # Ok::<(), colstream_kafka::records::Malformed>(())
//! ```

#![expect(clippy::inline_always, reason = "a record that passes through memory costs more to copy than to parse")]

mod batch;
mod blocks;
mod builder;
mod compression;
mod copier;
mod decompressor;
mod legacy;
mod log;
mod reader;
mod record;
mod set;
mod transactions;
mod varint;

use std::fmt;

pub(crate) use batch::{BATCH_HEADER_BYTES, LogScan, scan_log};
pub use builder::{BatchBuilder, Header, Sequence};
pub use compression::Compression;
pub(crate) use log::LogSlice;
pub use reader::RecordReader;
pub use record::{Headers, Record};
pub use set::{RecordBatch, RecordSet, TimestampType};
pub(crate) use transactions::AbortedTransactions;

/// Records that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the records from offset {offset} on cannot be read: {reason}")]
#[non_exhaustive]
pub struct Malformed {
    /// The index of the range in [`Consumer::fetch`](crate::Consumer::fetch).
    pub range_index: usize,
    /// The offset after the last record that was read.
    pub offset: i64,
    /// What is wrong.
    pub reason: Box<str>,
}

impl Malformed {
    /// Creates an error, which a caller may also do for a record that it cannot use.
    #[cold]
    pub fn new(range_index: usize, offset: i64, reason: impl fmt::Display) -> Self {
        Self { range_index, offset, reason: reason.to_string().into() }
    }
}
