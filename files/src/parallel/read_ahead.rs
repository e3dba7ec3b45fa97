//! Overlaps reading with writing.

use std::{sync::mpsc, thread};

use super::{CORE_COUNT, spawn};

const MAX_QUEUED_ITEMS: usize = 2;

/// Passes `items` to `consume`. If `is_enabled` and there is a second core, another thread produces them meanwhile.
///
/// The call waits for that thread even if `consume` fails, so `items` must not block indefinitely.
pub fn with_read_ahead<T: Send, R>(
    mut items: impl Iterator<Item = T> + Send,
    is_enabled: bool,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> R,
) -> R {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_ITEMS);
    let source = &mut items;
    let produce = move || source.try_for_each(|item| sender.send(item)).is_ok();
    // `consume` is handed back if no thread is started.
    let outcome = thread::scope(|scope| {
        if is_enabled && *CORE_COUNT > 1 && spawn(scope, produce).is_ok() {
            Ok(consume(&mut receiver.into_iter()))
        } else {
            Err(consume)
        }
    });
    outcome.unwrap_or_else(|consume| consume(&mut items))
}
