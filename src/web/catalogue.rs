//! The lists of objects that browsers look at. They share each one, so more browsers cost the query lane no more.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::conversation::drop_tracks;
use crate::Handle;
use crate::message::Object;
use crate::runtime::Listing;

const MOST_LISTS: usize = 8;
/// A list is made again after this many times as long as it took, and no sooner than the second.
const REST: u32 = 10;
const LEAST_REST: Duration = Duration::from_secs(3);

/// The objects, or why there are none.
pub type Listed = Arc<Result<Vec<Object>, String>>;

struct List {
    /// What was searched for, if anything.
    name: Option<String>,
    listed: Option<Listed>,
    /// There is none while it is being made.
    expires: Option<Instant>,
}

/// The list that was last looked at is last.
#[derive(Clone, Default)]
pub struct Catalogue(Arc<Mutex<Vec<List>>>);

impl Catalogue {
    /// Gives the list at once, if there is one yet, and has `runtime` renew it when it is old.
    pub fn get(&self, runtime: &Handle, name: Option<String>) -> Option<Listed> {
        let mut lists = self.0.lock();
        let known = lists.extract_if(.., |list| list.name == name).next();
        let mut list = known.unwrap_or(List { name: name.clone(), listed: None, expires: Some(Instant::now()) });
        let is_due = list.expires.take_if(|expires| *expires <= Instant::now()).is_some();
        let listed = list.listed.clone();
        lists.push(list);
        if lists.len() > MOST_LISTS {
            lists.remove(0);
        }
        drop(lists);
        if is_due {
            self.renew(runtime, name);
        }
        listed
    }

    fn renew(&self, runtime: &Handle, name: Option<String>) {
        let lists = self.0.clone();
        let own_name = name.clone();
        let reply = move |mut objects: crate::Result<Vec<Object>>, took: Duration| {
            objects.iter_mut().for_each(|objects| drop_tracks(objects));
            if let Some(list) = lists.lock().iter_mut().find(|list| list.name == own_name) {
                list.listed = Some(objects.map_err(|error| error.to_string()).into());
                list.expires = Some(Instant::now() + (REST * took).max(LEAST_REST));
            }
        };
        runtime.list(Listing { name, reply: Box::new(reply) });
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
