//! A progress line on the terminal, shown once a command has run for a second.

use std::time::{Duration, Instant};

use colstream_files::Progress;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::OutputArguments;

const DISPLAY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct ProgressReporter {
    input: Option<Progress>,
    /// `None` if the rows are printed to the same terminal.
    bar: Option<ProgressBar>,
    started: Instant,
    row_count: u64,
}

impl ProgressReporter {
    pub(crate) fn new(input: Option<Progress>) -> Self {
        let bar = ProgressBar::new_spinner()
            .with_style(ProgressStyle::default_spinner())
            .with_finish(ProgressFinish::AndClear);
        Self { input, bar: Some(bar), started: Instant::now(), row_count: 0 }
    }

    /// Like [`Self::new`], but displays nothing if `output` is the terminal.
    pub(crate) fn for_output(input: Option<Progress>, output: &OutputArguments) -> Self {
        if output.is_terminal() {
            Self { input, bar: None, started: Instant::now(), row_count: 0 }
        } else {
            Self::new(input)
        }
    }

    pub(crate) fn add(&mut self, row_count: usize) {
        self.row_count += row_count as u64;
        if let Some(bar) = self.bar.as_ref().filter(|_| self.started.elapsed() > DISPLAY_DELAY) {
            // Parquet and Arrow files are read out of order, so only their rows are counted.
            let input = self.input.as_ref().filter(|input| input.bytes_read() > 0);
            let bytes = input.and_then(|input| {
                Some(format!(", {} of {}", HumanBytes(input.bytes_read()), HumanBytes(input.total_bytes()?)))
            });
            bar.set_message(format!("{} rows{}", HumanCount(self.row_count), bytes.unwrap_or_default()));
        }
    }
}
