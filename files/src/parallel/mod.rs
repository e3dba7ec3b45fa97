//! Spreads work over threads that last for one call, so that a forked process has no stale pool.

mod decode;
mod encode;
mod lines;
mod read_ahead;

use std::{
    convert::Infallible,
    io,
    num::NonZero,
    panic,
    sync::LazyLock,
    thread::{self, Scope, ScopedJoinHandle},
};

pub use decode::ParallelDecoder;
pub use encode::encode_in_parallel;
pub(crate) use encode::format_in_parallel;
use parking_lot::Mutex;
pub use read_ahead::with_read_ahead;

/// It follows the CPU affinity and the quota of the process. The limit bounds the input that is held in memory.
static CORE_COUNT: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(32));

/// The number of threads for encoding Parquet. More would compete with the reader's.
pub(crate) static CPU_THREAD_COUNT: LazyLock<usize> = LazyLock::new(|| CORE_COUNT.min(4));

/// Returns the size of a text buffer from which every core can decode a part.
pub(crate) fn get_text_buffer_bytes() -> usize {
    if *CORE_COUNT > 1 { *CORE_COUNT * decode::STREAMED_PART_BYTES } else { MIN_PART_BYTES }
}

/// A smaller part does not pay for starting a thread.
const MIN_PART_BYTES: usize = 256 << 10;

/// As on the main thread, since Parquet and Arrow recurse once for each level of nesting.
const STACK_BYTES: usize = 8 << 20;

fn spawn<'scope, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: impl FnOnce() -> R + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, R>> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, task)
}

/// Returns the result of `task` for each of `items`, each of which gets a thread.
fn map<T: Send, R: Send>(items: impl IntoIterator<Item = T>, task: impl Fn(T) -> R + Sync) -> Vec<R> {
    let items: Vec<_> = items.into_iter().collect();
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let Ok(()) = try_for_each(items.into_iter().zip(&mut results), usize::MAX, |(item, result)| {
        *result = Some(task(item));
        Ok::<_, Infallible>(())
    });
    results.into_iter().flatten().collect()
}

/// Distributes the leading items of `blocks` over `part_count` parts of up to `part_len`. Each block has its length,
/// and `slice` receives an offset and a length within it.
fn split<B, S>(
    blocks: impl Iterator<Item = (B, usize)>,
    part_count: usize,
    part_len: usize,
    slice: impl Fn(&B, usize, usize) -> S,
) -> Vec<Vec<S>> {
    let mut parts: Vec<_> = (0..part_count).map(|_| Vec::new()).collect();
    let mut index = 0;
    for (block, block_len) in blocks {
        let mut offset = 0;
        while offset < block_len && index < part_count * part_len {
            let len = (block_len - offset).min(part_len - index % part_len);
            parts[index / part_len].push(slice(&block, offset, len));
            (offset, index) = (offset + len, index + len);
        }
    }
    parts
}

/// Returns the results of both tasks. If `is_concurrent`, the first may run on another thread.
pub(crate) fn join<A: Send, B>(
    is_concurrent: bool,
    mut first: impl FnMut() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    let (first_result, second_result) = thread::scope(|scope| {
        let handle = if is_concurrent { spawn(scope, &mut first).ok() } else { None };
        let second_result = second();
        (handle.map(|handle| handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload))), second_result)
    });
    (first_result.unwrap_or_else(first), second_result)
}

/// Calls `task` for each of `items`, on the calling thread and up to `thread_count - 1` others. An error ends the calls.
pub(crate) fn try_for_each<T, E: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    thread_count: usize,
    task: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let thread_count = thread_count.min(items.len());
    let queue = Mutex::new((items, Ok(())));
    let take_item = || {
        let (items, result) = &mut *queue.lock();
        if result.is_ok() { items.next() } else { None }
    };
    let run = || {
        while let Some(item) = take_item() {
            if let Err(error) = task(item) {
                queue.lock().1 = Err(error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread_count {
            // The calling thread does the work of one that cannot be started.
            let _ = spawn(scope, run);
        }
        run();
    });
    queue.into_inner().1
}
