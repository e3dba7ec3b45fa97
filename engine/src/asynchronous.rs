//! Async adapters for any executor. The blocking work runs on a dedicated thread.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll},
};

use arrow_array::RecordBatch;
use flume::r#async::RecvStream;

use crate::{Error, ErrorKind, MicroBatch, Result, ScanRequest, Scanner, Stop, StreamOptions, bail};

/// The items of a read, as a [`futures_core::Stream`]. It ends after an error, and dropping it cancels the read.
pub struct AsyncStream<T: 'static> {
    items: RecvStream<'static, Result<T>>,
    stop: Stop,
}

impl Scanner {
    /// Plans and runs a bounded read on another thread, so this call never blocks.
    pub fn scan_async(&self, request: ScanRequest) -> AsyncStream<RecordBatch> {
        self.spawn_iterator(move |scanner| {
            let mut reader = scanner.read_plan(scanner.plan(&request)?)?;
            Ok(std::iter::from_fn(move || reader.next_batch().transpose()))
        })
    }

    /// Runs [`Self::open_stream`] on another thread.
    pub fn open_stream_async(&self, options: StreamOptions) -> AsyncStream<MicroBatch> {
        self.spawn_iterator(move |scanner| scanner.open_stream(&options))
    }

    pub(crate) fn spawn_iterator<T: Send, I: Iterator<Item = Result<T>>>(
        &self,
        open: impl FnOnce(&Self) -> Result<I> + Send + 'static,
    ) -> AsyncStream<T> {
        let (sender, receiver) = flume::bounded(0);
        let stop = self.stop.create_child();
        let scanner = self.with_stop(stop.clone());
        std::thread::spawn(move || {
            let result = catch_panic(|| {
                for item in open(&scanner)? {
                    if sender.send(Ok(item?)).is_err() {
                        bail!(Stopped, "the stream was dropped");
                    }
                }
                Ok(())
            });
            if let Err(error) = result {
                let _ = sender.send(Err(error));
            }
        });
        AsyncStream { items: receiver.into_stream(), stop }
    }
}

/// Converts a panic in `task` to an error. A thread that just exited would be taken for the end of the data.
pub(crate) fn catch_panic<T>(task: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        let message = message.unwrap_or("no message");
        Err(Error::new(ErrorKind::Internal, format_args!("a reader thread panicked, which is a bug: {message}")))
    })
}

impl<T> futures_core::Stream for AsyncStream<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.items).poll_next(context)
    }
}

impl<T> fmt::Debug for AsyncStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncStream").finish_non_exhaustive()
    }
}

impl<T> Drop for AsyncStream<T> {
    fn drop(&mut self) {
        self.stop.set();
    }
}
