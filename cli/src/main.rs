//! The `colstream` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    colstream_cli::run(std::env::args_os()).into()
}
