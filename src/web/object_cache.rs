//! A cache of the object lists that the page shows. Browsers share it, so more browsers add no load to the query lane.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::conversation::drop_tracks;
use crate::Handle;
use crate::message::Object;
use crate::runtime::ListRequest;

const MAX_ENTRIES: usize = 8;
/// A list's time to live is this many times as long as it took to make, so a slow list is refreshed less often.
const TTL_FACTOR: u32 = 10;
const MIN_TTL: Duration = Duration::from_secs(3);

/// The objects, or the error that prevented listing them.
pub type ObjectList = Arc<crate::Result<Vec<Object>>>;

struct Entry {
    /// The name that was searched for, or `None` for the list of all objects.
    name: Option<String>,
    /// `None` until the first list arrives.
    objects: Option<ObjectList>,
    /// `None` while a refresh is under way.
    expires: Option<Instant>,
}

/// An LRU cache, with the most recently used entry last.
#[derive(Default)]
pub struct ObjectCache(Arc<Mutex<Vec<Entry>>>);

impl ObjectCache {
    /// Returns the cached list without waiting, even if it is stale. A missing or stale list is requested from `runtime`.
    pub fn get(&self, runtime: &Handle, name: Option<String>) -> Option<ObjectList> {
        let mut entries = self.0.lock();
        let cached = entries.extract_if(.., |entry| entry.name == name).next();
        let mut entry = cached.unwrap_or(Entry { name: name.clone(), objects: None, expires: Some(Instant::now()) });
        let needs_refresh = entry.expires.is_some_and(|expires| expires <= Instant::now());
        if needs_refresh {
            entry.expires = None;
        }
        let objects = entry.objects.clone();
        entries.push(entry);
        if entries.len() > MAX_ENTRIES {
            entries.remove(0);
        }
        // The runtime may refuse at once, on this thread, and the reply takes the lock.
        drop(entries);
        if needs_refresh {
            self.refresh(runtime, name);
        }
        objects
    }

    fn refresh(&self, runtime: &Handle, name: Option<String>) {
        let entries = self.0.clone();
        let key = name.clone();
        let reply = move |mut objects: crate::Result<Vec<Object>>, elapsed: Duration| {
            if let Ok(objects) = &mut objects {
                drop_tracks(objects);
            }
            if let Some(entry) = entries.lock().iter_mut().find(|entry| entry.name == key) {
                entry.objects = Some(Arc::new(objects));
                entry.expires = Some(Instant::now() + (TTL_FACTOR * elapsed).max(MIN_TTL));
            }
        };
        runtime.list(ListRequest { name, reply: Box::new(reply) });
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
