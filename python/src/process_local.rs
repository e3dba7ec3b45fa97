//! Prevents a forked child from using the connections and threads that it inherited.
//!
//! The threads do not exist in the child, so waiting for them hangs, and the sockets are still the parent's.

use colstream::ErrorKind;

use crate::error::{Failure, Result};

/// A value that only the process that created it may use or drop.
pub(crate) struct ProcessLocal<T> {
    /// `None` only during `drop`.
    value: Option<T>,
    process_id: u32,
}

impl<T> ProcessLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), process_id: std::process::id() }
    }

    fn is_inherited(&self) -> bool {
        self.process_id != std::process::id()
    }

    /// Returns an error in a forked child.
    pub(crate) fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| !self.is_inherited()).ok_or_else(|| {
            Failure::new(
                ErrorKind::InvalidOption,
                "a stream, a commit or a running iteration cannot be used in a forked child process; use it in the parent, or call `colstream.read` or `colstream.stream` in the child",
            )
        })
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}
