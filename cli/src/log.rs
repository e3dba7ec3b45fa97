//! Diagnostics on standard error.

use std::{
    io::{self, Write as _},
    sync::atomic::{AtomicBool, Ordering},
};

use colstream_files::escape_control_characters;
use colstream_logging::{create_filter, install_log_handler};
use tracing::Level;
use tracing_subscriber::{
    fmt::{
        self,
        format::Writer,
        time::{FormatTime, SystemTime},
    },
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::arguments::{LogArguments, LogFormat};

/// Whether notices and errors are log records too, as a job's collector expects.
static LOGS_NOTICES: AtomicBool = AtomicBool::new(false);

pub(crate) fn print_notice(message: &str) {
    if LOGS_NOTICES.load(Ordering::Relaxed) {
        tracing::info!("{message}");
    } else {
        write_line("", message);
    }
}

pub(crate) fn print_error(message: &str) {
    if LOGS_NOTICES.load(Ordering::Relaxed) {
        tracing::error!("{message}");
    } else {
        write_line("", message);
    }
}

/// Control characters are escaped, because `message` may quote a payload.
fn write_line(timestamp: &str, message: &str) {
    let _ =
        io::stderr().write_all(format!("{timestamp}colstream: {}\n", escape_control_characters(message)).as_bytes());
}

pub(crate) fn install_logger(arguments: &LogArguments, is_job: bool) {
    let level = if arguments.verbose { Level::DEBUG } else { Level::INFO };
    let is_json = matches!(arguments.log_format, LogFormat::Json);
    LOGS_NOTICES.store(is_job || is_json, Ordering::Relaxed);
    if is_json {
        let layer = fmt::layer().json().flatten_event(true).with_writer(io::stderr);
        let _ = tracing_subscriber::registry().with(create_filter(level)).with(layer).try_init();
        return;
    }
    install_log_handler(level, |level, message| {
        let mut timestamp = String::new();
        let _ = SystemTime.format_time(&mut Writer::new(&mut timestamp));
        let prefix = match level {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        };
        write_line(&format!("{timestamp} "), &format!("{prefix}{message}"));
    });
}
