//! The motion lane's side of its channels, with synthetic motion in place of a network's.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use image::RgbImage;

use super::*;
use crate::capture::{Feed, Source, Stream};
use crate::message::{CameraMotion, Direction, Status, Subject, Watch};
use crate::nets::detector::Detection;
use crate::runtime::stamped_correction::StampedCorrection;
use crate::runtime::watches::MAX_WATCHES;
use crate::runtime::{Handle, Settings, Sink};
use crate::scene::{BoxRef, Memory, TrackCorrection, Tube};
use crate::{Query, Rect};

const TIMEOUT: Duration = Duration::from_secs(120);
const FPS: u32 = 30;
/// In picture widths a second.
const SPEED: f32 = 0.3;

struct WatchSink(mpsc::Sender<Watch>);

impl Sink for WatchSink {
    fn watch(&self, watch: &Watch) {
        self.0.send(*watch).unwrap();
    }
}

fn runtime() -> (Handle, mpsc::Receiver<Watch>) {
    let (sender, watches) = mpsc::channel();
    let feed = Feed::start(Stream::open(&Source::Demo, Settings::default().capture()).unwrap(), false).unwrap();
    feed.stop();
    let shared = Shared::new(Status::default(), 0.0, feed, Vec::new(), Box::new(WatchSink(sender)));
    (Handle { shared: Arc::new(shared) }, watches)
}

/// A camera that pans right for two seconds and then left for two, again and again.
struct Camera {
    frames: u32,
    events: EventSegmenter,
}

impl Camera {
    fn new() -> Self {
        Self { frames: 0, events: EventSegmenter::new(0.02) }
    }

    fn step(&mut self, lane: &mut MotionLane) -> KeyframeCandidate {
        let pans_right = (self.frames / (2 * FPS)).is_multiple_of(2);
        let (direction, speed) = if pans_right { (Direction::Right, SPEED) } else { (Direction::Left, -SPEED) };
        self.frames += 1;
        let keyframe = blank_keyframe(f64::from(self.frames) / f64::from(FPS));
        let camera = CameraMotion { direction, confidence: 1.0, velocity: [speed, 0.0], ..CameraMotion::default() };
        let motion = Motion { t: keyframe.frame.t, camera, ..Motion::default() };
        self.events.add(&motion, 0.75, true);
        lane.step(&keyframe.frame, &motion, &self.events);
        keyframe
    }
}

/// The picture is a thin strip, which an unoptimised build downscales quickly.
fn blank_keyframe(t: f64) -> KeyframeCandidate {
    let frame = Frame::from_rgb(RgbImage::from_pixel(64, 2, [128; 3].into()), t);
    KeyframeCandidate { frame, movers: Default::default(), unchanged_until: f64::MIN }
}

fn with_lane(handle: &Handle, work: impl FnOnce(MotionLane)) {
    let ran = MotionLane::with_relay(&handle.shared, 0.0, |lane| {
        work(lane);
        Ok(())
    });
    ran.unwrap();
}

#[test]
fn it_goes_on_for_two_minutes_of_frames_while_the_shared_state_is_locked_and_loses_nothing() {
    const FRAMES: u32 = 120 * FPS;
    let (handle, watches) = runtime();
    let (done, finished) = mpsc::channel();
    std::thread::scope(|scope| {
        let mut state = handle.shared.state.lock();
        state.commands.begin_watch(1, 0, None);
        scope.spawn(|| {
            with_lane(&handle, |mut lane| {
                let mut camera = Camera::new();
                for frame in 1..=FRAMES {
                    let keyframe = camera.step(&mut lane);
                    lane.report_keyframe(frame.is_multiple_of(FPS).then_some(keyframe), 7.0);
                }
                done.send(()).unwrap();
            });
        });
        finished.recv_timeout(TIMEOUT).expect("the motion lane waited for the lock");
        assert_eq!(watches.try_iter().count(), FRAMES as usize);

        // It is the relay that collects the report, and wakes whoever waits.
        handle.shared.state_changed.wait_while_for(&mut state, |state| state.pending.count() == 0, TIMEOUT);
        let times = Vec::from_iter(state.drain_pending().iter().map(|keyframe| keyframe.frame.t));
        assert_eq!((times.len(), times[0], times[15]), (16, 1.0, 120.0));
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 16.0), "{times:?}");
        assert_eq!(state.movements.of(Subject::Camera).count(), 60);
        let steps = state.movements.path.between(f64::MIN, f64::MAX);
        let spanned: f64 = steps.iter().map(|step| step.span()).sum();
        assert!(steps.len() <= 1024 && (spanned - 120.0).abs() < 0.01, "{} steps span {spanned} s", steps.len());
        assert_eq!((state.reported_frames, state.unchanged_until), (FRAMES.into(), 7.0));
    });
}

