//! The `colstream` command as a library. It only parses arguments, calls the other crates and prints the results.

mod arguments;
mod commands;
mod failure;
mod inputs;
mod log;
mod output;
mod progress;
mod report;
mod signals;

use std::{
    ffi::OsString,
    panic::{AssertUnwindSafe, catch_unwind},
};

use arguments::{Arguments, Command};
use clap::Parser;
use failure::Failure;

/// Runs a command line, whose first argument is the program name.
/// Returns the exit status: 0 for success, 1 for a failure and 2 for a usage error.
///
/// It installs a process-wide panic hook, log subscriber and signal handlers, so call it only from `main`.
///
/// ```
/// assert_eq!(colstream_cli::run(["colstream", "--version"]), 0);
/// ```
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let Arguments { command, log } = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    // The Arrow and Parquet readers panic on some corrupt files. Such a panic is reported like any other failure.
    std::panic::set_hook(Box::new(|_| {}));
    log::install_logger(&log, command.is_job());
    if let Err(error) = signals::install_handlers() {
        return report_error(&format!("cannot install signal handlers: {error}"), 1);
    }
    if matches!(command, Command::Decode(_) | Command::Encode(_)) {
        raise_malloc_trim_threshold();
    }
    let run = || match command {
        Command::Schema(arguments) => commands::schema::run(&arguments),
        Command::Decode(arguments) => commands::decode::run(&arguments),
        Command::Encode(arguments) => commands::encode::run(&arguments),
        Command::Topics(arguments) => commands::topics::run(&arguments),
        Command::Describe(arguments) => commands::describe::run(&arguments),
        Command::Lag(arguments) => commands::lag::run(&arguments),
        Command::Copy(arguments) => commands::copy::run(&arguments),
        Command::Sql(arguments) => commands::sql::run(&arguments),
        Command::Completions(arguments) => commands::completions::run(&arguments),
        Command::Read(arguments) => commands::read::run(&arguments),
        Command::Release(arguments) => commands::release::run(&arguments),
        Command::Write(arguments) => commands::write::run(&arguments),
    };
    match catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))) {
        Ok(()) | Err(Failure::BrokenPipe) => 0,
        Err(Failure::Usage(message)) => report_error(&message, 2),
        Err(Failure::Failed(message)) => report_error(&message, 1),
    }
}

/// glibc's trim threshold is twice the largest block freed so far. Below it, the pages of each batch are returned to
/// the kernel and faulted in again, which takes up to half of the run time.
fn raise_malloc_trim_threshold() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));
}

fn report_error(message: &str, status: u8) -> u8 {
    log::print_error(message);
    status
}

/// Runs the README's Rust examples as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
