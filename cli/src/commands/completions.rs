//! `colstream completions`.

use clap::CommandFactory;

use crate::{
    arguments::{Arguments, Completions},
    failure::Result,
    report::print_text,
};

pub(crate) fn run(arguments: &Completions) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Arguments::command(), "colstream", &mut script);
    print_text(&String::from_utf8_lossy(&script))
}
