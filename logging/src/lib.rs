//! The `tracing` subscriber of the command, the Python package and the Spark jar. It is process-wide, so no library uses it.

use std::fmt::{Debug, Write as _};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

const MAX_QUEUED_RECORDS: usize = 1000;

static QUEUE: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());

/// Selects the events of the colstream crates at `level`, or at `DEBUG` if `COLSTREAM_DEBUG` is set.
pub fn create_filter(level: Level) -> Targets {
    Targets::new()
        .with_target("colstream", if std::env::var_os("COLSTREAM_DEBUG").is_some() { Level::DEBUG } else { level })
}

/// Installs a global subscriber that passes each event that [`create_filter`] selects to `handler`.
///
/// It does nothing if a subscriber is already installed.
pub fn install_log_handler(level: Level, handler: fn(Level, &str)) {
    let _ = tracing_subscriber::registry().with(create_filter(level)).with(HandlerLayer(handler)).try_init();
}

/// Installs a handler that queues records for [`take_queued_records`], so that background threads never call the host language.
pub fn install_log_queue() {
    install_log_handler(Level::INFO, |level, message| {
        let mut queue = QUEUE.lock();
        if queue.len() < MAX_QUEUED_RECORDS {
            queue.push((level, message.to_owned()));
        }
    });
}

/// Removes and returns the queued records. A message may quote a payload, with its control characters.
pub fn take_queued_records() -> Vec<(Level, String)> {
    std::mem::take(&mut *QUEUE.lock())
}

/// Formats an event as its message followed by `name=value` for each other field.
struct HandlerLayer(fn(Level, &str));

impl<S: Subscriber> Layer<S> for HandlerLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.0(*event.metadata().level(), &line);
    }
}
