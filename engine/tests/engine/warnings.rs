//! Captures logged warnings. The subscriber is global, because worker threads log too.

use std::{fmt::Debug, sync::Once};

use parking_lot::Mutex;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(crate) fn install_subscriber() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| tracing::subscriber::set_global_default(WarningCollector).unwrap());
}

/// Removes and returns the warnings that contain `text`.
pub(crate) fn take_warnings(text: &str) -> Vec<String> {
    WARNINGS.lock().extract_if(.., |warning| warning.contains(text)).collect()
}

struct WarningCollector;

impl Subscriber for WarningCollector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn Debug| WARNINGS.lock().push(format!("{value:?}")));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
