//! Seeded properties of boxes and wire formats, and the parsers on arbitrary input.
//! `PROPTEST_CASES=1000000` makes a long run of these and of those beside the code.

use egosense::frame::{Format, Layout};
use egosense::message::{Message, Motion, ObjectMotion};
use egosense::{Plan, Rect, Resolution, Source};
use proptest::prelude::*;
use serde_json::{Value, json};

fn rect() -> impl Strategy<Value = Rect> {
    [0.0..0.5f32, 0.0..0.5, 0.01..0.5, 0.01..0.5].prop_map(|[x, y, width, height]| Rect([x, y, x + width, y + height]))
}

fn tree() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        ".{0,6}".prop_map(|name| json!({"module": "locate", "name": name})),
        any::<[i8; 2]>().prop_map(|[start, end]| json!({"module": "span", "start": start, "end": end})),
        Just(json!({"module": "anything"})),
        Just(Value::Null),
    ];
    leaf.prop_recursive(6, 40, 2, |inner| {
        prop_oneof![
            ("seen|before|first|last|other", inner.clone())
                .prop_map(|(module, of)| json!({"module": module, "of": of})),
            (inner.clone(), inner).prop_map(|(of, when)| json!({"module": "during", "of": of, "when": when})),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn overlap_is_symmetric_and_bounded_and_a_shifted_box_stays_in_the_picture(a in rect(), b in rect(), by in [-2.0..2.0f32, -2.0..2.0]) {
        prop_assert!(a.iou(b) == b.iou(a) && (a.iou(a) - 1.0).abs() < 1e-5);
        prop_assert!((0.0..=a.area().min(b.area()) / a.area().max(b.area()) + 1e-4).contains(&a.iou(b)));
        let moved = a.shifted(by);
        prop_assert!(moved.0.iter().all(|edge| (0.0..=1.0).contains(edge)) && moved.area() <= a.area() + 1e-5);
    }

    #[test]
    fn packed_planes_hold_every_sample_and_no_more(width in 1..5000usize, height in 1..5000usize) {
        let colour = 2 * width.div_ceil(2) * height.div_ceil(2);
        let bytes = [Format::Nv12, Format::I420, Format::Rgb].map(|format| Layout::packed(format, width, height).bytes());
        prop_assert_eq!(bytes, [width * height + colour, width * height + colour, 3 * width * height]);
    }

    #[test]
    fn a_motion_is_one_line_that_reads_back_the_same(stamp_ns: u64, sender_ns: Option<u64>, boxes in prop::collection::vec(rect(), 0..7)) {
        let mover = |rect| {
            let mut mover = ObjectMotion::default();
            mover.rect = Some(rect);
            mover
        };
        let mut motion = Motion::default();
        motion.stamp_ns = stamp_ns;
motion.sender_ns = sender_ns;
motion.movers = boxes.into_iter().map(mover).collect();
        let line = motion.to_json();
        prop_assert!(!line.contains('\n'));
        prop_assert_eq!(serde_json::from_str::<Motion>(&line)?, motion);
    }

    #[test]
    fn a_plan_is_refused_or_reads_back_the_same_within_its_limit(tree in tree()) {
        if let Ok(plan) = Plan::from_json(tree.clone()) {
            prop_assert!(tree.to_string().matches("\"module\":").count() <= egosense::message::MAX_PLAN_STEPS);
            prop_assert_eq!(Plan::from_json(json!(plan))?, plan);
        }
    }

    #[test]
    fn no_source_shows_its_password(start in "(rtsp|rtsps|RTSP|gst:rtspsrc location=rtsp)://", before in "[!-~]{0,8}", after in "[!-~]{0,8}") {
        let shown = Source::parse(format!("{start}me:{before}hunter2{after}@camera/live"))?.to_string();
        prop_assert!(!shown.contains("hunter2"), "{shown}");
    }

    #[test]
    fn any_text_is_a_source_and_a_resolution_or_is_refused(text in "(csi:|zenoh:|ros:|gst:|[0-9]{1,22}x)?.{0,12}") {
        prop_assert!(Source::parse(&text).err().is_none_or(|error| error.exit_code() == 2));
        prop_assert!(text.parse::<Resolution>().ok().is_none_or(|size| size.to_string().parse() == Ok(size)));
    }
}
