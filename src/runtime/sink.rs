//! Where a runtime's messages go.

use parking_lot::Mutex;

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

    /// Once a frame, after its watches and its tracks.
    #[doc(hidden)]
    fn end_frame(&self, motion: &Motion) {}

    /// Whenever a part of memory has been erased.
    #[doc(hidden)]
    fn forgotten(&self) {}

    /// Puts its own faults into a status, before anyone gets that.
    #[doc(hidden)]
    fn add_faults(&self, status: &mut Status) {}

    /// Whether [`Self::frame`] needs [`Frame::data`]. On a GPU that takes a copy, which the crate's own sinks do without.
    #[doc(hidden)]
    fn reads_data(&self) -> bool {
        true
    }
}

/// Takes nothing, for a runtime that is only asked.
impl Sink for () {
    fn reads_data(&self) -> bool {
        false
    }
}

/// Writes the methods of a sink that passes messages on to the sinks that `$each` gives: those named, or all but frames.
macro_rules! pass_on {
    ($this:ident => $each:expr) => {
        pass_on!($this => $each; motion: Motion, event: Event, answer: Answer, watch: Watch, tracks: Tracks, alert: Alert, status: Status, end_frame: Motion);

        fn forgotten(&$this) {
            $each.into_iter().for_each(|sink| sink.forgotten());
        }

        fn add_faults(&$this, status: &mut Status) {
            $each.into_iter().for_each(|sink| sink.add_faults(status));
        }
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
    pass_on!(self => [&self.0 as &dyn Sink, &self.1]; frame: Frame);

    fn reads_data(&self) -> bool {
        self.0.reads_data() || self.1.reads_data()
    }
}

/// Gives everything to each.
impl Sink for Vec<Box<dyn Sink>> {
    pass_on!(self => self);
    pass_on!(self => self; frame: Frame);

    fn reads_data(&self) -> bool {
        self.iter().any(|sink| sink.reads_data())
    }
}

/// Gives a sink frames whose pixels are in `data`, through one frame that it reuses.
struct WithData<S> {
    sink: S,
    plain: Mutex<Frame>,
}

impl<S: Sink> Sink for WithData<S> {
    pass_on!(self => [&self.sink]);

    fn frame(&self, frame: &Frame) {
        if frame.device_address().is_none() {
            return self.sink.frame(frame);
        }
        let mut plain = self.plain.lock();
        frame.copy_to(&mut plain);
        self.sink.frame(&plain);
    }
}

/// A runtime's sink, which takes frames wherever their pixels are.
pub(super) fn boxed(sink: impl Sink) -> Box<dyn Sink> {
    if sink.reads_data() { Box::new(WithData { sink, plain: Mutex::default() }) } else { Box::new(sink) }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;
    use crate::frame::storage::tests::stored;

    /// Sends each frame, and where its `data` was.
    struct Users(Sender<(Frame, usize)>);

    impl Sink for Users {
        fn frame(&self, frame: &Frame) {
            self.0.send((frame.clone(), frame.data.as_ptr().addr())).unwrap();
        }
    }

    #[test]
    fn a_users_sink_gets_data_in_one_reused_allocation_and_may_edit_a_clone() {
        let (sender, frames) = channel();
        let sink = boxed(((), vec![Box::new(Users(sender)) as Box<dyn Sink>]));
        sink.frame(&stored(true, true));
        sink.frame(&stored(false, true));
        let (mut frame, first) = frames.try_recv().unwrap();
        assert_eq!((&frame.data[..], frame.t), (&[10, 20, 30][..], 4.0));
        assert_eq!(frames.try_recv().unwrap().1, first);
        frame.data[0] = 99;
        assert_eq!((frame.to_rgb(1).into_raw(), frame.device_address()), (vec![99, 20, 30], None));
    }

    #[test]
    fn the_crates_own_sinks_need_no_data() {
        assert!(!((), vec![Box::new(()) as Box<dyn Sink>]).reads_data());
    }
}
