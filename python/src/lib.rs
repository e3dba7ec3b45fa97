//! The native module of the Python package. It contains only bindings, which `colstream/_native.pyi` declares.

#![allow(clippy::needless_pass_by_value, reason = "PyO3 extracts arguments as owned values")]

mod arrow;
mod blocking;
mod decode;
mod encode;
mod error;
mod jobs;
mod log;
mod process_local;
mod schema;
mod source;
mod spark;
mod stream;
mod table;
mod writer;

use pyo3::prelude::*;

/// glibc returns large buffers to the kernel immediately, so each call would incur their page faults again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Option names and values, which the Python layer has converted to strings.
type OptionPairs = Vec<(String, String)>;

#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| colstream_cli::run(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        decode::MessageDecoder,
        encode::MessageEncoder,
        jobs::{copy, copy_to_directory, measure_lag},
        run_command,
        schema::Schema,
        source::{Batches, Reader, SourceHandle, pulsar_offsets, release},
        spark::{SparkQuery, SparkTable, select_spark_options, start_options},
        stream::{MicroBatch, Stream},
        table::Table,
        writer::Writer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
