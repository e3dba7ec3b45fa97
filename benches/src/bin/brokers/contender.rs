//! Times clients against each other.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cpu_time::ProcessTime;

use crate::Arguments;

/// One run of a client. Measurements are ordered by wall time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Measurement {
    pub(crate) wall: Duration,
    pub(crate) cpu: Duration,
    pub(crate) count: usize,
}

/// A client that reads or writes the messages.
pub(crate) struct Contender<'a> {
    name: String,
    run: Box<dyn FnMut() -> Result<Measurement> + 'a>,
    needs_warm_up: bool,
}

impl<'a> Contender<'a> {
    /// Creates a contender that runs in this process. `run` returns the message count.
    pub(crate) fn new(name: impl Into<String>, mut run: impl FnMut() -> Result<usize> + 'a) -> Self {
        Self::new_external(name, move || {
            let (wall, cpu) = (Instant::now(), ProcessTime::now());
            let count = run()?;
            Ok(Measurement { wall: wall.elapsed(), cpu: cpu.elapsed(), count })
        })
    }

    /// Creates a contender that runs in another process, and so provides its own measurement.
    pub(crate) fn new_external(name: impl Into<String>, run: impl FnMut() -> Result<Measurement> + 'a) -> Self {
        Self { name: name.into(), run: Box::new(run), needs_warm_up: false }
    }

    /// Adds an untimed run before the first round.
    pub(crate) fn with_warm_up(self) -> Self {
        Self { needs_warm_up: true, ..self }
    }
}

/// A comparison of clients that each read or write `message_count` messages.
pub(crate) struct Race<'a> {
    pub(crate) title: String,
    pub(crate) message_count: usize,
    pub(crate) contenders: Vec<Contender<'a>>,
}

impl Race<'_> {
    /// Runs the contenders alternately. Prints the best time of each, and its ratios to the first contender's.
    ///
    /// `prepare` runs before each contender and `verify` after it, and neither is timed.
    pub(crate) fn run(
        self,
        arguments: &Arguments,
        prepare: impl Fn() -> Result<()>,
        verify: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let Self { title, message_count, mut contenders } = self;
        contenders.retain(|contender| {
            let name = format!("{title} {}", contender.name);
            arguments.only.iter().any(|text| name.contains(text))
        });
        let measure = |contender: &mut Contender<'_>| {
            prepare()?;
            let mut run_and_verify = || -> Result<Measurement> {
                let measurement = (contender.run)()?;
                let count = measurement.count;
                ensure!(count == message_count, "handled {count} of {message_count} messages");
                verify()?;
                Ok(measurement)
            };
            run_and_verify().map_err(|error| error.context(format!("{title} {}", contender.name)))
        };
        for contender in contenders.iter_mut().filter(|contender| contender.needs_warm_up) {
            measure(contender)?;
        }
        let mut best = contenders.iter_mut().map(measure).collect::<Result<Vec<_>>>()?;
        for _ in 1..arguments.rounds.get() {
            for (contender, best) in contenders.iter_mut().zip(&mut best) {
                *best = measure(contender)?.min(*best);
            }
        }
        let to_nanos_per_message = |time: Duration| time.as_secs_f64() * 1e9 / message_count as f64;
        for (contender, Measurement { wall, cpu, .. }) in contenders.iter().zip(&best) {
            println!(
                "{title:>28}  {:52} wall {:6.0} ns {:5.2}x  CPU {:6.0} ns {:5.2}x",
                contender.name,
                to_nanos_per_message(*wall),
                wall.div_duration_f64(best[0].wall),
                to_nanos_per_message(*cpu),
                cpu.div_duration_f64(best[0].cpu),
            );
        }
        Ok(())
    }

    /// Like [`Self::run`], for contenders that change nothing on the broker.
    pub(crate) fn run_reads(self, arguments: &Arguments) -> Result<()> {
        self.run(arguments, || Ok(()), || Ok(()))
    }
}
