//! Terminates the command on SIGINT, SIGTERM or SIGHUP without leaving temporary files.

use std::{
    io,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

/// Set in the signal handler itself, before the interrupted thread continues.
static RECEIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// Whether the command handles the next signal itself.
static IS_DEFERRED: AtomicBool = AtomicBool::new(false);

static FIRST_SIGNAL_TIME: OnceLock<Instant> = OnceLock::new();

/// The time allowed for flushing after a signal, so that an unreachable server does not delay the exit.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Installs handlers that delete the unfinished outputs and then perform the signal's default action.
pub(crate) fn install_handlers() -> io::Result<()> {
    let mut numbers = vec![SIGINT, SIGTERM];
    if is_hangup_fatal() {
        numbers.push(SIGHUP);
    }
    let mut signals = Signals::new(&numbers)?;
    for number in numbers {
        signal_hook::flag::register(number, RECEIVED.clone())?;
    }
    thread::Builder::new().name("colstream-signals".to_owned()).spawn(move || {
        for number in &mut signals {
            FIRST_SIGNAL_TIME.get_or_init(Instant::now);
            if !IS_DEFERRED.swap(false, Ordering::SeqCst) {
                colstream_files::discard_unfinished_outputs(|| {
                    let _ = signal_hook::low_level::emulate_default_handler(number);
                });
            }
        }
    })?;
    Ok(())
}

/// Makes the first signal only set the returned flag, so that the command can flush. A second one ends the process.
pub(crate) fn defer_termination() -> Arc<AtomicBool> {
    IS_DEFERRED.store(true, Ordering::SeqCst);
    received_flag()
}

/// Returns the flag that the first signal sets.
pub(crate) fn received_flag() -> Arc<AtomicBool> {
    RECEIVED.clone()
}

pub(crate) fn is_grace_period_over() -> bool {
    FIRST_SIGNAL_TIME.get().is_some_and(|time| time.elapsed() >= GRACE_PERIOD)
}

/// Never returns if a signal is about to end the process. Not for use after [`defer_termination`].
///
/// Ctrl-C also ends the process that feeds a pipe, and that end of input must not publish a truncated output.
pub(crate) fn block_if_terminating() {
    while RECEIVED.load(Ordering::SeqCst) {
        thread::park();
    }
}

/// Returns false if SIGHUP is ignored, as under `nohup`, or if `/proc` does not report its disposition.
fn is_hangup_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0)
}
