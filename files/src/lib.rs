//! Readers and writers for message files, JSON lines, Avro containers, CSV, Arrow IPC and Parquet.
//!
//! Start at [`DecodedFile`], [`RowReader`] and [`RowWriter`]. All of them stream in bounded memory.
//! The path `-` means standard input or standard output, and one that starts with `s3://`, `gs://` or `az://` is an object.

mod decode;
mod directory_sink;
mod error;
mod input;
mod live;
mod messages;
mod output;
mod parallel;
mod pipe;
mod rows;
mod sample;
mod schema_file;
mod storage;
mod temporary;
mod write_behind;

pub use colstream_codec as codec;
pub use decode::{DecodedFile, Lookahead, Schemas};
pub use directory_sink::{DirectorySink, DirectorySinkOptions, PartWriter, PartitionClaim, Partitioning, WrittenTypes};
pub use error::{FileError, FileErrorKind, Result};
pub use input::{Input, Progress, has_json_lines_extension, read_properties};
pub use live::LiveBatches;
pub use messages::{MessageReader, MessageWriter};
pub use output::Output;
pub use parallel::{ParallelDecoder, encode_in_parallel, with_read_ahead};
pub use rows::{Compression, CsvOptions, RowFormat, RowReader, RowWriter, escape_control_characters};
pub use schema_file::{SchemaFile, SchemaLoader};
pub use storage::{check_location, is_object_url, open_checkpoint_store};
pub use temporary::discard_unfinished_outputs;
