//! The library as a program uses it, with the real models.

use std::alloc::{GlobalAlloc, Layout as Size, System};
use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

use egosense::frame::{Format, Layout};
use egosense::message::{AnswerStatus, Watch};
use egosense::{Backend, Direction, Frame, Motion, Query, Runtime, Settings, Sink, Source, Tracker};

const PATIENCE: Duration = Duration::from_secs(300);

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, size: Size) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LARGEST.set(LARGEST.get().max(size.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, size: Size) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.backend = Backend::Cpu;
    settings
}

/// Blocks of random grey, seen through a window that is `left` pixels along.
fn blocks(seed: usize, left: usize, [width, height]: [usize; 2], t: f64) -> Frame {
    let scale = width / 320;
    let grey = |at: usize| {
        fastrand::Rng::with_seed((seed + (at % width / scale + left) / 9 * 1000 + at / width / scale / 9) as u64).u8(..)
    };
    Frame::new(
        Layout::packed(Format::Rgb, width, height),
        (0..width * height).flat_map(|at| [grey(at); 3]).collect(),
        t,
    )
}

#[test]
fn the_built_in_scene_reads_as_it_is_drawn_and_allocates_nothing_once_warm() {
    use Direction::{Left, Right, Still, Unknown};
    let mut seen = Vec::with_capacity(240);
    let mut tracker = Tracker::new(&settings()).unwrap();
    let summary = tracker.summarise(&Source::Demo, |motion| seen.push((*motion, ALLOCATIONS.get()))).unwrap();
    assert_eq!((summary.frames, summary.width, summary.height), (240, 1280, 720));
    assert_eq!(seen[0].0.camera.direction, Unknown);
    for (act, expected) in seen[1..].chunks(60).zip([(Right, Still), (Still, Right), (Left, Still), (Still, Left)]) {
        let right =
            act.iter().filter(|(motion, _)| (motion.camera.direction, motion.object.direction) == expected).count();
        assert!(right >= 54, "{right} frames of 60 read {expected:?}");
    }
    assert!((seen[30].0.camera.velocity[0] - 8.0 * 30.0 / 1280.0).abs() < 0.015, "{:?}", seen[30].0);
    assert_eq!(seen[239].1, seen[2].1, "the motion lane allocated");
}

#[test]
fn speed_does_not_depend_on_frame_rate_or_resolution() {
    let mut tracker = Tracker::new(&settings()).unwrap();
    tracker.step(&blocks(0, 0, [320, 240], 0.0)).unwrap();
    for (left, size) in [(2, [320, 240]), (12, [320, 240]), (16, [640, 480])] {
        let camera = tracker.step(&blocks(0, left, size, left as f64 / 64.0)).unwrap().camera;
        assert!((camera.velocity[0] - 0.2).abs() < 0.02 && camera.direction == Direction::Right, "{camera:?}");
    }
}

#[test]
fn a_cut_and_a_blank_view_are_unknown() {
    let mut tracker = Tracker::new(&settings()).unwrap();
    let blank = |t| Frame::new(Layout::packed(Format::Rgb, 320, 240), vec![40; 320 * 240 * 3], t);
    for frame in [blocks(0, 0, [320, 240], 0.0), blocks(500, 0, [320, 240], 0.1), blank(0.2), blank(0.3)] {
        let motion = tracker.step(&frame).unwrap();
        assert_eq!(
            (motion.camera.direction, motion.object.direction),
            (Direction::Unknown, Direction::Unknown),
            "at {}",
            frame.t
        );
    }
}

/// Holds up the motion lane until the test takes each message.
struct Slow(mpsc::SyncSender<Motion>);

impl Sink for Slow {
    fn motion(&self, motion: &Motion) {
        let _ = self.0.send(*motion);
    }
}

