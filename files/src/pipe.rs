//! Reads a slow pipe with bounded latency.
//!
//! Readers fill large blocks, which on `tail -f` would delay rows indefinitely. So a [`Pipe`] pauses once data has
//! been buffered for [`MAX_LINGER`] and no more is available: it returns end of file, every layer above it emits its
//! complete rows, and then it is resumed. [`Pipe::is_suspended`] distinguishes a pause from the real end.

use std::{
    fs::File,
    io::{self, Read},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const MAX_LINGER: Duration = Duration::from_millis(300);
/// How often a waiting read checks the stop flag and [`MAX_LINGER`].
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// The maximum number of bytes recorded for [`Pipe::replay`].
const MAX_RECORDED_BYTES: usize = 8 << 20;
/// The maximum number of bytes read after a stop. It exceeds the capacity of a pipe, so only a busy producer reaches it.
const MAX_DRAINED_BYTES: usize = 2 << 20;

/// A shared handle to a pipe. The default value represents any other input, and never pauses.
#[derive(Clone, Default)]
pub(crate) struct Pipe(Option<Arc<Mutex<State>>>);

struct State {
    file: File,
    stop: Arc<AtomicBool>,
    status: Status,
    is_pausable: bool,
    /// When the first byte since the last pause was read.
    pending_since: Option<Instant>,
    /// All bytes read so far, or `None` once they exceed [`MAX_RECORDED_BYTES`].
    recorded: Option<Vec<u8>>,
    drained_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Reading,
    Paused,
    Stopped,
    Ended,
}

impl Pipe {
    /// Once `stop` is set, the pipe drains the available bytes and stays suspended. Pausing is initially disabled.
    pub(crate) fn new(file: File, stop: Arc<AtomicBool>) -> Self {
        let state = State {
            file,
            stop,
            status: Status::Reading,
            is_pausable: false,
            pending_since: None,
            recorded: Some(Vec::new()),
            drained_bytes: 0,
        };
        Self(Some(Arc::new(Mutex::new(state))))
    }

    fn lock(&self) -> Option<MutexGuard<'_, State>> {
        self.0.as_ref().map(|state| state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn is_live(&self) -> bool {
        self.0.is_some()
    }

    /// A parser enables pauses where it can resume after one.
    pub(crate) fn set_pausable(&self, is_pausable: bool) {
        if let Some(mut state) = self.lock() {
            state.is_pausable = is_pausable;
        }
    }

    /// Returns true if the last zero-length read was a pause or a stop, so that the last record may be incomplete.
    pub(crate) fn is_suspended(&self) -> bool {
        self.lock().is_some_and(|state| matches!(state.status, Status::Paused | Status::Stopped))
    }

    /// Ends a pause, and returns whether there was one.
    pub(crate) fn resume(&self) -> bool {
        let Some(mut state) = self.lock().filter(|state| state.status == Status::Paused) else { return false };
        state.status = Status::Reading;
        state.pending_since = None;
        true
    }

    /// Returns an error that names the incomplete `record` if the pipe is stopped, since it can never be completed.
    pub(crate) fn check_resumable(&self, record: impl std::fmt::Display) -> Result<(), String> {
        if self.lock().is_some_and(|state| state.status == Status::Stopped) {
            return Err(format!("interrupted before {record} was complete; only the rows before it were read"));
        }
        Ok(())
    }

    /// Returns the number of bytes read so far, or `None` if they cannot all be replayed.
    pub(crate) fn recorded_len(&self) -> Option<usize> {
        self.lock()?.recorded.as_ref().map(Vec::len)
    }

    /// Returns a reader of the whole input, from its first byte.
    pub(crate) fn replay(&self) -> Option<impl Read + Send + use<>> {
        let mut state = self.lock()?;
        state.pending_since.get_or_insert_with(Instant::now);
        Some(io::Cursor::new(state.recorded.clone()?).chain(self.clone()))
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(mut state) = self.lock().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        while state.status == Status::Reading {
            let is_stopping = state.stop.load(Ordering::SeqCst);
            let is_due = state.is_pausable && state.pending_since.is_some_and(|since| since.elapsed() >= MAX_LINGER);
            let timeout = if is_stopping || is_due { Timespec::default() } else { POLL_INTERVAL };
            match poll(&mut [PollFd::new(&state.file, PollFlags::IN)], Some(&timeout)) {
                Ok(0) if is_stopping => state.status = Status::Stopped,
                Ok(0) if is_due => state.status = Status::Paused,
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                Ok(_) => return state.read_available(buffer),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(0)
    }
}

impl State {
    fn read_available(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.drained_bytes > MAX_DRAINED_BYTES {
            return Err(io::Error::other("interrupted before the end of the input"));
        }
        let len = self.file.read(buffer)?;
        let is_stopping = self.stop.load(Ordering::SeqCst);
        if len == 0 {
            // Ctrl-C also ends the producer, possibly in the middle of a record.
            self.status = if is_stopping { Status::Stopped } else { Status::Ended };
        } else if is_stopping {
            self.drained_bytes += len;
        }
        self.pending_since.get_or_insert_with(Instant::now);
        self.recorded.take_if(|recorded| recorded.len() + len > MAX_RECORDED_BYTES);
        if let Some(recorded) = &mut self.recorded {
            recorded.extend_from_slice(&buffer[..len]);
        }
        Ok(len)
    }
}
