//! Fetches splits to their end positions. A timeout or a loss is an error, never the end of the data.

use std::time::Duration;

use crate::{
    Error, ErrorKind, FetchOptions, Fetcher, Loss, RawBatch, RawBatchBuilder, Result, Scanner, Split,
    asynchronous::catch_panic, decode::BatchDeframer,
};

/// The maximum time for which a partial batch waits for more messages.
const LINGER: Duration = Duration::from_millis(200);

pub(crate) struct RangeScan<'a> {
    scanner: &'a Scanner,
    fetcher: Box<dyn Fetcher>,
    builder: RawBatchBuilder,
    deframer: Option<BatchDeframer<'a>>,
    /// It is returned after the messages that precede it.
    pending_error: Option<Error>,
    has_fixed_starts: bool,
}

impl<'a> RangeScan<'a> {
    pub(crate) fn new(scanner: &'a Scanner, splits: Vec<Split>, mut options: FetchOptions) -> Result<Self> {
        let deframer = BatchDeframer::new(&scanner.decode_config, &mut options);
        Ok(Self { deframer, ..Self::without_deframing(scanner, splits, options)? })
    }

    /// Returns the messages as they are stored, with one row each.
    pub(crate) fn without_deframing(scanner: &'a Scanner, splits: Vec<Split>, options: FetchOptions) -> Result<Self> {
        Ok(Self {
            scanner,
            deframer: None,
            fetcher: scanner.broker.clone().fetch(&splits, &scanner.stop)?,
            builder: RawBatchBuilder::new(splits, options),
            pending_error: None,
            has_fixed_starts: false,
        })
    }

    /// Reports deleted messages at the start of a split that `is_from_earliest` too, which a scan for samples skips.
    ///
    /// The splits of a plan start at different times, so skipping would return a part of what was planned.
    pub(crate) fn with_fixed_starts(self) -> Self {
        Self { has_fixed_starts: true, ..self }
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<RawBatch>> {
        let mut fetched = None;
        if !self.deframer.as_ref().is_some_and(BatchDeframer::has_pending) {
            fetched = self.fetch_batch()?;
        }
        let Some(deframer) = &mut self.deframer else { return Ok(fetched) };
        if let Some(batch) = fetched {
            deframer.push_batch(batch);
        }
        deframer.next_batch(&self.scanner.stop)
    }

    fn fetch_batch(&mut self) -> Result<Option<RawBatch>> {
        if self.pending_error.is_none() {
            self.pending_error = self.fill_batch().err();
        }
        if self.builder.has_advanced() {
            return Ok(Some(self.builder.finish()));
        }
        match self.pending_error.take() {
            Some(error) => Err(error),
            None => Ok(None),
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.builder.find_unfinished_split().is_none()
            && !self.deframer.as_ref().is_some_and(BatchDeframer::has_pending)
    }

    /// Calls `consume` with `first` and each remaining batch, while another thread verifies and unpacks the next one.
    ///
    /// It sets the scanner's stop flag when it returns.
    pub(crate) fn run_ahead(mut self, first: RawBatch, mut consume: impl FnMut(&RawBatch) -> Result<()>) -> Result<()> {
        let stop = &self.scanner.stop;
        let (sender, receiver) = flume::bounded(0);
        let fetch = move || {
            while let Some(result) = catch_panic(|| self.next_batch()).transpose() {
                let is_last = result.is_err();
                if sender.send(result).is_err() || is_last {
                    break;
                }
            }
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("colstream-fetch".to_owned()).spawn_scoped(scope, fetch);
            thread.map_err(Error::from_spawn_failure)?;
            let result = catch_panic(|| [Ok(first)].into_iter().chain(receiver).try_for_each(|batch| consume(&batch?)));
            stop.set();
            result
        })
    }

    fn fill_batch(&mut self) -> Result<()> {
        let Scanner { clock, config, stop, .. } = self.scanner;
        let start_time = clock.now();
        let mut last_activity = start_time;
        while let Some(split) = self.builder.find_unfinished_split() {
            if self.builder.is_full() || (clock.elapsed(start_time) >= LINGER && self.builder.has_advanced()) {
                break;
            }
            stop.check()?;
            if clock.elapsed(last_activity) > config.poll_timeout {
                return Err(self.create_timeout_error(split));
            }
            let activity_count = self.builder.activity_count();
            if let Some(loss) = self.fetcher.fill(&mut self.builder, stop)? {
                self.skip_loss(loss)?;
            }
            if self.builder.activity_count() != activity_count {
                last_activity = clock.now();
            }
        }
        Ok(())
    }

    fn create_timeout_error(&self, split: usize) -> Error {
        let Split { partition, end, .. } = &self.builder.splits()[split];
        let next = self.builder.next_position(split);
        let millis = self.scanner.config.poll_timeout.as_millis();
        let cause = self.fetcher.last_error().map_or_default(|error| format!("; last error: {error}"));
        let message = format_args!("fetch timed out after {millis} ms at {next}, before the end at {end}{cause}");
        Error::new(ErrorKind::Connection, message).at_partition(partition).with_position(next)
    }

    fn skip_loss(&mut self, Loss { split, resume, reason }: Loss) -> Result<()> {
        let range = &self.builder.splits()[split];
        let next = self.builder.next_position(split);
        let is_before_first_message = range.is_from_earliest && next == range.start && resume > next;
        if let Some(reason) = reason {
            let result = self.scanner.report_loss(&range.partition, format_args!("{} {reason}", range.partition));
            result.map_err(|error| error.with_position(next))?;
        } else if self.has_fixed_starts || !is_before_first_message {
            self.scanner.report_gap(&range.partition, next, resume)?;
        }
        self.builder.advance_split(split, if resume >= next { resume } else { range.end });
        Ok(())
    }
}
