//! Tests the kernels' SIMD implementations against the scalar references, and against values that are known in advance.

use egosense::Frame;
use egosense::compute::check::{Case, TOLERANCE, difference};
use egosense::compute::cpu::CpuStream;
use egosense::compute::graph::Precision;
use egosense::compute::{Filter, Preprocess, Preprocessor, Priority, Transfer};
use egosense::frame::{Colour, Format, Layout};
use proptest::prelude::*;
use proptest::sample::select;

fn cpu() -> CpuStream {
    CpuStream::new(Priority::Motion, Precision::F32)
}

fn assert_matches_reference(case: &Case) {
    let error = difference(&case.reference(), &case.run(&mut cpu(), 0).unwrap().0);
    assert!(error <= TOLERANCE, "{} is off by {error}", case.name);
}

#[test]
fn every_simd_kernel_matches_its_reference() {
    Case::edge_cases().iter().chain(&Case::realistic()).for_each(assert_matches_reference);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn resizing_matches_at_any_size(
        format in select(&[Format::Nv12, Format::I420, Format::Yuyv, Format::Rgb][..]),
        filter in select(&[Filter::Triangle, Filter::Bicubic, Filter::Lanczos][..]),
        shape in [1..150_usize, 1..150_usize],
        padding in 0..9_usize,
        size in 1..40_usize,
    ) {
        assert_matches_reference(&Case::resize(format, shape, padding, size, filter));
    }
}

#[test]
fn the_deltas_recover_a_known_shift() {
    let side = 16;
    let shift = [-3.4, 1.7];
    let evidence = Case::token_deltas(2 * side, shift).run(&mut cpu(), 0).unwrap().0;
    for (axis, expected) in shift.into_iter().enumerate() {
        let found = evidence[(axis * side + side / 2) * side + side / 2];
        assert!((found - expected).abs() < 0.05, "{found} for {expected}");
    }
}

fn preprocess(frame: &Frame) -> egosense::Result<Vec<f32>> {
    let wanted = Preprocess {
        size: 1,
        filter: Filter::Triangle,
        via_longest_side: None,
        round: false,
        mean: [0.0; 3],
        std: [1.0; 3],
    };
    let mut device = cpu();
    let mut preprocessor = Preprocessor::new(&device, wanted)?;
    let out = preprocessor.run(&mut device, frame)?;
    device.download(out, 3)
}

#[test]
fn each_standards_red_is_red() {
    let bt709 = Colour { kr: 0.2126, kb: 0.0722, full_range: false };
    let jpeg = Colour { full_range: true, ..Colour::default() };
    for (colour, [y, u, v]) in [(Colour::default(), [81, 90, 240]), (bt709, [63, 102, 240]), (jpeg, [76, 85, 255])] {
        for (format, data) in [(Format::Nv12, [y, y, y, y, u, v].to_vec()), (Format::Yuyv, [y, u, y, v].repeat(2))] {
            let rgb = preprocess(&Frame::new(Layout { colour, ..Layout::packed(format, 2, 2) }, data, 0.0)).unwrap();
            assert!(difference(&[1.0, 0.0, 0.0], &rgb) < 0.01, "{format:?} {colour:?} gave {rgb:?}");
        }
    }
}

#[test]
fn a_frame_shorter_than_its_layout_is_refused() {
    let error = preprocess(&Frame::new(Layout::packed(Format::Nv12, 64, 48), vec![0; 100], 0.0)).unwrap_err();
    assert_eq!(error.to_string(), "a picture of 64x48 needs 4608 bytes and has 100");
}