#[test]
fn a_stalled_lane_skips_to_the_newest_frame_and_excess_queries_are_busy() {
    let (sender, receiver) = mpsc::sync_channel(0);
    let runtime = Runtime::start(&Source::Demo, true, &settings(), Slow(sender)).unwrap();
    // Declared after the runtime, so that it is dropped first and lets the lane go.
    let motions = receiver;
    let handle = runtime.handle();
    motions.recv_timeout(PATIENCE).unwrap();

    // The models take far longer to load than it takes to send these, and far longer than a frame.
    let (reply, answers) = mpsc::channel();
    for id in 0..20 {
        let reply = reply.clone();
        handle.submit(Query::new("Pick up the ball").unwrap().with_id(id), move |answer| reply.send(answer).unwrap());
    }
    let answers: Vec<_> = (0..20).map(|_| answers.recv_timeout(PATIENCE).unwrap()).collect();
    let ids = |status| {
        answers
            .iter()
            .filter(|answer| answer.status == status)
            .map(|answer| answer.id.as_i64().unwrap())
            .collect::<Vec<_>>()
    };
    let texts: Vec<_> = answers.iter().map(|answer| &answer.text).collect();
    let found_and_busy = (ids(AnswerStatus::Found), ids(AnswerStatus::Busy));
    assert_eq!(found_and_busy, ((0..16).collect(), (16..20).collect()), "{texts:?}");

    let dropped = handle.status().dropped;
    let [_held, newest] = [(); 2].map(|()| motions.recv_timeout(PATIENCE).unwrap());
    assert!(dropped > 0 && newest.frame > dropped, "frame {} came after {dropped} were dropped", newest.frame);

    handle.stop();
    assert_eq!(handle.ask(Query::new("Pick up the ball").unwrap()).unwrap().status, AnswerStatus::Error);
    runtime.wait().unwrap();
}

/// With each message of a watch, gives the size of the motion lane's largest allocation since the one before.
struct Allocations(mpsc::SyncSender<(Watch, usize)>);

impl Sink for Allocations {
    fn watch(&self, watch: &Watch) {
        let _ = self.0.try_send((*watch, LARGEST.replace(0)));
    }
}

#[test]
fn a_runtime_that_follows_a_watch_allocates_only_for_keyframes() {
    let (sender, messages) = mpsc::sync_channel(1024);
    let runtime = Runtime::start(&Source::Demo, true, &settings(), Allocations(sender)).unwrap();
    let answer = runtime.handle().ask(Query::new("Pick up the ball").unwrap().watch_or_wait()).unwrap();
    let number = answer.watch.unwrap();
    let next = || messages.recv_timeout(PATIENCE).unwrap();
    // The follower's working space is made in its first frames.
    while next().0.rect.is_none() {}
    let largest: Vec<usize> = (0..240).map(|_| next().1).collect();
    let keyframes = largest.iter().filter(|&&bytes| bytes >= 1280 * 720).count();
    let clean = largest.iter().filter(|&&bytes| bytes == 0).count();
    assert!(clean + keyframes == largest.len() && clean > keyframes, "{largest:?}");

    assert_eq!([(); 2].map(|()| runtime.handle().cancel(number)), [true, false]);
    assert!((0..1024).any(|_| next().0.ended));
}

/// Programs may rely on these, and a new private field can take them away.
const _: () = {
    const fn holds<T: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    holds::<(Frame, Source, Settings, Motion, Query, egosense::Answer, egosense::Endpoints)>();
    const fn is_shareable<T: Send + Sync>() {}
    is_shareable::<egosense::TextToSpeech>();
};

/// The deprecated names compile as programs use them, and are the types that replaced them.
#[allow(deprecated)]
const _: () = {
    use egosense::Part::Check;
    use egosense::{Ablation, Ear, Handle, Inlet, Listener, Result, Speaker, SpeechToText, TextToSpeech, VoiceInput};
    let _: Ablation = Check;
    let _: fn(&Handle) -> VoiceInput = Handle::ear;
    let _: [fn(&mut VoiceInput, &[f32]); 2] = [Ear::hear, Ear::hear_over_speech];
    let _: fn(Inlet) -> Source = Source::Zenoh;
    let _: fn(&Settings) -> Result<SpeechToText> = Listener::new;
    let _: fn(&Settings, &str) -> Result<TextToSpeech> = Speaker::new;
};