#[test]
fn time_adds_up_however_often_the_reports_are_collected() {
    let (handle, _watches) = runtime();
    with_lane(&handle, |mut lane| {
        let mut camera = Camera::new();
        for frame in 1..=FPS {
            camera.step(&mut lane);
            if frame % 7 < 4 {
                handle.shared.state.lock().receive_reports();
            }
            lane.report_keyframe(None, 0.0);
            if frame % 3 == 0 {
                handle.shared.state.lock().receive_reports();
            }
        }
    });
    let movements = &handle.shared.lock_latest().movements;
    assert!(movements.t == 1.0 && (movements.watched_s - 1.0).abs() < 1e-9, "{}", movements.watched_s);
    assert_eq!(movements.of(Subject::Camera).count(), 1);
}

#[test]
fn watches_begin_and_end_at_once_and_stay_bounded_while_no_frames_come() {
    let (handle, watches) = runtime();
    let published = |ended: bool, all: &[Watch]| {
        let mut numbers = Vec::from_iter(all.iter().filter(|watch| watch.ended == ended).map(|watch| watch.watch));
        numbers.sort();
        numbers
    };
    with_lane(&handle, |mut lane| {
        let mut camera = Camera::new();
        (1..=1000).for_each(|number| handle.shared.state.lock().commands.begin_watch(number, 0, None));
        assert_eq!([992, 995, 995].map(|number| handle.cancel(number)), [false, true, false]);
        lane.channels.commands.try_receive(|commands| assert!(commands.watches.len() <= 2 * MAX_WATCHES));
        // That left them in the buffer, which the next command takes up again.
        handle.shared.state.lock().commands.request_keyframe();
        camera.step(&mut lane);
        assert_eq!(published(false, &Vec::from_iter(watches.try_iter())), [993, 994, 996, 997, 998, 999, 1000]);

        (1001..=1002).for_each(|number| handle.shared.state.lock().commands.begin_watch(number, 0, None));
        let last = camera.step(&mut lane);
        let messages = Vec::from_iter(watches.try_iter());
        assert_eq!((published(true, &messages), published(false, &messages).len()), (vec![993], MAX_WATCHES));

        lane.end(&last.frame);
        assert_eq!(published(true, &Vec::from_iter(watches.try_iter())), published(false, &messages));
        assert!(!handle.cancel(1002));
    });
}

#[test]
fn a_fresh_query_gets_the_first_frame_that_is_captured_after_it() {
    let (handle, _watches) = runtime();
    with_lane(&handle, |mut lane| {
        let mut camera = Camera::new();
        let mut earlier = blank_keyframe(0.0).frame;
        earlier.captured -= Duration::from_millis(1);
        handle.submit(Query::new("Find the mug").unwrap().fresh(), drop);
        lane.step(&earlier, &Motion::default(), &camera.events);
        assert!(handle.shared.lock_latest().snapshot.is_none());
        let first = camera.step(&mut lane);
        camera.step(&mut lane);
        assert_eq!(handle.shared.lock_latest().snapshot.as_ref().map(|keyframe| keyframe.frame.t), Some(first.frame.t));
    });
}

#[test]
fn a_correction_is_propagated_through_the_frames_since_it_was_made() {
    let rect = Rect([0.5, 0.4, 0.7, 0.6]);
    let embedding: Box<[half::f16]> = [half::f16::ONE].into();
    let detection = Detection { rect, embedding: embedding.clone(), best_logit: 3.0, shift: 0.0, scale: 3.0 };
    let mut memory = Memory::new(None);
    memory.add_and_detect(&blank_keyframe(0.0), |_| Ok(vec![detection])).unwrap();
    let tube = Tube::follow(&memory, BoxRef { keyframe: 0, index: 0 }, &embedding);
    let stamped = StampedCorrection { correction: TrackCorrection::of(&memory, &tube).unwrap(), frame_count: 10 };

    let (handle, _watches) = runtime();
    with_lane(&handle, |mut lane| {
        let mut camera = Camera::new();
        for _ in 0..10 + FPS {
            camera.step(&mut lane);
        }
        let propagated = lane.history.propagate(&stamped).predicted.in_view().unwrap();
        assert!(propagated.iou(rect.moved([-SPEED, 0.0])) > 0.99, "{propagated:?}");
        for _ in 0..2000 {
            camera.step(&mut lane);
        }
        let lost = lane.history.propagate(&stamped).predicted;
        assert!(lost.in_view().is_none() && lost.turn().is_none());
    });
}
