//! Runs async clients for blocking callers, which may themselves be inside a tokio runtime.

use std::pin::pin;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Cancellation, Error, ErrorKind, Result};

/// A private tokio runtime. Dropping it cancels its tasks.
#[derive(Debug)]
pub struct BlockingRuntime {
    handle: Handle,
    /// `None` only during `drop`.
    runtime: Option<Runtime>,
}

impl BlockingRuntime {
    /// Starts `thread_count` threads, and at least one.
    pub fn start(thread_name: &str, thread_count: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(thread_count.max(1))
            .thread_name(thread_name)
            .enable_all()
            .build()
            .map_err(|error| Error::from_source(ErrorKind::Connection, "cannot start a thread", error))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Returns the handle with which tasks are spawned.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Polls `future` on the calling thread until it completes or `cancellation` is triggered.
    pub fn block_on<T, E: From<Error>>(
        &self,
        cancellation: &Cancellation,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let _context = self.handle.enter();
        let mut future = pin!(future);
        // A calling task of another runtime may have exhausted its cooperative budget.
        pollster::block_on(tokio::task::coop::unconstrained(async {
            loop {
                match tokio::time::timeout(Cancellation::POLL_INTERVAL, &mut future).await {
                    Ok(result) => return result,
                    Err(_) => cancellation.check()?,
                }
            }
        }))
    }
}

impl Drop for BlockingRuntime {
    fn drop(&mut self) {
        // Joining the threads would panic inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
