//! Logs each message once in a process, since a command opens its source more than once.

use std::collections::BTreeSet;

use parking_lot::Mutex;

fn is_new(text: &str) -> bool {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    LOGGED.lock().insert(text.into())
}

pub fn inform_once(text: &str) {
    if is_new(text) {
        tracing::info!("{text}");
    }
}

pub fn warn_once(text: &str) {
    if is_new(text) {
        tracing::warn!("{text}");
    }
}
