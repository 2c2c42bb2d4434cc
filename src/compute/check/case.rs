//! A test case, and the comparison of two implementations' outputs.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::Result;
use crate::compute::{Device, Work};

/// The largest [`difference`] allowed between implementations. It is not zero because they sum in different orders.
pub const TOLERANCE: f32 = 2e-3;

/// Runs a case on a device once, and then a given number of times more. It returns the output and the mean time of the
/// repeats.
type Run = dyn Fn(&mut dyn Device, u32) -> Result<(Vec<f32>, Duration)>;

/// One kernel with its input, or a few in one CUDA graph.
pub struct Case {
    /// The kernel's name and the problem size.
    pub name: String,
    /// The minimum number of bytes that the case reads and writes, from which its bandwidth is computed.
    pub bytes: usize,
    reference: Box<dyn Fn() -> Vec<f32>>,
    run: Box<Run>,
}

/// Runs `once` to warm up, and then returns the mean time of `repeats` more runs.
pub(super) fn time(device: &mut dyn Device, repeats: u32, once: Work<'_>) -> Result<Duration> {
    once(device)?;
    device.finish()?;
    let start = Instant::now();
    for _ in 0..repeats {
        once(device)?;
    }
    device.finish()?;
    Ok(start.elapsed() / repeats.max(1))
}

impl Case {
    pub(super) fn new<T: 'static>(
        name: String,
        bytes: usize,
        input: T,
        reference: impl Fn(&T) -> Vec<f32> + 'static,
        run: impl Fn(&T, &mut dyn Device, u32) -> Result<(Vec<f32>, Duration)> + 'static,
    ) -> Self {
        let input = Rc::new(input);
        let shared = input.clone();
        Self {
            name,
            bytes,
            reference: Box::new(move || reference(&shared)),
            run: Box::new(move |device, repeats| run(&input, device, repeats)),
        }
    }

    /// The output of the scalar reference implementation.
    pub fn reference(&self) -> Vec<f32> {
        (self.reference)()
    }

    /// The device's output, and the mean time of `repeats` more runs with the input already there.
    pub fn run(&self, device: &mut dyn Device, repeats: u32) -> Result<(Vec<f32>, Duration)> {
        (self.run)(device, repeats)
    }
}

/// The maximum of `|expected - found| / (1 + |expected|)`. It is infinite if any value is NaN.
pub fn difference(expected: &[f32], found: &[f32]) -> f32 {
    let error = expected.iter().zip(found).map(|(a, b)| (a - b).abs() / (1.0 + a.abs()));
    error.fold(0.0, |max, error| if error.is_nan() { f32::INFINITY } else { max.max(error) })
}
