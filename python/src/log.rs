//! Forwards log records to the Python logger `colstream`.

use std::sync::Once;

use pyo3::prelude::*;
use tracing::Level;

/// The module has its own copy of `tracing`, so this sets nothing for other libraries.
pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(colstream_logging::install_log_queue);
}

pub(crate) fn flush(py: Python<'_>) -> PyResult<()> {
    for (level, message) in colstream_logging::take_queued_records() {
        let message = colstream_files::escape_control_characters(&message);
        let method = match level {
            Level::ERROR | Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        py.import("logging")?.call_method1("getLogger", ("colstream",))?.call_method1(method, (message,))?;
    }
    Ok(())
}
