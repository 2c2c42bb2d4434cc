//! Every frame: motion out, watched and tracked boxes followed, and keyframes on to the query lane.

use super::handle::Shared;
use crate::capture::Next;
use crate::message::Tracks;
use crate::motion::Estimator;
use crate::scene::{Integral, Monitor, Reduced, Selector, View};
use crate::{Frame, Result};

fn hand_over(shared: &Shared, view: Option<View>, selector: &mut Selector, frames: u64) {
    let mut state = shared.state.lock();
    (state.unchanged_until, state.status.frames) = (selector.unchanged_until(), state.status.frames + frames);
    if std::mem::take(&mut state.wants_keyframe) {
        selector.insist();
    }
    if let Some(view) = view {
        state.pending.push(view);
        shared.changed.notify_all();
    }
}

/// The source's first frame is at `origin`.
pub(super) fn run(shared: &Shared, mut estimator: Estimator, origin: f64) -> Result<()> {
    let (mut frame, mut selector) = (Frame::default(), Selector::default());
    let mut monitor = Monitor::default();
    let mut reduced = Reduced::default();
    let mut integral = Integral::default();
    let mut tracks = Tracks::default();
    while shared.feed.next(&mut frame)? == Next::Frame {
        frame.t += origin;
        let (motion, aspect) = (estimator.step(&frame)?, frame.layout.aspect());
        tracing::debug_span!("publish").in_scope(|| shared.sink.motion(&motion));
        shared.sink.frame(&frame);
        estimator.events.ended().iter().for_each(|event| shared.sink.event(event));

        let outage = monitor.check(&frame, shared.is_live);
        let mut state = shared.state.lock();
        state.outage = outage;
        let step = state.movements.record(&motion, aspect, &estimator.events);
        state.movements.path.bound(f64::MIN);
        if !state.watches.is_empty() || !state.tracking.is_empty() {
            reduced.fill(&frame);
        }
        let watched = state.watches.step(&step, aspect, &reduced, &mut integral);
        state.tracking.step(&step, aspect, &reduced, &mut integral, &mut tracks);
        let taken = state.snapshot.as_ref().map(|view| view.frame.captured);
        let mut arrivals = state.requests.iter().filter(|request| request.query.fresh).map(|request| request.arrived);
        if arrivals.any(|arrived| taken.is_none_or(|taken| taken < arrived) && arrived <= frame.captured) {
            state.snapshot = Some(View { frame: frame.clone(), movers: motion.movers, unchanged_until: f64::MIN });
            shared.changed.notify_all();
        }
        drop(state);
        watched.iter().flatten().for_each(|watch| shared.sink.watch(watch));
        if !shared.detect.is_empty() {
            shared.sink.tracks(&tracks);
        }

        let view = tracing::debug_span!("select").in_scope(|| selector.consider(&mut estimator, &frame, &motion))?;
        hand_over(shared, view, &mut selector, 1);
    }
    estimator.events.finish();
    estimator.events.ended().iter().for_each(|event| shared.sink.event(event));
    hand_over(shared, selector.finish(&mut estimator, &frame)?, &mut selector, 0);
    let ended = shared.update(|state| {
        state.source_ended = true;
        state.movements.finish();
        state.watches.end(&frame)
    });
    ended.iter().flatten().for_each(|watch| shared.sink.watch(watch));
    Ok(())
}
