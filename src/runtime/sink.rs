//! [`Sink`], the trait through which a runtime publishes its messages.

use parking_lot::Mutex;

use crate::message::{Alert, Status, Tracks, Watch};
use crate::{Answer, Event, Frame, Motion};

/// Receives the messages that a [`Runtime`](crate::Runtime) publishes.
///
/// Every method does nothing by default, so implement only those that you need. They are called on the runtime's own
/// threads, including the real-time motion lane, so they must not block.
///
/// To publish to several sinks, pass a pair of them or a `Vec<Box<dyn Sink>>`. To publish nothing, pass `()`.
#[allow(unused_variables)]
pub trait Sink: Send + Sync + 'static {
    /// Receives the motion of every frame.
    fn motion(&self, motion: &Motion) {}
    /// Receives every frame, after its motion.
    fn frame(&self, frame: &Frame) {}
    /// Receives each movement when it ends.
    fn event(&self, event: &Event) {}
    /// Receives the answer to every query, whoever asked it.
    fn answer(&self, answer: &Answer) {}
    /// Receives the box of each running watch, once a frame.
    fn watch(&self, watch: &Watch) {}
    /// Receives the tracked objects once a frame, if [`Settings::detect`](crate::Settings::detect) names any.
    fn tracks(&self, tracks: &Tracks) {}
    /// Receives each alert when it fires.
    fn alert(&self, alert: &Alert) {}
    /// Receives the runtime's status once a second.
    fn status(&self, status: &Status) {}

    /// Is called once a frame, after that frame's watches and tracks.
    #[doc(hidden)]
    fn end_frame(&self, motion: &Motion) {}

    /// Is called whenever a part of memory has been erased.
    #[doc(hidden)]
    fn forgotten(&self) {}

    /// Adds this sink's own faults to a status, before it is published or returned.
    #[doc(hidden)]
    fn add_faults(&self, status: &mut Status) {}

    /// Returns whether [`Self::frame`] reads [`Frame::data`]. On a GPU that costs a copy, which the crate's own sinks avoid.
    #[doc(hidden)]
    fn reads_data(&self) -> bool {
        true
    }
}

/// Discards every message, for a runtime that is only queried.
impl Sink for () {
    fn reads_data(&self) -> bool {
        false
    }
}

/// Implements [`Sink`] methods by forwarding each call to every sink in `$sinks`.
///
/// With a list of methods it implements those. Without one it implements all except `frame` and `reads_data`.
macro_rules! forward {
    ($this:ident => $sinks:expr) => {
        forward!($this => $sinks; motion: Motion, event: Event, answer: Answer, watch: Watch, tracks: Tracks);
        forward!($this => $sinks; alert: Alert, status: Status, end_frame: Motion);

        fn forgotten(&$this) {
            for sink in $sinks {
                sink.forgotten();
            }
        }

        fn add_faults(&$this, status: &mut Status) {
            for sink in $sinks {
                sink.add_faults(status);
            }
        }
    };
    ($this:ident => $sinks:expr; $($method:ident: $message:ty),*) => {
        $(fn $method(&$this, message: &$message) {
            for sink in $sinks {
                sink.$method(message);
            }
        })*
    };
}

/// Forwards every message to both sinks.
impl<A: Sink, B: Sink> Sink for (A, B) {
    forward!(self => [&self.0 as &dyn Sink, &self.1]);
    forward!(self => [&self.0 as &dyn Sink, &self.1]; frame: Frame);

    fn reads_data(&self) -> bool {
        self.0.reads_data() || self.1.reads_data()
    }
}

/// Forwards every message to each sink in turn.
impl Sink for Vec<Box<dyn Sink>> {
    forward!(self => self);
    forward!(self => self; frame: Frame);

    fn reads_data(&self) -> bool {
        self.iter().any(|sink| sink.reads_data())
    }
}

/// Wraps a sink that reads [`Frame::data`]. A frame whose pixels are on the GPU is first copied into a reused host frame.
struct HostFrameSink<S> {
    sink: S,
    host_frame: Mutex<Frame>,
}

impl<S: Sink> Sink for HostFrameSink<S> {
    forward!(self => [&self.sink]);

    fn frame(&self, frame: &Frame) {
        if frame.device_address().is_none() {
            return self.sink.frame(frame);
        }
        let mut host_frame = self.host_frame.lock();
        frame.copy_to(&mut host_frame);
        self.sink.frame(&host_frame);
    }
}

/// Boxes a runtime's sink, wrapped if necessary so that it accepts frames whose pixels are on the GPU.
pub(super) fn boxed(sink: impl Sink) -> Box<dyn Sink> {
    if sink.reads_data() { Box::new(HostFrameSink { sink, host_frame: Mutex::default() }) } else { Box::new(sink) }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;
    use crate::frame::storage::tests::stored;

    /// Sends each frame, with the address of its `data`.
    struct FrameSink(Sender<(Frame, usize)>);

    impl Sink for FrameSink {
        fn frame(&self, frame: &Frame) {
            self.0.send((frame.clone(), frame.data.as_ptr().addr())).unwrap();
        }
    }

    #[test]
    fn a_users_sink_gets_data_in_one_reused_allocation_and_may_edit_a_clone() {
        let (sender, frames) = channel();
        let sink = boxed(((), vec![Box::new(FrameSink(sender)) as Box<dyn Sink>]));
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
