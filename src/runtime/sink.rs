//! Where a runtime's messages go.

use crate::message::{Alert, Status, Tracks, Watch};
use crate::{Answer, Event, Frame, Motion};

/// Takes what a runtime has to say. Its methods are called on the lanes, so they must not block.
#[allow(unused_variables)]
pub trait Sink: Send + Sync + 'static {
    /// Once a frame.
    fn motion(&self, motion: &Motion) {}
    /// Once a frame, after its motion.
    fn frame(&self, frame: &Frame) {}
    /// Whenever a movement ends.
    fn event(&self, event: &Event) {}
    /// Once for each query.
    fn answer(&self, answer: &Answer) {}
    /// Once a frame for each watch.
    fn watch(&self, watch: &Watch) {}
    /// Once a frame, if [`Settings::detect`](crate::Settings::detect) names anything.
    fn tracks(&self, tracks: &Tracks) {}
    /// Whenever an alert fires.
    fn alert(&self, alert: &Alert) {}
    /// Once a second.
    fn status(&self, status: &Status) {}
}

/// Takes nothing, for a runtime that is only asked.
impl Sink for () {}

/// Writes the methods of a sink that passes everything on to the sinks that `$each` gives.
macro_rules! pass_on {
    ($this:ident => $each:expr) => {
        pass_on!($this => $each; motion: Motion, frame: Frame, event: Event, answer: Answer, watch: Watch, tracks: Tracks, alert: Alert, status: Status);
    };
    ($this:ident => $each:expr; $($method:ident: $message:ty),*) => {
        $(fn $method(&$this, message: &$message) {
            $each.into_iter().for_each(|sink| sink.$method(message));
        })*
    };
}

/// Gives everything to both.
impl<A: Sink, B: Sink> Sink for (A, B) {
    pass_on!(self => [&self.0 as &dyn Sink, &self.1]);
}

/// Gives everything to each.
impl Sink for Vec<Box<dyn Sink>> {
    pass_on!(self => self);
}
