//! The native library of the Spark jar. Java sends each request as JSON, and receives batches by the Arrow C data interface.

mod config;
mod exports;
mod handles;
mod request;
mod source_pool;

/// Batches are allocated on one thread and freed on another, and the system allocator returns such pages too eagerly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
