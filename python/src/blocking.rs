//! Runs operations without the GIL, and lets Python's signal handlers interrupt them.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use colstream::Stop;
use pyo3::prelude::*;

use crate::{error::Result, log};

/// Each check acquires the GIL, which a busy thread releases only after several milliseconds.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

enum SignalState {
    /// The time of the last signal check.
    LastChecked(Instant),
    Raised(PyErr),
}

thread_local! {
    /// Set while this thread runs a call from Python. It is `None` on background threads, which never acquire the GIL.
    static SIGNAL_STATE: RefCell<Option<SignalState>> = const { RefCell::new(None) };
}

/// Returns a `Stop` that is set once a signal handler raises an exception during [`run_without_gil`].
pub(crate) fn create_signal_stop() -> Stop {
    Stop::when(is_interrupted)
}

pub(crate) fn is_interrupted() -> bool {
    // A handler may re-enter this module, so no borrow is held while it runs.
    if SIGNAL_STATE.with_borrow(
        |state| matches!(state, Some(SignalState::LastChecked(time)) if time.elapsed() > SIGNAL_CHECK_INTERVAL),
    ) {
        let raised = Python::try_attach(|py| py.check_signals().and_then(|()| log::flush(py)).err()).flatten();
        SIGNAL_STATE.set(Some(raised.map_or_else(|| SignalState::LastChecked(Instant::now()), SignalState::Raised)));
    }
    SIGNAL_STATE.with_borrow(|state| matches!(state, Some(SignalState::Raised(_))))
}

/// Runs `operation` without the GIL. An exception from a signal handler replaces its result.
pub(crate) fn run_without_gil<T: Send>(py: Python<'_>, operation: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    log::install();
    let outer = SIGNAL_STATE.replace(Some(SignalState::LastChecked(Instant::now())));
    let result = py.detach(operation);
    let state = SIGNAL_STATE.replace(outer);
    log::flush(py)?;
    if let Some(SignalState::Raised(error)) = state { Err(error.into()) } else { result }
}
